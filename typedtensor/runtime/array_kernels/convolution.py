"""Convolution as a product with the unfolded image. NumPy is slow over short rows, so the layout follows the sizes."""

from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from typedtensor.runtime.array_kernels.windows import cells_of, fold, unfold
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.rules.windows import Window

_MOST_CELLS = 1 << 22  # As many images are unfolded at a time as fit in this, or else one.
_MOST_IN_A_TABLE, _FEWEST_CHANNELS = 1 << 16, 4


class Shapes(NamedTuple):
    image: Dims
    filters: Dims
    features: Dims


class ByRows:
    """Unfolds by copying slices, whose rows run along the image or, for many small images, along the batch."""

    def __init__(self, xp: Any, window: Window, groups: int, shapes: Shapes) -> None:
        self._xp, self._window, self._groups, self._shapes = xp, window, groups, shapes
        image, filters, features = shapes
        self._matrices = groups, filters[0] // groups, prod(filters[1:])
        step = max(1, _MOST_CELLS // max(1, groups * prod(filters[1:]) * prod(features[2:])))
        self._batches = [slice(first, first + step) for first in range(0, max(1, image[0]), step)]
        self._is_batch_last = min(step, image[0]) > 2 * features[3]
        self._order, self._back = ((1, 2, 3, 0), (3, 0, 1, 2)) if self._is_batch_last else ((0, 1, 2, 3),) * 2

    def _stack_of(self, count: int, height: int) -> Dims:
        groups, places = self._groups, prod(self._shapes.features[2:])
        return (1, groups, height, places * count) if self._is_batch_last else (count, groups, height, places)

    def _columns(self, x: Array) -> Array:
        xp, order, back = self._xp, self._order, self._back
        cells = cells_of(xp, xp.ascontiguousarray(x.transpose(order)).transpose(back), self._window)
        stacked = xp.stack([cell.transpose(order) for cell in cells], back[1] + 1)
        return stacked.reshape(self._stack_of(len(x), self._matrices[2]))

    def _rows(self, y: Array) -> Array:
        return y.transpose(self._order).reshape(self._stack_of(len(y), self._matrices[1]))

    def _as_images(self, matrices: Array, count: int, channels: int) -> Array:
        shape = count, channels, *self._shapes.features[2:]
        return matrices.reshape([shape[axis] for axis in self._order]).transpose(self._back)

    def _joined(self, parts: list[Array]) -> Array:
        return self._xp.ascontiguousarray(self._xp.concatenate(parts) if parts[1:] else parts[0])

    def features(self, x: Array, w: Array) -> Array:
        def part(x: Array) -> Array:
            return self._as_images(self._xp.matmul(w.reshape(self._matrices), self._columns(x)), len(x), len(w))

        return self._joined([part(x[some]) for some in self._batches])

    def filters(self, x: Array, y: Array) -> Array:
        def part(some: slice) -> Array:
            return self._xp.matmul(self._rows(y[some]), self._columns(x[some]).swapaxes(2, 3)).sum(0)

        return reduce(self._xp.add, map(part, self._batches)).reshape(self._shapes.filters)

    def image(self, w: Array, y: Array) -> Array:
        (_, channels, *size), taps = self._shapes.image, prod(self._window.kernel)

        def part(y: Array) -> Array:
            cells = self._xp.matmul(w.reshape(self._matrices).swapaxes(1, 2), self._rows(y))
            cells = self._as_images(cells, len(y), channels * taps).reshape(len(y), channels, taps, *y.shape[2:])
            return fold(self._xp, cells, self._window, tuple(size))

        return self._joined([part(y[some]) for some in self._batches])


@lru_cache(maxsize=64)
def _pixels_under(window: Window, size: Dims) -> Array:
    """For each place of the window and then each of its taps, the pixel there. One past the last is the padding."""
    pixels = np.arange(prod(size)).reshape(1, 1, *size)
    return unfold(np, pixels, window, prod(size)).reshape(prod(window.kernel), -1).T.ravel()


@lru_cache(maxsize=64)
def _cells_over(window: Window, size: Dims) -> Array:
    """The inverse: a column for each pixel, of the cells that come from it, filled up with one past the last."""
    pixels = _pixels_under(window, size)
    cells = np.argsort(pixels, kind="stable")[: np.count_nonzero(pixels < prod(size))]
    owners = pixels[cells]
    turns = np.arange(len(cells)) - np.searchsorted(owners, owners)
    table = np.full((turns.max(initial=0) + 1, prod(size)), len(pixels))
    table[turns, owners] = cells
    return table


class ByTable:
    """Unfolds by looking pixels up, with the channels last so that each lookup copies several numbers."""

    def __init__(self, window: Window, groups: int, shapes: Shapes) -> None:
        self._window, self._groups, self._shapes = window, groups, shapes
        self._size, self._width, self._depth = shapes.image[2:], shapes.filters[0] // groups, prod(shapes.filters[1:])

    def _channels_last(self, x: Array, spare: int = 0) -> Array:
        """(group, batch, pixel, channel), with `spare` more pixels of zeros."""
        planes = x.reshape(len(x), self._groups, x.shape[1] // self._groups, -1)
        count, groups, channels, pixels = planes.shape
        result = np.zeros((groups, count, pixels + spare, channels), x.dtype)
        result[:, :, :pixels] = planes.transpose(1, 0, 3, 2)
        return result

    def _channels_first(self, x: Array, shape: Dims) -> Array:
        planes = x.reshape(self._groups, shape[0], -1, shape[1] // self._groups)
        return planes.transpose(1, 0, 3, 2).copy().reshape(shape)

    def _unfolded(self, x: Array) -> Array:
        cells = self._channels_last(x, 1).take(_pixels_under(self._window, self._size), 2)
        return cells.reshape(self._groups, -1, self._depth)

    def _matrices(self, w: Array) -> Array:
        return w.transpose(0, 2, 3, 1).reshape(self._groups, self._width, self._depth)

    def features(self, x: Array, w: Array) -> Array:
        return self._channels_first(self._unfolded(x) @ self._matrices(w).swapaxes(1, 2), self._shapes.features)

    def filters(self, x: Array, y: Array) -> Array:
        count, channels, *taps = self._shapes.filters
        sums = self._channels_last(y).reshape(self._groups, -1, self._width).swapaxes(1, 2) @ self._unfolded(x)
        return sums.reshape(count, *taps, channels).transpose(0, 3, 1, 2).copy()

    def image(self, w: Array, y: Array) -> Array:
        table = _cells_over(self._window, self._size)
        cells = self._channels_last(y, 1).reshape(self._groups, -1, self._width) @ self._matrices(w)
        cells = cells.reshape(self._groups, len(y), -1, w.shape[1])
        filler = -prod(self._window.kernel)  # The first cell of the spare place, which an infinite weight makes NaN.
        cells[:, :, filler] = 0
        return self._channels_first(np.add.reduce(cells.take(table, 2), 2), self._shapes.image)


class Pointwise:
    """A window of one pixel, at every pixel, has nothing to unfold."""

    def __init__(self, groups: int, shapes: Shapes) -> None:
        self._shapes, (count, _, *size) = shapes, shapes.image
        self._matrices = groups, shapes.filters[0] // groups, shapes.filters[1]
        self._stack = count, groups, -1, prod(size)

    def features(self, x: Array, w: Array) -> Array:
        return (w.reshape(self._matrices) @ x.reshape(self._stack)).reshape(self._shapes.features)

    def filters(self, x: Array, y: Array) -> Array:
        return (y.reshape(self._stack) @ x.reshape(self._stack).swapaxes(2, 3)).sum(0).reshape(self._shapes.filters)

    def image(self, w: Array, y: Array) -> Array:
        return (w.reshape(self._matrices).swapaxes(1, 2) @ y.reshape(self._stack)).reshape(self._shapes.image)


def convolver(xp: Any, window: Window, groups: int, shapes: Shapes) -> ByRows | ByTable | Pointwise:
    """Its methods each give one of the three tensors from the other two."""
    image, filters, features = shapes
    taps, places = prod(window.kernel), prod(features[2:])
    table = taps * max(places, prod(image[2:]))
    if xp is np and all(map(prod, shapes)) and table * prod(image[:2]) <= _MOST_CELLS:
        if taps > 1 and table <= _MOST_IN_A_TABLE and filters[1] >= _FEWEST_CHANNELS:
            return ByTable(window, groups, shapes)
        if taps == 1 and window.padded(image[2:]) == image[2:] == features[2:] and places >= image[0]:
            return Pointwise(groups, shapes)
    return ByRows(xp, window, groups, shapes)
