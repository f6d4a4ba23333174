"""Switching modules to `eval` mode for the length of a call."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typedtensor.core.state.tree import MISSING
from typedtensor.runtime import forking

# Threads may evaluate one model at once. The first to come notes each module's mode, and the last to go puts it back.
_lock = forking.Lock()
_callers: Counter[int] = Counter()
_modes: dict[int, object] = {}


@contextmanager
def evaluating(modules: list[Any]) -> Iterator[None]:
    entered = []
    try:
        with _lock:
            for module in modules:
                _modes.setdefault(id(module), vars(module).get("training", MISSING))
                _callers[id(module)] += 1
                entered.append(module)
                vars(module)["training"] = False
        yield
    finally:
        with _lock:
            for module in entered:
                _callers[id(module)] -= 1
                if not _callers[id(module)]:
                    del _callers[id(module)]
                    vars(module)["training"] = mode = _modes.pop(id(module))
                    if mode is MISSING:
                        del vars(module)["training"]
