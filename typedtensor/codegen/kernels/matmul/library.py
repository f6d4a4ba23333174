"""Matrix products on a GPU: operands are put in a form that cuBLAS reads, with no copy if they are in one."""

from math import prod

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.matrices import as_one_matrix, lines_of, stack_axes
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.kernels.factors import QuantizedView, column_blocks, decode
from typedtensor.codegen.program.steps import ProductStep
from typedtensor.expr.nodes import variable
from typedtensor.runtime.precision import CHOSEN
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Floating

_LIMIT = 2**31  # cuBLAS takes sizes as 32-bit integers.
_WIDE_AT_ONCE = 1 << 24  # Elements of a matrix that is stored narrow.


def library_product(builder: Builder, a: View, b: View | QuantizedView, output: View) -> None:
    """output = a @ b. If the factors are narrow floats, the output may be `f32`."""
    if not a.size or not b.size:
        builder.fill(output, 0)
    elif isinstance(b, View) and b.dtype is a.dtype:
        _of_one_dtype(builder, a, b, output)
    else:
        for columns in column_blocks(b.shape[0], b.shape[1], _WIDE_AT_ONCE):
            part = output.sliced([*[slice(None)] * (len(output.shape) - 1), columns])
            _of_one_dtype(builder, a, _decoded(builder, b, columns.start, part.shape[-1]), part)


def _decoded(builder: Builder, b: View | QuantizedView, left: int, width: int) -> View:
    if isinstance(b, View):
        return builder.widened(b.sliced([slice(None), slice(left, left + width)]))
    order = -1 if b.is_transposed else 1
    wide = builder.temporary((b.shape[0], width)[::order], b.dtype)
    decode(builder, b.data, b.layout, wide, (left, 0) if b.is_transposed else (0, left))
    return wide.transposed() if b.is_transposed else wide


def _of_one_dtype(builder: Builder, a: View, b: View, output: View) -> None:
    stack = output.shape[:-2]
    if not issubclass(a.dtype, Floating) or max(prod(stack), *a.shape[-2:], *b.shape[-2:]) >= _LIMIT:
        _as_a_sum(builder, a, b, output)
        return
    a, b, c = as_one_matrix(a, b, output) if prod(output.shape[:-1]) < _LIMIT else (a, b, output)
    stack = c.shape[:-2]
    a, b = (_as_stack(x, stack) or _copied(builder, x, stack) for x in (a, b))
    direct = _as_stack(c, stack)
    if direct is not None and not (lines_of(direct) or (0, True))[1]:
        builder.add(ProductStep(a, b, direct, CHOSEN.precision))
        return
    result = builder.temporary(c.shape, c.dtype)
    builder.add(ProductStep(a, b, result.reshape((prod(stack), *c.shape[-2:])), CHOSEN.precision))
    builder.copy(result, c)


def _as_stack(x: View, stack: Dims) -> View | None:
    """`x` as (stack, rows, columns), if its matrices are evenly spaced and each has dense lines."""
    whole = x.broadcast((*stack, *x.shape[-2:]))
    axes = stack_axes(whole, whole, whole)
    spacing = axes[0][1][0] if axes else 0
    if len(axes) > 1 or spacing < 0 or not lines_of(x):
        return None
    return x.laid((prod(stack), *x.shape[-2:]), (spacing, *x.strides[-2:]))


def _copied(builder: Builder, x: View, stack: Dims) -> View:
    """A copy that cuBLAS can read. A transposed matrix stays so, and the copy both reads and writes in order."""
    if x.strides[-2] == 1 != x.strides[-1]:
        return _copied(builder, x.transposed(), stack).transposed()
    is_shared = prod(x.shape[:-2]) == 1
    copy = builder.temporary(x.shape if is_shared else (*stack, *x.shape[-2:]), x.dtype)
    builder.copy(x, copy)
    return copy.reshape((1 if is_shared else prod(stack), *x.shape[-2:])).broadcast((prod(stack), *x.shape[-2:]))


def _as_a_sum(builder: Builder, a: View, b: View, output: View) -> None:
    """cuBLAS has no exact product of integers. A sum over (rows, depth, columns) wraps as NumPy does."""

    def with_axis(x: View, before_last: int) -> View:
        key: list[slice | None] = [slice(None)] * len(x.shape)
        key.insert(len(key) - before_last, None)
        return x.sliced(key)

    left, right = (variable(at, a.dtype).astype(a.dtype.working) for at in range(2))
    domain = (*output.shape[:-1], a.shape[-1], output.shape[-1])
    builder.fuse(domain, [with_axis(a, 0), with_axis(b, 2)], [(left * right, with_axis(output, 1), "add")])
