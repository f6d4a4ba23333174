"""Convolution and max pooling on a GPU. A lane takes one element of the result, and looks at the window's cells.

A convolution is the library's product with the unfolded image. A depthwise one would be thousands of tiny products,
so it has kernels of its own, which unfold nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from typing import Any

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.sweep import coordinates
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.convolution.direct import padded_copy
from typedtensor.codegen.kernels.matmul.library import library_product
from typedtensor.expr.nodes import Expr, as_expr, variable
from typedtensor.expr.rewrite import widened
from typedtensor.shapes.dtypes import ElementType, bool_, i32
from typedtensor.shapes.rules.windows import Window


@contextmanager
def _each_element(loops: Loops) -> Iterator[tuple[Expr, ...]]:
    """An element of the result: its flat position, its plane (one channel of one image), its row and its column."""
    with loops.items() as item, loops.vector(item * loops.target.lanes, loops.size("count")) as lane:
        yield lane, *map(loops.value, coordinates(loops, lane, "result", 3))


def _reach(window: Window, *cell: Expr) -> Iterator[Expr]:
    """How far down and along a cell of the window is from the window's unpadded corner."""
    return (at * gap - edge for at, gap, edge in zip(cell, window.dilation, window.before, strict=True))


@contextmanager
def _each_cell(loops: Loops, window: Window) -> Iterator[tuple[Expr, Expr, Expr]]:
    """A cell of the window: its number, and its `_reach`."""
    with loops.range(0, window.kernel[0]) as down, loops.range(0, window.kernel[1]) as along:
        reach = _reach(window, down, along)
        yield down * window.kernel[1] + along, next(reach), next(reach)


def _in_source(loops: Loops, row: Expr, column: Expr) -> Expr:
    return (row >= 0) & (row < loops.size("height")) & (column >= 0) & (column < loops.size("width"))


def _pixel(loops: Loops, dtype: ElementType, plane: Expr, y: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Whether a place is inside the image, and if so its pixel."""
    inside = loops.value(_in_source(loops, y, x))
    at = inside.where((plane * loops.size("height") + y) * loops.size("width") + x, 0)
    return inside, loops.value(widened(loops.load(loops.array("image", dtype), at)))


@lru_cache(maxsize=256)
def _describe_pool(target: Target, dtype: ElementType, window: Window, finds_winners: bool) -> Kernel:
    """The largest pixel in each window, or the number of its cell. The first of the largest wins, and NaN beats all."""
    loops = Loops("find_winners" if finds_winners else "max_pool", target)
    with _each_element(loops) as (lane, plane, row, column):
        best, winner = loops.accumulator("maximum", dtype.working), loops.declare(as_expr(-1, i32))
        with _each_cell(loops, window) as (cell, down, along):
            y, x = row * window.stride[0] + down, column * window.stride[1] + along
            inside, value = _pixel(loops, dtype, plane, y, x)
            is_better = ~((value <= best) | (best != best))
            wins = loops.value(inside.astype(bool_) & ((winner < 0).astype(bool_) | is_better.astype(bool_)))
            loops.assign(winner, wins.where(cell.astype(i32), winner))
            loops.assign(best, wins.where(value, best))
        loops.store(loops.array("output", i32 if finds_winners else dtype), lane, winner if finds_winners else best)
    return loops.finish()


def _sum_over_windows(loops: Loops, window: Window, dtype: ElementType, term: Callable[..., Expr]) -> Kernel:
    """Each pixel gets the sum of `term(plane, cell, place)` over the windows that cover it."""
    with _each_element(loops) as (lane, plane, y, x):
        total = loops.accumulator("add", dtype.working)
        with _each_cell(loops, window) as (cell, down, along):
            top, left = y - down, x - along
            row, column = unsigned_divide(top, window.stride[0]), unsigned_divide(left, window.stride[1])
            is_on_the_grid = (row * window.stride[0] == top) & (column * window.stride[1] == left)
            covers = loops.value(is_on_the_grid & _in_source(loops, row, column))
            place = covers.where(row * loops.size("width") + column, 0)
            loops.accumulate(total, "add", covers.where(term(plane, cell, place), 0))
        loops.store(loops.array("output", dtype), lane, total)
    return loops.finish()


@lru_cache(maxsize=256)
def _describe_route(target: Target, dtype: ElementType, window: Window) -> Kernel:
    loops = Loops("route_to_winners", target)

    def term(plane: Expr, cell: Expr, place: Expr) -> Expr:
        at = plane * loops.size("places") + place
        has_won = loops.load(loops.array("winners", i32), at) == cell.astype(i32)
        return has_won.where(widened(loops.load(loops.array("source", dtype), at)), 0)

    return _sum_over_windows(loops, window, dtype, term)


@lru_cache(maxsize=256)
def _describe_fold(target: Target, dtype: ElementType, window: Window) -> Kernel:
    loops = Loops("fold_windows", target)

    def term(plane: Expr, cell: Expr, place: Expr) -> Expr:
        at = (plane * prod(window.kernel) + cell) * loops.size("places") + place
        return loops.load(loops.array("source", dtype.working), at)

    return _sum_over_windows(loops, window, dtype, term)


def _weight(loops: Loops, dtype: ElementType, window: Window, plane: Expr, cell: Expr) -> Expr:
    """Of the depthwise filter that makes a plane of the features."""
    _, output = divided(plane, loops.size("outputs"))
    return widened(loops.load(loops.array("filters", dtype), output * prod(window.kernel) + cell))


@lru_cache(maxsize=256)
def _describe_depthwise_features(target: Target, dtype: ElementType, window: Window, multiplier: int) -> Kernel:
    """Each plane of the image makes `multiplier` planes of the features."""
    loops = Loops("depthwise_features", target)
    with _each_element(loops) as (lane, plane, row, column):
        total = loops.accumulator("add", dtype.working)
        with _each_cell(loops, window) as (cell, down, along):
            y, x = row * window.stride[0] + down, column * window.stride[1] + along
            inside, value = _pixel(loops, dtype, unsigned_divide(plane, multiplier), y, x)
            loops.accumulate(total, "add", inside.where(value, 0) * _weight(loops, dtype, window, plane, cell))
        loops.store(loops.array("output", dtype), lane, total)
    return loops.finish()


@lru_cache(maxsize=256)
def _describe_depthwise_image(target: Target, dtype: ElementType, window: Window, multiplier: int) -> Kernel:
    loops = Loops("depthwise_image", target)

    def term(plane: Expr, cell: Expr, place: Expr) -> Expr:
        total = loops.accumulator("add", dtype.working)
        with loops.range(0, multiplier) as member:
            made = plane * multiplier + member
            slope = widened(loops.load(loops.array("source", dtype), made * loops.size("places") + place))
            loops.accumulate(total, "add", slope * _weight(loops, dtype, window, made, cell))
        return total

    return _sum_over_windows(loops, window, dtype, term)


@lru_cache(maxsize=256)
def _describe_depthwise_filters(target: Target, dtype: ElementType, window: Window, multiplier: int) -> Kernel:
    """An item is one image's share of one weight, and the lanes lie along its plane of the features."""
    loops = Loops("depthwise_filters", target)
    with loops.items() as item:
        plane, cell = map(loops.value, divided(item, prod(window.kernel)))
        down, along = map(loops.value, _reach(window, *divided(cell, window.kernel[1])))
        total = loops.accumulator("add", dtype.working)
        with loops.lanes(0, loops.size("places")) as place:
            row, column = divided(place, loops.size("columns"))
            y, x = row * window.stride[0] + down, column * window.stride[1] + along
            inside, value = _pixel(loops, dtype, unsigned_divide(plane, multiplier), y, x)
            slope = widened(loops.load(loops.array("features", dtype), plane * loops.size("places") + place))
            loops.accumulate(total, "add", inside.where(value, 0) * slope)
        loops.store(loops.array("output", dtype.working), item, loops.across("add", total))
    return loops.finish()


def _launch(builder: Builder, kernel: Kernel, output: View, read: View, **arguments: Any) -> None:
    """`read` is the image, or the grid of windows, whose last two axes the kernel looks around in."""
    height, width = read.shape[-2:]
    arguments |= {"height": height, "width": width, "places": height * width, "count": output.size}
    arguments |= {"result1": output.shape[2], "result2": output.shape[3]}
    builder.launch(kernel, -(-output.size // builder.target.lanes), 1, output=output, **arguments)


def max_pool(builder: Builder, x: View, output: View, window: Window) -> None:
    _launch(builder, _describe_pool(builder.target, x.dtype, window, False), output, x, image=builder.dense(x))


def route_to_winners(builder: Builder, x: View, g: View, output: View, window: Window) -> None:
    winners = builder.temporary(g.shape, i32)
    _launch(builder, _describe_pool(builder.target, x.dtype, window, True), winners, x, image=builder.dense(x))
    kernel = _describe_route(builder.target, g.dtype, window)
    _launch(builder, kernel, output, g, winners=winners, source=builder.dense(g))


def _cells(builder: Builder, image: View, features: View, window: Window) -> View:
    """The image as (batch, channel, *cell of the window, *place of the window), which strides alone can say."""
    padded = padded_copy(builder, image, window, 0)
    steps = [gap * step for gap, step in zip(window.dilation + window.stride, padded.strides[2:] * 2, strict=True)]
    return padded.laid((*image.shape[:2], *window.kernel, *features.shape[2:]), (*padded.strides[:2], *steps))


def _by_group(builder: Builder, filters: View, features: View, groups: int) -> tuple[View, View]:
    """As (group, output, depth) and (batch, group, output, place)."""
    (batch, channels), depth = features.shape[:2], prod(filters.shape[1:])
    return (
        builder.reshaped(filters, (groups, channels // groups, depth)),
        builder.reshaped(features, (batch, groups, channels // groups, prod(features.shape[2:]))),
    )


def _is_depthwise(filters: View, groups: int) -> bool:
    return groups > 1 and filters.shape[1] == 1


def _add_up(builder: Builder, each: View, filters: View) -> None:
    """The filters' gradient, from each image's share."""
    builder.fuse(each.shape, [each], [(variable(0, each.dtype), filters.broadcast((1, *filters.shape)), "add")])


def convolve_features(builder: Builder, image: View, filters: View, output: View, window: Window, groups: int) -> None:
    if _is_depthwise(filters, groups):
        kernel = _describe_depthwise_features(builder.target, output.dtype, window, filters.shape[0] // groups)
        operands = {"image": builder.dense(image), "filters": builder.dense(filters)}
        _launch(builder, kernel, output, image, outputs=filters.shape[0], **operands)
        return
    w, y = _by_group(builder, filters, output, groups)
    columns = builder.reshaped(_cells(builder, image, output, window), (*y.shape[:2], w.shape[2], y.shape[3]))
    library_product(builder, w, columns, y)


def convolve_filters(builder: Builder, image: View, features: View, output: View, window: Window, groups: int) -> None:
    if _is_depthwise(output, groups):
        kernel = _describe_depthwise_filters(builder.target, output.dtype, window, output.shape[0] // groups)
        each = builder.temporary((image.shape[0], *output.shape), output.dtype.working)
        sizes = {"height": image.shape[2], "width": image.shape[3]}
        sizes |= {"places": prod(features.shape[2:]), "columns": features.shape[3]}
        operands = {"image": builder.dense(image), "features": builder.dense(features)}
        builder.launch(kernel, each.size, 1, output=each, **operands, **sizes)
        _add_up(builder, each, output)
        return
    w, y = _by_group(builder, output, features, groups)
    (batch, _, outputs, places), depth = y.shape, w.shape[2]
    cells = _cells(builder, image, features, window)
    if outputs > places:  # A copy of the filters for each image would be larger than its cells: take one deep product.
        columns = builder.reshaped(cells.permuted((1, 2, 3, 0, 4, 5)), (groups, depth, batch * places))
        rows = builder.reshaped(y.permuted((1, 2, 0, 3)), (groups, outputs, batch * places))
        library_product(builder, rows, columns.transposed(), w)
        return
    each = builder.temporary((batch, *w.shape), w.dtype.working)
    library_product(builder, y, builder.reshaped(cells, (batch, groups, depth, places)).transposed(), each)
    _add_up(builder, each, w)


def convolve_image(builder: Builder, filters: View, features: View, output: View, window: Window, groups: int) -> None:
    if _is_depthwise(filters, groups):
        kernel = _describe_depthwise_image(builder.target, output.dtype, window, filters.shape[0] // groups)
        operands = {"source": builder.dense(features), "filters": builder.dense(filters)}
        _launch(builder, kernel, output, features, outputs=filters.shape[0], **operands)
        return
    w, y = _by_group(builder, filters, features, groups)
    cells = builder.temporary((*y.shape[:2], w.shape[2], y.shape[3]), output.dtype.working)
    library_product(builder, w.transposed(), y, cells)
    _launch(builder, _describe_fold(builder.target, output.dtype, window), output, features, source=cells)
