"""Imports. A module is run when one of its names is first read."""

import sys

from typedtensor.evaluator import limits
from typedtensor.evaluator.language.natives import NATIVES, OURS
from typedtensor.evaluator.sources import PACKAGE, Source, library_source
from typedtensor.evaluator.state.machine import Machine, Raised
from typedtensor.evaluator.values.choices import mapped
from typedtensor.evaluator.values.objects import MISSING, Choice, External, Import, Scope, Value
from typedtensor.evaluator.values.symbols import ALWAYS
from typedtensor.shapes.registry import RULES, TYPE_FUNCTIONS

_SYNONYMS = {"typing_extensions": "typing", "collections.abc": "typing", "attr": "attrs", "einops.einops": "einops"}
CONSTANTS: dict[str, Value] = {"typing.TYPE_CHECKING": True}


def imported(ev: Machine, name: Import) -> Value:
    found = module(ev, name.module)
    if name.name is None:
        return found
    return member(ev, found, name.name) if type(found) is Scope else external(ev, f"{found.path}.{name.name}")


def module(ev: Machine, name: str) -> Value:
    """A module's scope, or an `External` if it is not followed."""
    if name not in ev.modules:
        source = ev.finder.find(name) if name and name not in _SYNONYMS and ev.imports < limits.MODULES else None
        ev.modules[name] = External(_SYNONYMS.get(name, name))
        if source and not source.error:
            ev.imports += not source.names_us and bool(source.tree.body)
            run(ev, source, name)
    return ev.modules[name]


def library(ev: Machine, name: str, is_model: bool = True) -> Scope | None:
    """The model of a module, or the declarations in one of our own."""
    key = f"<{'model' if is_model else 'source'}>{name}"
    if key not in ev.modules:
        ev.modules[key] = None
        if source := library_source(name, is_model):
            run(ev, source, key)
    found: Scope | None = ev.modules[key]
    return found


def run(ev: Machine, source: Source, key: str) -> None:
    """Nothing that a module does depends on who imports it."""
    scope = ev.modules[key] = Scope(ALWAYS, source, None, "<module>")
    scope.cells["__name__"] = source.name
    with ev.importing_module(), ev.silenced(), ev.inside(scope):
        run_top_level(ev, source)


def run_top_level(ev: Machine, source: Source) -> None:
    for statement in source.tree.body:
        called = getattr(getattr(statement, "value", None), "func", None)
        if source.is_declaration and called and getattr(called, "id", "") != "TypeVar":
            continue
        try:
            ev.execute([statement])
        except (Raised, RecursionError):  # The second is from data that holds itself. What follows is still checked.
            continue


def read_global(ev: Machine, scope: Scope, name: str) -> Value:
    """A module's own variable, or one that a star brought in."""
    found = ev.read(scope, name)
    for star in reversed(scope.stars) if found is MISSING and not name.startswith("_") else ():
        origin = module(ev, star)
        if type(origin) is Scope and origin is not scope and (found := read_global(ev, origin, name)) is not MISSING:
            break
        if type(origin) is External and _is_modelled(ev, origin.path, name):
            return external(ev, f"{origin.path}.{name}")
    return resolved(ev, found)


def resolved(ev: Machine, value: Value) -> Value:
    if type(value) is Import:
        if value in ev.importing:  # Two modules each take the name from the other.
            return MISSING
        ev.importing.add(value)
        try:
            return imported(ev, value)
        finally:
            ev.importing.discard(value)
    return mapped(value, lambda each: resolved(ev, each)) if type(value) is Choice else value


def _is_modelled(ev: Machine, path: str, name: str) -> bool:
    if path.partition(".")[0] == PACKAGE:
        return bool((source := library(ev, path, is_model=False)) and name in source.cells)
    return (path == "typing" and name[0].isupper()) or f"{path}.{name}" in NATIVES or f"{path}.{name}" in RULES


def member(ev: Machine, scope: Scope, name: str) -> Value:
    path = f"{scope.source.name}.{name}"
    if path in RULES or path in TYPE_FUNCTIONS:
        return External(path)
    found = read_global(ev, scope, name)
    if found is MISSING and scope.source.package == scope.source.name:
        found = module(ev, path)
    return External(path) if found is MISSING else found


def external(ev: Machine, path: str) -> Value:
    """What a dotted path stands for, in a module that is not followed."""
    if path not in ev.externals:
        ev.externals[path] = _external(ev, path)
    return ev.externals[path]


def _external(ev: Machine, path: str) -> Value:
    owner, _, name = path.rpartition(".")
    if path in _SYNONYMS:
        return External(_SYNONYMS[path])
    if path in CONSTANTS:
        return CONSTANTS[path]
    if path in NATIVES:
        return External(path)
    if (model := library(ev, owner)) and name in model.cells and type(model.cells[name]) is not Import:
        return model.cells[name]
    return OURS["named"](ev, path) if path.startswith(f"{PACKAGE}.") else External(path)


def is_harmless(path: str) -> bool:
    """Whether a function that is not followed is known to leave its arguments as they are."""
    top = path.partition(".")[0]
    if path.endswith("shuffle") or top in _CHANGERS:
        return False
    return top in sys.stdlib_module_names or top in (PACKAGE, "numpy", "str", "tuple", "matplotlib", "tqdm", "einops")


_CHANGERS = {
    "asyncio",
    "bisect",
    "concurrent",
    "functools",
    "heapq",
    "multiprocessing",
    "operator",
    "threading",
    "unittest",
}
