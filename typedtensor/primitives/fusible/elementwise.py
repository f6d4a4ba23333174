"""The element-wise ops, one formula each."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial

from typedtensor.expr import complex_numbers
from typedtensor.expr.functions import ScalarMethods
from typedtensor.expr.nodes import SIMPLE_EXPONENTS, Expr, ExprLike
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.registry import RULES, op_name


def _op(public_name: str, function: Callable[..., ExprLike], backward: Callable[..., Expr] | None = None) -> Formula:
    return Formula(op_name(public_name), RULES[public_name], function, backward)


def _method(name: str, function: Callable[..., ExprLike], backward: Callable[..., Expr] | None = None) -> Formula:
    return _op(f"Tensor.{name}", function, backward)


def squared_error(x: Expr, target: Expr) -> Expr:
    return (x - target) ** 2


ADD = _method("__add__", operator.add)
SUBTRACT = _method("__sub__", operator.sub)
MULTIPLY = _method("__mul__", operator.mul)
DIVIDE = _method("__truediv__", operator.truediv)
FLOOR_DIVIDE = _method("__floordiv__", operator.floordiv)
REMAINDER = _method("__mod__", operator.mod)
FLOOR_DIVIDE.checks_indices = REMAINDER.checks_indices = True
NEGATE = _method("__neg__", operator.neg)
LESS = _method("__lt__", operator.lt)
LESS_EQUAL = _method("__le__", operator.le)
GREATER = _method("__gt__", operator.gt)
GREATER_EQUAL = _method("__ge__", operator.ge)
EQUAL = _method("__eq__", operator.eq)
NOT_EQUAL = _method("__ne__", operator.ne)
AND = _method("__and__", operator.and_)
OR = _method("__or__", operator.or_)
XOR = _method("__xor__", operator.xor)
SHIFT_LEFT = _method("__lshift__", operator.lshift)
SHIFT_RIGHT = _method("__rshift__", operator.rshift)
INVERT = _method("__invert__", operator.invert)
MAXIMUM = _op("maximum", Expr.maximum)
MINIMUM = _op("minimum", Expr.minimum)
ATAN2 = _op("atan2", Expr.atan2)
LOGADDEXP = _op("logaddexp", Expr.logaddexp)
WHERE = _op("where", Expr.where)
MASKED_FILL = _method("masked_fill", lambda x, mask, value: mask.where(value, x))
LINEAR_COMB = _method("linear_comb", lambda a, alpha, b, beta: alpha * a + beta * b)

SCALAR_FUNCTIONS = {name: _method(name, getattr(Expr, name)) for name in vars(ScalarMethods) if name in FUNCTIONS}
IS_NAN = _method("isnan", Expr.isnan)
IS_INF = _method("isinf", Expr.isinf)
IS_FINITE = _method("isfinite", Expr.isfinite)
SQUARE = _method("square", lambda x: x * x, lambda g, y, x: g * (x + x))
RECIPROCAL = _method("reciprocal", lambda x: 1 / x, lambda g, y, x: -g * y * y)
SILU = _method("silu", lambda x: x * x.sigmoid())
SQUARED_ERROR = _method("squared_error", squared_error)
COMPLEX = _op("complex", complex_numbers.joined)
REAL = _method("real", complex_numbers.real)
IMAG = _method("imag", complex_numbers.imag)
CONJUGATE = _method("conj", complex_numbers.conjugate)
ANGLE = _method("angle", lambda z: complex_numbers.imag(z).atan2(complex_numbers.real(z)))
CLONE = Formula("clone", lambda x: x, lambda x: x)

GELU = {
    "none": _method("gelu", lambda x: x * (0.5 + 0.5 * (x * math.sqrt(0.5)).erf())),
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative u.
    "tanh": _method("gelu", lambda x: x * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()),
}


def _clipped(x: Expr) -> Expr:
    return x.maximum(0).minimum(1)


# Each slope is written in terms of the output, so that a fused layer need not keep the pre-activation.
ACTIVATIONS = {
    "relu": _method("relu", lambda x: x.maximum(0), lambda g, y, *_: (y > 0).where(g, 0)),
    "crelu": _method("crelu", _clipped, lambda g, y, *_: ((y > 0) & (y < 1)).where(g, 0)),
    "screlu": _method(
        "screlu", lambda x: _clipped(x) ** 2, lambda g, y, *_: ((y > 0) & (y < 1)).where(g * (2 * y.sqrt()), 0)
    ),
    "sqrrelu": _method("sqrrelu", lambda x: x.maximum(0) ** 2, lambda g, y, *_: (y > 0).where(g * (2 * y.sqrt()), 0)),
    "sigmoid": _method("sigmoid", Expr.sigmoid, lambda g, y, *_: g * (y * (1 - y))),
}
SCALAR_FUNCTIONS["sigmoid"] = ACTIVATIONS["sigmoid"]  # The compiler knows an activation by its identity.


def _at_least(x: Expr, lo: Expr) -> Expr:
    return (x < lo).where(lo, x)


def _at_most(x: Expr, hi: Expr) -> Expr:
    return (x > hi).where(hi, x)


CLAMP = _method("clamp", lambda x, lo, hi: _at_most(_at_least(x, lo), hi))
CLAMP_BELOW = _method("clamp", _at_least)
CLAMP_ABOVE = _method("clamp", _at_most)


def _absolute_power(x: Expr, p: ExprLike) -> Expr:
    power = x.abs() ** p
    return (x == 0).where(power.detach(), power)


_POWERS: dict[str, Callable[..., Expr]] = {
    "__pow__": operator.pow,
    "abs_pow": _absolute_power,
    "power_error": lambda x, t, p: _absolute_power(x - t, p),
}


@cache
def _power(name: str, exponent: float | None) -> Formula:
    function = _POWERS[name]
    if exponent is None:
        return _method(name, function)
    return _method(name, lambda *operands: function(*operands[:-1], exponent))


def power(name: str, exponent: object) -> Formula:
    """The op `name`, whose last operand is `exponent`. Simple exponents get a formula of their own."""
    if not isinstance(exponent, int | float) or exponent not in SIMPLE_EXPONENTS:
        return _power(name, None)
    return _power(name, int(exponent) if exponent == int(exponent) else exponent)


@cache
def cast(dtype: ElementType) -> Formula:
    return Formula("astype", partial(RULES["Tensor.astype"], dtype=dtype), lambda x: x)
