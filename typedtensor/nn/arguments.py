"""Checks on the arguments that are not sizes, and so have no place in a shape rule."""

from math import inf
from sys import float_info

import numpy as np

from typedtensor.core.arguments import number_within


def finite(op: str, role: str, value: float) -> float:
    return number_within(op, role, value, "a finite number", -float_info.max)


def positive(op: str, role: str, value: float) -> float:
    return number_within(op, role, value, "a positive number", float_info.min, inf)


def probability(op: str, role: str, value: float) -> float:
    return number_within(op, role, value, "a number from 0 to 1", 0, 1)


def flag(op: str, role: str, value: object) -> bool:
    """Anything has a truth value, so an argument in the wrong position would otherwise pass unseen."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{op}: {role} must be True or False, got {value!r}")
    return bool(value)
