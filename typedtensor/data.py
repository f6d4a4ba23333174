"""Shuffling and batching tensors without losing their dims."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from typedtensor.core.ops.random import randperm
from typedtensor.core.state.tree import copied, inside, leading_to, tree_node_of
from typedtensor.core.tensor import Tensor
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

# B rows of a tensor.
Rows: TypeAlias = Tensor[ReplaceDim[S1, Rank1[B]], E1]


@overload
def batches(a: Tensor[S1, E1], /, *, size: B, shuffle: bool = True) -> Iterator[tuple[Rows[S1, B, E1]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], /, *, size: B, shuffle: bool = True
) -> Iterator[tuple[Rows[S1, B, E1], Rows[S2, B, E2]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], c: Tensor[S3, E3], /, *, size: B, shuffle: bool = True
) -> Iterator[tuple[Rows[S1, B, E1], Rows[S2, B, E2], Rows[S3, B, E3]]]: ...
@overload
def batches(
    a: Tensor[S1, E1], b: Tensor[S2, E2], c: Tensor[S3, E3], d: Tensor[S4, E4], /, *, size: B, shuffle: bool = True
) -> Iterator[tuple[Rows[S1, B, E1], Rows[S2, B, E2], Rows[S3, B, E3], Rows[S4, B, E4]]]: ...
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
    shuffle: bool = True,
) -> Iterator[tuple[Rows[S1, B, E1], Rows[S2, B, E2], Rows[S3, B, E3], Rows[S4, B, E4], Rows[S5, B, E5]]]: ...
@overload
def batches(
    *tensors: Tensor[Any, Any], size: int, shuffle: bool = True, keep_last: bool = False
) -> Iterator[tuple[Tensor[Any, Any], ...]]: ...
@overload
def batches(data: Data, /, *, size: int, shuffle: bool = True, keep_last: bool = False) -> Iterator[Data]: ...
def batches(*tensors: Any, size: int, shuffle: bool = True, keep_last: bool = False) -> Iterator[Any]:
    """One pass over the rows of `tensors`, `size` rows of each at a time, in one shared random order.

    Every batch has exactly `size` rows, so that its type is exact and a compiled step is traced once.
    The rows left over are skipped, unless `keep_last` asks for them as a shorter last batch.

    >>> [rows.tolist() for (rows,) in tt.batches(tt.arange(5), size=2, shuffle=False, keep_last=True)]
    [[0, 1], [2, 3], [4]]

    Given one dataclass, dict or other object that holds tensors, each batch is one like it.

    >>> [batch["x"].tolist() for batch in tt.batches({"x": tt.arange(4)}, size=2, shuffle=False)]
    [[0, 1], [2, 3]]
    """
    size = checks.size("batches", "size", size, least=1)
    is_record = (
        len(tensors) == 1 and type(tensors[0]) not in (list, tuple) and tree_node_of(type(tensors[0])) is not None
    )
    data = tensors[0] if is_record else tensors
    found: Sequence[Any] = (
        [each for each, _ in inside(data) if isinstance(each, Tensor | np.ndarray)] if is_record else tensors
    )
    checks.require_tensors("batches", *(each._spec if isinstance(each, Tensor) else each for each in found))
    shapes = [each.shape for each in found]
    if not shapes or () in shapes or len({shape[0] for shape in shapes}) != 1:
        given = " and ".join(map(show, shapes)) or "none"
        raise ShapeError(f"batches: needs tensors with the same number of rows, got {given}")
    rows = int(shapes[0][0])
    if rows < size and not keep_last:
        raise ShapeError(f"batches: {rows} rows do not fill one batch of {size}; use a smaller size or keep_last=True")
    order = randperm(rows, device=found[0].device) if shuffle else None
    holding = leading_to(data, lambda each: isinstance(each, Tensor))

    def batch(span: slice) -> Any:
        def cut(each: Any) -> Any:
            if not isinstance(each, Tensor):
                return each
            part = each[span] if order is None else each.gather(order[span].to(each.device))
            name = first_name(size, each.shape[0])
            return part if name is None else part.as_shape((named_as(len(part), name), *part.shape[1:]))

        return copied(data, cut, lambda each: id(each) in holding)

    return (batch(slice(start, start + size)) for start in range(0, rows if keep_last else rows - size + 1, size))
