"""The functions of each element as NumPy spells them: `tt.exp(x)` is `x.exp()`."""

from collections.abc import Callable
from typing import Any

from typedtensor.core.base import require_tensor
from typedtensor.core.dispatch import apply
from typedtensor.core.methods.elementwise import ElementwiseMethods
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.fusible.elementwise import COMPLEX, LOGADDEXP
from typedtensor.shapes.dtypes import bool_


def _function(method: Callable[[Any], Any]) -> Callable[[Tensor[S, E]], Tensor[S, E]]:
    name = method.__name__

    def function(x: Tensor[S, E], /) -> Any:
        require_tensor(name, x)
        return method(x)

    # The method's example is left with the method.
    function.__name__ = function.__qualname__ = name
    function.__doc__ = str(method.__doc__).partition("\n\n")[0]
    return function


def _part(method: Callable[[Any], Any]) -> Callable[[Tensor[S, Any]], Tensor[S, Any]]:
    return _function(method)


def _predicate(method: Callable[[Any], Any]) -> Callable[[Tensor[S, Any]], Tensor[S, bool_]]:
    return _function(method)


abs = _function(Tensor.abs)
sign = _function(Tensor.sign)
floor = _function(Tensor.floor)
ceil = _function(Tensor.ceil)
round = _function(Tensor.round)
square = _function(Tensor.square)
reciprocal = _function(Tensor.reciprocal)
sqrt = _function(Tensor.sqrt)
rsqrt = _function(Tensor.rsqrt)

exp = _function(Tensor.exp)
expm1 = _function(Tensor.expm1)
log = _function(Tensor.log)
log1p = _function(Tensor.log1p)
log2 = _function(Tensor.log2)
log10 = _function(Tensor.log10)

sin = _function(Tensor.sin)
cos = _function(Tensor.cos)
tan = _function(Tensor.tan)
asin = _function(Tensor.asin)
acos = _function(Tensor.acos)
atan = _function(Tensor.atan)

sinh = _function(Tensor.sinh)
cosh = _function(Tensor.cosh)
tanh = _function(Tensor.tanh)
asinh = _function(Tensor.asinh)
acosh = _function(Tensor.acosh)
atanh = _function(Tensor.atanh)

sigmoid = _function(Tensor.sigmoid)
softplus = _function(Tensor.softplus)
erf = _function(Tensor.erf)

conj = _function(Tensor.conj)
angle = _part(Tensor.angle)
real = _part(vars(ElementwiseMethods)["real"].fget)
imag = _part(vars(ElementwiseMethods)["imag"].fget)

isnan = _predicate(Tensor.isnan)
isinf = _predicate(Tensor.isinf)
isfinite = _predicate(Tensor.isfinite)


def logaddexp(a: Tensor[Any, E] | float, b: Tensor[Any, E] | float) -> Tensor[Any, E]:
    """log(eᵃ + eᵇ) of each pair, without overflow.

    >>> tt.logaddexp(tt.tensor([1000.0]), -float("inf")).tolist()
    [1000.0]
    """
    return apply(LOGADDEXP, a, b)


def complex(real: Tensor[Any, E] | float, imag: Tensor[Any, E] | float) -> Tensor[Any, Any]:
    """Complex numbers from their parts: `c64` from `f32`, and `c128` from `f64`.

    >>> tt.complex(tt.tensor([1.0, 2.0]), -1).tolist()
    [(1-1j), (2-1j)]
    """
    return apply(COMPLEX, real, imag)
