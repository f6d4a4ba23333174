"""Our own product of modest float32 matrices, for processors with 32 registers of 16 lanes.

BLAS copies both operands and clears the result at every call, which a product the size of a layer's does not
pay back. Here only a panel of `b` is copied, `a` is read where it lies, and a tile of the result stays in registers.
"""

from typedtensor.backends.generated.cpu.features import HAS_AVX512
from typedtensor.backends.generated.loops import CPU_TARGET, Loops, Matrix, index, quotient
from typedtensor.backends.generated.memory import View
from typedtensor.backends.generated.program import Builder
from typedtensor.expr.nodes import Expr, build
from typedtensor.shapes.dtypes import ElementType, f32

_LANES = CPU_TARGET.lanes
_ROWS, _VECTORS = 8, 2  # Of a tile.
_COLUMNS = _VECTORS * _LANES
_DEPTH = 256  # Of a panel.
_LARGEST = 1 << 20  # Elements of `b`. Past this BLAS's own blocking wins.


def suit(dtype: ElementType, rows: int, columns: int, depth: int) -> bool:
    """Whether tiles would beat BLAS: not if the product is large, or if much of each tile would be padding."""
    padded = -(-rows // _ROWS) * _ROWS * -(-columns // _COLUMNS) * _COLUMNS
    fits = rows >= 2 * _ROWS and depth >= 8 and padded <= 1.25 * rows * columns and columns * depth <= _LARGEST
    return HAS_AVX512 and dtype is f32 and fits


def panels(builder: Builder, chunks: int) -> View:
    """The argument `panels` of a kernel that calls `multiply`."""
    return builder.temporary((chunks, _DEPTH, _COLUMNS), f32)


def _transposed(vectors: list[Expr]) -> list[Expr]:
    """A square's columns from its rows, by perfect shuffles."""
    half = _LANES // 2
    for _ in range(half.bit_length()):
        vectors = [build(op, vectors[at], vectors[at + half]) for at in range(half) for op in ("zip_low", "zip_high")]
    return vectors


def _pack(loops: Loops, b: Matrix, panel: Matrix, top: Expr, depth: Expr, left: Expr, columns: Expr) -> None:
    """Copy `depth` rows of `b` from (`top`, `left`) into the panel. What lies past the last column is never stored."""
    if not b.transposed:
        with loops.range(0, depth) as row:
            for vector in range(0, _COLUMNS, _LANES):
                line = loops.load_run(b.array, b.offset + (top + row) * b.line + left + vector, columns - left - vector)
                loops.store_run(panel.array, panel.offset + row * panel.line + vector, line)
        return
    with loops.range(0, _COLUMNS, _LANES) as vector, loops.range(0, depth, _LANES) as row:
        starts = [b.offset + (left + vector + at).minimum(columns - 1) * b.line + top for at in range(_LANES)]
        for at, line in enumerate(_transposed([loops.load_run(b.array, start + row, depth - row) for start in starts])):
            loops.store_run(panel.array, panel.offset + (row + at) * panel.line + vector, line)


def multiply(loops: Loops, sizes: tuple[Expr, Expr, Expr], a: Matrix, b: Matrix, c: Matrix, add: bool = False) -> None:
    """As `Loops.gemm`."""
    rows, columns, whole_depth = sizes
    down, along = (index(1), a.line) if a.transposed else (a.line, index(1))
    panel = Matrix(loops.array("panels", f32), loops.chunk * (_DEPTH * _COLUMNS), index(_COLUMNS))
    layers = quotient(whole_depth + _DEPTH - 1, _DEPTH)
    with loops.range(0, layers) as layer, loops.range(0, columns, _COLUMNS) as left:
        top = loops.value(quotient(whole_depth * layer, layers))
        depth = loops.value(quotient(whole_depth * (layer + 1), layers) - top)
        _pack(loops, b, panel, top, depth, left, columns)
        with loops.range(0, rows, _ROWS) as first:
            # A short tile repeats its last row, which then gets the same result several times.
            tile = [loops.value((first + at).minimum(rows - 1)) for at in range(_ROWS)]
            vectors = range(0, _COLUMNS, _LANES)
            cells = [(c.offset + row * c.line + left + at, columns - left - at) for row in tile for at in vectors]
            totals = [
                loops.declare(loops.load_run(c.array, cell, count if add else (layer > 0).where(count, 0)))
                for cell, count in cells
            ]
            starts = [loops.value(a.offset + row * down + top * along) for row in tile]
            with loops.range(0, depth) as step:
                lines = [loops.load_run(panel.array, panel.offset + step * panel.line + at) for at in vectors]
                factors = [loops.load(a.array, start + step * along) for start in starts]
                for total, pair in zip(totals, [(factor, line) for factor in factors for line in lines], strict=True):
                    loops.assign(total, build("multiply_add", *pair, total))
            for total, (cell, count) in zip(totals, cells, strict=True):
                loops.store_run(c.array, cell, total, count)
