"""Ops spelt in simpler ones, with NumPy's results, for the machines that lack them."""

from collections.abc import Callable

from typedtensor.expr.nodes import Expr, build
from typedtensor.shapes.dtypes import Floating, u8


def _divide_and_remainder(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Python's floored pair, from C's truncated one."""
    if issubclass(a.dtype, Floating):
        rest = build("truncated_remainder", a, b)
        overshot = (rest != 0) & ((rest < 0) != (b < 0))
        whole = build("round", (a - rest) / b) - overshot
        return (b == 0).where(a / b, whole), overshot.where(rest + b, rest)
    # Dividing by 0, or the least integer by -1, would trap. NumPy gives 0, and wraps.
    negates = (b == -1) if a.dtype is not u8 else (b != b)
    safe = ((b == 0) | negates).where(1, b)
    whole, rest = build("truncated_divide", a, safe), build("truncated_remainder", a, safe)
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    return (b == 0).where(0, negates.where(-a, whole - overshot)), overshot.where(rest + b, rest)


def _sigmoid(x: Expr) -> Expr:
    small = (-x.abs()).exp()
    return (x < 0).where(small, 1) / (1 + small)


def _extreme(wins: Expr, a: Expr, b: Expr) -> Expr:
    return (wins | (a != a) if issubclass(a.dtype, Floating) else wins).where(a, b)


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "floor_divide": lambda a, b: _divide_and_remainder(a, b)[0],
    "remainder": lambda a, b: _divide_and_remainder(a, b)[1],
    "sign": lambda x: (x != x).where(x, (x > 0) - (x < 0)),
    "sigmoid": _sigmoid,
    "maximum": lambda a, b: _extreme(a > b, a, b),
    "minimum": lambda a, b: _extreme(a < b, a, b),
}
