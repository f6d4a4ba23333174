"""SGD, Adam, AdamW and RMSprop, with PyTorch's arguments, defaults and numbers.

All take `clip=(lo, hi)`, which clamps the weights after a step, and `allow_unused=True`, which passes
over a parameter that has no gradient.
"""

from collections.abc import Iterable, Sequence

from typedtensor.core.arguments import nonnegative
from typedtensor.core.tensor import AnyTensor
from typedtensor.expr.nodes import Expr
from typedtensor.optim.optimizer import Optimizer


def _decayed(gradient: Expr, weight: Expr, weight_decay: float) -> Expr:
    return gradient + weight_decay * weight if weight_decay else gradient


def _average(slots: dict[str, Expr], name: str, sample: Expr, keep: float) -> Expr:
    slots[name] = keep * slots[name] + (1 - keep) * sample
    return slots[name]


def _has_momentum(op: str, momentum: float, slots: dict[str, Expr]) -> bool:
    if momentum and "momentum_buffer" not in slots:
        raise ValueError(f"{op}: it was made without momentum, so it has no buffer for one; make a new optimiser")
    return "momentum_buffer" in slots


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = tt.nn.parameter(tt.tensor([1.0, 2.0]))
    >>> tt.optim.SGD([w], lr=0.25).step(w.square().sum().backward())
    >>> w.tolist()
    [0.5, 1.0]
    """

    def __init__(
        self,
        parameters: Iterable[AnyTensor],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        clip: tuple[float, float] | None = None,
        allow_unused: bool = False,
    ) -> None:
        self.momentum = nonnegative("SGD", "momentum", momentum)
        self.dampening = nonnegative("SGD", "dampening", dampening)
        self.weight_decay = nonnegative("SGD", "weight_decay", weight_decay)
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")
        self.nesterov = nesterov
        slots, damped = ["momentum_buffer"] if momentum else [], bool(momentum and dampening)
        super().__init__(
            parameters, lr, slots, counts_steps=damped, maximize=maximize, clip=clip, allow_unused=allow_unused
        )

    def factors(self, steps: AnyTensor) -> Sequence[AnyTensor]:
        # A parameter's first gradient is not damped.
        return (1 - self.dampening * (steps > 1).astype(steps.dtype),)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        gradient = _decayed(gradient, weight, self.weight_decay)
        if _has_momentum("SGD", self.momentum, slots):
            velocity = self.momentum * slots["momentum_buffer"] + (factors[0] * gradient if factors else gradient)
            slots["momentum_buffer"] = velocity
            gradient = gradient + self.momentum * velocity if self.nesterov else velocity
        return weight - lr * gradient


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of its running square.

    >>> w = nn.parameter(tt.ones((1,)))
    >>> optim.Adam([w], lr=0.25).step((100 * w).sum().backward())
    >>> w.numpy().round(2)
    array([0.75], dtype=float32)
    """

    def __init__(
        self,
        parameters: Iterable[AnyTensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        clip: tuple[float, float] | None = None,
        allow_unused: bool = False,
    ) -> None:
        op = type(self).__name__
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ValueError(f"{op}: betas must be a pair of numbers, got {betas!r}")
        self.betas = tuple(nonnegative(op, "each of betas", beta, below=1) for beta in betas)
        self.eps = nonnegative(op, "eps", eps)
        self.weight_decay = nonnegative(op, "weight_decay", weight_decay)
        slots = ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if amsgrad else [])]
        super().__init__(
            parameters, lr, slots, counts_steps=True, maximize=maximize, clip=clip, allow_unused=allow_unused
        )

    def factors(self, steps: AnyTensor) -> Sequence[AnyTensor]:
        # Both averages start at zero; these undo that bias. A parameter that has never moved does not use its own.
        first, second = (1 - beta ** steps.clamp(1, None) for beta in self.betas)
        return first.reciprocal(), second.sqrt().reciprocal()

    def _decay(self, weight: Expr, gradient: Expr, lr: Expr) -> tuple[Expr, Expr]:
        return weight, _decayed(gradient, weight, self.weight_decay)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        weight, gradient = self._decay(weight, gradient, lr)
        mean = _average(slots, "exp_avg", gradient, self.betas[0])
        square = _average(slots, "exp_avg_sq", gradient * gradient, self.betas[1])
        if "max_exp_avg_sq" in slots:
            square = slots["max_exp_avg_sq"] = slots["max_exp_avg_sq"].maximum(square)
        return weight - (lr * factors[0]) * mean / (square.sqrt() * factors[1] + self.eps)


class AdamW(Adam):
    """Adam, with weight decay applied to the weights and not added to the gradient.

    >>> w = tt.nn.parameter(tt.tensor([1.0]))
    >>> tt.optim.AdamW([w], lr=0.5, weight_decay=0.5).step(w.sum().backward())
    >>> w.tolist()
    [0.25]
    """

    def __init__(
        self,
        parameters: Iterable[AnyTensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        clip: tuple[float, float] | None = None,
        allow_unused: bool = False,
    ) -> None:
        super().__init__(
            parameters, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, clip=clip, allow_unused=allow_unused
        )

    def _decay(self, weight: Expr, gradient: Expr, lr: Expr) -> tuple[Expr, Expr]:
        return weight * (1 - lr * self.weight_decay), gradient


class RMSprop(Optimizer):
    """Steps by the gradient over the root of its running square.

    >>> w = nn.parameter(tt.ones((1,)))
    >>> optim.RMSprop([w], lr=0.01).step((100 * w).sum().backward())
    >>> w.numpy().round(2)
    array([0.9], dtype=float32)
    """

    def __init__(
        self,
        parameters: Iterable[AnyTensor],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        clip: tuple[float, float] | None = None,
        allow_unused: bool = False,
    ) -> None:
        self.alpha = nonnegative("RMSprop", "alpha", alpha, below=1)
        self.eps = nonnegative("RMSprop", "eps", eps)
        self.weight_decay = nonnegative("RMSprop", "weight_decay", weight_decay)
        self.momentum = nonnegative("RMSprop", "momentum", momentum)
        slots = ["square_avg", *(["grad_avg"] if centered else []), *(["momentum_buffer"] if momentum else [])]
        super().__init__(
            parameters, lr, slots, counts_steps=False, maximize=maximize, clip=clip, allow_unused=allow_unused
        )

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        gradient = _decayed(gradient, weight, self.weight_decay)
        square = _average(slots, "square_avg", gradient * gradient, self.alpha)
        if "grad_avg" in slots:
            mean = _average(slots, "grad_avg", gradient, self.alpha)
            # Rounding can take this variance just below zero.
            square = (square - mean * mean).maximum(0)
        change = gradient / (square.sqrt() + self.eps)
        if _has_momentum("RMSprop", self.momentum, slots):
            change = slots["momentum_buffer"] = self.momentum * slots["momentum_buffer"] + change
        return weight - lr * change
