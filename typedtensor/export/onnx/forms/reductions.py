"""Ops that work along axes: folds, orders, running totals and products."""

from collections.abc import Sequence
from math import nan
from typing import NoReturn

from typedtensor.export.onnx.forms.formulas import REDUCTIONS
from typedtensor.export.onnx.printing import Site, form, refuse
from typedtensor.export.onnx.writer import Value, Writer, computed_in
from typedtensor.primitives.addressing.order import Order, Search
from typedtensor.primitives.layers.quantized import Decode
from typedtensor.primitives.linalg import LU, Routine
from typedtensor.primitives.products import Product
from typedtensor.primitives.reductions import ARGMAX, ARGMIN, Reduce
from typedtensor.primitives.scans import CUMSUM, Scan
from typedtensor.shapes.dtypes import Floating, bool_, i64


def _nans(writer: Writer, x: Value) -> Value:
    """1 at each NaN, which ONNX's extremes may pass over."""
    return writer.cast(writer.op("IsNaN", x, dtype=bool_), x.dtype)


def _if_any(writer: Writer, marks: Value, axes: Sequence[int], keepdims: int, then: Value, otherwise: Value) -> Value:
    found = writer.cast(writer.op("ReduceSum", marks, writer.ints(axes), keepdims=keepdims), bool_)
    return writer.op("Where", found, then, otherwise, dtype=then.dtype)


@form(Reduce)
def _reduce(site: Site, x: Value) -> Value:
    writer, axes = site.writer, site.primitive.axes(site.call)
    x = writer.cast(x, computed_in(site.node.spec.dtype))
    kind, keepdims = REDUCTIONS[site.primitive.combine], int(site.call.params[1])
    result = writer.op(kind, x, writer.ints(axes), keepdims=keepdims) if axes else x
    if axes and kind in ("ReduceMax", "ReduceMin") and issubclass(x.dtype, Floating):
        return _if_any(writer, _nans(writer, x), axes, keepdims, writer.constant(nan, x.dtype), result)
    return result


@form(ARGMAX, ARGMIN)
def _place_of_extreme(site: Site, x: Value) -> Value:
    kind, (axis, keepdims) = "ArgMax" if site.primitive is ARGMAX else "ArgMin", site.call.params
    writer, x = site.writer, site.writer.wide(x)
    place = writer.op(kind, x, dtype=i64, axis=axis, keepdims=int(keepdims))
    if not issubclass(x.dtype, Floating):
        return place
    first_nan = writer.op("ArgMax", _nans(writer, x), dtype=i64, axis=axis, keepdims=int(keepdims))
    return _if_any(writer, _nans(writer, x), [axis], int(keepdims), first_nan, place)


@form(Order)
def _order(site: Site, x: Value) -> Value:
    writer, (count, descending), x = site.writer, site.call.params, site.writer.wide(x)
    return writer.ops("TopK", [x, writer.ints([count])], [x.dtype, i64], largest=int(descending))[1]


@form(Search)
def _search(site: Site, ordered: Value, values: Value) -> Value:
    """ONNX has no search, so this counts the elements that come first."""
    writer, kind = site.writer, "Less" if site.call.params[0] == "left" else "LessOrEqual"
    before = writer.op(kind, writer.wide(ordered), writer.unsqueezed(writer.wide(values), -1), dtype=bool_)
    return writer.op("ReduceSum", writer.cast(before, i64), writer.ints([-1]), keepdims=0)


@form(CUMSUM)
def _cumsum(site: Site, x: Value) -> Value:
    writer, (axis, reverse) = site.writer, site.call.params
    return writer.op("CumSum", writer.wide(x), writer.constant(axis), reverse=int(reverse))


@form(Scan)
def _linear_recurrence(site: Site, *inputs: Value) -> Value:
    writer, (axis, reverse), shape = site.writer, site.call.params, site.node.shape
    operands = list(map(writer.wide, inputs))
    dtype, roles = operands[0].dtype, site.primitive.roles
    before, *now = (Value(writer.name(name), dtype) for name in ("before", *roles))

    def step() -> list[Value]:
        total = before
        for role, x in zip(roles, now, strict=True):
            total = writer.op("Mul" if role == "factors" else "Add", total, x)
        return [total, total]

    return writer.ops(
        "Scan",
        [writer.full((*shape[:axis], *shape[axis + 1 :]), site.primitive.start, dtype), *operands],
        [dtype, dtype],
        body=writer.body([before, *now], step),
        num_scan_inputs=len(now),
        scan_input_axes=[axis] * len(now),
        scan_input_directions=[int(reverse)] * len(now),
        scan_output_axes=[axis],
        scan_output_directions=[int(reverse)],
    )[1]


def _transposed(writer: Writer, x: Value, rank: int) -> Value:
    return writer.permuted(x, [*range(rank - 2), rank - 1, rank - 2])


@form(Decode)
def _quantized(*_: object) -> NoReturn:
    raise NotImplementedError("export_onnx: ONNX cannot hold our quantised matrices; widen them with store_as(f32)")


@form(Routine)
def _linear_algebra(site: Site, *_: object) -> NoReturn:
    """Under the name that the user called it by."""
    refuse("solve, inv or slogdet" if site.primitive is LU else site.primitive.describe(site.call)[0])


@form(Product)
def _product(site: Site, *factors: Value) -> Value:
    writer, flags = site.writer, site.primitive.flags(site.call)
    if site.primitive.layout(site.call) is not None:
        _quantized()
    a, b = (
        _transposed(writer, writer.wide(x), len(spec.shape)) if flag else writer.wide(x)
        for x, spec, flag in zip(factors, site.call.inputs, flags, strict=True)
    )
    return writer.op("MatMul", a, b)
