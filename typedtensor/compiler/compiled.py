"""A trace, compiled, and how a call runs it."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter, call
from typing import Any

import numpy as np

from typedtensor.codegen.builder import load_program
from typedtensor.codegen.program.steps import ArrayStep
from typedtensor.compiler import profiling
from typedtensor.compiler.backend.fusion import Group, group_ops
from typedtensor.compiler.backend.lowering import fixed_view, lower
from typedtensor.compiler.backend.workspace import Workspace
from typedtensor.compiler.capture.cache_keys import Values
from typedtensor.compiler.capture.recipes import Frame
from typedtensor.compiler.capture.trace import Trace
from typedtensor.compiler.differentiation import CompiledResults, end_history, histories_ended
from typedtensor.compiler.dynamic.sizing import Sizing
from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.compiler.ir.in_place import Undo
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.compiler.passes import optimise
from typedtensor.core.autograd import tape
from typedtensor.core.autograd.writes import require_lasting, write
from typedtensor.core.base import wrap
from typedtensor.core.dispatch import no_grad
from typedtensor.core.ops.random import next_key
from typedtensor.primitives.launching import allocate, allocator, given_view
from typedtensor.runtime import index_errors, settings
from typedtensor.runtime.devices import BY_VALUE, META, Array, placed
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.runtime.progress import showing_progress
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.varying import Sizes

_data_of = attrgetter("_data")
_MOST_OPTIMISED = 8


@contextmanager
def _uncollected() -> Iterator[None]:
    """Compiling makes many small objects and no garbage to speak of, and each full collection would scan the heap."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Template:
    """All that a call needs of a trace, whatever its sizes. A trace with none that vary is compiled just once."""

    def __init__(self, name: str, trace: Trace, graph: Graph, jit: Any) -> None:
        tracer = trace.tracer
        self.name, self.changes, self.result, self.results = name, trace.makes, trace.result, trace.specs
        self.arguments, self.captured, self.keys = tracer.arguments, tracer.captured, tracer.keys
        self._position_of, self._origins = trace.position_of, tracer.origins
        self.ended = histories_ended(graph, tracer)
        self.recorded = CompiledResults.of(graph, trace, jit)
        self.graph = graph._replace(outputs=graph.outputs + (self.recorded.kept if self.recorded else []))
        self.written = [at for at, node in enumerate(self.arguments) if node in graph.writes]
        self.entries = [tape.WRITES.entry(array) for node, array in self.captured.items() if node in graph.writes]
        self.devices = {node.spec.device for node in graph.nodes} - {BY_VALUE}
        self._optimised: list[tuple[Sizes, Graph, list[Group]]] = []

    def optimised(self, sizing: Sizing) -> tuple[Graph, list[Group]]:
        """The graph after the passes, and its kernels. They run on varying sizes, under guards of their own."""
        for sizes, graph, groups in self._optimised:
            if (own := Sizing.of(sizes, sizing.symbols)) is not None:
                return own.graph(graph), own.groups(groups)
        sizes = Sizes(sizing.symbols)
        graph = optimise(sizing.over(sizes.symbols).graph(self.graph))
        groups = group_ops(graph)
        sizes.is_open = False
        self._optimised = [(sizes, graph, groups), *self._optimised[: _MOST_OPTIMISED - 1]]
        return self.optimised(sizing)

    def inputs(self, tensors: Sequence[Any], keys: Sequence[int]) -> dict[Node, Array]:
        arrays = zip([*self.arguments, *self.keys], [*(tensor._data for tensor in tensors), *keys], strict=True)
        return self.captured | dict(arrays)

    def identity(self, traced: tape.Leaf, tensors: Sequence[Any]) -> tape.Record | tape.Leaf:
        """What stands, in a call with these tensors, for an identity on the traced tape."""
        if traced not in self._position_of:
            return self._origins.get(traced, traced)
        tensor = tensors[self._position_of[traced]]
        found: tape.Record | tape.Leaf = tensor._node or tensor.trace()._node
        return found


class Compiled:
    """A template as a program for one set of sizes.

    A call hands the program its tensors and fresh arrays for the results. It then puts the results on the tape, makes
    the trace's changes to Python objects, and builds what the function returned. Where there is no program (on
    `"meta"`, across devices, or with the array kernels) the graph is replayed op by op.
    """

    def __init__(self, template: Template, sizing: Sizing, tensors: Sequence[Any]) -> None:
        self.name, self._template, self._sizing = template.name, template, sizing
        self._results, self._outputs = sizing(template.results), [sizing(x.spec) for x in template.graph.outputs]
        self._recorded = template.recorded.sized(sizing) if template.recorded and sizing.symbols else template.recorded
        self._executable, devices = None, template.devices
        if len(devices) == 1 and META not in devices and settings.allows_generated(*devices):
            with showing_progress(f"Compiling {self.name}", "its kernels are then cached"), _uncollected():
                self._compile(tensors)
        # Python can be interrupted only between its own steps, and one call into compiled code is a single step.
        is_one_step = self._executable is not None and not template.changes and not self._device.runs_ahead
        is_one_step = is_one_step and not any(isinstance(step, ArrayStep) for step in self.program.steps)
        self._holds_interrupts = bool(template.graph.writes or template.changes) and not is_one_step

    def _compile(self, tensors: Sequence[Any]) -> None:
        template = self._template
        (self._device,) = template.devices
        graph, self.groups = template.optimised(self._sizing)
        own = dict(zip(template.graph.inputs, graph.inputs, strict=True))
        views = {own[node]: fixed_view(node, array) for node, array in template.captured.items()}
        for at, node in enumerate([*template.arguments, *template.keys]):
            views[own[node]] = given_view(at, own[node].spec, tensors[at]._data.strides if tensors[at:] else None)
        self.program, undoable = lower(graph, self.groups, self._device, views, len(tensors) + len(template.keys))
        self._undoable = [(node, template.graph.inputs[graph.inputs.index(target)]) for node, target in undoable]
        self._allocators = list(map(allocator, self._outputs))
        self._undo_allocators = [allocator(node.inputs[1].spec) for node, _ in undoable]
        self._executable = load_program(self.program)

    def _replay(self, tensors: Sequence[Any], keys: Sequence[int]) -> list[Array]:
        """Run the traced graph with the eager kernels."""
        template, graph, undo = self._template, self._sizing.graph(self._template.graph), list[Undo]()
        arrays = dict(
            zip(graph.inputs, map(template.inputs(tensors, keys).__getitem__, template.graph.inputs), strict=True)
        )
        inputs = {x: arrays[x] if x.spec.device is BY_VALUE else wrap(arrays[x], x.spec) for x in graph.inputs}
        with no_grad():
            try:
                values = interpret(graph, list(inputs.values()), undo)
                for device in template.devices:
                    index_errors.raise_any(device)
            except BaseException:
                for each in reversed(undo):
                    each.restore()
                raise
            outputs = [value.clone()._data for value in values[: len(graph.outputs)]]
            written = zip(graph.writes, values[len(outputs) :], strict=False)
            sources = {target: value.clone() for target, value in written if value._data is not arrays[target]}
        for target, value in sources.items():
            write(inputs[target], value)
        return outputs

    def _execute(self, tensors: Sequence[Any], keys: Sequence[int], workspace: Workspace) -> list[Array]:
        template = self._template
        if template.entries or template.written:
            given = [tape.WRITES.entry(tensors[at]._data) for at in template.written] if template.written else []
            tape.WRITES.stamp(template.entries + given)
        if self._executable is None:
            return self._replay(tensors, keys)
        if self._device.runs_ahead:
            index_errors.raise_any(self._device)
        outputs = [*map(call, self._allocators)]
        arrays = [*map(_data_of, tensors), *(keys and map(np.int64, keys)), *outputs]
        if self._undoable:
            starts = allocate(placed((len(self._undoable),), i64, self._device))
            parts = [*map(call, self._undo_allocators)]
            starts.fill(-1)
            arrays += [starts, *parts]
        arena = workspace.borrow(self._device, self.program.arena_size)
        try:
            finished = self._executable.run(arrays, arena, profiling.clock(self))
        except np.linalg.LinAlgError:  # As with a bad index, writes are undone and the replay raises it again.
            finished = False
        workspace.give_back(self._device, arena)
        if finished:
            return outputs
        if self._undoable:
            inputs = template.inputs(tensors, keys)
            for (node, target), start, part in reversed(list(zip(self._undoable, starts.tolist(), parts, strict=True))):
                if start >= 0:
                    Undo(node, inputs[target], part, [start]).restore()
        # Now nothing has been written, so the eager kernels can find the bad index and say which it was.
        return self._replay(tensors, keys)

    def _record(self, recorded: CompiledResults, outputs: list[Array], inputs: dict[Node, Array], frame: Frame) -> None:
        arrays = [*(inputs[node] for node in recorded.inputs), *outputs[len(self._results) :]]
        parents = [leaf and frame.identity(leaf, frame.tensors) for leaf in recorded.sources]
        results = recorded.record([outputs[at] for at in recorded.positions], arrays, parents)
        for at, result in zip(recorded.positions, results, strict=True):
            frame.outputs[at]._node = result._node

    def run(self, values: Values, workspace: Workspace) -> Any:
        template = self._template
        for at in template.written:
            require_lasting(self.name, values.tensors[at])
        keys = [next_key() for _ in template.keys] if template.keys else ()
        if not self._holds_interrupts:
            return self._run(values, keys, workspace)
        with uninterrupted():
            return self._run(values, keys, workspace)

    def _run(self, values: Values, keys: Sequence[int], workspace: Workspace) -> Any:
        template, tensors = self._template, values.tensors
        outputs = self._execute(tensors, keys, workspace)
        frame = Frame(
            tensors, values.objects, [*map(wrap, outputs, self._results)], template.identity, self._sizing, {}
        )
        if self._recorded:
            self._record(self._recorded, outputs, template.inputs(tensors, keys), frame)
        for where, is_cleared in template.ended:
            end_history(tensors[where] if type(where) is int else where, is_cleared)
        if not template.changes:
            return template.result(frame)
        result, *arguments = template.result(frame)
        for make, each in zip(template.changes, arguments, strict=True):
            make(*each)
        return result
