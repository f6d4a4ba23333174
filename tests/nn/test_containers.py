"""Sequential and Residual."""

import pickle

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn


def test_a_sequence_is_its_layers_called_in_turn():
    first, last, x = nn.Linear(4, 8), nn.Linear(8, 8), tt.randn((5, 4))
    model = nn.Sequential(first, lambda h: h.tanh(), nn.Residual(last))
    hidden = first(x).tanh()
    np.testing.assert_allclose(model(x).numpy(), (hidden + last(hidden)).numpy())
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.layer.weight", "2.layer.bias"]
    assert (len(model), model[0], next(iter(model))) == (3, first, first)
    assert all(weight in model(x).sum().backward() for weight in model.parameters())


def test_a_sequence_survives_pickling_and_compiling():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), tt.randn((2, 4))
    for other in (pickle.loads(pickle.dumps(model)), tt.jit(model)):
        np.testing.assert_allclose(other(x).numpy(), model(x).numpy(), atol=1e-6)


def test_a_residual_never_broadcasts():
    with pytest.raises(tt.ShapeError, match=r"Residual: shapes \(5, 4\) and \(5, 1\) must be the same"):
        nn.Residual(nn.Linear(4, 1))(tt.zeros((5, 4)))


@pytest.mark.parametrize("layer", [nn.ReLU, [nn.ReLU()], None])
def test_only_what_can_be_called_on_a_tensor_is_a_link(layer):
    with pytest.raises(TypeError, match="Sequential: needs a layer"):
        nn.Sequential(layer)


def test_a_sequential_has_names_that_follow_replacement_and_slicing():
    model = nn.Sequential({"body": nn.Linear(4, 3)}).append(nn.ReLU()).append(nn.Linear(3, 2), "head")
    model.head = nn.Linear(3, 5)
    assert model(tt.ones((4,))).shape == (5,)
    assert list(model.state_dict()) == ["body.weight", "body.bias", "head.weight", "head.bias"]
    assert [name for name, _ in model[1:].named_children()] == ["1", "head"]
    seen = []
    assert nn.Sequential(model).apply(seen.append) is seen.pop()
    assert seen == [*model, model]
    with pytest.raises(ValueError, match="a new string"):
        model.append(nn.ReLU(), "head")
