"""Our own product of matrices that are computed in `f32`.

BLAS copies both operands and clears the result at every call, which a product the size of a layer's does not
pay back. Here `b` is copied, a plain `a` is read where it lies, and a tile of the result stays in registers.

The copy is in panels, each as deep as one layer of the depth. A block of panels stays in the second cache while the
rows of `a` pass over it, so the result is written along its rows. Decoding and rounding happen as a factor is copied.
"""

from typing import Any

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Loops, Matrix, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import AVX512, Target
from typedtensor.codegen.kernels.factors import QuantizedView, Source, strided
from typedtensor.codegen.kernels.packing import Panels, copy_words, grid_of, pack, packed
from typedtensor.codegen.kernels.tiles import PAIRS, PLAIN, Arithmetic, Grid, Tile, choose_tile, tile_product
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dtypes import f32

_LANES = AVX512.lanes
# Words in a layer, at most. Shallower ones make a wider block, and `a` is rounded afresh for each block.
_DEPTHS = {PLAIN: 384, PAIRS: 256}
_BAND = 96  # Rows of `a` that are copied at a time, if it must be. Lanes and every tile's rows divide it.
_CALL = 50_000  # Multiplications that take as long as calling BLAS does.
_MOST_PADDING = 3  # BLAS too is far from its best on a thin result, so tiles may cover this many times its area.
LARGEST = 1 << 21  # Elements of `b`. A larger one is never copied whole: each chunk copies the block that it is at.


def tile_for(target: Target, rows: int, columns: int) -> Tile:
    """On AVX-512, a tile of one vector has too few sums to hide their latency."""
    return choose_tile(target, f32, columns, rows, widths=(4, 2))


def beats_blas(target: Target, arithmetic: Arithmetic, rows: int, columns: int, depth: int) -> bool:
    if rows < 5 or depth < 8:
        return False
    cost = tile_for(target, rows, columns).cost(target, rows, columns) / arithmetic.terms
    return cost < _MOST_PADDING * rows * columns + _CALL / depth


def prepare(
    builder: Builder, arithmetic: Arithmetic, tile: Tile, b: View | QuantizedView, cuts: tuple[int, int], packs: bool
) -> dict[str, Any]:
    """The arguments of a kernel that calls `multiply`. If this `packs` all of `b`, no chunk has to.

    `cuts` are the number of chunks, and the most columns that one has.
    """
    chunks, own = cuts[0], -(-cuts[1] // tile.columns)
    (depth, columns), width = b.shape[-2:], tile.columns
    words = -(-depth // arithmetic.terms)
    layers, across = -(-words // _DEPTHS[arithmetic]), -(-columns // width)
    height = -(-words // (layers * _LANES)) * _LANES
    most = max(1, builder.target.second_cache // 2 // (height * width * f32.itemsize))
    block = -(-own // -(-own // most)) * width
    panels = packed(builder, arithmetic, b, width, height) if packs else builder.temporary((chunks, block, height), f32)
    arrays = {"panels": panels, "bands": builder.temporary((chunks, _BAND, height), f32)}
    return arrays | {"layers": -(-words // height), "height": height, "padded": across * width, "block": block}


def _store_row(loops: Loops, totals: list[Expr], place: Matrix, count: Expr, adds: Expr) -> None:
    for at, total in zip(range(0, len(totals) * _LANES, _LANES), totals, strict=True):
        with loops.when(adds):
            loops.accumulate(total, "add", loops.load_run(place.array, place.offset + at, count - at))
        loops.store_run(place.array, place.offset + at, total, count - at)


def _band_of(loops: Loops, arithmetic: Arithmetic, a: Grid, rows: Expr, depth: Expr) -> Any:
    """A function that gives each of some rows of `a` as words, which are copied first unless `a` has them."""
    if a.along is index(1) and a.array.dtype is f32 and arithmetic is PLAIN:
        return a.starting_at
    source, height = strided(loops, a.transposed()), loops.size("height")
    strips = Panels(loops.array("bands", f32), loops.chunk * _BAND * height, _LANES, height)
    if a.along is index(1):
        return copy_words(loops, arithmetic, source, depth, rows, strips.holding(0)).transposed().starting_at
    pack(loops, arithmetic, source, depth, rows, strips)  # Its columns are far apart, and would evict each other.
    return lambda row: strips.holding(row & -_LANES).transposed().starting_at(row & _LANES - 1)


def multiply(
    loops: Loops,
    arithmetic: Arithmetic,
    tile: Tile,
    sizes: tuple[Expr, Expr, Expr],
    a: Matrix,
    b: Source | None,
    c: Matrix,
) -> None:
    """c = a @ b, where `sizes` are the rows, the columns and the depth. With no `b`, it is packed already."""
    size, (rows, columns, whole_depth), height = loops.size, sizes, loops.size("height")
    with loops.range(0, columns, size("block")) as edge, loops.range(0, size("layers")) as layer:
        top = loops.value(layer * height * arithmetic.terms)
        depth = loops.value((whole_depth - top).minimum(height * arithmetic.terms))
        words, end = loops.value(arithmetic.words(depth)), loops.value((edge + size("block")).minimum(columns))
        block = loops.value((layer * size("padded") + edge if b is None else loops.chunk * size("block")) * height)
        panels = Panels(loops.array("panels", f32), block, tile.columns, height)
        if b is not None:
            pack(loops, arithmetic, b.starting_at(top, edge), depth, end - edge, panels)
        with loops.range(0, rows, _BAND) as band:
            bottom = loops.value((band + _BAND).minimum(rows))
            row_at = _band_of(loops, arithmetic, grid_of(a).starting_at(band, top), bottom - band, depth)
            with loops.range(band, bottom, tile.rows) as first:
                # A short tile repeats its last row, and stores it once.
                covered = [loops.value((first + at).minimum(bottom - 1)) for at in range(tile.rows)]
                factors = [row._replace(start=loops.value(row.start)) for row in (row_at(x - band) for x in covered)]
                with loops.range(edge, end, tile.columns) as left:
                    places = [c._replace(offset=c.offset + row * c.line + left) for row in covered]
                    for place in places:
                        loops.prefetch(c.array, place.offset, index(tile.columns), tile.columns // _LANES)
                    panel = panels.holding(left - edge)
                    totals = tile_product(loops, factors, panel, words, tile.columns // _LANES, arithmetic)
                    for at, place in enumerate(places):
                        with loops.when(first + at < bottom):
                            _store_row(loops, totals[at], place, columns - left, layer > 0)
