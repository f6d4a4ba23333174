"""Resizing an axis: weighted sums of a few pixels, by one table for every line of an image."""

from collections.abc import Callable
from functools import cache
from math import prod

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import ElementType, i32, i64

# Up to these widths it is quicker to give each lane a line, than to gather along one or to leave most lanes idle.
_SHORT_LINE, _NARROW_ROW = 256, 6


def _weighted_sum(loops: Loops, dtype: ElementType, picks: bool, position: Expr, at: Callable[[Expr], Expr]) -> Expr:
    """The result at a position along the axis. `at` gives the source's offset for a place along that."""

    def read(tap: Expr | int) -> tuple[Expr, Expr]:
        entry = loops.size("length") * tap + position
        place = loops.load(loops.array("places", i32), entry).astype(i64)
        return entry, loops.load(loops.array("source", dtype), at(place))

    if picks:
        return read(0)[1]
    total = loops.accumulator("add", dtype.working)
    with loops.range(0, loops.size("taps")) as tap:
        entry, pixel = read(tap)
        weight = loops.load(loops.array("weights", dtype.working), entry)
        more = total + weight * pixel.astype(dtype.working)  # Rounded twice, as the array kernel's is.
        loops.assign(total, (weight != 0).where(more, total))
    return total


@cache
def _describe_along_rows(target: Target, dtype: ElementType, picks: bool, is_last: bool) -> Kernel:
    """An item is a piece of a row of the result. If the axis is the last, each lane has taps of its own."""
    loops = Loops("resample", target)
    size = loops.size
    with loops.items() as item:
        row, piece = map(loops.value, divided(item, size("pieces")))
        line, position = (row, None) if is_last else map(loops.value, divided(row, size("length")))
        start, corner = loops.value(piece * target.piece), loops.value(line * size("line"))
        with loops.lanes(start, size("width").minimum(start + target.piece)) as lane:
            if position is None:
                total = _weighted_sum(loops, dtype, picks, lane, lambda place: corner + place)
            else:
                total = _weighted_sum(loops, dtype, picks, position, lambda at: corner + at * size("width") + lane)
            loops.store(loops.array("result", dtype), row * size("width") + lane, total)
    return loops.finish()


@cache
def _describe_across_lines(target: Target, dtype: ElementType, picks: bool) -> Kernel:
    """Each lane has a line of its own, so all have the same taps. An item is a vector of lines."""
    loops = Loops("resample", target)
    size = loops.size
    with (
        loops.items() as item,
        loops.range(0, size("length")) as position,
        loops.range(0, size("inner")) as column,
        loops.vector(item * target.lanes, size("lines")) as line,
    ):
        total = _weighted_sum(
            loops, dtype, picks, position, lambda at: at * size("inner") + column + line * size("line")
        )
        offset = position * size("inner") + column + line * (size("length") * size("inner"))
        loops.store(loops.array("result", dtype), offset, total)
    return loops.finish()


def resample(builder: Builder, x: View, places: View, weights: View | None, output: View, axis: int) -> None:
    """`output[p, i, q] = Σ weights[k, i] · x[p, places[k, i], q]`. With no weights, the one tap is copied."""
    target, (taps, length), lines, inner = builder.target, places.shape, prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    width = length if inner == 1 else inner
    sizes = {"taps": taps, "length": length, "line": x.shape[axis] * inner}
    if target.is_cpu and lines >= target.lanes and width <= (_SHORT_LINE if inner == 1 else _NARROW_ROW):
        kernel, items = _describe_across_lines(target, x.dtype, weights is None), -(-lines // target.lanes)
        sizes |= {"lines": lines, "inner": inner}
    else:
        pieces = -(-width // target.piece)
        kernel, items = (
            _describe_along_rows(target, x.dtype, weights is None, inner == 1),
            output.size // width * pieces,
        )
        sizes |= {"width": width, "pieces": pieces}
    chunks = chunks_for(output.size * taps * (4 if inner == 1 or width < target.lanes else 1), items)
    builder.launch(
        kernel, items, chunks, source=builder.dense(x), places=places, weights=weights, result=output, **sizes
    )
