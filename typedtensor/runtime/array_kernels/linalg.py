"""Linear algebra on stacks of real or complex matrices. A matrix that cannot be factorised raises `LinAlgError`.

NumPy and CuPy take a whole stack in one call. On the CPU, large real matrices go one by one to `lapack`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from typedtensor.runtime.array_kernels import lapack
from typedtensor.runtime.devices import Array

LARGE = 48  # From this many rows and columns, a matrix takes far longer than a turn of a Python loop.


def raising(xp: Any) -> AbstractContextManager[object]:
    """Unless it is asked to, CuPy does not look at whether a factorisation failed."""
    context: AbstractContextManager[object] = (
        nullcontext() if xp is np else import_module("cupyx").errstate(linalg="raise")
    )
    return context


def _is_large(xp: Any, a: Array) -> bool:
    return xp is np and a.dtype.kind == "f" and a.size > 0 and min(a.shape[-2:]) >= LARGE


def _each(function: Callable[..., Any], *stacks: Array) -> Any:
    leading = stacks[0].shape[:-2]
    if not leading:
        return function(*stacks)

    def stacked(results: Any) -> Array:
        return np.stack(results).reshape(*leading, *results[0].shape)

    found = [function(*[x[place] for x in stacks]) for place in np.ndindex(leading)]
    return tuple(map(stacked, zip(*found, strict=True))) if isinstance(found[0], tuple) else stacked(found)


def _diagonal(a: Array) -> Array:
    return a.diagonal(0, -2, -1)


def _conjugate(a: Array) -> Array:
    return a.conj() if a.dtype.kind == "c" else a


def _require(truths: Array) -> None:
    if not truths.all():
        raise LinAlgError


def cholesky(xp: Any, a: Array) -> Array:
    factor = _each(lapack.cholesky, a) if _is_large(xp, a) else xp.linalg.cholesky(a)
    _require(xp.isfinite(_diagonal(factor)))  # Not every LAPACK notices a NaN.
    return factor


def solve_triangular(xp: Any, a: Array, b: Array, lower: bool) -> Array:
    _require(_diagonal(a) != 0)
    if not b.size:
        return b.copy()
    if xp is not np:
        return import_module("cupyx.scipy.linalg").solve_triangular(a, b, lower=lower)
    if a.shape[-1] * b.shape[-1] * a.shape[-1] >= LARGE**2:
        return _each(lambda a, b: lapack.solve_triangular(a, b, lower), a, b)
    # Elimination leaves an upper triangle as it is, and a lower one is an upper one backwards.
    order = slice(None, None, -1 if lower else 1)
    return np.linalg.solve(np.triu(a[..., order, order]), b[..., order, :])[..., order, :].copy()


def lu(xp: Any, a: Array) -> Any:
    """For real matrices on the CPU. Only `solve` and `slogdet` can read its results."""
    return _each(lapack.lu, a) if a.size else (a.copy(), np.empty(a.shape[:-1], "int32"))


def solve(xp: Any, a: Array, b: Array, *factors: Array, transposed: bool) -> Array:
    if not b.size:
        return b.copy()
    if not factors:
        return xp.linalg.solve(_conjugate(a).swapaxes(-1, -2) if transposed else a, b)
    _require(_diagonal(factors[0]) != 0)
    return _each(partial(lapack.lu_solve, transposed=transposed), *factors, b)


def slogdet(xp: Any, a: Array, *factors: Array) -> Any:
    if not factors:
        return tuple(xp.linalg.slogdet(a))
    diagonal, swaps = _diagonal(factors[0]), factors[1] != np.arange(a.shape[-1])
    sign = np.where(swaps, -np.sign(diagonal), np.sign(diagonal)).prod(-1)
    return sign, np.log(np.abs(diagonal)).sum(-1, "float64").astype(a.dtype)


def det(xp: Any, a: Array) -> Array:
    return xp.linalg.det(a)


def cofactors(xp: Any, a: Array) -> Array:
    """The gradient of the determinant, which a singular matrix has too."""
    try:
        return _conjugate(det(xp, a)[..., None, None] * xp.linalg.inv(a).swapaxes(-1, -2))
    except LinAlgError:
        u, s, vh = svd(xp, a)
    others = xp.where(xp.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return _conjugate(det(xp, u) * det(xp, vh))[..., None, None] * xp.matmul(u * others[..., None, :], vh)


def eigh(xp: Any, a: Array) -> Any:
    if not xp.isfinite(a).all():  # It is quicker to look at all of it first.
        _require(xp.isfinite(xp.tril(a)))
    return _each(lapack.eigh, a) if _is_large(xp, a) else tuple(xp.linalg.eigh(a))


def qr(xp: Any, a: Array) -> Any:
    _require(xp.isfinite(a))
    return _each(lapack.qr, a) if _is_large(xp, a) else tuple(xp.linalg.qr(a))


def svd(xp: Any, a: Array) -> Any:
    _require(xp.isfinite(a))
    return _each(lapack.svd, a) if _is_large(xp, a) else tuple(xp.linalg.svd(a, full_matrices=False))
