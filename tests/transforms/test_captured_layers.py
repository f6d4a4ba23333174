"""A module that is rebuilt or copied calls its own layers, however its functions hold them."""

import copy
import functools
import pickle
import weakref

import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.core.state.tree import flatten


class Helper:
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


def run(layer, x):
    return layer(x)


def recursive(model, layer):
    def f(x, depth=2):
        return f(x, depth - 1) if depth else layer(x)

    return f


SPELLINGS = {
    "method": lambda model, layer: model.run,
    "layer's method": lambda model, layer: layer.__call__,
    "closure": lambda model, layer: lambda x: model.layers[0](x),
    "closure over the layer": lambda model, layer: lambda x: layer(x),
    "closure over weights": lambda model, layer: (lambda w, b: lambda x: w @ x + b)(layer.weight, layer.bias),
    "default": lambda model, layer: lambda x, layer=layer: layer(x),
    "keyword default": lambda model, layer: lambda x, *, layer=layer: layer(x),
    "partial": lambda model, layer: functools.partial(run, layer),
    "partial of a closure": lambda model, layer: functools.partial(lambda _, x: layer(x), 0),
    "helper": lambda model, layer: Helper(lambda x: layer(x)),
    "recursive": recursive,
    "weak reference": lambda model, layer: (lambda ref: lambda x: ref()(x))(weakref.ref(layer)),
    "weak proxy": lambda model, layer: (lambda proxy: lambda x: proxy.run(x))(weakref.proxy(model)),
    "list's method": lambda model, layer: (lambda get: lambda x: get(0)(x))([layer].__getitem__),
    "cache": lambda model, layer: (lambda get: lambda x: get()(x))(functools.cache(lambda: layer)),
    "compiled method": lambda model, layer: tt.jit(model.run),
    "compiled closure": lambda model, layer: tt.jit(lambda x: layer(x)),
    "recomputed": lambda model, layer: tt.recompute(model.run),
}


class Model(nn.Module):
    def __init__(self, spelling):
        layer = nn.Linear(2, 1)
        self.steps = (SPELLINGS[spelling](self, layer),)  # Before the layer that it captures.
        self.layers = [layer]

    def run(self, x):
        return self.layers[0](x)

    def __call__(self, x):
        return self.steps[0](x)


def loss(model, x):
    return model(x).sum()


def descend(model, x):
    return tt.tree_map(lambda p, g: p - g, model, tt.grad(loss)(model, x))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_rebuilt_module_uses_its_own_layers(spelling):
    model, x = Model(spelling), tt.tensor([1.0, 2.0])
    before = model(x).item()
    assert tt.grad(loss)(model, x).layers[0].weight.tolist() == [[1.0, 2.0]]
    doubled = tt.tree_map(lambda p: p * 2, model)
    assert doubled(x).item() == pytest.approx(2 * before)
    assert list(doubled.state_dict()) == list(model.state_dict()) == ["layers.0.weight", "layers.0.bias"]
    both = tt.tree_map(lambda *weights: tt.stack(weights), model, doubled)
    expected = pytest.approx([before, 2 * before], abs=1e-5)
    assert tt.vmap(loss, in_axes=(0, None))(both, x).tolist() == expected
    assert tt.scan(lambda carry, each: (carry, loss(each, carry)), x, both)[1].tolist() == expected
    assert model(x).item() == before


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_deep_copy_uses_its_own_layers(spelling):
    model, x = Model(spelling), tt.tensor([1.0, 2.0])
    before, twin = model(x).item(), copy.deepcopy(nn.Sequential(model))
    assert twin(x).item() == pytest.approx(before) and len(twin.parameters()) == 2
    for weight in twin.parameters():
        nn.init.zeros(weight)
    assert (twin(x).item(), model(x).item()) == (0, before)


@pytest.mark.parametrize("spelling", [*list(SPELLINGS)[:12], "compiled method", "recomputed"])
def test_a_compiled_update_is_traced_once(spelling):
    model, x, step = Model(spelling), tt.tensor([1.0, 2.0]), tt.jit(descend)
    start = model(x).item()
    for turn in (1, 2, 3):
        model = step(model, x)
        assert model(x).item() == pytest.approx(start - 6 * turn, abs=1e-4)
    assert step.traces == 1


def test_a_compiled_update_keeps_what_else_each_closure_captures():
    def scaled(scale, log):
        layer = nn.Linear(2, 1)
        return nn.Sequential(layer, lambda y: (log, layer.bias * scale))

    double = tt.jit(lambda model: tt.tree_map(lambda p: p * 2, model))
    for scale in (2, 2, 3):
        model = scaled(scale, log := [])
        kept, value = double(model)(tt.ones((2,)))
        assert kept is log and value.item() == pytest.approx(2 * scale * model[0].bias.item())


def test_a_compiled_call_changes_the_variables_of_the_closure_that_it_is_given():
    def counted():
        layer, calls = nn.Linear(2, 1), 0

        def f(y):
            nonlocal calls
            calls += 1
            return y + layer.bias

        return nn.Sequential(layer, f), lambda: calls

    step, x = tt.jit(loss), tt.ones((2,))
    (first, first_calls), (second, second_calls) = counted(), counted()
    for model in (first, second, second):
        assert step(model, x).item() == pytest.approx((model[0](x) + model[0].bias).item(), abs=1e-5)
    assert (first_calls(), second_calls()) == (1, 2)


def test_a_layer_that_only_a_function_holds_is_copied_but_not_mapped():
    layer = nn.Linear(2, 1)
    model = nn.Sequential(nn.Linear(2, 2), lambda x: layer(x))
    twin = copy.deepcopy(model)
    assert list(twin.state_dict()) == list(model.state_dict())
    assert set(twin.parameters()).isdisjoint(model.parameters())
    with pytest.raises(
        TypeError, match=r"tree_map: Sequential reaches 1\.function\.layer\.weight only through a function"
    ):
        tt.tree_map(lambda p: p * 2, model)
    with pytest.raises(TypeError, match="only through a function"):
        tt.grad(loss)(model, tt.ones((2,)))


GLOBAL_LAYER = nn.Linear(2, 2)


def test_a_layer_that_a_function_names_as_a_global_is_refused():
    model = nn.Sequential(GLOBAL_LAYER, lambda x: GLOBAL_LAYER(x))
    for rebuild in (copy.deepcopy, functools.partial(tt.tree_map, lambda p: p * 2)):
        with pytest.raises(TypeError, match=r"GLOBAL_LAYER\.weight"):
            rebuild(model)


def test_a_function_that_captures_no_part_stays_as_it_is():
    scale = tt.ones((1,))
    model = nn.Sequential(nn.Linear(2, 1), function := lambda x: x * scale)
    for twin in (copy.deepcopy(model), tt.tree_map(lambda p: p, model)):
        assert flatten(twin, lambda each: each is function).leaves
    assert flatten(nn.Sequential(nn.Linear(2, 1), tt.Tensor.relu)).structure.functions is None


def test_a_module_with_a_method_still_pickles():
    model, x = Model("method"), tt.ones((2,))
    assert pickle.loads(pickle.dumps(tt.tree_map(lambda p: p * 0, model)))(x).item() == 0


def test_tree_map_carries_a_quantised_matrix_over():
    layer = nn.Linear(64, 32).freeze().quantize()
    doubled, x = tt.tree_map(lambda a, b: a + b, layer, layer), tt.ones((64,))
    assert doubled(x).tolist() == pytest.approx((layer(x) + layer.bias).tolist(), abs=1e-5)


@pytest.mark.parametrize(("bias", "label"), [(True, "Linear(8, 8)"), (False, "Linear(8, 8, bias=False)")])
def test_attention_describes_its_projection_truly(bias, label):
    assert repr(nn.MultiHeadAttention(8, 2, bias=bias).out_proj) == label
