"""cuBLAS, called directly. CuPy's wrappers copy transposed stacks, widen narrow floats, and refuse to be captured."""

import ctypes
import threading
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from importlib import import_module
from typing import Any

from typedtensor import forking
from typedtensor.codegen.ir.matrices import lines_of
from typedtensor.codegen.program.steps import ProductStep
from typedtensor.runtime.devices import Device, DeviceError
from typedtensor.shapes.dtypes import ElementType, bf16, f16, f32, f64

# From library_types.h and cublas_api.h.
_DATA_TYPES: dict[ElementType, int] = {f32: 0, f64: 1, f16: 2, bf16: 14}
_COMPUTE_TYPES = {"full": 68, "bf16": 75, "tf32": 77}
_COMPUTE_F64 = 70
_DEFAULT_ALGORITHM = -1
_NO_NARROW_PARTIAL_SUMS = 16
_ALLOCATION_FAILED = 3

_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # Address, data type, line stride, stack stride.
_SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [c_void_p, *[c_int] * 5, c_void_p, *_MATRIX * 2, c_void_p, *_MATRIX, *[c_int] * 3],
}

_ONE_AND_ZERO: dict[ElementType, Any] = {f32: (ctypes.c_float * 2)(1, 0), f64: (ctypes.c_double * 2)(1, 0)}

_lock = forking.Lock()  # A handle's stream and workspace are settings, so one thread uses it at a time.


class _Thread(threading.local):
    has_context = False


_thread = _Thread()


def _take_context(device: Device) -> None:
    """cuBLAS needs a context on the calling thread. A new thread has none, and CuPy's pool serves it without one."""
    runtime = device.xp.cuda.runtime
    runtime.setDevice(runtime.getDevice())
    _thread.has_context = True


def _check(status: int, function: Any, _: object) -> int:
    if status:
        raise (MemoryError if status == _ALLOCATION_FAILED else DeviceError)(f"{function.__name__}: status {status}")
    return status


def _open() -> Any:
    pathfinder = import_module("cuda.pathfinder")  # It comes with CuPy, and finds the library that CuPy uses.
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except RuntimeError as error:
        raise DeviceError('products on "cuda" need cuBLAS: install our extra cuda12 or cuda13') from error


@cache
def _library() -> Any:
    library = _open()
    for name, parameters in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes, function.errcheck = parameters, _check
    return library


@cache
def _handle(device: Device) -> c_void_p:
    handle = c_void_p()
    _library().cublasCreate_v2(ctypes.byref(handle))
    _library().cublasSetMathMode(handle, _NO_NARROW_PARTIAL_SUMS)
    return handle


class Gemm:
    """One product's arguments, all but the addresses. cuBLAS's matrices are ours transposed: it gives cᵀ = bᵀ aᵀ."""

    def __init__(self, step: ProductStep, device: Device) -> None:
        a, b, c = step.views
        lines, transposed = zip(*[lines_of(matrix) or (0, False) for matrix in step.views], strict=True)
        (count, rows, columns), working = c.shape, a.dtype.working
        self._device = device
        self._one = ctypes.addressof(_ONE_AND_ZERO[working])
        self._zero = self._one + working.itemsize
        self._head = transposed[1], transposed[0], columns, rows, a.shape[2], self._one
        self._a, self._b, self._c = (
            (_DATA_TYPES[matrix.dtype], line, matrix.strides[0]) for matrix, line in zip((a, b, c), lines, strict=True)
        )
        compute = _COMPUTE_F64 if working is f64 else _COMPUTE_TYPES[step.precision if a.dtype is f32 else "full"]
        self._tail = count, compute, _DEFAULT_ALGORITHM

    def __call__(self, addresses: Sequence[int], stream: int, scratch: tuple[int, int] | None = None) -> None:
        """Start the product of the stacks at `addresses`. `scratch` is the address and size of memory to work in."""
        a, b, c = addresses
        if not _thread.has_context:
            _take_context(self._device)
        with _lock:
            library, handle = _library(), _handle(self._device)
            library.cublasSetStream_v2(handle, stream)  # This also goes back to cuBLAS's own workspace.
            if scratch is not None:
                library.cublasSetWorkspace_v2(handle, *scratch)
            library.cublasGemmStridedBatchedEx(
                handle, *self._head, b, *self._b, a, *self._a, self._zero, c, *self._c, *self._tail
            )
