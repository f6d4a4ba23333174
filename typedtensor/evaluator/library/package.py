"""The names of our own package. An op is found by its public name, and what has no rule is known by its signature."""

from typing import Any

from typedtensor.evaluator.language import attributes, calls, modules
from typedtensor.evaluator.language.natives import ours
from typedtensor.evaluator.library.spellings import advise_on_keywords, advise_on_name
from typedtensor.evaluator.ops.operands import parameters_of
from typedtensor.evaluator.ops.running import bind, run_rule
from typedtensor.evaluator.sources import FOLLOWED, PACKAGE, library_source
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.syntax import parameters_of as written_parameters
from typedtensor.evaluator.values.objects import (
    MISSING,
    OTHERS,
    Class,
    External,
    Function,
    Import,
    Opaque,
    Scope,
    Value,
    is_known,
)
from typedtensor.evaluator.values.symbols import ALWAYS
from typedtensor.shapes import dtypes
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.registry import RULES, TYPE_FUNCTIONS

_TYPES = {"Tensor", "Sparse", "Axis", "BatchAxis", "Dim", "BatchDim", "Shape"}


def method_rule(owner: str, name: str) -> str | None:
    return f"{owner}.{name}" if f"{owner}.{name}" in RULES else None


@ours
def named(ev: Machine, path: str) -> Value:
    owner, _, name = path.rpartition(".")
    public = path.removeprefix(f"{PACKAGE}.")
    if f"{public}.__call__" in RULES and owner == f"{PACKAGE}.nn":
        return _layer_class(ev, public)
    if public in RULES or public in TYPE_FUNCTIONS or public in _TYPES:
        return External(path)
    if is_kind(getattr(dtypes, name, None), dtypes.DType):
        return getattr(dtypes, name)
    if owner == f"{PACKAGE}.torchlike" and type(found := declaration(ev, owner, name)) in (Class, Function):
        return found if found.scope.source.name in FOLLOWED else External(path)
    source = library_source(owner, False) if owner.count(".") > 1 else None
    if source is None or source.package == owner:
        return External(path)
    for home in (PACKAGE, f"{PACKAGE}.nn"):  # A public name, by the path of the file that defines it.
        if name in _TYPES or name in TYPE_FUNCTIONS or ((model := modules.library(ev, home)) and name in model.cells):
            return modules.external(ev, f"{home}.{name}")
    return declaration(ev, owner, name)


def _layer_class(ev: Machine, public: str) -> Class:
    base = modules.external(ev, f"{PACKAGE}.nn.Module")
    scope = Scope(ALWAYS, base.scope.source, None, public)
    scope.cells |= {"__init__": External("layer.__init__"), "__call__": External("layer.__call__")}
    cls = Class(scope, public.rpartition(".")[2], [base])
    cls.order, cls.rule = [cls, base], public
    return cls


def declaration(ev: Machine, module: str, name: str) -> Value:
    """What our real source has under a name, following its imports."""
    scope = modules.library(ev, module, is_model=False)
    found = scope.cells.get(name, MISSING) if scope else MISSING
    if type(found) is Import and found.name and found.module.startswith(PACKAGE) and found.module != module:
        is_module = library_source(f"{found.module}.{found.name}", False) is not None
        return External(f"{found.module}.{found.name}") if is_module else declaration(ev, found.module, found.name)
    return External(f"{module}.{name}") if found is MISSING else modules.resolved(ev, found)


def declared(ev: Machine, public: str) -> Value:
    """The real class or function that has a public name."""
    if public in ev.declarations:
        return ev.declarations[public]
    owner, _, name = public.rpartition(".")
    if owner.rpartition(".")[2][:1].isupper():
        cls = declared(ev, owner)
        return attributes.lookup(cls, name) if type(cls) is Class else MISSING
    return declaration(ev, f"{PACKAGE}.{owner}".rstrip("."), name)


def bound_to_rule(
    ev: Machine, name: str, arguments: tuple[Value, ...], keywords: dict[Any, Value]
) -> dict[str, Value] | None:
    """An op may have parameters that its rule has no use for, or has under other names."""
    wanted = parameters_of(RULES[name])
    if (bound := bind(wanted, arguments, keywords)) is not None:
        return bound
    function = declared(ev, name)
    function, skip = (attributes.lookup(function, "__init__"), 1) if type(function) is Class else (function, 0)
    if type(function) is not Function:
        return None
    names = [each.arg for each in written_parameters(function.node)][skip:]
    if len(arguments) > len(names) or any(each not in names for each in keywords):
        advise_on_keywords(ev, name, [each for each in keywords if each not in names])
        return None
    bound = {}
    for own, value in (dict(zip(names, arguments, strict=False)) | keywords).items():
        at = names.index(own)
        if own in wanted.roles:
            bound[own] = value
        elif at < len(wanted.positional) and wanted.positional[at] not in names:
            bound[wanted.positional[at]] = value
    return bound if all(each in bound for each in wanted.required) else None


@ours
def call_by_name(ev: Machine, name: str, arguments: Value, keywords: dict[Any, Value]) -> Value:
    rule = name if name in RULES else method_rule("Tensor", name) if name.islower() and "." not in name else None
    if rule is None:
        function = MISSING if name.startswith(("optim.", "testing.")) else declared(ev, name)
        if type(function) is External and function.path == f"{PACKAGE}.{name}":
            advise_on_name(ev, name)
        return (
            ev.call(function, arguments, keywords)
            if type(function) is Function
            else calls.unfollowed(ev, arguments, keywords, True)
        )
    bound = (
        bound_to_rule(ev, rule, arguments, keywords) if type(arguments) is tuple and OTHERS not in keywords else None
    )
    result = ev.unknown() if bound is None else run_rule(ev, rule, bound)
    if name in ev.declarations and not is_known(result) and not (type(result) is Opaque and result.is_failed):
        return calls.follow(ev, ev.declarations[name], arguments, keywords, only_declared=True)
    return result
