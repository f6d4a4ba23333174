"""Shuffling and batching tensors without losing their dims."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

import numpy as np

from typedtensor.core.ops.random import next_key, randperm
from typedtensor.core.state.tree import flatten, is_table, is_tensor, spelt, tree_node_of
from typedtensor.core.tensor import Tensor
from typedtensor.datasets import Dataset, stacked_batches
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Dim, Rank1, ReplaceDim, Shape
from typedtensor.shapes.axes import first_name, named_as
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError

B = TypeVar("B", bound=Dim)
S1 = TypeVar("S1", bound=Shape)
S2 = TypeVar("S2", bound=Shape)
S3 = TypeVar("S3", bound=Shape)
S4 = TypeVar("S4", bound=Shape)
S5 = TypeVar("S5", bound=Shape)
E1 = TypeVar("E1")
E2 = TypeVar("E2")
E3 = TypeVar("E3")
E4 = TypeVar("E4")
E5 = TypeVar("E5")
Data = TypeVar("Data")
Batch_co = TypeVar("Batch_co", covariant=True)

MOST_WORKERS = 256
_SEQUENCES = (list, tuple, deque, range)

# B rows of a tensor.
Rows: TypeAlias = Tensor[ReplaceDim[S1, Rank1[B]], E1]


class Batches(Generic[Batch_co]):
    """What `batches` gives. Its `len` is the number of batches in a pass, and each loop over it is a new pass."""

    def __init__(
        self,
        dataset: Any,
        rows: Callable[[], int],
        one_pass: Callable[[int], Iterator[Batch_co]],
        size: int,
        keep_last: bool,
    ) -> None:
        self.dataset = dataset  # What it was given.
        self._rows, self._one_pass, self._size, self._keep_last = rows, one_pass, size, keep_last
        self._rows_used()

    def _rows_used(self) -> int:
        rows = self._rows()
        if rows < self._size and not self._keep_last:
            raise ShapeError(
                f"batches: {rows} rows do not fill one batch of {self._size}; use a smaller size or keep_last=True"
            )
        return rows if self._keep_last else rows - rows % self._size

    def __len__(self) -> int:
        return -(-self._rows_used() // self._size)

    def __iter__(self) -> Iterator[Batch_co]:
        return self._one_pass(self._rows_used())


@overload
def batches(a: Tensor[S1, E1], /, *, size: B, shuffle: Literal[True] = True) -> Batches[tuple[Rows[S1, B, E1]]]: ...
@overload
def batches(a: Tensor[S1, E1], /, *, size: int, shuffle: bool) -> Batches[tuple[Rows[S1, Any, E1]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], /, *, size: B, shuffle: Literal[True] = True
) -> Batches[tuple[Rows[S1, B, E1], Rows[S2, B, E2]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], /, *, size: int, shuffle: bool
) -> Batches[tuple[Rows[S1, Any, E1], Rows[S2, Any, E2]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], c: Tensor[S3, E3], /, *, size: B, shuffle: Literal[True] = True
) -> Batches[tuple[Rows[S1, B, E1], Rows[S2, B, E2], Rows[S3, B, E3]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], c: Tensor[S3, E3], /, *, size: int, shuffle: bool
) -> Batches[tuple[Rows[S1, Any, E1], Rows[S2, Any, E2], Rows[S3, Any, E3]]]: ...
@overload
def batches(
    a: Tensor[S1, E1],
    b: Tensor[S2, E2],
    c: Tensor[S3, E3],
    d: Tensor[S4, E4],
    /,
    *,
    size: B,
    shuffle: Literal[True] = True,
) -> Batches[tuple[Rows[S1, B, E1], Rows[S2, B, E2], Rows[S3, B, E3], Rows[S4, B, E4]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], c: Tensor[S3, E3], d: Tensor[S4, E4], /, *, size: int, shuffle: bool
) -> Batches[tuple[Rows[S1, Any, E1], Rows[S2, Any, E2], Rows[S3, Any, E3], Rows[S4, Any, E4]]]: ...
@overload
def batches(
    a: Tensor[S1, E1],
    b: Tensor[S2, E2],
    c: Tensor[S3, E3],
    d: Tensor[S4, E4],
    e: Tensor[S5, E5],
    /,
    *,
    size: B,
    shuffle: Literal[True] = True,
) -> Batches[tuple[Rows[S1, B, E1], Rows[S2, B, E2], Rows[S3, B, E3], Rows[S4, B, E4], Rows[S5, B, E5]]]: ...
@overload
def batches(
    a: Tensor[S1, E1],
    b: Tensor[S2, E2],
    c: Tensor[S3, E3],
    d: Tensor[S4, E4],
    e: Tensor[S5, E5],
    /,
    *,
    size: int,
    shuffle: bool,
) -> Batches[tuple[Rows[S1, Any, E1], Rows[S2, Any, E2], Rows[S3, Any, E3], Rows[S4, Any, E4], Rows[S5, Any, E5]]]: ...
@overload
def batches(
    *tensors: Tensor[Any, Any], size: int, shuffle: bool = True, keep_last: bool | None = None, workers: int = 0
) -> Batches[tuple[Tensor[Any, Any], ...]]: ...
@overload
def batches(
    dataset: Dataset[Any], /, *, size: int, shuffle: bool = True, keep_last: bool | None = None, workers: int = 0
) -> Batches[Any]: ...
@overload
def batches(
    data: Data, /, *, size: int, shuffle: bool = True, keep_last: bool | None = None, workers: int = 0
) -> Batches[Data]: ...
def batches(
    *tensors: Any, size: int, shuffle: bool = True, keep_last: bool | None = None, workers: int = 0
) -> Batches[Any]:
    """The rows of `tensors`, `size` rows of each at a time. Each loop over the result has its own random order.

    When shuffling, every batch has exactly `size` rows, so that its type is exact and a compiled step is traced once,
    and the rows left over wait for another pass. Otherwise they are a shorter last batch. `keep_last` overrides either.

    >>> [rows.tolist() for (rows,) in tt.batches(tt.arange(5), size=2, shuffle=False)]
    [[0, 1], [2, 3], [4]]

    Given one dataclass, dict or other object that holds tensors, each batch is one like it. Its lists are cut in step.

    >>> [batch["word"] for batch in tt.batches({"x": tt.arange(3), "word": ["a", "b", "c"]}, size=2, shuffle=False)]
    [['a', 'b'], ['c']]

    Given a dataset, which has `__len__` and `__getitem__`, it stacks the items. `workers` threads read them ahead.

    >>> [labels.tolist() for _, labels in tt.batches([(tt.ones((3,)), 7)] * 4, size=2, workers=2)]
    [[7, 7], [7, 7]]
    """
    size = checks.size("batches", "size", size, least=1)
    if not 0 <= checks.whole_number("batches", "workers", workers) <= MOST_WORKERS:
        raise ValueError(f"batches: workers must be from 0 to {MOST_WORKERS}, got {workers}")
    keep_last = not shuffle if keep_last is None else keep_last
    alone = tensors[0] if len(tensors) == 1 else None
    if _is_dataset(alone):
        one_pass = partial(_dataset_pass, alone, size, shuffle, workers)
        return Batches(alone, partial(len, tensors[0]), one_pass, size, keep_last)
    is_record = type(alone) is not tuple and tree_node_of(type(alone)) is not None
    if not is_record:
        checks.require_tensors("batches", *(each._spec if is_tensor(each) else each for each in tensors))
    data = alone if is_record else tensors
    return Batches(data, partial(_rows_in, data), partial(_columns_pass, data, size, shuffle), size, keep_last)


def _is_dataset(value: object) -> bool:
    is_sequence = hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__")
    return is_sequence and not isinstance(value, Tensor | Mapping | tuple | str | bytes)


def _dataset_pass(dataset: Any, size: int, shuffle: bool, workers: int, used: int) -> Iterator[Any]:
    order = randperm(len(dataset)).tolist()[:used] if shuffle else range(used)
    return stacked_batches(dataset, order, size, next_key(), workers)


def _rows_in(data: Any) -> int:
    return _Columns(data).rows


def _columns_pass(data: Any, size: int, shuffle: bool, used: int) -> Iterator[Any]:
    return _Columns(data).one_pass(size, shuffle, used)


def _tensors_in(value: object) -> list[Any]:
    return flatten(value, lambda x: isinstance(x, Tensor | np.ndarray), enters=lambda x: not is_table(x)).leaves


class _Columns:
    """The tensors and lists in a record, each of which has an entry for every row."""

    def __init__(self, data: Any) -> None:
        # A list of tensors may be one column or several. The tensors that are in no list say how many rows there are.
        outside = flatten(data, enters=lambda each: type(each) not in (list, deque) and not is_table(each)).leaves
        found = outside or _tensors_in(data)
        self.rows = int(found[0].shape[0]) if found and found[0].shape else -1

        def is_column(each: Any) -> bool:
            if each is data or type(each) not in _SEQUENCES:
                return isinstance(each, Tensor | np.ndarray)
            if type(each) in (tuple, range):
                return len(each) == self.rows and not _tensors_in(each)
            return (len(each) == self.rows and bool(outside)) or not _tensors_in(each)

        self._flat = flat = flatten(data, is_column, enters=lambda each: not is_table(each))
        tensors = [each for each in flat.leaves if type(each) not in _SEQUENCES]
        checks.require_tensors("batches", *(each._spec if is_tensor(each) else each for each in tensors))
        if not tensors or any(each.shape[:1] != (self.rows,) for each in tensors):
            given = " and ".join(show(each.shape) for each in tensors) or "none"
            raise ShapeError(f"batches: needs tensors with the same number of rows, got {given}")
        self._device = tensors[0].device
        for path, column in zip(flat.paths, flat.leaves, strict=True):
            if len(column) != self.rows:
                raise ShapeError(
                    f"batches: the list {spelt(path)} has {len(column)} items for {self.rows} rows; "
                    "if it is no column, make it a tuple"
                )

    def one_pass(self, size: int, shuffle: bool, used: int) -> Iterator[Any]:
        order = randperm(self.rows, device=self._device) if shuffle else None

        def cut(column: Any, span: slice) -> Any:
            if not is_tensor(column):
                rows = range(self.rows)[span] if order is None else order[span].tolist()
                return (list if type(column) is range else type(column))(column[row] for row in rows)
            part = column[span] if order is None else column.gather(order[span].to(column.device))
            name = first_name(size, column.shape[0])
            return part if name is None else part.as_shape((named_as(len(part), name), *part.shape[1:]))

        spans = (slice(start, start + size) for start in range(0, used, size))
        return (self._flat.structure.unflatten([cut(each, span) for each in self._flat.leaves]) for span in spans)
