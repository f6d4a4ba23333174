"""float64 functions as arithmetic that vectorises, to the same standard as those in `vector_math`."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import TYPE_CHECKING

from typedtensor.expr.vector_math import at_most, fused, polynomial
from typedtensor.shapes.dtypes import f64, i64

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr

_LN2_HIGH, _LN2_LOW = 2977044472 / 2**32, -4.2009150726810846e-11
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**52, 0x4338 << 48
_ONE_BIT = 1 << 52  # Of the exponent.
_EXP = tuple(1 / math.factorial(at) for at in range(2, 14))
_ATAN = tuple((-1) ** at / (2 * at + 1) for at in range(1, 21))
_ATANH = tuple(2 / (2 * at + 1) for at in range(1, 13))  # (2 atanh(s) - 2s) / s³, in s².
_SINH = tuple(1 / math.factorial(2 * at + 1) for at in range(1, 10))
_SINE = tuple((-1) ** at / math.factorial(2 * at + 1) for at in range(1, 12))
_COSINE = tuple((-1) ** at / math.factorial(2 * at) for at in range(10))  # Up to π / 4.
# π / 2 in parts of 32 bits, whose products with a number of quarter turns are exact.
_HALF_PI = (1.5707963267341256, 6.07710049817245e-11, 8.333742917250222e-20, 1.2706558760139879e-29)
LARGEST_ANGLE = 2.0**20
# Chebyshev fits: erf(x) / x - 1 in x² on [0, 1], and erfc(x) exp(x²) in (x - 2.5) / (x + 2.5) on [1, 6].
_ERF_NEAR = (
    0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777, 0.0052239776071164225,
    -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
    -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)  # fmt: skip
_ERF_FAR = (
    0.2108063640611436, -0.37173673394897294, 0.2517131932174488, -0.12503305237891782, 0.03992253907546523,
    -0.003993701160123029, -0.0026423659518134547, 0.0008759152875774328, 0.0002283799633257643,
    -0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05, 7.499735050763299e-06,
    -2.2328516517555215e-06, -1.587633893127344e-06,
)  # fmt: skip


def _power_of_two(n: Expr) -> Expr:
    """2ⁿ for a whole n from -1022 to 1023."""
    return ((n + (_ROUNDER + 1023))._reinterpreted(i64) * _ONE_BIT)._reinterpreted(f64)


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """A whole n and a small q, with exp(x) = 2ⁿ (1 + q)."""
    n = (x * (1 / math.log(2))).round()
    r = fused(n, -_LN2_LOW, fused(n, -_LN2_HIGH, x))
    return n, fused(r * r, polynomial(r, _EXP), r)


def _scaled(x: Expr, n: Expr) -> Expr:
    """x · 2ⁿ. The power is in two factors, so that the result overflows and goes subnormal by itself."""
    half = (n * 0.5).floor()
    return x * _power_of_two(half) * _power_of_two(n - half)


def _leading(x: Expr, bits: int = 26) -> Expr:
    """With only its first `bits` significant bits. The product of two that have 26 is exact."""
    return (x._reinterpreted(i64) & -(1 << (53 - bits)))._reinterpreted(f64)


def _split(number: Fraction) -> tuple[float, float]:
    """A constant near 1 as 26 bits at most, and the rest."""
    high = Fraction(math.floor(number * 2**25), 2**25)
    return float(high), float(number - high)


def exp(x: Expr) -> Expr:
    wide = x.astype(f64)
    n, q = _reduced(at_most((wide < -746).where(-746, wide), 710))
    return _scaled(q + 1, n).astype(x.dtype)


def _exponent_and_fraction(x: Expr) -> tuple[Expr, Expr]:
    """A whole n and an f with x = 2ⁿ (1 + f), where 1 + f is between √½ and √2."""
    subnormal = x < 2.0**-1022
    bits = subnormal.where(x * 2.0**54, x)._reinterpreted(i64)
    exponent = (bits - 0x3FE6A09E667F3BCD)._call("shift_right_signed", 52)
    n = (exponent + _ROUNDER_BITS)._reinterpreted(f64) - _ROUNDER - subnormal.where(54, 0)
    return n, (bits - exponent * _ONE_BIT)._reinterpreted(f64) - 1


def _with_edges(x: Expr, logarithm: Expr) -> Expr:
    """A logarithm of `x` that was right only if that is positive and finite."""
    return (x > 0).where((x == math.inf).where(x, logarithm), (x == 0).where(-math.inf, math.nan))


def log(x: Expr) -> Expr:
    n, f = _exponent_and_fraction(wide := x.astype(f64))
    s = f / (2 + f)  # log(1 + f) = 2 atanh(s), and 2s = f - s f.
    tail = s * s * polynomial(s * s, _ATANH[:10])  # The rest are for `_long_log`.
    return _with_edges(wide, fused(n, _LN2_HIGH, fused(n, _LN2_LOW, fused(s, tail - f, f)))).astype(x.dtype)


def _long_log(x: Expr) -> tuple[Expr, Expr]:
    """log(x) to 64 bits, as the first 26 and the rest. It needs no fused product, which NumPy could not repeat."""
    n, f = _exponent_and_fraction(x)
    # atanh(f / (2 + f)) = atanh(s) + atanh(d), for an s so short that its cube is exact.
    s = _leading(f / (2 + f), 17)
    d = (f - 2 * s - s * _leading(f) - s * (f - _leading(f))) / (2 + f - f * s)
    cube, (factor, rest) = s * s * s, _split(Fraction(2, 3))
    whole, third = n * _LN2_HIGH, _leading(cube) * factor
    small = n * _LN2_LOW + (cube - _leading(cube)) * factor + cube * rest + d * d * d * _ATANH[0]
    small = small + 2 * d + cube * (s * s) * polynomial(s * s, _ATANH[1:])
    high = _leading(whole + 2 * s + third + small)
    return high, whole - high + 2 * s + third + small


def logarithm(base: int) -> Callable[[Expr], Expr]:
    """The logarithm to a base, which is exact at its powers."""
    factor, rest = _split(1 / Fraction(Decimal(base).ln(Context(prec=40))))

    def function(x: Expr) -> Expr:
        high, low = _long_log(x)
        return _with_edges(x, high * factor + (high * rest + low * (factor + rest)))

    return function


def log1p(x: Expr) -> Expr:
    """The last term makes up for the rounding of the sum."""
    total = 1 + x
    mended = (total > 0) & (total < 2.0**53)
    return (total == 1).where(x, total.log() + mended.where((x - (total - 1)) / total, 0))


def _half_of_exp(x: Expr) -> Expr:
    """exp(|x|) / 2, which overflows later than exp does."""
    n, q = _reduced(at_most(x.abs(), 711))
    return _scaled(q + 1, n - 1)


def sinh(x: Expr) -> Expr:
    size, half = x.abs(), _half_of_exp(x)
    near = fused(size * (x * x), polynomial(x * x, _SINH), size)
    return (size < 1).where(near, half - 0.25 / half)._call("copy_sign", x)


def cosh(x: Expr) -> Expr:
    return _half_of_exp(x) + 0.25 / _half_of_exp(x)


def _log1p_or_of_double(rest: Expr, x: Expr) -> Expr:
    """log(1 + rest); but log(2x) for a large x, where the two agree and `rest` may have overflowed."""
    is_large = x > 2.0**60
    return log1p(is_large.where(x, rest)) + is_large.where(x._like(math.log(2)), 0)


def asinh(x: Expr) -> Expr:
    return _log1p_or_of_double(x.abs() + x * x / (1 + (1 + x * x).sqrt()), x.abs())._call("copy_sign", x)


def acosh(x: Expr) -> Expr:
    return (x < 1).where(math.nan, _log1p_or_of_double(x - 1 + ((x - 1) * (x + 1)).sqrt(), x))


def atanh(x: Expr) -> Expr:
    return (log1p(2 * x.abs() / (1 - x.abs())) * 0.5)._call("copy_sign", x)


def tanh(x: Expr) -> Expr:
    """h / (h + 2), where h = exp(2|x|) - 1."""
    n, q = _reduced(2 * at_most(x.astype(f64).abs(), 20))
    h = fused(_power_of_two(n), q, _power_of_two(n) - 1)
    return (h / (h + 2)).astype(x.dtype)._call("copy_sign", x)


def erf(x: Expr) -> Expr:
    size = at_most(x.astype(f64).abs(), 6)
    far = 1 - exp(-size * size) * polynomial((size - 2.5) / (size + 2.5), _ERF_FAR)
    near = fused(size, polynomial(size * size, _ERF_NEAR), size)
    return (size >= 1).where(far, near).astype(x.dtype)._call("copy_sign", x)


def _long_power(size: Expr, exponent: Expr) -> Expr:
    """Of a size that is not negative. Only the last sum rounds much, so a power that a float can hold is exact."""
    high, low = _long_log(size)
    first = _leading(exponent) * high
    n = (first * (1 / math.log(2))).round()
    r, rest = first - n * _LN2_HIGH, (exponent - _leading(exponent)) * high + exponent * low - n * _LN2_LOW
    tail = (r + rest) * (r + rest) * polynomial(r + rest, _EXP)
    result = _scaled((1 + r) + (1 - (1 + r) + r + rest + tail), n)
    roughly = exponent * _with_edges(size, high)
    return (roughly.abs() < 750).where(result, (roughly < 0).where(0, roughly * math.inf))


def power(base: Expr, exponent: Expr) -> Expr:
    if base.dtype is f64:
        size = _long_power(base.abs(), exponent)
    else:  # The error of a logarithm in float64 does not reach its digits.
        size = exp(exponent.astype(f64) * log(base.abs().astype(f64))).astype(base.dtype)
    is_whole, half = exponent == exponent.floor(), exponent * 0.5
    size = ((exponent == 0) | (base == 1) | ((base == -1) & is_whole)).where(1, size)
    signed = (is_whole & (half != half.floor())).where(size._call("copy_sign", base), size)
    return ((base < 0) & (base > -math.inf) & ~is_whole).where(math.nan, signed)


def narrowly(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """A function of float32s that is worked in float64, where a plain formula loses no digit that shows."""
    return lambda *operands: function(*(x.astype(f64) for x in operands)).astype(operands[0].dtype)


def odd(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """`narrowly`, of a function that is given for x > 0, is odd, and is x itself near 0."""
    return narrowly(lambda x: (x.abs() < 2.0**-13).where(x, function(x.abs())._call("copy_sign", x)))


def atan2(y: Expr, x: Expr) -> Expr:
    """The smaller side over the larger is taken about tan(π / 8), where the series is short."""
    series, dtype = _ATAN if x.dtype is f64 else _ATAN[:9], x.dtype  # A float32 needs fewer terms.
    x, y = x.astype(f64), y.astype(f64)
    is_steep = y.abs() > x.abs()
    low, high = is_steep.where(x, y).abs(), is_steep.where(y, x).abs()
    scale = (high > 1).where(high._like(0.5), 2.0**60)  # So that nothing overflows, or is rounded as a subnormal.
    less, more = low * scale, high * scale
    is_far = (less >= more * math.tan(math.pi / 8)) & (low > 0)
    t = (low == high).where(0, is_far.where(less - more, low) / is_far.where(less + more, high))
    angle = fused(t * t * t, polynomial(t * t, series), t) + is_far * (math.pi / 4)
    angle = is_steep.where(math.pi / 2 - angle, angle)
    return (x._like(1)._call("copy_sign", x) < 0).where(math.pi - angle, angle)._call("copy_sign", y).astype(dtype)


def asin(x: Expr) -> Expr:
    return atan2(x, ((1 - x) * (1 + x)).sqrt())


def acos(x: Expr) -> Expr:
    return atan2(((1 - x) * (1 + x)).sqrt(), x)


def _turned_back(x: Expr, quarters: Expr) -> Expr:
    """x - quarters · π / 2, for |x| up to `LARGEST_ANGLE`."""
    for part in _HALF_PI:
        x = fused(quarters, -part, x)
    return x


def _sine(r: Expr) -> Expr:
    return fused(r * r * r, polynomial(r * r, _SINE), r)


def _is_even(n: Expr) -> Expr:
    return n * 0.5 == (n * 0.5).floor()


def _sine_from(x: Expr, quarters: int) -> Expr:
    """sin(x + quarters · π / 2)."""
    n = (x * (1 / math.pi) + quarters / 2).round()
    sine = _sine(_turned_back(x, 2 * n - quarters))
    return _is_even(n).where(sine, -sine)


def sin(x: Expr) -> Expr:
    return (x == 0).where(x, _sine_from(x, 0))


def cos(x: Expr) -> Expr:
    return _sine_from(x, 1)


def tan(x: Expr) -> Expr:
    n = (x * (2 / math.pi)).round()
    r = _turned_back(x, n)
    sine, cosine = _sine(r), polynomial(r * r, _COSINE)
    return (x == 0).where(x, _is_even(n).where(sine, -cosine) / _is_even(n).where(cosine, sine))


def has_short_quotient(a: Expr, b: Expr) -> Expr:
    """A divisor of 0, as the unused lanes of a short vector have, counts too: it gives NaN either way."""
    return ((a.abs() < b.abs() * 2.0**26) & (b.abs() > 2.0**-900) & (b.abs() < 2.0**900)) | (b == 0)


def remainder(a: Expr, b: Expr) -> Expr:
    """C's `fmod`, where it `has_short_quotient`, whose products with each half of `b` are exact."""
    rest, size = a.abs(), b.abs()
    high = _leading(size)
    whole = (rest / size).floor()
    rest = rest - whole * high - whole * (size - high)
    return (rest < 0).where(rest + size, rest)._call("copy_sign", a)  # The quotient may have been rounded up.
