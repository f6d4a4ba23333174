"""Matrix products. On the CPU each is cut into single-threaded ones that are spread over our own threads."""

from functools import cache
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu import blas
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.fused.folds import fold_copies
from typedtensor.codegen.ir.loops import Kernel, Loops, Matrix, index, unsigned_divide
from typedtensor.codegen.ir.matrices import as_one_matrix, lines_of, stack_axes
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.factors import QuantizedView
from typedtensor.codegen.kernels.matmul import integers, panels
from typedtensor.codegen.kernels.matmul.library import library_product
from typedtensor.codegen.kernels.matmul.thin import thin_product
from typedtensor.codegen.kernels.packing import Storage, storage_of
from typedtensor.codegen.kernels.tiles import PLAIN, Arithmetic, Tile, arithmetic_for
from typedtensor.codegen.program.steps import MOST_CHUNKS, chunks_for
from typedtensor.expr.nodes import variable
from typedtensor.runtime.quantized import PANEL
from typedtensor.shapes.dtypes import ElementType, f32

# Every chunk reads all of the other operand, or copies it, which it must be tall enough to pay for.
_TALL, _TALL_WITH_TILES = 512, 128
_FEWEST_SHARED_ROWS, _FEWEST_ROUNDED_ROWS = 128, 48  # For each thread, below which they share out the columns.
# A deeper sum in `f32` would lose its small terms, so it is taken in parts. A thin product adds more terms in turn.
_DEEPEST, _DEEPEST_IF_THIN, _THIN, _MOST_PARTS = 1 << 21, 1 << 15, 48, 1024


class _Form(NamedTuple):
    """All of a product that is compiled in. With no tile it goes to BLAS, and with no arithmetic it is in bytes."""

    a_dtype: ElementType
    a_is_transposed: bool
    b: Storage | None  # `None` once it is packed.
    tile: Tile | None
    arithmetic: Arithmetic | None


@cache
def _describe(target: Target, form: _Form) -> Kernel:
    """An item is a row of the stack's products, end to end, or else `grain` columns of the only product."""
    loops, (dtype, is_transposed, b, tile, arithmetic) = Loops("product", target), form
    size, length = loops.size, loops.size("length")
    start, stop = loops.first_item * size("grain"), (loops.last_item * size("grain")).minimum(size("total"))
    with loops.range(unsigned_divide(start, length), unsigned_divide(stop + length - 1, length)) as member:
        first = (start - member * length).maximum(0)
        count = (stop - member * length).minimum(length) - first
        outer = unsigned_divide(member, size("inner_stack"))
        steps = {"outer": outer, "inner": member - outer * size("inner_stack"), "item": first}
        offsets = {x: loops.value(index(sum(at * size(f"{x}_{axis}") for axis, at in steps.items()))) for x in "abc"}

        def matrix(name: str, dtype: ElementType, is_transposed: bool = False) -> Matrix:
            return Matrix(loops.array(name, dtype), offsets[name], size(f"{name}_line"), is_transposed)

        a, c = matrix("a", dtype, is_transposed), matrix("c", dtype.working)
        rows, columns = size("by_rows").where(count, size("rows")), size("by_rows").where(size("columns"), count)
        sizes = loops.value(rows), loops.value(columns), size("depth")
        with loops.when(count > 0):
            if tile is not None and arithmetic is not None:
                panels.multiply(loops, arithmetic, tile, sizes, a, b and b.source(loops, offsets["b"]), c)
            elif tile is not None and b is not None and b.bits is not None:
                integers.multiply(loops, tile, b.bits, sizes, a, offsets["b"], c)
            elif b is not None:
                loops.gemm(sizes, a, matrix("b", dtype, b.is_transposed), c)
    return loops.finish()


def matrix_product(builder: Builder, a: View, b: View | QuantizedView, output: View) -> None:
    """output = a @ b, for matrices or for stacks of them that broadcast. The output's rows are dense.

    Sums are in the working dtype. A matrix `b` that is stored narrow is never wide as a whole, unless it is small.
    """
    if not builder.target.is_cpu:
        library_product(builder, a, b, output)
    elif isinstance(b, View) and a.shape[-1] == 1:
        left, right = (variable(at, x.dtype).astype(output.dtype.working) for at, x in enumerate((a, b)))
        builder.fuse(output.shape, [a, b], [(left * right, output, None)])
    elif isinstance(b, View) and len(a.shape) == len(b.shape) == 2 and b.shape[1] == 1 < a.shape[0] and output.is_dense:
        matrix_product(builder, b.transposed(), a.transposed(), output.transposed())  # As a row, it is a thin product.
    elif output.dtype.is_narrow:
        sums = builder.temporary(output.shape, f32)
        matrix_product(builder, a, b, sums)
        builder.fuse(output.shape, [sums], [(variable(0, f32), output, None)], follow=True)
    elif isinstance(b, View) and (part := _part_of_depth(a, b)):
        _in_parts(builder, a, b, output, part)
    else:
        _in_one(builder, a, b, output)


def _part_of_depth(a: View, b: View) -> int | None:
    depth, is_thin = a.shape[-1], min(a.shape[-2], b.shape[-1]) <= _THIN
    part = max(_DEEPEST_IF_THIN if is_thin else _DEEPEST, -(-depth // _MOST_PARTS))
    return part if depth > part and a.dtype.working is f32 else None


def _in_parts(builder: Builder, a: View, b: View, output: View, part: int) -> None:
    tops, every = range(0, a.shape[-1], part), slice(None)
    copies = builder.temporary((len(tops), *output.shape), f32)
    for at, top in enumerate(tops):
        terms = slice(top, top + part)
        left, right = a.sliced([*[every] * (len(a.shape) - 1), terms]), b.transposed()
        right = right.sliced([*[every] * (len(b.shape) - 1), terms]).transposed()
        _in_one(builder, left, right, copies.sliced([at, *[every] * len(output.shape)]))
    total = output if output.is_dense else builder.temporary(output.shape, f32)
    fold_copies(builder, copies, total)
    if total is not output:
        builder.copy(total, output)


def _in_one(builder: Builder, a: View, b: View | QuantizedView, output: View) -> None:
    target = builder.target
    if isinstance(b, View) and thin_product(builder, a, b, output):
        return
    # A quantised matrix has no strides. To the chunks, it is a row whose offsets are its columns.
    a, strides, c = as_one_matrix(a, b if isinstance(b, View) else b.data.laid(b.shape, (0, 1)), output)
    (rows, columns), depth = c.shape[-2:], a.shape[-1]
    arithmetic: Arithmetic | None = (rounding := arithmetic_for(target, a.dtype, b.dtype))
    is_stored = isinstance(b, QuantizedView) or (b.dtype.is_narrow and b.size > panels.LARGEST and len(b.shape) == 2)
    tile = None
    if isinstance(b, QuantizedView) and b.is_transposed and target.byte_dot is not None:
        a, tile, arithmetic = a if a.strides[-1] == 1 else builder.dense(a), integers.tile_for(target, rows), None
    elif is_stored or (c.dtype is f32 and panels.beats_blas(target, rounding, rows, columns, depth)):
        tile = panels.tile_for(target, rows, columns)
    elif isinstance(b, View):
        a, b, arithmetic = builder.widened(a), (strides := builder.widened(b)), PLAIN
    has_few_axes = len(stack_axes(a, strides, c)) <= 2
    a = a if lines_of(a) and has_few_axes else builder.dense(a)
    if isinstance(b, View):
        b = strides = b if lines_of(b) and has_few_axes else builder.dense(b)
    _launch(builder, (a, strides, c), b, output, tile, arithmetic)


def _launch(
    builder: Builder,
    views: tuple[View, View, View],
    b: View | QuantizedView,
    output: View,
    tile: Tile | None,
    arithmetic: Arithmetic | None,
) -> None:
    """BLAS's own threads would fight ours, and could not hand their rows to a fused kernel while in cache.

    So the product is cut into runs of rows, or of columns if it is short and wide, and each thread multiplies alone.
    """
    (a, _, c), threads, in_bytes = views, thread_count(), arithmetic is None
    (rows, columns), depth = c.shape[-2:], a.shape[-1]
    work = max(c.size * depth // 32, b.size * isinstance(b, QuantizedView))
    enough_rows = min(columns, (_FEWEST_ROUNDED_ROWS if in_bytes else _FEWEST_SHARED_ROWS) * threads)
    by_rows = len(c.shape) > 2 or rows >= enough_rows or chunks_for(work, threads) == 1
    length = rows if by_rows else columns
    total = prod(c.shape[:-2]) * length
    grain = 1 if by_rows or tile is None else PANEL if in_bytes else tile.columns
    items = -(-total // grain)
    is_shared = tile is not None and by_rows and len(b.shape) == 2 and not in_bytes
    can_pack = is_shared and b.size <= panels.LARGEST
    tall = _TALL if tile is None or is_shared != can_pack or (in_bytes and not by_rows) else _TALL_WITH_TILES
    tall = integers.BAND // 2 if in_bytes and by_rows else tall  # So that a chunk is one band.
    wanted = 1 if threads == 1 and tile is None else min(threads * max(1, total // (tall * threads)), MOST_CHUNKS)
    chunks = chunks_for(work, min(items, total // 8), wanted)
    is_packed = can_pack and chunks * prod(c.shape[:-2]) > 2

    storage, arguments = storage_of(b)
    arguments = _layout(*views, by_rows) | arguments | {"by_rows": by_rows, "grain": grain}
    arguments |= {"rows": rows, "columns": columns, "depth": depth, "length": length, "total": total}
    if tile is None:
        arguments["blas"] = blas.gemm(c.dtype)
    elif arithmetic is not None:
        widest = columns if by_rows else -(-items // chunks) * grain
        arguments |= panels.prepare(builder, arithmetic, tile, b, (chunks, widest), is_packed)
    elif isinstance(b, QuantizedView):
        arguments |= integers.prepare(builder, tile, b.layout, rows, chunks)
    form = _Form(a.dtype, (lines_of(a) or (0, False))[1], None if is_packed else storage, tile, arithmetic)
    launch = builder.launch(_describe(builder.target, form), items, chunks, a=a, c=c, **arguments)
    launch.by_rows = output if by_rows else None


def _layout(a: View, b: View, c: View, by_rows: bool) -> dict[str, Any]:
    """The strides that the kernel takes."""
    (_, outer), (inner_stack, inner) = [(1, (0, 0, 0)), (1, (0, 0, 0)), *stack_axes(a, b, c)][-2:]
    along = (a.strides[-2], 0, c.strides[-2]) if by_rows else (0, b.strides[-1], c.strides[-1])
    lines = [(lines_of(matrix) or (0, False))[0] for matrix in (a, b, c)]
    strides = {"outer": outer, "inner": inner, "item": along, "line": lines}
    arguments = {f"{name}_{axis}": steps[at] for axis, steps in strides.items() for at, name in enumerate("abc")}
    return arguments | {"inner_stack": inner_stack}
