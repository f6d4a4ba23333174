"""Where arrays lie in memory. Two that came from another library may overlap although nothing links the objects."""

from typing import NamedTuple, TypeAlias

import numpy as np

from typedtensor.runtime.devices import Array
from typedtensor.runtime.pool import word_of

AddressRange: TypeAlias = tuple[int, int]  # The first byte's address, and the one after the last.

_NOWHERE = (0, 0)


def _address(array: Array) -> int:
    if type(array) is np.ndarray:
        return word_of(array)
    return int(array.data.ptr if hasattr(array, "get") else array.ctypes.data)


def span(array: Array) -> AddressRange:
    """The bytes that hold an array, with any gaps between its elements. A meta tensor's data has none."""
    if not getattr(array, "size", 0) or isinstance(array, np.generic):
        return _NOWHERE
    low = high = _address(array)
    for size, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high + array.itemsize


def meet(a: AddressRange, b: AddressRange) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def owner_of(array: Array) -> Array:
    """The array that all views of some memory lead back to."""
    while (base := array.base) is not None and hasattr(base, "base"):
        array = base
    return array


def is_borrowed(owner: Array) -> bool:
    """Whether an owner's memory is really another library's, so that other owners may lie in it too."""
    if type(owner) is np.ndarray or owner.base is not None or not hasattr(owner, "get"):  # Only CuPy's have `get`.
        return owner.base is not None
    return type(getattr(owner.data, "mem", None)).__name__ in ("DLPackMemory", "UnownedMemory")


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays might share an element. It may say yes of interleaved ones that do not."""
    if a.base is None and b.base is None and type(a) is type(b) is np.ndarray:  # Each has memory of its own.
        return a is b and a.size > 0
    first, second = owner_of(a), owner_of(b)
    return (first is second or is_borrowed(first) or is_borrowed(second)) and meet(span(a), span(b))


def owner_copy(array: Array) -> Array:
    """A copy of all the bytes of the array's owner, which has no gaps."""
    owner = owner_of(array)
    if hasattr(array, "get"):
        start = array.data + (_address(owner) - _address(array))
        return type(array)((owner.nbytes,), np.dtype(np.uint8), start, (1,)).copy()
    return owner.ravel("K").view(np.uint8).copy()


class Layout(NamedTuple):
    """Where an array lies in its owner's memory, in bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    offset: int
    strides: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> "Layout":
        offset = _address(array) - _address(owner_of(array)) if array.size else 0
        return Layout(array.shape, array.dtype, offset, array.strides)

    def within(self, copy: Array) -> Array:
        """The same place in an `owner_copy`."""
        if hasattr(copy, "get"):
            return type(copy)(self.shape, self.dtype, copy.data + self.offset, self.strides)
        return np.ndarray(self.shape, self.dtype, copy, self.offset, self.strides)
