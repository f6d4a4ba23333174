"""Methods that rearrange elements. The results share memory with the tensor where strides allow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import apply_along, spelt_as
from typedtensor.core.type_variables import E, S
from typedtensor.primitives import views
from typedtensor.primitives.elementwise import CLONE
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.primitives.overwrites import NARROW_AT
from typedtensor.primitives.reductions import BROADCAST
from typedtensor.runtime.devices import placed
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Shape
from typedtensor.shapes.axes import Axis, AxisLike
from typedtensor.shapes.checks import axis_of
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.rules.names import alignment

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class LayoutMethods(TensorBase[S, E]):
    __slots__ = ()

    def as_shape(self, shape: Shape) -> Tensor[Any, E]:
        """This tensor, checked to have `shape`, and typed with it. It is how outside data gets a shape.

        The result has just the names that `shape` has. Where that changes any, it is a view.

        >>> tt.from_numpy(np.zeros((5, 3))).as_shape((5, 3)).shape
        (5, 3)
        """
        return self._named(run_rule("Tensor.as_shape", self, shape).shape)

    def _named(self, shape: Dims) -> Tensor[Any, E]:
        """This tensor under just the names in `shape`."""
        if placed(shape, self._spec.dtype, self._spec.device) is self._spec:
            return self  # type: ignore[return-value]
        return apply(AS_SHAPE, self, params=(shape,))

    def rename(self, old: type[Axis], new: type[Axis]) -> Tensor[Any, E]:
        """A view in which the axis named `old` is named `new`.

        >>> class Time(tt.Axis): ...
        >>> class Keys(tt.Axis): ...
        >>> tt.zeros((Time(7), 3)).rename(Time, Keys).shape
        (Keys=7, 3)
        """
        return self._named(run_rule("Tensor.rename", self, old, new).shape)

    def align_to(self, other: Tensor[Any, Any]) -> Tensor[Any, E]:
        """A view that broadcasts against `other`: the axes in its order, with a 1 for each that this tensor lacks.

        Every axis of this tensor must have a name that `other` has.

        >>> class Rows(tt.Axis): ...
        >>> class Keys(tt.Axis): ...
        >>> tt.zeros((Keys(7), Rows(4))).align_to(tt.zeros((Rows(4), 5, Keys(7)))).shape
        (Rows=4, 1, Keys=7)
        """
        shape = run_rule("Tensor.align_to", self, other).shape
        places = alignment("align_to", self._spec.shape, other._spec.shape)
        return self.permute(*sorted(range(len(places)), key=places.__getitem__)).reshape(shape)

    def reshape(self, shape: Shape) -> Tensor[Any, E]:
        """The same elements in the same order. One size may be -1.

        >>> tt.arange(6).reshape((2, -1)).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        return apply(views.RESHAPE, self, params=(shape,))

    def flatten(self, start: AxisLike = 0, end: AxisLike = -1) -> Tensor[Any, E]:
        """The axes from `start` to `end`, inclusive, merged into one.

        >>> tt.zeros((2, 3, 4)).flatten(1).shape
        (2, 12)
        """
        return apply_along(views.FLATTEN, self, params=(start, end))

    def permute(self, *axes: AxisLike) -> Tensor[Any, E]:
        """The axes in the given order.

        >>> tt.zeros((2, 3, 4)).permute(2, 0, 1).shape
        (4, 2, 3)
        """
        return apply_along(views.PERMUTE, self, params=axes)

    def transpose(self, i: AxisLike, j: AxisLike) -> Tensor[Any, E]:
        """Two axes swapped.

        >>> tt.zeros((2, 3, 4)).transpose(0, -1).shape
        (4, 3, 2)
        """
        return apply_along(views.TRANSPOSE, self, params=(i, j))

    def squeeze(self, axis: AxisLike) -> Tensor[Any, E]:
        """Without an axis of size 1.

        >>> tt.zeros((1, 3, 1)).squeeze(2).shape
        (1, 3)
        """
        return apply_along(views.SQUEEZE, self, params=(axis,))

    def unsqueeze(self, axis: AxisLike) -> Tensor[Any, E]:
        """With a new axis of size 1.

        >>> tt.zeros((3,)).unsqueeze(1).shape
        (3, 1)
        """
        return apply_along(views.UNSQUEEZE, self, params=(axis,))

    def broadcast_to(self, shape: Shape) -> Tensor[Any, E]:
        """A read-only view, repeated along new leading axes and axes of size 1.

        >>> tt.arange(2).broadcast_to((2, 2)).tolist()
        [[0, 1], [0, 1]]
        """
        return apply(BROADCAST, self, params=(shape,))

    def narrow(self, axis: AxisLike, start: int | Tensor[Any, Any], length: int) -> Tensor[Any, E]:
        """`length` positions of an axis, from `start`. The range is never clamped.

        `start` may be a rank-0 integer tensor, which `tt.jit` reads at each call. The result is then a copy.

        >>> tt.arange(5).narrow(0, 1, 3).tolist()
        [1, 2, 3]
        """
        if isinstance(start, TensorBase):
            shape = run_rule("Tensor.narrow", self, axis, start, length).shape
            axis = axis_of("narrow", self._spec.shape, axis)
            return apply(NARROW_AT, self, start.to(self.device), params=(axis, shape[axis]))
        return apply_along(views.NARROW, self, params=(axis, start, length))

    def split(self, parts: int, axis: AxisLike = 0) -> tuple[Tensor[Any, E], ...]:
        """An axis cut into `parts` equal parts.

        >>> [part.tolist() for part in tt.arange(4).split(2, 0)]
        [[0, 1], [2, 3]]
        """
        shape = run_rule("Tensor.split", self, parts, axis)[0].shape
        axis = axis_of("split", self._spec.shape, axis)
        pieces = [self.narrow(axis, part * shape[axis], shape[axis]) for part in range(parts)]
        return tuple(pieces if type(parts) is int else [piece._named(shape) for piece in pieces])

    @spelt_as("needs a count and an axis; write x.tile(n, axis=0), or axis=-1 for what NumPy's tile(x, n) does")
    def tile(self, n: int, axis: AxisLike) -> Tensor[Any, E]:
        """`n` whole copies, end to end along an axis.

        >>> tt.arange(2).tile(2, 0).tolist()
        [0, 1, 0, 1]
        """
        shape = run_rule("Tensor.tile", self, n, axis).shape
        axis = axis_of("tile", self._spec.shape, axis)
        spread = self.unsqueeze(axis).broadcast_to(checks.replaced(self.shape, axis, n, self.shape[axis]))
        return apply(CLONE, spread).reshape(shape)
