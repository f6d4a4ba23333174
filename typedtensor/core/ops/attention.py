"""Attention on tensors: the primitive, and the same sums composed of ops that can be differentiated again."""

from collections.abc import Collection, Sequence
from math import inf, prod
from typing import Any

from typedtensor.core.autograd.paths import gradients_through
from typedtensor.core.dispatch import apply, apply_several, no_grad
from typedtensor.core.ops.functions import gemm, where
from typedtensor.core.ops.makers import arange
from typedtensor.core.ops.random import draw, dropout_key
from typedtensor.core.tensor import AnyTensor
from typedtensor.primitives import random
from typedtensor.primitives.addressing.indexing import CHECK_RANGE
from typedtensor.primitives.base import OUTPUT, Call, RecordedCall, TensorLike
from typedtensor.primitives.layers.attention import EVERY_KEY, MASK, AttentionGradient, AttentionKernels, Options
from typedtensor.primitives.reductions import unbroadcast
from typedtensor.primitives.results import RESULT, results_of
from typedtensor.shapes.dtypes import bool_, i64


class Composed:
    """Attention with all its weights in memory. It takes the primitive's operands."""

    def __init__(self, options: Options, q: Any, k: Any, v: Any, offset: Any, key: Any, mask: Any = None) -> None:
        self._options, self._key, self._operands = options, key, (q, k, v, mask)
        self._scale = options.scale_for(q.shape[-1])
        queries, keys = (arange(x.shape[-2], device=q.device).unsqueeze(1) for x in (q, k))
        offset = offset if isinstance(offset, int) else offset.astype(i64).clamp(0, EVERY_KEY)
        self._real = q._spec.dtype.working
        (self._q, q_mark), (self._k, k_mark), (self._v, self._v_mark) = map(self._finite, (q, k, v))
        scores = self._pairs(self._q, q_mark, self._k, k_mark) * self._scale
        self._visible = keys.transpose(0, 1) - queries <= offset
        if mask is not None:
            self._visible = self._visible & (mask if mask.dtype == bool_ else mask != -inf).broadcast_to(scores.shape)
            scores = scores if mask.dtype == bool_ else scores + mask.astype(self._real)
        self._weights = self._seen(where(self._visible, scores, -inf).softmax(-1))

    def _finite(self, x: Any) -> tuple[Any, Any]:
        """`x` with zeros for what is not finite, which a weight of 0 would not hide, and a mark: NaN on those rows."""
        x = x.astype(self._real)
        return where(x.isfinite(), x, 0), (x.detach() * 0).sum(-1, keepdims=True)

    def _pairs(self, by_query: Any, query_mark: Any, by_key: Any, key_mark: Any) -> Any:
        """The product of each row of one operand with each row of the other, or NaN if either is marked."""
        products = gemm(self._by_key(by_query), by_key, transpose_b=True)
        return self._by_query(products + key_mark.transpose(-2, -1).broadcast_to(products.shape)) + query_mark

    def _seen(self, x: Any) -> Any:
        return where(self._visible, x, 0)

    def _by_key(self, x: Any) -> Any:
        """(..., query heads, Q, n) with the rows of each group of heads end to end."""
        stack = self._k.shape[:-2]
        return x.reshape((*stack, prod(x.shape[:-1]) // (prod(stack) or 1), x.shape[-1]))

    def _by_query(self, x: Any) -> Any:
        return x.reshape((*self._q.shape[:-1], x.shape[-1]))

    def _dropped(self, x: Any) -> Any:
        dropout, boost = self._options.dropout, self._options.boost
        return draw("dropout", random.dropout, x.shape, x.device, x, dropout, boost, key=self._key) if dropout else x

    def gradients(self, g: Any) -> list[Any]:
        """One for each operand of the primitive."""
        q, _, _, mask = self._operands
        g, g_mark = self._finite(g)
        slopes = self._seen(self._dropped(self._pairs(g, g_mark, self._v, self._v_mark)) * self._weights)
        slopes = self._seen(slopes - self._weights * slopes.sum(-1, keepdims=True))
        to_q = self._by_query(self._by_key(slopes) @ self._k) * self._scale
        to_k = gemm(self._by_key(slopes), self._by_key(self._q), transpose_a=True) * self._scale
        to_v = gemm(self._by_key(self._seen(self._dropped(self._weights) + g_mark)), self._by_key(g), transpose_a=True)
        to_mask: Any = None if mask is None or mask.dtype == bool_ else unbroadcast(apply, slopes, mask.shape)
        return [x if x is None else x.astype(q.dtype) for x in (to_q, to_k, to_v, None, None, to_mask)]


class _Attention(AttentionKernels):
    def needs(self, call: Call[Options], position: int) -> Collection[int]:
        return (*range(len(call.inputs)), OUTPUT)

    def shared_gradient(self, step: RecordedCall[Options], g: Any) -> Sequence[Any]:
        """The kernel gives the gradients of q, k and v. A mask's takes the composed form."""
        *operands, results = step.values
        if any(mask._node is not None for mask in operands[MASK:]):
            return Composed(Options(*step.call.params), *operands).gradients(g[0])
        with no_grad():  # They only save work: the gradient's own gradient finds them again from the operands.
            saved = results_of(apply, results)
        return apply_several(ATTENTION_GRADIENT, g[0], *saved, *operands, params=step.call.params)

    def gradient(self, step: RecordedCall[Options], position: int, g: Sequence[TensorLike]) -> TensorLike:
        return g[position]


class _AttentionGradient(AttentionGradient):
    def needs(self, call: Call[Options], position: int) -> Collection[int]:
        return range(len(call.inputs))

    def shared_gradient(self, step: RecordedCall[Options], g: Any) -> dict[int, Any]:
        def composed(g: Any, output: Any, statistics: Any, *operands: Any) -> list[Any]:
            return Composed(Options(*step.call.params), *operands).gradients(g)

        return gradients_through(composed, step.values[:-1], g)

    def gradient(self, step: RecordedCall[Options], position: int, g: dict[int, TensorLike]) -> TensorLike:
        return g[position]


ATTENTION = _Attention()
ATTENTION_GRADIENT = _AttentionGradient("attention_gradient", lambda g, output, statistics, q, k, v, *_: (q, k, v))


def attend(
    q: AnyTensor, k: AnyTensor, v: AnyTensor, mask: AnyTensor | None, offset: int | AnyTensor | None, options: Options
) -> AnyTensor:
    """Query i sees keys 0 to `offset` + i, or all of them if there is no offset."""
    if offset is not None:
        options = options._replace(diagonal="main" if isinstance(offset, int) and not offset else "offset")
    if offset is None or isinstance(offset, int):
        offset = EVERY_KEY if offset is None else min(offset, EVERY_KEY)
    else:
        apply(CHECK_RANGE, offset.astype(i64), params=("attention", 0, EVERY_KEY))
    key = dropout_key((*q.shape[:-1], k.shape[-2]), q.device) if options.dropout else 0
    results = apply(ATTENTION, q, k, v, offset, key, *([] if mask is None else [mask]), params=options)
    return apply(RESULT, results, params=(0,))
