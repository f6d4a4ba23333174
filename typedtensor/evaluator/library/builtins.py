"""Python's builtins."""

import builtins
from functools import reduce

from typedtensor.evaluator.annotations.forms import members_of, path_of
from typedtensor.evaluator.language import attributes, numbers, operators, sequences
from typedtensor.evaluator.language.natives import native
from typedtensor.evaluator.language.numbers import size_of
from typedtensor.evaluator.language.sequences import items_of, new_list
from typedtensor.evaluator.library.tensors import number_in
from typedtensor.evaluator.state.effects import forget, unknown_items
from typedtensor.evaluator.state.machine import Machine, Raised
from typedtensor.evaluator.values.objects import (
    ITEMS,
    MISSING,
    Array,
    Class,
    Counter,
    Dict,
    External,
    Function,
    Instance,
    List,
    Many,
    Method,
    Opaque,
    Property,
    Range,
    Super,
    Tensor,
    Value,
    is_size,
)
from typedtensor.evaluator.values.symbols import OpenShape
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


_KINDS: dict[type, set[str]] = {
    bool: {"builtins.bool", "builtins.int"},
    int: {"builtins.int", "numbers.Integral", "numbers.Number", "numbers.Real"},
    float: {"builtins.float", "numbers.Number", "numbers.Real"},
    str: {"builtins.str", "typing.Sequence", "typing.Iterable"},
    tuple: {"builtins.tuple", "typing.Tuple", "typing.Sequence", "typing.Iterable"},
    List: {"builtins.list", "typing.List", "typing.Sequence", "typing.Iterable"},
    Dict: {"builtins.dict", "typing.Dict", "typing.Mapping", "typing.MutableMapping", "typing.Iterable"},
    Tensor: {"typedtensor.Tensor", "typing.Iterable"},
    Array: {"numpy.ndarray", "typing.Iterable"},
    Function: {"typing.Callable"},
    Method: {"typing.Callable"},
    type(None): {"types.NoneType"},
}
_DISTINCT = set().union(*_KINDS.values(), {"builtins.set", "builtins.bytes", "builtins.slice", "torch.Tensor"})


@native("builtins.isinstance", apart=2)
def _isinstance(ev: Machine, value: Value, cls: Value) -> Value:
    options = cls if type(cls) is tuple else members_of(cls)
    if type(cls) is tuple or len(options) > 1:
        return numbers.any_of(ev, [_isinstance(ev, value, each) for each in options])
    kind, path = int if is_size(value) else tuple if type(value) in (Many, OpenShape) else type(value), path_of(cls)
    if kind is Opaque and not (value.is_failed or value.birth.is_many):
        return (
            path == "typedtensor.Tensor"
            if value.is_tensor and path in _DISTINCT
            else numbers.derived(ev, "isinstance", (value, cls), object).test(bool)
        )
    if kind is Instance:
        if type(cls) is Class:
            may_be = cls in value.cls.subclasses and value.is_generic
            return cls in value.cls.order or (
                (may_be or any(path_of(each) == "typing.Protocol" for each in cls.bases)) and ev.flag()
            )
        if value.cls.record == "namedtuple" and path in _KINDS[tuple]:
            return True
        return (path not in _DISTINCT or path.startswith("typing.") or bool(value.cls.foreign)) and ev.flag()
    if kind not in _KINDS or (kind is List and value.kind != "list"):
        return ev.flag()
    if (kind is Tensor and "Sparse" in path) or getattr(value, "is_sparse", False):
        return value.is_sparse == (path == "typedtensor.Sparse")
    if cls is None or type(cls) is Class:
        return (
            value is None
            if cls is None
            else bool(cls.axis or any(path_of(each) == "typing.Protocol" for each in cls.bases)) and ev.flag()
        )
    return path in _KINDS[kind] or (path not in _DISTINCT and kind is not type(None) and ev.flag())


@native("builtins.issubclass")
def _issubclass(ev: Machine, cls: Value, base: Value) -> Value:
    if isinstance(cls, type) and isinstance(base, type):
        return issubclass(cls, base)
    return base in cls.order if type(cls) is type(base) is Class else ev.flag()


@native("builtins.callable")
def _callable(ev: Machine, value: Value) -> Value:
    if type(value) is Instance:
        return attributes.special(ev, value, "__call__") is not MISSING
    return type(value) in (Function, Method, Class) or (type(value) not in _KINDS and ev.flag())


@native("builtins.type")
def _type(ev: Machine, value: Value) -> Value:
    if type(value) is Instance:
        return ev.unknown() if value.is_generic and value.cls.subclasses else value.cls
    kind = value.kind if type(value) is List else "dict" if type(value) is Dict else type(value).__name__
    return External(f"builtins.{kind}") if kind in ("list", "dict", "tuple", "int", "float", "str") else ev.unknown()


@native("builtins.super")
def _super(ev: Machine, cls: Value, receiver: Value) -> Value:
    return Super(cls, receiver) if type(cls) is Class else NotImplemented


@native("builtins.getattr", apart=2)
def _getattr(ev: Machine, value: Value, name: Value, default: Value = MISSING) -> Value:
    if type(name) is not str:
        return ev.unknown()
    if default is MISSING or type(value) in (Opaque, External):
        return attributes.attribute(ev, value, name)
    return ev.branch(
        attributes.has_attribute(ev, value, name), lambda: attributes.attribute(ev, value, name), lambda: default
    )


@native("builtins.hasattr", apart=2)
def _hasattr(ev: Machine, value: Value, name: Value) -> Value:
    return attributes.has_attribute(ev, value, name) if type(name) is str else ev.flag()


def _setter(path: str, is_plain: bool) -> None:
    @native(path, apart=2)
    def run(ev: Machine, target: Value, name: Value, value: Value) -> None:
        if type(name) is str:
            attributes.set_attribute(ev, target, name, value, is_plain)
        else:
            forget(ev, target)


_setter("builtins.setattr", False)
_setter("builtins.object.__setattr__", True)
_setter("object.__setattr__", True)


@native("builtins.vars")
def _vars(ev: Machine, value: Value) -> Value:
    """A dict that shares the object's cells."""
    if type(value) is not Instance:
        return value if type(value) is Opaque else NotImplemented
    return Dict(value.birth, value.cells)


@native("object.__init__")
def _object_init(ev: Machine, /, *arguments: Value, **keywords: Value) -> None:
    return None


@native("builtins.property", "functools.cached_property")
def _property(ev: Machine, getter: Value, setter: Value = None) -> Value:
    return Property(getter, setter)


@native("property.setter")
def _property_setter(ev: Machine, old: Property, setter: Value) -> Value:
    return Property(old.getter, setter)


def _method_kind(kind: str) -> None:
    @native(f"builtins.{kind}")
    def run(ev: Machine, function: Value) -> Value:
        if type(function) is not Function:
            return NotImplemented
        function.kind = kind
        return function


_method_kind("staticmethod")
_method_kind("classmethod")


@native("builtins.exit", "builtins.quit", "sys.exit", "os._exit", "evaluator.stop", "typing.assert_never")
def _exit(ev: Machine, /, *arguments: Value) -> Value:
    raise Raised


@native("builtins.hash", "builtins.id")
def _some_number(ev: Machine, value: Value) -> Value:
    return UNKNOWN
