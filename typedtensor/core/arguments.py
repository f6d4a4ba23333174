"""Checks on the numbers that layers and optimisers are given. They are not sizes, so no shape rule has them."""

from math import inf, nextafter
from numbers import Real
from sys import float_info

import numpy as np


def number_within(op: str, role: str, value: float, rule: str, least: float, most: float = float_info.max) -> float:
    """`value` as a float. `rule` says in words what `least` and `most` do."""
    given = float(value) if isinstance(value, np.floating) else value  # NumPy would round the bounds to its own type.
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= given <= most:
        raise ValueError(f"{op}: {role} must be {rule}, got {value!r}")
    return float(value)


def nonnegative(op: str, role: str, value: float, below: float = inf) -> float:
    rule = "a finite number that is 0 or more" if below == inf else f"a number that is 0 or more and less than {below}"
    return number_within(op, role, value, rule, 0, nextafter(below, 0))
