"""Our own product of modest float32 matrices.

BLAS copies both operands and clears the result at every call, which a product the size of a layer's does not
pay back. Here only `b` is copied, `a` is read where it lies, and a tile of the result stays in registers.

The copy is in panels, each as wide as a tile and as deep as one layer of the depth. A block of panels stays in the
second cache while the rows of `a` pass over it, so the result is written along its rows.
"""

from functools import cache

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, Matrix, index, unsigned_divide
from typedtensor.codegen.ir.matrices import lines_of
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import AVX512, Target
from typedtensor.codegen.kernels.blocks import Grid, Tile, tile_product
from typedtensor.codegen.kernels.shuffles import transposed
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import ElementType, f32

_LANES = AVX512.lanes
_DEPTH = 384  # Of a layer, at most.
_BAND = 96  # Rows of a transposed `a` that are copied at a time. Lanes and every tile's rows divide it.
_AHEAD = 8  # How many rows early one is asked for.
_MOST_PACKERS = 16
_CALL = 50_000  # Multiplications that take as long as calling BLAS does.
_LARGEST = 1 << 21  # Elements of `b`. Past this BLAS's own blocking wins.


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
    return tile if cost(tile) < rows * columns + _CALL / depth else None


def _layer_of(loops: Loops, whole_depth: Expr, layer: Expr) -> tuple[Expr, Expr]:
    """Where a layer starts, and its depth."""
    top = loops.value(layer * loops.size("layer_depth"))
    return top, loops.value((whole_depth - top).minimum(loops.size("layer_depth")))


def _pack(loops: Loops, x: Matrix, panels: Matrix, top: Expr, depth: Expr, span: tuple[Expr, Expr]) -> None:
    """Copy `depth` rows of `x` from `top`, and a `span` of columns, into panels. The last is padded with anything."""
    width, (left, right) = panels.line.value, map(loops.value, span)
    corner = loops.value(panels.offset - left * loops.size("layer_depth"))
    if not x.transposed:
        with loops.range(0, depth) as row, loops.range(left, right, width) as edge:
            source, place = x.offset + (top + row) * x.line + edge, corner + edge * loops.size("layer_depth")
            loops.prefetch(x.array, source + _AHEAD * x.line, index(width), width // _LANES)
            for at in range(0, width, _LANES):
                line = loops.load_run(x.array, source + at, right - edge - at)
                loops.store_run(panels.array, place + row * width + at, line)
        return
    with loops.range(left, right, width) as edge, loops.range(0, width, _LANES) as vector:
        place = loops.value(corner + edge * loops.size("layer_depth") + vector)
        starts = [loops.value(x.offset + (edge + vector + at).minimum(right - 1) * x.line) for at in range(_LANES)]
        with loops.range(0, depth, _LANES) as row:
            for start in starts:
                loops.prefetch(x.array, start + (top + row + _LANES * x.line), index(1), 1)
            square = [loops.load_run(x.array, start + (top + row), depth - row) for start in starts]
            for at, line in enumerate(transposed(square)):
                loops.store_run(panels.array, place + (row + at) * width, line)


@cache
def _describe_packing(target: Target, is_transposed: bool, width: int) -> Kernel:
    """An item is one layer of a block."""
    loops = Loops("pack", target)
    size = loops.size
    b = Matrix(loops.array("b", f32), index(0), size("b_line"), is_transposed)
    with loops.items() as item:
        block = loops.value(unsigned_divide(item, size("layers")))
        layer, edge = item - block * size("layers"), block * size("piece")
        panels = Matrix(loops.array("panels", f32), (layer * size("padded") + edge) * size("layer_depth"), index(width))
        span = edge, (edge + size("piece")).minimum(size("columns"))
        _pack(loops, b, panels, *_layer_of(loops, size("depth"), layer), span)
    return loops.finish()


def prepare(builder: Builder, tile: Tile, b: View, chunks: int, packs: bool) -> dict[str, View | int]:
    """The arguments of a kernel that calls `multiply`. If this `packs` all of `b`, no chunk has to."""
    (depth, columns), width = b.shape[-2:], tile.columns
    layers, across = -(-depth // _DEPTH), -(-columns // width)
    layer_depth = -(-depth // (layers * _LANES)) * _LANES
    most = max(1, builder.target.second_cache // 2 // (layer_depth * width * f32.itemsize))
    block = -(-across // -(-across // most)) * width
    sizes = {"layers": layers, "layer_depth": layer_depth, "padded": across * width, "block": block}
    panels = builder.temporary((layers * across * width if packs else chunks * block, layer_depth), f32)
    if packs:
        line, is_transposed = lines_of(b) or (0, False)
        piece = width if is_transposed else WIDE.columns
        kernel, items = _describe_packing(builder.target, is_transposed, width), layers * -(-columns // piece)
        own = {"b": b, "b_line": line, "panels": panels, "depth": depth, "columns": columns, "piece": piece}
        builder.launch(kernel, items, chunks_for(b.size, items, _MOST_PACKERS), **own, **sizes)
    return {"panels": panels, "bands": builder.temporary((chunks, _BAND, layer_depth), f32), **sizes}


def _store_row(loops: Loops, totals: list[Expr], place: Matrix, count: Expr, adds: Expr) -> None:
    for at, total in zip(range(0, len(totals) * _LANES, _LANES), totals, strict=True):
        with loops.when(adds):
            loops.accumulate(total, "add", loops.load_run(place.array, place.offset + at, count - at))
        loops.store_run(place.array, place.offset + at, total, count - at)


def multiply(loops: Loops, tile: Tile, sizes: tuple[Expr, Expr, Expr], a: Matrix, b: Matrix | None, c: Matrix) -> None:
    """c = a @ b, where `sizes` are the rows, the columns and the depth. With no `b`, it is packed already."""
    size, (rows, columns, whole_depth), layer_depth = loops.size, sizes, loops.size("layer_depth")
    with loops.range(0, columns, size("block")) as edge, loops.range(0, size("layers")) as layer:
        top, depth = _layer_of(loops, whole_depth, layer)
        end = loops.value((edge + size("block")).minimum(columns))
        block = loops.value((layer * size("padded") + edge if b is None else loops.chunk * size("block")) * layer_depth)
        panels = Matrix(loops.array("panels", f32), block, index(tile.columns))
        if b is not None:
            _pack(loops, b, panels, top, depth, (edge, end))
        with loops.range(0, rows, _BAND) as band:
            bottom = loops.value((band + _BAND).minimum(rows))
            if a.transposed:  # Its columns are far apart, and would evict each other.
                copy = Matrix(loops.array("bands", f32), loops.chunk * _BAND * layer_depth, index(_LANES))
                _pack(loops, a._replace(transposed=False), copy, top, depth, (band, bottom))

            def row_at(row: Expr) -> Grid:
                if not a.transposed:
                    return Grid(a.array, loops.value(a.offset + row * a.line + top), a.line, index(1))
                strip, lane = (row - band) & -_LANES, (row - band) & _LANES - 1
                return Grid(copy.array, loops.value(copy.offset + strip * layer_depth + lane), index(1), copy.line)

            with loops.range(band, bottom, tile.rows) as first:
                # A short tile repeats its last row, and stores it once.
                covered = [loops.value((first + at).minimum(bottom - 1)) for at in range(tile.rows)]
                factors = list(map(row_at, covered))
                with loops.range(edge, end, tile.columns) as left:
                    places = [c._replace(offset=c.offset + row * c.line + left) for row in covered]
                    for place in places:
                        loops.prefetch(c.array, place.offset, index(tile.columns), tile.columns // _LANES)
                    panel = Grid(panels.array, panels.offset + (left - edge) * layer_depth, panels.line, index(1))
                    totals = tile_product(loops, factors, panel, depth, tile.columns // _LANES)
                    for at, place in enumerate(places):
                        with loops.when(first + at < bottom):
                            _store_row(loops, totals[at], place, columns - left, layer > 0)
