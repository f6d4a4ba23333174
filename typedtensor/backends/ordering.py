"""Array kernels that put the rows of a matrix in order: stably, with NaN the largest.

NumPy's stable sort compares one pair at a time, while its plain sort of integers works on whole vectors. So a key
for an element's value and its position are packed into one integer, which leaves no ties.
"""

from math import isqrt
from typing import Any

import numpy as np

from typedtensor.backends.devices import Array

_FEWEST_TO_PACK = 1 << 10  # With fewer elements than this, the calls cost more than they save.
_FEWEST_GROUPS = 64  # See `_contenders`. NumPy's loops need rows of some length.


def by_comparing(xp: Any, x: Array, descending: bool) -> Array:
    """The order of the last axis, on any device."""
    if not descending:
        return xp.argsort(x, axis=-1, kind="stable")
    # Reversed twice, so that ties keep their order.
    return x.shape[-1] - 1 - xp.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]


def _keys(x: Array) -> Array:
    """New integers in the order of `x`, in which both zeros are equal and so are all NaNs."""
    if x.dtype.kind != "f":
        return x.astype(np.int64 if x.itemsize == 8 else np.int32, order="C")
    bits = x.view(f"i{x.itemsize}")
    largest, signs = np.iinfo(bits.dtype).max, bits >> (8 * x.itemsize - 1)
    keys = np.bitwise_and(bits, largest, order="C")
    keys ^= signs
    keys -= signs
    np.copyto(keys, largest, where=x != x)
    return keys


def _by_packing(x: Array, descending: bool) -> Array:
    keys, width = _keys(x), (x.shape[1] - 1).bit_length()
    if descending:
        np.invert(keys, out=keys)
    # A 64-bit key may have to give up its last bits, to make room for the position.
    spanned = 32 if keys.itemsize == 4 else max(int(keys.max()), ~int(keys.min())).bit_length() + 1
    lost = max(spanned + width - 64, 0)
    packed = (keys >> lost if lost else keys).astype(np.int64)
    packed <<= width
    packed |= np.arange(x.shape[1])
    packed.sort()
    packed &= (1 << width) - 1
    if lost:
        keys = np.take_along_axis(keys, packed, 1)
        if (keys[:, 1:] < keys[:, :-1]).any():  # They are nearly in order, which the stable sort is quick at.
            return np.take_along_axis(packed, keys.argsort(kind="stable"), 1)
    return packed


def _contenders(x: Array, count: int, descending: bool, groups: int) -> tuple[Array, Array]:
    """Narrower rows that hold the first `count` of each row of `x`, in their old order, and their positions.

    Deal a row into groups. The best of `count` different groups are `count` elements, so nothing that is worse than
    all of those can be among the first `count`. That leaves little more than `count`, unless many tie.
    """
    rows, length = x.shape
    dealt = x[:, : length - length % groups].reshape(rows, -1, groups)
    at = groups - count if descending else count - 1
    bests = (np.maximum if descending else np.fmin).reduce(dealt, 1)
    bests.partition(at)
    bound = bests[:, at, None]
    beaten = (np.less if descending else np.greater)(x, bound, order="C")
    row, column = np.divmod(np.flatnonzero(np.logical_not(beaten, out=beaten)), length)
    place = np.arange(len(row)) - row.searchsorted(np.arange(rows))[row]
    # The bound pads the shorter rows. Coming last, it loses to the `count` that are at least as good.
    values = bound.repeat(place.max() + 1, 1)
    positions = np.empty(values.shape, np.int64)
    values[row, place], positions[row, place] = x[row, column], column
    return values, positions


def groups_for(length: int, count: int) -> int:
    """How many groups to deal a row into when only its first `count` are wanted, or 0 if a sort is as quick."""
    groups = max(isqrt(length * count), _FEWEST_GROUPS)
    return groups if 4 * groups <= length else 0


def first_in_order(x: Array, count: int, descending: bool) -> Array:
    """The positions of the first `count` of each row of a NumPy matrix. Neither it nor `count` may be empty."""
    positions = None
    if x.size >= _FEWEST_TO_PACK and (groups := groups_for(x.shape[1], count)):
        x, positions = _contenders(x, count, descending, groups)
    order = _by_packing(x, descending) if x.size >= _FEWEST_TO_PACK else by_comparing(np, x, descending)
    return order[:, :count] if positions is None else positions[np.arange(len(x))[:, None], order[:, :count]]
