"""Reading images at points. Each point's taps are worked out as it comes, so no table of them goes through memory.

Three tensors are tied together, through coordinates of (batch, axis, point). They are an image of (batch, pixel,
channel), factors of (batch, derivative, point), and samples of (batch, point, channel).
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, as_expr
from typedtensor.expr.rewrite import substitute
from typedtensor.expr.sampling import Sampling, tap_of
from typedtensor.expr.vector_math import fused
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, i32, i64

IMAGE, FACTORS, SAMPLES = range(3)
FEWEST_FOR_LANES = 8  # Channels.
_BLOCK = 240  # Points whose taps a CPU keeps at once. Rows of a power of two would crowd each other out of the cache.


class _Form(NamedTuple):
    sampling: Sampling
    dtype: ElementType
    result: int
    has_lanes_of_channels: bool
    few: int  # The number of channels, if that is compiled in.


def _dot(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    return reduce(lambda total, at: fused(a[at], b[at], total), range(1, len(a)), a[0] * b[0])


class _Item:
    """Some points of one image. A tap's value is its weight, or for the factors its pixel · the sample."""

    def __init__(self, loops: Loops, form: _Form, batch: Expr) -> None:
        self.loops, self.form, self.batch = loops, form, batch
        self._factors = loops.array("factors", form.dtype)

    def _entries(self, count: int, point: Expr) -> list[Expr]:
        return [(self.batch * count + at) * self.loops.size("points") + point for at in range(count)]

    def _taps(self, point: Expr) -> list[list[Expr]]:
        """For each tap, its place and then its weights."""
        loops, (sampling, dtype, *_) = self.loops, self.form
        given = [loops.load(loops.array("coordinates", dtype), at) for at in self._entries(sampling.rank, point)]
        given += [loops.size(f"side{axis}") for axis in range(sampling.rank)]
        inputs, place, weights = tap_of(sampling, dtype)
        return [
            substitute([place, *weights], dict(zip(inputs, [index(tap), *given], strict=True)))
            for tap in range(sampling.taps)
        ]

    def begin(self, point: Expr) -> tuple[list[Expr], list[Expr]]:
        """The taps' places, and their values if those are weights."""
        taps = self._taps(point)
        if self.form.result == FACTORS:
            return [tap[0] for tap in taps], []
        factors = [self.loops.load(self._factors, at) for at in self._entries(len(taps[0]) - 1, point)]
        return [tap[0] for tap in taps], [_dot(factors, tap[1:]) for tap in taps]

    def end(self, point: Expr, values: Sequence[Expr]) -> None:
        _, *weights = zip(*self._taps(point), strict=True)
        for at, row in zip(self._entries(len(weights), point), weights, strict=True):
            self.loops.store(self._factors, at, _dot(values, row))

    def _channels(self) -> Iterator[tuple[Expr, Expr]]:
        """Each channel's offset in the image, and in the samples."""
        loops, size = self.loops, self.loops.size
        if self.form.has_lanes_of_channels:
            with loops.lanes(0, size("channels")) as channel:
                yield channel, channel
        elif self.form.few:
            yield from ((size("image2") * at, size("samples2") * at) for at in range(self.form.few))
        else:
            with loops.range(0, size("channels")) as channel:
                yield size("image2") * channel, size("samples2") * channel

    def visit(self, point: Expr, places: Sequence[Expr], weights: Sequence[Expr], are_inside: bool) -> list[Expr]:
        """Read or add to the taps' pixels. It gives the taps' values, if those are not weights."""
        loops, size, form = self.loops, self.loops.size, self.form
        image, samples = loops.array("image", form.dtype), loops.array("samples", form.dtype)
        places, weights = [loops.value(place.astype(i64)) for place in places], list(map(loops.value, weights))
        held = places if are_inside else [place.maximum(0) for place in places]
        pixels = [loops.value(self.batch * size("image0") + place * size("image1")) for place in held]
        row = loops.value(self.batch * size("samples0") + point * size("samples1"))
        varies = form.has_lanes_of_channels or not loops.target.is_cpu
        totals = [loops.declare(as_expr(0, form.dtype), varies) for _ in places if form.result == FACTORS]

        def kept(tap: int, value: Expr) -> Expr:
            return value if are_inside else (places[tap] >= 0).where(value, 0)

        for in_image, in_samples in self._channels():
            if form.result == IMAGE:
                sample = loops.load(samples, row + in_samples)
                for tap, pixel in enumerate(pixels):
                    loops.add_to(image, pixel + in_image, kept(tap, weights[tap] * sample))
                continue
            read = [kept(tap, loops.load(image, pixel + in_image)) for tap, pixel in enumerate(pixels)]
            if form.result == SAMPLES:
                loops.store(samples, row + in_samples, _dot(weights, read))
            else:
                sample = loops.load(samples, row + in_samples)
                for total, pixel in zip(totals, read, strict=True):
                    loops.assign(total, fused(pixel, sample, total))
        return [loops.across("add", total) if form.has_lanes_of_channels else total for total in totals]


def _in_blocks(item: _Item, start: Expr, stop: Expr) -> None:
    """The formulas take a vector of points at a time, and the pixels one point: a CPU's gathers are no quicker."""
    loops, taps = item.loops, item.form.sampling.taps
    kept_places, kept_values = loops.array("places", i32), loops.array("values", item.form.dtype)

    def keep(array: Expr, point: Expr, values: Sequence[Expr]) -> None:
        for row, value in zip(rows, values, strict=False):
            loops.store(array, row + point, value)

    def fetch(array: Expr, point: Expr) -> list[Expr]:
        return [loops.load(array, row + point) for row in rows]

    with loops.range(start, stop, _BLOCK) as first:
        last = loops.value(stop.minimum(first + _BLOCK))
        rows = [loops.value((loops.chunk * taps + tap) * _BLOCK - first) for tap in range(taps)]
        with loops.lanes(first, last) as point:
            for array, values in zip((kept_places, kept_values), item.begin(point), strict=True):
                keep(array, point, values)
        with loops.range(first, last) as point:
            places = fetch(kept_places, point)
            weights = [] if item.form.result == FACTORS else fetch(kept_values, point)
            signs = reduce(or_, places)
            for are_inside, condition in ((True, signs >= 0), (False, signs < 0)):
                with loops.when(condition):
                    keep(kept_values, point, item.visit(point, places, weights, are_inside))
        if item.form.result == FACTORS:
            with loops.lanes(first, last) as point:
                item.end(point, fetch(kept_values, point))


@cache
def _describe(target: Target, form: _Form) -> Kernel:
    loops = Loops(("sample_image", "sample_factors", "sample")[form.result], target)
    with loops.items() as number:
        batch, piece = map(loops.value, divided(number, loops.size("pieces")))
        item, start = _Item(loops, form, batch), loops.value(piece * loops.size("piece"))
        stop = loops.value(loops.size("points").minimum(start + loops.size("piece")))
        if target.is_cpu:
            _in_blocks(item, start, stop)
        else:
            with (loops.range if form.has_lanes_of_channels else loops.lanes)(start, stop) as point:
                if values := item.visit(point, *item.begin(point), are_inside=False):
                    item.end(point, values)
    return loops.finish()


def sample(
    builder: Builder, coordinates: View, trio: Sequence[View], result: int, sampling: Sampling, sides: Dims
) -> None:
    """Compute the one of the image, the factors and the samples that `result` names, from the other two."""
    target, (image, factors, samples) = builder.target, map(builder.in_memory, trio)
    (batch, _, points), channels = coordinates.shape, image.shape[2]
    if in_lanes := channels >= FEWEST_FOR_LANES and image.strides[2] == 1:
        samples = samples if samples.strides[2] == 1 else builder.dense(samples)
    piece = 4 * _BLOCK if target.is_cpu else 1 if in_lanes else target.lanes
    if result == IMAGE:
        builder.fill(image, 0)
        piece = points if target.is_cpu else piece  # One thread adds into each image.
    sizes = {"points": points, "channels": channels, "piece": piece, "pieces": -(-points // piece)}
    for name, numbers in (("image", image.strides), ("samples", samples.strides), ("side", sides)):
        sizes |= {f"{name}{axis}": number for axis, number in enumerate(numbers)}
    items = batch * sizes["pieces"]
    chunks = chunks_for(4 * sampling.taps * samples.size, items)
    arrays = {"coordinates": builder.dense(coordinates), "factors": builder.dense(factors)}
    for name, dtype in (("places", i32), ("values", image.dtype)) if target.is_cpu else ():
        arrays[name] = builder.temporary((chunks, sampling.taps, _BLOCK), dtype)
    form = _Form(sampling, image.dtype, result, in_lanes, channels if channels < FEWEST_FOR_LANES else 0)
    builder.launch(_describe(target, form), items, chunks, image=image, samples=samples, **arrays, **sizes)
