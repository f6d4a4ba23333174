"""What code that is not followed may have done to the values that it was given."""

import ast
from collections.abc import Callable

from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.syntax import changed_by
from typedtensor.evaluator.values.objects import (
    BOUND,
    ITEMS,
    OTHERS,
    Choice,
    Dict,
    Function,
    Holder,
    Instance,
    List,
    Many,
    Method,
    Opaque,
    Scope,
    Value,
)
from typedtensor.evaluator.values.symbols import Birth, Kind, Loop, Symbol, new_size


def unknown_items(ev: Machine, label: str | ast.AST = "items") -> Many:
    birth = ev.birth()
    count = new_size(f"len({Opaque(birth, label)})", Symbol(Kind.JOINED, birth))
    return Many(any_item(ev), count)


def any_item(ev: Machine, kind: type | None = None) -> Opaque:
    """An unknown value that stands for many."""
    time = ev.birth().time
    return Opaque(Birth(time, Loop(time, is_over=True)), kind=kind)


def holders_in(*values: Value, captured: Callable[[Function], list[Value]] | None = None) -> list[Holder]:
    """The lists, dicts and objects that can be reached from some values."""
    found: dict[Holder, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind is tuple or kind is Method:
            pending += value
        elif kind is Choice:
            pending += (value.yes, value.no)
        elif kind is Many:
            pending += (value.item, value.before, value.after)
        elif kind is Opaque:
            pending.append(value.parts.get(Holder))
        elif kind in (List, Dict, Instance, Function) and value not in found:
            found[value] = None
            pending += value.originals
            pending += captured(value) if kind is Function and captured else value.cells.values()
    return [each for each in found if type(each) is not Function]


def forget(ev: Machine, *values: Value) -> None:
    """Make unknown all that can be changed through some values."""
    for holder in holders_in(*values, captured=lambda function: _captured(ev, function)):
        if isinstance(holder, List):
            if holder.kind != "iterator":
                ev.write(holder, ITEMS, unknown_items(ev))
        elif not (
            isinstance(holder, Instance) and (holder.cls.is_frozen or holder.cls.record in ("enum", "namedtuple"))
        ):
            for key in [*holder.cells, OTHERS]:
                ev.write(holder, key, () if key is BOUND else Opaque(ev.birth(), str(key)))


def _captured(ev: Machine, function: Function) -> list[Value]:
    """Forget the outer variables that a function assigns, and give the objects that it changes."""
    changes, found = changed_by(function.node), []
    scope: Scope | None = function.scope
    while scope is not None:
        for name in changes.outer & scope.cells.keys():
            ev.write(scope, name, Opaque(ev.birth(), name))
        found += [scope.cells[name] for name in sorted(changes.objects & scope.cells.keys())]
        scope = scope.parent
    return found
