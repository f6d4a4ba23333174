"""Writing through an index. Each row meets its entries in the index's order, so results repeat bit for bit.

Atomic updates would be slow on a CPU, and on any device their order would vary. So the output is dealt out instead.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, index, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.indexing.gathering import AHEAD, add_atomically, check_range, outside
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, build
from typedtensor.runtime.array_kernels.indexing import Combine
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dtypes import ElementType, i64

_SIFTED_AT_ONCE = 4096  # Entries of the index.


class _Layout(NamedTuple):
    """All of a CPU's scatter that is compiled in."""

    target: Target
    combine: Combine
    dtypes: tuple[ElementType, ...]  # Of the output, the index and the values.
    along: int | None  # The values' stride within a row: 0, 1, or 2 for any other. `None` if a row is one element.
    fills: bool  # Whether an item starts by filling its rows with one number.
    sifts: bool  # Whether a table has several owners.


def _meet(loops: Loops, layout: _Layout, row: Expr, source: Expr) -> None:
    """Combine a row of the output with the values that start at `source`."""
    output, values = loops.array("output", layout.dtypes[0]), loops.array("values", layout.dtypes[2])

    def one(place: Expr, offset: Expr) -> None:
        value = loops.load(values, offset).astype(output.dtype)
        if layout.combine != "replace":
            value = build(layout.combine, loops.load(output, place), value)
        loops.store(output, place, value)

    if layout.along is None:
        one(row, source)
        return
    with loops.lanes(0, loops.size("width")) as lane:
        offset = source + (lane if layout.along == 1 else lane * loops.size("along")) if layout.along else source
        one(row * loops.size("width") + lane, offset)


def _sift(loops: Loops, layout: _Layout, read: Callable[[Expr], tuple[Expr, Expr, Expr]]) -> None:
    """List the entries that fall to this item, a batch at a time, and then meet them.

    Whose an entry is cannot be predicted, so nothing branches on it. The list also says which rows to ask for early.
    """
    size, width, listed = loops.size, loops.size("width"), loops.array("listed", i64)
    own = loops.value(loops.chunk * (2 * _SIFTED_AT_ONCE))
    with loops.range(0, size("count"), _SIFTED_AT_ONCE) as start:
        end = loops.declare(own, varying=False)
        with loops.range(start, size("count").minimum(start + _SIFTED_AT_ONCE)) as entry:
            is_mine, row, source = read(entry)
            loops.store(listed, end, row)
            loops.store(listed, end + 1, source)
            loops.assign(end, end + 2 * is_mine)
        with loops.range(own, end, 2) as at:
            later = (at + 2 * AHEAD).minimum(end - 2)
            loops.prefetch(loops.array("output", layout.dtypes[0]), loops.load(listed, later) * width, width)
            loops.prefetch(loops.array("values", layout.dtypes[2]), loops.load(listed, later + 1), width)
            _meet(loops, layout, loops.load(listed, at), loops.load(listed, at + 1))


@lru_cache(maxsize=256)
def _describe_owned(layout: _Layout) -> Kernel:
    """An item owns a block of one table's rows, or a few small tables, and scans their index for what falls to it."""
    loops = Loops("scatter", layout.target)
    output, positions = map(loops.array, ("output", "index"), layout.dtypes)
    size, length, width = loops.size, loops.size("length"), loops.size("width")
    with loops.items() as item:
        group = unsigned_divide(item, size("blocks"))
        first = loops.value(group * size("group"))
        last = loops.value(size("tables").minimum(first + size("group")))
        low = loops.value((item - group * size("blocks")) * size("block"))
        high = loops.value(length.minimum(low + size("block")))
        if layout.fills:
            number = loops.load(loops.array("base", output.dtype), 0)
            with loops.lanes((first * length + low) * width, ((last - 1) * length + high) * width) as lane:
                loops.store(output, lane, number)
        with loops.range(first, last) as table:

            def read(entry: Expr) -> tuple[Expr, Expr, Expr]:
                """Whether an entry falls to this item, its row of the output, and where its values start."""
                position = loops.load(positions, table * size("index_table") + entry * size("index_entry")).astype(i64)
                loops.fail_if(outside(position, 0, length))
                source = table * size("values_table") + entry * size("values_entry")
                return ~outside(position, low, high), table * length + position, source

            if layout.sifts:
                _sift(loops, layout, read)
            else:
                with loops.range(0, size("count")) as entry:
                    is_mine, row, source = read(entry)
                    with loops.when(is_mine):
                        _meet(loops, layout, row, source)
    return loops.finish()


def _shares(target: Target, tables: int, length: int, width: int, count: int, itemsize: int) -> tuple[int, int]:
    """How many rows an item owns, and of how many tables. What it owns should stay in cache while it works there."""
    table_bytes, threads = length * width * itemsize, thread_count()
    wanted = max(table_bytes // (target.second_cache // 2), chunks_for(count * width, 8) // tables)
    affordable = (length + count) * width // (8 * count)  # Every block scans the index, which real work must pay for.
    block = -(-length // max(1, min(wanted, affordable, threads * max(1, affordable // (4 * threads)))))
    return block, max(1, target.first_cache // 4 // table_bytes) if block == length else 1


def _by_owners(builder: Builder, combine: Combine, base: View, positions: View, values: View, output: View) -> None:
    (tables, length, width), count = output.shape, positions.shape[1]
    fills = not any(base.strides)
    if fills and base.dtype is not output.dtype:
        number, base = base.laid((), ()), builder.temporary((), output.dtype)
        builder.copy(number, base)
    block, group = _shares(builder.target, tables, length, width, count, output.dtype.itemsize)
    blocks = -(-length // block)
    items, work = -(-tables // group) * blocks, output.size + values.size
    chunks = chunks_for(work, items)
    along = None if width == 1 else values.strides[2] if values.strides[2] in (0, 1) else 2
    dtypes = output.dtype, positions.dtype, values.dtype
    layout = _Layout(builder.target, combine, dtypes, along, fills, blocks > 1 and width > 1)
    arguments: dict[str, Any] = {"tables": tables, "length": length, "width": width, "count": count}
    arguments |= {"group": group, "block": block, "blocks": blocks, "base": base, "output": output}
    arguments |= zip(("index", "index_table", "index_entry"), (positions, *positions.strides), strict=True)
    arguments |= zip(("values", "values_table", "values_entry", "along"), (values, *values.strides), strict=True)
    arguments["listed"] = builder.temporary((chunks, 2 * _SIFTED_AT_ONCE), i64)
    builder.launch(_describe_owned(layout), items, chunks, **arguments)


@lru_cache(maxsize=16)
def _describe_grouping(target: Target, dtype: ElementType) -> Kernel:
    """What `_runs` gives, for one table, by a counting sort on one thread."""
    loops = Loops("group_by_row", target)
    length, count, runs = loops.size("length"), loops.size("count"), loops.array("runs", i64)

    def row_of(entry: Expr) -> Expr:
        row = loops.load(loops.array("index", dtype), entry * loops.size("index_entry")).astype(i64)
        loops.fail_if(outside(row, 0, length))
        return loops.value(outside(row, 0, length).where(0, row))

    with loops.lanes(0, length + 1) as lane:
        loops.store(runs, lane, 0)
    with loops.range(0, count) as entry:
        loops.add_to(runs, row_of(entry), index(1))
    end = loops.declare(length + 1, varying=False)
    with loops.range(0, length + 1) as row:
        loops.assign(end, end + loops.load(runs, row))
        loops.store(runs, row, end)
    with loops.range(0, count) as from_the_end:
        entry = loops.value(count - 1 - from_the_end)
        row = row_of(entry)
        place = loops.value(loops.load(runs, row) - 1)
        loops.store(runs, row, place)
        loops.store(runs, place, entry)
    return loops.finish()


@lru_cache(maxsize=64)
def _describe_streamed(target: Target, dtype: ElementType) -> Kernel:
    """An item is a row, which is summed in registers and stored past the cache."""
    loops = Loops("scatter", target)
    size, width = loops.size, loops.size("width")
    output, values, runs = loops.array("output", dtype), loops.array("values", dtype), loops.array("runs", i64)
    with loops.items() as row:
        start, stop = loops.load(runs, row), loops.load(runs, row + 1)
        with loops.range(start, stop) as at:
            later = loops.load(runs, (at + AHEAD).minimum(size("length") + size("count")))
            loops.prefetch(values, later * size("values_entry"), width)
        with loops.range(0, width, target.lanes) as first:
            total = loops.declare(loops.load(loops.array("base", dtype), 0))
            with loops.range(start, stop) as at:
                source = loops.load(runs, at) * size("values_entry") + first
                loops.accumulate(total, "add", loops.load_run(values, source, width - first))
            with loops.vector(first, width) as lane:
                loops.store(output, row * width + lane, total, streams=True)
    return loops.finish()


def _by_rows(builder: Builder, base: View, positions: View, values: View, output: View) -> None:
    """For one large table that gets few entries, as an embedding's gradient does. It is written once, and not read."""
    (_, length, width), count = output.shape, positions.shape[1]
    runs = builder.temporary((length + 1 + count,), i64)
    sizes = {"length": length, "count": count, "width": width, "runs": runs, "values_entry": values.strides[1]}
    grouping = _describe_grouping(builder.target, positions.dtype)
    builder.launch(grouping, 1, 1, index=positions, index_entry=positions.strides[1], **sizes)
    kernel, chunks = _describe_streamed(builder.target, output.dtype), chunks_for(output.size, length)
    builder.launch(kernel, length, chunks, base=base, output=output, values=values, **sizes)


def _suits_rows(target: Target, base: View, values: View, output: View) -> bool:
    (tables, length, width), itemsize = output.shape, output.dtype.itemsize
    is_plain = tables == 1 and not any(base.strides) and values.strides[2] == 1 and base.dtype is values.dtype
    is_large = output.size * itemsize >= target.last_cache and width >= 4 * target.lanes and itemsize >= 4
    return is_plain and is_large and values.dtype is output.dtype and values.shape[1] <= 2 * length


def _runs(xp: Any, length: int, positions: Array) -> Array:
    """Where each row's run of entries starts and the last one ends, and after that the entries in those runs."""
    rows = (positions.astype("int64").clip(0, length - 1) + xp.arange(len(positions))[:, None] * length).ravel()
    entries = xp.argsort(rows, kind="stable")
    starts = xp.searchsorted(rows[entries], xp.arange(len(positions) * length + 1))
    return xp.concatenate((starts + len(starts), entries))


@lru_cache(maxsize=256)
def _describe_sorted(
    target: Target, combine: Combine, dtype: ElementType, stored: ElementType, is_thin: bool
) -> Kernel:
    """An item is one vector of a row, and folds that row's run. If a row is one element, the lanes share the run."""
    loops = Loops("scatter", target)
    size, width = loops.size, loops.size("width")
    output, values, runs = loops.array("output", dtype), loops.array("values", stored), loops.array("runs", i64)
    with loops.items() as item:
        row = loops.value(unsigned_divide(item, size("pieces")))
        first = loops.value((item - row * size("pieces")) * target.lanes)
        start, stop = loops.load(runs, row), loops.load(runs, row + 1)
        if combine == "replace":
            with loops.when(stop > start):
                source = loops.load(runs, stop - 1) * width
                with loops.vector(first, width) as lane:
                    loops.store(output, row * width + lane, loops.load(values, source + lane))
        elif is_thin:
            total = loops.accumulator(combine, dtype)
            with loops.lanes(start, stop) as lane:
                loops.accumulate(total, combine, loops.load(values, loops.load(runs, lane)).astype(dtype))
            loops.store(output, row, build(combine, loops.load(output, row), loops.across(combine, total)))
        else:
            total = loops.accumulator(combine, dtype)
            with loops.vector(first, width) as lane:
                loops.accumulate(total, combine, loops.load(output, row * width + lane))
            with loops.range(start, stop) as at:
                source = loops.load(runs, at) * width
                with loops.vector(first, width) as lane:
                    loops.accumulate(total, combine, loops.load(values, source + lane).astype(dtype))
            with loops.vector(first, width) as lane:
                loops.store(output, row * width + lane, total)
    return loops.finish()


def _by_sorting(builder: Builder, combine: Combine, positions: View, values: View, output: View) -> None:
    """A GPU has too many items for each to scan the index, so the entries are first sorted by their rows."""
    tables, length, width = output.shape
    check_range(builder, positions, 0, length)
    runs, pieces = builder.temporary((tables * length + 1 + positions.size,), i64), -(-width // builder.target.lanes)
    builder.call(partial(_runs, builder.device.xp, length), [positions], runs)
    kernel = _describe_sorted(builder.target, combine, output.dtype, values.dtype, width == 1)
    arguments = {"output": output, "values": builder.dense(values), "runs": runs, "width": width, "pieces": pieces}
    builder.launch(kernel, tables * length * pieces, 1, **arguments)


def scatter(
    builder: Builder, combine: Combine, base: View, positions: View, values: View, output: View, axis: int
) -> None:
    """`base`, with each of `values` combined into the row that its position names. Nothing may be empty."""
    tables, length, width = prod(output.shape[:axis]), output.shape[axis], prod(output.shape[axis + 1 :])
    count, base = prod(positions.shape[axis:]), builder.in_memory(base)
    positions = builder.reshaped(builder.in_memory(positions), (tables, count))
    values = builder.reshaped(builder.in_memory(values), (tables, count, width))
    if base != output and (any(base.strides) or not builder.target.is_cpu):
        builder.copy(base, output)
    output = output.reshape((tables, length, width))
    if not builder.target.is_cpu:
        _by_sorting(builder, combine, positions, values, output)
    elif combine == "add" and _suits_rows(builder.target, base, values, output):
        _by_rows(builder, base, positions, values, output)
    else:
        _by_owners(builder, combine, base, positions, values, output)


def scatter_add(builder: Builder, values: View, positions: View, output: View, axis: int) -> None:
    """The gradient of `take`. It is in most training steps, so on a GPU it gives up a fixed order to spare the sort."""
    if builder.target.is_cpu:
        scatter(builder, "add", builder.number(0, output.dtype), positions, values, output, axis)
    else:
        add_atomically(builder, values, positions, output, axis)
