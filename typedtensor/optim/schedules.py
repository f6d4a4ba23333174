"""Learning-rate schedules.

A schedule is a function from the step number, counted from 0, to the rate: `opt.lr = schedule(step)`.
It keeps no state, so a resumed run needs only its step number.
"""

from collections.abc import Callable
from math import cos, pi
from typing import TypeAlias

from typedtensor.core.arguments import nonnegative
from typedtensor.shapes import checks

Schedule: TypeAlias = Callable[[int], float]


def _from_step_zero(op: str, schedule: Schedule) -> Schedule:
    return lambda step: schedule(checks.size(op, "the step", step))


def step_schedule(lr: float, every: int, gamma: float = 0.1) -> Schedule:
    """`lr`, multiplied by `gamma` after each `every` steps.

    >>> [step_schedule(1.0, 2, 0.5)(step) for step in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    lr, gamma = nonnegative("step_schedule", "lr", lr), nonnegative("step_schedule", "gamma", gamma)
    every = checks.size("step_schedule", "every", every, least=1)
    return _from_step_zero("step_schedule", lambda step: lr * gamma ** (step // every))


def cosine_schedule(lr: float, steps: int, final_lr: float = 0.0) -> Schedule:
    """Half a cosine wave from `lr` to `final_lr`, which is reached after `steps` steps and then kept.

    >>> [cosine_schedule(1.0, 2)(step) for step in range(4)]
    [1.0, 0.5, 0.0, 0.0]
    """
    lr, final_lr = nonnegative("cosine_schedule", "lr", lr), nonnegative("cosine_schedule", "final_lr", final_lr)
    steps = checks.size("cosine_schedule", "steps", steps, least=1)
    return _from_step_zero(
        "cosine_schedule", lambda step: final_lr + (lr - final_lr) * (1 + cos(pi * min(step, steps) / steps)) / 2
    )


def with_warmup(schedule: Schedule, steps: int) -> Schedule:
    """A straight climb to `schedule`'s first rate over `steps` steps, and then `schedule` from its start.

    >>> [with_warmup(lambda step: 1.0, 4)(step) for step in range(5)]
    [0.25, 0.5, 0.75, 1.0, 1.0]
    """
    if not callable(schedule):
        raise TypeError(f"with_warmup: needs a schedule, such as lambda step: 1e-3, got {schedule!r}")
    steps = checks.size("with_warmup", "steps", steps)
    return _from_step_zero(
        "with_warmup", lambda step: schedule(0) * (step + 1) / steps if step < steps else schedule(step - steps)
    )
