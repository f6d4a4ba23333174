"""`vmap`, held to a loop over the examples."""

import copy

import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import assert_close

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, tt.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _array_kernels():
    """They run a compiled function's graph too, with nothing to wait for."""
    with tt.use_kernels("numpy"):
        yield


def stacked(trees):
    return tt.tree_map(lambda *column: tt.stack(column), *trees)


def same(found, expected):
    tt.tree_map(lambda a, b: assert_close(a, b, rtol=1e-4, atol=1e-5), found, expected)


class Attending(nn.Module):
    def __init__(self):
        self.layer = nn.MultiHeadAttention(4, 2)

    def __call__(self, x):
        return self.layer(x, causal=True)


LAYERS = {
    "conv": (lambda: nn.Conv2d(2, 6, 3, padding=1), (2, 2, 5, 4)),
    "grouped": (lambda: nn.Conv2d(4, 6, 2, stride=2, groups=2), (1, 4, 5, 4)),
    "transposed": (lambda: nn.ConvTranspose2d(2, 3, 2, stride=2), (2, 2, 3, 3)),
    "pooled": (lambda: nn.Sequential(nn.Conv2d(1, 2, 1), nn.MaxPool2d(2)), (2, 1, 4, 4)),
    "norm": (lambda: nn.LayerNorm(4), (3, 4)),
    "attention": (Attending, (2, 3, 4)),
    "lstm": (lambda: nn.LSTM(3, 4), (2, 5, 3)),
    "embedding": (lambda: nn.Embedding(5, 3), (2, 4)),
}


def compiled(f):
    def run(*arguments):
        with tt.use_kernels("auto"):
            return tt.jit(f)(*arguments)

    return run


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(compiled, marks=pytest.mark.slow)], ids=["eager", "jit"])
@pytest.mark.parametrize("in_axes", [(None, 0), (0, None), (0, 0)], ids=["examples", "ensemble", "both"])
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_for_each_example_or_model(name, in_axes, wrap):
    make, shape = LAYERS[name]
    models = [make() for _ in range(3)]
    xs = tt.randint(5, (3, *shape)) if name == "embedding" else tt.randn((3, *shape))

    @tt.value_and_grad
    def f(model, x):
        y = model(x)
        return (y[0] if isinstance(y, tuple) else y).sin().sum()

    by_model, by_input = (axis == 0 for axis in in_axes)
    expected = stacked([f(models[at * by_model], xs[at * by_input]) for at in range(3)])
    same(wrap(tt.vmap(f, in_axes))(stacked(models) if by_model else models[0], xs if by_input else xs[0]), expected)


@both_ways
def test_axes_follow_trees(wrap):
    x, y = tt.randn((2, 3)), tt.randn((2,))

    def f(pair, scale, *, shift):
        return pair["x"] * pair["y"] * scale + shift, {"y": pair["y"], "shared": pair["y"]}

    out_axes = (-1, {"y": 0, "shared": None})
    found = wrap(tt.vmap(f, ({"x": 1, "y": None}, None), out_axes))({"x": x, "y": y}, 2, shift=y)
    same(found, (x * y[:, None] * 2 + y[:, None], {"y": tt.stack([y] * 3), "shared": y}))


def test_nested_maps_and_no_examples():
    x, y = tt.randn((4, 3)), tt.randn((5, 3))
    same(tt.vmap(lambda a: tt.vmap(lambda b: a @ b)(y))(x), x @ y.transpose(0, 1))
    assert tt.vmap(lambda a: a.sort(0) @ a)(x[:0]).shape == (0,)


@both_ways
def test_each_example_draws_its_own_numbers(wrap):
    def draws(x):
        attended = nn.attention(x[:, None], x[:, None], tt.eye(8), dropout=0.5)
        return tt.rand((8,)), tt.grad(lambda x: nn.Dropout()(x).sum())(x), attended.flatten()

    f = tt.vmap(tt.vmap(draws))
    tt.seed(1)
    found = wrap(f)(tt.ones((2, 2, 8)))
    for values in found:
        assert len({tuple(row) for row in values.flatten(0, 1).tolist()}) == 4
    tt.seed(1)
    same(found, f(tt.ones((2, 2, 8))))


def test_the_tape_passes_through_and_stops_where_it_did():
    w, x = nn.parameter(tt.tensor(2.0)), tt.tensor([1.0, 3.0]).trace()

    def f(x):
        fresh = (x * w).detach().trace()
        return x * w + x.detach() + fresh * fresh, x.detach(), (w * x).backward()[w]

    y, detached, by_hand = tt.vmap(f)(x)
    grads = (y + detached).sum().backward()
    assert (grads[w].item(), grads[x].tolist(), by_hand.tolist()) == (4, [2, 2], [1, 3])


@both_ways
def test_writes_to_what_is_mapped(wrap):
    def f(x, at):
        y = x * 2
        y[1:][0].write(x[0])
        y.write_at(0, at, x[2:] * 3)
        y.write_at(0, tt.tensor(2), y.narrow(0, at, 1) + 1)
        return y.square().sum()

    x, at = tt.randn((2, 3)), tt.tensor([0, 1])
    gradient = wrap(tt.grad(lambda x: tt.vmap(f)(x, at).sum()))
    same(gradient(x), stacked([tt.grad(f)(x[row], at[row]) for row in range(2)]))

    def clear_first(row):
        row[0].write(tt.tensor(0.0))

    expected = x * tt.tensor([[0.0], [1.0]])
    wrap(tt.vmap(clear_first, in_axes=1))(x)
    same(x, expected)


def test_an_ensemble_keeps_its_own_statistics():
    norms, x = [nn.BatchNorm1d(3) for _ in range(2)], tt.randn((2, 5, 3))
    ensemble = stacked(norms)
    same(
        tt.vmap(lambda norm, x: norm(x))(ensemble, x),
        stacked([norm(rows) for norm, rows in zip(norms, x, strict=True)]),
    )
    same(ensemble.state_dict(), stacked(norms).state_dict())


def test_a_model_is_never_left_half_changed():
    class Keeping(nn.Module):
        def __init__(self, blends):
            self.last, self.table, self.blends = tt.zeros(()), None, blends

        def __call__(self, x):
            self.table = tt.arange(3, tt.f32) if self.table is None else self.table
            self.last = x.sum() + (self.last if self.blends else 0)
            return x * self.table

    logging = Keeping(blends=False)
    tt.vmap(logging)(tt.ones((2, 3)))
    assert (logging.last.item(), logging.table.tolist()) == (0, [0, 1, 2])
    for model, shape in ((Keeping(blends=True), (2, 3)), (nn.BatchNorm1d(3), (2, 4, 3))):
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(ValueError, match=r"^vmap: every example gives its own values"):
            tt.vmap(model)(tt.ones(shape))
        same({name: model.state_dict()[name] for name in before}, before)


def test_only_what_all_examples_share_can_be_read():
    scale = tt.tensor([2.0])
    assert tt.vmap(lambda x: x * (scale + 1).item())(tt.ones((2,))).tolist() == [3, 3]
    with pytest.raises(RuntimeError, match=r"^bool: .*tt\.vmap is tracing"):
        tt.vmap(lambda x: x if x > 0 else -x)(tt.ones((2,)))


@pytest.mark.slow
def test_per_example_gradients_compile_to_no_loop():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    f = tt.vmap(tt.grad(lambda model, x, y: nn.cross_entropy(model(x[None]), y[None])), (None, 0, 0))
    with tt.use_kernels("auto"), tt.profile() as report:
        tt.jit(f)(model, tt.randn((4, 1, 6, 6)), tt.randint(3, (4,)))
    ops = {op for kernel in report.kernels() for op in kernel.ops}
    assert ("convolve'" in ops, "scan" in ops) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "axes", "error", "message"),
    [
        ([(2,), (3,)], {}, tt.ShapeError, r"one size, but axis 0 of \(2\) has 2 and axis 0 of \(3\) has 3"),
        ([(2,), ()], {}, tt.ShapeError, "axis 0 is out of range"),
        ([(2,), (2,)], {"in_axes": None}, tt.ShapeError, "no tensor to map over"),
        ([(2,), (2,)], {"in_axes": (0,)}, ValueError, "in_axes has 1 entries, for 2"),
        ([(2,), (2,)], {"in_axes": (0, (0, 0))}, TypeError, r"in_axes\[1\] is for one tensor"),
        ([(2,), (2,)], {"out_axes": None}, ValueError, "differs between examples"),
        ([(2,), (2,)], {"out_axes": 1}, tt.ShapeError, "axis 1 is out of range"),
    ],
)
def test_axes_that_do_not_fit_are_refused(arguments, axes, error, message):
    with pytest.raises(error, match=f"^vmap: .*{message}"):
        tt.vmap(lambda x, y: x + y, **axes)(*map(tt.ones, arguments))
