"""`recompute` changes what is kept, and nothing else."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.extend import Op, rule
from typedtensor.testing import assert_close


class Block(nn.Module):
    def __init__(self):
        self.layer, self.norm, self.dropout = nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout()
        self.mean, self.calls = nn.buffer(tt.zeros((3,))), 0

    def __call__(self, x, penalties):
        self.calls += 1
        y = self.dropout(self.norm(self.layer(x - self.mean)))
        self.mean = 0.5 * self.mean + x.detach().mean(0)
        penalties.append(y.square().mean())
        return x + y


class Net(nn.Module):
    def __init__(self, blocks):
        self.blocks = blocks

    def __call__(self, x):
        penalties = []
        for block in self.blocks:
            x = block(x, penalties)
        return x.sin().mean() + sum(penalties)


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(tt.jit, marks=pytest.mark.slow)], ids=["eager", "jit"])
def test_training_is_the_same(wrap):
    plain, x = Net([Block(), Block()]), tt.randn((6, 3))
    saving = Net(list(map(tt.recompute, copy.deepcopy(plain.blocks))))
    for model in (plain, saving):
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        step = wrap(lambda model=model, optimizer=optimizer: optimizer.step(model(x).backward()))
        tt.seed(5)
        for _ in range(2):
            step()
    tt.tree_map(lambda a, b: assert_close(a, b, atol=1e-5), saving.state_dict(), plain.state_dict())
    assert saving.blocks[0].calls == saving.blocks[0].norm.num_batches_tracked.item() == 2


def test_a_wrapped_module_is_still_that_module():
    layer, x = nn.Linear(3, 2), tt.ones((4, 3))
    model = nn.Sequential(tt.recompute(layer).eval(), tt.vmap(nn.Tanh()))
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    assert_close(pickle.loads(pickle.dumps(model))(x), layer(x).tanh())
    grads = tt.grad(lambda model: model(x).sum())(model)
    assert_close(grads.state_dict()["0.weight"], layer(x).tanh().sum().backward()[layer.weight])


def test_eagerly_the_function_may_read_values():
    def routed(x):
        chosen = x.compress(x.sin() > 0).exp()
        return chosen.sum() * (2 if tt.rand(()) < 2 else 3) * x.max().item()

    x = tt.tensor([1.0, -1.0, 2.0])
    assert_close(tt.grad(tt.recompute(tt.recompute(routed)))(x), tt.grad(routed)(x))


def test_a_users_kernel_that_draws_runs_once():
    rule("transforms_test.noisy")(lambda op, x: x)
    random = np.random.default_rng(0)
    noisy = Op("transforms_test.noisy", lambda xp, x: x + random.random(x.shape, x.dtype), lambda g, x: (g,))
    value, slope = tt.value_and_grad(tt.recompute(lambda x: noisy(x).exp()))(tt.tensor(0.0))
    assert_close(slope, value)


def test_an_input_that_changes_before_the_backward_pass_is_refused():
    x, w = tt.ones((2,)), nn.parameter(tt.ones((2,)))
    y = tt.recompute(lambda: (x * w).sin().sum())()
    x.write(x + 1)
    with pytest.raises(RuntimeError, match="recompute"):
        y.backward()


def deep(x, wrap):
    for _ in range(8):
        x = wrap(lambda x: (x * tt.ones((24, 1, 1))).sin().cumsum(1).cos().cumsum(2).mean(0))(x)
    return x.sum()


def test_the_tape_keeps_only_inputs():
    def peak(wrap):
        x = tt.randn((16, 32))
        tracemalloc.start()
        tt.grad(deep)(x, wrap)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    with tt.use_kernels("numpy"):
        peak(tt.recompute)
        assert peak(tt.recompute) < 0.6 * peak(lambda f: f)


@pytest.mark.slow
@pytest.mark.parametrize("outside", [False, True], ids=["gradient inside", "gradient outside"])
def test_the_compiler_keeps_only_inputs(outside):
    def workspace(wrap):
        def f(x):
            return deep(x, wrap)

        with tt.profile() as report:
            (tt.grad(tt.jit(f)) if outside else tt.jit(tt.grad(f)))(tt.randn((64, 256)))
        return max(float(line.split()[-4]) for line in str(report).splitlines() if line.endswith("workspace"))

    assert workspace(tt.recompute) < 0.5 * workspace(lambda f: f)
