"""Whose code is running, and which values no guard could follow."""

import _thread
import array
import contextvars
import datetime
import logging
import os
import sys
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

import numpy as np

from typedtensor.core.state.tree import Stateful, is_standard

ARRAYS = (np.ndarray, bytearray, array.array)
# An array that a function reads is compared with a copy at every call, up to this many bytes.
LARGEST_ARRAY = 1 << 26

# What their functions give depends on more than their arguments.
_WORLD_MODULES = {"time", "posix", "nt", "io", "_io", "random", "_random", "secrets", "uuid", "socket", "subprocess"}
_WORLD_MODULES |= {"threading", "_thread", "concurrent", "multiprocessing", "asyncio", "queue", "_queue", "importlib"}
_CLOCKS = (datetime.datetime.now, datetime.date.today, datetime.datetime.today)
_WORLD_FUNCTIONS = (globals, __import__, sys._getframe, input, *_CLOCKS)
# Like `print`, these do nothing that a result depends on.
_HARMLESS = (logging.Logger, logging.LoggerAdapter, _thread.LockType, _thread.RLock)
_PACKAGE = os.path.dirname(sys.modules["typedtensor"].__file__ or "")


class Origin(Enum):
    USER = auto()  # Also an installed package that is built on this one.
    LIBRARY = auto()
    STANDARD = auto()  # And NumPy.
    FOREIGN = auto()


def _package(value: Any) -> str:
    name = value.__name__ if type(value) is ModuleType else getattr(value, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def _is_built_on_us(module: str) -> bool:
    kinds: list[type] = [Stateful]
    for kind in kinds:
        kinds += kind.__subclasses__()
    named = [each for each in vars(sys.modules.get(module, sys)).values() if isinstance(each, ModuleType | type)]
    return module.partition(".")[0] in map(_package, kinds) or "typedtensor" in map(_package, named)


@lru_cache(maxsize=4096)
def origin_of(module: str | None, file: str = _PACKAGE) -> Origin:
    """The origin of a module's classes, or of the code that runs in it and comes from `file`."""
    package = str(module or "").partition(".")[0]  # Cython's metaclasses have a descriptor there.
    if package == "typedtensor" and not file.startswith("<doctest"):
        return Origin.LIBRARY
    if is_standard(package) or package == "numpy":
        return Origin.STANDARD
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path
    return Origin.FOREIGN if is_installed and not _is_built_on_us(module or "") else Origin.USER


def is_users(kind: type) -> bool:
    return origin_of(kind.__module__) is Origin.USER


def reads_the_world(function: Any) -> bool:
    """Whether it is a clock, a source of random numbers, or a way to files or other threads."""
    if type(function) is BuiltinFunctionType and function in _WORLD_FUNCTIONS:
        return True
    package, name = _package(function), str(getattr(function, "__name__", ""))
    return (package in _WORLD_MODULES and name != "sleep") or (
        origin_of(package) is Origin.FOREIGN and name.startswith("rand")
    )


def is_immutable(value: Any) -> bool:
    """Whether a value that is no tree node, and no way to one, is the same for as long as it lives."""
    kind = type(value)
    if isinstance(value, Iterator | contextvars.ContextVar):
        return value is sys.stdout or value is sys.stderr
    if isinstance(value, int | float | complex | str | bytes | None):
        return True
    if kind is object or isinstance(
        value, (*_HARMLESS, type, CodeType, ModuleType, Enum, slice, type(...), np.generic)
    ):
        return True
    if _package(kind) in ("typedtensor", "contextlib", "typing"):
        return True
    try:  # The standard library hashes by value only what cannot change, such as a path or a pattern.
        return origin_of(kind.__module__) is Origin.STANDARD and hash(value) != object.__hash__(value)
    except (TypeError, ValueError):
        return False
