"""Reading Python and NumPy data into arrays and tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import apply
from typedtensor.core.planning import out_of_memory
from typedtensor.expr.nodes import fit_number
from typedtensor.primitives.views import CONCAT
from typedtensor.runtime.devices import Array, Device, placed
from typedtensor.runtime.dtypes import NUMPY_DTYPES, marker, marker_of
from typedtensor.shapes import checks
from typedtensor.shapes.dims import MAX_RANK
from typedtensor.shapes.dtypes import ElementType, Floating, Inexact, Integer, bool_, c64, f32
from typedtensor.shapes.errors import DTypeError
from typedtensor.shapes.rules.elementwise import astype
from typedtensor.shapes.rules.host import ragged, require_fit
from typedtensor.shapes.spec import Spec

_NUMBERS = frozenset([int, float, bool])


def host_array(op: str, data: Any, dtype: ElementType | None) -> Array:
    """`data` as a NumPy array of one of our dtypes. It may share `data`'s memory."""
    if isinstance(data, np.ma.MaskedArray):
        raise DTypeError(f"{op}: a masked array would lose its mask; call .filled(value) first")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ragged(op) from error
    if array.dtype.kind not in "biuf" and marker_of(array.dtype) is None:
        raise DTypeError(f"{op}: needs numbers that fit in 64 bits, or bools; got data of type {array.dtype}")
    checks.within_limits(op, array.shape)
    from_python = not hasattr(data, "dtype")
    if dtype is None:
        native = array.dtype.newbyteorder("=")
        is_default = from_python and array.dtype.kind not in "biu" and not _holds_arrays(data)
        dtype = (c64 if array.dtype.kind == "c" else f32) if is_default else marker(native, op)
    elif array.dtype.kind == "c":
        astype(op, Spec((), c64 if from_python else marker(array.dtype.newbyteorder("="), op)), dtype)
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


def holds_tensors(data: object, depth: int = 0) -> bool:
    """Whether there is a tensor anywhere in nested lists."""
    if not isinstance(data, list | tuple) or depth > MAX_RANK:
        return isinstance(data, TensorBase)
    return not _NUMBERS.issuperset(map(type, data)) and any(holds_tensors(row, depth + 1) for row in data)


def uploaded(op: str, host: Array, device: Device) -> Any:
    """A tensor with a copy of a NumPy array."""
    try:
        return wrap(device.upload(host), placed(host.shape, marker(host.dtype), device))
    except MemoryError as error:
        raise out_of_memory(f"{op}: data of shape {host.shape}", device) from error


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, list | tuple):
        for row in data:
            yield from _leaves(row)
    else:
        yield data


def stacked(op: str, data: Any, dtype: ElementType | None, device: Device | None) -> Any:
    """Nested lists that hold tensors, joined by ops so that gradients pass. It is on the first tensor's device."""
    leaves = list(_leaves(data))
    place = device or next(leaf for leaf in leaves if isinstance(leaf, TensorBase))._spec.device
    if dtype is None:
        dtype = marker(np.result_type(*{leaf.dtype for leaf in leaves if hasattr(leaf, "dtype")}), op)
        if not issubclass(dtype, Inexact) and (numbers := [leaf for leaf in leaves if not hasattr(leaf, "dtype")]):
            own = marker(host_array(op, numbers, None).dtype)
            dtype = own if own is f32 or dtype is bool_ else dtype

    def joined(part: Any) -> Any:
        if isinstance(part, TensorBase):
            converted = part.astype(dtype).to(place.name)  # type: ignore[attr-defined]
            return converted._named(converted._spec.bare.shape)
        if not holds_tensors(part):
            return uploaded(op, host_array(op, part, dtype), place)
        rows = list(map(joined, part))
        if any(row.shape != rows[0].shape for row in rows):
            raise ragged(op)
        return apply(CONCAT, *(row.unsqueeze(0) for row in rows), params=(0,))

    return joined(data)


def values_for(op: str, target: TensorBase[Any, Any], data: Any) -> Any:
    """What is to be written into `target`, as a tensor. Numbers take its dtype, and an array keeps its own."""
    dtype, device = target._spec.dtype, target._spec.device
    if holds_tensors(data):
        natural = stacked(op, data, None, device)
        require_fit(op, dtype, issubclass(natural._spec.dtype, Floating))
        return natural if natural._spec.dtype is dtype else stacked(op, data, dtype, device)
    host = host_array(op, data, None)
    if not hasattr(data, "dtype"):
        require_fit(op, dtype, host.size > 0 and host.dtype.kind == "f")
        host = host_array(op, data, dtype)
    return uploaded(op, host, device)
