"""The functions of one number. Each is a record and a method, which `Tensor` and `Expr` both inherit."""

from __future__ import annotations

import math
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from typedtensor.expr import vector_math, wide_vector_math
from typedtensor.expr.scalars import NO_GRADIENT, ScalarFunction
from typedtensor.expr.wide_vector_math import narrowly, odd

if TYPE_CHECKING:
    from typedtensor.expr.nodes import Expr


def _special(xp: Any) -> Any:
    return import_module("scipy.special" if xp.__name__ == "numpy" else "cupyx.scipy.special")


def _is_modest(x: Expr) -> Expr:
    return x.abs() <= wide_vector_math.LARGEST_ANGLE


def _sign(x: Expr) -> Expr:
    return (x != x).where(x, (x > 0) - (x < 0))


def _sigmoid(x: Expr) -> Expr:
    small = (-x.abs()).exp()
    return (x < 0).where(small, 1) / (1 + small)


def _expm1(x: Expr) -> Expr:
    """Near 0, the quotient cancels the rounding of `exp`."""
    grown = x.exp()
    return (grown == 1).where(x, (x.abs() < 1).where((grown - 1) * x / grown.log(), grown - 1))


def _log1p_for_onnx(x: Expr) -> Expr:
    """Near 0, the quotient cancels the rounding of the sum."""
    total = 1 + x
    return (total == 1).where(x, (x.abs() < 1).where(total.log() * x / (total - 1), total.log()))


def _softplus(x: Expr) -> Expr:
    return x.maximum(0) + (-x.abs()).exp().log1p()


class ScalarMethods:
    __slots__ = ()

    def _function(self, name: str) -> Self:
        """The function that has this name in `FUNCTIONS`, of each element."""
        raise NotImplementedError

    @ScalarFunction(
        numpy="absolute",
        slopes=(lambda t, y, x: t * x.sign(),),
        vector="fabs",
        cuda="fabs",
        on_integers="compute",
        onnx="Abs",
    )
    def abs(self) -> Self:
        """|x|, which for a complex tensor is real.

        >>> tt.tensor([-2, 3]).abs().tolist()
        [2, 3]
        """
        return self._function("abs")

    @ScalarFunction(numpy="sign", slopes=NO_GRADIENT, vector=_sign, cuda=_sign, on_integers="compute", onnx="Sign")
    def sign(self) -> Self:
        """-1, 0 or 1.

        >>> tt.tensor([-2, 0, 3]).sign().tolist()
        [-1, 0, 1]
        """
        return self._function("sign")

    @ScalarFunction(numpy="floor", slopes=NO_GRADIENT, vector="floor", cuda="floor", on_integers="keep", onnx="Floor")
    def floor(self) -> Self:
        """The nearest whole number that is no greater, in the same dtype.

        >>> tt.tensor([-1.5, 1.5]).floor().tolist()
        [-2.0, 1.0]
        """
        return self._function("floor")

    @ScalarFunction(numpy="ceil", slopes=NO_GRADIENT, vector="ceil", cuda="ceil", on_integers="keep", onnx="Ceil")
    def ceil(self) -> Self:
        """The nearest whole number that is no less, in the same dtype.

        >>> tt.tensor([-1.5, 1.5]).ceil().tolist()
        [-1.0, 2.0]
        """
        return self._function("ceil")

    @ScalarFunction(numpy="rint", slopes=NO_GRADIENT, vector="rint", cuda="rint", on_integers="keep", onnx="Round")
    def round(self) -> Self:
        """The nearest whole number, in the same dtype. A tie goes to the even one.

        >>> tt.tensor([0.5, 1.5, 2.6]).round().tolist()
        [0.0, 2.0, 3.0]
        """
        return self._function("round")

    @ScalarFunction(
        numpy="exp",
        slopes=(lambda t, y, x: t * y,),
        vector=wide_vector_math.exp,
        float32=vector_math.exp,
        cuda="exp",
        onnx="Exp",
    )
    def exp(self) -> Self:
        """eˣ.

        >>> tt.tensor([0.0]).exp().tolist()
        [1.0]
        """
        return self._function("exp")

    @ScalarFunction(
        numpy="expm1",
        slopes=(lambda t, y, x: t * x.exp(),),
        vector=_expm1,
        float32=vector_math.expm1,
        cuda="expm1",
        onnx=_expm1,
    )
    def expm1(self) -> Self:
        """eˣ − 1, accurate for small x.

        >>> tt.tensor(1e-30, f64).expm1().item()
        1e-30
        """
        return self._function("expm1")

    @ScalarFunction(
        numpy="log",
        slopes=(lambda t, y, x: t / x,),
        vector=wide_vector_math.log,
        float32=vector_math.log,
        cuda="log",
        onnx="Log",
    )
    def log(self) -> Self:
        """The natural logarithm.

        >>> tt.tensor([1.0, 0.0]).log().tolist()
        [0.0, -inf]
        """
        return self._function("log")

    @ScalarFunction(
        numpy="log1p",
        slopes=(lambda t, y, x: t / (1 + x),),
        vector=wide_vector_math.log1p,
        float32=vector_math.log1p,
        cuda="log1p",
        onnx=_log1p_for_onnx,
    )
    def log1p(self) -> Self:
        """log(1 + x), accurate for small x.

        >>> tt.tensor(1e-30, f64).log1p().item()
        1e-30
        """
        return self._function("log1p")

    @ScalarFunction(
        numpy="log2",
        slopes=(lambda t, y, x: t / (x * math.log(2)),),
        vector=wide_vector_math.logarithm(2),
        float32=narrowly(lambda x: x.log() / math.log(2)),
        cuda="log2",
        onnx=lambda x: x.log() / math.log(2),
    )
    def log2(self) -> Self:
        """The logarithm to base 2.

        >>> tt.tensor([8.0]).log2().tolist()
        [3.0]
        """
        return self._function("log2")

    @ScalarFunction(
        numpy="log10",
        slopes=(lambda t, y, x: t / (x * math.log(10)),),
        vector=wide_vector_math.logarithm(10),
        float32=narrowly(lambda x: x.log() / math.log(10)),
        cuda="log10",
        onnx=lambda x: x.log() / math.log(10),
    )
    def log10(self) -> Self:
        """The logarithm to base 10.

        >>> tt.tensor([1.0]).log10().tolist()
        [0.0]
        """
        return self._function("log10")

    @ScalarFunction(numpy="sqrt", slopes=(lambda t, y, x: t * 0.5 / y,), vector="sqrt", cuda="sqrt", onnx="Sqrt")
    def sqrt(self) -> Self:
        """The square root.

        >>> tt.tensor([9.0]).sqrt().tolist()
        [3.0]
        """
        return self._function("sqrt")

    @ScalarFunction(
        numpy=lambda xp, x: 1 / xp.sqrt(x),
        slopes=(lambda t, y, x: t * (-0.5 * y / x),),
        vector=lambda x: 1 / x.sqrt(),
        cuda="rsqrt",
    )
    def rsqrt(self) -> Self:
        """1 / √x.

        >>> tt.tensor([4.0]).rsqrt().tolist()
        [0.5]
        """
        return self._function("rsqrt")

    @ScalarFunction(
        numpy="sin",
        slopes=(lambda t, y, x: t * x.cos(),),
        float32=vector_math.sin,
        usually=(_is_modest, wide_vector_math.sin),
        cuda="sin",
        onnx="Sin",
    )
    def sin(self) -> Self:
        """The sine, of radians.

        >>> tt.tensor([0.0]).sin().tolist()
        [0.0]
        """
        return self._function("sin")

    @ScalarFunction(
        numpy="cos",
        slopes=(lambda t, y, x: -t * x.sin(),),
        float32=vector_math.cos,
        usually=(_is_modest, wide_vector_math.cos),
        cuda="cos",
        onnx="Cos",
    )
    def cos(self) -> Self:
        """The cosine, of radians.

        >>> tt.tensor([0.0]).cos().tolist()
        [1.0]
        """
        return self._function("cos")

    @ScalarFunction(
        numpy="tan",
        slopes=(lambda t, y, x: t * (1 + y * y),),
        float32=lambda x: x.sin() / x.cos(),
        usually=(_is_modest, wide_vector_math.tan),
        cuda="tan",
        onnx="Tan",
    )
    def tan(self) -> Self:
        """The tangent, of radians.

        >>> tt.tensor([0.0]).tan().tolist()
        [0.0]
        """
        return self._function("tan")

    @ScalarFunction(
        numpy="arcsin",
        slopes=(lambda t, y, x: t / ((1 - x) * (1 + x)).sqrt(),),
        vector=wide_vector_math.asin,
        cuda="asin",
        onnx="Asin",
        cost=4,
    )
    def asin(self) -> Self:
        """The inverse sine, from -π/2 to π/2.

        >>> round(tt.tensor(1.0).asin().item(), 4)
        1.5708
        """
        return self._function("asin")

    @ScalarFunction(
        numpy="arccos",
        slopes=(lambda t, y, x: -t / ((1 - x) * (1 + x)).sqrt(),),
        vector=wide_vector_math.acos,
        cuda="acos",
        onnx="Acos",
        cost=4,
    )
    def acos(self) -> Self:
        """The inverse cosine, from 0 to π.

        >>> round(tt.tensor(-1.0).acos().item(), 4)
        3.1416
        """
        return self._function("acos")

    @ScalarFunction(
        numpy="arctan",
        slopes=(lambda t, y, x: t / (1 + x * x),),
        vector=lambda x: wide_vector_math.atan2(x, x._like(1)),
        cuda="atan",
        onnx="Atan",
        cost=4,
    )
    def atan(self) -> Self:
        """The inverse tangent, from -π/2 to π/2.

        >>> round(tt.tensor(1.0).atan().item(), 4)
        0.7854
        """
        return self._function("atan")

    @ScalarFunction(
        numpy="sinh",
        slopes=(lambda t, y, x: t * x.cosh(),),
        vector=wide_vector_math.sinh,
        float32=odd(lambda x: (x.exp() - 1 / x.exp()) * 0.5),
        cuda="sinh",
        onnx="Sinh",
    )
    def sinh(self) -> Self:
        """The hyperbolic sine.

        >>> round(tt.tensor(1.0).sinh().item(), 4)
        1.1752
        """
        return self._function("sinh")

    @ScalarFunction(
        numpy="cosh",
        slopes=(lambda t, y, x: t * x.sinh(),),
        vector=wide_vector_math.cosh,
        float32=narrowly(lambda x: (x.exp() + 1 / x.exp()) * 0.5),
        cuda="cosh",
        onnx="Cosh",
    )
    def cosh(self) -> Self:
        """The hyperbolic cosine.

        >>> round(tt.tensor(1.0).cosh().item(), 4)
        1.5431
        """
        return self._function("cosh")

    @ScalarFunction(
        numpy="tanh",
        slopes=(lambda t, y, x: t * (1 - y * y),),
        vector=wide_vector_math.tanh,
        float32=vector_math.tanh,
        cuda="tanh",
        onnx="Tanh",
    )
    def tanh(self) -> Self:
        """The hyperbolic tangent.

        >>> tt.tensor([0.0, 20.0]).tanh().tolist()
        [0.0, 1.0]
        """
        return self._function("tanh")

    @ScalarFunction(
        numpy="arcsinh",
        slopes=(lambda t, y, x: t / y.cosh(),),
        vector=wide_vector_math.asinh,
        float32=odd(lambda x: (x + (x * x + 1).sqrt()).log()),
        cuda="asinh",
        onnx="Asinh",
    )
    def asinh(self) -> Self:
        """The inverse hyperbolic sine.

        >>> round(tt.tensor(1.0).asinh().item(), 4)
        0.8814
        """
        return self._function("asinh")

    @ScalarFunction(
        numpy="arccosh",
        slopes=(lambda t, y, x: t / ((x - 1).sqrt() * (x + 1).sqrt()),),
        vector=wide_vector_math.acosh,
        float32=narrowly(lambda x: (x + (x - 1).sqrt() * (x + 1).sqrt()).log()),
        cuda="acosh",
        onnx="Acosh",
    )
    def acosh(self) -> Self:
        """The inverse hyperbolic cosine.

        >>> round(tt.tensor(2.0).acosh().item(), 4)
        1.317
        """
        return self._function("acosh")

    @ScalarFunction(
        numpy="arctanh",
        slopes=(lambda t, y, x: t / ((1 - x) * (1 + x)),),
        vector=wide_vector_math.atanh,
        float32=odd(lambda x: ((1 + x) / (1 - x)).log() * 0.5),
        cuda="atanh",
        onnx="Atanh",
    )
    def atanh(self) -> Self:
        """The inverse hyperbolic tangent.

        >>> round(tt.tensor(0.5).atanh().item(), 4)
        0.5493
        """
        return self._function("atanh")

    @ScalarFunction(
        numpy=lambda xp, x: xp.reciprocal(xp.exp(xp.negative(x)) + 1),
        slopes=(lambda t, y, x: t * (y * (1 - y)),),
        vector=_sigmoid,
        cuda=_sigmoid,
        onnx="Sigmoid",
    )
    def sigmoid(self) -> Self:
        """1 / (1 + e⁻ˣ).

        >>> tt.tensor([0.0]).sigmoid().tolist()
        [0.5]
        """
        return self._function("sigmoid")

    @ScalarFunction(
        numpy=lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))),
        slopes=(lambda t, y, x: t * x.sigmoid(),),
        vector=_softplus,
        cuda=_softplus,
    )
    def softplus(self) -> Self:
        """log(1 + eˣ), without overflow.

        >>> tt.tensor([-1000.0, 1000.0]).softplus().tolist()
        [0.0, 1000.0]
        """
        return self._function("softplus")

    @ScalarFunction(
        numpy=lambda xp, x: _special(xp).erf(x),
        slopes=(lambda t, y, x: t * (2 / math.sqrt(math.pi) * (-(x * x)).exp()),),
        vector=wide_vector_math.erf,
        float32=vector_math.erf,
        cuda="erf",
        cost=32,
        onnx="Erf",
    )
    def erf(self) -> Self:
        """The error function.

        >>> tt.tensor([0.0, 10.0]).erf().tolist()
        [0.0, 1.0]
        """
        return self._function("erf")
