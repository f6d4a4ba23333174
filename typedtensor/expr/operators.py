"""The records of Python's operators, of the functions of two values, and of the steps that only kernels use.

One with no vector or CUDA code is plain arithmetic, which each printer has as an instruction or an operator.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from typedtensor.expr import vector_math, wide_vector_math
from typedtensor.expr.scalars import NO_GRADIENT, ScalarFunction, Spelling
from typedtensor.shapes.dtypes import Floating, bool_, u8

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr


def _divide_and_remainder(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Python's floored pair, from C's truncated one."""
    if issubclass(a.dtype, Floating):
        rest = a._call("truncated_remainder", b)
        overshot = (rest != 0) & ((rest < 0) != (b < 0))
        whole = ((a - rest) / b).round() - overshot
        return (b == 0).where(a / b, whole), overshot.where(rest + b, rest)
    # Dividing by 0, which is flagged apart, or the least integer by -1, which wraps in NumPy, would trap.
    negates = (b == -1) if a.dtype is not u8 else (b != b)
    safe = ((b == 0) | negates).where(1, b)
    whole, rest = a._call("truncated_divide", safe), a._call("truncated_remainder", safe)
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    return negates.where(-a, whole - overshot), overshot.where(rest + b, rest)


def _dividing(name: str, sign: str) -> Callable[[Any, Any, Any], Any]:
    """NumPy's own function gives 0 for an integer divisor of 0, which looks like any other result."""

    def divide(xp: Any, a: Any, b: Any) -> Any:
        if b.dtype.kind in "iu" and a.size and not b.all():
            raise ZeroDivisionError(f"{sign}: an integer divisor is 0; mask it first, or use astype(f32)")
        return getattr(xp, name)(a, b)

    return divide


def _spelt(
    numpy: str | Callable[..., Any], spelling: Spelling, slopes: tuple[Spelling, ...], cost: int = 1
) -> ScalarFunction:
    """A function that neither machine has with NumPy's results."""
    return ScalarFunction(numpy=numpy, slopes=slopes, vector=spelling, cuda=spelling, cost=cost)


def _extreme(numpy: str, onnx: str, beats: Spelling) -> ScalarFunction:
    """NaN wins, and a tie shares the gradient."""

    def spelling(a: Expr, b: Expr) -> Expr:
        return (beats(a, b) | (a != a) if issubclass(a.dtype, Floating) else beats(a, b)).where(a, b)

    def share(t: Expr, own: Expr, other: Expr) -> Expr:
        return beats(own, other).where(t, (own == other).where(t * 0.5, 0))

    slopes = lambda t, y, a, b: share(t, a, b), lambda t, y, a, b: share(t, b, a)
    return ScalarFunction(numpy=numpy, slopes=slopes, vector=spelling, cuda=spelling, onnx=onnx)


def _power(xp: Any, base: Any, exponent: Any) -> Any:
    if exponent.dtype.kind == "i" and (exponent < 0).any():
        raise ValueError("pow: an integer has no negative powers; use astype(f32)")
    return xp.power(base, exponent)


def _over_square_radius(a: Expr, b: Expr) -> Expr:
    """a / (a² + b²), scaled so that the squares neither overflow nor vanish; 0 at the origin."""
    size = a.abs().maximum(b.abs()).detach()
    at_origin = size == 0
    size = at_origin.where(1, size)
    a, b = a / size, b / size
    return a / at_origin.where(1, a * a + b * b) / size


def _shift_right(xp: Any, x: Any, bits: Any) -> Any:
    return (x.astype("uint64") >> bits.astype("uint64")).astype(x.dtype)


def _complex(xp: Any, real: Any, imag: Any) -> Any:
    """Not `real + 1j * imag`, in which an infinity would spoil the other part."""
    result = xp.empty(xp.broadcast_shapes(real.shape, imag.shape), f"complex{16 * real.dtype.itemsize}")
    result.real[...], result.imag[...] = real, imag
    return result


def _gap(a: Expr, b: Expr) -> Expr:
    """a - b, which is 0 for two equal infinities."""
    return ((a == b) & ~a.isfinite()).where(0, a - b)


def _logaddexp(a: Expr, b: Expr) -> Expr:
    return a.maximum(b) + (-_gap(a, b).abs()).exp().log1p()


def _share(a: Expr, b: Expr) -> Expr:
    """eᵃ / (eᵃ + eᵇ)."""
    return _gap(a, b).sigmoid()


def _shifted(a: Expr, count: Expr, op: str) -> Expr:
    """NumPy shifts every bit out if the count is negative or too large, where the machines do as they please."""
    return ((count >= 0) & (count < 8 * a.dtype.itemsize)).where(a._call(op, count), 0)


def _shifted_right(a: Expr, count: Expr) -> Expr:
    """The machines' own shift brings in zeros, so a negative number is shifted as its complement."""
    flip = -(a < 0)
    return _shifted(a ^ flip, count, "shift_right") ^ flip


def _atan2(y: Expr, x: Expr) -> Expr:
    angle = (y == 0).where(y, y / x)._call("atan")
    is_below, is_left = ((each < 0) | (1 / each < 0) for each in (y, x))  # The reciprocal shows a zero's sign.
    return is_left.where(angle + is_below.where(y._like(-math.pi), math.pi), angle)


# What has no slope because it gives integers or bools, with ONNX's name for it.
_GIVE_INTEGERS: dict[str, str | Spelling] = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "not_equal": lambda a, b: ~(a == b).astype(bool_),
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "invert": "BitwiseNot",
}

OPERATORS = {
    "add": ScalarFunction(numpy="add", onnx="Add", slopes=(lambda t, y, a, b: t, lambda t, y, a, b: t)),
    "subtract": ScalarFunction(numpy="subtract", onnx="Sub", slopes=(lambda t, y, a, b: t, lambda t, y, a, b: -t)),
    "multiply": ScalarFunction(
        numpy="multiply", onnx="Mul", slopes=(lambda t, y, a, b: t * b, lambda t, y, a, b: t * a)
    ),
    "divide": ScalarFunction(
        numpy="divide", onnx="Div", slopes=(lambda t, y, a, b: t / b, lambda t, y, a, b: -(t * y) / b)
    ),
    "negative": ScalarFunction(numpy="negative", onnx="Neg", slopes=(lambda t, y, x: -t,)),
    "floor_divide": _spelt(
        _dividing("floor_divide", "//"), lambda a, b: _divide_and_remainder(a, b)[0], NO_GRADIENT, cost=32
    ),
    "remainder": _spelt(
        _dividing("remainder", "%"),
        lambda a, b: _divide_and_remainder(a, b)[1],
        (lambda t, y, a, b: t, lambda t, y, a, b: -t * (a // b)),
        cost=32,
    ),
    "power": ScalarFunction(
        numpy=_power,
        slopes=(
            lambda t, y, a, b: (b == 0).where(0, t * (b * a ** (b - 1))),
            lambda t, y, a, b: ((a == 0) & (b >= 0)).where(0, t * (y * a.log())),
        ),
        vector=wide_vector_math.power,
        cuda="pow",
        onnx="Pow",
        cost=4,
    ),
    "maximum": _extreme("maximum", "Max", lambda a, b: a > b),
    "minimum": _extreme("minimum", "Min", lambda a, b: a < b),
    "atan2": ScalarFunction(
        numpy="arctan2",
        slopes=(lambda t, y, a, b: t * _over_square_radius(b, a), lambda t, y, a, b: -t * _over_square_radius(a, b)),
        vector=wide_vector_math.atan2,
        cuda="atan2",
        onnx=_atan2,
        cost=4,
    ),
    "logaddexp": _spelt(
        "logaddexp", _logaddexp, (lambda t, y, a, b: t * _share(a, b), lambda t, y, a, b: t * _share(b, a))
    ),
    "left_shift": _spelt("left_shift", lambda a, count: _shifted(a, count, "shift_left"), NO_GRADIENT),
    "right_shift": _spelt("right_shift", _shifted_right, NO_GRADIENT),
    **{name: ScalarFunction(numpy=name, slopes=NO_GRADIENT, onnx=onnx) for name, onnx in _GIVE_INTEGERS.items()},
    # The gradients of these five are in `complex_numbers.py`.
    "complex": ScalarFunction(numpy=_complex),
    "real": ScalarFunction(numpy=lambda xp, z: z.real.copy()),
    "imag": ScalarFunction(numpy=lambda xp, z: z.imag.copy()),
    "conj": ScalarFunction(numpy="conj"),
    "modulus": ScalarFunction(numpy="absolute"),
    "shift_right": ScalarFunction(numpy=_shift_right, slopes=NO_GRADIENT),
    "detach": ScalarFunction(numpy=lambda xp, x: x, slopes=NO_GRADIENT, onnx=lambda x: x),
    "cast": ScalarFunction(slopes=(lambda t, y, x: t.astype(y.dtype),)),
    "where": ScalarFunction(numpy="where", cost=6, onnx="Where"),  # Its two tangents are chosen between, and not added.
    "truncated_remainder": ScalarFunction(
        numpy="fmod",
        float32=wide_vector_math.narrowly(lambda a, b: a._call("truncated_remainder", b)),
        usually=(wide_vector_math.has_short_quotient, wide_vector_math.remainder),
        cuda="fmod",
        onnx="Mod",
    ),
    "truncated_divide": ScalarFunction(onnx="Div"),
    "multiply_add": ScalarFunction(vector="fmuladd", cuda="fma"),
    "larger": ScalarFunction(vector=lambda a, b: (a > b).where(a, b)),  # As the processor's own, which may drop NaN.
    "smaller": ScalarFunction(vector=lambda a, b: (a < b).where(a, b)),
    "shift_right_signed": ScalarFunction(numpy="right_shift"),
    "copy_sign": ScalarFunction(numpy="copysign", vector="copysign", cuda="copysign"),
    "scale": ScalarFunction(float32=vector_math.scale),
    "scale_in_range": ScalarFunction(float32=vector_math.scale_in_range),
    "exp_in_range": ScalarFunction(
        numpy="exp", vector=wide_vector_math.exp, float32=vector_math.exp_in_range, cuda="exp"
    ),
}
