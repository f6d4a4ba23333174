"""A product's factors, and the formulas that decode them: a float is widened, and a code's level is scaled."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.loops import Kernel, Loops, index
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.indexing.gathering import outside
from typedtensor.codegen.kernels.tiles import Grid
from typedtensor.codegen.program.steps import chunks_for
from typedtensor.expr.nodes import Expr, ExprLike
from typedtensor.runtime.quantized import BLOCK, GROUP, PANEL, Quantized
from typedtensor.shapes.dtypes import ElementType, f32, i32, i64


class Source(NamedTuple):
    """A factor in a kernel. A cell is given by its *term* of the sum and its place *across* the sum.

    `read(term, across, count)` decodes a vector of neighbouring cells, with zeros after the first `count`.
    """

    read: Callable[[Expr, Expr, Expr | None], Expr]
    runs_in_depth: bool  # Whether a vector's cells are terms of one sum.
    prefetch: Callable[[Expr, Expr, int], None] = lambda term, across, vectors: None

    def starting_at(self, top: ExprLike, left: ExprLike = 0) -> "Source":
        return Source(
            lambda term, across, count: self.read(term + top, across + left, count),
            self.runs_in_depth,
            lambda term, across, vectors: self.prefetch(term + top, across + left, vectors),
        )


def strided(loops: Loops, cells: Grid, prefetches: bool = True) -> Source:
    """A matrix of floats with a row for each term. One of its strides is the constant 1."""
    array, lanes = cells.array, loops.target.lanes

    def read(term: Expr, across: Expr, count: Expr | None) -> Expr:
        return loops.load_run(array, cells.at(term, across), count).astype(array.dtype.working)

    def prefetch(term: Expr, across: Expr, vectors: int) -> None:
        loops.prefetch(array, cells.at(term, across), index(vectors * lanes), vectors * prefetches)

    return Source(read, cells.along is not index(1), prefetch)


class Codes(NamedTuple):
    """A quantised matrix in a kernel."""

    words: Expr
    groups: Expr
    bits: int

    @staticmethod
    def given(loops: Loops, name: str, bits: int) -> "Codes":
        return Codes(loops.array(name, i32), loops.size("groups"), bits)

    @property
    def layout(self) -> Quantized:
        """What does not depend on the matrix's shape."""
        return Quantized(self.bits, 0, 0)

    def group_at(self, panel: Expr, group: ExprLike) -> Expr:
        """The offset of a group's line of scales."""
        return (1 + (panel * self.groups + group) * self.layout.lines) * PANEL

    def scale_in(self, word: Expr, block: ExprLike) -> Expr:
        return (word._call("shift_right", (index(block) * 16).astype(i32)) * (1 << 16))._reinterpreted(f32)

    def value(self, load: Callable[[Expr], Expr], row: Expr, column: Expr) -> Expr:
        """An element, where `load` gives the word at an offset."""
        panel, group, place = _over(row, PANEL), _over(column, GROUP), column & GROUP - 1
        start, shift = self.group_at(panel, group) + (row & PANEL - 1), (place & 3) * 8
        if self.bits == 4:
            shift += place & 4
        word = load(start + (1 + _over(place, 32 // self.bits)) * PANEL)
        code = word._call("shift_right", shift.astype(i32)) & (1 << self.bits) - 1
        return self.layout.level(code).astype(f32) * self.scale_in(load(start), _over(place, BLOCK))

    def source(self, loops: Loops, is_transposed: bool) -> Source:
        """It, or its transpose, as a right factor. A vector is one column of a panel, and must start at its top."""

        def read(term: Expr, across: Expr, count: Expr | None) -> Expr:
            cell = (across, term) if is_transposed else (term, across)
            return self.value(lambda offset: loops.load_run(self.words, offset, count), *cell)

        return Source(read, not is_transposed)


def _over(number: Expr, power_of_two: int) -> Expr:
    return number._call("shift_right", power_of_two.bit_length() - 1)


class QuantizedView(NamedTuple):
    """A quantised matrix, or its transpose, as a product's right factor. `data` is dense."""

    data: View
    layout: Quantized
    is_transposed: bool

    @property
    def shape(self) -> tuple[int, int]:
        _, rows, columns = self.layout
        return (columns, rows) if self.is_transposed else (rows, columns)

    @property
    def size(self) -> int:
        return self.layout.rows * self.layout.columns

    @property
    def dtype(self) -> ElementType:
        return f32


@cache
def _describe_decoding(target: Target, bits: int, index_dtype: ElementType | None) -> Kernel:
    """An item is a row: one that an index names, or else the next."""
    loops = Loops("decode", target)
    size, codes = loops.size, Codes.given(loops, "data", bits)
    with loops.items() as item:
        row = item + size("top")
        if index_dtype is not None:
            row = loops.load(loops.array("index", index_dtype), item).astype(i64)
            loops.fail_if(is_bad := loops.value(outside(row, 0, size("rows"))))
            row = is_bad.where(0, row)
        row = loops.value(row)
        with loops.lanes(0, size("width")) as lane:
            value = codes.value(lambda offset: loops.load(codes.words, offset), row, size("left") + lane)
            loops.store(loops.array("output", f32), item * size("width") + lane, value)
    return loops.finish()


def decode(
    builder: Builder, data: View, layout: Quantized, output: View, corner: tuple[int, int], rows: View | None = None
) -> None:
    """Fill a dense matrix with the elements from `corner` on, or with the `rows` that an index names."""
    count, width = output.shape
    kernel = _describe_decoding(builder.target, layout.bits, None if rows is None else rows.dtype)
    sizes = {"top": corner[0], "left": corner[1], "width": width, "rows": layout.rows, "groups": layout.groups}
    views = {"data": builder.dense(data), "output": output, "index": rows and builder.dense(rows)}
    builder.launch(kernel, count, chunks_for(4 * output.size, count), **views, **sizes)


def column_blocks(depth: int, columns: int, elements: int) -> list[slice]:
    """Spans of a stored matrix's columns, so that about so many of its `elements` are decoded at a time."""
    width = max(elements // max(depth, 1) // GROUP, 1) * GROUP
    return [slice(start, min(start + width, columns)) for start in range(0, columns, width)]
