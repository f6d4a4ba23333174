"""The checks that rules are made of."""

from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import Any, cast

from typedtensor.shapes.axes import Tagged, first_name, for_rules, is_name, name_of, named_as, position_of
from typedtensor.shapes.dims import (
    MAX_ELEMENTS,
    MAX_RANK,
    AnyRank,
    Dims,
    Symbolic,
    better_known,
    has_rank,
    provably_less,
    show,
)
from typedtensor.shapes.dtypes import Complex, DType, ElementType, Inexact, Integer, bool_
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided, kind_of
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.varying import bare


def is_kind(dtype: object, *kinds: ElementType) -> bool:
    """Whether `dtype` is known to be of one of `kinds`."""
    return isinstance(dtype, type) and issubclass(dtype, kinds)


def require_real(op: str, dtype: ElementType) -> None:
    if is_kind(dtype, Complex):
        raise DTypeError(f"{op}: needs real numbers, got {dtype}; use .real, .imag or abs()")


def require_floating(op: str, dtype: ElementType) -> None:
    """Raise `DTypeError` if `dtype` is an integer type, `bool_` or complex.

    >>> from typedtensor.extend import require_floating
    >>> require_floating("fft", i64)
    Traceback (most recent call last):
    typedtensor.shapes.errors.DTypeError: fft: needs a floating-point tensor, got i64; use astype(f32)
    """
    require_real(op, dtype)
    require_inexact(op, dtype)


def require_inexact(op: str, dtype: ElementType) -> None:
    """Floats or complex numbers."""
    if is_kind(dtype, Integer, bool_):
        hint = "use // or astype(f32)" if op == "truediv" else "use astype(f32)"
        raise DTypeError(f"{op}: needs a floating-point tensor, got {dtype}; {hint}")


def require_numeric(op: str, dtype: ElementType) -> None:
    """Integers or floats."""
    require_real(op, dtype)
    require_arithmetic(op, dtype)


def require_arithmetic(op: str, dtype: ElementType) -> None:
    """Integers, floats or complex numbers."""
    if dtype is bool_:
        raise DTypeError(f"{op}: needs a tensor of numbers, got bool_; use astype")


def require_integer(op: str, dtype: ElementType, role: str = "index") -> None:
    if is_kind(dtype, Inexact, bool_):
        raise DTypeError(f"{op}: the {role} must have an integer dtype, got {dtype}")


def require_mask(op: str, dtype: ElementType) -> None:
    if is_kind(dtype, Inexact, Integer):
        raise DTypeError(f"{op}: the mask must be bool_, got {dtype}")


def require_tensors(op: str, *operands: object) -> None:
    for operand in operands:
        if isinstance(operand, Symbolic):
            raise Undecided
        if not isinstance(operand, Spec):
            raise DTypeError(f"{op}: needs a Tensor, got {kind_of(operand)}")


def require_rank(op: str, x: Spec, *ranks: int, role: str = "tensor") -> None:
    """Raise `ShapeError` unless `x` has one of `ranks`. The message calls it `role`.

    >>> from typedtensor.extend import Spec, require_rank
    >>> require_rank("det", Spec((3,), f32), 2)
    Traceback (most recent call last):
    typedtensor.shapes.errors.ShapeError: det: the tensor must have rank 2, got shape (3)
    """
    if len(x.shape) not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise ShapeError(f"{op}: the {role} must have rank {allowed}, got shape {show(x.shape)}")


def common_dtype(op: str, first: ElementType, *others: ElementType) -> ElementType:
    """The dtype that all have, or a `DTypeError`.

    >>> from typedtensor.extend import common_dtype
    >>> common_dtype("join", f32, f32) is f32
    True
    """
    for other in others:
        if first != other:
            raise DTypeError(f"{op}: dtypes {first} and {other} differ; tensors never promote, so use astype")
        first = better_known(first, other)
    return first


def common_shape(op: str, left: Dims, right: Dims) -> Dims:
    """The shape that both have, for ops that never broadcast.

    >>> from typedtensor.extend import common_shape
    >>> common_shape("join", (2, 3), (3, 2))
    Traceback (most recent call last):
    typedtensor.shapes.errors.ShapeError: join: shapes (2, 3) and (3, 2) must be the same
    """
    if left is right:
        return left
    if len(left) != len(right) or any(a != b for a, b in zip(left, right, strict=True)):
        raise ShapeError(f"{op}: shapes {show(left)} and {show(right)} must be the same")
    return tuple(map(better_known, left, right))


def whole_number(op: str, role: str, value: Any) -> int:
    """`value` as an `int`. Bools and floats are refused; symbols pass, and a named size keeps its name."""
    number: int = value
    if type(value) is int or type(value) is Polynomial:
        return number
    if is_name(value):
        raise ShapeError(f"{op}: {role} must be an int, got the name {value}; a size is written {value}(8)")
    if isinstance(value, Symbolic):
        return number
    if isinstance(value, Tagged):
        return for_rules(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ShapeError(f"{op}: {role} must be an int, got {value!r}")
    return bare(value)


def flag(op: str, role: str, value: Any) -> bool:
    """A bool, Python's or NumPy's. Anything else is most likely an argument in the wrong place."""
    if not isinstance(value, Symbolic) and type(value).__name__ != "bool":
        raise TypeError(f"{op}: {role} must be True or False, got {value!r}")
    return bool(value)


def require_choice(op: str, role: str, value: Any, *choices: str) -> None:
    if not isinstance(value, Symbolic) and not (isinstance(value, str) and value in choices):
        *others, last = (f'"{choice}"' for choice in choices)
        raise ValueError(f"{op}: {role} must be {', '.join(others)} or {last}, got {value!r}")


def size(op: str, role: str, value: Any, least: int = 0) -> int:
    """A whole number that is `least` or more.

    >>> from typedtensor.extend import size
    >>> size("pad", "before", -1)
    Traceback (most recent call last):
    typedtensor.shapes.errors.ShapeError: pad: before must be at least 0, got -1
    """
    number = whole_number(op, role, value)
    if type(value) is not Polynomial and provably_less(number, least):
        raise ShapeError(f"{op}: {role} must be at least {least}, got {number}")
    return number


def sizes(op: str, shape: Any, least: int = 0) -> Dims:
    """A shape that a user wrote."""
    if isinstance(shape, AnyRank):
        return cast(Dims, shape)
    if isinstance(shape, Symbolic):
        raise Undecided
    if not isinstance(shape, tuple | list):
        raise ShapeError(f"{op}: the shape must be a tuple of ints, got {shape!r}")
    try:
        return tuple([size(op, "each size", dim, least) for dim in shape])
    except ShapeError as error:  # The shape is spelt out only for a message.
        raise ShapeError(str(error).replace("each size", f"each size in {show(tuple(shape))}", 1)) from None


def within_limits(op: str, shape: Dims) -> Dims:
    if not has_rank(shape):
        return shape
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{op}: rank {len(shape)} is past the limit of {MAX_RANK}")
    # Zeros are left out because NumPy refuses huge sizes even beside one.
    if prod(dim for dim in shape if not isinstance(dim, Symbolic) and dim) > MAX_ELEMENTS:
        raise ShapeError(f"{op}: shape {show(shape)} is past the limit of 2**56 elements")
    return shape


def axis_of(op: str, shape: Dims, axis: Any, extra: int = 0) -> int:
    """`axis` counted from the front, among the shape's axes and `extra` new ones. It may be a name.

    >>> from typedtensor.extend import axis_of
    >>> axis_of("flip", (2, 3), -1)
    1
    """
    if type(axis) is not int:
        if is_name(axis):
            return position_of(op, shape, axis)
        if (name := name_of(axis)) is not None:
            raise ShapeError(f"{op}: {axis!r} is a size, not an axis; to name the axis, pass the class {name}")
        if isinstance(axis, Symbolic):
            raise Undecided
    rank = len(shape) + extra
    number = whole_number(op, "the axis", axis)
    if not -rank <= number < rank:
        raise ShapeError(f"{op}: axis {number} is out of range for shape {show(shape)}")
    return number % rank


def axis_setting(op: str, role: str, axis: Any) -> Any:
    """An axis that a layer keeps until it meets a shape."""
    return axis if is_name(axis) else whole_number(op, role, axis)


def axes_of(op: str, shape: Dims, axes: Any) -> Dims:
    """Distinct axes, in the order given, from one axis, several, or `None` for all."""
    if axes is None:
        return tuple(range(len(shape)))
    listed: Sequence[Any] = axes if isinstance(axes, tuple | list) else (axes,)
    found = tuple(axis_of(op, shape, axis) for axis in listed)
    if len(set(found)) != len(found):
        written = tuple(position if is_name(axis) else axis for axis, position in zip(listed, found, strict=True))
        raise ShapeError(f"{op}: axes {show(written)} name an axis twice")
    return found


def element_type(op: str, dtype: Any) -> ElementType:
    """A dtype that a user passed."""
    if not isinstance(dtype, Symbolic) and not (is_kind(dtype, DType) and hasattr(dtype, "itemsize")):
        raise DTypeError(
            f"{op}: {dtype!r} is not one of f16, bf16, f32, f64, c64, c128, i8, i16, i32, i64, u8 and bool_"
        )
    checked: ElementType = dtype
    return checked


def resized(shape: Dims, axis: int, length: int) -> Dims:
    """`shape` with a part of one axis. That keeps its name, unless `length` has its own."""
    return replaced(shape, axis, named_as(length, first_name(length, shape[axis])))


def replaced(shape: Dims, axis: int, *dims: int) -> Dims:
    """`shape` with `dims` in place of the dim at `axis`."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
