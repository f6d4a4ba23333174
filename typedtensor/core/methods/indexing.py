"""Methods that pick elements."""

from __future__ import annotations

from collections.abc import Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply, run_rule
from typedtensor.core.type_variables import E, OtherShape, S
from typedtensor.primitives.indexing import CHECK_RANGE, GATHER, GATHER_BATCHED, SELECT
from typedtensor.primitives.views import RESHAPE, SUBSCRIPT
from typedtensor.shapes.aliases import Rank0, RemoveDim, ReplaceDim

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


Subscript: TypeAlias = int | slice | EllipsisType | None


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

    def select_bucket(self, buckets: Tensor[Any, Any], count: int) -> Tensor[Any, E]:
        """(B, count · H) -> (B, H): block `buckets[b]` of each row.

        >>> tt.tensor([[1, 2, 3, 4], [5, 6, 7, 8]]).select_bucket(tt.tensor([1, 0]), 2).tolist()
        [[3, 4], [5, 6]]
        """
        rows, width = run_rule("Tensor.select_bucket", self, buckets, count).shape
        apply(CHECK_RANGE, buckets, params=("select_bucket", 0, count))
        return apply(SELECT, apply(RESHAPE, self, params=((rows, count, width),)), buckets)

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Tensor[Any, E]:
        """A view by ints, slices, `None` and `...`, as in NumPy. For a tensor index, use `select` or `gather`.

        >>> tt.arange(6).reshape((2, 3))[-1, None, 1:].tolist()
        [[4, 5]]
        """
        if any(hasattr(part, "shape") for part in (key if isinstance(key, tuple) else (key,))):
            run_rule("Tensor.__getitem__", self, key)
        return apply(SUBSCRIPT, self, params=(key,))

    if not TYPE_CHECKING:  # So that mypy rejects it too.

        def __setitem__(self, key, value):
            raise TypeError(
                "a Tensor does not take item assignment; write into a view, as in x[0].write(value), which passes "
                "no gradient to value, or build a new tensor with tt.concat or tt.where, which does"
            )

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("len: a tensor of rank 0 has no first axis to measure")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[Tensor[RemoveDim[S, Rank0], E]]:
        run_rule("Tensor.__iter__", self)
        return map(self.__getitem__, range(len(self)))
