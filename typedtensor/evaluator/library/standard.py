"""The standard library, and the packages that configs are written with."""

import ast
import copy
import json
import math
from contextlib import suppress
from functools import reduce
from numbers import Real
from typing import Any

from typedtensor.evaluator.language import attributes, calls, classes, modules, numbers, operators, sequences
from typedtensor.evaluator.language.natives import native
from typedtensor.evaluator.library.builtins import to_int
from typedtensor.evaluator.state.effects import holders_in, unknown_items
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import mapped
from typedtensor.evaluator.values.objects import (
    CONTENTS,
    ITEMS,
    MISSING,
    OTHERS,
    Class,
    Dict,
    External,
    Field,
    Function,
    Holder,
    Instance,
    List,
    Many,
    Method,
    Opaque,
    Scope,
    Tensor,
    TypeVariable,
    Value,
)

modules.CONSTANTS.update(
    {f"{home}.{name}": getattr(math, name) for home in ("math", "numpy") for name in ("pi", "e", "inf", "nan")}
)


def _of_floats(name: str) -> None:
    @native(f"math.{name}", apart=2)
    def run(ev: Machine, /, *values: Value) -> Value:
        if all(isinstance(each, int | float) for each in values):
            try:
                return getattr(math, name)(*values)
            except (ArithmeticError, TypeError, ValueError):
                return ev.unknown(object)
        if name in ("floor", "ceil") and len(values) == 1:
            return to_int(ev, values[0], name)
        return (
            numbers.derived_size(ev, name, *values)
            if name in ("gcd", "isqrt", "lcm")
            else numbers.derived(ev, name, values, float)
        )


for _name in "sqrt log log2 log10 log1p exp sin cos tan tanh pow floor ceil gcd isqrt lcm".split():  # noqa: SIM905
    _of_floats(_name)


@native("math.prod", "numpy.prod")
def _prod(ev: Machine, values: Value) -> Value:
    def product(items: Value) -> Value:
        return (
            reduce(lambda a, b: operators.binary(ev, "mul", a, b), items, 1)
            if type(items) is tuple
            else numbers.derived(ev, "prod", (values,), object)
        )

    return ev.each(sequences.items_of(ev, values), product) if type(values) is not Tensor else NotImplemented


def _operator(name: str) -> None:
    native(f"operator.{name}", apart=0)(lambda ev, a, b: operators.binary(ev, name, a, b))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "matmul"):
    _operator(_name)


@native("time.time", "time.perf_counter", "time.monotonic", "random.random", "random.uniform", "random.gauss")
def _some_float(ev: Machine, /, *arguments: Value) -> Value:
    return ev.unknown(float)


@native("random.randint", "random.randrange")
def _some_int(ev: Machine, /, *arguments: Value) -> Value:
    return ev.unknown(Real)


@native("random.choice")
def _choice(ev: Machine, values: Value) -> Value:
    return sequences.any_of(ev, ev.joined(sequences.items_of(ev, values)))


@native("json.load", "json.loads", "tomllib.load", "tomllib.loads", "yaml.safe_load", "yaml.load", "evaluator.setting")
def _settings(ev: Machine, /, *arguments: Value, **keywords: Value) -> Value:
    """Data in which each field is a symbol."""
    if len(arguments) == 1 and type(arguments[0]) is str and not keywords:
        with suppress(ValueError):
            return _data(ev, json.loads(arguments[0]))
    made = ev.unknown(None if "object_hook" in keywords else object)
    made.is_input = True
    return made


def _data(ev: Machine, value: Any) -> Value:
    if type(value) is dict:
        return Dict(ev.birth(), {key: _data(ev, each) for key, each in value.items()})
    return sequences.new_list(ev, tuple(_data(ev, each) for each in value)) if type(value) is list else value


@native("evaluator.at_some_point")
def _at_some_point(ev: Machine, function: Value) -> Value:
    """The result of a call that is stopped half-way, so that it is not known which of its changes are made."""
    outcome = ev.trial(lambda: ev.call(function))
    for holder, key in outcome.changes if outcome else ():
        ev.write(holder, key, unknown_items(ev) if key is ITEMS else ev.unknown())
    return outcome.value if outcome else ev.unknown()


@native("evaluator.option")
def _option(ev: Machine, name: Value, default: Value, is_flag: Value, is_given: Value) -> Value:
    """The value of one of `argparse`'s options. A default of 0 or less most likely marks it as not set."""
    unknown = Opaque(ev.birth(), f"args.{name}", object, is_input=True)
    unknown.least = 0
    if is_flag is True:
        return unknown.test(bool)
    is_unset = default is None or type(default) is str or (type(default) is int and default <= 0)
    return (
        unknown
        if is_given is not False or (is_unset and not (type(default) is str and not default.isdigit()))
        else default
    )


@native("typing.TypeVar")
def _type_variable(ev: Machine, name: Value, /, *constraints: Value, bound: Value = None, **options: Value) -> Value:
    return TypeVariable(str(name), "TypeVar", bound)


@native("typing.TypeVarTuple")
def _variadic(ev: Machine, name: Value, /, **options: Value) -> Value:
    return TypeVariable(str(name), "TypeVarTuple")


@native("typing.NewType", apart=0)
def _new_type(ev: Machine, name: Value, base: Value) -> Value:
    is_int = base == External("builtins.int") if type(base) is External else False
    return TypeVariable(str(name), "NewType", base) if is_int else External("evaluator.first")


@native("typing.cast", apart=0)
def _cast(ev: Machine, form: Value, value: Value) -> Value:
    return value


@native(
    "evaluator.first",
    "typing.assert_type",
    "typing.reveal_type",
    "typing.final",
    "typing.override",
    "typing.runtime_checkable",
    "functools.cache",
    "functools.total_ordering",
    "functools.update_wrapper",
    "tqdm.tqdm",
    "tqdm.auto.tqdm",
    "beartype.beartype",
    "typeguard.typechecked",
    apart=0,
)
def _first(ev: Machine, value: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return value


@native("functools.lru_cache", "jaxtyping.jaxtyped", "typedtensor.jit", "typedtensor.checked", "typedtensor.recompute")
def _transparent(ev: Machine, function: Value = None, /, *arguments: Value, **keywords: Value) -> Value:
    """A decorator, with options or without, that leaves a function's results as they are."""
    function = keywords.get("function", function)
    return External("evaluator.first") if function is None or type(function) is int else function


@native("functools.wraps", "typedtensor.no_grad", "typedtensor.matmul_precision", "typedtensor.use_kernels")
def _identity_decorator(ev: Machine, /, *arguments: Value, **keywords: Value) -> Value:
    return External("evaluator.first")


@native("typing.overload")
def _overload(ev: Machine, function: Value) -> Value:
    return MISSING


@native("abc.abstractmethod")
def _abstract(ev: Machine, function: Value) -> Value:
    if type(function) is Function:
        function.is_abstract = True
    return function


@native("object.declared")
def _declared_method(ev: Machine, method: Value, /, *arguments: Value, **keywords: Value) -> Value:
    """A method that a subclass overrides, of which only the signature holds."""
    function, instance = method
    receiver = () if function.kind == "staticmethod" else (instance,)
    return calls.follow(ev, function, (*receiver, *arguments), keywords, only_declared=True)


@native(
    "dataclasses.dataclass",
    "attrs.define",
    "attrs.frozen",
    "attrs.s",
    "attrs.dataclass",
    "pydantic.dataclasses.dataclass",
)
def _dataclass(ev: Machine, cls: Value = None, /, frozen: Value = False, **options: Value) -> Value:
    if cls is None:
        return External("evaluator.frozen" if frozen is True else "dataclasses.dataclass")
    if type(cls) is not Class:
        return NotImplemented
    cls.record, cls.is_frozen = "dataclass", frozen is True
    return cls


@native("evaluator.frozen")
def _frozen(ev: Machine, cls: Value) -> Value:
    return _dataclass(ev, cls, frozen=True)


@native("dataclasses.field", "attrs.field", "pydantic.Field", apart=0)
def _field(
    ev: Machine, default: Value = MISSING, default_factory: Value = MISSING, init: Value = True, **options: Value
) -> Value:
    if "alias" in options or "converter" in options:
        return Field(ev.unknown())
    return Field(
        MISSING if default is Ellipsis else default, options.get("factory", default_factory), init is not False
    )


@native("collections.namedtuple")
def _namedtuple(ev: Machine, name: Value, fields: Value) -> Value:
    names = fields.replace(",", " ").split() if type(fields) is str else sequences.items_of(ev, fields)
    if type(name) is not str or type(names) not in (list, tuple) or not all(type(each) is str for each in names):
        return NotImplemented
    cls = classes.new_class(
        ev, Scope(ev.birth(), ev.scope.source, ev.scope, name), name, [External("typing.NamedTuple")]
    )
    cls.field_names, cls.annotations = list(names), dict.fromkeys(names, ast.Constant(...))
    return cls


def _values(ev: Machine, record: Instance) -> dict[str, Value]:
    return {name: attributes.attribute(ev, record, name) for name in attributes.fields_of(record.cls)}


@native("dataclasses.fields")
def _fields(ev: Machine, record: Value) -> Value:
    cls = record.cls if type(record) is Instance else record
    if type(cls) is not Class or cls.foreign:
        return NotImplemented
    namespace = modules.external(ev, "types.SimpleNamespace")
    return tuple(ev.call(namespace, (), {"name": name}) for name in attributes.fields_of(cls))


@native("dataclasses.replace", "namedtuple._replace", "attrs.evolve")
def _replace(ev: Machine, record: Value, /, **changes: Value) -> Value:
    return ev.call(record.cls, (), _values(ev, record) | changes) if type(record) is Instance else NotImplemented


@native("dataclasses.asdict", "namedtuple._asdict", "pydantic.model_dump", "pydantic.dict")
def _as_dict(ev: Machine, record: Value) -> Value:
    return (
        Dict(
            ev.birth(),
            {
                name: _deep_copy(ev, value) if type(value) is not Instance else ev.unknown()
                for name, value in _values(ev, record).items()
            },
        )
        if type(record) is Instance
        else NotImplemented
    )


@native("object.class_method")
def _class_method(ev: Machine, method: Value, /, *arguments: Value, **keywords: Value) -> Value:
    """What pydantic's classes are read from data by."""
    cls, name = method
    if (
        name not in ("model_validate", "model_validate_json", "parse_obj", "parse_raw", "parse_file")
        or len(arguments) != 1
    ):
        return NotImplemented
    given = sequences.entries(ev, arguments[0]) if type(arguments[0]) is Dict else {OTHERS: _settings(ev)}
    return ev.call(cls, (), given)


def _copy_of(ev: Machine, holder: Any) -> Holder:
    ev.note_keys(holder)
    made: Holder = copy.copy(holder)
    made.birth, made.cells = ev.birth(), dict(holder.cells)
    return made


def _with_own_dict(ev: Machine, made: Holder) -> Holder:
    """A copy's `__dict__` is a new dict, even if the original's was the object itself."""
    if type(made) is Instance and type(shared := attributes.contents_of(ev, made.cells.get("__dict__"))) is Dict:
        made.cells["__dict__"] = _copy_of(ev, shared)
    return made


@native("copy.copy")
def _copy(ev: Machine, value: Value) -> Value:
    if type(value) is Instance and CONTENTS in value.cells:
        return ev.unknown()
    return _with_own_dict(ev, _copy_of(ev, value)) if type(value) in (List, Dict, Instance) else value


@native("copy.deepcopy", apart=0)
def _deep_copy(ev: Machine, value: Value) -> Value:
    copies = {
        each: _copy_of(ev, each)
        for each in holders_in(value)
        if getattr(getattr(each, "cls", None), "record", None) != "enum"
    }

    def copied(part: Value) -> Value:
        if type(part) is tuple:
            return tuple(mapped(each, copied) for each in part)
        if type(part) is Method:
            return Method(part.function, copied(part.receiver))
        if type(part) is Many:
            return Many(mapped(part.item, copied), part.count, copied(part.before), copied(part.after))
        return copies.get(part, part) if isinstance(part, Holder) else part

    for old, made in copies.items():
        made.birth = made.birth._replace(loop=old.birth.loop) if old.birth.is_many else made.birth
        made.cells = {key: mapped(each, copied) for key, each in made.cells.items()}
    for made in copies.values():
        _with_own_dict(ev, made)
    return mapped(value, copied)


@native("random.sample", "random.choices")
def _sample(ev: Machine, values: Value, k: Value) -> Value:
    return sequences.new_list(ev, Many(_choice(ev, values), numbers.size_of(ev.joined(k))))


@native("random.shuffle")
def _shuffle(ev: Machine, values: Value) -> Value:
    if type(values) is not List:
        return NotImplemented
    ev.update(values, ITEMS, Many(_choice(ev, values), ev.joined(sequences.length(ev, values))))
    return None
