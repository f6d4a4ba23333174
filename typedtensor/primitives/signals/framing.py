"""Windows that slide along an axis, and their transpose, which adds them back where they overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from typedtensor.expr.nodes import variable
from typedtensor.primitives.base import A_CALL, ArrayFunction, Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.views import Viewing
from typedtensor.runtime.devices import Array, Device, frozen
from typedtensor.runtime.dtypes import computed_wide
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

Framing: TypeAlias = tuple[int, int, int]  # A size, the step and the axis.
_MOST_LAUNCHES = 32


def _strides(strides: Dims, step: int, axis: int) -> Dims:
    return (*checks.replaced(strides, axis, step * strides[axis]), strides[axis])


def _framed(device: Device, x: Array, shape: Dims, step: int, axis: int) -> Array:
    return device.xp.lib.stride_tricks.as_strided(x, shape, _strides(x.strides, step, axis))


class Windows(Viewing[Framing]):
    """Its size is a window's."""

    overlaps = True
    stacks, axis_params = True, (2,)

    def placing(self, call: Call[Framing]) -> tuple[int, int]:
        """The step, and the axis counted from the front."""
        return call.params[1], checks.axis_of(self.name, call.inputs[0].shape, call.params[2])

    def kernel(self, call: Call[Framing]) -> ArrayFunction:
        device, shape, (step, axis) = call.output.device, call.output.shape, self.placing(call)
        return lambda x: frozen(device, _framed(device, x, shape, step, axis))

    def view(self, call: Call[Framing], source: View) -> View:
        return source.laid(call.output.shape, _strides(source.strides, *self.placing(call)))

    def gradient(self, step: RecordedCall[Framing], position: int, g: TensorLike) -> TensorLike:
        hop, axis = self.placing(step.call)
        return step.apply(OVERLAP_ADD, g, params=(step.call.inputs[0].shape[axis], hop, axis))


class OverlapAdd(Primitive[Framing]):
    """Its size is the length of the result's axis."""

    is_exact = is_replayable = True
    stacks, axis_params = True, (2,)

    def parts(self, call: Call[Framing]) -> list[tuple[slice, ...]]:
        """As few parts of the windows as can be, within each of which nothing overlaps."""
        (_, step, axis), shape = call.params, call.inputs[0].shape
        along, stride = (-1, step) if shape[-1] <= step * shape[axis] else (axis, 1)
        before = (slice(None),) * (along % len(shape))
        after = (slice(None),) * (len(shape) - len(before) - 1)
        return [(*before, slice(start, start + stride), *after) for start in range(0, shape[along], stride)]

    def kernel(self, call: Call[Framing]) -> ArrayFunction:
        device, parts = call.output.device, self.parts(call)

        def overlap_add(terms: Array) -> Array:
            result = device.xp.zeros(call.output.shape, terms.dtype)
            places = _framed(device, result, terms.shape, *call.params[1:])
            for part in parts:
                places[part] += terms[part]
            return result

        return computed_wide(overlap_add, call.output.dtype)

    def generates(self, call: Call[Framing]) -> bool:
        return call.inputs[0].shape[-1] <= _MOST_LAUNCHES * call.params[1]

    def work(self, call: Call[Framing]) -> int:
        return 8 * self.size(call) + 2 * A_CALL * len(self.parts(call))  # NumPy adds each part through its strides.

    def lower(self, call: Call[Framing], builder: Builder, inputs: Sequence[View], output: View) -> None:
        (terms,) = inputs
        with builder.accumulating(output) as sums:
            builder.fill(sums, 0)
            places = sums.laid(terms.shape, _strides(sums.strides, *call.params[1:]))
            total = variable(0, sums.dtype) + variable(1, terms.dtype).astype(sums.dtype)
            for part in self.parts(call):
                place = places.sliced(part)
                builder.fuse(place.shape, [place, terms.sliced(part)], [(total, place, None)])

    def gradient(self, step: RecordedCall[Framing], position: int, g: TensorLike) -> TensorLike:
        return step.apply(WINDOWS, g, params=(step.call.inputs[0].shape[-1], *step.call.params[1:]))


WINDOWS = Windows("windows")
OVERLAP_ADD = OverlapAdd(
    "windows'", lambda terms, length, step, axis: Spec(checks.replaced(terms.shape[:-1], axis, length), terms.dtype)
)
