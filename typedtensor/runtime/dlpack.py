"""DLPack for `bf16`, which NumPy does not speak: its bits cross as `uint16`, and the capsule is relabelled."""

import ctypes
from typing import Any

from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES, marker_of
from typedtensor.shapes.dtypes import bf16

# A `DLDataType`: the type's code, its bits, and one lane.
_UINT16, _BFLOAT16 = b"\x01\x10\x01\x00", b"\x04\x10\x01\x00"
# Where that lies in what a capsule points at, by the capsule's name.
_TYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: object, old: bytes, new: bytes) -> bool:
    """Change the capsule's type to `new` if it is `old`, and say whether it was."""
    name = _name_of(capsule)
    if name not in _TYPE_OFFSETS:
        return False
    address = _pointer_in(capsule, name) + _TYPE_OFFSETS[name]
    if ctypes.string_at(address, len(old)) != old:
        return False
    ctypes.memmove(address, new, len(new))
    return True


def exported(array: Array, **options: Any) -> tuple[Any, Array]:
    """`array.__dlpack__`, for any of our dtypes; and a view that lives as long as the capsule's taker needs it."""
    is_bf16 = marker_of(array.dtype) is bf16
    view = array.view("uint16") if is_bf16 else array.view()
    capsule = view.__dlpack__(**options)
    if is_bf16:
        _relabel(capsule, _UINT16, _BFLOAT16)
    return capsule, view


class _AsBits:
    def __init__(self, source: Any) -> None:
        self.source, self.was_bf16 = source, False
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.was_bf16 = _relabel(capsule, _BFLOAT16, _UINT16)
        return capsule


def imported(xp: Any, source: Any) -> Array:
    """`xp.from_dlpack`, for any of our dtypes."""
    bits = _AsBits(source)
    array = xp.from_dlpack(bits)
    return array.view(NUMPY_DTYPES[bf16]) if bits.was_bf16 else array
