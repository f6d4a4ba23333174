"""Losses. Each gives a scalar, and none broadcasts."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import is_literal, show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec


@rule("nn.mse_loss", "nn.l1_loss", "nn.bce_with_logits", "nn.kl_div")
def pointwise(op: str, prediction: Spec, target: Spec) -> Spec:
    dtype = matching(op, prediction, target).dtype
    checks.require_floating(op, dtype)
    return Spec((), dtype)


@rule("nn.huber_loss")
def huber(op: str, prediction: Spec, target: Spec, delta: float = 1.0) -> Spec:
    return pointwise(op, prediction, target)


@rule("nn.cross_entropy")
def cross_entropy(
    op: str, logits: Spec, labels: Spec, ignore_index: int | None = None, label_smoothing: float = 0.0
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
    return Spec((), logits.dtype)
