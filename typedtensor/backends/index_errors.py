"""Index errors on a GPU, which are raised late so that no op has to wait for the device.

A kernel that meets a bad index touches no memory for it, and sets a flag on the device. The flag is read
when the host must wait anyway: before a value is read, before anything is written in place, and after
`MOST_UNCHECKED` indexing ops. If it is set, the kept indices are checked in order, which raises the CPU's error.
"""

import threading
from collections.abc import Callable

from typedtensor.backends.devices import Array, Device

MOST_UNCHECKED = 256


class _Unchecked(threading.local):
    def __init__(self) -> None:
        self.flags: dict[Device, Array] = {}
        self.checks: dict[Device, list[Callable[[], None]]] = {}


_unchecked = _Unchecked()


def flag(device: Device) -> Array:
    """The cell that this thread's kernels on `device` set when an index is bad."""
    if device not in _unchecked.flags:
        with device.current():
            _unchecked.flags[device] = device.xp.zeros(1, "int64")
    return _unchecked.flags[device]


def defer(device: Device, check: Callable[[], None]) -> None:
    """Keep `check`, which raises if the kernel that was just launched had a bad index."""
    checks = _unchecked.checks.setdefault(device, [])
    checks.append(check)
    if len(checks) >= MOST_UNCHECKED:
        raise_any(device)


def raise_any(device: Device) -> None:
    """Raise the first index error among the kernels launched so far. Free if none could have one."""
    checks = _unchecked.checks.pop(device, None)
    if checks:
        with device.current():
            if flag(device).item():
                flag(device).fill(0)
                for check in checks:
                    check()
