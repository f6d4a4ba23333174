"""Linear algebra on the last two axes."""

from typedtensor.shapes import checks
from typedtensor.shapes.axes import named_as
from typedtensor.shapes.dims import Dims, Symbolic, better_known, is_literal, show
from typedtensor.shapes.dtypes import Complex
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.arranging import diagonal
from typedtensor.shapes.rules.complex_numbers import real_dtype
from typedtensor.shapes.rules.elementwise import broadcast
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


def _parts(op: str, a: Spec) -> tuple[Dims, int]:
    """The leading dims of some matrices, and the lesser of their two sizes."""
    checks.require_tensors(op, a)
    checks.require_inexact(op, a.dtype)
    *stack, size = diagonal(op, a).shape
    return tuple(stack), size


def _real(shape: Dims, a: Spec) -> Spec:
    """A result that is real even if the matrix is complex."""
    return Spec(shape, real_dtype(a.dtype) if checks.is_kind(a.dtype, Complex) else a.dtype)


@rule("linalg.cholesky", "linalg.inv", traits=Trait.KEEPS_AXES | Trait.COPIES)
def square(op: str, a: Spec) -> Spec:
    _parts(op, a)
    rows, columns = a.shape[-2:]
    # Rows and columns may have two names, as those of a covariance between two sets of points do.
    if named_as(rows, None) != named_as(columns, None):
        raise ShapeError(f"{op}: the matrix must be square, got shape {show(a.shape)}")
    return a


@rule("linalg.solve", traits=Trait.STRETCHES | Trait.COPIES)
def solve(op: str, a: Spec, b: Spec) -> Spec:
    checks.require_tensors(op, a, b)
    dtype = checks.common_dtype(op, a.dtype, b.dtype)
    *stack, rows, columns = square(op, a).shape
    height = b.shape[-2:][:1]
    if height != (rows,):
        is_stack_of_vectors = len(b.shape) > 1 and is_literal(b.shape[-1] - rows, 0)
        hint = "; for a stack of vectors, pass b[..., None]" if is_stack_of_vectors else ""
        raise ShapeError(f"{op}: {show(a.shape)} needs a right-hand side of {rows} rows, got {show(b.shape)}{hint}")
    size = better_known(columns, height[0])
    if len(b.shape) == 1:
        return Spec((*stack, size), dtype)
    try:
        leading = broadcast(op, (*stack, 1, 1), (*b.shape[:-2], 1, 1))[:-2]
    except ShapeError:
        raise ShapeError(
            f"{op}: the leading dimensions of {show(a.shape)} and {show(b.shape)} do not broadcast"
        ) from None
    return Spec((*leading, size, b.shape[-1]), dtype)


@rule("linalg.solve_triangular", traits=Trait.STRETCHES | Trait.COPIES)
def solve_triangular(op: str, a: Spec, b: Spec, lower: bool) -> Spec:
    if not isinstance(lower, Symbolic):  # The shape does not depend on it.
        checks.flag(op, "lower", lower)
    return solve(op, a, b)


@rule("linalg.det", traits=Trait.COPIES)
def det(op: str, a: Spec) -> Spec:
    return Spec(square(op, a).shape[:-2], a.dtype)


@rule("linalg.slogdet", traits=Trait.COPIES)
def slogdet(op: str, a: Spec) -> tuple[Spec, Spec]:
    return det(op, a), _real(det(op, a).shape, a)


@rule("linalg.eigh", traits=Trait.COPIES)
def eigh(op: str, a: Spec) -> tuple[Spec, Spec]:
    return _real(checks.replaced(square(op, a).shape, len(a.shape) - 2), a), a


@rule("linalg.svd", traits=Trait.COPIES)
def svd(op: str, a: Spec, full_matrices: object = False) -> tuple[Spec, Spec, Spec]:
    stack, size = _parts(op, a)
    rows, columns = a.shape[-2:]
    return Spec((*stack, rows, size), a.dtype), _real((*stack, size), a), Spec((*stack, size, columns), a.dtype)


@rule("linalg.qr", traits=Trait.COPIES)
def qr(op: str, a: Spec) -> tuple[Spec, Spec]:
    left, _, right = svd(op, a)
    return left, right
