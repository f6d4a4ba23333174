"""State that has a name: globals, a closure's variables, and the attributes of instances, classes and modules.

A variable is an attribute of its scope. An instance tells of its own attributes as they are read. The rest cannot, so
their names are taken from the lines that run.
"""

import builtins
import gc
import operator
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, MutableMapping
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, cast

from typedtensor.compiler.capture.bytecode import WHOLE, Access, Action, Use, accesses
from typedtensor.compiler.capture.origins import Origin, is_users, origin_of, reads_the_world
from typedtensor.compiler.capture.reach import WALK, Reach
from typedtensor.compiler.capture.sources import CELL, SLOT, Source, class_scope
from typedtensor.compiler.capture.tracer import Traced
from typedtensor.compiler.capture.watching import HOOKED, Watch, unheard
from typedtensor.core.state.tree import ATOMS, MISSING, Attribute, Wrapper, is_owned, is_tensor, tree_node_of

# Through these, code reads attributes that it does not name.
_REFLECTING_NAMES = {"__dict__", "__getattribute__", "format", "format_map", "copy"}
_REFLECTING_MODULES = {"copy", "dataclasses", "pickle", "inspect", "string"}
# These may format or compare a `SimpleNamespace`, which reads all its fields.
_DISPLAYING_NAMES = {"str", "repr", "ascii", "__repr__", "__str__", "__eq__", "eq", "ne", "index", "count", "remove"}
_COPYING = {"__getstate__", "__reduce__", "__reduce_ex__"}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_data(name: str, value: object) -> bool:
    """Whether a class's or a module's attribute is state, and not code or Python's own bookkeeping."""
    return not (name.startswith(("__", "_abc_")) or hasattr(type(value), "__get__") or isinstance(value, ModuleType))


def _is_code(value: object) -> bool:
    return isinstance(value, ModuleType | FunctionType)


def _is_followed(module: str, name: str, value: object) -> bool:
    """Whether the attribute of a module, or of one of its classes, may be rebound."""
    origin = origin_of(module)
    return origin is Origin.USER or (origin is Origin.FOREIGN and value is not MISSING and _is_data(name, value))


def _is_setting(value: object, depth: int = 3) -> bool:
    """Whether it is a number or text, or a short table or an object with only such in it."""
    if (node := tree_node_of(type(value))) is None or not depth or callable(value):
        return type(value) in ATOMS
    inside = node.contents(value).values()
    return len(inside) <= 256 and all(_is_setting(each, depth - 1) for each in inside)


class Scopes(Reach):
    """It is the listener of a `Watch`, and the observer of a `Tracer`."""

    def __init__(self, take: Callable[[Any], None], rebound: Collection[str]) -> None:
        super().__init__(take, rebound)
        self.watch = Watch(self)
        self.being_set: tuple[Source, str] | None = None  # An instance's attributes, and the name of one.
        self.instances: dict[int, Source] = {}
        self.names: dict[str, set[Use]] = defaultdict(set)  # The attributes that the lines so far have named.
        self._lines: set[tuple[int, int, int | None]] = set()
        self._cells: dict[int, list[Access]] = defaultdict(list)  # By a code's id, those that its lines have used.
        self._closures: dict[int, list[FunctionType]] = {}  # By a code's id, the functions that it is or lies in.
        self._kept: list[object] = []  # What is known by id.
        self._unwatched: list[Source] = []  # Scopes that any attribute's name may refer to.
        self._classes: dict[type, Source] = {}
        self._imports: set[str] = set()
        self._walked: dict[type, set[Source]] = defaultdict(set)
        self._escaped: dict[Source, bool] = {}  # Scopes that the code has passed on, and whether all of each is read.
        self._foreign: dict[CodeType, dict[str, Any]] = {}  # Other packages' code that has run, with its globals.
        self._reflects = self._displays = self._sets_unseen = self._reads_unseen = False

    # Variables

    def line(self, code: CodeType, variables: dict[str, Any], number: int | None) -> None:
        for name in self._imports & sys.modules.keys() if self._imports else ():
            self._imports.remove(name)
            self.root(sys.modules[name], name)
        if (key := (id(code), id(variables), number)) in self._lines:
            return
        self._lines.add(key)
        self._kept.append((code, variables))
        if id(code) not in self._closures:  # It came by a way that does not show, such as a library's registry.
            self._closures |= {id(each): [] for each in _nested(code)}
            for each in gc.get_referrers(code) if set(code.co_freevars) - {"__class__"} else ():
                if type(each) is FunctionType:
                    self.root(each, each.__name__)
        for access in accesses(code).by_line.get(number, ()):
            scope, name, use = access
            if name in _REFLECTING_NAMES or scope == "pattern":
                self.reflect()
            if name in _DISPLAYING_NAMES or scope == "display":
                self._displays = True
                self._read_escaped()
            if name in ("__setattr__", "__getattribute__"):  # Those of `object` pass by the watch.
                self._sets_unseen = True
                self._reads_unseen |= name == "__getattribute__"
                for source in list(self.instances.values()):
                    self._keep_attributes(source)
            if scope == "global":
                self._global(variables, name, use)
            elif scope == "cell" and name in code.co_freevars:
                self._cells[id(code)].append(access)
                for function in self._closures[id(code)][:]:
                    self._cell(function, access)
            elif scope == "import":
                name = resolve_name(name, variables.get("__package__"))
                self._imports |= {name, name.partition(".")[0]}
            elif scope == "attribute" and use not in self.names[name]:
                self.names[name].add(use)
                for source in self._unwatched[:]:
                    self._named(source, name, use, is_certain=False)

    def _scope(self, scope: Any, path: str = "globals()") -> Source:
        """The source of a module's globals, a cell or a class's attributes. Only its places are guarded."""
        if id(scope) not in self.first:
            self.first[id(scope)] = source = self.add(Source(scope, path))
            source.is_constant = source.is_guarded = True
        return self.first[id(scope)]

    def _global(self, variables: dict[str, Any], name: str, use: Use) -> None:
        place = self.item(self._scope(variables), name, name)
        self.touch(place, use)
        if place.value is MISSING and name in vars(builtins):
            if callable(vars(builtins)[name]):
                self.root(vars(builtins)[name], name, use)
            else:
                self.touch(self.item(self._scope(vars(builtins)), name, name), use)

    def _cell(self, function: FunctionType, access: Access) -> None:
        names = function.__code__.co_freevars
        if access.name in names and access.name != "__class__":
            cell = (function.__closure__ or ())[names.index(access.name)]
            self.touch(self.place(self._scope(cell), CELL, "cell_contents", access.name), access.use)

    def _function(self, source: Source) -> None:
        function, path = source.value, source.path
        if origin_of(function.__globals__.get("__name__"), function.__code__.co_filename) is not Origin.USER:
            if function is os.getenv:
                self.root(os.environ, "os.environ")
            for cell in function.__closure__ or ():  # It may be a decorator, or a transform.
                with suppress(ValueError):  # The variable is not yet assigned.
                    self.root(cell.cell_contents if callable(cell.cell_contents) else None, path)
            return
        for code in _nested(function.__code__):
            self._closures.setdefault(id(code), []).append(function)
            for access in self._cells.get(id(code), [])[:]:
                self._cell(function, access)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # IPython's autoreload replaces them.
            if (value := getattr(function, name)) is not None:
                self.use(self.child(source, getattr, name, value, f"{path}.{name}"), WHOLE)
        if not all(name.startswith("__") for name in vars(function)):
            self._follow_names(source)

    def called(self, code: CodeType, variables: dict[str, Any], origin: Origin) -> None:
        module = variables.get("__name__") or ""
        if "open" in code.co_names and module.partition(".")[0] in ("pathlib", "numpy"):
            self.refuse("a file")
        if module in ("random", "uuid"):
            self.refuse(f"a draw from `{module}`")
        with unheard():
            if origin is Origin.FOREIGN:
                self._foreign[code] = variables
            if module in _REFLECTING_MODULES:
                self.reflect()
            self._displays = True
            self._read_escaped()

    @property
    def ran_foreign_code(self) -> bool:
        return bool(self._foreign)

    def guard_foreign_settings(self) -> None:
        """Those among the globals of other packages' code, as the call left them. The rest is their own business."""
        for code, variables in self._foreign.items():
            for scope, name, _ in accesses(code).by_offset.values():
                if scope == "global" and name in variables and _is_setting(variables[name]):
                    start = len(self.sources)
                    self.touch(self.item(self._scope(variables), name, f"{variables['__name__']}.{name}"), WHOLE)
                    while start < len(self.sources):  # No watch will tell of the attributes of its objects.
                        source, start = self.sources[start], start + 1
                        if source.key != "__dict__" and tree_node_of(source.kind):
                            self._use_attributes(source, WHOLE)

    # Scopes that cannot be watched

    def use_scope(self, source: Source, use: Use) -> None:
        value = source.value
        if isinstance(value, type | FunctionType) and not use.steps and reads_the_world(value):
            self.refuse(source.path)
        if id(value) not in self._entered:
            self._entered.add(id(value))
            if isinstance(value, FunctionType):
                self._function(source)
            elif isinstance(value, type):
                self._class(value)
        if use.steps and type(use.steps[0]) is Attribute:
            self._named(source, str(use.steps[0]), use.rest, is_certain=True)
        elif not isinstance(value, type | FunctionType):
            self._follow_names(source)
        if not use.steps and use.action is not Action.NAME and not isinstance(value, FunctionType):
            self._escaped.setdefault(source, False)
            self._read_escaped()

    def _read_escaped(self) -> None:
        """Another package's code names attributes unheard, and a namespace shows all of its own."""
        for source, is_read in list(self._escaped.items()):
            if not is_read and (self._foreign or (self._displays and isinstance(source.value, SimpleNamespace))):
                self._escaped[source] = True
                if not isinstance(source.value, type) or source.value in self._classes:
                    self._read_all(source)

    def _follow_names(self, source: Source) -> None:
        """The scope has gone where its uses cannot be seen, so any attribute that the code names may be its."""
        if source not in self._unwatched:
            self._unwatched.append(source)
            for name, uses in list(self.names.items()):
                for use in list(uses):
                    self._named(source, name, use, is_certain=False)
            if self._reflects:
                self._read_all(source)

    def reflect(self) -> None:
        """The code may read attributes that it does not name."""
        if not self._reflects:
            self._reflects = True
            for source in self._unwatched[:]:
                self._read_all(source)

    def _read_all(self, source: Source) -> None:
        value = source.value
        if not isinstance(value, type | ModuleType):
            if hasattr(value, "__dict__"):
                self.use(self.dict_of(source), WHOLE)
        elif isinstance(value, type) or origin_of(value.__name__) is Origin.USER:
            for name, each in list(vars(value).items()):
                if _is_data(name, each):
                    self._named(source, name, WHOLE, is_certain=True)

    def _named(self, source: Source, name: str, use: Use, is_certain: bool) -> None:
        """`is_certain` says that the attribute is this scope's, and not only of the same name."""
        value, path = source.value, f"{source.path}.{name}"
        is_store = not use.steps and use.action is Action.STORE
        is_module = isinstance(value, ModuleType)
        if name == "__dict__" and is_certain:
            self._read_all(source)
        elif isinstance(value, type):
            if is_certain or is_store or hasattr(value, name):
                self._class_attribute(value, name, use, is_store)
        elif name.startswith("__") or not (is_certain or is_store or name in vars(value) or not _is_code(value)):
            return
        elif not is_module:
            self.touch(self.item(self.dict_of(source), name), use)
        elif _is_followed(value.__name__, name, vars(value).get(name, MISSING)):
            self.touch(self.item(self._scope(vars(value)), name, path), use)
        else:
            self.root(getattr(value, name, None), path, use)

    def _class(self, kind: type) -> None:
        for base in (*kind.__mro__, *type(kind).__mro__):
            if base not in self._classes and is_users(base):
                self._classes[base] = self._scope(vars(base), base.__name__)
                for name, each in list(vars(base).items()):  # Python calls these without asking the instance.
                    if name.startswith("__") and name not in HOOKED and type(each) is FunctionType:
                        self._class_attribute(base, name, WHOLE, is_store=False)
                self.root(base, base.__name__, Use((), Action.NAME))
                self._follow_names(self.first[id(base)])

    def _class_attribute(self, kind: type, name: str, use: Use, is_store: bool) -> None:
        """Guard it in the class that has it, and its absence in those that come before."""
        if name in HOOKED or (name.startswith("__") and type(getattr(kind, name, None)) is not FunctionType):
            return
        for base in kind.__mro__:
            if base not in self._classes and _is_followed(base.__module__, name, vars(base).get(name, MISSING)):
                self._classes[base] = self._scope(vars(base), base.__name__)
            if base in self._classes:
                self.touch(self.place(self._classes[base], class_scope(base), name, f"{base.__name__}.{name}"), use)
            elif name in vars(base) and origin_of(base.__module__) is not Origin.LIBRARY:
                self.root(getattr(kind, name, None), f"{base.__name__}.{name}", use)
            if is_store or name in vars(base):
                return

    # Instances

    def dict_of(self, source: Source) -> Source:
        """The source of an object's attributes."""
        attributes = self.child(source, getattr, "__dict__", vars(source.value), source.path)
        attributes.is_constant |= source.is_constant and tree_node_of(source.kind) is not None
        attributes.is_guarded = True
        first = self.first.setdefault(id(attributes.value), attributes)
        attributes.same_as = None if first is attributes else first
        return first

    def use_instance(self, source: Source, use: Use) -> None:
        kind = source.kind
        if id(source.value) in self.instances or (kind.__module__ == "builtins" and issubclass(kind, Collection)):
            return
        self._class(kind)
        if self.watch.add(kind):
            self.instances[id(source.value)] = source
            self._keep_attributes(source)
        elif issubclass(kind, Collection):
            return
        elif use.action is not Action.WALK:
            self.use_scope(source, use)

    def _keep_attributes(self, source: Source) -> None:
        if self._sets_unseen and source.kind.__dictoffset__:
            self.snapshot(self.dict_of(source))
        if self._reads_unseen and is_users(source.kind):
            self._use_attributes(source, WHOLE)

    def attribute(self, instance: object, name: str, use: Use, is_set: bool) -> None:
        if (source := self.instances.get(id(instance))) is None:
            return
        kind = source.kind
        owner = next((base for base in kind.__mro__ if name in vars(base)), None)
        found = None if owner is None else vars(owner)[name]
        if name in _COPYING:
            self._use_attributes(source, WHOLE)
        elif name == "__dict__":
            if kind.__dictoffset__:
                self.use(self.dict_of(source), use)
        elif isinstance(found, MemberDescriptorType):
            self.touch(self.place(source, SLOT, name, f"{source.path}.{name}"), use)
        elif not name.startswith("__") or not name.endswith("__"):
            is_our_code = hasattr(type(found), "__get__") and not is_users(kind)
            if kind.__dictoffset__ and not hasattr(type(found), "__set__"):
                place = self.item(self.dict_of(source), name)
                self.being_set = (place.parent, name) if is_set else self.being_set
                if place.value is not MISSING or is_set or not is_our_code:
                    self.touch(place, use)
                if place.now() is not MISSING or is_set:
                    return
            is_counted = use == Use((), Action.COUNT)
            if not is_our_code:
                self._class_attribute(kind, name, WHOLE if is_counted else use, is_store=False)

    def attributes(self, instance: object) -> Any:
        source = self.instances.get(id(instance))
        return None if source is None or not source.kind.__dictoffset__ else _Attributes(self, self.dict_of(source))

    def _use_attributes(self, source: Source, use: Use) -> None:
        node: Any = tree_node_of(source.kind)
        if source.kind.__dictoffset__:
            self.use(self.dict_of(source), use)
        for name in node.slots if not issubclass(source.kind, Wrapper) else ():
            self.touch(self.place(source, SLOT, name, f"{source.path}.{name}"), use)

    def walked(self, value: object) -> None:
        if (source := self.first.get(id(value))) is not None and tree_node_of(source.kind).has_attributes:  # type: ignore[union-attr]
            self._walked[source.kind].add(source)
            with unheard():
                self._use_attributes(source, WALK)

    def copied(self, kind: type) -> None:
        """What was only searched may now have been built anew, and the code may read any of it from the copy."""
        with unheard():
            for source in self._walked.pop(kind, ()):
                self._use_attributes(source, WHOLE)

    # Tensors

    def observe(self, owner: Any, name: str, value: object) -> None:
        if is_tensor(owner) and not isinstance(owner._data, Traced):
            with unheard():
                if id(owner) not in self.first:
                    self.root(owner, "a parameter")
                source = self.first[id(owner)]
                place = self.place(source, SLOT, name, f"{source.path}.{name}")
                place.is_constant = place.is_guarded = source.is_constant


def _is_owned(attributes: dict[str, Any], name: str) -> bool:
    return is_owned(attributes.get(name))


class _Attributes(MutableMapping[str, Any]):
    """`vars(instance)` for this library's own code, which then depends only on the attributes that it looks up."""

    def __init__(self, scopes: Scopes, source: Source) -> None:
        self._scopes, self._source, self._items = scopes, source, cast(dict[str, Any], source.value)

    def _touch(self, name: str, action: Action) -> None:
        with unheard():
            self._scopes.touch(self._scopes.item(self._source, name), Use((), action))

    def __getitem__(self, name: str) -> Any:
        # `Module.__setattr__` looks at the old value only to see if it is a parameter or a buffer.
        if self._scopes.being_set == (self._source, name) and not is_owned(self._items.get(name)):
            self._scopes.being_set = None
            self._ask(_is_owned, name, is_owned, "has a role")
        else:
            self._touch(name, Action.READ)
        return self._items[name]

    def _ask(self, read: Callable[[Any, str], bool], name: str, test: Callable[[Any], bool], question: str) -> None:
        """Guard an answer about an attribute, and not its value. `test` gives it from what was there at the start."""
        with unheard():
            place = self._scopes.item(self._source, name)
            path = f"whether {place.path} {question}"
            self._scopes.use(self._scopes.child(self._source, read, name, test(place.value), path), WHOLE)

    def __contains__(self, name: Any) -> bool:
        self._ask(operator.contains, name, lambda value: value is not MISSING, "is there")
        return name in self._items

    def __setitem__(self, name: str, value: Any) -> None:
        self._touch(name, Action.STORE)
        self._items[name] = value

    def __delitem__(self, name: str) -> None:
        self._touch(name, Action.READ)
        del self._items[name]

    def __iter__(self) -> Iterator[str]:
        with unheard():
            self._scopes.guard_keys(self._source)
        return iter(self._items)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __or__(self, other: dict[str, Any]) -> dict[str, Any]:
        return dict(self) | other
