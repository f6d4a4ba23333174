"""Schedulers that hold their optimiser and set its rate. `optim`'s schedules are plain functions of the step."""

from collections.abc import Callable, Iterable, Mapping
from math import cos, inf, pi
from typing import Any

from typedtensor import optim


def _eased(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + cos(pi * fraction)) / 2


class Scheduler:
    """One that multiplies the present rate can share an optimiser with another."""

    def __init__(self, optimizer: optim.Optimizer, floor: float = 0) -> None:
        if floor and any(group.lr_scale != 1 for group in optimizer.groups):
            raise ValueError(f"{type(self).__name__}: groups with rates of their own cannot share the rate {floor}")
        self.optimizer, self.base_lr, self.last_epoch = optimizer, optimizer.lr, -1
        Scheduler.step(self)

    def _rate(self, epoch: int) -> float:
        return self.optimizer.lr

    def step(self) -> None:
        self.last_epoch += 1
        self.optimizer.lr = self._rate(self.last_epoch)

    def get_last_lr(self) -> list[float]:
        return [self.optimizer.lr * group.lr_scale for group in self.optimizer.groups]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer" and not callable(value)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


class LambdaLR(Scheduler):
    def __init__(self, optimizer: optim.Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def _rate(self, epoch: int) -> float:
        return self.base_lr * self.lr_lambda(epoch)


class StepLR(Scheduler):
    def __init__(self, optimizer: optim.Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer)

    def _rate(self, epoch: int) -> float:
        return self.optimizer.lr * (self.gamma if epoch and epoch % self.step_size == 0 else 1)


class MultiStepLR(Scheduler):
    def __init__(self, optimizer: optim.Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def _rate(self, epoch: int) -> float:
        return self.optimizer.lr * self.gamma ** self.milestones.count(epoch)


class LinearLR(Scheduler):
    def __init__(
        self, optimizer: optim.Optimizer, start_factor: float = 1 / 3, end_factor: float = 1, total_iters: int = 5
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def _factor(self, epoch: int) -> float:
        done = min(epoch / self.total_iters, 1)
        return 1 if epoch < 0 else self.start_factor + (self.end_factor - self.start_factor) * done

    def _rate(self, epoch: int) -> float:
        return self.optimizer.lr * (self._factor(epoch) / self._factor(epoch - 1) if epoch <= self.total_iters else 1)


class CosineAnnealingLR(Scheduler):
    """After `T_max` steps the rate rises again."""

    def __init__(self, optimizer: optim.Optimizer, T_max: int, eta_min: float = 0) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, eta_min)

    def _rate(self, epoch: int) -> float:
        lr, before, now = self.optimizer.lr, *(_eased(1, 0, each / self.T_max) for each in (epoch - 1, epoch))
        if epoch and (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:
            return lr + (self.base_lr - self.eta_min) * now
        return self.eta_min + (lr - self.eta_min) * now / before if epoch else lr


class OneCycleLR(Scheduler):
    """The momentum, or the first of `betas`, moves against the rate."""

    def __init__(
        self,
        optimizer: optim.Optimizer,
        max_lr: float,
        total_steps: int | None = None,
        epochs: int = 0,
        steps_per_epoch: int = 0,
        pct_start: float = 0.3,
        *,
        cycle_momentum: bool = True,
        div_factor: float = 25,
        final_div_factor: float = 1e4,
    ) -> None:
        self.total_steps = total_steps or epochs * steps_per_epoch
        if self.total_steps < 1:
            raise ValueError("OneCycleLR: needs total_steps, or epochs and steps_per_epoch")
        self.rates = [max_lr / div_factor, max_lr, max_lr / div_factor / final_div_factor]
        self.peak, self.cycle_momentum = pct_start * self.total_steps - 1, cycle_momentum
        super().__init__(optimizer, max_lr)

    def _along(self, start: float, middle: float, end: float, epoch: int) -> float:
        if epoch <= self.peak:
            return _eased(start, middle, epoch / self.peak)
        return _eased(middle, end, (epoch - self.peak) / (self.total_steps - 1 - self.peak))

    def _rate(self, epoch: int) -> float:
        if epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: step {epoch} is past its {self.total_steps} steps")
        optimizer: Any = self.optimizer
        if self.cycle_momentum and hasattr(optimizer, "betas"):
            optimizer.betas = (self._along(0.95, 0.85, 0.95, epoch), optimizer.betas[1])
        elif self.cycle_momentum:
            optimizer.momentum = self._along(0.95, 0.85, 0.95, epoch)
        start, middle, end = self.rates
        return self._along(start, middle, end, epoch)


class ReduceLROnPlateau(Scheduler):
    def __init__(
        self,
        optimizer: optim.Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
    ) -> None:
        self.sign = {"min": 1, "max": -1}[mode]
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.eps = cooldown, min_lr, eps
        self.best, self.num_bad_epochs, self.cooldown_counter = self.sign * inf, 0, 0
        super().__init__(optimizer, min_lr)

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        super().step()
        self.num_bad_epochs += 1
        if self.sign * float(metrics) < self.sign * self.best * (1 - self.sign * self.threshold):
            self.best, self.num_bad_epochs = float(metrics), 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if self.optimizer.lr - (lower := max(self.optimizer.lr * self.factor, self.min_lr)) > self.eps:
                self.optimizer.lr = lower
