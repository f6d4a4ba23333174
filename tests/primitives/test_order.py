"""Sorting and top-k, against Python's own stable sort."""

import math

import numpy as np
import pytest
from op_table import EVERY

import typedtensor as tt


def in_order(row, descending):
    values = row.astype(float).tolist() if row.dtype.kind not in "biu" else row.tolist()
    keys = [(value != value, 0 if value != value else value) for value in values]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


def awkward(dtype, shape):
    """Rows of distinct values, of few values, of one, in order, in reverse, and with the dtype's extremes."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    x = random.normal(size=shape) * 40
    x[1], x[2], x[3], x[4] = x[1] // 40, 1, np.sort(x[3]), -np.sort(x[4])
    if dtype.kind in "biu":
        x = x.astype(int).astype(dtype)
        if dtype.kind != "b":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            x[5] = random.choice(np.array([low, low + 1, high - 1, high], dtype), shape[1])
        return x
    x[5] = random.choice([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0], shape[1])
    x[6, 3:] = math.nan
    x[7, ::97] = math.nan
    x[8] = 1 + random.integers(0, 9, shape[1]) * 2.0**-52
    return x.astype(dtype)


@pytest.mark.parametrize(
    "dtype", [x if x in (tt.f32, tt.i64) else pytest.param(x, marks=pytest.mark.slow) for x in EVERY], ids=str
)
@pytest.mark.parametrize("length", [9, 37, 1031])
@pytest.mark.parametrize("descending", [False, True])
def test_the_order_is_stable_with_nan_the_largest(dtype, length, descending, device):
    array = awkward(dtype, (10, length))
    x = tt.tensor(array, device=device)
    expected = np.array([in_order(row, descending) for row in array])
    assert x.argsort(descending=descending).tolist() == expected.tolist()
    assert x.transpose(0, 1).argsort(0, descending).tolist() == expected.T.tolist()
    assert x.sort(1, descending).numpy().tobytes() == np.take_along_axis(array, expected, 1).tobytes()
    for k in (0, 1, 7, length // 25, length // 2, length):
        assert x.topk(k, largest=descending)[1].tolist() == expected[:, :k].tolist()
        assert x.transpose(0, 1).clone().topk(k, 0, descending)[1].tolist() == expected[:, :k].T.tolist()


def test_rows_that_threads_share():
    array = np.random.default_rng(0).standard_normal((3, 7, 30_000), np.float32)
    expected = np.argsort(-array, kind="stable")
    x = tt.tensor(array)
    assert np.array_equal(x.argsort(descending=True).numpy(), expected)
    assert np.array_equal(x.topk(50)[1].numpy(), expected[..., :50])


def test_a_row_too_long_for_a_gpu_to_count(device):
    array = awkward(tt.f32, (10, 2100))
    for descending in (False, True):
        expected = [in_order(row, descending)[:70] for row in array]
        assert tt.tensor(array, device=device).topk(70, largest=descending)[1].tolist() == expected


def test_of_tied_values_the_chosen_one_gets_the_gradient(any_device):
    x = tt.tensor([2.0, 5.0, 2.0, 1.0], device=any_device).trace()
    assert x.topk(2)[0].backward(tt.tensor([10.0, 20.0], device=any_device))[x].tolist() == [20, 10, 0, 0]


def test_argmin_agrees_with_min_on_nan(any_device):
    assert tt.tensor([[1.0, math.nan, 0.0], [3.0, 2.0, 2.0]], device=any_device).argmin(1).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.topk(4), tt.ShapeError, r"topk: k is 4, but axis 1 of \(2, 3\) has only 3"),
        (lambda x: x.topk(-1), tt.ShapeError, "topk: k must be at least 0"),
        (lambda x: x.topk(1.0), tt.ShapeError, "topk: k must be an int"),
        (lambda x: x.sort(True), tt.ShapeError, "sort: the axis must be"),
        (lambda x: x.argsort(0, 1), TypeError, "argsort: descending must be True or False"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(tt.ones((2, 3)))


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.bf16, tt.i64, tt.u8])
@pytest.mark.parametrize("shape", [(5, 37, 19), (2, 1500)])
def test_the_first_extreme_wins_and_a_nan_beats_all(device, dtype, shape):
    random = np.random.default_rng(0)
    x = random.integers(0, 6, shape).astype(dtype)
    if dtype not in (tt.i64, tt.u8):
        x = np.where(random.random(shape) < 0.03, random.choice([np.nan, np.inf, -np.inf, -0.0], shape), x).astype(
            dtype
        )
    ours = tt.tensor(x, device=device)
    for axis in range(len(shape)):
        assert np.array_equal(ours.argmax(axis).numpy(), x.astype(float).argmax(axis))
    assert np.array_equal(ours.mT.argmin(-1, keepdims=True).numpy(), x.astype(float).mT.argmin(-1, keepdims=True))
