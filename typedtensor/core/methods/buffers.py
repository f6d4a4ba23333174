"""Copies and in-place writes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from typedtensor.core.autograd import writes
from typedtensor.core.autograd.backward import constant
from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.interop.host import values_for
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.fusible.elementwise import CLONE
from typedtensor.primitives.views import SUBSCRIPT
from typedtensor.runtime.devices import placed
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.checks import axis_of

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class BufferMethods(TensorBase[S, E]):
    __slots__ = ()

    def clone(self) -> Tensor[S, E]:
        """An independent copy on the same device. Gradients pass through.

        >>> x = tt.ones((2,))
        >>> copy = x.clone()
        >>> copy.clear()
        >>> x.tolist(), copy.tolist()
        ([1.0, 1.0], [0.0, 0.0])
        """
        return apply(CLONE, self)

    def clear(self) -> None:
        """Zero every element, in place.

        >>> x = tt.ones((2,))
        >>> x.clear()
        >>> x.tolist()
        [0.0, 0.0]
        """
        writes.write(
            self, constant(placed((), self._spec.dtype, self._spec.device), 0).broadcast_to(self.shape), "clear"
        )

    def write(self, data: object) -> None:
        """Overwrite every element from host data or a tensor of the same shape. Nothing broadcasts.

        The gradient flows back to `data`, unless this is a parameter, which just takes the values.

        >>> x = tt.zeros((2,))
        >>> x.write([1, 2])
        >>> x.tolist()
        [1.0, 2.0]
        """
        writes.write(self, data if isinstance(data, TensorBase) else values_for("write", self, data))

    def write_at(self, axis: AxisLike, start: int | Tensor[Any, Any], values: Tensor[Any, E]) -> None:
        """Overwrite a range of an axis with `values`, from `start`. If it does not fit, nothing is written.

        `start` may be a rank-0 integer tensor, which `tt.jit` reads at each call: so one trace fills a whole cache.

        >>> x = tt.zeros((4,), i64)
        >>> x.write_at(0, tt.tensor(1), tt.tensor([7, 8]))
        >>> x.tolist()
        [0, 7, 8, 0]
        """
        writes.write_at(self, axis_of("write_at", self._spec.shape, axis), start, values)

    @composite
    def copy_slice(self, rows: slice) -> Tensor[Any, E]:
        """An independent copy of a range of axis 0. The range is never clamped.

        >>> tt.arange(5).copy_slice(slice(1, 3)).tolist()
        [1, 2]
        """
        run_rule("Tensor.copy_slice", self, rows)
        return apply(CLONE, apply(SUBSCRIPT, self, params=(rows,)))

    def copy_slice_to(self, src_range: slice, dest: Tensor[Any, E], dest_range: slice) -> None:
        """Copy a range of axis 0 over a range of `dest` of equal length. The two may overlap.

        >>> x = tt.arange(4)
        >>> x.copy_slice_to(slice(0, 3), x, slice(1, None))
        >>> x.tolist()
        [0, 0, 1, 2]
        """
        run_rule("Tensor.copy_slice_to", self, src_range, dest, dest_range)
        self._copy_ranges("copy_slice_to", dest, [(src_range, dest_range)])

    def copy_slice_all(self, dest: Tensor[Any, E], pairs: Iterable[tuple[slice, slice]]) -> None:
        """One copy for each (source range, destination range), in order. All are validated before any is made.

        >>> x = tt.zeros((3,), i64)
        >>> tt.arange(5).copy_slice_all(x, [(slice(4, 5), slice(0, 1)), (slice(1, 3), slice(1, 3))])
        >>> x.tolist()
        [4, 1, 2]
        """
        if not isinstance(pairs, Iterable):
            raise TypeError(f"copy_slice_all: needs pairs of ranges, got {type(pairs).__name__}")
        pairs = list(pairs)
        run_rule("Tensor.copy_slice_all", self, dest, pairs)
        self._copy_ranges("copy_slice_all", dest, pairs)

    def _copy_ranges(self, op: str, dest: Tensor[Any, E], pairs: list[tuple[slice, slice]]) -> None:
        writes.require_lasting(op, dest)
        with uninterrupted():
            for read, written in pairs:
                writes.write(dest[written], apply(SUBSCRIPT, self, params=(read,)), op)
