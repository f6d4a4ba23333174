"""Scaled dot-product attention."""

from math import inf, sqrt
from typing import Any, Generic

from typing_extensions import TypeVar

from typedtensor.core import layer_ops
from typedtensor.core.dispatch import check
from typedtensor.core.functions import gemm, where
from typedtensor.core.makers import arange
from typedtensor.core.state_dicts import AnyTensor
from typedtensor.core.tensor import Tensor
from typedtensor.core.variables import DTypeLike
from typedtensor.nn.arguments import finite, flag, probability
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, E, F, Layer, S, Width, constant, uniform
from typedtensor.nn.linear import Linear
from typedtensor.shapes.aliases import Dim, Rank1, Rank2
from typedtensor.shapes.dtypes import bool_, i32

Heads = TypeVar("Heads", bound=Dim, default=Any)


def _attention_weights(
    op: str, q: AnyTensor, k: AnyTensor, mask: AnyTensor | None, causal: bool, scale: float | None = None
) -> Any:
    scale = 1 / sqrt(q.shape[-1] or 1) if scale is None else finite(op, "scale", scale)
    scores = gemm(q, k, transpose_b=True) * scale
    if mask is not None:
        scores = where(mask, scores, -inf) if mask.dtype == bool_ else scores + mask
    if flag(op, "causal", causal):
        queries, keys = (arange(x.shape[-2], i32, device=q.device) for x in (q, k))
        scores = where(keys.unsqueeze(0) <= queries.unsqueeze(1), scores, -inf)
    return scores.softmax(-1)


def attention(
    q: Tensor[Any, F],
    k: Tensor[Any, F],
    v: Tensor[Any, F],
    mask: Tensor[Any, Any] | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor[Any, F]:
    """softmax(q kᵀ · scale) v, from (..., Q, D), (..., K, D) and (..., K, V) to (..., Q, V).

    `scale` is 1/√D unless given. The mask broadcasts to (..., Q, K): a `bool_` one is true where a query
    may look, and a floating one is added to the scores. With `causal`, query i sees keys 0 to i.
    A query that may look nowhere gives zeros.

    >>> q = tt.zeros((3, 4))
    >>> tt.nn.attention(q, q, tt.tensor([[2.0], [4.0], [6.0]]), causal=True).tolist()
    [[2.0], [3.0], [4.0]]
    """
    check("nn.attention", q, k, v, mask)
    result: Tensor[Any, F] = _attention_weights("attention", q, k, mask, causal, scale) @ v
    return result


class MultiHeadAttention(Layer, Generic[Width, Heads, E]):
    """Attention in `heads` parts, with its projections, over (..., time, width).

    `key` is the query and `value` the key unless given. The mask is as for `attention`, against
    (..., heads, query time, key time). The weights have the names of `torch.nn.MultiheadAttention`.

    >>> tt.nn.MultiHeadAttention(8, 2)(tt.zeros((3, 5, 8)), causal=True).shape
    (3, 5, 8)
    """

    in_proj_weight: Tensor[Rank2[Any, Width], E]
    in_proj_bias: Tensor[Rank1[Any], E]
    out_proj: Linear[Width, Width, E]

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        self.dropout = probability("MultiHeadAttention", "dropout", dropout)
        sizes = self._configure(width, heads, dropout, bias, dtype=dtype)
        self.width, self.heads = sizes.Width, sizes.Heads
        self.in_proj_weight = uniform((3 * width, width), sqrt(6 / (4 * width)), dtype, device)
        self.in_proj_bias = constant((3 * width,), 0, dtype, device) if bias else NO_WEIGHT
        self.out_proj = Linear(width, width, bias=False, dtype=dtype, device=device)
        if bias:
            self.out_proj.bias = constant((width,), 0, dtype, device)

    def _project(self, query: AnyTensor, key: AnyTensor, value: AnyTensor) -> Any:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if query is key is value:
            return layer_ops.linear(query, weight, bias).split(3, -1)
        biases: Any = (None,) * 3 if bias is NO_WEIGHT else bias.split(3, 0)
        return map(layer_ops.linear, (query, key, value), weight.split(3, 0), biases)

    def __call__(
        self,
        query: Tensor[S, E],
        key: Tensor[Any, E] | None = None,
        value: Tensor[Any, E] | None = None,
        mask: Tensor[Any, Any] | None = None,
        causal: bool = False,
    ) -> Tensor[S, E]:
        self._check(query, key, value, mask)
        key = query if key is None else key
        q, k, v = (
            x.reshape((*x.shape[:-1], self.heads, self.width // self.heads)).transpose(-3, -2)
            for x in self._project(query, key, key if value is None else value)
        )
        weights = _attention_weights("MultiHeadAttention", q, k, mask, causal)
        if self.training and self.dropout:
            weights = layer_ops.dropout(weights, self.dropout)
        result: Tensor[S, E] = self.out_proj((weights @ v).transpose(-3, -2).flatten(-2))
        return result
