"""Checks on the arguments that are not sizes, and so have no place in a shape rule."""

from math import inf
from numbers import Real
from sys import float_info

import numpy as np


def _number(op: str, role: str, value: float, rule: str, least: float, most: float = float_info.max) -> float:
    given = float(value) if isinstance(value, np.floating) else value  # NumPy would round the bounds to its own type.
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= given <= most:
        raise ValueError(f"{op}: {role} must be {rule}, got {value!r}")
    return float(value)


def finite(op: str, role: str, value: float) -> float:
    return _number(op, role, value, "a finite number", -float_info.max)


def nonnegative(op: str, role: str, value: float) -> float:
    return _number(op, role, value, "a finite number that is 0 or more", 0)


def positive(op: str, role: str, value: float) -> float:
    return _number(op, role, value, "a positive number", float_info.min, inf)


def probability(op: str, role: str, value: float) -> float:
    return _number(op, role, value, "a number from 0 to 1", 0, 1)


def flag(op: str, role: str, value: object) -> bool:
    """Anything has a truth value, so an argument in the wrong position would otherwise pass unseen."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{op}: {role} must be True or False, got {value!r}")
    return bool(value)
