"""A copy that is put off, so that a model can take a checkpoint's memory and the two still act as separate tensors.

The lender gets memory of its own when it is next used, or just before the borrower's is written. Mostly it has been
dropped by then, and nothing is ever copied.
"""

import sys
import weakref
from typing import Any

import numpy as np

from typedtensor.core.autograd.tape import WRITES
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.tensor import Tensor
from typedtensor.runtime.devices import CPU, Array, placed
from typedtensor.shapes.dtypes import f64

_SLOT = vars(TensorBase)["_data"]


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


def can_lend(tensor: Tensor[Any, Any]) -> bool:
    return is_sole_owner(tensor) and tensor._data.flags.carray and not hasattr(tensor, "_identity")


def lend(tensor: Tensor[Any, Any]) -> Array:
    """The tensor's array, for another tensor to have as its own."""
    array, lender = tensor._data, weakref.ref(tensor)
    tensor.__class__ = _Lender
    WRITES.before_next_write(array, lambda: _settle(lender()))
    return array


def _settle(tensor: Tensor[Any, Any] | None) -> None:
    if isinstance(tensor, _Lender):
        tensor._data = CPU.upload(_SLOT.__get__(tensor))


class _Lender(Tensor[Any, Any]):
    """A tensor whose array is on loan. As with `Unloaded`, the class changes so that other tensors pay nothing."""

    __slots__ = ()

    @property
    def _data(self) -> Array:
        _settle(self)
        return self._data

    @_data.setter
    def _data(self, array: Array) -> None:
        _SLOT.__set__(self, array)
        self.__class__ = Tensor  # type: ignore[assignment]
