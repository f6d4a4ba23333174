"""Matrix products."""

from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims, better_known, show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def _flipped(shape: Dims, flip: bool) -> Dims:
    return (*shape[:-2], shape[-1], shape[-2]) if flip else shape


def _product(op: str, a: Spec, b: Spec, least_rank: int, transpose_a: bool, transpose_b: bool) -> Spec:
    checks.require_tensors(op, a, b)
    dtype = checks.common_dtype(op, a.dtype, b.dtype)
    checks.require_arithmetic(op, dtype)
    if min(len(a.shape), len(b.shape)) < least_rank:
        raise ShapeError(f"{op}: shapes {show(a.shape)} and {show(b.shape)} must have rank {least_rank} or more")
    left, right = _flipped(a.shape, transpose_a), _flipped(b.shape, transpose_b)
    product = f"{op}: {show(left)} @ {show(right)}"
    inner, columns = (right[0], ()) if len(right) == 1 else (right[-2], right[-1:])
    if left[-1] != inner:
        raise ShapeError(f"{product}: the inner dimensions {left[-1]} and {inner} must be the same")
    stack, other_stack = left[:-2], right[:-2]
    if stack and other_stack:
        if stack != other_stack:
            raise ShapeError(f"{product}: the leading dimensions must be the same, or absent on one side")
        stack = tuple(map(better_known, stack, other_stack))
    return Spec((*(stack or other_stack), *left[-2:-1], *columns), dtype)


@rule("Tensor.__matmul__", traits=Trait.KEEPS_ALL_BUT_LAST | Trait.TOTALS | Trait.COPIES)
def matmul(op: str, a: Spec, b: Spec) -> Spec:
    return _product(op, a, b, 1, False, False)


@rule("gemm")
def gemm(op: str, a: Spec, b: Spec, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    flags = checks.flag(op, "transpose_a", transpose_a), checks.flag(op, "transpose_b", transpose_b)
    return _product(op, a, b, 2, *flags)


@rule("outer", traits=Trait.COPIES)
def outer(op: str, a: Spec, b: Spec) -> Spec:
    checks.require_tensors(op, a, b)
    for vector in (a, b):
        checks.require_rank(op, vector, 1)
    return gemm(op, Spec((*a.shape, 1), a.dtype), Spec((1, *b.shape), b.dtype))
