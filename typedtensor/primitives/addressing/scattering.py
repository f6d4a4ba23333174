"""Writing through an index, into a copy."""

from collections.abc import Collection, Sequence
from math import prod

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.kernels.indexing.scattering import scatter
from typedtensor.primitives.addressing.indexing import GATHER
from typedtensor.primitives.addressing.overwrites import zeros_view
from typedtensor.primitives.base import (
    A_CALL,
    OUTPUT,
    ArrayFunction,
    Call,
    NoParams,
    Primitive,
    RecordedCall,
    TensorLike,
)
from typedtensor.primitives.fusible.elementwise import DIVIDE, EQUAL, MAXIMUM, WHERE, cast
from typedtensor.primitives.reductions import BROADCAST, reshaped
from typedtensor.primitives.sources import ARANGE, Counting
from typedtensor.runtime.array_kernels import indexing
from typedtensor.runtime.array_kernels.indexing import Combine
from typedtensor.runtime.devices import Array, placed
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, bool_, i64
from typedtensor.shapes.rules.addressing import scattering
from typedtensor.shapes.spec import Spec

_BASE, _INDEX, _VALUES = range(3)


class Scatter(Primitive[NoParams]):
    """`out = base`, and then `out[p, index[p, z], q]` is combined with `values[p, z, q]` for each z in turn."""

    checks_indices = stacks = is_exact = is_replayable = True

    def __init__(self, name: str, combine: Combine) -> None:
        super().__init__(name, lambda *operands: scattering.scatter(name, *operands))
        self.combine = combine

    def axis(self, call: Call) -> int:
        return len(call.inputs[_INDEX].shape) - 1

    def combining_dtype(self, call: Call) -> ElementType:
        dtype, axis = call.output.dtype, self.axis(call)
        if self.combine != "add":
            return dtype if self.combine == "replace" else dtype.working
        return dtype.accumulator(call.inputs[_VALUES].shape[axis] // max(call.output.shape[axis], 1))

    def recheck(self, call: Call, arrays: Sequence[Array]) -> None:
        indexing.check_index(self.name, arrays[_INDEX], call.output.shape, self.axis(call))

    def kernel(self, call: Call) -> ArrayFunction:
        device, dtype = call.output.device, NUMPY_DTYPES[self.combining_dtype(call)]

        def run(*arrays: Array) -> Array:
            # CuPy writes repeats in no fixed order, and lacks most dtypes. Its generated kernel has neither fault.
            base, index, values = arrays = tuple(map(device.download, arrays))
            self.recheck(call, arrays)
            result = indexing.scatter(self.combine, base, index, values, dtype)
            return result if device.has_host_memory else device.upload(result)

        return run

    def generates(self, call: Call) -> bool:
        return prod(call.inputs[_VALUES].shape) > 0 and prod(call.output.shape) > 0

    def work(self, call: Call) -> int:
        return prod(call.output.shape) + 8 * prod(call.inputs[_VALUES].shape) + 16 * A_CALL

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        (base, index, values), dtype = inputs, self.combining_dtype(call)
        result = output if dtype is output.dtype else builder.temporary(output.shape, dtype)
        scatter(builder, self.combine, base, index, values, result, self.axis(call))
        if result is not output:
            builder.copy(result, output)

    def needs(self, call: Call, position: int) -> Collection[int]:
        return (_INDEX, _VALUES, OUTPUT) if self.combine == "maximum" else (_INDEX,)

    def gradient(self, step: RecordedCall, position: int, g: TensorLike) -> TensorLike:
        call, (_, index, values, output), apply = step
        dtype, shape = call.output.dtype, call.inputs[_VALUES].shape
        if self.combine == "maximum":  # Ties share, as in `max`. Its base is always a constant.
            wins = apply(EQUAL, values, apply(GATHER, output, index))
            ties = apply(SCATTER_ADD, _zeros(step, g.shape, dtype), index, apply(cast(dtype), wins))
            return apply(WHERE, wins, apply(GATHER, apply(DIVIDE, g, apply(MAXIMUM, ties, 1)), index), 0)
        if position == _BASE:
            return g if self.combine == "add" else apply(self, g, index, _zeros(step, shape, dtype))
        reached = apply(GATHER, g, index)
        if self.combine == "add":
            return reached
        # A value that a later one overwrote has no effect, and so no gradient.
        counting: Counting = index.shape[-1], i64, call.output.device
        turns = apply(BROADCAST, apply(ARANGE, params=counting), params=(index.shape,))
        lasts = apply(self, _zeros(step, g.shape[: len(index.shape)], i64), index, turns)
        stays = apply(EQUAL, apply(GATHER, lasts, index), turns)
        return apply(WHERE, reshaped(apply, stays, (*index.shape, *[1] * (len(shape) - len(index.shape)))), reached, 0)


class Put(Primitive[NoParams]):
    """`index_copy` in place, in a dense base on the host, for an index that is in range. Its result is empty."""

    is_exact = True

    def kernel(self, call: Call) -> ArrayFunction:
        axis = len(call.inputs[_INDEX].shape) - 1

        def put(base: Array, index: Array, values: Array) -> None:
            if values.size:
                base[(*[slice(None)] * axis, index[(0,) * axis])] = values  # The index is the same for each p.

        return put

    def generates(self, call: Call) -> bool:
        return prod(call.inputs[_VALUES].shape) > 0

    def work(self, call: Call) -> int:
        return prod(call.inputs[_VALUES].shape) + 8 * prod(call.inputs[_INDEX].shape)

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        base, index, values = inputs
        scatter(builder, "replace", base, index, values, base, len(index.shape) - 1)


def _zeros(step: RecordedCall, shape: Dims, dtype: ElementType) -> TensorLike:
    return zeros_view(step.apply, placed(shape, dtype, step.call.output.device))


PUT = Put("put", lambda *_: Spec((0,), bool_))
SCATTER = Scatter("scatter", "replace")
SCATTER_ADD = Scatter("scatter_add", "add")
INDEX_COPY = Scatter("index_copy", "replace")
INDEX_ADD = Scatter("index_add", "add")
# By the name of the op that a bad id is reported under.
SEGMENT_SUMS = {
    op: Scatter(op, "add") for op in ("segment_sum", "segment_mean", "segment_max", "segment_softmax", "bincount")
}
SEGMENT_MAXIMA = {op: Scatter(op, "maximum") for op in ("segment_max", "segment_softmax")}
