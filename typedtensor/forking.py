"""Locks that a forked child can use.

A fork copies every lock, but only the thread that forked. A lock that another thread held would stay held for ever.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

_Value = TypeVar("_Value")


class Lock:
    """A reentrant lock that a forked child finds free, unless the thread that forked holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _every_lock.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free_if_abandoned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_every_lock: WeakSet[Lock] = WeakSet()

# A fork waits while this is held. It guards work that a child could neither finish nor redo: a late import, or a
# call into LLVM, which has locks of its own. Take no other lock inside it.
NO_FORK = threading.RLock()


_interning = Lock()


def interned(table: WeakValueDictionary[Any, _Value], key: object, value: _Value) -> _Value:
    """The one value for a key, which is this unless another thread has just filed its own."""
    with _interning:
        return table.setdefault(key, value)


def in_every_child(function: Callable[[], None]) -> None:
    """Call `function` in each process that is forked from this one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _free_locks() -> None:
    for lock in list(_every_lock):
        lock._free_if_abandoned()


in_every_child(_free_locks)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release)
