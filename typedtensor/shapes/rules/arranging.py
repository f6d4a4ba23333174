"""Ops that move, repeat or mask elements by their positions."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import named_as
from typedtensor.shapes.dims import Symbolic, fresh, has_rank, is_literal, provably_less, show
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.registry import methods, rule
from typedtensor.shapes.rules.elementwise import operand_dtype
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


@rule("Tensor.flip")
def flip(op: str, x: Spec, axis: Any) -> Spec:
    checks.axes_of(op, x.shape, axis)
    return x


@rule("Tensor.roll", traits=Trait.COPIES)
def roll(op: str, x: Spec, shift: int, axis: int) -> Spec:
    checks.whole_number(op, "shift", shift)
    checks.axis_of(op, x.shape, axis)
    return x


@rule("Tensor.pad", traits=Trait.COPIES)
def pad(op: str, x: Spec, axis: int, before: int, after: int, value: float = 0, mode: str = "constant") -> Spec:
    axis = checks.axis_of(op, x.shape, axis)
    length = checks.size(op, "before", before) + x.shape[axis] + checks.size(op, "after", after)
    checks.require_choice(op, "mode", mode, "constant", "reflect", "edge", "wrap")
    if mode != "constant" and is_literal(x.shape[axis], 0) and provably_less(0, length):
        raise ShapeError(f"{op}: axis {axis} of {show(x.shape)} is empty, so it has nothing to repeat")
    if isinstance(value, Spec):
        raise DTypeError(f"{op}: the value must be a Python number; to join tensors use concat")
    return Spec(checks.within_limits(op, checks.replaced(x.shape, axis, length)), operand_dtype(op, x, value))


@rule("Tensor.windows", traits=Trait.VIEWS)
def windows(op: str, x: Spec, size: int, step: int = 1, axis: int = -1) -> Spec:
    axis = checks.axis_of(op, x.shape, axis)
    size, step = checks.size(op, "size", size, least=1), checks.size(op, "step", step, least=1)
    if provably_less(x.shape[axis], size):
        raise ShapeError(f"{op}: a window of {size} does not fit in axis {axis} of {show(x.shape)}")
    checks.within_limits(op, (step,))
    count = (x.shape[axis] - named_as(size, None)) // named_as(step, None) + 1
    return Spec(checks.within_limits(op, (*checks.replaced(x.shape, axis, count), size)), x.dtype)


@rule("Tensor.repeat_interleave", traits=Trait.INTERLEAVES | Trait.COPIES)
def repeat_interleave(op: str, x: Spec, count: int, axis: int) -> Spec:
    axis = checks.axis_of(op, x.shape, axis)
    length = x.shape[axis] * checks.size(op, "count", count)
    return Spec(checks.within_limits(op, checks.resized(x.shape, axis, length)), x.dtype)


def _require_matrices(op: str, x: Spec) -> None:
    if has_rank(x.shape) and len(x.shape) < 2:
        raise ShapeError(f"{op}: the tensor must have rank 2 or more, got shape {show(x.shape)}")


@rule(*methods("tril triu"), traits=Trait.KEEPS_AXES | Trait.COPIES)
def triangle(op: str, x: Spec, diagonal: int = 0) -> Spec:
    checks.whole_number(op, "diagonal", diagonal)
    _require_matrices(op, x)
    return x


@rule("Tensor.diagonal")
def diagonal(op: str, x: Spec) -> Spec:
    _require_matrices(op, x)
    rows, columns = x.shape[-2:]
    length = columns if provably_less(columns, rows) else rows if provably_less(rows - 1, columns) else fresh()
    return Spec((*x.shape[:-2], length), x.dtype)


@rule("Tensor.one_hot")
def one_hot(op: str, x: Spec, count: int, dtype: Any = f32) -> Spec:
    checks.require_integer(op, x.dtype, role="tensor")
    shape = (*x.shape, checks.size(op, "count", count))
    return Spec(checks.within_limits(op, shape), checks.element_type(op, dtype))


@rule("diff", traits=Trait.MIXES_ALONG_AXIS)
def diff(op: str, x: Spec, n: int = 1, axis: int = -1) -> Spec:
    checks.require_tensors(op, x)
    axis = checks.axis_of(op, x.shape, axis)
    length = x.shape[axis] - checks.size(op, "n", n)
    return Spec(checks.resized(x.shape, axis, 0 if provably_less(length, 0) else length), x.dtype)


def grid_axes(op: str, count: int, indexing: str) -> list[int]:
    """The axis of a grid that each of its vectors runs along, which is also the vector that each axis has."""
    checks.require_choice(op, "indexing", indexing, "ij", "xy")
    if isinstance(indexing, Symbolic):
        raise Undecided
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))


@rule("meshgrid", traits=Trait.COPIES)
def meshgrid(op: str, *vectors: Spec, indexing: str) -> tuple[Spec, ...]:
    checks.require_tensors(op, *vectors)
    for vector in vectors:
        checks.require_rank(op, vector, 1)
    shape = checks.within_limits(op, tuple(vectors[at].shape[0] for at in grid_axes(op, len(vectors), indexing)))
    return tuple(Spec(shape, vector.dtype) for vector in vectors)
