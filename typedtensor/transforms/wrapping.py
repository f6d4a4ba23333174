"""What a transform gives: a function for a function, and for a module, something that still is that module."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from typedtensor.core.state.tree import Wrapper, tree_node_of
from typedtensor.pickling import restore

# It takes the function, a call's positional and keyword arguments, and the transform's own options.
Runner: TypeAlias = Callable[..., Any]


def require_function(op: str, f: object) -> None:
    if not callable(f):
        raise TypeError(f"{op}: needs a function, got {type(f).__name__}")


class Transformed(Wrapper):
    """A transformed module or other object. It has that object's attributes, and a copy transforms its own copy."""

    __slots__ = ("_op", "_options", "_runner")

    def __init__(self, wrapped: object, op: str, runner: Runner, options: tuple[Any, ...]) -> None:
        super().__init__(wrapped)
        for name, value in zip(Transformed.__slots__, (op, options, runner), strict=True):
            object.__setattr__(self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._runner(self.__wrapped__, args, kwargs, *self._options)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return restore, (self._op, self.__wrapped__, *self._options)

    def __repr__(self) -> str:
        return f"{self._op}({self.__wrapped__!r})"


def transformed(op: str, runner: Runner, f: Callable[..., Any], *options: Any) -> Callable[..., Any]:
    """What `tt.op(f, *options)` gives."""
    require_function(op, f)
    if tree_node_of(type(f)) is not None:
        return Transformed(f, op, runner, options)

    @functools.wraps(f, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return runner(f, args, kwargs, *options)

    return function
