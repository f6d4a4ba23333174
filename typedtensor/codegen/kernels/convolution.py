"""Convolution on the CPU. Each image is unfolded into a small buffer that stays in cache, and multiplied there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any, TypeVar

from typedtensor.codegen.cpu import blas
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.fused.folds import fold_copies
from typedtensor.codegen.kernels import tiles
from typedtensor.codegen.loops import Kernel, Loops, Matrix, unsigned_divide
from typedtensor.codegen.memory import View
from typedtensor.codegen.program import Builder
from typedtensor.codegen.steps import chunks_for
from typedtensor.codegen.targets import Target
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.rules.windows import Window

_Size = TypeVar("_Size", int, Expr)


def with_border(builder: Builder, image: View, window: Window) -> tuple[View, View] | None:
    """A temporary for the padded image, and the image's place in it. `None` if there is no padding."""
    if not any(window.before + window.after):
        return None
    padded = builder.temporary((*image.shape[:2], *window.padded(image.shape[2:])), image.dtype)
    inside = [slice(before, before + size) for before, size in zip(window.before, image.shape[2:], strict=True)]
    return padded, padded.sliced([slice(None), slice(None), *inside])


def padded_copy(builder: Builder, image: View, window: Window, padding: float) -> View:
    """The image, dense and with its border."""
    bordered = with_border(builder, image, window)
    if bordered is None:
        return builder.dense(image)
    builder.fill(bordered[0], padding)
    builder.copy(image, bordered[1])
    return bordered[0]


@contextmanager
def _cells(loops: Loops, image: Expr, columns: Expr, strided: bool, adds: bool) -> Iterator[tuple[Expr, Expr]]:
    """The offsets of each pixel and of its cell in the unfolded image."""
    size = loops.size
    # Vectors on neighbouring rows overlap, so that adding to one would wait for the store to the last.
    outer, inner = ("height", "channels") if adds else ("channels", "height")
    with (
        loops.range(0, size("kernel_height")) as down,
        loops.range(0, size("kernel_width")) as along,
        loops.range(0, size("width"), loops.target.lanes) as first,
        loops.range(0, size(outer)) as slow,
        loops.range(0, size(inner)) as fast,
        loops.vector(first, size("width")) as lane,
    ):
        row, channel = (slow, fast) if adds else (fast, slow)
        tap = (channel * size("kernel_height") + down) * size("kernel_width") + along
        pixels = image + down * size("tap_down") + along * size("tap_along") + channel * size("plane")
        pixel = pixels + row * size("step_down") + (lane * size("step_along") if strided else lane)
        yield pixel, columns + tap * size("places") + row * size("width") + lane


def _product_sizes(result: str, outputs: _Size, places: _Size, depth: _Size) -> tuple[_Size, _Size, _Size]:
    """The rows, columns and depth of the product that gives one image's part of `result`."""
    if result == "image":
        return depth, places, outputs
    return (outputs, places, depth) if result == "features" else (outputs, depth, places)


@cache
def _describe(target: Target, result: str, dtype: ElementType, strided: bool, tile: tiles.Tile | None) -> Kernel:
    """An item is one group of one image."""
    loops = Loops(f"convolve_{result}", target)
    size = loops.size
    image, filters, features, scratch = (
        loops.array(name, dtype) for name in ("image", "filters", "features", "scratch")
    )
    outputs, depth, places = size("outputs"), size("depth"), size("places")
    sizes = _product_sizes(result, outputs, places, depth)
    with loops.items() as item:
        group = item - unsigned_divide(item, size("groups")) * size("groups")
        start, columns = loops.value(item * size("channels") * size("plane")), loops.value(loops.chunk * depth * places)
        w = (filters, (loops.chunk * size("copies") + group) * outputs * depth, depth)
        y, unfolded = (features, item * outputs * places, places), (scratch, columns, places)
        if result == "image":
            tiles.multiply(loops, tile, sizes, Matrix(*w, True), Matrix(*y), Matrix(*unfolded))
            with loops.lanes(0, size("channels") * size("plane")) as lane:
                loops.store(image, start + lane, 0)
            with _cells(loops, start, columns, strided, adds=True) as (pixel, cell):
                loops.add_to(image, pixel, loops.load(scratch, cell))
        else:
            with _cells(loops, start, columns, strided, adds=False) as (pixel, cell):
                loops.store(scratch, cell, loops.load(image, pixel))
            if result == "features":
                tiles.multiply(loops, tile, sizes, Matrix(*w), Matrix(*unfolded), Matrix(*y))
            else:
                tiles.multiply(loops, tile, sizes, Matrix(*y), Matrix(*unfolded, True), Matrix(*w), True)
    return loops.finish()


def _launch(
    builder: Builder, result: str, image: View, filters: View, features: View, window: Window, groups: int
) -> None:
    (height, width), line = features.shape[2:], image.shape[3]
    depth, items = prod(filters.shape[1:]), image.shape[0] * groups
    chunks = chunks_for(
        features.size * depth // 16, items, most=min(4 * thread_count(), 16) if thread_count() > 1 else 1
    )
    weights = builder.temporary((chunks, *filters.shape), filters.dtype) if result == "filters" else filters
    if weights is not filters:
        builder.fill(weights, 0)
    arguments: dict[str, Any] = {
        "image": image,
        "filters": weights,
        "features": features,
        "scratch": builder.temporary((chunks, depth, height, width), image.dtype),
        "panels": tiles.panels(builder, chunks),
        "blas": blas.gemm(image.dtype),
        "groups": groups,
        "copies": 0 if weights is filters else groups,
        "channels": filters.shape[1],
        "outputs": filters.shape[0] // groups,
        "depth": depth,
        "plane": prod(image.shape[2:]),
        "places": height * width,
        "height": height,
        "width": width,
        "kernel_height": window.kernel[0],
        "kernel_width": window.kernel[1],
        "tap_down": window.dilation[0] * line,
        "tap_along": window.dilation[1],
        "step_down": window.stride[0] * line,
        "step_along": window.stride[1],
    }
    sizes = _product_sizes(result, arguments["outputs"], height * width, depth)
    kernel = _describe(
        builder.target, result, image.dtype, window.stride[1] > 1, tiles.best(builder.target, image.dtype, *sizes)
    )
    builder.launch(kernel, items, chunks, **arguments).has_long_chunks = True
    if weights is not filters:
        fold_copies(builder, weights, filters)


def convolve_features(builder: Builder, image: View, filters: View, output: View, window: Window, groups: int) -> None:
    _launch(builder, "features", padded_copy(builder, image, window, 0), builder.dense(filters), output, window, groups)


def convolve_filters(builder: Builder, image: View, features: View, output: View, window: Window, groups: int) -> None:
    _launch(builder, "filters", padded_copy(builder, image, window, 0), output, builder.dense(features), window, groups)


def convolve_image(builder: Builder, filters: View, features: View, output: View, window: Window, groups: int) -> None:
    padded, inside = with_border(builder, output, window) or (output, output)
    _launch(builder, "image", padded, builder.dense(filters), builder.dense(features), window, groups)
    if padded is not output:
        builder.copy(inside, output)
