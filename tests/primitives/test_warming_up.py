"""An eager op starts on NumPy and later gets a generated kernel. Nothing but the time may show it."""

import numpy as np
import pytest
from op_table import OPS, members

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.core import planning
from typedtensor.primitives import launching
from typedtensor.runtime import settings


@pytest.fixture
def warm(monkeypatch):
    """Runs a function on NumPy, and then until all that can has moved on. Gives both results, and how many did."""
    compiled, generate = [], launching.generated_kernel
    monkeypatch.setattr(launching, "generated_kernel", lambda call: compiled.append(call) or generate(call))
    monkeypatch.setattr(planning, "_LOWERING", 0)

    def run(function):
        with tt.use_kernels("auto"):
            monkeypatch.setattr(planning, "_COMPILING", np.inf)
            cold = [np.array(x.detach()) for x in function()]
            count = len(compiled)
            monkeypatch.setattr(planning, "_COMPILING", 0)
            hot = [[np.array(x.detach()) for x in function()] for _ in range(2)][-1]
        for first, last in zip(cold, hot, strict=True):
            is_number = first == first
            assert np.array_equal(is_number, last == last)
            assert first[is_number].tobytes() == last[is_number].tobytes()
        return hot, len(compiled) - count

    return run


def with_gradients(function, *inputs, weights=()):
    def run():
        tt.seed(1)
        traced = [x.trace() if x.dtype in (tt.f16, tt.bf16, tt.f32, tt.f64) else x for x in inputs]
        y = members(function(*traced))[0]
        if not y.is_recording:
            return [y]
        gradients = y.backward(tt.randn(y.shape, y.dtype))
        return [y, *(gradients[x] for x in (*traced, *weights) if x in gradients)]

    return run


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((70, 33), 0, tt.f32), ((5, 9, 130), 1, tt.f64), ((3, 17000), 1, tt.f32), ((2000, 3), 0, tt.bf16)],
)
def test_along_an_axis(warm, shape, axis, dtype):
    x = tt.randn(shape[::-1]).astype(dtype).permute(*range(len(shape))[::-1])
    wide = np.array(x).astype(np.float64)
    for name, wanted in {"softmax": softmax(wide, axis), "var": wide.var(axis), "max": wide.max(axis)}.items():
        (result, _), moved = warm(with_gradients(lambda x, name=name: getattr(x, name)(axis), x))
        assert moved
        np.testing.assert_allclose(result.astype(np.float64), wanted, rtol=1e-2 if dtype is tt.bf16 else 1e-5)


def test_a_batch_norm_of_channels_that_never_vary_gives_zeros(warm):
    x = tt.tensor([0.7, -3.3, 5.1, 9.9]).reshape((4, 1, 1)) + tt.zeros((64, 4, 14, 14))
    (result,), moved = warm(lambda: [nn.BatchNorm2d(4)(x)])
    assert moved
    np.testing.assert_allclose(result, 0, atol=5e-4)


def test_values_that_are_not_finite(warm):
    x = tt.tensor([[0.0, -0.0, np.nan], [-np.inf] * 3, [np.inf, 1e-42, -200.0], [-0.0, 0.0, -1.0]]).tile(700, 1)
    for function in (lambda x: x.log_softmax(-1), lambda x: x.max(1), lambda x: x.gelu(), lambda x: x.relu().log()):
        assert warm(with_gradients(function, x))[1]


def test_the_bits_stay_where_no_kernel_may_be_generated(warm, monkeypatch):
    monkeypatch.setattr(settings, "allows_generated", lambda device: False)
    x = tt.randn((70, 133))
    assert not warm(with_gradients(lambda x: x.exp().softmax(0).sum(1), x))[1]


def test_a_result_is_dense_though_the_call_moves_on_while_it_runs(monkeypatch):
    x, array_kernel = tt.randn((150, 140)).transpose(0, 1), planning.array_kernel

    def overtaken(call):
        def run(*arrays):  # As if another thread came meanwhile.
            if not overtaking:
                overtaking.append(call)
                for _ in range(3):
                    x + x
            return kernel(*arrays)

        kernel, overtaking = array_kernel(call), []
        return run

    for name, value in {"_LOWERING": 0, "_COMPILING": 0, "array_kernel": overtaken}.items():
        monkeypatch.setattr(planning, name, value)
    with tt.use_kernels("auto"):
        assert (x + x)._data.flags.c_contiguous


def test_training_gives_the_same_bits_cold_and_hot(warm):
    images, labels = tt.randn((6, 4, 9, 11)), tt.arange(6) % 3

    def train():
        tt.seed(2)
        front = nn.Sequential(nn.BatchNorm2d(4), nn.SiLU(), nn.GroupNorm(2, 4), nn.Dropout(0.1), nn.Flatten())
        model = nn.Sequential(front, nn.LayerNorm(396), nn.Linear(396, 3))
        optim.AdamW(model.parameters()).step(nn.cross_entropy(model(images), labels).backward())
        return model.state_dict().values()

    assert warm(train)[1] > 10


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in OPS if not op.variant], ids=lambda op: op.name)
def test_every_op(warm, op):
    dtypes = [dtype for dtype in (tt.f32, tt.bf16, tt.f64, tt.i32) if dtype in op.dtypes] or op.dtypes
    try:
        inputs = [list(map(tt.tensor, op.arrays(each, {"a": 37, "b": 50, "c": 18, "d": 6}, 0))) for each in dtypes[:2]]
        op.ours(*inputs[0])
    except tt.ShapeError:
        pytest.skip("its fixed arguments do not suit these sizes")
    for each in inputs:
        warm(with_gradients(op.ours, *each))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(6, 6, 3, 2, 1, groups=6), (3, 6, 9, 7)),
        (lambda: nn.Conv2d(5, 5, (5, 2), (1, 3), (2, 1), (2, 1), groups=5), (4, 5, 70, 33)),
        (lambda: nn.MaxPool2d(3, 2, 1), (2, 9, 61, 40)),
        (lambda: nn.AvgPool2d(2), (2, 10, 5, 6)),
    ],
)
def test_windows(warm, make, shape):
    layer, x = make(), tt.randn(shape).round()
    with tt.use_kernels("numpy"):
        wanted = with_gradients(layer, x)()
    results, moved = warm(with_gradients(layer, x))
    assert moved
    for result, each in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, each.detach(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 3), (3, 1)])
def test_axes_of_one_element(warm, shape):
    x = tt.randn(shape)
    (result, _), moved = warm(with_gradients(lambda x: x.softmax(0).sum(-1), x))
    assert moved
    np.testing.assert_allclose(result, softmax(x.numpy(), 0).sum(-1), rtol=1e-6)


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.bf16])
def test_remainders_and_overlapping_windows(warm, dtype):
    x, y = (tt.randn((60, 150)) * 1e3 ** tt.randn((60, 150))).astype(dtype), tt.randn((60, 150)).astype(dtype)
    (rest, *_), moved = warm(with_gradients(lambda x, y: x % y, x, y))
    assert moved
    np.testing.assert_array_equal(
        rest, (x.numpy().astype(dtype.working) % y.numpy().astype(dtype.working)).astype(dtype)
    )
    for size, step in [(3, 2), (20, 1), (140, 5)]:
        assert warm(with_gradients(lambda y, size=size, step=step: y.windows(size, step, 1), y))[1]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.LSTM(5, 19, bidirectional=True), (7, 9, 5)),
        (lambda: nn.GRU(3, 2), (1, 2, 3)),
    ],
)
def test_recurrences(warm, make, shape):
    layer = make()
    step = with_gradients(layer, tt.randn(shape), weights=layer.parameters())
    with tt.use_kernels("numpy"):
        wanted = step()
    results, moved = warm(step)
    assert moved >= 2
    for result, each in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, each.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"), [((19, 17), 1, tt.f32), ((300,), 0, tt.f64), ((9, 70), 0, tt.bf16)]
)
def test_the_gradient_of_a_running_product(warm, shape, axis, dtype):
    step = with_gradients(lambda x: x.cumprod(axis), (1 + tt.randn(shape) / 8).astype(dtype))
    with tt.use_kernels("numpy"):
        wanted = step()[1]
    (_, slope), moved = warm(step)
    assert moved >= 2
    np.testing.assert_allclose(slope.astype(float), wanted.astype(tt.f64), atol=0.1 if dtype is tt.bf16 else 1e-5)


@pytest.mark.parametrize("dtype", [tt.f32, tt.f64, tt.bf16])
def test_sparse_products(warm, dtype):
    positions = tt.tensor(np.random.default_rng(0).integers(-1, 9, (21, 13)))
    inputs = [tt.randn(shape).astype(dtype) for shape in ((9, 37), (21, 13), (37,))]
    assert (
        warm(with_gradients(lambda w, values, bias: tt.Sparse(positions, 9, values).affine(w, bias), *inputs))[1] >= 2
    )


@pytest.mark.parametrize(
    ("shape", "size"), [((7, 5, 11, 3), (4, 9)), ((3, 19, 2, 300), (5, 290)), ((1, 2, 9, 9), (3, 3))]
)
@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_resizing_few_or_many_lines(warm, shape, size, mode):
    assert warm(with_gradients(lambda x: nn.interpolate(x, size, mode), tt.randn(shape)))[1] >= 4
