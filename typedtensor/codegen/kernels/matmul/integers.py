"""The product with a quantised matrix's transpose, in whole numbers, on a processor that multiplies bytes.

Each block of a row of `a` is rounded to bytes with a scale of its own. A block's sum is then exact, and is scaled once.
The matrix is stored as panels, so it is read where it lies.
"""

from itertools import product
from typing import Any

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Loops, Matrix, index, unsigned_divide
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.blocks import Watch
from typedtensor.codegen.kernels.factors import Codes
from typedtensor.codegen.kernels.tiles import Tile, choose_tile, multiply_add
from typedtensor.expr.nodes import Expr, as_expr, build
from typedtensor.runtime.quantized import BLOCK, GROUP, PANEL, Quantized
from typedtensor.shapes.dtypes import f32, i8, i32

BAND = 192  # Rows of `a` that are rounded at a time. Every tile's rows divide it.
_HEIGHTS = (1, 2, 3, 4, 6)
# The words of one row's group: its bytes, then each block's scale, then what each block's sum starts from.
_SCALES, _STARTS, _RECORD = 16, 18, 20
_LARGEST_BYTE = 127
_SMALLEST_SCALED = 1e-36  # The scale of less would have no inverse.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # Added to a small number, it leaves that in its last bits, rounded.
_AHEAD = 16  # Lines of a panel that are asked for early, when one tile has all the rows.
_NEXT_LINES = 4  # Of the next panel, that are asked for in each group, when several tiles do.


def tile_for(target: Target, rows: int) -> Tile:
    """Each sum is held twice, as the block's whole number and as the total so far."""
    tallest = choose_tile(target, f32, widths=(2, 1), copies=2).rows
    height = min(next((x for x in _HEIGHTS if x >= rows), tallest), tallest)
    return choose_tile(target, f32, height=height, widths=(4, 3, 2, 1), copies=2)


def prepare(builder: Builder, tile: Tile, layout: Quantized, rows: int, chunks: int) -> dict[str, Any]:
    """The arguments of a kernel that calls `multiply`."""
    words = (min(rows + -rows % tile.rows, BAND) * layout.groups * _RECORD) + PANEL - 1 & -PANEL
    rounded = builder.temporary((chunks, words), i32)
    return {"rounded": rounded, "rounded_bytes": rounded, "rounded_size": words}


def _bias(target: Target) -> int:
    """What the bytes that are multiplied exceed the matrix's levels by."""
    return 128 if target.byte_dot is not None and target.byte_dot.takes_unsigned else 0


def _round_group(loops: Loops, a: Expr, start: Expr, count: Expr | None, record: Expr) -> None:
    words, lanes = loops.array("rounded", i32), loops.target.lanes
    for block, first in enumerate(range(0, GROUP, BLOCK)):
        places = range(first, first + BLOCK, lanes)
        values = [loops.load_run(a, start + at, None if count is None else count - at) for at in places]
        # As whole numbers, sizes order as they do as floats, and NaN is the largest.
        sizes = [x._reinterpreted(i32) & 0x7FFFFFFF for x in values]
        while sizes[1:]:
            sizes = [x.maximum(y) for x, y in zip(sizes[0::2], sizes[1::2], strict=True)]
        largest = loops.across("maximum", loops.value(sizes[0]))._reinterpreted(f32)
        inverse = (largest < _SMALLEST_SCALED).where(0, _LARGEST_BYTE / largest)
        wholes = [multiply_add(x, inverse, as_expr(_ROUNDER, f32))._reinterpreted(i32) - _ROUNDER_BITS for x in values]
        for at, whole in zip(places, wholes, strict=True):
            loops.store_run(loops.array("rounded_bytes", i8), 4 * record + at, whole.astype(i8))
        loops.store(words, record + _SCALES + block, (largest * (1 / _LARGEST_BYTE))._reinterpreted(i32))
        if bias := _bias(loops.target):
            total = loops.across("add", loops.value(sum(wholes[1:], wholes[0])))
            loops.store(words, record + _STARTS + block, total * -bias)


def _round_rows(loops: Loops, tile: Tile, codes: Codes, a: Matrix, rows: Expr, depth: Expr, place: Expr) -> None:
    """Fill the records of some rows, by tile, group and row. A short tile repeats its last row."""
    whole = loops.value(unsigned_divide(depth, GROUP))
    with loops.range(0, rows, tile.rows) as first, loops.range(0, tile.rows) as row:
        start = loops.value(a.offset + (first + row).minimum(rows - 1) * a.line)
        record = loops.value(place + (first * codes.groups + row) * _RECORD)
        for low, high, is_whole in ((index(0), whole, True), (whole, codes.groups, False)):
            with loops.range(low, high) as group:
                count, own = None if is_whole else depth - group * GROUP, record + group * (tile.rows * _RECORD)
                _round_group(loops, a.array, start + group * GROUP, count, loops.value(own))


def _bytes_in(target: Target, layout: Quantized, word: Expr) -> list[Expr]:
    """A word of codes as words of bytes, for each four columns that it holds."""
    if layout.bits == 8:
        return [word if _bias(target) else word ^ -0x7F7F7F80]
    table = " ".join(str(layout.level(code) + _bias(target) & 0xFF) for code in range(16))
    return [build(f"look_up {table}", half & 0x0F0F0F0F) for half in (word, word._call("shift_right", 4))]


def _add_group(
    loops: Loops, codes: Codes, totals: list[list[Expr]], record: Expr, panels: list[Expr], streams: bool
) -> None:
    """Add one group's terms. `panels` are the offsets of its scales. With `streams`, each line asks for a later one."""
    layout, rounded = codes.layout, loops.array("rounded", i32)
    lines = BLOCK * layout.bits // 32
    records = [record + row * _RECORD for row in range(len(totals))]
    for panel in panels if streams else ():
        loops.prefetch(codes.words, panel + _AHEAD * PANEL, index(1), lines=1)
    with loops.range(0, GROUP // BLOCK) as block:
        has_bias = _bias(loops.target)
        starts = [loops.load(rounded, x + _STARTS + block) if has_bias else as_expr(0, i32) for x in records]
        sums = [[loops.declare(start) for _ in panels] for start in starts]
        with loops.range(block * lines, (block + 1) * lines) as line:
            places = [panel + (1 + line) * PANEL for panel in panels]
            for place in places if streams else ():
                loops.prefetch(codes.words, place + _AHEAD * PANEL, index(1), lines=1)
            parts = [_bytes_in(loops.target, layout, loops.load_run(codes.words, place)) for place in places]
            for part, weights in enumerate(zip(*parts, strict=True)):
                for own, row_sums in zip(records, sums, strict=True):
                    factor = loops.load(rounded, own + line * len(parts[0]) + part)
                    for weight, total in zip(weights, row_sums, strict=True):
                        loops.assign(total, build("dot_bytes", factor, weight, total))
        scales = [loops.value(codes.scale_in(loops.load_run(codes.words, panel), block)) for panel in panels]
        for own, row_sums, row_totals in zip(records, sums, totals, strict=True):
            factor = loops.load(rounded, own + _SCALES + block)._reinterpreted(f32)
            for scale, whole, total in zip(scales, row_sums, row_totals, strict=True):
                loops.assign(total, multiply_add(whole.astype(f32) * scale, factor, total))


def _plain_rows(loops: Loops, codes: Codes, sizes: tuple[Expr, Expr, Expr], a: Matrix, left: Expr, c: Matrix) -> None:
    """A scale that is not finite spoils its whole row. So such a row is summed again, with nothing rounded."""
    (rows, columns, depth), b = sizes, codes.source(loops, is_transposed=True)
    with loops.range(0, rows) as row:
        watch, place = Watch(loops, f32), loops.value(c.offset + row * c.line)
        watch.see(loops.load(c.array, place))
        with loops.when(watch.saw_non_finite()), loops.range(0, columns, PANEL) as column:
            total = loops.accumulator("add", f32)
            with loops.range(0, depth) as term:
                factor = loops.load(a.array, a.offset + row * a.line + term)
                loops.assign(total, multiply_add(factor, b.read(term, left + column, None), total))
            loops.store_run(c.array, place + column, total, columns - column)


def multiply(
    loops: Loops, tile: Tile, bits: int, sizes: tuple[Expr, Expr, Expr], a: Matrix, left: Expr, c: Matrix
) -> None:
    """c = a @ b, from column `left` of b on. `sizes` are the rows, the columns and the depth.

    A tile's panels are spread evenly over the columns, so that from tile to tile each goes on reading where it stopped.
    """
    (rows, columns, depth), codes = sizes, Codes.given(loops, "b", bits)
    vectors, group_size = tile.columns // PANEL, codes.layout.lines * PANEL
    count, rounded = loops.value(unsigned_divide(columns + PANEL - 1, PANEL)), loops.chunk * loops.size("rounded_size")
    gap, panel_size = loops.value(unsigned_divide(count + vectors - 1, vectors)), codes.groups * group_size
    streams = tile.rows < tile_for(loops.target, BAND).rows
    with loops.range(0, rows, BAND) as band:
        height = loops.value((rows - band).minimum(BAND))
        own_a, own_c = (x._replace(offset=loops.value(x.offset + band * x.line)) for x in (a, c))
        _round_rows(loops, tile, codes, own_a, height, depth, rounded)
        with loops.range(0, gap) as turn, loops.range(0, height, tile.rows) as first:
            # A short tile repeats its last panel, and its last row.
            own = [loops.value((turn + at * gap).minimum(count - 1)) for at in range(vectors)]
            panels = [loops.value(codes.group_at(unsigned_divide(left, PANEL) + panel, 0)) for panel in own]
            places = [own_c.offset + (first + at).minimum(height - 1) * c.line for at in range(tile.rows)]
            for place, panel in product(places, own):
                loops.prefetch(c.array, place + panel * PANEL, index(1), lines=1)
            totals = [[loops.accumulator("add", f32) for _ in own] for _ in places]
            with loops.range(0, codes.groups) as group:
                asked = (unsigned_divide(first, tile.rows) * codes.groups + group) * (_NEXT_LINES * PANEL)
                for panel in () if streams else panels:
                    start = panel + panel_size + asked.minimum(panel_size)
                    loops.prefetch(codes.words, start, index(_NEXT_LINES * PANEL), _NEXT_LINES)
                record = loops.value(rounded + (first * codes.groups + group * tile.rows) * _RECORD)
                _add_group(loops, codes, totals, record, [loops.value(x + group * group_size) for x in panels], streams)
            for place, row_totals in zip(places, totals, strict=True):
                for panel, total in zip(own, row_totals, strict=True):
                    loops.store_run(c.array, place + panel * PANEL, total, columns - panel * PANEL)
        _plain_rows(loops, codes, (height, columns, depth), own_a, left, own_c)
