"""`grad`, `jvp`, `jacobian` and `tree_map`, on trees and modules, and inside each other."""

import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.extend import Op, Spec, rule
from typedtensor.testing import assert_close
from typedtensor.transforms.tracing import trace

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])
pytestmark = [pytest.mark.usefixtures("kernels"), pytest.mark.parametrize("kernels", ["numpy"], indirect=True)]


@dataclasses.dataclass(frozen=True)
class Line:
    slope: tt.Tensor
    offset: tt.Tensor
    steps: tt.Tensor
    name: str = "line"


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def loss(model, x):
    return model(x).square().mean()


def descend(model, grads):
    return tt.tree_map(lambda p, g: p - 0.1 * g, model, grads)


@both_ways
def test_a_gradient_has_its_arguments_type(wrap):
    zero = tt.tensor(0.0)
    line = Line(zero, zero, tt.tensor(3))
    found = wrap(tt.grad(lambda line, x, *, scale: scale * (line.slope * x + line.offset)))(line, zero + 5, scale=2)
    assert (type(found), found.name) == (Line, "line")
    assert [found.slope.item(), found.offset.item(), found.steps.item()] == [10, 2, 0]


@both_ways
def test_nested_derivatives_keep_their_variables_apart(wrap):
    one = tt.tensor(1.0)
    assert wrap(tt.grad(lambda x: x * tt.grad(lambda y: x + y)(x)))(one).item() == 1
    assert wrap(tt.grad(lambda x: x * tt.grad(lambda y: x * y)(one)))(one).item() == 2
    assert wrap(tt.grad(lambda x: x * tt.jvp(lambda y: x + y, (x,), (x,))[1]))(one * 3).item() == 6
    assert_close(wrap(tt.grad(tt.grad(tt.grad(tt.sin))))(one), tt.tensor(-math.cos(1)))


def test_a_compiled_function_inside_derivatives():
    f, x = tt.jit(lambda x: (x.sin() * x).sum()), tt.tensor([0.5, 2.0])
    curvature = 2 * x.cos() - x * x.sin()
    assert_close(tt.jacobian(tt.grad(f))(x), tt.eye(2) * curvature)
    assert_close(tt.jvp(tt.grad(f), (x,), (x,))[1], curvature * x)
    assert_close(tt.jacobian(f)(x), x.sin() + x * x.cos())


def test_a_result_records_only_if_something_else_does():
    w, x = nn.parameter(tt.tensor(3.0)), tt.tensor(2.0)
    value, slope = tt.value_and_grad(lambda x: w * x * x)(x)
    grads = (value + slope).backward()
    assert ([g.item() for g in grads], grads[w].item()) == ([8], 8)
    assert tt.grad(lambda w: w**3)(w).backward()[w].item() == 18
    with tt.no_grad():
        plain = tt.value_and_grad(lambda x: w * x * x)(x)
    for result in (*plain, *tt.value_and_grad(lambda x: x * x)(x)):
        assert not len((result * 1).backward())
    assert plain[1].item() == 12


def test_the_tape_from_before_is_left_whole():
    w = tt.tensor(3.0).trace()
    hidden = w * w
    tt.grad(lambda x: x * hidden)(tt.tensor(1.0))
    assert hidden.backward()[w].item() == 6


def test_aux_values_come_back():
    (value, aux), slope = tt.value_and_grad(lambda x: (x * x, {"twice": 2 * x, "n": 1}), has_aux=True)(tt.tensor(3.0))
    assert (value.item(), aux["twice"].item(), aux["n"], slope.item()) == (9, 6, 1, 6)


@both_ways
def test_a_function_may_write_to_what_it_is_given(wrap):
    def f(x):
        x[0].write(5 * x[1])
        return (x * tt.tensor([1.0, 2.0])).sum()

    assert wrap(lambda: tt.grad(f)(tt.ones((2,))))().tolist() == [0, 7]


@both_ways
def test_a_modules_gradient_is_the_tapes(wrap):
    class Tied(nn.Module):
        def __init__(self):
            self.first, self.second, self.norm = nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3)
            self.second.weight, self.mean = self.first.weight, nn.buffer(tt.ones((3,)))
            self.norm.freeze()

        def __call__(self, x):
            self.mean = 0.5 * self.mean + x.mean(0)
            return self.second(self.norm(self.first(x)).sin()) * self.mean

    model, x = Tied(), tt.randn((5, 3))
    twin, gradient = copy.deepcopy(model), wrap(tt.grad(loss))
    for _ in range(2):
        found, expected = gradient(model, x), loss(twin, x).backward()
    for name, parameter in twin.named_parameters().items():
        reference = expected[parameter] if parameter in expected else tt.zeros_like(parameter)
        assert_close(found.named_parameters()[name], reference, atol=1e-6)
    assert found.second.weight is found.first.weight
    assert not found.mean.any()
    tt.tree_map(assert_close, model.state_dict(), twin.state_dict())


def test_a_step_that_gives_a_new_model_is_traced_once():
    model, x = mlp(), tt.randn((8, 3))
    twin, step = copy.deepcopy(model), tt.jit(lambda model, x: descend(model, tt.grad(loss)(model, x)))
    optimizer = optim.SGD(twin.parameters(), lr=0.1)
    for _ in range(4):
        model = step(model, x)
        optimizer.step(loss(twin, x).backward())
    assert step.traces == 1
    tt.tree_map(assert_close, model.state_dict(), twin.state_dict())
    assert len(loss(model, x).backward()) == 4


@both_ways
def test_a_gradient_through_a_step_of_training(wrap):
    model, x = mlp().astype(tt.f64), tt.randn((8, 3), tt.f64)
    direction = tt.tree_map(tt.randn_like, model)

    def adapted(model):
        return loss(descend(model, tt.grad(loss)(model, x)), x.flip(1))

    ahead, behind = (adapted(tt.tree_map(lambda p, d, h=h: p + h * d, model, direction)) for h in (1e-6, -1e-6))
    grads = tt.grad(wrap(adapted))(model)
    found = sum((g * d).sum() for g, d in zip(grads.parameters(), direction.parameters(), strict=True))
    assert_close(found, (ahead - behind) / 2e-6, rtol=1e-6)
    assert_close(tt.jvp(wrap(adapted), (model,), (direction,))[1], found)


@pytest.mark.parametrize("layer", [nn.MultiHeadAttention(4, 2), nn.LSTM(4, 3)], ids=["attention", "recurrence"])
def test_a_first_derivative_that_records_keeps_the_fused_kernels(layer):
    x, fused = tt.randn((2, 5, 4)), {"attention_gradient", "recurrence_gradient"}
    closure = trace("grad", lambda: tt.grad(lambda layer: layer(x)[0].sum())(layer).parameters(), [])
    assert fused & {str(node.primitive) for node in closure.graph.nodes}


def test_a_mapped_module_is_whole_and_its_own():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    before, mapped = copy.deepcopy(model.state_dict()), tt.tree_map(lambda p: p, model)
    assert list(mapped.state_dict()) == list(before)
    optim.Adam(mapped.parameters()).step(mapped(tt.randn((4, 3))).sin().sum().backward())
    tt.tree_map(assert_close, model.state_dict(), before)
    assert not any((mapped.state_dict()[name] == before[name]).all() for name in before if name != "0.bias")
    tt.tree_map(assert_close, pickle.loads(pickle.dumps(mapped)), mapped)


def test_tree_map_follows_paths():
    found = tt.tree_map(
        lambda x, y: x - y, {"a": tt.tensor(5), "b": [tt.tensor(7)]}, {"b": [tt.tensor(1)], "a": tt.tensor(2)}
    )
    assert (found["a"].item(), found["b"][0].item()) == (3, 6)
    w = nn.parameter(tt.tensor(3.0))
    assert sum(tt.tree_map(tt.square, [w])).backward()[w].item() == 6


@both_ways
@pytest.mark.parametrize("rows", [2, 40], ids=["reverse", "forward"])
def test_a_jacobian_is_out_then_in(wrap, rows):
    a, x = tt.randn((rows, 3)), tt.randn((3, 2))
    found = wrap(tt.jacobian(lambda x, a: (a @ x).sin()))(x, a)
    slopes = np.cos(a.numpy() @ x.numpy())
    assert_close(found, np.einsum("rc,rk,cd->rckd", slopes, a.numpy(), np.eye(2, dtype="f")), atol=1e-6)


def test_a_jacobian_of_trees():
    found = tt.jacobian(lambda p: (p["x"] * 2, p["y"].sum()))({"x": tt.ones((2,)), "y": tt.ones((1,))})
    assert tt.tree_map(tt.Tensor.tolist, found) == ({"x": [[2, 0], [0, 2]], "y": [[0], [0]]}, {"x": [0, 0], "y": [1]})


@rule("transforms_test.exp")
def _same(op, x: Spec):
    return x


@both_ways
def test_a_users_op_under_every_transform(wrap):
    exp = Op("transforms_test.exp", lambda xp, x: xp.exp(x), lambda g, x, *, result: (g * result,))
    x = tt.randn((3, 2))

    def under_all(exp):
        def f(x):
            last = tt.scan(tt.recompute(lambda c, x: (exp(-c * c) + x, None)), x[0], x)[0]
            return last + tt.jvp(exp, (x,), (x,))[1].sum() + tt.jacobian(exp)(x).sum()

        return tt.vmap(tt.value_and_grad(f))

    tt.tree_map(assert_close, wrap(under_all(exp))(x), under_all(tt.exp)(x))


def test_names_of_axes_are_kept():
    class Row(tt.BatchAxis): ...

    class Width(tt.Axis): ...

    x = tt.randn((Width(3), Row(2)))
    gradient = tt.vmap(tt.grad(lambda x: x.square().sum(Width)), in_axes=Row)(x)
    assert repr(gradient.shape) == "(Row=2, Width=3)"
    assert repr(tt.jacobian(lambda x: x.sum(Width))(x).shape) == "(Row=2, Width=3, Row=2)"
    assert_close(gradient, 2 * x.transpose(0, 1))


def test_all_of_them_on_meta():
    x = tt.zeros((5, 3), device="meta")
    f = tt.recompute(lambda x: tt.scan(lambda c, x: (c * x + tt.rand((), device="meta"), c), x[0], x)[1])
    found = tt.vmap(tt.jacobian(f))(x)
    assert (found.shape, found.device) == ((5, 3, 3), "meta")


X = tt.ones((2,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tt.grad(tt.sin)(X), tt.ShapeError, r"grad: the function must give a scalar, got shape \(2\)"),
        (lambda: tt.grad(lambda x: (x.sum(), x))(X), tt.DTypeError, "grad: .*got a tuple; .*has_aux=True"),
        (lambda: tt.grad(lambda x: x.argmax(0))(X), tt.DTypeError, "grad: needs a floating-point"),
        (lambda: tt.grad(tt.sin)(3.0), tt.DTypeError, "grad: needs a Tensor, got float"),
        (lambda: tt.grad(tt.square)(tt.tensor(3)), tt.DTypeError, "grad: needs a floating-point"),
        (lambda: tt.grad(tt.sin)(x=X), TypeError, "grad: .*first positional argument"),
        (lambda: tt.value_and_grad(tt.sin, True)(X), TypeError, r"value_and_grad: .*\(scalar, aux\)"),
        (lambda: tt.jvp(tt.sin, X, X), TypeError, "jvp: primals must be a tuple"),
        (lambda: tt.jvp(tt.sin, (X,), (X[:1],)), tt.ShapeError, r"jvp: a tangent of shape \(1\)"),
        (
            lambda: tt.jvp(tt.sin, (X,), (X, X)),
            TypeError,
            r"jvp: tangents\[1\] is a tensor, but primals\[1\] is missing",
        ),
        (lambda: tt.tree_map(max, {"a": X}, {"a": 1}), TypeError, r"tree_map: tree\['a'\] is a tensor, but others"),
        (lambda: tt.jacobian(3), TypeError, "jacobian: needs a function"),
    ],
)
def test_what_has_no_derivative_is_refused(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()


def test_a_step_of_floats_carries_a_modules_count_over():
    norm = tt.nn.BatchNorm1d(2)
    norm(tt.randn((3, 2)))
    stepped = tt.tree_map(lambda p: p * 0.5, norm)
    assert (stepped.weight.tolist(), stepped.num_batches_tracked.item()) == ([0.5, 0.5], 1)
    with pytest.raises(tt.DTypeError):
        tt.tree_map(lambda p: p * 0.5, [tt.arange(2)])
