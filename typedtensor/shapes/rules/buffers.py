"""Copies and in-place writes."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import first_name, named_as
from typedtensor.shapes.dims import Dims, Symbolic, provably_less, show
from typedtensor.shapes.errors import RangeError, ShapeError, Undecided
from typedtensor.shapes.registry import TRAITS, rule
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def row_range(op: str, x: Spec, rows: Any) -> tuple[int, int]:
    """The start and length of a range of axis 0. It is never clamped."""
    length = x.shape[checks.axis_of(op, x.shape, 0)]
    if isinstance(rows, Symbolic):
        raise Undecided
    if not isinstance(rows, slice) or rows.step is not None:
        raise ShapeError(f"{op}: a range must be a slice with no step, got {rows!r}")
    start = 0 if rows.start is None else checks.whole_number(op, "a range's start", rows.start)
    stop = length if rows.stop is None else checks.whole_number(op, "a range's stop", rows.stop)
    if provably_less(start, 0) or provably_less(stop, start) or provably_less(length, stop):
        raise IndexError(f"{op}: range {start}:{stop} must run forwards within the {length} rows of {show(x.shape)}")
    return start, named_as(stop - start, first_name(stop - start, length))


def require_inside(
    op: str, shape: Dims, axis: int, start: int, length: int, error: type[Exception] = IndexError
) -> None:
    if provably_less(start, 0):
        raise error(f"{op}: start must be at least 0, got {start}")
    if provably_less(shape[axis], start + length):
        raise error(f"{op}: {length} elements from {start} run past the end of axis {axis} of {show(shape)}")


def require_range(op: str, shape: Dims, axis: int, start: int | Spec, length: int) -> None:
    """A start that is a tensor is checked when its value is known."""
    if isinstance(start, Spec):
        checks.require_rank(op, start, 0, role="start")
        checks.require_integer(op, start.dtype, "start")
        start = 0
    require_inside(op, shape, axis, checks.whole_number(op, "start", start), length, RangeError)


@rule("Tensor.write_at", traits=Trait.WRITES)
def write_at(op: str, x: Spec, axis: int, start: int | Spec, values: Spec) -> None:
    checks.require_tensors(op, values)
    axis = checks.axis_of(op, x.shape, axis)
    checks.require_rank(op, values, len(x.shape), role="values")
    matching(op, Spec(checks.replaced(x.shape, axis, values.shape[axis]), x.dtype), values)
    require_range(op, x.shape, axis, start, values.shape[axis])


@rule("Tensor.copy_slice", traits=Trait.PICKS)
def copy_slice(op: str, x: Spec, rows: slice) -> Spec:
    return Spec(checks.replaced(x.shape, 0, row_range(op, x, rows)[1]), x.dtype)


@rule("Tensor.copy_slice_all", traits=Trait.WRITES)
def copy_slice_all(op: str, source: Spec, dest: Spec, pairs: Any) -> None:
    checks.require_tensors(op, dest)
    checks.common_dtype(op, source.dtype, dest.dtype)
    checks.axis_of(op, source.shape, 0)
    checks.axis_of(op, dest.shape, 0)
    if source.shape[1:] != dest.shape[1:]:
        raise ShapeError(f"{op}: shapes {show(source.shape)} and {show(dest.shape)} must be the same after axis 0")
    if isinstance(pairs, Symbolic):
        raise Undecided
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{op}: each pair must be (source range, destination range), got {pair!r}")
        read, written = row_range(op, source, pair[0])[1], row_range(op, dest, pair[1])[1]
        if read != written:
            raise ShapeError(f"{op}: the source range has {read} rows and the destination range {written}")


@rule("Tensor.copy_slice_to", traits=Trait.WRITES)
def copy_slice_to(op: str, source: Spec, src_range: slice, dest: Spec, dest_range: slice) -> None:
    copy_slice_all(op, source, dest, [(src_range, dest_range)])


@rule("add_unary_grad")
def add_unary_grad(op: str, x: Spec, x_grad: Spec, out_grad: Spec, df: object = None) -> None:
    checks.require_numeric(op, matching(op, matching(op, x, x_grad), out_grad).dtype)


# These take any tensor, and so have no rule.
TRAITS["Tensor.clone"] = frozenset(Trait.KEEPS_AXES | Trait.LINEAR | Trait.COPIES)
TRAITS["Tensor.detach"] = frozenset(Trait.KEEPS_AXES | Trait.LINEAR | Trait.VIEWS)
TRAITS["Tensor.to"] = frozenset(Trait.KEEPS_AXES | Trait.LINEAR)
TRAITS["Tensor.clear"] = frozenset(Trait.WRITES)
