"""A pytest plugin that takes CuPy's place, with host memory and kernels compiled by g++.

It executes our launcher and our CUDA C. It shows nothing about races, streams or CuPy itself.
With STAND_IN_RUNS=0 it only saves each kernel's source in STAND_IN_FOLDER, so that all can be compiled at once.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.special


def signature(source):
    name, parameters = re.search(r"void (\w+)\((.*)\)", source).groups()
    return name, [parameter.rpartition(" ")[0].removeprefix("const ") for parameter in parameters.split(", ")]


def label(source):
    return "k" + hashlib.sha256(source.encode()).hexdigest()[:16]


def renamed(source):
    """The kernel under a name of its own, so that many fit in one file."""
    return source.replace(f"void {signature(source)[0]}(", f"void {label(source)}(", 1)


def build(sources, library):
    parts = []
    for source in sources:
        arguments = ", ".join(f"*({kind}*)given[{at}]" for at, kind in enumerate(signature(source)[1]))
        parts.append(re.sub(r"#include <cuda_.*>", "", renamed(source)))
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


SIZES = {"bool": 1, "signed char": 1, "unsigned char": 1, "short": 2, "__half": 2, "int": 4, "float": 4}
SIZES["__nv_bfloat16"] = 2


class RawKernel:
    def __init__(self, code, name, options):
        self.code = code
        found, kinds = signature(code)
        assert found == name
        self.sizes = [SIZES.get(kind, 8) for kind in kinds]
        Path(os.environ["STAND_IN_FOLDER"], f"{label(code)}.cu").write_text(code)

    def __call__(self, grid, block, args):
        # CuPy passes a NumPy scalar's bytes as they are, whatever the kernel expects.
        assert all(isinstance(value, np.generic) for value in args)
        assert [value.itemsize for value in args] == self.sizes and grid[0] > 0
        if os.environ.get("STAND_IN_RUNS") != "0":
            cells = [np.array(value) for value in args]
            pointers = (ctypes.c_void_p * len(cells))(*[cell.ctypes.data for cell in cells])
            library, kernel = _library_of(self.code)
            # Two blocks at most, so that the kernels' grid-stride loops go round.
            library.launch(kernel, pointers, min(grid[0], 2), block[0], "__shfl" in self.code)


class Pointer:
    def __init__(self, owner, ptr):
        self.owner, self.ptr = owner, ptr

    def __add__(self, offset):
        return Pointer(self.owner, self.ptr + offset)


class Array(np.ndarray):
    """Like CuPy's arrays, these never decay to scalars, and do not mix with NumPy's."""

    @property
    def data(self):
        return Pointer(self, self.ctypes.data)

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


def ndarray(shape, dtype, memptr, strides):
    interface = {"shape": shape, "typestr": dtype.str, "data": (memptr.ptr, False), "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=memptr.owner)).view(Array)


class _Function:
    def __init__(self, function):
        self.function, self.at = function, getattr(function, "at", None)

    def __call__(self, *arguments, **options):
        return _on_device(self.function(*_refuse_host(arguments), **options))


def pytest_configure(config):
    cupy = sys.modules["cupy"] = ModuleType("cupy")
    stream = SimpleNamespace(synchronize=lambda: None)
    runtime = SimpleNamespace(getDeviceCount=lambda: 2)
    cupy.cuda = SimpleNamespace(Device=nullcontext, runtime=runtime, get_current_stream=lambda: stream)
    cupy.array = lambda host, order: _on_device(np.array(host, order=order))
    cupy.RawKernel, cupy.ndarray, cupy.__file__ = RawKernel, ndarray, __file__
    sys.modules["cupyx.scipy.special"] = SimpleNamespace(erf=_Function(scipy.special.erf))
    cupy.__getattr__ = lambda name: _Function(getattr(np, name))
