"""Reuse of large buffers on the CPU, where fresh pages cost more than most kernels.

NumPy points the `base` of every view, however derived, at the array that owns the memory. So a block's
reference count tells whether anything at all, tensor, NumPy view or DLPack capsule, can still reach it.
"""

import sys
from collections.abc import Callable
from ctypes import c_int64
from functools import partial
from math import prod
from typing import Any

import numpy as np

from typedtensor import forking
from typedtensor.shapes.dims import Dims

SMALLEST = 1 << 18
CAPACITY = 1 << 29
MOST_BLOCKS = 256
CACHE_LINE = 64
# A load waits for any pending store to the same place in another page. So if a kernel's output started just
# after its input, counting within pages, each vector would wait for the one before. Large arrays start on a page.
PAGE = 4096


def word_of(array: Any) -> int:
    """An array's address, or a scalar's bits. `array.ctypes.data` would take longer than a small kernel."""
    return c_int64.from_address(id(array) + object.__basicsize__).value


def _references(blocks: list[Any], position: int) -> int:
    return sys.getrefcount(blocks[position])


_UNSHARED = _references([np.empty(1)], 0)


class Pool:
    """Remembers at most `capacity` bytes of blocks, and forgets the least recently used first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._lock = forking.Lock()
        self.reset()

    def reset(self) -> None:
        self._blocks: list[Any] = []

    def held(self) -> int:
        return sum([len(block) for block in self._blocks])

    def take(self, size: int) -> Any:
        """A block of at least `size` bytes that nothing else refers to."""
        step = 1 << max(size.bit_length() - 4, 0)
        size = -(-size // step) * step  # A few size classes an octave, so that near sizes share blocks.
        with self._lock:
            blocks = self._blocks
            for position in reversed(range(len(blocks))):
                if len(blocks[position]) == size and _references(blocks, position) == _UNSHARED:
                    blocks.append(blocks.pop(position))
                    return blocks[-1]
            block = np.empty(size, np.uint8)
            if size <= self.capacity:
                blocks.append(block)
                while len(blocks) > MOST_BLOCKS or self.held() > self.capacity:
                    del blocks[0]
            return block


POOL = Pool(CAPACITY)
forking.in_every_child(POOL.reset)


def _on_a_page(block: Any, shape: Dims, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    return np.ndarray(shape, dtype, block, -word_of(block) % PAGE)


def fresh(shape: Dims, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """An uninitialised array that starts on a page, for what will live too long to be worth pooling."""
    return _on_a_page(np.empty(prod(shape) * dtype.itemsize + PAGE, np.uint8), shape, dtype)


def empty(shape: Dims, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """An uninitialised array, from the pool if it is large."""
    size = prod(shape) * dtype.itemsize
    return np.empty(shape, dtype) if size < SMALLEST else _on_a_page(POOL.take(size + PAGE), shape, dtype)


def allocator(shape: Dims, dtype: np.dtype[Any]) -> Callable[[], np.ndarray[Any, Any]]:
    """`empty`, for one who will ask many times."""
    return partial(np.empty if prod(shape) * dtype.itemsize < SMALLEST else empty, shape, dtype)
