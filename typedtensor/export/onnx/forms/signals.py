"""Windows, resizing and sampling, each as a gather."""

from typedtensor.codegen.kernels.indexing.resampling import SAMPLES
from typedtensor.export.onnx.printing import Site, form
from typedtensor.export.onnx.writer import Value
from typedtensor.primitives.signals.framing import Windows
from typedtensor.primitives.signals.resampling import SAMPLINGS, Resample
from typedtensor.shapes.dtypes import bool_, i64


@form(Windows)
def _windows(site: Site, x: Value) -> Value:
    writer, shape, (step, axis) = site.writer, site.node.shape, site.primitive.placing(site.call)
    starts = writer.op("Mul", writer.arange(shape[axis]), writer.number(step))
    places = writer.op("Add", writer.unsqueezed(starts, 1), writer.arange(shape[-1]))
    order = [*range(axis + 1), *range(axis + 2, len(shape)), axis + 1]
    return writer.permuted(writer.op("Gather", x, places, axis=axis), order)


@form(Resample)
def _resample(site: Site, x: Value) -> Value:
    """Its tables are constants, so the sizes of the resized axis do not vary."""
    writer, axis, (places, weights) = site.writer, site.call.params[0], site.primitive.tables(site.call)
    if weights is None:
        return writer.op("Gather", x, writer.constant(places[0]), axis=axis)
    pixels = writer.op("Gather", writer.wide(x), writer.constant(places), axis=axis)
    factors = writer.unsqueezed(writer.constant(weights, pixels.dtype), *range(2, len(site.node.shape) - axis + 1))
    return writer.op("ReduceSum", writer.op("Mul", pixels, factors), writer.ints([axis]), keepdims=0)


@form(SAMPLINGS[SAMPLES])
def _sample(site: Site, places: Value, image: Value, weights: Value) -> Value:
    writer, places = site.writer, site.writer.unsqueezed(site.writer.cast(places, i64), -1)
    is_outside = writer.op("Less", places, writer.constant(0), dtype=bool_)
    pixels = writer.op("GatherND", image, places, batch_dims=1)
    pixels = writer.op("Where", is_outside, writer.constant(0, image.dtype), pixels, dtype=image.dtype)
    return writer.op(
        "ReduceSum", writer.op("Mul", pixels, writer.unsqueezed(weights, -1)), writer.ints([1]), keepdims=0
    )
