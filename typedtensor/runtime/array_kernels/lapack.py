"""LAPACK on one large matrix at a time, through SciPy, which unlike NumPy keeps `f32` and adds no copies.

LAPACK reads by columns, so to it a matrix that is stored by rows is its own transpose. Each function asks for the
transposed problem rather than move the elements.
"""

from functools import cache
from importlib import import_module
from typing import Any

from numpy.linalg import LinAlgError

from typedtensor import forking
from typedtensor.runtime import pool
from typedtensor.runtime.devices import Array


@cache
def _scipy() -> Any:
    with forking.NO_FORK:
        return import_module("scipy.linalg")


def _routine(library: Any, name: str, model: Array) -> Any:
    return getattr(library, {"f": "s", "d": "d", "F": "c", "D": "z"}[model.dtype.char] + name)


def _scratch(x: Array) -> Array:
    """A copy to work in, stored in the same order."""
    by_columns = abs(x.strides[0]) < abs(x.strides[1])
    copy = pool.empty(x.shape[::-1], x.dtype).T if by_columns else pool.empty(x.shape, x.dtype)
    copy[...] = x
    return copy


def _by_columns(x: Array) -> tuple[Array, bool]:
    """The matrix that LAPACK sees in this memory, and whether that is the transpose."""
    return (x, False) if x.flags.f_contiguous else (x.T, True)


def cholesky(a: Array) -> Array:
    work, flipped = _by_columns(_scratch(a))
    factor, fault = _routine(_scipy().lapack, "potrf", a)(work, lower=not flipped, clean=True, overwrite_a=True)
    if fault:
        raise LinAlgError
    return factor.T if flipped else factor


def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    (triangle, flipped), (work, from_right) = _by_columns(a), _by_columns(_scratch(b))
    solved = _routine(_scipy().blas, "trsm", a)(
        1, triangle, work, side=from_right, lower=lower != flipped, trans_a=flipped != from_right, overwrite_b=True
    )
    return solved.T if from_right else solved


def lu(a: Array) -> tuple[Array, Array]:
    """The factors of the transpose, which lie by columns, and their pivots."""
    work = pool.empty(a.shape, a.dtype)
    work[...] = a
    factors, pivots, _ = _routine(_scipy().lapack, "getrf", a)(work.T, overwrite_a=True)
    return factors.T, pivots


def lu_solve(factors: Array, pivots: Array, b: Array, transposed: bool) -> Array:
    # SciPy changes the pivots while it works.
    return _routine(_scipy().lapack, "getrs", b)(factors.T, pivots.copy(), b, trans=int(not transposed))[0]


def eigh(a: Array) -> tuple[Array, Array]:
    work, flipped = _by_columns(_scratch(a))
    values, vectors = _scipy().eigh(work, lower=not flipped, overwrite_a=True, check_finite=False, driver="evd")
    return values, vectors


def qr(a: Array) -> tuple[Array, Array]:
    q, r = _scipy().qr(a, mode="economic", check_finite=False)
    return q, r


def svd(a: Array) -> tuple[Array, Array, Array]:
    u, s, vh = _scipy().svd(a, full_matrices=False, check_finite=False)
    return u, s, vh
