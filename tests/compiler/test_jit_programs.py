"""Random programs give the same values and gradients, compiled and eager."""

import math
import os
from typing import TypeVar

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor.core.ops import layers

Rows, Columns = TypeVar("Rows"), TypeVar("Columns")


def index(shape, bound, device):
    """Scattered positions, made by ops so that their count and their bound may vary."""
    counts = tt.arange(math.prod(shape), device=device).reshape(shape)
    return (counts * counts * 7919 + counts * 31 + 5) // 3 % bound


def positions(x):
    return tt.Sparse(index((x.shape[0], 3), x.shape[0] + 1, x.device) - 1, x.shape[0])


def halves(x, y):
    first, second = tt.concat((x, y), 1).tanh().split(2, 1)
    return first * second


def heads(x, y):
    """Stacks of products that are permuted, merged and joined, as in attention, and also used as they are."""
    (rows, columns), mix = x.shape, (y.transpose(0, 1) @ x / x.size).tanh()
    products = [tt.stack((x, y)) @ mix, tt.stack((y, x)) @ tt.stack((mix, -mix))]
    merged = [each.transpose(0, 1).reshape((rows, 2 * columns)) for each in products]
    return tt.concat((*merged, merged[0]), 1).reshape((rows, 6, columns)).sin().sum(1) + products[1][0].tanh()


# Each takes two tensors of one shape (rows, columns) and gives a third.
STEPS = [
    lambda x, y: x * y + 0.5,
    lambda x, y: (x - y).tanh(),
    lambda x, y: x.gelu() + y.relu(),
    lambda x, y: tt.where(x > y + 0.1, x, y * 2),
    lambda x, y: x + y.mean(0),
    lambda x, y: x * y.sum(1, keepdims=True).sigmoid(),
    lambda x, y: x - y.max(1, keepdims=True) + y.mean(),
    lambda x, y: x.softmax(1) + y.log_softmax(0),
    lambda x, y: layers.layer_norm(x, y[0], y[-1], 0.1),
    lambda x, y: layers.dropout(x, 0.3) + y.detach(),
    lambda x, y: (x @ (y.transpose(0, 1) @ x) / x.size + y[0]).sigmoid(),
    lambda x, y: (x @ y[0].unsqueeze(1)).tanh() * y,
    lambda x, y: (tt.concat((x, y), 1).screlu() @ y[:1].tile(2, 1).transpose(0, 1)).tanh() + x,
    lambda x, y: x[::-1] + y.transpose(0, 1).flatten().reshape(x.shape),
    lambda x, y: x.gather(index((x.shape[0],), x.shape[0], x.device)) + y,
    lambda x, y: x.exp().select(index((x.shape[0],), x.shape[1], x.device)).log1p().unsqueeze(1) + y,
    lambda x, y: (x.tile(3, 1) + y[0].tile(3, 0)).tanh().select_bucket(index((x.shape[0],), 3, x.device), 3),
    lambda x, y: (positions(x) @ x + y[0]).screlu(),
    lambda x, y: x + layers.label_losses(y, index((x.shape[0],), x.shape[1], x.device)).unsqueeze(1),
    lambda x, y: x.astype(tt.f32).astype(x.dtype) * tt.ones_like(y) + tt.arange(x.shape[1], x.dtype, x.device),
    lambda x, y: x.cumsum(1) / x.shape[1] + y.sort(0).flip(1),
    lambda x, y: tt.concat((x[:, 1:], y[:, :1]), 1) * x.shape[0] ** -0.5,
    lambda x, y: tt.nn.attention(x, y, x, causal=True),
    lambda x, y: x.segment_sum(index(x.shape[:1], x.shape[0], x.device), x.shape[0]).tanh() + y,
    halves,
    heads,
]

programs = st.lists(
    st.tuples(st.sampled_from(range(len(STEPS))), st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=5
)


@settings(max_examples=int(os.environ.get("JIT_EXAMPLES", "12")))
@given(program=programs, shape=st.sampled_from([(5, 7), (1, 3), (4, 1), (700, 130)]))
def test_compiled_equals_eager(device, program, shape):
    check_program(device, program, shape)


shapes = st.tuples(st.integers(1, 9), st.integers(1, 20))


@settings(max_examples=int(os.environ.get("JIT_EXAMPLES", "12")))
@given(program=programs, sizes=st.lists(shapes, min_size=3, max_size=4))
def test_one_dynamic_function_equals_eager_at_every_size(device, program, sizes):
    check_program(device, program, *sizes, dynamic=True)


def check_program(device, program, *shapes, dynamic=False):
    def function(*inputs: tt.Tensor[tt.Rank2[Rows, Columns], tt.f64]):
        values = [x.trace() for x in inputs]
        for step, first, second in program:
            values.append(STEPS[step](values[-1 - first], values[-1 - second]))
        grads = (values[-1].sin().sum() + values[-2].mean()).backward()
        return [values[-1], *(grads[x] for x in inputs if x in grads)]

    compiled = tt.jit(function, dynamic=dynamic)
    for shape in shapes:
        tt.seed(0)
        inputs = [tt.randn(shape, tt.f64, device) for _ in range(3)]
        tt.seed(1)
        with tt.use_kernels("numpy"):
            expected = function(*inputs)
        tt.seed(1)
        for result, wanted in zip(compiled(*inputs), expected, strict=True):
            scale = np.abs(wanted.numpy()).max()
            np.testing.assert_allclose(result.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-6 * scale + 1e-9)


def test_products_that_are_computed_in_place_of_a_copy(device):
    check_program(device, [(STEPS.index(heads), 0, 1)], (70, 40))
