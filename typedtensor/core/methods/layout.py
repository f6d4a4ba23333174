"""Methods that rearrange elements. The results share memory with the tensor where strides allow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply, check
from typedtensor.core.variables import E, S
from typedtensor.primitives import views
from typedtensor.primitives.elementwise import CLONE
from typedtensor.primitives.overwrites import NARROW_AT
from typedtensor.primitives.reductions import BROADCAST
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Shape
from typedtensor.shapes.checks import axis_of

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class LayoutMethods(TensorBase[S, E]):
    __slots__ = ()

    def as_shape(self, shape: Shape) -> Tensor[Any, E]:
        """This tensor, checked to have `shape`, and typed with it. It is how outside data gets a shape.

        >>> tt.from_numpy(np.zeros((5, 3))).as_shape((5, 3)).shape
        (5, 3)
        """
        check("Tensor.as_shape", self, shape)
        return self  # type: ignore[return-value]

    def reshape(self, shape: Shape) -> Tensor[Any, E]:
        """The same elements in the same order. One size may be -1.

        >>> tt.arange(6).reshape((2, -1)).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        return apply(views.RESHAPE, self, params=(shape,))

    def flatten(self, start: int = 0, end: int = -1) -> Tensor[Any, E]:
        """The axes from `start` to `end`, inclusive, merged into one.

        >>> tt.zeros((2, 3, 4)).flatten(1).shape
        (2, 12)
        """
        return apply(views.FLATTEN, self, params=(start, end))

    def permute(self, *axes: int) -> Tensor[Any, E]:
        """The axes in the given order.

        >>> tt.zeros((2, 3, 4)).permute(2, 0, 1).shape
        (4, 2, 3)
        """
        return apply(views.PERMUTE, self, params=axes)

    def transpose(self, i: int, j: int) -> Tensor[Any, E]:
        """Two axes swapped.

        >>> tt.zeros((2, 3, 4)).transpose(0, -1).shape
        (4, 3, 2)
        """
        return apply(views.TRANSPOSE, self, params=(i, j))

    def squeeze(self, axis: int) -> Tensor[Any, E]:
        """Without an axis of size 1.

        >>> tt.zeros((1, 3, 1)).squeeze(2).shape
        (1, 3)
        """
        return apply(views.SQUEEZE, self, params=(axis,))

    def unsqueeze(self, axis: int) -> Tensor[Any, E]:
        """With a new axis of size 1.

        >>> tt.zeros((3,)).unsqueeze(1).shape
        (3, 1)
        """
        return apply(views.UNSQUEEZE, self, params=(axis,))

    def broadcast_to(self, shape: Shape) -> Tensor[Any, E]:
        """A read-only view, repeated along new leading axes and axes of size 1.

        >>> tt.arange(2).broadcast_to((2, 2)).tolist()
        [[0, 1], [0, 1]]
        """
        return apply(BROADCAST, self, params=(shape,))

    def narrow(self, axis: int, start: int | Tensor[Any, Any], length: int) -> Tensor[Any, E]:
        """`length` positions of an axis, from `start`. The range is never clamped.

        `start` may be a rank-0 integer tensor, which `tt.jit` reads at each call. The result is then a copy.

        >>> tt.arange(5).narrow(0, 1, 3).tolist()
        [1, 2, 3]
        """
        if isinstance(start, TensorBase):
            check("Tensor.narrow", self, axis, start, length)
            return apply(
                NARROW_AT, self, start.to(self.device), params=(axis_of("narrow", self._spec.shape, axis), length)
            )
        return apply(views.NARROW, self, params=(axis, start, length))

    def split(self, parts: int, axis: int = 0) -> tuple[Tensor[Any, E], ...]:
        """An axis cut into `parts` equal parts.

        >>> [part.tolist() for part in tt.arange(4).split(2, 0)]
        [[0, 1], [2, 3]]
        """
        length = check("Tensor.split", self, parts, axis)[0].shape[axis]
        return tuple(self.narrow(axis, part * length, length) for part in range(parts))

    def tile(self, n: int, axis: int = 0) -> Tensor[Any, E]:
        """`n` whole copies, end to end along an axis.

        >>> tt.arange(2).tile(2, 0).tolist()
        [0, 1, 0, 1]
        """
        shape = check("Tensor.tile", self, n, axis).shape
        axis %= self.ndim
        spread = self.unsqueeze(axis).broadcast_to(checks.replaced(self.shape, axis, n, self.shape[axis]))
        return apply(CLONE, spread).reshape(shape)
