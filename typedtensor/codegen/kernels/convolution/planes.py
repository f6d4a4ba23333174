"""Depthwise convolution and max pooling on the CPU, where each plane of an image is worked on alone.

The lanes lie across planes, so every stride and every width fills them. An item turns a band of rows of a vector of
planes, with its padding, into memory that stays in the cache; works there a pixel at a time; and turns the result back.
Products and sums are rounded apart and taken in the array kernels' order, so both give the same bits.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, reduce
from itertools import product
from operator import add, mul
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index, unsigned_divide
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.ir.shuffles import transposed
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, as_expr, build, variable
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, i64
from typedtensor.shapes.rules.windows import Window

# What is computed. The first three are a convolution's parts, and the last sends gradients back to the largest pixels.
Job: TypeAlias = Literal["image", "filters", "features", "largest", "routed"]

MOST_CELLS = 64  # Of a window, each of which has a few lines of the kernel.
FEWEST_PLANES = 8  # With fewer, a convolution is quicker with its lanes along a row.
_LONGEST_LINE = 1 << 15  # Pixels. A band has at least a window's rows.
_AHEAD = 64  # Pixels. A processor does not follow so many streams by itself.
_BAND = 1536  # Pixels of the padded image, if the rows are short enough.


def suits(image: Dims, window: Window) -> bool:
    return math.prod(window.kernel) <= MOST_CELLS and window.padded(image[2:])[1] * window.reach()[0] <= _LONGEST_LINE


def _halo(window: Window) -> int:
    """How many earlier rows of windows reach the pixels on which a row starts."""
    return (window.reach()[0] - 1) // window.stride[0]


class _Turned(NamedTuple):
    """A chunk's memory for some rows, with a vector for each pixel. One before its start takes what is not wanted."""

    array: Expr
    start: Expr
    is_padded: bool


class _Band:
    """An item: the rows of windows from `first` to `last`, over a vector of planes."""

    def __init__(self, loops: Loops, dtype: ElementType, window: Window, item: Expr, scatters: bool) -> None:
        self.loops, self.dtype, self.window, size = loops, dtype, window, loops.size
        block, self.number = map(loops.value, divided(item, size("bands")))
        self.plane, self.own = loops.value(block * loops.target.lanes), loops.value(self.number * size("band"))
        self.first = loops.value((self.own - _halo(window)).maximum(0)) if scatters else self.own
        self.last = loops.value((self.own + size("band")).minimum(size("rows")))

    def _image_row(self, row: Expr, further: int = 0) -> Expr:
        top = row * self.window.stride[0] + (further - self.window.before[0])
        return self.loops.value(top.maximum(0).minimum(self.loops.size("height")))

    def memory(self, name: str, padding: float | None = None) -> _Turned:
        loops, lanes = self.loops, self.loops.target.lanes
        room = loops.size("features_room" if padding is None else "image_room")
        turned = _Turned(
            loops.array(name, self.dtype.working), loops.value(loops.chunk * room + lanes), padding is not None
        )
        if padding is not None:
            value = loops.declare(as_expr(padding, self.dtype.working))
            with loops.range(0, room - lanes, lanes) as place:
                loops.store_run(turned.array, turned.start + place, value)
        return turned

    @contextmanager
    def _squares(self, turned: _Turned, top: Expr, bottom: Expr) -> Iterator[tuple[list[Expr], list[Expr], Expr]]:
        """For each square of those rows: where its planes' runs start, its pixels' places, and how many it has."""
        loops, size, lanes, window = self.loops, self.loops.size, self.loops.target.lanes, self.window
        height, width = (size("height"), size("width")) if turned.is_padded else (size("rows"), size("columns"))
        count, start = loops.value((bottom - top) * width), turned.start
        if turned.is_padded:
            down = top + window.before[0] - self.first * window.stride[0]
            start = loops.value(start + (down * size("line") + window.before[1]) * lanes)
        with loops.range(0, count, lanes) as pixel:
            planes = [(self.plane + at).minimum(size("planes") - 1) for at in range(lanes)]
            runs = [plane * (height * width) + (top * width + pixel) for plane in planes]
            pixels = [pixel + at for at in range(lanes)]
            steps = [loops.load(loops.array("places", i64), x) if turned.is_padded else x * lanes for x in pixels]
            places = [
                (x < count).where(start + step, turned.start - lanes) for x, step in zip(pixels, steps, strict=True)
            ]
            yield runs, places, loops.value(count - pixel)

    def _fetch_ahead(self, name: str, turned: _Turned, runs: list[Expr]) -> None:
        ahead = self.loops.size("image_ahead" if turned.is_padded else "features_ahead")
        for run in runs:
            self.loops.prefetch(self.loops.array(name, self.dtype), run + ahead, index(1), lines=1)

    def _read(self, name: str, turned: _Turned, top: Expr, bottom: Expr) -> _Turned:
        loops = self.loops
        with self._squares(turned, top, bottom) as (runs, places, count):
            self._fetch_ahead(name, turned, runs)
            rows = [
                loops.load_run(loops.array(name, self.dtype), run, count).astype(self.dtype.working) for run in runs
            ]
            for place, vector in zip(places, transposed(rows), strict=True):
                loops.store_run(turned.array, place, vector)
        return turned

    def _write(self, name: str, turned: _Turned, top: Expr, bottom: Expr) -> None:
        loops = self.loops
        with self._squares(turned, top, bottom) as (runs, places, count):
            self._fetch_ahead(name, turned, runs)
            rows = transposed([loops.load_run(turned.array, place) for place in places])
            for run, row in list(zip(runs, rows, strict=True))[::-1]:  # So the last plane covers lanes that have none.
                loops.store_run(loops.array(name, self.dtype), run, row.astype(self.dtype), count)

    def read_image(self, padding: float) -> _Turned:
        top, bottom = self._image_row(self.first), self._image_row(self.last - 1, self.window.reach()[0])
        return self._read("image", self.memory("turned_image", padding), top, bottom)

    def write_image(self, name: str, turned: _Turned) -> None:
        is_last = self.last == self.loops.size("rows")
        bottom = self.loops.value(is_last.where(self.loops.size("height"), self._image_row(self.last)))
        self._write(name, turned, self._image_row(self.own), bottom)

    def read_features(self) -> _Turned:
        return self._read("features", self.memory("turned_features"), self.first, self.last)

    def write_features(self, turned: _Turned) -> None:
        self._write("features", turned, self.first, self.last)

    def weights(self) -> list[Expr]:
        loops, planes = self.loops, self.loops.size("planes")
        array, cells = loops.array("weights", self.dtype.working), range(math.prod(self.window.kernel))
        first = divided(self.plane, loops.size("channels"))[1]
        return [loops.load_run(array, loops.size("repeated") * cell + first, planes - self.plane) for cell in cells]

    @contextmanager
    def windows(self) -> Iterator[tuple[Expr, list[Expr], tuple[Expr, Expr]]]:
        """For each window: its place among the turned features, its cells' in the turned image, and its position."""
        loops, size, lanes = self.loops, self.loops.size, self.loops.target.lanes
        kernel, stride, _, _, dilation = self.window
        with loops.range(0, self.last - self.first) as row, loops.range(0, size("columns")) as column:
            lines = [
                (row * stride[0] + down * dilation[0]) * size("line") + column * stride[1] for down in range(kernel[0])
            ]
            cells = [line * lanes + along * dilation[1] * lanes for line, along in product(lines, range(kernel[1]))]
            yield (row * size("columns") + column) * lanes, cells, (self.first + row, column)

    def load(self, turned: _Turned, place: Expr) -> Expr:
        return self.loops.load_run(turned.array, turned.start + place)

    def store(self, turned: _Turned, place: Expr, value: Expr) -> None:
        self.loops.store_run(turned.array, turned.start + place, value)


def _features(band: _Band, largest: bool) -> None:
    image, features = band.read_image(-math.inf if largest else 0), band.memory("turned_features")
    weights = [] if largest else band.weights()
    with band.windows() as (place, cells, _):
        pixels = [band.load(image, cell) for cell in cells]
        # Of two zeros, which is the larger would depend on the order. Adding 0 leaves only one.
        band.store(
            features, place, reduce(Expr.maximum, pixels) + 0 if largest else reduce(add, map(mul, weights, pixels))
        )
    band.write_features(features)


def _filters(band: _Band) -> None:
    loops, planes = band.loops, band.loops.size("planes")
    image, features = band.read_image(0), band.read_features()
    totals = [loops.accumulator("add", band.dtype.working) for _ in range(math.prod(band.window.kernel))]
    with band.windows() as (place, cells, _):
        slope = band.load(features, place)
        for total, cell in zip(totals, cells, strict=True):
            loops.assign(total, build("multiply_add", slope, band.load(image, cell), total))
    for at, total in enumerate(totals):
        place = (band.number * len(totals) + at) * planes + band.plane
        loops.store_run(loops.array("weights", total.dtype), place, total, planes - band.plane)


def _image(band: _Band) -> None:
    features, sums, weights = band.read_features(), band.memory("turned_sums", 0), band.weights()
    with band.windows() as (place, cells, _):
        slope = band.load(features, place)
        for weight, cell in zip(weights, cells, strict=True):
            band.store(sums, cell, band.load(sums, cell) + weight * slope)
    band.write_image("image", sums)


def _routed(band: _Band) -> None:
    """The first of the largest wins, and NaN beats every number. Padding never wins, even a window of -inf."""
    image, features, sums = band.read_image(-math.inf), band.read_features(), band.memory("turned_sums", 0)
    (_, wide), stride, before, _, dilation = band.window
    with band.windows() as (place, cells, position):
        down, along = (
            unsigned_divide((edge - at * step).maximum(0) + gap - 1, gap)
            for at, step, edge, gap in zip(position, stride, before, dilation, strict=True)
        )
        best, winner = as_expr(-math.inf, band.dtype.working), (down * wide + along).astype(band.dtype.working)
        for at, cell in enumerate(cells):
            pixel = band.load(image, cell)
            stays = (pixel <= best) | (best != best)
            best, winner = stays.where(best, pixel), stays.where(winner, at)
        slope = band.load(features, place)
        for at, cell in enumerate(cells):
            band.store(sums, cell, band.load(sums, cell) + (winner == at).where(slope, 0))
    band.write_image("routed", sums)


@lru_cache(maxsize=256)
def _describe(target: Target, dtype: ElementType, window: Window, job: Job) -> Kernel:
    loops = Loops(f"planes_{job}", target)
    with loops.items() as item:
        band = _Band(loops, dtype, window, item, scatters=job in ("image", "routed"))
        if job in ("features", "largest"):
            _features(band, job == "largest")
        else:
            {"filters": _filters, "image": _image, "routed": _routed}[job](band)
    return loops.finish()


def _bands(image: View, features: View, window: Window) -> tuple[int, int]:
    """How many bands, and how many rows of windows each has."""
    rows, line = features.shape[2], window.padded(image.shape[2:])[1]
    most = max(_BAND // (line * window.stride[0]), 4 * _halo(window), 1)
    band = -(-rows // -(-rows // most))
    return -(-rows // band), band


def _launch(builder: Builder, job: Job, image: View, features: View, window: Window, **others: View | int) -> None:
    real = image.dtype.working
    target = builder.target._replace(lanes=max(4, builder.target.narrowed(real.itemsize).lanes))
    (height, width), (rows, columns), lanes = image.shape[2:], features.shape[2:], target.lanes
    planes, line, (bands, band) = (
        math.prod(image.shape[:2]),
        window.padded((height, width))[1],
        _bands(image, features, window),
    )
    seen = min(band + _halo(window), rows)
    tall = seen * window.stride[0] + window.reach()[0] - 1
    sizes = {"planes": planes, "height": height, "width": width, "rows": rows, "columns": columns, "line": line}
    sizes |= {"image_room": (tall * line + 1) * lanes, "features_room": (seen * columns + 1) * lanes}
    for name, view in (("image", image), ("features", features)):  # Of small planes, the next item's are fetched.
        sizes[f"{name}_ahead"] = _AHEAD if (area := math.prod(view.shape[2:])) > 4 * _AHEAD else area * lanes
    items = -(-planes // lanes) * bands
    chunks = chunks_for(4 * (image.size + features.size), items, 4 * thread_count())
    pixels = np.arange(tall * width + lanes)
    places = View.of(Buffer(value=(pixels // width * line + pixels % width) * lanes), i64, pixels.shape)
    rooms = {"turned_image": "image_room", "turned_sums": "image_room", "turned_features": "features_room"}
    others |= {name: builder.temporary((chunks, sizes[room]), real) for name, room in rooms.items()}
    others |= {"image": builder.dense(image), "features": builder.dense(features), "places": places}
    builder.launch(
        _describe(target, image.dtype, window, job), items, chunks, bands=bands, band=band, **others, **sizes
    )


def convolve(builder: Builder, job: Job, image: View, filters: View, features: View, window: Window) -> None:
    """Compute the one of the three that `job` names. Each channel has one filter, and gives one channel."""
    (images, channels), cells, real = image.shape[:2], math.prod(window.kernel), image.dtype.working
    if job != "filters":
        copies = min(
            images, 1 + -(-builder.target.lanes // channels)
        )  # A vector of planes may go on into the next image.
        weights = builder.temporary((cells, copies, channels), real)
        builder.copy(builder.reshaped(filters, (channels, 1, cells)).permuted((2, 1, 0)), weights)
        _launch(builder, job, image, features, window, weights=weights, channels=channels, repeated=copies * channels)
        return
    parts = builder.temporary((_bands(image, features, window)[0], cells, images, channels), real)
    _launch(builder, job, image, features, window, weights=parts)
    sums = builder.temporary((1, cells, 1, channels), real)
    builder.fuse(parts.shape, [parts], [(variable(0, real), sums, "add")])
    builder.copy(sums.reshape((cells, channels)).transposed(), filters.reshape((channels, cells)))


def max_pool(builder: Builder, x: View, output: View, window: Window) -> None:
    _launch(builder, "largest", x, output, window)


def route_to_winners(builder: Builder, x: View, g: View, output: View, window: Window) -> None:
    _launch(builder, "routed", x, g, window, routed=output)
