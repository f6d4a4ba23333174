"""Reading through an index, and its transpose, adding through one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import TYPE_CHECKING

from typedtensor.codegen.kernels.indexing import gathering as kernels
from typedtensor.codegen.kernels.indexing import scattering
from typedtensor.primitives.base import (
    A_CALL,
    Apply,
    ArrayFunction,
    Batch,
    Call,
    NoParams,
    Part,
    Primitive,
    RecordedCall,
    TensorLike,
)
from typedtensor.primitives.fusible.elementwise import cast
from typedtensor.primitives.reductions import reshaped
from typedtensor.primitives.views import CONCAT
from typedtensor.runtime.array_kernels import indexing
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i64
from typedtensor.shapes.registry import RULES, Rule
from typedtensor.shapes.rules.addressing.indexing import lookup
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View


class Take(Primitive[NoParams]):
    """`out[p, z, q] = source[p, index[p, z], q]`, where each of p, z and q is any number of axes.

    `axis` gives the length of p from the index's rank.
    """

    checks_indices = is_exact = is_replayable = True

    def __init__(self, name: str, rule: Rule, axis: Callable[[int], int]) -> None:
        super().__init__(name, rule)
        self._axis = axis

    def axis(self, call: Call) -> int:
        return self._axis(len(call.inputs[1].shape))

    def recheck(self, call: Call, arrays: Sequence[Array]) -> None:
        indexing.check_index(self.name, arrays[1], call.inputs[0].shape, self.axis(call))

    def kernel(self, call: Call) -> ArrayFunction:
        axis, shape = self.axis(call), call.inputs[0].shape
        leading = indexing.leading_coordinates(call.xp, call.inputs[1].shape, axis)

        def take(source: Array, index: Array) -> Array:
            indexing.check_index(self.name, index, shape, axis)
            return source[(*leading, index)]

        return take

    def generates(self, call: Call) -> bool:
        return prod(call.output.shape) > 0 and prod(call.inputs[0].shape) > 0

    def size(self, call: Call) -> int:
        return prod(call.output.shape)

    def work(self, call: Call) -> int:
        # Only the elements that are read count, but each lookup costs NumPy several operations.
        return prod(call.output.shape) + 32 * prod(call.inputs[1].shape) + 8 * A_CALL

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        kernels.take(builder, inputs[0], inputs[1], output, self.axis(call))

    def needs(self, call: Call, position: int) -> Collection[int]:
        return (1,)

    def gradient(self, step: RecordedCall, position: int, g: TensorLike) -> Part:
        return Part(_Scattered(self, self.axis(step.call)), step.values[1], g)

    def batched(self, batch: Batch) -> TensorLike:
        axis, (source, index) = self.axis(batch.call), batch.operands
        if axis or batch.is_mapped(0):
            taken = batch.apply(GATHER, batch.spread(0), _flat_index(batch, axis))
        else:
            taken = batch.apply(GATHER, source, reshaped(batch.apply, index, (prod(index.shape),)))
        return reshaped(batch.apply, taken, (batch.size, *batch.call.output.shape))


def _flat_index(batch: Batch, axis: int) -> TensorLike:
    """The second operand as `gather` takes it: one axis of positions, after the batch's and `axis` others."""
    shape = batch.call.inputs[1].shape
    return reshaped(batch.apply, batch.spread(1), (batch.size, *shape[:axis], prod(shape[axis:])))


@dataclass(frozen=True)
class _Scattered:
    """Joins the gradients of lookups along one axis of a tensor, as one scatter through all their indices."""

    take: Take
    axis: int

    def __call__(self, apply: Apply, whole: Spec, parts: Sequence[Part]) -> TensorLike:
        if len(parts) == 1:
            return apply(_SCATTERS[self.take], parts[0].value, parts[0].place, params=(whole.shape,))
        before, after = whole.shape[: self.axis], whole.shape[self.axis + 1 :]
        indices, values = [], []
        for _, index, value in parts:
            count = prod(index.shape[self.axis :])
            indices.append(reshaped(apply, apply(cast(i64), index), (*before, count)))
            values.append(reshaped(apply, value, (*before, count, *after)))
        joined = (apply(CONCAT, *pieces, params=(self.axis,)) for pieces in (values, indices))
        return apply(_SCATTERS[GATHER], *joined, params=(whole.shape,))


class ScatterAdd(Primitive[tuple[Dims]]):
    """The transpose of a `Take`: zeros of its source's shape, with each value added where it was read from."""

    checks_indices = is_exact = is_replayable = True

    def __init__(self, take: Take) -> None:
        super().__init__(f"{take.name}'", lambda values, index, shape: Spec(shape, values.dtype))
        self.take = take

    def recheck(self, call: Call[tuple[Dims]], arrays: Sequence[Array]) -> None:
        indexing.check_index(self.take.name, arrays[1], call.output.shape, self.take.axis(call))

    def kernel(self, call: Call[tuple[Dims]]) -> ArrayFunction:
        leading = indexing.leading_coordinates(call.xp, call.inputs[1].shape, self.take.axis(call))

        def scatter_add(values: Array, index: Array) -> Array:
            self.recheck(call, (values, index))
            return indexing.scatter_add(call.xp, call.output.shape, (*leading, index), values)

        return scatter_add

    def generates(self, call: Call[tuple[Dims]]) -> bool:
        return prod(call.inputs[0].shape) > 0 and prod(call.output.shape) > 0

    def work(self, call: Call[tuple[Dims]]) -> int:
        return prod(call.output.shape) + 8 * prod(call.inputs[0].shape) + 16 * A_CALL

    def lower(self, call: Call[tuple[Dims]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        with builder.accumulating(output) as sums:
            scattering.scatter_add(builder, inputs[0], inputs[1], sums, self.take.axis(call))

    def needs(self, call: Call[tuple[Dims]], position: int) -> Collection[int]:
        return (1,)

    def gradient(self, step: RecordedCall[tuple[Dims]], position: int, g: TensorLike) -> TensorLike:
        return step.apply(self.take, g, step.values[1])

    def batched(self, batch: Batch) -> TensorLike:
        axis, shape = self.take.axis(batch.call), batch.call.output.shape
        index = _flat_index(batch, axis)
        values = reshaped(batch.apply, batch.spread(0), (*index.shape, *shape[axis + 1 :]))
        return batch.apply(_SCATTERS[GATHER], values, index, params=((batch.size, *shape),))


class CheckRange(Primitive[tuple[str, int, int]]):
    """Raises unless every element is in `range(low, high)`. Parameters: the op's name, `low` and `high`."""

    checks_indices = is_exact = True

    def recheck(self, call: Call[tuple[str, int, int]], arrays: Sequence[Array]) -> None:
        op, low, high = call.params
        indexing.check_range(op, arrays[0], low, high)

    def kernel(self, call: Call[tuple[str, int, int]]) -> ArrayFunction:
        def check(index: Array) -> Array:
            self.recheck(call, (index,))
            return call.xp.empty(0, bool)

        return check

    def generates(self, call: Call[tuple[str, int, int]]) -> bool:
        return True

    def work(self, call: Call[tuple[str, int, int]]) -> int:
        return self.size(call) + 8 * A_CALL

    def lower(self, call: Call[tuple[str, int, int]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        kernels.check_range(builder, inputs[0], *call.params[1:])

    def batched(self, batch: Batch) -> TensorLike:
        return batch.apply(self, *batch.operands, params=batch.call.params)


SELECT = Take("select", RULES["Tensor.select"], lambda rank: rank)
GATHER = Take("gather", RULES["Tensor.gather"], lambda rank: rank - 1)
GATHER_BATCHED = Take("gather_batched", RULES["Tensor.gather_batched"], lambda rank: 0)
EMBEDDING = Take("Embedding", partial(lookup, "Embedding"), lambda rank: 0)
_SCATTERS = {take: ScatterAdd(take) for take in (SELECT, GATHER, GATHER_BATCHED, EMBEDDING)}
CHECK_RANGE = CheckRange("check_range", lambda index, op, low, high: Spec((0,), bool_))


@cache
def picking(axis: int) -> Take:
    """What a subscript reads with. The index has the dims before `axis`, and then any others."""

    def rule(source: Spec, index: Spec) -> Spec:
        return Spec((*index.shape, *source.shape[axis + 1 :]), source.dtype)

    take = Take("getitem", rule, lambda rank: axis)
    _SCATTERS[take] = ScatterAdd(take)
    return take
