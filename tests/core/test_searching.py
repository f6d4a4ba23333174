"""Searching, counting and the limits of dtypes, at the edges that the op table does not reach."""

import math

import ml_dtypes
import numpy as np
import pytest
from op_table import FLOATS, INTEGERS

import typedtensor as tt
from typedtensor.testing import assert_close

AWKWARD = np.float32([[2, math.nan, -0.0, 2], [math.inf, 0, math.nan, -3]])


@pytest.mark.parametrize("array", [AWKWARD, AWKWARD[:0], np.float32(5)])
def test_unique_is_numpys(array, any_device):
    results = tt.unique(tt.tensor(array, device=any_device), True, True, True)
    for ours, expected in zip(results, np.unique(array, True, True, True), strict=True):
        assert_close(ours, expected)


def test_nan_is_the_largest_and_is_in_nothing(any_device):
    x = tt.tensor(AWKWARD, device=any_device)
    for side in ("left", "right"):
        assert_close(tt.searchsorted(x[0].sort(), x, side), np.searchsorted(np.sort(AWKWARD[0]), AWKWARD, side))
    assert tt.searchsorted(x[0].sort(), 1).item() == 1
    for members in (slice(1), slice(0)):
        assert_close(tt.isin(x, x[members]), np.isin(AWKWARD, AWKWARD[members]))


def test_bincount_grows_unless_it_is_traced(any_device):
    x = tt.tensor([4, 1, 4], tt.u8, any_device)
    assert tt.bincount(x, minlength=2).tolist() == [0, 1, 0, 0, 2]
    with pytest.raises(IndexError, match="bincount: Index out of bounds"):
        tt.jit(lambda x: tt.bincount(x, minlength=2))(x).tolist()
    with pytest.raises(RuntimeError, match="give minlength"):
        tt.jit(tt.bincount)(x)
    with pytest.raises(IndexError, match="bincount: Index out of bounds"):
        tt.bincount(tt.tensor([-1, 2], device=any_device)).tolist()


def test_meshgrid_needs_to_be_told_its_order():
    with pytest.raises(TypeError, match="indexing"):
        tt.meshgrid(tt.arange(2), tt.arange(3))
    with pytest.raises(ValueError, match='meshgrid: indexing must be "ij" or "xy"'):
        tt.meshgrid(tt.arange(2), indexing="yx")


def test_limits_are_numpys():
    for dtype in FLOATS:
        expected = ml_dtypes.finfo(np.dtype(dtype))
        assert tt.finfo(dtype)._asdict() == {name: float(getattr(expected, name)) for name in tt.finfo(dtype)._fields}
    for dtype in INTEGERS:
        expected = np.iinfo(np.dtype(dtype))
        assert tt.iinfo(tt.zeros((), dtype).dtype) == (expected.bits, expected.max, expected.min)
    with pytest.raises(tt.DTypeError, match="integers have iinfo"):
        tt.finfo(tt.i64)
