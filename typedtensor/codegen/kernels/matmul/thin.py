"""Products of a few rows with a matrix, on the CPU.

Reading the matrix is the cost, so it is read once, in the order in which it lies, by all threads, and never copied.
A narrow one is widened in registers.
"""

from functools import cache
from itertools import product

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, index, unsigned_divide
from typedtensor.codegen.ir.matrices import as_one_matrix
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.shuffles import lane_sums
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.tiles import Tile, choose_tile
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, as_expr, build
from typedtensor.runtime.pool import CACHE_LINE
from typedtensor.shapes.dtypes import ElementType, f32

# With more rows than these, a copy of the matrix in panels pays for itself.
_MOST_DOTTED_ROWS, _MOST_SCALED_ROWS = 48, 4
_DEPTH_A_ROW = 8  # Every dot product ends by folding its lanes, which a shallow one does not pay for.
_AHEAD = 4 * CACHE_LINE
_TILE_ROWS = 4
_LAYER = 8  # Rows of the matrix that are added to the result at once.
_STRIP = 64  # Columns that make an item.


@cache
def _describe_dotted(target: Target, dtype: ElementType, tile: Tile) -> Kernel:
    """For a matrix whose columns lie in runs, as a `Linear`'s do. An item is a few columns, dotted with every row.

    They are spread evenly over the chunk's, so that from item to item each goes on reading where it stopped.
    If the rows make several tiles, the next item's columns are asked for at an even pace throughout.
    """
    loops, lanes = Loops("product", target), target.lanes
    a, b, c, sums = loops.array("a", f32), loops.array("b", dtype), loops.array("c", f32), loops.array("sums", f32)
    rows, columns, depth, line = map(loops.size, ("rows", "columns", "depth", "b_line"))
    step = max(CACHE_LINE // dtype.itemsize, lanes)
    whole = loops.value(depth & -step)
    with loops.items() as item, loops.range(0, rows, tile.rows) as first:
        left, gap = item + loops.first_item * (tile.columns - 1), loops.last_item - loops.first_item
        # A short tile repeats its last row or column.
        covered = [loops.value((first + at).minimum(rows - 1)) for at in range(tile.rows)]
        a_starts = [loops.value(row * loops.size("a_line")) for row in covered]
        own = [loops.value((left + at * gap).minimum(columns - 1)) for at in range(tile.columns)]
        b_starts = [loops.value(column * line) for column in own]
        done = loops.value(unsigned_divide(first, tile.rows) * depth)
        totals = [loops.declare(as_expr(0, f32)) for _ in range(tile.rows * tile.columns)]

        def add(at: Expr, count: Expr | None = None) -> None:
            weights = [loops.load_run(b, start + at, count).astype(f32) for start in b_starts]
            for row, start in enumerate(a_starts):
                x = loops.load_run(a, start + at, count)
                for total, weight in zip(totals[row * tile.columns :], weights, strict=False):
                    loops.assign(total, build("multiply_add", x, weight, total))

        with loops.range(0, whole, step) as at:
            later = loops.value(loops.size("ahead") + ((done + at) * loops.size("pace"))._call("shift_right", 16))
            for start in b_starts:
                loops.prefetch(b, start + later, index(1), lines=1)
            for lane in range(0, step, lanes):
                add(at + lane)
        with loops.range(whole, depth, lanes) as at:
            add(at, depth - at)
        scratch = loops.value(loops.chunk * loops.size("sums_line"))
        padded = totals + totals[:1] * (-len(totals) % lanes)
        for group in range(0, len(padded), lanes):
            loops.store_run(sums, scratch + group, lane_sums(padded[group : group + lanes]))
        for cell, (row, column) in enumerate(product(covered, own)):
            loops.store(c, row * loops.size("c_line") + column, loops.load(sums, scratch + cell))
    return loops.finish()


@cache
def _describe_scaled(target: Target, dtype: ElementType) -> Kernel:
    """For a matrix whose rows lie in runs. A chunk owns some columns, and adds scaled rows into them."""
    loops = Loops("product", target)
    a, b, c = loops.array("a", f32), loops.array("b", dtype), loops.array("c", f32)
    rows, depth, line = map(loops.size, ("rows", "depth", "b_line"))
    left, right = loops.first_item * _STRIP, (loops.last_item * _STRIP).minimum(loops.size("columns"))
    whole = loops.value(depth & -_LAYER)
    with loops.range(0, rows) as row, loops.lanes(left, right) as lane:
        loops.store(c, row * loops.size("c_line") + lane, 0)
    for start, stop, layer in ((index(0), whole, _LAYER), (whole, depth, 1)):
        with loops.range(start, stop, layer) as top, loops.range(0, rows) as row:
            factors = [loops.load(a, row * loops.size("a_line") + top + at) for at in range(layer)]
            place, lines = row * loops.size("c_line"), [loops.value((top + at) * line) for at in range(layer)]
            with loops.lanes(left, right) as lane:
                weights = [loops.load(b, offset + lane).astype(f32) for offset in lines]
                total = factors[0] * weights[0]  # A layer is summed apart, so that a long sum keeps its small terms.
                for factor, weight in zip(factors[1:], weights[1:], strict=True):
                    total = build("multiply_add", factor, weight, total)
                loops.add_to(c, place + lane, total)
    return loops.finish()


def thin_product(builder: Builder, a: View, b: View, output: View) -> bool:
    """Launch `output` = a @ b if it is a product of this kind, and say whether it was."""
    a, b, c = as_one_matrix(a, b, output)
    if len(c.shape) != 2 or c.dtype is not f32 or b.buffer.by_value:
        return False
    target, (rows, columns), depth = builder.target, c.shape, a.shape[1]
    most_rows = _MOST_DOTTED_ROWS if b.dtype.is_narrow else min(_MOST_DOTTED_ROWS, max(4, depth // _DEPTH_A_ROW))
    is_dotted = b.strides[0] == 1 and rows <= most_rows and depth >= 2 * target.lanes
    is_scaled = b.strides[1] == 1 and rows <= _MOST_SCALED_ROWS and columns >= _STRIP
    if not (target.is_cpu and (is_dotted or is_scaled) and c.strides[1] == 1):
        return False
    a = builder.widened(a if a.strides[1] == 1 else builder.dense(a))
    arguments = {"a": a, "b": b, "c": c, "rows": rows, "columns": columns, "depth": depth}
    arguments |= {"a_line": a.strides[0], "b_line": b.strides[is_dotted], "c_line": c.strides[0]}
    work = b.size * (1 + rows // 4)
    if is_dotted:
        target = target.narrowed(f32.itemsize)
        # Each column is a stream from memory. One register is kept for the row that it is multiplied by.
        height = -(-rows // -(-rows // _TILE_ROWS))
        tile = choose_tile(target, f32, height=height, widths=(4, 3, 2), spare=1)
        tile = tile._replace(columns=tile.columns // target.lanes)  # Here a column's sum takes a whole vector.
        items, kernel = -(-columns // tile.columns), _describe_dotted(target, b.dtype, tile)
        chunks = chunks_for(work, items, 2 * thread_count())
        sums = builder.temporary((chunks, 4 * CACHE_LINE), f32)
        tiles = -(-rows // tile.rows)
        arguments |= {"sums": sums, "sums_line": sums.shape[1], "pace": (1 << 16) // tiles}
        arguments["ahead"] = b.strides[1] if tiles > 1 else _AHEAD // b.dtype.itemsize
    else:
        items, kernel = -(-columns // _STRIP), _describe_scaled(target, b.dtype)
        chunks = chunks_for(work, items, thread_count())
    builder.launch(kernel, items, chunks, **arguments)
    return True
