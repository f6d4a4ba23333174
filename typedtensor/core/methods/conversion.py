"""Other dtypes, other devices, and the way out to Python and other libraries."""

from __future__ import annotations

import sys
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from typedtensor.core.autograd.tape import WRITES, is_source
from typedtensor.core.base import TensorBase, role_of
from typedtensor.core.dispatch import STATE, apply, is_tracing
from typedtensor.core.interop.numpy_protocols import require_no_gradient_dropped
from typedtensor.core.type_variables import DTypeLike, E, OtherDType, S
from typedtensor.moved import moved_from
from typedtensor.pickling import restore
from typedtensor.primitives.fusible.elementwise import cast
from typedtensor.primitives.sources import TRANSFER
from typedtensor.runtime import dlpack, index_errors
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import ABSENT, META, Array, DeviceError, device_named, is_writable
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.rules.host import one_integer, only_element

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class ConversionMethods(TensorBase[S, E]):
    __slots__ = ()

    def astype(self, dtype: DTypeLike[OtherDType]) -> Tensor[S, OtherDType]:
        """The values in another dtype; this very tensor if it has that one. Floats truncate to integers.

        >>> tt.tensor([1.9, -1.9]).astype(i64).tolist()
        [1, -1]
        """
        wanted = marker(dtype, "astype")
        if wanted is self._spec.dtype:
            return self  # type: ignore[return-value]
        return apply(cast(wanted), self)

    def to(self, device: str) -> Tensor[S, E]:
        """The tensor on `device`; this very tensor if it is there. Gradients pass through.

        >>> tt.zeros((2,)).to("meta").device
        'meta'
        """
        place = device_named(device)
        result: Any = self if STATE.interpreter is None else STATE.interpreter.operands((self,))[0]
        if place is self._spec.device or (result is not self and result._spec.device is META):
            return self  # type: ignore[return-value]
        if STATE.interpreter is None:
            index_errors.raise_any(self._spec.device)
        return apply(TRANSFER, self, params=(place,))

    def _array(self, op: str) -> Array:
        if STATE.interpreter is not None:
            return STATE.interpreter.values_of(op, self)
        if self._data is ABSENT:
            raise DeviceError(f'{op}: a tensor on "meta" has a shape but no values')
        index_errors.raise_any(self._spec.device)
        return self._data

    def _host(self, op: str) -> Array:
        return self._spec.device.download(self._array(op))

    def numpy(self) -> np.ndarray[Any, Any]:
        """A writable copy, as a NumPy array. `np.asarray(t)` shares the memory instead.

        >>> tt.arange(3).numpy()
        array([0, 1, 2])
        """
        return self._on_host("numpy", None, copy=True)

    def _on_host(self, op: str, dtype: Any, copy: bool | None) -> np.ndarray[Any, Any]:
        host = self._host(op)
        if not self._spec.device.has_host_memory:  # It is a copy already.
            return np.asarray(host, dtype)
        view = host.view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy, order="C" if copy else "K")

    def tolist(self) -> Any:
        """Nested lists of Python numbers.

        >>> tt.ones((1, 2)).tolist()
        [[1.0, 1.0]]
        """
        return self._host("tolist").tolist()

    def _only(self, op: str) -> Any:
        only_element(op, self._spec)
        return self._host(op).item()

    def item(self) -> Any:
        """The one element, as a Python number.

        >>> tt.arange(4).sum().item()
        6
        """
        return self._only("item")

    def __bool__(self) -> bool:
        return bool(self._only("bool"))

    def __float__(self) -> float:
        return float(self._only("float"))

    def __complex__(self) -> complex:
        return complex(self._only("complex"))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __index__(self) -> int:
        one_integer("index", "a position", self._spec)
        return int(self._only("index"))

    def __format__(self, specification: str) -> str:
        return format(self._only("format"), specification) if specification else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if self._node is not None:
            require_no_gradient_dropped(sys._getframe().f_back)
        return self._on_host("asarray", dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        array = self._array("__dlpack__")
        # PyTorch aborts on a negative stride, and the first version of DLPack cannot say "read-only".
        unsayable = options.get("max_version") is None and not is_writable(array)
        device = self._spec.device
        with device.current():
            # CuPy makes no copies for DLPack, and has no way to say "read-only".
            if not device.has_host_memory and (options.get("copy") or not is_writable(array)):
                unsayable, options = True, options | {"copy": options.get("copy") and None}
            if unsayable or min(array.strides, default=0) < 0:
                if options.get("copy") is False:
                    raise BufferError("__dlpack__: a reversed or read-only view cannot be shared; clone it first")
                array = array.copy()
            capsule, view = dlpack.exported(array, **options)
            if array is self._data and not options.get("copy") and is_writable(array):
                WRITES.export(view)
            return capsule

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """How CuPy and Numba share a GPU's memory."""
        if self._spec.device.has_host_memory:
            raise AttributeError(f'a tensor on "{self.device}" has no __cuda_array_interface__')
        array = self._array("__cuda_array_interface__")
        with self._spec.device.current():
            if is_writable(array) and id(owner_of(array)) not in WRITES.exposed:
                WRITES.export(array)
            address = array.data.ptr if array.size else 0  # As the protocol demands.
            return dict(array.__cuda_array_interface__, data=(address, not is_writable(array)))

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._array("__dlpack_device__").__dlpack_device__()
        return device

    def __repr__(self) -> str:
        facts = f"shape={self.shape}, dtype={self._spec.dtype}, device={self.device!r}"
        edge = 3 if self.ndim < 3 else 1
        shown = prod(min(size, 2 * edge) or 1 for size in self._spec.shape)
        if is_tracing() or not hasattr(type(self._data), "ndim") or shown > 256:
            return f"Tensor({facts})"
        values = np.array2string(
            self._host("repr"), separator=", ", prefix="Tensor(", threshold=200, edgeitems=edge, precision=4
        )
        return f"Tensor({values}, {facts})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has its own identity and no history, but a parameter stays a parameter.
        data = None if self._data is ABSENT else self._host("pickle")
        role = role_of(self)
        trains = role and is_source(self._node)
        return restore, ("Tensor", data, self.shape, self._spec.dtype, self.device, role, trains)


__getattr__ = moved_from(__name__)
