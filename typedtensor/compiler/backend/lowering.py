"""From groups of ops to a program: give every value a place in memory, and every group its launches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.fused.launching import Output
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.program.program import Program
from typedtensor.codegen.program.repeats import Repeats
from typedtensor.compiler.backend.fusion import Group, folds_rows
from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.compiler.ir.in_place import InPlace, memory_behind
from typedtensor.core.planning import QUIET, array_kernel
from typedtensor.expr.nodes import ROW_OP_OF, Expr, build, variable
from typedtensor.expr.rewrite import substitute
from typedtensor.primitives.addressing.overwrites import Overwrite
from typedtensor.primitives.base import ArrayFunction, Bundle, Call
from typedtensor.primitives.fusible.formulas import can_fail
from typedtensor.primitives.launching import given_view
from typedtensor.primitives.reductions import Reduce
from typedtensor.primitives.results import RESULT
from typedtensor.primitives.views import CONCAT, Permute, Reshape, Viewing
from typedtensor.runtime.devices import BY_VALUE, Array, Device
from typedtensor.runtime.precision import matmul_precision
from typedtensor.shapes.dtypes import ElementType, i64


def fixed_view(node: Node, array: Array) -> View:
    """The view of an array that is the same at every run."""
    return View.of(Buffer(value=array), node.spec.dtype, node.shape, array.strides)


class _Lowering:
    def __init__(self, graph: Graph, device: Device, inputs: Mapping[Node, View], first_spare: int) -> None:
        self.graph = graph
        self.builder = Builder(device)
        self.repeats = Repeats(self.builder)
        self.views = dict(inputs)
        self.users = graph.users()
        self.homes: dict[Node, View] = {}  # Values that are computed straight into a result or a written input.
        self.done: set[Node] = set()
        self.in_place = InPlace(graph, self.users)
        self.targets = {inputs[target].buffer: target for target in graph.writes}
        self.can_fail = any(node.call and can_fail(node.call) for node in graph.nodes)
        self.undoable: list[tuple[Node, Node]] = []
        self.first_spare = first_spare

    def view(self, node: Node) -> View:
        if (known := self.views.get(node)) is not None:
            return known
        chain = []
        while node not in self.views and isinstance(node.primitive, Viewing):
            chain.append(node)
            node = node.inputs[0]
        if node not in self.views:
            is_number = node.spec.device is BY_VALUE
            self.views[node] = (
                self.builder.number(node.value, node.spec.dtype) if is_number else fixed_view(node, node.value)
            )
        view = self.views[node]
        for step in reversed(chain):
            viewing: Any = step.primitive
            view = self.views[step] = viewing.view(step.call, view) or self.builder.reshaped(view, step.shape)
        return view

    def define(self, node: Node) -> View:
        self.views[node] = self.homes.get(node) or self.builder.temporary(node.shape, node.spec.dtype)
        return self.views[node]

    def single(self, node: Node) -> None:
        call: Any = node.call
        if call.primitive is RESULT or (isinstance(call.primitive, Overwrite) and self._write_in_place(node)):
            return
        inputs, outputs = list(map(self.view, node.inputs)), self._define_results(node)

        def describe() -> None:
            if call.is_complex or not call.primitive.generates(call):
                self.builder.call(_array_step(call), [*inputs, *outputs[:-1]], outputs[-1])
                return
            with matmul_precision(node.precision):
                call.primitive.lower_all(call, self.builder, inputs, outputs)

        self.repeats.add((call, node.precision), [*inputs, *outputs], describe, may_follow=False)

    def _write_in_place(self, node: Node) -> bool:
        call: Any = node.call
        builder, whole = self.builder, self.view(node.inputs[0])
        late = None if call.is_complex else self.in_place.set_aside(node, whole, self.done)
        if late is None:
            return False
        for x, view in zip(late, list(map(self.view, late)), strict=True):
            self.views[x] = builder.temporary(x.shape, x.spec.dtype)
            builder.copy(view, self.views[x])
        part, *position = map(self.view, node.inputs[1:])
        if self.can_fail and whole.buffer in self.targets:
            count = len(self.undoable)
            self.undoable.append((node, self.targets[whole.buffer]))
            saved = given_view(self.first_spare + 1 + count, node.inputs[1].spec)
            call.primitive.transfer(call, builder, whole, [saved, *position], reads=True)
            start = View(Buffer(position=self.first_spare), i64, (), (), count)
            builder.copy(position[0] if position else builder.number(0, i64), start)
        call.primitive.transfer(call, builder, whole, [part, *position], reads=False)
        self.views[node] = whole
        return True

    def _define_results(self, node: Node) -> list[View]:
        if not isinstance(node.spec, Bundle):
            return [self.define(node)]
        picks = {user.params[0]: user for user in self.users[node] if user is not None}
        return [
            self.define(picks[at]) if at in picks else self.builder.temporary(spec.shape, spec.dtype)
            for at, spec in enumerate(node.spec.results)
        ]

    def fused(self, group: Group) -> None:
        members = set(group.nodes)
        outside = list(dict.fromkeys(x for node in group.nodes for x in node.inputs if x not in members))
        inputs = list(map(self.view, outside))
        positions = {node: at for at, node in enumerate((*outside, *group.nodes))}
        places = {node: self.define(node) for node in group.nodes if not members.issuperset(self.users[node])}

        def describe() -> None:
            dtypes = tuple([node.spec.dtype for node in outside])
            formulas = _chained(dtypes, tuple([_link(node, positions) for node in group.nodes]))
            pairs = zip(group.nodes, formulas, strict=True)
            outputs: list[Output] = [(root, places[node], _fold_of(node)) for node, root in pairs if node in places]
            self.builder.fuse(group.domain or (), inputs, outputs, follow=not group.is_update)

        wiring = tuple([(node.call, node in places, *map(positions.get, node.inputs)) for node in group.nodes])
        self.repeats.add((wiring, group.domain), [*inputs, *places.values()], describe, not group.is_update)

    def place_results(self, results: Sequence[View]) -> None:
        for node, result in zip(self.graph.outputs, results, strict=True):
            while isinstance(node.primitive, Reshape):
                node = node.inputs[0]
            if node.call is not None and not isinstance(node.primitive, Viewing):
                self.homes.setdefault(node, result.reshape(node.shape))

    def place_products(self) -> None:
        """A product can fill any view whose rows are dense. So it goes straight to where a copy would have put it."""
        for node in self.graph.nodes:
            if node.call is not None and node.primitive is CONCAT:
                whole = self.homes.setdefault(node, self.builder.temporary(node.shape, node.spec.dtype))
                for at, part in enumerate(node.inputs):
                    self._steer(part, CONCAT.place(node.call, at, whole))
        for node in self.graph.nodes:
            if isinstance(node.primitive, Reshape) and isinstance(node.inputs[0].primitive, Permute):
                self._steer(node, self.builder.temporary(node.shape, node.spec.dtype))

    def _steer(self, node: Node, home: View | None) -> None:
        """If `node` rearranges an op that can fill any view, compute that op so that `node` is `home`."""
        while home is not None and node.call is not None and isinstance(node.primitive, Reshape | Permute):
            home = node.primitive.source_view(node.call, home)
            node = node.inputs[0]
        call = (node.inputs[0] if node.primitive is RESULT else node).call
        if home is not None and call is not None and call.primitive.can_fill(call, home):
            self.homes.setdefault(node, home)

    def place_updates(self, updates: Sequence[Group]) -> None:
        """An update goes straight over its target, if nothing reads the old value later or at another position."""
        turn_of = {node: turn for turn, group in enumerate(updates) for node in group.nodes}
        reads: dict[Node, list[tuple[int, Node]]] = {}
        for node, turn in turn_of.items():
            for x in node.inputs:
                reads.setdefault(memory_behind(x), []).append((turn, x))
        for target, value in self.graph.writes.items():
            turn = turn_of.get(value, -1)
            if turn >= 0 and all(when < turn or (when == turn and x is target) for when, x in reads.get(target, ())):
                self.homes[value] = self.views[target]


def _array_step(call: Call) -> ArrayFunction:
    """The call's array kernel as a step of a program. It is given the memory for all results but the last."""
    kernel, count = array_kernel(call), len(call.inputs)
    if not isinstance(call.output, Bundle):
        return lambda *arrays: QUIET.copy().run(kernel, *arrays)

    def step(*arrays: Array) -> Array:
        *results, last = QUIET.copy().run(kernel, *arrays[:count])
        for place, result in zip(arrays[count:], results, strict=True):
            place[...] = result
        return last

    return step


class _Link(NamedTuple):
    """An op in a fused kernel: its formula, and the position among the kernel's values of each of its variables."""

    root: Expr
    operands: tuple[tuple[Expr, int], ...]


def _link(node: Node, positions: Mapping[Node, int]) -> _Link:
    call: Any = node.call
    if isinstance(node.primitive, Reduce):
        variables = [variable(0, node.inputs[0].spec.dtype)]
        root = node.primitive.term(call, variables[0])
        root = build(ROW_OP_OF[node.primitive.combine], root).astype(node.spec.dtype) if folds_rows(node) else root
    else:
        variables, root = call.primitive.expression(call)
    return _Link(root, tuple(zip(variables, map(positions.__getitem__, node.inputs), strict=True)))


def _fold_of(node: Node) -> str | None:
    """The op that folds a node's formula into its output, if one must."""
    return node.primitive.combine if isinstance(node.primitive, Reduce) and not folds_rows(node) else None


@lru_cache(maxsize=1024)  # A model's layers share their kernels, and so do all sizes of one trace.
def _chained(dtypes: tuple[ElementType, ...], links: tuple[_Link, ...]) -> list[Expr]:
    """Each op's formula in terms of the kernel's inputs, which have `dtypes`."""
    values = [variable(at, dtype) for at, dtype in enumerate(dtypes)]
    for root, operands in links:
        values += substitute([root], {operand: values[at] for operand, at in operands})
    return values[len(dtypes) :]


def lower(
    graph: Graph, groups: Sequence[Group], device: Device, inputs: Mapping[Node, View], first_result: int
) -> tuple[Program, list[tuple[Node, Node]]]:
    """The program, and the writes that it makes before it knows that every index is good, each with its target.

    Results are the arrays that a run is given from `first_result` on. If there are such writes, it is given more: a
    vector in which each notes its start once it has saved what it replaces, and an array for each to save that in.
    Each step's label is its group's position.
    """
    lowering = _Lowering(graph, device, inputs, first_result + len(graph.outputs))
    builder = lowering.builder
    results = [given_view(at, node.spec) for at, node in enumerate(graph.outputs, first_result)]
    lowering.place_results(results)
    lowering.place_products()
    lowering.place_updates([group for group in groups if group.is_update])

    def emit(updates: bool) -> None:
        for label, group in enumerate(groups):
            if group.is_update == updates:
                builder.label = label
                if group.domain is None:
                    lowering.single(group.nodes[0])
                else:
                    lowering.fused(group)
                lowering.done.update(group.nodes)
        builder.label = None

    emit(updates=False)
    for node, result in zip(graph.outputs, results, strict=True):
        if lowering.view(node).buffer is not result.buffer:
            builder.copy(lowering.view(node), result)
    # A written value that lies in a written input is set aside before that changes.
    sources: dict[Node, View] = {}
    for target, value in graph.writes.items():
        is_ready = memory_behind(value).call is None or memory_behind(value) in lowering.done
        if is_ready and (view := lowering.view(value)).buffer in lowering.targets and view != inputs[target]:
            sources[value] = builder.temporary(value.shape, value.spec.dtype)
            builder.copy(lowering.view(value), sources[value])
    builder.settle_checks()
    emit(updates=True)
    for target, value in graph.writes.items():
        if (source := sources.get(value) or lowering.view(value)) != inputs[target]:
            builder.copy(source, inputs[target])
    return builder.finish(), lowering.undoable
