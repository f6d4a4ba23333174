"""Resizing an axis, as weighted sums of a few pixels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import TYPE_CHECKING, TypeAlias

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.kernels.indexing import resampling as kernels
from typedtensor.primitives.base import A_CALL, ArrayFunction, Call, Primitive, RecordedCall, TensorLike
from typedtensor.runtime.array_kernels.taps import Filter, taps
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES, marker
from typedtensor.shapes import checks
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder

# The axis, its new length, the filter, and whether this is the transpose of resizing from that length.
Resizing: TypeAlias = tuple[int, int, Filter, bool]


class Resample(Primitive[Resizing]):
    stacks, axis_params = True, (0,)
    is_exact = is_replayable = True

    def tables(self, call: Call[Resizing]) -> tuple[Array, Array | None]:
        """The places and weights of the taps, on the host. There are no weights if pixels are only picked."""
        axis, length, how, transposed = call.params
        lengths = int(call.inputs[0].shape[axis]), int(length)
        places, weights = taps(how, *(lengths[::-1] if transposed else lengths), transposed)
        if how.mode == "nearest" and not transposed:
            return places, None
        return places, weights.astype(NUMPY_DTYPES[call.output.dtype.working])

    def _uploaded(self, call: Call[Resizing]) -> list[Array]:
        return [None if table is None else call.output.device.upload(table) for table in self.tables(call)]

    def kernel(self, call: Call[Resizing]) -> ArrayFunction:
        xp, axis, (places, weights) = call.xp, call.params[0], self._uploaded(call)
        if weights is None:
            return lambda x: x.take(places[0], axis)
        factors = weights.reshape(*weights.shape, *[1] * (len(call.output.shape) - axis - 1))

        def resample(x: Array) -> Array:
            terms = xp.moveaxis(xp.where(factors != 0, x.take(places, axis) * factors, 0), axis, 0)
            return reduce(xp.add, terms, terms.dtype.type(0)).astype(x.dtype, copy=False)

        return resample

    def generates(self, call: Call[Resizing]) -> bool:
        return prod(call.output.shape) > 0

    def work(self, call: Call[Resizing]) -> int:
        return 32 * self.size(call) + 8 * A_CALL  # The array kernel makes several passes for each tap.

    def lower(self, call: Call[Resizing], builder: Builder, inputs: Sequence[View], output: View) -> None:
        places, weights = self._uploaded(call)
        kernels.resample(
            builder, inputs[0], _fixed(places), None if weights is None else _fixed(weights), output, call.params[0]
        )

    def gradient(self, step: RecordedCall[Resizing], position: int, g: TensorLike) -> TensorLike:
        axis, _, how, transposed = step.call.params
        return step.apply(self, g, params=(axis, step.call.inputs[0].shape[axis], how, not transposed))


def _fixed(table: Array) -> View:
    return View.of(Buffer(value=table), marker(table.dtype), table.shape)


RESAMPLE = Resample("interpolate", lambda x, axis, length, *_: Spec(checks.replaced(x.shape, axis, length), x.dtype))
