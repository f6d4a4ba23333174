"""Generated matrix products against NumPy, through BLAS and through our own tiles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor.codegen import builder
from typedtensor.codegen.ir.targets import AVX2, AVX512, NEON
from typedtensor.codegen.kernels.matmul import panels
from typedtensor.codegen.kernels.tiles import Tile
from typedtensor.core.dispatch import apply
from typedtensor.primitives.products import STORED_PRODUCT

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=[Tile(6, 64), Tile(8, 32), Tile(6, 16), None], ids=["wide", "narrow", "slim", "blas"])
def each_way(request, monkeypatch):
    monkeypatch.setattr(panels, "tile_for", lambda *_: request.param)
    monkeypatch.setattr(panels, "beats_blas", lambda *_: request.param is not None)
    with tt.use_kernels("compiled"):
        yield


def fenced(*shape):
    """Small whole numbers, whose sums are exact, with NaN all round them."""
    array = np.full((*shape[:-2], shape[-2] + 2, shape[-1] + 2), np.nan, np.float32)[..., 1:-1, 1:-1]
    array[...] = RANDOM.integers(-4, 5, shape)
    return array


@given(
    stack=st.sampled_from([(), (3,), (2, 2)]),
    rows=st.integers(1, 150),
    columns=st.integers(1, 150),
    depth=st.integers(1, 40) | st.integers(250, 600),
    flags=st.tuples(st.booleans(), st.booleans()),
)
def test_products_of_ragged_sizes(each_way, stack, rows, columns, depth, flags):
    a = fenced(*stack, depth, rows).mT if flags[0] else fenced(*stack, rows, depth)
    b = fenced(*stack, columns, depth).mT if flags[1] else fenced(*stack, depth, columns)
    np.testing.assert_array_equal(tt.from_numpy(a) @ tt.from_numpy(b), a @ b)


@pytest.mark.parametrize("target", [AVX512, AVX2, NEON], ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16])
@given(
    rows=st.sampled_from([1, 3, 4, 8, 23]),
    columns=st.integers(2, 300),
    depth=st.integers(30, 150),
    transposed=st.booleans(),
)
def test_a_few_rows_times_a_matrix(monkeypatch, target, dtype, rows, columns, depth, transposed):
    monkeypatch.setattr(builder, "target_of", lambda _: target._replace(name="a shape only"))
    a, b = fenced(rows, depth), fenced(columns, depth).T if transposed else fenced(depth, columns)
    with tt.use_kernels("compiled"):
        weights = tt.from_numpy(b.T if transposed else b).astype(dtype)
        weights = weights.transpose(0, 1) if transposed else weights
        np.testing.assert_array_equal(apply(STORED_PRODUCT, tt.from_numpy(a), weights, params=(False, False)), a @ b)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(9, 2111, 1003), (301, 1003, 2111), (67, 53, 41_001)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_too_large_to_copy_whole(rows, columns, depth, transposed):
    a, b = fenced(rows, depth), fenced(columns, depth).T if transposed else fenced(depth, columns)
    with tt.use_kernels("compiled"):
        np.testing.assert_array_equal(tt.from_numpy(a) @ tt.from_numpy(b), a @ b)


@pytest.mark.parametrize(
    ("rows", "columns", "transposed"), [(1, 64, False), (2, 3, True), (5, 5, False), (50, 50, False)]
)
def test_a_very_long_sum_keeps_its_small_terms(rows, columns, transposed):
    depth, tenth = 10_000_001 // columns, tt.tensor(0.1)
    b = tt.ones((columns, depth)).transpose(0, 1) if transposed else tt.ones((depth, columns))
    with tt.use_kernels("compiled"):
        np.testing.assert_allclose(tenth.broadcast_to((rows, depth)) @ b, depth * tenth.item(), rtol=5e-5)


@pytest.mark.parametrize(("length", "width"), [(700, 300), (9000, 20), (40, 130)])
def test_sparse_products_with_wide_long_and_small_tables(length, width):
    positions, values = tt.tensor(RANDOM.integers(-1, length, (900, 31))), tt.randn((900, 31))
    w, bias, g = tt.randn((length, width)), tt.randn((width,)), tt.randn((900, width))
    dense = np.zeros((900, length + 1))
    np.add.at(dense, (np.arange(900)[:, None], positions.numpy()), values.numpy())
    with tt.use_kernels("compiled"):
        y = tt.Sparse(positions, length, values).affine(w.trace(), bias)
        slope = y.backward(g)[w]
    np.testing.assert_allclose(y, dense[:, :-1] @ w.numpy() + bias.numpy(), atol=1e-3)
    np.testing.assert_allclose(slope, dense[:, :-1].T @ g.numpy(), atol=1e-3)
