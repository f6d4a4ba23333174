"""What a module counts as its own, among the objects that it holds."""

import types

from typedtensor import nn, optim


class Net(nn.Module):
    def __init__(self):
        self.head = nn.Linear(2, 2, bias=False)


def test_a_trainer_s_other_layers_are_not_the_model_s():
    net = Net()
    net.trainer = types.SimpleNamespace(model=net, teacher=Net(), optimizer=optim.SGD(net.parameters(), lr=0.1))
    assert list(net.state_dict()) == ["head.weight"]


def test_a_layer_is_found_at_any_depth_of_a_long_table():
    net = Net()
    net.words = {str(at): (at, "word") for at in range(100)}
    net.rows = [*net.words.values(), (0, Net())]
    net.deep = [*net.words.values(), (0, [[Net()]])]
    assert list(net.state_dict()) == ["head.weight", "rows.100.1.head.weight", "deep.100.1.0.0.head.weight"]
