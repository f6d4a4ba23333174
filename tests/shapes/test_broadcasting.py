"""Broadcasting beside NumPy's, and the advice where the two differ."""

import re
from itertools import product

import numpy as np
import pytest

import typedtensor as tt

SHAPES = [shape for rank in range(4) for shape in product((1, 2, 3), repeat=rank)]


def test_it_is_numpys_except_that_a_vector_stretches_nothing_of_higher_rank():
    for left, right in product(SHAPES, SHAPES):
        try:
            expected = np.broadcast_shapes(left, right)
        except ValueError:
            expected = None
        lower, higher = sorted((left, right), key=len)
        if len(lower) == 1 < len(higher) and expected != higher:
            expected = None
        try:
            found = (tt.ones(left, device="meta") + tt.ones(right, device="meta")).shape
        except tt.ShapeError:
            found = None
        assert found == expected, (left, right)


def test_pairwise_differences_have_numpys_values_and_gradients(device):
    a, b = tt.randn((5, 1, 2), device=device), tt.randn((3, 2), device=device)
    expected = a.numpy() - b.numpy()

    def gradients(a, b):
        found = (a.trace() - b.trace()).square().sum().backward()
        return found[a], found[b]

    for function in (gradients, tt.jit(gradients)):
        by_a, by_b = function(a, b)
        np.testing.assert_allclose(by_a.numpy(), 2 * expected.sum(1, keepdims=True), atol=1e-5)
        np.testing.assert_allclose(by_b.numpy(), -2 * expected.sum(0), atol=1e-5)


@pytest.mark.parametrize(("shape", "count"), [((4, 1), 2), ((4, 1, 1), 2), ((2, 4, 1), 2), ((3, 1), 1)])
def test_each_subscript_that_the_message_offers_gives_the_shape_that_it_says(shape, count):
    x, vector = tt.ones(shape), tt.ones((4,))
    with pytest.raises(tt.ShapeError, match="a vector never stretches") as caught:
        x - vector
    offers = re.findall(r"(\[.*?\]) for a result of (\(.*?\))", str(caught.value))
    assert len(offers) == count
    for subscript, result in offers:
        assert str((x - eval(f"vector{subscript}")).shape) == result
