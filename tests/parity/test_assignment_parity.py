"""Random programs of assignments give PyTorch's gradients, however they are run."""

import numpy as np
import pytest
import torch

import typedtensor as tt
from typedtensor.testing import assert_close

KEYS = [1, (slice(None), 2), (slice(1, 3), slice(None, None, 2)), [0, 2], ([1, 3], [0, 0]), ..., (slice(None), [3, 1])]


def run(steps, y, v, kept=lambda x: x):
    """PyTorch refuses to overwrite what a gradient reads, so there `kept` makes a copy."""
    total = v.sum()
    for kind, key, other in steps:
        match kind:
            case 0:
                y[key] = kept(y[other]).sin().mean() * v[1]
            case 1:
                y.T[key] = v[2].exp()
            case 2:
                y[key] = 0.5
            case 3:
                y[key] += v[0]
            case 4:
                y[kept(y) > 0.3] = v[3]
            case 5:
                y.reshape(2, 8)[1][2:6] = v * total
            case _:
                total = total + (kept(y[key]) ** 2).sum()
    return total


@pytest.mark.parametrize("seed", range(40))
def test_a_program_of_assignments(seed):
    random = np.random.default_rng(seed)
    steps = [(int(random.integers(7)), *(KEYS[at] for at in random.integers(len(KEYS), size=2))) for _ in range(4)]
    arrays = random.normal(size=(4, 4)), random.normal(size=4)

    def loss(x, v, body=run):
        y = x * 2 if seed % 2 else x.detach().clone()
        return body(steps, y, v) + y.sin().sum() + x.sum()

    def gradients(function, x, v):
        grads = function(x.trace(), v.trace()).backward()
        return grads[x], grads[v]

    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = torch.autograd.grad(loss(*leaves, lambda *given: run(*given, torch.clone)), leaves)
    x, v = map(tt.tensor, arrays)
    with tt.use_kernels("numpy"):
        for found in (
            gradients(loss, x, v),
            gradients(tt.jit(loss), x, v),
            gradients(lambda x, v: loss(x, v, tt.jit(run)), x, v),
            gradients(lambda x, v: tt.vmap(loss)(x[None], v[None]).sum(), x, v),
            tt.jit(lambda x, v: gradients(loss, x, v))(x, v),
            tt.grad(lambda pair: loss(*pair))((x, v)),
        ):
            for ours, theirs in zip(found, expected, strict=True):
                assert_close(ours, theirs.numpy())
