"""Reading through an index, and its transpose, adding through one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from typedtensor.backends import indexing
from typedtensor.backends.devices import Array
from typedtensor.primitives.base import ArrayFunction, Call, Primitive, Step, TensorLike
from typedtensor.shapes.dtypes import bool_
from typedtensor.shapes.registry import RULES, Rule
from typedtensor.shapes.rules.indexing import lookup
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.program import Builder, View


class Take(Primitive):
    """`out[p, z, q] = source[p, index[p, z], q]`, where each of p, z and q is any number of axes.

    `axis` gives the length of p from the index's rank.
    """

    checks_indices = True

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

    def work(self, call: Call) -> int:
        # Only the elements that are read count, but each lookup costs NumPy several operations.
        return prod(call.output.shape) + 32 * prod(call.inputs[1].shape)

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.kernels.take(builder, inputs[0], inputs[1], output, self.axis(call))

    def needs(self, call: Call, position: int) -> Collection[int]:
        return (1,)

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(_SCATTERS[self], g, step.values[1], params=(step.call.inputs[0].shape,))


class ScatterAdd(Primitive):
    """The transpose of a `Take`: zeros of its source's shape, with each value added where it was read from."""

    checks_indices = True

    def __init__(self, take: Take) -> None:
        super().__init__(f"{take.name}'", lambda values, index, shape: Spec(shape, values.dtype))
        self.take = take

    def recheck(self, call: Call, arrays: Sequence[Array]) -> None:
        indexing.check_index(self.take.name, arrays[1], call.output.shape, self.take.axis(call))

    def kernel(self, call: Call) -> ArrayFunction:
        leading = indexing.leading_coordinates(call.xp, call.inputs[1].shape, self.take.axis(call))

        def scatter_add(values: Array, index: Array) -> Array:
            self.recheck(call, (values, index))
            return indexing.scatter_add(call.xp, call.output.shape, (*leading, index), values)

        return scatter_add

    def generates(self, call: Call) -> bool:
        return prod(call.inputs[0].shape) > 0 and prod(call.output.shape) > 0

    def work(self, call: Call) -> int:
        return prod(call.output.shape) + 8 * prod(call.inputs[0].shape)

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        with builder.accumulating(output) as sums:
            builder.kernels.scatter_add(builder, inputs[0], inputs[1], sums, self.take.axis(call))

    def needs(self, call: Call, position: int) -> Collection[int]:
        return (1,)

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(self.take, g, step.values[1])


class CheckRange(Primitive):
    """Raises unless every element is in `range(low, high)`. Parameters: the op's name, `low` and `high`."""

    checks_indices = True

    def recheck(self, call: Call, arrays: Sequence[Array]) -> None:
        op, low, high = call.params
        indexing.check_range(op, arrays[0], low, high)

    def kernel(self, call: Call) -> ArrayFunction:
        def check(index: Array) -> Array:
            self.recheck(call, (index,))
            return call.xp.empty(0, bool)

        return check

    def generates(self, call: Call) -> bool:
        return True

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.kernels.check_range(builder, inputs[0], *call.params[1:])


SELECT = Take("select", RULES["Tensor.select"], lambda rank: rank)
GATHER = Take("gather", RULES["Tensor.gather"], lambda rank: rank - 1)
GATHER_BATCHED = Take("gather_batched", RULES["Tensor.gather_batched"], lambda rank: 0)
EMBEDDING = Take("Embedding", partial(lookup, "Embedding"), lambda rank: 0)
_SCATTERS = {take: ScatterAdd(take) for take in (SELECT, GATHER, GATHER_BATCHED, EMBEDDING)}
CHECK_RANGE = CheckRange("check_range", lambda index, op, low, high: Spec((0,), bool_))
