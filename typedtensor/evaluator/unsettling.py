"""A function that is checked alone may be called at any time, so what the program changes may have any value there."""

import ast
from collections.abc import Iterator

from typedtensor.evaluator.annotations.making import Maker
from typedtensor.evaluator.language import attributes, classes
from typedtensor.evaluator.state.effects import forget, holders_in
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.syntax import CONSTRUCTORS, changed_by, changes_in_module, definitions_in, parameters_of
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
from typedtensor.shapes.polynomials import Polynomial


def unsettle_scope(ev: Machine, scope: Scope, node: ast.AST) -> None:
    """Forget the variables that have more than one value, and what is changed through the others."""
    own, inner = changed_by(node), [changed_by(each) for each in definitions_in(node)]
    assigned, changes = own.assigned.copy(), changes_in_module(ev.source.tree)
    assigned.update(each.arg for each in (parameters_of(node) if scope.parent else ()))
    rebound = {name for name, count in assigned.items() if count > 1}.union(*(each.outer for each in inner))
    changed = set().union(*(each.objects - each.assigned.keys() for each in inner))
    for name, value in list(scope.cells.items()):
        if name in rebound and type(value) not in (Function, Class, Import) and name != "__name__":
            ev.write(scope, name, Opaque(ev.birth(), name))
        elif name in changed and type(contents := attributes.contents_of(ev, value)) in (List, Dict):
            # As a function's name does, its entry in a registry most likely keeps its meaning.
            entries = {key: each for key, each in contents.cells.items() if type(each) in (Function, Class)}
            forget(ev, contents)
            spelt = _keys_spelt(node, name) if entries else ()
            for key, each in entries.items():
                if key not in spelt:
                    ev.write(contents, key, each)
    _forget_attributes(ev, list(scope.cells.values()), changes.outside | changes.inside, (Opaque,))


def _keys_spelt(node: ast.AST, name: str) -> set[object]:
    """The constants and keywords in the functions that change a variable's dict, which may replace those entries."""
    parts = [part for each in definitions_in(node) if name in changed_by(each).objects for part in ast.walk(each)]
    return {
        x.value if isinstance(x, ast.Constant) else x.arg for x in parts if isinstance(x, ast.Constant | ast.keyword)
    }


def _forget_attributes(ev: Machine, values: list[Value], names: set[str], kept: tuple[type, ...]) -> None:
    for holder in holders_in(*values) if names else ():
        if type(holder) is not Instance:
            continue
        contents = attributes.contents_of(ev, holder)  # A dict's items may be its attributes.
        for each in [holder, *[contents] * (type(contents) is Dict)]:
            for name in names & each.cells.keys():
                if type(each.cells[name]) not in kept:
                    ev.write(each, name, Opaque(ev.birth(), name))


def unsettle_object(ev: Machine, value: Value, is_argument: bool = False) -> None:
    """Put an object that was made up, and those in it, in any state that they can come to."""
    instances = [each for each in holders_in(value) if type(each) is Instance and each.birth.time > 0]
    if not instances:
        return
    changes = changes_in_module(ev.source.tree)
    mode = Choice(Condition(ev.birth(), is_free=not is_argument), True, False)
    mode.condition.is_taken_for_granted = is_argument
    for instance in instances:
        if attributes.lookup(instance.cls, "training") is True:
            ev.write(attributes.holder_of(ev, instance), "training", mode)
        for method, names in _mutators(instance.cls):
            _run_once(ev, instance, method, names)
    # A layer that may be replaced is also used as it is. What else is set from outside may be only a placeholder.
    _forget_attributes(ev, [value], changes.outside, (Polynomial, Opaque, Instance))
    if changes.converts:
        ev.call(External("evaluator.convert"), (value, ev.unknown()))


def _mutators(cls: Class) -> Iterator[tuple[Function, set[str]]]:
    for each in cls.order:
        for name, method in each.methods.items() if not each.scope.source.is_library else ():
            first = [parameter.arg for parameter in parameters_of(method.node)][:1]
            names = {attribute for owner, attribute in changed_by(method.node).attributes if [owner] == first}
            if names and name not in CONSTRUCTORS and method.kind == "function":
                yield method, names


def _run_once(ev: Machine, instance: Instance, method: Function, names: set[str]) -> None:
    """Join what a method makes of an object's attributes with what they are."""
    maker = Maker(ev, attributes.variables_of(ev, instance, method.owner), True)
    maker.declared = []
    with ev.for_many(), ev.silenced():
        outcome = ev.trial(lambda: classes.run_made_up(ev, method, instance, maker))
    changes = outcome.changes if outcome else {}
    for (holder, key), new in changes.items():
        if not isinstance(holder, Scope):
            join = ev.join()
            join.label = f"self.{key}"
            ev.write(holder, key, join(holder.cells.get(key, MISSING), new))
    for name in sorted(names):
        declared = attributes.declared(ev, instance, name, Opaque(ev.birth(), f"self.{name}", is_input=True))
        if holds_tensor(declared) and type(declared) is Choice:
            ev.write(instance, name, declared)
        elif (instance, name) not in changes and type(instance.cells.get(name)) not in (List, Dict, Tensor):
            ev.write(instance, name, Opaque(ev.birth(), f"self.{name}"))  # It was not reached, from this state.
