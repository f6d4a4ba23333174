"""Tree nodes: the ways in which one Python object holds others.

A tree node is a container, or an object whose whole state is its attributes. It is read, changed and copied beneath any
methods that its class overrides, so none of the user's code runs.
"""

import dataclasses
import gc
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import Enum
from functools import lru_cache, wraps
from types import BuiltinFunctionType, MappingProxyType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, ClassVar, Final, NamedTuple, Protocol, TypeAlias

from typedtensor.core.autograd.tape import Leaf, Record
from typedtensor.core.base import TensorBase
from typedtensor.expr.nodes import Expr
from typedtensor.primitives.base import Primitive
from typedtensor.runtime.devices import Device
from typedtensor.shapes.varying import Varying

MISSING: Final = object()  # In place of an attribute that is not there.
_attribute = object.__getattribute__
ATOMS: Final = frozenset({int, float, bool, complex, str, bytes, type(None)})


class Stateful:
    """A module or an optimiser. A compiled function keeps the addresses of its parameters."""

    # Whether its tensors are only ever written in place, so that a trace may keep their addresses.
    _keeps_tensors: ClassVar[bool] = False

    def _named_tensors(self) -> Iterator[tuple[str, Any]]:
        """The tensors that it counts as its own, with those that only its functions lead to."""
        return iter(())


# Gives a block in which a model's modules, which it lists, are in `eval` mode.
Switch: TypeAlias = Callable[[], AbstractContextManager[list[Any]]]


class Wrapper:
    """Stands in for another object, whose attributes it shows as its own. To the walk it holds that object."""

    __slots__ = ("__weakref__", "__wrapped__")
    __wrapped__: Any
    _caches: ClassVar[tuple[str, ...]] = ()  # Slots that the walk passes over, and that a copy starts without.

    def __init__(self, wrapped: object) -> None:
        object.__setattr__(self, "__wrapped__", wrapped)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__qualname__", "__dict__"):
            raise AttributeError(name)  # Such as `__deepcopy__`, which would drop the wrapper.
        found, wrapped = getattr(self.__wrapped__, name), self.__wrapped__
        if not isinstance(found, MethodType) or found.__self__ is not wrapped:
            return found
        if name == "evaluate" and found.__module__.startswith("typedtensor."):
            return MethodType(found.__func__, self)

        @wraps(found)
        def chained(*args: Any, **kwargs: Any) -> Any:  # So that `tt.jit(model).eval()` is still compiled.
            result = found(*args, **kwargs)
            return self if result is wrapped else result

        return chained

    def _call_switched(self: Any, switch: Switch, args: Any, kwargs: Any) -> Any:
        with switch():
            return self(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        yield from self.__wrapped__

    def __getitem__(self, key: object) -> Any:
        return self.__wrapped__[key]

    def __str__(self) -> str:
        return str(self.__wrapped__)


def is_owned(value: object) -> bool:
    """Whether `value` is a parameter or a buffer: a tensor that is written, and never replaced."""
    return isinstance(value, TensorBase) and getattr(value._identity, "role", None) is not None


class WalkObserver(Protocol):
    """The walk passes beneath `__getattribute__`, so `tt.jit` hears of it in this way."""

    def walked(self, value: object) -> None:
        """An object's attributes are about to be listed."""

    def copied(self, kind: type) -> None:
        """An instance is about to be made, perhaps from the attributes of another."""


class _Walks(threading.local):
    observer: WalkObserver | None = None


WALKS = _Walks()


class Contents(NamedTuple):
    items: dict[Any, Any]  # By key or position. A set's members are its keys.
    attributes: dict[str, Any]

    def values(self) -> list[Any]:
        return [*self.items.values(), *self.attributes.values()]

    def mapped(self, function: Callable[[Any], Any]) -> "Contents":
        return Contents(*({key: function(value) for key, value in part.items()} for part in self))


class TreeNode:
    """The way into the instances of `kind`, which is built on `base`."""

    def __init__(self, kind: Any, base: Any) -> None:
        self.kind, self.base = kind, base
        self.is_mutable = base not in (tuple, MappingProxyType)
        # Whether an instance is known by what it holds, and not by which object it is.
        self.is_record = base is not object or dataclasses.is_dataclass(kind)
        self._has_dict = bool(kind.__dictoffset__)
        self.slots = {
            name: slot
            for owner in reversed(kind.__mro__)
            for name, slot in vars(owner).items()
            if isinstance(slot, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
        }
        if issubclass(kind, Wrapper):
            self.slots = {name: slot for name, slot in self.slots.items() if name not in kind._caches}
        self.has_attributes = self._has_dict or bool(self.slots)

    def items(self, value: Any) -> dict[Any, Any]:
        base = self.base
        if base in (tuple, list, deque):
            return dict(enumerate(base.__iter__(value)))
        if base is set:
            return dict.fromkeys(set.__iter__(value))
        return {} if base in (object, SimpleNamespace) else dict(base.items(value))

    def attributes(self, value: Any) -> dict[str, Any]:
        if not self.has_attributes:
            return {"maxlen": value.maxlen} if self.base is deque else {}
        if WALKS.observer is not None:
            WALKS.observer.walked(value)
        own = _attribute(value, "__dict__") if self._has_dict else {}
        found = {"__dict__": value} if own is value else dict(own)  # A dict may be its own attributes.
        for name, slot in self.slots.items():
            try:
                found[name] = slot.__get__(value)
            except AttributeError:
                continue
        if self.base is deque:
            found["maxlen"] = value.maxlen
        return found

    def contents(self, value: Any) -> Contents:
        return Contents(self.items(value), self.attributes(value))

    def set_items(self, value: Any, items: dict[Any, Any]) -> None:
        base = self.base
        if base in (object, SimpleNamespace):
            return
        base.clear(value)
        if base in (list, deque):
            base.extend(value, items.values())
        elif base is set:
            set.update(value, items)
        else:
            for key, item in items.items():
                base.__setitem__(value, key, item)

    def set_attribute(self, value: Any, name: str, attribute: object) -> None:
        """`MISSING` deletes it."""
        if name in self.slots:
            slot = self.slots[name]
            slot.__delete__(value) if attribute is MISSING else slot.__set__(value, attribute)
        elif name == "__dict__":
            object.__setattr__(value, name, attribute)
        elif name == "maxlen" and self.base is deque:
            deque.__init__(value, list(value), attribute)  # type: ignore[call-overload]
        elif attribute is MISSING:
            del _attribute(value, "__dict__")[name]
        else:
            _attribute(value, "__dict__")[name] = attribute

    def blank(self) -> Any:
        return self.base.__new__(self.kind)

    def made(self, contents: Callable[[], Contents], begun: Callable[[Any], object], blank: Any = None) -> Any:
        """A new instance, or `blank` filled. `begun` is given it early, so that `contents` may lead back to it."""
        if WALKS.observer is not None:
            WALKS.observer.copied(self.kind)
        if self.is_mutable:
            begun(value := self.blank() if blank is None else blank)
            items, attributes = contents()
            self.set_items(value, items)
        else:
            items, attributes = contents()
            value = tuple.__new__(self.kind, items.values()) if self.base is tuple else MappingProxyType(items)
            begun(value)
        for name, attribute in attributes.items():
            self.set_attribute(value, name, attribute)
        return value


_BASES = (OrderedDict, dict, list, deque, set, tuple, MappingProxyType, SimpleNamespace, object)
_LEAVES = (TensorBase, Leaf, Record, Device, Primitive, Expr, Enum, Varying)
# The standard library's other classes, such as loggers and queues, keep state that attributes do not show.
_PLAIN_MODULES = ("collections", "types", "argparse")


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _tree_node_of(kind: type) -> TreeNode | None:
    """How instances of `kind` hold other values, or `None` if they are leaves."""
    base = next(base for base in _BASES if issubclass(kind, base))
    allocator = next(owner for owner in kind.__mro__ if isinstance(vars(owner).get("__new__"), BuiltinFunctionType))
    if allocator not in _BASES or issubclass(kind, _LEAVES):
        return None
    if base is object:
        has_attributes = kind.__dictoffset__ or hasattr(kind, "__slots__")
        if not has_attributes or (is_standard(kind.__module__) and kind.__module__ not in _PLAIN_MODULES):
            return None
    return TreeNode(kind, base)


tree_node_of: Callable[[type], TreeNode | None] = lru_cache(maxsize=4096)(_tree_node_of)


_CONTAINERS = frozenset({tuple, list, dict, set, OrderedDict})


def is_table(value: Any) -> bool:
    """Whether it is a long container with only numbers and text in it, as a vocabulary is, found with no Python loop.

    A walk that looks for tensors or layers may pass over it.
    """
    if type(value) not in _CONTAINERS or len(value) < 32:
        return False
    level = [value]
    for _ in range(2):  # Its items, and theirs. Deeper ones could be shared so often that a walk is quicker.
        level = gc.get_referents(*level)
        kinds = set(map(type, level))
        if kinds <= ATOMS or not kinds <= ATOMS | _CONTAINERS:
            break
    return kinds <= ATOMS
