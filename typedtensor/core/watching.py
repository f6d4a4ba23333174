"""How `tt.jit` learns which attributes of modules and optimisers a trace depended on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typedtensor.core.dispatch import STATE


class Watched:
    """An object whose attributes key compiled functions: rebinding one that a trace read makes it retrace."""


def _reporting(self: Watched, name: str) -> Any:
    value = object.__getattribute__(self, name)
    interpreter = STATE.interpreter
    if interpreter is not None:
        attributes = object.__getattribute__(self, "__dict__")
        if name == "__dict__":
            for item in list(attributes.items()):
                interpreter.observe(self, *item)
        elif name in attributes or not (callable(value) or hasattr(getattr(type(self), name, None), "__get__")):
            interpreter.observe(self, name, value)
    return value


_lock = threading.Lock()
_watchers = 0


@contextmanager
def watching() -> Iterator[None]:
    """Report attribute reads to the thread's interpreter. Outside this, reads run at full speed."""
    global _watchers
    with _lock:
        _watchers += 1
        setattr(Watched, "__getattribute__", _reporting)  # noqa: B010
    try:
        yield
    finally:
        with _lock:
            _watchers -= 1
            if not _watchers:
                delattr(Watched, "__getattribute__")
