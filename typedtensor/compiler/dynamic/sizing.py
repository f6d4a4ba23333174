"""Putting one call's sizes into what was traced over varying ones."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.expr.nodes import fit_number
from typedtensor.primitives.base import Bundle, Call
from typedtensor.runtime.devices import Placed, placed
from typedtensor.shapes.axes import Axis, mapped, name_of, named_as
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.varying import VARYING, Sizes


class _Fused(Protocol):
    domain: Dims | None
    nodes: list[Node]


_Group = TypeVar("_Group", bound=_Fused)


def varies(value: object) -> bool:
    """Whether there is a varying number in some nested tuples, lists and slices."""
    found: list[object] = []
    mapped(value, found.append)
    return any(type(each) in VARYING for each in found)


class Sizing:
    """A value for each term of some `Sizes`. With no symbols, it leaves everything as it is."""

    def __init__(self, sizes: Sizes, values: list[Any]) -> None:
        self._sizes, self._values = sizes, values
        self.symbols = values[: len(sizes.symbols)]
        self._known: dict[Any, Any] = {}  # Specs and calls, which a model's layers share.
        self._nodes: dict[Node, Node] = {}

    @staticmethod
    def of(sizes: Sizes, symbols: Sequence[Any]) -> Sizing | None:
        """`None` if these values of the symbols break a guard."""
        values = sizes.evaluated(symbols)
        return None if values is None else Sizing(sizes, values)

    def over(self, symbols: Sequence[Any]) -> Sizing:
        """The same sizes, in terms of other symbols that have the same values."""
        other = Sizing.of(self._sizes, symbols)
        assert other is not None
        return other

    def __call__(self, value: Any) -> Any:
        """A number, a spec, a call, or tuples, lists and slices of them."""
        return mapped(value, self._one) if self.symbols else value

    def _one(self, value: Any) -> Any:
        if type(value) in VARYING:
            number, name = self._values[value.term.position], name_of(value)
            return number if name is None else name(number) if isinstance(value, Axis) else named_as(number, name)  # type: ignore[operator]
        if isinstance(value, Graph):
            return self.graph(value)
        if not isinstance(value, Placed | Call):
            return value
        if value not in self._known:
            self._known[value] = self._call(value) if isinstance(value, Call) else self._spec(value)
        return self._known[value]

    def _spec(self, spec: Placed) -> Placed:
        if isinstance(spec, Bundle):
            return Bundle.of(tuple(map(self._one, spec.results)))
        return placed(tuple(map(self._one, spec.shape)), spec.dtype, spec.device)

    def _call(self, call: Call) -> Call:
        """The guards stand for the rule, which therefore need not run again."""
        sized = Call(call.primitive, tuple(map(self._one, call.inputs)), self(call.params), self._one(call.output))
        return call if sized.key == call.key else sized

    def _number(self, node: Node) -> Any:
        number = self._one(node.value)
        if type(number) not in VARYING:
            fit_number("jit", number, node.spec.dtype)
        return number

    def graph(self, graph: Graph) -> Graph:
        if not self.symbols:
            return graph
        new, one = self._nodes, self._one
        for node in (*graph.inputs, *graph.nodes):
            if node not in new:
                value = self._number(node) if type(node.value) in VARYING else node.value
                new[node] = node.remade(one(node.spec), node.call and one(node.call), map(new.get, node.inputs), value)  # type: ignore[arg-type]
        inputs, nodes, outputs, checks = (
            [new[node] for node in part] for part in (graph.inputs, graph.nodes, graph.outputs, graph.checks)
        )
        return Graph(inputs, nodes, outputs, {new[x]: new[value] for x, value in graph.writes.items()}, checks)

    def groups(self, groups: list[_Group]) -> list[_Group]:
        """The kernels of a graph that has been through `graph`."""
        if not self.symbols:
            return groups
        sized = list(map(copy.copy, groups))
        for group in sized:
            group.domain, group.nodes = self(group.domain), [self._nodes[node] for node in group.nodes]
        return sized
