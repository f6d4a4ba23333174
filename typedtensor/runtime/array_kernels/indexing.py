"""Array kernels that read and write through an index, and the bounds check that they share."""

from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import working_dtype
from typedtensor.shapes.dims import Dims, show

# How a scattered value meets the one that is there.
Combine: TypeAlias = Literal["replace", "add", "maximum"]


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


def _places(xp: Any, shape: Dims, key: tuple[Array, ...]) -> Array:
    """The flat position of each element at `key`. NumPy's `add.at` is some ten times faster with one axis."""
    rows, width = 0, prod(shape[len(key) :])
    for size, coordinate in zip(shape, key, strict=False):
        rows = rows * size + coordinate.astype("int64", copy=False)
    return (xp.asarray(rows).reshape(-1, 1) * width + xp.arange(width)).reshape(-1)


def scatter_add(xp: Any, shape: Dims, key: tuple[Array, ...], values: Array) -> Array:
    """Zeros of `shape`, with `values` added at `key`. Repeats add up."""
    result = xp.zeros(shape, working_dtype(values.dtype))
    if values.dtype.kind == "c" and xp is not np:  # CuPy adds only real numbers through an index.
        result.real[...], result.imag[...] = (scatter_add(xp, shape, key, part) for part in (values.real, values.imag))
    elif values.size:
        xp.add.at(result.reshape(-1), _places(xp, shape, key), values.astype(result.dtype, copy=False).reshape(-1))
    return result.astype(values.dtype, copy=False)


def scatter(combine: Combine, base: Array, index: Array, values: Array, dtype: np.dtype[Any]) -> Array:
    """A copy of a NumPy array, with `values` combined in turn, in `dtype`, into the places that `gather` would read."""
    result = base.astype(dtype, order="C")
    if values.size:
        places = _places(np, base.shape, (*leading_coordinates(np, index.shape, index.ndim - 1), index))
        terms = values.astype(result.dtype, copy=False).reshape(-1)
        if combine == "replace":
            result.put(places, terms)
        else:
            getattr(np, combine).at(result.reshape(-1), places, terms)
    return result.astype(base.dtype, copy=False)
