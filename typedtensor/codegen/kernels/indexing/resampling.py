"""Weighted sums of a few pixels: by one table for every line of an image, or by a table for each image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from math import prod
from operator import add, mul
from typing import Literal, TypeAlias

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, build
from typedtensor.shapes.dtypes import ElementType, i32, i64


@cache
def _describe_resample(target: Target, dtype: ElementType, is_last: bool, picks: bool) -> Kernel:
    """An item is a piece of a row of the result. If the axis is the last, each lane has taps of its own."""
    loops = Loops("resample", target)
    size, source = loops.size, loops.array("source", dtype)
    with loops.items() as item:
        row, piece = map(loops.value, divided(item, size("pieces")))
        line, position = (row, None) if is_last else map(loops.value, divided(row, size("length")))
        start, corner = loops.value(piece * target.piece), loops.value(line * size("line"))
        with loops.lanes(start, size("width").minimum(start + target.piece)) as lane:

            def read(tap: Expr | int) -> tuple[Expr, Expr]:
                entry = size("length") * tap + (lane if position is None else position)
                place = loops.load(loops.array("places", i32), entry).astype(i64)
                return entry, loops.load(source, corner + place if is_last else corner + place * size("width") + lane)

            if picks:
                total = read(0)[1]
            else:
                total = loops.accumulator("add", dtype.working)
                with loops.range(0, size("taps")) as tap:
                    entry, pixel = read(tap)
                    weight = loops.load(loops.array("weights", dtype.working), entry)
                    more = total + weight * pixel.astype(dtype.working)  # Rounded twice, as the array kernel's is.
                    loops.assign(total, (weight != 0).where(more, total))
            loops.store(loops.array("result", dtype), row * size("width") + lane, total)
    return loops.finish()


def resample(builder: Builder, x: View, places: View, weights: View | None, output: View, axis: int) -> None:
    """`output[p, i, q] = Σ weights[k, i] · x[p, places[k, i], q]`. With no weights, the one tap is copied."""
    (taps, length), inner = places.shape, prod(x.shape[axis + 1 :])
    width = length if inner == 1 else inner
    pieces = -(-width // builder.target.piece)
    items = output.size // width * pieces
    sizes = {"taps": taps, "length": length, "width": width, "pieces": pieces}
    sizes["line"] = x.shape[axis] * inner
    kernel = _describe_resample(builder.target, x.dtype, inner == 1, weights is None)
    chunks = chunks_for(output.size * taps * (4 if inner == 1 else 1), items)
    builder.launch(
        kernel, items, chunks, source=builder.dense(x), places=places, weights=weights, result=output, **sizes
    )


# Sampling ties three tensors together, through places of (batch, tap, point). They are an image of (batch, pixel,
# channel), weights that are shaped as the places are, and samples of (batch, point, channel).
IMAGE, WEIGHTS, SAMPLES = range(3)
_Across: TypeAlias = Literal["channels", "points", "neither"]  # What the lanes lie along.
FEWEST_FOR_LANES = 8  # Channels.
_POINTS = 512  # To an item, on the CPU.


@contextmanager
def _over(loops: Loops, start: Expr | int, stop: Expr, in_lanes: bool) -> Iterator[Expr]:
    with (loops.lanes if in_lanes else loops.range)(start, stop) as position:
        yield position


def _channels(loops: Loops, few: int) -> Iterator[Expr]:
    if few:
        yield from map(index, range(few))
    else:
        with loops.lanes(0, loops.size("channels")) as channel:
            yield channel


@cache
def _describe_sample(target: Target, dtype: ElementType, result: int, taps: int, across: _Across, few: int) -> Kernel:
    """An item is some points of one image. A place of -1 is outside the image. `few` channels are compiled in."""
    loops = Loops(("sample_image", "sample_weights", "sample")[result], target)
    size = loops.size
    image, weights, samples = (loops.array(name, dtype) for name in ("image", "weights", "samples"))

    def along(name: str, channel: Expr) -> Expr:
        return channel if across == "channels" else channel * size(f"{name}2")

    with loops.items() as item:
        batch, piece = map(loops.value, divided(item, size("pieces")))
        start = loops.value(piece * size("piece"))
        with _over(loops, start, size("points").minimum(start + size("piece")), across == "points") as point:
            entries = [(batch * taps + tap) * size("points") + point for tap in range(taps)]
            places = [loops.load(loops.array("places", i32), entry).astype(i64) for entry in entries]
            inside = [loops.value(place >= 0) for place in places]
            pixels = [loops.value(batch * size("image0") + place.maximum(0) * size("image1")) for place in places]
            row = loops.value(batch * size("samples0") + point * size("samples1"))
            if result == WEIGHTS:
                factors = [loops.declare(image._like(0), across != "neither") for _ in entries]
            else:
                factors = [loops.load(weights, entry) for entry in entries]
            for channel in _channels(loops, few):
                cells, own = [pixel + along("image", channel) for pixel in pixels], row + along("samples", channel)
                if result == IMAGE:
                    sample = loops.load(samples, own)
                    for is_inside, cell, factor in zip(inside, cells, factors, strict=True):
                        loops.add_to(image, cell, is_inside.where(factor * sample, 0))
                else:
                    read = [each.where(loops.load(image, cell), 0) for each, cell in zip(inside, cells, strict=True)]
                    if result == SAMPLES:
                        loops.store(samples, own, reduce(add, map(mul, factors, read)))
                    else:
                        sample = loops.load(samples, own)
                        for total, pixel in zip(factors, read, strict=True):
                            loops.assign(total, build("multiply_add", pixel, sample, total))
            for entry, total in zip(entries, factors, strict=True) if result == WEIGHTS else ():
                loops.store(weights, entry, loops.across("add", total) if across == "channels" else total)
    return loops.finish()


def sample(builder: Builder, places: View, trio: Sequence[View], result: int) -> None:
    """Compute the one of the image, the weights and the samples that `result` names, from the other two."""
    target, (image, weights, samples) = builder.target, map(builder.in_memory, trio)
    (batch, taps, points), channels = places.shape, image.shape[2]
    # A CPU's scalar loads are as quick as its gathers, and lanes of points could add into one pixel.
    across: _Across = "channels" if channels >= FEWEST_FOR_LANES else "neither" if target.is_cpu else "points"
    if across == "channels":
        image, samples = (view if view.strides[2] == 1 else builder.dense(view) for view in (image, samples))
    piece = _POINTS if target.is_cpu else target.lanes if across == "points" else 1
    if result == IMAGE:
        builder.fill(image, 0)
        piece = points if target.is_cpu else piece  # One thread adds into each image.
    sizes = {"points": points, "channels": channels, "piece": piece, "pieces": -(-points // piece)}
    for name, view in (("image", image), ("samples", samples)):
        sizes |= {f"{name}{axis}": step for axis, step in enumerate(view.strides)}
    items, kernel = (
        batch * sizes["pieces"],
        _describe_sample(target, image.dtype, result, taps, across, 0 if across == "channels" else channels),
    )
    arrays = {"places": builder.dense(places), "image": image, "weights": builder.dense(weights), "samples": samples}
    builder.launch(kernel, items, chunks_for(4 * taps * samples.size, items), **arrays, **sizes)
