"""The type functions that compute one dim from two."""

from typedtensor.shapes.dims import divide_exactly, is_literal, provably_less
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import type_function


@type_function("Add")
def add(a: int, b: int) -> int:
    return a + b


@type_function("Sub")
def subtract(a: int, b: int) -> int:
    if provably_less(a, b):
        raise ShapeError(f"Sub: {a} is less than {b}, and a dim cannot be negative")
    return a - b


@type_function("Mul")
def multiply(a: int, b: int) -> int:
    return a * b


@type_function("Div")
def divide(a: int, b: int) -> int:
    return divide_exactly(a, b, f"Div: {b} does not divide {a}")


@type_function("FloorDiv")
def floor_divide(a: int, b: int) -> int:
    if is_literal(b, 0):
        raise ShapeError(f"FloorDiv: {a} cannot be divided by 0")
    return a // b
