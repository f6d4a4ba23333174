"""A recurrent cell over a sequence of tensors: the primitive, and its gradient."""

from collections.abc import Callable, Collection
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from typedtensor.codegen.kernels.rnn import Formulas
from typedtensor.core.autograd.backward import constant
from typedtensor.core.autograd.paths import gradients_through
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, apply_several, is_recording
from typedtensor.core.ops.functions import concat, gemm, stack
from typedtensor.core.ops.makers import zeros, zeros_like
from typedtensor.core.tensor import AnyTensor
from typedtensor.primitives.base import OUTPUT, Call, RecordedCall, TensorLike
from typedtensor.primitives.fusible.formulas import fixed_formula
from typedtensor.primitives.layers.cells import CELLS, forwards
from typedtensor.primitives.layers.rnn import Options, RecurrenceGradient, RecurrenceKernels, Unrolled, split
from typedtensor.primitives.results import RESULT, results_of

_TENSORS = SimpleNamespace(stack=stack, concatenate=concat, zeros_like=zeros_like)


@cache
def _on_tensors(formulas: Formulas) -> Callable[..., list[Any]]:
    ops = [fixed_formula("recurrence", root, formulas.variables) for root in formulas.roots]
    return lambda *values: [apply(op, *values) for op in ops]


class _Recurrence(RecurrenceKernels):
    def needs(self, call: Call[Options], position: int) -> Collection[int]:
        return (*range(len(call.inputs)), OUTPUT)

    def shared_gradient(self, step: RecordedCall[Options], g: Any) -> Any:
        """The terms' gradients, the state that each step began with, and what is carried out of the first.

        Only a second derivative reaches what was kept. It takes the loop in Python, which gives the operands' own.
        """
        *operands, results = step.values
        options, weight = Options(*step.call.params)._replace(keeps=True), operands[1]
        if any(each is not None for each in g[2:]):
            formulas = forwards(CELLS[options.cell], step.call.output.dtype, True)
            return gradients_through(partial(Unrolled(_TENSORS, _on_tensors, options).forward, formulas), operands, g)
        g_output, g_final = (
            constant(spec, 0) if x is None else x for x, spec in zip(g[:2], step.call.results, strict=False)
        )
        kept = results_of(apply, results)[2:] or apply_several(self, *operands, params=options)[2:]
        return kept[1], *apply_several(RECURRENCE_GRADIENT, g_output, g_final, *kept, weight, params=options)

    def gradient(self, step: RecordedCall[Options], position: int, g: Any) -> TensorLike | None:
        if isinstance(g, dict):
            return g.get(position)
        (before, slopes, carried), weight, options = g, step.values[1], Options(*step.call.params)
        (depth, units), (batch, steps, width) = weight.shape, slopes.shape
        found: AnyTensor
        if position == 0:
            summed = CELLS[options.cell].summed * units
            found = slopes if width == depth else concat([slopes[..., :summed], slopes[..., depth:]], 2)
        elif position == 1:
            tall = slopes.reshape((batch * steps, width))[:, :depth]
            found = gemm(tall, before[0].reshape((batch * steps, units)), transpose_a=True)
        elif position == 2:
            found = slopes.reshape((batch * steps, width)).sum(0)
        else:
            through_weights = slopes[:, -1 if options.reverse else 0, :depth] @ weight
            found = stack([carried[0] + through_weights, *(carried[at] for at in range(1, carried.shape[0]))])
        return found


class _RecurrenceGradient(RecurrenceGradient):
    def needs(self, call: Call[Options], position: int) -> Collection[int]:
        return range(len(call.inputs))

    def shared_gradient(self, step: RecordedCall[Options], g: Any) -> dict[int, Any]:
        unrolled = Unrolled(_TENSORS, _on_tensors, Options(*step.call.params))
        return gradients_through(partial(unrolled.backward, self.formulas(step.call)), step.values[:-1], g)

    def gradient(self, step: RecordedCall[Options], position: int, g: dict[int, TensorLike]) -> TensorLike:
        return g[position]


RECURRENCE = _Recurrence()
RECURRENCE_GRADIENT = _RecurrenceGradient("recurrence_gradient", lambda g, g_final, terms, *_: (terms, g_final))


@composite
def recur(
    cell: str, reverse: bool, from_input: Any, weight: Any, input_bias: Any, hidden_bias: Any, *state: Any
) -> tuple[AnyTensor, AnyTensor]:
    """The hidden state after every step, and the final state as (carried, B, H). Axes lose their names.

    `from_input` is the input's share of the gates, (B, T, gates · H). Both biases may be `None`, and the state
    left out. Narrow floats are worked in `f32`, and rounded only on the way out.
    """
    dtype, kind, device = from_input._spec.dtype, CELLS[cell], from_input.device

    def plain(x: Any) -> Any:
        x = x._named(x._spec.bare.shape)
        return x.astype(dtype.working) if dtype.is_narrow else x

    from_input, weight = plain(from_input), plain(weight)
    batch, units = from_input.shape[0], weight.shape[1]
    if input_bias is not None:
        bias = concat(kind.terms(*(split(plain(each), units) for each in (input_bias, hidden_bias))))
    else:
        bias = zeros((kind.term_count * units,), dtype.working, device=device)
    if not state:
        initial = zeros((kind.carried, batch, units), dtype.working, device=device)
    else:
        initial = stack(list(map(plain, state)))
    operands = from_input, weight, bias, initial
    keeps = is_recording() and any(x._node is not None for x in operands)
    results = apply(RECURRENCE, *operands, params=Options(cell, reverse, keeps))
    output, final = (apply(RESULT, results, params=(at,)) for at in range(2))
    return (output.astype(dtype), final.astype(dtype)) if dtype.is_narrow else (output, final)
