"""Losses. None broadcasts."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims, Symbolic, better_known, is_literal, show
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec


def _reduced(op: str, shape: Dims, reduction: str) -> Dims:
    if isinstance(reduction, Symbolic):
        raise Undecided
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{op}: reduction must be "mean", "sum" or "none", got {reduction!r}')
    return shape if reduction == "none" else ()


@rule("nn.mse_loss", "nn.l1_loss", "nn.bce_with_logits", "nn.kl_div")
def pointwise(op: str, prediction: Spec, target: Spec, reduction: str = "mean") -> Spec:
    losses = matching(op, prediction, target)
    checks.require_floating(op, losses.dtype)
    return Spec(_reduced(op, losses.shape, reduction), losses.dtype)


@rule("nn.huber_loss")
def huber(op: str, prediction: Spec, target: Spec, delta: float = 1.0, reduction: str = "mean") -> Spec:
    return pointwise(op, prediction, target, reduction)


@rule("nn.cross_entropy")
def cross_entropy(
    op: str,
    logits: Spec,
    labels: Spec,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Spec:
    checks.require_tensors(op, logits, labels)
    checks.require_floating(op, logits.dtype)
    checks.require_integer(op, labels.dtype, role="labels")
    if len(logits.shape) == 0 or is_literal(logits.shape[-1], 0):
        raise ShapeError(f"{op}: logits {show(logits.shape)} need a last axis with at least one class")
    if tuple(labels.shape) != logits.shape[:-1]:
        raise ShapeError(
            f"{op}: logits {show(logits.shape)} have their classes on the last axis, "
            f"so the labels must be {show(logits.shape[:-1])}, got {show(labels.shape)}"
        )
    return Spec(_reduced(op, tuple(map(better_known, labels.shape, logits.shape[:-1])), reduction), logits.dtype)
