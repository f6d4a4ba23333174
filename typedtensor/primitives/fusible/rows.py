"""Formulas over whole rows: those of the last axis, or of the axes that they are applied along."""

import math

from typedtensor.expr.nodes import Expr, row_max, row_sum
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.shapes.registry import RULES


def mean(x: Expr, count: Expr) -> Expr:
    return row_sum(x) / count.astype(x.dtype)


def variance(x: Expr, count: Expr, divisor: Expr) -> Expr:
    centered = x - mean(x, count)
    return row_sum(centered * centered) / divisor.astype(x.dtype)


def _root(x: Expr) -> Expr:
    """Its slope at 0 is 0."""
    return (x == 0).where(0, (x == 0).where(1, x).sqrt())


def deviation(x: Expr, count: Expr, divisor: Expr) -> Expr:
    return _root(variance(x, count, divisor))


def length(x: Expr) -> Expr:
    return _root(row_sum(x * x))


def standardised(x: Expr, center: Expr, spread: Expr, eps: Expr, *affine: Expr) -> Expr:
    """`affine` is nothing, or a weight and a bias for each row."""
    scale = 1 / (spread + eps).sqrt()
    return (x - center) * (scale * affine[0]) + affine[1] if affine else (x - center) * scale


def batch_norm(x: Expr, count: Expr, eps: Expr, *affine: Expr) -> Expr:
    return standardised(x, mean(x, count), variance(x, count, count), eps, *affine)


def _shift(x: Expr) -> Expr:
    """The row's largest value, which keeps `exp` in range; 0 if that is infinite, where it would make NaN."""
    largest = row_max(x)
    return (largest.abs() < math.inf).where(largest, 0)


def _nonzero(total: Expr) -> Expr:
    # A row of nothing but -inf sums to 0. Its probabilities are 0, not 0 / 0.
    return (total == 0).where(1, total)


def logsumexp(x: Expr) -> Expr:
    total = row_sum((x - _shift(x)).exp())
    return (total == 0).where(-math.inf, total.log() + _shift(x))


def _softmax(x: Expr) -> Expr:
    weight = (x - _shift(x)).exp()
    return weight * (1 / _nonzero(row_sum(weight)))


def _log_softmax(x: Expr) -> Expr:
    shifted = x - _shift(x)
    return shifted - _nonzero(row_sum(shifted.exp())).log()


def _crossentropy(x: Expr, t: Expr) -> Expr:
    log_probability = _log_softmax(x)
    return ((t == 0) & (log_probability == -math.inf)).where(0, -t * log_probability)


def label_loss(x: Expr, label: Expr, column: Expr, *smoothing: Expr) -> Expr:
    """`smoothing` is nothing, or the weight that a label keeps and the weight that every class gets."""
    shifted = x - _shift(x)
    picked = row_sum((column == label).where(shifted, 0))
    if smoothing:
        picked = smoothing[0] * picked + smoothing[1] * row_sum(shifted)
    return row_sum(shifted.exp()).log() - picked


def label_loss_ignoring(x: Expr, label: Expr, *others: Expr) -> Expr:
    """A row whose label is negative is read as zeros, so that no infinity or NaN in it can reach the gradient."""
    return label_loss((label < 0).where(x._like(0), x), label, *others)


def rms_norm(x: Expr, inverse_width: Expr, eps: Expr, *affine: Expr) -> Expr:
    """`affine` is nothing, a weight, or a weight and a bias."""
    result = x * (1 / (row_sum(x * x) * inverse_width + eps).sqrt())
    if affine:
        result = result * affine[0]
    return result + affine[1] if len(affine) == 2 else result


def layer_norm(x: Expr, inverse_width: Expr, eps: Expr, *affine: Expr) -> Expr:
    return rms_norm(x - row_sum(x) * inverse_width, inverse_width, eps, *affine)


SOFTMAX = Formula("softmax", RULES["Tensor.softmax"], _softmax, lambda g, y, x: y * (g - row_sum(g * y)))
LOG_SOFTMAX = Formula(
    "log_softmax", RULES["Tensor.log_softmax"], _log_softmax, lambda g, y, x: g - y.exp() * row_sum(g)
)
SOFTMAX_CROSSENTROPY = Formula("softmax_crossentropy_loss", RULES["Tensor.softmax_crossentropy_loss"], _crossentropy)
