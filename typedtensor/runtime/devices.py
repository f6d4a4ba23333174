"""Where a tensor's data lives."""

import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from typedtensor.forking import interned
from typedtensor.pickling import Restorable
from typedtensor.runtime import pool
from typedtensor.shapes import varying
from typedtensor.shapes.axes import for_rules, for_users, name_of
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.spec import Spec

# A NumPy or CuPy array. The array kernels use only what the two have in common.
Array: TypeAlias = Any

_NO_CHANGE: AbstractContextManager[object] = nullcontext()


class DeviceError(Restorable, RuntimeError):
    """Tensors on different devices met, or a device cannot be used.

    >>> tt.ones((2,), device="meta").tolist()
    Traceback (most recent call last):
    typedtensor.runtime.devices.DeviceError: tolist: a tensor on "meta" has a shape but no values
    """


class Device:
    """There is one object for each device. `xp` is its array module. This class is the CPU, and what has no data."""

    is_cuda = False
    has_host_memory = True  # Its arrays are NumPy's, which any library of the host can read.
    runs_ahead = False  # An op returns before it is done, so a bad index is found late.

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp

    def __repr__(self) -> str:
        return self.name

    def current(self) -> AbstractContextManager[object]:
        """A context in which new arrays are made on this device."""
        return _NO_CHANGE

    def stream(self) -> Any:
        """The queue that this thread's work joins, on a device that runs ahead. Two queues keep no order."""
        return None

    def empty(self, shape: Dims, dtype: np.dtype[Any]) -> Array:
        """An uninitialised array, for a result."""
        return pool.empty(shape, dtype)

    def upload(self, host: Array) -> Array:
        """A contiguous copy of a NumPy array on this device."""
        if self is META:
            return ABSENT
        if self is CPU and host.nbytes >= pool.SMALLEST:
            copy = pool.fresh(host.shape, host.dtype)
            copy[...] = host
            return copy
        with self.current():
            return self.xp.array(host, order="C")

    def copied(self, array: Array) -> Array:
        """A copy of one of this device's arrays, for reading. What is broadcast is not written out."""
        with self.current():
            if 0 in array.strides and array.size:
                least = array[tuple([slice(None if step else 1) for step in array.strides])]
                return self.xp.broadcast_to(least.copy(), array.shape)
            if not array.flags.c_contiguous:
                return array.copy(order="K")
            copy = self.empty(array.shape, array.dtype)
            copy[...] = array
            return copy

    def download(self, array: Array) -> Array:
        """The array's data as a NumPy array: on the CPU, the array itself."""
        return array

    def read_only(self, view: Array) -> Array:
        """`view`, which NumPy would have made read-only, as one that `is_writable` refuses."""
        return view


class Gpu(Device):
    is_cuda = runs_ahead = True
    has_host_memory = False

    def __init__(self, name: str, cupy: Any, index: int) -> None:
        super().__init__(name, cupy)
        self._index = index

        class ReadOnly(cupy.ndarray):  # type: ignore[misc]
            """CuPy's arrays have no flag for it. Views inherit the mark, which means nothing on a copy's memory."""

            def __array_finalize__(self, source: Array) -> None:
                self.locked_memory = getattr(source, "locked_memory", None)

        self._read_only = ReadOnly

    def current(self) -> AbstractContextManager[object]:
        cuda = self.xp.cuda
        return _NO_CHANGE if cuda.runtime.getDevice() == self._index else cuda.Device(self._index)

    def stream(self) -> Any:
        return self.xp.cuda.get_current_stream(self._index)

    def empty(self, shape: Dims, dtype: np.dtype[Any]) -> Array:
        with self.current():
            return self.xp.ndarray(shape, dtype)

    def download(self, array: Array) -> Array:
        with self.current():
            return array.get()

    def read_only(self, view: Array) -> Array:
        locked = view.view(type=self._read_only)
        locked.locked_memory = view.data.mem
        return locked


def frozen(device: Device, array: Array) -> Array:
    """A new array, or what stands for one in a trace, as one that `is_writable` refuses."""
    if isinstance(array, np.ndarray) and device.has_host_memory:
        array.flags.writeable = False
    elif hasattr(array, "tracer"):
        array.flags = SimpleNamespace(writeable=False)
    elif array is not ABSENT:
        return device.read_only(array)
    return array


def is_writable(array: Array) -> bool:
    if (locked := getattr(array, "locked_memory", None)) is not None:
        return locked is not array.data.mem
    return getattr(getattr(array, "flags", None), "writeable", True)


class _Absent:
    """The data of a tensor on the meta device."""

    base = None


ABSENT = _Absent()
CPU = Device("cpu", np)
META = Device("meta", np)


@cache
def _cuda(index: int) -> Device:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            'device "cuda" needs CuPy: install cupy-cuda12x[ctk] or cupy-cuda13x[ctk] (our extras cuda12 and cuda13), '
            "whichever matches the CUDA version that nvidia-smi shows"
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f'device "cuda" found no GPU with a working NVIDIA driver ({error}); '
            'install or update the driver, check it with nvidia-smi, or use device="cpu"'
        ) from error
    if index >= count:
        raise DeviceError(f'device "cuda:{index}" does not exist: choose from cuda:0 to cuda:{count - 1}')
    return Gpu(f"cuda:{index}" if index else "cuda", cupy, index)


def device_named(name: object) -> Device:
    if name == "cpu":
        return CPU
    if name == "meta":
        return META
    found = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name) if isinstance(name, str) else None
    if found is None:
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "meta", got {name!r}')
    return _cuda(int(found[1] or 0))


def has_device(name: str) -> bool:
    """Whether tensors can be made on the device.

    >>> tt.has_device("cpu"), tt.has_device("cuda:99")
    (True, False)
    """
    try:
        device_named(name)
    except DeviceError:
        return False
    return True


class Placed(Spec):
    """A spec on a device. Equal ones are one object, so dispatch can look them up by identity."""

    __slots__ = ("__weakref__", "_bare", "device", "public_shape")
    device: Device

    def __init__(self, shape: Dims, dtype: ElementType, bare: "Placed | None" = None) -> None:
        super().__init__(shape, dtype)
        self._bare = bare
        self.public_shape = shape if bare is None else for_users(shape)

    @property
    def bare(self) -> "Placed":
        """The spec without the names of its axes, which is all that kernels, the tape and the compiler see."""
        return self._bare or self


# The "device" of a Python number, which travels with the call to wherever the tensors are.
BY_VALUE = Device("number", np)

_interned: WeakValueDictionary[tuple[object, ...], Placed] = WeakValueDictionary()
_are_plain = frozenset([int]).issuperset


def placed(shape: Dims, dtype: ElementType, device: Device) -> Placed:
    if _are_plain(map(type, shape)):
        return _without_names(shape, shape, dtype, device)
    sizes = tuple(map(varying.bare, shape))
    return _with_names(shape, _without_names(varying.shape_key(sizes), sizes, dtype, device))


def _without_names(key: tuple[object, ...], shape: Dims, dtype: ElementType, device: Device) -> Placed:
    spec = _interned.get((key, dtype, device))
    if spec is None:
        spec = Placed(shape, dtype)
        spec.device = device
        spec = interned(_interned, (key, dtype, device), spec)
    return spec


def _with_names(shape: Dims, bare: Placed) -> Placed:
    # A named size equals a bare one, so the names must be part of the key.
    names = tuple(map(name_of, shape))
    if not any(names):
        return bare
    spec = _interned.get((bare, names))
    if spec is None:
        spec = Placed(tuple(map(for_rules, shape)), bare.dtype, bare)
        spec.device = bare.device
        spec = interned(_interned, (bare, names), spec)
    return spec
