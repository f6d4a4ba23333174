"""`Expr`, a formula of one element."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NoReturn, Self, TypeAlias, cast
from weakref import WeakValueDictionary

from typedtensor.expr.functions import ScalarMethods
from typedtensor.expr.operators import OPERATORS
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.forking import interned
from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import DTYPES, Complex, ElementType, Floating, Inexact, bool_, complex_of, u8
from typedtensor.shapes.errors import DTypeError

# How often a value changes within a tensor: never, once a row of the last axis, or at every element.
UNIFORM, ROW, ELEMENT = range(3)

ROW_OPS = {"row_sum": "add", "row_max": "maximum", "row_min": "minimum"}
ROW_OP_OF = {combine: op for op, combine in ROW_OPS.items()}
COMPARISONS = ("less", "less_equal", "equal", "not_equal")

# For the ops whose result is not like their last operand: from that one's dtype to the result's.
_RESULT_DTYPES: dict[str, Callable[[ElementType], ElementType]] = {
    **dict.fromkeys(COMPARISONS, lambda dtype: bool_),
    **dict.fromkeys(("real", "imag", "modulus"), lambda dtype: dtype.real),
    "complex": complex_of,
}

# Powers that are spelt with products and roots, which are exact and vectorise.
SIMPLE_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4)

FUNCTIONS.update(OPERATORS)

_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


class Expr(ScalarMethods):
    """A formula of one element of a tensor, as a closure receives and returns it.

    Comparisons give 1 or 0 in the element type. Choose between values with `where`, not `if`.

    >>> tt.tensor([-2.0, 3.0]).apply_fn(lambda v: (v > 0).where(v, v / 4)).tolist()
    [-0.5, 3.0]
    """

    __slots__ = ("__weakref__", "dtype", "level", "op", "operands", "value")
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to us.

    op: str
    operands: tuple[Expr, ...]
    value: Any  # A constant's number, or a variable's position or name.
    dtype: ElementType
    level: int

    def __init__(self, *_: NoReturn) -> None:
        raise TypeError("Expr: a closure is given one; build others from it with operators and methods")

    __hash__ = object.__hash__  # Equal formulas are one object, so identity finds common subexpressions.

    def __bool__(self) -> NoReturn:
        raise TypeError("Expr: a formula has no truth value, so `if` cannot test it; use Expr.where(a, b)")

    def __float__(self) -> NoReturn:
        raise TypeError("Expr: a formula is not a number; use its own methods, such as v.exp(), not math.exp(v)")

    def __repr__(self) -> str:
        if self.op == "variable":
            return f"x{self.value}"
        return repr(self.value) if self.op == "constant" else f"{self.op}({', '.join(map(repr, self.operands))})"

    def _like(self, other: ExprLike) -> Expr:
        return as_expr(other, self.dtype)

    def _call(self, op: str, *others: ExprLike) -> Expr:
        return build(op, self, *map(self._like, others))

    def _reinterpreted(self, dtype: ElementType) -> Expr:
        """The same bits, read as another dtype of this size."""
        return intern("reinterpret", (self,), None, dtype, self.level)

    def _function(self, name: str) -> Self:
        name = "modulus" if name == "abs" and issubclass(self.dtype, Complex) else name
        on_integers = FUNCTIONS[name].on_integers
        if on_integers == "keep" and not issubclass(self.dtype, Floating):
            return self
        return cast("Self", self._floating(name) if on_integers == "refuse" else self._call(name))

    def _compare(self, op: str, other: ExprLike) -> Expr:
        return self._call(op, other).astype(self.dtype)

    def _floating(self, op: str, *others: ExprLike) -> Expr:
        checks.require_inexact(op, self.dtype)
        return self._call(op, *others)

    def _is_condition(self) -> bool:
        """Whether `&`, `|` and `~` treat it as true or false, and not as bits."""
        return issubclass(self.dtype, Floating) or (self.op == "cast" and self.operands[0].dtype is bool_)

    def _logical(self, op: str, other: ExprLike) -> Expr:
        right = self._like(other)
        if self._is_condition() and right._is_condition():
            return build(op, self.astype(bool_), right.astype(bool_)).astype(self.dtype)
        return build(op, self, right)

    def __add__(self, other: ExprLike) -> Expr:
        return self._call("add", other)

    def __radd__(self, other: float) -> Expr:
        return self._like(other) + self

    def __sub__(self, other: ExprLike) -> Expr:
        return self._call("subtract", other)

    def __rsub__(self, other: float) -> Expr:
        return self._like(other) - self

    def __mul__(self, other: ExprLike) -> Expr:
        return self._call("multiply", other)

    def __rmul__(self, other: float) -> Expr:
        return self._like(other) * self

    def __truediv__(self, other: ExprLike) -> Expr:
        return self._floating("divide", other)

    def __rtruediv__(self, other: float) -> Expr:
        return self._like(other) / self

    def __floordiv__(self, other: ExprLike) -> Expr:
        return self._call("floor_divide", other)

    def __rfloordiv__(self, other: float) -> Expr:
        return self._like(other) // self

    def __mod__(self, other: ExprLike) -> Expr:
        return self._call("remainder", other)

    def __rmod__(self, other: float) -> Expr:
        return self._like(other) % self

    def __pow__(self, exponent: ExprLike) -> Expr:
        general = self._call("power", exponent)
        if not isinstance(exponent, Expr) and exponent < 0 and not issubclass(self.dtype, Inexact):
            raise ValueError(f"pow: {self.dtype} has no negative powers, got {exponent}; use astype(f32)")
        if isinstance(exponent, Expr) or exponent not in SIMPLE_EXPONENTS:
            return general
        if exponent < 0:
            return 1 / self**-exponent
        if exponent == 0.5:
            return self.sqrt()
        if exponent <= 1:
            return self if exponent else self._like(1)
        return self ** int(exponent - 1) * self

    def __rpow__(self, base: float) -> Expr:
        return self._like(base) ** self

    def __neg__(self) -> Expr:
        return build("negative", self)

    def __pos__(self) -> Expr:
        return self

    def __lt__(self, other: ExprLike) -> Expr:
        return self._compare("less", other)

    def __le__(self, other: ExprLike) -> Expr:
        return self._compare("less_equal", other)

    def __gt__(self, other: ExprLike) -> Expr:
        return self._like(other) < self

    def __ge__(self, other: ExprLike) -> Expr:
        return self._like(other) <= self

    def __eq__(self, other: ExprLike) -> Expr:  # type: ignore[override]
        return self._compare("equal", other)

    def __ne__(self, other: ExprLike) -> Expr:  # type: ignore[override]
        return self._compare("not_equal", other)

    def __and__(self, other: ExprLike) -> Expr:
        return self._logical("bitwise_and", other)

    def __or__(self, other: ExprLike) -> Expr:
        return self._logical("bitwise_or", other)

    def __xor__(self, other: ExprLike) -> Expr:
        return self._logical("bitwise_xor", other)

    def __lshift__(self, count: ExprLike) -> Expr:
        checks.require_integer("lshift", self.dtype, "tensor")
        return self._call("left_shift", count)

    def __rshift__(self, count: ExprLike) -> Expr:
        checks.require_integer("rshift", self.dtype, "tensor")
        return self._call("right_shift", count)

    def __invert__(self) -> Expr:
        return build("invert", self.astype(bool_)).astype(self.dtype) if self._is_condition() else build("invert", self)

    def __abs__(self) -> Expr:
        return self.abs()

    def isnan(self) -> Expr:
        """1 for NaN, and otherwise 0."""
        return self != self

    def isinf(self) -> Expr:
        """1 for the infinities, and otherwise 0."""
        if issubclass(self.dtype, Complex):
            return build("real", self).isinf() | build("imag", self).isinf()
        return self.abs() == math.inf if issubclass(self.dtype, Floating) else self != self

    def isfinite(self) -> Expr:
        """0 for NaN and the infinities, and otherwise 1."""
        if issubclass(self.dtype, Complex):
            return self - self == 0
        return self.abs() < math.inf if issubclass(self.dtype, Floating) else self == self

    def atan2(self, x: ExprLike) -> Expr:
        """The angle of the point (x, this), from -π to π."""
        return self._floating("atan2", x)

    def logaddexp(self, other: ExprLike) -> Expr:
        """log(eˣ + eʸ), without overflow."""
        return self._floating("logaddexp", other)

    def minimum(self, other: ExprLike) -> Expr:
        """The smaller value, or NaN if either is."""
        return self._call("minimum", other)

    def maximum(self, other: ExprLike) -> Expr:
        """The larger value, or NaN if either is."""
        return self._call("maximum", other)

    def where(self, a: ExprLike, b: ExprLike) -> Expr:
        """`a` where this is not 0, and `b` elsewhere."""
        model = a if isinstance(a, Expr) else b if isinstance(b, Expr) else self
        return build("where", self.astype(bool_), model._like(a), model._like(b))

    def astype(self, dtype: ElementType) -> Expr:
        """The value in another element type."""
        if dtype is self.dtype:
            return self
        if not isinstance(dtype, type):  # A tensor's `dtype` is NumPy's, which equals its marker.
            return self.astype(checks.element_type("astype", next((x for x in DTYPES if dtype == x), dtype)))
        if self.op == "cast" and self.operands[0].dtype is bool_:
            return self.operands[0].astype(dtype)
        return intern("cast", (self,), None, dtype, self.level)

    def detach(self) -> Expr:
        """The same value, with no slope."""
        return build("detach", self)


ExprLike: TypeAlias = Expr | float


def intern(op: str, operands: tuple[Expr, ...], value: Any, dtype: ElementType, level: int) -> Expr:
    key = (op, repr(value), dtype, level, *map(id, operands))
    node = _interned.get(key)
    if node is None:
        node = object.__new__(Expr)
        node.op, node.operands, node.value, node.dtype, node.level = op, operands, value, dtype, level
        node = interned(_interned, key, node)
    return node


def build(op: str, *operands: Expr) -> Expr:
    """`op` of operands that already have the right dtypes."""
    dtype = _RESULT_DTYPES[op](operands[-1].dtype) if op in _RESULT_DTYPES else operands[-1].dtype
    level = ROW if op in ROW_OPS else max([operand.level for operand in operands])
    return intern(op, operands, None, dtype, level)


def row_sum(x: Expr) -> Expr:
    """The sum over the tensor's last axis."""
    return build("row_sum", x)


def row_max(x: Expr) -> Expr:
    """The largest value along the tensor's last axis. It has no slope: use it as a stabilising shift."""
    return build("row_max", x)


def variable(name: int | str, dtype: ElementType, level: int = ELEMENT) -> Expr:
    return intern("variable", (), name, dtype, level)


def integer_range(dtype: ElementType) -> tuple[int, int]:
    half = 1 << (8 * dtype.itemsize - 1)
    return (0, 1) if dtype is bool_ else (0, 255) if dtype is u8 else (-half, half - 1)


def fit_number(op: str, number: float, dtype: ElementType) -> float:
    """`number` as the Python type that matches `dtype`, if it can be held without wrapping."""
    if issubclass(dtype, Complex) and isinstance(number, complex):
        return number
    if issubclass(dtype, Inexact):
        try:
            return float(number)
        except OverflowError:
            raise OverflowError(f"{op}: the number is too large for any float") from None
    if not isinstance(number, Integral):
        raise DTypeError(f"{op}: the float {number} does not fit a tensor of {dtype}; use astype(f32)")
    low, high = integer_range(dtype)
    if not low <= int(number) <= high:
        raise OverflowError(f"{op}: {number} is outside the range of {dtype}, {low} to {high}")
    return bool(number) if dtype is bool_ else int(number)


def as_expr(term: object, dtype: ElementType) -> Expr:
    if isinstance(term, Expr):
        checks.common_dtype("Expr", term.dtype, dtype)
        return term
    if not isinstance(term, int | float | Real):
        raise DTypeError(f"Expr: a formula is made of Exprs and Python numbers, got {type(term).__name__}")
    number: Any = term
    return intern("constant", (), fit_number("Expr", number, dtype), dtype, UNIFORM)
