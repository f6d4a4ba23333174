"""`jit` itself: the cache of a function's traces."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple, TypeVar, overload

from typedtensor.compiler.backend.workspace import Workspace
from typedtensor.compiler.capture.outlines import Outline, Outliner, difference
from typedtensor.compiler.capture.reach import Mentions, Reach
from typedtensor.compiler.capture.trace import Trace
from typedtensor.compiler.capture.tracer import Uncompilable
from typedtensor.compiler.compiled import Compiled, Template
from typedtensor.compiler.dynamic.sizing import Sizing
from typedtensor.compiler.dynamic.symbols import Annotations, VaryingDims
from typedtensor.core.dispatch import STATE
from typedtensor.core.state.tree import Wrapper
from typedtensor.pickling import restore
from typedtensor.runtime import forking, settings
from typedtensor.runtime.precision import CHOSEN
from typedtensor.shapes import checks
from typedtensor.shapes.varying import Sizes

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_TRACES = 32
TRACES_BEFORE_WARNING = 10


class _Entry(NamedTuple):
    key: Outline
    trace: Trace
    compiled: Compiled | None  # Without it, the function itself is called.


class _General(NamedTuple):
    """A trace over varying sizes, from which an entry for other sizes can be made."""

    key: Outline
    trace: Trace
    template: Template
    sizes: Sizes


class _Traces:
    """A function with its newest traces, which are filed by the outline of their arguments."""

    def __init__(self, function: Callable[..., Any], dynamic: bool) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._mentions, self._workspace, self._lock = Mentions(), Workspace(), forking.Lock()
        self._annotations = Annotations(function) if dynamic else None
        self._by_key: dict[Outline, tuple[_Entry, ...]] = {}
        self._newest_first: list[_Entry] = []
        self._general: list[_General] = []
        self._count, self._has_warned = 0, False

    def _outline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Outline, Outliner]:
        given = Outliner(self._mentions)
        values = (*args, *kwargs.values()) if kwargs else args
        modes = STATE.recording, STATE.differentiating, settings.current, CHOSEN.precision
        return (given.outline(values), tuple(kwargs), modes), given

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
            compiled, values = self._resize(args, kwargs, key, given) or self._add(args, kwargs)
        return self._function(*args, **kwargs) if compiled is None else compiled.run(values, self._workspace)

    def _resize(self, args: Any, kwargs: Any, key: Outline, given: Outliner) -> tuple[Compiled, Outliner] | None:
        """Compile an earlier trace for this call's sizes, if one holds for them."""
        if self._annotations is None:
            return None
        varying = VaryingDims(self._annotations.varying(args, kwargs), given.tensors)
        general_key = varying.generalised(key)
        for general in self._general:
            values = general.trace.admit(given) if general.key == general_key else None
            if values is not None and (sizing := Sizing.of(general.sizes, varying.values)) is not None:
                compiled = Compiled(general.template, sizing, values.tensors)
                self._file(_Entry(key, general.trace, compiled))
                return compiled, values
        return None

    def _add(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Compiled | None, Outliner]:
        names = [*self._parameter_names(len(args)), *kwargs]
        named = list(zip(names, (*args, *kwargs.values()), strict=True))
        reach = Reach(self._function, named, self._mentions)
        key, given = self._outline(args, kwargs)  # Again, since the search may have brought attributes into view.
        cause = self._cause(key, given, names) if self._count == TRACES_BEFORE_WARNING - 1 else ""
        attempt = None
        if self._annotations is not None:
            varying = VaryingDims(self._annotations.varying(args, kwargs), given.tensors)
            # Whatever goes wrong with varying sizes either goes right with plain ones, or is said better with them.
            try:
                attempt = self._trace(args, kwargs, key, reach, given, varying) if varying.values else None
            except Exception as error:
                cause = cause and f"it cannot be traced over sizes that vary ({type(error).__name__}: {error})"
        if attempt is None or attempt[0].compiled is None:
            attempt = self._trace(args, kwargs, key, reach, given, VaryingDims({}, []))
        entry, values = attempt
        self._file(entry)
        if any(x.device != "meta" for x in values.tensors) or not values.tensors:  # On "meta" a trace costs little.
            self._count += 1
            if cause:
                self._warn(f"has been traced {self._count} times, which is slow; this time because {cause}")
        if entry.trace.unfollowed:
            self._warn(f"can reach {entry.trace.unfollowed}, whose state no trace can follow, so it runs op by op")
        return entry.compiled, values

    def _trace(
        self, args: Any, kwargs: Any, key: Outline, reach: Reach, given: Outliner, varying: VaryingDims
    ) -> tuple[_Entry, Outliner]:
        sizes = Sizes(varying.values)
        trace = Trace(reach, given, varying.layouts(sizes))
        values, template = trace.values, None
        try:
            with contextlib.suppress(Uncompilable):
                template = Template(self._name, trace, trace.run(self._function, args, kwargs), jit)
        finally:
            sizes.is_open = False
        trace.close()
        if template is None:
            return _Entry(key, trace, None), values
        compiled = Compiled(template, Sizing(sizes, [term.value for term in sizes.terms]), values.tensors)
        if varying.values:
            self._general = [_General(varying.generalised(key), trace, template, sizes), *self._general][:MOST_TRACES]
        return _Entry(key, trace, compiled), values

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
        if self._annotations is not None and self._general and self._general[0].trace is old.trace:
            return old.trace.guards.objection(given) or "its code needs the value of a size, or its arguments differ"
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

    __slots__ = ("_is_dynamic", "_traces")
    _is_dynamic: bool
    _traces: _Traces
    _caches = ("_traces",)

    def __init__(self, wrapped: Callable[..., Any], dynamic: bool) -> None:
        super().__init__(wrapped)
        object.__setattr__(self, "_is_dynamic", dynamic)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traces.call(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_traces":
            object.__setattr__(self, name, _Traces(self.__wrapped__, self._is_dynamic))
            return self._traces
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
        return restore, ("jit", self.__wrapped__, self._is_dynamic)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


@overload
def jit(function: _Function, dynamic: bool = False) -> _Function: ...
@overload
def jit(*, dynamic: bool) -> Callable[[_Function], _Function]: ...
def jit(function: Any = ..., dynamic: bool = False) -> Any:
    """`function`, traced once for each kind of arguments and then replayed as fused kernels.

    It may close over modules and optimisers, and call `backward` and `step`. For all that an argument or a module
    leads to, a compiled call does what the plain call does. Captured tensors are read live and writes to them are
    replayed. Other Python state, such as a global, is fixed when tracing. A compiled module keeps its methods.

    >>> total = tt.zeros((2,))
    >>> add = tt.jit(lambda x: total.write(total + x * x))
    >>> add(tt.tensor([1.0, 2.0])); add(tt.tensor([3.0, 4.0]))
    >>> total.tolist()
    [10.0, 20.0]

    With `dynamic`, one trace serves all sizes of the dims that are type variables or axes in its annotations.

    >>> from typing import TypeVar
    >>> N = TypeVar("N", bound=Dim)
    >>> @tt.jit(dynamic=True)
    ... def centred(x: Tensor[Rank1[N], f32]) -> Tensor[Rank1[N], f32]:
    ...     return x - x.mean()
    >>> [centred(tt.arange(count, f32)).tolist() for count in (2, 3)]
    [[-0.5, 0.5], [-1.0, 0.0, 1.0]]
    """
    dynamic = checks.flag("jit", "dynamic", dynamic)
    if function is ...:
        return functools.partial(jit, dynamic=dynamic)
    if not callable(function):
        raise TypeError(f"jit: needs a function, got {type(function).__name__}")
    if isinstance(function, MethodType) or not (inspect.isroutine(function) or isinstance(function, type)):
        return Jitted(function, dynamic)
    call = _Traces(function, dynamic).call

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs)

    return jitted
