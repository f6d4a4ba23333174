"""Resizing an axis: weighted sums of a few pixels, by one table for every line of an image."""

from functools import cache
from math import prod

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, divided
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr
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
