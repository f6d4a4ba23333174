"""`scan`, held to the loop that it stands for."""

import os
from functools import partial
from typing import TypeVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor import nn
from typedtensor.testing import assert_close


def loop(f, carry, xs):
    ys = []
    for at in range(len(xs[0]) if isinstance(xs, tuple) else len(xs)):
        carry, y = f(carry, tt.tree_map(lambda x, at=at: x[at], xs))
        ys.append(y)
    return carry, tt.tree_map(lambda *column: tt.stack(column), *ys)


def normal(*shape):
    return tt.randn(shape, tt.f64)


def same(found, expected):
    tt.tree_map(lambda a, b: assert_close(a, b, rtol=1e-9, atol=1e-9), found, expected)


def recurrent(scan, weights, h, xs):
    def step(h, x):
        h = (h @ weights["w"] + x @ weights["u"].transpose(0, 1) + weights["b"]).tanh()
        return h, (h @ weights["u"]).sin()

    last, ys = scan(step, h, xs)
    return last.square().sum() + ys.sum()


def swapping(scan, weights, h, xs):
    """Carries that change places, an integer one, an index, a value with no gradient, and the old carry as output."""

    def step(carry, x):
        a, b, turn = carry
        row = weights["w"].select(turn % 4)
        return (b, (a * row + b.detach() * x.sum() + weights["b"].exp()).sin(), turn + 1), (a, turn, a)

    (a, _, _), (old, _, again) = scan(step, (h, h * 2, tt.tensor(0)), xs)
    return a.sum() + (old * again).sum()


def nested(scan, weights, h, xs):
    def step(h, x):
        h, inner = scan(lambda h, row: ((h * row.sum() @ weights["w"]).tanh(), h.sum()), h, x)
        return h, inner

    last, ys = scan(step, h, xs)
    return last.sum() + ys.cos().sum()


def recomputed(scan, weights, h, xs):
    step = tt.recompute(lambda h, x: ((h @ weights["w"] + x.sum()).tanh(), None))
    return scan(step, h, xs)[0].sum()


def attending(scan, weights, h, xs):
    def step(h, x):
        return nn.attention(h, h @ weights["w"], h * x.mean()), h.max()

    last, ys = scan(step, h, xs)
    return last.sum() + ys.sum()


PROGRAMS = [recurrent, swapping, nested, recomputed, attending]


def arguments(steps=4):
    return {"w": normal(4, 4) / 2, "u": normal(4, 3), "b": normal(4)}, normal(2, 4), normal(steps, 2, 3)


def first_order(f):
    return tt.value_and_grad(lambda inputs: f(*inputs))


def second_order(f):
    def slope(inputs):
        weights, h, xs = first_order(f)(inputs)[1]
        return weights["w"].square().sum() + weights["b"].sin().sum() + h.sin().sum() + xs.square().sum()

    return tt.grad(slope)


def forward_mode(f):
    return lambda inputs: tt.jvp(f, inputs, tt.tree_map(lambda x: x.cos(), inputs))


def per_example(f):
    def run(inputs):
        weights, h, xs = inputs
        return tt.vmap(lambda xs: first_order(f)((weights, h, xs)))(tt.stack([xs, xs.sin()]))

    return run


def through_vmap(f):
    def loss(inputs):
        weights, h, xs = inputs
        return tt.vmap(f, (None, 0, None))(weights, tt.stack([h, -h, h * h]), xs).square().sum()

    return tt.value_and_grad(loss)


TRANSFORMS = [first_order, second_order, forward_mode, per_example, through_vmap]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("program", "kernels"),
    [
        (recurrent, "numpy"),
        (swapping, "numpy"),
        *(pytest.param(each, "auto", marks=pytest.mark.slow) for each in PROGRAMS),
    ],
    indirect=["kernels"],
)
def test_a_scan_is_its_loop_under_each_transform(program, transform, kernels):
    inputs = arguments()
    expected = transform(lambda *xs: program(loop, *xs))(inputs)
    f = transform(lambda *xs: program(tt.scan, *xs))
    same(f(inputs), expected)
    same(tt.jit(f)(inputs), expected)


@pytest.mark.parametrize("length", [1, 2, 3, 9000])
def test_a_compiled_loop_of_any_length(length):
    def f(xs):
        return tt.scan(lambda c, x: ((c[1], (c[0] + x) % 7), c[0]), (tt.tensor(1), tt.tensor(2)), xs)

    xs, carry, ys = tt.arange(length), (1, 2), []
    for x in range(length):
        ys.append(carry[0])
        carry = carry[1], (carry[0] + x) % 7
    found = tt.jit(f)(xs)
    assert (tuple(x.item() for x in found[0]), found[1].tolist()) == (carry, ys)


@pytest.mark.slow
def test_steps_that_threads_share():
    w, xs = tt.randn((256, 256)) / 16, tt.randn((6, 300, 256))

    def f(scan, w):
        return scan(lambda h, x: ((h @ w + x).tanh(), None), xs[0], xs)[0].square().mean()

    assert_close(tt.jit(tt.grad(lambda w: f(tt.scan, w)))(w), tt.grad(lambda w: f(loop, w))(w), atol=1e-6)


def test_a_long_recurrence_on_each_device(device):
    inputs = tt.tree_map(lambda x: x.to(device), arguments(steps=12))
    found = tt.jit(first_order(lambda *xs: recurrent(tt.scan, *xs)))(inputs)
    with tt.use_kernels("numpy"):
        same(found, first_order(lambda *xs: recurrent(loop, *xs))(inputs))


STEPS = [
    lambda a, b: a * b,
    lambda a, b: (a + b).sin(),
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.transpose(0, 1) - b.detach(),
    lambda a, b: a.softmax(0) * b.sum(1, keepdims=True),
    lambda a, b: a.select(b.argmax(1))[None].broadcast_to((2, 2)),
    lambda a, b: tt.concat([a[1:], b[:1]], 0).cumsum(1),
    lambda a, b: tt.recompute(lambda: (a * b).cos())(),
    lambda a, b: tt.ones((2, 2), tt.f64),
]
PICKS = st.integers(0, 99)


@settings(max_examples=int(os.environ.get("JIT_EXAMPLES", "25")))
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), PICKS, PICKS), max_size=7),
    st.tuples(PICKS, PICKS, PICKS, PICKS),
    st.integers(1, 3),
    st.sampled_from([first_order, forward_mode]),
)
def test_any_wiring_of_a_body(ops, outputs, length, transform):
    """Carries, constants and slices may each lead anywhere or nowhere, which decides what is hoisted and pruned."""

    def program(scan, constant, init, xs):
        def step(carry, x):
            values = [*carry, constant, x]
            for op, first, second in ops:
                values.append(op(values[first % len(values)], values[second % len(values)]))
            a, b, *ys = (values[-1 - at % len(values)] for at in outputs)
            return (a, b), ys

        (a, _), (y, z) = scan(step, (init, tt.ones((2, 2), tt.f64)), xs)
        return a.sin().sum() + (y * z).sum()

    arguments = normal(2, 2), normal(2, 2), normal(length, 2, 2)
    with tt.use_kernels("auto" if "JIT_EXAMPLES" in os.environ else "numpy"):
        found = tt.jit(transform(partial(program, tt.scan)))(arguments)
    same(found, transform(partial(program, loop))(arguments))


def test_the_compiled_plan_does_not_grow_with_the_length():
    def plan(length):
        with tt.profile() as report:
            tt.jit(first_order(lambda *xs: recurrent(tt.scan, *xs)))(arguments(length))
        return [kernel.ops for kernel in report.kernels()]

    assert plan(20) == plan(400)
    assert plan(20).count(("scan",)) == 2


def test_gradients_reach_a_module_through_a_compiled_scan():
    cell, xs = nn.Linear(3, 3), tt.randn((4, 3))

    def f(scan):
        return scan(lambda h, x: (cell(h + x).tanh(), None), xs[0], xs)[0].sum()

    found, expected = tt.jit(lambda: f(tt.scan))().backward(), f(loop).backward()
    for parameter in cell.parameters():
        assert_close(found[parameter], expected[parameter])


def test_no_steps():
    def f(h):
        last, ys = tt.scan(lambda h, x: (h * x, h.sum()), h, tt.zeros((0, 3)))
        assert ys.shape == (0,)
        return (2 * last).sum()

    for gradient in (tt.grad(f), tt.jit(tt.grad(f))):
        assert gradient(tt.ones((3,))).tolist() == [2, 2, 2]


def test_each_step_draws_its_own_numbers_and_the_same_when_compiled():
    def f():
        def step(total, _):
            inner = tt.scan(lambda c, x: (c, tt.rand(())), None, tt.arange(2))[1]
            return total + tt.rand((2,)), tt.concat([inner, tt.rand((2,))], 0)

        return tt.scan(step, tt.zeros((2,)), tt.arange(5)), tt.rand(())

    tt.seed(3)
    plain = f()
    tt.seed(3)
    tt.tree_map(assert_close, tt.jit(f)(), plain)
    assert len(set(plain[0][1].flatten().tolist())) == 20


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit])
def test_writes_happen_at_each_step(wrap):
    norm, twin, xs = nn.BatchNorm1d(3), nn.BatchNorm1d(3), tt.randn((4, 5, 3))
    wrap(lambda: tt.scan(lambda c, x: (c, norm(x)), None, xs))()
    for x in xs:
        twin(x)
    tt.tree_map(assert_close, norm.state_dict(), twin.state_dict())

    def fill(cache, at):
        cache.write_at(0, at, (cache.sum() + 1)[None])
        return cache, cache

    cache = tt.zeros((4,))
    last, history = wrap(lambda: tt.scan(fill, cache, tt.arange(4)))()
    assert last.tolist() == cache.tolist() == [1, 2, 4, 8]
    assert history.sum(1).tolist() == [1, 3, 7, 15]


def test_a_stack_of_layers():
    layers, x = [nn.Linear(3, 3) for _ in range(4)], tt.randn((2, 3))
    stacked = tt.tree_map(lambda *weights: tt.stack(weights), *layers)
    grads = tt.jit(tt.grad(lambda m: tt.scan(lambda h, layer: (layer(h).tanh(), None), x, m)[0].sum()))(stacked)
    for layer in layers:
        x = layer(x).tanh()
    expected = x.sum().backward()
    assert_close(grads.weight, tt.stack([expected[layer.weight] for layer in layers]))


def test_one_trace_serves_every_length():
    T = TypeVar("T", bound=tt.Dim)

    def total(xs: tt.Tensor[tuple[T], tt.f64]):
        return tt.grad(lambda xs: tt.scan(lambda c, x: ((c * x).sin() + x, None), xs[0], xs)[0])(xs)

    compiled = tt.jit(total, dynamic=True)
    inputs = [normal(length) for length in (5, 9, 4)]
    found = list(map(compiled, inputs))
    assert compiled.traces == 1
    same(found, list(map(total, inputs)))


def test_a_bad_index_in_a_compiled_step_is_named():
    table = tt.arange(3)
    f = tt.jit(lambda xs: tt.scan(lambda at, x: (table.select(at) + x, None), tt.tensor(0), xs)[0])
    assert f(tt.tensor([1, 0, 1, 0])).item() == 2
    with pytest.raises(IndexError, match=r"select.*7"):
        f(tt.tensor([1, 0, 6, 0]))


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit])
@pytest.mark.parametrize(
    ("step", "init", "error", "message"),
    [
        (lambda c, x: (c + x, None), (), tt.ShapeError, r"carry must keep its shape, but a step turns \(\) into \(2\)"),
        (lambda c, x: (c.astype(tt.f64), None), (), tt.DTypeError, "carry must keep its dtype"),
        (lambda c, x: c, (), TypeError, r"must give \(carry, y\)"),
        (lambda c, x: ((c, c), None), (), TypeError, "init is a tensor, but the next carry is a tuple"),
        (lambda c, x: (c + x.sum(), None), 0.0, TypeError, "the next carry is a tensor, but init is a float"),
        (lambda c, x: (c + 1, None), 0, TypeError, "only tensors are carried"),
    ],
)
def test_a_carry_must_stay_as_it_is(wrap, step, init, error, message):
    init = tt.zeros(init) if init == () else init
    with pytest.raises(error, match=f"^scan: .*{message}"):
        wrap(lambda xs: tt.scan(step, init, xs))(tt.ones((3, 2)))


def test_the_inputs_must_be_as_long():
    with pytest.raises(tt.ShapeError, match=r"^scan: the mapped axes must have one size"):
        tt.scan(lambda c, x: (c, None), None, (tt.ones((3,)), tt.ones((4,))))


@pytest.mark.parametrize(
    "device",
    [pytest.param("compiled", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)
def test_generated_kernels_draw_what_the_array_kernels_do(device):
    def f(x):
        def step(h, row):
            return nn.attention(h, h, nn.Dropout()(h * row), dropout=0.5), h.sum()

        return tt.scan(tt.recompute(step), x, x)[1].sum()

    x, gradient = normal(2, 3, 4), tt.vmap(tt.grad(f))
    tt.seed(1)
    found = tt.jit(gradient)(x.to(device))
    tt.seed(1)
    with tt.use_kernels("numpy"):
        assert_close(found.to("cpu"), gradient(x), rtol=1e-6, atol=1e-8)
