"""Live settings, groups, skipped steps, narrow parameters, and state that is matched by name."""

import copy
import math
import pickle
import sys
from contextlib import contextmanager

import pytest

import typedtensor as tt
from typedtensor import nn, optim

each_way = pytest.mark.parametrize("wrap", [lambda function: function, tt.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _array_kernels():
    with tt.use_kernels("numpy"):
        yield


class Signs(optim.Optimizer):
    def update(self, weight, gradient, slots, lr, factors):
        return weight - lr * gradient.sign()


class DecayedSigns(optim.Optimizer):
    def __init__(self, parameters, lr, weight_decay=0.25, **options):
        super().__init__(parameters, lr, **options)
        self.weight_decay = weight_decay

    def update(self, weight, gradient, slots, lr, factors):
        return weight - lr * (gradient.sign() + self.weight_decay * weight)


def with_momentum(parameters, lr, **options):
    return optim.SGD(parameters, lr, 0.9, 0.1, **options)


KINDS = [optim.SGD, with_momentum, optim.Adam, optim.AdamW, optim.RMSprop, DecayedSigns]


def values(state):
    return {name: each.tolist() for name, each in state.items()}


@contextmanager
def counting_steps():
    """Each time that the Python code of `step` runs, which under `tt.jit` is each trace."""
    calls, code = [], optim.Optimizer.step.__code__
    sys.setprofile(lambda frame, event, _: event == "call" and frame.f_code is code and calls.append(1))
    try:
        yield calls
    finally:
        sys.setprofile(None)


def pair():
    return [nn.parameter(tt.tensor([1.0, -2.0])) for _ in range(2)]


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (lambda w: optim.SGD(w, 0.1, 0.5), {"momentum": 0.9, "nesterov": True, "dampening": 0.5, "weight_decay": 0.5}),
        (lambda w: optim.Adam(w, 0.1), {"betas": (0.5, 0.6), "eps": 0.5, "weight_decay": 0.5, "maximize": True}),
        (lambda w: optim.AdamW(w, 0.1), {"weight_decay": 0.5, "lr": 0.3, "clip": (-0.25, 0.25)}),
        (lambda w: optim.RMSprop(w, momentum=0.5, centered=True), {"alpha": 0.5, "momentum": 0.1, "eps": 1.0}),
    ],
)
def test_every_setting_is_read_at_each_call_with_no_new_trace(make, changes):
    def run(wrap, changes):
        weight = pair()[0]
        optimizer = make([weight])
        step = wrap(lambda: optimizer.step(weight.square().sum().backward()))
        step()
        for name, value in changes.items():
            setattr(optimizer, name, value)
            step()
        return weight.tolist()

    expected = run(lambda step: step, changes)
    for name in changes:
        assert run(lambda step: step, changes | {name: getattr(make(pair()), name)}) != expected
    with counting_steps() as traces:
        assert run(tt.jit, changes) == pytest.approx(expected, rel=1e-5)
    assert len(traces) == 1


@each_way
@pytest.mark.parametrize("kind", KINDS)
def test_groups_step_as_separate_optimisers_do(kind, wrap):
    (a, b), (c, d) = pair(), pair()
    group = optim.Group([a], lr_scale=0.5, weight_decay=0.125)
    grouped, apart = kind([group, b], 0.25), [kind([c], 0.125, weight_decay=0.125), kind([d], 0.25)]
    step = wrap(lambda: grouped.step((a * a + b * b).sum().backward()))
    for _ in range(3):
        step()
        grads = (c * c + d * d).sum().backward()
        for each in apart:
            each.step(grads)
            each.lr *= 0.5
        grouped.lr *= 0.5
        group.lr_scale *= 3
        apart[0].lr *= 3
        group.weight_decay = apart[0].weight_decay = 0.0
    assert [*a.tolist(), *b.tolist()] == pytest.approx([*c.tolist(), *d.tolist()], rel=1e-5)


def test_a_group_decays_under_a_formula_that_has_no_decay():
    a, b = pair()
    Signs([optim.Group([a], weight_decay=0.5), b], 1.0).step({a: tt.ones((2,)), b: tt.ones((2,))})
    assert (a.tolist(), b.tolist()) == ([-0.5, -2], [0, -3])


@pytest.mark.parametrize("carry", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copied_optimiser_follows_its_own_groups(carry):
    original = optim.SGD([optim.Group(pair()[:1])], 1.0)
    optimizer = carry(original)
    (weight,) = optimizer.parameters()
    optimizer.groups[0].lr_scale, original.groups[0].lr_scale = 0.5, 4
    tt.jit(lambda: optimizer.step(weight.sum().backward()))()
    assert weight.tolist() == [0.5, -2.5]


def test_bad_groups():
    a, b = pair()
    with pytest.raises(ValueError, match="SGD: a parameter is in groups 0 and 1"):
        optim.SGD([optim.Group([a, b]), optim.Group([b])])
    with pytest.raises(ValueError, match="Group: lr_scale must be"):
        optim.Group([a], lr_scale=-1)


@each_way
@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16], ids=str)
@pytest.mark.parametrize("kind", [with_momentum, optim.AdamW, DecayedSigns])
def test_a_skipped_step_leaves_no_mark(kind, dtype, wrap):
    def run(scales):
        a, b = (nn.parameter(each.astype(dtype)) for each in pair())
        optimizer = kind([a, b], 0.01, skip_nonfinite=True)
        step = wrap(lambda scale: optimizer.step((a * a + b * scale).sum().backward()))
        for scale in scales:
            step(tt.tensor([1.0, scale], dtype))
        state = optimizer.state_dict()
        assert optimizer.skipped == state.pop("skipped").item() == len(scales) - 2
        return a.tolist(), b.tolist(), values(state)

    assert run([math.nan, 1.0, math.inf, 2.0, -math.inf]) == run([1.0, 2.0])


@each_way
@pytest.mark.parametrize("dtype", [tt.bf16, tt.f16], ids=str)
def test_small_steps_add_up_in_a_narrow_parameter_and_across_a_checkpoint(dtype, wrap):
    def started():
        model = nn.Weight(tt.ones((1,)))
        optimizer = optim.SGD(model.parameters(), 2.0**-14)
        return model, optimizer, wrap(lambda: optimizer.step(model().sum().backward()))

    model, optimizer, step = started()
    model.astype(dtype)
    for _ in range(8):
        for _ in range(8):
            step()
        saved = model.state_dict(), optimizer.state_dict()
        model, optimizer, step = started()
        model.astype(dtype)
        optimizer.load_state_dict(saved[1])
        model.load_state_dict(saved[0])
    assert model.weight.item() == 1 - 2.0**-8
    model.weight.clear()
    step()
    assert model.weight.item() == -(2.0**-14)


class Declared(nn.Module):
    def __init__(self, names):
        for name in names:
            setattr(self, name, nn.Linear(1, 1, bias=False))


def stepped(parameters, model):
    optimizer = optim.Adam(parameters, allow_unused=True)
    optimizer.step((2 * model.q.weight + 3 * model.k.weight).sum().backward())
    optimizer.step(model.q.weight.sum().backward())
    return optimizer


@pytest.mark.parametrize(
    "listed",
    [
        lambda model: model.parameters(),
        lambda model: model.named_parameters(),
        lambda model: [optim.Group([weight]) for weight in reversed(model.parameters())],
        lambda model: [optim.Group(model.k.parameters()), optim.Group(model.q.parameters())],
        lambda model: nn.Sequential(model).parameters(),
    ],
)
def test_state_is_matched_by_name(listed):
    old, new = Declared("qk"), Declared("kq")
    state = stepped(old.parameters(), old).state_dict()
    assert (state["q.weight.steps_taken"].item(), state["k.weight.steps_taken"].item()) == (2, 1)
    optimizer = optim.Adam(listed(new))
    optimizer.load_state_dict(state)
    assert {name.removeprefix("0."): each for name, each in values(optimizer.state_dict()).items()} == values(state)


def test_the_state_of_other_parameters_is_refused():
    old = Declared("qk")
    with pytest.raises(tt.ShapeError, match=r"missing: v\.weight"):
        optim.Adam(Declared("qv").parameters()).load_state_dict(stepped(old.parameters(), old).state_dict())


@pytest.mark.parametrize(("kind", "option"), [(optim.AdamW, "amsgrad"), (optim.RMSprop, "centered")])
@pytest.mark.parametrize("value", [False, True])
def test_an_option_that_needs_state_refuses_to_change(kind, option, value):
    optimizer = kind([tt.ones(())], **{option: value})
    setattr(optimizer, option, value)
    with pytest.raises(ValueError, match=f"{option} decides what state it keeps"):
        setattr(optimizer, option, not value)
    assert getattr(optimizer, option) is value
