"""Losses. Each returns the mean over its elements, and none broadcasts."""

from typing import Any

from typedtensor.core import layer_ops
from typedtensor.core.dispatch import apply, check
from typedtensor.core.tensor import Tensor
from typedtensor.expr.nodes import Expr
from typedtensor.nn.activations import softplus
from typedtensor.nn.arguments import positive, probability
from typedtensor.nn.layer import F, S
from typedtensor.primitives.formulas import Formula
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Rank0
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.rules.elementwise import matching


def _huber(prediction: Expr, target: Expr, delta: Expr) -> Expr:
    error = prediction - target
    return (error.abs() <= delta).where(0.5 * error * error, delta * (error.abs() - 0.5 * delta))


def _kl_term(log_probability: Expr, target: Expr) -> Expr:
    # An outcome that never happens costs nothing, even where the model gives it no chance.
    impossible = target == 0
    return target * (impossible.where(1, target).log() - impossible.where(0, log_probability))


_HUBER = Formula("huber", lambda prediction, target, delta: matching("huber_loss", prediction, target), _huber)
_BCE = Formula("bce_with_logits", lambda x, t: matching("bce_with_logits", x, t), lambda x, t: softplus(x) - x * t)
_KL = Formula("kl_div", lambda x, t: matching("kl_div", x, t), _kl_term)


def mse_loss(prediction: Tensor[S, F], target: Tensor[S, F]) -> Tensor[Rank0, F]:
    """The mean of (prediction − target)².

    >>> tt.nn.mse_loss(tt.tensor([1.0, 3.0]), tt.zeros((2,))).item()
    5.0
    """
    check("nn.mse_loss", prediction, target)
    return prediction.squared_error(target).mean()


def l1_loss(prediction: Tensor[S, F], target: Tensor[S, F]) -> Tensor[Rank0, F]:
    """The mean of |prediction − target|.

    >>> tt.nn.l1_loss(tt.tensor([1.0, -3.0]), tt.zeros((2,))).item()
    2.0
    """
    check("nn.l1_loss", prediction, target)
    return (prediction - target).abs().mean()


def huber_loss(prediction: Tensor[S, F], target: Tensor[S, F], delta: float = 1.0) -> Tensor[Rank0, F]:
    """The mean of ½e² for errors within `delta`, and of delta·(|e| − ½delta) beyond it.

    >>> tt.nn.huber_loss(tt.tensor([1.0, 3.0]), tt.zeros((2,))).item()
    1.5
    """
    check("nn.huber_loss", prediction, target)
    losses: Tensor[S, F] = apply(_HUBER, prediction, target, positive("huber_loss", "delta", delta))
    return losses.mean()


def bce_with_logits(logits: Tensor[S, F], target: Tensor[S, F]) -> Tensor[Rank0, F]:
    """The mean binary cross-entropy of σ(logits) against probabilities. It is stable for any finite logit.

    >>> tt.nn.bce_with_logits(tt.tensor([500.0, 500.0]), tt.tensor([1.0, 0.0])).item()
    250.0
    """
    check("nn.bce_with_logits", logits, target)
    losses: Tensor[S, F] = apply(_BCE, logits, target)
    return losses.mean()


def kl_div(log_probabilities: Tensor[S, F], target: Tensor[S, F]) -> Tensor[Rank0, F]:
    """The mean of target · (log target − log_probabilities).

    The mean is over every element, as in PyTorch's default: multiply by the number of classes for the
    divergence per example.

    >>> tt.nn.kl_div(tt.tensor([-3.0, -0.05]), tt.tensor([1.0, 0.0])).item()
    1.5
    """
    check("nn.kl_div", log_probabilities, target)
    losses: Tensor[S, F] = apply(_KL, log_probabilities, target)
    return losses.mean()


def cross_entropy(
    logits: Tensor[Any, F], labels: Tensor[Any, Any], *, ignore_index: int | None = None, label_smoothing: float = 0.0
) -> Tensor[Rank0, F]:
    """The mean of −log softmax(logits)[label]. Classes are on the **last** axis; labels have the other dims.

    Labels equal to `ignore_index` count for nothing, and if all are ignored the loss is 0.
    `label_smoothing` moves that share of each label's weight onto all classes evenly.

    >>> round(tt.nn.cross_entropy(tt.zeros((2, 4)), tt.tensor([0, 3])).exp().item(), 4)
    4.0
    """
    check("nn.cross_entropy", logits, labels)
    smoothing = probability("cross_entropy", "label_smoothing", label_smoothing)
    if ignore_index is None:
        return _smoothed_losses(logits, labels, smoothing).mean()
    labels = labels.astype(i64)
    ignored = labels == checks.whole_number("cross_entropy", "ignore_index", ignore_index)
    losses = _smoothed_losses(logits, labels.masked_fill(ignored, 0), smoothing).masked_fill(ignored, 0)
    return losses.sum() / (~ignored).sum().clamp(1, None).astype(logits.dtype)


def _smoothed_losses(logits: Tensor[Any, F], labels: Tensor[Any, Any], smoothing: float) -> Tensor[Any, F]:
    losses: Tensor[Any, F] = layer_ops.label_losses(logits, labels)
    return losses.linear_comb(1 - smoothing, logits.log_softmax(-1).mean(-1), -smoothing) if smoothing else losses
