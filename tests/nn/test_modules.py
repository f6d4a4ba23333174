"""What every module can do: find its parameters, save, load, move, check and describe itself."""

import copy
import logging
import pickle
import tracemalloc
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import DTypeError, MissingGradientError, ShapeError, nn, optim


class Pair(NamedTuple):
    shift: tt.Tensor
    label: str


class Model(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(3, 4), (nn.BatchNorm1d(4), nn.Dropout(0.5))]
        self.heads = {"value": nn.Linear(4, 2, bias=False)}
        self.gain = nn.parameter(tt.ones((2,)))
        self.constants = [Pair(tt.ones((2,)), "shift")]

    def __call__(self, x):
        first, (norm, dropout) = self.layers
        return self.heads["value"](dropout(norm(first(x)))) * self.gain + self.constants[0].shift


class Tied(nn.Module):
    def __init__(self):
        self.a, self.b = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
        self.b.weight = self.a.weight

    def __call__(self, x):
        return self.b(self.a(x))


def values(state):
    return {name: value.tolist() for name, value in state.items()}


def test_tensors_are_found_in_containers():
    weights = ["layers.0.weight", "layers.0.bias", "layers.1.0.weight", "layers.1.0.bias", "heads.value.weight", "gain"]
    buffers = [f"layers.1.0.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")]
    assert list(Model().get_weights()) == weights
    assert sorted(Model().state_dict()) == sorted([*weights, *buffers, "constants.0.0"])


@dataclass
class Heads:
    value: nn.Module
    extras: object = None


def test_layers_in_other_objects_are_found_once():
    model = Tied()
    model.optimizer = optim.Adam([*model.parameters(), nn.parameter(tt.ones(()))])
    model.helper = SimpleNamespace(model=model, same=model.a, log=logging.getLogger(), mask=tt.ones(()))
    model.heads = Heads(nn.Linear(2, 1, bias=False), deque([nn.BatchNorm1d(2, affine=False)]))
    model.heads.extras.append(model.heads)
    model.favourites = {model.b}
    statistics = [f"heads.extras.0.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")]
    assert list(model.state_dict()) == ["a.weight", "b.weight", "helper.mask", "heads.value.weight", *statistics]
    assert not model.eval().heads.extras[0].training
    assert model.to("meta").helper.mask.device == model.heads.value.weight.device == "meta"
    model.favourites.add(nn.Linear(2, 2))
    with pytest.raises(TypeError, match="Tied: favourites is a set"):
        model.parameters()


def test_check_and_summary_leave_python_state_alone():
    class Cached(Tied):
        def __call__(self, x):
            self.past.append(x)
            self.count += 1
            return super().__call__(tt.concat(self.past))

    model = Cached()
    model.past, model.count = [tt.ones((1, 2))], 0
    assert model.check(tt.ones((3, 2))) == (4, 2)
    assert model.summary(tt.ones((3, 2))).count("(4, 2)") == 3
    assert (len(model.past), model.count) == (1, 0)


def test_references_that_loop_back_are_not_followed():
    model = Tied()
    model.a.owner = model
    model.loop = []
    model.loop.append(model.loop)
    assert list(model.to("cpu").state_dict()) == ["a.weight", "b.weight"]


def test_parameter_copies_its_tensor_and_must_be_floating():
    source = tt.ones((2,))
    weight = nn.parameter(source)
    source.clear()
    assert weight.tolist() == [1, 1]
    with pytest.raises(DTypeError, match="parameter"):
        nn.parameter(tt.arange(2))


def test_snapshots_do_not_change_and_loading_keeps_identity():
    model = Model()
    parameters, state, weights = model.parameters(), model.state_dict(), model.get_weights()
    before = values(state)
    model(tt.randn((5, 3)))
    model.update_weights(weights)
    assert values(state) == before
    assert values(model.get_weights()) == values(weights.scale(2))
    model.load_state_dict(state)
    assert values(model.state_dict()) == before
    assert model.get_weights() == weights != weights.scale(2)
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))


@pytest.mark.parametrize("method", ["load_state_dict", "set_weights", "update_weights"])
def test_a_bad_state_changes_nothing_and_lists_every_problem(method):
    model = Model()
    before = values(model.state_dict())
    state = dict(Model().state_dict() if method == "load_state_dict" else Model().get_weights())
    wrong_dtype = state | {"gain": tt.ones((2,), tt.f64)}
    del state["layers.0.bias"], state["layers.1.0.bias"]
    state |= {"extra": tt.ones(()), "gain": tt.ones((3,))}
    with pytest.raises(ShapeError) as caught:
        getattr(model, method)(state)
    assert str(caught.value).splitlines()[1:] == [
        "  missing: layers.0.bias; layers.1.0.bias",
        "  unexpected: extra",
        "  wrong shape: gain is (3), not (2)",
    ]
    with pytest.raises(DTypeError, match="gain is f64, not f32"):
        getattr(model, method)(wrong_dtype)
    with pytest.raises(DTypeError, match="'gain' holds ndarray"):
        getattr(model, method)(wrong_dtype | {"gain": np.ones(2)})
    assert values(model.state_dict()) == before


def test_weights_can_be_swapped_by_passing_the_parameters_themselves():
    norm = nn.LayerNorm(2)
    norm.set_weights({"weight": norm.bias, "bias": norm.weight})
    assert values(norm.get_weights()) == {"weight": [0, 0], "bias": [1, 1]}


def test_a_tied_parameter_is_listed_twice_but_counted_loaded_and_stepped_once():
    model = Tied()
    assert len(model.parameters()) == 1
    assert str(model).endswith("\n4 parameters")
    model.load_state_dict({"b.weight": tt.tensor([[1.0, 0.0], [0.0, 1.0]])})
    gradients = model.read_weight_gradients(model(tt.ones((2,))).sum().backward())
    assert values(gradients) == {"a.weight": [[2, 2], [2, 2]], "b.weight": [[2, 2], [2, 2]]}
    model.update_weights(gradients)
    assert model.a.weight.tolist() == [[3, 2], [2, 3]]
    with pytest.raises(ValueError, match=r"a\.weight and b\.weight are one tied tensor"):
        model.set_weights({"a.weight": tt.ones((2, 2)), "b.weight": tt.zeros((2, 2))})
    with pytest.raises(ShapeError, match=r"missing: a\.weight or b\.weight"):
        model.set_weights({})


def test_weights_add_in_place_and_are_checked():
    weights = alias = nn.LayerNorm(2).get_weights()
    weights += weights
    assert values(alias) == {"weight": [2, 2], "bias": [0, 0]}
    with pytest.raises(ShapeError, match="missing: bias"):
        weights += nn.RMSNorm(2).get_weights()
    assert weights["weight"].tolist() == [2, 2]


def test_an_unreached_weight_is_named():
    model = Model()
    with pytest.raises(MissingGradientError, match=r"heads\.value\.weight, gain"):
        model.read_weight_gradients(model.layers[0](tt.ones((3,))).sum().backward())


def test_evaluate_records_nothing_and_eval_reaches_every_layer():
    model, x = Model().eval(), tt.randn((5, 3)).trace()
    assert not any(module.training for _, module in model.named_modules())
    assert model.evaluate(x).tolist() == model(x).tolist()
    assert len((model.evaluate(x).sum() + x.sum()).backward()) == 1
    assert all(module.training for _, module in model.train().named_modules())


def test_a_frozen_layer_gets_no_gradient_but_passes_one_on():
    model = Model()
    head = model.heads["value"].freeze()
    grads = model(tt.randn((5, 3))).sum().backward()
    assert head.weight not in grads
    assert model.layers[0].weight in grads
    assert "8 of them frozen" in str(model)
    assert head.weight in model.unfreeze()(tt.randn((5, 3))).sum().backward()


def test_check_computes_allocates_and_changes_nothing():
    model = Model()
    before, random_state = values(model.state_dict()), tt.random_state().tolist()
    huge = tt.zeros((3,)).broadcast_to((10**7, 3))
    tracemalloc.start()
    try:
        assert model.check(huge) == (10**7, 2)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
    assert (values(model.state_dict()), tt.random_state().tolist()) == (before, random_state)
    assert nn.LSTM(3, 4).check(tt.zeros((2, 5, 3), device="meta")) == ((2, 5, 4), ((1, 2, 4), (1, 2, 4)))
    with pytest.raises(ShapeError, match=r"Linear: the last dimension of the input \(5, 4\) must be 3"):
        model.check(tt.zeros((5, 4)))


def test_to_moves_parameters_in_place_and_constants_by_copy():
    model = Model()
    gain, shift = model.gain, model.constants[0].shift
    with pytest.raises(ValueError, match="nowhere"):
        model.to("nowhere")
    assert model.to("meta")(tt.zeros((5, 3), device="meta")).shape == (5, 2)
    assert model.gain is gain
    assert (gain.device, shift.device, model.constants[0].shift.device) == ("meta", "cpu", "meta")
    with pytest.raises(ShapeError, match="holds no values"):
        model.load_state_dict(Model().state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_still_tied(duplicate):
    model = Tied()
    twin = duplicate(model)
    assert twin.get_weights() == model.get_weights()
    assert len(twin.parameters()) == 1
    twin.update_weights(twin.read_weight_gradients(twin(tt.ones((2,))).sum().backward()))
    assert twin.get_weights() != model.get_weights()


def test_check_gives_the_shapes_inside_any_record():
    class Named(nn.Module):
        def __call__(self, x):
            return SimpleNamespace(logits=x, pooled=[x.sum(0), x], name="n")

    assert Named().check(tt.ones((3, 2))) == SimpleNamespace(logits=(3, 2), pooled=[(2,), (3, 2)], name="n")


def test_the_summary_gives_shapes_and_counts():
    assert Model().summary(tt.zeros((5, 3))).splitlines() == [
        "Name         Layer                     Output  Parameters",
        "             Model                     (5, 2)          34",
        "layers.0     Linear(3, 4)              (5, 4)          16",
        "layers.1.0   BatchNorm1d(4)            (5, 4)           8",
        "layers.1.1   Dropout(0.5)              (5, 4)           0",
        "heads.value  Linear(4, 2, bias=False)  (5, 2)           8",
        "34 parameters",
    ]


def test_printing_a_net_gives_shapes_without_an_input():
    relu = nn.ReLU()
    net = nn.Input((nn.BATCH, 1, 6, 6)).then(nn.Conv2d(1, 2, 3)).then(relu).then(nn.Flatten()).then(relu)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in str(net).splitlines()}
    assert rows["0"] == "Conv2d(1, 2, 3) (BATCH, 2, 4, 4) 20"
    assert rows["1"] == "ReLU() (BATCH, 2, 4, 4) 0"
    assert rows["3"] == "ReLU() (BATCH, 32) 0"
