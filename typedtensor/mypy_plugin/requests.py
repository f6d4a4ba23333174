"""What `typedtensor check` asks of the plugin. mypy makes a plugin itself, and hands it only its own options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from mypy.plugin import ReportConfigContext

from typedtensor.mypy_plugin.bodies import Project


@dataclass
class Request:
    is_strict: bool = False
    # More for a module's cached results to depend on.
    cache_key: Callable[[ReportConfigContext], str] = lambda _: ""
    projects: list[Project] = field(default_factory=list)  # Each plugin that is made leaves its own here.


_CURRENT: ContextVar[Request | None] = ContextVar("request", default=None)


@contextmanager
def asking(request: Request) -> Iterator[None]:
    token = _CURRENT.set(request)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current() -> Request:
    return _CURRENT.get() or Request()
