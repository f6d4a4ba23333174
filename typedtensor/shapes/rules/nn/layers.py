"""Layers that work on the last axis or on sequences.

A constructor's rule checks its arguments and returns the layer's type arguments. The rule of
`__call__` gets that record back: from the layer at run time, and from the layer's type in mypy.
"""

from typing import Any, TypeAlias

from typedtensor.shapes import checks
from typedtensor.shapes.dims import (
    UNKNOWN,
    Dims,
    Symbolic,
    better_known,
    divide_exactly,
    is_literal,
    provably_less,
    show,
)
from typedtensor.shapes.dtypes import Complex, ElementType, Inexact, Integer, bool_, f32
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules import elementwise, layout, reductions
from typedtensor.shapes.rules.addressing import indexing, sparse
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait
from typedtensor.shapes.type_arguments import Along, Dense, MultiHead, Normalization, Recurrence, Span
from typedtensor.shapes.varying import bare

TypeArguments: TypeAlias = tuple[Any, ...]


def weight_dtype(op: str, dtype: Any) -> ElementType:
    checked = checks.element_type(op, dtype)
    if checks.is_kind(checked, Integer, bool_, Complex):
        raise DTypeError(f"{op}: weights must be f16, bf16, f32 or f64, got {checked}")
    return checked


def input_dtype(op: str, x: Spec, dtype: ElementType) -> ElementType:
    checks.require_tensors(op, x)
    if x.dtype != dtype:
        raise DTypeError(f"{op}: dtypes differ: the layer is {dtype} and its input {x.dtype}; use astype")
    checks.require_floating(op, x.dtype)
    known: ElementType = better_known(dtype, x.dtype)
    return known


def _with_width(op: str, x: Spec, width: int, dtype: ElementType, new_width: int) -> Spec:
    dtype = input_dtype(op, x, dtype)
    if len(x.shape) == 0 or x.shape[-1] != width:
        raise ShapeError(f"{op}: the last dimension of the input {show(x.shape)} must be {width}")
    return Spec((*x.shape[:-1], new_width), dtype)


@rule("nn.Linear")
def linear_layer(
    op: str, in_features: int, out_features: int, bias: bool = True, dtype: Any = f32, device: object = None
) -> Dense:
    widths = checks.size(op, "in_features", in_features), checks.size(op, "out_features", out_features)
    return Dense(*widths, weight_dtype(op, dtype))


@rule("nn.Linear.__call__", traits=Trait.KEEPS_ALL_BUT_LAST)
def linear(op: str, layer: Dense, x: Spec) -> Spec:
    return _with_width(op, x, layer.In, layer.E, layer.Out)


@rule("nn.SparseLinear")
def sparse_linear_layer(
    op: str,
    in_features: int,
    out_features: int,
    activation: str | None = None,
    bias: bool = True,
    dtype: Any = f32,
    device: object = None,
) -> Dense:
    sparse.require_activation(op, activation)
    return linear_layer(op, in_features, out_features, bias, dtype)


@rule("nn.SparseLinear.__call__")
def sparse_linear(op: str, layer: Dense, x: Spec) -> Spec:
    return linear(op, layer, x)


@rule("nn.Embedding")
def embedding_layer(
    op: str, count: int, width: int, padding_idx: int | None = None, dtype: Any = f32, device: object = None
) -> Dense:
    count = checks.size(op, "count", count)
    if padding_idx is not None and provably_less(count - 1, checks.size(op, "padding_idx", padding_idx, -count)):
        raise ShapeError(f"{op}: padding_idx {padding_idx} is not one of the {count} rows")
    return Dense(count, checks.size(op, "width", width), weight_dtype(op, dtype))


@rule("nn.Embedding.__call__")
def embedding(op: str, layer: Dense, index: Spec) -> Spec:
    return indexing.lookup(op, Spec((layer.In, layer.Out), layer.E), index)


@rule("nn.LayerNorm")
def layer_norm_layer(
    op: str,
    width: int,
    eps: float = 1e-5,
    elementwise_affine: bool = True,
    bias: bool = True,
    dtype: Any = f32,
    device: object = None,
) -> Normalization:
    return Normalization(checks.size(op, "width", width, least=1), weight_dtype(op, dtype))


@rule("nn.RMSNorm")
def rms_norm_layer(
    op: str,
    width: int,
    eps: float | None = None,
    elementwise_affine: bool = True,
    dtype: Any = f32,
    device: object = None,
) -> Normalization:
    return layer_norm_layer(op, width, dtype=dtype)


@rule("nn.LayerNorm.__call__", "nn.RMSNorm.__call__", traits=Trait.KEEPS_AXES | Trait.NORMALIZES)
def row_norm(op: str, layer: Normalization, x: Spec) -> Spec:
    result = _with_width(op, x, layer.Width, layer.E, layer.Width)
    return Spec(tuple(map(better_known, result.shape, x.shape)), result.dtype)


@rule("nn.layer_norm", traits=Trait.KEEPS_AXES | Trait.NORMALIZES)
def row_norm_with(op: str, x: Spec, weight: Spec | None = None, bias: Spec | None = None, eps: float = 1e-5) -> Spec:
    given = [each for each in (weight, bias) if each is not None and not isinstance(each, Symbolic)]
    checks.require_tensors(op, x, *given)
    checks.require_floating(op, x.dtype)
    if len(x.shape) == 0:
        raise ShapeError(f"{op}: needs a last axis, got ()")
    for each in given:
        checks.require_rank(op, each, 1, role="weight or bias")
        _with_width(op, x, each.shape[0], each.dtype, each.shape[0])
    return Spec(x.shape, x.dtype)


def _calls(names: str) -> list[str]:
    return [f"nn.{name}.__call__" for name in names.split()]


@rule(*_calls("ReLU CReLU SCReLU SqrReLU"), traits=Trait.ELEMENTWISE)
def numeric_activation(op: str, layer: TypeArguments, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    return elementwise.numeric(op, x)


@rule(
    *_calls("LeakyReLU ELU GELU SiLU Sigmoid Tanh Softplus ReLU6 Hardsigmoid Hardswish Mish Dropout Dropout2d"),
    traits=Trait.ELEMENTWISE,
)
def floating_activation(op: str, layer: TypeArguments, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    return elementwise.floating(op, x)


@rule("nn.Softmax", "nn.LogSoftmax")
def softmax_layer(op: str, axis: int = -1) -> Along:
    return Along(checks.axis_setting(op, "the axis", axis))


@rule(*_calls("Softmax LogSoftmax"), traits=Trait.KEEPS_AXES | Trait.MIXES_ALONG_AXIS | Trait.NORMALIZES)
def softmax(op: str, layer: Along, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    return reductions.softmax(op, x, layer.Axis)


@rule("nn.Flatten")
def flatten_layer(op: str, start: int = 1, end: int = -1) -> Span:
    return Span(checks.axis_setting(op, "start", start), checks.axis_setting(op, "end", end))


@rule("nn.Flatten.__call__", traits=Trait.KEEPS_FIRST)
def flatten(op: str, layer: Span, x: Spec) -> Spec:
    checks.require_tensors(op, x)
    return layout.flatten(op, x, layer.Start, layer.End)


def _require_attention_mask(op: str, mask: Spec | None, scores: Spec) -> None:
    if mask is None or isinstance(mask, Symbolic):
        return
    checks.require_tensors(op, mask)
    if checks.is_kind(mask.dtype, Integer):
        raise DTypeError(f"{op}: the mask must be bool_, or {scores.dtype} to be added to the scores, got {mask.dtype}")
    if checks.is_kind(mask.dtype, Inexact):
        checks.common_dtype(op, scores.dtype, mask.dtype)
    elementwise.stretch(op, mask.shape, scores.shape)


def _shared_heads(given: str, q: Spec, k: Spec) -> Dims:
    """The leading dims that k and v must have when each of their heads serves a group of q's."""
    if min(len(q.shape), len(k.shape)) < 3:
        raise ShapeError(f"{given} must have rank 3 or more to be grouped, with the heads at axis -3")
    heads, shared = q.shape[-3], k.shape[-3]
    if not isinstance(heads, Symbolic) and not isinstance(shared, Symbolic) and (heads or shared):
        divide_exactly(heads, shared, f"{given}: {heads} query heads do not divide among {shared} heads of k and v")
    return (*q.shape[:-3], shared)


def _require_offset(op: str, q: Spec, k: Spec, causal: bool, offset: Any) -> None:
    queries, keys = (x.shape[-2] if isinstance(x.shape[-2], Symbolic) else bare(x.shape[-2]) for x in (q, k))
    if causal is True and offset is None and queries != keys:
        raise ShapeError(
            f"{op}: causal=True with {queries} queries and {keys} keys needs offset=, the key that the first query "
            "is at: 0 if both start together, or the number of keys that a cache held before"
        )
    if isinstance(offset, Spec):
        checks.require_integer(op, offset.dtype, "offset")
        checks.require_rank(op, offset, 0, role="offset")
    elif offset is not None:
        checks.size(op, "the offset", offset)


@rule("nn.attention", traits=Trait.KEEPS_ALL_BUT_LAST | Trait.MIXES_SEQUENCE | Trait.STRETCHES)
def attention(
    op: str,
    q: Spec,
    k: Spec,
    v: Spec,
    mask: Spec | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    offset: Any = None,
    grouped: bool = False,
) -> Spec:
    checks.require_tensors(op, q, k, v)
    dtype = checks.common_dtype(op, q.dtype, k.dtype, v.dtype)
    checks.require_floating(op, dtype)
    given = f"{op}: q {show(q.shape)}, k {show(k.shape)} and v {show(v.shape)}"
    if min(len(q.shape), len(k.shape), len(v.shape)) < 2:
        raise ShapeError(f"{given} must have rank 2 or more")
    # A flag that mypy cannot read is given the benefit of the doubt.
    is_grouped = len(q.shape) > 2 if isinstance(grouped, Symbolic) else checks.flag(op, "grouped", grouped)
    if not (_shared_heads(given, q, k) if is_grouped else q.shape[:-2]) == k.shape[:-2] == v.shape[:-2]:
        but = "q's heads" if is_grouped else "fewer heads of k and v with grouped=True"
        hint = f", except for {but}" if len(q.shape) > 2 else ""
        raise ShapeError(f"{given}: the dimensions before the last two must be the same{hint}")
    if q.shape[-1] != k.shape[-1]:
        raise ShapeError(f"{given}: q and k must have the same width, not {q.shape[-1]} and {k.shape[-1]}")
    if k.shape[-2] != v.shape[-2]:
        raise ShapeError(f"{given}: k and v must have the same length, not {k.shape[-2]} and {v.shape[-2]}")
    _require_attention_mask(op, mask, Spec((*q.shape[:-1], k.shape[-2]), dtype))
    _require_offset(op, q, k, causal, offset)
    return Spec((*q.shape[:-1], v.shape[-1]), dtype)


@rule("nn.MultiHeadAttention")
def multi_head_layer(
    op: str, width: int, heads: int, dropout: float = 0.0, bias: bool = True, dtype: Any = f32, device: object = None
) -> MultiHead:
    width, heads = checks.size(op, "width", width, least=1), checks.size(op, "heads", heads, least=1)
    divide_exactly(width, heads, f"{op}: width {width} does not divide into {heads} heads")
    return MultiHead(width, heads, weight_dtype(op, dtype))


@rule("nn.MultiHeadAttention.__call__", traits=Trait.KEEPS_ALL_BUT_LAST | Trait.MIXES_SEQUENCE | Trait.STRETCHES)
def multi_head(
    op: str,
    layer: MultiHead,
    query: Spec,
    key: Spec | None = None,
    value: Spec | None = None,
    mask: Spec | None = None,
    causal: bool = False,
    offset: Any = None,
) -> Spec:
    width, heads, dtype = layer.Width, layer.Heads, layer.E
    key = query if key is None else key
    q, k, v = (_with_width(op, x, width, dtype, width) for x in (query, key, key if value is None else value))
    result = attention(op, q, k, v, causal=causal, offset=offset)
    _require_attention_mask(op, mask, Spec((*q.shape[:-2], heads, q.shape[-2], k.shape[-2]), result.dtype))
    return Spec((*result.shape[:-1], better_known(width, query.shape[-1])), result.dtype)


@rule("nn.LSTM", "nn.GRU")
def recurrent_layer(
    op: str,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bias: bool = True,
    dropout: float = 0.0,
    bidirectional: bool = False,
    dtype: Any = f32,
    device: object = None,
) -> Recurrence:
    return Recurrence(
        checks.size(op, "input_size", input_size),
        checks.size(op, "hidden_size", hidden_size, least=1),
        checks.size(op, "num_layers", num_layers, least=1),
        UNKNOWN if isinstance(bidirectional, Symbolic) else 2 if bidirectional else 1,
        weight_dtype(op, dtype),
    )


def _recurrence(op: str, layer: Recurrence, x: Spec, states: Any) -> tuple[Spec, Spec]:
    output = _with_width(op, x, layer.In, layer.E, layer.Directions * layer.Width)
    if len(x.shape) != 3 or is_literal(x.shape[1], 0):
        raise ShapeError(f"{op}: the input must be (batch, time, features) with at least one step, got {show(x.shape)}")
    shape: Dims = (layer.Layers * layer.Directions, x.shape[0], layer.Width)
    return output, _state(op, x, Spec(shape, output.dtype), states)


def _state(op: str, x: Spec, wanted: Spec, states: Any) -> Spec:
    for state in states:
        if not isinstance(state, Symbolic):
            input_dtype(op, state, wanted.dtype)
            if state.shape != wanted.shape:
                raise ShapeError(
                    f"{op}: input {show(x.shape)} needs a state of {show(wanted.shape)}, got {show(state.shape)}"
                )
    return wanted


def _pair(op: str, state: Any) -> Any:
    if state is None or isinstance(state, Symbolic):
        return ()
    if not isinstance(state, tuple) or len(state) != 2:
        raise DTypeError(f"{op}: the state must be a pair (hidden, cell)")
    return state


@rule("nn.GRU.__call__", traits=Trait.MIXES_SEQUENCE)
def gru(op: str, layer: Recurrence, x: Spec, state: Spec | None = None) -> tuple[Spec, Spec]:
    return _recurrence(op, layer, x, () if state is None else (state,))


@rule("nn.LSTM.__call__", traits=Trait.MIXES_SEQUENCE)
def lstm(op: str, layer: Recurrence, x: Spec, state: Any = None) -> tuple[Spec, tuple[Spec, Spec]]:
    output, final = _recurrence(op, layer, x, _pair(op, state))
    return output, (final, final)


@rule("nn.LSTMCell", "nn.GRUCell")
def cell_layer(
    op: str, input_size: int, hidden_size: int, bias: bool = True, dtype: Any = f32, device: object = None
) -> Dense:
    layer = recurrent_layer(op, input_size, hidden_size, dtype=dtype)
    return Dense(layer.In, layer.Width, layer.E)


@rule("nn.GRUCell.__call__", traits=Trait.KEEPS_ALL_BUT_LAST)
def gru_cell(op: str, layer: Dense, x: Spec, state: Spec | None = None) -> Spec:
    return _state(op, x, linear(op, layer, x), () if state is None else (state,))


@rule("nn.LSTMCell.__call__", traits=Trait.KEEPS_ALL_BUT_LAST)
def lstm_cell(op: str, layer: Dense, x: Spec, state: Any = None) -> tuple[Spec, Spec]:
    states = _pair(op, state)
    hidden = _state(op, x, linear(op, layer, x), states)
    return hidden, hidden
