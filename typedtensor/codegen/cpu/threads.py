"""The threads that help with a program.

Numba's own threading layers either die after `fork` or abort when two threads use them. These are plain Python
threads, asleep on a queue between programs and in compiled code during one. Work is claimed, never assigned, so
a program finishes on the calling thread alone if its helpers are late, busy with another caller, or gone.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

MOST_THREADS = 64


def _thread_count() -> int:
    setting = os.environ.get("TYPEDTENSOR_THREADS")
    if not setting:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, MOST_THREADS)
    if not setting.strip().isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
        raise ValueError(f"TYPEDTENSOR_THREADS must be a whole number from 1 to {MOST_THREADS}, got {setting!r}")
    return int(setting)


THREADS = _thread_count()


class _Helpers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]] = SimpleQueue()
        self._lock = threading.Lock()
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
os.register_at_fork(after_in_child=HELPERS.reset)
