"""Ops that rearrange elements without computing on them."""

from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import Any, cast

from typedtensor.shapes import checks
from typedtensor.shapes.axes import are_named_apart, first_name, name_of, named_as
from typedtensor.shapes.dims import (
    UNKNOWN,
    Dims,
    Repeated,
    Symbolic,
    Unknown,
    better_known,
    divide_exactly,
    has_rank,
    is_bare,
    is_literal,
    provably_less,
    show,
)
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided, kind_of
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.buffers import require_range
from typedtensor.shapes.rules.elementwise import stretch
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

MAX_PARTS = 2**16


@rule("Tensor.as_shape", traits=Trait.KEEPS_AXES | Trait.VIEWS)
def as_shape(op: str, x: Spec, shape: Any) -> Spec:
    wanted = checks.sizes(op, shape)
    if not (has_rank(x.shape) and has_rank(wanted)):
        return Spec(wanted, x.dtype)
    # This is how a dim gets a new name, so only two different numbers are a mismatch.
    if len(wanted) != len(x.shape) or any(
        provably_less(a, b) or provably_less(b, a) for a, b in zip(wanted, x.shape, strict=True)
    ):
        raise ShapeError(f"{op}: the tensor has shape {show(x.shape)}, not {show(wanted)}")
    return Spec(tuple(b if isinstance(a, Unknown) else a for a, b in zip(wanted, x.shape, strict=True)), x.dtype)


def merged(dims: Dims) -> int:
    """The dim that several become. It has no name, unless all but one of them are bare 1s."""
    counted = [dim for dim in dims if not is_bare(dim) or dim != 1]
    return counted[0] if len(counted) == 1 else named_as(prod(counted), None)


def unshared(source: Dims, target: Dims) -> tuple[Dims, Dims]:
    """What is left of two shapes without their bare 1s, and without the dims that both have."""
    left, right = ([dim for dim in shape if not is_bare(dim) or dim != 1] for shape in (source, target))
    for needs_one_name in (True, False):
        for place, dim in reversed(list(enumerate(right))):
            for at, own in enumerate(left):
                may_be_one = name_of(own) == name_of(dim) if needs_one_name else not are_named_apart(own, dim)
                # Not `==`, by which the checker would take it that the two must be equal.
                if may_be_one and is_literal(own - dim, 0):
                    del left[at], right[place]
                    break
    return tuple(left), tuple(right)


def written_shape(shape: Any, sizes: Sequence[int]) -> Any:
    """The shape in `x.reshape((a, b))` or `x.reshape(a, b)`."""
    is_size = isinstance(shape, Integral | Polynomial)
    return (shape, *sizes) if sizes or is_size else shape


@rule("Tensor.reshape", traits=Trait.RESHAPES | Trait.VIEWS | Trait.DIVIDES_EXACTLY)
def reshape(op: str, x: Spec, shape: Any, *sizes: int) -> Spec:
    target = checks.sizes(op, written_shape(shape, sizes), least=-1)
    if not has_rank(target):
        return Spec(target, x.dtype)
    free = [axis for axis, dim in enumerate(target) if is_literal(dim, -1)]
    if len(free) > 1:
        raise ShapeError(f"{op}: only one size may be -1, got {show(target)}")
    count = merged(x.shape) if has_rank(x.shape) else UNKNOWN

    def complaint() -> str:
        return f"{op}: {show(x.shape)} has {show(count)} elements, which do not fill {show(target)}"

    if free:
        others = checks.replaced(target, free[0])
        size = divide_exactly(count, prod(others), complaint())
        name = first_name(target[free[0]], _left_over(x.shape, others))
        size = size.under(name) if name is not None and isinstance(size, Symbolic) else named_as(size, name)
        target = checks.replaced(target, free[0], size)
    else:
        _require_no_renaming(op, x.shape, target)
        if merged(target) != count:
            raise ShapeError(f"{complaint()} with {merged(target)}")
    return Spec(checks.within_limits(op, target), x.dtype)


def _left_over(source: Dims, others: Dims) -> int | None:
    """The named axis that a -1 stands for, or for a part of."""
    left, right = unshared(source, others) if _has_names(source) else ((), ())
    return left[0] if len(left) == 1 and not _has_names(right) else None


def _require_no_renaming(op: str, source: Dims, target: Dims) -> None:
    old, new = unshared(source, target) if _has_names(source) else ((), ())
    if len(old) == len(new) == 1 and are_named_apart(old[0], new[0]):
        raise ShapeError(
            f"{op}: from {show(source)} to {show(target)}, {old[0]} meets {new[0]}, "
            "and two names never match; use rename"
        )


def _has_names(shape: Dims) -> bool:
    return has_rank(shape) and any(name_of(dim) is not None for dim in shape)


@rule("Tensor.flatten", traits=Trait.MOVING_VIEW | Trait.DIVIDES_EXACTLY)
def flatten(op: str, x: Spec, start: int = 0, end: int = -1) -> Spec:
    if not has_rank(x.shape) and is_literal(start, 0) and is_literal(end, -1):
        return Spec((UNKNOWN,), x.dtype)
    shape = x.shape or (1,)
    first, last = checks.axis_of(op, shape, start), checks.axis_of(op, shape, end)
    if first > last:
        raise ShapeError(f"{op}: start {start} comes after end {end} in shape {show(x.shape)}")
    return Spec((*shape[:first], merged(shape[first : last + 1]), *shape[last + 1 :]), x.dtype)


@rule("Tensor.squeeze", traits=Trait.MOVING_VIEW)
def squeeze(op: str, x: Spec, axis: int) -> Spec:
    axis = checks.axis_of(op, x.shape, axis)
    if x.shape[axis] != 1:
        raise ShapeError(f"{op}: axis {axis} of {show(x.shape)} has size {x.shape[axis]}, not 1")
    return Spec(checks.replaced(x.shape, axis), x.dtype)


@rule("Tensor.unsqueeze", traits=Trait.MOVING_VIEW | Trait.LINEAR)
def unsqueeze(op: str, x: Spec, axis: int) -> Spec:
    axis = checks.axis_of(op, x.shape, axis, extra=1)
    return Spec(checks.within_limits(op, (*x.shape[:axis], 1, *x.shape[axis:])), x.dtype)


def permutation(op: str, shape: Dims, *axes: int) -> Dims:
    order = checks.axes_of(op, shape, axes)
    if len(order) != len(shape):
        raise ShapeError(f"{op}: axes {show(axes)} must name every axis of {show(shape)} once")
    return order


def transposition(op: str, shape: Dims, i: int, j: int) -> Dims:
    i, j = checks.axis_of(op, shape, i), checks.axis_of(op, shape, j)
    return tuple(j if axis == i else i if axis == j else axis for axis in range(len(shape)))


@rule("Tensor.permute", traits=Trait.MOVING_VIEW)
def permute(op: str, x: Spec, *axes: int) -> Spec:
    return Spec(tuple(x.shape[axis] for axis in permutation(op, x.shape, *axes)), x.dtype)


@rule("Tensor.transpose", traits=Trait.MOVING_VIEW)
def transpose(op: str, x: Spec, i: int, j: int) -> Spec:
    return permute(op, x, *transposition(op, x.shape, i, j))


@rule("Tensor.T", traits=Trait.MOVING_VIEW)
def transposed_matrix(op: str, x: Spec) -> Spec:
    if len(x.shape) != 2:
        raise ShapeError(
            f"{op}: the tensor must have rank 2, got shape {show(x.shape)}; "
            "write x.mT for the last two axes, or x.permute(...) for any order"
        )
    return transpose(op, x, 0, 1)


@rule("Tensor.mT", traits=Trait.MOVING_VIEW)
def transposed_matrices(op: str, x: Spec) -> Spec:
    if len(x.shape) < 2:
        raise ShapeError(f"{op}: the tensor must have rank 2 or more, got shape {show(x.shape)}")
    return transpose(op, x, -2, -1)


@rule("Tensor.broadcast_to", traits=Trait.STRETCHES)
def broadcast_to(op: str, x: Spec, shape: Any) -> Spec:
    target = checks.within_limits(op, checks.sizes(op, shape))
    return Spec(stretch(op, x.shape, target) if has_rank(x.shape) and has_rank(target) else target, x.dtype)


@rule("Tensor.narrow", traits=Trait.VIEWS)
def narrow(op: str, x: Spec, axis: int, start: int | Spec, length: int) -> Spec:
    axis = checks.axis_of(op, x.shape, axis)
    length = checks.size(op, "length", length)
    require_range(op, x.shape, axis, start, length)
    return Spec(checks.resized(x.shape, axis, length), x.dtype)


@rule("Tensor.split", traits=Trait.DIVIDES_EXACTLY)
def split(op: str, x: Spec, parts: int | None = None, axis: int = 0, *, sizes: Any = None) -> tuple[Spec, ...]:
    axis = checks.axis_of(op, x.shape, axis)
    if (parts is None) == (sizes is None) or isinstance(parts, tuple | list):
        raise ShapeError(
            f"{op}: needs a count of equal parts, as in x.split(2, axis), or else x.split(sizes=(a, b), axis=axis)"
        )
    if sizes is not None:
        lengths = checks.sizes(op, sizes)
        if (total := sum(named_as(length, None) for length in lengths)) != x.shape[axis]:
            raise ShapeError(
                f"{op}: sizes {show(lengths)} add up to {total}, but axis {axis} of {show(x.shape)} has {x.shape[axis]}"
            )
        return tuple(Spec(checks.resized(x.shape, axis, length), x.dtype) for length in lengths)
    parts = checks.size(op, "parts", parts, least=1)
    complaint = f"{op}: axis {axis} of {show(x.shape)} does not divide into {parts} equal parts"
    part = Spec(checks.replaced(x.shape, axis, divide_exactly(x.shape[axis], parts, complaint)), x.dtype)
    if isinstance(parts, Symbolic):
        return cast(tuple[Spec, ...], Repeated(part))
    if parts > MAX_PARTS:
        raise ShapeError(f"{op}: {parts} parts are past the limit of {MAX_PARTS}")
    return (part,) * parts


@rule("Tensor.tile", traits=Trait.TILES | Trait.COPIES)
def tile(op: str, x: Spec, n: int, axis: int) -> Spec:
    axis = checks.axis_of(op, x.shape, axis)
    length = checks.size(op, "n", n) * x.shape[axis]
    return Spec(checks.within_limits(op, checks.resized(x.shape, axis, length)), x.dtype)


def _members(op: str, tensors: Any) -> tuple[Sequence[Spec], int]:
    """The tensors, and how many times over they come: once, unless the checker sees one for all."""
    if isinstance(tensors, Repeated):
        return _members(op, [tensors.member])[0], tensors.count
    if isinstance(tensors, Symbolic):
        raise Undecided
    if not isinstance(tensors, tuple | list):
        raise DTypeError(f"{op}: needs a tuple or list of tensors, got {kind_of(tensors)}")
    if not tensors:
        raise ShapeError(f"{op}: needs at least one tensor")
    checks.require_tensors(op, *tensors)
    return tensors, 1


@rule("concat", traits=Trait.CONCATENATES | Trait.COPIES)
def concat(op: str, tensors: Sequence[Spec], axis: int = 0) -> Spec:
    tensors, times = _members(op, tensors)
    first, *others = tensors
    dtype = checks.common_dtype(op, *(tensor.dtype for tensor in tensors))
    axis = checks.axis_of(op, first.shape, axis)
    rest, length = checks.replaced(first.shape, axis), first.shape[axis]
    for other in others:
        if len(other.shape) != len(first.shape) or checks.replaced(other.shape, axis) != rest:
            raise ShapeError(
                f"{op}: shapes {show(first.shape)} and {show(other.shape)} must be the same except at axis {axis}"
            )
        rest = tuple(map(better_known, rest, checks.replaced(other.shape, axis)))
        length += other.shape[axis]
    return Spec((*rest[:axis], length * times, *rest[axis:]), dtype)


@rule("stack", traits=Trait.COPIES)
def stack(op: str, tensors: Sequence[Spec], axis: int = 0) -> Spec:
    tensors, times = _members(op, tensors)
    shape = tensors[0].shape
    dtype = checks.common_dtype(op, *(tensor.dtype for tensor in tensors))
    for tensor in tensors:
        shape = checks.common_shape(op, shape, tensor.shape)
    axis = checks.axis_of(op, shape, axis, extra=1)
    return Spec((*shape[:axis], len(tensors) * times, *shape[axis:]), dtype)
