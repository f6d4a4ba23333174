"""Running a graph on a batch of examples at once, by each primitive's batching rule.

A value that differs between examples is *mapped*: it has one more axis than the graph says, in front.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from typedtensor.compiler.ir.graph import Graph, Node, make
from typedtensor.compiler.ir.interpreter import applied, interpret
from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply
from typedtensor.primitives.base import Apply, Bundle, Call, Rows
from typedtensor.primitives.reductions import BROADCAST, moved, reshaped
from typedtensor.primitives.results import RESULT, results_of
from typedtensor.runtime.devices import BY_VALUE, placed
from typedtensor.shapes.spec import Spec


def is_mapped(value: object, example: Spec) -> bool:
    return isinstance(value, TensorBase) and value.ndim > len(example.shape)


def spread(value: Any, example: Spec, size: int) -> Any:
    """`value` as a mapped one."""
    return value if is_mapped(value, example) else apply(BROADCAST, value, params=((size, *example.shape),))


class MappedCall:
    """What a batching rule is given; see `primitives.base.Batch`."""

    def __init__(self, call: Call, operands: Sequence[Any], size: int, apply: Apply = apply) -> None:
        self.call, self.operands, self.size, self.apply = call, operands, size, apply

    def is_mapped(self, position: int) -> bool:
        return is_mapped(self.operands[position], self.call.inputs[position])

    def spread(self, position: int) -> Any:
        operand, spec = self.operands[position], self.call.inputs[position]
        return operand if spec.device is BY_VALUE else spread(operand, spec, self.size)

    def aligned(self, position: int, rank: int) -> Any:
        operand, shape = self.operands[position], self.call.inputs[position].shape
        padded = self.size, *[1] * (rank - len(shape)), *shape
        return reshaped(apply, operand, padded) if self.is_mapped(position) else operand

    def lifted(self, views: Sequence[Call]) -> tuple[Call, ...]:
        calls = []
        for call in views:
            spec = call.inputs[0]
            view = MappedCall(call, [Node(placed((self.size, *spec.shape), spec.dtype, spec.device))], self.size, make)
            node: Any = call.primitive.batched(view)
            calls.append(node.call)
        return tuple(calls)


Fallback: TypeAlias = Callable[[MappedCall], Sequence[Any]]


def results(value: Any) -> Sequence[Any]:
    """The tensors in what an op gave."""
    if isinstance(value, tuple):
        return value
    return results_of(apply, value) if isinstance(value._spec, Bundle) else (value,)


def _as_stack(batch: MappedCall) -> Any:
    primitive, params = batch.call.primitive, batch.call.params
    counted = [x + (x >= 0) if at in primitive.axis_params else x for at, x in enumerate(params)]
    return apply(primitive, *map(batch.spread, range(len(batch.operands))), params=tuple(counted))


def _as_rows(batch: MappedCall, rows: Rows) -> Any:
    """All examples' rows, end to end."""
    call, operands = batch.call, list(batch.operands)
    for at, (spec, axis) in enumerate(zip(call.inputs, rows.operands, strict=False)):
        if axis is None and batch.is_mapped(at):
            return None
        if axis is not None:
            joined = *spec.shape[:axis], batch.size * spec.shape[axis], *spec.shape[axis + 1 :]
            operands[at] = reshaped(apply, moved(apply, batch.spread(at), 0, axis), joined)
    return tuple(
        moved(apply, reshaped(apply, value, (*spec.shape[:axis], batch.size, *spec.shape[axis:])), axis, 0)
        for value, spec, axis in zip(results(applied(call, operands)), call.results, rows.results, strict=False)
    )


def _by_rule(batch: MappedCall) -> Any:
    primitive = batch.call.primitive
    if (found := primitive.batched(batch)) is not None:
        return found
    if primitive.stacks:
        return _as_stack(batch)
    return None if primitive.rows is None else _as_rows(batch, primitive.rows)


def run_batched(graph: Graph, inputs: Sequence[Any], size: int, fallback: Fallback) -> list[Any]:
    """The graph's outputs, for inputs of which some are mapped. `fallback` takes the calls that no rule does."""

    def run(call: Call, operands: list[Any]) -> Any:
        if call.primitive is RESULT and isinstance(operands[0], tuple):
            return operands[0][call.params[0]]
        batch = MappedCall(call, operands, size)
        if not any(map(batch.is_mapped, range(len(operands)))):
            return applied(call, operands)
        found = _by_rule(batch)
        values = tuple(fallback(batch) if found is None else results(found))
        return values if isinstance(call.output, Bundle) else values[0]

    return interpret(graph, inputs, run=run)[: len(graph.outputs)]
