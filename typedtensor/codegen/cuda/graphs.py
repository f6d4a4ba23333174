"""A compiled function's steps as a CUDA graph, which the host starts with one call.

A graph holds its launches' arguments, but each call brings other tensors and numbers. So our kernels read those from
`bases`, an array on the device, which one small launch brings up to date. cuBLAS cannot do that: a product whose
operand is found to move is left out of the graph, as is an array kernel. The graph is then cut at that step.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import cupy
import numpy as np

from typedtensor.codegen.cuda.cublas import Gemm
from typedtensor.codegen.cuda.launching import blocks_for, byte_offset, compiled, run_array_step, word_of
from typedtensor.codegen.cuda.source import block_size
from typedtensor.codegen.ir.memory import Buffer
from typedtensor.codegen.program.program import Program
from typedtensor.codegen.program.steps import ArrayStep, Launch, ProductStep
from typedtensor.runtime import index_errors
from typedtensor.runtime.devices import Array

_FLAG, _ARENA = 0, 1  # The first slots of `bases`.
_SCRATCH_ALIGNMENT = 256
_WORDS_A_LAUNCH = 32
_WORDS = np.dtype([("of", np.int64, (_WORDS_A_LAUNCH,))])
_SET_WORDS = f"""\
struct Words {{ long long of[{_WORDS_A_LAUNCH}]; }};
extern "C" __global__ void set_words(long long* destination, const Words words) {{
    destination[threadIdx.x] = words.of[threadIdx.x];
}}
"""

# Starts one step, or a graph of several. An array kernel needs the run's arrays and arena; True stops the run.
_Action: TypeAlias = Callable[[Sequence[Any], Array], bool | None]


@cache
def _set_words() -> cupy.RawKernel:
    return cupy.RawKernel(_SET_WORDS, "set_words")


class CudaGraph:
    """One program over one arena. The first run starts each step; the second captures them."""

    def __init__(self, program: Program) -> None:
        self._program = program
        buffers = dict.fromkeys(view.buffer for step in program.steps for view in step.views)
        given = [buffer for buffer in buffers if buffer.position is not None]
        fixed = [buffer for buffer in buffers if buffer.position is None and buffer.value is not None]
        self._positions: list[Any] = [buffer.position for buffer in given]
        self._slots = {buffer: slot for slot, buffer in enumerate([*given, *fixed], _ARENA + 1)}
        self._words = [0] * (_ARENA + 1 + len(given)) + [word_of(buffer.value) for buffer in fixed]

        rows: list[int] = []
        self._row_of: dict[Launch, int] = {}
        for step in program.steps:
            if isinstance(step, Launch):
                self._row_of[step] = len(self._words) + len(rows)
                rows += self._row(step)
        self._memory = program.device.upload(np.array([*self._words, *rows], np.int64))  # `bases`, and then the rows.
        self._flag = self._memory[_FLAG : _FLAG + 1]
        self._checks = any(launch.kernel.checks_indices for launch in self._row_of)

        products = [step for step in program.steps if isinstance(step, ProductStep)]
        self._held = {self._slot(view.buffer) for step in products for view in step.views}  # As addresses, in a graph.
        self._actions: list[_Action] | None = None
        self._has_run = False

    def _slot(self, buffer: Buffer) -> int:
        return self._slots.get(buffer, _ARENA)

    def _row(self, launch: Launch) -> list[int]:
        row = [launch.items]
        for parameter, argument in zip(launch.kernel.parameters, launch.arguments, strict=True):
            row.append(int(argument) if parameter.kind == "size" else self._slot(argument.buffer))
            if parameter.kind == "array":
                row.append(byte_offset(self._program, argument))
        return row

    def run(self, arrays: Sequence[Any], arena: Array) -> bool:
        """False means a bad index, after which nothing was written."""
        words = [arena.data.ptr, *[word_of(arrays[position]) for position in self._positions]]
        if words != self._words[_ARENA : _ARENA + len(words)]:
            self._update(words)
        actions = self._actions
        if actions is None:
            actions = self._plan(captures=self._has_run)
            self._actions, self._has_run = actions if self._has_run else None, True
        for action in actions:
            if action(arrays, arena):
                return False
        return not (self._checks and index_errors.take(self._flag))

    def _update(self, words: list[int]) -> None:
        for first in range(0, len(words), _WORDS_A_LAUNCH):
            new, slot = words[first : first + _WORDS_A_LAUNCH], _ARENA + first
            old = self._words[slot : slot + len(new)]
            if new == old:
                continue
            moved = {at for at in self._held if 0 <= at - slot < len(new) and new[at - slot] != old[at - slot]}
            if moved and self._has_run:
                self._held -= moved
                self._actions = None
            packed = np.array(new + [0] * (_WORDS_A_LAUNCH - len(new)), np.int64).view(_WORDS)
            _set_words()((1,), (len(new),), (np.int64(self._memory.data.ptr + 8 * slot), packed))
            self._words[slot : slot + len(new)] = new

    def _plan(self, captures: bool) -> list[_Action]:
        """What a run does. Past a point where checks must be read, our kernels test the flag themselves."""
        actions: list[_Action] = []
        stretch: list[Callable[[], None]] = []  # Steps that can be one graph.

        def end_stretch() -> None:
            starts = [self._captured(stretch)] if captures and len(stretch) > 1 else stretch
            actions.extend([partial(_ignoring_arrays, start) for start in starts])
            stretch.clear()

        waits = is_unread = False
        for step, *joined in self._batches():
            if isinstance(step, Launch):
                stretch.append(self._launch([step, *joined], waits))
                is_unread |= waits and step.kernel.checks_indices
            elif isinstance(step, ArrayStep) and step.function is None:
                waits = is_unread = True
            else:
                is_held = isinstance(step, ProductStep) and all(self._slot(x.buffer) in self._held for x in step.views)
                must_read = is_unread and (isinstance(step, ArrayStep) or not step.views[-1].buffer.is_temporary)
                if must_read or not is_held:
                    end_stretch()
                if must_read:
                    actions.append(partial(_read_flag, self._flag))
                    is_unread = False
                if isinstance(step, ArrayStep):
                    actions.append(partial(run_array_step, self._program, step))
                else:
                    stretch.append(self._product(step))
                    if not is_held:
                        end_stretch()
        end_stretch()
        return actions

    def _batches(self) -> list[list[Any]]:
        batches: list[list[Any]] = []
        for step in self._program.steps:
            batches += [] if step.joins else [[]]
            batches[-1].append(step)
        return batches

    def _launch(self, members: Sequence[Launch], waits: bool) -> Callable[[], None]:
        kernel, bases = members[0].kernel, self._memory.data.ptr
        arguments = tuple(map(np.int64, (bases + 8 * self._row_of[members[0]], bases, waits)))
        grid = max(map(blocks_for, members)), len(members)
        return partial(compiled(kernel, True), grid, (block_size(kernel),), arguments)

    def _product(self, step: ProductStep) -> Callable[[], None]:
        program, words, gemm = self._program, self._words, Gemm(step, self._program.device)
        places = [(self._slot(view.buffer), byte_offset(program, view)) for view in step.views]
        scratch = program.temporaries_size + -program.temporaries_size % _SCRATCH_ALIGNMENT

        def multiply() -> None:
            addresses = [words[slot] + offset for slot, offset in places]
            gemm(addresses, cupy.cuda.get_current_stream().ptr, (words[_ARENA] + scratch, program.arena_size - scratch))

        return multiply

    def _captured(self, starts: Sequence[Callable[[], None]]) -> Callable[[], None]:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for start in starts:
                    start()
            finally:
                graph = stream.end_capture()
        return graph.launch


def _ignoring_arrays(start: Callable[[], None], arrays: Sequence[Any], arena: Array) -> None:
    start()


def _read_flag(flag: Array, arrays: Sequence[Any], arena: Array) -> bool:
    return index_errors.take(flag)
