"""Ops that make, view, join and overwrite tensors."""

from collections.abc import Iterable, Sequence
from math import prod

from typedtensor.compiler.ir.graph import Node
from typedtensor.export.onnx.printing import Site, form, printed
from typedtensor.export.onnx.writer import Value, Writer
from typedtensor.primitives.addressing.overwrites import NarrowAt, Overwrite
from typedtensor.primitives.base import Call
from typedtensor.primitives.reductions import Broadcast
from typedtensor.primitives.results import Result
from typedtensor.primitives.sources import Arange, Full, Transfer
from typedtensor.primitives.views import Concat, Key, Permute, Reshape, Slice, Unslice
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import i64

_END = 2**63 - 1  # Past the end of any axis.


@form(Full)
def _full(site: Site) -> Value:
    return site.writer.full(site.node.shape, site.call.params[1], site.node.spec.dtype)


@form(Arange)
def _arange(site: Site) -> Value:
    return site.writer.arange(*site.node.shape)


@form(Transfer)
def _transfer(site: Site, x: Value) -> Value:
    return x


@form(Result)
def _result(site: Site, bundle: Sequence[Value]) -> Value:
    position: int = site.call.params[0]
    return bundle[position]


@form(Reshape)
def _reshape(site: Site, x: Value) -> Value:
    return site.writer.reshaped(x, site.node.shape)


@form(Permute)
def _permute(site: Site, x: Value) -> Value:
    return site.writer.permuted(x, site.primitive.order(site.call))


@form(Broadcast)
def _broadcast(site: Site, x: Value) -> Value:
    return site.writer.expanded(site.writer.wide(x), site.node.shape)


@form(Concat)
def _concat(site: Site, *parts: Value) -> Value:
    return site.writer.op("Concat", *parts, axis=site.call.params[0])


def sliced(writer: Writer, x: Value, key: Key) -> Value:
    """`x[key]`, but for the axes that the key adds. One that an int picks from stays, with a size of 1."""
    cuts = []
    for axis, part in enumerate(part for part in key if part is not None):
        if not isinstance(part, slice):
            cuts.append((part, _END if part == -1 else part + 1, axis, 1))
        elif any(bound is not None for bound in (part.start, part.stop, part.step)):
            first, last = (0, _END) if (part.step or 1) > 0 else (_END, -_END)
            start, stop = first if part.start is None else part.start, last if part.stop is None else part.stop
            cuts.append((start, stop, axis, part.step or 1))
    return writer.op("Slice", x, *map(writer.ints, zip(*cuts, strict=True))) if cuts else x


@form(Slice)
def _slice(site: Site, x: Value) -> Value:
    if 0 in site.node.shape:  # Going backwards, ONNX moves a start that lies before the axis onto it.
        return site.writer.full(site.node.shape, 0, x.dtype)
    key = site.primitive.key(site.call)
    part = sliced(site.writer, x, key)
    return part if all(isinstance(each, slice) for each in key) else site.writer.reshaped(part, site.node.shape)


def _range_at(writer: Writer, x: Value, axis: int, start: Value, length: int) -> Value:
    """Unlike Slice, Gather refuses a range that runs past the end."""
    return writer.op("Gather", x, writer.op("Add", writer.cast(start, i64), writer.arange(length)), axis=axis)


@form(NarrowAt)
def _narrow_at(site: Site, x: Value, start: Value) -> Value:
    axis, length = site.call.params
    return _range_at(site.writer, x, axis, start, length)


def _positions(writer: Writer, shape: Dims) -> Value:
    """Each element's own position. A view of these says where that view of any such tensor lies."""
    return writer.reshaped(writer.arange(prod(shape)), shape)


def _placed(writer: Writer, whole: Value, shape: Dims, parts: Iterable[tuple[Value, Value]], reduction: str) -> Value:
    """`whole`, with the values of each part at that part's positions."""
    flat = writer.reshaped(writer.wide(whole), [-1])
    for positions, values in parts:
        vectors = (writer.reshaped(x, [-1]) for x in (positions, writer.wide(values)))
        flat = writer.op("ScatterElements", flat, *vectors, reduction=reduction)
    return writer.reshaped(flat, shape)


@form(Unslice)
def _unslice(site: Site, *parts: Value) -> Value:
    writer, (shape, keys) = site.writer, site.call.params
    places = [sliced(writer, _positions(writer, shape), key) for key in keys]
    return _placed(writer, writer.full(shape, 0, parts[0].dtype), shape, zip(places, parts, strict=True), "add")


@form(Overwrite)
def _overwrite(site: Site, whole: Value, part: Value, start: Value | None = None) -> Value:
    writer, route = site.writer, site.call.params[0]
    place, shape = _positions(writer, site.node.shape), site.call.inputs[1].shape
    view: Call
    for view in route:
        place = writer.cast(printed(site._replace(node=Node(view.output, view)), place), i64)
    if start is not None:
        place = _range_at(writer, place, site.call.params[1], start, shape[site.call.params[1]])
    part = writer.op("Expand", writer.wide(part), writer.op("Shape", place))
    return _placed(writer, whole, site.node.shape, [(place, part)], "none")
