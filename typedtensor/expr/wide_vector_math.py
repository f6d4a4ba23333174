"""float64 functions as arithmetic that vectorises, to the same standard as those in `vector_math`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from typedtensor.expr.vector_math import at_most, fused, polynomial
from typedtensor.shapes.dtypes import f64, i64

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr

_LN2_HIGH, _LN2_LOW = 2977044472 / 2**32, -4.2009150726810846e-11
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**52, 0x4338 << 48
_ONE_BIT = 1 << 52  # Of the exponent.
_EXP = tuple(1 / math.factorial(at) for at in range(2, 14))


def _power_of_two(n: Expr) -> Expr:
    """2ⁿ for a whole n from -1022 to 1023."""
    return ((n + (_ROUNDER + 1023))._reinterpreted(i64) * _ONE_BIT)._reinterpreted(f64)


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """A whole n and a small q, with exp(x) = 2ⁿ (1 + q)."""
    n = (x * (1 / math.log(2))).round()
    r = fused(n, -_LN2_LOW, fused(n, -_LN2_HIGH, x))
    return n, fused(r * r, polynomial(r, _EXP), r)


def exp(x: Expr) -> Expr:
    """The power is in two factors, so that the result overflows and goes subnormal by itself."""
    wide = x.astype(f64)
    n, q = _reduced(at_most((wide < -746).where(-746, wide), 710))
    half = (n * 0.5).floor()
    return ((q + 1) * _power_of_two(half) * _power_of_two(n - half)).astype(x.dtype)


def log(x: Expr) -> Expr:
    wide = x.astype(f64)
    subnormal = wide < 2.0**-1022
    bits = subnormal.where(wide * 2.0**54, wide)._reinterpreted(i64)
    exponent = (bits - 0x3FE6A09E667F3BCD)._call("shift_right_signed", 52)  # Leaves a mantissa between √½ and √2.
    f = (bits - exponent * _ONE_BIT)._reinterpreted(f64) - 1
    n = (exponent + _ROUNDER_BITS)._reinterpreted(f64) - _ROUNDER - subnormal.where(54, 0)
    s = f / (2 + f)  # log(1 + f) = 2 atanh(s), and 2s = f - s f.
    tail = s * s * polynomial(s * s, [2 / (2 * at + 3) for at in range(10)])
    result = fused(n, _LN2_HIGH, fused(n, _LN2_LOW, fused(s, tail - f, f)))
    edge = (wide == 0).where(-math.inf, math.nan)
    return (wide > 0).where((wide == math.inf).where(wide, result), edge).astype(x.dtype)


def tanh(x: Expr) -> Expr:
    """h / (h + 2), where h = exp(2|x|) - 1."""
    n, q = _reduced(2 * at_most(x.astype(f64).abs(), 20))
    h = fused(_power_of_two(n), q, _power_of_two(n) - 1)
    return (h / (h + 2)).astype(x.dtype)._call("copy_sign", x)
