"""Kinks, infinities and padding: the values that random inputs never reach."""

from math import inf, log, nan

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close


def slope(function, values, device):
    x = tt.tensor(values, device=device)
    return function(x.trace()).sum().backward()[x]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("relu", [0, 0, 1, 1, 1]), ("crelu", [0, 0, 1, 0, 0]), ("screlu", [0, 0, 1, 0, 0]), ("sqrrelu", [0, 0, 1, 2, 4])],
)
def test_the_slope_is_zero_at_every_kink(any_device, name, expected):
    points = [-1.0, 0.0, 0.5, 1.0, 2.0]
    assert slope(lambda x: getattr(x, name)(), points, any_device).tolist() == expected
    one = tt.Sparse(tt.tensor([[0]], device=any_device), 1)
    assert slope(lambda w: one.affine(w, activation=name), [points], any_device).tolist() == [expected]


@pytest.mark.parametrize("p", [0, 0.3, 0.5, 1, 2, 2.6, -1])
def test_absolute_powers_have_no_slope_at_zero(any_device, p):
    assert slope(lambda x: x.abs_pow(p), [0.0], any_device).tolist() == [0]
    assert slope(lambda x: x.power_error(x.detach(), p), [3.0], any_device).tolist() == [0]


def test_softmax_and_its_kin_are_stable(device):
    rows = [[1e30, 1e30, -inf], [-1e4, -1e4, -1e4], [-inf, -inf, -inf]]
    x = tt.tensor(rows, device=device)
    assert_close(x.softmax(1), [[0.5, 0.5, 0], [1 / 3] * 3, [0, 0, 0]])
    assert_close(x.log_softmax(1), [[-log(2), -log(2), -inf], [-log(3)] * 3, [-inf] * 3])
    assert_close(x.logsumexp(1), [1e30, log(3) - 1e4, -inf])
    assert_close(slope(lambda v: v.logsumexp(1), rows[:2], device), [[0.5, 0.5, 0], [1 / 3] * 3])
    assert_close(slope(lambda v: v.softmax(1), rows, device), np.zeros((3, 3)))


def test_crossentropy_ignores_impossible_classes_with_no_target(device):
    target = tt.tensor([2.0, 0.0, 0.0], device=device)
    logits = [0.0, 0.0, -inf]
    assert_close(tt.tensor(logits, device=device).softmax_crossentropy_loss(target), [2 * log(2), 0, 0])
    assert_close(slope(lambda x: x.softmax_crossentropy_loss(target), logits, device), [-1, 1, 0])


def test_large_inputs_saturate(any_device):
    points = [-1e4, 1e4]
    assert_close(slope(lambda x: x.sigmoid() + x.tanh(), points, any_device), [0, 0])
    for function in (tt.Tensor.silu, tt.Tensor.gelu, lambda x: x.gelu("tanh")):
        assert_close(function(tt.tensor(points, device=any_device)), [0, 1e4])
        assert_close(slope(function, points, any_device), [0, 1])


def test_nan_is_never_swallowed(device):
    x = tt.tensor([1.0, nan, -1.0], device=device)
    for result in (x.relu(), x.clamp(0, 1), tt.maximum(0, x), tt.minimum(x, 0), x.sign()):
        assert np.isnan(result.numpy()).tolist() == [False, True, False]
    for result in (x.max(), x.min(), x.softmax(0), x.logsumexp()):
        assert np.isnan(result.numpy()).all()


def test_integer_division_follows_numpy(device):
    a, b = np.array([7, -7, 7, -7, 5, -(2**63)]), np.array([2, 2, -2, -2, 1, -1])
    x, y = tt.tensor(a, device=device), tt.tensor(b, device=device)
    with np.errstate(all="ignore"):
        assert ((x // y).tolist(), (x % y).tolist()) == ((a // b).tolist(), (a % b).tolist())


def test_ties_share_the_gradient(any_device):
    assert slope(lambda x: x.max(), [2.0, 1.0, 2.0], any_device).tolist() == [0.5, 0, 0.5]
    assert slope(lambda x: tt.maximum(x, 1.0), [1.0], any_device).tolist() == [0.5]


def test_small_dtypes_do_not_overflow_in_reductions(device):
    assert tt.full((1000,), 200, tt.u8, device).sum().item() == 200_000
    assert tt.full((1000,), 200, tt.f16, device).mean().item() == 200


def test_padding_is_skipped_and_repeats_add(device):
    s = tt.Sparse(tt.tensor([[1, -1, 1], [-1, -1, -1]], device=device), 2, tt.tensor([[2, nan, 3]] * 2, device=device))
    assert s.to_dense().tolist() == [[0, 5], [0, 0]]
    assert (s @ tt.tensor([[inf], [2.0]], device=device)).tolist() == [[10], [0]]
    assert slope(lambda w: s @ w, [[1.0], [1.0]], device).tolist() == [[0], [5]]


@pytest.mark.parametrize("position", [-2, 3, 2**40])
def test_a_sparse_position_out_of_range_raises(device, position):
    with pytest.raises(IndexError, match="Index out of bounds"):
        tt.Sparse(tt.tensor([[0, position]], device=device), 3).to_dense().tolist()
    positions = tt.tensor([[0, 1]], device=device)
    s = tt.Sparse(positions, 3)
    positions.write([[0, position]])
    for use in (s.to_dense, lambda: s @ tt.ones((3, 2), device=device)):
        with pytest.raises(IndexError, match="Index out of bounds"):
            use().tolist()


def test_sparse_and_bucket_errors():
    s = tt.Sparse(tt.zeros((2, 1), tt.u8), 3)
    assert (s.to_dense().dtype, (s @ tt.ones((3, 1), tt.f64)).dtype) == (tt.f32, tt.f64)
    with pytest.raises(ValueError, match="activation must be"):
        s.affine(tt.ones((3, 1)), activation="tanh")
    with pytest.raises(IndexError, match="Index out of bounds"):
        tt.ones((1, 4)).select_bucket(tt.tensor([2]), 2)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_an_ignored_row_counts_for_nothing_whatever_it_holds(device, smoothing):
    logits = tt.tensor([[0, 0], [-inf] * 2, [inf, 0], [nan, 0]], device=device)
    labels = tt.tensor([0, 9, 9, 9], device=device)
    loss = tt.nn.cross_entropy(logits.trace(), labels, ignore_index=9, label_smoothing=smoothing)
    tt.testing.assert_close(loss, log(2))
    tt.testing.assert_close(loss.backward()[logits], [[(smoothing - 1) / 2, (1 - smoothing) / 2], *[[0, 0]] * 3])


@pytest.mark.parametrize(
    "masked",
    [
        lambda x: x.softmax(1),
        lambda x: x.log_softmax(1),
        lambda x: x.logsumexp(1, keepdims=True),
        lambda x: x.max(1, keepdims=True),
        lambda x: x.softmax_crossentropy_loss(tt.tensor([[1.0, 0], [0, 0]], device=x.device)),
        lambda x: tt.nn.kl_div(x, tt.tensor([[1.0, 0], [0, 0]], device=x.device), reduction="none"),
    ],
)
def test_a_row_of_minus_infinity_that_is_dropped_later_has_no_gradient(any_device, masked):
    x = tt.tensor([[0, -inf], [-inf] * 2], device=any_device)
    gradient = masked(x.trace())[0, 0].backward()[x]
    assert gradient.isfinite().sum().item() == 4 and gradient[1].tolist() == [0, 0]


def test_padding_never_wins_a_window_of_minus_infinity(device):
    x = tt.full((1, 1, 3, 3), -inf, device=device)
    gradient = tt.nn.MaxPool2d(3, 2, 1)(x.trace()).sum().backward()[x]
    assert gradient.tolist() == [[[[1, 1, 0], [1, 1, 0], [0, 0, 0]]]]


@pytest.mark.parametrize("dtype", [tt.i32, tt.u8])
def test_whole_powers_of_integers_under_jit(any_device, dtype):
    def powers(x):
        return x**5, 2**x, x**x, x.apply_fn(lambda v: v**5 + 1)

    results = tt.jit(powers)(tt.arange(4, dtype, any_device))
    assert [each.tolist() for each in results] == [[0, 1, 32, 243], [1, 2, 4, 8], [1, 1, 4, 27], [1, 2, 33, 244]]
    with pytest.raises(ValueError, match="no negative powers"):
        tt.jit(lambda x: x**-3)(tt.arange(4, device=any_device))
