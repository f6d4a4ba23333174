"""The link between our dtype markers and NumPy's dtypes."""

from typing import Any

import numpy as np

from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import DTYPES, ElementType

NUMPY_DTYPES: dict[ElementType, np.dtype[Any]] = {dtype: np.dtype(dtype.numpy_name) for dtype in DTYPES}
MARKERS = {numpy_dtype: dtype for dtype, numpy_dtype in NUMPY_DTYPES.items()}

for _dtype, _numpy_dtype in NUMPY_DTYPES.items():
    # NumPy reads this attribute, which is what makes `t.dtype == f32` and `np.zeros(3, f32)` work.
    setattr(_dtype, "dtype", _numpy_dtype)  # noqa: B010


def translated(dtype: object) -> object:
    """The marker for a NumPy dtype or scalar type that has one. Anything else is left for a rule to judge."""
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        return MARKERS.get(np.dtype(dtype), dtype)
    return dtype


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What an array kernel computes and accumulates in, for arrays of `dtype`."""
    return NUMPY_DTYPES[MARKERS[dtype].working]


def marker(dtype: object, op: str = "dtype") -> ElementType:
    return checks.element_type(op, translated(dtype))
