"""Making classes, and making their instances: from a call, or from nothing but an annotation."""

import ast
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.annotations.forms import (
    ANY,
    annotations_of,
    arguments_of,
    parts_of,
    path_of,
    read_type,
    variables_in,
)
from typedtensor.evaluator.annotations.making import Maker, is_dim, type_function_of
from typedtensor.evaluator.annotations.matching import Matcher
from typedtensor.evaluator.language import attributes, calls, numbers
from typedtensor.evaluator.language.natives import OURS
from typedtensor.evaluator.state.effects import unknown_items
from typedtensor.evaluator.state.machine import Activation, Machine
from typedtensor.evaluator.syntax import parameters_of
from typedtensor.evaluator.values.choices import mapped, present
from typedtensor.evaluator.values.objects import (
    BOUND,
    CONTENTS,
    FAILED,
    MISSING,
    OTHERS,
    Applied,
    Choice,
    Class,
    Dict,
    External,
    Field,
    Function,
    Instance,
    List,
    Opaque,
    Scope,
    Value,
    equal,
    key_of,
)
from typedtensor.evaluator.values.symbols import Birth, Kind, Symbol, new_size
from typedtensor.shapes.axes import Named, SymbolicName
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Polynomial

_RECORDS = {
    "typing.NamedTuple": "namedtuple",
    "typing.TypedDict": "typeddict",
    "pydantic.BaseModel": "pydantic",
    "pydantic_settings.BaseSettings": "pydantic",
    "enum.Enum": "enum",
    "enum.IntEnum": "enum",
    "enum.StrEnum": "enum",
}
_AXES = ("typedtensor.Axis", "typedtensor.BatchAxis")
_CONTAINERS = {  # Each with the methods of a subclass that its own would call.
    "builtins.dict": ("__missing__", "__iter__"),
    "collections.OrderedDict": ("__missing__", "__iter__", "__setitem__", "__getitem__"),
    "builtins.list": (),
}
_EMPTY = {"builtins.object", "typing.Generic", "typing.Protocol", "abc.ABC", *_RECORDS, *_AXES}


def new_class(ev: Machine, scope: Scope, name: str, bases: list[Value]) -> Class:
    """The scope is that of its body, which has yet to run."""
    cls = Class(scope, name, bases)
    origins = [each.origin if type(each) is Applied else each for each in bases]
    parents = [each for each in origins if type(each) is Class]
    # Each class comes before all its bases, which is the C3 order for all but the most tangled.
    every = [each for parent in parents for each in parent.order]
    cls.order += list(dict.fromkeys(reversed(every)))[::-1]
    paths = [path_of(each) for each in origins if type(each) is not Class]
    cls.foreign = {path for path in paths if path not in _EMPTY}.union(*(each.foreign for each in parents))
    cls.record = next(
        filter(None, [*map(_RECORDS.get, paths), *(each.record for each in parents if each.record != "dataclass")]),
        None,
    )
    listed = [each for each in bases if path_of(each) in ("typing.Generic", "typing.Protocol")]
    cls.parameters = variables_in(tuple(listed or bases))
    for variable in cls.parameters:
        variable.is_of_class = True
    for parent in parents:
        if parent.scope.source is scope.source:
            parent.subclasses.append(cls)
    if any(path in _AXES for path in paths) or any(each.axis for each in parents):
        is_batch = _AXES[1] in paths or any(each.axis and each.axis.dim.lone_atom.is_batch for each in parents)
        cls.axis = SymbolicName(f"{scope.source.name}.{name}", None)
        cls.axis.dim = new_size(name.rpartition(".")[2], Symbol(Kind.DECLARED, Birth(0)), cls.axis, is_batch)
    return cls


def finish_class(ev: Machine, cls: Class, node: ast.ClassDef) -> None:
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            cls.annotations[statement.target.id] = statement.annotation
            if not any(mark in ast.unparse(statement.annotation) for mark in ("ClassVar", "KW_ONLY")):
                cls.field_names.append(statement.target.id)
    for name, value in cls.cells.items() if cls.record == "enum" else ():
        if not (name.startswith("_") or type(value) is Function or hasattr(value, "getter")):
            # A member of an IntEnum or a StrEnum is used as its value.
            is_plain = cls.foreign or any(path_of(each) in ("enum.IntEnum", "enum.StrEnum") for each in cls.bases)
            cls.cells[name] = (
                ev.unknown(object)
                if is_plain and type(value) not in (int, str)
                else value
                if is_plain
                else Instance(ev.birth(), cls, {"name": name, "value": value})
            )


def construct(ev: Machine, cls: Class, arguments: Value, keywords: dict[Any, Value]) -> Value:
    if cls.axis and type(arguments) is tuple and len(arguments) == 1:
        return ev.each(arguments[0], lambda size: _named(ev, cls.axis, size))
    if cls.record == "typeddict":
        return ev.call(External("builtins.dict"), arguments, keywords)
    if cls.record == "enum" and type(arguments) is tuple and [*map(type, arguments)] in ([int], [str]):
        for member in cls.cells.values():
            if equal(member.cells.get("value") if type(member) is Instance else member, arguments[0]):
                return member
    if cls.record == "enum" or attributes.lookup(cls, "__new__") is not MISSING:
        return calls.unfollowed(ev, arguments, keywords, cls.record == "enum")
    instance = _new_container(ev, cls) or new_instance(ev, cls)
    initialiser = _initialiser(cls)
    if type(initialiser) is Class:
        result = fill_record(ev, instance, arguments, keywords)
    elif initialiser is MISSING and CONTENTS not in instance.cells:
        result = calls.unfollowed(ev, arguments, keywords, not cls.foreign)
    else:
        result = ev.call(attributes.special(ev, instance, "__init__"), arguments, keywords)
    return FAILED if result is FAILED else instance


def new_instance(ev: Machine, cls: Class) -> Instance:
    birth = ev.birth()
    return Instance(birth, cls, {OTHERS: Opaque(birth, "self")} if cls.foreign else {})


def _new_container(ev: Machine, cls: Class) -> Instance | None:
    """An empty dict or list of a subclass, unless the methods that it inherits would call some of its own."""
    base = min(cls.foreign) if len(cls.foreign) == 1 and not cls.record else ""
    if base not in _CONTAINERS or any(attributes.lookup(cls, name) is not MISSING for name in _CONTAINERS[base]):
        return None
    birth = ev.birth()
    return Instance(birth, cls, {CONTENTS: List(birth, ()) if base == "builtins.list" else Dict(birth, {})})


def _initialiser(cls: Class) -> Value:
    """The `__init__` that a call runs, or the record class whose fields stand for one."""
    for each in cls.order:
        if "__init__" in each.cells:
            return each.cells["__init__"]
        if each.record:
            return each
    return MISSING


def _named(ev: Machine, name: SymbolicName, value: Value) -> Value:
    size = numbers.size_of(value)
    if isinstance(size, int):
        return Named(int(size), name)
    if isinstance(size, Polynomial) and size.axis_name == name:
        return size
    key = name, key_of(size)
    if key not in ev.derived:  # Under a name it prints as that name, and may meet any other size of it.
        symbol = Symbol(Kind.OPEN, numbers.birth_of(size), least=0)
        ev.derived[key] = new_size(str(name), symbol, name, name.dim.lone_atom.is_batch)
    return ev.derived[key]


def with_default(value: Value, default: Value) -> Value:
    return mapped(value, lambda each: default if each is MISSING else each)


def computes_dims(form: Value) -> bool:
    return any(map(type_function_of, parts_of(form)))


def _field(cls: Class, name: str) -> Field:
    found = attributes.lookup(cls, name)
    return found if type(found) is Field else Field(found)


def _default(ev: Machine, field: Field) -> Value:
    return field.default if field.factory is MISSING else ev.call(field.factory)


def _field_type(ev: Machine, owner: Class, name: str) -> Value:
    if name not in owner.field_types:
        owner.field_types[name] = read_type(ev, owner.annotations[name], owner.scope)
    return owner.field_types[name]


def fill_record(ev: Machine, instance: Instance, arguments: Value, keywords: dict[Any, Value]) -> Value:
    """What the `__init__` of a dataclass does."""
    cls, fields = instance.cls, attributes.fields_of(instance.cls)
    passed = [name for name in fields if _field(cls, name).is_passed]
    given = dict(zip(passed, arguments if type(arguments) is tuple else arguments.before, strict=False)) | keywords
    others = given.pop(OTHERS, None if type(arguments) is tuple else ev.unknown())
    matcher = Matcher(ev, {}, cls.name, "arg-type")
    for name, owner in fields.items():
        value: Value
        if name in passed and name not in given and others is not None:
            value = others.part(f"[{name!r}]") if type(others) is Opaque else ev.unknown()
            value.label = name
        elif type(value := given.get(name, MISSING)) in (type(MISSING), Choice):
            value = present(with_default(value, _default(ev, _field(cls, name))), (MISSING,))
        if type(value) is Dict and cls.record == "pydantic" and type(_field_type(ev, owner, name)) is Class:
            value = ev.call(_field_type(ev, owner, name), (), dict(value.cells))
        if value is not MISSING:
            ev.write(instance, name, matcher.fit(name, _field_type(ev, owner, name), value, name))
    matcher.finish()
    if matcher.has_failed:
        return FAILED
    keep_variables(ev, instance, cls, matcher.variables)
    finish_record(ev, instance)
    return None


def finish_record(ev: Machine, instance: Instance) -> None:
    cls = instance.cls
    if (method := attributes.lookup(cls, "__post_init__")) is not MISSING and type(method) is Function:
        names = [each.arg for each in parameters_of(method.node)[1:]]
        ev.call(method, (instance, *(attributes.attribute(ev, instance, name) for name in names)))
    # A validator may put any value in a field's place.
    if cls.record == "pydantic" and any(
        name == "model_post_init" or (type(value) is Opaque and Function in value.parts)
        for each in cls.order
        for name, value in each.cells.items()
    ):
        for name, owner in attributes.fields_of(cls).items():
            source = Opaque(ev.birth(), name, is_input=True)
            ev.write(instance, name, Maker(ev, {}).value(_field_type(ev, owner, name), name, source))


def keep_variables(ev: Machine, instance: Instance, cls: Class, variables: dict[Value, Value]) -> None:
    if found := tuple(
        (cls, each, variables[each])
        for each in cls.parameters
        if each in variables and is_dim(each) | isinstance(variables[each], type)
    ):
        kept = ev.read(instance, BOUND)
        ev.write(instance, BOUND, (*(kept if type(kept) is tuple else ()), *found))


def made_up_arguments(ev: Machine, function: Function, maker: Maker, prefix: str, skip: int) -> dict[str, Value]:
    """A value for each parameter, from its annotation or else from the kind of its default."""
    forms, declared, made = annotations_of(ev, function), function.node.args, {}
    for parameter in parameters_of(function.node)[skip:]:
        name = parameter.arg
        source = _source(ev, f"{prefix}{name}", function.defaults.get(name, MISSING), maker.is_alone)
        try:
            made[name] = maker.value(forms.get(name, ANY), str(source), source)
        except ShapeError as error:
            ev.reporter(parameter)("shape", str(error))
            made[name] = FAILED
    if declared.vararg:
        made[declared.vararg.arg] = unknown_items(ev, declared.vararg.arg)
    if declared.kwarg:
        made[declared.kwarg.arg] = Dict(ev.birth(), {OTHERS: Opaque(ev.birth(), declared.kwarg.arg)})
    return made


def run_made_up(ev: Machine, method: Function, instance: Instance, maker: Maker, prefix: str = "") -> Value:
    """Call a method on arguments that are made up."""
    scope = calls.new_scope(ev, method, instance)
    scope.variables = maker.variables
    scope.cells.update(made_up_arguments(ev, method, maker, prefix, 1))
    scope.cells.update({each.arg: instance for each in parameters_of(method.node)[:1]})
    calls.keep_variables(ev, method, instance, scope)
    ev.stack.append(Activation(method, ev.scope, ev.node, ev.knowledge, instance, False))
    try:
        return calls.run_body(ev, method, scope)
    finally:
        ev.stack.pop()


def _source(ev: Machine, label: str, default: Value, is_input: bool) -> Opaque:
    kind = {bool: object, int: object, float: object, str: str}.get(type(default))
    source = Opaque(ev.birth(), label, kind, is_input)
    if type(default) is int and default < 2:  # Then it is no error for the code to need that.
        source.least = 0
    return source


def make_up(
    ev: Machine, maker: Maker, cls: Class, type_arguments: tuple[Value, ...], label: str, source: Opaque
) -> Value:
    """Some instance of a class: what its constructor makes of arguments that are themselves made up."""
    if cls.record == "enum":
        members = [
            each for name, each in cls.cells.items() if not name.startswith("_") and type(each) in (Instance, int, str)
        ]
        return maker.one_of(members, source) if 0 < len(members) <= limits.ALTERNATIVES else source
    if cls.rule:
        return OURS["made_up_layer"](ev, maker, cls, cls, type_arguments, label)
    is_library = cls.scope.source.is_library
    if ev.nesting >= limits.NESTING // 2 or is_library or cls.axis or ev.is_spent(cls.scope.source):
        return source
    inner = Maker(ev, maker.variables if label == "self" else {}, maker.is_alone)
    inner.declared = cls.parameters if label == "self" else []
    has_constructor = not cls.record and _initialiser(cls) is not MISSING
    inner.is_for_argument = maker.is_for_argument or (label != "self" and has_constructor)
    for variable, form in zip(cls.parameters, type_arguments, strict=False):
        if is_dim(variable):
            inner.variables[variable] = maker.dim(form, f"{label}.{variable}")
        elif isinstance(dtype := maker.dtype(form), type):
            inner.variables[variable] = dtype
    ev.nesting += 1
    try:
        with ev.silenced():
            outcome = ev.trial(lambda: _constructed(ev, inner, cls, label, source))
    finally:
        ev.nesting -= 1
    if outcome is None:
        return source
    ev.knowledge = outcome.knowledge  # What a constructor asserts holds wherever the object is.
    return outcome.value


def made_up_record(ev: Machine, maker: Maker, cls: Class, source: Opaque) -> Instance:
    instance = new_instance(ev, cls)
    for name, owner in attributes.fields_of(cls).items():
        part = source.part(f"[{name!r}]" if cls.record == "typeddict" else f".{name}")
        part.least = _source(ev, "", _field(cls, name).default, False).least
        ev.write(instance, name, maker.value(_field_type(ev, owner, name), str(part), part))
    return instance


def _constructed(ev: Machine, maker: Maker, cls: Class, label: str, source: Opaque) -> Value:
    instance, initialiser = new_instance(ev, cls), _initialiser(cls)
    instance.is_generic = True
    if type(initialiser) is Class:
        instance = made_up_record(ev, maker, cls, source)
        if cls.record == "typeddict":
            return Dict(instance.birth, instance.cells)
        if maker.is_alone and cls.record != "pydantic":
            finish_record(ev, instance)
    elif type(initialiser) is Function and not initialiser.scope.source.is_library:
        own = Maker(ev, maker.variables if initialiser.owner is cls else {}, maker.is_alone)
        own.declared, own.is_for_argument = maker.declared if initialiser.owner is cls else [], maker.is_for_argument
        run_made_up(ev, initialiser, instance, own, "" if label == "self" else f"{label}.")
    elif layer := next((each for each in cls.order if each.rule), None):
        written = next((arguments_of(base) for base in cls.bases if type(base) is Applied and base.origin is layer), ())
        instance = OURS["made_up_layer"](ev, maker, cls, layer, written, label)
    elif initialiser is not MISSING:
        instance.cells[OTHERS] = Opaque(instance.birth, label)
    elif label != "self":  # A plain class of settings, whose attributes are only declared.
        for owner, name in [(base, key) for base in reversed(cls.order) for key in base.annotations]:
            if attributes.lookup(cls, name) is MISSING:
                part = source.part(f".{name}")
                ev.write(instance, name, maker.value(_field_type(ev, owner, name), str(part), part))
    for variable in cls.parameters if label == "self" else ():
        if is_dim(variable):
            maker.dim(variable, label)
    keep_variables(ev, instance, cls, maker.variables)
    instance.is_generic = True
    return instance
