"""Ops that make a tensor from nothing."""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import f32, i64
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.elementwise import operand_dtype
from typedtensor.shapes.rules.reductions import place_of_extreme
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


@rule("full_like")
def full_like(op: str, model: Spec, value: float, device: object = None) -> Spec:
    checks.require_tensors(op, model)
    if isinstance(value, Spec):
        raise DTypeError(f"{op}: the value must be a Python number; to spread a tensor use broadcast_to")
    return Spec(model.shape, operand_dtype(op, model, value))


@rule("rand_like", "randn_like")
def random_like(op: str, model: Spec) -> Spec:
    checks.require_tensors(op, model)
    checks.require_floating(op, model.dtype)
    return model


@rule("arange", "randperm")
def arange(op: str, n: int, dtype: Any = i64, device: object = None) -> Spec:
    result = filled(op, (checks.size(op, "n", n),), dtype)
    checks.require_numeric(op, result.dtype)
    return result


@rule("eye")
def eye(op: str, n: int, dtype: Any = f32, device: object = None) -> Spec:
    n = checks.size(op, "n", n)
    return filled(op, (n, n), dtype)


@rule("linspace")
def linspace(op: str, start: float, stop: float, count: int, dtype: Any = f32, device: object = None) -> Spec:
    result = random(op, (checks.size(op, "count", count),), dtype)
    if isinstance(start, Spec) or isinstance(stop, Spec):
        raise DTypeError(f"{op}: start and stop must be Python numbers, not tensors")
    operand_dtype(op, result, start, stop)
    return result


@rule("randint")
def randint(op: str, high: int, shape: Any, dtype: Any = i64, device: object = None) -> Spec:
    if isinstance(shape, int):
        raise ShapeError(f"{op}: the shape must be a tuple of ints, got {shape}; for a lower bound, add it afterwards")
    checks.size(op, "high", high, least=1)
    result = filled(op, shape, dtype)
    checks.require_integer(op, result.dtype, role="result")
    return result


@rule("categorical")
def categorical(op: str, logits: Spec) -> Spec:
    checks.require_tensors(op, logits)
    checks.require_floating(op, logits.dtype)
    return place_of_extreme(op, logits, -1)
