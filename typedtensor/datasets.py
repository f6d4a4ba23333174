"""Reading the items of a dataset, and stacking them into batches."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from itertools import islice
from types import UnionType
from typing import Any, Protocol, TypeVar

import numpy as np

from typedtensor.core.ops.functions import stack
from typedtensor.core.ops.makers import tensor
from typedtensor.core.ops.random import own_stream
from typedtensor.core.state.tree import MISSING, Flat, flatten, is_tensor, lookup, never, spelt, tree_node_of
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import DTypeError, ShapeError

Item_co = TypeVar("Item_co", covariant=True)

_BATCHES_AHEAD = 2
_NUMBER = int | float | np.number


class Dataset(Protocol[Item_co]):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Item_co: ...


def _read(dataset: Dataset[Any], index: int, key: int) -> Any:
    """An item draws random numbers of its own, so it is the same whichever thread reads it, and whenever."""
    try:
        with own_stream(key, index):
            return _with_tensors(dataset[index])
    except Exception as error:
        message = f"batches: item {index} of the dataset raised {type(error).__name__}: {error}"
        located: Exception = RuntimeError(message)
        with suppress(Exception):  # It keeps its class, if that can be made from a message alone.
            if not isinstance(error, StopIteration) and message in str(alike := type(error)(message)):
                located = alike
        raise located from error


def _items(
    dataset: Dataset[Any], order: Sequence[int], key: int, workers: int, ahead: int
) -> Generator[Any, None, None]:
    if not workers:
        yield from (_read(dataset, index, key) for index in order)
        return
    pool = ThreadPoolExecutor(workers, "typedtensor-batches")
    try:
        reads = (pool.submit(copy_context().run, _read, dataset, index, key) for index in order)
        pending: deque[Future[Any]] = deque(islice(reads, ahead))
        while pending:
            pending.extend(islice(reads, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _is_list_of(kind: type | UnionType, value: object) -> bool:
    return type(value) is list and all(isinstance(each, kind) for each in value)


def _is_field(value: object) -> bool:
    """Whether it is stacked or listed whole, and not looked into."""
    node = tree_node_of(type(value))
    return node is None or not node.is_record or _is_list_of(_NUMBER, value) or _is_list_of(str, value)


def _field(value: Any) -> Any:
    """An array or a list of numbers as a tensor of its own, since a dataset may fill one buffer again and again."""
    if isinstance(value, np.ndarray | np.generic):
        return value if value.dtype.kind in "OSUMm" else tensor(value)
    if isinstance(value, Mapping):  # One that is no dict, as a tokenizer gives.
        return _with_tensors(dict(value))
    is_foreign = hasattr(type(value), "__dlpack__") and not is_tensor(value)
    return tensor(value) if is_foreign or (_is_list_of(_NUMBER, value) and value) else value


def _with_tensors(item: Any) -> Any:
    flat = flatten(item, _is_field, ties=never)
    return flat.structure.unflatten(list(map(_field, flat.leaves)))


def _described(value: Any) -> tuple[object, object]:
    """A field's shape and its dtype."""
    if is_tensor(value):
        return show(value.shape), value._spec.dtype
    return ("a number" if isinstance(value, int | float) else "no tensor"), None


class _Stacker:
    """Holds each item to the first, whose structure the batches have."""

    def __init__(self, index: int, item: Any) -> None:
        self.index = index
        self.flat: Flat = flatten(item, _is_field, ties=never)
        self.paths = self.flat.paths
        self.kinds = [_described(each) for each in self.flat.leaves]

    def fields(self, index: int, item: Any) -> list[Any]:
        flat = flatten(item, _is_field, ties=never)
        found = flat.leaves if flat.structure == self.flat.structure else [lookup(item, path) for path in self.paths]
        if len(flat.leaves) != len(found) or any(each is MISSING for each in found):
            named, first = (", ".join(spelt(path) or "itself" for path in paths) for paths in (flat.paths, self.paths))
            raise ShapeError(f"batches: item {index} has the fields {named}, but item {self.index} has {first}")
        for path, field, kind in zip(self.paths, found, self.kinds, strict=True):
            for error, own, wanted in zip((ShapeError, DTypeError), _described(field), kind, strict=True):
                if own != wanted:
                    place = f" at {spelt(path)}" if path else ""
                    raise error(f"batches: item {index} is {own}{place}, but item {self.index} is {wanted}")
        return found

    def stacked(self, rows: list[list[Any]]) -> Any:
        return self.flat.structure.unflatten([_column(list(column)) for column in zip(*rows, strict=True)])


def _column(values: list[Any]) -> Any:
    if is_tensor(values[0]):
        return stack(values)
    return tensor(values) if isinstance(values[0], int | float) else values


def stacked_batches(dataset: Dataset[Any], order: Sequence[int], size: int, key: int, workers: int) -> Iterator[Any]:
    """The items at `order`, `size` at a time. The threads that read them end with the pass, or when it is dropped."""
    stacker, rows = None, []
    with closing(_items(dataset, order, key, workers, _BATCHES_AHEAD * max(size, workers))) as items:
        for count, (index, item) in enumerate(zip(order, items, strict=True), 1):
            if stacker is None or size == 1:  # Items that are never stacked together may differ.
                stacker = _Stacker(index, item)
            rows.append(stacker.fields(index, item))
            if len(rows) == size or count == len(order):
                yield stacker.stacked(rows)
                rows = []
