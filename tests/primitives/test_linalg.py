"""What the op table does not reach in `tt.linalg`: large matrices, matrices at fault, and stacks that broadcast."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import linalg
from typedtensor.runtime.array_kernels.linalg import LARGE
from typedtensor.testing import assert_close, check_gradients

SIZES = pytest.mark.parametrize("size", [3, LARGE])


def positive_definite(*shape):
    x = np.random.default_rng(0).normal(size=(*shape, shape[-1])) / shape[-1] ** 0.5
    return x @ x.mT + np.eye(shape[-1])


def stored(array, by_columns):
    return tt.tensor(array.mT).transpose(-1, -2) if by_columns else tt.tensor(array)


@pytest.mark.parametrize("stack", [(), (2,)])
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_matrices_in_either_order(stack, by_columns, dtype):
    random, tolerance = np.random.default_rng(1), 2e-4 if dtype is np.float32 else 1e-10
    symmetric = positive_definite(*stack, LARGE).astype(dtype)
    array = (symmetric + np.triu(random.normal(size=symmetric.shape), 1) / LARGE)[..., ::-1, :].astype(dtype)
    halved = np.tril(symmetric) + np.triu(np.full_like(symmetric, np.nan), 1)
    sides = random.normal(size=(*stack, LARGE, LARGE + 1)).astype(dtype)
    a, lower, b = (stored(x, by_columns) for x in (array, halved, sides))

    def close(result, expected):
        assert result.dtype == dtype == result.numpy().dtype
        assert_close(result, expected, rtol=tolerance, atol=tolerance)

    close(linalg.solve(a, b), np.linalg.solve(array, sides))
    close(linalg.inv(a), np.linalg.inv(array))
    close(
        tt.stack(linalg.slogdet(-a[..., 1:, :].pad(-2, 0, 1, 1))),
        np.stack(np.linalg.slogdet(-np.insert(array[..., 1:, :], LARGE - 1, 1, -2))),
    )
    close(linalg.cholesky(lower), np.linalg.cholesky(symmetric))
    close(linalg.eigh(lower)[0], np.linalg.eigvalsh(symmetric))
    for side in (b, stored(sides, not by_columns)):
        close(linalg.solve_triangular(lower, side, lower=True), np.linalg.solve(np.tril(symmetric), sides))
    close(linalg.solve_triangular(lower.transpose(-1, -2), b, lower=False), np.linalg.solve(np.triu(symmetric), sides))
    (q, r), (u, s, vh) = linalg.qr(b), linalg.svd(b)
    close(q @ r.triu(), sides)
    close(u * s[..., None, :] @ vh, sides)
    for x, original in [(a, array), (lower, halved), (b, sides)]:
        assert_close(x, original, rtol=0, atol=0)


def test_gradients_through_shared_factors():
    a, b = tt.tensor(positive_definite(LARGE)) + tt.randn((LARGE, LARGE), tt.f64) / LARGE, tt.randn((LARGE, 2))
    check_gradients(lambda a, b: (linalg.solve(a, b), linalg.slogdet(a)[1]), a, b, order=2, samples=3)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (3, 3)])
@pytest.mark.parametrize(("function", "part"), [(linalg.qr, 0), (linalg.qr, 1), *[(linalg.svd, at) for at in range(3)]])
def test_the_gradient_of_one_factor_alone(shape, function, part):
    check_gradients(lambda a: function(a)[part].square(), tt.randn(shape), order=2, samples=4)


@pytest.mark.parametrize(("left", "right"), [((2, 1), (1, 4)), ((1,), (2, 4)), ((2, 4), ()), ((), (0,)), ((1, 1), ())])
def test_stacks_broadcast_as_in_numpy(left, right):
    a, b = positive_definite(*left, 3), np.random.default_rng(0).normal(size=(*right, 3, 2))
    assert_close(linalg.solve(tt.tensor(a), tt.tensor(b)), np.linalg.solve(a, b))


@SIZES
@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (linalg.cholesky, -1, "cholesky: the matrix is not positive definite"),
        (linalg.cholesky, np.nan, "cholesky: the matrix is not positive definite"),
        (linalg.inv, 0, "inv: the matrix is singular"),
        (lambda a: linalg.solve(a, a), 0, "solve: the matrix is singular"),
        (lambda a: linalg.solve_triangular(a, a, lower=True), 0, "solve_triangular: the matrix is singular"),
        *[(function, np.inf, "holds NaN or infinity") for function in (linalg.eigh, linalg.qr, linalg.svd)],
    ],
)
def test_a_matrix_that_cannot_be_factorised_raises(size, function, value, message, any_device):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        function(tt.tensor(np.diag([*[1.0] * (size - 1), value]), device=any_device))


def test_a_compiled_step_that_raises_changes_nothing():
    log, weight = tt.zeros((4,)), tt.zeros((2, 2))

    @tt.jit
    def step(a):
        log[1:2].write(a[0, :1])
        weight.write(linalg.cholesky(a * log.sum()))

    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        step(tt.ones((2, 2)))
    assert not log.any() and not weight.any()


@SIZES
def test_the_determinant_of_a_singular_matrix(size):
    a = tt.tensor(np.diag([*[1.0] * (size - 2), 2, 0])).trace()
    assert [x.item() for x in linalg.slogdet(a)] == [0, -np.inf]
    assert_close(linalg.det(a).backward()[a], np.diag([*[0.0] * (size - 1), 2]))


def test_equal_values_have_a_gradient_if_their_vectors_do_not_matter():
    a = tt.eye(3).trace()
    values, vectors = linalg.eigh(a)
    assert_close((values.sum() + 0 * vectors.sum()).backward()[a], np.eye(3))
    assert_close(linalg.svd(a)[1].sum().backward()[a], np.eye(3))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: linalg.det(tt.ones((2, 3))), r"det: the matrix must be square, got shape \(2, 3\)"),
        (lambda: linalg.solve(tt.ones((5, 3, 3)), tt.ones((5, 3))), r"of 3 rows, got \(5, 3\); for a stack of vectors"),
        (lambda: linalg.solve(tt.ones((5, 3, 3)), tt.ones((4, 3, 1))), "leading dimensions .* do not broadcast"),
    ],
)
def test_shapes_that_do_not_fit(mistake, message):
    with pytest.raises(tt.ShapeError, match=message):
        mistake()


def test_shared_factors_under_vmap_and_jit():
    a, b = positive_definite(2, LARGE), np.ones((2, LARGE))
    slopes = tt.jit(tt.vmap(tt.grad(lambda b, a: linalg.solve(a, b).sum())))(tt.tensor(b), tt.tensor(a))
    assert_close(slopes, np.linalg.solve(a.mT, b[..., None])[..., 0])
