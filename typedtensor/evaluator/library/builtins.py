"""The builtins that work on numbers and sequences."""

import builtins
from functools import reduce

from typedtensor.evaluator.language import attributes, numbers, operators, sequences
from typedtensor.evaluator.language.natives import native
from typedtensor.evaluator.language.numbers import size_of
from typedtensor.evaluator.language.sequences import items_of, new_list
from typedtensor.evaluator.library.tensors import number_in
from typedtensor.evaluator.state.effects import unknown_items
from typedtensor.evaluator.state.machine import Machine, Raised
from typedtensor.evaluator.values.objects import (
    ITEMS,
    MISSING,
    Counter,
    Instance,
    List,
    Many,
    Opaque,
    Range,
    Tensor,
    Value,
    is_size,
)
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.polynomials import same


@native("builtins.len")
def _len(ev: Machine, value: Value) -> Value:
    return sequences.length(ev, value)


@native("builtins.range", apart=3)
def _range(ev: Machine, first: Value, stop: Value = MISSING, step: Value = 1) -> Value:
    start, stop = (0, first) if stop is MISSING else (first, stop)
    made = Range(*(int(each) if isinstance(each, int) else each for each in map(size_of, (start, stop, step))))
    return NotImplemented if same(made.step, 0) else made


@native("builtins.slice", apart=0)
def _slice(ev: Machine, *bounds: Value) -> Value:
    return slice(*bounds) if 0 < len(bounds) < 4 else NotImplemented


@native("builtins.int", "operator.index")
def to_int(ev: Machine, value: Value = 0, rounding: str = "int") -> Value:
    if type(value) is Tensor:
        return number_in(ev, value, "int")
    if isinstance(value, int | float | str) and rounding == "int":
        try:
            return int(value)
        except (ValueError, OverflowError):
            return ev.unknown(object)
    if type(value) is not Opaque or value.is_failed:
        return value if is_size(value) else UNKNOWN
    if value.quotient and rounding in ("int", "floor", "ceil"):
        a, b = map(size_of, value.quotient)
        return numbers.arithmetic(ev, "floordiv", a + b - 1 if rounding == "ceil" else a, b)
    return (
        value.as_size()
        if value.kind in (None, object) and not value.formula
        else numbers.derived_size(ev, rounding, value)
    )


@native("builtins.float")
def _float(ev: Machine, value: Value = 0.0) -> Value:
    if type(value) is Tensor:
        return number_in(ev, value, "float")
    try:
        return float(value) if isinstance(value, int | float | str) else numbers.derived(ev, "float", (value,), float)
    except (ValueError, OverflowError):
        return ev.unknown(float)


@native("builtins.round")
def _round(ev: Machine, value: Value, digits: Value = None) -> Value:
    if digits is not None:
        return ev.unknown(object)
    return round(value) if isinstance(value, float) and abs(value) < 2**63 else to_int(ev, value, "round")


@native("builtins.bool", apart=0)
def _bool(ev: Machine, value: Value = False) -> Value:
    return operators.truth(ev, value)


@native("builtins.str", "builtins.repr")
def _str(ev: Machine, value: Value = "") -> Value:
    return str(value) if type(value) in (int, str) else ev.unknown(str)


@native("builtins.abs")
def _abs(ev: Machine, value: Value) -> Value:
    if operators.is_tensor(value):
        return operators.unary(ev, "abs", value)
    if isinstance(value, int | float):
        return abs(value)
    return numbers.derived(ev, "abs", (value,), object if is_size(value) else getattr(value, "kind", None))


@native("builtins.divmod", apart=0)
def _divmod(ev: Machine, a: Value, b: Value) -> Value:
    return operators.binary(ev, "floordiv", a, b), operators.binary(ev, "mod", a, b)


@native("builtins.pow", apart=0)
def _pow(ev: Machine, a: Value, b: Value) -> Value:
    return operators.binary(ev, "pow", a, b)


def _extreme(name: str) -> None:
    def pair(ev: Machine, a: Value, b: Value) -> Value:
        if isinstance(a, int | float) and isinstance(b, int | float):
            return getattr(builtins, name)(a, b)
        if is_size(a) and is_size(b):
            is_less = numbers.is_less(ev, a, b)
            if type(is_less) is bool:
                return a if is_less == (name == "min") else b
            return numbers.derived_size(ev, name, a, b)
        is_plain = all(
            is_size(each) or type(each) is float or (type(each) is Opaque and each.is_number) for each in (a, b)
        )
        return numbers.derived(ev, name, (a, b), object if is_plain else None)

    @native(f"builtins.{name}", apart=3)
    def run(ev: Machine, /, *values: Value, key: Value = None, default: Value = None) -> Value:
        items = ev.joined(items_of(ev, values[0])) if len(values) == 1 else values
        if (
            key is not None
            or type(items) is not tuple
            or not items
            or any(type(each) in (Tensor, tuple) for each in items)
        ):
            return sequences.any_of(ev, items)
        return reduce(lambda a, b: pair(ev, ev.joined(a), ev.joined(b)), items)


_extreme("min")
_extreme("max")


@native("builtins.list")
def _list(ev: Machine, values: Value = (), /) -> Value:
    if type(values) is List and values.kind == "set":  # Its order is not known.
        return new_list(ev, Many(sequences.any_of(ev, ev.joined(items_of(ev, values))), ev.joined(_len(ev, values))))
    return new_list(ev, sequences.spread(ev, values))


@native("builtins.iter")
def _iter(ev: Machine, values: Value, /) -> Value:
    is_iterator = type(values) is List and values.kind == "iterator"
    return values if is_iterator else new_list(ev, items_of(ev, values), "iterator")


@native("collections.deque")
def _deque(ev: Machine, values: Value = (), /, maxlen: Value = None) -> Value:
    return new_list(ev, items_of(ev, values), "list" if maxlen is None else "window")


@native("evaluator.consume")
def _consume(ev: Machine, values: Value) -> None:
    sequences.consume(ev, values)


@native("builtins.zip.*")
def _unzip(ev: Machine, rows: Many, /, strict: Value = False) -> Value:
    row = sequences.any_of(ev, rows)
    parts = items_of(ev, row) if type(row) in (tuple, Instance) else None
    return tuple(Many(part, rows.length) for part in parts) if type(parts) is tuple else ev.unknown()


@native("builtins.tuple")
def _tuple(ev: Machine, values: Value = ()) -> Value:
    return sequences.spread(ev, values)


@native("builtins.reversed")
def _reversed(ev: Machine, values: Value) -> Value:
    return new_list(ev, ev.each(items_of(ev, values), lambda items: sequences.reversal(ev, items)), "iterator")


@native("builtins.sorted")
def _sorted(ev: Machine, values: Value, /, key: Value = None, reverse: Value = False) -> Value:
    items = ev.joined(items_of(ev, values))
    if (
        type(items) is tuple
        and key is None
        and type(reverse) is bool
        and len(kinds := set(map(type, items))) == 1
        and kinds <= {int, str}
    ):
        return new_list(ev, tuple(sorted(items, reverse=reverse)))
    return new_list(ev, items and Many(sequences.any_of(ev, items), sequences.length(ev, items)))


@native("builtins.enumerate")
def _enumerate(ev: Machine, values: Value, start: Value = 0) -> Value:
    first = size_of(ev.joined(start))

    def counted(items: Value) -> Value:
        if type(items) is tuple:
            return tuple((first + at, each) for at, each in enumerate(items))
        middle = first + len(items.before)
        after = tuple((middle + items.count + at, each) for at, each in enumerate(items.after))
        return Many(
            (Counter(Range(middle, middle + items.count, 1)), items.item), items.count, counted(items.before), after
        )

    return new_list(ev, ev.each(items_of(ev, values), counted), "iterator")


@native("builtins.zip", apart=0)
def _zip(ev: Machine, /, *columns: Value, strict: Value = False) -> Value:
    def zipped(done: tuple[Value, ...]) -> Value:
        if len(done) < len(columns):
            return ev.each(items_of(ev, columns[len(done)]), lambda items: zipped((*done, items)))
        if known := [len(each) for each in done if type(each) is tuple]:
            return tuple(tuple(sequences.indexed(ev, each, at) for each in done) for at in range(min(known)))
        counts = [each.length for each in done]
        is_even = strict is True or all(same(count, counts[0]) for count in counts)
        items = tuple(sequences.any_of(ev, each) if each.before or each.after else each.item for each in done)
        return Many(items, counts[0] if is_even else unknown_items(ev).count) if done else ()

    iterators = [each for each in columns if type(each) is List and each.kind == "iterator"]
    if len(set(iterators)) < len(iterators):  # `zip(it, it)` takes turns.
        sequences.consume(ev, iterators[0])
    return new_list(ev, zipped(()), "iterator")


@native("builtins.next")
def _next(ev: Machine, iterator: Value, default: Value = MISSING) -> Value:
    if type(iterator) is Instance:
        return attributes.call_special(ev, iterator, "__next__")
    if type(iterator) is not List:
        return NotImplemented

    def first(items: Value) -> Value:
        if items == ():
            return ev.unknown() if default is MISSING else default
        ev.update(iterator, ITEMS, sequences.indexed(ev, items, slice(1, None)))
        return sequences.indexed(ev, items, 0)

    return ev.each(items_of(ev, iterator), first)


@native("builtins.exit", "builtins.quit", "sys.exit", "os._exit", "evaluator.stop", "typing.assert_never")
def _exit(ev: Machine, /, *arguments: Value) -> Value:
    raise Raised


@native("builtins.hash", "builtins.id")
def _some_number(ev: Machine, value: Value) -> Value:
    return UNKNOWN
