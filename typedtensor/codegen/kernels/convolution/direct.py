"""Convolution on the CPU. Strides alone say which pixel each cell of each window is, so nothing is unfolded."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.blocks import Watch
from typedtensor.codegen.kernels.convolution import by_rows, winograd
from typedtensor.codegen.kernels.convolution.implicit_products import implicit_product
from typedtensor.codegen.kernels.packing import paired
from typedtensor.codegen.kernels.tiles import PAIRS, PLAIN, Arithmetic, arithmetic_for
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.rewrite import widened
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, f32
from typedtensor.shapes.rules.windows import Window

_FEWEST_OUTPUTS = 5  # Of a group, for a vector of outputs to beat a vector of pixels.
_FEWEST_OUTPUTS_FOR_PAIRS = 16  # That pay for a rounded copy of the image.


def with_border(builder: Builder, image: View, window: Window) -> tuple[View, View] | None:
    """A temporary for the padded image, and the image's place in it. `None` if there is no padding."""
    if not any(window.before + window.after):
        return None
    padded = builder.temporary((*image.shape[:2], *window.padded(image.shape[2:])), image.dtype)
    inside = [slice(before, before + size) for before, size in zip(window.before, image.shape[2:], strict=True)]
    return padded, padded.sliced([slice(None), slice(None), *inside])


@cache
def _describe_padding(target: Target, dtype: ElementType, is_strided: bool) -> Kernel:
    """An item is one channel of one image, which is filled and then written over while it is in the cache.

    Part of a vector can be slow to store. So padding runs on into what this chunk has yet to write.
    """
    loops = Loops("pad", target)
    size, padded, padding = loops.size, loops.array("padded", dtype), loops.number("padding", dtype)
    end = loops.value(loops.last_item * size("plane"))
    with loops.items() as item:
        (image, channel), start = divided(item, size("channels")), loops.value(item * size("plane"))
        border = loops.declare(padding)
        with loops.range(start, start + size("plane"), target.lanes) as place:
            loops.store_run(padded, place, border, end - place)
        source, corner = loops.value(image * size("step0") + channel * size("step1")), start + size("corner")
        with loops.range(0, size("height")) as row, loops.range(0, size("width"), target.lanes) as first:
            pixels, place = loops.declare(padding), corner + row * size("line") + first
            with loops.vector(first, size("width")) as lane:
                along = lane * size("step3") if is_strided else lane
                loops.assign(pixels, loops.load(loops.array("image", dtype), source + row * size("step2") + along))
            loops.store_run(padded, place, pixels, end - place)
    return loops.finish()


def padded_copy(builder: Builder, image: View, window: Window, padding: float) -> View:
    """The image, dense and with its border."""
    bordered = with_border(builder, image, window)
    if bordered is None:
        return builder.dense(image)
    (padded, inside), image, items = bordered, builder.in_memory(image), prod(image.shape[:2])
    if not builder.target.is_cpu:  # There the lanes that fill would race with those that copy.
        builder.fill(padded, padding)
        builder.copy(image, inside)
        return padded
    sizes = dict(zip(("channels", "height", "width"), image.shape[1:], strict=True))
    sizes |= {"plane": prod(padded.shape[2:]), "line": padded.shape[3], "corner": inside.offset}
    sizes |= {f"step{axis}": step for axis, step in enumerate(image.strides)}
    kernel = _describe_padding(builder.target.narrowed(f32.itemsize), image.dtype, image.strides[3] != 1)
    number = builder.number(padding, image.dtype)
    builder.launch(kernel, items, chunks_for(padded.size, items), image=image, padded=padded, padding=number, **sizes)
    return padded


def _cells(padded: View, groups: int, places: Dims, kernel: Dims, stride: Dims, dilation: Dims) -> View:
    """The image as (group, image, *place of the window, channel, *cell of the window)."""
    channels, (image, plane, *pixel) = padded.shape[1] // groups, padded.strides
    moves, gaps = ([count * step for count, step in zip(counts, pixel, strict=True)] for counts in (stride, dilation))
    shape = (groups, padded.shape[0], *places, channels, *kernel)
    return padded.laid(shape, (channels * plane, image, *moves, plane, *gaps))


def _factors(
    builder: Builder, first: View, second: View, axes: Dims, groups: Dims, outputs: int
) -> tuple[View, View, Arithmetic]:
    """Two operands as words. `axes` are those that are summed over, in so many `groups`, for a group's `outputs`."""
    terms = first.shape[axes[0]] // groups[0]
    pays = outputs >= _FEWEST_OUTPUTS_FOR_PAIRS and terms > 1
    if pays and arithmetic_for(builder.target, first.dtype) is PAIRS:
        return paired(builder, first, axes[0], groups[0]), paired(builder, second, axes[1], groups[1]), PAIRS
    return builder.widened(first), builder.widened(second), PLAIN


def _convolve(
    builder: Builder, cells: View, filters: View, features: View, arithmetic: Arithmetic, finds_filters: bool = False
) -> None:
    """Compute the features, or else the filters. Both are dense."""
    images, outputs = features.shape[:2]
    if outputs // cells.shape[0] < _FEWEST_OUTPUTS:
        by_rows.convolve(builder, cells, filters, features, finds_filters)
        return
    filters = filters.reshape((1, outputs, filters.size // outputs))
    features = features.reshape((images, outputs, prod(features.shape[2:])))
    if finds_filters:
        implicit_product(builder, cells.permuted((0, 4, 5, 6, 1, 2, 3)), features, filters, arithmetic)
    else:
        implicit_product(builder, cells, filters, features, arithmetic)


def _windows(builder: Builder, image: View, places: Dims, window: Window, groups: int) -> View:
    return _cells(padded_copy(builder, image, window, 0), groups, places, window.kernel, window.stride, window.dilation)


def convolve_features(builder: Builder, image: View, filters: View, output: View, window: Window, groups: int) -> None:
    if winograd.suits(builder.target, image, output, window, groups):
        winograd.convolve_features(builder, image, builder.in_memory(filters), output, window.before)
        return
    image, filters, arithmetic = _factors(builder, image, filters, (1, 1), (groups, 1), output.shape[1] // groups)
    cells = _windows(builder, image, output.shape[2:], window, groups)
    _convolve(builder, cells, builder.dense(filters), output, arithmetic)


def convolve_filters(builder: Builder, image: View, features: View, output: View, window: Window, groups: int) -> None:
    if winograd.suits(builder.target, image, features, window, groups):
        winograd.convolve_filters(builder, image, features, output, window.before)
        return
    image, features, arithmetic = _factors(builder, image, features, (0, 0), (1, 1), features.shape[1] // groups)
    cells = _windows(builder, image, features.shape[2:], window, groups)
    _convolve(builder, cells, output, builder.dense(features), arithmetic, finds_filters=True)


class _Phase(NamedTuple):
    """Along one axis, pixels a stride apart, which the same cells of the window pass over."""

    pixels: slice
    taps: slice
    first: int  # The place of the window whose first such cell is on the first such pixel.
    gap: int  # How many places earlier the next cell is on it.
    before: int  # The padding that the features need for this.
    after: int


def _phases(window: Window, axis: int, size: int, places: int) -> Iterator[_Phase]:
    kernel, stride, before, _, dilation = (values[axis] for values in window)
    period = stride // gcd(stride, dilation)
    gap = dilation * period // stride
    for tap in range(min(period, kernel)):
        pixel = (tap * dilation - before) % stride
        first = (pixel + before - tap * dilation) // stride
        if pixel < size:
            lowest, end = first - gap * ((kernel - 1 - tap) // period), first + len(range(pixel, size, stride))
            padding = max(0, -lowest), max(0, end - places)
            yield _Phase(slice(pixel, None, stride), slice(tap, None, period), first, gap, *padding)


@cache
def _describe_mending(target: Target, dtype: ElementType) -> Kernel:
    """An item is one channel. If a weight on it is not finite, each feature is spread over its pixels afresh."""
    loops = Loops("mend_image", target)
    size, image = loops.size, loops.array("image", dtype.working)
    filters, features = loops.array("filters", dtype), loops.array("features", dtype)
    outputs, taps, plane = size("group_outputs"), size("taps"), size("height") * size("width")
    with loops.items() as item:
        group, channel = divided(item, size("group_channels"))
        first, watch = loops.value(group * outputs), Watch(loops, image.dtype)
        with loops.range(first, first + outputs) as output, loops.lanes(0, taps) as tap:
            watch.see(loops.load(filters, (output * size("group_channels") + channel) * taps + tap).astype(image.dtype))
        with loops.when(watch.saw_non_finite()), loops.range(0, size("images")) as member:
            corner = loops.value((member * size("channels") + item) * plane)
            with loops.lanes(0, plane) as pixel:
                loops.store(image, corner + pixel, 0)
            with loops.range(first, first + outputs) as output, loops.range(0, taps) as tap:
                weight = loops.load(filters, (output * size("group_channels") + channel) * taps + tap)
                y, x = divided(tap, size("kernel1"))
                left, stride = loops.value(x * size("dilation1") - size("before1")), size("stride1")
                start, stop = (
                    loops.value(unsigned_divide((edge - left).maximum(0) + stride - 1, stride).minimum(size("places1")))
                    for edge in (0, size("width"))
                )
                with loops.range(0, size("places0")) as down:
                    row = down * size("stride0") + y * size("dilation0") - size("before0")
                    line = member * size("step0") + output * size("step1") + down * size("step2")
                    with loops.when((row >= 0) & (row < size("height"))), loops.lanes(start, stop) as along:
                        term = widened(weight) * widened(loops.load(features, line + along * size("step3")))
                        loops.add_to(image, corner + row * size("width") + left + along * stride, term)
    return loops.finish()


def convolve_image(builder: Builder, filters: View, features: View, output: View, window: Window, groups: int) -> None:
    """The features get a border of zeros that the plain sum lacks, which a weight that is not finite would spoil."""
    filters, features = builder.dense(filters), builder.in_memory(features)
    _by_phases(builder, filters, features, output, window, groups)
    sizes = dict(zip(("images", "channels", "height", "width"), output.shape, strict=True))
    sizes |= {"group_outputs": filters.shape[0] // groups, "group_channels": filters.shape[1]}
    pairs = window._asdict() | {"places": features.shape[2:], "step": features.strides}
    sizes |= {f"{name}{axis}": value for name, values in pairs.items() for axis, value in enumerate(values)}
    kernel, items = _describe_mending(builder.target, filters.dtype), output.shape[1]
    arrays = {"image": output, "filters": filters, "features": features}
    builder.launch(kernel, items, chunks_for(filters.size, items), taps=prod(window.kernel), **arrays, **sizes)


def _by_phases(builder: Builder, filters: View, features: View, output: View, window: Window, groups: int) -> None:
    """Each phase of the image is a convolution of the features, with some cells of the window taken backwards."""
    whole, backwards = slice(None), slice(None, None, -1)
    if winograd.suits(builder.target, output, features, window, groups):
        turned = filters.permuted((1, 0, 2, 3)).sliced([whole, whole, backwards, backwards])
        winograd.convolve_features(builder, features, turned, output, tuple(2 - size for size in window.before))
        return
    features, filters, arithmetic = _factors(builder, features, filters, (1, 0), (groups, groups), filters.shape[1])
    axes = [list(_phases(window, axis, output.shape[2 + axis], features.shape[2 + axis])) for axis in range(2)]
    if prod(map(len, axes)) < prod(window.stride):
        builder.fill(output, 0)
    before = tuple(max((phase.before for phase in phases), default=0) for phases in axes)
    after = tuple(max((phase.after for phase in phases), default=0) for phases in axes)
    padded = padded_copy(builder, features, window._replace(before=before, after=after), 0)
    by_group = builder.reshaped(filters, (groups, filters.shape[0] // groups, *filters.shape[1:]))
    for down, along in product(*axes):
        pixels = output.sliced([whole, whole, down.pixels, along.pixels])
        taps = by_group.permuted((0, 2, 1, 3, 4)).sliced([whole, whole, whole, down.taps, along.taps])
        corner = (before[0] + down.first) * padded.strides[2] + (before[1] + along.first) * padded.strides[3]
        source = padded.laid(padded.shape, padded.strides, corner)
        cells = _cells(source, groups, pixels.shape[2:], taps.shape[3:], (1, 1), (-down.gap, -along.gap))
        dense = pixels if pixels.is_dense else builder.temporary(pixels.shape, pixels.dtype)
        _convolve(builder, cells, builder.dense(taps), dense, arithmetic)
        if dense is not pixels:
            builder.copy(dense, pixels)
