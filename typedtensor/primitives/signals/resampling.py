"""Resizing an axis, and reading an image between its pixels. Both are weighted sums of a few pixels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.kernels.indexing import resampling as kernels
from typedtensor.codegen.kernels.indexing.resampling import FEWEST_FOR_LANES, IMAGE, SAMPLES, WEIGHTS
from typedtensor.primitives.base import A_CALL, ArrayFunction, Call, Primitive, RecordedCall, Rows, TensorLike
from typedtensor.primitives.fusible.elementwise import CLONE
from typedtensor.runtime.array_kernels.indexing import scatter_add
from typedtensor.runtime.array_kernels.taps import Filter, taps
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES, marker
from typedtensor.shapes import checks
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.varying import at_present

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


class Sample(Primitive[tuple[int]]):
    """`samples[b, q, c] = Σ weights[b, k, q] · image[b, places[b, k, q], c]`, where a place of -1 reads 0.

    The op takes the places and two of the image, the weights and the samples, in that order, and computes the one that
    `result` names. So the three ops are each other's gradients. Its parameter is the number of pixels.
    """

    rows = Rows((0, 0, 0), (0,))

    def __init__(self, name: str, result: int) -> None:
        super().__init__(name, self._rule)
        self.result = result

    def _rule(self, places: Spec, a: Spec, b: Spec, pixels: int) -> Spec:
        batch, _, points = places.shape
        shapes = (batch, pixels, b.shape[2]), places.shape, (batch, points, a.shape[2])
        return Spec(shapes[self.result], a.dtype)

    def kernel(self, call: Call[tuple[int]]) -> ArrayFunction:
        xp, shape = call.xp, call.output.shape
        batch = xp.arange(shape[0]).reshape(-1, 1, 1)

        def inside(places: Array, values: Array) -> Array:
            return xp.where((places >= 0)[..., None], values, 0)

        def to_image(places: Array, weights: Array, samples: Array) -> Array:
            terms = inside(places, weights[..., None] * samples[:, None])
            return scatter_add(xp, shape, (batch, xp.maximum(places, 0)), terms)

        def to_weights(places: Array, image: Array, samples: Array) -> Array:
            return (inside(places, image[batch, places]) * samples[:, None]).sum(3)

        def to_samples(places: Array, image: Array, weights: Array) -> Array:
            return (inside(places, image[batch, places]) * weights[..., None]).sum(1)

        functions: list[ArrayFunction] = [to_image, to_weights, to_samples]
        return functions[self.result]

    def generates(self, call: Call[tuple[int]]) -> bool:
        return all(prod(spec.shape) > 0 for spec in (*call.inputs, call.output))

    def work(self, call: Call[tuple[int]]) -> int:
        return 32 * super().work(call)

    def lower(self, call: Call[tuple[int]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        places, *trio = inputs
        trio.insert(self.result, output)
        kernels.sample(builder, places, trio, self.result)

    def needs(self, call: Call[tuple[int]], position: int) -> Collection[int]:
        return (0, 3 - position)

    def shared_gradient(self, step: RecordedCall[tuple[int]], g: Any) -> Any:
        """Both gradients read it with its channels last, so it is laid out so once."""
        is_wide = self.result == SAMPLES and at_present(g.shape[2]) >= FEWEST_FOR_LANES
        return step.apply(CLONE, g) if is_wide else g

    def gradient(self, step: RecordedCall[tuple[int]], position: int, g: TensorLike) -> TensorLike:
        places, *trio, _ = step.values
        trio.insert(self.result, g)
        wanted = position - (position <= self.result)
        del trio[wanted]
        return step.apply(SAMPLINGS[wanted], places, *trio, params=step.call.params)


RESAMPLE = Resample("interpolate", lambda x, axis, length, *_: Spec(checks.replaced(x.shape, axis, length), x.dtype))
SAMPLINGS = [Sample("grid_sample'", IMAGE), Sample("grid_sample'", WEIGHTS), Sample("grid_sample", SAMPLES)]
