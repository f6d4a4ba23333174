"""Our own product of modest float32 matrices.

BLAS copies both operands and clears the result at every call, which a product the size of a layer's does not
pay back. Here only a panel of `b` is copied, `a` is read where it lies, and a tile of the result stays in registers.
"""

from typing import NamedTuple

from typedtensor.codegen.loops import Loops, Matrix, index, unsigned_divide
from typedtensor.codegen.memory import View
from typedtensor.codegen.program import Builder
from typedtensor.codegen.targets import AVX512, Target
from typedtensor.expr.nodes import Expr, build
from typedtensor.shapes.dtypes import ElementType, f32

_LANES = AVX512.lanes
_DEPTH = 256  # Of a panel.
_LARGEST = 1 << 21  # Elements of `b`. Past this BLAS's own blocking wins.


class Tile(NamedTuple):
    rows: int
    columns: int


WIDE, NARROW, SLIM = Tile(6, 4 * _LANES), Tile(8, 2 * _LANES), Tile(6, _LANES)
# The time of one multiplication and addition, as a share of BLAS's.
_COSTS = {WIDE: 0.82, NARROW: 0.88, SLIM: 0.95}


def _fitting(target: Target) -> list[Tile]:
    """The tiles that a target can hold, with a row of the panel, and that fill enough registers to hide latency."""

    def registers(tile: Tile) -> int:
        return (tile.rows + 1) * tile.columns // _LANES * target.registers_for(f32.itemsize)

    return [tile for tile in _COSTS if target.registers // 2 < registers(tile) < target.registers]


def best(target: Target, dtype: ElementType, rows: int, columns: int, depth: int) -> Tile | None:
    """The tile that beats BLAS by most, counting its padding, if one does."""
    if dtype is not f32 or rows < 5 or depth < 8 or columns * depth > _LARGEST:
        return None

    def cost(tile: Tile) -> float:
        return _COSTS[tile] * (rows + -rows % tile.rows) * (columns + -columns % tile.columns)

    tile = min(_fitting(target), key=cost)
    return tile if cost(tile) < rows * columns else None


def panels(builder: Builder, chunks: int) -> View:
    """The argument `panels` of a kernel that calls `multiply`."""
    return builder.temporary((chunks, _DEPTH, WIDE.columns), f32)


def transposed(vectors: list[Expr]) -> list[Expr]:
    """A square's columns from its rows, by perfect shuffles."""
    half = _LANES // 2
    for _ in range(half.bit_length()):
        vectors = [build(op, vectors[at], vectors[at + half]) for at in range(half) for op in ("zip_low", "zip_high")]
    return vectors


def _pack(loops: Loops, b: Matrix, panel: Matrix, top: Expr, depth: Expr, left: Expr, columns: Expr) -> None:
    """Copy `depth` rows of `b` from (`top`, `left`) into the panel. What lies past the last column is never stored."""
    width = panel.line.value
    if not b.transposed:
        with loops.range(0, depth) as row:
            for at in range(0, width, _LANES):
                line = loops.load_run(b.array, b.offset + (top + row) * b.line + left + at, columns - left - at)
                loops.store_run(panel.array, panel.offset + row * width + at, line)
        return
    with loops.range(0, width, _LANES) as vector, loops.range(0, depth, _LANES) as row:
        starts = [b.offset + (left + vector + at).minimum(columns - 1) * b.line + top for at in range(_LANES)]
        for at, line in enumerate(transposed([loops.load_run(b.array, start + row, depth - row) for start in starts])):
            loops.store_run(panel.array, panel.offset + (row + at) * width + vector, line)


def multiply(
    loops: Loops, tile: Tile | None, sizes: tuple[Expr, Expr, Expr], a: Matrix, b: Matrix, c: Matrix, add: bool = False
) -> None:
    """As `Loops.gemm`, which does it if there is no tile."""
    if tile is None:
        loops.gemm(sizes, a, b, c, add)
        return
    rows, columns, whole_depth = sizes
    down, along = (index(1), a.line) if a.transposed else (a.line, index(1))
    panel = Matrix(loops.array("panels", f32), loops.chunk * (_DEPTH * WIDE.columns), index(tile.columns))
    layers = unsigned_divide(whole_depth + _DEPTH - 1, _DEPTH)
    with loops.range(0, layers) as layer, loops.range(0, columns, tile.columns) as left:
        top = loops.value(unsigned_divide(whole_depth * layer, layers))
        depth = loops.value(unsigned_divide(whole_depth * (layer + 1), layers) - top)
        _pack(loops, b, panel, top, depth, left, columns)
        with loops.range(0, rows, tile.rows) as first:
            # A short tile repeats its last row, which then gets the same result several times.
            covered = [loops.value((first + at).minimum(rows - 1)) for at in range(tile.rows)]
            vectors = range(0, tile.columns, _LANES)
            cells = [(c.offset + row * c.line + left + at, columns - left - at) for row in covered for at in vectors]
            totals = [
                loops.declare(loops.load_run(c.array, cell, count if add else (layer > 0).where(count, 0)))
                for cell, count in cells
            ]
            starts = [loops.value(a.offset + row * down + top * along) for row in covered]
            with loops.range(0, depth) as step:
                lines = [loops.load_run(panel.array, panel.offset + step * panel.line + at) for at in vectors]
                factors = [loops.load(a.array, start + step * along) for start in starts]
                for total, pair in zip(totals, [(factor, line) for factor in factors for line in lines], strict=True):
                    loops.assign(total, build("multiply_add", *pair, total))
            for total, (cell, count) in zip(totals, cells, strict=True):
                loops.store_run(c.array, cell, total, count)
