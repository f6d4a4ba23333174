"""Saving and loading: round trips, files that are not checkpoints, and runs that are killed or resumed."""

import io
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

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
    state = {str(dtype): grid.astype(dtype) for dtype in DTYPES if dtype is not tt.c128} | {
        "transposed": grid.transpose(0, 1),
        "broadcast": grid[0].broadcast_to((2, 3)),
        "scalar": tt.tensor(2.5),
        "empty": tt.zeros((0, 3)),
        'odd "näme"\n': nn.parameter(tt.ones((2,))) * 2,
    }
    tt.save(state, path)
    loaded = tt.load(str(path), widen=False)
    assert described(loaded) == described(state)
    loaded["f32"].clear()
    assert described(tt.load(path)) == described(state | {"bf16": state["f32"]})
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


def test_bfloat16_arrives_as_f32_unless_it_is_asked_for(path):
    save_file({"w": np.array([1.5, -3.0], ml_dtypes.bfloat16)}, path)
    assert described(tt.load(path)) == {"w": ((2,), tt.f32, [1.5, -3.0])}
    assert described(tt.load(path, widen=False)) == {"w": ((2,), tt.bf16, [1.5, -3.0])}
    tt.save(tt.load(path, widen=False), path)
    assert described(load_file(path)) == {"w": ((2,), ml_dtypes.bfloat16, [1.5, -3.0])}


def test_the_library_reads_what_we_write_and_widening_goes_by_parts(path):
    state = {"flags": tt.tensor([True, False, True]), "wide": tt.randn((3, 5), tt.f64)[::-1, ::2], "one": tt.ones(())}
    tt.save(state, path)
    assert described(load_file(path)) == described(state)
    values = np.random.default_rng(0).normal(size=(700, 1001)).astype(ml_dtypes.bfloat16)
    save_file({"w": values, "none": values[:0]}, path)
    assert np.array_equal(tt.load(path)["w"].numpy(), values.astype(np.float32))
    assert (tt.load(path, "meta")["w"].shape, tt.load(path, "meta")["w"].dtype) == ((700, 1001), tt.f32)


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_saving_needs_room_for_one_tensor_at_most(path):
    script = """
import resource, sys
import numpy as np
from typedtensor import from_numpy, save
state = {str(at): from_numpy(np.ones((2048, 1024), "f4")).transpose(0, 1) for at in range(6)}
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (12 << 20),) * 2)
save(state, sys.argv[1])
try:
    save({"large": state["0"].broadcast_to((64, 1024, 2048))}, sys.argv[1])
except MemoryError:
    print("refused")
"""
    child = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[1], capture_output=True)
    assert (child.returncode, child.stdout) == (0, b"refused\n")
    assert (len(tt.load(path)), list(path.parent.iterdir())) == (6, [path])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_loading_makes_one_copy_which_outlives_the_file(path, dtype):
    save_file({str(at): np.full(1 << 20, at, dtype) for at in range(2)}, path)
    state = tt.load(path)
    assert peak_of(lambda: tt.load(path)) < 1.1 * (8 << 20)
    path.write_bytes(b"")
    state["0"].write(state["1"] + 1)
    assert [(value.min().item(), value.max().item()) for value in state.values()] == [(2, 2), (1, 1)]


@pytest.fixture
def index(tmp_path):
    """A model in two shards, laid out as in Hugging Face's cache, where every file is a link."""
    (tmp_path / "snapshot").mkdir()
    save_file({"a": np.ones(1, np.float32), "c": np.arange(2)}, tmp_path / "blob1")
    save_file({"b": np.array([2.5], ml_dtypes.bfloat16)}, tmp_path / "blob2")
    (tmp_path / "blob3").write_text(json.dumps({"weight_map": {"a": "one", "b": "two", "c": "one"}}), "utf-8-sig")
    for name, blob in {"one": "blob1", "two": "blob2", "model.safetensors.index.json": "blob3"}.items():
        (tmp_path / "snapshot" / name).symlink_to(Path("..") / blob)
    return tmp_path / "snapshot" / "model.safetensors.index.json"


def test_a_sharded_model_loads_through_its_index(index):
    assert {name: value.tolist() for name, value in tt.load(index).items()} == {"a": [1], "b": [2.5], "c": [0, 1]}


@pytest.mark.parametrize(
    ("shard", "error", "words"),
    [
        ("three", FileNotFoundError, "not beside it: three"),
        ("one", ValueError, "not there: b in one"),
        (2, ValueError, "not a model's index"),
        *[(name, ValueError, "must lie beside") for name in ("../blob2", "..\\blob2", "{}/blob2", "C:two", "..", "")],
    ],
)
def test_a_shard_that_is_missing_or_elsewhere_is_refused(index, tmp_path, shard, error, words):
    index.write_text(json.dumps({"weight_map": {"a": "one", "b": shard if shard == 2 else shard.format(tmp_path)}}))
    with pytest.raises(error, match=rf"index\.json.*{words}"):
        tt.load(index)


@pytest.mark.parametrize(("text", "words"), [("", "not JSON"), ("[]", "weight_map"), ('{"layers": 2}', "weight_map")])
def test_other_json_is_not_taken_for_an_index(index, text, words):
    index.write_text(text)
    with pytest.raises(ValueError, match=words):
        tt.load(index)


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
def test_saving_onto_a_link_replaces_the_link_and_keeps_the_files_mode(path):
    tt.save({"old": tt.ones((1,))}, path)
    path.chmod(0o600)
    link, dangling = path.with_name("latest"), path.with_name("dangling")
    link.symlink_to(path)
    dangling.symlink_to(path.with_name("nowhere"))
    for each in (link, dangling):
        tt.save({"w": tt.ones((1,))}, each)
        assert (each.is_symlink(), list(tt.load(each))) == (False, ["w"])
    assert (list(tt.load(path)), link.stat().st_mode & 0o777) == (["old"], 0o600)
    assert not path.with_name("nowhere").exists()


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
