"""Turning a user's closure into a primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply
from typedtensor.expr.nodes import UNIFORM, Expr, Term, as_expr, variable
from typedtensor.expr.rewrite import lift_constants, walk, widened
from typedtensor.primitives.formulas import fixed_formula
from typedtensor.shapes import checks

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor

Closure: TypeAlias = Callable[[Expr], Term]

MOST_NODES = 2000


def formula_of(op: str, closure: Closure, element: Expr) -> Expr:
    if not callable(closure):
        raise TypeError(f"{op}: needs a function of one Expr, got {type(closure).__name__}")
    result = as_expr(closure(element), element.dtype)
    if len(walk([result])) > MOST_NODES:
        raise ValueError(f"{op}: the formula is past the limit of {MOST_NODES} operations; split it in two")
    return result


def apply_closure(op: str, x: TensorBase[Any, Any], f: Closure, df: Closure | None) -> Tensor[Any, Any]:
    """`f` of each element. Its numbers become operands, so a new value of one needs no new kernel."""
    dtype = x._spec.dtype
    checks.require_numeric(op, dtype)
    element = variable(0, dtype)
    closures = [f] if df is None else [f, df]
    roots = [formula_of(op, closure, widened(element)).astype(dtype) for closure in closures]
    (root, *slope), constants = lift_constants(roots, 1)
    inputs = [element, *(variable(at, constant.dtype, UNIFORM) for at, constant in enumerate(constants, 1))]
    return apply(fixed_formula(op, root, inputs, *slope), x, *[constant.value for constant in constants])
