"""SciPy's BLAS, called from generated code.

Two pools of spinning threads slow each other several times over. So while one of our programs runs, this BLAS
is held to one thread and our threads share out the products. Its setting is put back afterwards.
"""

import ctypes
import os
import threading
from functools import cache
from typing import Any

from typedtensor.codegen.cpu.threads import THREADS
from typedtensor.shapes.dtypes import ElementType, f32


@cache
def _module() -> Any:
    from scipy.linalg import cython_blas

    return cython_blas


@cache
def gemm(dtype: ElementType) -> int:
    """The address of the Fortran routine."""
    capsule = _module().__pyx_capi__["sgemm" if dtype is f32 else "dgemm"]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


@cache
def _controls() -> tuple[Any, Any] | None:
    """OpenBLAS's getter and setter of its thread count, if that is what SciPy uses."""
    library = ctypes.PyDLL(_module().__file__)
    for prefix in ("scipy_openblas", "openblas"):
        if hasattr(library, f"{prefix}_set_num_threads"):
            return library[f"{prefix}_get_num_threads"], library[f"{prefix}_set_num_threads"]
    return None


def threads() -> int:
    """How many of our threads may call BLAS at once. A BLAS that we cannot restrain threads itself."""
    return THREADS if _controls() else 1


class _SingleThreaded:
    def __init__(self) -> None:
        self._restore = 1
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users: set[int] = set()  # A set of threads, not a count, so that an interrupt cannot unbalance it.

    def __enter__(self) -> None:
        if controls := _controls():
            with self._lock:
                if not self._users:
                    self._restore = controls[0]()
                self._users.add(threading.get_ident())
                controls[1](1)

    def __exit__(self, *_: object) -> None:
        if controls := _controls():
            with self._lock:
                self._users.discard(threading.get_ident())
                if not self._users:
                    controls[1](self._restore)


single_threaded = _SingleThreaded()
os.register_at_fork(after_in_child=single_threaded.reset)
