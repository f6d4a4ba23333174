"""Complex gradients, and steps on them, beside PyTorch's."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close

torch = pytest.importorskip("torch")

FUNCTIONS = {
    "arithmetic": lambda t, a, b: (a * b - 2j) / (b + 3) ** 2 + a**b,
    "parts": lambda t, a, b: t.complex(a.real * b.abs(), a.angle() + b.conj().imag),
    "functions": lambda t, a, b: a.exp() * b.log() + a.sqrt().sin() + b.tanh().acosh() + a.asinh(),
    "products": lambda t, a, b: a @ b.conj() + t.einsum("ij,kj->ik", a, b),
    "spectra": lambda t, a, b: t.fft.irfft2(t.fft.rfft2(a.real) * b[:, :3], (4, 4)) * t.fft.ifft(a).abs(),
}


def drawn(seed):
    return np.random.default_rng(seed).normal(size=(4, 4, 2)) @ [1, 1j]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name):
    ours, theirs = [tt.tensor(drawn(at)).trace() for at in range(2)], [torch.tensor(drawn(at)) for at in range(2)]
    result, wanted = FUNCTIONS[name](tt, *ours), FUNCTIONS[name](torch, *[x.requires_grad_() for x in theirs])
    assert_close(result, wanted.detach().numpy())
    seed = drawn(2) if wanted.is_complex() else drawn(2).real
    gradients = result.backward(tt.tensor(seed))
    for x, slope in zip(ours, torch.autograd.grad(wanted, theirs, torch.tensor(seed)), strict=True):
        assert_close(gradients[x], slope.resolve_conj().numpy())


@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9}), ("RMSprop", {})])
def test_steps(name, options):
    ours, theirs = tt.nn.parameter(tt.tensor(drawn(0))), torch.tensor(drawn(0), requires_grad=True)
    our_optimizer = getattr(tt.optim, name)([ours], lr=0.01, **options)
    their_optimizer = getattr(torch.optim, name)([theirs], lr=0.01, **options)
    for _ in range(4):
        our_optimizer.step((ours @ ours - 1j).abs().sum().backward())
        their_optimizer.zero_grad()
        (theirs @ theirs - 1j).abs().sum().backward()
        their_optimizer.step()
    assert_close(ours, theirs.detach().numpy(), rtol=1e-7)
