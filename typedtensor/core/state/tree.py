"""How Python objects hold tensors: `flatten`, the one walk that modules, `tt.jit`, batches and transforms share.

A tree node is a container, or an object whose whole state is its attributes. It is read, changed and copied beneath any
methods that its class overrides, so none of the user's code runs.
"""

import dataclasses
import gc
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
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
    return isinstance(value, TensorBase) and getattr(getattr(value, "_identity", None), "role", None) is not None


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

    def made(self, contents: Callable[[], Contents], begun: Callable[[Any], object]) -> Any:
        """A new instance. `begun` is given it as early as can be, so that `contents` may lead back to it."""
        if WALKS.observer is not None:
            WALKS.observer.copied(self.kind)
        if self.is_mutable:
            begun(value := self.base.__new__(self.kind))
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


class Attribute(str):
    """A step of a path that is an attribute's name. Any other step is an item's key or position."""

    __slots__ = ()


Path: TypeAlias = tuple[Any, ...]
# A structure as nested tuples. Each starts with one of the marks below, or is a tree node's class, its keys, the names
# of its attributes, and then the key of each child.
Key: TypeAlias = tuple[Any, ...]
LEAF, SAME_LEAF, SAME_NODE, VALUE, OBJECT = "leaf", "same leaf", "same node", "value", "object"
EXACT: Final = frozenset({int, bool, str, bytes, type(None)})


def dotted(path: Path) -> str:
    """A path as a `state_dict` spells it: `layers.0.weight`."""
    return ".".join(str(step) for step in path if step != "__wrapped__")


def spelt(path: Path) -> str:
    """A path as Python spells it: `.layers[0].weight`."""
    return "".join(f".{x}" if type(x) is Attribute else f"[{x!r}]" for x in path).replace(".__wrapped__", "")


def lookup(value: Any, path: Path) -> Any:
    """What lies at `path` in `value`, or `MISSING`."""
    for step in path:
        if (node := tree_node_of(type(value))) is None:
            return MISSING
        value = (node.attributes if type(step) is Attribute else node.items)(value).get(step, MISSING)
    return value


class Structure:
    """All of a value but its leaves. It can be hashed and compared, and builds the value again around other leaves.

    Two are equal if their nodes have the same classes, keys and sharing, and their constants are equal. A constant
    that cannot be hashed is equal only to itself.
    """

    __slots__ = ("_constants", "key", "size")

    def __init__(self, key: Key, constants: list[Any], size: int) -> None:
        self.key, self._constants, self.size = key, constants, size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """A new value with `leaves` in it, as they are. No constructor runs."""
        if len(leaves) != self.size:
            raise ValueError(f"unflatten: the structure has {self.size} leaves, got {len(leaves)}")
        unused, constants, nodes = iter(leaves), iter(self._constants), list[Any]()

        def build(key: Key) -> Any:
            mark = key[0]
            if mark is LEAF:
                return next(unused)
            if mark is SAME_LEAF or mark is SAME_NODE:
                return (leaves if mark is SAME_LEAF else nodes)[key[1]]
            if mark is VALUE or mark is OBJECT:
                return next(constants)
            if mark is tuple:
                next(constants)
                return tuple([build(child) for child in key[3:]])
            node: Any = tree_node_of(mark)
            children, steps = map(build, key[3:]), (next(constants), key[2])
            return node.made(
                lambda: Contents(*(dict(zip(each, children, strict=False)) for each in steps)),
                nodes.append if node.is_mutable else id,
            )

        try:
            return build(self.key)
        finally:
            build = id  # type: ignore[assignment]  # Its cycle would keep the leaves alive.

    def paths(self) -> list[Path]:
        """The way to each leaf. A tied leaf has the first of its ways."""
        found, constants = [], iter(self._constants)

        def visit(key: Key, path: Path) -> None:
            if key[0] is LEAF:
                found.append(path)
            elif key[0] is VALUE or key[0] is OBJECT:
                next(constants)
            elif isinstance(key[0], type):
                for step, child in zip((*next(constants), *map(Attribute, key[2])), key[3:], strict=True):
                    visit(child, (*path, step))

        visit(self.key, ())
        return found


class Flat(NamedTuple):
    leaves: list[Any]
    structure: Structure

    @property
    def paths(self) -> list[Path]:
        return self.structure.paths()


def is_tensor(value: object) -> bool:
    return issubclass(type(value), TensorBase)


def always(_: object) -> bool:
    return True


def never(_: object) -> bool:
    return False


def _constant_key(value: Any) -> Key:
    kind = type(value)
    if kind in ATOMS:  # The type tells 1 from 1.0 and True, and the text tells 0.0 from -0.0 and lets NaN equal itself.
        return VALUE, kind, value if kind in EXACT else repr(value)
    if issubclass(kind, TensorBase | Expr) or kind.__hash__ is None or tree_node_of(kind):
        return OBJECT, id(value)
    return VALUE, kind, value


def flatten(
    value: Any,
    is_leaf: Callable[[Any], bool] = is_tensor,
    *,
    enters: Callable[[Any], bool] = always,
    ties: Callable[[Any], bool] = always,
) -> Flat:
    """The leaves of `value` in order, the path to each, and the structure that builds it again.

    What is neither a leaf nor a tree node is a constant, which the structure keeps as it is. So is a node that `enters`
    refuses, and a plain object with no leaf or module in it. A leaf or a node that is met again is listed once, and
    stays one in what is built, if `ties` holds for it; otherwise each place counts apart. Cycles are always kept.

    >>> w = tt.ones((2,))
    >>> flat = flatten({"a": [w, 3], "b": w})
    >>> flat.paths, flat.structure.unflatten(["new"])
    ([('a', 0)], {'a': ['new', 3], 'b': 'new'})
    """
    leaves: list[Any] = []
    constants: list[Any] = []
    nodes: list[Any] = []
    known: dict[int, Key] = {}
    parts = 0  # How many leaves, modules and ways back have been met.

    def visit(value: Any) -> Key:
        nonlocal parts
        if id(value) in known:
            parts += 1
            return known[id(value)]
        if is_leaf(value):
            if type(value) not in ATOMS and ties(value):
                known[id(value)] = SAME_LEAF, len(leaves)
            leaves.append(value)
            parts += 1
            return (LEAF,)
        node = tree_node_of(type(value))
        if node is not None and enters(value):
            before, first_node, first_constant = parts, len(nodes), len(constants)
            key = visit_node(value, node)
            if node.is_record or parts > before:
                return key
            for each in nodes[first_node:]:
                known.pop(id(each), None)
            del nodes[first_node:], constants[first_constant:]
        constants.append(value)
        return _constant_key(value)

    def visit_node(value: Any, node: TreeNode) -> Key:
        nonlocal parts
        parts += issubclass(node.kind, Stateful)
        if node.is_mutable:
            known[id(value)] = SAME_NODE, len(nodes)
            nodes.append(value)
        items, attributes = node.contents(value)
        constants.append(keys := tuple(items))
        if not EXACT.issuperset(map(type, keys)):
            keys = tuple((OBJECT, id(key)) if is_tensor(key) else key for key in keys)  # Its `==` gives no bool.
        key = node.kind, keys, tuple(attributes), *map(visit, items.values()), *map(visit, attributes.values())
        if node.is_mutable and not ties(value):
            del known[id(value)]
        return key

    try:
        return Flat(leaves, Structure(visit(value), constants, len(leaves)))
    finally:
        visit = id  # type: ignore[assignment]  # Its cycle would keep the value alive.
