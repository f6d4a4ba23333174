"""Models that are made with no weights, and then loaded."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.core.state.parameters import convert
from typedtensor.testing import assert_close

LAYERS = {
    "Linear": (lambda: nn.Linear(4, 2), (3, 4)),
    "Conv2d": (lambda: nn.Conv2d(2, 3, 2), (1, 2, 3, 3)),
    "LayerNorm": (lambda: nn.LayerNorm(4), (3, 4)),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(4), (3, 4)),
    "MultiHeadAttention": (lambda: nn.MultiHeadAttention(4, 2), (1, 3, 4)),
    "GRU": (lambda: nn.Input((1, 3, 4)).then(nn.GRU(4, 2)).map(lambda both: both[0]), (1, 3, 4)),
    "Embedding": (lambda: nn.Input((3,)).map(lambda x: (x > 0).astype(tt.i64)).then(nn.Embedding(2, 4)), (3,)),
}


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def skipped(make):
    with nn.skip_init():
        return make()


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_draws_nothing_and_works_only_once_it_is_loaded(name, wrap):
    make, shape = LAYERS[name]
    usual, x = make(), tt.randn(shape)
    before = tt.random_state().tolist()
    layer = skipped(make)
    assert tt.random_state().tolist() == before
    assert (layer.check(x), str(layer)) == (usual.check(x), str(usual))
    run = wrap(lambda x: layer(x))
    with pytest.raises(RuntimeError, match=r"skip_init.*load_state_dict"):
        run(x)
    layer.load_state_dict(usual.state_dict())
    assert_close(run(x), usual(x))


def test_no_memory_is_touched():
    tracemalloc.start()
    layers = skipped(lambda: [nn.Linear(1 << 16, 1 << 16), nn.Embedding(1 << 20, 1 << 12), nn.RMSNorm(1 << 24)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 1 << 20, layers[1].weight.shape, layers[1].weight.device) == (True, (1 << 20, 1 << 12), "cpu")


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer.weight.numpy(),
        lambda layer: layer.weight.detach().clone()[0],
        lambda layer: layer.bias.write([1.0, 2.0]),
        lambda layer: np.from_dlpack(layer.weight),
        lambda layer: tt.jit(lambda w: w + 1)(layer.weight),
        lambda layer: tt.save(layer.state_dict(), "never written"),
        lambda layer: nn.Linear(4, 2).load_state_dict(layer.state_dict()),
        lambda layer: layer.update_weights(nn.Linear(4, 2).get_weights()),
        lambda layer: tt.jit(layer.load_state_dict)(nn.Linear(4, 2).state_dict()),
    ],
)
def test_every_use_of_the_values_is_an_error(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match="skip_init"):
        use(skipped(lambda: nn.Linear(4, 2)))
    assert not list(tmp_path.iterdir())


class Own(nn.Module):
    def __init__(self):
        self.layer, self.gain, self.shift = nn.Linear(2, 2), nn.parameter(tt.ones((2,))), nn.buffer(tt.ones((2,)))
        self.twin = copy.deepcopy(self.layer)
        self.tied, self.table = self.gain, tt.arange(2, tt.f32)
        self.layer.bias.clear()
        self.layer.weight.detach().write(tt.randn((2, 2)))

    def __call__(self, x):
        return self.twin(self.layer(x)) * self.gain + self.shift + self.table


@pytest.mark.parametrize("carry", [lambda model: model, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_can_be_prepared_before_it_is_loaded(carry):
    def train(model, load):
        model.twin.freeze()
        optimizer = optim.Adam(model.parameters(), 0.1)
        load(model)
        optimizer.step(model(tt.ones((2,))).sum().backward())
        return {name: value.tolist() for name, value in model.state_dict().items()}

    usual = Own()
    state, model = usual.state_dict(), carry(skipped(Own))
    assert "not loaded" in repr(model.gain)
    assert {name: t.shape for name, t in model.state_dict().items()} == {name: t.shape for name, t in state.items()}
    assert train(model, lambda model: model.load_state_dict(state)) == train(usual, id)
    assert type(model.gain) is tt.Tensor


def test_a_model_is_converted_and_moved_before_it_is_loaded(any_device):
    layer = skipped(lambda: nn.Linear(1, 1, bias=False)).to(any_device)
    convert(layer.weight, tt.f64)
    layer.load_state_dict({"weight": tt.full((1, 1), 3)})
    assert (layer.weight.dtype, layer.weight.device, layer.weight.item()) == (tt.f64, any_device, 3)
    assert skipped(lambda: nn.Linear(1, 2)).to("meta")(tt.ones((1,), device="meta")).shape == (2,)


def test_without_strict_the_shared_names_load_all_or_nothing():
    model = skipped(Own)
    given = {"layer.bias": tt.ones((2,)), "tied": tt.full((2,), 3.0), "other": tt.ones(())}
    for wrong, error in [(tt.ones((3,)), tt.ShapeError), (tt.ones((2,), tt.f64), tt.DTypeError)]:
        with pytest.raises(error, match="shift is"):
            model.load_state_dict(given | {"shift": wrong}, strict=False)
        assert "not loaded" in repr(model.gain)
    missing, unexpected = model.load_state_dict(given, strict=False)
    assert (sorted(missing), unexpected) == (["layer.weight", "shift", "twin.bias", "twin.weight"], ["other"])
    assert (model.gain.tolist(), model.shift.tolist()) == ([3, 3], [1, 1])
    with pytest.raises(RuntimeError, match="skip_init"):
        model(tt.ones((2,)))
    assert model.load_state_dict(Own().state_dict(), strict=False) == ([], [])


@pytest.mark.parametrize("stored", [tt.f32, tt.bf16], ids=str)
def test_loading_holds_the_weights_once(tmp_path, stored):
    def make():
        return nn.Each([nn.Input((512,)).then(nn.Linear(512, 1024)) for _ in range(4)])

    saved = {name: value.astype(stored) for name, value in make().state_dict().items()}
    tt.save(saved, tmp_path / "model")
    tracemalloc.start()
    model, state = skipped(make), tt.load(tmp_path / "model")
    model.load_state_dict({name: state[name] for name in state}, assign=True)
    model([tt.ones((512,))] * 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.15 * (8 << 20)
    for name, value in model.state_dict().items():
        assert_close(value, saved[name].astype(tt.f32), rtol=0, atol=0)


def step_of(layer):
    optimizer = optim.SGD(layer.parameters(), 1)
    return lambda: optimizer.step(layer.weight.sum().backward())


@pytest.mark.parametrize(
    "clear",
    [
        lambda layer: layer.weight.clear(),
        lambda layer: layer.weight.detach()[0].clear(),
        lambda layer: np.from_dlpack(layer.weight).fill(0),
        lambda layer: step_of(layer)(),
        lambda layer: tt.jit(step_of(layer))(),
        lambda layer: layer.load_state_dict({"weight": tt.zeros((1, 2))}),
    ],
)
def test_writing_to_the_model_leaves_the_state(clear):
    first, second = (skipped(lambda: nn.Linear(2, 1, bias=False)) for _ in range(2))
    state = {"weight": tt.tensor([[1.0, 1.0]])}
    first.load_state_dict(state)
    clear(first)
    second.load_state_dict(state)
    assert [each.tolist() for each in (first.weight, second.weight)] == [[[0, 0]], [[1, 1]]]
    clear(second)
    assert state["weight"].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "alias", [lambda t: t, lambda t: t[0], tt.Tensor.detach, lambda t: tt.from_dlpack(np.from_dlpack(t))]
)
@pytest.mark.parametrize("made_before", [True, False])
def test_writing_to_the_state_leaves_the_model(alias, made_before):
    layer, value = skipped(lambda: nn.Linear(2, 1, bias=False)), tt.tensor([[1.0, 1.0]])
    early = alias(value) if made_before else None
    layer.load_state_dict({"weight": value})
    (early if made_before else alias(value)).clear()
    assert (value.tolist(), layer.weight.tolist()) == ([[0, 0]], [[1, 1]])


def test_assign_takes_the_states_memory_but_never_ties_two_parameters():
    once, twice, others = tt.tensor([1.0, 1.0]), tt.tensor([1.0, 1.0]), nn.parameter(tt.ones((2,)))
    layers = skipped(lambda: nn.Each([nn.Weight(tt.zeros((2,))) for _ in range(4)]))
    given = [once, twice, twice.detach(), others]
    layers.load_state_dict({f"{at}.weight": each for at, each in enumerate(given)}, assign=True)
    for at in (0, 1, 3):
        layers.nets[at].weight.clear()
    assert [each.tolist() for each in (once, twice, layers.nets[2].weight, others)] == [[0, 0], *[[1, 1]] * 3]


def test_a_state_made_of_the_models_own_tensors_loads_as_it_was():
    layers = nn.Each([nn.Weight(tt.full((2,), value)) for value in (1.0, 2.0)])
    first, second = layers.parameters()
    layers.load_state_dict({"0.weight": second.detach(), "1.weight": tt.from_dlpack(first.detach())})
    assert (first.tolist(), second.tolist()) == ([2, 2], [1, 1])


def test_a_failed_load_loads_nothing_and_skipping_ends_with_its_block():
    with pytest.raises(tt.ShapeError), nn.skip_init():
        layer = nn.Linear(1, 2)
        layer.load_state_dict({"weight": tt.ones((2, 1)), "bias": tt.ones((3,))})
    assert "not loaded" in repr(layer.weight)
    assert len(nn.Linear(1, 2).bias.tolist()) == 2
