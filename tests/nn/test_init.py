"""nn.init. tests/parity/ compares its distributions with PyTorch's."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import typedtensor as tt
from typedtensor import nn


@pytest.mark.parametrize("name", nn.init.__all__)
def test_it_fills_in_place_follows_the_seed_and_skips_what_has_no_values(name, any_device):
    fill, weight = getattr(nn.init, name), nn.Linear(3, 2, dtype=tt.bf16, device=any_device).weight
    fill = partial(fill, value=3) if name == "constant" else fill
    before, state = weight.tolist(), tt.random_state()
    assert fill(weight) is weight and weight.tolist() != before and weight in weight.sum().backward()
    tt.set_random_state(state)
    assert fill(tt.zeros_like(weight)).tolist() == weight.tolist()
    assert fill(tt.zeros((0, 0))).shape == fill(tt.zeros((0, 0), device="meta")).shape == (0, 0)
    with nn.skip_init():
        skipped = fill(nn.Linear(3, 2).weight)
    assert "not loaded" in repr(skipped) and (fill(skipped).abs().sum().item() > 0) == (name != "zeros")


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal_keeps_lengths_and_favours_no_sign(shape):
    draws = [nn.init.orthogonal(tt.zeros(shape, tt.f64), 2).numpy().reshape(shape[0], -1) for _ in range(40)]
    np.testing.assert_allclose([np.linalg.svd(each, compute_uv=False) for each in draws], 2)
    assert 8 < sum(each[0, 0] > 0 for each in draws) < 32


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda w: nn.init.normal(w, std=-1), ValueError, "normal: std must be"),
        (lambda w: nn.init.uniform(w, 2, 1), ValueError, "a must be at most b"),
        (lambda w: nn.init.trunc_normal(w, a=1, b=1), ValueError, "a must be less than b"),
        (lambda w: nn.init.constant(w, "1"), tt.DTypeError, "needs a Tensor or a number"),
        (lambda w: nn.init.kaiming_normal(w, mode="in"), ValueError, "mode must be one of fan_in, fan_out"),
        (lambda w: nn.init.xavier_uniform(w[0]), tt.ShapeError, "rank 2 or more"),
        (lambda w: nn.init.normal(w.astype(tt.i64)), tt.DTypeError, "floating-point"),
        (lambda w: nn.init.normal(nn.Linear(2, 2)), tt.DTypeError, "needs a Tensor"),
    ],
)
def test_bad_arguments_change_nothing(mistake, error, message):
    weight = tt.ones((2, 2))
    with pytest.raises(error, match=message):
        mistake(weight)
    assert weight.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(("a", "b"), [(-1, 2), (40, 41), (-np.inf, -30), (-50, 50)])
def test_trunc_normal_is_right_far_into_either_tail(a, b):
    drawn = nn.init.trunc_normal(tt.zeros((2000,)), 0.5, 2, a, b).numpy()
    assert stats.kstest(drawn, stats.truncnorm((a - 0.5) / 2, (b - 0.5) / 2, 0.5, 2).cdf).pvalue > 1e-3
