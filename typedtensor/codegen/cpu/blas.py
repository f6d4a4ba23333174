"""SciPy's BLAS, called from generated code.

Two pools of spinning threads slow each other several times over. So while one of our programs runs, this BLAS
is held to one thread and our threads share out the products. Its setting is put back afterwards.
"""

import ctypes
import threading
import warnings
from functools import cache
from typing import Any

from typedtensor.runtime import forking
from typedtensor.shapes.dtypes import ElementType, f32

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
def _controls() -> tuple[Any, ...]:
    """OpenBLAS's getter and setter of its thread count, or nothing if SciPy uses another BLAS."""
    library = ctypes.PyDLL(_module().__file__)
    for prefix in ("scipy_openblas", "openblas"):
        if hasattr(library, f"{prefix}_set_num_threads"):
            return library[f"{prefix}_get_num_threads"], library[f"{prefix}_set_num_threads"]
    return ()


@cache
def is_usable() -> bool:
    """Whether generated code can call this BLAS. If not, that is said once."""
    # A capsule's name is its function's C signature.
    if not _name_of(_module().__pyx_capi__["sgemm"]).startswith(b"void (char *, char *, int *,"):
        fault = "takes 64-bit integers"
    elif not _controls():
        fault = "is not OpenBLAS, so its threads cannot be shared with ours"
    else:
        return True
    warnings.warn(
        f"SciPy's BLAS {fault}: products and convolutions will use NumPy's kernels, which do not fuse under tt.jit",
        RuntimeWarning,
        stacklevel=1,
    )
    return False


class _SingleThreaded:
    def __init__(self) -> None:
        self._lock = forking.Lock()
        self._restore = 1
        self._users: set[int] = set()  # A set of threads, not a count, so that an interrupt cannot unbalance it.
        forking.in_every_child(self._forget_users)

    def _forget_users(self) -> None:
        if self._users:
            self._users.clear()
            _controls()[1](self._restore)

    def __enter__(self) -> None:
        get_threads, set_threads = _controls()
        with self._lock:
            if not self._users:
                self._restore = get_threads()
            self._users.add(threading.get_ident())
            set_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users.discard(threading.get_ident())
            if not self._users:
                _controls()[1](self._restore)


single_threaded = _SingleThreaded()
