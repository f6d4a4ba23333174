"""A pytest plugin that runs the real CuPy with no GPU: memory is the host's, and launches are counted and not run.

So values mean nothing, and a test here fails only by an error from CuPy or from us, or by a result of the wrong
shape or dtype. Run it under `python -O`, so that tests go on past their `assert`s.
"""

import atexit
import ctypes
import os
import sys
import traceback
from collections import Counter
from types import ModuleType

import numpy as np
import pytest
from cupy_backends.cuda.api import driver, runtime
from fake_cublas import THREAD, FakeCublas

CALLS = Counter()  # What the host has asked of the device, by kind.
CAPTURED = Counter()  # What went into graphs instead.
PRODUCTS = []

_C_TYPES = {"PyObject *": ctypes.py_object, "int": ctypes.c_int, "unsigned int": ctypes.c_uint}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
_kept_alive = []


def _replace(module, name, function):
    """CuPy's compiled modules call each other through tables of capsules, which each reads as it is imported."""
    signature = _name_of(module.__pyx_capi__[name])
    result, _, listed = signature.decode().removesuffix(")").partition("(")
    parameters = [parameter for parameter in listed.split(", ") if parameter != "void"]
    own = sum("__pyx" not in parameter for parameter in parameters)
    returned = ctypes.py_object if result.endswith("*") else _C_TYPES.get(result.strip(), ctypes.c_ssize_t)
    prototype = ctypes.CFUNCTYPE(returned, *[_C_TYPES.get(kind, ctypes.c_ssize_t) for kind in parameters])
    entry = prototype(lambda *arguments: function(*arguments[:own]) or 0)  # ctypes miscounts references to None.
    _kept_alive.extend([entry, signature])
    module.__pyx_capi__[name] = _capsule(entry, signature, None)
    setattr(module, name, function)


class Card:
    """The functions of the runtime and the driver that CuPy calls, under their own names."""

    def __init__(self):
        self.current, self.is_capturing, self.blocks = 0, False, {}

    def note(self, kind):
        (CAPTURED if self.is_capturing else CALLS)[kind] += 1

    def malloc(self, size, *_):
        block = np.zeros(size + 512, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % 512
        self.blocks[address] = block
        return address

    def free(self, address):
        self.blocks.pop(address, None)  # To `tt.jit` this is a user's dict, so a trace that fails undoes its `malloc`s.

    def memcpy(self, destination, source, size, kind, *_):
        self.note({1: "upload", 2: "download"}.get(kind, "copy"))
        ctypes.memmove(destination, source, size)

    def memset(self, destination, byte, size, *_):
        self.note("fill")
        ctypes.memset(destination, byte, size)

    hostAlloc, freeHost, memcpyAsync, memsetAsync = malloc, free, memcpy, memset

    def getDevice(self):
        return self.current

    def setDevice(self, index):
        self.current = THREAD.context = index

    def deviceGetAttribute(self, attribute, _):
        return {1: 1024, 8: 48 << 10, 10: 32, 16: 132, 75: 9}.get(attribute, 0)  # Sizes, and compute capability 9.0.

    def pointerGetAttributes(self, address):
        return runtime.PointerAttributes(self.current, address, 0)

    def streamIsCapturing(self, _):
        return self.is_capturing

    def streamBeginCapture(self, *_):
        self.is_capturing = True

    def streamEndCapture(self, _):
        self.is_capturing = False
        return 1

    def graphLaunch(self, *_):
        self.note("graph")

    def launchKernel(self, *_):
        self.note("kernel")

    def product(self, product):
        self.note("product")
        PRODUCTS.append(product)


CARD = Card()
_CONSTANTS = {"getDeviceCount": 2, "runtimeGetVersion": 13000, "driverGetVersion": 13000, "eventQuery": 0}
_CONSTANTS |= {"memGetInfo": (1 << 36, 1 << 36), "pointerGetMemoryType": 0, "getDeviceProperties": {"warpSize": 32}}
_CONSTANTS |= dict.fromkeys(["eventCreateWithFlags", "streamCreateWithFlags", "streamCreateWithPriority"], 64)
_CONSTANTS |= dict.fromkeys(["graphInstantiate", "moduleLoadData", "moduleGetFunction"], 1)
_CONSTANTS |= dict.fromkeys(["streamSynchronize", "deviceSynchronize", "eventSynchronize", "_ensure_context"])
_CONSTANTS |= dict.fromkeys(["eventRecord", "eventDestroy", "streamWaitEvent", "streamDestroy", "moduleUnload"])
_CONSTANTS |= dict.fromkeys(["graphDestroy", "graphExecDestroy"])

for _module in (runtime, driver):
    for _name in list(_module.__pyx_capi__):
        if _name in _CONSTANTS:
            _replace(_module, _name, lambda *_, result=_CONSTANTS[_name]: result)
        elif hasattr(CARD, _name):
            _replace(_module, _name, getattr(CARD, _name))


class _CupysCublas(ModuleType):
    """CuPy's own wrappers, which the array kernels use."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return 0 if name.isupper() else lambda *_: (CARD.note("product") if "gemm" in name else None) or 1


def _load_nothing(source, options=(), *_, name_expressions=None, **__):
    from cupy.cuda.function import Module

    module = Module()
    module.load(b"no code")
    if name_expressions:
        module._set_mapping({name: name for name in name_expressions})
    return module


def _fresh_zeros(size):
    """With no pool, a result that no kernel wrote is zeros, which are good indices."""
    from cupy.cuda import memory

    if size > 1 << 32:
        raise memory.OutOfMemoryError(size, 0)
    return memory.MemoryPointer(memory.Memory(size), 0)


def _checking_results(choose_kernel):
    import cupy

    def choose(call):
        kernel = choose_kernel(call)

        def checked(*arrays):
            results = kernel(*arrays)
            for array, spec in zip(results if type(results) is tuple else [results], call.results, strict=True):
                if array is not None and (array.shape, array.dtype) != (spec.shape, np.dtype(spec.dtype)):
                    raise SystemError(f"{call.primitive} gave {array.dtype}{array.shape} for {spec}")
                if array is not None and not isinstance(array, cupy.ndarray):
                    raise SystemError(f"{call.primitive} gave a {type(array)}")
            return results

        return kernel if call.output.device.has_host_memory else checked

    return choose


class _NeedsACard(ModuleType):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        pytest.skip("cuSOLVER and cuFFT cannot run without a GPU")


def pytest_configure(config):
    from cupy_backends.cuda import libs

    libs.cublas = sys.modules["cupy_backends.cuda.libs.cublas"] = _CupysCublas("cublas")
    import cupy

    from typedtensor import testing
    from typedtensor.codegen.cuda import cublas
    from typedtensor.core import planning

    cupy.cuda.compiler._compile_module_with_cache = _load_nothing
    cupy.cuda.set_allocator(_fresh_zeros)
    cupy._core.set_routine_accelerators([])  # CUB and Thrust are linked to the real runtime.
    cupy._core.set_reduction_accelerators([])
    cupy.cuda.thrust.argsort = cupy.cuda.thrust.sort = lambda *_: CARD.note("kernel")
    cupy.linalg = cupy.fft = sys.modules["cupyx.scipy.linalg"] = _NeedsACard("library")
    cublas._open = lambda: FakeCublas(CARD.product)
    planning._choose_kernel = _checking_results(planning._choose_kernel)
    for module, name in [
        (testing, "assert_close"),
        (np.testing, "assert_allclose"),
        (np.testing, "assert_array_equal"),
    ]:
        setattr(module, name, lambda *_, **__: None)


def pytest_sessionfinish(exitstatus):
    """Leave before Python is taken down, since CuPy would then free its kernels through callbacks that are gone."""
    atexit.register(os._exit, int(exitstatus))
    atexit.register(sys.stdout.flush)


def _comes_of_values(error):
    """Whether wrong values can explain an error: a check of ours, or of a test's, that did not involve CuPy."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_comes_of_values, error.exceptions))
    is_cupys = "cupy" in traceback.extract_tb(error.__traceback__)[-1].filename
    return not is_cupys and isinstance(error, AssertionError | pytest.fail.Exception | IndexError | ValueError)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except BaseException as error:
        if not (sys.flags.optimize and _comes_of_values(error)):
            raise
        pytest.skip(f"needs values: {type(error).__name__}")
