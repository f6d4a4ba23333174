"""Which pixels of a line each pixel of its resized form reads, and with what weights. The conventions are PyTorch's."""

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from typedtensor.expr.interpolation import CUBIC, CUBIC_FOR_ANTIALIASING, REACH, kernel_weight
from typedtensor.runtime.devices import Array

Mode: TypeAlias = Literal["nearest", "linear", "cubic", "area"]


class Filter(NamedTuple):
    mode: Mode
    align_corners: bool = False
    antialias: bool = False


class Taps(NamedTuple):
    """Two tables of (taps, pixels). A pixel that needs fewer taps has weights of 0, which are never multiplied."""

    places: Array
    weights: Array


def _weights(mode: str, distance: Array, sharpness: float) -> Array:
    return kernel_weight(mode, np.minimum(np.abs(distance), REACH[mode]), np.where, sharpness)


def _read(how: Filter, source: int, length: int) -> Taps:
    """Its places may lie past the ends, and repeat."""
    pixels = np.arange(length)
    if how.mode == "nearest":
        places = (pixels.astype("float32") * (np.float32(source) / np.float32(length))).astype("int64")
        return Taps(places[None], np.ones((1, length)))
    if how.mode == "area":
        first, last = pixels * source // length, -(-(pixels + 1) * source // length)
        places = first + np.arange((last - first).max())[:, None]
        return Taps(places, (places < last) / (last - first))
    scale = (source - 1) / max(length - 1, 1) * (length > 1) if how.align_corners else source / length
    centres = pixels * scale if how.align_corners and not how.antialias else (pixels + 0.5) * scale - 0.5
    spread = max(scale, 1) if how.antialias else 1
    reach = int(np.ceil(REACH[how.mode] * spread))
    places = np.floor(centres).astype("int64") + np.arange(1 - reach, reach + 1)[:, None]
    if not how.antialias:
        return Taps(places, _weights(how.mode, places - centres, CUBIC))
    weights = (
        _weights(how.mode, (places - centres) / spread, CUBIC_FOR_ANTIALIASING) * (places >= 0) * (places < source)
    )
    return Taps(places, weights / weights.sum(0))


@lru_cache(maxsize=32)
def taps(how: Filter, source: int, length: int, transposed: bool) -> Taps:
    """From a line of `source` pixels to one of `length`; or, transposed, back from that."""
    places, weights = _read(how, source, length)
    used = weights != 0
    rows, columns = np.nonzero(used)[1], places[used].clip(0, source - 1)
    if transposed:
        rows, columns, source, length = columns, rows, length, source
    cells, merged = np.unique(rows * source + columns, return_inverse=True)
    rows, columns = np.divmod(cells, source)
    turns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = Taps(*(np.zeros((turns.max() + 1, length), dtype) for dtype in ("int32", "float64")))
    table.places[turns, rows], table.weights[turns, rows] = columns, np.bincount(merged, weights[used])
    return table
