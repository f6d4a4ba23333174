"""Tuples, lists, shapes, ranges and dicts: their items, lengths, parts and joins."""

from collections.abc import Callable
from functools import reduce
from numbers import Real
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.language import attributes, numbers
from typedtensor.evaluator.language.numbers import size_of
from typedtensor.evaluator.ops.running import apply
from typedtensor.evaluator.state.effects import any_item, unknown_items
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import mapped, present
from typedtensor.evaluator.values.objects import (
    FAILED,
    ITEMS,
    MISSING,
    OTHERS,
    Array,
    Choice,
    Class,
    Counter,
    Dict,
    Function,
    Instance,
    List,
    Many,
    Opaque,
    Range,
    Tensor,
    TypeVariable,
    Value,
    equal,
)
from typedtensor.evaluator.values.symbols import OpenShape
from typedtensor.shapes.dims import UNKNOWN, VARYING
from typedtensor.shapes.polynomials import Size


def items_of(ev: Machine, value: Value) -> Value:
    """What iterating gives: a tuple, a `Many`, or a `Choice` of those."""
    kind = type(value)
    if kind is tuple or kind is Many:
        return value
    if kind is Choice:
        return ev.each(ev.used(value), lambda each: items_of(ev, each))
    if kind is List:
        if value.inputs and not all(
            equal(holder.cells.get(key, MISSING), old) for (holder, key), old in value.inputs.items()
        ):
            return unknown_items(ev)
        return mapped(ev.read(value, ITEMS), lambda items: items if type(items) in (tuple, Many) else unknown_items(ev))
    if kind is Range:
        count = length(ev, value)
        is_short = all(isinstance(each, int) for each in value) and count <= limits.UNROLLED_TURNS
        return tuple(range(*value)) if is_short else Many(Counter(value), count)
    if kind is Dict:
        return dict_items(ev, value, lambda key, _: key)
    if kind is OpenShape:
        shape = ev.knowledge.shape(value)
        return shape if type(shape) is tuple else Many(UNKNOWN, shape.lead.rank(), shape.first, shape.last)
    if kind is Tensor or (kind is Opaque and value.is_tensor):
        row, count = apply(ev, "Tensor.__iter__", value), length(ev, value)
        return (row,) * count if type(count) is int and count <= limits.UNROLLED_TURNS else Many(row, count)
    if kind is str and len(value) <= limits.UNROLLED_TURNS:
        return tuple(value)
    if kind is Instance:
        return _instance_items(ev, value)
    if kind is Class and value.record == "enum":
        return tuple(each for each in value.cells.values() if type(each) is Instance and each.cls is value)
    if kind is TypeVariable:
        return (value,)
    if kind is Opaque and not value.is_failed:
        return Many(any_item(ev, Real if value.item_kind else object if value.kind else None), length(ev, value))
    return Many(FAILED, UNKNOWN) if value is FAILED else unknown_items(ev)


def _instance_items(ev: Machine, value: Instance) -> Value:
    if value.cls.record == "namedtuple":
        return tuple(attributes.attribute(ev, value, name) for name in attributes.fields_of(value.cls))
    iterator = (
        attributes.call_special(ev, value, "__iter__")
        if attributes.special(ev, value, "__iter__") is not MISSING
        else None
    )
    if type(iterator) is Instance and attributes.special(ev, iterator, "__next__") is not MISSING:
        ev.call(ev.unknown(), (iterator,))  # Its state moves on in ways that are not followed.
        return unknown_items(ev)
    return unknown_items(ev) if iterator is None else items_of(ev, iterator)


def length(ev: Machine, value: Value) -> Size:
    kind = type(value)
    if kind is Tensor or kind is Array or (kind is Opaque and value.is_tensor):
        shape = (value.as_tensor() if kind is Opaque else value).shape
        return size_of(indexed(ev, shape, 0))
    if kind is Range:
        start, stop, step = value
        if all(isinstance(each, int) for each in value):
            return max(0, -((start - stop) // step))
        return (
            (start - stop - step - 1) // -step if type(step) is int and step < 0 else (stop - start + step - 1) // step
        )
    if kind is Opaque:
        return UNKNOWN if value.is_failed else value.length()
    if kind is Instance and value.cls.record != "namedtuple":
        return mapped(attributes.call_special(ev, value, "__len__"), size_of)
    if kind is str:
        return len(value)
    return mapped(items_of(ev, value), lambda items: len(items) if type(items) is tuple else items.length)


def at_turn(ev: Machine, item: Value, turn: Size) -> Value:
    """What a `Many`'s item is at some turn of a loop over it."""
    if type(item) is Counter:
        return item.range.start + item.range.step * turn
    if type(item) is tuple:
        return tuple(at_turn(ev, each, turn) for each in item)
    if type(item) is Opaque and item.birth.is_many:
        made = Opaque(ev.birth(), "", item.kind)
        made.is_harmless, made.item_kind = item.is_harmless, item.item_kind
        return made
    return item


def any_of(ev: Machine, items: Value) -> Value:
    """One of some items, and it is not known which."""
    every = items if type(items) is tuple else (at_turn(ev, items.item, VARYING), *items.before, *items.after)
    return ev.summary().all(every) if every else ev.unknown()


def concatenated(ev: Machine, a: Value, b: Value) -> Value:
    """Of two tuples, `Many`s or open shapes."""
    if type(a) is Choice:
        return ev.each(a, lambda each: concatenated(ev, each, b))
    if type(b) is Choice:
        return ev.each(b, lambda each: concatenated(ev, a, each))
    if type(a) is type(b) is tuple:
        return a + b if len(a) + len(b) <= limits.ITEMS else Many(any_of(ev, a + b), len(a) + len(b))
    if type(a) is OpenShape and type(b) is tuple:
        return OpenShape(a.first, a.lead, (*a.last, *map(size_of, map(ev.joined, b))))
    if type(a) is tuple and type(b) is OpenShape:
        return OpenShape((*map(size_of, map(ev.joined, a)), *b.first), b.lead, b.last)
    a, b = items_of(ev, a), items_of(ev, b)
    if type(a) is tuple:
        return a + b if type(b) is tuple else Many(b.item, b.count, a + b.before, b.after)
    if type(b) is tuple:
        return Many(a.item, a.count, a.before, a.after + b)
    middle = (at_turn(ev, a.item, VARYING), *a.after, *b.before, at_turn(ev, b.item, VARYING))
    return Many(any_of(ev, middle), a.count + b.count + len(middle) - 2, a.before, b.after)


def consume(ev: Machine, value: Value) -> None:
    """Take some of an iterator's items, and it is not known how many."""
    if type(value) is List and value.kind == "iterator":
        ev.write(value, ITEMS, Many(any_of(ev, ev.joined(items_of(ev, value))), unknown_items(ev).count))


def spread(ev: Machine, value: Value) -> Value:
    """What `*value` stands for in a display, where an open shape can stay one."""
    if type(value) is List and type(shape := ev.read(value, ITEMS)) is OpenShape:
        value = shape
    return ev.knowledge.shape(value) if type(value) is OpenShape else items_of(ev, value)


def new_list(ev: Machine, items: Value, kind: str = "list") -> List:
    return List(ev.birth(), mapped(items, lambda each: items_of(ev, each) if type(each) is OpenShape else each), kind)


def combined(ev: Machine, name: str, a: Value, b: Value) -> Value:
    """`a + b`, or `a * b`, where one is a sequence."""
    if type(a) is str and type(b) is tuple and name == "mod":
        return numbers.formatted(ev, str.__mod__, a, b)
    is_list = List in (type(a), type(b))
    if any(type(each) is List and each.kind == "set" for each in (a, b)) or type(a) is str:
        return ev.unknown(str if type(a) is str else None)
    if name == "add" and all(type(each) in (tuple, List, Many, OpenShape, Opaque) for each in (a, b)):
        items = concatenated(ev, spread(ev, a), spread(ev, b))
    elif name == "mul":
        sequence, count = (a, b) if type(a) in (tuple, List, Many, OpenShape) else (b, a)
        items = ev.each(items_of(ev, sequence), lambda each: _repeated(ev, each, size_of(count)))
    else:
        return ev.unknown()
    return new_list(ev, items) if is_list else items


def _repeated(ev: Machine, items: Value, count: Size) -> Value:
    if type(items) is tuple and isinstance(count, int) and len(items) * count <= limits.ITEMS:
        return items * count
    return Many(any_of(ev, items), length(ev, items) * count) if items != () else ()


def indexed(ev: Machine, value: Value, key: Value) -> Value:
    if type(value) is OpenShape and type(value := ev.knowledge.shape(value)) is OpenShape:
        return _of_open_shape(ev, value, key)
    if type(value) is str:
        is_constant = type(key) is int or (type(key) is slice and _is_constant(key))
        return (
            value[key] if is_constant and (type(key) is slice or -len(value) <= key < len(value)) else ev.unknown(str)
        )
    if type(key) is not slice:
        return ev.each(items_of(ev, value), lambda items: _item(ev, items, key))
    for name in ("start", "stop", "step"):
        if type(bound := getattr(key, name)) is Choice:
            bounds = {"start": key.start, "stop": key.stop, "step": key.step}
            return ev.each(bound, lambda each: indexed(ev, value, slice(*(bounds | {name: each}).values())))  # noqa: B023
    part = ev.each(items_of(ev, value), lambda items: _sliced(ev, items, key))
    return new_list(ev, part) if type(value) is List else part


def _is_constant(part: slice) -> bool:
    return all(isinstance(each, int | None) for each in (part.start, part.stop, part.step)) and part.step != 0


def _item(ev: Machine, items: Value, key: Value) -> Value:
    if not isinstance(key, int):
        if type(items) is Many and type(items.item) is Opaque:
            return at_turn(ev, items.item, VARYING)
        return any_of(ev, items)
    if type(items) is tuple:
        found = items[key] if -len(items) <= key < len(items) else ev.unknown()
    elif 0 <= key < len(items.before):
        found = items.before[key]
    elif 0 > key >= -len(items.after):
        found = items.after[key]
    elif (not (items.after if key >= 0 else items.before) and isinstance(items.count, int | type(VARYING))) or not (
        items.after or items.before
    ):
        found = at_turn(ev, items.item, key - len(items.before) if key >= 0 else items.length + key)
    else:
        found = any_of(ev, items)
    if type(found) is int:
        ev.chosen.add(found)
    return found


def _sliced(ev: Machine, items: Value, part: slice) -> Value:
    if _is_constant(part):
        if type(items) is tuple:
            return items[part]
        start, stop = part.start or 0, part.stop
        if part.step == -1 and part.start is None and stop is None:
            return reversal(ev, items)
        if part.step in (None, 1) and start >= 0:
            if stop is not None and 0 <= stop <= len(items.before):
                return items.before[part]
            if stop is None or stop < 0:
                lost = max(0, start - len(items.before)) + max(0, -(stop or 0) - len(items.after))
                item = at_turn(ev, items.item, VARYING) if type(items.item) in (Counter, tuple) else items.item
                return Many(item, items.count - lost, items.before[start:], items.after[:stop])
    return () if items == () else Many(any_of(ev, items), unknown_items(ev).count)


def reversal(ev: Machine, items: Value) -> Value:
    if type(items) is tuple:
        return items[::-1]

    def turned(item: Value) -> Value:
        if type(item) is Counter:
            start, _, step = item.range
            return Counter(Range(start + step * (items.count - 1), start - step, -step))
        return tuple(map(turned, item)) if type(item) is tuple else item

    return Many(turned(items.item), items.count, items.after[::-1], items.before[::-1])


def _of_open_shape(ev: Machine, shape: OpenShape, key: Value) -> Value:
    first, lead, last = shape.first, shape.lead, shape.last
    is_slice = type(key) is slice and _is_constant(key) and key.step is None
    back = key if type(key) is int else min(key.start or 0, key.stop or 0) if is_slice else 0
    if -back > len(last) and not (lead.is_declared or lead.birth.is_many or first or -back > 8):
        lead.split_last()
        return indexed(ev, shape, key)
    if type(key) is int:
        if 0 <= key < len(first) or 0 > key >= -len(last):
            return first[key] if key >= 0 else last[key]
        return (
            UNKNOWN
            if (last if key >= 0 else first) and not lead.label
            else lead.dim(key - len(first) if key >= 0 else key + len(last))
        )
    if not is_slice:
        return UNKNOWN if type(key) is not slice else ev.unknown().as_tensor().shape
    start, stop = key.start or 0, key.stop
    if start < 0 and (stop is None or stop < 0) and -start <= len(last):
        return last[key]
    if start >= 0 and stop is not None and 0 <= stop <= 8:
        return tuple(_of_open_shape(ev, shape, axis) for axis in range(start, stop))
    if 0 <= start <= len(first) and -(stop or 0) <= len(last):
        return OpenShape(first[start:], lead, last[:stop])
    return ev.unknown().as_tensor().shape


def replaced(ev: Machine, holder: List, items: Value, key: Value, value: Value) -> Value:
    """A list's items after `holder[key] = value`."""
    if type(items) is tuple and type(key) is int and -len(items) <= key < len(items):
        return (*items[:key], value, *items[key:][1:])
    if type(items) is Many and type(key) is int and 0 > key >= -len(items.after):
        return Many(items.item, items.count, items.before, replaced(ev, holder, items.after, key, value))
    if type(key) is slice or type(items) not in (tuple, Many):
        return unknown_items(ev)
    return Many(ev.summary()(any_of(ev, items), value), length(ev, items))


def unpacked(ev: Machine, value: Value, count: int, star: int | None) -> Value:
    """`count` values, or a `Choice` of such. That at `star`, if there is one, is a list of those left over."""
    if type(value) is Choice:
        return ev.each(ev.used(value), lambda each: unpacked(ev, each, count, star))
    if type(value) is Opaque and not value.is_tensor and star is None:
        return tuple(attributes.stored(ev, value, f"[{at}]") for at in range(count))
    if type(value) is OpenShape and type(value := ev.knowledge.shape(value)) is OpenShape:
        if star is not None:
            after = tuple(indexed(ev, value, at) for at in range(star + 1 - count, 0))
            middle = List(ev.birth(), indexed(ev, value, slice(star, star + 1 - count or None)))
            return (*(indexed(ev, value, at) for at in range(star)), middle, *after)
        rank = count - len(value.first) - len(value.last)
        if rank >= 0 and not value.lead.birth.is_many:
            ev.knowledge = ev.knowledge.asserting(value.lead.rank(), rank)
            return value.around(value.lead.dims(rank))
    return ev.each(items_of(ev, value), lambda items: _unpacked(ev, items, count, star))


def _unpacked(ev: Machine, items: Value, count: int, star: int | None) -> Value:
    if type(items) is tuple and (len(items) != count if star is None else len(items) < count - 1):
        return (FAILED,) * count
    if star is None:
        if type(items) is tuple:
            return items
        middle = range(count - len(items.before) - len(items.after))
        return (*items.before, *(at_turn(ev, items.item, at) for at in middle), *items.after)[:count]
    after = star + 1 - count
    rest = new_list(ev, _sliced(ev, items, slice(star, after or None)))
    return (*(_item(ev, items, at) for at in range(star)), rest, *(_item(ev, items, at) for at in range(after, 0)))


def is_key(value: Value) -> bool:
    """Whether a dict can be told to have a key or not."""
    if type(value) is tuple:
        return all(map(is_key, value))
    return isinstance(value, (*numbers.CONSTANTS, Class, Function, type)) or (
        type(value) is Instance and value.cls.record == "enum"
    )


def entries(ev: Machine, holder: Dict | Instance) -> dict[Any, Value]:
    ev.note_keys(holder)
    return {key: value for key in list(holder.cells) if (value := ev.read(holder, key)) is not MISSING}


def dict_items(ev: Machine, holder: Dict, make: Callable[[Value, Value], Value]) -> Value:
    found = entries(ev, holder)
    others = found.pop(OTHERS, MISSING)
    items: Value = ()
    for key, value in found.items():
        is_there = mapped(value, lambda each: each is not MISSING)
        items = ev.choose(is_there, concatenated(ev, items, (make(key, present(value, (MISSING,))),)), items)
    if others is MISSING:
        return items
    item = make(any_item(ev), any_item(ev) if type(others) is Opaque else present(others, (MISSING,)))
    return concatenated(ev, items, Many(item, unknown_items(ev).count))


def looked_up(ev: Machine, holder: Dict, key: Value, default: Value = MISSING) -> Value:
    others = present(ev.read(holder, OTHERS), (MISSING,))
    if others is not MISSING:
        other = others.part(f"[{key!r}]") if type(others) is Opaque and is_key(key) else others
        default = other if default is MISSING or type(other) is Opaque else ev.choose(ev.flag(), other, default)
    if is_key(key):
        found = mapped(ev.read(holder, key), lambda each: default if each is MISSING else each)
    elif type(key) is Opaque and len(holder.cells) <= limits.ALTERNATIVES // 2:
        pairs = [pair for pair in entries(ev, holder).items() if pair[0] is not OTHERS]
        found = reduce(
            lambda no, pair: ev.choose(numbers.equality(ev, key, pair[0]), pair[1], no), pairs[::-1], default
        )
    else:
        found = any_of(ev, (*(value for name, value in entries(ev, holder).items() if name is not OTHERS), default))
    if (found := present(found, (MISSING,))) is MISSING:
        return ev.unknown()
    if type(found) is int:
        ev.chosen.add(found)
    return found


def put(ev: Machine, holder: Dict, key: Value, value: Value) -> None:
    if is_key(key) and len(holder.cells) < limits.ITEMS:
        ev.update(holder, key, value)
        return
    join = ev.summary()
    for each, old in (entries(ev, holder) | {OTHERS: ev.read(holder, OTHERS)}).items():
        ev.write(holder, each, join(old, value))


def merge(ev: Machine, holder: Dict, more: dict[Any, Value]) -> None:
    """`holder.update(more)`. Keys that are not known may replace any that it has."""
    others = more.get(OTHERS)
    for key in list(holder.cells) if others is not None else ():
        ev.write(holder, key, others.part(f"[{key!r}]") if type(others) is Opaque else ev.unknown())
    for key, value in more.items():
        old = ev.read(holder, key)
        ev.update(holder, key, mapped(value, lambda each: old if each is MISSING else each))  # noqa: B023
