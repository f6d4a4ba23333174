"""Where integers part from the machine's arithmetic: a float that does not fit one, and a divisor of 0."""

from typing import Any

from typedtensor.expr.nodes import Expr, integer_range, intern
from typedtensor.shapes.dtypes import ElementType, Floating, Integer

_DIVISIONS = ("floor_divide", "remainder")


def saturates(source: ElementType, dtype: ElementType) -> bool:
    """Whether a cast is from a float to an integer."""
    return issubclass(source, Floating) and issubclass(dtype, Integer)


def saturated(x: Expr, dtype: ElementType) -> Expr:
    """The nearest integer towards 0 that `dtype` has, and 0 for NaN. `truncate` is the machine's own conversion."""
    x, (low, high) = x.astype(x.dtype.working), integer_range(dtype)
    whole = intern("truncate", (x,), None, dtype, x.level)
    return (x >= high + 1).where(high, (x <= low).where(low, (x == x).where(whole, 0)))


def saturated_array(xp: Any, dtype: ElementType, x: Any) -> Any:
    low, high = integer_range(dtype)
    x = x if x.dtype.itemsize >= 4 else x.astype("float32")
    if not x.size or (x.min() > float(low) and x.max() < float(high + 1)):
        return x.astype(dtype)
    is_large = x >= float(high + 1)
    whole = xp.where(is_large | (x != x), 0, xp.maximum(x, float(low))).astype(dtype)
    return xp.where(is_large, xp.dtype(dtype).type(high), whole)


def may_divide_by_zero(node: Expr) -> bool:
    if node.op not in _DIVISIONS or issubclass(node.dtype, Floating):
        return False
    divisor = node.operands[1]
    return divisor.op != "constant" or not divisor.value
