"""Ops that make a tensor from nothing."""

from numbers import Real
from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.dims import Unknown, fresh, is_literal, provably_less
from typedtensor.shapes.dtypes import f32, i64
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.polynomials import Polynomial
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
    (checks.require_inexact if op == "randn" else checks.require_floating)(op, result.dtype)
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
    (checks.require_inexact if op == "randn_like" else checks.require_floating)(op, model.dtype)
    return model


@rule("randperm")
def counted(op: str, n: int, dtype: Any = i64, device: object = None) -> Spec:
    result = filled(op, (checks.size(op, "n", n),), dtype)
    checks.require_numeric(op, result.dtype)
    return result


def range_arguments(start: Any, *others: Any) -> tuple[list[Any], Any, Any]:
    """The start, stop and step of `arange`, its dtype and its device. The last two may follow any last number."""
    *numbers, dtype, device = start, *others
    at = next((at for at, each in enumerate(numbers) if at and not _is_bound(each)), 3)
    if at < 3:
        dtype, device = numbers[at], (numbers[at + 1 :] or [dtype])[0] or device
    return [*numbers[:at], *[None] * (3 - at)], dtype, device


def _is_bound(value: Any) -> bool:
    if isinstance(value, Unknown):  # It may as well be a dtype.
        raise Undecided
    return value is None or isinstance(value, Real | Polynomial | Spec) or hasattr(value, "_spec")


@rule("arange")
def arange(op: str, start: Any, stop: Any = None, step: Any = None, dtype: Any = None, device: object = None) -> Spec:
    (start, stop, step), dtype, _ = range_arguments(start, stop, step, dtype, device)
    numbers = [number for number in (start, stop, step) if number is not None]
    if any(isinstance(number, Spec) for number in numbers):
        raise DTypeError(
            f"{op}: needs Python numbers, not tensors; for a start in a tensor, write tt.arange(n) + start"
        )
    if any(isinstance(number, float) for number in numbers):
        checks.require_floating(op, dtype := checks.element_type(op, f32 if dtype is None else dtype))
        return Spec((fresh(),), operand_dtype(op, Spec((), dtype), *numbers))
    if len(numbers) == 1:
        return counted(op, start, i64 if dtype is None else dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    span = checks.whole_number(op, "stop", stop) - checks.whole_number(op, "start", start)
    step = 1 if step is None else checks.whole_number(op, "step", step)
    if is_literal(step, 0):
        raise ShapeError(f"{op}: the step must not be 0")
    span, step = (-span, -step) if provably_less(step, 0) else (span, step)
    count = 0 if provably_less(span, 0) else span if is_literal(step, 1) else (span + (step - 1)) // step
    return counted(op, count, i64 if dtype is None else dtype)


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
