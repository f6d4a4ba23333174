"""Holding Ctrl-C back, for work that must be done whole or not begun."""

import threading

# The module `signal` would try each handler as an enum, which takes longer than a small step.
from _signal import SIGINT, getsignal, raise_signal, signal  # type: ignore[import-not-found]
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, and then deliver it. Python interrupts only the main thread."""
    previous = getsignal(SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    arrived: list[int] = []
    try:
        signal(SIGINT, lambda number, _: arrived.append(number))
        yield
    finally:
        signal(SIGINT, previous)
        if arrived:
            raise_signal(SIGINT)
