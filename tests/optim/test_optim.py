"""What optimisers refuse, skip and remember. tests/parity/ compares their numbers with PyTorch's."""

import pytest

import typedtensor as tt
from typedtensor import DTypeError, MissingGradientError, ShapeError, nn, optim

OPTIMIZERS = [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop]


def weights(*values):
    return [nn.parameter(tt.tensor(value)) for value in values]


def snapshot(optimizer):
    return [each.tolist() for each in (*optimizer.parameters(), *optimizer.state_dict().values())]


def test_adams_first_step_is_the_rate_whatever_the_gradient():
    (w,) = weights([1.0, 1.0])
    optim.Adam([w], lr=0.25).step((w * tt.tensor([1e-3, -50.0])).sum().backward())
    assert w.tolist() == pytest.approx([0.75, 1.25], rel=1e-4)


def test_a_repeated_parameter_steps_once_and_new_settings_take_effect():
    (w,) = weights(0.0)
    optimizer = optim.SGD(iter([w, w]), lr=1)
    optimizer.step((w * 1).backward())
    optimizer.lr = 0.5
    optimizer.step((w * 1).backward())
    assert (w.item(), optimizer.lr) == (-1.5, 0.5)
    optimizer.weight_decay = 2.0
    optimizer.step((w * 0).backward())
    assert w.item() == 0


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_clip_clamps_the_weights(kind):
    (w,) = weights([0.9, -0.9, 0.0])
    kind([w], lr=0.5, clip=(-1, 1)).step((-w.square().sum()).backward())
    assert w.tolist() == [1, -1, 0]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_missing_or_misshapen_gradient_changes_nothing(kind):
    a, b = weights([1.0], [2.0, 3.0])
    optimizer = kind([a, b])
    before = snapshot(optimizer)
    with pytest.raises(MissingGradientError, match=r"parameter 1, of shape \(2\).*allow_unused=True"):
        optimizer.step(a.sum().backward())
    with pytest.raises(ShapeError, match=r"\(2\) and \(1\)"):
        optimizer.step({a: tt.ones((1,)), b: tt.ones((1,))})
    with pytest.raises(DTypeError, match=r"loss\.backward\(\)"):
        optimizer.step(a.sum())
    assert snapshot(optimizer) == before
    kind([a, b], allow_unused=True).step(a.sum().backward())
    assert a.item() < 1
    assert b.tolist() == [2, 3]


@pytest.mark.parametrize("kind", [optim.SGD, optim.RMSprop])
def test_momentum_that_is_switched_on_later_is_refused_and_not_ignored(kind):
    (weight,) = weights([1.0])
    optimizer = kind([weight])
    with pytest.raises(ValueError, match="made without momentum"):
        optimizer.momentum = 0.9
    assert optimizer.momentum == 0


def test_a_frozen_parameter_neither_moves_nor_decays():
    first, second = nn.LayerNorm(2), nn.LayerNorm(2)
    optimizer = optim.AdamW(first.parameters() + second.parameters(), lr=0.1)
    first.freeze()
    optimizer.step(second(first(tt.tensor([1.0, 2.0]))).sum().backward())
    assert first.weight.tolist() == [1, 1] != second.weight.tolist()


def test_a_plain_tensor_is_stepped_where_it_is_traced():
    x = tt.ones((2,))
    optim.SGD([x], lr=0.5).step(x.trace().sum().backward())
    assert x.tolist() == [0.5, 0.5]


def test_a_step_spoils_a_pending_backward_pass():
    (w,) = weights([1.0])
    pending = w.square().sum()
    optim.SGD([w]).step(w.sum().backward())
    with pytest.raises(RuntimeError):
        pending.backward()


def test_the_state_follows_the_model_to_another_device():
    model = nn.Linear(2, 2)
    optimizer = optim.Adam(model.parameters())
    optimizer.step(model.to("meta")(tt.ones((2,), device="meta")).sum().backward())
    assert {each.device for each in optimizer.state_dict().values()} == {"meta"}


def test_another_optimisers_state_is_refused():
    with pytest.raises(ShapeError, match=r"missing: steps; 0\.exp_avg"):
        optim.Adam(weights([1.0])).load_state_dict(optim.RMSprop(weights([1.0])).state_dict())


def test_clipping_scales_gradients_together_and_only_down():
    a, b = weights([1.0], [1.0])
    grads = (3 * a + 4 * b).sum().backward()
    assert optim.gradient_norm(grads, [a, b]).item() == 5
    assert optim.clip_gradient_norm(grads, [a, b], 10)[b].item() == 4
    optim.SGD([a, b], lr=1).step(optim.clip_gradient_norm(grads, [a, b], 1))
    assert [a.item(), b.item()] == pytest.approx([0.4, 0.2], abs=1e-6)


def test_a_cosine_after_a_warm_up():
    schedule = optim.with_warmup(optim.cosine_schedule(1.0, 2, final_lr=0.2), 2)
    assert [schedule(step) for step in range(6)] == pytest.approx([0.5, 1, 1, 0.6, 0.2, 0.2])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD(w[0]), "needs a list of tensors"),
        (lambda w: optim.SGD(nn.Linear(1, 1)), r"such as model\.parameters\(\)"),
        (lambda w: optim.SGD([tt.arange(2)]), "floating-point"),
        (lambda w: optim.SGD(w, lr=-1), "lr must be"),
        (lambda w: optim.SGD(w, nesterov=True), "nesterov needs a momentum"),
        (lambda w: optim.Adam(w, betas=(0.9, 1.0)), "less than 1"),
        (lambda w: optim.AdamW(w, clip=(1, -1)), r"AdamW: clip must be \(lo, hi\)"),
        (lambda w: setattr(optim.RMSprop(w), "lr", float("nan")), "RMSprop: lr must be"),
        (lambda w: optim.SGD(w, clip=(None, 1)), "two numbers"),
        (lambda w: optim.SGD(w, lr=True), "lr must be"),
        (lambda w: optim.SGD(w).step("grads"), "needs the gradients"),
        (lambda w: optim.SGD(w).load_state_dict({"lr": tt.tensor(-1.0)}), "load_state_dict: lr must be"),
        (lambda w: optim.clip_gradient_norm({w[0]: 3}, w, 1), "clip_gradient_norm: needs a Tensor"),
        (lambda w: optim.cosine_schedule(1.0, 5)(-1), "cosine_schedule: the step must be at least 0"),
        (lambda w: optim.with_warmup(0.1, 5), "with_warmup: needs a schedule"),
        (lambda w: optim.step_schedule(1.0, 0), "every must be at least 1"),
    ],
)
def test_bad_arguments(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake(weights([1.0]))


class Scaled(optim.Optimizer):
    _scale = 1.0

    def update(self, weight, gradient, slots, lr, factors):
        slots["total"] = slots["total"] + gradient
        return weight - self._scale * lr * slots["total"] / factors[0]


def test_a_users_formula_gets_its_slots_and_count_and_reads_any_attribute_afresh():
    (w,) = weights(0.0)
    optimizer = Scaled([w], 1.0, ["total"], counts_steps=True)
    optimizer.step({w: tt.tensor(2.0)})
    optimizer._scale = 10.0
    optimizer.step({w: tt.tensor(4.0)})
    assert w.item() == -2 - 10 * (2 + 4) / 2
    assert list(optimizer.state_dict()) == ["lr", "steps", "0.total"]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda self, weight, gradient, slots, *_: None, "must return the new weight"),
        (lambda self, weight, gradient, slots, *_: slots.setdefault("typo", weight), r"made with slots=\['total'\]"),
    ],
)
def test_a_faulty_formula_is_named_and_changes_nothing(update, message):
    (w,) = weights(1.0)
    optimizer = type("Faulty", (optim.Optimizer,), {"update": update})([w], 1.0, ["total"], counts_steps=True)
    before = snapshot(optimizer)
    with pytest.raises((TypeError, ValueError), match=f"Faulty.update: .*{message}"):
        optimizer.step(w.square().backward())
    assert snapshot(optimizer) == before
