"""The ops behind the layers. Each layer runs its own rule first, so these check little."""

from typing import Any

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply
from typedtensor.core.methods.formulas import apply_formula
from typedtensor.core.ops.functions import gemm
from typedtensor.core.ops.makers import arange
from typedtensor.core.ops.random import draw, dropout_key
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives import random
from typedtensor.primitives.addressing.indexing import CHECK_RANGE, EMBEDDING
from typedtensor.primitives.fusible import rows
from typedtensor.primitives.layers.quantized import DECODE_ROWS
from typedtensor.primitives.layers.windows import CONVOLUTIONS, FEATURES, IMAGE, MAX_POOL
from typedtensor.primitives.products import STORED_PRODUCT
from typedtensor.runtime.quantized import Quantized
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i64
from typedtensor.shapes.rules.windows import Window


def linear(x: Tensor[Any, E], weight: Tensor[Any, E], bias: Tensor[Any, E] | None) -> Tensor[Any, E]:
    """`x @ weight.T + bias`, for a weight of (out, in)."""
    y = weight @ x if x.ndim == 1 else gemm(x, weight, transpose_b=True)
    return y if bias is None else y + bias


def stored_linear(
    x: Tensor[Any, E], weight: Tensor[Any, Any], bias: Tensor[Any, E] | None, *layout: Quantized
) -> Tensor[Any, E]:
    """`linear`, for a weight that is stored in a narrow dtype, or quantised with a `layout`."""
    rows = x.unsqueeze(0) if x.ndim == 1 else x
    params: Any = (False, True, *layout)
    y: Tensor[Any, E] = apply(STORED_PRODUCT, rows, weight, params=params)
    y = y.squeeze(0) if x.ndim == 1 else y
    return y if bias is None else y + bias


def embedding(table: Tensor[Any, E], index: Tensor[Any, Any]) -> Tensor[Any, E]:
    """The table's row for each element of an index of any rank."""
    return apply(EMBEDDING, table, index)


def quantized_embedding(table: Tensor[Any, Any], index: Tensor[Any, Any], layout: Quantized) -> Tensor[Any, Any]:
    return apply(DECODE_ROWS, table, index, params=(layout,))


def convolve(x: Tensor[Any, E], weight: Tensor[Any, E], window: Window, groups: int) -> Tensor[Any, E]:
    """(B, C, H, W) with filters (O, C / groups, *kernel) -> (B, O, *positions)."""
    shape = (x.shape[0], weight.shape[0], *window.positions("convolve", x.shape[2:]))
    return apply(CONVOLUTIONS[FEATURES], x, weight, params=(window, groups, shape))


def convolve_transposed(
    x: Tensor[Any, E], weight: Tensor[Any, E], window: Window, groups: int, image: Dims
) -> Tensor[Any, E]:
    """The transpose of convolving an image of (height, width) `image`: (B, O, *positions) -> (B, C, *image)."""
    shape = (x.shape[0], weight.shape[1] * groups, *image)
    return apply(CONVOLUTIONS[IMAGE], weight, x, params=(window, groups, shape))


def max_pool(x: Tensor[Any, E], window: Window) -> Tensor[Any, E]:
    return apply(MAX_POOL, x, params=(window,))


def _normalised(
    op: str, function: Any, x: Tensor[S, E], eps: float, *affine: TensorBase[Any, E] | None
) -> Tensor[S, E]:
    present = [operand for operand in affine if operand is not None]
    return apply_formula(op, function, x, 1 / max(x.shape[-1], 1), float(eps), *present)


@composite
def layer_norm(x: Tensor[S, E], weight: Tensor[Any, E] | None, bias: Tensor[Any, E] | None, eps: float) -> Tensor[S, E]:
    if weight is None and bias is not None:
        return layer_norm(x, None, None, eps) + bias
    return _normalised("layer_norm", rows.layer_norm, x, eps, weight, bias)


@composite
def rms_norm(x: Tensor[S, E], weight: Tensor[Any, E] | None, eps: float) -> Tensor[S, E]:
    return _normalised("rms_norm", rows.rms_norm, x, eps, weight)


def label_losses(
    logits: Tensor[Any, E], labels: Tensor[Any, Any], smoothing: float = 0.0, ignored: Tensor[Any, bool_] | None = None
) -> Tensor[Any, E]:
    """The cross-entropy of each row of logits against its label, or 0 where the row is ignored."""
    classes = logits.shape[-1]
    apply(
        CHECK_RANGE, labels if ignored is None else labels.masked_fill(ignored, 0), params=("cross_entropy", 0, classes)
    )
    labels = labels.astype(i64) if ignored is None else labels.masked_fill(ignored, -1)
    losses: Tensor[Any, E] = apply_formula(
        "cross_entropy",
        rows.label_loss if ignored is None else rows.label_loss_ignoring,
        logits,
        labels.unsqueeze(-1),
        arange(classes, device=logits.device),
        *((1 - smoothing, smoothing / classes) if smoothing else ()),
    ).squeeze(-1)
    return losses if ignored is None else losses.masked_fill(ignored, 0)


def dropout(x: Tensor[S, E], p: float, mask_shape: Dims | None = None) -> Tensor[S, E]:
    """Zero each element with probability `p`, and scale the rest to keep the mean. A smaller mask is broadcast."""
    shape, device = x.shape if mask_shape is None else mask_shape, x.device
    boost = 1 / (1 - p) if p < 1 else 0.0
    return draw("dropout", random.dropout, shape, device, x, float(p), boost, key=dropout_key(shape, device))
