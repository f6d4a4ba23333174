"""A model that nothing calls is still tried: as a factory or its own defaults make it, on an unknown input."""

from functools import partial

from typedtensor.evaluator import limits
from typedtensor.evaluator.language import attributes, calls
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.syntax import parameters_of
from typedtensor.evaluator.unsettling import unsettle_object
from typedtensor.evaluator.values.objects import ITEMS, MISSING, Function, List, Method, Opaque, Value, alternatives


def is_model(value: Value) -> bool:
    return attributes.is_module(value) and not value.cls.rule


def makes_model(function: Function, receiver: Value, result: Value) -> bool:
    """Whether its defaults may show more than checking it alone did, which gave `result`."""
    if function.scope.parent is not None:
        return False
    if function.owner is None:
        return any(map(is_model, alternatives(result)))
    has_sizes = any(type(each) in (int, tuple, List) for each in function.defaults.values())
    return function.node.name == "__init__" and has_sizes and is_model(receiver) and not function.owner.subclasses


def try_out(ev: Machine, function: Function) -> None:
    """It adds a report only for an op that has none."""
    start, reported, chosen = len(ev.reports), {each.places[-1] for each in ev.reports}, set(ev.chosen)
    ev.scope = calls.new_scope(ev, function, None)
    ev.node = parameters_of(function.node)[-1] if function.owner else function.node.body[-1]
    with ev.silenced():
        made = _briefly(ev, function.owner or function, function)
    ev.trial(lambda: ev.each(made, partial(_call, ev)))
    found, ev.chosen = ev.reports[start:], chosen
    ev.reports[start:] = [each for each in found if each.code in ("shape", "dtype") and each.places[-1] not in reported]


def _call(ev: Machine, model: Value) -> None:
    if is_model(model):
        unsettle_object(ev, model)
        if type(method := attributes.special(ev, model, "__call__")) is Method and type(method.function) is Function:
            _briefly(ev, method, method.function)


def _briefly(ev: Machine, callee: Value, function: Function) -> Value:
    start = ev.steps = ev.last_op = limits.STEPS - min(limits.TRYOUT_STEPS, ev.tryout_steps)
    try:
        return ev.call(callee, (), _required(ev, function))
    finally:
        ev.tryout_steps -= ev.steps - start
        ev.steps = ev.last_op = 0


def _required(ev: Machine, function: Function) -> dict[str, Value]:
    names = [each.arg for each in parameters_of(function.node)[function.owner is not None :]]
    unset = [name for name in names if _is_placeholder(function.defaults.get(name, MISSING))]
    made = {name: Opaque(ev.birth(), name, is_input=True) for name in unset}
    for name in made.keys() & function.defaults.keys():
        made[name].least = 0
    return made


def _is_placeholder(default: Value) -> bool:
    """A default that is empty, or no size, most likely marks a value that callers are to give."""
    default = default.cells[ITEMS] if type(default) is List else default
    return default is MISSING or (type(default) is tuple and not default) or (type(default) is int and default <= 0)
