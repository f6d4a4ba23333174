"""Saving and loading: round trips, files that are not checkpoints, and runs that are killed or resumed."""

import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.shapes.dtypes import DTYPES

FIXTURE = Path(__file__).parent / "fixtures" / "checkpoint_v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def described(state):
    return {name: (value.shape, value.dtype, value.tolist()) for name, value in state.items()}


def test_every_dtype_and_layout_survives(path):
    grid = tt.arange(6).reshape((2, 3))
    state = {str(dtype): grid.astype(dtype) for dtype in DTYPES} | {
        "transposed": grid.transpose(0, 1),
        "broadcast": grid[0].broadcast_to((2, 3)),
        "scalar": tt.tensor(2.5),
        "empty": tt.zeros((0, 3)),
        'odd "näme"\n': nn.parameter(tt.ones((2,))) * 2,
    }
    tt.save(state, path)
    loaded = tt.load(str(path))
    assert described(loaded) == described(state)
    loaded["f32"].clear()
    assert described(tt.load(path)) == described(state)
    tt.save({}, path)
    assert tt.load(path) == {}


def test_a_file_of_format_1_still_loads_and_new_files_record_their_format(path):
    state = tt.load(FIXTURE)
    assert {name: value.tolist() for name, value in state.items()} == {
        "weight": [[1, 2, 3], [4, 5, 6]],
        "bias": [0.5, -0.5],
    }
    layer = nn.Linear(3, 2)
    layer.load_state_dict(state)
    tt.save(layer.get_weights(), path)
    with safe_open(path, "numpy") as file:
        assert file.metadata()["typedtensor_format"] == "1"


def test_bfloat16_arrives_as_f32(path):
    save_file({"w": np.array([1.5, -3.0], ml_dtypes.bfloat16)}, path)
    assert described(tt.load(path)) == {"w": ((2,), tt.f32, [1.5, -3.0])}


def written_by(save):
    content = io.BytesIO()
    save(content, np.zeros(3))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (FIXTURE.read_bytes()[:5], "truncated"),
        (FIXTURE.read_bytes()[:40], "truncated"),
        (FIXTURE.read_bytes()[:-1], "truncated"),
        (pickle.dumps({"weight": [1.0]}), "it is a pickle"),
        (written_by(np.savez), "zip archive"),
        (written_by(np.save), "NumPy"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>Not found</title>", "not a safetensors file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"state\.safetensors.*{cause}"):
        tt.load(path)


def test_a_newer_format_an_unknown_dtype_and_a_missing_file(path):
    with pytest.raises(FileNotFoundError, match=r"state\.safetensors"):
        tt.load(path)
    save_file({}, path, {"typedtensor_format": "2"})
    with pytest.raises(ValueError, match="format version 2"):
        tt.load(path)
    save_file({"counts": np.zeros(2, np.uint32)}, path)
    with pytest.raises(ValueError, match="counts is U32"):
        tt.load(path)


def test_a_failed_save_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    tt.save({"w": tt.ones((2,))}, path)
    for state in ({"w": [1.0]}, {"w": tt.zeros((2,), device="meta")}, {"__metadata__": tt.ones(())}, nn.ReLU()):
        with pytest.raises((TypeError, ValueError), match="save: "):
            tt.save(state, path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*state\.safetensors"):
        tt.save({"w": tt.zeros((2,))}, path)
    assert tt.load(path)["w"].tolist() == [1, 1]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX resource limits")
def test_a_process_killed_in_mid_write_leaves_the_old_file(path):
    tt.save({"w": tt.ones((2,))}, path)
    # The kernel kills the child as its file passes 4 KB.
    script = """
import resource, signal, sys
import safetensors.numpy
from typedtensor import save, zeros
state = {"w": zeros((10_000,))}
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
save(state, sys.argv[1])
"""
    child = subprocess.run([sys.executable, "-B", "-c", script, path], cwd=Path(__file__).parents[1], check=False)
    assert child.returncode < 0
    assert [each.stat().st_size for each in path.parent.glob(".*.partial")] == [4096]
    assert tt.load(path)["w"].tolist() == [1, 1]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_through_a_link_keeps_the_link_and_the_files_mode(path):
    path.touch(mode=0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    tt.save({"w": tt.ones((1,))}, link)
    assert link.is_symlink()
    assert (list(tt.load(path)), path.stat().st_mode & 0o777) == (["w"], 0o600)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda weights: optim.AdamW(weights, amsgrad=True),
        lambda weights: optim.SGD(weights, momentum=0.9, dampening=0.1),
        lambda weights: optim.RMSprop(weights, momentum=0.5, centered=True),
    ],
)
@pytest.mark.parametrize("wrap", [lambda step: step, tt.jit], ids=["eager", "jit"])
def test_training_resumes_bit_for_bit(tmp_path, make_optimizer, wrap):
    x, y = tt.randn((16, 3)), tt.randn((16, 1))

    def start():
        model = nn.Input((nn.BATCH, 3)).then(nn.BatchNorm1d(3)).then(nn.Dropout(0.3)).then(nn.Linear(3, 1))
        return model, make_optimizer(model.parameters())

    def train(model, optimizer):
        step = wrap(lambda inputs, targets: optimizer.step(nn.mse_loss(model(inputs), targets).backward()))
        with tt.use_kernels("numpy"):
            for inputs, targets in tt.batches(x, y, size=4):
                step(inputs, targets)
                optimizer.lr *= 0.9
        return described(model.state_dict()), described(optimizer.state_dict())

    model, optimizer = start()
    train(model, optimizer)
    tt.save(model.state_dict(), tmp_path / "model")
    tt.save(optimizer.state_dict(), tmp_path / "optimizer")
    tt.save({"state": tt.random_state()}, tmp_path / "random")
    uninterrupted = train(model, optimizer)

    model, optimizer = start()
    model.load_state_dict(tt.load(tmp_path / "model"))
    optimizer.load_state_dict(tt.load(tmp_path / "optimizer"))
    tt.set_random_state(tt.load(tmp_path / "random")["state"])
    assert train(model, optimizer) == uninterrupted
