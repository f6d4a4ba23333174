"""`f16` and `bf16` are only stored narrow: an op gives what it would in a wide dtype, rounded once."""

import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import typedtensor as tt
from typedtensor import bf16, f16, f32, f64, nn

each_narrow = pytest.mark.parametrize("dtype", [f16, bf16], ids=str)


def assert_rounded_once(function, dtype, *inputs, device="cpu"):
    """Values and gradients, against the same op in f64 on the same numbers."""

    def outcome(kind, where):
        given = [x.astype(dtype).astype(kind).to(where).trace() if x.dtype == f32 else x.to(where) for x in inputs]
        result = function(*given)
        grads = result.backward(tt.ones_like(result))
        return [result, *(grads[x] for x in given if x.dtype == kind)]

    ours = outcome(dtype, device)
    with tt.use_kernels("numpy"):
        exact = outcome(f64, "cpu")
    for result, expected in zip(ours, exact, strict=True):
        assert result.dtype == dtype
        wanted = expected.astype(dtype).astype(f64).numpy()
        assert np.isfinite(wanted).all(), "the case itself must fit"
        step = 2.0 ** (1 - dtype.significand_bits)
        tt.testing.assert_close(result, wanted, rtol=step, atol=1e-7 + 1e-5 * np.abs(wanted).max())


def test_casts_to_bf16_round_as_ml_dtypes_does(device):
    halfway = (np.arange(2**16, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = halfway.view(np.float32)
    ours = tt.tensor(x, device=device).astype(bf16)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ours.astype(f32).numpy(), x.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_bf16_comes_from_and_goes_to_python_and_numpy():
    array = np.array([1.5, -3e38], ml_dtypes.bfloat16)
    for x in (
        tt.tensor(array),
        tt.from_numpy(array),
        tt.tensor([1.5, -3e38], bf16),
        pickle.loads(pickle.dumps(tt.tensor(array))),
    ):
        assert (x.dtype, x.tolist(), x.numpy().dtype) == (bf16, array.tolist(), array.dtype)
    assert "dtype=bf16" in repr(x) and tt.zeros((), x.dtype).dtype == bf16 != tt.zeros((), f16).dtype
    assert tt.arange(259, bf16)[-3:].tolist() == [256, 256, 258]
    assert tt.rand((5000,), bf16).max().item() < 1
    assert x.apply_fn(lambda v: (v > 0).where(v * v, 1)).tolist() == [2.25, 1]


def test_ml_dtypes_is_imported_only_for_bf16():
    program = (
        "import sys, typedtensor as tt\n"
        "x = tt.nn.Linear(2, 2)(tt.ones((2,))).astype(tt.f16)\n"
        "assert x.dtype == tt.f16 and 'ml_dtypes' not in sys.modules\n"
        "assert x.astype(tt.bf16).dtype.name == 'bfloat16'"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


def zeros(*shape):
    return tt.zeros(shape, tt.i64)


CASES = {
    "sum": (lambda x: x.sum(0), lambda: [tt.rand((5000, 3))]),
    "mean": (lambda x: x.mean(), lambda: [300 * tt.rand((1000,))]),
    "var": (lambda x: x.var(0), lambda: [200 * tt.randn((500, 2))]),
    "a tensor with many uses": (lambda x: tt.stack([x * 1.1 for _ in range(300)]), lambda: [tt.ones((2,))]),
    "tied max": (lambda x: x.max() * 1024, lambda: [tt.ones((70_000,))]),
    "logsumexp": (lambda x: x.logsumexp() * 1024, lambda: [tt.zeros((70_000,))]),
    "product": (lambda a, b: a @ b, lambda: [tt.rand((9, 3000)), tt.rand((3000, 5))]),
    "thin product": (lambda a, b: tt.gemm(a, b, transpose_b=True), lambda: [tt.rand((2, 1, 300)), tt.rand((7, 300))]),
    "stacked product": (lambda a, b: a @ b, lambda: [tt.rand((2, 3, 300)), tt.rand((2, 300, 5))]),
    "gather": (lambda x, index: x.gather(index), lambda: [tt.ones((2, 3)), zeros(5000)]),
    "sparse": (
        lambda w, at, values: tt.Sparse(at, 2, values) @ w,
        lambda: [tt.tensor([[300.0], [-300.0]]), tt.tensor([[0, 1]]), tt.tensor([[300.0, 298.0]])],
    ),
    "convolution": (
        nn.conv2d,
        lambda: [tt.rand((600, 1, 9, 9)), tt.rand((1, 1, 5, 5))],
    ),
    "max pool": (nn.MaxPool2d(19, 1, 9), lambda: [tt.arange(361, f32).reshape((1, 1, 19, 19))]),
    "average pool": (nn.AvgPool2d(3, 1), lambda: [tt.full((1, 1, 4, 4), 6e4)]),
    "batch norm": (
        lambda x: nn.BatchNorm1d(2, dtype=x.dtype, device=x.device)(x)[0],
        lambda: [400 * tt.randn((50, 2))],
    ),
    "group norm": (
        lambda x: nn.GroupNorm(1, 50, dtype=x.dtype, device=x.device)(x)[:, 0],
        lambda: [400 * tt.randn((2, 50))],
    ),
    "layer norm": (
        lambda x: nn.LayerNorm(50, dtype=x.dtype, device=x.device)(x)[:, 0],
        lambda: [400 * tt.randn((2, 50))],
    ),
    "mse": (nn.mse_loss, lambda: [tt.tensor([300.0, 0, 0, 0]), tt.zeros((4,))]),
    "l1": (nn.l1_loss, lambda: [tt.tensor([6e4, 0, 0, 0]), tt.tensor([-6e4, 1, 1, 1])]),
    "huber": (lambda x, y: nn.huber_loss(x, y, 500.0), lambda: [tt.tensor([400.0, 0, 0, 0]), tt.zeros((4,))]),
    "ignore_index": (
        lambda x, labels: nn.cross_entropy(x, labels, ignore_index=-100, label_smoothing=0.1) * 1024,
        lambda: [tt.zeros((70_000, 2)), zeros(70_000)],
    ),
}


@each_narrow
@pytest.mark.parametrize("name", CASES)
def test_an_op_rounds_only_its_result(name, dtype, device):
    function, inputs = CASES[name]
    assert_rounded_once(function, dtype, *inputs(), device=device)


@each_narrow
@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_optimiser_state_is_f32(name, dtype):
    def final_state(kind):
        weight = nn.parameter(tt.zeros((1,), kind))
        optimizer = getattr(tt.optim, name)([weight], lr=1e-3, **({} if name == "Adam" else {"momentum": 0.9}))
        for gradient in (2**-10, 0, 2**-12):
            optimizer.step({weight: tt.full((1,), gradient, kind)})
        return weight.item(), {name: each.tolist() for name, each in optimizer.state_dict().items()}

    (weight, state), (wide_weight, wide_state) = final_state(dtype), final_state(f32)
    assert state == wide_state | {"0.unrounded": [wide_weight]}
    assert weight == pytest.approx(wide_weight, rel=2e-2, abs=1e-7)


@each_narrow
@pytest.mark.parametrize("wrap", [lambda layer: layer, tt.jit], ids=["eager", "jit"])
def test_running_statistics_reach_their_limit_and_start_again_from_what_is_loaded(dtype, wrap):
    layer = nn.BatchNorm1d(2, momentum=0.02, dtype=dtype)
    fresh, x = layer.state_dict(), tt.tensor([[99.0, -400.0], [101.0, 400.0]], dtype)
    train = wrap(layer)
    for _ in range(500):
        train(x)
    assert (layer.running_mean.tolist(), layer.running_var[0].item()) == ([100, 0], 2)
    tt.testing.assert_close(layer.eval()(x)[1], [0.5**0.5] * 2)  # The second variance is past the range of f16.
    layer.train().load_state_dict(fresh)
    train(x)
    assert layer.running_mean.tolist() == [2, 0]


def test_clipping_by_a_scale_that_f16_cannot_hold():
    weight = nn.parameter(tt.zeros((10_000,), f16))
    clipped = tt.optim.clip_gradient_norm({weight: tt.full((10_000,), 6e4, f16)}, [weight], 0.1)
    tt.testing.assert_close(clipped[weight], np.full(10_000, 1e-3), atol=0)
