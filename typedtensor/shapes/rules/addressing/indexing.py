"""select and gather."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import (
    Dims,
    better_known,
    divide_exactly,
    show,
)
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule, type_function
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def _shared_prefix(op: str, source: Dims, index: Dims, axis: int) -> Dims:
    if not 0 <= axis < len(source):
        ranks = f"less than {len(source)}" if axis == len(index) else f"at least 1 and at most {len(source)}"
        raise ShapeError(
            f"{op}: index {show(index)} has rank {len(index)}, but for tensor {show(source)} it must be {ranks}"
        )
    for position in range(axis):
        if source[position] != index[position]:
            raise ShapeError(
                f"{op}: dimension {position} not the same (tensor has {source[position]}, index has {index[position]})"
            )
    return tuple(map(better_known, source[:axis], index))


@type_function("RemoveDim")
def remove_dim(source: Dims, index: Dims, op: str = "select") -> Dims:
    axis = len(index)
    return (*_shared_prefix(op, source, index, axis), *source[axis + 1 :])


@type_function("ReplaceDim")
def replace_dim(source: Dims, index: Dims, op: str = "gather") -> Dims:
    axis = len(index) - 1
    return (*_shared_prefix(op, source, index, axis), index[axis], *source[axis + 1 :])


def _require_index(op: str, index: Spec) -> None:
    checks.require_tensors(op, index)
    checks.require_integer(op, index.dtype)


@rule("Tensor.select", traits=Trait.PICKS)
def select(op: str, x: Spec, index: Spec) -> Spec:
    _require_index(op, index)
    return Spec(remove_dim(x.shape, index.shape, op), x.dtype)


@rule("Tensor.gather", traits=Trait.PICKS)
def gather(op: str, x: Spec, index: Spec) -> Spec:
    _require_index(op, index)
    return Spec(replace_dim(x.shape, index.shape, op), x.dtype)


def lookup(op: str, table: Spec, index: Spec) -> Spec:
    """Rows of a matrix, for an index of any shape."""
    _require_index(op, index)
    checks.require_rank(op, table, 2)
    return Spec((*index.shape, table.shape[1]), table.dtype)


@rule("Tensor.gather_batched", traits=Trait.PICKS)
def gather_batched(op: str, x: Spec, index: Spec) -> Spec:
    result = lookup(op, x, index)
    checks.require_rank(op, index, 2, role="index")
    return result


@rule("Tensor.select_bucket", traits=Trait.PICKS)
def select_bucket(op: str, x: Spec, buckets: Spec, count: int) -> Spec:
    _require_index(op, buckets)
    checks.require_rank(op, x, 2)
    checks.require_rank(op, buckets, 1, role="index")
    count = checks.size(op, "count", count, least=1)
    width = divide_exactly(x.shape[1], count, f"{op}: width {show(x.shape[1])} does not divide into {count} buckets")
    return Spec(remove_dim((x.shape[0], count, width), buckets.shape, op), x.dtype)
