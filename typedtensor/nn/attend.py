"""Scaled dot-product attention."""

from math import sqrt
from typing import Any, Generic

from typing_extensions import TypeVar

from typedtensor.core.dispatch import run_rule
from typedtensor.core.ops import layers
from typedtensor.core.ops.attention import attend
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.arguments import finite, flag, probability
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, E, F, Layer, S, Width, constant, uniform
from typedtensor.nn.linear import Linear
from typedtensor.primitives.layers.attention import Options
from typedtensor.shapes.aliases import Dim, Rank0, Rank1, Rank2

Heads = TypeVar("Heads", bound=Dim, default=Any)


def _diagonal(op: str, causal: bool, offset: int | AnyTensor | None) -> int | AnyTensor | None:
    if flag(op, "causal", causal):
        return offset if isinstance(offset, Tensor) else int(offset or 0)
    if offset is not None:
        raise ValueError(f"{op}: an offset needs causal=True, since it says which keys are causally hidden")
    return None


def attention(
    q: Tensor[Any, F],
    k: Tensor[Any, F],
    v: Tensor[Any, F],
    mask: Tensor[Any, Any] | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    dropout: float = 0.0,
    offset: int | Tensor[Rank0, Any] | None = None,
    grouped: bool = False,
) -> Tensor[Any, F]:
    """softmax(q kᵀ · scale) v, from (..., Q, D), (..., K, D) and (..., K, V) to (..., Q, V), in linear memory.

    `scale` is 1/√D unless given. The mask broadcasts to (..., Q, K): a `bool_` one is true where a query
    may look, and a floating one is added to the scores. A query that may look nowhere gives zeros. What is hidden,
    by false, by -inf or by `causal`, has no effect on the result or on any gradient, even if it is NaN.

    With `causal`, query i sees keys 0 to `offset` + i, and those past the last query's are never read. So k and v
    can be a cache with room to spare. `offset` may be left out, for 0, only if Q is K. `tt.jit` reads one that is a
    tensor afresh at each call.
    With `grouped`, k and v have fewer heads at axis -3, and each serves a run of q's.
    `dropout` is the probability of dropping each weight; pass 0 outside training.

    >>> q, v = tt.zeros((3, 4)), tt.tensor([[2.0], [4.0], [6.0]])
    >>> tt.nn.attention(q, q, v, causal=True).tolist()
    [[2.0], [3.0], [4.0]]
    >>> tt.nn.attention(q[:1], q, v, causal=True, offset=1).tolist()
    [[3.0]]
    """
    run_rule("nn.attention", q, k, v, mask, causal, scale, dropout, offset, grouped)
    scale = None if scale is None else finite("attention", "scale", scale)
    options = Options(scale, probability("attention", "dropout", dropout))
    return attend(q, k, v, mask, _diagonal("attention", causal, offset), options)


class MultiHeadAttention(Layer, Generic[Width, Heads, E]):
    """Attention in `heads` parts, with its projections, over (..., time, width).

    `key` is the query and `value` the key unless given. `causal`, `offset` and the mask are as for `attention`,
    against (..., heads, query time, key time). The weights have the names of `torch.nn.MultiheadAttention`.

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
            self.out_proj._configure(width, width, True, dtype=dtype)  # The bias starts at zero, and draws no numbers.
            self.out_proj.bias = constant((width,), 0, dtype, device)

    def _project(self, query: AnyTensor, key: AnyTensor, value: AnyTensor) -> Any:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if query is key is value:
            return layers.linear(query, weight, bias).split(3, -1)
        biases: Any = (None,) * 3 if bias is NO_WEIGHT else bias.split(3, 0)
        return map(layers.linear, (query, key, value), weight.split(3, 0), biases)

    def __call__(
        self,
        query: Tensor[S, E],
        key: Tensor[Any, E] | None = None,
        value: Tensor[Any, E] | None = None,
        mask: Tensor[Any, Any] | None = None,
        causal: bool = False,
        *,
        offset: int | Tensor[Rank0, Any] | None = None,
    ) -> Tensor[S, E]:
        shape = self._check(query, key, value, mask, causal, offset).shape
        key = query if key is None else key
        q, k, v = (
            x.reshape((*x.shape[:-1], self.heads, self.width // self.heads)).transpose(-3, -2)
            for x in self._project(query, key, key if value is None else value)
        )
        offset = _diagonal("MultiHeadAttention", causal, offset)
        mixed = attend(q, k, v, mask, offset, Options(None, self.dropout if self.training else 0.0))
        result: Tensor[S, E] = self.out_proj(mixed.transpose(-3, -2).flatten(-2))._named(shape)
        return result
