"""Running a program on the CPU. Consecutive launches are one call into compiled code."""

import ctypes
import time
from array import array as words
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from typedtensor.codegen.cpu import blas, compiling, routines
from typedtensor.codegen.cpu.threads import HELPERS, thread_count
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.program.program import Program
from typedtensor.codegen.program.steps import ArrayStep, Launch, Step
from typedtensor.runtime import pool
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES

_BYTES = np.dtype(np.uint8)
_NO_ARENA = np.empty(0, _BYTES)
_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p
_ROW_WORDS, _COUNTERS, _LOOKERS = 5, 4, 3  # See `routines.py`.

# A helper waits so many nanoseconds for the next job, which covers the Python between a model's ops.
_PATIENCE = 300_000
# A loop comes back to Python after this many launches. That bounds its counters, and lets an interrupt in.
_LAUNCHES_AT_ONCE = 1 << 13


def _packed(numbers: Sequence[int]) -> Any:
    return (_WORD * len(numbers)).from_buffer(words("q", numbers))


def _source_of(buffer: Buffer) -> tuple[int, int]:
    if buffer.position is None:
        return -1, pool.word_of(buffer.value)
    return buffer.position + 1, 0 if buffer.by_value else id(np.ndarray)


def _helpers_for(steps: Sequence[Step]) -> int:
    return min(thread_count(), max([step.chunks for step in steps if isinstance(step, Launch)], default=1)) - 1


def _invite(count: int) -> None:
    HELPERS.invite(count, compiling.function_of(routines.LOOKOUT, _POINTER, _WORD), HELPERS.board, _PATIENCE)


class _Segment(NamedTuple):
    """Consecutive launches, or else one other step."""

    first: int
    plan: Any  # For `routines.ENTRY`, if they are launches.
    helpers: int


class Executable:
    """It never changes once made, so threads may share it."""

    def __init__(self, program: Program) -> None:
        self.program, steps = program, program.steps
        buffers = {view.buffer: None for step in steps for view in step.views if not view.buffer.is_temporary}
        self._slots = {buffer: slot for slot, buffer in enumerate(buffers, 1)}  # Slot 0 is the arena.
        self._sources = _packed([0, id(np.ndarray), *chain.from_iterable(map(_source_of, buffers))])
        self._arguments, self._rows = self._encode(steps)
        self._segments = self._cut(
            [isinstance(step, Launch) and at > 0 and isinstance(steps[at - 1], Launch) for at, step in enumerate(steps)]
        )
        self._calls_blas = any(isinstance(step, Launch) and step.kernel.calls_blas for step in steps)
        self._enter = compiling.function_of(routines.ENTRY, _POINTER, ctypes.py_object)
        # A small op's program is one call on this thread, and the way there is most of its time.
        is_brief = len(self._segments) == 1 and not (self._segments[0].helpers or self._calls_blas)
        self._brief_plan = self._segments[0].plan if is_brief else None

    def _place(self, view: View) -> tuple[int, int]:
        """The slot of the view's buffer, and the view's byte offset from that slot's address."""
        buffer: Buffer = view.buffer
        return self._slots.get(buffer, 0), self.program.offsets.get(buffer, 0) + view.offset * view.dtype.itemsize

    def _encode(self, steps: list[Step]) -> tuple[Any, Any]:
        addresses = compiling.entry_points(step.kernel for step in steps if isinstance(step, Launch))
        rows: list[int] = []
        arguments: list[int] = []
        for at, step in enumerate(steps):
            if not isinstance(step, Launch):
                rows += [0] * _ROW_WORDS
                continue
            span = 1 + (at + 1 < len(steps) and steps[at + 1].follows)
            rows += [addresses[step.kernel], 8 * len(arguments), step.items, step.chunks, span]
            for parameter, argument in zip(step.kernel.parameters, step.arguments, strict=True):
                if parameter.kind == "size":
                    arguments.append(argument)
                else:
                    arguments += self._place(argument)[: 1 + (parameter.kind == "array")]
        table = _packed(arguments)
        rows[1::_ROW_WORDS] = [ctypes.addressof(table) + offset for offset in rows[1::_ROW_WORDS]]
        return table, _packed(rows)

    def _cut(self, continues: list[bool]) -> list[_Segment]:
        starts = [at for at, joined in enumerate(continues) if not joined]
        shared = compiling.address_of(routines.RUNNER), ctypes.addressof(HELPERS.board)
        slots = ctypes.addressof(self._sources), len(self._sources) // 2
        segments = []
        for first, last in zip(starts, [*starts[1:], len(continues)], strict=False):
            steps, rows = self.program.steps[first:last], ctypes.addressof(self._rows) + 8 * _ROW_WORDS * first
            helpers = _helpers_for(steps)
            plan = _packed([*shared, rows, len(steps), *slots, helpers]) if isinstance(steps[0], Launch) else None
            segments.append(_Segment(first, plan, helpers))
        return segments

    def _array(self, view: View, given: Sequence[Any]) -> Array:
        slot, offset = self._place(view)
        position = self._sources[2 * slot]
        source = view.buffer.value if position < 0 else given[position]
        address = id(source) + object.__basicsize__ if view.buffer.by_value else np.asarray(source).ctypes.data + offset
        dtype = NUMPY_DTYPES[view.dtype]
        if not view.size:
            return np.empty(view.shape, dtype)
        strides = tuple(step * dtype.itemsize for step in view.strides)
        layout = {"version": 3, "data": (address, False), "shape": view.shape, "strides": strides, "typestr": dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)  # No typestr says bf16.

    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        if arena is None:
            arena = pool.empty((self.program.arena_size,), _BYTES) if self.program.arena_size else _NO_ARENA
        given = (arena, *arrays)
        if times is None:
            if self._brief_plan is None or (failed := self._enter(self._brief_plan, given)) < 0:
                return self._run(self._segments, given)
            return not failed
        for segment in self._cut([step.follows for step in self.program.steps]):
            started = time.perf_counter()
            if not self._run([segment], given):
                return False
            times[segment.first] += time.perf_counter() - started
        return True

    def _run(self, segments: Sequence[_Segment], given: tuple[Any, ...]) -> bool:
        for first, plan, helpers in segments:
            if plan is None:
                step = self.program.steps[first]
                if isinstance(step, ArrayStep) and step.function is not None:
                    *inputs, output = (self._array(view, given) for view in step.views)
                    output[...] = step.function(*inputs)
                continue
            if helpers and helpers > HELPERS.board[_LOOKERS]:
                _invite(helpers - HELPERS.board[_LOOKERS])
            if self._calls_blas:
                with blas.single_threaded:
                    failed = self._enter(plan, given)
            else:
                failed = self._enter(plan, given)
            if failed < 0:
                for each in given:  # What only stands for an array says why it has no data.
                    np.asarray(each)
                raise MemoryError
            if failed:
                return False
        return True

    def repeat(self, arrays: Sequence[Array], jumps: Sequence[tuple[int, int]], count: int, arena: Array) -> bool:
        """Run a program of launches `count` times over. See `routines.REPEATER` for how each array `jumps`."""
        steps, given, moves = len(self.program.steps), (arena, *arrays), ((0, 0), *jumps)
        sources = zip(self._sources[::2], self._sources[1::2], strict=True)
        slots = [(word, 0, 0) if at < 0 else (pool.word_of(given[at]), *moves[at]) for at, word in sources]
        table = _packed([*chain.from_iterable(slots)])
        job = compiling.address_of(routines.RUNNER), self._rows, steps, table, len(slots)
        kinds = _POINTER, _POINTER, _WORD, _POINTER, _WORD, _WORD, _WORD, _POINTER, _WORD
        repeater, most = compiling.function_of(routines.REPEATER, *kinds), max(1, _LAUNCHES_AT_ONCE // max(1, steps))
        for first in range(0, count, most):
            turns = min(most, count - first)
            states = (_WORD * (_COUNTERS * steps * turns))()
            with blas.single_threaded if self._calls_blas else nullcontext():
                try:
                    HELPERS.invite(_helpers_for(self.program.steps), repeater, *job, first, turns, states, True)
                finally:  # Even after an interrupt: invited helpers must not outlive the arrays.
                    failed = repeater(*job, first, turns, states, False)
            if failed:
                return False
        return True
