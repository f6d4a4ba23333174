"""Matrix products on the CPU, cut into single-threaded ones that are spread over our own threads."""

from functools import cache
from math import prod

from typedtensor.codegen.cpu import blas
from typedtensor.codegen.kernels import tiles
from typedtensor.codegen.loops import CPU_TARGET, Kernel, Loops, Matrix, index, quotient
from typedtensor.codegen.memory import View, merge_axes
from typedtensor.codegen.program import MOST_CHUNKS, Builder, chunks_for
from typedtensor.shapes.dtypes import ElementType

# Every chunk copies the other operand afresh, which it must be tall enough to pay for.
_TALL, _TALL_WITH_TILES = 512, 128


@cache
def _describe(dtype: ElementType, transposed: tuple[bool, ...], tile: tiles.Tile | None) -> Kernel:
    """An item is a row of the stack's products, end to end, or else `grain` columns of the only product."""
    loops = Loops("product", CPU_TARGET)
    size, length = loops.size, loops.size("length")
    start, stop = loops.first_item * size("grain"), (loops.last_item * size("grain")).minimum(size("total"))
    with loops.range(quotient(start, length), quotient(stop + length - 1, length)) as member:
        first = (start - member * length).maximum(0)
        count = (stop - member * length).minimum(length) - first
        outer = quotient(member, size("inner_stack"))
        steps = {"outer": outer, "inner": member - outer * size("inner_stack"), "item": first}
        offsets = [loops.value(index(sum(at * size(f"{x}_{axis}") for axis, at in steps.items()))) for x in "abc"]
        a, b, c = (
            Matrix(loops.array(name, dtype), offset, size(f"{name}_line"), flag)
            for name, offset, flag in zip("abc", offsets, transposed, strict=True)
        )
        rows, columns = size("by_rows").where(count, size("rows")), size("by_rows").where(size("columns"), count)
        with loops.when(count > 0):
            tiles.multiply(loops, tile, (rows, columns, size("depth")), a, b, c)
    return loops.finish()


def _for_blas(matrix: View) -> tuple[int, bool] | None:
    """The line stride, and whether the lines are columns, if BLAS can read the matrix where it lies."""
    (rows, columns), (down, along) = matrix.shape[-2:], matrix.strides[-2:]
    if not matrix.buffer.by_value and max(down, along) < 2**31:
        if (along == 1 or columns == 1) and (down >= columns or rows == 1):
            return max(down, columns), False
        if (down == 1 or rows == 1) and (along >= rows or columns == 1):
            return max(along, rows), True
    return None


def matrix_product(builder: Builder, a: View, b: View, output: View) -> None:
    c = output
    tall_a, tall_c = (x.reshaped((prod(x.shape[:-1]), x.shape[-1])) for x in (a, c))
    if len(b.shape) == 2 and tall_a is not None and tall_c is not None:
        a, c = tall_a, tall_c
    stack, (rows, columns), depth = c.shape[:-2], c.shape[-2:], a.shape[-1]

    def stack_axes() -> list[tuple[int, tuple[int, ...]]]:
        return merge_axes(stack, [x.broadcast((*stack, *x.shape[-2:])).strides[:-2] for x in (a, b, c)])

    a, b = (x if _for_blas(x) and len(stack_axes()) <= 2 else builder.dense(x) for x in (a, b))
    (_, outer), (inner_stack, inner) = [(1, (0, 0, 0)), (1, (0, 0, 0)), *stack_axes()][-2:]
    threads = blas.threads()
    work = c.size * depth // 32
    by_rows = bool(stack) or rows >= min(columns, 128 * threads) or chunks_for(work, threads) == 1
    along = (a.strides[-2], 0, c.strides[-2]) if by_rows else (0, b.strides[-1], c.strides[-1])
    length = rows if by_rows else columns
    arguments = {"rows": rows, "columns": columns, "depth": depth, "length": length, "inner_stack": inner_stack}
    lines, transposed = zip(*[_for_blas(matrix) or (0, False) for matrix in (a, b, c)], strict=True)
    for at, name in enumerate("abc"):
        arguments |= {f"{name}_outer": outer[at], f"{name}_inner": inner[at], f"{name}_item": along[at]}
        arguments[f"{name}_line"] = lines[at]
    tile, total = tiles.best(c.dtype, rows, columns, depth), prod(stack) * length
    grain = 1 if by_rows or tile is None else tile.columns
    items = -(-total // grain)
    wanted = threads * max(1, total // ((_TALL_WITH_TILES if tile else _TALL) * threads)) if threads > 1 or tile else 1
    chunks = chunks_for(work, min(items, total // 8), min(wanted, MOST_CHUNKS))
    kernel = _describe(c.dtype, transposed, tile)
    arguments |= {"by_rows": by_rows, "grain": grain, "total": total, "blas": blas.gemm(c.dtype)}
    launch = builder.launch(kernel, items, chunks, a=a, b=b, c=c, panels=tiles.panels(builder, chunks), **arguments)
    launch.by_rows, launch.has_long_chunks = output if by_rows else None, True
