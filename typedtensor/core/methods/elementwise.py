"""Functions of each element."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.closures import Closure, apply_closure
from typedtensor.core.type_variables import E, S
from typedtensor.expr.functions import ScalarMethods
from typedtensor.primitives.fusible import elementwise
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.fusible.rows import SOFTMAX_CROSSENTROPY
from typedtensor.primitives.views import NARROW
from typedtensor.runtime.devices import frozen
from typedtensor.shapes.dtypes import bool_

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class ElementwiseMethods(TensorBase[S, E], ScalarMethods):
    __slots__ = ()

    def _function(self, name: str) -> Any:
        return apply(elementwise.SCALAR_FUNCTIONS[name], self)

    def isnan(self) -> Tensor[S, bool_]:
        """Whether each element is NaN.

        >>> tt.tensor([1.0, float("nan")]).isnan().tolist()
        [False, True]
        """
        return apply(elementwise.IS_NAN, self)

    def isinf(self) -> Tensor[S, bool_]:
        """Whether each element is infinite, of either sign.

        >>> tt.tensor([1.0, float("nan"), -float("inf")]).isinf().tolist()
        [False, False, True]
        """
        return apply(elementwise.IS_INF, self)

    def isfinite(self) -> Tensor[S, bool_]:
        """Whether each element is neither NaN nor infinite.

        >>> tt.tensor([1.0, float("nan"), -float("inf")]).isfinite().tolist()
        [True, False, False]
        """
        return apply(elementwise.IS_FINITE, self)

    def _part(self, formula: Formula) -> Tensor[S, Any]:
        """NumPy's is a view, so a write to this copy must be refused and not lost."""
        part = apply(formula, self)
        part._data = frozen(part._spec.device, part._data)
        return part

    @property
    def real(self) -> Tensor[S, Any]:
        """The real parts, as a copy. To change them, make a new tensor with `tt.complex`.

        >>> tt.tensor([1 + 2j]).real.tolist()
        [1.0]
        """
        return self._part(elementwise.REAL)

    @property
    def imag(self) -> Tensor[S, Any]:
        """The imaginary parts, as a copy.

        >>> tt.tensor([1 + 2j]).imag.tolist()
        [2.0]
        """
        return self._part(elementwise.IMAG)

    def conj(self) -> Tensor[S, E]:
        """The complex conjugate.

        >>> tt.tensor([1 + 2j]).conj().tolist()
        [(1-2j)]
        """
        return apply(elementwise.CONJUGATE, self)

    def angle(self) -> Tensor[S, Any]:
        """The angle of each complex number, in radians from -π to π.

        >>> round(tt.tensor(1j).angle().item(), 4)
        1.5708
        """
        return apply(elementwise.ANGLE, self)

    def square(self) -> Tensor[S, E]:
        """x².

        >>> tt.tensor([-2, 3]).square().tolist()
        [4, 9]
        """
        return apply(elementwise.SQUARE, self)

    def reciprocal(self) -> Tensor[S, E]:
        """1 / x.

        >>> tt.tensor([4.0]).reciprocal().tolist()
        [0.25]
        """
        return apply(elementwise.RECIPROCAL, self)

    def silu(self) -> Tensor[S, E]:
        """x · sigmoid(x).

        >>> tt.tensor([0.0, 20.0]).silu().tolist()
        [0.0, 20.0]
        """
        return apply(elementwise.SILU, self)

    def relu(self) -> Tensor[S, E]:
        """max(x, 0), with slope 0 at 0.

        >>> tt.tensor([-1.0, 2.0]).relu().tolist()
        [0.0, 2.0]
        """
        return apply(elementwise.ACTIVATIONS["relu"], self)

    def crelu(self) -> Tensor[S, E]:
        """clamp(x, 0, 1), with slope 0 at both kinks.

        >>> tt.tensor([-1.0, 0.5, 2.0]).crelu().tolist()
        [0.0, 0.5, 1.0]
        """
        return apply(elementwise.ACTIVATIONS["crelu"], self)

    def screlu(self) -> Tensor[S, E]:
        """clamp(x, 0, 1)², with slope 0 at both kinks.

        >>> tt.tensor([-1.0, 0.5, 2.0]).screlu().tolist()
        [0.0, 0.25, 1.0]
        """
        return apply(elementwise.ACTIVATIONS["screlu"], self)

    def sqrrelu(self) -> Tensor[S, E]:
        """max(x, 0)².

        >>> tt.tensor([-1.0, 2.0]).sqrrelu().tolist()
        [0.0, 4.0]
        """
        return apply(elementwise.ACTIVATIONS["sqrrelu"], self)

    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Tensor[S, E]:
        """x · Φ(x), where Φ is the normal distribution function, or its approximation by tanh.

        >>> tt.tensor([0.0, 10.0]).gelu().tolist()
        [0.0, 10.0]
        """
        run_rule("Tensor.gelu", self, approximate)
        return apply(elementwise.GELU[approximate], self)

    def clamp(self, lo: Tensor[Any, E] | float | None = None, hi: Tensor[Any, E] | float | None = None) -> Tensor[S, E]:
        """Each element brought into [lo, hi]. Either bound may be left out.

        >>> tt.tensor([-3, 1, 7]).clamp(0, 5).tolist()
        [0, 1, 5]
        """
        if lo is not None and hi is not None:
            return apply(elementwise.CLAMP, self, lo, hi)
        if lo is not None:
            return apply(elementwise.CLAMP_BELOW, self, lo)
        if hi is not None:
            return apply(elementwise.CLAMP_ABOVE, self, hi)
        run_rule("Tensor.clamp", self)
        return apply(elementwise.CLONE, self)

    def masked_fill(self, mask: Tensor[Any, bool_], value: Tensor[Any, E] | float) -> Tensor[S, E]:
        """A copy with `value` where the mask, broadcast to this shape, is true.

        >>> tt.ones((2,)).masked_fill(tt.tensor([True, False]), 0.0).tolist()
        [0.0, 1.0]
        """
        return apply(elementwise.MASKED_FILL, self, mask, value)

    def apply_fn(self, f: Closure) -> Tensor[S, E]:
        """`f` of each element, as one kernel. Its gradient is derived from `f`.

        >>> tt.tensor([1, 2, 4]).apply_fn(lambda v: 3 * v).tolist()
        [3, 6, 12]
        """
        return apply_closure("apply_fn", self, f, None)

    def unary_ew(self, f: Closure, df: Closure | None = None) -> Tensor[S, E]:
        """`f` of each element, recorded. `df` gives the slope from the input; left out, it is derived.

        >>> x = tt.tensor([3.0]).trace()
        >>> x.unary_ew(lambda v: v * v + 1).sum().backward()[x].tolist()
        [6.0]
        """
        return apply_closure("unary_ew", self, f, df)

    @composite
    def pairwise_mul(self) -> Tensor[Any, E]:
        """(..., 2H) -> (..., H): the first half of the last axis times the second.

        >>> tt.tensor([1, 2, 3, 4]).pairwise_mul().tolist()
        [3, 8]
        """
        half = run_rule("Tensor.pairwise_mul", self).shape[-1]
        return apply(elementwise.MULTIPLY, *(apply(NARROW, self, params=(-1, start, half)) for start in (0, half)))

    def linear_comb(self, alpha: float, b: Tensor[Any, E], beta: float) -> Tensor[Any, E]:
        """`alpha * self + beta * b`, as one kernel.

        >>> tt.ones((2,)).linear_comb(2, tt.tensor([1.0, 2.0]), -1).tolist()
        [1.0, 0.0]
        """
        return apply(elementwise.LINEAR_COMB, self, alpha, b, beta)

    def abs_pow(self, p: float) -> Tensor[S, E]:
        """|x|ᵖ, with slope 0 at 0 for every p.

        >>> tt.tensor([-2.0]).abs_pow(3).tolist()
        [8.0]
        """
        return apply(elementwise.power("abs_pow", p), self, p)

    def power_error(self, t: Tensor[S, E], p: float) -> Tensor[S, E]:
        """|x - t|ᵖ, not reduced.

        >>> tt.tensor([1.0]).power_error(tt.tensor([3.0]), 3).tolist()
        [8.0]
        """
        return apply(elementwise.power("power_error", p), self, t, p)

    def squared_error(self, t: Tensor[S, E]) -> Tensor[S, E]:
        """(x - t)², not reduced.

        >>> tt.tensor([1.0]).squared_error(tt.tensor([3.0])).tolist()
        [4.0]
        """
        return apply(elementwise.SQUARED_ERROR, self, t)

    def softmax_crossentropy_loss(self, t: Tensor[S, E]) -> Tensor[S, E]:
        """-t · log_softmax(x) over the last axis, not reduced, and 0 wherever t is.

        >>> round(tt.zeros((2,)).softmax_crossentropy_loss(tt.tensor([1.0, 0.0])).sum().item(), 3)
        0.693
        """
        return apply(SOFTMAX_CROSSENTROPY, self, t)
