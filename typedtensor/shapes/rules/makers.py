"""Ops that make a tensor from nothing."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import f32, i64
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import operand_dtype
from typedtensor.shapes.spec import Spec


@rule("zeros", "ones")
def filled(op: str, shape: Any, dtype: Any = f32, device: object = None) -> Spec:
    return Spec(checks.within_limits(op, checks.sizes(op, shape)), checks.element_type(op, dtype))


@rule("full")
def full(op: str, shape: Any, value: float, dtype: Any = f32, device: object = None) -> Spec:
    result = filled(op, shape, dtype)
    operand_dtype(op, result, value)
    return result


@rule("rand", "randn")
def random(op: str, shape: Any, dtype: Any = f32, device: object = None) -> Spec:
    result = filled(op, shape, dtype)
    checks.require_floating(op, result.dtype)
    return result


@rule("arange", "randperm")
def arange(op: str, n: int, dtype: Any = i64, device: object = None) -> Spec:
    result = filled(op, (checks.size(op, "n", n),), dtype)
    checks.require_numeric(op, result.dtype)
    return result
