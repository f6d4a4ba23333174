"""Closures, against the same formulas written in NumPy."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor.testing import assert_close, check_gradients

# Each op as a function of Exprs and as one of arrays. All are safe on any finite input.
UNARY = {
    "neg": (operator.neg, operator.neg),
    "abs": (lambda v: v.abs(), np.abs),
    "exp": (lambda v: v.tanh().exp(), lambda x: np.exp(np.tanh(x))),
    "log": (lambda v: (v * v + 1).log(), lambda x: np.log(x * x + 1)),
    "sqrt": (lambda v: (2 + v**2).sqrt(), lambda x: np.sqrt(2 + x**2)),
    "sin": (lambda v: v.sin(), np.sin),
    "cos": (lambda v: v.cos(), np.cos),
    "tan": (lambda v: v.sin().tan(), lambda x: np.tan(np.sin(x))),
    "sigmoid": (lambda v: v.sigmoid(), lambda x: 1 / (1 + np.exp(-x))),
    "scale": (lambda v: 0.3 - 1.7 * v, lambda x: 0.3 - 1.7 * x),
}
BINARY = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "div": (lambda a, b: a / (1 + b * b),) * 2,
    "pow": (lambda a, b: (1.5 + a.sin()) ** b.tanh(), lambda a, b: (1.5 + np.sin(a)) ** np.tanh(b)),
    "min": (lambda a, b: a.minimum(b), np.minimum),
    "max": (lambda a, b: a.maximum(b), np.maximum),
    "step": (lambda a, b: (a > 0.37) * b,) * 2,
    "where": (lambda a, b: (a <= 0.37).where(a, b), lambda a, b: np.where(a <= 0.37, a, b)),
}
TREES = st.recursive(
    st.just(()),
    lambda trees: (
        st.tuples(st.sampled_from(sorted(UNARY)), trees) | st.tuples(st.sampled_from(sorted(BINARY)), trees, trees)
    ),
    max_leaves=6,
)
POINTS = np.random.default_rng(1).uniform(-2, 2, 37)


def value_of(tree, x):
    if not tree:
        return x
    function = (UNARY | BINARY)[tree[0]][isinstance(x, np.ndarray)]
    return function(*[value_of(branch, x) for branch in tree[1:]])


def compare(tree, device, dtype=tt.f64, tolerance=1e-6):
    x = tt.tensor(POINTS, dtype, device)
    y = x.trace().unary_ew(lambda v: value_of(tree, v))
    slope = (value_of(tree, POINTS + 1e-6) - value_of(tree, POINTS - 1e-6)) / 2e-6
    assert_close(y, value_of(tree, POINTS), rtol=tolerance, atol=tolerance)
    assert_close(y.backward(tt.ones_like(y))[x], slope, rtol=tolerance, atol=tolerance)


@settings(max_examples=100)
@given(TREES)
def test_random_expressions_on_the_array_kernels(tree):
    with tt.use_kernels("numpy"):
        compare(tree, "cpu")
        check_gradients(lambda x: x.unary_ew(lambda v: value_of(tree, v)), tt.tensor(POINTS), order=2, samples=2)


@pytest.mark.parametrize("device", ["compiled", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@settings(max_examples=10)
@given(left=TREES, right=TREES, top=st.sampled_from(sorted(BINARY)), single=st.booleans())
def test_random_expressions_on_generated_kernels(device, left, right, top, single):
    compare((top, left, right), device, *((tt.f32, 2e-4) if single else ()))


def test_integers_comparisons_and_constants(device):
    x = tt.tensor([1, 2, 4], device=device)
    assert x.apply_fn(lambda v: 3 * v).tolist() == [3, 6, 12]
    assert x.apply_fn(lambda v: (v == 2) + (v > 1) - (v - 5) // 2 + (-v) % 3).tolist() == [4, 5, 4]
    assert x.apply_fn(lambda v: 7).tolist() == [7, 7, 7]
    near = tt.tensor([1.0, 1.0 + 2**-23], device=device)
    assert near.apply_fn(lambda v: v == 1).tolist() == [1.0, 0.0]


def test_closures_record_and_df_sees_the_input():
    x = tt.tensor([1.0, 3.0]).trace()
    assert x.apply_fn(lambda v: v * v).sum().backward()[x].tolist() == [2, 6]
    assert x.unary_ew(lambda v: v * v, lambda v: 10 * v).sum().backward()[x].tolist() == [10, 30]
    assert x.unary_ew(lambda v: 2.0).sum().backward()[x].tolist() == [0, 0]


def test_the_branch_not_taken_leaves_no_nan_in_the_gradient():
    x = tt.tensor([-1.0, 0.0, 4.0]).trace()
    assert x.unary_ew(lambda v: (v > 0).where(v.sqrt(), 0)).sum().backward()[x].tolist() == [0, 0, 0.25]


def test_a_closure_is_called_once_and_sees_the_current_number(device):
    x, calls = tt.tensor([1.0, 2.0], device=device), []
    for scale in (1.5, 2.5, -3.0):
        y = x.apply_fn(lambda v, scale=scale: calls.append(v) or v * scale)
        assert y.tolist() == [scale, 2 * scale]
    assert len(calls) == 3


def test_identity_closures_copy():
    x = tt.ones((2,))
    x.apply_fn(lambda v: v).clear()
    assert x.tolist() == [1, 1]


def test_add_unary_grad_accumulates_in_place(device):
    x, total, g = (tt.tensor(values, device=device) for values in ([1.0, 2.0], [10.0, 20.0], [3.0, -1.0]))
    tt.add_unary_grad(x, total, g, lambda v: 2 * v)
    assert total.tolist() == [16, 16]
    tt.add_unary_grad(total, total, total[::-1], lambda v: 1)
    assert total.tolist() == [32, 32]
    with pytest.raises(tt.ShapeError, match="add_unary_grad"):
        tt.add_unary_grad(x, total, g[:1], lambda v: v)


@pytest.mark.parametrize(
    ("values", "closure", "error", "message"),
    [
        ([1.0], lambda v: v if v > 0 else 0, TypeError, r"Expr\.where\(a, b\)"),
        ([1.0], lambda v: max(v, 0), TypeError, r"Expr\.where"),
        ([1.0], math.exp, TypeError, r"v\.exp\(\)"),
        ([1.0], lambda v: None, tt.DTypeError, "NoneType"),
        ([1.0], lambda v: v + tt.ones((1,)), tt.DTypeError, "Tensor"),
        ([1.0], "v + 1", TypeError, "needs a function"),
        ([1], lambda v: v * 0.5, tt.DTypeError, "does not fit"),
        ([1], lambda v: v / 2, tt.DTypeError, "floating-point"),
        ([1], lambda v: v.exp(), tt.DTypeError, "floating-point"),
        ([1], lambda v: v + 2**63, OverflowError, "outside the range"),
        ([1.0], lambda v: sum(v * k for k in range(5000)), ValueError, "past the limit"),
    ],
)
def test_bad_closures_are_named(values, closure, error, message):
    with pytest.raises(error, match=message):
        tt.tensor(values).apply_fn(closure)
