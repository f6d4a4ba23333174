"""The graph of a graph's gradient, which a primitive that holds one needs for its own."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.core.autograd.backward import constant, propagate
from typedtensor.core.dispatch import is_recording, recording
from typedtensor.primitives.results import RESULT
from typedtensor.transforms.tracing import Argument, Closure, trace


class Transposed(NamedTuple):
    """Its arguments are the graph's inputs, the seeds, and then the saved outputs. It gives the wanted gradients."""

    closure: Closure
    reached: tuple[bool, ...]  # Which of those are not just zeros.


def transposed(
    op: str, graph: Graph, wanted: Sequence[int], seeded: Sequence[int], saved: Sequence[int] = ()
) -> Transposed:
    """The gradients of the `wanted` inputs from those of the `seeded` outputs.

    It runs the graph's ops again, but for those that lead only to `saved` outputs, which it reads instead.
    """
    # A user's gradient may read Python state, and so is traced afresh.
    is_pure = all(node.primitive.is_pure for node in graph.nodes if node.primitive is not None)
    find = _transposed if is_pure else _transposed.__wrapped__
    return find(op, graph, tuple(wanted), tuple(seeded), tuple(saved), is_recording())


def _place(node: Node) -> object:
    """A result is known by its bundle, out of which a gradient may pick it again."""
    return (node.inputs[0], node.params) if node.primitive is RESULT else node


@lru_cache(maxsize=128)
def _transposed(
    op: str, graph: Graph, wanted: Sequence[int], seeded: Sequence[int], saved: Sequence[int], records: bool
) -> Transposed:
    count, reached, stand_ins = len(graph.inputs), list[bool](), dict[object, int]()

    def pull_back(*arguments: Any) -> list[Any]:
        inputs, seeds = arguments[:count], arguments[count : count + len(seeded)]
        with recording(True):
            outputs = interpret(graph, inputs)
        for position, at in enumerate(saved, count + len(seeded)):
            if graph.outputs[at].call is not None:
                stand_ins[_place(outputs[at]._data.node)] = position
        grads = propagate([(outputs[at], seed) for at, seed in zip(seeded, seeds, strict=True)], False, records)
        reached.extend(inputs[at] in grads for at in wanted)
        return [grads[inputs[at]] if inputs[at] in grads else constant(inputs[at]._spec, 0) for at in wanted]

    arguments = [Argument(node.spec, at in wanted) for at, node in enumerate(graph.inputs)]
    arguments += [Argument(graph.outputs[at].spec, records) for at in (*seeded, *saved)]
    closure = trace(op, pull_back, arguments)
    back = closure.graph
    back = back.rewritten(lambda _, node: back.inputs[stand_ins[_place(node)]] if _place(node) in stand_ins else None)
    # The forward pass has made its checks.
    return Transposed(closure._replace(graph=back.part(back.inputs, back.outputs), results=[]), tuple(reached))
