"""Sorting, top-k and searching. These give positions, and `gather` gives the values and their gradient."""

from collections.abc import Sequence
from math import prod
from typing import TypeAlias

from typedtensor.codegen.builder import Builder, target_of
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.kernels import ordering
from typedtensor.primitives.base import ArrayFunction, Batch, Call, Primitive, TensorLike
from typedtensor.runtime.array_kernels.order import stable_order
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.spec import Spec

Ordering: TypeAlias = tuple[int, bool]  # How many positions are wanted, and whether the largest comes first.


class Order(Primitive[Ordering]):
    """The positions of the first elements of the last axis, once it is in a stable order."""

    stacks = True

    def kernel(self, call: Call[Ordering]) -> ArrayFunction:
        (count, descending), (source,), xp = call.params, call.inputs, call.xp
        working, last = NUMPY_DTYPES[source.dtype.working], source.shape[-1] - 1
        if not prod(call.output.shape):
            return lambda x: xp.empty(call.output.shape, "int64")

        def order(x: Array) -> Array:
            x = x.astype(working, copy=False)
            if descending:  # Reversed twice, so that ties keep their order.
                return last - stable_order(xp, x[..., ::-1])[..., ::-1][..., :count]
            return xp.ascontiguousarray(stable_order(xp, x)[..., :count])

        return order

    def generates(self, call: Call[Ordering]) -> bool:
        target, length = target_of(call.output.device), call.inputs[0].shape[-1]
        return prod(call.output.shape) > 0 and ordering.can_order(target, length)

    def work(self, call: Call[Ordering]) -> int:
        return 64 * prod(call.inputs[0].shape)  # NumPy's stable sort compares one pair at a time.

    def lower(self, call: Call[Ordering], builder: Builder, inputs: Sequence[View], output: View) -> None:
        ordering.order(builder, inputs[0], output, call.params[1])


class Search(Primitive[tuple[str]]):
    """Where in a sorted vector each value belongs: to the left of its equals, or to their right."""

    def kernel(self, call: Call[tuple[str]]) -> ArrayFunction:
        xp, working = call.xp, NUMPY_DTYPES[call.inputs[0].dtype.working]
        return lambda *arrays: xp.searchsorted(*[x.astype(working, copy=False) for x in arrays], *call.params)

    def batched(self, batch: Batch) -> TensorLike | None:
        return None if batch.is_mapped(0) else batch.apply(self, *batch.operands, params=batch.call.params)


SEARCH = Search("searchsorted", RULES["searchsorted"])
ORDER = Order("order", lambda x, count, descending: Spec((*x.shape[:-1], count), i64))
