"""Reading and writing through an index, and sparse products."""

from math import prod

from typedtensor.export.onnx.forms.formulas import FormulaPrinter
from typedtensor.export.onnx.printing import Site, form
from typedtensor.export.onnx.writer import Value, Writer
from typedtensor.expr.nodes import variable
from typedtensor.primitives.addressing.indexing import ScatterAdd, Take
from typedtensor.primitives.addressing.scattering import Scatter
from typedtensor.primitives.addressing.sparse import SparseAffine, SparseDots, SparseTranspose
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i64

_REDUCTIONS = {"replace": "none", "add": "add", "maximum": "max"}


@form(Take)
def _take(site: Site, source: Value, index: Value) -> Value:
    writer, axis, index = site.writer, site.primitive.axis(site.call), site.writer.cast(index, i64)
    if axis == 0:
        return writer.op("Gather", source, index)
    return writer.op("GatherND", source, writer.unsqueezed(index, -1), batch_dims=axis)


def _scattered(writer: Writer, base: Value, index: Value, values: Value, shape: Dims, axis: int, combine: str) -> Value:
    """`shape` is that of `values`. The index has its axes up to `axis`."""
    index = writer.reshaped(writer.cast(index, i64), (*shape[: axis + 1], *[1] * (len(shape) - axis - 1)))
    operands = writer.wide(base), writer.expanded(index, shape), writer.reshaped(writer.wide(values), shape)
    return writer.op("ScatterElements", *operands, axis=axis, reduction=_REDUCTIONS[combine])


@form(Scatter)
def _scatter(site: Site, base: Value, index: Value, values: Value) -> Value:
    shape, axis = site.call.inputs[2].shape, site.primitive.axis(site.call)
    return _scattered(site.writer, base, index, values, shape, axis, site.primitive.combine)


@form(ScatterAdd)
def _scatter_add(site: Site, values: Value, index: Value) -> Value:
    writer, whole, axis = site.writer, site.node.shape, site.primitive.take.axis(site.call)
    shape = (*whole[:axis], prod(site.call.inputs[1].shape[axis:]), *whole[axis + 1 :])
    return _scattered(writer, writer.full(whole, 0, values.dtype), index, values, shape, axis, "add")


def _slots(writer: Writer, positions: Value) -> Value:
    """The positions, with the padding's at 0."""
    return writer.op("Max", writer.cast(positions, i64), writer.constant(0))


def _terms(writer: Writer, positions: Value, rows: Value, values: Value | None) -> Value:
    """Each slot's row times its value, and zeros for the padding."""
    rows = writer.wide(rows)
    if values is not None:
        rows = writer.op("Mul", rows, writer.unsqueezed(writer.wide(values), -1))
    is_padding = writer.op("Less", writer.cast(positions, i64), writer.constant(0), dtype=bool_)
    return writer.op("Where", writer.unsqueezed(is_padding, -1), writer.constant(0, rows.dtype), rows, dtype=rows.dtype)


@form(SparseAffine)
def _sparse_affine(site: Site, *inputs: Value) -> Value:
    writer, (affine,), dtype = site.writer, site.call.params, site.node.spec.dtype
    positions, dense, values, bias = affine.unpack(inputs)
    terms = _terms(writer, positions, writer.op("Gather", dense, _slots(writer, positions)), values)
    total = writer.op("ReduceSum", terms, writer.ints([1]), keepdims=0)
    if bias is not None:
        total = writer.op("Add", total, writer.wide(bias))
    given = {variable(0, dtype): (writer.cast(total, dtype), site.node.shape)}
    return FormulaPrinter(writer, given).value(affine.activated(dtype))


@form(SparseTranspose)
def _sparse_transpose(site: Site, positions: Value, g: Value, values: Value | None = None) -> Value:
    writer, whole = site.writer, site.node.shape
    terms, shape = (
        _terms(writer, positions, writer.unsqueezed(g, 1), values),
        (prod(site.call.inputs[0].shape), whole[1]),
    )
    return _scattered(writer, writer.full(whole, 0, g.dtype), _slots(writer, positions), terms, shape, 0, "add")


@form(SparseDots)
def _sparse_dots(site: Site, positions: Value, table: Value, dense: Value) -> Value:
    writer = site.writer
    rows = writer.wide(writer.op("Gather", table, _slots(writer, positions)))
    terms = _terms(writer, positions, writer.op("Mul", rows, writer.unsqueezed(writer.wide(dense), 1)), None)
    return writer.op("ReduceSum", terms, writer.ints([2]), keepdims=0)
