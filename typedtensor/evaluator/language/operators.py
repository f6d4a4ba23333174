"""Operators, truth and subscripts."""

from typedtensor.evaluator.annotations.forms import UNION, apply_type
from typedtensor.evaluator.annotations.making import type_function_of
from typedtensor.evaluator.language import attributes, numbers, sequences
from typedtensor.evaluator.language.numbers import CONSTANTS, equality, negation
from typedtensor.evaluator.ops.running import apply, run_rule
from typedtensor.evaluator.state.effects import forget
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import mapped, present
from typedtensor.evaluator.values.objects import (
    FAILED,
    ITEMS,
    MISSING,
    OTHERS,
    Applied,
    Array,
    Choice,
    Class,
    Dict,
    External,
    Instance,
    List,
    Many,
    Opaque,
    Range,
    Tensor,
    TypeVariable,
    Value,
    alternatives,
    equal,
    holds_tensor,
    is_size,
    spelled,
)
from typedtensor.evaluator.values.symbols import OpenShape
from typedtensor.shapes.dims import PLAIN_INT
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.host import only_element

_TYPES = (Applied, Class, External, TypeVariable, type)
_SEQUENCES = (tuple, List, Many, OpenShape)
_MIRRORS = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def is_tensor(value: Value) -> bool:
    return type(value) is Tensor or (type(value) is Opaque and value.is_tensor)


def binary(ev: Machine, name: str, a: Value, b: Value) -> Value:
    """`name` is the operator's, as in `__add__`. It may be a comparison."""
    if type(a) is Choice:
        return ev.each(a if name in ("eq", "ne") else present(a), lambda each: binary(ev, name, each, b))
    if type(b) is Choice:
        return ev.each(b if name in ("eq", "ne") else present(b), lambda each: binary(ev, name, a, each))
    for own, other, method in ((a, b, name), (b, a, _MIRRORS.get(name, f"r{name}"))):
        if type(own) is Instance and (found := attributes.special(ev, own, f"__{method}__")) is not MISSING:
            return ev.call(found, (other,))
    if (is_tensor(a) or is_tensor(b)) and not (
        name in ("eq", "ne") and isinstance(a, str | None) | isinstance(b, str | None)
    ):
        if name in _MIRRORS and not is_tensor(a):
            name, a, b = _MIRRORS[name], b, a
        rule = f"{'Sparse' if getattr(a, 'is_sparse', False) else 'Tensor'}.__{name}__"
        return apply(ev, rule, a, b) if rule in RULES else ev.unknown()
    if name in _MIRRORS:
        return _comparison(ev, name, a, b)
    if name == "or" and any(isinstance(each, _TYPES) for each in (a, b)):
        return Applied(UNION, (a, b))
    if name == "or" and type(a) is type(b) is Dict:
        return Dict(ev.birth(), sequences.entries(ev, a) | sequences.entries(ev, b))
    if type(a) in _SEQUENCES or type(b) in _SEQUENCES:
        return sequences.combined(ev, name, a, b)
    if type(a) is Array or type(b) is Array:
        return ev.call(External("numpy.<operator>"), (name, a, b))
    return numbers.arithmetic(ev, name, attributes.as_value(ev, a), attributes.as_value(ev, b))


def _comparison(ev: Machine, name: str, a: Value, b: Value) -> Value:
    def test() -> Value:
        if name in ("eq", "ne"):
            return equality(ev, a, b) if name == "eq" else negation(equality(ev, a, b))
        return numbers.ordering(ev, name, a, b)

    may_be_array = [type(each) is Array or (type(each) is Opaque and not each.is_number) for each in (a, b)]
    if not any(may_be_array) or any(isinstance(each, str | None | tuple) for each in (a, b)):
        return test()
    # It gives a mask if it is of arrays, so it is a test only once it is tested.
    result = Opaque(numbers.birth_of(a, b), ev.unknown().label)
    result.truth = test
    return result


def unary(ev: Machine, name: str, value: Value) -> Value:
    if type(value) is Choice:
        return ev.each(ev.used(value), lambda each: unary(ev, name, each))
    if name == "pos":
        return value
    if is_tensor(value):
        return apply(ev, f"Tensor.__{name}__", value)
    if type(value) is Instance:
        return attributes.call_special(ev, value, f"__{name}__")
    if name == "neg" and isinstance(value, int | float):
        return -value
    return binary(ev, "sub", 0 if name == "neg" else -1, value)


def truth(ev: Machine, value: Value) -> Value:
    """A bool, or a `Choice` of them."""
    kind = type(value)
    if kind is bool or isinstance(value, CONSTANTS) or kind is tuple:
        return bool(value)
    if kind is Choice:
        return ev.resolved(mapped(ev.resolved(value), lambda each: truth(ev, each)))
    if kind is Opaque:
        if value.is_failed or value.birth.is_many:
            return ev.flag()
        if value.truth:
            return value.truth()
        if not value.formula and (int not in value.parts or bool in value.parts):
            return value.test(bool)
        value = value.as_size()
    if kind is Tensor:
        run_rule(ev, "bool", {"x": value}, _only_element)
        return ev.flag()
    if kind is Instance:
        found = [attributes.special(ev, value, name) for name in ("__bool__", "__len__")]
        return next((truth(ev, ev.call(each, ())) for each in found if each is not MISSING), True)
    if kind in (List, Dict, Many, OpenShape, Range):
        if kind is List and value.kind == "iterator":
            return True
        length = sequences.length(ev, value)
        return True if kind is Dict and len(value.cells) > 1 and OTHERS in value.cells else truth(ev, length)
    if is_size(value):
        return negation(numbers.sizes_equal(ev, value, 0))
    return ev.flag() if kind in (External, Array, Applied) or value is PLAIN_INT else True


def _only_element(x: Tensor) -> None:
    only_element("bool", x)


def identity(ev: Machine, a: Value, b: Value) -> Value:
    if type(a) is Choice or type(b) is Choice:
        return mapped(ev.resolved(a), lambda left: mapped(ev.resolved(b), lambda right: identity(ev, left, right)))
    if type(a) is type(b) and type(a) in (Instance, List, Dict) and not (a.birth.is_many or b.birth.is_many):
        return a is b
    if type(a) is bool or type(b) is bool:
        return equality(ev, a, b) if Opaque in (type(a), type(b)) else a is b
    if type(a) is type(b) is Opaque:
        return a is b or ev.flag()
    return ev.flag() if type(a) is type(b) is Tensor else equality(ev, a, b)


def contains(ev: Machine, container: Value, value: Value) -> Value:
    kind = type(container)
    if kind is Choice:
        return mapped(ev.resolved(container), lambda each: contains(ev, each, value))
    if kind is str and type(value) is str:
        return value in container
    if kind is Instance:
        return truth(ev, attributes.call_special(ev, container, "__contains__", value))
    if kind is Dict and sequences.is_key(value):
        found = ev.read(container, value)
        return mapped(found, lambda each: each is not MISSING or (OTHERS in container.cells and ev.flag()))
    if kind is Opaque and sequences.is_key(value) and not container.is_failed:
        return container.test(("in", value))
    items: Value = sequences.items_of(ev, container) if kind in (tuple, List, Dict, Range) else None
    is_few = type(items) is tuple and (len(items) <= 4 or all(map(sequences.is_key, alternatives(value))))
    if is_few and type(value) is not Tensor:
        return numbers.any_of(ev, [equal(each, value) or equality(ev, value, each) for each in items])
    return ev.flag()


def subscript(ev: Machine, value: Value, key: Value) -> Value:
    kind = type(value)
    if kind is Choice:
        return ev.each(ev.used(value), lambda each: subscript(ev, each, key))
    if is_tensor(value):
        return apply(ev, "Tensor.__getitem__", value, key)
    if kind is Instance and value.cls.record != "namedtuple":
        return attributes.call_special(ev, value, "__getitem__", key)
    if kind is Class and value.record == "enum":
        return value.cells.get(key, FAILED) if type(key) is str else ev.unknown()
    if kind in (Applied, Class) or (kind is External and _is_generic(value)):
        return apply_type(value, key)
    if type(key) is Choice:
        return ev.each(ev.used(key), lambda each: subscript(ev, value, each))
    if kind is Dict and value.factory is not None:
        return ev.call(External("dict.setdefault"), (value, key, ev.call(value.factory)))
    if kind is Dict:
        return sequences.looked_up(ev, value, key)
    if kind is Array:
        return ev.call(External("numpy.<subscript>"), (value, key))
    if kind is tuple and (complaint := _bad_subscript(ev, value, key)):
        ev.report("shape", complaint)
        return FAILED
    if kind in (*_SEQUENCES, Range, Instance, str):
        return sequences.indexed(ev, value, key)
    value = attributes.as_value(ev, value)
    if type(value) is not Opaque:
        return ev.unknown()
    if sequences.is_key(key):
        return attributes.stored(ev, value, f"[{key!r}]")
    made = numbers.derived(ev, "item", (value, key), value.kind) if is_size(key) or type(key) is Opaque else None
    return made or ev.unknown(value.kind)


def _bad_subscript(ev: Machine, items: tuple[Value, ...], key: Value) -> str | None:
    is_outside = type(key) is int and not -len(items) <= key < len(items)
    if not ((is_outside or type(key) is tuple) and ev.is_certain):
        return None
    if id(items) in ev.shapes:
        return f"the shape {spelled(items)} has no axis {key}" if is_outside else None
    advice = f"which has no item {key}" if is_outside else "and no tensor; take one out of it"
    return f"getitem: this is the tuple {spelled(items)}, {advice}" if holds_tensor(items) else None


def _is_generic(value: External) -> bool:
    return value.path.startswith(
        ("builtins.", "typing.", "collections.", "numpy.", "typedtensor.", "jaxtyping.")
    ) or bool(type_function_of(Applied(value, ())))


def set_subscript(ev: Machine, target: Value, key: Value, value: Value) -> None:
    kind = type(target)
    if kind is Choice:
        ev.each(ev.used(target), lambda each: set_subscript(ev, each, key, value))
    elif is_tensor(target):
        if "Tensor.__setitem__" in RULES:
            apply(ev, "Tensor.__setitem__", target, key, value)
    elif kind is Instance:
        attributes.call_special(ev, target, "__setitem__", key, value)
    elif type(key) is Choice:
        ev.each(key, lambda each: set_subscript(ev, target, each, value))
    elif kind is Dict:
        sequences.put(ev, target, key, value)
    elif kind is List:
        ev.each(
            ev.read(target, ITEMS),
            lambda items: ev.update(target, ITEMS, sequences.replaced(ev, target, items, key, value)),
        )
    elif kind is Opaque and sequences.is_key(key):
        attributes.store(ev, target, f"[{key!r}]", value)
    elif kind is not Array:
        forget(ev, target)
