"""The graph of a traced function. It is pure: writes are listed apart, and happen last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from typedtensor.core.planning import plan
from typedtensor.primitives.base import NO_PARAMS, Call, Params, Primitive
from typedtensor.primitives.keys import params_key
from typedtensor.runtime.devices import BY_VALUE, Array, Placed
from typedtensor.runtime.precision import CHOSEN, matmul_precision
from typedtensor.shapes.dims import Dims


class Node:
    """A value: an op's result, an input, or a constant."""

    __slots__ = ("call", "inputs", "precision", "primitive", "recording", "spec", "value")

    def __init__(
        self,
        spec: Placed,
        call: Call | None = None,
        inputs: Iterable[Node] = (),
        value: Array = None,
        recording: int = 0,
    ) -> None:
        self.spec = spec
        self.call = call
        self.primitive: Primitive | None = None if call is None else call.primitive
        self.inputs = tuple(inputs)
        self.value = value  # A constant's array or Python number.
        self.recording = recording  # A bit for each input through which a gradient flows.
        self.precision = CHOSEN.precision  # For any products in it.

    @property
    def shape(self) -> Dims:
        return self.spec.shape

    @property
    def params(self) -> Any:
        return () if self.call is None else self.call.params

    @property
    def key(self) -> Hashable:
        """All that tells it from another node with the same inputs."""
        if self.call is not None:
            return self.call.key, self.recording, self.precision
        return self.spec, params_key([self.value]) if isinstance(self.value, int | float) else id(self.value)

    def reading(self, inputs: Iterable[Node]) -> Node:
        """The same op on other inputs with the same specs."""
        return self.remade(self.spec, self.call, inputs, self.value)

    def remade(self, spec: Placed, call: Call | None, inputs: Iterable[Node], value: Array) -> Node:
        node = Node(spec, call, inputs, value, self.recording)
        node.precision = self.precision
        return node


def _operand(node: Node | float) -> Any:
    if not isinstance(node, Node):
        return node
    return node.value if node.spec.device is BY_VALUE and node.value is not None else node.spec


def make(primitive: Primitive[Params], *operands: Any, params: Params = NO_PARAMS) -> Node:
    """A new op, checked by its rule. Operands are nodes and Python numbers."""
    call = plan(primitive, list(map(_operand, operands)), params)
    inputs = [x if isinstance(x, Node) else Node(spec, value=x) for x, spec in zip(operands, call.inputs, strict=True)]
    return Node(call.output, call, inputs)


def ordered(roots: Iterable[Node], listed: set[Node]) -> list[Node]:
    """What the roots depend on and is not yet in `listed`, inputs first. It is added to `listed`."""
    order = []
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in listed:
            listed.add(node)
            pending += [(node, True), *((operand, False) for operand in reversed(node.inputs))]
    return order


@dataclass(frozen=True, eq=False)
class Graph:
    """Graphs that do the same ops in the same order are equal, so one can be a key, or a primitive's parameter."""

    inputs: list[Node]
    nodes: list[Node]  # All of them, in an order in which they can run.
    outputs: list[Node]
    writes: dict[Node, Node]  # The last value of each input that is written.
    checks: list[Node]  # Ops whose only use is the IndexError that they may raise.

    @cached_property
    def _key(self) -> Hashable:
        at = {node: position for position, node in enumerate(self.nodes)}.__getitem__
        nodes = tuple([(node.key, *map(at, node.inputs)) for node in self.nodes])
        parts = self.inputs, self.outputs, self.writes, self.writes.values(), self.checks
        return nodes, *(tuple(map(at, part)) for part in parts)

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._key == other._key)

    def __str__(self) -> str:
        names = {node: f"v{position}" for position, node in enumerate(self.nodes)}
        lines = []
        for node in self.nodes:
            arguments = ", ".join([*map(names.__getitem__, node.inputs), *map(str, node.params)])
            value = f"{node.primitive}({arguments})" if node.call else node.value
            lines.append(f"{names[node]}: {node.spec}" + ("" if value is None else f" = {value}"))
        lines += [f"{names[target]} <- {names[value]}" for target, value in self.writes.items()]
        return "\n".join([*lines, f"return {', '.join(map(names.__getitem__, self.outputs))}"])

    def _replace(self, **parts: Any) -> Graph:
        return replace(self, **parts)

    def roots(self) -> list[Node]:
        return [*self.outputs, *self.writes.values(), *self.checks]

    def users(self) -> dict[Node, list[Node | None]]:
        """Who reads each node. `None` is the outside world."""
        users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for operand in node.inputs:
                users[operand].append(node)
        for root in self.roots():
            users[root].append(None)
        return users

    def reading(self, inputs: Sequence[Node]) -> Graph:
        """A copy of the ops on other inputs, to go into another graph. Those inputs are not among its nodes."""
        new, nodes = dict(zip(self.inputs, inputs, strict=True)), []
        for node in self.nodes:
            if node not in new:
                new[node] = node.reading([new[x] for x in node.inputs])
                nodes.append(new[node])
        return Graph(list(inputs), nodes, [new[x] for x in self.outputs], {}, [new[x] for x in self.checks])

    def part(self, inputs: Sequence[Node], outputs: Sequence[Node], checks: Sequence[Node] = ()) -> Graph:
        """The closed graph of the ops that lead from some of its nodes to others."""
        between = set(ordered([*outputs, *checks], set(inputs)))
        cut = Graph(list(inputs), [node for node in self.nodes if node in between], list(outputs), {}, list(checks))
        graph = cut.reading([Node(node.spec) for node in inputs])
        return graph._replace(nodes=[*graph.inputs, *graph.nodes])

    def rewritten(self, rule: Callable[[Node, Node], Node | None]) -> Graph:
        """Apply `rule(node, original)` to each op in order, once its inputs have been rewritten. `None` keeps it."""
        new: dict[Node, Node] = {}
        nodes, listed = list(self.inputs), set(self.inputs)
        for original in self.nodes:
            node = original
            if (inputs := tuple([new[operand] for operand in node.inputs])) != node.inputs:
                node = node.reading(inputs)
            with matmul_precision(original.precision):
                new[original] = rule(node, original) or node
            nodes += ordered([new[original]], listed)
        writes = {target: new[value] for target, value in self.writes.items()}
        return Graph(self.inputs, nodes, [new[x] for x in self.outputs], writes, [new[x] for x in self.checks])


class GraphError(RuntimeError):
    """A pass broke the graph. This is a bug in the compiler, never in the user's program."""


def _alike(specs: Sequence[Placed], others: Sequence[Placed]) -> bool:
    """Equal specs are one object, unless a varying size in them was computed in two ways."""
    return len(specs) == len(others) and all(
        a is b or (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
        for a, b in zip(specs, others, strict=True)
    )


def check_graph(graph: Graph) -> None:
    """Every node follows its inputs and has the specs that its call was checked for."""
    defined: set[Node] = set()
    for node in graph.nodes:
        if node.call is None and node.value is None and node not in graph.inputs:
            raise GraphError(f"a {node.spec} node is neither an op, a constant nor an input")
        if not defined.issuperset(node.inputs):
            raise GraphError(f"{node.primitive} comes before one of its inputs")
        specs = tuple(operand.spec for operand in node.inputs)
        if node.call is not None and not _alike((*specs, node.spec), (*node.call.inputs, node.call.output)):
            raise GraphError(f"{node.primitive} was checked for {node.call.inputs}, but reads {specs}")
        defined.add(node)
    if not defined.issuperset(graph.roots()):
        raise GraphError("a result is not among the nodes")
    for target, value in graph.writes.items():
        if not _alike([target.spec], [value.spec]):
            raise GraphError(f"a {value.spec} is written over a {target.spec}")
