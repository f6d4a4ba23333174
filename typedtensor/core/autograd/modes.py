"""Whether ops record. It is a context variable, so each thread and each asyncio task has its own answer."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import ContextVar
from functools import wraps
from types import coroutine
from typing import Any, TypeVar

RECORDING = ContextVar("recording", default=True)

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Recording:
    """Turns recording on or off, for a `with` block or for the body of a decorated function."""

    __slots__ = ("_before", "_enabled")

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(RECORDING.get())
        RECORDING.set(self._enabled)

    def __exit__(self, *_: object) -> None:
        RECORDING.set(self._before.pop())

    def __call__(self, function: _Function) -> _Function:
        enabled = self._enabled

        def plain(*arguments: Any, **named: Any) -> Any:
            with Recording(enabled):
                return function(*arguments, **named)

        def generator(*arguments: Any, **named: Any) -> Generator[Any, Any, Any]:
            return (yield from _Body(enabled).run(function(*arguments, **named)))

        async def awaitable(*arguments: Any, **named: Any) -> Any:
            return await _Body(enabled).run(function(*arguments, **named))

        async def async_generator(*arguments: Any, **named: Any) -> AsyncGenerator[Any, Any]:
            body, steps = _Body(enabled), function(*arguments, **named)
            step = steps.asend(None)
            while True:
                try:
                    item = await body.run(step)
                except StopAsyncIteration:
                    return
                try:
                    step = steps.asend((yield item))
                except BaseException as error:
                    step = steps.athrow(error)

        kinds = {
            inspect.isgeneratorfunction: generator,
            inspect.iscoroutinefunction: awaitable,
            inspect.isasyncgenfunction: async_generator,
        }
        wrapper: Any = next((each for is_kind, each in kinds.items() if is_kind(function)), plain)
        return wraps(function)(wrapper)  # type: ignore[return-value]


class _Body:
    """Code that pauses. Its mode holds only while it runs, and is as it left it when it goes on."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    @coroutine
    def run(self, steps: Any) -> Generator[Any, Any, Any]:
        resume, sent = steps.send, None
        while True:
            with Recording(self._enabled):
                try:
                    item = resume(sent)
                except StopIteration as end:
                    return end.value
                finally:
                    self._enabled = RECORDING.get()
            try:
                resume, sent = steps.send, (yield item)
            except BaseException as error:
                resume, sent = steps.throw, error
