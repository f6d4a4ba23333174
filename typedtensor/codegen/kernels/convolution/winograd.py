"""3 × 3 convolution on the CPU by Winograd's F(2 × 2, 3 × 3): 16 multiplications make four pixels, and not 36.

A *patch* is those four pixels and the 4 × 4 that they read. Each of a transformed patch's 16 *terms* is a matrix
product over the channels. A kernel transforms a run of patches, multiplies and transforms back, all within the cache.
Larger patches would save more, but these need no constant except a half, so they round as little as a direct sum.

The transforms take differences, which turn an infinity into NaN. So an item whose result is not finite is done again
as the plain sum.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import TypeAlias

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.fused.folds import fold_copies
from typedtensor.codegen.ir.loops import Kernel, Loops, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.sweep import coordinates
from typedtensor.codegen.ir.targets import AVX512, Target
from typedtensor.codegen.kernels.blocks import Product, Watch, multiply, room_for_pairs, scratch, transposed_copy
from typedtensor.codegen.kernels.tiles import PAIRS, Arithmetic, Grid, Tile, arithmetic_for, choose_tile, multiply_add
from typedtensor.codegen.program.steps import MOST_CHUNKS
from typedtensor.expr.nodes import Expr, ExprLike, variable
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bf16, f32
from typedtensor.shapes.rules.windows import Window

Transform: TypeAlias = Callable[..., Sequence[Expr]]

_LANES, _TERMS = AVX512.lanes, 16
_RUN = 48  # Patches at a time. Every tile's rows divide it.
_OUTPUTS, _CHANNELS = 64, 128  # That are multiplied at a time.
_FEWEST_CHANNELS, _FEWEST_PATCHES = 32, 128  # That pay for transforming the images, and the filters.
_FEWEST_ITEMS = 16


def _pixels_to_terms(a: Expr, b: Expr, c: Expr, d: Expr) -> Sequence[Expr]:
    return a - c, b + c, c - b, b - d


def _taps_to_terms(a: Expr, b: Expr, c: Expr) -> Sequence[Expr]:
    return a, (a + c + b) * 0.5, (a + c - b) * 0.5, c


def _terms_to_features(a: Expr, b: Expr, c: Expr, d: Expr) -> Sequence[Expr]:
    return a + b + c, b - c - d


def _features_to_terms(a: Expr, b: Expr) -> Sequence[Expr]:
    """The transpose of `_terms_to_features`, as `_terms_to_taps` is of `_taps_to_terms`."""
    return a, a + b, a - b, -b


def _terms_to_taps(a: Expr, b: Expr, c: Expr, d: Expr) -> Sequence[Expr]:
    return a + (b + c) * 0.5, (b - c) * 0.5, d + (b + c) * 0.5


def _both_ways(transform: Transform, square: Sequence[Expr]) -> list[Expr]:
    """A transform along each row of a square, and then down each column. Rows lie end to end."""
    side = round(len(square) ** 0.5)
    rows = [transform(*square[at : at + side]) for at in range(0, len(square), side)]
    return [x for row in zip(*(transform(*column) for column in zip(*rows, strict=True)), strict=True) for x in row]


def _pixels_of(
    loops: Loops, name: str, patch: Expr, side: int, shift: tuple[ExprLike, ExprLike] = (0, 0)
) -> Iterator[tuple[Expr, Expr]]:
    """For each of a patch's pixels in an image with its channels last: whether it is inside, and where it starts."""
    image, down, along = map(loops.value, coordinates(loops, patch, "patches", 3))
    height, width, top, left, line = (loops.size(f"{name}_{x}") for x in ("height", "width", "top", "left", "line"))
    for y, x in product(range(side), repeat=2):
        row, column = 2 * down + shift[0] + y - top, 2 * along + shift[1] + x - left
        is_inside = loops.value((row >= 0) & (row < height) & (column >= 0) & (column < width))
        pixel = is_inside.where((image * height + row) * width + column, loops.size(f"{name}_border"))
        yield is_inside, loops.value(pixel * line)


def _terms(loops: Loops, name: str) -> tuple[Grid, Expr]:
    """This chunk's matrix for the first term, with a row for each patch, and the distance to the next term's."""
    return scratch(loops, name, f32, loops.size(f"{name}_line")), loops.size(f"{name}_step")


def _transform_patches(loops: Loops, name: str, first: Expr, count: Expr, channels: tuple[Expr, Expr]) -> None:
    """Fill the terms of `name`, the image or the features, for a run of patches and a span of channels."""
    transform, side = (_pixels_to_terms, 4) if name == "image" else (_features_to_terms, 2)
    terms, step = _terms(loops, f"{name}_terms")
    with loops.range(0, count) as patch:
        starts = [start for _, start in _pixels_of(loops, name, first + patch, side)]
        with loops.range(*channels, _LANES) as channel:
            pixels = [loops.load_run(loops.array(name, f32), start + channel) for start in starts]
            for at, term in enumerate(_both_ways(transform, pixels)):
                loops.store_run(terms.array, terms.at(patch, channel - channels[0]) + at * step, term)


def _plain_features(loops: Loops, first: Expr, count: Expr, left: Expr, right: Expr) -> None:
    """The direct sum, for a run of patches and a span of outputs."""
    size, image, features = loops.size, loops.array("image", f32), loops.array("features", f32)
    with loops.range(first, first + count) as patch, loops.lanes(left, right) as output:
        totals = [loops.accumulator("add", f32) for _ in range(4)]
        with loops.range(0, 3) as y, loops.range(0, 3) as x:
            starts = [start for _, start in _pixels_of(loops, "image", patch, 2, (y, x))]
            with loops.range(0, size("channels")) as channel:
                place = channel * size("taps1") + y * size("taps2") + x * size("taps3") + output * size("taps0")
                tap = loops.load(loops.array("taps", f32), place)
                for start, total in zip(starts, totals, strict=True):
                    loops.assign(total, multiply_add(tap, loops.load(image, start + channel), total))
        for (is_inside, start), total in zip(_pixels_of(loops, "features", patch, 2), totals, strict=True):
            with loops.when(is_inside):
                loops.store(features, start + output, total)


def _plain_taps(loops: Loops, patches: tuple[Expr, Expr], output: Expr, channel: Expr, place: Expr) -> None:
    """The direct sum over some patches, for one output and a vector of channels."""
    with loops.range(0, 3) as y, loops.range(0, 3) as x:
        total = loops.accumulator("add", f32)
        with loops.range(*patches) as patch:
            pixels = _pixels_of(loops, "image", patch, 2, (y, x))
            for (is_inside, feature), (_, pixel) in zip(_pixels_of(loops, "features", patch, 2), pixels, strict=True):
                slope = loops.load(loops.array("features", f32), feature + output)
                with loops.when(is_inside):
                    loops.accumulate(total, "add", slope * loops.load(loops.array("image", f32), pixel + channel))
        loops.store(loops.array("filters", f32), place + y * 3 + x, total)


@cache
def _describe_features(target: Target, tile: Tile, arithmetic: Arithmetic) -> Kernel:
    """An item is a run of patches."""
    loops = Loops("winograd", target)
    size = loops.size
    with loops.items() as item:
        first = loops.value(item * size("run"))
        count = loops.value((size("patches") - first).minimum(size("run")))
        _transform_patches(loops, "image", first, count, (index(0), size("channels")))
        (inputs, input_step), (sums, sum_step) = _terms(loops, "image_terms"), _terms(loops, "sums")
        with loops.range(0, size("outputs"), _OUTPUTS) as left:
            width = loops.value((size("outputs") - left).minimum(_OUTPUTS))
            with loops.range(0, _TERMS) as term, loops.range(0, width, tile.columns) as column:
                start = term * size("filters_step") + (left + column) * size("channels")
                panel = Grid(loops.array("filters", f32), start, index(tile.columns), index(1))
                rows = inputs.starting_at(0, term * input_step)
                factors = Product(rows, panel, count, size("channels"), tile.columns, arithmetic)
                multiply(loops, tile, factors, sums.starting_at(0, term * sum_step + column), None, is_padded=True)
            watch = Watch(loops, f32)
            with loops.range(0, count) as patch:
                pixels = list(_pixels_of(loops, "features", first + patch, 2))
                with loops.range(0, width, _LANES) as column:
                    terms = [loops.load_run(sums.array, sums.at(patch, column) + at * sum_step) for at in range(_TERMS)]
                    values = list(map(loops.value, _both_ways(_terms_to_features, terms)))
                    watch.see((values[0] + values[1]) + (values[2] + values[3]))
                    for (is_inside, start), value in zip(pixels, values, strict=True):
                        with loops.when(is_inside):
                            loops.store_run(loops.array("features", f32), start + left + column, value)
            with loops.when(watch.saw_non_finite()):
                _plain_features(loops, first, count, left, left + width)
    return loops.finish()


@cache
def _describe_filters(target: Target, tile: Tile, arithmetic: Arithmetic) -> Kernel:
    """An item is some outputs by some channels, summed over one part of the patches."""
    loops = Loops("winograd_filters", target)
    size = loops.size
    with loops.items() as item:
        part, down, along = map(loops.value, coordinates(loops, item, "axis", 3))
        top, left = loops.value(down * size("block_outputs")), loops.value(along * _CHANNELS)
        height = loops.value((size("outputs") - top).minimum(size("block_outputs")))
        width = loops.value((size("channels") - left).minimum(_CHANNELS))
        names = ("image_terms", "features_terms", "sums")
        (inputs, input_step), (slopes, slope_step), (sums, sum_step) = (_terms(loops, name) for name in names)
        with loops.lanes(0, size("sums_size")) as lane:
            loops.store(sums.array, sums.start + lane, 0)
        end = loops.value(((part + 1) * size("part")).minimum(size("patches")))
        with loops.range(part * size("part"), end, size("run")) as first:
            count = loops.value((end - first).minimum(size("run")))
            _transform_patches(loops, "image", first, count, (left, left + width))
            _transform_patches(loops, "features", first, count, (top, top + height))
            with loops.range(0, _TERMS) as term:
                a, b = slopes.starting_at(0, term * slope_step).transposed(), inputs.starting_at(0, term * input_step)
                own = sums.starting_at(0, term * sum_step)
                factors = Product(a, b, height, count, width, arithmetic)
                multiply(loops, tile, factors, own, lambda old, _: old, is_padded=True)
        with loops.range(0, height) as output, loops.range(0, width, _LANES) as run, loops.vector(run, None) as lane:
            terms = [loops.load(sums.array, sums.at(output) + at * sum_step + lane) for at in range(_TERMS)]
            filter_ = loops.value(((part * size("outputs") + top + output) * size("channels") + left + lane) * 9)
            watch = Watch(loops, f32)
            for at, tap in enumerate(_both_ways(_terms_to_taps, terms)):
                loops.store(loops.array("filters", f32), filter_ + at, tap)
                watch.see(tap)
            with loops.when(watch.saw_non_finite()):
                _plain_taps(loops, (part * size("part"), end), top + output, left + lane, filter_)
    return loops.finish()


def suits(target: Target, image: View, features: View, window: Window, groups: int) -> bool:
    """Not for `bf16` that the direct sum multiplies exactly in pairs: its terms would have to be rounded."""
    if image.dtype.working is not f32 or (image.dtype is bf16 and target.pair_dot):
        return False
    (images, outputs, height, width), channels = features.shape, image.shape[1]
    is_plain = (window.kernel, window.stride, window.dilation, groups) == ((3, 3), (1, 1), (1, 1), 1)
    fills_vectors = all(count >= _FEWEST_CHANNELS and not count % _LANES for count in (channels, outputs))
    is_large = all(min(view.shape[2:]) >= 4 for view in (image, features)) and channels * outputs >= 2048
    return is_plain and fills_vectors and is_large and images * height * width >= 4 * _FEWEST_PATCHES


def _tile_dividing(target: Target, columns: int) -> Tile:
    return choose_tile(target, f32, widths=[vectors for vectors in (4, 2) if not columns % (vectors * _LANES)])


def _channels_last(builder: Builder, name: str, shape: Dims, before: Dims) -> tuple[View, dict[str, View | int]]:
    """Room for an image as (image, pixel, channel), and its arguments. One more pixel, of zeros, is its border."""
    images, channels, height, width = shape
    line, border = _spaced(channels), images * height * width
    whole = builder.temporary((border + 1, line), f32)
    builder.fill(whole.sliced([border, slice(None)]), 0)
    sizes = {"height": height, "width": width, "top": before[0], "left": before[1], "line": line, "border": border}
    arguments: dict[str, View | int] = {name: whole, **{f"{name}_{key}": value for key, value in sizes.items()}}
    return whole.laid((images, height * width, channels), (height * width * line, line, 1)), arguments


def _spaced(count: int) -> int:
    """An odd number of vectors, so that rows this far apart do not evict each other."""
    return count | _LANES


def _given(builder: Builder, name: str, image: View, before: Dims) -> dict[str, View | int]:
    copy, arguments = _channels_last(builder, name, image.shape, before)
    transposed_copy(builder, builder.dense(builder.widened(image)).reshape(copy.transposed().shape), copy)
    return arguments


def _room(builder: Builder, name: str, chunks: int, rows: int, columns: int) -> dict[str, View | int]:
    line = _spaced(columns)
    step = _spaced(rows * line)
    terms = builder.temporary((chunks, _TERMS, step), f32)
    return {name: terms, f"{name}_size": _TERMS * step, f"{name}_step": step, f"{name}_line": line}


def _patches_of(features: View) -> dict[str, int]:
    down, along = (-(-size // 2) for size in features.shape[2:])
    return {"patches": features.shape[0] * down * along, "patches1": down, "patches2": along}


def _transformed_filters(builder: Builder, filters: View, width: int) -> View:
    """For each term, the filters in panels of `width` outputs."""
    (outputs, channels, *_), (by_output, by_channel, *by_tap) = filters.shape, filters.strides
    shape, step = (outputs // width, channels, width), _spaced(outputs * channels)
    terms = builder.temporary((_TERMS, step), f32)
    shifts = [y * by_tap[0] + x * by_tap[1] for y, x in product(range(3), repeat=2)]
    taps = [filters.laid(shape, (width * by_output, by_channel, by_output), shift) for shift in shifts]
    places = [terms.laid(shape, (channels * width, width, 1), at * step) for at in range(_TERMS)]
    formulas = _both_ways(_taps_to_terms, [variable(at, f32) for at in range(9)])
    builder.fuse(shape, taps, [(formula, place, None) for formula, place in zip(formulas, places, strict=True)])
    return terms


def convolve_features(builder: Builder, image: View, filters: View, features: View, before: Dims) -> None:
    """`before` is the padding above and to the left, which may be negative. `features` are dense."""
    (outputs, channels), patches, threads = filters.shape[:2], _patches_of(features), thread_count()
    tile = _tile_dividing(builder.target, outputs)
    runs = -(-patches["patches"] // (_RUN * threads)) * threads
    run = -(-patches["patches"] // (runs * tile.rows)) * tile.rows
    items = -(-patches["patches"] // run)
    chunks = min(items, 2 * threads, MOST_CHUNKS)
    filters, arithmetic = builder.widened(filters), arithmetic_for(builder.target, f32)
    terms = _transformed_filters(builder, filters, tile.columns)
    result, arguments = _channels_last(builder, "features", features.shape, (0, 0))
    arguments |= _given(builder, "image", image, before) | {"filters": terms, "filters_step": terms.shape[1]}
    arguments |= _room(builder, "image_terms", chunks, run, channels) | _room(builder, "sums", chunks, run, _OUTPUTS)
    arguments |= {"taps": filters, **{f"taps{axis}": step for axis, step in enumerate(filters.strides)}}
    sizes = patches | {"run": run, "outputs": outputs, "channels": channels}
    if arithmetic is PAIRS:
        arguments |= room_for_pairs(builder, chunks, (run, channels, tile.columns))
    kernel = _describe_features(builder.target, tile, arithmetic)
    builder.launch(kernel, items, chunks, **arguments, **sizes)
    transposed_copy(builder, result, features.reshape(result.transposed().shape))


def convolve_filters(builder: Builder, image: View, features: View, filters: View, before: Dims) -> None:
    """The order of each sum follows from the parts, which depend on sizes alone."""
    (outputs, channels), patches = filters.shape[:2], _patches_of(features)
    height, width = min(outputs, _CHANNELS), min(channels, _CHANNELS)
    down, along = -(-outputs // height), -(-channels // width)
    parts = max(1, min(_FEWEST_ITEMS // (down * along), patches["patches"] // (8 * _RUN)))
    part = -(-patches["patches"] // parts)
    run, items = -(-part // -(-part // _RUN)), parts * down * along
    chunks = min(items, 2 * thread_count(), MOST_CHUNKS)
    arguments = _given(builder, "image", image, before) | _given(builder, "features", features, (0, 0))
    arguments |= _room(builder, "image_terms", chunks, run, width) | _room(builder, "sums", chunks, height, width)
    arguments |= _room(builder, "features_terms", chunks, run, height)
    copies = builder.temporary((parts, *filters.shape), f32) if parts > 1 else filters
    sizes = patches | {"run": run, "part": part, "outputs": outputs, "channels": channels, "block_outputs": height}
    if (arithmetic := arithmetic_for(builder.target, f32)) is PAIRS:
        arguments |= room_for_pairs(builder, chunks, (height, run, _CHANNELS))
    kernel = _describe_filters(builder.target, _tile_dividing(builder.target, channels), arithmetic)
    builder.launch(kernel, items, chunks, filters=copies, axis1=down, axis2=along, **arguments, **sizes)
    if parts > 1:
        fold_copies(builder, copies, filters)
