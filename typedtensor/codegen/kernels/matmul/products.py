"""Matrix products on the CPU, cut into single-threaded ones that are spread over our own threads."""

from functools import cache
from math import prod
from typing import Any

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu import blas
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, Matrix, index, unsigned_divide
from typedtensor.codegen.ir.matrices import as_one_matrix, lines_of, stack_axes
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.kernels.blocks import Tile
from typedtensor.codegen.kernels.matmul import tiles
from typedtensor.codegen.kernels.matmul.library import library_product
from typedtensor.codegen.kernels.matmul.thin import thin_product
from typedtensor.codegen.program.steps import MOST_CHUNKS, chunks_for
from typedtensor.shapes.dtypes import ElementType

# Every chunk reads all of the other operand, or copies it, which it must be tall enough to pay for.
_TALL, _TALL_WITH_TILES = 512, 128


@cache
def _describe(
    target: Target, dtype: ElementType, transposed: tuple[bool, ...], tile: Tile | None, is_packed: bool
) -> Kernel:
    """An item is a row of the stack's products, end to end, or else `grain` columns of the only product."""
    loops = Loops("product", target)
    size, length = loops.size, loops.size("length")
    start, stop = loops.first_item * size("grain"), (loops.last_item * size("grain")).minimum(size("total"))
    with loops.range(unsigned_divide(start, length), unsigned_divide(stop + length - 1, length)) as member:
        first = (start - member * length).maximum(0)
        count = (stop - member * length).minimum(length) - first
        outer = unsigned_divide(member, size("inner_stack"))
        steps = {"outer": outer, "inner": member - outer * size("inner_stack"), "item": first}
        offsets = [loops.value(index(sum(at * size(f"{x}_{axis}") for axis, at in steps.items()))) for x in "abc"]
        a, b, c = (
            Matrix(loops.array(name, dtype), offset, size(f"{name}_line"), flag)
            for name, offset, flag in zip("abc", offsets, transposed, strict=True)
        )
        rows, columns = size("by_rows").where(count, size("rows")), size("by_rows").where(size("columns"), count)
        with loops.when(count > 0):
            if tile is None:
                loops.gemm((rows, columns, size("depth")), a, b, c)
            else:
                tiles.multiply(loops, tile, (rows, columns, size("depth")), a, None if is_packed else b, c)
    return loops.finish()


def matrix_product(builder: Builder, a: View, b: View, output: View) -> None:
    """output = a @ b, for matrices or for stacks of them that broadcast.

    On a CPU, BLAS's own threads would fight ours, and could not hand their rows to a fused kernel while in cache.
    So the product is cut into runs of rows, or of columns if it is short and wide, and each thread multiplies alone.
    """
    if not builder.target.is_cpu:
        library_product(builder, a, b, output)
        return
    if thin_product(builder, a, b, output):
        return
    a, b, c = as_one_matrix(a, b, output)
    a, b = (x if lines_of(x) and len(stack_axes(a, b, c)) <= 2 else builder.dense(x) for x in (a, b))
    (rows, columns), depth = c.shape[-2:], a.shape[-1]
    work = c.size * depth // 32
    threads = thread_count()
    by_rows = len(c.shape) > 2 or rows >= min(columns, 128 * threads) or chunks_for(work, threads) == 1
    tile = tiles.best(builder.target, c.dtype, rows, columns, depth)
    length = rows if by_rows else columns
    total = prod(c.shape[:-2]) * length
    grain = 1 if by_rows or tile is None else tile.columns
    items = -(-total // grain)
    chunks = chunks_for(work, min(items, total // 8), _chunks_wanted(total, tile))

    transposed, arguments = _layout(a, b, c, by_rows)
    arguments |= {"rows": rows, "columns": columns, "depth": depth, "length": length, "total": total}
    arguments |= {"by_rows": by_rows, "grain": grain, "blas": blas.gemm(c.dtype)}
    is_packed = tile is not None and by_rows and len(b.shape) == 2 and chunks * prod(c.shape[:-2]) > 2
    if tile is not None:
        arguments |= tiles.prepare(builder, tile, b, chunks, is_packed)
    flags = transposed[0], transposed[1] and not is_packed, transposed[2]
    kernel = _describe(builder.target, c.dtype, flags, tile, is_packed)
    launch = builder.launch(kernel, items, chunks, a=a, b=b, c=c, **arguments)
    launch.by_rows, launch.has_long_chunks = output if by_rows else None, True


def _chunks_wanted(total: int, tile: Tile | None) -> int:
    """A whole number for each thread."""
    threads = thread_count()
    if threads == 1 and tile is None:
        return 1
    return min(threads * max(1, total // ((_TALL_WITH_TILES if tile else _TALL) * threads)), MOST_CHUNKS)


def _layout(a: View, b: View, c: View, by_rows: bool) -> tuple[tuple[bool, ...], dict[str, Any]]:
    """Which of the three are transposed, and the strides that the kernel takes."""
    (_, outer), (inner_stack, inner) = [(1, (0, 0, 0)), (1, (0, 0, 0)), *stack_axes(a, b, c)][-2:]
    along = (a.strides[-2], 0, c.strides[-2]) if by_rows else (0, b.strides[-1], c.strides[-1])
    lines, transposed = zip(*[lines_of(matrix) or (0, False) for matrix in (a, b, c)], strict=True)
    strides = {"outer": outer, "inner": inner, "item": along, "line": lines}
    arguments = {f"{name}_{axis}": steps[at] for axis, steps in strides.items() for at, name in enumerate("abc")}
    return transposed, arguments | {"inner_stack": inner_stack}
