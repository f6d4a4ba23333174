"""Reading an image between its pixels."""

from math import prod
from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.dims import (
    AnyRank,
    Dims,
    Repeated,
    Symbolic,
    Unknown,
    better_known,
    is_literal,
    provably_less,
    show,
)
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.registry import rule
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

MOST_PIXELS = 2**31 - 1  # The kernels count them in 32 bits.


def _require_mode(op: str, mode: str, **flags: bool) -> None:
    checks.require_choice(op, "mode", mode, "nearest", "linear", "cubic")
    for role, value in flags.items():
        if not isinstance(value, Symbolic):  # The shape does not depend on it.
            checks.flag(op, role, value)


def _require_pixels(op: str, x: Spec, count: int) -> None:
    if is_literal(count, 0):
        raise ShapeError(f"{op}: the input {show(x.shape)} has no pixels to read")
    if provably_less(MOST_PIXELS, count):
        raise ShapeError(f"{op}: {count} pixels are past the limit of 2**31 - 1")


def resized_to(op: str, x: Spec, size: Dims) -> Spec:
    """`x` with new sizes for its last axes."""
    if not 0 < len(size) <= len(x.shape):
        raise ShapeError(f"{op}: the size {show(size)} must be that of one or more last axes of {show(x.shape)}")
    shape = x.shape
    for axis, length in enumerate(size, len(shape) - len(size)):
        for count in (shape[axis], checks.size(op, "each size", length, least=1)):
            _require_pixels(op, x, count)
        shape = checks.resized(shape, axis, checks.size(op, "each size", length))
    return Spec(checks.within_limits(op, shape), x.dtype)


@rule("nn.interpolate", traits=Trait.COPIES | Trait.LINEAR_IN_FIRST)
def interpolate(
    op: str, x: Spec, size: Any, mode: str = "nearest", align_corners: bool = False, antialias: bool = False
) -> Spec:
    checks.require_tensors(op, x)
    checks.require_real(op, x.dtype)
    _require_mode(op, mode, align_corners=align_corners, antialias=antialias)
    if isinstance(mode, str) and mode != "nearest":
        checks.require_floating(op, x.dtype)
    elif isinstance(mode, str) and (align_corners is True or antialias is True):
        raise ValueError(f'{op}: align_corners and antialias need mode "linear" or "cubic"')
    if isinstance(size, Unknown | AnyRank | Repeated):
        raise Undecided
    return resized_to(op, x, tuple(size) if isinstance(size, tuple | list) else (size,) * max(len(x.shape) - 2, 1))


@rule("nn.grid_sample", traits=Trait.KEEPS_FIRST | Trait.COPIES | Trait.LINEAR_IN_FIRST)
def grid_sample(
    op: str, x: Spec, grid: Spec, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
) -> Spec:
    checks.require_tensors(op, x, grid)
    dtype = checks.common_dtype(op, x.dtype, grid.dtype)
    checks.require_floating(op, dtype)
    _require_mode(op, mode, align_corners=align_corners)
    checks.require_choice(op, "padding_mode", padding_mode, "zeros", "border", "reflection")
    checks.require_rank(op, x, 4, 5, role="input")
    batch, channels, *image = x.shape
    if len(grid.shape) != len(x.shape) or grid.shape[-1] != len(image) or grid.shape[0] != batch:
        wanted = f"({batch}, {'depth, ' * (len(image) - 2)}height, width, {len(image)})"
        raise ShapeError(f"{op}: the input {show(x.shape)} needs a grid of {wanted}, got {show(grid.shape)}")
    _require_pixels(op, x, prod(image))
    return Spec((better_known(batch, grid.shape[0]), channels, *grid.shape[1:-1]), dtype)
