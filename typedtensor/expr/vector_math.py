"""float32 functions as arithmetic that vectorises. Each is within 4 ulp, and follows NumPy at NaN and infinity."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from typedtensor.shapes.dtypes import f32, f64, i32

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr, ExprLike

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number, which is then the low bits of the sum.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
_ONE_BIT = 1 << 23  # Of the exponent.

# A minimax fit of (exp(r) - 1 - r) / r² for |r| up to ln 2 / 2.
_EXP = (0.49999997, 0.16666543, 0.0416672, 0.008366519, 0.0013882521)
# Least-squares fits at Chebyshev nodes: erf(x) / x - 1 in x² on [0, 1], and log(erfc(x)) in x - 1 on [1, 4].
_ERF_NEAR = (0.12837917, -0.37612626, 0.11283597, -0.02685433, 0.005189312, -8.018855e-4, 7.8824974e-5)
_ERF_FAR = (-1.8496056, -2.6389675, -0.8431084, -0.04155609, 0.010028538, -1.991371e-3, 2.7863454e-4, -1.9585674e-5)
# The bits of 1 / 2π, 29 at a time, so that a part's product with a float32 is exact in float64.
_TURN_BITS = (0x145F306D, 0x19391054, 0x14FE13AB, 0x1D1F534D, 0x1B81B6C5, 0x05664F10, 0x1C820FF2)
_SINE = tuple((-1) ** at / math.factorial(2 * at + 1) for at in range(1, 7))


def fused(a: Expr, b: ExprLike, c: ExprLike) -> Expr:
    return a._call("multiply_add", b, c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x._like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fused(total, x, coefficient)
    return total


def _shifted(bits: Expr, count: int) -> Expr:
    return bits._call("shift_right_signed", count)


def scale(x: Expr, n: Expr) -> Expr:
    """x · 2ⁿ for a whole n. In two factors, so that the result overflows and goes subnormal by itself."""
    whole = (n + _ROUNDER)._reinterpreted(i32) - _ROUNDER_BITS
    half = _shifted(whole, 1)
    first, second = (((part + 127) * _ONE_BIT)._reinterpreted(f32) for part in (half, whole - half))
    return x * first * second


def scale_in_range(x: Expr, n: Expr) -> Expr:
    """x · 2ⁿ for a whole n from -126 to 127."""
    return x * ((n + (_ROUNDER + 127))._reinterpreted(i32) * _ONE_BIT)._reinterpreted(f32)


def _rounded(x: Expr, factor: float) -> Expr:
    return fused(x, factor, _ROUNDER) - _ROUNDER


def at_most(x: Expr, limit: float) -> Expr:
    return (x > limit).where(limit, x)


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """A whole n and a small r, with x = n ln 2 + r."""
    n = _rounded(x, 1 / math.log(2))
    return n, fused(n, -_LN2_LOW, fused(n, -_LN2_HIGH, x))


def exp_in_range(x: Expr, scaling: str = "scale_in_range") -> Expr:
    """For x from -87 to 88."""
    n, r = _reduced(x)
    return polynomial(r, (1, 1, *_EXP))._call(scaling, n)


def exp(x: Expr) -> Expr:
    return exp_in_range(at_most((x < -104).where(-104, x), 89), "scale")


def expm1(x: Expr) -> Expr:
    """2ⁿ (eʳ - 1) + (2ⁿ - 1), which cancels nothing near 0. It is worked in halves, as 2ⁿ alone can overflow."""
    n, r = _reduced(at_most((x < -20).where(-20, x), 89))
    small, half = fused(r * r, polynomial(r, _EXP), r), n._like(0.5)._call("scale", n)
    return (x.abs() < 2.0**-30).where(x, 2 * fused(half, small, half - 0.5))


def log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    bits = subnormal.where(x * 2.0**24, x)._reinterpreted(i32)
    exponent = _shifted(bits - 0x3F3504F3, 23)  # Leaves a mantissa between √½ and √2.
    f = (bits - exponent * _ONE_BIT)._reinterpreted(f32) - 1
    n = exponent.astype(f32) - subnormal.where(24, 0)
    s = f / (2 + f)  # log(1 + f) = 2 atanh(s), and 2s = f - s f.
    tail = s * s * polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = fused(n, _LN2_HIGH, fused(n, _LN2_LOW, fused(s, tail - f, f)))
    return (x > 0).where((x == math.inf).where(x, result), (x == 0).where(-math.inf, math.nan))


def log1p(x: Expr) -> Expr:
    """log(u) for u = 1 + x, plus what rounding u took away."""
    u = 1 + x
    lost = ((u > 0) & (u < math.inf)).where((x - (u - 1)) / u, 0)
    return (u == 1).where(x, log(u) + lost)


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return magnitude._call("copy_sign", x)


def tanh(x: Expr) -> Expr:
    """h / (h + 1), where h = (exp(2|x|) - 1) / 2. The twos are folded into the constants."""
    size = at_most(x.abs(), 10)
    n = _rounded(size, 2 / math.log(2))
    r = fused(n, -math.log(2) / 2, size)  # One part of ln 2 will do: as n grows, h stops mattering.
    q = fused(r * r, polynomial(r, [each * 2 ** (at + 1) for at, each in enumerate(_EXP)]), r)
    power = n._like(1)._call("scale_in_range", n)
    h = fused(power, q, fused(power, 0.5, -0.5))  # With no cancellation near 0.
    return _with_sign_of(x, h / (h + 1))


def erf(x: Expr) -> Expr:
    size = at_most(x.abs(), 4)
    far = 1 - exp_in_range(polynomial(size - 1, _ERF_FAR))
    near = fused(size, polynomial(size * size, _ERF_NEAR), size)
    return _with_sign_of(x, (size >= 1).where(far, near))


def _half_turns(x: Expr) -> Expr:
    """x / π in float64, less an even number that leaves it between -1 and 1. No x is too large."""
    wide, turns = x.astype(f64), x.astype(f64)._like(0)
    for at, bits in enumerate(_TURN_BITS):
        part = wide * math.ldexp(bits, -31 - 29 * at)
        turns = turns + (part - part.round())
    return 2 * (turns - turns.round())


def _sine(half_turns: Expr) -> Expr:
    """sin(π h) for h from -½ to ½."""
    r = (half_turns * math.pi).astype(f32)
    return fused(r * r * r, polynomial(r * r, _SINE), r)


def sin(x: Expr) -> Expr:
    h = _half_turns(x)
    return (x == 0).where(x, _sine((h.abs() > 0.5).where(h._like(1)._call("copy_sign", h) - h, h)))


def cos(x: Expr) -> Expr:
    return _sine(0.5 - _half_turns(x).abs())
