"""Reading and adding through an index. A bad index is flagged, and touches no memory."""

from functools import lru_cache
from math import prod

from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.loops import Kernel, Loops, unsigned_divide
from typedtensor.codegen.memory import View
from typedtensor.codegen.program import Builder
from typedtensor.codegen.steps import chunks_for
from typedtensor.codegen.sweep import Cursor, Form, Sweep
from typedtensor.codegen.targets import Target
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import ElementType, i64

_AHEAD = 12  # How many rows early a row is asked for, so that several are on their way from memory at once.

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
            later = Cursor(loops, form, (item + _AHEAD).minimum(loops.last_item - 1))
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
    kernel = _describe_indexed(builder.target, sweep.form, adds)
    builder.launch(kernel, sweep.items, chunks, **sweep.arguments, length=table.shape[axis], step=table.strides[axis])


def take(builder: Builder, source: View, index: View, output: View, axis: int) -> None:
    _indexed(builder, builder.in_memory(source), index, output, axis, adds=False)


@lru_cache(maxsize=256)
def _describe_owned(target: Target, dtypes: tuple[ElementType, ...], along: int | None) -> Kernel:
    """An item zeroes the rows that it owns, and adds in the entries of its tables' index that name those rows.

    `along` is the values' stride within a row: 0, 1, or 2 for any other. It is `None` if a row is one element.
    """
    loops = Loops("scatter_add", target)
    output, index, values = map(loops.array, ("output", "index", "values"), dtypes)
    size, length, width = loops.size, loops.size("length"), loops.size("width")
    with loops.items() as item:
        group = unsigned_divide(item, size("blocks"))
        first = loops.value(group * size("group"))
        last = loops.value(size("tables").minimum(first + size("group")))
        low = loops.value((item - group * size("blocks")) * size("block"))
        high = loops.value(length.minimum(low + size("block")))
        with loops.lanes((first * length + low) * width, ((last - 1) * length + high) * width) as lane:
            loops.store(output, lane, 0)
        with loops.range(first, last) as table, loops.range(0, size("count")) as entry:
            position = loops.load(index, table * size("index_table") + entry * size("index_entry")).astype(i64)
            loops.fail_if(outside(position, 0, length))
            with loops.when(~outside(position, low, high)):
                source = table * size("values_table") + entry * size("values_entry")
                _add_row(loops, output, table * length + position, values, source, along)
    return loops.finish()


def _add_row(loops: Loops, output: Expr, row: Expr, values: Expr, source: Expr, along: int | None) -> None:
    if along is None:
        loops.add_to(output, row, loops.load(values, source))
        return
    with loops.lanes(0, loops.size("width")) as lane:
        offset = source + (lane if along == 1 else lane * loops.size("along")) if along else source
        loops.add_to(output, row * loops.size("width") + lane, loops.load(values, offset))


def _shares(target: Target, tables: int, length: int, width: int, count: int, itemsize: int) -> tuple[int, int]:
    """How many rows an item owns, and of how many tables. What it owns should stay in cache while it adds there."""
    table_bytes, threads = length * width * itemsize, thread_count()
    wanted = max(table_bytes // (target.second_cache // 2), chunks_for(count * width, 8) // tables)
    affordable = (length + count) * width // (8 * count)  # Every block scans the index, which real work must pay for.
    block = -(-length // max(1, min(wanted, affordable, threads * max(1, affordable // (4 * threads)))))
    return block, max(1, target.first_cache // 4 // table_bytes) if block == length else 1


def scatter_add(builder: Builder, values: View, index: View, output: View, axis: int) -> None:
    """Zeros, with each of `values` added at the row of `output` that its index names. It undoes `take`.

    Atomic additions are slow on a CPU, and their order varies. So there the output is dealt out instead: each item
    owns a block of rows, or a few small tables, and scans the whole index for what falls to it.
    """
    if not builder.target.has_chunks:
        builder.fill(output, 0)
        _indexed(builder, output, index, values, axis, adds=True)
        return
    tables, length, width = prod(output.shape[:axis]), output.shape[axis], prod(output.shape[axis + 1 :])
    count = prod(index.shape[axis:])
    index = builder.reshaped(builder.in_memory(index), (tables, count))
    values = builder.reshaped(builder.in_memory(values), (tables, count, width))
    block, group = _shares(builder.target, tables, length, width, count, output.dtype.itemsize)
    blocks = -(-length // block)
    items = -(-tables // group) * blocks
    sizes = {"tables": tables, "length": length, "width": width, "count": count}
    sizes |= {"group": group, "block": block, "blocks": blocks}
    sizes |= dict(zip(("index_table", "index_entry"), index.strides, strict=True))
    sizes |= dict(zip(("values_table", "values_entry", "along"), values.strides, strict=True))
    along = None if width == 1 else values.strides[2] if values.strides[2] in (0, 1) else 2
    kernel = _describe_owned(builder.target, (output.dtype, index.dtype, values.dtype), along)
    chunks = chunks_for(output.size + values.size, items)
    builder.launch(kernel, items, chunks, output=output, index=index, values=values, **sizes)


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
