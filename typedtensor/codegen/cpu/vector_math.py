"""float32 functions as arithmetic that vectorises. Each is within 4 ulp, and follows NumPy at NaN and infinity."""

import math
from collections.abc import Callable, Sequence

from typedtensor.expr.nodes import Expr, Term, as_expr, build, intern
from typedtensor.shapes.dtypes import ElementType, f32, i32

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


def _fused(a: Expr, b: Term, c: Term) -> Expr:
    return build("multiply_add", a, as_expr(b, f32), as_expr(c, f32))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = as_expr(coefficients[-1], f32)
    for coefficient in reversed(coefficients[:-1]):
        total = _fused(total, x, coefficient)
    return total


def _reinterpret(x: Expr, dtype: ElementType) -> Expr:
    return intern("reinterpret", (x,), None, dtype, x.level)


def _shifted(bits: Expr, count: int) -> Expr:
    return build("shift_right_signed", bits, as_expr(count, i32))


def _scale(x: Expr, n: Expr) -> Expr:
    """x · 2ⁿ for a whole n. In two factors, so that the result overflows and goes subnormal by itself."""
    whole = _reinterpret(n + _ROUNDER, i32) - _ROUNDER_BITS
    half = _shifted(whole, 1)
    first, second = (_reinterpret((part + 127) * _ONE_BIT, f32) for part in (half, whole - half))
    return x * first * second


def _rounded(x: Expr, factor: float) -> Expr:
    return _fused(x, factor, _ROUNDER) - _ROUNDER


def _at_most(x: Expr, limit: float) -> Expr:
    return (x > limit).where(limit, x)


def _exp_in_range(x: Expr) -> Expr:
    n = _rounded(x, 1 / math.log(2))
    r = _fused(n, -_LN2_LOW, _fused(n, -_LN2_HIGH, x))
    return build("scale", _polynomial(r, (1, 1, *_EXP)), n)


def _exp(x: Expr) -> Expr:
    return _exp_in_range(_at_most((x < -104).where(-104, x), 89))


def _log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    bits = _reinterpret(subnormal.where(x * 2.0**24, x), i32)
    exponent = _shifted(bits - 0x3F3504F3, 23)  # Leaves a mantissa between √½ and √2.
    f = _reinterpret(bits - exponent * _ONE_BIT, f32) - 1
    n = exponent.astype(f32) - subnormal.where(24, 0)
    s = f / (2 + f)  # log(1 + f) = 2 atanh(s), and 2s = f - s f.
    tail = s * s * _polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = _fused(n, _LN2_HIGH, _fused(n, _LN2_LOW, _fused(s, tail - f, f)))
    return (x > 0).where((x == math.inf).where(x, result), (x == 0).where(-math.inf, math.nan))


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return build("copy_sign", magnitude, x)


def _tanh(x: Expr) -> Expr:
    """h / (h + 1), where h = (exp(2|x|) - 1) / 2. The twos are folded into the constants."""
    size = _at_most(x.abs(), 10)
    n = _rounded(size, 2 / math.log(2))
    r = _fused(n, -math.log(2) / 2, size)  # One part of ln 2 will do: as n grows, h stops mattering.
    q = _fused(r * r, _polynomial(r, [each * 2 ** (at + 1) for at, each in enumerate(_EXP)]), r)
    power = build("scale", as_expr(1, f32), n)
    h = _fused(power, q, _fused(power, 0.5, -0.5))  # With no cancellation near 0.
    return _with_sign_of(x, h / (h + 1))


def _erf(x: Expr) -> Expr:
    size = _at_most(x.abs(), 4)
    far = 1 - _exp_in_range(_polynomial(size - 1, _ERF_FAR))
    near = _fused(size, _polynomial(size * size, _ERF_NEAR), size)
    return _with_sign_of(x, (size >= 1).where(far, near))


FLOAT32: dict[str, Callable[..., Expr]] = {"exp": _exp, "log": _log, "tanh": _tanh, "erf": _erf, "scale": _scale}
