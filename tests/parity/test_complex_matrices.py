"""`tt.linalg` on complex matrices, against PyTorch: values, gradients and second derivatives."""

import numpy as np
import pytest

import typedtensor as tt

torch = pytest.importorskip("torch")


def hermitian(a):
    return a @ a.conj().mT


def eigh(linalg, a):
    values, vectors = linalg.eigh(hermitian(a))
    return values, hermitian(vectors[..., :2])  # A vector's phase is arbitrary.


def svd(linalg, a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return s, u[..., :2] @ vh[..., :2, :]


def triangular(linalg, a):
    return [linalg.solve_triangular(a, a.mT, **{"lower": True} if linalg is tt.linalg else {"upper": False})]


SQUARE = {
    "solve": lambda linalg, a: [linalg.solve(a, a.mT[..., :1])],
    "solve_triangular": triangular,
    "inv": lambda linalg, a: [linalg.inv(a)],
    "det": lambda linalg, a: [linalg.det(a)],
    "slogdet": lambda linalg, a: linalg.slogdet(a),
    "cholesky": lambda linalg, a: [linalg.cholesky(hermitian(a))],
    "eigh": eigh,
}
OBLONG = {"qr": lambda linalg, a: linalg.qr(a), "svd": svd}
CASES = [(name, (2, 3, 3)) for name in SQUARE] + [(name, shape) for name in OBLONG for shape in [(4, 3), (2, 3, 4)]]


@pytest.mark.parametrize(("name", "shape"), [*CASES, ("solve", (50, 50)), ("solve_triangular", (14, 14))])
def test_it_agrees_with_pytorch(name, shape):
    f, rng = (SQUARE | OBLONG)[name], np.random.default_rng(0)
    array = rng.normal(size=shape) + 1j * rng.normal(size=shape)

    def loss(results):
        return sum((x * (1 + 2j)).real.sin().sum() for x in results)

    ours, theirs = tt.tensor(array), torch.tensor(array, requires_grad=True)
    slope = tt.grad(lambda a: loss(f(tt.linalg, a)))
    (first,) = torch.autograd.grad(loss(f(torch.linalg, theirs)), theirs, create_graph=True)
    (second,) = torch.autograd.grad(first.imag.sum(), theirs)
    got = [*f(tt.linalg, ours), slope(ours), tt.jit(slope)(ours), tt.grad(lambda a: slope(a).imag.sum())(ours)]
    for x, y in zip(got, [*f(torch.linalg, theirs), first, first, second], strict=True):
        np.testing.assert_allclose(x.numpy(), y.detach().resolve_conj().numpy(), rtol=1e-6, atol=1e-8, strict=True)
