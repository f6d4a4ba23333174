"""Optimisers that `optim` lacks. A parameter that has no gradient is passed over."""

from collections.abc import Sequence

from typedtensor.core.arguments import nonnegative
from typedtensor.expr.nodes import Expr
from typedtensor.optim.optimizer import Optimizer
from typedtensor.optim.settings import Parameters


class Adagrad(Optimizer):
    def __init__(self, params: Parameters, lr: float = 1e-2, *, eps: float = 1e-10) -> None:
        self.eps = nonnegative("Adagrad", "eps", eps)
        super().__init__(params, lr, ["sum"], allow_unused=True)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        slots["sum"] = slots["sum"] + gradient * gradient
        return weight - lr * gradient / (slots["sum"].sqrt() + self.eps)


class Adadelta(Optimizer):
    def __init__(self, params: Parameters, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6) -> None:
        self.rho, self.eps = nonnegative("Adadelta", "rho", rho), nonnegative("Adadelta", "eps", eps)
        super().__init__(params, lr, ["square_avg", "acc_delta"], allow_unused=True)

    def update(self, weight: Expr, gradient: Expr, slots: dict[str, Expr], lr: Expr, factors: Sequence[Expr]) -> Expr:
        slots["square_avg"] = slots["square_avg"] * self.rho + gradient * gradient * (1 - self.rho)
        change = gradient * ((slots["acc_delta"] + self.eps) / (slots["square_avg"] + self.eps)).sqrt()
        slots["acc_delta"] = slots["acc_delta"] * self.rho + change * change * (1 - self.rho)
        return weight - lr * change
