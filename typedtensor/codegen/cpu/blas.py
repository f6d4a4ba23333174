"""SciPy's BLAS, called from generated code.

Two pools of spinning threads slow each other several times over. So while one of our programs runs, this BLAS
is held to one thread and our threads share out the products. Its setting is put back afterwards.
"""

import ctypes
import re
import threading
from functools import cache
from typing import Any

from typedtensor import forking
from typedtensor.shapes.dtypes import ElementType, f32

_NUMPYS_OWN = re.compile(r"/numpy(\.libs|/\.dylibs)/")

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _module() -> Any:
    with forking.NO_FORK:
        from scipy.linalg import cython_blas

    return cython_blas


@cache
def gemm(dtype: ElementType) -> int:
    """The address of the Fortran routine."""
    capsule = _module().__pyx_capi__["sgemm" if dtype is f32 else "dgemm"]
    return int(_pointer_in(capsule, _name_of(capsule)))


@cache
def _libraries() -> list[Any]:
    """Each BLAS whose threads can be set, but for the copy in NumPy's wheel. Accelerate has no such setting."""
    with forking.NO_FORK:
        from threadpoolctl import ThreadpoolController

        _module()
        found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if not _NUMPYS_OWN.search(library.filepath)]


class _SingleThreaded:
    def __init__(self) -> None:
        self._lock = forking.Lock()
        self._counts: list[tuple[Any, int]] = []
        self._users: set[int] = set()  # A set of threads, not a count, so that an interrupt cannot unbalance it.
        forking.in_every_child(self._forget_users)

    def _restore(self) -> None:
        for library, count in self._counts:
            library.set_num_threads(count)

    def _forget_users(self) -> None:
        if self._users:
            self._users.clear()
            self._restore()

    def __enter__(self) -> None:
        libraries = _libraries()
        with self._lock:
            if not self._users:
                self._counts = [(library, count) for library in libraries if (count := library.num_threads) > 1]
            self._users.add(threading.get_ident())
            for library, _ in self._counts:
                library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users.discard(threading.get_ident())
            if not self._users:
                self._restore()


single_threaded = _SingleThreaded()
