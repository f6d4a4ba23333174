"""What must still be true of modules and optimisers for a trace to be replayed."""

from collections.abc import Callable
from functools import partial
from itertools import repeat
from operator import is_
from typing import Any

import numpy as np

from typedtensor.compiler.capture.outlines import ARRAYS, Outliner, difference
from typedtensor.compiler.capture.reach import Mentions, Reach, contents_of
from typedtensor.core.state.tree import ATOMS, MISSING, Stateful, is_owned, tree_node_of
from typedtensor.core.tensor import Tensor


def _is_fixed(value: Any, keeps_tensors: bool) -> bool:
    """Whether a value can change only by being replaced, and is not expected to be."""
    kind = type(value)
    if kind is Tensor:
        return keeps_tensors or is_owned(value)
    if issubclass(kind, tuple):
        return all(_is_fixed(item, keeps_tensors) for item in value)
    return issubclass(kind, Stateful) or not (tree_node_of(kind) or issubclass(kind, ARRAYS))


def _same(now: Any, before: Any) -> bool:
    kind = type(now)
    if now is before or kind is not type(before):
        return now is before
    if issubclass(kind, tuple):
        return len(now) == len(before) and all(map(_same, now, before))
    if issubclass(kind, np.number | np.bool_):
        return bool(now.tobytes() == before.tobytes())
    return kind in ATOMS and repr(now) == repr(before)


class _Stored:
    """An owner's own attributes, with none of its class's properties in the way."""

    __slots__ = ("__dict__", "__owner__")

    def __init__(self, owner: object) -> None:
        self.__dict__, self.__owner__ = vars(owner), owner


class Guards:
    """The attributes that a function can reach, as a trace found them.

    Most are fixed: a number, a layer, a parameter. They are compared by identity, which is quick. The rest are live:
    a list, a cache, a plain tensor. Those are outlined as arguments are, and their tensors join the call's.
    """

    def __init__(self, reach: Reach) -> None:
        self._paths = reach.paths
        self._instances: list[Any] = []
        self._attribute_names: list[list[str]] = []
        self._seen: set[tuple[int, str]] = set()
        self._owners: list[object] = []
        self._names: list[str] = []
        self._values: list[object] = []
        self._live: list[tuple[str, Callable[[], object]]] = []
        for owner in reach.owners.values():
            self.follow(owner, reach.mentions, is_late=False)
        for owner, names in reach.bindings.values():
            for name in names:
                if not _is_fixed(getattr(owner, name), keeps_tensors=False):
                    self._live.append((reach.paths.get(id(owner), "self"), partial(getattr, owner, name)))
        self._paths = {key: reach.paths[key] for key in reach.owners}

    def follow(self, owner: Any, mentions: Mentions, is_late: bool) -> None:
        """Guard an owner's attributes. One that is met only while tracing can add no tensors to the call."""
        path, attributes = self._path(owner), contents_of(owner, mentions).attributes
        if isinstance(owner, type):
            self._follow_inherited(owner, mentions)
        else:
            self._instances.append(owner)
            self._attribute_names.append(list(vars(owner)))
        for name, value in attributes.items():
            # A property of the same name may make a new value at each reading, as a narrow layer's `weight` does.
            is_hidden = isinstance(getattr(type(owner), name, None), property) and name in getattr(
                owner, "__dict__", ()
            )
            holder = _Stored(owner) if is_hidden and not isinstance(owner, type) else owner
            if is_late or _is_fixed(value, getattr(type(owner), "_keeps_tensors", False)):
                self.observe(holder, name, value)
            else:
                self._live.append((f"{path}.{name}", partial(getattr, holder, name, MISSING)))
        if isinstance(owner, list | dict) and not is_late:
            self._live.append((path, lambda: tuple(contents_of(owner, mentions).items.items())))

    def _follow_inherited(self, kind: type, mentions: Mentions) -> None:
        """A class may later be given its own value for what it now inherits."""
        for base in kind.__mro__[1:-1]:
            for name in contents_of(base, mentions).attributes:
                if _is_fixed(value := getattr(kind, name), keeps_tensors=False) and name not in vars(kind):
                    self.observe(kind, name, value)

    def _path(self, owner: object) -> str:
        owner = owner.__owner__ if isinstance(owner, _Stored) else owner
        return self._paths.get(id(owner), "a parameter" if type(owner) is Tensor else type(owner).__name__)

    def observe(self, owner: object, name: str, value: object) -> None:
        if (id(owner), name) not in self._seen:
            self._seen.add((id(owner), name))
            self._owners.append(owner)
            self._names.append(name)
            self._values.append(value)

    def _outline(self, outliner: Outliner) -> list[Any]:
        return [outliner.outline(read(), True) for _, read in self._live]

    def begin(self, outliner: Outliner) -> None:
        """Note the live attributes as they are before the trace. `outliner` gains their tensors and holders."""
        self._outlines, self._objects = self._outline(outliner), outliner.objects

    def admit(self, given: Outliner) -> Outliner | None:
        """A call's tensors and holders, with those of the live attributes added; or `None` if anything differs."""
        now = list(map(getattr, self._owners, self._names, repeat(MISSING)))
        if not all(map(is_, now, self._values)) and not all(map(_same, now, self._values)):
            return None
        if list(map(list, map(vars, self._instances))) != self._attribute_names:
            return None
        if not self._live:
            return given
        extended = given.copy()
        return extended if self._outline(extended) == self._outlines else None

    def objection(self, given: Outliner) -> str | None:
        """Why `admit` refuses."""
        for owner, name, before in zip(self._owners, self._names, self._values, strict=True):
            if not _same(now := getattr(owner, name, MISSING), before):
                if type(owner) is Tensor:
                    return "a parameter was frozen, unfrozen or moved"
                change = f"was {before!r}, and is now {now!r}" if {type(before), type(now)} <= ATOMS else "was replaced"
                return f"{self._path(owner)}.{name} {change}"
        for owner, names in zip(self._instances, self._attribute_names, strict=True):
            if changed := set(names).symmetric_difference(vars(owner)):
                return f"{self._path(owner)}.{min(changed)} was added or deleted"
        outlines = zip(self._live, self._outlines, self._outline(given.copy()), strict=True)
        return next((difference(path, old, new) for (path, _), old, new in outlines if old != new), None)
