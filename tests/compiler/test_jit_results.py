"""A compiled function gives back what the eager call gives: the same sharing, layout and history."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn

both = pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "compiled"])


@both
def test_a_returned_view_is_one(kernels, wrap):
    cache, captured = tt.zeros((3, 2)), tt.zeros((2, 2))
    pick = wrap(lambda cache: (cache, cache[0], captured.transpose(0, 1)[1]))
    for value in (1.0, 2.0):
        same, row, column = pick(cache)
        row.write([value, value])
        column.write([value, -value])
        assert (same is cache, cache[0].tolist(), captured.tolist()) == (True, [value] * 2, [[0, value], [0, -value]])


@both
def test_results_share_memory_with_each_other_and_not_with_another_call_s(kernels, wrap):
    function = wrap(lambda x: (y := x * 2, y, y[1:], y.detach(), np.zeros(1), [], tt.from_numpy(np.ones(1))))
    first, second = (function(tt.ones((3,))) for _ in range(2))
    first[2].clear()
    first[4][0] = 1
    first[5].append(1)
    first[6].clear()
    assert (first[0] is first[1], first[0].tolist(), first[3].tolist()) == (True, [2, 0, 0], [2, 0, 0])
    assert (second[0].tolist(), second[4][0], second[5], second[6].item()) == ([2, 2, 2], 0, [], 1)


@both
@pytest.mark.parametrize(
    "result", [lambda y: y.transpose(0, 1), lambda y: y[:, :2], lambda y: y.transpose(0, 1).flatten()]
)
def test_a_write_through_a_reshape_that_copies_is_refused(kernels, wrap, result):
    with pytest.raises(ValueError, match="reshape that had to copy"):
        wrap(lambda x: result(x * 2))(tt.ones((2, 3))).flatten().clear()


@both
def test_a_recorded_write_through_a_returned_view_reaches_what_it_views(kernels, wrap):
    x, value = tt.ones((2,)).trace(), tt.ones(()).trace()
    whole, first = wrap(lambda x: (y := x * 2, y[0]))(x)
    first.write(value * 3)
    grads = whole.sum().backward()
    assert (grads[x].tolist(), grads[value].item()) == ([0, 2], 3)


@both
@pytest.mark.parametrize("inside", [False, True])
def test_the_gradient_at_a_result_includes_what_flows_through_the_others(kernels, wrap, inside):
    weight = nn.parameter(tt.tensor([1.0, 2.0]))

    @wrap
    def model(x):
        features = (x * weight).trace() if inside else x * weight
        hidden = features * 3
        return features, hidden, hidden.square().sum()

    for _ in range(2):
        features, hidden, score = model(tt.ones((2,)))
        early = features.sum()
        features, hidden = features if inside else features.trace(), hidden.trace()
        grads = (score + early).backward()
        assert [grads[x].tolist() for x in (hidden, features, weight)] == [[6, 12], [19, 37], [19, 37]]


@both
def test_a_tensor_that_is_traced_inside_has_a_gradient_outside(wrap):
    function = wrap(lambda x: (z := (x + 1).trace(), z.square().sum()))
    for value in (1.0, 2.0):
        z, loss = function(tt.tensor(value))
        assert loss.backward()[z].item() == 2 * (value + 1)


@both
def test_a_returned_closure_or_generator_has_its_call_s_values(wrap):
    later, rows = wrap(lambda x: lambda: x * 2), wrap(lambda x: (row + 1 for row in x))
    for value in (1.0, 2.0):
        x = tt.full((2,), value)
        assert (later(x)().tolist(), [row.item() for row in rows(x)]) == ([2 * value] * 2, [value + 1] * 2)
