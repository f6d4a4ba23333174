"""Turning a user's closure into a primitive."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply
from typedtensor.expr.nodes import UNIFORM, Expr, ExprLike, as_expr, variable
from typedtensor.expr.rewrite import lift_constants, walk, widened
from typedtensor.primitives.fusible.formulas import Formula, fixed_formula
from typedtensor.shapes.registry import RULES

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor

Closure: TypeAlias = Callable[[Expr], ExprLike]

MOST_NODES = 2000


def formula_of(op: str, closure: Closure, element: Expr) -> Expr:
    if not callable(closure):
        raise TypeError(f"{op}: needs a function of one Expr, got {type(closure).__name__}")
    return _within_limit(op, as_expr(closure(element), element.dtype))


@lru_cache(maxsize=256)
def _within_limit(op: str, root: Expr) -> Expr:
    if len(walk([root])) > MOST_NODES:
        raise ValueError(f"{op}: the formula is past the limit of {MOST_NODES} operations; split it in two")
    return root


@lru_cache(maxsize=256)
def _primitive(op: str, element: Expr, *roots: Expr) -> tuple[Formula, list[float]]:
    """The formula's numbers become operands, so a new value of one needs no new kernel."""
    (root, *slope), constants = lift_constants(roots, 1)
    inputs = [element, *(variable(at, constant.dtype, UNIFORM) for at, constant in enumerate(constants, 1))]
    return fixed_formula(op, root, inputs, *slope), [constant.value for constant in constants]


def apply_closure(op: str, x: TensorBase[Any, Any], f: Closure, df: Closure | None) -> Tensor[Any, Any]:
    dtype = RULES[f"Tensor.{op}"](x._spec).dtype
    element = variable(0, dtype)
    closures = [f] if df is None else [f, df]
    roots = [formula_of(op, closure, widened(element)).astype(dtype) for closure in closures]
    primitive, numbers = _primitive(op, element, *roots)
    return apply(primitive, x, *numbers)
