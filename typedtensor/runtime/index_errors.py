"""Bad indices and integer divisors of 0 on a GPU, which are raised late so that no op has to wait for the device.

A kernel that meets a bad index touches no memory for it, and sets a flag on the device. The flag is read
when the host must wait anyway: before a value is read, before anything is written in place, and after
`MOST_UNCHECKED` indexing ops. If it is set, the kept indices are checked in order, which raises the CPU's error.

A result may be read on another thread than the one that made it. So a reader looks at every thread's ops, and an
error that it finds among another's is raised in both. It also waits for each stream that those ops ran on.
"""

import threading
from collections.abc import Callable
from copy import copy
from typing import Any

from typedtensor import forking
from typedtensor.runtime.devices import Array, Device

MOST_UNCHECKED = 256


class _Unchecked:
    """One thread's indexing ops on one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        with device.current():
            self.flag = device.xp.empty(1, "int64")
            _clear(self.flag)
        self.streams: set[Any] = set()
        self.checks: list[Callable[[], None]] = []
        self.error: IndexError | ZeroDivisionError | None = None  # Found, and not yet raised in that thread.

    def settle(self) -> IndexError | ZeroDivisionError | None:
        """Wait for the ops, and find their first error. The flag stays set until its own thread has raised that."""
        checks, self.checks = self.checks, []
        for stream in self.streams - {self.device.stream()}:  # Reading the flag waits for the current one.
            stream.synchronize()
        self.streams.clear()
        try:
            for check in checks if checks and self.flag.item() else ():
                check()
        except (IndexError, ZeroDivisionError) as error:
            self.error = self.error or error
            return error
        return None


class _Own(threading.local):
    def __init__(self) -> None:
        self.on: dict[Device, _Unchecked] = {}


_own = _Own()
_lock = forking.Lock()
_pending: dict[Device, dict[_Unchecked, None]] = {}


def _mine(device: Device) -> _Unchecked:
    if device not in _own.on:
        _own.on[device] = _Unchecked(device)
    return _own.on[device]


def flag(device: Device) -> Array:
    """The cell that this thread's kernels on `device` set when an index is bad."""
    return _mine(device).flag


def take(flag: Array) -> bool:
    """Wait for the device, and say whether a flag was set. It is left clear."""
    if not flag.item():
        return False
    _clear(flag)
    return True


def _clear(flag: Array) -> None:
    flag.fill(0)
    flag.item()  # Wait, since the next op may be on another stream.


def defer(device: Device, check: Callable[[], None]) -> None:
    """Keep `check`, which raises if the kernel that was just launched had a bad index."""
    mine = _mine(device)
    with _lock:
        mine.checks.append(check)
        mine.streams.add(device.stream())
        _pending.setdefault(device, {})[mine] = None
    if len(mine.checks) >= MOST_UNCHECKED:
        raise_any(device)


def raise_any(device: Device) -> None:
    """Raise the first index error among the kernels launched so far. Free if none could have one."""
    if device not in _pending:
        return
    mine = _own.on.get(device)
    if not _pending[device] and (mine is None or mine.error is None):
        return
    with _lock, device.current():
        for ops in list(_pending[device]) if mine is None else [mine, *_pending[device]]:
            found = ops.settle()
            _pending[device].pop(ops, None)
            if ops is mine and (error := mine.error):
                mine.error = None
                _clear(mine.flag)
                raise error
            if found is not None:
                raise copy(found)
