"""A sign of life on the terminal during a long wait."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_TICK_SECONDS = 1.0


@contextmanager
def showing_progress(work: str, comfort: str) -> Iterator[None]:
    """Count the seconds on one line of stderr, and wipe it at the end. Quick work, a pipe and a log get nothing."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    done = threading.Event()
    ticker = threading.Thread(target=_tick, args=(done, work, comfort), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()


def _tick(done: threading.Event, work: str, comfort: str) -> None:
    start, line = monotonic(), ""
    while not done.wait(_TICK_SECONDS):
        line = f"{work}... {monotonic() - start:.0f} s ({comfort})"
        print(f"\r{line}", end="", file=sys.stderr, flush=True)
    if line:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
