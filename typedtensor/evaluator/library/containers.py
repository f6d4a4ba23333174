"""The methods of lists, dicts, tuples and strings."""

from collections import OrderedDict
from typing import Any

from typedtensor.evaluator.language import attributes, calls, expressions, numbers, operators, sequences
from typedtensor.evaluator.language.natives import native
from typedtensor.evaluator.language.sequences import items_of, new_list
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    ITEMS,
    MISSING,
    OTHERS,
    Dict,
    External,
    List,
    Many,
    Opaque,
    Value,
    equal,
)


@native("list.append")
def _append(ev: Machine, holder: List, value: Value) -> None:
    expressions.append(ev, holder, (value,))


@native("list.__init__")
def _fill(ev: Machine, holder: List, values: Value = ()) -> None:
    ev.write(holder, ITEMS, ())
    _extend(ev, holder, values)


@native("list.extend")
def _extend(ev: Machine, holder: List, values: Value) -> None:
    expressions.append(ev, holder, items_of(ev, values))


def _change(ev: Machine, holder: List, change: Any) -> None:
    ev.update(holder, ITEMS, ev.each(items_of(ev, holder), change))


@native("list.insert", apart=2)
def _insert(ev: Machine, holder: List, at: Value, value: Value) -> None:
    def inserted(items: Value) -> Value:
        if type(at) is int and type(items) is tuple:
            return (*items[:at], value, *items[at:])
        joined = sequences.concatenated(ev, (value,), items)
        return joined if equal(at, 0) else Many(sequences.any_of(ev, joined), sequences.length(ev, joined))

    _change(ev, holder, inserted)


@native("list.pop", apart=2)
def _pop(ev: Machine, holder: List, at: Value = -1) -> Value:
    def without(items: Value) -> Value:
        if type(at) is int and type(items) is tuple:
            return items[:at] + items[at:][1:]
        if equal(at, 0) or equal(at, -1):
            return sequences.indexed(ev, items, slice(1, None) if at == 0 else slice(-1))
        return Many(sequences.any_of(ev, items), sequences.length(ev, items) - 1)

    found = sequences.indexed(ev, holder, at)
    _change(ev, holder, without)
    return found


@native("list.popleft")
def _pop_left(ev: Machine, holder: List) -> Value:
    return _pop(ev, holder, 0)


@native("list.reverse")
def _reverse(ev: Machine, holder: List) -> None:
    _change(ev, holder, lambda items: sequences.reversal(ev, items))


@native("list.clear")
def _clear(ev: Machine, holder: List) -> None:
    ev.update(holder, ITEMS, ())


@native("list.copy")
def _copy(ev: Machine, holder: List) -> Value:
    return new_list(ev, items_of(ev, holder))


@native("list.index", "tuple.index", apart=2)
def _index(ev: Machine, holder: Value, value: Value) -> Value:
    items = items_of(ev, holder)
    is_known = type(items) is tuple and all(type(each) in (int, str) for each in (*items, value))
    return items.index(value) if is_known and value in items else ev.unknown(object)


@native("list.count", "tuple.count")
def _some_count(ev: Machine, holder: Value, value: Value) -> Value:
    return ev.unknown(object)


@native("builtins.set", "builtins.frozenset")
def _set(ev: Machine, values: Value) -> Value:
    return expressions.set_of(ev, items_of(ev, values))


@native("builtins.dict", "collections.OrderedDict")
def new_dict(ev: Machine, source: Value = (), /, **keywords: Value) -> Value:
    made = Dict(ev.birth(), {})
    _update(ev, made, source, **keywords)
    return made


@native("collections.defaultdict")
def _default_dict(ev: Machine, factory: Value) -> Value:
    made = Dict(ev.birth(), {})
    made.factory = factory
    return made


@native("dict.copy")
def _copy_dict(ev: Machine, holder: Dict) -> Value:
    return new_dict(ev, holder)


@native("dict.update", "dict.__init__", apart=2)
def _update(ev: Machine, holder: Dict, source: Value = (), /, **keywords: Value) -> None:
    source = attributes.contents_of(ev, source)
    if type(source) is Dict or type(source) is Opaque:
        sequences.merge(ev, holder, sequences.entries(ev, source) if type(source) is Dict else {OTHERS: source})
    elif type(pairs := items_of(ev, source)) is tuple and all(type(each) is tuple and len(each) == 2 for each in pairs):
        for key, value in pairs:
            operators.set_subscript(ev, holder, key, value)
    else:
        sequences.merge(ev, holder, {OTHERS: ev.unknown()})
    sequences.merge(ev, holder, keywords)


@native("dict.get", apart=2)
def _get(ev: Machine, holder: Dict, key: Value, default: Value = None) -> Value:
    return sequences.looked_up(ev, holder, key, default)


@native("dict.pop", apart=2)
def _pop_key(ev: Machine, holder: Dict, key: Value, default: Value = MISSING) -> Value:
    if not sequences.is_key(key):
        return NotImplemented
    found = sequences.looked_up(ev, holder, key, default)
    ev.update(holder, key, MISSING)
    return found


@native("dict.setdefault", apart=2)
def _set_default(ev: Machine, holder: Dict, key: Value, default: Value = None) -> Value:
    if not sequences.is_key(key):  # What it gives may be any of its values, and may then be changed.
        return NotImplemented
    sequences.put(ev, holder, key, found := sequences.looked_up(ev, holder, key, default))
    return found


def _view(name: str, make: Any) -> None:
    native(f"dict.{name}")(lambda ev, holder: new_list(ev, sequences.dict_items(ev, holder, make), "view"))


_view("keys", lambda key, value: key)
_view("values", lambda key, value: value)
_view("items", lambda key, value: (key, value))


# What a subclass inherits.
for _kind in ("dict", "list"):
    native(f"{_kind}.__getitem__")(operators.subscript)
    native(f"{_kind}.__setitem__")(operators.set_subscript)
    native(f"{_kind}.__contains__")(operators.contains)
    native(f"{_kind}.__len__")(sequences.length)
    native(f"{_kind}.__iter__")(lambda ev, holder: new_list(ev, items_of(ev, holder), "iterator"))


def _unbound(name: str) -> None:
    @native(f"builtins.dict.{name}", f"collections.OrderedDict.{name}")
    def run(ev: Machine, holder: Value, /, *arguments: Value, **keywords: Value) -> Value:
        if type(contents := attributes.contents_of(ev, holder)) is not Dict:
            return calls.unfollowed(ev, (holder, *arguments), keywords)
        return ev.call(External(f"dict.{name}"), (contents, *arguments), keywords)


for _name in dir(OrderedDict):
    if _name not in ("fromkeys", "__new__", "__class_getitem__", "__setattr__", "__getattribute__"):
        _unbound(_name)


def _text_method(name: str) -> None:
    @native(f"str.{name}", apart=3)
    def run(ev: Machine, text: str, /, *arguments: Value) -> Value:
        if not all(type(each) in (str, int) for each in arguments):
            return ev.unknown(object)
        try:
            result = getattr(text, name)(*arguments)
        except (TypeError, ValueError, LookupError, AttributeError):
            return ev.unknown(object)
        return new_list(ev, tuple(result)) if type(result) is list else result


for _name in ("lower", "upper", "strip", "lstrip", "rstrip", "split", "replace", "removeprefix", "removesuffix"):
    _text_method(_name)
for _name in ("startswith", "endswith", "isdigit", "find", "count"):
    _text_method(_name)


@native("str.format", apart=3)
def _format(ev: Machine, template: str, /, *values: Value) -> Value:
    return numbers.formatted(ev, str.format, template, *values)
