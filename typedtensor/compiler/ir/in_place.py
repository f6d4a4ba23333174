"""When a write into part of a tensor can skip the copy that makes it pure, and how it is undone after a bad index."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.ir.memory import View
from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.primitives.addressing.overwrites import Overwrite, followed
from typedtensor.primitives.views import Viewing
from typedtensor.runtime.devices import Array


def memory_behind(node: Node) -> Node:
    """What a view looks at, through any other views."""
    while isinstance(node.primitive, Viewing):
        node = node.inputs[0]
    return node


def written_in_parts(graph: Graph) -> dict[Node, Node]:
    """For each input that is written only in parts, the first of those writes."""
    firsts = {}
    for target, node in graph.writes.items():
        while isinstance(node.primitive, Overwrite) and node.inputs[0] is not target:
            node = node.inputs[0]
        if isinstance(node.primitive, Overwrite):
            firsts[target] = node
    return firsts


class InPlace:
    """Decides, for ops taken in the order in which they run, which writes go straight into their first input."""

    def __init__(self, graph: Graph, users: Mapping[Node, Sequence[Node | None]]) -> None:
        self._users, self._firsts = users, set(written_in_parts(graph).values())

    def set_aside(self, node: Node, whole: View, done: Container[Node]) -> list[Node] | None:
        """The views of the old value that must be copied first, as they are read later; or `None` to copy it all."""
        source = node.inputs[0]
        if not (node in self._firsts or isinstance(source.primitive, Overwrite)) or not followed(node.params[0], whole):
            return None
        late, pending = [], [source]
        while pending:
            view = pending.pop()
            readers = list(self._users[view])
            if view is source:
                readers.remove(node)
            pending += dict.fromkeys(x for x in readers if x is not None and isinstance(x.primitive, Viewing))
            if any(x is None or not (x in done or isinstance(x.primitive, Viewing)) for x in readers):
                late.append(view)
        return late if sum(prod(view.shape) for view in late) < prod(source.shape) else None


class Undo(NamedTuple):
    """What an in-place write replaced. `position` holds its further inputs."""

    write: Node
    whole: Array
    part: Array
    position: Sequence[Any]

    def restore(self) -> None:
        call: Any = self.write.call
        with call.output.device.current(), suppress(IndexError):  # A write with a bad start did nothing.
            call.primitive.part_of(call, self.whole, *self.position)[...] = self.part
