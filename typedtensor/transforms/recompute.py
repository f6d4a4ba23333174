"""`recompute`: a function that keeps only its inputs for the backward pass, and runs again there."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from typedtensor.codegen.ir.memory import View
from typedtensor.compiler.capture.watching import unheard
from typedtensor.compiler.ir.graph import Graph, Node, make
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.compiler.ir.nested import Nested
from typedtensor.core.autograd.paths import bare
from typedtensor.core.autograd.writes import write
from typedtensor.core.base import wrap
from typedtensor.core.dispatch import apply, apply_several, is_recording, recording, untraced
from typedtensor.core.state.tree import Flat
from typedtensor.primitives.base import OUTPUT, ArrayFunction, Batch, Call, NoParams, RecordedCall
from typedtensor.primitives.results import results_of
from typedtensor.primitives.views import Viewing
from typedtensor.runtime.devices import Array
from typedtensor.shapes.spec import Spec
from typedtensor.transforms.batching import run_batched
from typedtensor.transforms.loops import one_by_one
from typedtensor.transforms.tracing import Argument, is_traced_here, keys_for, revive, trace
from typedtensor.transforms.transposing import transposed, with_saved
from typedtensor.transforms.trees import as_member, flat_tree
from typedtensor.transforms.wrapping import transformed

_Function = TypeVar("_Function", bound=Callable[..., Any])
Hidden: TypeAlias = tuple[Graph, bool]  # The graph, and whether it does again what an earlier one has done.


class _Barrier(Viewing[NoParams]):
    """Its input, which the compiler must take for another value, lest it keep the forward pass's results after all."""

    def __init__(self) -> None:
        super().__init__("as_shape")
        self.name, self.rule = "barrier", lambda x: x

    def kernel(self, call: Call[NoParams]) -> ArrayFunction:
        return lambda x: x

    def view(self, call: Call[NoParams], source: View) -> View:
        return source


_BARRIER = _Barrier()


class Recomputed(Nested[Hidden]):
    """A graph as one op, so the tape keeps none of the values inside it. Its gradient is such an op too."""

    def results(self, *arguments: Any) -> tuple[Spec, ...]:
        return tuple(node.spec for node in arguments[-2].outputs)

    def kernel(self, call: Call[Hidden]) -> ArrayFunction:
        def run(*arrays: Array) -> tuple[Array, ...]:
            with untraced(), recording(False):
                values = interpret(call.params[0], list(map(wrap, arrays, call.inputs)))
            return tuple(value._data for value in values[: len(call.results)])

        return run

    def simplified(self, call: Call[Hidden], used: Sequence[int]) -> Graph:
        graph, is_again = call.params
        inputs = [Node(spec) for spec in call.inputs]
        given = [make(_BARRIER, node) for node in inputs] if is_again else []
        inner = graph.reading(given or inputs)
        return Graph(inputs, [*inputs, *given, *inner.nodes], [inner.outputs[at] for at in used], {}, inner.checks)

    def batched(self, batch: Batch) -> tuple[Any, ...]:
        graph, is_again = batch.call.params
        arguments = [Argument(x._spec, x._node is not None) for x in batch.operands]
        closure = trace(self.name, lambda *inputs: run_batched(graph, inputs, batch.size, one_by_one), arguments)
        return tuple(_as_one_op(closure.graph, batch.operands, is_again))

    def needs(self, call: Call[Hidden], position: int) -> Collection[int]:
        return *range(len(call.inputs)), *([] if self.is_pure else [OUTPUT])

    def shared_gradient(self, step: RecordedCall[Hidden], g: Any) -> dict[int, Any]:
        (*operands, bundle), graph = step.values, step.call.params[0]
        wanted = [at for at, x in enumerate(operands) if x._node is not None]
        seeded = [at for at, seed in enumerate(g) if seed is not None]
        saved = () if self.is_pure else results_of(apply, bundle)
        closure, reached = transposed(self.name, graph, wanted, seeded, range(len(saved)))
        back = closure.graph
        outputs = {at: node for at, node, is_reached in zip(wanted, back.outputs, reached, strict=True) if is_reached}
        inputs = [*operands, *(g[at] for at in seeded), *saved, *closure.captured, *keys_for(closure)]
        return dict(zip(outputs, _as_one_op(back._replace(outputs=[*outputs.values()]), inputs, True), strict=True))


def _as_one_op(graph: Graph, operands: Sequence[Any], is_again: bool = False) -> list[Any]:
    if not graph.outputs:
        return interpret(graph, operands)[:0]
    values = apply_several(Recomputed.holding("recompute", graph), *operands, params=(with_saved(graph), is_again))
    given = dict(zip(graph.inputs, operands, strict=True))
    return [
        given[node] if node in given else value if node.recording else value.detach()
        for node, value in zip(graph.outputs, values, strict=False)
    ]


def _recomputed(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not is_recording():
        return f(*args, **kwargs)
    found: list[Flat] = []

    def run() -> list[Any]:
        found.append(flat_tree(f(*args, **kwargs)))
        # What it has left in its arguments, such as a cache, is a result too. `tt.jit` need not guard this search.
        with unheard():
            return [*found[0].leaves, *filter(is_traced_here, flat_tree((f, args, kwargs)).leaves)]

    closure = trace("recompute", run, [], draws=True)
    (result,), captured = found, closure.captured
    # The backward pass needs what a buffer held before it was updated.
    inputs = [bare(x).clone() if at in closure.written else bare(x) for at, x in enumerate(captured)]
    values, assigned, written = closure.parted(_as_one_op(closure.graph, inputs))
    leaves = list(map(as_member, values, result.leaves))
    revive(closure.results[len(leaves) :], values[len(leaves) :])
    for assignment, each in zip(closure.assignments, assigned, strict=True):
        revive(assignment.tensors, each)
    for at, value in written.items():
        write(bare(captured[at]), value, "recompute")
    return result.structure.unflatten(leaves)


def recompute(f: _Function) -> _Function:
    """`f`, keeping only what it reads for the backward pass, which runs its ops again. It trades time for memory.

    The Python in `f` runs once, so random draws repeat and buffers are updated once.

    >>> block = tt.recompute(lambda x: x.sin().exp().sum())
    >>> tt.grad(block)(tt.zeros((2,))).tolist()
    [1.0, 1.0]
    """
    return cast(_Function, transformed("recompute", _recomputed, f))
