"""What is particular to a GPU, and whole training steps there."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.runtime import devices, index_errors
from typedtensor.testing import assert_close


def _no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


def _cupy(count):
    return SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count)))


@pytest.mark.parametrize(
    ("cupy", "advice"),
    [(None, "install cupy-cuda12x"), (_cupy(_no_driver), "update the driver"), (_cupy(lambda: 2), "cuda:0 to cuda:1")],
)
def test_a_missing_gpu_says_what_to_do(monkeypatch, cupy, advice):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(devices.DeviceError, match=advice):
        tt.zeros((1,), device="cuda:99")


@pytest.mark.gpu
def test_mixed_devices_and_lack_of_memory(cuda):
    with pytest.raises(tt.DeviceError, match="move one with"):
        tt.ones((2,)) + tt.ones((2,), device=cuda)
    with pytest.raises(MemoryError, match="smaller batch"):
        tt.ones((2**48,), device=cuda)


@pytest.mark.gpu
def test_gradients_cross_devices_and_files(cuda, tmp_path):
    x = tt.tensor([1.0, 2.0])
    y = x.trace().to(cuda).square()
    assert_close(y.sum().backward()[x], [2, 4])
    tt.save({"y": y}, tmp_path / "y.safetensors")
    assert_close(tt.load(tmp_path / "y.safetensors")["y"], [1, 4])


@pytest.mark.gpu
def test_a_bad_index_raises_before_any_write_or_after_a_bounded_wait(cuda):
    x, index = tt.ones((3,), device=cuda), tt.tensor([3], device=cuda)
    x.gather(index)
    with pytest.raises(IndexError, match=r"index=\[3\]"):
        x.clear()
    with pytest.raises(IndexError, match=r"index=\[3\]"):
        for _ in range(index_errors.MOST_UNCHECKED):
            x.gather(index)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.gpu
def test_stacks_of_large_integers_multiply_exactly(cuda):
    a = np.full((2, 1, 2), 2**30 + 1)
    assert_close(tt.tensor(a, device=cuda) @ tt.tensor(a.mT, device=cuda), a @ a.mT)


def _transformer():
    layers = [nn.Embedding(5, 6), nn.LayerNorm(6), nn.MultiHeadAttention(6, 2), nn.Dropout(0.25), nn.Linear(6, 5)]
    return layers, lambda labels: labels, (2, 3)


def _convolutional():
    images = tt.randn((2, 1, 6, 6))
    layers = [nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 5)]
    return layers, lambda labels: images.to(labels.device), (2,)


def _sparse():
    return [nn.SparseLinear(5, 37, "screlu"), nn.Linear(37, 5)], lambda labels: tt.Sparse(labels[:, None] - 1, 5), (3,)


@pytest.mark.gpu
@pytest.mark.parametrize("model", [_transformer, _convolutional, _sparse])
@pytest.mark.parametrize("compiled", [False, True])
def test_training_follows_the_cpu(cuda, model, compiled):
    def train(device, wrap):
        tt.seed(0)
        layers, inputs_for, shape = model()
        optimiser = tt.optim.AdamW([p for layer in layers for p in layer.to(device).parameters()], lr=0.01, eps=1e-3)

        @wrap
        def step(x, labels):
            for layer in layers:
                x = layer(x)
            loss = nn.cross_entropy(x, labels)
            optimiser.step(loss.backward())
            return loss

        labels = tt.tensor(np.arange(np.prod(shape)).reshape(shape) % 5, device=device)
        first = step(inputs_for(labels), labels)
        with pytest.raises(IndexError, match="Index out of bounds"):
            step(inputs_for(labels), labels + 5)
        return tt.stack([first, step(inputs_for(labels), labels)])

    wrap = tt.jit if compiled else lambda function: function
    with tt.use_kernels("numpy"):
        expected = train("cpu", wrap)
    assert_close(train(cuda, wrap), expected, rtol=1e-4)


@pytest.mark.gpu
def test_products_keep_every_bit_unless_fewer_are_asked_for(cuda):
    if not hasattr(sys.modules["cupy"].cuda.Device(), "compute_capability"):
        pytest.skip("needs a real card")
    a, eye = tt.full((512, 512), 1 + 2**-20, device=cuda), tt.eye(512, device=cuda)
    for product in (lambda a: a @ eye, tt.jit(lambda a: a @ eye)):
        assert product(a).min().item() == 1 + 2**-20
        with tt.matmul_precision("tf32"):
            has_tf32 = int(sys.modules["cupy"].cuda.Device().compute_capability) >= 80
            assert product(a).max().item() == (1 if has_tf32 else 1 + 2**-20)


@pytest.mark.gpu
def test_a_bad_index_is_raised_on_the_thread_that_reads_the_result_and_on_its_own(cuda):
    x, index = tt.ones((3,), device=cuda), tt.tensor([3], device=cuda)
    with ThreadPoolExecutor(1) as other:
        with pytest.raises(IndexError, match=r"index=\[3\]"):
            other.submit(x.gather, index).result().tolist()
        assert x.tolist() == [1, 1, 1]
        with pytest.raises(IndexError, match=r"index=\[3\]"):
            other.submit(x.tolist).result()
        assert other.submit(lambda: x.gather(index - 1).tolist()).result() == [1]


@pytest.mark.gpu
def test_a_part_of_a_broadcast_view_is_read_only_and_a_copy_is_not(cuda):
    spread = tt.ones((3,), device=cuda).broadcast_to((2, 3))
    for view in (spread[0], spread[:1].transpose(0, 1), spread[1].reshape((3, 1))):
        with pytest.raises(ValueError, match="read-only"):
            view.clear()
    with tt.use_kernels("numpy"):
        for copy in (spread.clone(), spread + 1):
            copy[0].clear()
    assert spread.sum().item() == 6


@pytest.mark.gpu
def test_memory_is_shared_with_cupy_or_copied_as_asked(cuda):
    cupy = sys.modules["cupy"]
    if not hasattr(cupy.cuda.Device(), "compute_capability"):
        pytest.skip("needs the real CuPy")
    x = tt.tensor([1.0, 2.0], device=cuda)
    shared, copied = cupy.asarray(x), cupy.from_dlpack(x, copy=True)
    taken = tt.tensor(shared, tt.f64)
    x.clear()
    assert (shared.tolist(), copied.tolist(), taken.tolist(), taken.device) == ([0, 0], [1, 2], [1, 2], cuda)
    assert not hasattr(tt.ones((1,)), "__cuda_array_interface__")


@pytest.mark.gpu
def test_a_new_thread_can_begin_with_a_product(cuda):
    a = tt.ones((2, 2), device=cuda)
    a @ a  # Its memory goes back to the pool, so that the other thread need not ask the driver for any.
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: a @ a).result().tolist() == [[2, 2], [2, 2]]


@pytest.mark.gpu
def test_a_bad_index_on_another_stream_is_not_missed(cuda):
    x, index = tt.ones((3,), device=cuda), tt.tensor([3], device=cuda)
    assert x.gather(index - 1).tolist() == [1]
    with sys.modules["cupy"].cuda.Stream(non_blocking=True):
        gathered = x.gather(index)
    with pytest.raises(IndexError, match=r"index=\[3\]"):
        gathered.tolist()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nans_of_either_sign_sort_last_and_the_first_is_the_extreme(cuda, dtype):
    x = np.random.default_rng(0).standard_normal(20_000).astype(dtype)
    x[[700, 9000, 19_000]] = np.nan, -np.nan, np.nan
    ours = tt.tensor(x, device=cuda)
    np.testing.assert_array_equal(ours.argsort(0).numpy(), np.argsort(x, kind="stable"))
    assert ours.argmax(0).item() == ours.argmin(0).item() == 700
    rows = x.reshape(4, 5000)
    np.testing.assert_array_equal(ours.reshape(rows.shape).argmin(1).numpy(), rows.argmin(1))
