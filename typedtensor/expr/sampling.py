"""The formulas of reading an image at a point: which pixels are its taps, and what weight each has."""

from functools import cache, reduce
from operator import and_, mul
from typing import Literal, NamedTuple, TypeAlias

from typedtensor.expr.differentiate import gradient
from typedtensor.expr.interpolation import REACH, kernel_weight
from typedtensor.expr.nodes import UNIFORM, Expr, as_expr, variable
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, i32, i64

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
PaddingMode: TypeAlias = Literal["zeros", "border", "reflection"]
_FAR = 2.0**40  # Past every image, and finite.


class Sampling(NamedTuple):
    """Each of its `derivatives` lists the coordinates that a tap's weight is differentiated by."""

    mode: Mode
    padding_mode: PaddingMode
    align_corners: bool
    rank: int
    derivatives: tuple[Dims, ...] = ((),)

    @property
    def width(self) -> int:
        """How many taps lie along an axis."""
        return 1 if self.mode == "nearest" else 2 * REACH[self.mode]

    @property
    def taps(self) -> int:
        return int(self.width**self.rank)

    def differentiated(self) -> "Sampling":
        return self._replace(derivatives=tuple((*by, axis) for by in self.derivatives for axis in range(self.rank)))


class Tap(NamedTuple):
    """Formulas of the tap's number, the point's coordinates, and the sizes of their axes."""

    inputs: list[Expr]
    place: Expr  # Among the image's pixels, or -1 outside it.
    weights: list[Expr]  # One for each derivative.


def _weight_at(mode: Mode, gap: Expr) -> Expr:
    if mode == "nearest":
        return (gap == gap).astype(gap.dtype)
    # Unlike `abs`, this has the slope of the right-hand side at a pixel's centre.
    weight: Expr = kernel_weight(mode, (gap >= 0).where(gap, -gap), Expr.where)
    return weight


def _reflected(sampling: Sampling, pixel: Expr, last: Expr) -> Expr:
    """About the centres of the outer pixels if the corners are aligned, and otherwise about their edges."""
    edge = 0 if sampling.align_corners else 1
    period = (2 * (last + edge)).maximum(1)
    pixel = pixel - (pixel / period).floor() * period
    return pixel.minimum(period - edge - pixel)


@cache
def tap_of(sampling: Sampling, dtype: ElementType) -> Tap:
    rank, width, number = sampling.rank, sampling.width, variable(0, i64)
    coordinates = [variable(1 + axis, dtype) for axis in range(rank)]
    sizes = [variable(1 + rank + axis, i64, UNIFORM) for axis in range(rank)]
    place, inside, factors = as_expr(0, i32), [], []
    for axis in reversed(range(rank)):
        coordinate, last = coordinates[axis], (sizes[axis] - 1).astype(dtype)
        point = (coordinate + 1) * 0.5 * last if sampling.align_corners else ((coordinate + 1) * (last + 1) - 1) * 0.5
        point = point.maximum(-_FAR).minimum(_FAR)
        start = point.round() if sampling.mode == "nearest" else point.floor()
        turn = (number // width**axis % width - (width - 1) // 2).astype(dtype)
        factors.append(_weight_at(sampling.mode, point - start - turn))
        pixel = _reflected(sampling, start + turn, last) if sampling.padding_mode == "reflection" else start + turn
        whole, size = pixel.astype(i32), sizes[axis].astype(i32)
        held = whole.maximum(0).minimum(size - 1)  # Whatever the coordinate, no place is past the image.
        place = place * size + held
        inside.append(held == whole)

    def slope(weight: Expr, axis: int) -> Expr:
        found = gradient(weight, coordinates[axis], as_expr(1, dtype))
        return as_expr(0, dtype) if found is None else found

    weights = [reduce(slope, by, reduce(mul, factors)) for by in sampling.derivatives]
    place = reduce(and_, inside).where(place, -1) if sampling.padding_mode == "zeros" else place
    return Tap([number, *coordinates, *sizes], place, weights)
