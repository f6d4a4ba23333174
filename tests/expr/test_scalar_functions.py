"""The records of scalar functions, at the values where implementations differ."""

import math
from dataclasses import replace

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.expr.functions import ScalarMethods
from typedtensor.expr.scalars import FUNCTIONS

EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -1.0, -2.5, 1e-30, 8388607.5, 1e30, math.inf, -math.inf, math.nan]
REFERENCES = {name: getattr(np, name) for name in ("floor", "ceil", "round", "expm1", "log1p", "isnan", "isfinite")}


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64])
def test_edges_and_signs_of_zero_are_numpys(device, dtype):
    x = np.array(EDGES, dtype)
    for name, reference in REFERENCES.items():
        with np.errstate(all="ignore"):
            expected = reference(x)
        ours = getattr(tt.tensor(x, device=device), name)().numpy()
        assert ours.dtype == expected.dtype
        np.testing.assert_allclose(ours, expected, rtol=1e-6, err_msg=name)
        assert (np.signbit(ours) == np.signbit(expected))[expected == 0].all(), name


def test_atan2_in_every_quadrant_and_on_the_axes(device):
    x = np.float32(EDGES)
    ours = tt.atan2(tt.tensor(x[:, None], device=device), tt.tensor(x[None], device=device))
    np.testing.assert_allclose(ours.numpy(), np.arctan2(x[:, None], x), rtol=1e-6, atol=1e-37)


def test_the_slopes_of_atan2_hold_where_squares_overflow_or_vanish():
    y, x = tt.tensor([3e30, 3e-30, 0.0]), tt.tensor([4e30, 4e-30, 0.0])
    grads = tt.atan2(y.trace(), x.trace()).sum().backward()
    np.testing.assert_allclose(grads[y], [0.16e-30, 0.16e30, 0], rtol=1e-6)
    np.testing.assert_allclose(grads[x], [-0.12e-30, -0.12e30, 0], rtol=1e-6)


def test_rounding_keeps_integers_that_no_float_holds():
    x = tt.tensor([2**62 + 1])
    assert x.floor().item() == x.ceil().item() == x.round().item() == 2**62 + 1


def test_closures_have_the_same_functions():
    x = tt.tensor([0.75, math.nan, math.inf])
    mended = x.apply_fn(lambda v: v.isfinite().where(v.floor() + v.ceil() + v.atan2(0.75), v.isnan()))
    np.testing.assert_allclose(mended, [1 + math.pi / 4, 1, 0], rtol=1e-6)


def test_a_function_with_no_derivative_raises_and_a_flat_one_gives_zero(monkeypatch):
    x = tt.tensor([0.25])
    assert x.trace().unary_ew(lambda v: v.floor() + v).sum().backward()[x].tolist() == [1]
    monkeypatch.setitem(FUNCTIONS, "tan", replace(FUNCTIONS["tan"], slopes=None))
    with pytest.raises(NotImplementedError, match="tan: it has no derivative"):
        x.trace().unary_ew(lambda v: v.tan().tan()).sum().backward()


def test_every_record_is_also_a_function():
    x = tt.tensor([0.25])
    for name in FUNCTIONS.keys() & vars(ScalarMethods):
        assert np.array_equal(getattr(tt, name)(x), getattr(x, name)(), equal_nan=True)
        with pytest.raises(tt.DTypeError, match=f"{name}: needs a Tensor, got float"):
            getattr(tt, name)(0.25)


def test_inverse_and_hyperbolic_functions_in_generated_kernels(device):
    names = ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log2", "log10", "isinf"]
    x = np.float32(EDGES)
    results = tt.jit(lambda x: [getattr(x, name)() for name in names])(tt.tensor(x, device=device))
    for name, ours in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(ours.numpy(), getattr(np, name)(x), rtol=1e-6, err_msg=name)


def test_logaddexp_and_its_slopes_at_the_infinities(device):
    x = np.float32(EDGES)
    a = tt.tensor(np.tile(x[:, None], len(x)), device=device).trace()
    ours = tt.logaddexp(a, tt.tensor(x, device=device))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ours.numpy(), np.logaddexp(x[:, None], x), rtol=1e-6, atol=1e-7)
    assert ours.backward(tt.ones_like(ours))[a].diagonal()[:-1].tolist() == [0.5] * (len(x) - 1)


@pytest.mark.parametrize("dtype", [tt.i8, tt.u8, tt.i64])
def test_shifts_by_any_count_are_numpys(device, dtype):
    x, counts = (
        np.array([[-128], [-5], [0], [1], [127]]).astype(dtype),
        np.array([-1, 0, 3, 7, 8, 63, 64]).astype(dtype),
    )
    a, b = tt.tensor(x, device=device), tt.tensor(counts[None], device=device)
    assert ((a << b).tolist(), (a >> b).tolist()) == ((x << counts).tolist(), (x >> counts).tolist())


def test_remainders_of_f64_are_numpys_to_the_bit(device):
    random = np.random.default_rng(0)
    b = random.normal(size=4000) * 2.0 ** random.integers(-60, 60, 4000)
    near = np.floor(2.0 ** random.uniform(0, 30, 4000)) * b  # Where the quotient rounds to a whole number.
    edges = np.array([*EDGES, 5e-324, 1e-310, 1e308])
    a = np.concatenate([near, np.nextafter(near, 0), b * random.normal(size=4000) * 99, np.repeat(edges, len(edges))])
    b = np.concatenate([b, b, b, np.tile(edges, len(edges))])
    rest, whole = tt.jit(lambda a, b: (a % b, a // b))(*(tt.tensor(x, device=device) for x in (a, b)))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rest.numpy(), a % b)
        np.testing.assert_allclose(whole.numpy(), a // b, rtol=1e-15)


@pytest.mark.parametrize("name", ["log1p", "expm1"])
def test_f64_keeps_its_digits_near_0(device, name):
    sizes = 10.0 ** np.linspace(-20, 2.5, 3001)
    x = np.concatenate([sizes, -sizes[sizes < 1]])
    ours = tt.jit(getattr(tt, name))(tt.tensor(x, device=device))
    np.testing.assert_array_max_ulp(ours.numpy(), getattr(np, name)(x), 4)


@pytest.mark.parametrize("dtype", [tt.f16, tt.bf16])
def test_functions_of_a_closures_own_narrow_values(device, dtype):
    x = np.float32([0.25, 0.5, 0.875])
    for name in ("sin", "tan", "asin", "sinh", "log2", "log1p", "sqrt"):
        ours = tt.tensor(x, device=device).apply_fn(
            lambda v, name=name: getattr(v.astype(dtype), name)().astype(tt.f32)
        )
        np.testing.assert_allclose(ours.numpy(), getattr(np, name)(x), rtol=2**-7, err_msg=name)
