"""Methods that work along axes."""

from __future__ import annotations

from math import inf, prod
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import apply_along, as_tensor, spelt_as
from typedtensor.core.methods.formulas import apply_along_axes
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.extremes import MAX, MIN
from typedtensor.primitives.fusible import rows
from typedtensor.primitives.fusible.elementwise import cast
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.reductions import ARGMAX, ARGMIN, SUM
from typedtensor.primitives.scans import CUMPROD, CUMSUM, Scan
from typedtensor.primitives.views import PERMUTE
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Floating, bool_, i64
from typedtensor.shapes.varying import bare

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


Axes: TypeAlias = AxisLike | tuple[AxisLike, ...] | None


def widen(x: TensorBase[Any, Any]) -> Tensor[Any, Any]:
    """`x` in its working dtype, for an op of several steps that should round only once, at its end."""
    dtype = x._spec.dtype
    return apply(cast(dtype.working), x) if dtype.is_narrow else x  # type: ignore[return-value]


class ReductionMethods(TensorBase[S, E]):
    __slots__ = ()

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, Any]:
        """The sum over some axes, or all. Bools and integers sum to `i64`.

        >>> tt.tensor([[1, 2], [3, 4]]).sum(0).tolist()
        [4, 6]
        """
        return apply_along(SUM, self, params=(axis, keepdims))

    def _folded(self, rule_name: str, axis: Axes, *arguments: object) -> tuple[Dims, int]:
        """Run the rule, and return the axes in order and how many elements go into each result."""
        run_rule(rule_name, self, axis, *arguments)
        shape = self._spec.shape
        if type(axis) is int and -len(shape) <= axis < len(shape):
            return (axis % len(shape),), bare(shape[axis])
        axes = tuple(sorted(checks.axes_of(rule_name, shape, axis)))
        return axes, bare(prod([shape[at] for at in axes]))

    @composite
    def _scanned(self, scan: Scan, axis: AxisLike) -> Tensor[S, Any]:
        dtype = run_rule(f"Tensor.{scan.name}", self, axis).dtype
        axis = checks.axis_of(scan.name, self._spec.shape, axis)
        return apply(scan, as_tensor(self).astype(dtype.working), params=(axis, False)).astype(dtype)

    def cumsum(self, axis: AxisLike) -> Tensor[S, Any]:
        """The running sum along an axis. Bools and integers give `i64`.

        >>> tt.tensor([1, 2, 3]).cumsum(0).tolist()
        [1, 3, 6]
        """
        return self._scanned(CUMSUM, axis)

    def cumprod(self, axis: AxisLike) -> Tensor[S, Any]:
        """The running product along an axis. Bools and integers give `i64`.

        >>> tt.tensor([2, 3, 4]).cumprod(0).tolist()
        [2, 6, 24]
        """
        return self._scanned(CUMPROD, axis)

    @composite
    def prod(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, Any]:
        """The product over some axes, or all. Bools and integers give `i64`.

        >>> tt.tensor([[1, 2], [3, 4]]).prod(0).tolist()
        [3, 8]
        """
        spec, factors = run_rule("Tensor.prod", self, axis, keepdims), self._as_rows("prod", axis)
        factors = factors if factors.shape[-1] else factors.pad(-1, 1, 0, 1)
        return factors.cumprod(-1)[..., -1].clone().reshape(spec.shape)

    def _as_rows(self, op: str, axis: Axes) -> Tensor[Any, E]:
        """The tensor with some axes merged into a last one."""
        shape = self._spec.shape
        folded = checks.axes_of(op, shape, axis)
        kept = [at for at in range(self.ndim) if at not in folded]
        merged = (*(shape[at] for at in kept), prod(shape[at] for at in folded))
        return apply(PERMUTE, self, params=(*kept, *folded)).reshape(merged)

    @composite
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, E]:
        """The average over some axes, or all.

        >>> tt.tensor([[1.0, 2.0], [3.0, 4.0]]).mean(1, keepdims=True).tolist()
        [[1.5], [3.5]]
        """
        axes, count = self._folded("Tensor.mean", axis, keepdims)
        return apply_along_axes("mean", rows.mean, axes, self, count, keepdims=keepdims)

    @composite
    def var(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Tensor[Any, E]:
        """The variance. As in NumPy, it divides by the count less `ddof`.

        >>> tt.tensor([1.0, 3.0]).var().item()
        1.0
        """
        axes, count = self._folded("Tensor.var", axis, keepdims, ddof)
        return apply_along_axes("var", rows.variance, axes, self, count, max(count - ddof, 0), keepdims=keepdims)

    @composite
    def std(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Tensor[Any, E]:
        """The square root of `var`. Where it is 0, so is its gradient.

        >>> tt.tensor([1.0, 5.0]).std().item()
        2.0
        """
        axes, count = self._folded("Tensor.std", axis, keepdims, ddof)
        return apply_along_axes("std", rows.deviation, axes, self, count, max(count - ddof, 0), keepdims=keepdims)

    @composite
    @spelt_as("takes keywords only, since elsewhere p comes first; write x.norm(axis=1) or x.norm(p=1)")
    def norm(self, *, axis: Axes = None, keepdims: bool = False, p: float = 2) -> Tensor[Any, E]:
        """(Σ|x|ᵖ)^(1/p) over some axes, or all, for any positive `p` or `inf`. Where it is 0, so is its gradient.

        >>> tt.tensor([3.0, -4.0]).norm().item()
        5.0
        """
        axes, count = self._folded("Tensor.norm", axis, keepdims, p)
        if isinstance(p, bool) or not isinstance(p, Real) or not p > 0:
            raise ValueError(f"norm: p must be a positive number or inf, got {p!r}")
        if p == 2 and issubclass(self._spec.dtype, Floating):
            return apply_along_axes("norm", rows.length, axes, self, keepdims=keepdims)
        x = widen(self)
        if p == inf:
            result = x.abs().max(axis, keepdims) if count else x.sum(axis, keepdims)
        else:
            result = (x.square() if p == 2 else x.abs_pow(p)).sum(axis, keepdims).abs_pow(1 / p)
        return result.astype(self.dtype)

    @composite
    def any(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, bool_]:
        """Whether any element is not 0, over some axes or all.

        >>> tt.tensor([[0, 2], [0, 0]]).any(1).tolist()
        [True, False]
        """
        count, truths = self._folded("Tensor.any", axis, keepdims)[1], as_tensor(self).astype(bool_)
        return truths.max(axis, keepdims) if count else truths.sum(axis, keepdims) > 0

    @composite
    def all(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, bool_]:
        """Whether no element is 0, over some axes or all.

        >>> tt.tensor([[0, 2], [1, 3]]).all(1).tolist()
        [False, True]
        """
        count, truths = self._folded("Tensor.all", axis, keepdims)[1], as_tensor(self).astype(bool_)
        return truths.min(axis, keepdims) if count else truths.sum(axis, keepdims) == 0

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, E]:
        """The largest element over some axes, or all. Ties share the gradient.

        >>> tt.tensor([[1, 5], [3, 4]]).max(0).tolist()
        [3, 5]
        """
        return apply_along(MAX, self, params=(axis, keepdims))

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, E]:
        """The smallest element over some axes, or all. Ties share the gradient.

        >>> tt.tensor([[1, 5], [3, 4]]).min().item()
        1
        """
        return apply_along(MIN, self, params=(axis, keepdims))

    def argmax(self, axis: AxisLike, keepdims: bool = False) -> Tensor[Any, i64]:
        """The position of the first largest element along an axis.

        >>> tt.tensor([[1, 5], [4, 4]]).argmax(1).tolist()
        [1, 0]
        """
        return apply_along(ARGMAX, self, params=(axis, keepdims))

    def argmin(self, axis: AxisLike, keepdims: bool = False) -> Tensor[Any, i64]:
        """The position of the first smallest element along an axis. As in `min`, NaN wins.

        >>> tt.tensor([[5, 1], [4, 4]]).argmin(1).tolist()
        [1, 0]
        """
        return apply_along(ARGMIN, self, params=(axis, keepdims))

    @composite
    def logsumexp(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any, E]:
        """log(sum(exp(x))), without overflow.

        >>> tt.tensor([1000.0, -float("inf")]).logsumexp().item()
        1000.0
        """
        axes, _ = self._folded("Tensor.logsumexp", axis, keepdims)
        return apply_along_axes("logsumexp", rows.logsumexp, axes, self, keepdims=keepdims)

    def _along(self, formula: Formula, axis: AxisLike) -> Tensor[Any, Any]:
        if type(axis) is int and axis == -1:
            return apply(formula, self)
        return self._along_another(formula, axis)

    @composite
    def _along_another(self, formula: Formula, axis: AxisLike) -> Tensor[Any, Any]:
        axes, _ = self._folded(f"Tensor.{formula.name}", axis)
        if axes == (self.ndim - 1,):
            return apply(formula, self)
        function: Any = formula.function
        return apply_along_axes(formula.name, function, axes, self, backward=formula.backward)

    def softmax(self, axis: AxisLike = -1) -> Tensor[S, E]:
        """exp(x) / sum(exp(x)) along an axis, without overflow. A row of nothing but -inf gives zeros.

        >>> tt.tensor([1000.0, 1000.0, -float("inf")]).softmax(0).tolist()
        [0.5, 0.5, 0.0]
        """
        return self._along(rows.SOFTMAX, axis)

    def log_softmax(self, axis: AxisLike = -1) -> Tensor[S, E]:
        """The logarithm of `softmax`, without underflow.

        >>> tt.tensor([0.0, -1000.0]).log_softmax(0).tolist()
        [0.0, -1000.0]
        """
        return self._along(rows.LOG_SOFTMAX, axis)

    @composite
    def normalize(self, axis: AxisLike | None = None) -> Tensor[S, E]:
        """Each vector along an axis divided by its length, or by 1e-12 if that is more.

        Up to rank 2 the axis may be left out, and is the last.

        >>> tt.tensor([[0.0, -4.0], [0.0, 0.0]]).normalize().tolist()
        [[0.0, -1.0], [0.0, 0.0]]
        """
        run_rule("Tensor.normalize", self, axis)
        x = widen(self)
        return (x / x.norm(axis=-1 if axis is None else axis, keepdims=True).clamp(1e-12)).astype(self.dtype)
