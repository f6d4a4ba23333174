"""Methods that move, repeat or mask elements by their positions. Each is composed of other ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typing_extensions import TypeVar

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import as_tensor, positions, spread
from typedtensor.core.type_variables import DTypeLike, E, S
from typedtensor.primitives.indexing import CHECK_RANGE
from typedtensor.primitives.views import CONCAT
from typedtensor.runtime.dtypes import translated
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dims import MAX_ELEMENTS
from typedtensor.shapes.dtypes import f32, i64

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor

Chosen = TypeVar("Chosen", default=f32)
_F32: Any = f32  # An omitted `dtype`, whose static type is then the default of `Chosen`.


class ArrangingMethods(TensorBase[S, E]):
    __slots__ = ()

    def flip(self, axis: AxisLike | tuple[AxisLike, ...]) -> Tensor[S, E]:
        """A view with one or more axes reversed.

        >>> tt.arange(3).flip(0).tolist()
        [2, 1, 0]
        """
        run_rule("Tensor.flip", self, axis)
        flipped = checks.axes_of("flip", self.shape, axis)
        return as_tensor(self)[tuple(slice(None, None, -1 if at in flipped else None) for at in range(self.ndim))]

    def roll(self, shift: int, axis: AxisLike) -> Tensor[S, E]:
        """Each element `shift` places later along an axis. Those that leave one end come in at the other.

        >>> tt.arange(4).roll(1, 0).tolist()
        [3, 0, 1, 2]
        """
        run_rule("Tensor.roll", self, shift, axis)
        x, axis = as_tensor(self), checks.axis_of("roll", self.shape, axis)
        length = x.shape[axis]
        moved = int(shift) % max(length, 1)
        return apply(CONCAT, x.narrow(axis, length - moved, moved), x.narrow(axis, 0, length - moved), params=(axis,))

    def pad(self, axis: AxisLike, before: int, after: int, value: float = 0) -> Tensor[Any, E]:
        """An axis made longer at each end, with `value`.

        >>> tt.tensor([5, 6]).pad(0, 1, 2).tolist()
        [0, 5, 6, 0, 0]
        """
        run_rule("Tensor.pad", self, axis, before, after, value)
        axis = checks.axis_of("pad", self.shape, axis)
        first, last = (spread("pad", value, checks.replaced(self.shape, axis, size), self) for size in (before, after))
        return apply(CONCAT, first, self, last, params=(axis,))

    def repeat_interleave(self, count: int, axis: AxisLike) -> Tensor[Any, E]:
        """Each position of an axis `count` times in a row. `tile` repeats the whole axis.

        >>> tt.arange(2).repeat_interleave(2, 0).tolist()
        [0, 0, 1, 1]
        """
        shape = run_rule("Tensor.repeat_interleave", self, count, axis).shape
        x, axis = as_tensor(self), checks.axis_of("repeat_interleave", self.shape, axis)
        copies = x.unsqueeze(axis + 1).broadcast_to(checks.replaced(x.shape, axis, x.shape[axis], count))
        return copies.clone().reshape(shape)

    def _beyond(self, op: str, diagonal: int) -> Tensor[Any, i64]:
        """How far each element of a matrix lies above the diagonal."""
        run_rule(f"Tensor.{op}", self, diagonal)
        rows, columns = (positions(size, self) for size in self.shape[-2:])
        return columns.unsqueeze(0) - (rows + max(-MAX_ELEMENTS, min(int(diagonal), MAX_ELEMENTS))).unsqueeze(1)

    def tril(self, diagonal: int = 0) -> Tensor[S, E]:
        """Each matrix with zeros above a diagonal: the main one, or one that many places above it.

        >>> tt.ones((2, 3), i64).tril().tolist()
        [[1, 0, 0], [1, 1, 0]]
        """
        return as_tensor(self).masked_fill(self._beyond("tril", diagonal) > 0, 0)

    def triu(self, diagonal: int = 0) -> Tensor[S, E]:
        """Each matrix with zeros below a diagonal: the main one, or one that many places above it.

        >>> tt.ones((2, 3), i64).triu(1).tolist()
        [[0, 1, 1], [0, 0, 1]]
        """
        return as_tensor(self).masked_fill(self._beyond("triu", diagonal) < 0, 0)

    def diagonal(self) -> Tensor[Any, E]:
        """The main diagonal of the last two axes, which it replaces. As with `reshape`, it is a view if it can be.

        >>> tt.arange(6).reshape((2, 3)).diagonal().tolist()
        [0, 4]
        """
        shape = run_rule("Tensor.diagonal", self).shape
        return as_tensor(self).flatten(-2)[..., :: self.shape[-1] + 1].narrow(-1, 0, shape[-1])

    def one_hot(self, count: int, dtype: DTypeLike[Chosen] = _F32) -> Tensor[Any, Chosen]:
        """A new last axis of `count`, with 1 at the position that each element names and 0 elsewhere.

        >>> tt.tensor([2, 0]).one_hot(3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        spec = run_rule("Tensor.one_hot", self, count, translated(dtype))
        apply(CHECK_RANGE, self, params=("one_hot", 0, count))
        classes = positions(count, self).reshape((*[1] * self.ndim, count))
        return (as_tensor(self).astype(i64).unsqueeze(-1) == classes).astype(spec.dtype)
