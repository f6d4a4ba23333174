"""float64 functions as arithmetic that vectorises, to the same standard as those in `vector_math`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from typedtensor.expr.vector_math import at_most, fused, polynomial
from typedtensor.shapes.dtypes import f64, i64

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr

_LN2_HIGH, _LN2_LOW = 2977044472 / 2**32, -4.2009150726810846e-11
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**52, 0x4338 << 48
_ONE_BIT = 1 << 52  # Of the exponent.
_EXP = tuple(1 / math.factorial(at) for at in range(2, 14))
_ATAN = tuple((-1) ** at / (2 * at + 1) for at in range(10))
_SINE = tuple((-1) ** at / math.factorial(2 * at + 1) for at in range(1, 12))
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


def erf(x: Expr) -> Expr:
    size = at_most(x.astype(f64).abs(), 6)
    far = 1 - exp(-size * size) * polynomial((size - 2.5) / (size + 2.5), _ERF_FAR)
    near = fused(size, polynomial(size * size, _ERF_NEAR), size)
    return (size >= 1).where(far, near).astype(x.dtype)._call("copy_sign", x)


def power(base: Expr, exponent: Expr) -> Expr:
    """For float32, whose digits the error of a logarithm in float64 does not reach."""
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
    """To float32's digits. The smaller side over the larger is taken about tan(π / 8), where the series is short."""
    is_steep = y.abs() > x.abs()
    low, high = is_steep.where(x, y).abs(), is_steep.where(y, x).abs()
    ratio = (low == high).where(high > 0, low / high)
    is_far = ratio > math.tan(math.pi / 8)
    t = is_far.where((ratio - 1) / (ratio + 1), ratio)
    angle = t * polynomial(t * t, _ATAN) + is_far * (math.pi / 4)
    angle = is_steep.where(math.pi / 2 - angle, angle)
    return (x._like(1)._call("copy_sign", x) < 0).where(math.pi - angle, angle)._call("copy_sign", y)


def _sine_from(x: Expr, quarters: int) -> Expr:
    """sin(x + quarters · π / 2), for |x| up to `LARGEST_ANGLE`."""
    n = (x * (1 / math.pi) + quarters / 2).round()
    r, turned = x, 2 * n - quarters
    for part in _HALF_PI:
        r = fused(turned, -part, r)
    sine = fused(r * r * r, polynomial(r * r, _SINE), r)
    return (n * 0.5 == (n * 0.5).floor()).where(sine, -sine)


def sin(x: Expr) -> Expr:
    return (x == 0).where(x, _sine_from(x, 0))


def cos(x: Expr) -> Expr:
    return _sine_from(x, 1)


def has_short_quotient(a: Expr, b: Expr) -> Expr:
    """A divisor of 0, as the unused lanes of a short vector have, counts too: it gives NaN either way."""
    return ((a.abs() < b.abs() * 2.0**26) & (b.abs() > 2.0**-900) & (b.abs() < 2.0**900)) | (b == 0)


def remainder(a: Expr, b: Expr) -> Expr:
    """C's `fmod`, where it `has_short_quotient`, whose products with each half of `b` are exact."""
    rest, size = a.abs(), b.abs()
    high = (size._reinterpreted(i64) & -(1 << 27))._reinterpreted(f64)
    whole = (rest / size).floor()
    rest = rest - whole * high - whole * (size - high)
    return (rest < 0).where(rest + size, rest)._call("copy_sign", a)  # The quotient may have been rounded up.
