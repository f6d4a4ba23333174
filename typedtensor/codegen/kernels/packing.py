"""Copying a factor into the words that a tile's loop reads. Every product on the CPU packs through this file.

A *panel* is as wide as a tile, and has a row for each word of the depth.
"""

from functools import cache
from typing import Any, NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, Matrix, divided, index
from typedtensor.codegen.ir.matrices import lines_of
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.shuffles import transposed
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.factors import Codes, QuantizedView, Source, strided
from typedtensor.codegen.kernels.tiles import Arithmetic, Grid
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, ExprLike, as_expr, build, variable
from typedtensor.shapes.dtypes import ElementType, f32

_AHEAD = 8  # How many rows early one is asked for.
_MOST_PACKERS = 16
_PIECE = 64  # Columns that a thread copies from each row, at least.


class Panels(NamedTuple):
    """Panels end to end. `height` is a whole number of vectors, since that many rows may be written."""

    array: Expr
    start: Expr
    width: int
    height: Expr

    def holding(self, column: ExprLike) -> Grid:
        """The panel that starts at a column."""
        return Grid(self.array, self.start + self.height * column, index(self.width), index(1))


def _words_in_depth(source: Source, arithmetic: Arithmetic, lanes: int, word: Expr, across: Expr, depth: Any) -> Expr:
    """A vector of one sum's words. With no `depth`, all of them exist."""
    terms = [word * arithmetic.terms + at * lanes for at in range(arithmetic.terms)]
    runs = [source.read(term, across, None if depth is None else depth - term) for term in terms]
    return build("adjacent_pairs", *runs) if runs[1:] else runs[0]


def _words_across(source: Source, arithmetic: Arithmetic, word: Expr, across: Expr, depth: Expr, count: Expr) -> Expr:
    """The same word of `count` sums."""
    first = source.read(term := word * arithmetic.terms, across, count)
    if arithmetic.terms == 1:
        return first
    return build("pair", first, source.read(term + 1, across, (term + 1 < depth).where(count, 0)))


def pack(loops: Loops, arithmetic: Arithmetic, source: Source, depth: Expr, columns: Expr, panels: Panels) -> None:
    """Copy a source's first terms and columns into panels. The last is padded with anything."""
    lanes, width, words = loops.target.lanes, panels.width, loops.value(arithmetic.words(depth))
    columns, panels = loops.value(columns), panels._replace(start=loops.value(panels.start))
    if not source.runs_in_depth:
        with loops.range(0, words) as word, loops.range(0, columns, width) as left:
            for term in range(arithmetic.terms):
                source.prefetch(word * arithmetic.terms + term + _AHEAD, left, width // lanes)
            for at in range(0, width, lanes):
                line = _words_across(source, arithmetic, word, left + at, depth, columns - left - at)
                loops.store_run(panels.array, panels.holding(left).at(word, at), line)
        return
    with loops.range(0, columns, width) as left, loops.range(0, width, lanes) as vector:
        panel = panels.holding(left).starting_at(0, vector)
        own = [loops.value((left + vector + at).minimum(columns - 1)) for at in range(lanes)]
        with loops.range(0, words, lanes) as word:
            for column in own:
                source.prefetch(word * arithmetic.terms, column + lanes, arithmetic.terms)
            square = [_words_in_depth(source, arithmetic, lanes, word, column, depth) for column in own]
            for at, line in enumerate(transposed(square)):
                loops.store_run(panel.array, panel.at(word) + at * width, line)


def copy_words(loops: Loops, arithmetic: Arithmetic, source: Source, depth: Expr, count: Expr, room: Grid) -> Grid:
    """Copy `count` sums' terms as they lie, in lines of whole vectors. The copy has a row for each word."""
    lanes, words = loops.target.lanes, loops.value(arithmetic.words(depth))
    line = loops.value((words if source.runs_in_depth else count) + lanes - 1 & -lanes)
    copy = Grid(room.array, loops.value(room.start), line, index(1))
    if not source.runs_in_depth:
        with loops.range(0, count, lanes) as left, loops.range(0, words) as word:
            vector = _words_across(source, arithmetic, word, left, depth, count - left)
            loops.store_run(copy.array, copy.at(word, left), vector)
        return copy
    whole = loops.value(depth._call("shift_right", arithmetic.terms - 1) & -lanes)
    with loops.range(0, count) as row:
        for start, stop, end in ((index(0), whole, None), (whole, words, depth)):
            with loops.range(start, stop, lanes) as word:
                vector = _words_in_depth(source, arithmetic, lanes, word, row, end)
                loops.store_run(copy.array, copy.at(row, word), vector)
    return copy.transposed()


class Storage(NamedTuple):
    """As much of a right factor as is compiled in."""

    dtype: ElementType
    is_transposed: bool
    bits: int | None = None  # If it is quantised.

    def source(self, loops: Loops, offset: Expr) -> Source:
        """The factor "b", from an offset. A quantised one's offset is its first column."""
        if self.bits is not None:
            return Codes.given(loops, "b", self.bits).source(loops, self.is_transposed).starting_at(0, offset)
        return strided(loops, grid_of(Matrix(loops.array("b", self.dtype), offset, loops.size("b_line"), self[1])))


def grid_of(matrix: Matrix) -> Grid:
    grid = Grid(matrix.array, matrix.offset, matrix.line, index(1))
    return grid.transposed() if matrix.transposed else grid


def storage_of(b: View | QuantizedView) -> tuple[Storage, dict[str, Any]]:
    """With the arguments that `Storage.source` reads. A view must have lines."""
    if isinstance(b, QuantizedView):
        return Storage(f32, b.is_transposed, b.layout.bits), {"b": b.data, "groups": b.layout.groups}
    line, is_transposed = lines_of(b) or (0, False)
    return Storage(b.dtype, is_transposed), {"b": b, "b_line": line}


@cache
def _describe_packing(target: Target, arithmetic: Arithmetic, storage: Storage, width: int) -> Kernel:
    """An item is one layer of a piece of the columns."""
    loops = Loops("pack", target)
    size, height = loops.size, loops.size("height")
    with loops.items() as item:
        piece, layer = map(loops.value, divided(item, size("layers")))
        top, left = loops.value(layer * height * arithmetic.terms), loops.value(piece * size("piece"))
        depth = loops.value((size("depth") - top).minimum(height * arithmetic.terms))
        panels = Panels(
            loops.array("panels", storage.dtype.working), (layer * size("padded") + left) * height, width, height
        )
        source = storage.source(loops, index(0)).starting_at(top, left)
        pack(loops, arithmetic, source, depth, (size("columns") - left).minimum(size("piece")), panels)
    return loops.finish()


def packed(builder: Builder, arithmetic: Arithmetic, b: View | QuantizedView, width: int, height: int) -> View:
    """A whole matrix as (layers of the depth, panels, `height`, `width`), for all threads to read."""
    b = builder.dense(b) if isinstance(b, View) and not lines_of(b) else b
    (depth, columns), (storage, arguments) = b.shape, storage_of(b)
    layers, across = -(-depth // (height * arithmetic.terms)), -(-columns // width)
    panels = builder.temporary((layers, across, height, width), b.dtype.working)
    piece = width if storage.is_transposed else -(-_PIECE // width) * width
    arguments |= {"layers": layers, "height": height, "padded": across * width, "piece": piece}
    kernel, items = _describe_packing(builder.target, arithmetic, storage, width), layers * -(-columns // piece)
    chunks = chunks_for(b.size, items, _MOST_PACKERS)
    builder.launch(kernel, items, chunks, panels=panels, depth=depth, columns=columns, **arguments)
    return panels


def paired(builder: Builder, x: View, axis: int, groups: int = 1) -> View:
    """A dense copy whose words hold neighbours along an axis. Each of its `groups` parts is paired on its own."""
    size, step = x.shape[axis] // groups, x.strides[axis]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    copy = builder.temporary((*before, groups, -(-size // 2), *after), f32)
    strides = (*x.strides[:axis], size * step, 2 * step, *x.strides[axis + 1 :])
    low, high = (variable(at, x.dtype).astype(f32) for at in range(2))
    for first, count, second in ((0, size // 2, high), (size // 2, size % 2, as_expr(0, f32))):
        shape = (*before, groups, count, *after)
        halves = [x.laid(shape, strides, (2 * first + at) * step) for at in range(1 + (second is high))]
        place = copy.laid(shape, copy.strides, first * copy.strides[axis + 1])
        builder.fuse(shape, halves, [(build("pair", low, second), place, None)])
    return copy.reshape((*before, groups * copy.shape[axis + 1], *after))
