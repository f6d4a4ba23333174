"""The leaves and combinators of nets, at run time."""

import copy
import pickle

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn


def mlp():
    return nn.Input((nn.BATCH, 4)).then(nn.Linear(4, 3)).then(nn.ReLU()).then(nn.Linear(3, 2))


def scaled(k):
    return nn.Input(()).using(nn.Weight(tt.tensor(k))).map(lambda p: p[0] * p[1])


def test_a_chain_computes_its_layers_in_turn_for_any_batch():
    net = mlp()
    w = {name: value.numpy() for name, value in net.state_dict().items()}
    for batch in (0, 1, 5):
        x = tt.randn((batch, 4))
        hidden = np.maximum(x.numpy() @ w["0.weight"].T + w["0.bias"], 0)
        np.testing.assert_allclose(net(x).numpy(), hidden @ w["2.weight"].T + w["2.bias"], atol=1e-6)
        assert net.check(x) == (batch, 2)


def test_chains_flatten_and_number_their_layers_without_the_inputs():
    net = mlp().then(nn.Input((nn.BATCH, 2)).map(abs).then(nn.Linear(2, 1, bias=False)))
    assert list(net.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias", "4.weight"]
    assert list(net.add_square_loss().state_dict()) == list(net.state_dict())


def test_building_on_a_net_shares_its_weights_and_leaves_it_as_it_was():
    net = mlp()
    longer = net.then(nn.Linear(2, 7))
    assert net.check(tt.zeros((1, 4))) == (1, 2)
    assert all(a is b for a, b in zip(net.parameters(), longer.parameters(), strict=False))


def test_gradients_pass_through_an_input():
    x = tt.tensor([1.0, 2.0]).trace()
    assert nn.Input((2,)).map(lambda v: v.square().sum())(x).backward()[x].tolist() == [2, 4]


def test_a_constant_is_fixed_and_a_weight_is_trained():
    source = tt.tensor([1.0, 2.0])
    constant, weight = nn.Constant(nn.parameter(source)), nn.Weight(source)
    source.clear()
    assert constant(()).tolist() == constant.get().tolist() == weight.evaluate(()).tolist() == [1, 2]
    assert constant.parameters() == []
    net = weight.using(constant).map(lambda p: p[0] @ p[1])
    assert net.apply_gradient_step(0.5, [()]) == 5
    assert (weight.get().tolist(), constant.get().tolist()) == ([1.5, 3], [1, 2])


@pytest.mark.parametrize("count", [0, 1, 3, 10])
def test_nets_side_by_side_run_left_to_right(count):
    order = []
    nets = [scaled(float(k)).map(lambda y, k=k: order.append(k) or y) for k in range(count)]
    inputs = [tt.tensor(2.0)] * count
    together, listed = nn.Parallel(*nets)(tuple(inputs)), nn.Each(nets)(inputs)
    assert (type(together), type(listed)) == (tuple, list)
    assert [y.item() for y in together] == [y.item() for y in listed] == [2 * k for k in range(count)]
    assert order == [*range(count)] * 2


def test_and_pairs_two_nets():
    net = mlp().and_(scaled(3.0))
    assert net.check((tt.zeros((5, 4)), tt.ones(()))) == ((5, 2), ())
    assert list(net.state_dict())[-2:] == ["0.2.bias", "1.0.weight"]


def test_a_step_sums_the_gradients_at_the_same_weights():
    net = scaled(1.0).add_square_loss()
    batch = [(tt.tensor(x), tt.tensor(y)) for x, y in [(1.0, 3.0), (2.0, 6.0)]]
    assert net.apply_gradient_step(-0.01, iter(batch)) == 4 + 16
    assert net.parameters()[0].item() == pytest.approx(1 + 0.01 * (4 + 16))
    assert net.apply_gradient_step(-0.01, []) == 0


def test_a_shared_weight_is_stepped_once_and_a_frozen_one_not_at_all():
    shared, frozen = scaled(3.0), scaled(1.0).freeze()
    net = shared.then(shared).then(frozen)
    assert len(net.parameters()) == 2
    net.apply_gradient_step(1, [tt.tensor(1.0)])
    assert [weight.item() for weight in net.parameters()] == [3 + 2 * 3, 1]


def test_a_bad_example_leaves_the_weights_alone():
    net = scaled(1.0).add_square_loss()
    with pytest.raises(tt.ShapeError, match="must be the same"):
        net.apply_gradient_step(1, [(tt.ones(()), tt.zeros(())), (tt.ones(()), tt.zeros((2,)))])
    assert net.parameters()[0].item() == 1


def test_solve_learns_an_inverse():
    matrix, weight = tt.tensor([[1.0, 1, 0], [2, 0, -2], [1, 1, -1]]), nn.Weight(tt.randn((3, 3)))
    solve = nn.Input((3, 3)).using(weight).map(lambda p: p[0] @ p[1]).add_square_loss()
    batch = [(matrix, tt.tensor(np.eye(3), tt.f32))]
    assert any(solve.apply_gradient_step(-0.01, batch) < 1e-6 for _ in range(5000))
    np.testing.assert_allclose(weight.get().numpy(), np.linalg.inv(matrix.numpy()), atol=1e-2)


def test_printing_shows_each_output_shape():
    text = str(mlp().and_(nn.Weight(tt.ones((7,)))))
    assert all(part in text for part in ("Input((BATCH, 4), f32)", "(BATCH, 3)", "((BATCH, 2), (7))", "30 parameters"))
    assert "left out" not in str(mlp().add_square_loss())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copied_net_still_takes_any_batch(duplicate):
    net, x = mlp(), tt.randn((3, 4))
    assert duplicate(net)(x).tolist() == net(x).tolist()


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: mlp()(tt.zeros((2, 5))), tt.ShapeError, r"Input: the net takes shape \(BATCH, 4\), got \(2, 5\)"),
        (lambda: mlp()(tt.zeros((4,))), tt.ShapeError, "the net takes shape"),
        (lambda: mlp()(tt.zeros((2, 4), tt.f64)), tt.DTypeError, "the net takes f32, got f64"),
        (lambda: mlp()([[0.0] * 4]), tt.DTypeError, "needs a Tensor, got list"),
        (lambda: nn.Input((2, nn.BATCH)), tt.ShapeError, "only the first dimension"),
        (lambda: nn.Input((-1, 2)), tt.ShapeError, "at least 0"),
        (lambda: mlp().then(nn.ReLU), TypeError, "needs a layer, a net or a function"),
        (lambda: mlp().and_(nn.ReLU()), TypeError, "and_: needs a Net, got ReLU"),
        (lambda: nn.Weight(tt.arange(2)), tt.DTypeError, "floating-point"),
        (lambda: nn.Constant([1.0]), tt.DTypeError, "Constant: needs a Tensor"),
        (lambda: nn.Constant(tt.ones(()))(tt.ones(())), tt.DTypeError, "needs a tuple of 0 inputs"),
        (lambda: nn.Each([mlp()])([]), tt.ShapeError, "Each: needs 1 inputs, got 0"),
        (lambda: mlp().apply_gradient_step(1, [tt.zeros((1, 4))]), tt.ShapeError, "must give a scalar"),
        (
            lambda: scaled(1.0).using(nn.Weight(tt.ones(()))).map(lambda p: p[0]).apply_gradient_step(1, [tt.ones(())]),
            tt.MissingGradientError,
            "did not reach 2.weight",
        ),
    ],
)
def test_a_mistake_is_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
