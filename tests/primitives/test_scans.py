"""Running sums and products."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close, check_gradients


@pytest.mark.parametrize("shape", [(1, 70, 4100), (3, 50, 130), (40, 33, 1), (5, 1, 3)], ids=str)
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_every_way_of_dealing_out_the_work(name, shape, device):
    random = np.random.default_rng(0)
    array, seed = random.uniform(0.8, 1.2, (2, *shape))
    x = tt.tensor(array, device=device).trace()
    y, expected = getattr(x, name)(1), getattr(array, name)(1)
    assert_close(y, expected)
    arriving = seed if name == "cumsum" else seed * expected
    slope = arriving[:, ::-1].cumsum(1)[:, ::-1] / (1 if name == "cumsum" else array)
    assert_close(y.backward(tt.tensor(seed, device=device))[x], slope)


def test_a_result_too_large_for_the_cache():
    array = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)
    assert_close(tt.tensor(array).cumsum(0), array.cumsum(0, float), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("function", [lambda x: x.cumprod(1), lambda x: x.cumprod(0), lambda x: x.prod(1)])
def test_products_have_every_derivative_at_zeros(function, device):
    x = tt.tensor([[2, 0, 3, 1.5], [0, 2, 0, 3], [1, 2, 3, 0]], tt.f64, device)
    check_gradients(function, x, order=3, samples=6)


def test_the_gradient_of_a_product_is_that_of_the_others(device):
    x = tt.tensor([[2.0, 0, 3], [0, 5, 0]], device=device).trace()
    assert x.prod(1).sum().backward()[x].tolist() == [[0, 6, 0], [0, 0, 0]]


def test_narrow_floats_and_small_integers_do_not_saturate(any_device):
    assert tt.ones((4096,), tt.f16, any_device).cumsum(0)[-1].item() == 4096
    assert tt.tensor([256, 512, 1 / 256], tt.f16, any_device).prod().item() == 512
    assert tt.full((3,), 100, tt.i8, any_device).cumprod(0).tolist() == [100, 10_000, 1_000_000]


def test_a_long_sum_does_not_drift(device):
    assert tt.full((100_000,), 0.1, device=device).cumsum(0)[-1].item() == 10_000


def test_the_product_of_nothing_is_one():
    assert tt.zeros((2, 0)).prod(1).tolist() == [1, 1]
    assert tt.tensor(3.0).prod().item() == 3
