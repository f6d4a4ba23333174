"""Methods that move, repeat or mask elements by their positions."""

from __future__ import annotations

from operator import gt, lt
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from typing_extensions import TypeVar

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.methods.composing import apply_along, as_tensor, positions, spread
from typedtensor.core.type_variables import DTypeLike, E, S
from typedtensor.primitives.addressing.indexing import CHECK_RANGE
from typedtensor.primitives.signals.framing import WINDOWS
from typedtensor.primitives.views import CONCAT
from typedtensor.runtime.dtypes import translated
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dims import MAX_ELEMENTS
from typedtensor.shapes.dtypes import f32, i64
from typedtensor.shapes.varying import bare

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor

Padding: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]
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

    @composite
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

    @composite
    def pad(
        self, axis: AxisLike, before: int, after: int, value: float = 0, mode: Padding = "constant"
    ) -> Tensor[Any, E]:
        """An axis made longer at each end: with `value`, or with its own elements as in NumPy's other modes.

        >>> tt.tensor([5, 6]).pad(0, 1, 2).tolist()
        [0, 5, 6, 0, 0]
        >>> [tt.arange(3).pad(0, 2, 0, mode=mode).tolist() for mode in ("reflect", "edge", "wrap")]
        [[2, 1, 0, 1, 2], [0, 0, 0, 1, 2], [1, 2, 0, 1, 2]]
        """
        shape = run_rule("Tensor.pad", self, axis, before, after, value, mode).shape
        axis = checks.axis_of("pad", self.shape, axis)
        if mode == "constant":
            ends = [spread("pad", value, checks.replaced(self.shape, axis, size), self) for size in (before, after)]
        elif value:
            raise ValueError(f'pad: mode "{mode}" takes no value, got {value}')
        else:
            ends = [self._past(axis, -before, before, mode), self._past(axis, self.shape[axis], after, mode)]
        return apply(CONCAT, ends[0], self, ends[1], params=(axis,))._named(shape)

    def _past(self, axis: int, start: int, count: int, mode: Padding) -> Tensor[Any, E]:
        """What lies at some positions beyond the ends of an axis."""
        last, places = bare(self.shape[axis]) - 1, positions(bare(count), self) + start
        if mode == "edge" or last < 1:
            places = places.clamp(0, last)
        else:
            places = places % (last + 1) if mode == "wrap" else last - (places % (2 * last) - last).abs()
        return as_tensor(self).gather(places.broadcast_to((*self.shape[:axis], *places.shape)))

    def windows(self, size: int, step: int = 1, axis: AxisLike = -1) -> Tensor[Any, E]:
        """A read-only view of each window of `size` along an axis, `step` apart. Their elements are a new last axis.

        >>> tt.arange(6).windows(3, 2).tolist()
        [[0, 1, 2], [2, 3, 4]]
        """
        return apply_along(WINDOWS, self, params=(size, step, axis))

    @composite
    def repeat_interleave(self, count: int, axis: AxisLike) -> Tensor[Any, E]:
        """Each position of an axis `count` times in a row. `tile` repeats the whole axis.

        >>> tt.arange(2).repeat_interleave(2, 0).tolist()
        [0, 0, 1, 1]
        """
        shape = run_rule("Tensor.repeat_interleave", self, count, axis).shape
        x, axis = as_tensor(self), checks.axis_of("repeat_interleave", self.shape, axis)
        copies = x.unsqueeze(axis + 1).broadcast_to(checks.replaced(x.shape, axis, x.shape[axis], count))
        return copies.clone().reshape(shape)

    def _grid(self, op: str, diagonal: int) -> tuple[Tensor[Any, i64], Tensor[Any, i64]]:
        """Each element's column, and the column at which its row meets the diagonal."""
        run_rule(f"Tensor.{op}", self, diagonal)
        rows, columns = (positions(size, self) for size in self.shape[-2:])
        return columns.unsqueeze(0), (rows + max(-MAX_ELEMENTS, min(int(diagonal), MAX_ELEMENTS))).unsqueeze(1)

    @composite
    def tril(self, diagonal: int = 0) -> Tensor[S, E]:
        """Each matrix with zeros above a diagonal: the main one, or one that many places above it.

        >>> tt.ones((2, 3), i64).tril().tolist()
        [[1, 0, 0], [1, 1, 0]]
        """
        return as_tensor(self).masked_fill(gt(*self._grid("tril", diagonal)), 0)

    @composite
    def triu(self, diagonal: int = 0) -> Tensor[S, E]:
        """Each matrix with zeros below a diagonal: the main one, or one that many places above it.

        >>> tt.ones((2, 3), i64).triu(1).tolist()
        [[0, 1, 1], [0, 0, 1]]
        """
        return as_tensor(self).masked_fill(lt(*self._grid("triu", diagonal)), 0)

    def diagonal(self) -> Tensor[Any, E]:
        """The main diagonal of the last two axes, which it replaces. As with `reshape`, it is a view if it can be.

        >>> tt.arange(6).reshape((2, 3)).diagonal().tolist()
        [0, 4]
        """
        shape = run_rule("Tensor.diagonal", self).shape
        return as_tensor(self).flatten(-2)[..., :: self.shape[-1] + 1].narrow(-1, 0, shape[-1])

    @composite
    def one_hot(self, count: int, dtype: DTypeLike[Chosen] = _F32) -> Tensor[Any, Chosen]:
        """A new last axis of `count`, with 1 at the position that each element names and 0 elsewhere.

        >>> tt.tensor([2, 0]).one_hot(3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        spec = run_rule("Tensor.one_hot", self, count, translated(dtype))
        apply(CHECK_RANGE, self, params=("one_hot", 0, count))
        classes = positions(count, self).reshape((*[1] * self.ndim, count))
        return (as_tensor(self).astype(i64).unsqueeze(-1) == classes).astype(spec.dtype)
