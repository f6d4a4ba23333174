"""Linear algebra on the last two axes, over any leading ones. A matrix that cannot be factorised raises.

LAPACK and CuPy do the arithmetic, and narrow floats are computed in `f32`. The error is NumPy's `LinAlgError`.
For a complex matrix, read Hermitian for symmetric; eigenvalues, singular values and a determinant's size are real.

>>> try:
...     tt.linalg.inv(tt.ones((2, 2)))
... except np.linalg.LinAlgError as error:
...     print(error)
inv: the matrix is singular
"""

from collections.abc import Callable
from math import prod
from typing import Any, Literal

from typedtensor.core.dispatch import apply, apply_several, run_rule
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops.makers import eye
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.primitives import linalg
from typedtensor.primitives.base import NoParams, Primitive
from typedtensor.runtime.array_kernels.linalg import LARGE
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Floating
from typedtensor.shapes.varying import at_present, bare

__all__ = ["cholesky", "det", "eigh", "inv", "qr", "slogdet", "solve", "solve_triangular", "svd"]


def _plain(x: AnyTensor) -> AnyTensor:
    """In its working dtype, and without names."""
    return widen(x)._named(x._spec.bare.shape)


def _factorised(primitive: Primitive[NoParams], a: AnyTensor) -> Any:
    specs = run_rule(f"linalg.{primitive.name}", a)
    if not isinstance(specs, tuple):
        return apply(primitive, _plain(a)).astype(a.dtype)._named(specs.shape)
    wide = _plain(a)
    results = apply_several(primitive, wide, *(_lu(wide) if primitive is linalg.SLOGDET else ()))
    return tuple(x.astype(spec.dtype)._named(spec.shape) for x, spec in zip(results, specs, strict=True))


def _lu(a: AnyTensor) -> tuple[AnyTensor, ...]:
    """Factors for the backward pass to use again, if the matrix is large enough for that to pay."""
    pays = a.device == "cpu" and issubclass(a._spec.dtype, Floating) and at_present(a.shape[-1]) >= LARGE
    return apply_several(linalg.LU, a.detach()) if pays else ()


def _stacked(x: AnyTensor, leading: Dims) -> AnyTensor:
    return x if x.shape[:-2] == leading else x.broadcast_to((*leading, *x.shape[-2:]))


def _solved(solver: Callable[[AnyTensor, AnyTensor], AnyTensor], a: AnyTensor, b: AnyTensor, shape: Dims) -> AnyTensor:
    """`solver` takes stacks of one length. One matrix is factorised once, with all its right-hand sides in a row."""
    matrices, sides = _plain(a), _plain(b).unsqueeze(1) if b.ndim == 1 else _plain(b)
    leading, (rows, columns) = tuple(map(bare, shape[: -min(b.ndim, 2)])), sides.shape[-2:]
    if leading and all(size == 1 for size in matrices.shape[:-2]):
        side_by_side = sides.reshape((prod(leading), rows, columns)).transpose(0, 1).flatten(1)
        x = solver(matrices.reshape((rows, rows)), side_by_side).reshape((rows, prod(leading), columns)).transpose(0, 1)
    else:
        x = solver(_stacked(matrices, leading), _stacked(sides, leading))
    return x.astype(a.dtype).reshape(shape)


def _general(op: str) -> Callable[[AnyTensor, AnyTensor], AnyTensor]:
    return lambda a, b: apply(linalg.SOLVE, a, b, *_lu(a), params=(op, False))


def solve(a: Tensor[Any, E], b: Tensor[Any, E]) -> Tensor[Any, E]:
    """The x for which `a @ x` is `b`. As in NumPy, `b` is one vector (N) or matrices (..., N, K), and stacks broadcast.

    >>> tt.linalg.solve(tt.tensor([[2.0, 0.0], [1.0, 1.0]]), tt.tensor([4.0, 5.0])).tolist()
    [2.0, 3.0]
    """
    return _solved(_general("solve"), a, b, run_rule("linalg.solve", a, b).shape)


def solve_triangular(a: Tensor[Any, E], b: Tensor[Any, E], *, lower: bool) -> Tensor[Any, E]:
    """`solve`, for the lower or the upper triangle of `a`. The other is never read.

    >>> tt.linalg.solve_triangular(tt.tensor([[2.0, 9.0], [1.0, 1.0]]), tt.tensor([4.0, 5.0]), lower=True).tolist()
    [2.0, 3.0]
    """
    shape = run_rule("linalg.solve_triangular", a, b, lower).shape
    return _solved(lambda a, b: apply(linalg.SOLVE_TRIANGULAR, a, b, params=(bool(lower),)), a, b, shape)


def inv(a: Tensor[S, E]) -> Tensor[S, E]:
    """The inverse. To multiply by it, `solve` is quicker and more accurate.

    >>> tt.linalg.inv(tt.tensor([[2.0, 0.0], [0.0, 4.0]])).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    shape = run_rule("linalg.inv", a).shape
    return _solved(_general("inv"), a, eye(bare(shape[-1]), a.dtype, a.device), shape)


def cholesky(a: Tensor[S, E]) -> Tensor[S, E]:
    """The lower triangular L for which `L @ L.mT` is the symmetric `a`, of which only the lower triangle is read.

    >>> tt.linalg.cholesky(tt.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    factor: Tensor[S, E] = _factorised(linalg.CHOLESKY, a)
    return factor


def det(a: Tensor[Any, E]) -> Tensor[Any, E]:
    """The determinant. Its gradient is right at a singular matrix too.

    >>> round(tt.linalg.det(tt.tensor([[1.0, 2.0], [3.0, 4.0]])).item(), 4)
    -2.0
    """
    determinant: Tensor[Any, E] = _factorised(linalg.DET, a)
    return determinant


def slogdet(a: Tensor[Any, E]) -> tuple[Tensor[Any, E], Tensor[Any, E]]:
    """The determinant's sign and the logarithm of its size, which does not overflow. If it is 0, they are 0 and -inf.

    >>> sign, log_size = tt.linalg.slogdet(-tt.eye(3))
    >>> sign.item(), log_size.item()
    (-1.0, 0.0)
    """
    sign, log_size = _factorised(linalg.SLOGDET, a)
    return sign, log_size


def eigh(a: Tensor[S, E]) -> tuple[Tensor[Any, E], Tensor[S, E]]:
    """The eigenvalues of a symmetric matrix, ascending, and its eigenvectors as columns. It reads the lower triangle.

    >>> values, vectors = tt.linalg.eigh(tt.tensor([[2.0, 1.0], [1.0, 2.0]]))
    >>> values.tolist()
    [1.0, 3.0]
    """
    values, vectors = _factorised(linalg.EIGH, a)
    return values, vectors


def qr(a: Tensor[Any, E]) -> tuple[Tensor[Any, E], Tensor[Any, E]]:
    """(M, N) -> Q of (M, K) with orthonormal columns, and an upper triangular R of (K, N). K is the less of M and N.

    >>> [factor.shape for factor in tt.linalg.qr(tt.ones((5, 3)))]
    [(5, 3), (3, 3)]
    """
    q, r = _factorised(linalg.QR, a)
    return q, r


def svd(
    a: Tensor[Any, E], full_matrices: Literal[False] = False
) -> tuple[Tensor[Any, E], Tensor[Any, E], Tensor[Any, E]]:
    """(M, N) -> U of (M, K), the singular values (K), descending, and Vh of (K, N). It is always the reduced form.

    >>> u, s, vh = tt.linalg.svd(tt.tensor([[0.0, 3.0, 0.0], [-4.0, 0.0, 0.0]]))
    >>> s.tolist(), vh.shape
    ([4.0, 3.0], (2, 3))
    """
    if full_matrices:
        raise ValueError("svd: only the reduced form is offered, so full_matrices must be False")
    u, s, vh = _factorised(linalg.SVD, a)
    return u, s, vh
