"""Attention and transformer layers: time first unless `batch_first`, and a mask is true where a query may not look."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import inf
from typing import Any

import typedtensor as tt
from typedtensor import nn
from typedtensor.core.tensor import AnyTensor

Mask = AnyTensor | None


def _added(mask: AnyTensor, like: AnyTensor) -> AnyTensor:
    """What a mask adds to the scores."""
    if mask.dtype == tt.bool_:
        return tt.zeros(mask.shape, like.dtype, like.device).masked_fill(mask, -inf)
    return mask.astype(like.dtype)


def _weights(layer: Any, query: AnyTensor, key: AnyTensor, mask: Mask) -> AnyTensor:
    q, k, _ = (x.reshape((*x.shape[:-1], layer.heads, -1)).transpose(-3, -2) for x in layer._project(query, key, key))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    weights: AnyTensor = (scores if mask is None else scores + mask).softmax(-1)
    return weights


def attend(
    layer: nn.MultiHeadAttention[Any, Any, Any],
    query: AnyTensor,
    key: AnyTensor,
    value: AnyTensor,
    key_padding_mask: Mask = None,
    need_weights: bool = True,
    attn_mask: Mask = None,
    average_attn_weights: bool = True,
    batch_first: bool = False,
) -> tuple[AnyTensor, Any]:
    """The result of PyTorch's `MultiheadAttention`, and its weights before any dropout."""
    swaps = query.ndim == 3 and not batch_first
    if swaps and query is key is value:
        query = key = value = query.transpose(0, 1)
    elif swaps:
        query, key, value = query.transpose(0, 1), key.transpose(0, 1), value.transpose(0, 1)
    mask = None if attn_mask is None else _added(attn_mask, query)
    if mask is not None and mask.ndim == query.ndim == 3:
        mask = mask.reshape((-1, layer.heads, *mask.shape[1:]))
    if key_padding_mask is not None:
        padding = _added(key_padding_mask, query)[..., None, None, :]
        mask = padding if mask is None else mask + padding
    mixed = layer(query, key, value, mask)
    weights = _weights(layer, query, key, mask) if need_weights else None
    if weights is not None and average_attn_weights:
        weights = weights.mean(-3)
    return mixed.transpose(0, 1) if swaps else mixed, weights


class _Block(nn.Module):
    _has_memory = False

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[..., Any] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        self.self_attn = nn.MultiHeadAttention(d_model, nhead, dropout, bias)
        if self._has_memory:
            self.multihead_attn = nn.MultiHeadAttention(d_model, nhead, dropout, bias)
        self.linear1 = nn.Linear(d_model, dim_feedforward, bias)
        self.linear2 = nn.Linear(dim_feedforward, d_model, bias)
        self.norm1 = nn.LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = nn.LayerNorm(d_model, layer_norm_eps, bias=bias)
        if self._has_memory:
            self.norm3 = nn.LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.dropout = nn.Dropout(dropout)
        self.activation: Any = (
            {"relu": nn.ReLU, "gelu": nn.GELU}[activation]() if isinstance(activation, str) else activation
        )
        self.batch_first, self.norm_first = batch_first, norm_first

    def _residual(self, x: AnyTensor, norm: Any, branch: Callable[[AnyTensor], AnyTensor]) -> Any:
        return x + self.dropout(branch(norm(x))) if self.norm_first else norm(x + self.dropout(branch(x)))

    def _attended(self, layer: Any, memory: AnyTensor | None, mask: Mask, padding: Mask, x: AnyTensor) -> AnyTensor:
        source = x if memory is None else memory
        return attend(layer, x, source, source, padding, False, mask, batch_first=self.batch_first)[0]

    def _fed_forward(self, x: AnyTensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    """Here and below, `is_causal` is only a hint about the mask, as it is in PyTorch."""

    def __call__(
        self, src: AnyTensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Any:
        x = self._residual(
            src, self.norm1, partial(self._attended, self.self_attn, None, src_mask, src_key_padding_mask)
        )
        return self._residual(x, self.norm2, self._fed_forward)


class TransformerDecoderLayer(_Block):
    _has_memory = True

    def __call__(
        self,
        tgt: AnyTensor,
        memory: AnyTensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool | None = None,
    ) -> Any:
        own = partial(self._attended, self.self_attn, None, tgt_mask, tgt_key_padding_mask)
        across = partial(self._attended, self.multihead_attn, memory, memory_mask, memory_key_padding_mask)
        x = self._residual(self._residual(tgt, self.norm1, own), self.norm2, across)
        return self._residual(x, self.norm3, self._fed_forward)


class _Stack(nn.Module):
    def __init__(self, layer: nn.Module, num_layers: int, norm: nn.Module | None = None) -> None:
        self.layers, self.num_layers, self.norm = [deepcopy(layer) for _ in range(num_layers)], num_layers, norm

    def _through(self, x: AnyTensor, *others: Any, **named: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *others, **named)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    def __call__(
        self, src: AnyTensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Any:
        return self._through(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask)


class TransformerDecoder(_Stack):
    def __call__(self, tgt: AnyTensor, *others: Any, **named: Any) -> Any:
        return self._through(tgt, *others, **named)


class Transformer(nn.Module):
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[..., Any] = "relu",
        *,
        batch_first: bool = False,
        norm_first: bool = False,
    ) -> None:
        given = d_model, nhead, dim_feedforward, dropout, activation, 1e-5, batch_first, norm_first
        self.encoder = TransformerEncoder(TransformerEncoderLayer(*given), num_encoder_layers, nn.LayerNorm(d_model))
        self.decoder = TransformerDecoder(TransformerDecoderLayer(*given), num_decoder_layers, nn.LayerNorm(d_model))
        self.d_model, self.nhead = d_model, nhead
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform(weight)

    def __call__(
        self,
        src: AnyTensor,
        tgt: AnyTensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask)
        return self.decoder(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: str = "cpu", dtype: Any = tt.f32) -> AnyTensor:
        mask: AnyTensor = tt.full((sz, sz), -inf, dtype, device).triu(1)
        return mask
