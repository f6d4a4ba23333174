"""A recurrent cell over a whole sequence, and its gradient, as primitives. All their operands have one dtype."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial
from math import prod
from operator import matmul
from typing import Any, NamedTuple

import numpy as np

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.kernels.rnn import Formulas, Recurrence, members, parts, recur
from typedtensor.expr.evaluate import evaluator
from typedtensor.primitives.base import A_CALL, ArrayFunction, Call, Primitive, Rows
from typedtensor.primitives.layers.cells import CELLS, backwards, forwards
from typedtensor.runtime.devices import Array
from typedtensor.shapes.spec import Spec


class Options(NamedTuple):
    cell: str
    reverse: bool
    keeps: bool  # Whether the results include what the gradient needs.


class Unrolled(NamedTuple):
    """The loop over time in Python, for arrays or for tensors. `xp` has their `stack` and `concatenate`."""

    xp: Any
    evaluator: Callable[[Formulas], Callable[..., list[Any]]]
    options: Options

    def _run(
        self, formulas: Formulas, reads: list[Any], carry: Any, factors: Any, matrix: Any, reverse: bool
    ) -> tuple[list[Any], list[Any]]:
        """What each formula wrote, as (batch, time, units), and what the last step carried out."""
        evaluate, (_, steps, units), written = self.evaluator(formulas), reads[0].shape, []
        carry, order = [carry[at] for at in range(len(formulas.carried))], -1 if reverse else 1
        multiply = _summed_in_order if formulas.is_exact else matmul
        for time in range(steps)[::order]:
            now = [x if x.ndim == 1 else x[:, time] for x in reads]
            values = evaluate(*now, *carry, *split(multiply(factors, matrix), units))
            written.append(values[: len(formulas.written)])
            carry = values[len(formulas.written) : -len(formulas.factors)]
            factors = self.xp.concatenate(values[-len(formulas.factors) :], 1)
        return [self.xp.stack(each[::order], 1) for each in zip(*written, strict=True)], carry

    def forward(self, formulas: Formulas, from_input: Any, weight: Any, bias: Any, initial: Any) -> tuple[Any, ...]:
        xp, units, terms = self.xp, weight.shape[1], CELLS[self.options.cell].term_count
        reads = split(from_input, units) + split(bias, units)
        matrix = weight.transpose(1, 0)
        (output, *kept), carry = self._run(formulas, reads, initial, initial[0], matrix, self.options.reverse)
        return output, xp.stack(carry), *((xp.concatenate(kept[:terms], 2), xp.stack(kept[terms:])) if kept else ())

    def backward(
        self, formulas: Formulas, g: Any, g_final: Any, terms: Any, before: Any, weight: Any
    ) -> tuple[Any, ...]:
        xp, (depth, units) = self.xp, weight.shape
        reads = [g, *split(terms, units), *(before[at] for at in range(before.shape[0]))]
        nothing = xp.zeros_like(terms[:, 0, :depth])
        slopes, carry = self._run(formulas, reads, g_final, nothing, weight, not self.options.reverse)
        return xp.concatenate(slopes, 2), xp.stack([xp.zeros_like(g[:, 0]) + each for each in carry])


def split(x: Any, width: int) -> list[Any]:
    return [x[..., at : at + width] for at in range(0, x.shape[-1], width)]


def _summed_in_order(rows: Array, matrix: Array) -> Array:
    """Their product. NumPy adds along a first axis in turn."""
    return np.add.reduce(np.multiply(rows.T[:, :, None], matrix[:, None], order="C"), 0, initial=0)


def _on_arrays(call: Call[Options]) -> Unrolled:
    xp = call.xp
    return Unrolled(xp, cache(lambda each: evaluator(xp, each.roots, len(each.variables))), Options(*call.params))


def _in_runs(builder: Builder, view: View, units: int) -> list[View]:
    return parts(view if view.strides[-1] == 1 else builder.dense(view), units)


class _OverTime(Primitive[Options]):
    weight_position: int
    patience = 32

    def usual_formulas(self, call: Call[Options]) -> Formulas:
        raise NotImplementedError

    def formulas(self, call: Call[Options]) -> Formulas:
        return (self.is_exact and self.usual_formulas(call).exact) or self.usual_formulas(call)

    def twin(self, call: Call[Options]) -> Call | None:
        (batch, _, _), weight = call.inputs[0].shape, call.inputs[self.weight_position].shape
        # Of a single column NumPy would add the terms in pairs.
        if batch * weight[1] == 1 or self.usual_formulas(call).exact is None:
            return None
        twin = copy(self)
        twin.is_exact = True
        return Call(twin, call.inputs, call.params, call.output)

    def size(self, call: Call[Options]) -> int:
        """The terms of all its products, and what its calls of NumPy are worth."""
        (batch, steps, _), weight = call.inputs[0].shape, call.inputs[self.weight_position].shape
        return steps * (40 * A_CALL + batch * prod(weight))

    def generates(self, call: Call[Options]) -> bool:
        return all(all(spec.shape) for spec in call.inputs)

    def work(self, call: Call[Options]) -> int:
        # Each step of the array kernel takes some thirty calls, however few its elements.
        (batch, steps, _), weight = call.inputs[0].shape, call.inputs[self.weight_position].shape
        return steps * (12 * A_CALL + batch * (8 * weight[0] + prod(weight) // 32))


def _results(from_input: Spec, weight: Spec, bias: Spec, initial: Spec, *params: Any) -> tuple[Spec, ...]:
    lead, (carried, _, units) = from_input.shape[:2], initial.shape
    kept = [(*lead, *bias.shape), (carried, *lead, units)] if Options(*params).keeps else []
    return tuple([Spec(shape, from_input.dtype) for shape in ((*lead, units), initial.shape, *kept)])


class RecurrenceKernels(_OverTime):
    """Its gradient is in `core/ops/rnn.py`.

    It takes the input's shares (B, T, gates · H), the weight (gates · H, H), the terms' biases and the initial state
    (carried, B, H). It gives the output (B, T, H) and the final state, and perhaps every step's terms and state.
    """

    weight_position, rows = 1, Rows((0, None, None, 1), (0, 1, 0, 1))

    def __init__(self) -> None:
        super().__init__("recurrence", _results)

    def usual_formulas(self, call: Call[Options]) -> Formulas:
        cell, _, keeps = call.params
        return forwards(CELLS[cell], call.output.dtype, keeps)

    def kernel(self, call: Call[Options]) -> ArrayFunction:
        return partial(_on_arrays(call).forward, self.formulas(call))

    def lower_all(self, call: Call[Options], builder: Builder, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        (from_input, weight, bias, initial), (output, final, *kept) = inputs, outputs
        units, reverse = weight.shape[1], Options(*call.params).reverse
        biases = [each.broadcast(output.shape) for each in _in_runs(builder, bias, units)]
        reads = _in_runs(builder, from_input, units) + biases
        writes = [output, *(parts(kept[0], units) + members(kept[1]) if kept else ())]
        hidden, matrix = members(initial)[0], weight.transposed()
        recur(builder, Recurrence(self.formulas(call), reads, writes, initial, final, hidden, matrix, reverse))


class RecurrenceGradient(_OverTime):
    """It takes the gradients of the output and of the final state, what was kept, and the weight.

    It gives the terms' gradients, and what `cells.backwards` carries out of the first step.
    """

    weight_position, rows = 4, Rows((0, 1, 0, 1, None), (0, 1))

    def usual_formulas(self, call: Call[Options]) -> Formulas:
        return backwards(CELLS[call.params[0]], call.output.dtype)

    def kernel(self, call: Call[Options]) -> Callable[..., Array]:
        return partial(_on_arrays(call).backward, self.formulas(call))

    def lower_all(self, call: Call[Options], builder: Builder, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        (g, g_final, terms, before, weight), (slopes, carried) = inputs, outputs
        (depth, units), reverse = weight.shape, not Options(*call.params).reverse
        reads = [part for view in (g, terms, *members(before)) for part in _in_runs(builder, view, units)]
        nothing, writes = builder.number(0, g.dtype).broadcast((g.shape[0], depth)), parts(slopes, units)
        recur(builder, Recurrence(self.formulas(call), reads, writes, g_final, carried, nothing, weight, reverse))
