"""Factorisations and solvers. Their operands are `f32`, `f64` or complex, and have the same leading dims.

Their gradients are long formulas, so they are written with the operators of the tensors that they are given.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

from numpy.linalg import LinAlgError

from typedtensor.codegen.cpu import blas
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.primitives.base import OUTPUT, ArrayFunction, Call, NoParams, Params, Primitive, RecordedCall
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.products import GEMM
from typedtensor.primitives.results import results_of
from typedtensor.primitives.sources import ARANGE, Counting
from typedtensor.primitives.views import CONCAT
from typedtensor.runtime.array_kernels import linalg
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dtypes import Complex, i32, i64
from typedtensor.shapes.registry import RULES, Rule
from typedtensor.shapes.spec import Spec

Matrices: TypeAlias = Any  # A tensor.

# Below this many operations, SciPy's threads gain little, and on a busy machine they wait for each other for long.
_WORTH_THREADS, _WORTH_TWO_THREADS = 1 << 27, 1 << 32
_SINGULAR = "is singular"
_NOT_FINITE = "holds NaN or infinity, or LAPACK did not converge on it"

# It takes a matrix, its transpose, and the positions of the rows and of the columns.
_LOWER_MIRRORED = Formula("mirror", lambda a, *_: a, lambda a, b, row, column: (row >= column).where(a, b))
# Where two values are equal, their vectors are not unique. A loss that does not mind that sends them 0.
_OVER_GAP = Formula("over_gap", lambda a, gap: a, lambda a, gap: a / ((gap == 0) & (a == 0)).where(1, gap))


def _is_complex(a: Matrices) -> bool:
    return issubclass(a._spec.dtype, Complex)


def _conjugate(a: Matrices) -> Matrices:
    return a.conj() if _is_complex(a) else a


def _adjoint(a: Matrices) -> Matrices:
    """The conjugate transpose, which the formulas write as ᵀ."""
    return _conjugate(a).transpose(-1, -2)


def _product(step: RecordedCall, a: Matrices, b: Matrices, transposed: int) -> Matrices:
    """With the adjoint of the first factor, or of the second."""
    a, b = (a, _conjugate(b)) if transposed else (_conjugate(a), b)
    return step.apply(GEMM, a, b, params=(transposed == 0, transposed == 1))


def _places(step: RecordedCall, size: int) -> tuple[Matrices, Matrices]:
    counting: Counting = size, i64, step.call.output.device
    positions: Any = step.apply(ARANGE, params=counting)
    return positions.unsqueeze(1), positions.unsqueeze(0)


def _identity(step: RecordedCall, size: int) -> Matrices:
    rows, columns = _places(step, size)
    return (rows == columns).astype(step.call.inputs[0].dtype)


def _mirrored(step: RecordedCall, a: Matrices) -> Matrices:
    """The symmetric or Hermitian matrix that has the same lower triangle, but for a real diagonal."""
    mirrored = step.apply(_LOWER_MIRRORED, a, _adjoint(a), *_places(step, a.shape[-1]))
    return (_adjoint(mirrored) + mirrored) * 0.5 if _is_complex(a) else mirrored


def _inverse_adjoint(step: RecordedCall, a: Matrices, *factors: Matrices) -> Matrices:
    identity = _identity(step, a.shape[-1]).broadcast_to(a.shape)
    return step.apply(SOLVE, a, identity, *factors, params=(f"the gradient of {step.call.primitive.name}", True))


def _alike(step: RecordedCall, values: Iterable[Matrices | None]) -> list[Matrices]:
    """In the matrix's dtype: a complex one has real eigenvalues and singular values."""
    return [None if x is None else x.astype(step.call.inputs[0].dtype) for x in values]


def _results(step: RecordedCall) -> list[Matrices]:
    return _alike(step, results_of(step.apply, step.values[OUTPUT]))


def _total(*terms: Matrices | None) -> Matrices:
    first, *others = [term for term in terms if term is not None]
    return sum(others, first)


class Routine(Primitive[Params]):
    """`fault` says what is wrong with a matrix that `function` refuses."""

    stacks = True
    checks_indices = True  # It may raise, so it is never dead code.

    def __init__(self, name: str, rule: Rule, function: Callable[..., Any], fault: str = _NOT_FINITE) -> None:
        super().__init__(name, rule)
        self.function, self.fault = function, fault

    def describe(self, call: Call[Params]) -> tuple[str, dict[str, Any]]:
        """The name to raise under, and the function's keywords."""
        return self.name, {}

    def kernel(self, call: Call[Params]) -> ArrayFunction:
        xp, (op, keywords) = call.xp, self.describe(call)
        subject = "a matrix of the stack" if len(call.inputs[0].shape) > 2 else "the matrix"

        *_, rows, columns = call.inputs[0].shape
        work = rows * columns * max(spec.shape[-1] for spec in call.inputs)
        most = _WORTH_THREADS if thread_count() > 2 else _WORTH_TWO_THREADS
        is_middling = call.output.device.has_host_memory and linalg.LARGE**2 <= work < most

        def run(*arrays: Array) -> Any:
            try:
                with blas.single_threaded if is_middling else linalg.raising(xp):
                    return self.function(xp, *arrays, **keywords)
            except LinAlgError:
                raise LinAlgError(f"{op}: {subject} {self.fault}") from None

        return run

    def needs(self, call: Call[Params], position: int) -> Collection[int]:
        return (OUTPUT,)


class Solve(Routine[tuple[str, bool]]):
    """It takes a, b and perhaps the results of `LU`, which both passes then share.

    Its parameters are the name to raise under, and whether a's adjoint takes its place.
    """

    def describe(self, call: Call[tuple[str, bool]]) -> tuple[str, dict[str, Any]]:
        return call.params[0], {"transposed": call.params[1]}

    def needs(self, call: Call[tuple[str, bool]], position: int) -> Collection[int]:
        return (0, *range(2, len(call.inputs)), *([] if position else [OUTPUT]))

    def shared_gradient(self, step: RecordedCall[tuple[str, bool]], g: Matrices) -> Matrices:
        (a, _, *factors, _), (op, transposed) = step.values, step.call.params
        return step.apply(self, a, g, *factors, params=(op, not transposed))

    def gradient(self, step: RecordedCall[tuple[str, bool]], position: int, g: Matrices) -> Matrices:
        if position:
            return g
        x = step.values[OUTPUT]
        return _product(step, x, -g, 1) if step.call.params[1] else _product(step, -g, x, 1)


class SolveTriangular(Routine[tuple[bool]]):
    """Its parameter is whether the triangle is the lower one."""

    def describe(self, call: Call[tuple[bool]]) -> tuple[str, dict[str, Any]]:
        return self.name, {"lower": call.params[0]}

    def needs(self, call: Call[tuple[bool]], position: int) -> Collection[int]:
        return (0,) if position else (0, OUTPUT)

    def shared_gradient(self, step: RecordedCall[tuple[bool]], g: Matrices) -> Matrices:
        return step.apply(self, _adjoint(step.values[0]), g, params=(not step.call.params[0],))

    def gradient(self, step: RecordedCall[tuple[bool]], position: int, g: Matrices) -> Matrices:
        if position:
            return g
        whole = _product(step, -g, step.values[OUTPUT], 1)
        return whole.tril() if step.call.params[0] else whole.triu()


class Cholesky(Routine[NoParams]):
    def gradient(self, step: RecordedCall[NoParams], position: int, g: Matrices) -> Matrices:
        """L⁻ᵀ S L⁻¹, where S is half of Lᵀ g with its lower triangle mirrored."""
        factor = step.values[OUTPUT]
        middle = _mirrored(step, _product(step, factor, g, 0)) * 0.5
        for _ in range(2):
            middle = _adjoint(step.apply(SOLVE_TRIANGULAR, _adjoint(factor), middle, params=(False,)))
        return middle


class LogDeterminant(Routine[NoParams]):
    """It takes the matrix and perhaps the results of `LU`."""

    def needs(self, call: Call[NoParams], position: int) -> Collection[int]:
        return (*range(len(call.inputs)), OUTPUT)

    def gradient(self, step: RecordedCall[NoParams], position: int, g: Any) -> Matrices:
        to_sign, weight = _alike(step, g)
        if to_sign is not None and _is_complex(to_sign):  # A complex sign turns smoothly.
            turn = _results(step)[0].conj() * to_sign
            weight = _total(weight, (turn - turn.conj()) * 0.5)
        return None if weight is None else weight[..., None, None] * _inverse_adjoint(step, *step.values[:-1])


class Determinant(Routine[NoParams]):
    def needs(self, call: Call[NoParams], position: int) -> Collection[int]:
        return (0,)

    def gradient(self, step: RecordedCall[NoParams], position: int, g: Matrices) -> Matrices:
        return g[..., None, None] * step.apply(COFACTORS, step.values[0])


class Cofactors(Routine[NoParams]):
    def needs(self, call: Call[NoParams], position: int) -> Collection[int]:
        return (0, OUTPUT)

    def gradient(self, step: RecordedCall[NoParams], position: int, g: Matrices) -> Matrices:
        a, cofactors = step.values
        inverse = _inverse_adjoint(step, a)
        overlap = (_conjugate(g) * cofactors).sum((-2, -1), keepdims=True)
        return overlap * inverse - inverse @ _product(step, g, cofactors, 0)


def _skew(step: RecordedCall, vectors: Matrices, g: Matrices) -> Matrices:
    """How much `g` turns each pair of some orthonormal columns into one another."""
    overlaps = _product(step, vectors, g, 0)
    return overlaps - _adjoint(overlaps)


def _over_gaps(step: RecordedCall, a: Matrices, values: Matrices) -> Matrices:
    if _is_complex(a):  # Its diagonal only changes each vector's phase.
        a = a * (1 - _identity(step, a.shape[-1]))
    return step.apply(_OVER_GAP, a, values[..., None, :] - values[..., None])


def _as_diagonal(step: RecordedCall, values: Matrices | None) -> Matrices | None:
    return None if values is None else values[..., None, :] * _identity(step, values.shape[-1])


class Eigh(Routine[NoParams]):
    def gradient(self, step: RecordedCall[NoParams], position: int, g: Any) -> Matrices:
        (values, vectors), (to_values, to_vectors) = _results(step), _alike(step, g)
        if to_vectors is None:
            return _product(step, vectors * to_values[..., None, :], vectors, 1)
        turns = _over_gaps(step, _skew(step, vectors, to_vectors) * 0.5, values)
        return _product(step, vectors @ _total(turns, _as_diagonal(step, to_values)), vectors, 1)


class Qr(Routine[NoParams]):
    def gradient(self, step: RecordedCall[NoParams], position: int, g: Any) -> Matrices:
        """A wide matrix is a square one, beside more columns that are only multiplied by Qᵀ."""
        (q, r), (to_q, to_r) = _results(step), g
        size, columns = r.shape[-2:]
        beside = None
        if size < columns and to_r is not None:
            to_q = _total(to_q, q @ _product(step, r[..., size:], to_r[..., size:], 1))
            beside, to_r = q @ to_r[..., size:], to_r[..., :size]
        r = r[..., :size]
        middle = _total(
            None if to_r is None else _product(step, r, to_r, 1), None if to_q is None else -_product(step, to_q, q, 0)
        )
        square = _adjoint(
            step.apply(SOLVE_TRIANGULAR, r, _adjoint(_total(to_q, q @ _mirrored(step, middle))), params=(False,))
        )
        if beside is not None:
            return step.apply(CONCAT, square, beside, params=(-1,))
        return square.pad(-1, 0, columns - size) if size < columns else square


class Svd(Routine[NoParams]):
    def gradient(self, step: RecordedCall[NoParams], position: int, g: Any) -> Matrices:
        (u, s, vh), (to_u, to_s, to_vh) = _results(step), _alike(step, g)
        across, down = s[..., None, :], s[..., None]
        if to_u is None and to_vh is None:
            return (u * to_s[..., None, :]) @ vh
        turns = _total(
            None if to_u is None else _skew(step, u, to_u) * across,
            None if to_vh is None else _skew(step, _adjoint(vh), _adjoint(to_vh)) * down,
        )
        if _is_complex(u) and to_u is not None and to_vh is not None:  # The phase between the two vectors of a pair.
            turn = (u.conj() * to_u).sum(-2)
            to_s = _total(to_s, step.apply(_OVER_GAP, turn - turn.conj(), 2 * s))
        result = u @ _total(_over_gaps(step, turns, s * s), _as_diagonal(step, to_s)) @ vh
        # The longer side's vectors can also turn out of the space that they span.
        if to_u is not None and u.shape[-2] > s.shape[-1]:
            return result + step.apply(_OVER_GAP, to_u - u @ _product(step, u, to_u, 0), across) @ vh
        if to_vh is not None and vh.shape[-1] > s.shape[-1]:
            return result + u @ step.apply(_OVER_GAP, to_vh - _product(step, to_vh, vh, 1) @ vh, down)
        return result


LU = Routine[NoParams]("lu", lambda a: (a, Spec(a.shape[:-1], i32)), linalg.lu)
SOLVE = Solve("solve", lambda a, b, *_: b, linalg.solve, _SINGULAR)
SOLVE_TRIANGULAR = SolveTriangular("solve_triangular", lambda a, b, lower: b, linalg.solve_triangular, _SINGULAR)
CHOLESKY = Cholesky("cholesky", RULES["linalg.cholesky"], linalg.cholesky, "is not positive definite")
SLOGDET = LogDeterminant("slogdet", lambda a, *_: RULES["linalg.slogdet"](a), linalg.slogdet)
DET = Determinant("det", RULES["linalg.det"], linalg.det)
COFACTORS = Cofactors("det'", lambda a: a, linalg.cofactors)
EIGH = Eigh("eigh", RULES["linalg.eigh"], linalg.eigh)
QR = Qr("qr", RULES["linalg.qr"], linalg.qr)
SVD = Svd("svd", RULES["linalg.svd"], linalg.svd)
