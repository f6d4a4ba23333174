"""Methods that rearrange elements. The results share memory with the tensor where strides allow."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import apply_along, spelt_as
from typedtensor.core.type_variables import E, S
from typedtensor.primitives import views
from typedtensor.primitives.addressing.overwrites import NARROW_AT
from typedtensor.primitives.fusible.elementwise import CLONE
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.primitives.reductions import BROADCAST
from typedtensor.runtime.devices import placed
from typedtensor.shapes import checks
from typedtensor.shapes.aliases import Shape
from typedtensor.shapes.axes import Axis, AxisLike
from typedtensor.shapes.checks import axis_of
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.layout import written_shape
from typedtensor.shapes.rules.names import alignment
from typedtensor.shapes.varying import bare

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
        if shape is self._spec.shape or placed(shape, self._spec.dtype, self._spec.device) is self._spec:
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

    def reshape(self, shape: Shape | int, *sizes: int) -> Tensor[Any, E]:
        """The same elements in the same order. The sizes come as a tuple or one by one, and one may be -1.

        >>> tt.arange(6).reshape(2, -1).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        written: Any = shape if type(shape) is tuple and not sizes else written_shape(shape, sizes)
        return apply(views.RESHAPE, self, params=(written,))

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

    @property
    def T(self) -> Tensor[Any, E]:
        """A matrix's transpose. Any other rank is an error.

        >>> tt.zeros((2, 3)).T.shape
        (3, 2)
        """
        if len(self._spec.shape) != 2:
            run_rule("Tensor.T", self)
        return apply(views.TRANSPOSE, self, params=(0, 1))

    @property
    def mT(self) -> Tensor[Any, E]:
        """The last two axes swapped.

        >>> tt.zeros((5, 2, 3)).mT.shape
        (5, 3, 2)
        """
        if len(self._spec.shape) < 2:
            run_rule("Tensor.mT", self)
        return apply(views.TRANSPOSE, self, params=(-2, -1))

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

    def split(
        self, parts: int | None = None, axis: AxisLike = 0, *, sizes: Sequence[int] | None = None
    ) -> tuple[Tensor[Any, E], ...]:
        """An axis cut into `parts` equal parts, or into parts of `sizes`, which must add up to it.

        >>> [part.tolist() for part in tt.arange(4).split(2, 0)]
        [[0, 1], [2, 3]]
        >>> [part.tolist() for part in tt.arange(4).split(sizes=(1, 3))]
        [[0], [1, 2, 3]]
        """
        specs = (
            run_rule("Tensor.split", self, parts, axis)
            if sizes is None
            else RULES["Tensor.split"](self._spec, parts, axis, sizes=sizes)
        )
        axis = axis_of("split", self._spec.shape, axis)
        lengths = [bare(spec.shape[axis]) for spec in specs]
        starts = accumulate(lengths, initial=0)
        pieces = [self.narrow(axis, start, length) for start, length in zip(starts, lengths, strict=False)]
        return tuple([piece._named(spec.shape) for piece, spec in zip(pieces, specs, strict=True)])

    @composite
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
