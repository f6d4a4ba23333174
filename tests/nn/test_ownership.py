"""What a module owns, saves and keeps through assignment, and what `evaluate` leaves alone."""

import copy
import threading
import types
from functools import partial
from types import SimpleNamespace

import pytest

import typedtensor as tt
from typedtensor import nn, optim

each_way = pytest.mark.parametrize("wrap", [lambda function: function, tt.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


def holding(**attributes):
    module = nn.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


class Net(nn.Module):
    def __init__(self):
        self.head = nn.Linear(2, 2, bias=False)


def test_an_optimiser_nearby_changes_nothing():
    net = Net()
    net.trainer = types.SimpleNamespace(model=net, teacher=Net())
    before = list(net.state_dict())
    net.trainer.optimizer = optim.Adam(net.parameters())
    assert before == list(net.state_dict()) == ["head.weight", "trainer.teacher.head.weight"]


def test_a_layer_is_found_at_any_depth_of_a_long_table():
    net = Net()
    net.words = {str(at): (at, "word") for at in range(100)}
    net.rows = [*net.words.values(), (0, Net())]
    net.deep = [*net.words.values(), (0, [[Net()]])]
    assert list(net.state_dict()) == ["head.weight", "rows.100.1.head.weight", "deep.100.1.0.0.head.weight"]


GLOBAL_LAYER = nn.Linear(2, 2, bias=False)


def called(layer, x):
    return layer(x)


@pytest.mark.parametrize(
    ("function_of", "name"),
    [
        (lambda layer: lambda x: layer(x), "0.layer.weight"),
        (lambda layer: lambda x, inner=layer: inner(x), "0.inner.weight"),
        (lambda layer: layer.__call__, "0.weight"),
        (lambda layer: partial(called, layer), "0.args.0.weight"),
        (lambda layer: lambda x: GLOBAL_LAYER(x), "0.GLOBAL_LAYER.weight"),
        (lambda layer: tt.recompute(layer.__call__), "0.weight"),
        (lambda layer: tt.jit(lambda x: layer(x)), "0.layer.weight"),
    ],
)
def test_a_layer_that_only_a_function_holds_is_listed(function_of, name):
    net = nn.Input((2,)).map(function_of(nn.Linear(2, 2, bias=False)))
    assert list(net.state_dict()) == [name.replace("0.", "0.function.", 1)]
    assert net.parameters()[0] in net(tt.ones((2,))).sum().backward()


def test_a_function_brings_neither_its_data_nor_the_model_around_it():
    net, data = Net(), tt.ones((2,))
    net.stack = nn.Sequential(nn.Linear(2, 2, bias=False), lambda x: net.head(x) + data)
    assert (list(net.state_dict()), list(net.stack.state_dict())) == (["head.weight", "stack.0.weight"], ["0.weight"])


def test_plain_tensors_are_saved_and_may_be_missing(tmp_path):
    def make():
        basis = tt.randn((2,))
        shadows = {nn.parameter(tt.ones(())): tt.randn(())}
        cache = nn.buffer(tt.randn((2,)), persistent=False)
        return holding(basis=basis, pair=(basis, tt.randn(()).broadcast_to((3,))), shadows=shadows, cache=cache)

    saved, loaded = make(), make()
    tt.save(saved.state_dict(), tmp_path / "model")
    state, own = tt.load(tmp_path / "model"), loaded.basis
    assert list(state) == ["basis", "pair.0", "pair.1", "shadows.0"]
    loaded.load_state_dict({})
    with pytest.raises(tt.ShapeError, match=r"pair\.1 is"):
        loaded.load_state_dict(state | {"pair.1": tt.ones((4,))})
    assert loaded.basis is own
    before = own.tolist()
    loaded.load_state_dict(state)
    assert nn.Weights(loaded.state_dict()) == nn.Weights(state)
    assert (loaded.basis is loaded.pair[0], own.tolist()) == (True, before)


def test_a_tensor_that_a_call_made_loads_into_a_new_model(tmp_path):
    used, new = Net(), Net()
    used.last = used.head(tt.ones((2,)))
    tt.save({f"model/{name}": each for name, each in used.state_dict().items()}, tmp_path / "run")
    new.load_state_dict({name.removeprefix("model/"): each for name, each in tt.load(tmp_path / "run").items()})
    assert new.last.tolist() == used.last.tolist()
    with pytest.raises(tt.ShapeError, match=r"unexpected: head\.bias"):
        new.load_state_dict(new.state_dict() | {"head.bias": tt.ones((2,))})


@each_way
def test_an_assigned_parameter_is_still_the_optimisers(wrap):
    layer = nn.Linear(1, 1, bias=False)
    optimizer = optim.SGD(layer.parameters(), lr=1)
    layer.weight = tt.full((1, 1), 8.0)

    @wrap
    def step():
        layer.weight = layer.weight * 0.5
        optimizer.step(layer(tt.ones((1,))).sum().backward())

    step(), step()
    layer.weight *= 4
    assert layer.state_dict()["weight"].item() == ((8 / 2 - 1) / 2 - 1) * 4
    assert layer.parameters()[0] is optimizer.parameters()[0]


def test_a_parameter_of_another_shape_is_a_new_one_and_as_frozen():
    model = holding(table=nn.parameter(tt.ones((2,)))).freeze()
    model.table = tt.concat([model.table, tt.zeros((1,))])
    assert model.summary().endswith("3 parameters, 3 of them frozen")


def test_an_assignment_that_would_lose_something_is_refused():
    layer, maker = nn.Linear(2, 2), nn.Linear(1, 2)
    with pytest.raises(RuntimeError, match="drop this tensor's gradient"):
        layer.bias = maker(tt.ones((1,)))
    with pytest.raises(TypeError, match=r"Linear\.bias: it is a parameter"):
        layer.bias = [0.0, 0.0]
    original = layer.bias
    layer.bias = tt.zeros((2,))
    with pytest.raises(RuntimeError, match="restores nothing"):
        layer.bias = original
    del layer.weight
    layer.weight = maker(tt.ones((2, 1)))
    assert maker.weight in layer(tt.ones((2,))).sum().backward()


def test_a_parameter_replaced_inside_a_list_is_noticed():
    model = holding(gains=[nn.parameter(tt.ones(()))])
    model.gains[0] = model.gains[0].detach() * 2
    with pytest.raises(RuntimeError, match=r"gains\.0 was a parameter"):
        model.parameters()
    model = holding(helper=types.SimpleNamespace(gain=nn.parameter(tt.ones(()))))
    model.helper.gain = tt.ones(())
    with pytest.raises(RuntimeError, match=r"helper\.gain was a parameter"):
        model.state_dict()


@each_way
def test_an_assigned_buffer_stays_one(wrap):
    model = holding(mean=nn.buffer(tt.zeros((1,))), cache=nn.buffer(tt.zeros((1,)), persistent=False))

    @wrap
    def step(x):
        before = model.mean
        model.mean, model.cache = 0.5 * model.mean + x, x + 1
        return model.mean - before

    assert [step(tt.ones((1,))).item() for _ in range(3)] == [1, 0.5, 0.25]
    assert {name: each.item() for name, each in model.state_dict().items()} == {"mean": 1.75}
    with pytest.raises(tt.ShapeError, match="missing: mean"):
        model.load_state_dict({})
    assert model.astype(tt.bf16).mean.dtype == tt.bf16


def test_an_attribute_computed_from_an_unlisted_parameter():
    model = nn.Module()
    model.gain = nn.parameter(tt.ones(())) * 0.25
    assert [each.item() for each in model.parameters()] == [0.25]
    kept = nn.parameter(tt.ones(()))
    for value in (kept * 2, [nn.parameter(tt.ones(())) * 2], (nn.Linear(1, 1).weight.transpose(0, 1),)):
        with pytest.raises(RuntimeError, match="would never train"):
            holding(gain=value).parameters()
    first, second = copy.deepcopy(Net()), Net()
    second.input = first.head(kept.broadcast_to((2,)))
    assert len(second.parameters()) == 1


@each_way
def test_evaluate_changes_nothing_and_puts_each_mode_back(wrap):
    model = nn.Sequential(nn.BatchNorm1d(2, eps=0), nn.Dropout(0.5), nn.Dropout(0.5).eval())
    x, before = tt.randn((8, 2)) + 100, nn.Weights(model.state_dict())
    for run in (wrap(model).evaluate, wrap(lambda x: model.evaluate(x))) * 2:
        assert run(x).tolist() == x.tolist()
        with pytest.raises(tt.ShapeError):
            run(tt.ones((8, 3)))
    assert nn.Weights(model.state_dict()) == before
    assert [module.training for _, module in model.named_modules()] == [True, True, True, False]


def test_two_threads_evaluate_one_model():
    entered, left, modes = threading.Event(), threading.Event(), []

    class Waiting(nn.Module):
        def __call__(self, work):
            work()
            modes.append(self.training)

    model = Waiting()
    late = threading.Thread(target=model.evaluate, args=[lambda: (entered.set(), left.wait(10))])
    model.evaluate(lambda: (late.start(), entered.wait(10)))
    left.set()
    late.join()
    assert (modes, model.training) == ([False, False], True)


def test_a_state_may_lack_all_that_only_a_function_or_a_trainer_leads_to():
    layer, net = nn.Linear(2, 2), Net()
    net.project = lambda x: layer(x)
    net.trainer = types.SimpleNamespace(model=net, teacher=Net(), optimizer=optim.SGD(net.head.parameters()))
    whole, before = net.state_dict(), layer.get_weights()
    net.load_state_dict({"head.weight": tt.ones((2, 2))})
    assert net.head.weight.tolist() == [[1, 1], [1, 1]]
    assert layer.get_weights() == before
    for lacking in whole:
        with pytest.raises(tt.ShapeError, match=f"missing: {lacking}"):
            net.load_state_dict({name: value for name, value in whole.items() if name != lacking})


def test_a_parameter_that_was_appended_does_not_leave_unnoticed():
    inner = holding(gains=[])
    inner.gains.append(nn.parameter(tt.ones((2,))))
    outer = holding(inner=inner)
    inner.gains[0] = inner.gains[0].detach() * 0.5
    for module in (outer, inner):
        with pytest.raises(RuntimeError, match=r"gains\.0 was a parameter"):
            module.parameters()
    del inner.gains
    inner.gains = [tt.ones((2,))]
    assert outer.parameters() == []


@each_way
@pytest.mark.parametrize("dtype", [tt.bf16, tt.f16])
def test_small_updates_to_narrow_weights_add_up(wrap, dtype):
    net = nn.Weight(tt.ones((), dtype))
    (name,) = net.state_dict()
    update = wrap(lambda: net.update_weights({name: tt.full((), 2.0**-13, dtype)}))
    for _ in range(64):
        update()
    assert net.get().item() == 1 + 2.0**-7
    net.set_weights({name: tt.full((), 4.0, dtype)})
    for _ in range(64):
        net.apply_gradient_step(2.0**-11, [()])
    assert net.get().item() == 4 + 2.0**-5


@pytest.mark.parametrize(
    "hold",
    [lambda x: x, lambda x: [{"a": (x,)}], lambda x: SimpleNamespace(inner=[x]), lambda x: lambda: x, tt.jit],
    ids=["attribute", "containers", "helper", "closure", "jit"],
)
def test_evaluate_reaches_a_layer_however_it_is_held(hold):
    class Holder(nn.Module):
        def __call__(self, look):
            return look()

    model, layer = Holder(), nn.Dropout()
    assert model.evaluate(lambda: layer.training)
    model.held = hold(layer)
    assert not model.evaluate(lambda: layer.training)
    assert layer.training
