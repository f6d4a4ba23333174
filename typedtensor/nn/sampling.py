"""Reading an image between its pixels: on an even grid, or at any points."""

from dataclasses import dataclass
from functools import cache, reduce
from math import prod
from operator import and_, mul
from typing import Any, Literal, TypeAlias

from typedtensor.codegen.kernels.indexing.resampling import FEWEST_FOR_LANES, SAMPLES
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import positions
from typedtensor.core.methods.formulas import apply_formula
from typedtensor.core.methods.reductions import widen
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E
from typedtensor.expr.interpolation import REACH, kernel_weight
from typedtensor.expr.nodes import Expr, as_expr
from typedtensor.primitives.signals.resampling import RESAMPLE, SAMPLINGS
from typedtensor.runtime.array_kernels.taps import Filter
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import i32
from typedtensor.shapes.varying import at_present, bare

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
PaddingMode: TypeAlias = Literal["zeros", "border", "reflection"]
_FAR = 2.0**40  # Past every image, and finite.


def resized(x: Tensor[Any, E], shape: Dims, how: Filter) -> Tensor[Any, E]:
    """One axis at a time. The last costs most for each pixel, so it is resized while the image is at its smallest."""
    last = x.ndim - 1

    def turn(axis: int) -> int:
        return 0 if axis == last else 1 if at_present(shape[axis]) > at_present(x.shape[axis]) else -1

    y = x if how.mode == "nearest" else widen(x)
    for axis in sorted((axis for axis in range(x.ndim) if bare(shape[axis]) != bare(x.shape[axis])), key=turn):
        y = apply(RESAMPLE, y, params=(axis, bare(shape[axis]), how, False))
    return (x.clone() if y is x else y.astype(x.dtype))._named(shape)


def interpolate(
    x: Tensor[Any, E],
    size: int | tuple[int, ...],
    mode: Mode = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor[Any, E]:
    """`x` with its last axes resized, one for each number in `size`. The values are PyTorch's.

    A bare int is for every axis after the batch and the channels, or below rank 3 for the last.
    With `align_corners` the first and last pixels keep their centres, and otherwise the image keeps its edges.
    `antialias` widens the filter along an axis that shrinks, so that every pixel counts. `"nearest"` takes any dtype.

    >>> nn.interpolate(tt.tensor([0.0, 4.0]), (4,), "linear").tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    shape = run_rule("nn.interpolate", x, size, mode, align_corners, antialias).shape
    return resized(x, shape, Filter(mode, bool(align_corners), bool(antialias)))


@dataclass(frozen=True)
class _Sampling:
    """The formulas of a tap. They take its number, the point's coordinates, and the sizes of their axes."""

    mode: Mode
    padding_mode: PaddingMode
    align_corners: bool

    @property
    def width(self) -> int:
        """How many taps lie along an axis."""
        return 1 if self.mode == "nearest" else 2 * REACH[self.mode]

    def _axes(self, tap: Expr, operands: tuple[Expr, ...]) -> list[tuple[Expr, Expr, Expr]]:
        """For each axis, in pixels: how far the point is past the tap, the tap, and the last pixel."""
        axes, rank = [], len(operands) // 2
        for at, (coordinate, size) in enumerate(zip(operands[:rank], operands[rank:], strict=True)):
            last = (size - 1).astype(coordinate.dtype)
            point = (coordinate + 1) * 0.5 * last if self.align_corners else ((coordinate + 1) * (last + 1) - 1) * 0.5
            turn = (tap // self.width**at % self.width - (self.width - 1) // 2).astype(point.dtype)
            point = point.maximum(-_FAR).minimum(_FAR)
            whole = point.round() if self.mode == "nearest" else point.floor()
            axes.append((point - whole - turn, whole + turn, last))
        return axes

    def weight(self, tap: Expr, *operands: Expr) -> Expr:
        def along(gap: Expr) -> Expr:
            if self.mode == "nearest":
                return gap == gap
            # Unlike `abs`, this has the slope of the right-hand side at a pixel's centre.
            weight: Expr = kernel_weight(self.mode, (gap >= 0).where(gap, -gap), Expr.where)
            return weight

        return reduce(mul, [along(gap) for gap, _, _ in self._axes(tap, operands)])

    def _reflected(self, pixel: Expr, last: Expr) -> Expr:
        """About the centres of the outer pixels if the corners are aligned, and otherwise about their edges."""
        edge = 0 if self.align_corners else 1
        period = (2 * (last + edge)).maximum(1)
        pixel = pixel - (pixel / period).floor() * period
        return pixel.minimum(period - edge - pixel)

    def place(self, tap: Expr, *operands: Expr) -> Expr:
        place, inside = as_expr(0, i32), []
        sizes = [size.astype(i32) for size in operands[len(operands) // 2 :]]
        for (_, pixel, last), size in reversed(list(zip(self._axes(tap, operands), sizes, strict=True))):
            whole = (self._reflected(pixel, last) if self.padding_mode == "reflection" else pixel).astype(i32)
            held = whole.maximum(0).minimum(size - 1)  # Whatever the coordinate, no place is past the image.
            place = place * size + held
            inside.append(held == whole)
        return reduce(and_, inside).where(place, -1) if self.padding_mode == "zeros" else place


_sampling = cache(_Sampling)  # Formulas are cached by their functions, and a method's is its object's own.


def grid_sample(
    x: Tensor[Any, E],
    grid: Tensor[Any, E],
    mode: Mode = "linear",
    padding_mode: PaddingMode = "zeros",
    align_corners: bool = False,
) -> Tensor[Any, E]:
    """Images (B, C, H, W) read at the points of a grid (B, H', W', 2), which gives (B, C, H', W'). So too for volumes.

    As in PyTorch, a point is (x, y), across and then down, and the image reaches from -1 to 1.

    >>> nn.grid_sample(tt.tensor([[[[1.0, 3.0]]]]), tt.zeros((1, 1, 1, 2))).item()
    2.0
    """
    op = "grid_sample"
    shape = run_rule("nn.grid_sample", x, grid, mode, padding_mode, align_corners).shape
    (batch, channels, *sizes), count = map(bare, x.shape), prod(map(bare, shape[2:]))
    sampling, rank = _sampling(mode, padding_mode, bool(align_corners)), len(sizes)
    points = widen(grid)._named(tuple(map(bare, grid.shape))).reshape((batch, 1, count, rank))
    coordinates = [points[..., axis].clone() for axis in range(rank)]
    taps = positions(sampling.width**rank, x).reshape((1, -1, 1))
    weights = apply_formula(op, sampling.weight, taps, *coordinates, *sizes[::-1])
    places = apply_formula(op, sampling.place, taps, *coordinates, *sizes[::-1])
    image = widen(x)._named((batch, channels, *sizes)).reshape((batch, channels, prod(sizes))).transpose(1, 2)
    if at_present(channels) >= FEWEST_FOR_LANES:  # Both passes read it with its channels last.
        image = image.clone()
    samples = apply(SAMPLINGS[SAMPLES], places, image, weights, params=(prod(sizes),))
    return samples.transpose(1, 2).astype(x.dtype).reshape(shape)
