"""Optimisers, schedules, clipping and checkpoints beside PyTorch's."""

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn, optim

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.9), "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.7, "centered": True}),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-11)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_twenty_steps_with_a_changing_rate_and_a_parameter_that_is_sometimes_unused(name, options, dtype, tolerance):
    generator = np.random.default_rng(0)
    initial = [generator.normal(size=shape).astype(dtype) for shape in [(4, 3), (3,), ()]]
    ours = [nn.parameter(tt.tensor(each)) for each in initial]
    theirs = [torch.nn.Parameter(torch.tensor(each)) for each in initial]
    our_optimizer = getattr(optim, name)(ours, **options, allow_unused=True)
    their_optimizer = getattr(torch.optim, name)(theirs, **options)

    def loss(x, weights, step):
        y = (x @ weights[0]).tanh() * weights[2]
        return (y + weights[1] if step % 3 else y).square().mean()

    for step in range(20):
        x = generator.normal(size=(8, 4)).astype(dtype)
        our_optimizer.step(loss(tt.tensor(x), ours, step).backward())
        their_optimizer.zero_grad()
        loss(torch.tensor(x), theirs, step).backward()
        their_optimizer.step()
        our_optimizer.lr *= 0.95
        their_optimizer.param_groups[0]["lr"] *= 0.95
        for our, their in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(our.numpy(), their.detach().numpy(), rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize(
    ("schedule", "name", "args"),
    [
        (optim.step_schedule(0.5, 3, 0.7), "StepLR", (3, 0.7)),
        (optim.cosine_schedule(0.5, 11, 0.1), "CosineAnnealingLR", (11, 0.1)),
        (optim.with_warmup(lambda _: 0.5, 4), "LinearLR", (1 / 4, 1, 3)),
    ],
)
def test_schedules(schedule, name, args):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.5)
    scheduler = getattr(torch.optim.lr_scheduler, name)(optimizer, *args)
    for step in range(12):
        assert schedule(step) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_clipping(max_norm):
    theirs = [torch.nn.Parameter(torch.linspace(-1, 2, size)) for size in (5, 3)]
    ours = [nn.parameter(tt.tensor(each.detach().numpy())) for each in theirs]
    grads = sum(each.exp().sum() for each in ours).backward()
    sum(each.exp().sum() for each in theirs).backward()
    norm = torch.nn.utils.clip_grad_norm_(theirs, max_norm)
    assert optim.gradient_norm(grads, ours).item() == pytest.approx(norm.item())
    clipped = optim.clip_gradient_norm(grads, ours, max_norm)
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(clipped[our].numpy(), their.grad.numpy(), rtol=1e-5)


def twins():
    def layers(library):
        return library.Conv2d(1, 2, 3), library.BatchNorm2d(2), library.ReLU(), library.Flatten(), library.Linear(18, 3)

    ours = nn.Input((nn.BATCH, 1, 5, 5))
    for layer in layers(nn):
        ours = ours.then(layer)
    return ours, torch.nn.Sequential(*layers(torch.nn))


def agree(ours, theirs):
    x = torch.randn(4, 1, 5, 5)
    expected = theirs.eval()(x).detach().numpy()
    np.testing.assert_allclose(ours.eval().evaluate(tt.tensor(x.numpy())).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_pytorch_checkpoint_loads_here(tmp_path, dtype):
    ours, theirs = twins()
    theirs(torch.randn(4, 1, 5, 5))
    safetensors_torch.save_file(theirs.to(dtype).state_dict(), tmp_path / "theirs.safetensors")
    state = tt.load(tmp_path / "theirs.safetensors")
    assert state["0.weight"].dtype == (tt.f16 if dtype is torch.float16 else tt.f32)
    ours.load_state_dict(state)
    agree(ours, theirs.float())


def test_our_checkpoint_loads_in_pytorch(tmp_path):
    ours, theirs = twins()
    ours(tt.randn((4, 1, 5, 5)))
    tt.save(ours.state_dict(), tmp_path / "ours.safetensors")
    theirs.load_state_dict(safetensors_torch.load_file(tmp_path / "ours.safetensors"))
    agree(ours, theirs)


def test_a_pickle_is_named_and_refused(tmp_path):
    torch.save(twins()[1].state_dict(), tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"model\.pt.*torch\.save"):
        tt.load(tmp_path / "model.pt")


def test_a_dtype_that_we_lack_is_named(tmp_path):
    safetensors_torch.save_file({"w": torch.zeros(2).to(torch.float8_e4m3fn)}, tmp_path / "small.safetensors")
    with pytest.raises(ValueError, match="w is F8_E4M3"):
        tt.load(tmp_path / "small.safetensors")


class Adamax(optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, lr, ["mean", "largest"], counts_steps=True)

    def factors(self, steps):
        return [1 - 0.9**steps]

    def update(self, weight, gradient, slots, lr, factors):
        slots["mean"] = 0.9 * slots["mean"] + 0.1 * gradient
        slots["largest"] = (0.999 * slots["largest"]).maximum(gradient.abs() + 1e-8)
        return weight - lr / factors[0] * slots["mean"] / slots["largest"]


@pytest.mark.parametrize("wrap", [lambda step: step, tt.jit])
def test_an_optimiser_written_as_one_formula(wrap):
    ours, theirs = nn.parameter(tt.tensor([1.0, -2.0, 0.5])), torch.tensor([1.0, -2.0, 0.5], requires_grad=True)
    our_optimizer, their_optimizer = Adamax([ours], 0.1), torch.optim.Adamax([theirs], 0.1)
    step = wrap(lambda: our_optimizer.step(ours.sin().sum().backward()))
    for _ in range(10):
        step()
        their_optimizer.zero_grad()
        theirs.sin().sum().backward()
        their_optimizer.step()
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-5)
