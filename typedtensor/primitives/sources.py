"""Primitives that put data on a device. Their last parameter is that device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.expr.nodes import fit_number
from typedtensor.primitives.base import ArrayFunction, Call, Params, Primitive, RecordedCall, TensorLike
from typedtensor.runtime.devices import META, Array, Device, DeviceError
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.makers import counted

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

Filling: TypeAlias = tuple[Dims, float, ElementType, Device]
Counting: TypeAlias = tuple[int, ElementType, Device]


class _Source(Primitive[Params]):
    def device(self, operands: Sequence[object], params: Params) -> Device:
        device: Device = params[-1]
        return device


class Full(_Source[Filling]):
    def value(self, call: Call[Filling]) -> float:
        return fit_number(self.name, call.params[1], call.output.dtype)

    def kernel(self, call: Call[Filling]) -> ArrayFunction:
        xp, shape, dtype, value = call.xp, call.output.shape, NUMPY_DTYPES[call.output.dtype], self.value(call)
        if repr(value) in ("0", "0.0"):
            return lambda: xp.zeros(shape, dtype)
        return lambda: xp.full(shape, value, dtype)

    def generates(self, call: Call[Filling]) -> bool:
        return True

    def work(self, call: Call[Filling]) -> int:
        return 0  # NumPy fills as fast as we could, and making a tensor should not start a compiler.

    def lower(self, call: Call[Filling], builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.fill(output, self.value(call))


class Arange(_Source[Counting]):
    def kernel(self, call: Call[Counting]) -> ArrayFunction:
        (count,), dtype = call.output.shape, call.output.dtype
        fit_number(self.name, max(count - 1, 0), dtype)
        return lambda: call.xp.arange(count, dtype=NUMPY_DTYPES[dtype.working]).astype(NUMPY_DTYPES[dtype], copy=False)


class Transfer(_Source[tuple[Device]]):
    stacks = True

    def device(self, operands: Sequence[Any], params: tuple[Device]) -> Device:
        if operands[0].device is META:
            raise DeviceError(f'to: a tensor on "meta" has no data to move to "{params[-1]}"')
        return super().device(operands, params)

    def kernel(self, call: Call[tuple[Device]]) -> ArrayFunction:
        source, destination = call.inputs[0].device, call.output.device

        def transfer(array: Array) -> Array:
            return destination.upload(source.download(array))

        return transfer

    def gradient(self, step: RecordedCall[tuple[Device]], position: int, g: TensorLike) -> TensorLike:
        return step.apply(TRANSFER, g, params=(step.call.inputs[0].device,))


FULL = Full("full", RULES["full"])
ARANGE = Arange("arange", partial(counted, "arange"))
TRANSFER = Transfer("to", lambda x, device: x)
