"""The limits of each dtype, as Python numbers."""

from typing import Any, NamedTuple

from typedtensor.core.type_variables import DTypeLike
from typedtensor.expr.nodes import integer_range
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.dtypes import Floating, Integer
from typedtensor.shapes.errors import DTypeError


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float


class IntegerLimits(NamedTuple):
    bits: int
    max: int
    min: int


def finfo(dtype: DTypeLike[Any]) -> FloatLimits:
    """A float's `bits`, `max`, `min`, `eps` (the step above 1) and `smallest_normal`, which is also `tiny`.

    A complex dtype has those of its parts.

    >>> tt.finfo(f16).max, tt.finfo(bf16).eps
    (65504.0, 0.0078125)
    """
    kind = marker(dtype, "finfo").real
    if not issubclass(kind, Floating):
        raise DTypeError(f"finfo: needs a floating-point dtype, got {kind}; integers have iinfo")
    bits, eps = 8 * kind.itemsize, 2.0 ** (1 - kind.significand_bits)
    bias = (1 << (bits - kind.significand_bits - 1)) - 1
    largest, smallest = (2 - eps) * 2.0**bias, 2.0 ** (1 - bias)
    return FloatLimits(bits, eps, largest, -largest, smallest, smallest)


def iinfo(dtype: DTypeLike[Any]) -> IntegerLimits:
    """An integer's `bits`, `max` and `min`.

    >>> tt.iinfo(i8).min
    -128
    """
    kind = marker(dtype, "iinfo")
    if not issubclass(kind, Integer):
        raise DTypeError(f"iinfo: needs an integer dtype, got {kind}; floats have finfo")
    low, high = integer_range(kind)
    return IntegerLimits(8 * kind.itemsize, high, low)
