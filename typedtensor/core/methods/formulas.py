"""Applying a formula that is given as a function of `Expr`s. The op's own rule has run already."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import STATE, apply
from typedtensor.expr.nodes import ELEMENT, ROW, UNIFORM, Expr
from typedtensor.primitives.fusible.along import along
from typedtensor.primitives.fusible.formulas import typed_formula
from typedtensor.runtime.devices import CPU
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Floating

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


def apply_formula(op: str, function: Callable[..., Expr], *operands: Any) -> Tensor[Any, Any]:
    """A formula of each element, whose row reductions run along the last axis."""
    specs = [operand._spec if isinstance(operand, TensorBase) else operand for operand in operands]
    return apply(typed_formula(op, function, *specs), *operands)


def apply_along_axes(
    op: str,
    function: Callable[..., Expr],
    axes: Dims,
    x: TensorBase[Any, Any],
    *others: Any,
    keepdims: bool = True,
    backward: Callable[..., Expr] | None = None,
) -> Tensor[Any, Any]:
    """A formula whose row reductions run along some axes of `x`, in order. Other tensors broadcast to `x`."""
    spec = x._spec
    kinds = [(spec.dtype, ELEMENT)]
    for other in others:
        if isinstance(other, TensorBase):
            sizes = (1,) * (len(spec.shape) - len(other._spec.shape)) + other._spec.shape
            moves = other._spec.bare is spec.bare or any(sizes[axis] != 1 for axis in axes)
            kinds.append((other._spec.dtype, ELEMENT if moves else ROW))
        else:
            kinds.append((spec.dtype.working.real, UNIFORM))
    primitive = along(op, function, tuple(kinds), axes, keepdims, backward)
    if (
        spec.device is CPU
        and STATE.interpreter is None
        and axes
        and all(spec.shape)
        and issubclass(spec.dtype, Floating)
    ):
        return apply(primitive, x, *others)
    result: Tensor[Any, Any] = primitive.decomposed(apply, (x, *others))
    return result
