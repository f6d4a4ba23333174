"""Gradients through a compiled function.

The compiled forward pass keeps nothing for a backward pass that may never come. If one does, it runs the forward
graph again, with the same random numbers, inside a second compiled function.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from typedtensor.compiler.graph import Graph, Node, ordered
from typedtensor.compiler.replay import replay
from typedtensor.core import tape
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import is_recording, recording
from typedtensor.primitives.base import Call, Primitive, Step, TensorLike


def leaves_behind(node: tape.Record | tape.Leaf | None) -> set[tape.Leaf]:
    """The identities that a gradient could reach from `node`: none, if any of the way has been freed."""
    seen, pending = {node}, [node]
    while pending:
        node = pending.pop()
        if isinstance(node, tape.Record):
            if node.arrays is None:
                return set()
            pending += [parent for parent in dict.fromkeys(node.parents) if parent not in seen]
            seen.update(node.parents)
    return {node for node in seen if isinstance(node, tape.Leaf)}


class CompiledResult(Primitive):
    """One result of a compiled function, as an op of the inputs that it depends on."""

    def __init__(
        self, graph: Graph, output: Node, sources: dict[Node, tape.Leaf], jit: Callable[..., Callable[..., Any]]
    ) -> None:
        super().__init__("jit", lambda *_: output.spec)
        nodes = ordered([output], set())
        inputs = [node for node in nodes if node.call is None and node.value is None]
        self.graph = Graph(inputs, nodes, [output], {}, [])
        self.sources = [sources.get(node) for node in inputs]  # The identity that each input's gradient goes to.
        self.call = Call(self, tuple(node.spec for node in inputs), (), output.spec)
        self._compiled = jit(self._pull_back)

    def _pull_back(self, g: Any, *inputs: Any) -> list[Any]:
        higher_order = is_recording()
        with recording(True):
            handles = [
                x if source is None else (x.clone() if x._node else x.detach()).trace()
                for x, source in zip(inputs, self.sources, strict=True)
            ]
            grads = replay(self.graph, handles)[0].backward(g, create_graph=higher_order)
        return [grads[handle] if handle in grads else None for handle in handles]  # noqa: SIM401

    def needs(self, call: Call, position: int) -> Collection[int]:
        return range(len(call.inputs))

    def shared_gradient(self, step: Step, g: TensorLike) -> Any:
        inputs = step.values[:-1]
        if is_recording():
            return self._pull_back(g, *inputs)
        return self._compiled(*(wrap(x._data, x._spec) if isinstance(x, TensorBase) else x for x in (g, *inputs)))

    def gradient(self, step: Step, position: int, g: Any) -> TensorLike | None:
        found: TensorLike | None = g[position]
        return found

    def record(self, arrays: Sequence[Any], parents: list[Any]) -> tape.Record:
        node = tape.Record()
        node.call, node.parents, node.arrays, node.clock = self.call, parents, [*arrays, None], tape.WRITES.clock
        return node
