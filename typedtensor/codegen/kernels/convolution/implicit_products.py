"""Products on the CPU whose left matrix is never laid out: each of its cells is a pixel of an image.

The pixel's offset is a term for the row plus a term for the depth, and two tables hold those. Pixels are read one at
a time and spread over a vector of columns, so strides, dilation and the width of the image cost nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from math import prod

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.fused.folds import fold_copies
from typedtensor.codegen.ir.loops import Kernel, Loops, index, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.shuffles import transposed
from typedtensor.codegen.ir.sweep import coordinates
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.factors import strided
from typedtensor.codegen.kernels.packing import Panels, pack
from typedtensor.codegen.kernels.tiles import PLAIN, Arithmetic, Grid, Tile, choose_tile
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, i64

_LAYER = 192  # Terms that are summed in registers, against one packed panel of the right matrix.
_BAND = 864  # Rows that share each panel. Their sums wait in the second cache.
_FEWEST_ITEMS = 32  # A deep product with a smaller result than this is also cut along its depth,
_SHALLOWEST_PART = 8192  # into parts that are at least this deep.


@cache
def _describe_offsets(target: Target) -> Kernel:
    loops = Loops("pixel_offsets", target)
    size = loops.size
    with loops.items() as item, loops.lanes(0, size("length")) as lane:
        outer, middle = coordinates(loops, item, "axis", 2)
        offset = outer * size("step0") + middle * size("step1") + lane * size("step2")
        loops.store(loops.array("table", i64), item * size("length") + lane, offset)
    return loops.finish()


def offsets(builder: Builder, shape: Dims, strides: Dims) -> View:
    """A table of the offset of each position along three axes."""
    table, items = builder.temporary(shape, i64), shape[0] * shape[1]
    sizes = {"axis1": shape[1], "length": shape[2]} | {f"step{axis}": step for axis, step in enumerate(strides)}
    builder.launch(_describe_offsets(builder.target), items, chunks_for(table.size, items), table=table, **sizes)
    return table


@contextmanager
def _runs(loops: Loops, start: Expr, stop: Expr, name: str) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Walk a range of a matrix's line, which is broken between images.

    Gives each piece's distance from `start`, its offset in memory, and its length.
    """
    length = loops.size(f"{name}_run")
    with loops.range(unsigned_divide(start, length), unsigned_divide(stop + length - 1, length)) as run:
        at, end = (start - run * length).maximum(0), (stop - run * length).minimum(length)
        place, offset = run * length + at - start, run * loops.size(f"{name}_jump") + at
        yield loops.value(place), loops.value(offset), loops.value(end - at)


def _share(total: Expr, part: Expr, parts: Expr) -> tuple[Expr, Expr]:
    return unsigned_divide(total * part, parts), unsigned_divide(total * (part + 1), parts)


@cache
def _describe(target: Target, dtype: ElementType, tile: Tile, arithmetic: Arithmetic) -> Kernel:
    """An item is a band of rows by a tile's columns, over one part of the depth."""
    loops = Loops("implicit_product", target)
    size, lanes, width = loops.size, target.lanes, tile.columns
    image, right, result, panel, sums = (
        loops.array(name, dtype) for name in ("image", "right", "result", "panels", "sums")
    )
    row_offsets, depth_offsets = loops.array("row_offsets", i64), loops.array("depth_offsets", i64)
    with loops.items() as item:
        part, group, band, block = map(loops.value, coordinates(loops, item, "axis", 4))
        first_row = loops.value(band * size("band"))
        rows = loops.value((size("rows") - first_row).minimum(size("band")))
        columns = loops.value((size("columns") - block * width).minimum(width))
        first_column = loops.value(group * size("columns") + block * width)
        own_panel, own_sums = (loops.value(loops.chunk * size(name)) for name in ("panel_size", "sums_size"))
        start, stop = map(loops.value, _share(size("depth"), part, size("parts")))
        layers = loops.value(unsigned_divide(stop - start + _LAYER - 1, _LAYER))
        with loops.range(0, (rows + tile.rows) * width, lanes) as first, loops.vector(first, None) as lane:
            loops.store(sums, own_sums + lane, 0)
        with loops.range(0, layers) as layer:
            top, bottom = (loops.value(start + edge) for edge in _share(stop - start, layer, layers))
            with _runs(loops, top, bottom, "right") as (step, offset, count):
                terms = Grid(right, first_column * size("right_run") + offset, index(1), size("right_run"))
                place = Panels(panel, own_panel + step * width, width, index(0))
                pack(loops, PLAIN, strided(loops, terms, prefetches=False), count, columns, place)
            with loops.range(0, rows, tile.rows) as row:
                # A short tile repeats its last row, into sums that nobody reads.
                covered = [first_row + (row + at).minimum(rows - 1) for at in range(tile.rows)]
                corners = [loops.value(loops.load(row_offsets, at) + group * size("image_group")) for at in covered]
                totals = [loops.accumulator("add", dtype) for _ in range(tile.rows * width // lanes)]
                with loops.range(top, bottom) as step:
                    reach, line = loops.load(depth_offsets, step), own_panel + (step - top) * width
                    lines = [loops.load_run(panel, line + at) for at in range(0, width, lanes)]
                    pixels = [loops.load(image, corner + reach) for corner in corners]
                    for total, pair in zip(totals, product(pixels, lines), strict=True):
                        loops.assign(total, arithmetic.step(*pair, total))
                for at, total in enumerate(totals):
                    cell = own_sums + row * width + at * lanes
                    loops.store_run(sums, cell, loops.load_run(sums, cell) + total)
        with (
            loops.range(0, columns, lanes) as left,
            _runs(loops, first_row, first_row + rows, "result") as (row, offset, count),
            loops.range(0, count, lanes) as first,
        ):
            square = [loops.load_run(sums, own_sums + (row + first) * width + left + at * width) for at in range(lanes)]
            corner = part * size("result_size") + offset + first + (first_column + left) * size("result_run")
            for at, line in enumerate(transposed(square)):
                stored = (left + at < columns).where(count - first, 0)
                loops.store_run(result, corner + at * size("result_run"), line, stored)
    return loops.finish()


def implicit_product(builder: Builder, cells: View, right: View, result: View, arithmetic: Arithmetic) -> None:
    """result[column, row] = the sum over the depth of right[column, depth] * cells[the column's group, row, depth].

    `cells` has three axes for its rows and three for its depth. The other two are dense (images, columns, run):
    their depth and their rows go on from each image to the next. Both factors hold the words of the `arithmetic`.
    """
    target, dtype, groups = builder.target, result.dtype, cells.shape[0]
    rows, depth, columns = prod(cells.shape[1:4]), prod(cells.shape[4:]), result.shape[1] // groups
    tile = choose_tile(target, dtype, columns)
    blocks, bands = -(-columns // tile.columns), -(-rows // _BAND)
    # The order of a sum follows from the parts, so only the bands may depend on the number of threads.
    parts = 1 << max(1, min(_FEWEST_ITEMS // (groups * blocks * bands), depth // _SHALLOWEST_PART)).bit_length() - 1
    threads, others = thread_count(), parts * groups * blocks
    while others * bands % threads and others * bands < 8 * threads and rows // bands > 8 * tile.rows:
        bands += 1
    band = -(-rows // (bands * tile.rows)) * tile.rows
    bands = -(-rows // band)
    items = others * bands
    chunks = chunks_for(result.size * depth // 32, items, most=min(8 * threads, 64))
    copies = builder.temporary((parts, *result.shape), dtype) if parts > 1 else result
    panels, sums = (
        builder.temporary((chunks, height + target.lanes, tile.columns), dtype) for height in (_LAYER, band)
    )
    sizes = {"rows": rows, "columns": columns, "depth": depth, "band": band, "parts": parts}
    sizes |= {"axis1": groups, "axis2": bands, "axis3": blocks, "image_group": cells.strides[0]}
    sizes |= {"panel_size": panels.size // chunks, "sums_size": sums.size // chunks, "result_size": result.size}
    for name, (_, lines, run) in (("right", right.shape), ("result", result.shape)):
        sizes |= {f"{name}_run": run, f"{name}_jump": lines * run}
    arrays = {"image": cells, "right": right, "result": copies, "panels": panels, "sums": sums}
    arrays["row_offsets"] = offsets(builder, cells.shape[1:4], cells.strides[1:4])
    arrays["depth_offsets"] = offsets(builder, cells.shape[4:], cells.strides[4:])
    builder.launch(_describe(target, dtype, tile, arithmetic), items, chunks, **arrays, **sizes)
    if parts > 1:
        fold_copies(builder, copies, result)
