"""Working on the alternatives of a `Choice`."""

from collections.abc import Callable

from typedtensor.evaluator.values.objects import MISSING, Choice, Condition, Value, equal


def given(value: Value, condition: Condition, way: bool) -> Value:
    """A value where a test has gone one way."""
    if type(value) is not Choice:
        return value
    if value.condition is condition:
        return value.yes if way else value.no
    yes, no = given(value.yes, condition, way), given(value.no, condition, way)
    return value if yes is value.yes and no is value.no else yes if equal(yes, no) else Choice(value.condition, yes, no)


def conditions_in(value: Value) -> list[Condition]:
    return [value.condition, *conditions_in(value.yes), *conditions_in(value.no)] if type(value) is Choice else []


def is_free(test: Value) -> bool:
    return all(each.is_free for each in conditions_in(test))


def present(value: Value, absent: tuple[Value, ...] = (None, MISSING)) -> Value:
    """A value without the alternatives that would only raise if it were used, unless it has no others."""
    if type(value) is not Choice:
        return value
    yes, no = present(value.yes, absent), present(value.no, absent)
    if any(yes is each for each in absent):
        return no
    if any(no is each for each in absent):
        return yes
    return value if yes is value.yes and no is value.no else Choice(value.condition, yes, no)


def mapped(value: Value, change: Callable[[Value], Value]) -> Value:
    """Each alternative, changed by a function that has no effects."""
    if type(value) is not Choice:
        return change(value)
    yes = given(mapped(value.yes, change), value.condition, True)
    no = given(mapped(value.no, change), value.condition, False)
    return yes if equal(yes, no) else Choice(value.condition, yes, no)
