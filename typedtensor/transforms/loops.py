"""The primitive behind `scan`. Its gradient is another loop, run the other way."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from math import prod
from typing import Any

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.memory import View
from typedtensor.compiler.ir.graph import Graph, Node, make, ordered
from typedtensor.compiler.ir.interpreter import applied
from typedtensor.compiler.ir.nested import Nested
from typedtensor.compiler.passes.nested import simplify_nested
from typedtensor.core.autograd.backward import constant
from typedtensor.core.dispatch import apply, apply_several, is_recording, is_tracing
from typedtensor.core.ops.functions import concat, stack
from typedtensor.primitives.base import OUTPUT, ArrayFunction, Batch, Bundle, Call, RecordedCall
from typedtensor.primitives.fusible.elementwise import ADD, CLONE, cast
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.launching import allocate
from typedtensor.primitives.products import GEMM
from typedtensor.primitives.reductions import SUM, moved, reshaped
from typedtensor.primitives.results import RESULT, results_of
from typedtensor.primitives.views import CONCAT, UNSLICE, Permute, Reshape, Viewing
from typedtensor.runtime.devices import Array, placed
from typedtensor.shapes.dtypes import Inexact, i64
from typedtensor.shapes.spec import Spec
from typedtensor.transforms.batching import MappedCall, is_mapped, results, run_batched, spread
from typedtensor.transforms.hoisting import fits, hoisted
from typedtensor.transforms.stepping import Stepping, run_steps
from typedtensor.transforms.tracing import Argument, keys_for, trace
from typedtensor.transforms.transposing import transposed, with_saved


class Loop(Nested[Stepping]):
    """It gives the last carries, and each of the body's other outputs for all steps."""

    def results(self, *arguments: Any) -> tuple[Spec, ...]:
        body, carries, length, _ = Stepping(*arguments[-4:])
        return tuple(
            Spec((length, *x.shape) if at >= carries else x.shape, x.spec.dtype) for at, x in enumerate(body.outputs)
        )

    def kernel(self, call: Call[Stepping]) -> ArrayFunction:
        def run(*arrays: Array) -> tuple[Array, ...]:
            filled = tuple(map(allocate, call.results))
            run_steps(call.params, arrays, filled)
            return filled

        return run

    def generates(self, call: Call[Stepping]) -> bool:
        return True

    def work(self, call: Call[Stepping]) -> int:
        return 0  # Its kernel compiles the body for itself.

    def lower_all(
        self, call: Call[Stepping], builder: Builder, inputs: Sequence[View], outputs: Sequence[View]
    ) -> None:
        def run(*arrays: Array) -> int:
            run_steps(call.params, arrays[: len(call.inputs)], arrays[len(call.inputs) :])
            return 0

        builder.call(run, [*inputs, *outputs], builder.temporary((), i64))

    def simplified(self, call: Call[Stepping], used: Sequence[int]) -> Graph | None:
        """Without the results that nothing reads, and the carries and operands that only those need."""
        body, carries, length, reverse = call.params
        live = set(used)
        while True:
            kept = sorted(live)
            inner = simplify_nested(body.part(body.inputs, [body.outputs[at] for at in kept], body.checks))
            users = inner.users()
            read = [at for at, node in enumerate(inner.inputs) if users[node] or (at < carries and at in live)]
            if live.issuperset(at for at in read if at < carries):
                break
            live.update(at for at in read if at < carries)
        if not kept or (len(kept), len(read)) == (len(body.outputs), len(body.inputs)):
            return None
        inner = inner.part([inner.inputs[at] for at in read], inner.outputs, inner.checks)
        inputs = [Node(spec) for spec in call.inputs]
        params = Stepping(inner, sum(at < carries for at in kept), length, reverse)
        loop = make(self, *[inputs[at] for at in read], params=params)
        outputs = [make(RESULT, loop, params=(kept.index(at),)) for at in used]
        return Graph(inputs, [*inputs, loop, *outputs], outputs, {}, [loop] if inner.checks else [])

    def batched(self, batch: Batch) -> tuple[Any, ...]:
        """One loop whose body takes the batch. A carry is mapped if anything mapped can reach it."""
        body, carries, length, reverse = Stepping(*batch.call.params)
        mapped = {at for at in range(len(body.inputs)) if batch.is_mapped(at)}
        while True:
            reached = {body.inputs[at] for at in mapped}
            for node in body.nodes:
                if not reached.isdisjoint(node.inputs):
                    reached.add(node)
            if not (more := {at for at in range(carries) if body.outputs[at] in reached} - mapped):
                break
            mapped |= more
        operands, arguments = [], []
        for at, (node, spec) in enumerate(zip(body.inputs, batch.call.inputs, strict=True)):
            operand = batch.spread(at) if at in mapped else batch.operands[at]
            operands.append(moved(apply, operand, 0, 1) if at in mapped and spec.shape != node.shape else operand)
            shape = (batch.size, *node.shape) if at in mapped else node.shape
            records = operand._node is not None or (at < carries and issubclass(spec.dtype, Inexact))
            arguments.append(Argument(placed(shape, spec.dtype, spec.device), records))

        def step(*inputs: Any) -> list[Any]:
            outputs = run_batched(body, inputs, batch.size, one_by_one)
            return [
                spread(x, node.spec, batch.size) if at < carries and at in mapped else x
                for at, (x, node) in enumerate(zip(outputs, body.outputs, strict=True))
            ]

        values = looped(Stepping(trace(self.name, step, arguments).graph, carries, length, reverse), operands)
        return tuple(
            moved(apply, x, 1, 0) if at >= carries and is_mapped(x, spec) else x
            for at, (x, spec) in enumerate(zip(values, batch.call.results, strict=True))
        )

    def needs(self, call: Call[Stepping], position: int) -> Collection[int]:
        return *range(len(call.inputs)), OUTPUT

    def shared_gradient(self, step: RecordedCall[Stepping], g: Any) -> dict[int, Any]:
        *operands, bundle = step.values
        return _backwards(step.call.params, operands, results_of(apply, bundle), g)


def _is_worth_saving(node: Node) -> bool:
    """Whether a gradient had better read it than work it out again."""
    is_cheap = isinstance(node.primitive, Formula | Viewing) or node.primitive in (CONCAT, UNSLICE)
    return bool(node.inputs) and not is_cheap and not isinstance(node.spec, Bundle)


def _in_sequence(loop: Stepping, operands: Sequence[Any]) -> list[Any]:
    """The primitive itself. If it records it also stacks what its gradient may read, which the compiler prunes."""
    body, carries, _, _ = loop
    count, stacked = len(body.outputs), body.outputs[carries:]
    if is_recording() and any(x._node is not None for x in operands):
        saved = dict.fromkeys([*body.outputs[:carries], *filter(_is_worth_saving, body.nodes)])
        body = with_saved(body, [node for node in saved if node not in stacked])
    values = apply_several(Loop.holding("scan", body), *operands, params=loop._replace(body=body))[:count]
    return [
        x if node.recording or node.call is None else x.detach() for x, node in zip(values, body.outputs, strict=False)
    ]


def one_by_one(batch: MappedCall) -> Sequence[Any]:
    """What `vmap` does with a call that no rule takes: a loop over the examples."""
    call, operands = batch.call, batch.operands
    mapped = [at for at in range(len(operands)) if batch.is_mapped(at)]

    def one(*examples: Any) -> Sequence[Any]:
        given = dict(zip(mapped, examples, strict=True))
        return results(applied(call, [given.get(at, x) for at, x in enumerate(operands)]))

    if batch.size and not is_tracing():
        rows = [one(*(operands[at][row] for at in mapped)) for row in range(batch.size)]
        return list(map(stack, zip(*rows, strict=True)))
    closure = trace("vmap", one, [Argument.like(operands[at], call.inputs[at].shape) for at in mapped])
    return _in_sequence(
        Stepping(closure.graph, 0, batch.size, False), [*(operands[at] for at in mapped), *closure.captured]
    )


def looped(loop: Stepping, operands: Sequence[Any]) -> list[Any]:
    """A loop's results. What need not go step by step is done for all steps at once, before it or after."""
    body, carries, length, reverse = loop
    values = dict(list(zip(body.inputs, operands, strict=True))[carries:])
    plan = hoisted(body, carries, [node for node, x in values.items() if not is_mapped(x, node.spec)], length)

    def at_once(nodes: Sequence[Node], checks: Sequence[Node] = ()) -> list[Any]:
        return run_batched(body.part(list(values), nodes, checks), list(values.values()), length, one_by_one)

    values |= zip(plan.early, at_once(plan.early, plan.checks[0]), strict=True)
    # A carry's old values are its new ones a step later, and those cost no copy.
    successors = dict(zip(body.inputs[:carries], body.outputs, strict=False)) if length else {}
    outputs, found = [*body.outputs[:carries], *(successors.get(node, node) for node in plan.stacked)], []
    if outputs:
        inner = body.part([*body.inputs[:carries], *plan.read], outputs, plan.checks[1])
        given = [*operands[:carries], *map(values.get, plan.read)]
        found = _in_sequence(Stepping(inner, carries, length, reverse), given)
        for node, x in zip(plan.stacked, found[carries:], strict=True):
            values[node] = _before_each_step(operands[body.inputs.index(node)], x, reverse) if node in successors else x
    ys = body.outputs[carries:]
    return [*found[:carries], *(spread(y, node.spec, length) for y, node in zip(at_once(ys), ys, strict=True))]


# From this depth on, a step's product is efficient by itself, and stacking its factors would only cost memory.
_DEEP = 128


class _Totals:
    """Sums of some of a body's values over all steps, as a constant's gradient is.

    A sum of products is one deep product of their stacked factors, and a sum of small sums is one sum. Any other term
    is added up in a carry.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self.sums: list[tuple[Node, Node]] = []  # Each new carry, coming in and going out.
        self.factors: list[Node] = []

    def of(self, node: Node) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
        """The function that gives the total, from the last `sums` and the stacked `factors`."""
        terms, pending = [], [node]
        while pending:
            term = pending.pop()
            if term.primitive is ADD and all(x.spec is term.spec for x in term.inputs):
                pending += term.inputs
            else:
                terms.append(self._as_stack(term) or self._as_carry(term))
        return lambda *found: reduce(lambda a, b: apply(ADD, a, b), [term(*found) for term in terms])

    def _as_carry(self, node: Node) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
        dtype, at = node.spec.dtype, len(self.sums)
        before = Node(placed(node.shape, dtype.working, node.spec.device))
        term = make(cast(dtype.working), node) if dtype.is_narrow else node
        after = make(ADD, before, term)
        after.recording = 0b11
        if term is not node:
            term.recording = 0b1
        self.sums.append((before, after))
        return lambda sums, _: sums[at].astype(dtype)

    def _as_stack(self, node: Node) -> Callable[[Sequence[Any], Sequence[Any]], Any] | None:
        term, first, views = node, len(self.factors), list[Any]()
        while isinstance(node.primitive, Reshape | Permute) or node.primitive is CLONE:
            views.append(node.call)
            node = node.inputs[0]
        if node.primitive is SUM and fits(node.inputs[0], self._length):
            self.factors.append(term)
            return lambda _, factors: factors[first].sum(0)
        if node.call is None or node.primitive is not GEMM or any(len(x.shape) != 2 for x in node.inputs):
            return None
        if GEMM.depth(node.call) >= _DEEP and not all(fits(x, self._length) for x in node.inputs):
            return None
        transpose_a, transpose_b = GEMM.flags(node.call)
        self.factors += node.inputs

        def total(_: Sequence[Any], factors: Sequence[Any]) -> Any:
            tall = []
            for at, is_turned in enumerate((not transpose_a, transpose_b)):
                x = factors[first + at] if node.recording >> at & 1 else factors[first + at].detach()
                x = moved(apply, x, 2, 1) if is_turned else x
                tall.append(reshaped(apply, x, (prod(x.shape[:2]), x.shape[2])))
            return reduce(lambda x, view: applied(view, [x]), views[::-1], apply(GEMM, *tall, params=(True, False)))

        return total


def _before_each_step(initial: Any, after: Any, reverse: bool) -> Any:
    return concat([after[1:], initial[None]], 0) if reverse else concat([initial[None], after[:-1]], 0)


def _backwards(loop: Stepping, operands: Sequence[Any], values: Sequence[Any], g: Sequence[Any]) -> dict[int, Any]:
    """Each operand's gradient, by its position. The gradients of the carries are the carries of this loop."""
    body, carries, length, reverse = loop
    if not length:
        return dict(enumerate(g[:carries]))
    floats = [at for at in range(carries) if issubclass(body.inputs[at].spec.dtype, Inexact)]
    others = [at for at in range(carries, len(operands)) if operands[at]._node is not None]
    saved = range(carries, len(body.outputs))
    seeded = [at for at in saved if g[at] is not None]
    closure, reached = transposed("scan", body, [*floats, *others], [*floats, *seeded], saved)
    back, count = closure.graph, len(floats)
    outputs = {
        at: node for at, node, is_reached in zip([*floats, *others], back.outputs, reached, strict=True) if is_reached
    }
    sliced = [at for at in others if at in outputs and is_mapped(operands[at], body.inputs[at].spec)]
    totals = _Totals(length)
    constants = {at: totals.of(outputs[at]) for at in others if at in outputs and at not in sliced}

    history = [
        _before_each_step(operands[at], values[body.outputs.index(body.outputs[at], carries)], reverse)
        for at in range(carries)
    ]
    given = [*history, *operands[carries:], *(g[at] for at in (*floats, *seeded)), *values[carries:], *closure.captured]
    inputs = dict(zip(back.inputs, [*given, *keys_for(closure, (length,))], strict=True))
    carried = [*back.inputs[len(operands) : len(operands) + count], *(before for before, _ in totals.sums)]
    initial = [constant(node.spec, 0) if inputs.get(node) is None else inputs[node] for node in carried]
    inputs = {node: x for node, x in inputs.items() if node not in carried}
    roots = [
        *back.outputs[:count],
        *(after for _, after in totals.sums),
        *totals.factors,
        *map(outputs.__getitem__, sliced),
    ]
    nodes = [*back.nodes, *ordered(roots, set(back.nodes))]
    step = back._replace(nodes=nodes).part([*carried, *inputs], roots)

    found = looped(Stepping(step, len(carried), length, not reverse), [*initial, *inputs.values()])
    sums, factors = found[count : len(carried)], found[len(carried) :]
    gradients = dict(zip([*floats, *sliced], [*found[:count], *factors[len(totals.factors) :]], strict=True))
    return gradients | {at: total(sums, factors) for at, total in constants.items()}
