"""Hearing what the traced code does: each line of the user's that runs, and each attribute that is read or set."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, Protocol

from typedtensor import forking
from typedtensor.compiler.capture.bytecode import WHOLE, Action, Use, accesses
from typedtensor.compiler.capture.origins import Origin, origin_of
from typedtensor.core.state.tree import WALKS, WalkObserver

_STORE = Use((), Action.STORE)


class Listener(WalkObserver, Protocol):
    def line(self, code: CodeType, variables: dict[str, Any], number: int | None) -> None:
        """A line of the user's is about to run, with these globals."""

    def called(self, code: CodeType, variables: dict[str, Any], origin: Origin) -> None:
        """The user's code is about to run another's, perhaps by way of others."""

    def attribute(self, instance: object, name: str, use: Use, is_set: bool) -> None:
        """An attribute is about to be used, or set."""

    def attributes(self, instance: object) -> Any:
        """What this library's code gets for `vars(instance)`, or `None` for the dict itself."""


class _Current(threading.local):
    listener: Listener | None = None


_CURRENT = _Current()


def _origin(frame: FrameType) -> Origin:
    return origin_of(frame.f_globals.get("__name__"), frame.f_code.co_filename)


@contextmanager
def _listening(listener: Listener | None) -> Iterator[None]:
    before = _CURRENT.listener
    _CURRENT.listener = WALKS.observer = listener
    try:
        yield
    finally:
        _CURRENT.listener = WALKS.observer = before


def unheard() -> Any:
    """A block for the listener's own work."""
    return _listening(None)


class _Hook:
    """Takes the place of a class's `__getattribute__`, `__setattr__` or `__delattr__`, and tells the listener."""

    def __init__(self, kind: type, method: str) -> None:
        self.own = vars(kind).get(method)
        found = (vars(base).get(method) for base in kind.__mro__)
        self._original: Any = next(filter(None, (each.own if type(each) is _Hook else each for each in found)))
        self._default = _STORE if method == "__setattr__" else WHOLE

    def __get__(self, instance: object, kind: type) -> Any:
        return self._original if instance is None else lambda *arguments: self._run(instance, *arguments)

    def _run(self, instance: object, name: str, *value: object) -> Any:
        if (listener := _CURRENT.listener) is not None:
            frame, use = sys._getframe(2), self._default
            with unheard():
                origin = _origin(frame)
                if origin is Origin.USER:
                    access = accesses(frame.f_code).by_offset.get(frame.f_lasti)
                    use = access.use if access and access[:2] == ("attribute", name) else use
                is_lookup = origin is Origin.LIBRARY and name == "__dict__" and not value
                if is_lookup and (view := listener.attributes(instance)) is not None:
                    return view
                listener.attribute(instance, name, use, bool(value))
        return self._original(instance, name, *value)


HOOKED = ("__getattribute__", "__setattr__", "__delattr__")
_lock = forking.Lock()
_watchers: Counter[type] = Counter()  # Several threads may be tracing.


class Watch:
    """For the length of a trace, the classes of the objects that it reaches report their instances' attributes."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._kinds = listener, set[type]()
        self._importing: FrameType | None = None
        self.was_cut_short = False  # As a debugger does, when it stops in the function.

    def add(self, kind: type) -> bool:
        """Whether the class can be watched. One that is written in C cannot."""
        if kind not in self._kinds:
            with _lock:
                try:
                    for method in HOOKED if not _watchers[kind] else ():
                        type.__setattr__(kind, method, _Hook(kind, method))
                except TypeError:
                    return False
                _watchers[kind] += 1
                self._kinds.add(kind)
        return True

    def close(self) -> None:
        with _lock:
            while self._kinds:
                _watchers[kind := self._kinds.pop()] -= 1
                if not _watchers[kind]:
                    del _watchers[kind]
                    for method in HOOKED:
                        own = vars(kind)[method].own
                        type.__delattr__(kind, method) if own is None else type.__setattr__(kind, method, own)

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call the function. A debugger or a coverage tool that is already tracing goes on hearing all that it did."""
        other = sys.gettrace()

        def on_call(frame: FrameType, event: Any, argument: object) -> Any:
            inner = None
            if other is not None:
                inner = other(frame, event, argument)
                sys.settrace(on_call)
            return self._tracer_for(frame, inner)

        with _listening(self._listener):
            sys.settrace(on_call)
            try:
                return function(*args, **kwargs)
            finally:
                self.was_cut_short = sys.gettrace() is not on_call
                if not self.was_cut_short or sys.gettrace() is None:
                    sys.settrace(other)

    def _tracer_for(self, frame: FrameType, inner: Any) -> Any:
        listener, origin = self._listener, _origin(frame)
        if origin is Origin.LIBRARY or _CURRENT.listener is not listener or self._importing is not None:
            return inner
        if frame.f_code.co_name == "_find_and_load":  # A module runs once, and is not part of the function.
            self._importing = frame
        elif origin is not Origin.USER:
            caller = frame
            while caller.f_back is not None and _origin(caller) in (Origin.STANDARD, Origin.FOREIGN):
                caller = caller.f_back
            if _origin(caller) is Origin.USER:
                listener.called(frame.f_code, frame.f_globals, origin)
            return inner
        else:
            with unheard():
                listener.line(frame.f_code, frame.f_globals, None)

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal inner
            if frame is self._importing:
                self._importing = None if event == "return" else frame
            elif event == "line":
                with unheard():
                    listener.line(frame.f_code, frame.f_globals, frame.f_lineno)
            if inner is not None:
                inner = inner(frame, event, argument) or inner
            return on_event

        return on_event
