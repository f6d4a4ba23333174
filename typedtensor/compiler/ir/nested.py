"""Primitives that hold a graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, Self

from typedtensor.compiler.ir.graph import Graph
from typedtensor.primitives.base import Call, Params, Primitive
from typedtensor.runtime.devices import Array, Device, DeviceError
from typedtensor.shapes.spec import Spec


class Nested(Primitive[Params]):
    """Its first parameter is a closed graph, which has an input for each operand and an output for each result."""

    def __init__(self, name: str, checks_indices: bool, is_pure: bool) -> None:
        super().__init__(name, self.results)
        self.checks_indices, self.is_pure = checks_indices, is_pure

    @classmethod
    def holding(cls, name: str, graph: Graph) -> Self:
        """The primitive that has the traits of the ops in `graph`."""
        inside = [node.primitive for node in graph.nodes if node.primitive is not None]
        found: Self = _made(cls, name, any(x.checks_indices for x in inside), all(x.is_pure for x in inside))
        return found

    def results(self, *arguments: Any) -> tuple[Spec, ...]:
        """Its rule. The ops in the graph have passed theirs."""
        raise NotImplementedError

    def simplified(self, call: Call[Params], used: Sequence[int]) -> Graph | None:
        """A cheaper graph from the operands to the `used` results, for the compiler to put in the call's place."""
        raise NotImplementedError

    def device(self, operands: Sequence[object], params: Params) -> Device:
        first, *others = {node.spec.device: None for node in params[0].outputs}
        if others:
            raise DeviceError(f'{self.name}: its results are on "{first}" and "{others[0]}"; they must be on one')
        device: Device = first
        return device

    def needs(self, call: Call[Params], position: int) -> Collection[int]:
        return range(len(call.inputs))

    def gradient(self, step: Any, position: int, g: Any) -> Any:
        return g.get(position)

    def recheck(self, call: Call[Params], arrays: Sequence[Array]) -> None:
        """The ops inside raise for themselves."""


_made: Any = cache(lambda kind, *arguments: kind(*arguments))
