"""How the operands of a product lie in memory, as a BLAS needs to know it."""

from math import prod

from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.shapes.dims import Dims


def as_one_matrix(a: View, b: View, c: View) -> tuple[View, View, View]:
    """A stack times one matrix is one tall product, if the stack's rows are evenly spaced."""
    tall_a, tall_c = (x.reshaped((prod(x.shape[:-1]), x.shape[-1])) for x in (a, c))
    return (tall_a, b, tall_c) if len(b.shape) == 2 and tall_a is not None and tall_c is not None else (a, b, c)


def lines_of(matrix: View) -> tuple[int, bool] | None:
    """The line stride, and whether the lines are columns, if a BLAS can read the matrix where it lies."""
    (rows, columns), (down, along) = matrix.shape[-2:], matrix.strides[-2:]
    if not matrix.buffer.by_value and max(down, along) < 2**31:
        if (along == 1 or columns == 1) and (down >= columns or rows == 1):
            return max(down, columns), False
        if (down == 1 or rows == 1) and (along >= rows or columns == 1):
            return max(along, rows), True
    return None


def stack_axes(a: View, b: View, c: View) -> list[tuple[int, Dims]]:
    """The fewest axes that walk the three stacks together: each one's size, and its stride in each."""
    stack = c.shape[:-2]
    return merge_axes(stack, [x.broadcast((*stack, *x.shape[-2:])).strides[:-2] for x in (a, b, c)])
