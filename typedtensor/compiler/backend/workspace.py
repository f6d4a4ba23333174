"""The memory that a compiled function works in."""

import numpy as np

from typedtensor.core.planning import out_of_memory
from typedtensor.runtime import pool
from typedtensor.runtime.devices import Array, Device

_MOST_IDLE = 8  # Arenas. A program that makes a stream for each call must not keep one for each.


class Workspace:
    """One arena serves all of a function's traces. A second is made only if two threads call at once.

    On a GPU a call returns while it still uses its arena, so only a later call on the same stream may have that.
    """

    def __init__(self) -> None:
        self._idle: dict[object, Array] = {}

    def borrow(self, device: Device, size: int) -> Array:
        arena = self._idle.pop((device, device.stream()) if device.runs_ahead else device, None)
        if arena is not None and len(arena) >= size:
            return arena
        # Sizes that vary may go on growing, and the CPU's pages cost nothing until they are touched.
        spare = size // 2 if arena is not None and device.has_host_memory else 0
        del arena
        try:
            return (pool.fresh if device.has_host_memory else device.empty)((size + spare,), np.dtype(np.uint8))
        except MemoryError as error:
            raise out_of_memory(f"jit: {size:,} bytes of intermediate results", device) from error

    def give_back(self, device: Device, arena: Array) -> None:
        if not device.runs_ahead:
            self._idle[device] = arena
            return
        if len(self._idle) >= _MOST_IDLE:
            self._idle.clear()
        self._idle[device, device.stream()] = arena
