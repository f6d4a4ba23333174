"""Products and copies of blocks that are in the cache, which larger kernels are made of."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.shuffles import transposed
from typedtensor.codegen.program.steps import StepList, chunks_for
from typedtensor.expr.nodes import Expr, ExprLike, as_expr, build
from typedtensor.shapes.dtypes import ElementType, bool_

_MOST_ROWS = 8  # Each takes an address register.
_BAND = 256  # Rows or columns that make an item of a transposition.

Step: TypeAlias = Callable[[Expr, Expr, Expr], Expr]  # A total, from a factor of each matrix and the total before.


class Tile(NamedTuple):
    """The part of a product that stays in registers."""

    rows: int
    columns: int


class Grid(NamedTuple):
    """A matrix in a kernel, with any strides."""

    array: Expr
    start: Expr
    down: Expr
    along: Expr

    def at(self, row: ExprLike, column: ExprLike = 0) -> Expr:
        return self.start + self.down * row + self.along * column

    def starting_at(self, row: ExprLike, column: ExprLike = 0) -> "Grid":
        return self._replace(start=self.at(row, column))

    def transposed(self) -> "Grid":
        return self._replace(down=self.along, along=self.down)


def tile_for(target: Target, dtype: ElementType, columns: int) -> Tile:
    """The widest tile of at most `columns` whose sums fill no more than three quarters of the registers."""
    room = target.registers // target.registers_for(dtype.itemsize)
    vectors = max(1, min(room // 8, columns // target.lanes))
    return Tile(min(3 * room // 4 // vectors, _MOST_ROWS), vectors * target.lanes)


def multiply_add(a: Expr, b: Expr, total: Expr) -> Expr:
    return build("multiply_add", a, b, total)


class Product(NamedTuple):
    """a @ b. `a` is read an element at a time, wherever it lies, and `b` is scratch with rows of whole tiles."""

    a: Grid
    b: Grid
    rows: Expr
    depth: Expr
    columns: ExprLike
    step: Step = multiply_add


def tile_product(
    loops: Loops, rows: list[Grid], b: Grid, depth: Expr, vectors: int, step: Step = multiply_add
) -> list[list[Expr]]:
    """For the first row of each of `rows`, the first few vectors of its product with `b`, summed in registers."""
    dtype, lanes = b.array.dtype, loops.target.lanes
    rows, b = [row._replace(start=loops.value(row.start)) for row in rows], b._replace(start=loops.value(b.start))
    totals = [[loops.declare(as_expr(0, dtype)) for _ in range(vectors)] for _ in rows]
    with loops.range(0, depth) as term:
        lines = [loops.load_run(b.array, b.at(term) + at * lanes) for at in range(vectors)]
        for row, row_totals in zip(rows, totals, strict=True):
            factor = loops.load(row.array, row.at(0, term)).astype(dtype)
            for line, total in zip(lines, row_totals, strict=True):
                loops.assign(total, step(factor, line, total))
    return totals


def multiply(
    loops: Loops, tile: Tile, product: Product, c: Grid, keep: Callable[[Expr, Expr], Expr] | None, is_padded: bool
) -> None:
    """c = a @ b, plus `keep` of each old vector of c and its column. Unless c `is_padded`, its rows end exactly."""
    a, b, rows, depth, columns, step = product
    with loops.range(0, columns, tile.columns) as left, loops.range(0, rows, tile.rows) as top:
        # A short tile repeats its last row, and stores it once.
        covered = [a.starting_at((top + at).minimum(rows - 1)) for at in range(tile.rows)]
        vectors = [left + at for at in range(0, tile.columns, loops.target.lanes)]
        for at, totals in enumerate(tile_product(loops, covered, b.starting_at(0, left), depth, len(vectors), step)):
            with loops.when(top + at < rows):
                for column, total in zip(vectors, totals, strict=True):
                    cell, count = c.at(top + at) + column, None if is_padded else columns - column
                    new = total if keep is None else total + keep(loops.load_run(c.array, cell, count), column)
                    loops.store_run(c.array, cell, new, count)


class Watch:
    """Finds out whether any of some vectors is not finite, at one instruction each."""

    def __init__(self, loops: Loops, dtype: ElementType) -> None:
        self._loops, self._zeros = loops, loops.accumulator("add", dtype)

    def see(self, vector: Expr) -> None:
        self._loops.assign(self._zeros, multiply_add(vector, as_expr(0, vector.dtype), self._zeros))

    def saw_non_finite(self) -> Expr:
        return self._loops.across("add", self._zeros).isnan().astype(bool_)


def transpose(
    loops: Loops,
    source: Grid,
    sizes: tuple[Expr, Expr],
    padded_rows: ExprLike,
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


def scratch(loops: Loops, name: str, dtype: ElementType, line: ExprLike) -> Grid:
    """This chunk's matrix in the argument `name`."""
    return Grid(loops.array(name, dtype), loops.value(loops.chunk * loops.size(f"{name}_size")), index(line), index(1))


@cache
def _describe_transposition(target: Target, dtype: ElementType) -> Kernel:
    loops = Loops("transposition", target)
    size = loops.size
    with loops.items() as item:
        member, block = divided(item, size("blocks"))
        top, left = (loops.value(at * _BAND) for at in divided(block, size("across")))
        source, copy = (
            Grid(loops.array(name, dtype), member * size(f"{name}_member"), size(f"{name}_line"), index(1))
            for name in ("source", "copy")
        )
        rows, columns = (loops.value((size(x) - at).minimum(_BAND)) for x, at in (("rows", top), ("columns", left)))

        def put(row: Expr, column: Expr, vector: Expr) -> None:
            loops.store_run(copy.array, copy.at(left + row, top + column), vector, rows - column)

        transpose(loops, source.starting_at(top, left), (rows, columns), rows, dtype, put)
    return loops.finish()


def transposed_copy(steps: StepList, source: View, copy: View) -> None:
    """Transpose each matrix of a stack. The rows of both stacks are dense."""
    members, rows, columns = source.shape
    across = -(-columns // _BAND)
    blocks = -(-rows // _BAND) * across
    sizes = {"rows": rows, "columns": columns, "across": across, "blocks": blocks}
    for name, view in (("source", source), ("copy", copy)):
        sizes |= {f"{name}_member": view.strides[0], f"{name}_line": view.strides[1]}
    kernel, items = _describe_transposition(steps.target, source.dtype), members * blocks
    steps.launch(kernel, items, chunks_for(source.size, items), source=source, copy=copy, **sizes)
