"""`jit` itself: the cache of a function's traces."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple, TypeVar, cast

from typedtensor.backends import forking, settings
from typedtensor.backends.devices import META
from typedtensor.backends.precision import CHOSEN
from typedtensor.compiler.compiled import Compiled
from typedtensor.compiler.outlines import Outline, Outliner, difference
from typedtensor.compiler.reach import Mentions, Reach
from typedtensor.compiler.trace import Trace
from typedtensor.compiler.tracer import Uncompilable
from typedtensor.compiler.workspace import Workspace
from typedtensor.core.dispatch import STATE
from typedtensor.core.state import Wrapper

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_TRACES = 32
TRACES_BEFORE_WARNING = 10


class _Entry(NamedTuple):
    key: Outline
    trace: Trace
    compiled: Compiled | None  # Without it, the function itself is called.


class _Traces:
    """A function with its newest traces, which are filed by the outline of their arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._mentions, self._workspace, self._lock = Mentions(), Workspace(), forking.Lock()
        self._by_key: dict[Outline, tuple[_Entry, ...]] = {}
        self._newest_first: list[_Entry] = []
        self._count, self._has_warned = 0, False

    def _outline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Outline, Outliner]:
        given = Outliner(self._mentions)
        values = (*args, *kwargs.values()) if kwargs else args
        return (given.outline(values), tuple(kwargs), STATE.recording, settings.current, CHOSEN.precision), given

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if STATE.interpreter is not None:  # Inside another trace, which takes this function in.
            return self._function(*args, **kwargs)
        key, given = self._outline(args, kwargs)
        try:
            entries = self._by_key.get(key, ())
        except TypeError as error:
            raise TypeError(
                f"jit: arguments that are not tensors key the cache, so they must be hashable ({error}); "
                "pass an array as a tensor"
            ) from None
        for _, trace, compiled in entries:  # noqa: B007
            if (values := trace.admit(given)) is not None:
                break
        else:
            compiled, values = self._add(args, kwargs)
        return self._function(*args, **kwargs) if compiled is None else compiled.run(values, self._workspace)

    def _add(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Compiled | None, Outliner]:
        names = [*self._parameter_names(len(args)), *kwargs]
        named = list(zip(names, (*args, *kwargs.values()), strict=True))
        reach = Reach(self._function, named, self._mentions)
        key, given = self._outline(args, kwargs)  # Again, since the search may have brought attributes into view.
        cause = self._cause(key, given, names) if self._count == TRACES_BEFORE_WARNING - 1 else ""
        trace = Trace(reach, given)
        values, compiled = trace.values, None
        with contextlib.suppress(Uncompilable):
            graph = trace.run(self._function, args, kwargs)
            compiled = Compiled(self._name, trace, graph, values.tensors, jit)
        trace.close()
        self._file(_Entry(key, trace, compiled))
        if compiled is None or compiled.devices != {META}:  # On "meta" nothing is compiled, so a trace costs little.
            self._count += 1
            if cause:
                self._warn(f"has been traced {self._count} times, which is slow; this time because {cause}")
        if trace.unfollowed:
            self._warn(f"can reach {trace.unfollowed}, whose state no trace can follow, so it runs op by op")
        return compiled, values

    def _file(self, entry: _Entry) -> None:
        with self._lock:
            self._newest_first = [entry, *self._newest_first[: MOST_TRACES - 1]]
            by_key: dict[Outline, tuple[_Entry, ...]] = {}
            for each in self._newest_first:
                by_key[each.key] = (*by_key.get(each.key, ()), each)
            self._by_key = by_key

    def _parameter_names(self, count: int) -> list[str]:
        names = [f"args[{at}]" for at in range(count)]
        with contextlib.suppress(ValueError, TypeError):  # It has no signature that Python can read.
            parameters = inspect.signature(self._function).parameters.values()
            known = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
            names[: len(known)] = known
        return names

    def _cause(self, key: Outline, given: Outliner, names: list[str]) -> str:
        """How a call differs from the newest trace that is most like it."""
        old = self._by_key.get(key, self._newest_first)[0]
        if old.key == key:
            return old.trace.guards.objection(given) or "its arguments share memory or identity in another way"
        if old.key[1:] != key[1:] or len(old.key[0]) != len(key[0]):
            return "it was given other arguments, or called under other settings"
        pairs = zip(names, old.key[0][1:], key[0][1:], strict=True)
        return next(difference(name, before, now) for name, before, now in pairs if before != now)

    def _warn(self, complaint: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"jit: {self._name} {complaint}", RuntimeWarning, stacklevel=5)


class Jitted(Wrapper):
    """A compiled module, method or other object. It has that object's attributes, and a copy compiles its own copy."""

    __slots__ = ("_traces",)
    _traces: _Traces

    def __init__(self, wrapped: Callable[..., Any]) -> None:
        super().__init__(wrapped)
        object.__setattr__(self, "_traces", _Traces(wrapped))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traces.call(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        found, wrapped = super().__getattr__(name), self.__wrapped__
        if not isinstance(found, MethodType) or found.__self__ is not wrapped:
            return found
        if name == "evaluate" and found.__module__.startswith("typedtensor."):
            return MethodType(found.__func__, self)

        @functools.wraps(found)
        def chained(*args: Any, **kwargs: Any) -> Any:  # So that `tt.jit(model).eval()` is still compiled.
            result = found(*args, **kwargs)
            return self if result is wrapped else result

        return chained

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return jit, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def jit(function: _Function) -> _Function:
    """`function`, traced once for each kind of arguments and then replayed as fused kernels.

    It may close over modules and optimisers, and call `backward` and `step`. For all that an argument or a module
    leads to, a compiled call does what the plain call does. Captured tensors are read live and writes to them are
    replayed. Other Python state, such as a global, is fixed when tracing. A compiled module keeps its methods.

    >>> total = tt.zeros((2,))
    >>> add = tt.jit(lambda x: total.write(total + x * x))
    >>> add(tt.tensor([1.0, 2.0])); add(tt.tensor([3.0, 4.0]))
    >>> total.tolist()
    [10.0, 20.0]
    """
    if not callable(function):
        raise TypeError(f"jit: needs a function, got {type(function).__name__}")
    if isinstance(function, MethodType) or not (inspect.isroutine(function) or isinstance(function, type)):
        return cast(_Function, Jitted(function))
    call = _Traces(function).call

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs)

    return cast(_Function, jitted)
