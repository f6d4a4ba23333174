"""Pickles that name the public API and not the files behind it, so that those are free to move."""

import copyreg
import sys
from functools import cache, partial
from itertools import chain
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, SupportsIndex

from typedtensor.moved import STORED


def restore(name: str, *arguments: Any) -> Any:
    """What pickles call to make one of this library's objects. A class with no arguments gives a blank instance.

    >>> import pickle
    >>> b"typedtensor.nn.linear" in pickle.dumps(nn.Linear(2, 1))
    False
    >>> tt.restore("ShapeError", "no fit")
    ShapeError('no fit')
    """
    make = find(name)
    is_blank = isinstance(make, type) and not arguments
    return make.__new__(make) if is_blank else make(*arguments)


restore.__module__ = "typedtensor"


def find(name: str) -> Any:
    """What pickles know by `name`."""
    if not isinstance(name, str):
        raise TypeError(f"restore: needs a name, got {type(name).__name__}")
    if name in STORED:
        return resolve_name(f"typedtensor.{STORED[name]}")
    found = _public(name)
    if found is None:
        raise ValueError(f"restore: this typedtensor has no {name!r}; was the pickle written by a newer one?")
    return found


def _public(name: str) -> Any:
    found = sys.modules["typedtensor"]
    for step in name.split("."):
        if step.startswith("_") or step not in getattr(found, "__all__", dir(found)):
            return None
        found = getattr(found, step)
    return found


@cache
def _name_of(thing: Any) -> str | None:
    """What pickles know a class or a function by."""
    home = thing.__module__.removeprefix("typedtensor.")
    names = [name for name, place in STORED.items() if place == f"{home}:{thing.__qualname__}"]
    public = (prefix + thing.__name__ for prefix in ("", "Tensor.", f"{home.partition('.')[0]}."))
    return next(chain(names, (name for name in public if _public(name) is thing)), None)


def _is_ours(thing: Any) -> bool:
    return str(thing.__module__).startswith("typedtensor.") and "<" not in thing.__qualname__


class _PublicFunction(partial[Any]):
    """Stands for a function of this library, such as a model's activation, in the state of what holds it."""

    def __reduce__(self) -> Any:
        return restore, ("function", _name_of(self.func))


def _stored(value: Any) -> Any:
    return _PublicFunction(value) if type(value) is FunctionType and _is_ours(value) and _name_of(value) else value


class Restorable:
    """A class of this library whose instances pickle through `restore`. A user's subclass pickles as usual."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduced: Any = super().__reduce_ex__(max(2, int(protocol)))
        if isinstance(reduced, str):
            return reduced
        make, arguments, *rest = reduced
        if rest and type(rest[0]) is dict:
            rest[0] = {name: _stored(value) for name, value in rest[0].items()}
        if _is_ours(type(self)) and (name := _name_of(type(self))):  # type: ignore[arg-type]
            is_blank = make is vars(copyreg)["__newobj__"]
            make, arguments = restore, (name, *(arguments[1:] if is_blank else arguments))
        return make, arguments, *rest
