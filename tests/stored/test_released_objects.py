"""Pickles and checkpoints from release 0.1.0 open whole, and go on as they did there."""

import copy
import io
import json
import pathlib
import pickle
import subprocess
import sys
import zipfile

import pytest
import released_extras as extras
import released_objects as released
from released_objects import FOLDER, OPTIMIZERS, described, numbers

import typedtensor as tt

STORED, EXPECTED = {}, {}
for path in (FOLDER / "pickles.zip", extras.ARCHIVE):
    with zipfile.ZipFile(path) as archive:
        STORED |= {name: archive.read(name) for name in archive.namelist()}
    EXPECTED |= json.loads(STORED["expected.json"])
MODULES = released.MODULES | extras.MODULES
VALUES = [*released.VALUES, *(f"value-{name}" for name in extras.VALUES)]

eager_and_compiled = pytest.mark.parametrize("wrap", [lambda step: step, tt.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def opened(name):
    return pickle.loads(STORED[f"{name}.pickle"])


def as_then(name):
    # Narrow floats are now rounded less often on the way.
    return pytest.approx(EXPECTED[name]["results"], abs=2e-2 if "f16" in name else 2e-5)


def saved_then(module, name):
    """Its state but for the plain tensors, which that release did not save."""
    state = module.state_dict()
    return {key: state[key] for key in EXPECTED[name]["state"][1]}


def results_of(module, name, wrap=lambda step: step):
    class AsReleased:
        parameters = staticmethod(module.parameters)

        def __call__(self, x):
            return module(x)

        def state_dict(self):
            return saved_then(module, name)

    given = MODULES[name][1]
    return released.run_and_train(AsReleased(), given() if callable(given) else released.wave(given), wrap)


def checkpoint(name, folder):
    (folder / name).write_bytes(STORED[name])
    return tt.load(folder / name, widen=False)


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
    assert described(saved_then(module, name)) == EXPECTED[name]["state"]
    assert results_of(module, name, wrap) == as_then(name)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_does_what_a_new_one_does(name):
    old, new = opened(name), MODULES[name][0]()
    assert repr(old) == repr(new)
    new.load_state_dict(old.state_dict())
    old.load_state_dict(new.state_dict())
    again = pickle.loads(pickle.dumps(copy.deepcopy(old.to("cpu"))))
    assert results_of(again, name) == as_then(name)


def by_position(state):
    """An optimiser's state for a `Linear`, as that release spelt it."""
    found = {}
    for key, value in state.items():
        key = "steps" if key.endswith("steps_taken") else key.replace("weight.", "0.").replace("bias.", "1.")
        found[key] = found.get(key, []) + numbers(value)
    return {key: value for key, value in found.items() if not key.endswith("unrounded")}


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
    assert by_position(optimizer.state_dict()) == EXPECTED[name]["state"]
    assert optimizer.lr == EXPECTED[name]["lr"]
    assert released.train(model, optimizer, wrap) == as_then(name)


@pytest.mark.parametrize("name", extras.MODULES)
def test_a_checkpoint_loads_into_a_new_model(name, tmp_path):
    module = extras.MODULES[name][0]()
    module.load_state_dict(checkpoint(f"{name}.model", tmp_path))
    assert results_of(module, name) == as_then(name)


@eager_and_compiled
@pytest.mark.parametrize("name", extras.OPTIMIZERS)
def test_other_optimisers_resume(name, wrap, tmp_path):
    model, optimizer = extras.untrained(name)
    model.load_state_dict(checkpoint(f"{name}.model", tmp_path))
    optimizer.load_state_dict(checkpoint(f"{name}.optimizer", tmp_path))
    assert released.train(model, optimizer, wrap) == released.train(*opened(name), wrap) == as_then(name)


def test_names_functions_random_numbers_and_unloaded_layers():
    assert repr(opened("value-named")[0].shape) == "(Rows=3, Width=4)"
    assert opened("functions") == [tt.jit, tt.ones_like, tt.Tensor.sum, tt.maximum]
    tt.set_random_state(opened("random"))
    assert numbers(tt.rand((3,))) == EXPECTED["random"]
    layer, state = opened("unloaded"), tt.nn.Linear(4, 2).state_dict()
    assert "not loaded" in repr(layer.weight)
    layer.load_state_dict(state)
    assert layer.get_weights() == tt.nn.Weights(state)


@pytest.mark.parametrize("content", [STORED["layouts.pickle"], pickle.dumps([tt.ones(())])], ids=["old", "new"])
def test_a_tensor_opens_in_a_process_that_has_imported_nothing(content):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0].ndim)"
    assert subprocess.check_output([sys.executable, "-c", program], input=content).strip() == b"0"


def test_new_pickles_name_public_paths_only():
    named = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    names = [name.removesuffix(".pickle") for name in STORED if name.endswith(".pickle")]
    values = [*map(opened, set(names) - {"functions"}), tt.optim.SGD([tt.optim.Group([tt.ones(())])])]
    for protocol in (0, 2, pickle.HIGHEST_PROTOCOL):
        Noting(io.BytesIO(pickle.dumps(values, protocol))).load()
    assert {name for name in named if name.startswith("typedtensor")} == {"typedtensor.restore"}


def test_every_public_function_and_class_opens_by_the_path_that_it_had():
    """Pickled alone or in a list, one is named by its module. Each line has a module, and the public names in it."""
    for line in pathlib.Path(__file__).with_name("released_paths.txt").read_text().splitlines():
        module, *names = line.split()
        for name in names:
            assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == name
