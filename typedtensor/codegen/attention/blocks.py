"""The products and copies that the tiled kernels are made of."""

from collections.abc import Callable
from typing import NamedTuple

from typedtensor.codegen.attention.heads import Grid
from typedtensor.codegen.kernels.tiles import Tile, transposed
from typedtensor.codegen.loops import Loops, index
from typedtensor.codegen.targets import Target
from typedtensor.expr.nodes import Expr, Term, as_expr, build
from typedtensor.shapes.dtypes import ElementType

_MOST_ROWS = 8  # Each takes an address register.


def tile_for(target: Target, dtype: ElementType, columns: int) -> Tile:
    """The widest tile of at most `columns` whose sums fill no more than three quarters of the registers."""
    room = target.registers // target.registers_for(dtype.itemsize)
    vectors = max(1, min(room // 8, columns // target.lanes))
    return Tile(min(3 * room // 4 // vectors, _MOST_ROWS), vectors * target.lanes)


class Product(NamedTuple):
    """a @ b. `a` is read an element at a time, wherever it lies, and `b` is scratch with rows of whole tiles."""

    a: Grid
    b: Grid
    rows: Expr
    depth: Expr
    columns: Term


def multiply(
    loops: Loops, tile: Tile, product: Product, c: Grid, keep: Callable[[Expr, Expr], Expr] | None, is_padded: bool
) -> None:
    """c = a @ b, plus `keep` of each old vector of c and its column. Unless c `is_padded`, its rows end exactly."""
    a, b, rows, depth, columns = product
    dtype = c.array.dtype
    with loops.range(0, columns, tile.columns) as left, loops.range(0, rows, tile.rows) as top:
        # A short tile repeats its last row, which then gets the same result several times.
        covered = [loops.value((top + at).minimum(rows - 1)) for at in range(tile.rows)]
        vectors = [left + at for at in range(0, tile.columns, loops.target.lanes)]
        cells = [(c.at(row) + at, at, None if is_padded else columns - at) for row in covered for at in vectors]
        totals = [
            loops.declare(as_expr(0, dtype) if keep is None else keep(loops.load_run(c.array, cell, count), column))
            for cell, column, count in cells
        ]
        with loops.range(0, depth) as step:
            lines = [loops.load_run(b.array, b.at(step) + at) for at in vectors]
            sums = iter(totals)
            for row in covered:
                factor = loops.load(a.array, a.at(row, step)).astype(dtype)
                for line, total in zip(lines, sums, strict=False):
                    loops.assign(total, build("multiply_add", factor, line, total))
        for total, (cell, _, count) in zip(totals, cells, strict=True):
            loops.store_run(c.array, cell, total, count)


def transpose(
    loops: Loops,
    source: Grid,
    sizes: tuple[Expr, Expr],
    padded_rows: Term,
    dtype: ElementType,
    put: Callable[[Expr, Expr, Expr], None],
) -> None:
    """Call `put(column, first row, vector)` for each piece of each column of a matrix with dense rows.

    The last row stands for those up to `padded_rows`, and the last column is put several times.
    """
    (rows, columns), lanes = sizes, loops.target.lanes
    with loops.range(0, padded_rows, lanes) as top, loops.range(0, columns, lanes) as left:
        starts = [source.at((top + at).minimum(rows - 1)) + left for at in range(lanes)]
        square = transposed([loops.load_run(source.array, start, columns - left).astype(dtype) for start in starts])
        for at in reversed(range(lanes)):  # So that the last column's true value is put after the zeros beyond it.
            put((left + at).minimum(columns - 1), top, square[at])


def scratch(loops: Loops, name: str, dtype: ElementType, line: Term) -> Grid:
    """This chunk's matrix in the argument `name`."""
    return Grid(loops.array(name, dtype), loops.value(loops.chunk * loops.size(f"{name}_size")), index(line), index(1))
