"""The link between our dtype markers and NumPy's dtypes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import DTYPES, ElementType


class _NumpyDTypes(dict[ElementType, np.dtype[Any]]):
    """Filled on demand: NumPy learns `bfloat16` from ml_dtypes, which takes longer to import than all of us."""

    def __missing__(self, dtype: ElementType) -> np.dtype[Any]:
        if dtype.numpy_name not in np.sctypeDict:
            import ml_dtypes  # noqa: F401
        return self.setdefault(dtype, np.dtype(dtype.numpy_name))

    def __get__(self, _: object, dtype: ElementType) -> np.dtype[Any]:
        return self[dtype]


NUMPY_DTYPES = _NumpyDTypes()

for _dtype in DTYPES:
    # NumPy reads this attribute, which is what makes `t.dtype == f32` and `np.zeros(3, f32)` work.
    setattr(_dtype, "dtype", NUMPY_DTYPES)  # noqa: B010


@cache
def marker_of(numpy_dtype: np.dtype[Any]) -> ElementType | None:
    return next((dtype for dtype in DTYPES if dtype.numpy_name == numpy_dtype.name and numpy_dtype.isnative), None)


def translated(dtype: object) -> object:
    """The marker for a NumPy dtype or scalar type that has one. Anything else is left for a rule to judge."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        return marker_of(np.dtype(dtype)) or dtype
    return dtype


def marker(dtype: object, op: str = "dtype") -> ElementType:
    return checks.element_type(op, translated(dtype))


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What an array kernel computes and accumulates in, for arrays of `dtype`."""
    return NUMPY_DTYPES[marker(dtype).working]


def computed_wide(kernel: Callable[..., Any], dtype: ElementType) -> Callable[..., Any]:
    """An array kernel whose result has `dtype`. If that is narrow, operands are widened and the result rounded."""
    if not dtype.is_narrow:
        return kernel
    return lambda *arrays: kernel(*[x.astype(working_dtype(x.dtype), copy=False) for x in arrays]).astype(
        NUMPY_DTYPES[dtype]
    )
