"""Array kernels that read and write through an index, and the bounds check that they share."""

from math import prod
from typing import Any

import numpy as np

from typedtensor.backends.devices import Array
from typedtensor.backends.dtypes import working_dtype
from typedtensor.shapes.dims import Dims, show


def first_outside(index: Array, low: int, high: int) -> tuple[Dims, int] | None:
    """The position and value of the first element that is not in `range(low, high)`."""
    if not index.size or (int(index.min()) >= low and int(index.max()) < high):
        return None
    wide = index.astype("int64").ravel()
    flat = int(((wide < low) | (wide >= high)).argmax())
    return tuple(map(int, np.unravel_index(flat, index.shape))), int(wide[flat])


def check_range(op: str, index: Array, low: int, high: int) -> None:
    if found := first_outside(index, low, high):
        position, value = found
        raise IndexError(
            f"{op}: Index out of bounds: index=[{value}] at position {list(position)} must be from {low} to {high - 1}"
        )


def check_index(op: str, index: Array, source: Dims, axis: int) -> None:
    if found := first_outside(index, 0, source[axis]):
        position, value = found
        coordinate = [*position[:axis], value, *[0] * (len(source) - axis - 1)]
        raise IndexError(f"{op}: Index out of bounds: index={coordinate} for a tensor of shape {show(source)}")


def leading_coordinates(xp: Any, index: Dims, axis: int) -> tuple[Array, ...]:
    """For each axis before `axis`, its coordinates, shaped to broadcast against the index."""
    return tuple(xp.arange(size).reshape(size, *[1] * (len(index) - at - 1)) for at, size in enumerate(index[:axis]))


def scatter_add(xp: Any, shape: Dims, key: tuple[Array, ...], values: Array) -> Array:
    """Zeros of `shape`, with `values` added at `key`. Repeats add up."""
    result = xp.zeros(shape, working_dtype(values.dtype))
    if values.size:
        # NumPy's add.at is some ten times faster with one axis than with several.
        rows, width = 0, prod(shape[len(key) :])
        for size, coordinate in zip(shape, key, strict=False):
            rows = rows * size + coordinate.astype("int64", copy=False)
        places = xp.asarray(rows).reshape(-1, 1) * width + xp.arange(width)
        xp.add.at(result.reshape(-1), places.reshape(-1), values.astype(result.dtype, copy=False).reshape(-1))
    return result.astype(values.dtype, copy=False)
