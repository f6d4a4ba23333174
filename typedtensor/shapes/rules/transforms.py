"""What the transforms ask of the tensors that go in and out. Their callers walk the trees, and pass the leaves."""

from collections.abc import Sequence

from typedtensor.shapes import checks
from typedtensor.shapes.dims import better_known, show
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.spec import Spec


def scalar_result(op: str, result: Spec) -> None:
    """What `grad` differentiates."""
    checks.require_tensors(op, result)
    checks.require_floating(op, result.dtype)
    if result.shape:
        raise ShapeError(
            f"{op}: the function must give a scalar, got shape {show(result.shape)}; "
            "reduce it with sum or mean, or use tt.jacobian"
        )


def tangent(op: str, primal: Spec, given: Spec) -> Spec:
    checks.require_tensors(op, primal, given)
    if primal.shape != given.shape:
        raise ShapeError(f"{op}: a tangent of shape {show(given.shape)} is given for a primal of {show(primal.shape)}")
    return Spec(primal.shape, checks.common_dtype(op, primal.dtype, given.dtype))


def derivative(op: str, result: Spec, variable: Spec) -> Spec:
    """One block of a Jacobian."""
    checks.require_floating(op, result.dtype)
    checks.require_floating(op, variable.dtype)
    return Spec((*result.shape, *variable.shape), variable.dtype)


def mapped_size(op: str, tensors: Sequence[Spec], axes: Sequence[int]) -> int:
    """The size that the tensors share, each along its axis."""
    if not tensors:
        raise ShapeError(f"{op}: there is no tensor to map over")
    sizes = [x.shape[checks.axis_of(op, x.shape, axis)] for x, axis in zip(tensors, axes, strict=True)]
    size = sizes[0]
    for at, other in enumerate(sizes):
        if other != size:
            raise ShapeError(
                f"{op}: the mapped axes must have one size, but axis {axes[0]} of {show(tensors[0].shape)} has "
                f"{sizes[0]} and axis {axes[at]} of {show(tensors[at].shape)} has {other}"
            )
        size = better_known(size, other)
    return size


def one_example(op: str, x: Spec, axis: int) -> Spec:
    """What the function sees of a mapped tensor."""
    return Spec(checks.replaced(x.shape, checks.axis_of(op, x.shape, axis)), x.dtype)


def all_examples(op: str, x: Spec, size: int, axis: int) -> Spec:
    """What the caller sees of the function's result."""
    axis = checks.axis_of(op, x.shape, axis, extra=1)
    return Spec((*x.shape[:axis], size, *x.shape[axis:]), x.dtype)


def carry(op: str, before: Spec, after: Spec, where: str = "") -> Spec:
    """One tensor of a scan's carry, across a step. `where` is its place in the carry, such as `[0]`."""
    checks.require_tensors(op, before, after)
    if before.shape != after.shape:
        raise ShapeError(
            f"{op}: the carry{where} must keep its shape, but a step turns {show(before.shape)} "
            f"into {show(after.shape)}"
        )
    if before.dtype != after.dtype:
        raise DTypeError(
            f"{op}: the carry{where} must keep its dtype, but a step turns {before.dtype} into {after.dtype}"
        )
    return Spec(tuple(map(better_known, before.shape, after.shape)), before.dtype)
