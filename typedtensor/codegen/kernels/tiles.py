"""The innermost loop of every product on the CPU: its arithmetic, the tile that it keeps in registers, and its sum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from typedtensor.codegen.ir.loops import Loops
from typedtensor.codegen.ir.targets import Target
from typedtensor.expr.nodes import Expr, ExprLike, as_expr, build
from typedtensor.runtime.precision import CHOSEN
from typedtensor.shapes.dtypes import ElementType, bf16, f32

MOST_ROWS = 8  # Each takes an address register.
_FEWEST_ROWS = 6  # That pay for loading several vectors of the other factor.
# By a tile's vectors: the time of one multiplication and addition in `f32`, as a share of BLAS's.
_COSTS = {4: 0.82, 3: 0.85, 2: 0.88, 1: 0.95}


def multiply_add(a: Expr, b: Expr, total: Expr) -> Expr:
    return build("multiply_add", a, b, total)


class Arithmetic(NamedTuple):
    """How a *word* of each factor is multiplied and added to a total. A word holds `terms` of the depth."""

    terms: int
    step: Callable[[Expr, Expr, Expr], Expr]

    def words(self, depth: Expr) -> Expr:
        return depth if self.terms == 1 else (depth + 1)._call("shift_right", 1)


PLAIN = Arithmetic(1, multiply_add)
# It rounds twice, as NumPy must.
UNFUSED = Arithmetic(1, lambda a, b, total: total + a * b)
# Two `bf16` in the bits of one `f32`, so that all which only moves words serves both.
PAIRS = Arithmetic(2, lambda a, b, total: build("dot_pairs", a, b, total))


def arithmetic_for(target: Target, *dtypes: ElementType) -> Arithmetic:
    """`PAIRS` where the processor has them, if they are exact for these factors or the user lets us round."""
    may_round = CHOSEN.precision == "bf16" and f32 in dtypes
    return PAIRS if target.pair_dot and (may_round or set(dtypes) == {bf16}) else PLAIN


class Tile(NamedTuple):
    """The part of a product that stays in registers."""

    rows: int
    columns: int

    def cost(self, target: Target, rows: int | None, columns: int) -> float:
        """The time that tiles take to cover a result, or one row of a tall one, with their padding."""
        area = (1 if rows is None else rows + -rows % self.rows) * (columns + -columns % self.columns)
        return _COSTS[self.columns // target.lanes] * area


def choose_tile(
    target: Target,
    dtype: ElementType,
    columns: int | None = None,
    rows: int | None = None,
    *,
    height: int | None = None,
    widths: Sequence[int] = (4, 2, 1),
    copies: int = 1,
    spare: int = 0,
) -> Tile:
    """The tile that covers a result soonest, or with no `columns` the widest. `widths` count vectors, from the most.

    Its sums, of which it holds `copies`, take three quarters of the registers at most, and a row of the other factor
    and `spare` vectors fit beside them. It is as tall as that allows, unless a product of few rows gives its `height`.
    """
    vectors = target.registers // target.registers_for(dtype.itemsize)
    room = 3 * vectors // 4 // copies

    def fits(width: int) -> bool:
        needed = height or _FEWEST_ROWS
        return needed * width <= room and (needed * copies + 1) * width + spare <= vectors

    fitting = list(filter(fits, widths)) or [1]
    tiles = [Tile(height or min(room // width, MOST_ROWS), width * target.lanes) for width in fitting]
    return tiles[0] if columns is None else min(tiles, key=lambda tile: tile.cost(target, rows, columns))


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


def tile_product(
    loops: Loops, rows: list[Grid], b: Grid, words: Expr, vectors: int, arithmetic: Arithmetic = PLAIN
) -> list[list[Expr]]:
    """For the first row of each of `rows`, the first few vectors of its product with `b`, summed in registers."""
    dtype, lanes = b.array.dtype, loops.target.lanes
    rows, b = [row._replace(start=loops.value(row.start)) for row in rows], b._replace(start=loops.value(b.start))
    totals = [[loops.declare(as_expr(0, dtype)) for _ in range(vectors)] for _ in rows]
    with loops.range(0, words) as word:
        lines = [loops.load_run(b.array, b.at(word) + at * lanes) for at in range(vectors)]
        for row, row_totals in zip(rows, totals, strict=True):
            factor = loops.load(row.array, row.at(0, word)).astype(dtype)
            for line, total in zip(lines, row_totals, strict=True):
                loops.assign(total, arithmetic.step(factor, line, total))
    return totals
