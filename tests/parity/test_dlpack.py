"""DLPack both ways with PyTorch and JAX."""

import pytest

import typedtensor as tt

torch = pytest.importorskip("torch")


def test_memory_is_shared_with_pytorch(any_device):
    ours, theirs = tt.zeros((2, 3), device=any_device), torch.zeros(2, 3, device=any_device)
    exported, imported = torch.from_dlpack(ours.transpose(0, 1)), tt.from_dlpack(theirs.T)
    exported[2, 0] = theirs[0, 2] = 7
    assert ours.tolist() == imported.transpose(0, 1).tolist() == [[0, 0, 7], [0, 0, 0]]


def test_bf16_is_shared_although_numpy_cannot(any_device):
    ours, theirs = tt.zeros((2, 3), tt.bf16, any_device), torch.zeros(2, 3, dtype=torch.bfloat16, device=any_device)
    exported, imported = torch.from_dlpack(ours.transpose(0, 1)), tt.from_dlpack(theirs.T)
    exported[2, 0] = theirs[0, 2] = -1.5
    assert (exported.dtype, imported.dtype) == (torch.bfloat16, tt.bf16)
    assert ours.tolist() == imported.transpose(0, 1).tolist() == [[0, 0, -1.5], [0, 0, 0]]


def test_bf16_crosses_to_and_from_jax():
    jax = pytest.importorskip("jax")
    there = jax.numpy.from_dlpack(tt.tensor([1.5, -2], tt.bf16))
    assert there.dtype == jax.numpy.bfloat16 and tt.from_dlpack(there * 2).tolist() == [3, -4]


def test_awkward_views_arrive_with_the_right_values():
    jax = pytest.importorskip("jax")
    x = tt.arange(6, tt.f32).reshape((2, 3))
    for view in (x, x[::-1], x.transpose(0, 1), x[0, 0], x > 2, x.broadcast_to((2, 2, 3)), x[:0]):
        assert torch.from_dlpack(view).tolist() == jax.numpy.from_dlpack(view).tolist() == view.tolist()
    assert tt.from_dlpack(jax.numpy.arange(3)).tolist() == [0, 1, 2]


def test_what_cannot_be_shared_is_named():
    for theirs in (torch.ones(2, dtype=torch.uint16), torch.ones(2, requires_grad=True)):
        with pytest.raises(tt.DTypeError, match="from_dlpack: "):
            tt.from_dlpack(theirs)


def test_complex_numbers_are_shared():
    assert tt.from_dlpack(torch.ones(2) * 1j).tolist() == [1j, 1j]
