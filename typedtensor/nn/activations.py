"""Layers that keep their input's shape and have no weights."""

from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from typedtensor.core.dispatch import apply
from typedtensor.core.methods.formulas import apply_formula
from typedtensor.core.ops import layers
from typedtensor.core.tensor import Tensor
from typedtensor.expr.nodes import Expr
from typedtensor.nn.arguments import finite, probability
from typedtensor.nn.layer import F, Layer, S, constant
from typedtensor.nn.module import Module
from typedtensor.primitives.fusible.elementwise import MULTIPLY
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.rules.elementwise import gelu
from typedtensor.shapes.spec import Spec

Axis = TypeVar("Axis", default=Any)


class Identity(Layer):
    """Returns its input.

    >>> nn.Identity()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-1. ,  0.5,  2. ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        return x


class ReLU(Layer):
    """max(x, 0).

    >>> nn.ReLU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0. , 0.5, 2. ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.relu()


class CReLU(Layer):
    """clamp(x, 0, 1).

    >>> nn.CReLU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0. , 0.5, 1. ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.crelu()


class SCReLU(Layer):
    """clamp(x, 0, 1)².

    >>> nn.SCReLU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0.  , 0.25, 1.  ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.screlu()


class SqrReLU(Layer):
    """max(x, 0)².

    >>> nn.SqrReLU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0.  , 0.25, 4.  ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.sqrrelu()


class SiLU(Layer):
    """x · σ(x).

    >>> nn.SiLU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-0.27,  0.31,  1.76], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.silu()


class Sigmoid(Layer):
    """σ(x) = 1 / (1 + e⁻ˣ).

    >>> nn.Sigmoid()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0.27, 0.62, 0.88], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.sigmoid()


class Tanh(Layer):
    """The hyperbolic tangent.

    >>> nn.Tanh()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-0.76,  0.46,  0.96], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.tanh()


class GELU(Layer):
    """x · Φ(x), exactly or by its tanh approximation.

    >>> nn.GELU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-0.16,  0.35,  1.95], dtype=float32)
    """

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        gelu("GELU", Spec((), f32), approximate)
        self.approximate = approximate

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.gelu(self.approximate)


def _leaky(v: Expr, slope: Expr) -> Expr:
    return (v > 0).where(v, slope * v)


class LeakyReLU(Layer):
    """x where it is positive, and `negative_slope` · x elsewhere.

    >>> nn.LeakyReLU(0.1)(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-0.1,  0.5,  2. ], dtype=float32)
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = finite("LeakyReLU", "negative_slope", negative_slope)

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return apply_formula("LeakyReLU", _leaky, x, float(self.negative_slope))


_PARAMETRIC = Formula("PReLU", MULTIPLY.rule, _leaky)


class PReLU(Module):
    """`LeakyReLU` with a trained slope: one in all, or one for each channel of (B, C, ...).

    >>> nn.PReLU()(tt.tensor([-1.0, 0.5])).tolist()
    [-0.25, 0.5]
    """

    def __init__(self, channels: int = 1, slope: float = 0.25, *, dtype: Any = f32, device: str = "cpu") -> None:
        self.weight = constant((checks.size("PReLU", "channels", channels, least=1),), slope, dtype, device)

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        slopes = self.weight.reshape(() if len(self.weight) == 1 else (1, -1, *(1 for _ in x.shape[2:])))
        result: Tensor[S, F] = apply(_PARAMETRIC, x, slopes)
        return result


def _elu(v: Expr, alpha: Expr) -> Expr:
    return (v > 0).where(v, alpha * ((v > 0).where(0, v).exp() - 1))


class ELU(Layer):
    """x where it is positive, and `alpha` · (eˣ − 1) elsewhere.

    >>> nn.ELU()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-0.63,  0.5 ,  2.  ], dtype=float32)
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = finite("ELU", "alpha", alpha)

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return apply_formula("ELU", _elu, x, float(self.alpha))


class Softplus(Layer):
    """log(1 + eˣ).

    >>> nn.Softplus()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0.31, 0.97, 2.13], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.softplus()


def _up_to_six(v: Expr) -> Expr:
    return (v <= 0).where(0, (v >= 6).where(6, v))


def _hard_sigmoid(v: Expr) -> Expr:
    return _up_to_six(v + 3) / 6


def _hard_swish(v: Expr) -> Expr:
    return v * _up_to_six(v + 3) / 6


def _mish(v: Expr) -> Expr:
    return v * v.softplus().tanh()


class ReLU6(Layer):
    """clamp(x, 0, 6).

    >>> nn.ReLU6()(tt.tensor([-1.0, 0.5, 7.0])).numpy().round(2)
    array([0. , 0.5, 6. ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return apply_formula("ReLU6", _up_to_six, x)


class Hardsigmoid(Layer):
    """clamp(x + 3, 0, 6) / 6.

    >>> nn.Hardsigmoid()(tt.tensor([-1.0, 0.5, 7.0])).numpy().round(2)
    array([0.33, 0.58, 1.  ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return apply_formula("Hardsigmoid", _hard_sigmoid, x)


class Hardswish(Layer):
    """x · clamp(x + 3, 0, 6) / 6.

    >>> nn.Hardswish()(tt.tensor([-1.0, 0.5, 7.0])).numpy().round(2)
    array([-0.33,  0.29,  7.  ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return apply_formula("Hardswish", _hard_swish, x)


class Mish(Layer):
    """x · tanh(softplus(x)).

    >>> nn.Mish()(tt.tensor([-1.0, 0.5, 7.0])).numpy().round(2)
    array([-0.3 ,  0.38,  7.  ], dtype=float32)
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return apply_formula("Mish", _mish, x)


class Softmax(Layer, Generic[Axis]):
    """eˣ / Σ eˣ along `axis`.

    >>> nn.Softmax()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([0.04, 0.18, 0.79], dtype=float32)
    """

    def __init__(self, axis: AxisLike = -1) -> None:
        self.axis = self._configure(axis).Axis

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.softmax(self.axis)


class LogSoftmax(Layer, Generic[Axis]):
    """x − log Σ eˣ along `axis`.

    >>> nn.LogSoftmax()(tt.tensor([-1.0, 0.5, 2.0])).numpy().round(2)
    array([-3.24, -1.74, -0.24], dtype=float32)
    """

    def __init__(self, axis: AxisLike = -1) -> None:
        self.axis = self._configure(axis).Axis

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return x.log_softmax(self.axis)


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 − p).

    >>> drop, x = nn.Dropout(0.5), tt.ones((1000,))
    >>> sorted(set(drop(x).tolist())), drop.eval()(x).sum().item()
    ([0.0, 2.0], 1000.0)
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(type(self).__name__, "p", p)

    def _describe(self) -> str:
        return f"{type(self).__name__}({self.p})"

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        return layers.dropout(x, self.p) if self.training and self.p else x


class Dropout2d(Dropout):
    """`Dropout` that keeps or zeroes all of each channel of (B, C, ...).

    >>> nn.Dropout2d(0.5)(tt.ones((4, 8, 3, 3))).var((2, 3)).max().item()
    0.0
    """

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        self._check(x)
        channels = *x.shape[:2], *[1] * (x.ndim - 2)
        return layers.dropout(x, self.p, channels) if self.training and self.p else x
