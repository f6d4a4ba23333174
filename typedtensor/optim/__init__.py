"""Optimisers, learning-rate schedules and gradient clipping.

A `Schedule` is any function from the step's number to a rate.

>>> halving: optim.Schedule = lambda step: 0.5**step
>>> halving(2)
0.25
"""

from typedtensor.optim.algorithms import SGD, Adam, AdamW, RMSprop
from typedtensor.optim.clipping import clip_gradient_norm, gradient_norm
from typedtensor.optim.optimizer import Optimizer
from typedtensor.optim.schedules import Schedule, cosine_schedule, step_schedule, with_warmup
from typedtensor.optim.settings import Group

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Group",
    "Optimizer",
    "RMSprop",
    "Schedule",
    "clip_gradient_norm",
    "cosine_schedule",
    "gradient_norm",
    "step_schedule",
    "with_warmup",
]
