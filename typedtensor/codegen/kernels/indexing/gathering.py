"""Reading and adding through an index. A bad index is flagged, and touches no memory."""

from functools import lru_cache

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.sweep import Cursor, Form, Sweep
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import i64

AHEAD = 12  # How many rows early a row is asked for, so that several are on their way from memory at once.

_TABLE, _INDEX, _VALUES = range(3)


def outside(position: Expr, low: Expr | int, high: Expr) -> Expr:
    return (position < low) | (position >= high)


@lru_cache(maxsize=1024)
def _describe_indexed(target: Target, form: Form, adds: bool) -> Kernel:
    loops = Loops("scatter_add" if adds else "take", target)
    with loops.items() as item:
        cursor = Cursor(loops, form, item)

        def locate(lane: Expr | None) -> tuple[Expr, Expr]:
            position = cursor.load(_INDEX, lane).astype(i64)
            bad = loops.value(outside(position, 0, loops.size("length")))
            loops.fail_if(bad)
            return bad, loops.value(bad.where(0, position) * loops.size("step"))

        if target.has_cache_hints and not cursor.moves(_INDEX):
            later = Cursor(loops, form, (item + AHEAD).minimum(loops.last_item - 1))
            row = later.offset(_TABLE, shift=later.load(_INDEX).astype(i64) * loops.size("step"))
            loops.prefetch(later.array(_TABLE), row + later.start, later.stop - later.start)
        found = None if cursor.moves(_INDEX) else locate(None)
        with cursor.lanes() as lane:
            bad, shift = found or locate(lane)
            offset = cursor.offset(_TABLE, lane, shift)
            if adds:
                loops.add_to(cursor.array(_TABLE), offset, bad.where(0, cursor.load(_VALUES, lane)))
            else:
                value = loops.load(cursor.array(_TABLE), offset)
                loops.store(cursor.array(_VALUES), cursor.offset(_VALUES, lane), value, _VALUES in form.streamed)
    return loops.finish()


def _indexed(builder: Builder, table: View, index: View, values: View, axis: int, adds: bool) -> None:
    """Pair each element of `values` with the element of `table` that the index names."""
    shape, after = values.shape, len(table.shape) - axis - 1
    spread = (*table.strides[:axis], *[0] * (len(index.shape) - axis), *table.strides[axis + 1 :])
    views = [table.laid(shape, spread), index.laid(shape, (*index.strides, *[0] * after)), values]
    sweep = Sweep(builder.target, shape, views, stored=0 if adds else 1)
    chunks = chunks_for(values.size + 16 * index.size, sweep.items)
    kernel = _describe_indexed(sweep.fitted(builder.target), sweep.form, adds)
    builder.launch(kernel, sweep.items, chunks, **sweep.arguments, length=table.shape[axis], step=table.strides[axis])


def take(builder: Builder, source: View, index: View, output: View, axis: int) -> None:
    _indexed(builder, builder.in_memory(source), index, output, axis, adds=False)


def add_atomically(builder: Builder, values: View, index: View, output: View, axis: int) -> None:
    """Zeros, with each of `values` added where `take` would read it. For a target without chunks."""
    builder.fill(output, 0)
    _indexed(builder, output, index, values, axis, adds=True)


@lru_cache(maxsize=256)
def _describe_check(target: Target, form: Form) -> Kernel:
    loops = Loops("check_range", target)
    with loops.items() as item:
        cursor = Cursor(loops, form, item)
        with cursor.lanes() as lane:
            loops.fail_if(outside(cursor.load(0, lane).astype(i64), loops.size("low"), loops.size("high")))
    return loops.finish()


def check_range(builder: Builder, index: View, low: int, high: int) -> None:
    sweep = Sweep(builder.target, index.shape, [index])
    kernel = _describe_check(builder.target, sweep.form)
    builder.launch(kernel, sweep.items, chunks_for(index.size, sweep.items), **sweep.arguments, low=low, high=high)
