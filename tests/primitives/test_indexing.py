"""select and gather against plain loops."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import EVERY, INTEGERS

import typedtensor as tt
from typedtensor.testing import assert_close, strategies


def by_loop(source, index, axis, g):
    """The values, and the gradient for `g`, one element at a time."""
    values, gradient = np.zeros(g.shape, source.dtype), np.zeros(source.shape)
    for place in np.ndindex(g.shape):
        origin = (*place[:axis], index[place[: index.ndim]], *place[index.ndim :])
        values[place] = source[origin]
        gradient[origin] += g[place]
    return values, gradient


def compare(op, x, index, axis):
    floating = x.dtype.kind == "f"
    result = getattr(x.trace() if floating else x, op)(index)
    g = np.arange(result.size).reshape(result.shape) % 5 - 2.0
    values, gradient = by_loop(x.numpy(), index.numpy(), axis, g)
    assert result.shape == (*index.shape, *x.shape[axis + 1 :])
    assert_close(result, tt.tensor(values), rtol=0, atol=0)
    if floating:
        assert_close(result.backward(tt.tensor(g, x.dtype, x.device))[x], gradient, rtol=0, atol=0)


def draw_and_compare(data, device):
    shape = data.draw(strategies.shapes(1, 6, 1, 3) | strategies.shapes(1, 4, 0, 4))
    stored = tuple(data.draw(st.sampled_from([size, size, size, 1])) for size in shape)
    x = data.draw(strategies.tensors(stored, st.sampled_from(EVERY), device=device)).broadcast_to(shape)
    dtypes = st.sampled_from(INTEGERS)
    if data.draw(st.booleans()) or shape == (0,):
        index = data.draw(strategies.gather_indices(shape, dtype=dtypes, device=device))
        compare("gather", x, index, index.ndim - 1)
    else:
        index = data.draw(strategies.select_indices(shape, dtype=dtypes, device=device))
        compare("select", x, index, index.ndim)


@settings(max_examples=200)
@given(data=st.data())
def test_random_ranks_strides_and_dtypes(any_device, data):
    draw_and_compare(data, any_device)


@settings(max_examples=15)
@given(st.data())
def test_random_ranks_strides_and_dtypes_on_generated_kernels(data):
    with tt.use_kernels("compiled"):
        draw_and_compare(data, "cpu")


def test_gather_batched_reads_rows_even_when_the_sizes_coincide(device):
    index = tt.tensor([[2, 2, 0], [1, 0, 2], [2, 2, 2]], device=device)
    compare("gather_batched", tt.randn((3, 5), device=device), index, 0)


def test_many_repeats_add_up_across_threads(device):
    index = np.random.default_rng(0).integers(0, 700, 20_000)
    table = tt.zeros((701, 33), device=device)
    gradient = table.trace().gather(tt.tensor(index, device=device)).sum().backward()[table]
    assert_close(gradient, np.bincount(index, minlength=701)[:, None].repeat(33, 1), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op", "shape", "index", "coordinate"),
    [
        ("select", (5,), 7, [7]),
        ("select", (5,), -1, [-1]),
        ("select", (2, 3, 4), [0, 3], [1, 3, 0]),
        ("select", (2, 0), [0, 0], [0, 0]),
        ("gather", (2, 3), [[0, 1], [-(2**63), 9]], [1, -(2**63)]),
        ("gather", (3, 0), [2**40], [2**40, 0]),
        ("gather_batched", (4, 5), [[5, 0, 0], [0, 0, 0]], [5, 0]),
    ],
)
def test_a_bad_index_names_its_source_coordinate(device, op, shape, index, coordinate):
    x = tt.ones(shape, device=device)
    with pytest.raises(IndexError, match=re.escape(f"Index out of bounds: index={coordinate}")):
        getattr(x, op)(tt.tensor(index, device=device)).tolist()
    assert x.sum().item() == x.size


def test_shape_and_dtype_errors():
    with pytest.raises(tt.ShapeError, match=re.escape("dimension 1 not the same (tensor has 3, index has 1)")):
        tt.zeros((2, 3, 4)).select(tt.zeros((2, 1), tt.i64))
    for op, shape in [("select", (2, 3)), ("gather", ()), ("gather", (2, 3, 1))]:
        with pytest.raises(tt.ShapeError, match="rank"):
            getattr(tt.zeros((2, 3)), op)(tt.zeros(shape, tt.i64))
    for dtype in (tt.f32, tt.bool_):
        with pytest.raises(tt.DTypeError, match="integer dtype"):
            tt.zeros((2,)).gather(tt.zeros((1,), dtype))


def test_a_broadcast_source_is_not_copied(device):
    huge = tt.arange(4, tt.f32, device).broadcast_to((2**40, 4))
    assert huge.gather(tt.tensor([2**39], device=device)).tolist() == [[0, 1, 2, 3]]
