"""select, gather and subscripts."""

from typing import Any, cast

from typedtensor.shapes import checks
from typedtensor.shapes.axes import name_of, named_as
from typedtensor.shapes.dims import (
    ANYTHING,
    UNKNOWN,
    AnyRank,
    Dims,
    Repeated,
    Symbolic,
    better_known,
    divide_exactly,
    provably_less,
    show,
)
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.registry import rule, type_function
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait
from typedtensor.shapes.varying import slice_range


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
    width = divide_exactly(x.shape[1], count, f"{op}: width {x.shape[1]} does not divide into {count} buckets")
    return Spec(remove_dim((x.shape[0], count, width), buckets.shape, op), x.dtype)


def expand_subscript(op: str, shape: Dims, key: Any) -> list[Any]:
    """The parts of a subscript, with full slices for `...` and for the axes that it leaves out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for part in parts:
        if part is ANYTHING or isinstance(part, AnyRank | Repeated):
            raise Undecided
        if isinstance(part, Spec | list) or getattr(part, "shape", ()) != ():
            raise DTypeError(
                f"{op}: t[...] takes ints, slices, None and ...; to index by a tensor use select or gather"
            )
    ellipses = [position for position, part in enumerate(parts) if part is Ellipsis]
    used = sum(part is not None and part is not Ellipsis for part in parts)
    if len(ellipses) > 1:
        raise ShapeError(f"{op}: a subscript may hold only one ...")
    if used > len(shape):
        raise ShapeError(f"{op}: {used} indices are too many for shape {show(shape)}")
    at = ellipses[0] if ellipses else len(parts)
    return [*parts[:at], *[slice(None)] * (len(shape) - used), *parts[at + 1 :]]


def _sliced(op: str, dim: int, part: slice) -> int:
    """What a slice leaves of a dim. It keeps its name, unless the bounds give another, as in `table[:time]`."""
    start, stop, step = (
        None if bound is None else checks.whole_number(op, "a slice bound", bound)
        for bound in (part.start, part.stop, part.step)
    )
    length = _slice_length(op, dim, start, stop, step)
    if name_of(start) is None and name_of(stop) is None:
        return named_as(length, name_of(dim))
    span = (dim if stop is None else stop) - (start or 0) if isinstance(start, int | None) else UNKNOWN
    return named_as(length, name_of(span))


def _slice_length(op: str, dim: int, start: int | None, stop: int | None, step: int | None) -> int:
    if isinstance(step, Symbolic):
        return cast(int, UNKNOWN)
    if step == 0:
        raise ShapeError(f"{op}: a slice's step must not be 0")
    if not any(isinstance(value, Symbolic) for value in (dim, start, stop)):
        return slice_range(dim, slice(start, stop, step)).length
    step = step or 1
    if step < 0 and (start is not None or stop is not None):
        return cast(int, UNKNOWN)

    def position(bound: int | None, default: int) -> int:
        # A symbolic bound is taken to lie inside the axis.
        if bound is None:
            return default
        if provably_less(bound, 0) or str(bound).startswith("-"):
            return dim + bound
        return dim if provably_less(dim, bound) else bound

    span = position(stop, dim) - position(start, 0)
    return 0 if provably_less(span, 0) else (span + (abs(step) - 1)) // abs(step)


@rule("Tensor.__getitem__", traits=Trait.MOVING_VIEW)
def subscript(op: str, x: Spec, key: Any) -> Spec:
    shape: list[int] = []
    axis = 0
    for part in expand_subscript(op, x.shape, key):
        if part is None:
            shape.append(1)
            continue
        dim = x.shape[axis]
        if isinstance(part, slice):
            shape.append(_sliced(op, dim, part))
        else:
            index = checks.whole_number(op, "an index", part)
            if provably_less(dim - 1, index) or provably_less(index, -dim):
                raise IndexError(f"{op}: Index out of bounds: index {index} for axis {axis} of {show(x.shape)}")
        axis += 1
    return Spec(tuple(shape), x.dtype)
