"""What the op table does not reach in the composed ops: their edges, the makers, and all of them under `tt.jit`."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from op_table import OPS, members
from scipy import stats

import typedtensor as tt
from typedtensor.testing import assert_close


def with_gradients(op):
    def function(*inputs):
        inputs = [x.trace() if x.dtype == tt.f32 else x for x in inputs]
        results = members(op.ours(*inputs))
        if results[0].dtype != tt.f32:
            return results
        gradients = results[0].sin().sum().backward()
        return [*results, *(gradients[x] for x in inputs if x in gradients)]

    return function


@pytest.mark.parametrize("op", [op for op in OPS if not op.reads_values], ids=lambda op: op.name)
@pytest.mark.parametrize("kernels", ["numpy", pytest.param("compiled", marks=pytest.mark.slow)], indirect=True)
def test_every_op_under_jit(op, kernels):
    function = with_gradients(op)
    compiled = tt.jit(function)
    for seed in range(2):
        inputs = list(map(tt.tensor, op.arrays(tt.f32 if tt.f32 in op.dtypes else tt.i32, seed=seed)))
        results = compiled(*inputs)
        with tt.use_kernels("numpy"):
            for result, expected in zip(results, function(*inputs), strict=True):
                assert_close(result, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("function", [lambda x: x.nonzero(), lambda x: x.compress(x > 0)])
def test_a_size_from_values_cannot_be_traced(function):
    with pytest.raises(RuntimeError, match=r"(nonzero|compress): the size of its result depends on values"):
        tt.jit(function)(tt.ones((2,)))
    with pytest.raises(tt.DeviceError, match=r"(nonzero|compress): .*no values"):
        function(tt.ones((2,), device="meta"))


def test_nonzero_at_the_edges(any_device):
    assert tt.tensor([0.0, -0.0, math.nan], device=any_device).nonzero().tolist() == [[2]]
    assert [tt.tensor(value, device=any_device).nonzero().shape for value in (0, 5)] == [(0, 0), (1, 0)]


def test_reductions_of_nothing():
    x = tt.zeros((2, 0))
    assert [x.any(1).tolist(), x.all(1).tolist(), x.norm(axis=1, p=math.inf).tolist()] == [[0, 0], [1, 1], [0, 0]]


def test_lengths_of_zero_have_finite_gradients():
    x = tt.zeros((2, 3)).trace()
    for y in (x.std(1), x.norm(axis=1), x.norm(axis=1, p=3), x.norm(p=0.5)):
        assert y.sum().backward()[x].tolist() == [[0] * 3] * 2
    assert x.normalize().sum().backward()[x].isfinite().all()


def test_narrow_floats_do_not_overflow_on_the_way():
    x = tt.tensor([3000, -4000], tt.f16)
    assert [x.norm().item(), x.std().item()] == [5000, 3500]
    assert_close(x.normalize(), np.float16([0.6, -0.8]))


@pytest.mark.parametrize("diagonal", [-(2**70), -2, 0, 1, 9])
def test_triangles_leave_zeros_even_over_nan(diagonal):
    array = np.full((2, 3, 4), math.nan)
    for name in ("tril", "triu"):
        expected = getattr(np, name)(array, max(diagonal, -9))
        assert np.array_equal(getattr(tt.tensor(array), name)(diagonal).numpy(), expected, equal_nan=True)


def test_one_hot_checks_its_range_and_counts_past_a_small_dtype(device):
    assert tt.tensor(44, tt.u8, device).one_hot(301, tt.bool_).nonzero().tolist() == [[44]]
    with pytest.raises(IndexError, match=r"one_hot: Index out of bounds: index=\[3\] at position \[1\]"):
        tt.tensor([0, 3], device=device).one_hot(3).tolist()


def test_eye_and_linspace(any_device):
    for n in (0, 1, 3):
        assert tt.eye(n, tt.i32, any_device).tolist() == np.eye(n).tolist()
    for count in (0, 1, 2, 50):
        assert tt.linspace(-0.3, 1.1, count, tt.f64, any_device).tolist() == np.linspace(-0.3, 1.1, count).tolist()


def test_randint_is_even_and_within_its_range(device):
    counts = np.bincount(tt.randint(7, (100, 70), device=device).numpy().ravel())
    assert len(counts) == 7 and stats.chisquare(counts).pvalue > 1e-3
    assert tt.randint(256, (4000,), tt.u8, device).max().item() == 255
    assert tt.randint(2**63 - 1, (40,), device=device).max().item() > 2**62
    with pytest.raises(OverflowError, match="randint: 256 is outside the range of u8"):
        tt.randint(257, (1,), tt.u8)


@pytest.mark.parametrize("dtype", [tt.f16, tt.f32])
def test_categorical_draws_from_the_softmax(dtype, device):
    logits = tt.tensor([101, 100, -math.inf, 97.5], dtype, device)
    counts = np.bincount(tt.categorical(logits.broadcast_to((4, 5000, 4))).numpy().ravel())
    expected = logits.astype(tt.f64).softmax().numpy() * 20_000
    assert counts[2] == 0 and stats.chisquare(counts[[0, 1, 3]], expected[[0, 1, 3]]).pvalue > 1e-3


@pytest.mark.parametrize("row", [[-math.inf, -math.inf], [0, math.nan]])
def test_categorical_needs_a_class_to_draw(row, device):
    for draw in (tt.categorical, tt.jit(tt.categorical)):
        with pytest.raises(ValueError, match=r"categorical: the logits at \[1\] are all -inf, or one is NaN"):
            draw(tt.tensor([[0, 0], row], tt.f32, device)).tolist()


def test_the_makers_under_jit_and_on_meta():
    def made(logits):
        where = {"device": logits.device}
        return tt.eye(2, **where), tt.linspace(0, 1, 3, **where), tt.randint(99, (5,), **where), tt.categorical(logits)

    compiled, logits, runs = tt.jit(made), tt.zeros((6, 50)), []
    for function in (made, compiled):
        tt.seed(0)
        runs.append([x.tolist() for _ in range(2) for x in function(logits)])
    assert runs[0] == runs[1] and runs[0][2:4] != runs[0][6:]
    assert [x.shape for x in made(logits.to("meta"))] == [(2, 2), (3,), (5,), (6,)]


@pytest.mark.parametrize(
    ("call", "error", "spelling"),
    [
        (lambda x: x.norm(1), TypeError, r"norm: .*x\.norm\(axis=1\) or x\.norm\(p=1\)"),
        (lambda x: x.tile(2), TypeError, r"tile: .*x\.tile\(n, axis=0\)"),
        (lambda x: x.normalize(), tt.ShapeError, r"normalize: .*x\.normalize\(-1\)"),
        (lambda x: x.astype(tt.i64).norm(axis=1), tt.DTypeError, "norm: needs a floating-point tensor"),
    ],
)
def test_a_call_that_means_something_else_in_numpy_and_pytorch_is_refused(call, error, spelling):
    with pytest.raises(error, match=spelling):
        call(tt.ones((2, 2, 2)))


def test_a_named_tuple_or_a_subclass_of_list_is_joined_as_any_other_is():
    class Rows(list):
        pass

    rows = Rows([tt.tensor([1, 2]), tt.tensor([3, 4])])
    assert tt.stack(NamedTuple("Pair", [("a", object), ("b", object)])(*rows)).tolist() == [[1, 2], [3, 4]]
    assert tt.concat(rows, 0).tolist() == [1, 2, 3, 4]
    rows.pop()
    assert tt.concat(rows, 0).tolist() == [1, 2]


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2)])
def test_many_small_images_are_convolved_as_each_is_alone(stride, groups):
    layer, x = tt.nn.Conv2d(4, 6, (3, 2), stride, 1, groups=groups, dtype=tt.f64), tt.randn((11, 4, 5, 3), tt.f64)

    def results(y):
        gradients = y.sin().sum().backward()
        return y.detach(), gradients[x], gradients[layer.weight]

    with tt.use_kernels("numpy"):
        alone = results(tt.concat([layer(x.trace()[at : at + 1]) for at in range(len(x))]))
        for found, wanted in zip(results(layer(x.trace())), alone, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_a_large_reshape_is_a_view_where_it_can_be_and_else_a_copy(kernels):
    array = np.arange(40 * 30 * 20, dtype=np.float32).reshape(40, 30, 20)
    x = tt.tensor(array)
    copied = x.permute(2, 1, 0).flatten(1)
    np.testing.assert_array_equal(copied, array.T.reshape(20, -1))
    with pytest.raises(ValueError, match="had to copy"):
        copied.clear()
    x.permute(2, 0, 1).flatten(1).clear()
    assert not x.any().item()
