"""Methods that pick elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import numpy as np

from typedtensor.core.base import TensorBase
from typedtensor.core.composites import composite
from typedtensor.core.dispatch import apply, is_tracing, run_rule
from typedtensor.core.methods import subscripting
from typedtensor.core.methods.composing import as_tensor
from typedtensor.core.type_variables import E, OtherShape, S
from typedtensor.primitives.addressing.indexing import CHECK_RANGE, GATHER, GATHER_BATCHED, SELECT
from typedtensor.primitives.fusible.elementwise import WHERE
from typedtensor.primitives.views import RESHAPE, SUBSCRIPT
from typedtensor.shapes.aliases import Rank0, RemoveDim, ReplaceDim
from typedtensor.shapes.dtypes import bool_
from typedtensor.shapes.errors import RangeError, ShapeError

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


KeyPart: TypeAlias = "int | slice | EllipsisType | Tensor[Any, Any] | Sequence[Any] | np.ndarray[Any, Any] | None"
Key: TypeAlias = "KeyPart | tuple[KeyPart, ...]"
Value: TypeAlias = "Tensor[Any, E] | float | Sequence[Any] | np.ndarray[Any, Any]"

_BASIC = frozenset([int, slice, EllipsisType, NoneType])


class At(Generic[S, E]):
    """What `x.at` gives."""

    __slots__ = ("_x",)
    __iter__ = None  # Python would otherwise iterate through __getitem__, for ever.

    def __init__(self, x: TensorBase[S, E]) -> None:
        self._x = x

    def __getitem__(self, key: Key) -> Slot[S, E]:
        return Slot(self._x, key)


class Slot(Generic[S, E]):
    """What `x.at[key]` gives."""

    __slots__ = ("_key", "_x")

    def __init__(self, x: TensorBase[S, E], key: Key) -> None:
        self._x, self._key = x, key

    def set(self, value: Value[E]) -> Tensor[S, E]:
        """A copy with `value` at the key. Of repeats, the last wins."""
        result: Tensor[S, E] = subscripting.changed(self._x, self._key, value, adds=False)
        return result

    def add(self, value: Value[E]) -> Tensor[S, E]:
        """A copy with `value` added at the key. Repeats add up."""
        result: Tensor[S, E] = subscripting.changed(self._x, self._key, value, adds=True)
        return result


class IndexingMethods(TensorBase[S, E]):
    __slots__ = ()

    def select(self, index: Tensor[OtherShape, Any]) -> Tensor[RemoveDim[S, OtherShape], E]:
        """One position of an axis, which is removed: `out[p, q] = self[p, index[p], q]`.

        The index's rank picks the axis, and its shape must equal the dims before that axis.

        >>> tt.tensor([[1, 2, 3], [4, 5, 6]]).select(tt.tensor([2, 0])).tolist()
        [3, 4]
        """
        return apply(SELECT, self, index)

    def gather(self, index: Tensor[OtherShape, Any]) -> Tensor[ReplaceDim[S, OtherShape], E]:
        """Several positions of an axis, which they replace: `out[p, z, q] = self[p, index[p, z], q]`.

        The index's last axis is the new one, and its other dims must equal the tensor's leading dims.

        >>> tt.tensor([[1, 2, 3], [4, 5, 6]]).gather(tt.tensor([[2, 2], [0, 1]])).tolist()
        [[3, 3], [4, 5]]
        """
        return apply(GATHER, self, index)

    def gather_batched(self, index: Tensor[Any, Any]) -> Tensor[Any, E]:
        """Rows of an (M, N) table for a (B, Z) index: `out[b, z, n] = self[index[b, z], n]`.

        >>> tt.tensor([[1, 2], [3, 4]]).gather_batched(tt.tensor([[1, 1, 0]])).tolist()
        [[[3, 4], [3, 4], [1, 2]]]
        """
        return apply(GATHER_BATCHED, self, index)

    @composite
    def select_bucket(self, buckets: Tensor[Any, Any], count: int) -> Tensor[Any, E]:
        """(B, count · H) -> (B, H): block `buckets[b]` of each row.

        >>> tt.tensor([[1, 2, 3, 4], [5, 6, 7, 8]]).select_bucket(tt.tensor([1, 0]), 2).tolist()
        [[3, 4], [5, 6]]
        """
        rows, width = run_rule("Tensor.select_bucket", self, buckets, count).shape
        apply(CHECK_RANGE, buckets, params=("select_bucket", 0, count))
        return apply(SELECT, apply(RESHAPE, self, params=((rows, count, width),)), buckets)

    def __getitem__(self, key: Key) -> Tensor[Any, E]:
        """As in NumPy: a view by ints, slices, `None` and `...`, and a copy once there is a list, an index or a mask.

        >>> x = tt.arange(6).reshape((2, 3))
        >>> x[-1, None, 1:].tolist(), x[[0, 1], tt.tensor([2, 0])].tolist(), x[x > 3].tolist()
        ([[4, 5]], [2, 3], [4, 5])
        """
        if type(key) in _BASIC or (type(key) is tuple and _BASIC.issuperset(map(type, key))):
            try:
                return apply(SUBSCRIPT, self, params=(key,))
            except ShapeError:  # A slice's bound may be a tensor. Any true fault is met again below.
                pass
        result: Tensor[Any, E] = subscripting.read(self, key)
        return result

    def __setitem__(self, key: Key, value: Value[E]) -> None:
        """Overwrite `self[key]` in place with a value that broadcasts to it. The gradient flows back to the value.

        >>> x = tt.zeros((2, 2), i64)
        >>> x[0], x[[1], [0]] = 7, tt.tensor([9])
        >>> x.tolist()
        [[7, 7], [9, 0]]
        """
        subscripting.assign(self, key, value)

    @property
    def at(self) -> At[S, E]:
        """`x.at[key].set(value)` and `x.at[key].add(value)` give a changed copy. In `add`, repeats add up.

        >>> x = tt.zeros((3,), i64)
        >>> x.at[1:].set(5).tolist(), x.at[[0, 0, 2]].add(1).tolist()
        ([0, 5, 5], [2, 0, 1])
        """
        return At(self)

    def masked_scatter(self, mask: Tensor[Any, bool_], source: Tensor[Any, E]) -> Tensor[S, E]:
        """A copy with the elements of `source`, in order, where the mask is true. Any left over are not used.

        >>> tt.zeros((2, 2), i64).masked_scatter(tt.tensor([False, True]), tt.tensor([7, 8, 9])).tolist()
        [[0, 7], [0, 8]]
        """
        shape, x = run_rule("Tensor.masked_scatter", self, mask, source).shape, as_tensor(self)
        turns = mask.broadcast_to(shape).flatten().cumsum(0).as_shape((self.size,))
        if is_tracing() or mask.device == "meta":
            apply(CHECK_RANGE, turns[-1:], params=("masked_scatter", 0, source.size + 1))
        elif self.size and (count := turns[-1].item()) > source.size:
            raise RangeError(f"masked_scatter: the mask has {count} true elements, and the source only {source.size}")
        values = source.flatten() if source.size else source.flatten().pad(0, 0, 1)
        return apply(WHERE, mask, values.gather((turns - 1).clamp(0)).reshape(shape), x)

    if not TYPE_CHECKING:

        def __delitem__(self, key):
            raise TypeError("a tensor's size is fixed; to leave elements out, index it with a mask or use tt.concat")

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("len: a tensor of rank 0 has no first axis to measure")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[Tensor[RemoveDim[S, Rank0], E]]:
        run_rule("Tensor.__iter__", self)
        return map(self.__getitem__, range(len(self)))
