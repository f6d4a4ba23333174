"""Products with a narrow float among their factors. A CPU widens a factor a block at a time."""

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.kernels.matmul.products import matrix_product
from typedtensor.codegen.kernels.matmul.thin import thin_product

_BLOCK, _GPU_BLOCK = 1 << 20, 1 << 24  # Elements of the matrix that are wide at once.
_NARROWEST_BLOCK = 64


def column_blocks(depth: int, columns: int, is_for_a_cache: bool = True) -> list[slice]:
    width = max((_BLOCK if is_for_a_cache else _GPU_BLOCK) // max(depth, 1) // _NARROWEST_BLOCK, 1) * _NARROWEST_BLOCK
    return [slice(start, start + width) for start in range(0, columns, width)]


def wide_view(builder: Builder, view: View) -> View:
    """`view` in its working dtype. A transposed matrix is copied as it lies."""
    if not view.dtype.is_narrow:
        return view
    if len(view.shape) > 1 and view.strides[-2] == 1 != view.strides[-1]:
        return wide_view(builder, view.transposed()).transposed()
    wide = builder.temporary(view.shape, view.dtype.working)
    builder.copy(view, wide)
    return wide


def narrow_product(builder: Builder, a: View, b: View, output: View) -> None:
    """Dense `output` = a @ b, summed in the working dtype. A matrix `b` is never wide as a whole."""
    if not builder.target.is_cpu and (a.dtype is b.dtype or not a.size * b.size):  # cuBLAS takes them as they are.
        matrix_product(builder, a, b, output)
        return
    is_matrix = len(b.shape) == 2
    a, every = wide_view(builder, a), slice(None)
    with builder.accumulating(output) as sums:
        if thin_product(builder, a, b, sums):
            return
        for block in column_blocks(b.shape[0], b.shape[1], builder.target.is_cpu) if is_matrix else [every]:
            b_part, sums_part = (x.sliced([*[every] * (len(x.shape) - 1), block]) for x in (b, sums))
            matrix_product(builder, a, wide_view(builder, b_part), sums_part)
