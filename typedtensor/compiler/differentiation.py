"""Gradients through a compiled function.

The compiled forward pass keeps nothing for a backward pass that may never come. If one does, it runs the forward
graph again, with the same random numbers, inside a second compiled function: once, however many results it reaches.
"""

import copy
import weakref
from collections.abc import Callable, Collection, Container, Sequence
from math import prod
from typing import Any

import numpy as np

from typedtensor.compiler.capture.trace import Trace
from typedtensor.compiler.capture.tracer import Tracer, Uncompilable
from typedtensor.compiler.dynamic.sizing import Sizing
from typedtensor.compiler.ir.graph import Graph, Node, ordered
from typedtensor.compiler.ir.in_place import memory_behind, written_in_parts
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.core.autograd import tape
from typedtensor.core.autograd.backward import propagate
from typedtensor.core.autograd.views import Lineage
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import apply, copy_changeable, is_recording, recording, untraced
from typedtensor.primitives.addressing.overwrites import OVERWRITE_AT
from typedtensor.primitives.base import OUTPUT, Bundle, Call, NoParams, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.results import results_of
from typedtensor.runtime.devices import BY_VALUE

_ENDED = (
    "a tensor holds recorded values from an earlier call of a compiled function, where their history ends; "
    "compile both uses as one function, clear the tensor between them, or detach what is written to it"
)
_FREED = -1  # All bits set, so that it survives any union.


def _leaves_behind(roots: Sequence[Any], leaves: Sequence[tape.Leaf]) -> list[list[tape.Leaf]]:
    """For each root, which `leaves` a gradient could reach from it: none, if any of the way has been freed."""
    bits: dict[Any, int] = {None: 0} | {leaf: 1 << at for at, leaf in enumerate(leaves)}
    pending = list(roots)
    while pending:
        record = pending[-1]
        if record in bits or isinstance(record, tape.Leaf):
            bits.setdefault(pending.pop(), 0)
        elif record.arrays is None:
            bits[record] = _FREED
        elif unknown := [parent for parent in record.parents if parent not in bits]:
            pending += unknown
        else:
            bits[record] = 0
            for parent in record.parents:
                bits[record] |= bits[parent]
    return [[leaf for leaf in leaves if bits[root] != _FREED and bits[root] & bits[leaf]] for root in roots]


def _reads_for_gradient(node: Node) -> list[Node]:
    call: Any = node.call
    recorded = [position for position in range(len(node.inputs)) if node.recording >> position & 1]
    return [node.inputs[at] for position in recorded for at in call.primitive.needs(call, position) if at != OUTPUT]


def _left_in_memory(graph: Graph) -> dict[Node, Node]:
    """Each value that a call leaves in a written input and a gradient reads, with that input.

    It is read where it lies, as it is eagerly, so a later write stops the backward pass here too.
    """
    read = {memory_behind(x) for node in graph.nodes for x in _reads_for_gradient(node)}
    read = {node for node in read if not node.recording}  # A write that has a gradient is made again, on a copy.
    return {graph.writes[target]: target for target in written_in_parts(graph) if graph.writes[target] in read}


def _overwritten(graph: Graph, left: Container[Node]) -> set[Node]:
    """The values that lie in memory which the call writes, and so are gone by the time of a backward pass.

    So is anything smaller that is worked out from them and does not record, since that is the less to keep.
    """
    found = set(graph.writes)
    for node in graph.nodes:
        is_no_larger = any(prod(node.shape) <= prod(x.shape) for x in node.inputs if x in found)
        if is_no_larger and not (node.recording or node in left or isinstance(node.spec, Bundle)):
            found.add(node)
    return found


def histories_ended(graph: Graph, tracer: Tracer) -> list[tuple[Any, bool]]:
    """Each argument's position or captured tensor that a write gave a new history, with whether that is none at all.

    No graph can leave a history behind. So a call that would runs op by op, unless its backward pass has already freed
    that, or it fills a cache: there, the history of every token would be kept for a gradient that seldom comes.
    """
    ended = []
    for where, node, history in tracer.histories():
        if node in graph.writes:
            is_live = isinstance(history, tape.Record) and _leaves_behind([history], list(tracer.leaves))[0]
            if is_live and graph.writes[node].primitive is not OVERWRITE_AT:
                raise Uncompilable
            ended.append((where, history is None))
    return ended


def end_history(tensor: TensorBase[Any, Any], is_cleared: bool) -> None:
    """What a compiled call does to a tensor that `histories_ended` lists."""
    lineage = Lineage(tensor)
    old = lineage.root._node
    if is_cleared and tensor is lineage.root:
        lineage.rebase(None)
    elif not lineage.is_leaf():
        lineage.rebase(old if type(old) is tape.DeadEnd else tape.DeadEnd(_ENDED))


class CompiledResults(Primitive[NoParams]):
    """The results of a compiled function that record, as one op of the values that they depend on."""

    def __init__(
        self, graph: Graph, behind: dict[int, list[tape.Leaf]], tracer: Tracer, retained: Sequence[int], jit: Any
    ) -> None:
        """`behind` has, by its position, the identities that each such result's gradient goes to."""
        self.positions = list(behind)
        outputs = [graph.outputs[at] for at in behind]
        bundle = Bundle.of(tuple(node.spec for node in outputs))
        super().__init__("jit", lambda *_: bundle.results)
        leaves = {leaf for each in behind.values() for leaf in each}
        sources = {tracer.leaves[leaf]: leaf for leaf in leaves}
        if len(sources) < len(leaves):
            raise Uncompilable
        left = _left_in_memory(graph)
        gone = _overwritten(graph, left)
        nodes = ordered(outputs, gone | left.keys())
        if not all(node.call is None or node.call.primitive.is_pure for node in nodes):
            raise Uncompilable  # The backward pass would run it again, and might get another result.
        # Only as much of that memory as was read is kept, as further outputs of the forward pass.
        self.kept = list(dict.fromkeys(x for x in (*outputs, *(x for node in nodes for x in node.inputs)) if x in gone))
        given = [*(node for node in nodes if node.call is None and node.value is None), *left]
        self.inputs = [left.get(node, node) for node in given]
        self._graph = Graph([*given, *self.kept], nodes, outputs, {}, [])
        self.sources = [sources.get(node) for node in self._graph.inputs]  # Where each input's gradient goes.
        at_leaf = {leaf: at for at, leaf in enumerate(self.sources)}
        self._behind = [[at_leaf[leaf] for leaf in each if leaf in at_leaf] for each in behind.values()]
        self._call = Call(self, tuple(node.spec for node in self._graph.inputs), (), bundle)
        self._retained = [at for at, position in enumerate(behind) if position in retained]
        # Each output is a copy of a value. Some of those values may be on the way to others.
        used = {x for node in {*nodes} - {*outputs} for at, x in enumerate(node.inputs) if node.recording >> at & 1}
        self._inner = [at for at, node in enumerate(outputs) if node not in gone and node.inputs[0] in used]
        self._jit = jit
        self._compiled: Callable[..., Any] | None = jit(lambda *arguments: self._pull_back(*arguments))

    def sized(self, sizing: Sizing) -> "CompiledResults":
        """This op for one set of sizes. They may never come again, so its first backward pass runs op by op."""
        other = copy.copy(self)
        other._graph, other._compiled = sizing.graph(self._graph), None
        other._call = Call(other, sizing(self._call.inputs), (), sizing(self._call.output))
        return other

    @staticmethod
    def of(graph: Graph, trace: Trace, jit: Any) -> "CompiledResults | None":
        """A result records if it depends on something from outside that does, unless the call sets that."""
        tracer = trace.tracer
        outside, behind = tracer.outside_arrays(), {}
        for at, leaves in enumerate(_leaves_behind(trace.records, list(tracer.leaves))):
            if not trace.new_leaves.isdisjoint(leaves):
                raise Uncompilable  # The caller may ask for the gradient at a tensor that each call makes anew.
            nodes = [tracer.leaves[leaf] for leaf in leaves]
            pairs = list(zip(leaves, nodes, strict=True))
            if any(type(leaf) is tape.DeadEnd and node not in outside for leaf, node in pairs):
                raise Uncompilable  # Only the tape knows where to raise.
            is_set = any(x in graph.writes and tape.is_source(leaf) and leaf not in tracer.origins for leaf, x in pairs)
            if any(node in outside for node in nodes) and not is_set:
                behind[at] = leaves
        if behind and tracer.is_inexact:
            raise Uncompilable
        return CompiledResults(graph, behind, tracer, trace.retained, jit) if behind else None

    def _pull_back(self, gradients: Sequence[Any], *inputs: Any) -> list[Any]:
        higher_order, graph = is_recording(), self._graph
        seeds = [(node, g) for node, g in zip(graph.outputs, gradients, strict=True) if g is not None]
        outputs = [node for node, _ in seeds]
        with recording(True):
            handles = [
                x if source is None else (x.clone() if x._node else x.detach()).trace()
                for x, source in zip(inputs, self.sources, strict=True)
            ]
            results = interpret(graph._replace(nodes=ordered(outputs, set(graph.inputs)), outputs=outputs), handles)
        grads = propagate([(x, g) for x, (_, g) in zip(results, seeds, strict=True)], False, higher_order)
        return [grads[handle] if handle in grads else None for handle in handles]  # noqa: SIM401

    def needs(self, call: Call[NoParams], position: int) -> Collection[int]:
        return range(len(call.inputs))

    def inputs_behind(self, call: Call[NoParams], result: int) -> Collection[int]:
        return self._behind[result]

    def shared_gradient(self, step: RecordedCall[NoParams], g: Any) -> Any:
        inputs = step.values[:-1]
        if is_recording():
            return self._pull_back(g, *inputs)
        # A random key goes in as a tensor, since a number would make a new trace for each of its values.
        arrays = [x._data if isinstance(x, TensorBase) else np.int64(x) for x in inputs]
        plain = tuple([x if x is None else wrap(x._data, x._spec) for x in g])
        pull_back = self._compiled or self._pull_back
        self._compiled = self._compiled or self._jit(lambda *arguments: self._pull_back(*arguments))
        return pull_back(plain, *map(wrap, arrays, step.call.inputs))

    def gradient(self, step: RecordedCall[NoParams], position: int, g: Any) -> TensorLike | None:
        found: TensorLike | None = g[position]
        return found

    def record(self, results: Sequence[Any], arrays: Sequence[Any], parents: list[Any]) -> tuple[Any, ...]:
        """Tensors over the arrays in `results`, on the tape as this op of `arrays`."""
        arrays = [*arrays, None]
        if tape.WRITES.exposed:
            copy_changeable(self._call, arrays)
        record = tape.Record(self._call, parents, arrays)
        with recording(True):
            tensors = results_of(apply, wrap(tuple(results), self._call.output, record))
        if self._inner:
            family: list[weakref.ref[_Result]] = []
            for at, tensor in enumerate(tensors):
                tensor._node = result = _Result(tensor._node, family if at in self._inner else None)
                family.append(weakref.ref(result))
        for at in self._retained:
            tensors[at]._node.retained = True
        return tensors

    def unfold(self, whole: Any, results: Sequence["_Result | None"]) -> None:
        """Put the records of the separate ops in place of those of a call's results, by running the ops again."""
        graph = self._graph
        values = [node if node in self.kept else node.inputs[0] for node in graph.outputs]
        given = zip(whole.arrays, self._call.inputs, whole.parents, strict=False)
        inputs = [array if spec.device is BY_VALUE else wrap(array, spec, parent) for array, spec, parent in given]
        with untraced(), recording(True):
            made = interpret(graph._replace(nodes=ordered(values, set(graph.inputs)), outputs=values), inputs)
        seen, pending = {None, *whole.parents}, [each._node for each in made]
        own = {
            each._node: result
            for each, result in zip(made, results, strict=True)
            if result is not None and result.arrays is not None and each._node not in seen
        }
        while pending:
            if (record := pending.pop()) not in seen:
                seen.add(record)
                pending += record.parents
                record.parents, record.clock = [own.get(each, each) for each in record.parents], whole.clock
        for record, result in own.items():
            result.become(record, None)


class _Result(tape.Record):
    """The record of a result, where some results are computed from others.

    As parts of one op, none of them gets the gradient that flows through another. That shows only if its own gradient
    is asked for, with `trace`. Then the op is unfolded.
    """

    __slots__ = ("__weakref__", "_family", "_is_retained")

    def __init__(self, record: Any, family: "list[weakref.ref[_Result]] | None") -> None:
        self._is_retained = False
        self.become(record, family)

    def become(self, record: tape.Record, family: "list[weakref.ref[_Result]] | None") -> None:
        self.call, self.parents, self.arrays, self.clock = record.call, record.parents, record.arrays, record.clock
        self.backup, self._family = record.backup, family

    @property
    def retained(self) -> bool:
        return self._is_retained

    @retained.setter
    def retained(self, value: bool) -> None:
        self._is_retained = value
        if value and self._family is not None and self.arrays is not None:
            whole: Any = self.parents[0]
            whole.call.primitive.unfold(whole, [each() for each in self._family])
