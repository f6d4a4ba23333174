"""Telling whether a tensor's memory is its own."""

import sys
from typing import Any

import numpy as np

from typedtensor.backends.devices import CPU, placed
from typedtensor.core.base import wrap
from typedtensor.core.tensor import Tensor
from typedtensor.shapes.dtypes import f64


def _references(tensor: Tensor[Any, Any]) -> tuple[int, int]:
    """The counts for the tensor's array, and for the array that owns its memory if that is another."""
    return sys.getrefcount(tensor._data), 0 if tensor._data.base is None else sys.getrefcount(tensor._data.base)


_UNSHARED = [_references(wrap(make(1), placed((1,), f64, CPU))) for make in (np.empty, lambda size: np.empty(size)[:])]


def is_sole_owner(tensor: Tensor[Any, Any]) -> bool:
    """Whether no view, array, tape or other library can reach the tensor's memory, which NumPy allocated."""
    if type(tensor._data) is not np.ndarray or _references(tensor) not in _UNSHARED:
        return False
    owner = tensor._data if tensor._data.base is None else tensor._data.base
    return type(owner) is np.ndarray and owner.flags.owndata
