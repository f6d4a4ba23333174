"""Attention and its gradient, as primitives that never hold the scores.

Their operands are q, k, v, the offset of the causal diagonal, dropout's random key, and perhaps a mask. The gradient
takes the forward pass's two results and the output's gradient before those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from typedtensor.codegen.kernels.attention import heads, single, staged, tiled
from typedtensor.expr.evaluate import evaluator
from typedtensor.expr.nodes import variable
from typedtensor.primitives import random
from typedtensor.primitives.base import ArrayFunction, Batch, Call, Primitive, TensorLike
from typedtensor.runtime.array_kernels.attention import Attending
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dtypes import ElementType, i64
from typedtensor.shapes.spec import Operand, Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

EVERY_KEY = 2**60  # The offset at which nothing is causally hidden.
MASK = 5  # Its position among the operands.


class Options(NamedTuple):
    scale: float | None
    dropout: float
    diagonal: heads.Diagonal = None

    def scale_for(self, width: int) -> float:
        return 1 / math.sqrt(width or 1) if self.scale is None else self.scale

    @property
    def boost(self) -> float:
        """What the weights that dropout keeps are multiplied by."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


@cache
def _dropout_on_arrays(xp: Any, dtype: ElementType) -> ArrayFunction:
    inputs = [variable(at, kind) for at, kind in enumerate([dtype] * 3 + [i64] * 3)]
    return evaluator(xp, [random.dropout(*inputs)], len(inputs))


def _attending(call: Call[Options], q: Array, k: Array, v: Array, offset: Array, key: Array, *mask: Array) -> Attending:
    options, real = Options(*call.params), call.inputs[0].dtype.working

    def dropout(weights: Array, rows: Array, columns: Array) -> Array:
        numbers = map(NUMPY_DTYPES[real].type, (options.dropout, options.boost))
        return _dropout_on_arrays(call.xp, real)(weights, *numbers, NUMPY_DTYPES[i64].type(int(key)), rows, columns)[0]

    scale, diagonal = options.scale_for(q.shape[-1]), max(int(offset), 0)
    return Attending(call.xp, (q, k, v), diagonal, next(iter(mask), None), scale, dropout if options.dropout else None)


def _problem(call: Call[Options], q: View, k: View, v: View, offset: View, key: View, *mask: View) -> heads.Problem:
    options = Options(*call.params)
    dropout = heads.Dropout(random.dropout, options.dropout, options.boost) if options.dropout else None
    scale = options.scale_for(q.shape[-1])
    return heads.Problem(q, k, v, offset, options.diagonal, key, next(iter(mask), None), scale, dropout)


class _Blockwise(Primitive[Options]):
    first_operand = 0  # The position of q.

    def number_dtype(self, position: int, operands: Sequence[Operand], output: Spec) -> ElementType:
        return i64

    def generates(self, call: Call[Options]) -> bool:
        return all(all(spec.shape) for spec in call.inputs)

    def work(self, call: Call[Options]) -> int:
        q, k, v = (spec.shape for spec in call.inputs[self.first_operand :][:3])
        # The array kernel makes several passes over the scores, besides its products.
        return math.prod(q[:-1]) * k[-2] * (4 + (k[-1] + v[-1]) // 32)

    def can_fill(self, call: Call[Options], output: View) -> bool:
        return self.generates(call) and output.strides[-1] == 1

    def batched(self, batch: Batch) -> TensorLike | None:
        offset, rank = self.first_operand + 3, len(batch.call.inputs[0].shape)
        if batch.is_mapped(offset) or Options(*batch.call.params).dropout:  # A draw depends on its place in the stack.
            return None
        masks = [batch.aligned(at, rank) for at in range(self.first_operand + MASK, len(batch.operands))]
        operands = *map(batch.spread, range(offset)), *batch.operands[offset : offset + 2], *masks
        return batch.apply(self, *operands, params=batch.call.params)


def _results(q: Spec, k: Spec, v: Spec, *_: object) -> tuple[Spec, Spec]:
    return Spec((*q.shape[:-1], v.shape[-1]), q.dtype), Spec((*q.shape[:-2], 2, q.shape[-2]), q.dtype.working)


class AttentionKernels(_Blockwise):
    """Gives the output and each query's statistics. Its gradient is in `core/attention.py`."""

    def __init__(self) -> None:
        super().__init__("attention", _results)

    def kernel(self, call: Call[Options]) -> ArrayFunction:
        return lambda *arrays: _attending(call, *arrays).forward()

    def lower_all(self, call: Call[Options], builder: Builder, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        problem = _problem(call, *inputs)
        if single.suits(builder.target, problem):
            single.forward(builder, problem, *outputs)
        elif builder.target.is_cpu:
            tiled.forward(builder, problem, *outputs)
        else:
            staged.forward(builder, problem, outputs[0])


class AttentionGradient(_Blockwise):
    first_operand = 3

    def kernel(self, call: Call[Options]) -> ArrayFunction:
        return lambda g, output, statistics, *arrays: _attending(call, *arrays).backward(g)

    def lower_all(self, call: Call[Options], builder: Builder, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        g, output, statistics, *operands = inputs
        problem = _problem(call, *operands)
        if builder.target.is_cpu:
            tiled.backward(builder, problem, (output, statistics), g, list(outputs))
        else:
            staged.backward(builder, problem, g, list(outputs))
