"""Assertions on shapes and values."""

from typing import Any

import numpy as np

from typedtensor.core.base import require_tensor
from typedtensor.core.interop.host import host_array
from typedtensor.core.tensor import Tensor
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.axes import AxisLike, is_name, name_of
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import ElementType, bf16, c128, f16, f32, f64

# Relative and absolute. Integers and bools must be equal.
TOLERANCES: dict[ElementType, tuple[float, float]] = {
    bf16: (1.6e-2, 1e-2),
    f16: (2e-3, 1e-3),
    f32: (1e-5, 1e-6),
    f64: (1e-9, 1e-12),
}


def _fits(wanted: AxisLike | None, dim: int) -> bool:
    if is_name(wanted):
        return name_of(dim) is wanted
    return wanted is None or (wanted == dim and name_of(wanted) in (None, name_of(dim)))


def assert_shape(tensor: Tensor[Any, Any], shape: tuple[AxisLike | None, ...], dtype: Any = None) -> None:
    """Raise `AssertionError` unless the tensor has this shape, and this dtype if one is given. `None` is any size.

    A named size, or a name alone for any size, asks for that name. A bare size lets the axis have any name.

    >>> tt.testing.assert_shape(tt.zeros((5, 3)), (None, 3), f32)
    """
    __tracebackhide__ = True
    require_tensor("assert_shape", tensor)
    if len(shape) != tensor.ndim or not all(map(_fits, shape, tensor.shape)):
        raise AssertionError(f"assert_shape: the tensor has shape {show(tensor.shape)}, expected {show(tuple(shape))}")
    if dtype is not None and marker(dtype, "assert_shape") is not tensor._spec.dtype:
        raise AssertionError(f"assert_shape: the tensor has dtype {tensor._spec.dtype}, expected {marker(dtype)}")


def assert_close(
    actual: Tensor[Any, Any], expected: object, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Raise `AssertionError` unless |actual - expected| <= atol + rtol · |expected| everywhere.

    `expected` is a tensor of the same dtype on any device, or host data. Nothing broadcasts, and NaN equals NaN.
    The tolerances default to ones that suit `actual`'s dtype.

    >>> tt.testing.assert_close(tt.tensor([0.1, 0.2]) * 3, [0.3, 0.6])
    """
    __tracebackhide__ = True
    require_tensor("assert_close", actual)
    dtype = actual._spec.dtype
    if isinstance(expected, Tensor):
        if expected._spec.dtype is not dtype:
            raise AssertionError(f"assert_close: the tensor has dtype {dtype}, expected {expected._spec.dtype}")
        wanted = np.asarray(expected)
    else:
        host_array("assert_close", expected, c128)  # Refuses what is not numbers.
        wanted = np.asarray(expected)
    got = np.asarray(actual)
    if got.shape != wanted.shape:
        raise AssertionError(f"assert_close: the tensor has shape {show(got.shape)}, expected {show(wanted.shape)}")
    usual = TOLERANCES.get(dtype.real, (0, 0))
    rtol, atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    if rtol or atol or dtype.real in TOLERANCES:
        wide = complex if "c" in (got.dtype.kind, wanted.dtype.kind) else float
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(got.astype(wide), wanted.astype(wide), rtol, atol, equal_nan=True)
    else:
        wrong = got != wanted
    if wrong.any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(
            f"assert_close: {wrong.sum()} of {got.size} elements differ (rtol={rtol}, atol={atol}); "
            f"the first is at {list(first)}: {got[first]!s}, expected {wanted[first]!s}"
        )
