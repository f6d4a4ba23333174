"""Running a loop's body once for each step, over memory that is given."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from typedtensor.codegen.builder import load_program
from typedtensor.codegen.program.program import Executable, Program
from typedtensor.codegen.program.steps import Launch
from typedtensor.compiler.backend.fusion import group_ops
from typedtensor.compiler.backend.lowering import lower
from typedtensor.compiler.ir.graph import Graph
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.compiler.passes import optimise
from typedtensor.core.base import wrap
from typedtensor.core.dispatch import recording, untraced
from typedtensor.primitives.launching import allocate, given_view
from typedtensor.primitives.products import GEMM
from typedtensor.runtime import index_errors, settings
from typedtensor.runtime.devices import BY_VALUE, Array, Device, placed
from typedtensor.shapes.dims import Dims

# A constant is copied into a better layout if it is read this often, and is small enough to stay in a cache.
_FEWEST_STEPS, _LARGEST_COPIED = 8, 1 << 20


class Stepping(NamedTuple):
    """A loop. The body's first inputs and outputs are the carries, and an operand of higher rank is sliced."""

    body: Graph
    carries: int
    length: int
    reverse: bool


class _Track(NamedTuple):
    """Where a value lies at each step: in one row of a stack after another, or in the same two by turns."""

    rows: Array
    first: int
    step: int
    alternates: bool = False

    def at(self, turn: int) -> Array:
        row = self.first + self.step * turn
        return self.rows[row % 2 if self.alternates else row, ...]

    def lagging(self) -> "_Track":
        return self._replace(first=self.first - self.step)

    def jumps(self) -> tuple[int, int]:
        """The bytes from its place at step 1 to the next, if it goes on; and if it then comes back."""
        gap = self.rows.strides[0]
        return (0, gap if self.first % 2 else -gap) if self.alternates else (self.step * gap, 0)


@lru_cache(maxsize=64)
def _optimised(body: Graph) -> tuple[Graph, dict[int, bool]]:
    """The graph to compile; and by position the inputs that are only right factors, with whether each is transposed."""
    graph, factors = optimise(body.part(body.inputs, body.outputs, body.checks)), {}
    users = graph.users()
    for at, node in enumerate(graph.inputs):
        uses = {x.params[1] if x and x.primitive is GEMM and x.inputs[1] is node else None for x in users[node]}
        if len(node.shape) == 2 and len(uses) == 1 and (is_transposed := uses.pop()) is not None:
            factors[at] = is_transposed
    return graph, factors


def _by_rows(matrix: Array, is_transposed: bool) -> Array:
    """A factor laid out so that a small product reads it along its rows, and need not turn it at every step."""
    return np.asfortranarray(matrix) if is_transposed else np.ascontiguousarray(matrix)


@lru_cache(maxsize=64)
def _compiled(body: Graph, strides: tuple[Dims | None, ...], device: Device) -> tuple[Program, Executable]:
    graph, _ = _optimised(body)
    views = {node: given_view(at, node.spec, strides[at]) for at, node in enumerate(graph.inputs)}
    program, _ = lower(graph, group_ops(graph), device, views, len(views))
    return program, load_program(program)


def _interpreted(body: Graph, arrays: Sequence[Array]) -> None:
    count = len(body.inputs)
    with untraced(), recording(False):
        values = interpret(body, [wrap(array, node.spec) for array, node in zip(arrays, body.inputs, strict=False)])
    for place, value in zip(arrays[count:], values, strict=False):
        place[...] = value._data


def _run_compiled(body: Graph, carries: int, tracks: list[_Track], first: list[Array], length: int) -> bool:
    device = body.outputs[0].spec.device
    for at, is_transposed in _optimised(body)[1].items() if device.has_host_memory and length >= _FEWEST_STEPS else ():
        if at >= carries and not tracks[at].step and first[at].size <= _LARGEST_COPIED:
            first[at] = _by_rows(first[at], is_transposed)
            tracks[at] = _Track(first[at][None], 0, 0)
    strides = tuple([None if at < carries else first[at].strides for at in range(len(body.inputs))])
    program, executable = _compiled(body, strides, device)
    arena = device.empty((program.arena_size,), np.dtype(np.uint8))
    if not executable.run(first, arena):
        return False
    if length > 1 and device.has_host_memory and all(isinstance(step, Launch) for step in program.steps):
        on_cpu: Any = executable
        return bool(on_cpu.repeat([x.at(1) for x in tracks], [x.jumps() for x in tracks], length - 1, arena))
    return all(executable.run([x.at(turn) for x in tracks], arena) for turn in range(1, length))


def run_steps(loop: Stepping, operands: Sequence[Array], results: Sequence[Array]) -> None:
    """Fill `results`, which are dense. A carry that is also stacked lives in its stack, and is never copied."""
    body, carries, length, reverse = loop
    device, finals, stacks = body.outputs[0].spec.device, results[:carries], results[carries:]
    for final, initial in zip(finals, operands, strict=False):
        final[...] = initial
    if not length:
        return
    order = (length - 1, -1) if reverse else (0, 1)
    homes = {node: _Track(stack, *order) for node, stack in zip(body.outputs[carries:], stacks, strict=True)}
    for node in body.outputs[:carries]:
        if node not in homes:
            homes[node] = _Track(allocate(placed((2, *node.shape), node.spec.dtype, device)), 0, 1, True)
    tracks = [homes[node].lagging() for node in body.outputs[:carries]]
    for node, operand in list(zip(body.inputs, operands, strict=True))[carries:]:
        tracks.append(_Track(operand, *order) if operand.ndim > len(node.shape) else _Track(operand[None], 0, 0))
    tracks += homes.values()
    first = [*finals, *(x.at(0) for x in tracks[carries:])]
    step = _with_outputs(body, tuple(map(body.outputs.index, homes)))

    can_compile = _devices(body) == {device} and settings.allows_generated(device)
    # After a bad index the array kernels go over the steps again, and say which it was.
    if not (can_compile and _run_compiled(step, carries, tracks, first, length)):
        for turn in range(length):
            _interpreted(step, [x.at(turn) for x in tracks] if turn else first)
        index_errors.raise_any(device)
    for final, node in zip(finals, body.outputs, strict=False):
        final[...] = homes[node].at(length - 1)
    for stack, node in zip(stacks, body.outputs[carries:], strict=True):
        if stack is not homes[node].rows:
            stack[...] = homes[node].rows


@lru_cache(maxsize=64)
def _with_outputs(body: Graph, positions: tuple[int, ...]) -> Graph:
    return body._replace(outputs=[body.outputs[at] for at in positions])


@lru_cache(maxsize=64)
def _devices(body: Graph) -> set[Device]:
    return {node.spec.device for node in body.nodes} - {BY_VALUE}
