"""Array kernels for windows that slide over (batch, channel, height, width) images. Padding keeps their layout."""

from itertools import product
from typing import Any

from typedtensor.runtime.devices import Array
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.rules.windows import Window


def _taps(window: Window, places: Dims) -> list[tuple[Any, ...]]:
    """For each cell of the window, the pixels of the padded image that it passes over."""
    axes = [
        [slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride) for tap in range(kernel)]
        for kernel, stride, dilation, count in zip(window.kernel, window.stride, window.dilation, places, strict=True)
    ]
    return [(..., *tap) for tap in product(*axes)]


def _interior(window: Window, image: Dims) -> tuple[Any, ...]:
    return (..., *(slice(before, before + size) for before, size in zip(window.before, image, strict=True)))


def cells_of(xp: Any, x: Array, window: Window, padding: float = 0) -> list[Array]:
    """For each cell of the window, the pixels that it passes over, as (batch, channel, *places)."""
    image = x.shape[2:]
    if window.padded(image) != image:
        padded = xp.full_like(x, padding, shape=(*x.shape[:2], *window.padded(image)))
        padded[_interior(window, image)] = x
        x = padded
    return [x[tap] for tap in _taps(window, window.positions("unfold", image))]


def unfold(xp: Any, x: Array, window: Window, padding: float = 0) -> Array:
    """(batch, channel, *image) -> (batch, channel, cell of the window, *places)."""
    return xp.stack(cells_of(xp, x, window, padding), axis=2)


def fold(xp: Any, cells: Array, window: Window, image: Dims) -> Array:
    """The transpose of `unfold`: each cell is added back to the pixel that it came from, window after window."""
    padded = xp.zeros_like(cells[:, :, 0], shape=(*cells.shape[:2], *window.padded(image)))
    for position, tap in reversed(list(enumerate(_taps(window, cells.shape[3:])))):
        padded[tap] += cells[:, :, position]
    return xp.ascontiguousarray(padded[_interior(window, image)])
