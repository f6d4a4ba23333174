"""Products and copies of blocks that are in the cache, which larger kernels are made of."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.shuffles import transposed
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.factors import strided
from typedtensor.codegen.kernels.packing import copy_words
from typedtensor.codegen.kernels.tiles import PAIRS, PLAIN, Arithmetic, Grid, Tile, multiply_add, tile_product
from typedtensor.codegen.program.steps import StepList, chunks_for
from typedtensor.expr.nodes import Expr, ExprLike, as_expr
from typedtensor.shapes.dtypes import ElementType, bool_, f32

_BAND = 256  # Rows or columns that make an item of a transposition.


class Product(NamedTuple):
    """a @ b. `a` is read an element at a time, wherever it lies, and `b` is scratch with rows of whole tiles."""

    a: Grid
    b: Grid
    rows: Expr
    depth: Expr
    columns: ExprLike
    arithmetic: Arithmetic = PLAIN


def room_for_pairs(steps: StepList, chunks: int, *products: tuple[int, int, int]) -> dict[str, Any]:
    """The arguments of a kernel that multiplies in `PAIRS`, for products of these rows, depths and padded columns."""
    lanes = steps.target.lanes
    vectors = max((depth // 2 + lanes) * (rows + columns + 2 * lanes) // lanes for rows, depth, columns in products)
    return {"pairs": steps.temporary((chunks, vectors, lanes), f32), "pairs_size": vectors * lanes}


def _in_pairs(loops: Loops, tile: Tile, product: Product) -> Product:
    """The product of copies that are rounded. One stride of `a` must be the constant 1."""
    a, b, rows, depth, columns, _ = product
    room, words = scratch(loops, "pairs", f32, 0), loops.value(PAIRS.words(depth))
    padded = unsigned_divide(index(columns) + tile.columns - 1, tile.columns) * tile.columns
    b = copy_words(loops, PAIRS, strided(loops, b), depth, loops.value(padded), room)
    a = copy_words(loops, PAIRS, strided(loops, a.transposed()), depth, rows, b.starting_at(words)).transposed()
    return Product(a, b, rows, words, columns, PAIRS)


def multiply(
    loops: Loops, tile: Tile, product: Product, c: Grid, keep: Callable[[Expr, Expr], Expr] | None, is_padded: bool
) -> None:
    """c = a @ b, plus `keep` of each old vector of c and its column. Unless c `is_padded`, its rows end exactly."""
    a, b, rows, words, columns, arithmetic = _in_pairs(loops, tile, product) if product.arithmetic is PAIRS else product
    with loops.range(0, columns, tile.columns) as left, loops.range(0, rows, tile.rows) as top:
        # A short tile repeats its last row, and stores it once.
        covered = [a.starting_at((top + at).minimum(rows - 1)) for at in range(tile.rows)]
        vectors = [left + at for at in range(0, tile.columns, loops.target.lanes)]
        for at, totals in enumerate(
            tile_product(loops, covered, b.starting_at(0, left), words, len(vectors), arithmetic)
        ):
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
