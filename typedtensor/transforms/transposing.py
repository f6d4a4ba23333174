"""The graph of a graph's gradient, which a primitive that holds one needs for its own."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from typedtensor.compiler.ir.graph import Graph, Node, make
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.core.autograd.backward import constant, propagate
from typedtensor.core.dispatch import is_recording, recording, untraced
from typedtensor.primitives.base import Bundle
from typedtensor.primitives.results import RESULT
from typedtensor.runtime.precision import CHOSEN, Precision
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
    with untraced():  # What is cached must hold nothing of the trace that first asked for it.
        return find(op, graph, tuple(wanted), tuple(seeded), tuple(saved), is_recording(), CHOSEN.precision)


def with_saved(graph: Graph, nodes: Iterable[Node] = ()) -> Graph:
    """The graph with further outputs for its gradient to read: `nodes`, and what an op gives that may not run twice."""
    picks = {_place(node): node for node in graph.nodes}
    saved, added = list(nodes), list[Node]()
    for node in graph.nodes:
        if node.primitive is None or node.primitive.is_pure:
            continue
        if not isinstance(node.spec, Bundle):
            saved.append(node)
        for at in range(len(node.spec.results)) if isinstance(node.spec, Bundle) else ():
            if (pick := picks.get((node, (at,)))) is None:
                added.append(pick := make(RESULT, node, params=(at,)))
                pick.recording = min(node.recording, 1)
            saved.append(pick)
    return graph._replace(nodes=[*graph.nodes, *added], outputs=[*graph.outputs, *saved]) if saved else graph


def _place(node: Node) -> object:
    """A result is known by its bundle, out of which a gradient may pick it again."""
    return (node.inputs[0], node.params) if node.primitive is RESULT else node


@lru_cache(maxsize=128)
def _transposed(
    op: str,
    graph: Graph,
    wanted: Sequence[int],
    seeded: Sequence[int],
    saved: Sequence[int],
    records: bool,
    _: Precision,
) -> Transposed:
    count, reached = len(graph.inputs), list[bool]()

    def pull_back(*arguments: Any) -> list[Any]:
        inputs, seeds = arguments[:count], arguments[count : count + len(seeded)]
        with recording(True):
            outputs = interpret(graph, inputs)
        grads = propagate([(outputs[at], seed) for at, seed in zip(seeded, seeds, strict=True)], False, records)
        reached.extend(inputs[at] in grads for at in wanted)
        found = [grads[inputs[at]] if inputs[at] in grads else constant(inputs[at]._spec, 0) for at in wanted]
        return [*found, *(outputs[at] for at in saved)]

    arguments = [Argument(node.spec, at in wanted, at in wanted) for at, node in enumerate(graph.inputs)]
    arguments += [Argument(graph.outputs[at].spec, records) for at in (*seeded, *saved)]
    closure = trace(op, pull_back, arguments)
    back = closure.graph
    pairs = zip(back.outputs[len(wanted) :], back.inputs[count + len(seeded) :], strict=False)
    stand_ins = {_place(node): given for node, given in pairs if node.call is not None}
    back = back.rewritten(lambda _, node: stand_ins.get(_place(node)))
    # The forward pass has made its checks.
    back = back.part(back.inputs, back.outputs[: len(wanted)])
    return Transposed(closure._replace(graph=back, results=[]), tuple(reached))
