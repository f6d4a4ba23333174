"""The statements that define a function, a class or an alias."""

import ast
from typing import Any

from typedtensor.evaluator.annotations.forms import read_type
from typedtensor.evaluator.language import (
    classes,
    statements,
)
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    MISSING,
    External,
    Function,
    Opaque,
    Scope,
    TypeVariable,
    Value,
)
from typedtensor.shapes.registry import RULES


def _with_type_parameters(ev: Machine, node: Any, parent: Scope) -> Scope:
    """The scope that holds Python 3.12's type parameters, if a definition has any."""
    if not getattr(node, "type_params", None):
        return parent
    scope = Scope(ev.birth(), parent.source, parent, parent.name)
    scope.variables = parent.variables
    for each in node.type_params:
        bound = getattr(each, "bound", None)
        scope.cells[each.name] = TypeVariable(each.name, type(each).__name__, bound and read_type(ev, bound, parent))
    return scope


def _qualified(scope: Scope, name: str) -> str:
    return name if scope.name == "<module>" else f"{scope.name}.{name}"


def new_function(ev: Machine, node: Any, name: str) -> Function:
    declared, scope = node.args, ev.scope
    positional = [*declared.posonlyargs, *declared.args]
    pairs = [
        *zip(reversed(positional), reversed(declared.defaults), strict=False),
        *zip(declared.kwonlyargs, declared.kw_defaults, strict=True),
    ]
    defaults = {each.arg: ev.evaluate(default) for each, default in pairs if default is not None}
    home = scope.parent if scope.cls and scope.parent else scope  # A method does not see its class's variables.
    function = Function(ev.birth(), node, _with_type_parameters(ev, node, home), _qualified(scope, name), defaults)
    function.owner = scope.cls
    return function


def _decorated(ev: Machine, node: Any, value: Value) -> Value:
    for decorator in reversed(node.decorator_list):
        if ev.scope.source.is_declaration and getattr(decorator, "id", "") not in ("property", "staticmethod"):
            continue
        function = ev.evaluate(decorator)
        ev.node = decorator
        value = ev.call(function, (value,))
    return value


def define_function(ev: Machine, node: ast.FunctionDef) -> None:
    function, path = new_function(ev, node, node.name), f"{ev.scope.source.name}.{node.name}"
    if ev.scope.source is ev.source and not ev.stack and not ev.is_importing:
        ev.functions.setdefault(node, function)
    if function.owner:
        function.owner.methods[node.name] = function
    value = _decorated(ev, node, function)
    if type(value) is Opaque and not value.is_failed:
        value.parts[Function] = function  # So it is bound as a method is, and may change its object.
    if path in RULES and ev.scope.parent is None and not ev.scope.source.is_library:
        ev.declarations[path], value = function, External(path)
    if value is not MISSING:
        statements.set_variable(ev, node.name, value)


def define_class(ev: Machine, node: ast.ClassDef) -> None:
    home = _with_type_parameters(ev, node, ev.scope)
    with ev.inside(home):
        bases = [ev.evaluate(each) for each in node.bases]
    scope = Scope(ev.birth(), home.source, home, _qualified(ev.scope, node.name))
    cls = scope.cls = classes.new_class(ev, scope, scope.name, bases)
    if home is not ev.scope:
        cls.parameters = list(home.cells.values())
    if any(each.arg == "metaclass" and "ABCMeta" not in ast.unparse(each.value) for each in node.keywords):
        cls.foreign.add("metaclass")
    with ev.inside(scope):
        ev.execute(node.body)
    classes.finish_class(ev, cls, node)
    statements.set_variable(ev, node.name, _decorated(ev, node, cls))


def define_alias(ev: Machine, node: Any) -> None:
    statements.set_variable(ev, node.name.id, read_type(ev, node.value, _with_type_parameters(ev, node, ev.scope)))
