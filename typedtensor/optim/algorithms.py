"""SGD, Adam, AdamW and RMSprop, with PyTorch's arguments, defaults and numbers."""

from collections.abc import Sequence
from functools import partial
from typing import TypedDict, Unpack

from typedtensor.core.arguments import nonnegative
from typedtensor.core.tensor import AnyTensor
from typedtensor.expr.nodes import Expr
from typedtensor.optim.optimizer import Optimizer, WeightDecay, is_zero
from typedtensor.optim.settings import Parameters, Setting, Tunable, truth


class Options(TypedDict, total=False):
    """The keywords that every optimiser takes. `Optimizer` describes them."""

    maximize: bool
    clip: tuple[float, float] | None
    allow_unused: bool
    skip_nonfinite: bool


def _pair_of_betas(op: str, name: str, betas: Sequence[float]) -> tuple[float, ...]:
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise ValueError(f"{op}: betas must be a pair of numbers, got {betas!r}")
    return tuple(nonnegative(op, "each of betas", beta, below=1) for beta in betas)


class _Momentum(Setting[float]):
    def __set__(self, instance: Tunable, value: float) -> None:
        if value and instance._optimizers() and "momentum_buffer" not in vars(instance)["_slot_names"]:
            op = type(instance).__name__
            raise ValueError(f"{op}: it was made without momentum, so it has no buffer for one; make a new optimiser")
        super().__set__(instance, value)


class _HasSlot:
    """An option that keeps a tensor for each parameter, so that it is chosen when the optimiser is made."""

    def __init__(self, name: str, slot: str) -> None:
        self._name, self._slot = name, slot

    def __get__(self, instance: Optimizer | None, owner: type) -> bool:
        return instance is not None and self._slot in instance._slot_names

    def __set__(self, instance: Optimizer, value: bool) -> None:
        if "_slot_names" in vars(instance) and bool(value) != (self._slot in instance._slot_names):
            op = type(instance).__name__
            raise ValueError(f"{op}: {self._name} decides what state it keeps, and cannot change; make a new optimiser")


def _decayed(optimizer: Optimizer, gradient: Expr, weight: Expr) -> Expr:
    decay = optimizer._coefficient("weight_decay")
    return gradient if is_zero(decay) else gradient + weight * decay


def _averaging(slot: str, keep: float) -> dict[str, float]:
    """The coefficients of a running average. In `f32`, 1 - 0.999 would be wrong in its fifth digit."""
    return {f"{slot} kept": keep, f"{slot} taken": 1 - keep}


def _average(optimizer: Optimizer, slots: dict[str, Expr], slot: str, sample: Expr) -> Expr:
    slots[slot] = slots[slot] * optimizer._coefficient(f"{slot} kept") + sample * optimizer._coefficient(
        f"{slot} taken"
    )
    return slots[slot]


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = tt.nn.parameter(tt.tensor([1.0, 2.0]))
    >>> tt.optim.SGD([w], lr=0.25).step(w.square().sum().backward())
    >>> w.tolist()
    [0.5, 1.0]
    """

    momentum = _Momentum(nonnegative)
    dampening = Setting(nonnegative)
    weight_decay = WeightDecay(nonnegative)
    nesterov = Setting(truth)

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.momentum, self.dampening, self.weight_decay = momentum, dampening, weight_decay
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")
        self.nesterov = nesterov
        slots, damped = ["momentum_buffer"] if momentum else [], bool(momentum and dampening)
        super().__init__(parameters, lr, slots, counts_steps=damped, **options)

    def _coefficients(self) -> dict[str, float]:
        coefficients = {"weight_decay": self.weight_decay}
        if self._slot_names:
            dampening = self.dampening if self.momentum else 0.0
            coefficients |= {"momentum": self.momentum, "dampening": dampening, "nesterov": float(self.nesterov)}
        return coefficients

    def factors(self, steps: AnyTensor) -> Sequence[AnyTensor]:
        # A parameter's first gradient is not damped.
        return (1 - (steps > 1).astype(steps.dtype) * self._coefficient("dampening"),)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        gradient = _decayed(self, gradient, weight)
        if "momentum_buffer" in slots:
            momentum, dampening, nesterov = map(self._coefficient, ("momentum", "dampening", "nesterov"))
            damped = gradient if is_zero(dampening) else gradient * (factors[0] if factors else 1 - dampening)
            velocity = slots["momentum_buffer"] = slots["momentum_buffer"] * momentum + damped
            ahead = gradient + velocity * momentum
            gradient = (
                nesterov.where(ahead, velocity) if isinstance(nesterov, Expr) else ahead if nesterov else velocity
            )
        return weight - lr * gradient


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of its running square.

    >>> w = nn.parameter(tt.ones((1,)))
    >>> optim.Adam([w], lr=0.25).step((100 * w).sum().backward())
    >>> w.numpy().round(2)
    array([0.75], dtype=float32)
    """

    amsgrad = _HasSlot("amsgrad", "max_exp_avg_sq")
    betas = Setting(_pair_of_betas)
    eps = Setting(nonnegative)
    weight_decay = WeightDecay(nonnegative)

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay
        slots = ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if amsgrad else [])]
        super().__init__(parameters, lr, slots, counts_steps=True, **options)

    def _coefficients(self) -> dict[str, float]:
        averages = _averaging("exp_avg", self.betas[0]) | _averaging("exp_avg_sq", self.betas[1])
        return averages | {"eps": self.eps, "weight_decay": self.weight_decay}

    def factors(self, steps: AnyTensor) -> Sequence[AnyTensor]:
        # Both averages start at zero; these undo that bias. A parameter that has never moved does not use its own.
        betas = map(self._coefficient, ("exp_avg kept", "exp_avg_sq kept"))
        first, second = (1 - beta ** steps.clamp(1, None) for beta in betas)
        return first.reciprocal(), second.sqrt().reciprocal()

    def _decay(self, weight: Expr, gradient: Expr, lr: Expr) -> tuple[Expr, Expr]:
        return weight, _decayed(self, gradient, weight)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        weight, gradient = self._decay(weight, gradient, lr)
        mean = _average(self, slots, "exp_avg", gradient)
        square = _average(self, slots, "exp_avg_sq", gradient * gradient)
        if "max_exp_avg_sq" in slots:
            square = slots["max_exp_avg_sq"] = slots["max_exp_avg_sq"].maximum(square)
        eps: Expr | float = self._coefficient("eps")
        return weight - (lr * factors[0]) * mean / (square.sqrt() * factors[1] + eps)


class AdamW(Adam):
    """Adam, with weight decay applied to the weights and not added to the gradient.

    >>> w = tt.nn.parameter(tt.tensor([1.0]))
    >>> tt.optim.AdamW([w], lr=0.5, weight_decay=0.5).step(w.sum().backward())
    >>> w.tolist()
    [0.25]
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay, amsgrad, **options)

    def _decay(self, weight: Expr, gradient: Expr, lr: Expr) -> tuple[Expr, Expr]:
        return weight * (1 - lr * self._coefficient("weight_decay")), gradient


class RMSprop(Optimizer):
    """Steps by the gradient over the root of its running square.

    >>> w = nn.parameter(tt.ones((1,)))
    >>> optim.RMSprop([w], lr=0.01).step((100 * w).sum().backward())
    >>> w.numpy().round(2)
    array([0.9], dtype=float32)
    """

    alpha = Setting[float](partial(nonnegative, below=1))
    centered = _HasSlot("centered", "grad_avg")
    eps = Setting(nonnegative)
    weight_decay = WeightDecay(nonnegative)
    momentum = _Momentum(nonnegative)

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.alpha, self.eps, self.weight_decay, self.momentum = alpha, eps, weight_decay, momentum
        slots = ["square_avg", *(["grad_avg"] if centered else []), *(["momentum_buffer"] if momentum else [])]
        super().__init__(parameters, lr, slots, counts_steps=False, **options)

    def _coefficients(self) -> dict[str, float]:
        averages = _averaging("square_avg", self.alpha) | _averaging("grad_avg", self.alpha)
        return averages | {"eps": self.eps, "weight_decay": self.weight_decay, "momentum": self.momentum}

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        gradient = _decayed(self, gradient, weight)
        square = _average(self, slots, "square_avg", gradient * gradient)
        if "grad_avg" in slots:
            mean = _average(self, slots, "grad_avg", gradient)
            # Rounding can take this variance just below zero.
            square = (square - mean * mean).maximum(0)
        change: Expr = gradient / (square.sqrt() + self._coefficient("eps"))
        if "momentum_buffer" in slots:
            change = slots["momentum_buffer"] = slots["momentum_buffer"] * self._coefficient("momentum") + change
        return weight - lr * change
