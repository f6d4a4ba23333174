"""What a function can reach, found before it is traced by reading its code.

Python does not say which attributes a call reads. But code can read only those that it names, unless it uses
`getattr` or the like. So the search starts at the function and its arguments, and follows the globals, attributes and
methods that the code found so far names. What it never meets, such as a trainer's list of losses, may change freely.
"""

import dataclasses
import dis
import gc
import operator
import sys
import threading
import weakref
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import dropwhile
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from typedtensor.core.base import TensorBase
from typedtensor.core.state.tree import ATOMS, Contents, Stateful, TreeNode, inside, is_owned, is_standard, tree_node_of

# A longer container that the function only captures is a data set, and is not searched for modules.
LONGEST_SEARCHED = 10_000

# Built-in functions, and modules of the standard library, through which code reads attributes that it does not name.
_REFLECTING_FUNCTIONS = {"getattr", "setattr", "delattr", "vars", "eval", "exec"}
_REFLECTING_MODULES = {"copy", "dataclasses", "inspect", "operator", "pickle"}
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
_NEVER_CALLED = {
    *_CONSTRUCTORS,
    *("__repr__", "__str__", "__del__", "__init_subclass__", "__annotate__", "__annotate_func__"),
    *("__getstate__", "__setstate__", "__reduce__", "__copy__", "__deepcopy__", "__replace__"),
}

# Leaves that are a way to other state, and the attributes that lead there.
_BOUND: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__",),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    threading.local: ("__dict__",),
    **dict.fromkeys(map(type, ({}.keys(), {}.values(), {}.items())), ("mapping",)),
}


class _Weak(NamedTuple):
    """Shows what a weak reference leads to as an attribute."""

    reference: weakref.ref[Any]

    @property
    def referent(self) -> object:
        return self.reference()


class _Code(NamedTuple):
    """The names in a function's code, with that of the functions inside it."""

    globals: frozenset[str]
    imports: frozenset[str]
    used: frozenset[str]  # Attributes that are read, set or deleted.
    called: frozenset[str]  # Attributes that are only called.
    reflects: bool


def _literal_name(steps: Sequence[dis.Instruction]) -> str | None:
    """The name, if `steps` begin with the arguments of a call like `getattr(self.config, "name", None)`."""
    rest = list(dropwhile(lambda step: step.opname == "LOAD_ATTR", steps[1:]))
    ops = [step.opname for step in (*steps[:1], *rest[:3])]
    is_load = [op.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST", "LOAD_SMALL")) for op in ops]
    if len(ops) < 4 or not is_load[0] or ops[1] != "LOAD_CONST" or not isinstance(rest[0].argval, str):
        return None
    return rest[0].argval if ops[3 if is_load[2] else 2] in ("PRECALL", "CALL") else None


def _may_compare_objects(before: dis.Instruction, step: dis.Instruction) -> bool:
    is_equality = step.opname == "CONTAINS_OP" or (step.opname == "COMPARE_OP" and step.argval in ("==", "!="))
    return is_equality and before.opname not in ("LOAD_CONST", "LOAD_SMALL_INT")


@lru_cache(maxsize=4096)
def _read(code: CodeType) -> _Code:
    names, imports, used, called = set[str](), set[str](), set[str](), set[str]()
    reflects, pending = False, [code]
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        steps = list(dis.get_instructions(code))
        for at, step in enumerate(steps):
            op = step.opname
            if op == "LOAD_GLOBAL" and step.argval == "getattr" and (name := _literal_name(steps[at + 1 : at + 12])):
                used.add(name)
            elif _may_compare_objects(steps[at - 1], step):
                called.add("__eq__")
            elif op == "LOAD_METHOD" or (op == "LOAD_ATTR" and sys.version_info >= (3, 12) and (step.arg or 0) & 1):
                called.add(step.argval)
            elif op.endswith(("_ATTR", "_FROM")) and isinstance(step.argval, str):
                used.add(step.argval)
            elif op.endswith(("_GLOBAL", "_NAME")):
                (imports if op == "IMPORT_NAME" else names).add(step.argval)
            reflects |= op == "MATCH_CLASS"
    reflects |= bool(names & _REFLECTING_FUNCTIONS or {"__dict__", "__getattribute__"} & (used | called))
    called |= {"__eq__"} if called & {"index", "count", "remove"} else set()
    return _Code(frozenset(names), frozenset(imports), frozenset(used), frozenset(called), reflects)


def _defines_modules(package: str) -> bool:
    pending: list[type] = [Stateful]
    while pending:
        kind = pending.pop()
        if kind.__module__.partition(".")[0] == package:
            return True
        pending += kind.__subclasses__()
    return False


@lru_cache(maxsize=4096)
def _is_read(module: str | None) -> bool:
    """Whether a module's code is searched: the user's own is, and so is an installed package that is built on ours."""
    package = (module or "").partition(".")[0]
    if package == "typedtensor" or is_standard(package):
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return not ("site-packages" in path or "dist-packages" in path) or _defines_modules(package)


@lru_cache(maxsize=4096)
def _shows_all(kind: type) -> bool:
    """Whether code that is not searched may read any of an instance's attributes."""
    bases = [base for base in kind.__mro__ if base not in (object, Namespace, SimpleNamespace)]
    return any("__init__" in vars(base) and not _is_read(base.__module__) for base in bases)


def _reflects(value: Any) -> bool:
    """Whether it is a module like `copy`, or a function from one, under whatever name the code knows it."""
    if type(value) is ModuleType:
        return value.__name__ in _REFLECTING_MODULES
    if type(value) is FunctionType:
        return value.__globals__.get("__name__") in _REFLECTING_MODULES
    return any(value is kind or type(value) is kind for kind in (operator.attrgetter, operator.methodcaller))


class Mentions:
    """The attributes that some code may touch. It only grows."""

    def __init__(self) -> None:
        self.used = {"training"}  # Set by `Module.train`, and read by the built-in layers.
        self.called: set[str] = set()
        self.reflects = False

    def names(self, name: str, value: object) -> bool:
        return name in self.used or (name in self.called and (callable(value) or hasattr(value, "__get__")))

    def visible(self, kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
        """Those of an instance's attributes that the code may touch. `Module`'s own methods touch its members."""
        is_stateful = issubclass(kind, Stateful)
        if self.reflects or _shows_all(kind):
            hidden = getattr(kind, "_self_reporting", ())
            return {name: value for name, value in attributes.items() if name not in hidden} if hidden else attributes
        is_record = dataclasses.is_dataclass(kind) and not is_stateful  # Code for trees of tensors looks into these.
        return {
            name: value
            for name, value in attributes.items()
            if self.names(name, value)
            or (is_stateful and _holds_member(value))
            or (is_record and isinstance(value, TensorBase))
        }


def _holds_member(value: object) -> bool:
    return any(
        issubclass(type(each), Stateful) or is_owned(each)
        for each, _ in inside(value, lambda each: not issubclass(type(each), Stateful))
    )


def contents_of(target: Any, mentions: Mentions) -> Contents:
    """As much of a holder, a class, a Python module or a parameter as the code may touch."""
    if isinstance(target, TensorBase):
        return Contents({}, {"_node": target._node})
    if issubclass(type(target), type):
        data = {name: value for name, value in vars(target).items() if _is_data(name, value)}
        return Contents(
            {}, {name: value for name, value in data.items() if mentions.reflects or mentions.names(name, value)}
        )
    if type(target) is ModuleType:
        return Contents(
            {}, {name: x for name, x in vars(target).items() if name in mentions.used and _is_data(name, x)}
        )
    holder = tree_node_of(type(target))
    items, attributes = ({}, vars(target)) if holder is None else holder.contents(target)
    return Contents(items, mentions.visible(type(target), attributes))


class Reach:
    """Everything that `function` can get at, given `arguments`.

    State is what can be reached from an argument, from a module or from the object that a method is bound to.
    The rest is only captured, as a global list is. `mentions` gains the names in all the code that is found.
    """

    def __init__(self, function: object, arguments: Sequence[tuple[str, object]], mentions: Mentions) -> None:
        self.mentions, self._function, self._arguments = mentions, function, arguments
        self.owners: dict[int, Any] = {}  # Modules, optimisers, classes and Python modules. All here is filed by id.
        self.bindings: dict[int, tuple[Any, tuple[str, ...]]] = {}  # Methods and partials, and what they bind.
        self.opaque: dict[int, Any] = {}  # Leaves of state that are not tensors.
        self.captured: dict[int, Any] = {}  # Holders and tensors.
        self.paths: dict[int, str] = {}  # What the user would call each.
        self._seen: dict[tuple[int, bool], object] = {}
        self._classes: set[tuple[int, bool, bool]] = set()
        self._unnamed: list[tuple[str, object, str, bool, bool]] = []  # Attributes that no code has named yet.
        self._pending: list[tuple[object, str, bool]] = [(function, "self", True)]
        self._pending += [(value, name, True) for name, value in arguments]
        self._pending.reverse()
        # A function that is an object is state too, like the object that a method is bound to.
        self.bindings[0] = SimpleNamespace(function=function), ("function",)
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            unnamed, self._unnamed = self._unnamed, []
            for attribute in unnamed:
                self._offer(*attribute)

    def again(self) -> "Reach":
        return Reach(self._function, self._arguments, self.mentions)

    def _offer(self, name: str, value: object, path: str, is_state: bool, by_reflection: bool = True) -> None:
        """Follow an attribute now, or when some code turns out to name it."""
        if self.mentions.names(name, value) or (by_reflection and self.mentions.reflects):
            self._pending.append((value, f"{path}.{name}", is_state))
        elif type(value) not in ATOMS:
            self._unnamed.append((name, value, path, is_state, by_reflection))

    def _visit(self, value: Any, path: str, is_state: bool) -> None:
        kind = type(value)
        is_state = is_state or issubclass(kind, Stateful)
        if kind in ATOMS or (id(value), is_state) in self._seen:
            return
        self._seen[id(value), is_state] = value
        self.paths.setdefault(id(value), path)
        self.mentions.reflects |= _reflects(value)
        holder = tree_node_of(kind)
        if not is_state and (holder is not None or issubclass(kind, TensorBase)):
            self.captured[id(value)] = value
        if holder is not None:
            self._visit_holder(value, holder, path, is_state)
        elif kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, type):
            self._visit_class(value, is_state, constructs=True)
        elif issubclass(kind, ModuleType):
            self._visit_python_module(value, is_state and kind is ModuleType)
        elif not issubclass(kind, TensorBase):
            self._visit_opaque(value, path, is_state)

    def _visit_python_module(self, module: ModuleType, is_state: bool) -> None:
        """One that is passed or held, as a `config.py` may be, is state like any other object."""
        if not _is_read(module.__name__):
            return
        if is_state:
            self.owners[id(module)] = module
        for name, each in vars(module).items():
            self._offer(name, each, module.__name__, is_state and _is_data(name, each), by_reflection=False)

    def _visit_holder(self, value: Any, holder: TreeNode, path: str, is_state: bool) -> None:
        kind, (items, attributes) = holder.kind, holder.contents(value)
        if issubclass(kind, Stateful):
            self.owners[id(value)] = value
        if is_state or len(items) <= LONGEST_SEARCHED:
            self._pending += [(x, f"{path}[{key!r}]", is_state) for key, x in items.items() if type(x) not in ATOMS]
            self._pending += [(key, f"a key of {path}", is_state) for key in items if type(key) not in ATOMS]
        is_ours = kind.__module__.startswith("typedtensor.")
        visible = self.mentions.visible(kind, attributes) if is_state or is_ours else {}
        for name, each in attributes.items():
            if name in visible:
                self._pending.append((each, path if name == "__wrapped__" else f"{path}.{name}", is_state))
            else:
                self._offer(name, each, path, is_state, by_reflection=_is_read(kind.__module__))
        self._visit_class(kind, is_state, constructs=False)

    def _visit_class(self, kind: type, is_state: bool, constructs: bool) -> None:
        key = id(kind), is_state, constructs
        if key in self._classes:
            return
        self._classes.add(key)
        searched = [base for base in kind.__mro__ if _is_read(base.__module__)]
        # Code that is not searched calls special methods, and those that override its own.
        overridden = {name for base in kind.__mro__[:-1] if base not in searched for name in vars(base)}
        for base in searched:
            if is_state:
                self.owners[id(base)], self.paths[id(base)] = base, base.__name__
            for name, each in vars(base).items():
                if name in _NEVER_CALLED:
                    self._pending += [(each, name, False)] if constructs and name in _CONSTRUCTORS else []
                elif _is_data(name, each):
                    self._offer(name, each, base.__name__, is_state)
                elif name == "__eq__" and dataclasses.is_dataclass(base) and vars(base).get("__hash__", 0) is None:
                    self._offer(name, each, base.__name__, False)  # It names every field, and is seldom called.
                elif name in overridden or name.startswith("__"):
                    self._pending += [(each, name, False)] if callable(each) else []
                else:
                    self._offer(name, each, base.__name__, False)

    def _visit_function(self, function: FunctionType) -> None:
        found: dict[str, object] = {"self": vars(function).get("__wrapped__")}
        module = function.__globals__.get("__name__") or ""
        if not module.startswith("typedtensor."):
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # The variable is not yet assigned.
                    found[name] = cell.cell_contents if name != "__class__" else None
        if _is_read(module):
            code, mentions = _read(function.__code__), self.mentions
            mentions.used |= code.used
            mentions.called |= code.called
            mentions.reflects |= code.reflects
            found |= {name: function.__globals__.get(name) for name in sorted(code.globals - found.keys())}
            found |= {f"import {name}": sys.modules.get(name) for name in code.imports}
            found |= {"a default": (function.__defaults__, function.__kwdefaults__)}
        self._pending += [(value, name, False) for name, value in found.items()]

    def _visit_opaque(self, value: Any, path: str, is_state: bool) -> None:
        bound = _BOUND.get(type(value), ())
        if bound and is_state:
            self.bindings[id(value)] = value, bound
            self._pending += [(getattr(value, name), path, True) for name in bound]
            self._pending.append((getattr(value, "__func__", None), path, False))
        elif issubclass(type(value), weakref.ref):
            if is_state:
                self.bindings[id(value)] = _Weak(value), ("referent",)
            self._pending.append((value(), path, is_state))
        elif callable(value) or hasattr(type(value), "__get__"):  # A method, a property, a cache around a function.
            self._pending += [(each, path, False) for each in gc.get_referents(value)]
        elif is_state:
            self.opaque[id(value)] = value


def _is_data(name: str, value: object) -> bool:
    """Whether a class's attribute is state, and not a method or Python's own bookkeeping."""
    return not (name.startswith(("__", "_abc_")) or hasattr(type(value), "__get__"))
