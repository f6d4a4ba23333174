"""Convolution on the CPU where a group has too few outputs to fill a vector. The lanes lie along a row of pixels.

`cells` is (group, image, *place of the window, channel, *cell of the window), and the other views are dense.
"""

from collections.abc import Iterator
from functools import cache
from math import prod

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.sweep import coordinates
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.convolution.implicit_products import offsets
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, build
from typedtensor.shapes.dtypes import ElementType, i64

# Sums that are side by side, to hide the latency of an addition: rows of features, or weights.
_ROWS, _TAPS = 8, 9


def _pixels(loops: Loops, dtype: ElementType, row: Expr, lane: Expr, strided: bool) -> Expr:
    return loops.load(loops.array("cells", dtype), row + (lane * loops.size("step_along") if strided else lane))


def _strips(loops: Loops) -> Iterator[tuple[Expr, Expr | None]]:
    """A loop over the end of a row that fills no vector, and one over the rest. Each gives a start and any stop.

    The end comes first, so that what it stores past its row is then written over.
    """
    width, lanes = loops.size("width"), loops.target.lanes
    for start, stop, edge in ((width & -lanes, width, width), (0, width & -lanes, None)):
        with loops.range(start, stop, lanes) as first:
            yield first, edge


def _corner(loops: Loops, image: Expr, output: Expr) -> Expr:
    group = unsigned_divide(output, loops.size("group_outputs"))
    return loops.value(image * loops.size("step_image") + group * loops.size("step_group"))


@cache
def _describe_features(target: Target, dtype: ElementType, strided: bool) -> Kernel:
    """An item is a few rows of one output of one image.

    Part of a vector can be slow to store. So the end of a row runs on into what this chunk has yet to write.
    """
    loops = Loops("row_features", target)
    size, taps = loops.size, loops.array("taps", i64)
    planes, bands = divided(loops.last_item, size("axis2"))
    end = loops.value((planes * size("height") + bands * _ROWS) * size("width"))
    with loops.items() as item:
        image, output, band = map(loops.value, coordinates(loops, item, "axis", 3))
        corner = _corner(loops, image, output)
        rows = [loops.value((band * _ROWS + at).minimum(size("height") - 1)) for at in range(_ROWS)]
        for first, stop in _strips(loops):
            totals = [loops.accumulator("add", dtype) for _ in rows]
            with loops.range(0, size("depth")) as tap:
                weight = loops.load(loops.array("filters", dtype), output * size("depth") + tap)
                start = corner + loops.load(taps, tap)
                with loops.vector(first, stop) as lane:
                    for row, total in zip(rows, totals, strict=True):
                        pixels = _pixels(loops, dtype, start + row * size("step_down"), lane, strided)
                        loops.assign(total, build("multiply_add", weight, pixels, total))
            for row, total in zip(rows, totals, strict=True):
                place = ((image * size("axis1") + output) * size("height") + row) * size("width") + first
                loops.store_run(loops.array("features", dtype), place, total, end - place)
    return loops.finish()


@cache
def _describe_filters(target: Target, dtype: ElementType, strided: bool) -> Kernel:
    """An item is a few weights of one output. Each strip is summed apart, so that a long sum keeps its small terms."""
    loops = Loops("row_filters", target)
    size = loops.size
    with loops.items() as item:
        output, group = map(loops.value, divided(item, size("groups")))
        taps = [loops.value((group * _TAPS + at).minimum(size("depth") - 1)) for at in range(_TAPS)]
        reaches = [loops.load(loops.array("taps", i64), tap) for tap in taps]
        wholes = [loops.accumulator("add", dtype) for _ in taps]
        with loops.range(0, size("images")) as image:
            corner = _corner(loops, image, output)
            plane = loops.value((image * size("axis1") + output) * size("height"))
            for first, stop in _strips(loops):
                totals = [loops.accumulator("add", dtype) for _ in taps]
                with loops.range(0, size("height")) as row, loops.vector(first, stop) as lane:
                    slopes = loops.load(loops.array("features", dtype), (plane + row) * size("width") + lane)
                    for reach, total in zip(reaches, totals, strict=True):
                        pixels = _pixels(loops, dtype, corner + row * size("step_down") + reach, lane, strided)
                        loops.assign(total, build("multiply_add", slopes, pixels, total))
                for whole, total in zip(wholes, totals, strict=True):
                    loops.accumulate(whole, "add", total)
        for tap, whole in zip(taps, wholes, strict=True):
            loops.store(loops.array("filters", dtype), output * size("depth") + tap, loops.across("add", whole))
    return loops.finish()


def convolve(builder: Builder, cells: View, filters: View, features: View, finds_filters: bool) -> None:
    """Compute the features, or else the filters, from the other two."""
    images, outputs, height, width = features.shape
    depth, bands = prod(cells.shape[4:]), -(-height // _ROWS)
    sizes = {"images": images, "axis1": outputs, "axis2": bands, "height": height, "width": width, "depth": depth}
    sizes |= dict(zip(("step_group", "step_image", "step_down", "step_along"), cells.strides, strict=False))
    sizes["group_outputs"] = outputs // cells.shape[0]
    describe = _describe_filters if finds_filters else _describe_features
    kernel = describe(builder.target.narrowed(cells.dtype.itemsize), cells.dtype, cells.strides[3] > 1)
    sizes["groups"] = groups = -(-depth // _TAPS)
    items = outputs * groups if finds_filters else images * outputs * bands
    taps = offsets(builder, cells.shape[4:], cells.strides[4:])
    chunks = chunks_for(features.size * depth // 4, items)
    builder.launch(kernel, items, chunks, cells=cells, filters=filters, features=features, taps=taps, **sizes)
