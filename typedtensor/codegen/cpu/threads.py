"""The threads that help with a program.

They are plain Python threads, asleep on a queue until they are invited. Then they stay in compiled code, and watch a
board for jobs, for as long as those keep coming. Work is claimed, never assigned, so a program finishes on the calling
thread alone if its helpers are late, busy or gone.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from typedtensor import forking

MOST_THREADS = 64
CGROUP = Path("/sys/fs/cgroup")


def _quota() -> int:
    """How many cores' worth of time a container may use, by version 2 of Linux's control groups, or by version 1."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # With no limit, the first number is "max" or -1.
            allowed, period = (int(word) for name in files for word in (CGROUP / name).read_text().split())
            if allowed > 0:
                return ceil(allowed / period)
    return MOST_THREADS


@cache
def thread_count() -> int:
    """How many threads share a program: one for each core that the affinity mask and a container's quota allow."""
    setting = os.environ.get("TYPEDTENSOR_THREADS")
    if not setting:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, _quota(), MOST_THREADS)
    if not setting.strip().isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
        raise ValueError(f"TYPEDTENSOR_THREADS must be a whole number from 1 to {MOST_THREADS}, got {setting!r}")
    return int(setting)


class _Helpers:
    def __init__(self) -> None:
        self._lock = forking.Lock()
        self.board = (ctypes.c_int64 * 4)()  # See `routines.py`.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.board))  # A helper may still watch it as Python shuts down.
        self.reset()

    def reset(self) -> None:
        self.board[:] = [0] * len(self.board)
        self._jobs: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]] = SimpleQueue()
        self._started = 0

    def _serve(self) -> None:
        while True:
            function, arguments = self._jobs.get()
            function(*arguments)

    def invite(self, count: int, function: Callable[..., object], *arguments: Any) -> None:
        """Ask up to `count` helpers to call `function`. Nobody waits for them to."""
        if self._started < count:
            with self._lock:
                while self._started < count:
                    threading.Thread(target=self._serve, name="typedtensor", daemon=True).start()
                    self._started += 1
        for _ in range(count - self._jobs.qsize()):
            self._jobs.put((function, arguments))


HELPERS = _Helpers()
forking.in_every_child(HELPERS.reset)
