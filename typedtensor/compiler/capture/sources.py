"""Where each value that a trace met came from, so that a later call can fetch its own from the same place."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import CellType
from typing import Any, NamedTuple

from typedtensor.compiler.capture.bytecode import Action
from typedtensor.core.state.tree import MISSING, Stateful, is_owned, tree_node_of


class Source:
    """A value, and what a later call's must have in common with it.

    It is an argument at `position`, or `read(parent's value, key)`, or with neither a root, which is always itself.
    """

    def __init__(self, value: Any, path: str, parent: Source | None = None, read: Any = None, key: Any = None) -> None:
        self.value, self.kind, self.path = value, type(value), path
        self.parent, self.read, self.key = parent, read, key
        self.position: int | None = None
        self.is_guarded = False  # Then a later value has the same type, at least.
        self.is_constant = False
        self.same_as: Source | None = None  # An earlier source, which gave this very object.
        self.tests: list[Callable[[Any], bool]] = []
        self.is_passed: bool = parent is not None and parent.is_passed and not parent.is_constant
        # The innermost module or optimiser around it that is a constant.
        self.owner: type[Stateful] | None = None if parent is None else parent.owner
        self.children: dict[tuple[object, object], Source] = {}
        self.before: dict[Any, Any] | None = None  # A container's items, if the code may have changed any of them.
        self.is_whole = False  # Whether the code may have read every item.
        self.is_open = False  # Whether it may have set a dict's items under keys that it does not name.
        self.is_walked = False


def keeps(owner: type[Stateful] | None, tensor: object) -> bool:
    """Whether a tensor inside `owner` is only ever written in place, so that a trace may keep its address."""
    return owner is not None and (owner._keeps_tensors or is_owned(tensor))


class Scope(NamedTuple):
    """How to reach what is kept under a name. `get` and `has` are written in C, since guards call them."""

    get: Callable[[Any, Any], Any]
    has: Callable[[Any, Any], bool]
    set: Callable[[Any, Any, Any], None]
    delete: Callable[[Any, Any], None]

    def fetch(self, target: Any, key: Any) -> Any:
        return self.get(target, key) if self.has(target, key) else MISSING

    def store(self, target: Any, key: Any, value: Any) -> None:
        if value is not MISSING:
            self.set(target, key, value)
        elif self.has(target, key):
            self.delete(target, key)

    def increment(self, target: Any, key: Any, step: int) -> None:
        self.set(target, key, self.get(target, key) + step)


def _is_filled(cell: CellType, name: str) -> bool:
    return cell != CellType()


SLOT = Scope(getattr, hasattr, object.__setattr__, object.__delattr__)
CELL = Scope(getattr, _is_filled, setattr, delattr)


def items_scope(kind: type) -> Scope:
    """For a dict of any class: an instance's attributes, a module's globals, or the user's own."""
    base: Any = getattr(tree_node_of(kind), "base", dict)
    # Reading a subclass's item must not make it. The guard then takes a missing one for `None`.
    return Scope(operator.getitem if kind is dict else dict.get, dict.__contains__, base.__setitem__, base.__delitem__)


def class_scope(kind: type) -> Scope:
    """For `vars(kind)`, which cannot be written."""
    return Scope(
        operator.getitem,
        operator.contains,
        lambda _, name, value: type.__setattr__(kind, name, value),
        lambda _, name: type.__delattr__(kind, name),
    )


class Place(Source):
    """A variable, an attribute or a dict's item. `value` is what it held before the trace."""

    parent: Source

    def __init__(self, parent: Source, scope: Scope, key: Any, path: str, value: Any) -> None:
        super().__init__(value, path, parent, scope.get, key)
        self.scope = scope
        self.actions: set[Action] = set()

    def now(self) -> Any:
        return self.scope.fetch(self.parent.value, self.key)
