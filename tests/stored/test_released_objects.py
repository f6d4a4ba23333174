"""Pickles and checkpoints from release 0.1.0 open whole, and go on as they did there."""

import copy
import json
import pickle
import zipfile

import pytest
import released_objects as released
from released_objects import FOLDER, MODULES, OPTIMIZERS, VALUES, described, numbers

import typedtensor as tt

with zipfile.ZipFile(FOLDER / "pickles.zip") as archive:
    STORED = {name: archive.read(name) for name in archive.namelist()}
EXPECTED = json.loads(STORED["expected.json"])

eager_and_compiled = pytest.mark.parametrize("wrap", [lambda step: step, tt.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def opened(name):
    return pickle.loads(STORED[f"{name}.pickle"])


def as_then(name):
    # f16 is now rounded less often on the way.
    return pytest.approx(EXPECTED[name]["results"], abs=1e-2 if "f16" in name else 2e-5)


@pytest.mark.parametrize("name", VALUES)
def test_a_value_opens_whole(name):
    assert described(opened(name)) == EXPECTED[name]


def test_a_parameter_still_trains_and_weights_still_add():
    product, parameter, buffer = opened("recording")
    gradients = (product * parameter * buffer).sum().backward()
    assert (len(gradients), gradients[parameter].tolist()) == (1, (product * buffer).tolist())
    weights = opened("Weights")
    weights += weights.scale(1)
    assert weights == opened("Weights").scale(2)
    released.chain().set_weights(weights)


@eager_and_compiled
@pytest.mark.parametrize("name", MODULES)
def test_a_module_opens_whole_and_runs_and_trains(name, wrap):
    module = opened(name)
    assert described(module.state_dict()) == EXPECTED[name]["state"]
    assert released.run_and_train(module, released.input_for(name), wrap) == as_then(name)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_does_what_a_new_one_does(name):
    old, new = opened(name), MODULES[name][0]()
    assert repr(old) == repr(new)
    new.load_state_dict(old.state_dict())
    old.load_state_dict(new.state_dict())
    again = pickle.loads(pickle.dumps(copy.deepcopy(old.to("cpu"))))
    assert released.run_and_train(again, released.input_for(name)) == as_then(name)


def from_checkpoints(name):
    model, optimizer = released.untrained(name)
    model.load_state_dict(tt.load(FOLDER / f"{name}.model.safetensors"))
    optimizer.load_state_dict(tt.load(FOLDER / f"{name}.optimizer.safetensors"))
    return model, optimizer


@eager_and_compiled
@pytest.mark.parametrize("resume", [opened, from_checkpoints])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_resumes(name, resume, wrap):
    model, optimizer = resume(name)
    assert {key: numbers(value) for key, value in optimizer.state_dict().items()} == EXPECTED[name]["state"]
    assert optimizer.lr == EXPECTED[name]["lr"]
    assert released.train(model, optimizer, wrap) == as_then(name)
