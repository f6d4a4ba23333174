"""Random numbers as formulas.

Each element hashes a key and its own position with the SplitMix64 mixer. So a draw fuses with what uses it,
needs no stored mask, and gives the same numbers on every device, compiled or not.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

from typedtensor.expr.nodes import Expr, as_expr, build
from typedtensor.primitives.addressing.indexing import CHECK_RANGE, CheckRange
from typedtensor.primitives.base import Call
from typedtensor.runtime.array_kernels.indexing import first_outside
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dtypes import ElementType, Floating, f64, i64

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


STRIDE = _signed(_GAMMA)  # Adding it to a key moves each draw on by one position.


def bits_at(key: int, position: int) -> int:
    """`random_bits`, of Python's numbers."""
    state = (key + position * _GAMMA) % 2**64
    for shift, multiplier in _ROUNDS:
        state = (state ^ state >> shift) * multiplier % 2**64
    return _signed(state ^ state >> 31)


def key_of(seed: int, draw: int) -> int:
    """The key of the `draw`th draw after `seed`."""
    return bits_at(bits_at(seed, 1), draw + 1)


def _shifted(bits: Expr, count: int) -> Expr:
    return build("shift_right", bits, as_expr(count, i64))


def random_bits(key: Expr, row: Expr, column: Expr) -> Expr:
    """64 bits for the element at `row + column`, where `row` is the position of its row's start."""
    state = key + (row + column) * STRIDE
    for shift, multiplier in _ROUNDS:
        state = (state ^ _shifted(state, shift)) * _signed(multiplier)
    return state ^ _shifted(state, 31)


def _fraction(bits: Expr, count: int, dtype: ElementType) -> Expr:
    """The top `count` bits as a number in [0, 1)."""
    return _shifted(bits, 64 - count).astype(dtype.working) * 2.0**-count


@cache
def uniform(dtype: type[Floating]) -> Callable[[Expr, Expr, Expr], Expr]:
    return lambda *place: _fraction(random_bits(*place), dtype.significand_bits, dtype).astype(dtype)


@cache
def normal(dtype: ElementType) -> Callable[[Expr, Expr, Expr], Expr]:
    def box_muller(*place: Expr) -> Expr:
        bits, count = random_bits(*place), 32 if dtype is f64 else 24
        radius = (-2 * (1 - _fraction(bits, count, dtype)).log()).sqrt()
        return (radius * (2 * math.pi * _fraction(bits * 2**32, count, dtype)).cos()).astype(dtype)

    return box_muller


def dropout(x: Expr, p: Expr, scale: Expr, *place: Expr) -> Expr:
    return (_fraction(random_bits(*place), 24, x.dtype) >= p).where(x * scale, 0)


def below(high: Expr, *place: Expr) -> Expr:
    return _shifted(random_bits(*place), 1) % high


def with_gumbel_noise(logit: Expr, *place: Expr) -> Expr:
    """The largest of a row of these is a draw from the softmax of its logits.

    A rare class wins only on a tiny fraction. So that has all its digits, and is never 0 or 1.
    """
    fraction = _fraction(random_bits(*place) | 2, 63, logit.dtype).minimum(1 - 2.0**-24)
    return logit - (-(-fraction).log1p()).log()


class RequireAClass(CheckRange):
    """Its input says which rows of logits have a class to draw."""

    def recheck(self, call: Call[tuple[str, int, int]], arrays: Sequence[Array]) -> None:
        if found := first_outside(arrays[0], *call.params[1:]):
            raise ValueError(f"categorical: the logits at {list(found[0])} are all -inf, or one is NaN")


REQUIRE_A_CLASS = RequireAClass("categorical", CHECK_RANGE.rule)
