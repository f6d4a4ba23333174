"""The helpers in typedtensor.testing fail when they should."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor.testing import assert_close, assert_shape, check_gradients, strategies


def test_assert_shape():
    assert_shape(tt.zeros((2, 3)), (None, 3), tt.f32)
    for shape, dtype in [((3, 2), None), ((2,), None), ((2, 3), tt.f64)]:
        with pytest.raises(AssertionError, match="expected"):
            assert_shape(tt.zeros((2, 3)), shape, dtype)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([1.0, 2.0], [1.0, 2.1], r"1 of 2 elements differ.*at \[1\]: 2.0, expected 2.1"),
        ([1.0, 1.0], 1.0, r"shape \(2\), expected \(\)"),
        (1.0, tt.tensor(1.0, tt.f64), "dtype f32, expected f64"),
        (math.nan, 0.0, "nan"),
        (math.inf, -math.inf, "inf"),
        (2**62, 2**62 + 1, "differ"),
    ],
)
def test_assert_close_names_the_difference(actual, expected, message):
    assert_close(tt.tensor(actual), actual)
    with pytest.raises(AssertionError, match=message):
        assert_close(tt.tensor(actual), expected)


def test_check_gradients_finds_a_wrong_slope_at_each_order():
    x = tt.tensor([0.5, 1.5])
    with pytest.raises(AssertionError, match=r"element \[0\] of input 0, the derivative of order 1"):
        check_gradients(lambda v: v.unary_ew(lambda e: e * e, lambda e: e), x)
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(lambda v: v.detach(), x)

    def flat_slope(v):
        return v.unary_ew(lambda e: e * e, lambda e: 2 * e.detach())

    check_gradients(flat_slope, x)
    with pytest.raises(AssertionError, match="order 2"):
        check_gradients(flat_slope, x, order=2)
    with pytest.raises(ValueError, match="floating-point input"):
        check_gradients(abs, tt.arange(2))


@given(st.data())
def test_drawn_indices_are_valid(data):
    x = data.draw(strategies.tensors(strategies.shapes(min_rank=1, min_size=1)))
    assert x.select(data.draw(strategies.select_indices(x.shape))).ndim == x.ndim - 1
    assert x.gather(data.draw(strategies.gather_indices(x.shape, -1, tt.u8))).shape[:-1] == x.shape[:-1]


def test_drawn_tensors_include_reversed_ones():
    assert find(strategies.tensors((2, 3)), lambda x: min(np.asarray(x).strides) < 0).shape == (2, 3)


def test_the_assertions_need_no_hypothesis():
    program = "import sys, typedtensor.testing; print('hypothesis' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
