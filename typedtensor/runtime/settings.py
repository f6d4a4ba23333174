"""The choice between array kernels and generated kernels."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Literal, TypeAlias, get_args

from typedtensor.forking import NO_FORK
from typedtensor.runtime.devices import Device

Kernels: TypeAlias = Literal["auto", "numpy", "compiled"]

# Element operations that repay compiling a kernel at once, and that repay launching one which is compiled.
LARGE, WORTH_A_LAUNCH = 1 << 18, 1 << 13

on_change: list[Callable[[], None]] = []


def _validated(choice: Kernels | str) -> str:
    if choice not in get_args(Kernels):
        raise ValueError(f'kernels (or TYPEDTENSOR_KERNELS) must be "auto", "numpy" or "compiled", got {choice!r}')
    return choice


current = _validated(os.environ.get("TYPEDTENSOR_KERNELS", "").lower() or "auto")


def _choose(choice: str) -> None:
    global current
    current = choice
    for forget in on_change:
        forget()


class use_kernels:
    """Choose the kernels for the whole process: for good, or as a context manager for a block.

    `"auto"` uses generated kernels for large tensors, on GPUs and under `tt.jit`. `"numpy"` forces the
    array kernels everywhere, and `"compiled"` the generated ones. `TYPEDTENSOR_KERNELS` sets the default.

    >>> with tt.use_kernels("numpy"):
    ...     tt.ones((1000, 1000)).exp().shape
    (1000, 1000)
    """

    def __init__(self, kernels: Kernels) -> None:
        self._previous = current
        _choose(_validated(kernels))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _choose(self._previous)


def _has_runner() -> bool:
    return sys.platform.startswith(("linux", "darwin", "freebsd")) and sys.maxsize > 2**32


def _obstacle() -> str | None:
    """Why the CPU cannot run generated code. It is asked each time, since a process may lock itself down later."""
    if not _has_runner():
        return f"need 64-bit Linux, macOS or FreeBSD; on {sys.platform}"
    with NO_FORK:
        from llvmlite import binding

        try:
            binding.check_jit_execution()
        except OSError:
            return "need to make memory executable, which this process may not;"
    return None


@cache
def _warn_once(obstacle: str) -> None:
    warnings.warn(f"generated CPU kernels {obstacle} NumPy's slower ones will run", RuntimeWarning, stacklevel=1)


def allows_generated(device: Device) -> bool:
    if current == "numpy":
        return False
    if device.has_host_memory and (obstacle := _obstacle()):
        _warn_once(obstacle)
        return False
    return True


def wants_generated(device: Device, work: int) -> bool:
    """Whether an eager op of `work` element operations should use a generated kernel."""
    return (current == "compiled" or work >= LARGE or not device.has_host_memory) and allows_generated(device)


def warms_up(device: Device, work: int) -> bool:
    """Whether an eager op that is not large starts on NumPy, and gets a generated kernel if it is used much."""
    return current == "auto" and device.has_host_memory and work >= WORTH_A_LAUNCH and _has_runner()
