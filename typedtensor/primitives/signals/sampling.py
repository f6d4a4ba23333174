"""Reading images between their pixels, at any points."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.codegen.kernels.indexing import sampling as kernels
from typedtensor.codegen.kernels.indexing.sampling import FACTORS, FEWEST_FOR_LANES, IMAGE, SAMPLES
from typedtensor.expr.evaluate import evaluator
from typedtensor.expr.sampling import Sampling, tap_of
from typedtensor.primitives.base import ArrayFunction, Call, Primitive, RecordedCall, Rows, TensorLike
from typedtensor.primitives.fusible.elementwise import CLONE, MULTIPLY
from typedtensor.primitives.reductions import BROADCAST, SUM, reshaped
from typedtensor.runtime import settings
from typedtensor.runtime.array_kernels.indexing import scatter_add
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.varying import at_present

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

Reading: TypeAlias = tuple[Sampling, Dims]  # With the image's sides, in the order of a point's coordinates.


class Sample(Primitive[Reading]):
    """`samples[b, q, c] = Σ factors[b, d, q] · weight(d, k) · image[b, place(k), c]`, over derivatives d and taps k.

    The op takes the points' coordinates and two of the image, the factors and the samples, in that order, and computes
    the one that `result` names. So the three ops are each other's gradients, and give the coordinates' too.
    """

    rows, is_replayable = Rows((0, 0, 0), (0,)), True

    def __init__(self, name: str, result: int) -> None:
        super().__init__(name, self._rule)
        self.result = result

    def _rule(self, coordinates: Spec, a: Spec, b: Spec, sampling: Sampling, sides: Dims) -> Spec:
        batch, _, points = coordinates.shape
        image, samples = (batch, prod(sides), b.shape[2]), (batch, points, a.shape[2])
        return Spec((image, (batch, len(sampling.derivatives), points), samples)[self.result], a.dtype)

    def kernel(self, call: Call[Reading]) -> ArrayFunction:
        xp, shape, (sampling, sides), (batch, _, points) = call.xp, call.output.shape, call.params, call.inputs[0].shape
        inputs, place, weights = tap_of(sampling, call.output.dtype)
        evaluate = evaluator(xp, [place, *weights], len(inputs))
        examples, taps = xp.arange(batch).reshape(-1, 1, 1), xp.arange(sampling.taps).reshape(-1, 1)

        def run(coordinates: Array, a: Array, b: Array) -> Array:
            found = evaluate(taps, *xp.moveaxis(coordinates[:, :, None], 1, 0), *map(xp.int64, sides))
            places, *rows = (xp.broadcast_to(xp.asarray(x), (batch, sampling.taps, points)) for x in found)
            weights, is_inside = xp.stack(rows, 1), (places >= 0)[..., None]
            if self.result == IMAGE:
                terms = xp.where(is_inside, (a[:, :, None] * weights).sum(1)[..., None] * b[:, None], 0)
                return scatter_add(xp, shape, (examples, xp.maximum(places, 0)), terms)
            pixels = xp.where(is_inside, a[examples, places], 0)
            if self.result == FACTORS:
                return ((pixels * b[:, None]).sum(3)[:, None] * weights).sum(2)
            return ((b[:, :, None] * weights).sum(1)[..., None] * pixels).sum(1)

        return run

    def generates(self, call: Call[Reading]) -> bool:
        return all(prod(spec.shape) > 0 for spec in (*call.inputs, call.output))

    def work(self, call: Call[Reading]) -> int:
        return settings.LARGE  # At any size, the array kernel makes a hundred calls.

    def lower(self, call: Call[Reading], builder: Builder, inputs: Sequence[View], output: View) -> None:
        coordinates, *trio = inputs
        trio.insert(self.result, output)
        kernels.sample(builder, coordinates, trio, self.result, *call.params)

    def needs(self, call: Call[Reading], position: int) -> Collection[int]:
        return (0, 3 - position) if position else (0, 1, 2)

    def shared_gradient(self, step: RecordedCall[Reading], g: Any) -> Any:
        """Both gradients read it with its channels last, so it is laid out so once."""
        is_wide = self.result == SAMPLES and at_present(g.shape[2]) >= FEWEST_FOR_LANES
        return step.apply(CLONE, g) if is_wide else g

    def gradient(self, step: RecordedCall[Reading], position: int, g: TensorLike) -> TensorLike:
        (coordinates, *trio, _), apply, (sampling, sides) = step.values, step.apply, step.call.params
        trio.insert(self.result, g)
        if position:
            wanted = position - (position <= self.result)
            del trio[wanted]
            return apply(SAMPLINGS[wanted], coordinates, *trio, params=step.call.params)
        (image, factors, samples), (batch, rank, points) = trio, coordinates.shape
        slopes = apply(SAMPLINGS[FACTORS], coordinates, image, samples, params=(sampling.differentiated(), sides))
        shape = batch, len(sampling.derivatives), rank, points
        factors = apply(BROADCAST, reshaped(apply, factors, (*shape[:2], 1, points)), params=(shape,))
        terms = apply(MULTIPLY, reshaped(apply, slopes, shape), factors)
        return apply(SUM, terms, params=(1, False)) if shape[1] > 1 else reshaped(apply, terms, coordinates.shape)


SAMPLINGS = [Sample("grid_sample'", IMAGE), Sample("grid_sample'", FACTORS), Sample("grid_sample", SAMPLES)]
