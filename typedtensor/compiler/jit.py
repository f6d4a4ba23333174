"""`jit` itself: the cache of a function's traces."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection
from types import MethodType
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

from typedtensor import forking
from typedtensor.checking.annotations import signature_of
from typedtensor.compiler.backend.workspace import Workspace
from typedtensor.compiler.capture.cache_keys import CacheKey, Values, cache_key, difference
from typedtensor.compiler.capture.trace import Trace
from typedtensor.compiler.capture.tracer import Uncompilable
from typedtensor.compiler.compiled import Compiled, Template
from typedtensor.compiler.dynamic.sizing import Sizing
from typedtensor.compiler.dynamic.symbols import Annotations, VaryingDims
from typedtensor.core.autograd.modes import RECORDING
from typedtensor.core.dispatch import STATE
from typedtensor.core.state.functions import CAPTURERS, Capturer
from typedtensor.core.state.nodes import Switch
from typedtensor.core.state.tree import MISSING, Wrapper
from typedtensor.pickling import restore
from typedtensor.runtime import settings
from typedtensor.runtime.precision import CHOSEN
from typedtensor.shapes import checks
from typedtensor.shapes.varying import Sizes

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_TRACES = 32
TRACES_BEFORE_WARNING = 10


# The cache key of a call's arguments, the names of its keywords, and the settings that it runs under.
_Key: TypeAlias = tuple[CacheKey, *tuple[Any, ...]]


class _Entry(NamedTuple):
    key: _Key
    trace: Trace
    compiled: Compiled | None  # Without it, the function itself is called.


class _General(NamedTuple):
    """A trace over varying sizes, from which an entry for other sizes can be made."""

    key: _Key
    trace: Trace
    template: Template
    sizes: Sizes


class _Traces:
    """A function with its newest traces, which are filed by their cache keys."""

    def __init__(self, function: Callable[..., Any], dynamic: bool, on_trace: Callable[[int], None] = id) -> None:  # type: ignore[assignment]
        self._function, self._is_dynamic, self._on_trace = function, dynamic, on_trace
        self._name = getattr(function, "__name__", type(function).__name__)
        self._workspace, self._lock = Workspace(), forking.Lock()
        self._annotations = Annotations(function) if dynamic else None
        self._by_key: dict[_Key, tuple[_Entry, ...]] = {}
        self._newest_first: list[_Entry] = []
        self._general: list[_General] = []
        self._rebound: set[str] = set()  # The paths at which a trace has found another value than an earlier one.
        self._passed_over: set[tuple[_Key, str]] = set()
        self.count, self._costly, self._has_warned = 0, 0, False

    def call(self, args: Any, kwargs: dict[str, Any], switched: Collection[object] = (), may_run: bool = True) -> Any:
        """The `switched` modules are in `eval` mode for this call, and will count as in it for each later one.

        Unless the function's own code `may_run`, a call that no compiled trace holds for gives `MISSING`.
        """
        if STATE.interpreter is not None:  # Inside another trace, which takes this function in.
            return self._function(*args, **kwargs) if may_run else MISSING
        arguments, given = cache_key((*args, *kwargs.values()) if kwargs else args, self._is_dynamic)
        key = arguments, tuple(kwargs), RECORDING.get(), STATE.differentiating, settings.current, CHOSEN.precision
        for _, trace, compiled in self._by_key.get(key, ()):
            if (values := trace.admit(given)) is not None:
                if not may_run and (compiled is None or trace.needs_modes):
                    return MISSING
                if compiled is None:
                    return self._function(*args, **kwargs)
                if not trace.changed:
                    return compiled.run(values, self._workspace)
                with self._lock:
                    return compiled.run(values, self._workspace)
        if not may_run:
            return MISSING
        # A trace changes the user's objects and then undoes that, so no other call may change them meanwhile.
        with self._lock:
            found = self._admit(key, given) or self._resize(args, kwargs, key, given)
            compiled, values = found or self._add(args, kwargs, key, given, switched)
            if compiled is not None:
                return compiled.run(values, self._workspace)
        return self._function(*args, **kwargs)

    def _admit(self, key: _Key, given: Values) -> tuple[Compiled | None, Values] | None:
        """An entry that another thread has filed while this one waited."""
        found = ((each.compiled, each.trace.admit(given)) for each in self._by_key.get(key, ()))
        return next(((compiled, values) for compiled, values in found if values is not None), None)

    def _resize(self, args: Any, kwargs: Any, key: _Key, given: Values) -> tuple[Compiled, Values] | None:
        """Compile an earlier trace for this call's sizes, if one holds for them."""
        if self._annotations is None:
            return None
        varying = VaryingDims(self._annotations.varying(args, kwargs), given.tensors)
        general_key = varying.generalised(key[0]), *key[1:]
        for general in self._general:
            values = general.trace.admit(given) if general.key == general_key else None
            if values is not None and (sizing := Sizing.of(general.sizes, varying.values)) is not None:
                compiled = Compiled(general.template, sizing, values.tensors)
                self._file(_Entry(key, general.trace, compiled))
                return compiled, values
        return None

    def _add(
        self, args: Any, kwargs: dict[str, Any], key: _Key, given: Values, switched: Collection[object]
    ) -> tuple[Compiled | None, Values]:
        named = dict(zip(self._parameter_names(len(args)), args, strict=True))
        named |= {f"**{name}" if name in named else name: value for name, value in kwargs.items()}
        cause = self._cause(key, given, list(named)) if self._newest_first else ""
        if self._costly >= TRACES_BEFORE_WARNING and key in self._by_key and (key, cause) not in self._passed_over:
            # State keeps changing, as an annealed number does. A value is worth a trace once it comes a second time.
            self._passed_over = {(key, cause), *list(self._passed_over)[:MOST_TRACES]}
            return None, given
        attempt = None
        if self._annotations is not None:
            varying = VaryingDims(self._annotations.varying(args, kwargs), given.tensors)
            # Whatever goes wrong with varying sizes either goes right with plain ones, or is said better with them.
            try:
                attempt = self._trace(named, key, given, varying, switched) if varying.values else None
            except Exception as error:
                cause = f"it cannot be traced over sizes that vary ({type(error).__name__}: {error})"
        if attempt is None or attempt[0].compiled is None:
            attempt = self._trace(named, key, given, VaryingDims({}, []), switched)
        entry, values = attempt
        if entry.trace.is_lasting:
            self._file(entry)
        self.count += 1
        self._on_trace(self.count)
        if entry.trace.unfollowed:
            self._warn(f"uses {entry.trace.unfollowed}, which no trace can follow, so it runs op by op")
        if any(x.device != "meta" for x in values.tensors) or not values.tensors:  # On "meta" a trace costs little.
            self._costly += 1
            if self._costly == TRACES_BEFORE_WARNING:
                self._warn(f"has been traced {self._costly} times, which is slow; this time because {cause}")
        return entry.compiled, values

    def _trace(
        self, named: dict[str, Any], key: _Key, given: Values, varying: VaryingDims, switched: Collection[object]
    ) -> tuple[_Entry, Values]:
        sizes = Sizes(varying.values)
        trace, template = Trace(given, varying.layouts(sizes), self._rebound, switched), None
        try:
            with contextlib.suppress(Uncompilable):
                template = Template(self._name, trace, trace.run(self._function, named, key[1], self._is_dynamic), jit)
        finally:
            sizes.is_open = False
        values = given if template is None else trace.values
        trace.close()
        if template is None:
            return _Entry(key, trace, None), values
        compiled = Compiled(template, Sizing(sizes, [term.value for term in sizes.terms]), values.tensors)
        if varying.values:
            general = _General((varying.generalised(key[0]), *key[1:]), trace, template, sizes)
            self._general = [general, *self._general][:MOST_TRACES]
        return _Entry(key, trace, compiled), values

    def _file(self, entry: _Entry) -> None:
        self._newest_first = [entry, *self._newest_first[: MOST_TRACES - 1]]
        by_key: dict[_Key, tuple[_Entry, ...]] = {}
        for each in self._newest_first:
            by_key[each.key] = (*by_key.get(each.key, ()), each)
        self._by_key = by_key

    def _parameter_names(self, count: int) -> list[str]:
        names = [f"args[{at}]" for at in range(count)]
        with contextlib.suppress(ValueError, TypeError):  # It has no signature that Python can read.
            parameters = signature_of(self._function).parameters.values()
            known = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
            names[: len(known)] = known
        return names

    def _cause(self, key: _Key, given: Values, names: list[str]) -> str:
        """How a call differs from the newest trace that is most like it."""
        old = self._by_key.get(key, self._newest_first)[0]
        if old.key[1:] != key[1:]:
            return "it was given other arguments, or called under other settings"
        is_general = bool(self._general) and self._general[0].trace is old.trace
        if old.key != key and not (is_general and (len(old.key[0]), old.key[0][0]) == (len(key[0]), key[0][0])):
            return difference(old.key[0], key[0], names)
        if (objection := old.trace.guards.objection(given)) is not None:
            self._rebound.add(objection[0])
            return objection[1]
        if old.key != key:
            return "its code needs the value of a size, or its arguments differ"
        return "its arguments share memory or identity in another way"

    def _warn(self, complaint: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"jit: {self._name} {complaint}", RuntimeWarning, stacklevel=5)


# Traces keep the addresses of what the function captured, so one that is made around other layers starts with none.
CAPTURERS[_Traces] = Capturer(
    lambda old: (old._function, old._on_trace), lambda old, f, on_trace: _Traces(f, old._is_dynamic, on_trace)
)


class Jitted(Wrapper):
    """A compiled module, method or other object. It has that object's attributes, and a copy compiles its own copy."""

    __slots__ = ("_evaluations", "_is_dynamic", "_traces")
    _is_dynamic: bool
    _traces: _Traces
    _evaluations: _Traces  # Those that were made in `eval` mode, and are replayed in any.
    _caches = ("_traces", "_evaluations")

    def __init__(self, wrapped: Callable[..., Any], dynamic: bool) -> None:
        super().__init__(wrapped)
        object.__setattr__(self, "_is_dynamic", dynamic)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traces.call(args, kwargs)

    def _call_switched(self, switch: Switch, args: Any, kwargs: Any) -> Any:
        if (result := self._evaluations.call(args, kwargs, may_run=False)) is not MISSING:
            return result
        with switch() as modules:
            return self._evaluations.call(args, kwargs, modules)

    def __getattr__(self, name: str) -> Any:
        if name in self._caches:
            object.__setattr__(self, name, traces := _Traces(self.__wrapped__, self._is_dynamic))
            return traces
        if name == "traces" and not hasattr(self.__wrapped__, name):
            return self._traces.count + self._evaluations.count
        return super().__getattr__(name)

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

    It may close over modules and optimisers, and call `backward` and `step`. Whatever it reads of its arguments, its
    globals and its closure is checked at each call, and whatever it changes is changed again. A compiled module keeps
    its methods. The result's `traces` counts the traces so far.

    >>> total = tt.zeros((2,))
    >>> add = tt.jit(lambda x: total.write(total + x * x))
    >>> add(tt.tensor([1.0, 2.0])); add(tt.tensor([3.0, 4.0]))
    >>> total.tolist(), add.traces
    ([10.0, 20.0], 1)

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

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        return call(args, kwargs)

    count = functools.partial(vars(jitted).__setitem__, "traces")
    count(0)
    call = _Traces(function, dynamic, count).call
    return jitted
