"""`jit` itself: the cache of a function's traces."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from typedtensor.backends import settings
from typedtensor.compiler.compiled import Compiled
from typedtensor.compiler.trees import Outline, flatten
from typedtensor.compiler.workspace import Workspace
from typedtensor.core.dispatch import STATE

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_TRACES = 32


class _Traces:
    """The most recently made traces, by their arguments' outline."""

    def __init__(self) -> None:
        self.by_key: dict[Outline, tuple[Compiled, ...]] = {}
        self._order: list[tuple[Outline, Compiled]] = []
        self._lock = threading.Lock()

    def add(self, key: Outline, compiled: Compiled) -> None:
        with self._lock:
            self._order = [(key, compiled), *self._order[: MOST_TRACES - 1]]
            by_key: dict[Outline, tuple[Compiled, ...]] = {}
            for key, compiled in self._order:
                by_key[key] = (*by_key.get(key, ()), compiled)
            self.by_key = by_key


def jit(function: _Function) -> _Function:
    """`function`, traced once for each kind of arguments and then replayed as fused kernels.

    It may close over modules and optimisers, and call `backward` and `step`. Captured tensors are read live
    and writes to them are replayed. Other Python state is fixed when tracing.

    >>> total = tt.zeros((2,))
    >>> add = tt.jit(lambda x: total.write(total + x * x))
    >>> add(tt.tensor([1.0, 2.0])); add(tt.tensor([3.0, 4.0]))
    >>> total.tolist()
    [10.0, 20.0]
    """
    if not callable(function):
        raise TypeError(f"jit: needs a function, got {type(function).__name__}")
    traces, workspace = _Traces(), Workspace()

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if STATE.interpreter is not None:  # Inside another trace, which takes this function in.
            return function(*args, **kwargs)
        tensors: list[Any] = []
        key = flatten(args, tensors), (kwargs and flatten(kwargs, tensors)) or None, STATE.recording, settings.current
        try:
            candidates = traces.by_key.get(key, ())
        except TypeError as error:
            raise TypeError(
                f"jit: arguments that are not tensors key the cache, so they must be hashable ({error}); "
                "pass an array as a tensor"
            ) from None
        for compiled in candidates:
            if compiled.fits(tensors):
                break
        else:
            compiled = Compiled(function, flatten((args, kwargs), []), tensors, jit)
            traces.add(key, compiled)
        return function(*args, **kwargs) if compiled.runs_eagerly else compiled.run(tensors, workspace)

    return cast(_Function, jitted)
