"""A function that is checked alone may be called at any time, so what the program changes may have any value there."""

import ast
from collections.abc import Iterator

from typedtensor.evaluator.annotations.forms import read_type
from typedtensor.evaluator.annotations.making import Maker
from typedtensor.evaluator.language import attributes, calls, classes
from typedtensor.evaluator.state.effects import forget, holders_in
from typedtensor.evaluator.state.machine import Activation, Machine
from typedtensor.evaluator.syntax import changed_by, definitions_in, parameters_of
from typedtensor.evaluator.values.objects import (
    MISSING,
    Choice,
    Class,
    Condition,
    Dict,
    External,
    Function,
    Import,
    Instance,
    List,
    Opaque,
    Scope,
    Tensor,
    Value,
    holds_tensor,
)
from typedtensor.evaluator.values.symbols import Loop
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Polynomial

_CONSTRUCTORS = ("__init__", "__post_init__")


def unsettle_scope(ev: Machine, scope: Scope, node: ast.AST) -> None:
    """Forget the variables that have more than one value, and what is changed through the others."""
    own, inner = changed_by(node), [changed_by(each) for each in definitions_in(node)]
    assigned = own.assigned.copy()
    assigned.update(each.arg for each in (parameters_of(node) if scope.parent else ()))
    rebound = {name for name, count in assigned.items() if count > 1}.union(*(each.outer for each in inner))
    changed = set().union(*(each.objects - each.assigned.keys() for each in inner))
    for name, value in list(scope.cells.items()):
        if name in rebound and type(value) not in (Function, Class, Import) and name != "__name__":
            ev.write(scope, name, Opaque(ev.birth(), name))
        elif name in changed and type(value) in (List, Dict):
            forget(ev, value)
    _forget_attributes(ev, list(scope.cells.values()), _changed_attributes(ev.source.tree, by_self=True), (Opaque,))


def _changed_attributes(tree: ast.AST, by_self: bool) -> set[str]:
    """Those that a module sets from outside their objects, and with `by_self` from their own methods too."""
    found = set()
    for node in (tree, *definitions_in(tree)):
        for owner, name in changed_by(node).attributes:
            if owner != "self" or (by_self and getattr(node, "name", "") not in _CONSTRUCTORS):
                found.add(name)
    return found


def _forget_attributes(ev: Machine, values: list[Value], names: set[str], kept: tuple[type, ...]) -> None:
    for holder in holders_in(*values) if names else ():
        for name in names & holder.cells.keys() if type(holder) is Instance else ():
            if type(holder.cells[name]) not in kept:
                ev.write(holder, name, Opaque(ev.birth(), name))


def unsettle_object(ev: Machine, value: Value) -> None:
    """Put an object that was made up, and those in it, in any state that they can come to."""
    instances = [each for each in holders_in(value) if type(each) is Instance and each.birth.time > 0]
    if not instances:
        return
    mode = Choice(Condition(ev.birth(), is_free=True), True, False)
    for instance in instances:
        if attributes.lookup(instance.cls, "training") is True:
            ev.write(instance, "training", mode)
        for method, names in _mutators(instance.cls):
            _run_once(ev, instance, method, names)
    # A layer that may be replaced is also used as it is. What else is set from outside may be only a placeholder.
    _forget_attributes(ev, [value], _changed_attributes(ev.source.tree, by_self=False), (Polynomial, Opaque, Instance))
    if any(changed_by(each).converts for each in (ev.source.tree, *definitions_in(ev.source.tree))):
        ev.call(External("evaluator.convert"), (value, ev.unknown()))


def _mutators(cls: Class) -> Iterator[tuple[Function, set[str]]]:
    for each in cls.order:
        for name, method in each.methods.items() if not each.scope.source.is_library else ():
            first = [parameter.arg for parameter in parameters_of(method.node)][:1]
            names = {attribute for owner, attribute in changed_by(method.node).attributes if [owner] == first}
            if names and name not in _CONSTRUCTORS and method.kind == "function":
                yield method, names


def _run_once(ev: Machine, instance: Instance, method: Function, names: set[str]) -> None:
    """Join what a method makes of an object's attributes with what they are."""

    def run() -> Value:
        scope = calls.new_scope(ev, method, instance)
        maker = Maker(ev, scope.variables, True)
        maker.declared = []
        scope.cells.update(classes.made_up_arguments(ev, method, maker, "", 1))
        scope.cells[parameters_of(method.node)[0].arg] = instance
        return calls.run_body(ev, method, scope)

    outer, ev.loop = ev.loop, Loop(ev.time)
    ev.stack.append(Activation(method, ev.scope, ev.node, ev.knowledge, instance, False))
    try:
        with ev.silenced():
            outcome = ev.trial(run)
    finally:
        ev.stack.pop()
        ev.loop.is_over, ev.loop = True, outer
    changes = outcome.changes if outcome else {}
    for (holder, key), new in changes.items():
        if not isinstance(holder, Scope):
            join = ev.join()
            join.label = f"self.{key}"
            ev.write(holder, key, join(holder.cells.get(key, MISSING), new))
    for name in sorted(names):
        declared = _declared(ev, instance, name)
        if holds_tensor(declared) and type(declared) is Choice:
            ev.write(instance, name, declared)
        elif (instance, name) not in changes and type(instance.cells.get(name)) not in (List, Dict, Tensor):
            ev.write(instance, name, Opaque(ev.birth(), f"self.{name}"))  # It was not reached, from this state.


def _declared(ev: Machine, instance: Instance, name: str) -> Value:
    for cls in instance.cls.order:
        if name in cls.annotations:
            maker = Maker(ev, attributes.variables_of(ev, instance, cls))
            try:
                source = Opaque(ev.birth(), f"self.{name}", is_input=True)
                return maker.value(read_type(ev, cls.annotations[name], cls.scope), str(source), source)
            except ShapeError:
                break
    return None
