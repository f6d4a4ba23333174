"""A pytest plugin that takes CuPy's place, with host memory, kernels compiled by g++, and NumPy for cuBLAS.

It executes our launcher, our graphs and our CUDA C. It shows nothing about races or CuPy itself.
With STAND_IN_RUNS=0 it only saves each kernel's source in STAND_IN_FOLDER, so that all can be compiled at once.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
import threading
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import ml_dtypes
import numpy as np
import scipy.linalg
import scipy.special
from fake_cublas import THREAD, FakeCublas

from typedtensor.codegen.cuda import cublas
from typedtensor.codegen.cuda.source import PRELUDE

RUNS = os.environ.get("STAND_IN_RUNS") != "0"


def signature(source):
    name, parameters = re.search(r"void (\w+)\((.*)\)", source).groups()
    return name, [parameter.rpartition(" ")[0].removeprefix("const ") for parameter in parameters.split(", ")]


def label(source):
    return "k" + hashlib.sha256(source.encode()).hexdigest()[:16]


def renamed(source):
    """The kernel under a name of its own and with no prelude, so that many fit in one file."""
    return source.replace(f"void {signature(source)[0]}(", f"void {label(source)}(", 1).replace(PRELUDE, "")


def build(sources, library):
    parts = [PRELUDE]
    for source in sources:
        arguments = ", ".join(f"*({kind}*)given[{at}]" for at, kind in enumerate(signature(source)[1]))
        parts.append(re.sub("#include .*", "", renamed(source)))
        parts.append(f'extern "C" void call_{label(source)}(void** given) {{ {label(source)}({arguments}); }}')
    options = ["-fsanitize=address", "-shared", "-fPIC", "-include", Path(__file__).with_name("host.h")]
    command = ["g++", *options, "-x", "c++", "-", "-o", library]
    subprocess.run(command, input="\n".join(parts), text=True, check=True, env=os.environ | {"LD_PRELOAD": ""})


@cache
def _library_of(source):
    folder, name = Path(os.environ["STAND_IN_FOLDER"]), f"call_{label(source)}"
    for library in map(ctypes.CDLL, folder.glob("batch*.so")):
        if hasattr(library, name):
            return library, library[name]
    build([source], folder / f"{name}.so")
    library = ctypes.CDLL(folder / f"{name}.so")
    return library, library[name]


class Stream:
    """The default one does its work at once. Any other puts it off until it is waited for, as a busy GPU would."""

    ptr = 0
    one_at_a_time = threading.Lock()

    def __init__(self, non_blocking=False):
        self.is_late, self.waiting, self.captured = non_blocking, [], None

    def __enter__(self):
        self.outer, CURRENT.stream = CURRENT.stream, self
        return self

    def __exit__(self, *_):
        CURRENT.stream = self.outer

    def submit(self, work):
        if self.captured is not None:
            self.captured.append(work)
        elif self.is_late:
            self.waiting.append(work)
        else:
            self._do(work)

    def _do(self, work):
        if RUNS:
            with self.one_at_a_time:
                work()

    def synchronize(self):
        assert self.captured is None
        while self.waiting:
            self._do(self.waiting.pop(0))

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        graph, self.captured = self.captured, None
        return SimpleNamespace(launch=lambda: [CURRENT.stream.submit(work) for work in graph])


class _Current(threading.local):
    stream = Stream()


CURRENT = _Current()


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code = code
        found, kinds = signature(code)
        assert found == name
        self.sizes = [256 if kind == "Words" else 8 for kind in kinds]
        self.team = int((re.findall(r"#define TEAM (\d+)", code) or [32])[0])
        Path(os.environ["STAND_IN_FOLDER"], f"{label(code)}.cu").write_text(code)

    def __call__(self, grid, block, args):
        # CuPy passes the bytes of a NumPy scalar, or of an array of one element, whatever the kernel expects.
        assert all(isinstance(value, np.generic | np.ndarray) and value.size == 1 for value in args)
        assert [value.itemsize for value in args] == self.sizes and min(grid) > 0
        CURRENT.stream.submit(partial(self.run, (*grid, 1), block[0], [np.array(value) for value in args]))

    def run(self, grid, threads, cells):
        pointers = (ctypes.c_void_p * len(cells))(*[cell.ctypes.data for cell in cells])
        library, kernel = _library_of(self.code)
        # Two blocks at most, so that the kernels' grid-stride loops go round.
        library.launch(kernel, pointers, min(grid[0], 2), grid[1], threads, self.team, "__shfl" in self.code)


def _over(address, shape, dtype, strides, owner=None):
    layout = {"shape": shape, "typestr": f"|V{dtype.itemsize}", "data": (address, False), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}, owner=owner)).view(dtype)


DATA_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}


def _gemm(product):
    def matrices(operand, rows, columns):
        """Column-major, as cuBLAS has them."""
        dtype = np.dtype(DATA_TYPES[operand.data_type])
        strides = np.array([operand.spacing, *[1, operand.line][:: -1 if operand.transposed else 1]]) * dtype.itemsize
        return _over(operand.address, (product.count, rows, columns), dtype, tuple(strides.tolist()))

    working = np.float64 if product.a.data_type == 1 else np.float32
    a, b = matrices(product.a, product.m, product.k), matrices(product.b, product.k, product.n)
    with np.errstate(all="ignore"):
        matrices(product.c, product.m, product.n)[...] = a.astype(working) @ b.astype(working)


class Pointer:
    def __init__(self, mem, ptr):
        self.mem, self.ptr = mem, ptr

    def __add__(self, offset):
        return Pointer(self.mem, self.ptr + offset)


class Array(np.ndarray):
    """Like CuPy's arrays, these never decay to scalars, and do not mix with NumPy's."""

    def __new__(cls, shape, dtype, memptr=None, strides=None):
        fresh = np.empty if RUNS else np.zeros  # What no kernel wrote may be taken for a size.
        array = fresh(shape, dtype) if memptr is None else _over(memptr.ptr, shape, dtype, strides, memptr.mem)
        return array.view(cls)

    @property
    def data(self):
        owner = self
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return Pointer(owner, self.ctypes.data)

    def get(self):
        return np.array(self, order="C")

    def __getitem__(self, key):
        return _on_device(super().__getitem__(key))

    def __setitem__(self, key, value):
        super().__setitem__(key, *_refuse_host([value]))

    def argmax(self, *arguments):
        return _on_device(super().argmax(*arguments))

    def __dlpack_device__(self):
        return 2, 0


def _on_device(value):
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    return np.asarray(value).view(Array) if type(value) is np.ndarray or isinstance(value, np.generic) else value


def _refuse_host(values):
    assert not any(type(value) is np.ndarray for value in values), "CuPy refuses NumPy arrays"
    return values


def _broadcast_to(array, shape):
    """CuPy's is writable."""
    view = np.broadcast_to(array, shape, subok=True)
    view.flags.writeable = True
    return view


def _argsort(x, axis=-1, kind=None):
    """CuPy's radix sort of a vector puts NaNs that have the sign bit first."""
    if x.ndim > 1 or x.dtype.kind != "f":
        return np.argsort(x, axis, kind)
    return np.lexsort((x, ~(np.isnan(x) & np.signbit(x))))


def _with_last_nan(find):
    """CuPy's `argmax` and `argmin` may give any of the NaNs."""

    def found(x, axis):
        is_nan = np.asarray(x != x)
        return np.where(is_nan.any(axis), x.shape[axis] - 1 - np.flip(is_nan, axis).argmax(axis), find(x, axis))

    return found


class _Function:
    def __init__(self, function):
        self.function, self.at = function, getattr(function, "at", None)

    def __call__(self, *arguments, **options):
        return _on_device(self.function(*_refuse_host(arguments), **options))


class _Module:
    __file__ = __file__  # Hypothesis asks every module for it.

    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        return _Function(getattr(self.module, name))


def pytest_configure(config):
    cupy = sys.modules["cupy"] = ModuleType("cupy")
    runtime = SimpleNamespace(getDeviceCount=lambda: 2, getDevice=lambda: 0)
    runtime.setDevice = partial(setattr, THREAD, "context")
    cupy.cuda = SimpleNamespace(Device=nullcontext, runtime=runtime, Stream=Stream)
    cupy.cuda.get_current_stream = lambda device_id=-1: CURRENT.stream
    cupy.argsort, cupy.argmax, cupy.argmin = map(_Function, [_argsort, *map(_with_last_nan, [np.argmax, np.argmin])])
    cupy.array = lambda host, order: _on_device(np.array(host, order=order))
    cupy.RawKernel, cupy.ndarray, cupy.broadcast_to, cupy.__file__ = RawKernel, Array, _broadcast_to, __file__
    cublas._open = lambda: FakeCublas(lambda product: CURRENT.stream.submit(partial(_gemm, product)))
    sys.modules["cupyx.scipy.special"] = SimpleNamespace(erf=_Function(scipy.special.erf))
    sys.modules["cupyx"] = SimpleNamespace(errstate=lambda linalg: nullcontext())
    sys.modules["cupyx.scipy.linalg"] = _Module(scipy.linalg)
    cupy.linalg, cupy.fft = _Module(np.linalg), _Module(np.fft)
    cupy.lib = SimpleNamespace(stride_tricks=_Module(np.lib.stride_tricks))
    cupy.__getattr__ = lambda name: _Function(getattr(np, name))
