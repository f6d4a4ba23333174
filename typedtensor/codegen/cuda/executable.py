"""Running a program on a GPU, on CuPy's current stream. Only reading the flag of a bad index waits for it."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cupy
import numpy as np

from typedtensor.codegen.cuda.cublas import Gemm
from typedtensor.codegen.cuda.graphs import CudaGraph
from typedtensor.codegen.cuda.launching import blocks_for, byte_offset, compiled, run_array_step, word_of
from typedtensor.codegen.cuda.source import block_size
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.program.program import Program
from typedtensor.codegen.program.steps import ArrayStep, Launch, ProductStep
from typedtensor.runtime import index_errors
from typedtensor.runtime.devices import Array

_MOST_REPLAYS = 8
_ARENA, _FLAG = -2, -1  # Their places after the arrays that a run is given.


class _Words(NamedTuple):
    """A step's arguments. Each of `patches` says: put here the word of that array, plus this offset."""

    fixed: list[Any]
    patches: list[tuple[int, int, int]]

    def filled(self, given: Sequence[int]) -> list[Any]:
        words = self.fixed.copy()
        for at, position, offset in self.patches:
            words[at] = np.int64(given[position] + offset)
        return words


class Executable:
    """An eager op starts its few steps one by one. A compiled function, which brings an arena, gets a `CudaGraph`."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._checks = any(isinstance(step, Launch) and step.kernel.checks_indices for step in program.steps)
        self._graphs: dict[int, CudaGraph] = {}  # By the arena's address. A run takes its own out, so none is shared.
        if any(isinstance(view.buffer.value, cupy.ndarray) for step in program.steps for view in step.views):
            program.device.stream().synchronize()  # Its tables may still be on their way, and any stream may read them.

    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        with self.program.device.current():
            if arena is None or times is not None:
                return self._run_each(arrays, arena, times)
            address = arena.data.ptr
            graph = self._graphs.pop(address, None) or CudaGraph(self.program)
            finished = graph.run(arrays, arena)
            if len(self._graphs) >= _MOST_REPLAYS:
                self._graphs.clear()
            self._graphs[address] = graph
            return finished

    def _words(self, arguments: Sequence[View | int]) -> _Words:
        words = _Words([], [])
        for at, argument in enumerate(arguments):
            if not isinstance(argument, View):
                words.fixed.append(np.int64(argument))
                continue
            buffer, offset = argument.buffer, byte_offset(self.program, argument)
            words.fixed.append(None if buffer.value is None else np.int64(word_of(buffer.value) + offset))
            if buffer.value is None:
                words.patches.append((at, _ARENA if buffer.position is None else buffer.position, offset))
        return words

    @cached_property
    def _prepared(self) -> list[tuple[Any, ...]]:
        """For each step, what starts it and its words; for a launch, its grid and block too."""
        prepared: list[tuple[Any, ...]] = []
        for step in self.program.steps:
            if isinstance(step, Launch):
                words = self._words([step.items, 0, *step.arguments])
                if step.kernel.checks_indices:
                    words.patches.append((1, _FLAG, 0))
                prepared.append((compiled(step.kernel, False), words, (blocks_for(step),), (block_size(step.kernel),)))
            elif isinstance(step, ProductStep):
                prepared.append((Gemm(step, self.program.device), self._words(step.views)))
            else:
                prepared.append((None, None))
        return prepared

    def _run_each(self, arrays: Sequence[Any], arena: Array, times: list[float] | None) -> bool:
        program = self.program
        if arena is None and program.temporaries_size:
            arena = cupy.empty(program.temporaries_size, np.uint8)
        flag = index_errors.flag(program.device) if self._checks else None
        given = [*map(word_of, arrays), 0 if arena is None else arena.data.ptr, 0 if flag is None else flag.data.ptr]
        for at, (step, (start, words, *grid)) in enumerate(zip(program.steps, self._prepared, strict=True)):
            started = 0.0 if times is None else time.perf_counter()
            if grid:
                start(*grid, tuple(words.filled(given)))
            elif not isinstance(step, ArrayStep):
                start(list(map(int, words.filled(given))), cupy.cuda.get_current_stream().ptr)
            elif step.function is not None:
                run_array_step(program, step, arrays, arena)
            elif flag is not None and index_errors.take(flag):
                return False
            if times is not None:
                cupy.cuda.get_current_stream().synchronize()
                times[at] += time.perf_counter() - started
        return True
