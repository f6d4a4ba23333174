"""Losses. None broadcasts."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims, Symbolic, better_known, has_rank, is_literal, show
from typedtensor.shapes.dtypes import Floating, Integer, bool_
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import matching, stretch
from typedtensor.shapes.spec import Spec


def _reduced(op: str, shape: Dims, reduction: str) -> Dims:
    if isinstance(reduction, Symbolic):
        raise Undecided
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{op}: reduction must be "mean", "sum" or "none", got {reduction!r}')
    return shape if reduction == "none" else ()


@rule("nn.mse_loss", "nn.l1_loss", "nn.kl_div", "nn.bce")
def pointwise(op: str, prediction: Spec, target: Spec, reduction: str = "mean") -> Spec:
    losses = matching(op, prediction, target)
    checks.require_floating(op, losses.dtype)
    return Spec(_reduced(op, losses.shape, reduction), losses.dtype)


@rule("nn.huber_loss")
def huber(op: str, prediction: Spec, target: Spec, delta: float = 1.0, reduction: str = "mean") -> Spec:
    return pointwise(op, prediction, target, reduction)


@rule("nn.bce_with_logits")
def binary_cross_entropy(
    op: str, logits: Spec, target: Spec, pos_weight: Spec | float | None = None, reduction: str = "mean"
) -> Spec:
    result = pointwise(op, logits, target, reduction)
    if isinstance(pos_weight, Spec):
        checks.common_dtype(op, logits.dtype, pos_weight.dtype)
        if has_rank(pos_weight.shape) and has_rank(logits.shape):
            stretch(op, pos_weight.shape, logits.shape)
    return result


def classes_last(op: str, rank: int, axis: int) -> list[int]:
    """The order of axes that moves `axis` to the end. A single example has only its classes, whatever `axis` is."""
    if rank > 1 and not -rank <= checks.whole_number(op, "axis", axis) < rank:
        raise ShapeError(f"{op}: axis {axis} is out of range for rank {rank}")
    return sorted(range(rank), key=lambda at: at == axis % rank)


@rule("nn.cross_entropy")
def cross_entropy(
    op: str,
    logits: Spec,
    labels: Spec,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: Spec | None = None,
    axis: int = -1,
) -> Spec:
    checks.require_tensors(op, logits, labels)
    checks.require_floating(op, logits.dtype)
    checks.require_real(op, labels.dtype)
    if isinstance(axis, Symbolic):
        raise Undecided
    given, where = logits.shape, "the last axis" if axis == -1 else f"axis {axis}"
    if axis != -1:
        order = classes_last(op, len(given), axis)
        logits = Spec(tuple(given[at] for at in order), logits.dtype)
        if len(labels.shape) == len(given):
            labels = Spec(tuple(labels.shape[at] for at in order), labels.dtype)
    if len(logits.shape) == 0 or is_literal(logits.shape[-1], 0):
        raise ShapeError(f"{op}: logits {show(logits.shape)} need a last axis with at least one class")
    if isinstance(weight, Spec):
        checks.common_dtype(op, logits.dtype, weight.dtype)
        if has_rank(weight.shape) and tuple(weight.shape) != logits.shape[-1:]:
            raise ShapeError(
                f"{op}: weight must be {show(logits.shape[-1:])}, one for each class, got {show(weight.shape)}"
            )
    if not checks.is_kind(labels.dtype, Integer, bool_) and len(labels.shape) == len(logits.shape):
        if isinstance(ignore_index, int) and not isinstance(ignore_index, Symbolic):
            raise ValueError(f"{op}: ignore_index needs integer labels; give such a row probabilities of 0")
        losses = matching(op, logits, labels)
        return Spec(_reduced(op, losses.shape[:-1], reduction), losses.dtype)
    if checks.is_kind(labels.dtype, Floating, bool_):
        raise DTypeError(
            f"{op}: the labels must have an integer dtype, or be probabilities of shape {show(logits.shape)}, "
            f"got {labels.dtype}{show(labels.shape)}"
        )
    if tuple(labels.shape) != logits.shape[:-1]:
        raise ShapeError(
            f"{op}: logits {show(given)} have their classes on {where}, "
            f"so the labels must be {show(logits.shape[:-1])}, got {show(labels.shape)}"
        )
    return Spec(_reduced(op, tuple(map(better_known, labels.shape, logits.shape[:-1])), reduction), logits.dtype)


@rule("nn.nll_loss")
def negative_log_likelihood(
    op: str,
    log_probabilities: Spec,
    labels: Spec,
    ignore_index: int | None = None,
    reduction: str = "mean",
    axis: int = -1,
) -> Spec:
    checks.require_tensors(op, labels)
    if checks.is_kind(labels.dtype, Floating, bool_):
        raise DTypeError(f"{op}: the labels must have an integer dtype, got {labels.dtype}")
    return cross_entropy(op, log_probabilities, labels, ignore_index, reduction=reduction, axis=axis)
