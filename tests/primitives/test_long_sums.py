"""A long `f32` sum is accurate along any axis, on each kind of kernel, eagerly and compiled."""

import math

import numpy as np
import pytest
from scipy import special

import typedtensor as tt

COUNT = 1_000_000
# Equal terms all round the same way, which is the worst case of adding in turn.
COLUMNS = np.tile(np.float32([0.1, 300.7, 7.3]), (COUNT, 1))
ROWS = np.ascontiguousarray(COLUMNS.T)


def reductions(columns, rows):
    bias = tt.zeros((3,), device=rows.device).trace()
    return {
        "leading axis": (columns.sum(0), COLUMNS[0] * COUNT),
        "last axis": (rows.sum(1), COLUMNS[0] * COUNT),
        "strided last axis": (columns.transpose(0, 1).mean(1), COLUMNS[0]),
        "middle axis": (columns.reshape((2, -1, 3)).mean(1), COLUMNS[:2]),
        "all axes": (columns.mean(), COLUMNS[0].mean()),
        "a broadcast's gradient": ((columns + bias).backward(columns)[bias], COLUMNS[0] * COUNT),
    }


@pytest.mark.parametrize("wrap", [lambda function: function, tt.jit], ids=["eager", "jit"])
def test_sums_and_means(device, wrap):
    inputs = [tt.tensor(each, device=device) for each in (COLUMNS, ROWS)]
    expected = {name: pair[1] for name, pair in reductions(*(each.to("meta") for each in inputs)).items()}
    found = wrap(lambda *inputs: {name: pair[0] for name, pair in reductions(*inputs).items()})(*inputs)
    for name, result in found.items():
        np.testing.assert_allclose(result.numpy(), expected[name], rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("axis", [0, 1])
def test_formulas_over_a_long_row(device, axis):
    values = np.tile(np.float32([[0.0], [-2.3], [-2.3], [-2.3]]), (COUNT // 4, 2))
    values = np.ascontiguousarray(values.T) if axis else values
    x = tt.tensor(values, device=device)
    np.testing.assert_allclose(x.softmax(axis).numpy(), special.softmax(values.astype(float), axis), rtol=1e-5)
    np.testing.assert_allclose(x.var(axis).numpy(), values.var(axis, dtype=float), rtol=1e-5)
    assert x.logsumexp().item() == pytest.approx(math.log(COUNT / 2 * (1 + 3 * math.exp(-2.3))), rel=1e-6)
