"""Losses. None broadcasts. Each gives the mean over its elements, or by `reduction` their sum or the elements.

On narrow floats the elements stay wide until they are reduced, since one may overflow where the mean does not.
"""

from collections.abc import Callable
from functools import cache
from math import inf, prod
from typing import Any, Literal, TypeAlias, overload

from typedtensor.core.arguments import nonnegative
from typedtensor.core.base import require_tensor
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import run_rule
from typedtensor.core.methods.formulas import apply_along_axes, apply_formula
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops import layers
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.expr.nodes import Expr
from typedtensor.nn.arguments import positive, probability
from typedtensor.nn.layer import F, S
from typedtensor.primitives.fusible import rows
from typedtensor.primitives.fusible.elementwise import squared_error
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Rank0
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.rules.nn.losses import classes_last
from typedtensor.shapes.varying import bare

_Total: TypeAlias = Literal["mean", "sum"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]


def _huber(prediction: Expr, target: Expr, delta: Expr) -> Expr:
    error = prediction - target
    return (error.abs() <= delta).where(0.5 * error * error, delta * (error.abs() - 0.5 * delta))


def _kl_term(log_probability: Expr, target: Expr) -> Expr:
    # An outcome that never happens costs nothing, even where the model gives it no chance.
    impossible = target == 0
    return target * (impossible.where(1, target).log() - impossible.where(0, log_probability))


def _floored_log(p: Expr) -> Expr:
    """At least −100, as in PyTorch, so that a saturated sigmoid gives a finite loss and gradient."""
    is_zero = (p >= 0) & (p < 1e-37)
    return is_zero.where(-100, is_zero.where(1, p).log())


def _plain_bce(p: Expr, t: Expr) -> Expr:
    return -(t * _floored_log(p) + (1 - t) * _floored_log(1 - p))


def _absolute_error(x: Expr, t: Expr) -> Expr:
    return (x - t).abs()


def _bce(x: Expr, t: Expr, *weight: Expr) -> Expr:
    return weight[0] * t * (-x).softplus() + (1 - t) * x.softplus() if weight else x.softplus() - x * t


@cache
def _averaged(term: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *operands: rows.mean(term(*operands[:-1]), operands[-1])


def _loss(op: str, term: Callable[..., Expr], reduction: Reduction, x: AnyTensor, *others: Any) -> AnyTensor:
    """A formula of each element and its reduction, as one op."""
    if reduction == "none":
        return apply_formula(op, term, x, *others)
    count = bare(prod(x._spec.shape)) if reduction == "mean" else 1
    return apply_along_axes(op, _averaged(term), tuple(range(x.ndim)), x, *others, count, keepdims=False)


def _reduced(losses: AnyTensor, reduction: Reduction) -> AnyTensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


# The first overload of each is alike, so that mypy can call a member of a dict of several losses.
@overload
def mse_loss(prediction: Tensor[S, F], target: Tensor[S, F], /) -> Tensor[Rank0, F]: ...
@overload
def mse_loss(prediction: Tensor[S, F], target: Tensor[S, F], *, reduction: _Total = "mean") -> Tensor[Rank0, F]: ...
@overload
def mse_loss(prediction: Tensor[S, F], target: Tensor[S, F], *, reduction: Literal["none"]) -> Tensor[S, F]: ...
@composite
def mse_loss(prediction: Tensor[S, F], target: Tensor[S, F], *, reduction: Reduction = "mean") -> Tensor[Any, F]:
    """The mean of (prediction − target)².

    >>> tt.nn.mse_loss(tt.tensor([1.0, 3.0]), tt.zeros((2,))).item()
    5.0
    >>> tt.nn.mse_loss(tt.tensor([1.0, 3.0]), tt.zeros((2,)), reduction="none").tolist()
    [1.0, 9.0]
    """
    run_rule("nn.mse_loss", prediction, target, reduction)
    return _loss("mse_loss", squared_error, reduction, prediction, target)


@overload
def l1_loss(prediction: Tensor[S, F], target: Tensor[S, F], /) -> Tensor[Rank0, F]: ...
@overload
def l1_loss(prediction: Tensor[S, F], target: Tensor[S, F], *, reduction: _Total = "mean") -> Tensor[Rank0, F]: ...
@overload
def l1_loss(prediction: Tensor[S, F], target: Tensor[S, F], *, reduction: Literal["none"]) -> Tensor[S, F]: ...
@composite
def l1_loss(prediction: Tensor[S, F], target: Tensor[S, F], *, reduction: Reduction = "mean") -> Tensor[Any, F]:
    """The mean of |prediction − target|.

    >>> tt.nn.l1_loss(tt.tensor([1.0, -3.0]), tt.zeros((2,))).item()
    2.0
    """
    run_rule("nn.l1_loss", prediction, target, reduction)
    return _loss("l1_loss", _absolute_error, reduction, prediction, target)


@overload
def huber_loss(prediction: Tensor[S, F], target: Tensor[S, F], /) -> Tensor[Rank0, F]: ...
@overload
def huber_loss(
    prediction: Tensor[S, F], target: Tensor[S, F], delta: float = 1.0, *, reduction: _Total = "mean"
) -> Tensor[Rank0, F]: ...
@overload
def huber_loss(
    prediction: Tensor[S, F], target: Tensor[S, F], delta: float = 1.0, *, reduction: Literal["none"]
) -> Tensor[S, F]: ...
@composite
def huber_loss(
    prediction: Tensor[S, F], target: Tensor[S, F], delta: float = 1.0, *, reduction: Reduction = "mean"
) -> Tensor[Any, F]:
    """The mean of ½e² for errors within `delta`, and of delta·(|e| − ½delta) beyond it.

    >>> tt.nn.huber_loss(tt.tensor([1.0, 3.0]), tt.zeros((2,))).item()
    1.5
    """
    run_rule("nn.huber_loss", prediction, target, delta, reduction)
    return _loss("huber_loss", _huber, reduction, prediction, target, float(positive("huber_loss", "delta", delta)))


@overload
def bce_with_logits(logits: Tensor[S, F], target: Tensor[S, F], /) -> Tensor[Rank0, F]: ...
@overload
def bce_with_logits(
    logits: Tensor[S, F],
    target: Tensor[S, F],
    *,
    pos_weight: Tensor[Any, F] | float | None = None,
    reduction: _Total = "mean",
) -> Tensor[Rank0, F]: ...
@overload
def bce_with_logits(
    logits: Tensor[S, F],
    target: Tensor[S, F],
    *,
    pos_weight: Tensor[Any, F] | float | None = None,
    reduction: Literal["none"],
) -> Tensor[S, F]: ...
@composite
def bce_with_logits(
    logits: Tensor[S, F],
    target: Tensor[S, F],
    *,
    pos_weight: Tensor[Any, F] | float | None = None,
    reduction: Reduction = "mean",
) -> Tensor[Any, F]:
    """The mean binary cross-entropy of σ(logits) against probabilities. It is stable for any finite logit.

    `pos_weight` multiplies the loss on positive targets. It is a number, or a tensor such as one value for each class.

    >>> tt.nn.bce_with_logits(tt.tensor([500.0, 500.0]), tt.tensor([1.0, 0.0])).item()
    250.0
    """
    run_rule("nn.bce_with_logits", logits, target, pos_weight, reduction)
    weights: list[Any] = []
    if isinstance(pos_weight, Tensor):
        weights = [pos_weight.broadcast_to(logits.shape)]
    elif pos_weight is not None:
        weights = [float(nonnegative("bce_with_logits", "pos_weight", pos_weight))]
    return _loss("bce_with_logits", _bce, reduction, logits, target, *weights)


@composite
def bce(probabilities: Tensor[S, F], target: Tensor[S, F], *, reduction: Reduction = "mean") -> Tensor[Any, F]:
    """`bce_with_logits`, for a model that ends in a sigmoid. It is less exact near 0 and 1.

    >>> round(tt.nn.bce(tt.tensor([0.5, 0.5]), tt.tensor([0.0, 1.0])).exp().item(), 4)
    2.0
    """
    run_rule("nn.bce", probabilities, target, reduction)
    return _loss("bce", _plain_bce, reduction, probabilities, target)


@overload
def kl_div(log_probabilities: Tensor[S, F], target: Tensor[S, F], /) -> Tensor[Rank0, F]: ...
@overload
def kl_div(
    log_probabilities: Tensor[S, F], target: Tensor[S, F], *, reduction: _Total = "mean"
) -> Tensor[Rank0, F]: ...
@overload
def kl_div(log_probabilities: Tensor[S, F], target: Tensor[S, F], *, reduction: Literal["none"]) -> Tensor[S, F]: ...
@composite
def kl_div(log_probabilities: Tensor[S, F], target: Tensor[S, F], *, reduction: Reduction = "mean") -> Tensor[Any, F]:
    """The mean of target · (log target − log_probabilities).

    The mean is over every element, as in PyTorch's default: multiply by the number of classes for the
    divergence per example.

    >>> tt.nn.kl_div(tt.tensor([-3.0, -0.05]), tt.tensor([1.0, 0.0])).item()
    1.5
    """
    run_rule("nn.kl_div", log_probabilities, target, reduction)
    return _loss("kl_div", _kl_term, reduction, log_probabilities, target)


@overload
def cross_entropy(logits: Tensor[Any, F], labels: Tensor[Any, Any], /) -> Tensor[Rank0, F]: ...
@overload
def cross_entropy(
    logits: Tensor[Any, F],
    labels: Tensor[Any, Any],
    *,
    axis: int = -1,
    weight: Tensor[Any, F] | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: _Total = "mean",
) -> Tensor[Rank0, F]: ...
@overload
def cross_entropy(
    logits: Tensor[S, F],
    labels: Tensor[S, F],
    *,
    axis: int = -1,
    weight: Tensor[Any, F] | None = None,
    label_smoothing: float = 0.0,
    reduction: Literal["none"],
) -> Tensor[Any, F]: ...
@overload
def cross_entropy(
    logits: Tensor[Any, F],
    labels: Tensor[S, Any],
    *,
    axis: int = -1,
    weight: Tensor[Any, F] | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: Literal["none"],
) -> Tensor[S, F]: ...
@composite
def cross_entropy(
    logits: Tensor[Any, F],
    labels: Tensor[Any, Any],
    *,
    axis: int = -1,
    weight: Tensor[Any, F] | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
) -> Tensor[Any, F]:
    """The mean of −log softmax(logits)[label]. Classes are on `axis`, the **last**; labels have the other dims.

    Floating labels have the logits' shape, and give each class's probability. `weight` has a factor for each class;
    with integer labels the mean is then weighted. Labels equal to `ignore_index` count for nothing, and if nothing
    counts the loss is 0. `label_smoothing` moves that share of each label's weight onto all classes evenly.

    >>> round(tt.nn.cross_entropy(tt.zeros((2, 4)), tt.tensor([0, 3])).exp().item(), 4)
    4.0
    >>> round(tt.nn.cross_entropy(tt.zeros((2,)), tt.tensor([0.5, 0.5]), weight=tt.tensor([1.0, 3.0])).exp().item(), 4)
    4.0
    """
    run_rule("nn.cross_entropy", logits, labels, ignore_index, label_smoothing, reduction, weight, axis)
    logits, labels = _classes_last("cross_entropy", logits, labels, axis)
    smoothing = probability("cross_entropy", "label_smoothing", label_smoothing)
    if weight is not None:
        require_tensor("cross_entropy", weight)
    wide, factors = widen(logits), None if weight is None else widen(weight)
    counts: AnyTensor | None = None  # How much each row counts in the mean, if they differ.
    if labels.ndim == logits.ndim:
        target = widen(labels) * (1 - smoothing) + smoothing / logits.shape[-1] if smoothing else widen(labels)
        losses = _expected_losses(wide, target if factors is None else target * factors)
    else:
        ignored = None
        if ignore_index is not None:
            labels = labels.astype(i64)
            ignored = labels == checks.whole_number("cross_entropy", "ignore_index", ignore_index)
            counts = ~ignored
        if factors is None:
            losses = layers.label_losses(wide, labels, smoothing, ignored)
        else:
            losses, counts = _weighted_losses(wide, labels, factors, smoothing, ignored)
    return _counted(losses, counts, reduction).astype(logits.dtype)


@composite
def nll_loss(
    log_probabilities: Tensor[Any, F],
    labels: Tensor[Any, Any],
    *,
    axis: int = -1,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor[Any, F]:
    """The mean of −log_probabilities[label]: `cross_entropy`, for a model that ends in `log_softmax`.

    >>> tt.nn.nll_loss(tt.tensor([[-1.0, -2.0], [-3.0, -4.0]]), tt.tensor([0, 1])).item()
    2.5
    """
    run_rule("nn.nll_loss", log_probabilities, labels, ignore_index, reduction, axis)
    scores, labels = _classes_last("nll_loss", log_probabilities, labels.astype(i64), axis)
    if ignore_index is None:
        return _reduced(-widen(scores.select(labels)), reduction).astype(scores.dtype)
    ignored = labels == checks.whole_number("nll_loss", "ignore_index", ignore_index)
    losses = -widen(scores.select(labels.masked_fill(ignored, 0)))
    return _counted(losses.masked_fill(ignored, 0), ~ignored, reduction).astype(scores.dtype)


def _classes_last(op: str, scores: AnyTensor, labels: AnyTensor, axis: int) -> tuple[AnyTensor, AnyTensor]:
    if axis in (-1, scores.ndim - 1):
        return scores, labels
    order = classes_last(op, scores.ndim, axis)
    return scores.permute(*order), labels.permute(*order) if labels.ndim == scores.ndim else labels


def _counted(losses: AnyTensor, counts: AnyTensor | None, reduction: Reduction) -> AnyTensor:
    if counts is None or reduction != "mean":
        return _reduced(losses, reduction)
    total = counts.sum().astype(losses.dtype)
    return losses.sum() / total.masked_fill(total == 0, 1)


def _expected_losses(logits: AnyTensor, target: AnyTensor) -> AnyTensor:
    """−Σ target · log softmax(logits) for each row. A class that is ruled out on both sides costs nothing."""
    surprises = -logits.log_softmax(-1)
    return (target * surprises.masked_fill((target == 0) & (surprises == inf), 0)).sum(-1)


def _weighted_losses(
    logits: AnyTensor, labels: AnyTensor, weight: AnyTensor, smoothing: float, ignored: AnyTensor | None
) -> tuple[AnyTensor, AnyTensor]:
    """Each row's loss, and how much the row counts."""
    losses = layers.label_losses(logits, labels, 0.0, ignored)
    counts = weight[labels] if ignored is None else weight[labels.masked_fill(ignored, 0)].masked_fill(ignored, 0)
    if not smoothing:
        return losses * counts, counts
    kept = logits if ignored is None else logits.masked_fill(ignored.unsqueeze(-1), 0)
    spread = _expected_losses(kept, (weight * (smoothing / logits.shape[-1])).broadcast_to(logits.shape))
    return (1 - smoothing) * losses * counts + (spread if ignored is None else spread.masked_fill(ignored, 0)), counts
