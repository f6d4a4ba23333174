"""The Python state that a trace reaches, noted just before the code can use it.

Only what the code is seen to read is guarded, so a trainer's counter or its list of losses may change freely.
"""

import gc
import operator
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NoReturn

import numpy as np

from typedtensor.compiler.capture.bytecode import ANY_KEY, WHOLE, Action, Use
from typedtensor.compiler.capture.guards import same_keys
from typedtensor.compiler.capture.origins import (
    ARRAYS,
    LARGEST_ARRAY,
    Origin,
    is_immutable,
    is_users,
    origin_of,
    reads_the_world,
)
from typedtensor.compiler.capture.sources import CELL, SLOT, Place, Scope, Source, items_scope, keeps
from typedtensor.compiler.capture.tracer import Traced, Uncompilable
from typedtensor.core.state.functions import Rebinding
from typedtensor.core.state.tree import (
    ATOMS,
    MISSING,
    Attribute,
    Stateful,
    TreeNode,
    Wrapper,
    flatten,
    is_table,
    is_tensor,
    never,
    spelt,
    tree_node_of,
)
from typedtensor.core.tensor import Tensor

# A function that reads more values than this, such as every row of a data set, runs op by op.
MOST_SOURCES = 100_000

WALK = Use((), Action.WALK)
_VIEWS = (MappingProxyType, frozenset, *map(type, ({}.keys(), {}.values(), {}.items())))
_CAPTURED = {MethodType: ("__func__", "__self__"), partial: ("func", "args", "keywords", "__dict__")}
_REFLECTORS = (getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller)


class Unfollowable(Uncompilable):
    """The function uses state that no guard can follow. The argument says which."""


def _holds_tensors(value: object) -> bool:
    found = flatten(value, lambda x: is_tensor(x) or isinstance(x, Stateful), enters=lambda x: not is_table(x))
    return bool(found.leaves)


def _origin(function: FunctionType) -> Origin:
    return origin_of(function.__globals__.get("__name__"), function.__code__.co_filename)


def _is_rebuilt(value: Any) -> bool:
    """Whether it is a function that a transform makes again with the tree that holds it."""
    if (kind := type(value)) not in (FunctionType, MethodType, partial, weakref.ref):
        return False
    if kind is FunctionType and (_origin(value) not in (Origin.USER, Origin.LIBRARY) or "traces" in vars(value)):
        return False  # It holds more than the model: another package's state, or a compiled function's traces.
    return bool(Rebinding([value], lambda x: is_tensor(x) or issubclass(type(x), Stateful)).replaced)


def _cell_at(function: Any, at: int) -> Any:
    return function.__closure__[at]


def _bytes_of(value: Any) -> tuple[object, ...]:
    contents = np.asarray(value)
    return contents.shape, contents.dtype, contents.tobytes()


class Reach:
    """The sources of one trace. This half knows data: containers, tensors and arrays. `Scopes` knows what has names."""

    def __init__(self, take: Callable[[Any], None], rebound: Collection[str]) -> None:
        """`take` makes a tensor an argument of the graph. The modules at the `rebound` paths are known to change."""
        self._take, self._rebound = take, rebound
        self.sources: list[Source] = []  # Each after its parent.
        self.first: dict[int, Source] = {}  # By an object's id, the first source that gave it.
        self.arrays: list[tuple[Source, Any]] = []  # Each with a copy.
        self.caches: list[tuple[Any, int]] = []  # Each `functools.cache`, with its count of misses.
        self.unfollowed: str | None = None
        self.copied_arguments: set[int] = set()  # The ids of containers for which the function got copies.
        self._entered: set[int] = set()
        self._fixed: set[tuple[Source, type[Stateful] | None, bool]] = set()  # The uses of constant tuples so far.

    def refuse(self, what: str) -> NoReturn:
        self.unfollowed = self.unfollowed or what
        raise Unfollowable(what)

    def add(self, source: Any) -> Any:
        if len(self.sources) >= MOST_SOURCES:
            self.refuse(f"over {MOST_SOURCES:,} values, {source.path} among them")
        self.sources.append(source)
        return source

    def root(self, value: Any, path: str, use: Use = WHOLE, owner: type[Stateful] | None = None) -> None:
        """Use a value that every call finds the same, as it does the function itself."""
        if type(value) in ATOMS:
            return
        source = self.first.get(id(value)) or self.add(Source(value, path))
        source.is_constant, source.owner = True, source.owner or owner
        self.use(source, use)

    def child(self, parent: Source, read: Any, key: Any, value: Any, path: str) -> Source:
        if (read, key) not in parent.children:
            parent.children[read, key] = self.add(Source(value, path, parent, read, key))
        return parent.children[read, key]

    def place(self, parent: Source, scope: Scope, key: Any, path: str) -> Place:
        found: Any = parent.children.get((Place, key))
        if found is None:
            value = scope.fetch(parent.value, key) if parent.before is None else parent.before.get(key, MISSING)
            found = parent.children[Place, key] = self.add(Place(parent, scope, key, path, value))
        place: Place = found
        return place

    def item(self, parent: Source, key: Any, path: str | None = None) -> Place:
        if path is None:
            is_scope = parent.key == "__dict__" and isinstance(key, str)
            step = key if type(key) in ATOMS else type(key)
            path = parent.path + spelt((Attribute(key) if is_scope else step,))
        return self.place(parent, items_scope(parent.kind), key, path)

    def touch(self, place: Place, use: Use) -> None:
        """The code is about to do `use` with what a place holds."""
        action = Action.READ if use.steps else use.action
        place.actions.add(action)
        if action is Action.COUNT and place.kind is int:
            place.is_guarded = True
        elif action is not Action.STORE and place.now() is place.value:  # Otherwise the function put it there.
            self.use(place, use)

    def use(self, source: Source, use: Use) -> None:
        """Guard as much of a source's value as `use` depends on."""
        value, kind = source.value, source.kind
        if kind is Tensor and isinstance(value._data, Traced):  # The place is the function's own, as `eval`'s can be.
            return
        is_walk = use.action is Action.WALK
        is_new, source.is_guarded = not source.is_guarded, True
        if kind in ATOMS or value is MISSING:
            source.is_constant |= not is_walk
            return
        if id(value) in self.copied_arguments:
            raise Uncompilable  # A change to the one would not show in the other.
        first = source if issubclass(kind, tuple) else self.first.setdefault(id(value), source)
        if first is not source:
            source.same_as = first
        node = tree_node_of(kind)
        if is_tensor(value):
            first.is_constant |= kind is not Tensor or keeps(source.owner, value)
            if is_new and not first.is_constant:
                self._take(value)
        elif node is not None and kind is not MappingProxyType:
            self._use_node(first, node, use)
        elif (
            not is_walk
            and first.parent
            and first.is_passed
            and not first.is_constant
            and (first.read is _cell_at or _is_rebuilt(value))
        ):
            self._use_captured(first, use)
        elif not is_walk:
            first.is_constant = True
            self._use_opaque(first, use)

    def use_keyed(self, source: Source) -> None:
        """A container among the arguments, all of which the cache key has already."""
        source.is_whole = source.is_open = True
        self.use_instance(source, WHOLE)
        for key in self.snapshot(source):
            self.root(key, f"a key of {source.path}")

    def _use_node(self, source: Source, node: TreeNode, use: Use) -> None:
        kind = source.kind
        if issubclass(kind, Stateful):
            varies = source.is_passed or source.path in self._rebound
            source.is_constant |= kind._keeps_tensors or not varies
            source.owner = kind if source.is_constant else None
        if issubclass(kind, Wrapper):
            self.touch(self.place(source, SLOT, "__wrapped__", source.path), use)
            return
        self.use_instance(source, use)
        if issubclass(kind, dict):
            self._use_dict(source, use)
        elif issubclass(kind, tuple):
            self._use_tuple(source, node, use)
        elif node.base in (list, deque, set):
            self._use_sequence(source, node, use)

    def _use_tuple(self, source: Source, node: TreeNode, use: Use) -> None:
        is_walk = use.action is Action.WALK
        if (seen := (source, source.owner, is_walk)) in self._fixed:  # A loop may read it for each of its items.
            return
        if self._is_fixed(source.value, source.owner):
            self._fixed.add(seen)
            source.is_constant |= not is_walk or _holds_tensors(source.value)
            for at, item in enumerate(() if is_table(source.value) else source.value):
                self.root(item, f"{source.path}[{at}]", WALK if is_walk else WHOLE, source.owner)
        else:
            self._use_sequence(source, node, use)

    def _is_fixed(self, value: Any, owner: type[Stateful] | None) -> bool:
        """Whether a tuple's item would be a constant, so that the tuple may as well be one."""
        kind = type(value)
        if issubclass(kind, tuple):
            return all(self._is_fixed(item, owner) for item in value)
        if is_tensor(value):
            return keeps(owner, value)
        if owner is None and _is_rebuilt(value):
            return False
        return owner is not None if issubclass(kind, Stateful) else tree_node_of(kind) is None

    def snapshot(self, source: Source) -> dict[Any, Any]:
        """A container's items as they were before the trace."""
        if source.before is None:
            node: Any = tree_node_of(source.kind)
            places = [each for each in source.children.values() if isinstance(each, Place) and each.scope is not SLOT]
            items = node.items(source.value) | {place.key: place.value for place in places}
            source.before = {key: value for key, value in items.items() if value is not MISSING}
        return source.before

    def _measure(self, source: Source) -> None:
        length = self.child(source, operator.length_hint, 0, len(self.snapshot(source)), f"len({source.path})")
        self.use(length, WHOLE)

    def _takes_all(self, source: Source, use: Use) -> Use | None:
        """How to use each item of a container that is used as a whole, or `None` if there is no more to do."""
        if source.is_whole:
            return None
        if use.steps[:1] == (ANY_KEY,) and use.rest.appends:
            source.is_open = True
            return use.rest
        if use.action is not Action.WALK:
            source.is_whole = source.is_open = True
            before = self.snapshot(source)
            if len(before) < 32 or not ATOMS.issuperset(map(type, (*before, *before.values()))):
                return WHOLE
            node: Any = tree_node_of(source.kind)
            copy = node.base(before if issubclass(node.base, dict | set) else before.values())
            source.tests.append(partial(node.base.__eq__, copy))  # A vocabulary, say, with no guard for each word.
        elif not source.is_walked and (source.key == "__dict__" or _holds_tensors(source.value)):
            source.is_walked = True
            return WALK
        return None

    def guard_keys(self, source: Source) -> dict[Any, Any]:
        before = self.snapshot(source)
        if not any(getattr(test, "func", None) is same_keys for test in source.tests):
            source.tests.append(partial(same_keys, tuple(before)))
        for key in before:
            self.root(key, f"a key of {source.path}")
        return before

    def _use_dict(self, source: Source, use: Use) -> None:
        is_plain = source.kind in (dict, defaultdict)
        if is_plain and use.steps and type(use.steps[0]) is str:
            self.touch(self.item(source, use.steps[0]), use.rest)
        elif is_plain and use == Use((), Action.MEASURE) and not source.children:
            self._measure(source)
        elif (each := self._takes_all(source, use)) is not None:
            for key in self.guard_keys(source):
                self.touch(self.item(source, key), each)

    def _use_sequence(self, source: Source, node: TreeNode, use: Use) -> None:
        is_plain = source.kind in (list, deque)
        if node.base is deque:
            self.use(self.child(source, getattr, "maxlen", source.value.maxlen, f"{source.path}.maxlen"), WHOLE)
        if is_plain and use.appends:
            self.snapshot(source)
        elif is_plain and use == Use((), Action.MEASURE):
            self._measure(source)
        elif (each := self._takes_all(source, use)) is None:
            return
        elif node.base is set:
            self.guard_keys(source)
        else:
            self._measure(source)
            for at, item in self.snapshot(source).items():
                self.use(self.child(source, node.base.__getitem__, at, item, f"{source.path}[{at}]"), each)

    def _use_captured(self, source: Source, use: Use) -> None:
        """Guard a function by what it captures, and not by which object it is."""
        value, kind, path = source.value, source.kind, source.path
        if kind is FunctionType:
            if not source.is_whole:
                source.is_whole, variables = True, value.__globals__
                source.tests.append(lambda now: now.__globals__ is variables)
                self.use(self.child(source, getattr, "__code__", value.__code__, f"{path}.__code__"), WHOLE)
                for at, cell in enumerate(value.__closure__ or ()):
                    self.use(self.child(source, _cell_at, at, cell, value.__code__.co_freevars[at]), WHOLE)
                for name in ("__defaults__", "__kwdefaults__", "__dict__"):
                    self.use(self.child(source, getattr, name, getattr(value, name), f"{path}.{name}"), WHOLE)
            if _origin(value) is Origin.USER:
                self.use_scope(source, use)
        elif not source.is_whole:
            source.is_whole = True
            if kind is CellType:
                self.touch(self.place(source, CELL, "cell_contents", path), WHOLE)
            elif kind is weakref.ref:
                self._enter(source)
            for name in _CAPTURED.get(kind, ()):
                self.use(self.child(source, getattr, name, getattr(value, name), f"{path}.{name}"), WHOLE)

    def _use_opaque(self, source: Source, use: Use) -> None:
        value, kind, path = source.value, source.kind, source.path
        if kind in (operator.attrgetter, operator.methodcaller) or any(value is each for each in _REFLECTORS):
            self.reflect()
        if isinstance(value, type | ModuleType | FunctionType | threading.local):
            self.use_scope(source, use)
        elif isinstance(value, ARRAYS):
            self._use_array(source, use)
        elif kind in (BuiltinFunctionType, MethodType, MethodWrapperType):
            if reads_the_world(value):
                self.refuse(path)
            if not isinstance(value.__self__, ModuleType):
                self.root(value.__self__, path, Use((Attribute(getattr(value, "__name__", "")),)))
            self.root(getattr(value, "__func__", None), path)
        elif id(value) not in self._entered:
            self._entered.add(id(value))
            self._enter(source)

    def _enter(self, source: Source) -> None:
        """Follow what is written in C to the state behind it, if all of that shows."""
        value, kind, path = source.value, source.kind, source.path
        if value is os.environ:
            self.root(value._data, path)  # type: ignore[attr-defined]
        elif issubclass(kind, weakref.ref):
            self.use(self.child(source, lambda reference, _: reference(), None, value(), f"{path}()"), WHOLE)
        elif issubclass(kind, partial):
            self.root((value.func, value.args, value.keywords), path)
        elif kind in _VIEWS:
            for each in gc.get_referents(value):
                self.root(each, path)
        elif callable(value) or hasattr(kind, "__get__"):  # A property, or a cache around a function.
            if reads_the_world(value):
                self.refuse(path)
            if hasattr(value, "cache_info"):
                self.caches.append((value, value.cache_info().misses))
            for each in held_by(value):
                self.root(each, path)
        elif not is_immutable(value):
            self.refuse(f"{path}, a {kind.__name__}")
        elif is_users(kind) and not all(name.startswith("_") for name in getattr(value, "__dict__", ())):
            self.root(vars(value), path)  # A member of an enum, or a number of the user's class, with attributes.

    def _use_array(self, source: Source, use: Use) -> None:
        value = source.value
        is_measured = use.starts_with("shape", "ndim", "size") or use == Use((), Action.MEASURE)
        if is_measured and source.kind is np.ndarray:
            self.use(self.child(source, getattr, "shape", value.shape, f"{source.path}.shape"), WHOLE)
        elif not source.is_whole:
            if np.asarray(value).nbytes > LARGEST_ARRAY:
                self.refuse(f"{source.path}, an array of over {LARGEST_ARRAY >> 20} MiB")
            source.is_whole, before = True, _bytes_of(value)
            source.tests.append(lambda now: _bytes_of(now) == before)
            self.arrays.append((source, value.copy() if isinstance(value, np.ndarray) else value[:]))
            if isinstance(value, np.ndarray) and value.dtype == object:
                self.root(tuple(value.flat), source.path)

    def use_instance(self, source: Source, use: Use) -> None:
        raise NotImplementedError

    def use_scope(self, source: Source, use: Use) -> None:
        raise NotImplementedError

    def reflect(self) -> None:
        raise NotImplementedError


def held_by(value: object) -> list[Any]:
    """The functions, objects and tensors inside something written in C. Its own tables are looked through."""
    inside = flatten(gc.get_referents(value), lambda x: type(x) not in (list, tuple, dict), ties=never).leaves
    return [x for x in inside if is_tensor(x) or type(x) is FunctionType or tree_node_of(type(x))]
