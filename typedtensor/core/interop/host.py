"""Reading Python and NumPy data into arrays."""

from typing import Any

import numpy as np

from typedtensor.expr.nodes import fit_number
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES, marker, marker_of
from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import ElementType, Integer, f32
from typedtensor.shapes.errors import DTypeError
from typedtensor.shapes.rules.host import ragged


def host_array(op: str, data: Any, dtype: ElementType | None) -> Array:
    """`data` as a NumPy array of one of our dtypes. It may share `data`'s memory."""
    if isinstance(data, np.ma.MaskedArray):
        raise DTypeError(f"{op}: a masked array would lose its mask; call .filled(value) first")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ragged(op) from error
    if array.dtype.kind not in "biuf" and marker_of(array.dtype) is None:
        raise DTypeError(f"{op}: needs real numbers that fit in 64 bits, or bools; got data of type {array.dtype}")
    checks.within_limits(op, array.shape)
    from_python = not hasattr(data, "dtype")
    if dtype is None:
        native = array.dtype.newbyteorder("=")
        dtype = f32 if from_python and array.dtype.kind not in "biu" and not _holds_arrays(data) else marker(native, op)
    elif issubclass(dtype, Integer) and array.size and marker_of(array.dtype) is not dtype:
        if not np.isfinite(array).all():
            raise ValueError(f"{op}: NaN and infinity have no value in {dtype}")
        fit_number(op, int(array.min()), dtype)
        fit_number(op, int(array.max()), dtype)
    with np.errstate(over="ignore"):
        return array.astype(NUMPY_DTYPES[dtype], copy=False)


def _holds_arrays(data: Any) -> bool:
    """Whether nested lists end in arrays, which keep their dtype, and not in numbers."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return hasattr(data, "dtype") and not isinstance(data, np.generic)
