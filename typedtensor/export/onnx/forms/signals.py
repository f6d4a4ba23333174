"""Windows, resizing and sampling, each as a gather."""

from typedtensor.codegen.kernels.indexing.sampling import SAMPLES
from typedtensor.export.onnx.forms.formulas import FormulaPrinter
from typedtensor.export.onnx.printing import Site, form
from typedtensor.export.onnx.writer import Value
from typedtensor.expr.sampling import tap_of
from typedtensor.primitives.signals.framing import Windows
from typedtensor.primitives.signals.resampling import Resample
from typedtensor.primitives.signals.sampling import SAMPLINGS
from typedtensor.shapes.dims import Dims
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
def _sample(site: Site, coordinates: Value, image: Value, factors: Value) -> Value:
    writer, (sampling, sides), (batch, rank, points) = site.writer, site.call.params, site.call.inputs[0].shape

    def row(x: Value, at: int) -> Value:
        return writer.op("Gather", x, writer.ints([at]), axis=1)

    inputs, place, weights = tap_of(sampling, image.dtype)
    given: list[tuple[Value, Dims]] = [(writer.unsqueezed(writer.arange(sampling.taps), 1), (sampling.taps, 1))]
    given += [(row(coordinates, axis), (batch, 1, points)) for axis in range(rank)]
    printer = FormulaPrinter(writer, dict(zip(inputs, [*given, *((writer.number(x), ()) for x in sides)], strict=True)))
    weight = writer.op("Sum", *(writer.op("Mul", row(factors, at), printer.value(x)) for at, x in enumerate(weights)))
    places = writer.unsqueezed(writer.cast(printer.whole(place), i64), -1)
    is_outside = writer.op("Less", places, writer.constant(0), dtype=bool_)
    pixels = writer.op("GatherND", image, places, batch_dims=1)
    pixels = writer.op("Where", is_outside, writer.constant(0, image.dtype), pixels, dtype=image.dtype)
    return writer.op("ReduceSum", writer.op("Mul", pixels, writer.unsqueezed(weight, -1)), writer.ints([1]), keepdims=0)
