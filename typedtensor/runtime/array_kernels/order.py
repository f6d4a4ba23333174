"""Positions by size, with NaNs where NumPy puts them. CuPy's place them as its algorithm happens to."""

import math
from typing import Any

import numpy as np

from typedtensor.runtime.devices import Array


def stable_order(xp: Any, x: Array) -> Array:
    """The positions that sort the last axis, with every NaN last."""
    if xp is not np and x.dtype.kind == "f":  # A radix sort goes by the bits, so a NaN's sign would count.
        x = xp.where(xp.isnan(x), math.nan, x)
    return xp.argsort(x, axis=-1, kind="stable")


def place_of_extreme(xp: Any, name: str, x: Array, axis: int) -> Array:
    """`argmax` or `argmin`, for which the first NaN beats all."""
    place = getattr(xp, name)(x, axis)
    if xp is np or x.dtype.kind != "f":
        return place
    is_nan = xp.isnan(x)
    return xp.where(xp.any(is_nan, axis), xp.argmax(is_nan, axis), place)
