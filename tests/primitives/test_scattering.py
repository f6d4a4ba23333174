"""Writing by index and reducing by segment, against plain loops."""

import math

import numpy as np
import pytest

import typedtensor as tt
from typedtensor.testing import assert_close, check_gradients


def looped(combine, base, index, values):
    result = base.copy()
    for table, entry in np.ndindex(index.shape):
        place = table, index[table, entry]
        result[place] = combine(result[place], values[table, entry])
    return result


# Tables, rows, width and entries: many small tables, thin rows, and tables with several owners.
@pytest.mark.parametrize("sizes", [(90, 5, 1, 7), (1, 6, 1, 300), (2, 9, 37, 40), (2, 900, 70, 4500)], ids=str)
def test_repeats_are_met_in_order(sizes, device):
    tables, length, width, count = sizes
    random = np.random.default_rng(0)
    arrays = (
        random.standard_normal((tables, length, width), np.float32),
        random.integers(0, length, (tables, count)),
        random.standard_normal((tables, count, width), np.float32),
    )
    base, index, values = (tt.tensor(array, device=device) for array in arrays)
    assert np.array_equal(base.scatter(index, values).numpy(), looped(lambda old, new: new, *arrays))
    exact = 0 if device == "cpu" or width > 1 else 1e-5  # On a GPU, lanes share a thin row's entries.
    assert_close(base.scatter_add(index, values), looped(np.add, *arrays), rtol=exact, atol=exact)
    largest = looped(np.maximum, np.full_like(arrays[0], -math.inf), *arrays[1:])[0]
    assert np.array_equal(values[0].segment_max(index[0], length).numpy(), np.where(largest > -math.inf, largest, 0))
    assert np.array_equal(base.numpy(), arrays[0])


def test_a_value_that_is_overwritten_has_no_gradient(any_device):
    x, index = tt.randn((3, 2), tt.f64, any_device), tt.tensor([2, 0, 2, 2], device=any_device)
    values = tt.randn((4, 2), tt.f64, any_device).trace()
    assert x.scatter(index, values).sum().backward()[values].tolist() == [[0, 0], [1, 1], [0, 0], [1, 1]]
    check_gradients(lambda x, v: x.scatter(index, v).square(), x, values.detach(), order=2)


def test_one_number_serves_for_all_the_values(any_device):
    chosen = tt.tensor([[2], [0]], device=any_device)
    assert tt.zeros((2, 3), tt.bool_, any_device).scatter(chosen, True).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert tt.zeros((2, 3), device=any_device).index_add(1, chosen[:, 0], 0.5).tolist() == [[0.5, 0, 0.5]] * 2


def test_segments_of_special_values(device):
    x = tt.tensor([math.nan, 1, -math.inf, -math.inf, 2, 2], device=device).trace()
    ids = tt.tensor([0, 0, 1, 1, 3, 3], tt.u8, device)
    largest = x.segment_max(ids, 5)
    assert np.array_equal(largest.numpy(), [math.nan, -math.inf, 0, 2, 0], equal_nan=True)
    assert largest[3].backward()[x].tolist() == [0, 0, 0, 0, 0.5, 0.5]
    assert np.array_equal(x.segment_softmax(ids, 5).numpy(), [math.nan, math.nan, 0, 0, 0.5, 0.5], equal_nan=True)


def test_narrow_floats_are_accumulated_wide(device):
    x, ids = tt.ones((4096,), tt.f16, device), tt.zeros((4096,), tt.i32, device)
    assert x.segment_sum(ids, 1).item() == tt.zeros_like(x[:1]).scatter_add(ids, x).item() == 4096
    assert (x * 100).segment_mean(ids, 1).item() == 100


def test_a_long_segment_does_not_drift(device):
    x = tt.full((100_000, 2), 0.1, device=device)
    assert x.segment_sum(tt.zeros((100_000,), tt.i64, device), 1).tolist() == [[10_000] * 2]


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
@pytest.mark.parametrize("name", ["segment_sum", "segment_mean", "segment_max", "segment_softmax", "index_copy"])
def test_a_bad_index_is_reported_by_its_op(name, bad, device):
    x, index = tt.ones((3, 2), device=device), tt.tensor([0, bad, 1], device=device)
    with pytest.raises(IndexError, match=rf"{name}: Index out of bounds: index=\[{bad}, 0\] .* shape \(3, 2\)"):
        (x.index_copy(0, index, x) if name == "index_copy" else getattr(x, name)(index, 3)).tolist()


def test_nothing_to_write_into():
    with pytest.raises(IndexError, match="segment_sum: Index out of bounds"):
        tt.ones((1,)).segment_sum(tt.tensor([0]), 0)


def test_pytorch_spellings_get_advice():
    x, index = tt.ones((2, 2)), tt.zeros((2, 2), tt.i64)
    with pytest.raises(TypeError, match="scatter_add: takes no axis"):
        x.scatter_add(1, index, x)
    with pytest.raises(AttributeError, match=r"use x = x\.scatter\(index"):
        x.scatter_(1, index, x)
    with pytest.raises(AttributeError, match=r"use the method, x\.topk"):
        tt.topk(x, 1)
    with pytest.raises(tt.ShapeError, match="for a lower bound, add it"):
        tt.randint(0, 10, (3,))
