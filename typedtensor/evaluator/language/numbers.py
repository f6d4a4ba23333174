"""Arithmetic, comparison and truth for what is not a tensor."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from math import prod
from numbers import Real
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import mapped
from typedtensor.evaluator.values.objects import (
    FAILED,
    ITEMS,
    Choice,
    Class,
    Condition,
    External,
    Function,
    Instance,
    List,
    Marker,
    Opaque,
    Tensor,
    Value,
    equal,
    is_size,
    key_of,
)
from typedtensor.evaluator.values.symbols import ALWAYS, Birth, Kind, OpenShape, Symbol, new_size, symbols_in
from typedtensor.shapes.dims import PLAIN_INT, UNKNOWN, Symbolic, Unknown
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Polynomial, Size

_OF_SIZES = ("add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift")
CONSTANTS = (int, float, complex, str, bytes, type(None), type(Ellipsis))


def size_of(value: Value) -> Size:
    """A value that is used as a size."""
    if type(value) is Opaque:
        return value.as_size()
    return int(value) if type(value) is bool else value if is_size(value) or value is PLAIN_INT else UNKNOWN


def birth_of(*values: Value) -> Birth:
    """What is computed from some values is as old as the youngest."""
    births = [each.birth for value in values for each in ([value] if type(value) is Opaque else symbols_in(value))]
    return max(births, key=lambda birth: (birth.is_many, birth.time), default=ALWAYS)


def is_input(*values: Value) -> bool:
    """Whether the user chooses all of some values."""
    return all(
        value.is_input
        if type(value) is Opaque
        else all(each.kind in (Kind.NAMED, Kind.DECLARED) for each in symbols_in(value))
        for value in values
    )


def derived(ev: Machine, name: str, operands: tuple[Value, ...], kind: type | None) -> Opaque:
    """An unknown function of some values, which is one value whenever they are the same."""
    key = name, key_of(operands)
    if key not in ev.derived or any(isinstance(each, Unknown) for each in operands):
        made = ev.derived[key] = Opaque(birth_of(*operands), ev.unknown().label, kind, is_input(*operands))
        made.is_taken_for_granted = any(type(each) is Opaque and each.is_taken_for_granted for each in operands)
        made.lineage = next((each.lineage for each in operands if type(each) is Opaque and each.lineage), None)
    found: Opaque = ev.derived[key]
    return found


def derived_size(ev: Machine, name: str, *operands: Value) -> Size:
    """Such as `max(a, b)`. It may well be 0 or 1."""
    if any(isinstance(each, Unknown) for each in operands):
        return next(each for each in operands if isinstance(each, Unknown))
    made = derived(ev, name, operands, object)
    if int not in made.parts:
        symbol = Symbol(Kind.NAMED if made.is_input else Kind.JOINED, made.birth, least=0)
        symbol.is_nameless = True
        made.parts[int] = new_size(str(made), symbol)
    return made.as_size()


def arithmetic(ev: Machine, name: str, a: Value, b: Value) -> Value:
    if isinstance(a, CONSTANTS) and isinstance(b, CONSTANTS):
        return _of_constants(ev, name, a, b)
    if a is FAILED or b is FAILED:
        return FAILED
    if not all(type(each) in (Opaque, float, bool) or is_size(each) or each is PLAIN_INT for each in (a, b)):
        return ev.unknown(str if str in (type(a), type(b)) else None)
    kinds = {
        each.kind if type(each) is Opaque and not each.is_number else getattr(each, "kind", type(each))
        for each in (a, b)
    }
    is_plain = all(type(each) is not Opaque or (each.is_number and not each.is_tensor) for each in (a, b))
    if Opaque not in (type(a), type(b)) and float not in kinds and name in _OF_SIZES:
        return _of_sizes(ev, name, size_of(a), size_of(b))
    is_float = is_plain and (name == "truediv" or float in kinds)
    made = derived(
        ev,
        name,
        (a, b),
        str
        if str in kinds
        else float
        if is_float
        else (object if name in ("add", "mul") and object in kinds else Real)
        if is_plain
        else None,
    )
    if name == "truediv" and float not in kinds:
        made.quotient = a, b
    elif name in _OF_SIZES and not is_float:
        made.formula = lambda: _of_sizes(ev, name, size_of(a), size_of(b))
    return made


def _of_constants(ev: Machine, name: str, a: Any, b: Any) -> Value:
    growth = {"pow": b, "lshift": b, "mul": b if isinstance(a, str | bytes) else a if isinstance(b, str | bytes) else 0}
    if isinstance(count := growth.get(name), int) and count > limits.TEXT:
        return ev.unknown(object)
    if name == "mod" and isinstance(a, str | bytes):
        return formatted(ev, str.__mod__, a, b) if type(a) is str else ev.unknown(object)
    try:
        result = getattr(operator, f"__{name}__")(a, b)
    except (ArithmeticError, TypeError, ValueError):
        return ev.unknown(object)
    if (
        abs(result) >= 2**64
        if isinstance(result, int)
        else isinstance(result, str | bytes) and len(result) > limits.TEXT
    ):
        return ev.unknown(object)
    if type(result) is int and (a in ev.chosen or b in ev.chosen):
        ev.chosen.add(result)
    return result


def formatted(ev: Machine, fill: Callable[..., str], template: str, *values: Value) -> Value:
    """A template, filled with numbers and strings. A width of thousands would only take memory."""
    parts = [part for each in values for part in (each if type(each) is tuple else (each,))]
    if all(type(each) in (int, float, str) for each in parts) and not re.search(r"\d{4}|\*|{[^}]*{", template):
        with suppress(TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            return text if len(text := fill(template, *values)) <= limits.TEXT else ev.unknown(str)
    return ev.unknown(str)


def _of_sizes(ev: Machine, name: str, a: Size, b: Size) -> Size:
    try:
        if name not in ("pow", "lshift", "rshift"):
            return getattr(operator, name)(a, b)
        if name == "pow":
            return prod([a] * b) if type(b) is int and 0 <= b <= 8 else derived_size(ev, name, a, b)
        power = 2**b if type(b) is int and 0 <= b <= 64 else derived_size(ev, "pow", 2, b)
        return a * power if name == "lshift" else a // power
    except (ShapeError, ArithmeticError, TypeError):
        return UNKNOWN


def negation(test: Value) -> Value:
    return mapped(test, operator.not_)


def all_of(ev: Machine, tests: list[Value]) -> Value:
    return reduce(lambda a, b: ev.choose(a, b, False), tests, True)


def any_of(ev: Machine, tests: list[Value]) -> Value:
    return reduce(lambda a, b: ev.choose(a, True, b), tests, False)


def _test(ev: Machine, key: Any, is_free: bool, prepare: Callable[[Condition], None]) -> Value:
    """In a loop, a test on sizes holds for one turn: the first turn's `0 == n - 1` is not the second's."""
    if (key, None) not in ev.derived and (key, ev.loop) not in ev.derived:
        condition = Condition(ev.birth() if ev.loop else Birth(0), is_free)
        prepare(condition)
        ev.derived[key, ev.loop] = Choice(condition, True, False)
    return ev.resolved(ev.derived.get((key, None)) or ev.derived[key, ev.loop])


def _is_steady(size: Size) -> bool:
    return isinstance(size, int | Polynomial) and not any(each.birth.is_many for each in symbols_in(size))


def sizes_equal(ev: Machine, a: Size, b: Size) -> Value:
    if not (_is_steady(a) and _is_steady(b) and _is_steady(gap := a - b)):
        return ev.flag()
    if isinstance(gap, int):
        return bool(gap == 0)
    is_free = all(each.kind is not Kind.INDEX and each.kind is not Kind.JOINED for each in symbols_in(gap))
    return _test(ev, frozenset((gap.key, (-gap).key)), is_free, lambda made: setattr(made, "equation", (a, b)))


def is_less(ev: Machine, a: Size, b: Size) -> Value:
    if not (_is_steady(a) and _is_steady(b) and _is_steady(gap := a - b)):
        return ev.flag()
    if isinstance(gap, int):
        return bool(gap < 0)
    if next(iter(gap.terms.values())) < 0:  # So that `a < b` and `b <= a` are one test.
        return negation(is_less(ev, b, a + 1))
    return _test(ev, ("less", gap.key), False, lambda made: setattr(made, "negative", gap))


def ordering(ev: Machine, name: str, a: Value, b: Value) -> Value:
    """`name` is "lt", "le", "gt" or "ge"."""
    if isinstance(a, CONSTANTS) and isinstance(b, CONSTANTS):
        try:
            return getattr(operator, name)(a, b)
        except TypeError:
            return ev.flag()
    if isinstance(size_of(a), Unknown) or isinstance(size_of(b), Unknown):
        is_scalar = all(type(each) is Opaque or isinstance(each, CONSTANTS) for each in (a, b))
        return _guess(derived(ev, name, (a, b), object)) if is_scalar else ev.flag()
    a, b = (size_of(b), size_of(a)) if name in ("gt", "le") else (size_of(a), size_of(b))
    return is_less(ev, a, b) if name in ("lt", "gt") else negation(is_less(ev, a, b))


def _guess(value: Opaque, subject: Value = None) -> Value:
    test = value.test(bool)
    test.condition.is_free, test.condition.subject = False, subject
    return test


def is_none(ev: Machine, value: Value) -> Value:
    if type(value) is Opaque:
        return (
            False
            if value.formula or value.kind is float
            else ev.flag()
            if value.is_failed or value.birth.is_many
            else value.test(None)
        )
    return (
        ev.flag()
        if type(value) is External and not value.path.startswith(("typedtensor", "builtins"))
        else value is None
    )


def equality(ev: Machine, a: Value, b: Value) -> Value:
    if type(a) is Choice or type(b) is Choice:
        return mapped(ev.resolved(a), lambda left: mapped(ev.resolved(b), lambda right: equality(ev, left, right)))
    if isinstance(a, CONSTANTS) and isinstance(b, CONSTANTS):
        return a == b
    if a is None or b is None:
        return is_none(ev, b if a is None else a)
    if type(a) is List and type(b) is List:
        return equality(ev, ev.read(a, ITEMS), ev.read(b, ITEMS))
    if type(a) is OpenShape or type(b) is OpenShape:
        return _shapes_equal(ev, ev.knowledge.shape(a), ev.knowledge.shape(b))
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all_of(ev, [equality(ev, x, y) for x, y in zip(a, b, strict=True)])
    if (is_size(a) or is_size(b)) and all(is_size(each) or type(each) is Opaque for each in (a, b)):
        return sizes_equal(ev, size_of(a), size_of(b))
    if type(a) is Opaque or type(b) is Opaque:
        unknown, other = (a, b) if type(a) is Opaque else (b, a)
        if type(other) is bool:
            return unknown.test(bool) if other else negation(unknown.test(bool))
        if type(other) is Opaque and (int in a.parts or int in b.parts or (a.is_input and b.is_input)):
            return sizes_equal(ev, a.as_size(), b.as_size())
        if unknown.birth.is_many or type(other) in (List, Tensor):
            return ev.flag()
        return _guess(derived(ev, "eq", (unknown, other), object), unknown if _is_unique(other) else None)
    return equal(a, b) if _is_unique(a) and _is_unique(b) else ev.flag()


def _is_unique(value: Value) -> bool:
    """Whether a value is known to equal only itself."""
    if type(value) is Instance:
        return value.cls.record == "enum"
    if type(value) is External:
        return value.path.startswith("builtins.")
    if isinstance(value, type):
        return type(value).__name__ == "_Marker" and bool(getattr(value, "itemsize", 1))
    return not isinstance(value, Symbolic) and isinstance(value, (*CONSTANTS, Class, Function, Marker))


def _shapes_equal(ev: Machine, a: Value, b: Value) -> Value:
    if type(a) is not OpenShape and type(b) is not OpenShape:
        return equality(ev, a, b)
    shape, other = (a, b) if type(a) is OpenShape else (b, a)
    if type(other) is not tuple or shape.lead.birth.is_many:
        return equal(a, b) or ev.flag()
    rank = len(other) - len(shape.first) - len(shape.last)
    return rank >= 0 and all_of(
        ev, [sizes_equal(ev, shape.lead.rank(), rank), equality(ev, shape.around(shape.lead.dims(rank)), other)]
    )
