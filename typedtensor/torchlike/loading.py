"""A loader with a sampler and a `collate_fn`, over `tt.batches`."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate, islice, pairwise
from typing import Any

import typedtensor as tt


@dataclass(eq=False)
class Subset:
    dataset: Any
    indices: Any

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[int(self.indices[index])]


def random_split(dataset: Any, lengths: Sequence[float]) -> list[Subset]:
    """`lengths` are counts, or fractions that add up to 1."""
    counts = [int(each) for each in lengths]
    if abs(sum(lengths) - 1) < 1e-9:
        counts = [int(each * len(dataset)) for each in lengths]
        counts = [count + (at < len(dataset) - sum(counts)) for at, count in enumerate(counts)]
    if sum(counts) != len(dataset):
        raise ValueError(f"random_split: the lengths {list(lengths)} do not add up to the {len(dataset)} items")
    order = tt.randperm(len(dataset)).tolist()
    return [Subset(dataset, order[start:end]) for start, end in pairwise([0, *accumulate(counts)])]


@dataclass(eq=False)
class DataLoader:
    """The workers are threads, and only read items that no `collate_fn` takes. What follows `drop_last` is unused."""

    dataset: Any
    batch_size: int = 1
    # Programs pass these from one dict, whose values have one type to mypy.
    shuffle: Any = False
    sampler: Any = None
    _: KW_ONLY
    num_workers: int = 0
    collate_fn: Any = None
    drop_last: Any = False
    pin_memory: Any = False
    persistent_workers: Any = False
    prefetch_factor: int | None = None

    def __len__(self) -> int:
        items = len(self.dataset if self.sampler is None else self.sampler)
        return items // self.batch_size if self.drop_last else -(-items // self.batch_size)

    def _stacked(self, items: Any, workers: int = 0) -> Iterator[Any]:
        return iter(tt.batches(items, size=self.batch_size, shuffle=False, workers=workers))

    def _collated(self, items: Iterator[Any]) -> Iterator[Any]:
        least = self.batch_size if self.drop_last else 1
        while len(batch := list(islice(items, self.batch_size))) >= least:
            yield self.collate_fn(batch) if self.collate_fn else next(self._stacked(batch))

    def __iter__(self) -> Iterator[Any]:
        if not hasattr(self.dataset, "__getitem__"):
            return self._collated(iter(self.dataset))
        order = self.sampler
        if order is None:
            order = tt.randperm(len(self.dataset)).tolist() if self.shuffle else range(len(self.dataset))
        if self.collate_fn:
            return self._collated(self.dataset[index] for index in order)
        return self._stacked(Subset(self.dataset, list(order)[: len(self) * self.batch_size]), self.num_workers)
