"""Methods that put an axis in order. All are stable, and take NaN for the largest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import as_tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.addressing.order import ORDER
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dtypes import i64

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


def _swapped(x: Tensor[Any, E], axis: int) -> Tensor[Any, E]:
    return x if axis == x.ndim - 1 else x.transpose(axis, -1)


class OrderMethods(TensorBase[S, E]):
    __slots__ = ()

    def _first(self, count: int, axis: int, descending: bool) -> tuple[Tensor[Any, E], Tensor[Any, i64]]:
        rows = _swapped(as_tensor(self), axis)
        positions = apply(ORDER, rows, params=(count, bool(descending)))
        return _swapped(rows.gather(positions), axis), _swapped(positions, axis)

    @composite
    def topk(self, k: int, axis: AxisLike = -1, largest: bool = True) -> tuple[Tensor[Any, E], Tensor[Any, i64]]:
        """The `k` largest or smallest along an axis, best first, and their positions. Of equals, the earlier wins.

        >>> values, indices = tt.tensor([3, 9, 1, 9]).topk(3)
        >>> values.tolist(), indices.tolist()
        ([9, 9, 3], [1, 3, 0])
        """
        shape = run_rule("Tensor.topk", self, k, axis, largest)[0].shape
        axis = checks.axis_of("topk", self.shape, axis)
        return self._first(shape[axis], axis, largest)

    @composite
    def sort(self, axis: AxisLike = -1, descending: bool = False) -> Tensor[S, E]:
        """The values in order along an axis. NaN counts as the largest. `argsort` gives the positions.

        >>> tt.tensor([3, 1, 2]).sort().tolist()
        [1, 2, 3]
        """
        run_rule("Tensor.sort", self, axis, descending)
        axis = checks.axis_of("sort", self.shape, axis)
        return self._first(self.shape[axis], axis, descending)[0]

    @composite
    def argsort(self, axis: AxisLike = -1, descending: bool = False) -> Tensor[S, i64]:
        """The positions that `sort` reads from. Equal elements keep their order, descending too.

        >>> tt.tensor([5, 7, 5]).argsort(descending=True).tolist()
        [1, 0, 2]
        """
        run_rule("Tensor.argsort", self, axis, descending)
        axis = checks.axis_of("argsort", self.shape, axis)
        rows = _swapped(as_tensor(self), axis)
        return _swapped(apply(ORDER, rows, params=(self.shape[axis], bool(descending))), axis)
