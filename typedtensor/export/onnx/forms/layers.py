"""Convolution, pooling, attention and recurrent cells, as the operators that runtimes have kernels for."""

from math import inf, prod
from typing import Any

from typedtensor.export.onnx.printing import Site, form
from typedtensor.export.onnx.writer import Value, Writer
from typedtensor.primitives.layers import attention, rnn
from typedtensor.primitives.layers.windows import CONVOLUTIONS, FEATURES, IMAGE, MaxPool
from typedtensor.primitives.products import GEMM
from typedtensor.primitives.views import Reshape
from typedtensor.shapes.dtypes import bool_, i64
from typedtensor.shapes.rules.windows import Window
from typedtensor.shapes.varying import at_present

# Which of our gates each of ONNX's is.
_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


def _geometry(window: Window) -> dict[str, Any]:
    """Attributes cannot vary, so `int` pins any size that they depend on."""
    parts = window.kernel, window.stride, window.before + window.after, window.dilation
    names = "kernel_shape", "strides", "pads", "dilations"
    return {name: list(map(int, part)) for name, part in zip(names, parts, strict=True)}


@form(CONVOLUTIONS[FEATURES])
def _convolve(site: Site, image: Value, filters: Value) -> Value:
    writer, (window, groups, _) = site.writer, site.call.params
    return writer.op("Conv", writer.wide(image), writer.wide(filters), group=int(groups), **_geometry(window))


@form(CONVOLUTIONS[IMAGE])
def _convolve_transposed(site: Site, filters: Value, features: Value) -> Value:
    writer, (window, groups, shape) = site.writer, site.call.params
    axes = zip(window.padded(shape[2:]), window.reach(), window.stride, strict=True)
    unreached = [int((size - reach) % stride) for size, reach, stride in axes]
    operands = writer.wide(features), writer.wide(filters)
    return writer.op("ConvTranspose", *operands, group=int(groups), output_padding=unreached, **_geometry(window))


@form(MaxPool)
def _max_pool(site: Site, image: Value) -> Value:
    return site.writer.op("MaxPool", site.writer.wide(image), **_geometry(site.call.params[0]))


def _visible(writer: Writer, queries: int, keys: int, offset: Value) -> Value:
    """The causal mask: query i sees keys 0 to `offset` + i."""
    last = writer.op("Add", writer.unsqueezed(writer.arange(queries), 1), writer.cast(offset, i64))
    return writer.op("LessOrEqual", writer.arange(keys), last, dtype=bool_)


@form(attention.AttentionKernels)
def _attention(site: Site, q: Value, k: Value, v: Value, offset: Value, key: Value, *masks: Value) -> list[Value]:
    writer, options = site.writer, attention.Options(*site.call.params)
    shapes = [spec.shape for spec in site.call.inputs]
    (*stack, queries, width), keys = shapes[0], shapes[1][-2]

    def by_heads(x: Value, shape: tuple[int, ...]) -> Value:
        """ONNX takes (batch, heads, rows, columns) alone."""
        return x if len(shape) == 4 else writer.reshaped(x, (prod(shape[:-3]), *(1, *shape)[-3:]))

    q, k, v = (by_heads(writer.wide(x), shape) for x, shape in zip((q, k, v), shapes, strict=False))
    bias, nothing = None, writer.constant(-inf, q.dtype)
    for mask in masks:
        zero = writer.constant(0, q.dtype)
        bias = writer.op("Where", mask, zero, nothing, dtype=q.dtype) if mask.dtype is bool_ else writer.wide(mask)
    is_causal = options.diagonal == "main" and bias is None
    if options.diagonal is not None and not is_causal:
        visible = _visible(writer, queries, keys, offset)
        bias = writer.op("Where", visible, bias or writer.constant(0, q.dtype), nothing, dtype=q.dtype)
    if bias is not None:
        own = (*[1] * len(shapes[0]), *(shapes[attention.MASK] if masks else ()))[-len(shapes[0]) : -2]
        full = (*(own if len(stack) <= 2 else stack), queries, keys)
        bias = by_heads(writer.expanded(bias, full), full)
    scale: dict[str, Any] = (
        {} if options.scale is None and at_present(width) else {"scale": float(options.scale_for(width))}
    )
    result = writer.op("Attention", q, k, v, bias, is_causal=int(is_causal), **scale)
    return [result if len(stack) == 2 else writer.reshaped(result, site.call.results[0].shape)]


def _unprojected(site: Site, from_input: Value) -> tuple[Value, Value]:
    """ONNX's cells multiply by the input's weights themselves. So this gives the factors of the input's share."""
    writer, node = site.writer, site.node.inputs[0]
    while isinstance(node.primitive, Reshape) and node.inputs[0].shape == node.shape:
        node = node.inputs[0]
    if node.primitive is GEMM and tuple(node.params) == (False, True):
        x, weight = (writer.wide(site.values[each]) for each in node.inputs)
        return x, weight
    return from_input, writer.op("EyeLike", writer.full((node.shape[-1],) * 2, 0, from_input.dtype))


@form(rnn.RecurrenceKernels)
def _recur(site: Site, from_input: Value, weight: Value, bias: Value, initial: Value) -> list[Value]:
    writer, options = site.writer, rnn.Options(*site.call.params)
    (carried, _, units), gates = site.call.inputs[3].shape, _GATES[options.cell]

    def blocks(x: Value, order: list[int]) -> Value:
        rows = [block * units + unit for block in order for unit in range(units)]
        return writer.unsqueezed(writer.op("Gather", x, writer.ints(rows)), 0)

    # Our biases are the gates' sums, and then a GRU's own two for its new gate. ONNX takes the input's, and then the
    # hidden state's, for every gate. Block 4 is zeros.
    padded = writer.op("Concat", bias, writer.full([units], 0, bias.dtype), axis=0)
    biases = blocks(padded, [*gates, 4, 4, 4, 4] if options.cell == "LSTM" else [1, 0, 3, 4, 4, 2])
    x, input_weight = _unprojected(site, from_input)
    states = [writer.op("Gather", initial, writer.ints([at])) for at in range(carried)]
    output, *final = writer.ops(
        options.cell,
        [writer.permuted(x, [1, 0, 2]), blocks(input_weight, gates), blocks(weight, gates), biases, None, *states],
        [x.dtype] * (1 + carried),
        hidden_size=int(units),
        direction="reverse" if options.reverse else "forward",
        **({"linear_before_reset": 1} if options.cell == "GRU" else {}),
    )
    output = writer.permuted(writer.op("Squeeze", output, writer.ints([1])), [1, 0, 2])
    return [output, writer.op("Concat", *final, axis=0)]
