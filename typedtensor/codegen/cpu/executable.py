"""Running a program on the CPU. Consecutive launches are one call into compiled code."""

import ctypes
import time
from array import array as words
from collections.abc import Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from typedtensor.codegen.cpu import blas, compiling
from typedtensor.codegen.cpu.threads import HELPERS, thread_count
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.program.program import Program
from typedtensor.codegen.program.steps import ArrayStep, Launch, Step
from typedtensor.runtime import pool
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES

_BYTES = np.dtype(np.uint8)
_Flag = ctypes.c_int64 * 1
_word_at = ctypes.c_int64.from_address
_DATA_FIELD = object.__basicsize__  # In NumPy's C API, an array's first field is its data pointer.

# With fewer chunks than this to spare, a helper would wake after the work was done.
_WORTH_WAKING = 3
# A loop comes back to Python after this many launches. That bounds its counters, and lets an interrupt in.
_LAUNCHES_AT_ONCE = 1 << 13


def _word(array: Any) -> int:
    """An array's address, or a scalar's bits. `array.ctypes.data` would take longer than a small kernel."""
    if type(array) is np.ndarray:
        return _word_at(id(array) + _DATA_FIELD).value
    return int.from_bytes(array.tobytes(), "little")


class Executable:
    """It never changes once made, so threads may share it: what varies is in each run's `bases` and `state`."""

    def __init__(self, program: Program) -> None:
        self.program, steps = program, program.steps
        buffers = list({view.buffer: None for step in steps for view in step.views if not view.buffer.is_temporary})
        fixed = [buffer for buffer in buffers if buffer.position is None]
        given = [buffer for buffer in buffers if buffer.position is not None]
        self._slots = {buffer: slot for slot, buffer in enumerate([*fixed, *given], 1)}  # Slot 0 is the arena.
        self._given: list[Any] = [(self._slots[buffer], buffer.position) for buffer in given]
        self._bases, self._state = ctypes.c_int64 * (1 + len(buffers)), ctypes.c_int64 * (3 * len(steps))
        self._fixed = self._bases(0, *[_word(buffer.value) for buffer in fixed])
        self._table = self._encode(steps)
        self._segments = self._cut(
            [isinstance(step, Launch) and at > 0 and isinstance(steps[at - 1], Launch) for at, step in enumerate(steps)]
        )
        self._calls_blas = any(isinstance(step, Launch) and step.kernel.calls_blas for step in steps)
        self._run = compiling.runner()

    def _place(self, view: View) -> tuple[int, int]:
        """The slot of the view's buffer, and the view's byte offset from that slot's address."""
        buffer: Buffer = view.buffer
        return self._slots.get(buffer, 0), self.program.offsets.get(buffer, 0) + view.offset * view.dtype.itemsize

    def _encode(self, steps: list[Step]) -> Any:
        addresses = compiling.entry_points(step.kernel for step in steps if isinstance(step, Launch))
        rows: list[int] = []
        arguments: list[int] = []
        for at, step in enumerate(steps):
            if not isinstance(step, Launch):
                rows += [0] * 5
                continue
            span = 1 + (at + 1 < len(steps) and steps[at + 1].follows)
            rows += [addresses[step.kernel], 5 * len(steps) + len(arguments), step.items, step.chunks, span]
            for parameter, argument in zip(step.kernel.parameters, step.arguments, strict=True):
                if parameter.kind == "size":
                    arguments.append(argument)
                else:
                    arguments += self._place(argument)[: 1 + (parameter.kind == "array")]
        return (ctypes.c_int64 * (len(rows) + len(arguments))).from_buffer(words("q", rows + arguments))

    def _cut(self, continues: list[bool]) -> list[tuple[int, int, int]]:
        """Each run of steps: its first, one past its last, and how many helpers it is worth waking."""
        starts = [at for at, joined in enumerate(continues) if not joined]
        segments = []
        for first, last in zip(starts, [*starts[1:], len(continues)], strict=False):
            launches = [step for step in self.program.steps[first:last] if isinstance(step, Launch)]
            spare = [(step.chunks - 1) * (_WORTH_WAKING if step.has_long_chunks else 1) for step in launches]
            most = min(thread_count(), max([step.chunks for step in launches], default=1))
            segments.append((first, last, most - 1 if sum(spare) >= _WORTH_WAKING else 0))
        return segments

    def _array(self, view: View, bases: Any) -> Array:
        slot, offset = self._place(view)
        address = ctypes.addressof(bases) + 8 * slot if view.buffer.by_value else bases[slot] + offset
        dtype = NUMPY_DTYPES[view.dtype]
        if not view.size:
            return np.empty(view.shape, dtype)
        strides = tuple(step * dtype.itemsize for step in view.strides)
        layout = {"version": 3, "data": (address, False), "shape": view.shape, "strides": strides, "typestr": dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)  # No typestr says bf16.

    def _share(self, helpers: int, routine: Any, *job: Any) -> None:
        with blas.single_threaded if self._calls_blas else nullcontext():
            try:
                if helpers:
                    HELPERS.invite(helpers, routine, *job)
            finally:  # Even after an interrupt: invited helpers must not outlive the arrays.
                routine(*job)

    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        if arena is None and self.program.arena_size:
            arena = pool.empty((self.program.arena_size,), _BYTES)
        bases = self._bases.from_buffer_copy(self._fixed)
        bases[0] = 0 if arena is None else _word(arena)
        for slot, position in self._given:
            bases[slot] = _word(arrays[position])
        state, failed, steps = self._state(), _Flag(), self.program.steps
        for first, last, helpers in self._segments if times is None else self._cut([step.follows for step in steps]):
            step, started = steps[first], 0 if times is None else time.perf_counter()
            if isinstance(step, Launch):
                if helpers or self._calls_blas:
                    self._share(helpers, self._run, self._table, first, last, bases, state, failed)
                else:
                    self._run(self._table, first, last, bases, state, failed)
                if failed[0]:
                    return False
            elif isinstance(step, ArrayStep) and step.function is not None:
                *inputs, output = (self._array(view, bases) for view in step.views)
                output[...] = step.function(*inputs)
            if times is not None:
                times[first] += time.perf_counter() - started
        return True

    def repeat(self, arrays: Sequence[Array], jumps: Sequence[tuple[int, int]], count: int, arena: Array) -> bool:
        """Run a program of launches `count` times over. See `routines.REPEATER` for how each array `jumps`."""
        steps, failed = self.program.steps, _Flag()
        slots: list[tuple[int, ...]] = [(_word(arena), 0, 0), *((base, 0, 0) for base in self._fixed[1:])]
        for slot, position in self._given:
            slots[slot] = _word(arrays[position]), *jumps[position]
        table = (ctypes.c_int64 * (3 * len(slots)))(*[word for slot in slots for word in slot])
        helpers = min(thread_count(), max([step.chunks for step in steps if isinstance(step, Launch)], default=1)) - 1
        most = max(1, _LAUNCHES_AT_ONCE // max(1, len(steps)))
        for first in range(0, count, most):
            turns = min(most, count - first)
            states = (ctypes.c_int64 * (3 * len(steps) * turns))()
            job = self._run, self._table, len(steps), table, len(slots), first, turns, states, failed
            self._share(helpers, compiling.repeater(), *job)
            if failed[0]:
                return False
        return True
