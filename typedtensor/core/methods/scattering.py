"""Methods that write by index, or reduce by segment. Each gives a new tensor."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

from typedtensor.core.advice import takes_no_axis
from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import as_tensor, spread
from typedtensor.core.methods.reductions import widen
from typedtensor.core.type_variables import E, OtherShape, S
from typedtensor.expr.evaluate import identity_of
from typedtensor.primitives.addressing import scattering
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import ReplaceDim
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dtypes import i64

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


def _written(primitive: scattering.Scatter, x: Any, index: Tensor[Any, Any], values: Any) -> Tensor[Any, Any]:
    if not isinstance(values, TensorBase):
        values = spread(primitive.name, values, checks.replaced(x.shape, index.ndim - 1, index.shape[-1]), x)
    return apply(primitive, x, index, values)


def _sums(op: str, x: Tensor[Any, E], ids: Tensor[Any, Any], count: int) -> Tensor[Any, E]:
    return apply(scattering.SEGMENT_SUMS[op], spread(op, 0, (count, *x.shape[1:]), x), ids, x)


def _members(op: str, x: Tensor[Any, Any], ids: Tensor[Any, Any], count: int) -> Tensor[Any, i64]:
    """How many rows each segment has, shaped to broadcast against a result."""
    ones = spread(op, 1, ids.shape, ids.astype(i64))
    return _sums(op, ones, ids, count).reshape((count, *[1] * (x.ndim - 1)))


def _maxima(op: str, x: Tensor[Any, E], ids: Tensor[Any, Any], count: int) -> Tensor[Any, E]:
    """With the dtype's least value for an empty segment."""
    least = spread(op, identity_of("maximum", x._spec.dtype), (count, *x.shape[1:]), x)
    return apply(scattering.SEGMENT_MAXIMA[op], least, ids, x)


class ScatteringMethods(TensorBase[S, E]):
    __slots__ = ()

    @composite
    @takes_no_axis
    def scatter(
        self, index: Tensor[OtherShape, Any], values: Tensor[ReplaceDim[S, OtherShape], E] | float
    ) -> Tensor[S, E]:
        """A copy with `out[p, index[p, z], q] = values[p, z, q]`. It undoes `gather`. Of repeats, the last wins.

        The index's rank picks the axis, and `values` has the shape of `self.gather(index)`, or is one number.

        >>> tt.zeros((2, 3), i64).scatter(tt.tensor([[2], [0]]), tt.tensor([[7], [8]])).tolist()
        [[0, 0, 7], [8, 0, 0]]
        """
        run_rule("Tensor.scatter", self, index, values)
        return _written(scattering.SCATTER, self, index, values)

    @composite
    @takes_no_axis
    def scatter_add(
        self, index: Tensor[OtherShape, Any], values: Tensor[ReplaceDim[S, OtherShape], E] | float
    ) -> Tensor[S, E]:
        """As `scatter`, but each value is added to what is there.

        >>> tt.ones((3,), i64).scatter_add(tt.tensor([2, 0, 2]), tt.tensor([10, 20, 30])).tolist()
        [21, 1, 41]
        """
        run_rule("Tensor.scatter_add", self, index, values)
        return _written(scattering.SCATTER_ADD, self, index, values)

    @composite
    def _by_position(
        self, primitive: scattering.Scatter, axis: AxisLike, index: Tensor[Any, Any], values: Any
    ) -> Tensor[S, E]:
        run_rule(f"Tensor.{primitive.name}", self, axis, index, values)
        before = self.shape[: checks.axis_of(primitive.name, self.shape, axis)]
        return _written(primitive, self, index.broadcast_to((*before, *index.shape)), values)

    def index_copy(self, axis: AxisLike, index: Tensor[Any, Any], values: Tensor[Any, E] | float) -> Tensor[S, E]:
        """A copy with position `index[z]` of an axis replaced by position z of `values`. Of repeats, the last wins.

        >>> tt.zeros((2, 3), i64).index_copy(1, tt.tensor([2]), tt.tensor([[7], [8]])).tolist()
        [[0, 0, 7], [0, 0, 8]]
        """
        return self._by_position(scattering.INDEX_COPY, axis, index, values)

    def index_add(self, axis: AxisLike, index: Tensor[Any, Any], values: Tensor[Any, E] | float) -> Tensor[S, E]:
        """As `index_copy`, but each of `values` is added to what is there.

        >>> tt.zeros((2, 2), i64).index_add(0, tt.tensor([1, 1]), tt.tensor([[1, 2], [3, 4]])).tolist()
        [[0, 0], [4, 6]]
        """
        return self._by_position(scattering.INDEX_ADD, axis, index, values)

    @composite
    def segment_sum(self, ids: Tensor[Any, Any], count: int) -> Tensor[Any, Any]:
        """(E, ...) -> (count, ...): the sum of the rows with each id, or 0. As in `sum`, integers give `i64`.

        >>> tt.tensor([1, 2, 4]).segment_sum(tt.tensor([2, 0, 2]), 3).tolist()
        [2, 0, 5]
        """
        spec = run_rule("Tensor.segment_sum", self, ids, count)
        return _sums("segment_sum", as_tensor(self).astype(spec.dtype), ids, spec.shape[0])

    @composite
    def segment_mean(self, ids: Tensor[Any, Any], count: int) -> Tensor[Any, E]:
        """(E, ...) -> (count, ...): the average of the rows with each id, or 0 if there are none.

        >>> tt.tensor([1.0, 2.0, 4.0]).segment_mean(tt.tensor([2, 0, 2]), 3).tolist()
        [2.0, 0.0, 2.5]
        """
        op, x, count = "segment_mean", widen(self), run_rule("Tensor.segment_mean", self, ids, count).shape[0]
        return (_sums(op, x, ids, count) / _members(op, x, ids, count).clamp(1).astype(x.dtype)).astype(self.dtype)

    @composite
    def segment_max(self, ids: Tensor[Any, Any], count: int) -> Tensor[Any, E]:
        """(E, ...) -> (count, ...): the largest of the rows with each id, or 0. Ties share the gradient.

        >>> tt.tensor([-1, -2, -4]).segment_max(tt.tensor([2, 0, 2]), 3).tolist()
        [-2, 0, -1]
        """
        op, x, count = "segment_max", widen(self), run_rule("Tensor.segment_max", self, ids, count).shape[0]
        return _maxima(op, x, ids, count).masked_fill(_members(op, x, ids, count) == 0, 0).astype(self.dtype)

    @composite
    def segment_softmax(self, ids: Tensor[Any, Any], count: int) -> Tensor[S, E]:
        """`softmax` down the rows with each id, which is attention over a graph's edges. All -inf gives zeros.

        >>> tt.tensor([900.0, 5.0, 900.0]).segment_softmax(tt.tensor([1, 0, 1]), 2).tolist()
        [0.5, 1.0, 0.5]
        """
        run_rule("Tensor.segment_softmax", self, ids, count)
        op, x = "segment_softmax", widen(self)
        largest = _maxima(op, x.detach(), ids, count)
        weights = (x - largest.masked_fill(largest.abs() == inf, 0).gather(ids)).exp()
        totals = _sums(op, weights, ids, count)
        return (weights / totals.masked_fill(totals == 0, 1).gather(ids)).astype(self.dtype)
