"""Reading and setting attributes."""

from collections import OrderedDict

from typedtensor.evaluator.annotations.forms import read_type
from typedtensor.evaluator.annotations.making import Maker
from typedtensor.evaluator.language import modules
from typedtensor.evaluator.language.natives import ATTRIBUTES, NATIVES, OURS
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import mapped, present
from typedtensor.evaluator.values.objects import (
    BOUND,
    CONTENTS,
    LAYER,
    MISSING,
    OTHERS,
    Applied,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Holder,
    Instance,
    List,
    Many,
    Method,
    Opaque,
    Property,
    Range,
    Scope,
    Super,
    Tensor,
    Value,
    alternatives,
    holds_tensor,
    spelled,
)
from typedtensor.evaluator.values.symbols import ALWAYS, OpenShape
from typedtensor.shapes.errors import ShapeError

_METHODS = {List: "list", Dict: "dict", str: "str", tuple: "tuple", Many: "tuple", Property: "property"}
_HIDDEN = {LAYER, OTHERS, CONTENTS, "__dict__"}  # With such a cell, an object has attributes that have none.
_UNBOUND = ("layer.", "builtins.dict.", "collections.OrderedDict.")  # As in `__getattr__ = dict.get`.
# A dict's attributes that are not about its items.
_ITS_OWN = {*dir(object), "__class_getitem__"} - {"__init__", "__eq__", "__ne__"}


def attribute(ev: Machine, value: Value, name: str) -> Value:
    kind = type(value)
    if kind is Instance:
        found = _of_instance(ev, value, name)
        if type(found) in (int, Tensor):
            ev.note_chosen(found)
        return found
    if kind is Choice:
        return ev.each(ev.used(value), lambda each: attribute(ev, each, name))
    if kind is External:
        return modules.external(ev, f"{value.path}.{name}")
    if kind is Opaque:
        if name == "shape" and not (value.is_failed or value.kind):
            return ev.knowledge.shape(value.as_tensor().shape)
        return attribute(ev, value.as_tensor(), name) if value.is_tensor else stored(ev, value, f".{name}")
    if kind in ATTRIBUTES:
        return ATTRIBUTES[kind](ev, value, name)
    if kind is Scope:
        return modules.member(ev, value, name)
    if kind is Class:
        found = value.name.rpartition(".")[2] if name == "__name__" else _bound(ev, lookup(value, name), None, value)
        return (
            Method(External("object.class_method"), (value, name))
            if found is MISSING and value.record
            else _or_unknown(ev, found)
        )
    if kind is Super:
        cls = value.receiver.cls if type(value.receiver) is Instance else value.receiver
        found = lookup(cls, name, value.after) if type(cls) is Class else MISSING
        if found is MISSING and (inherited := _of_contents(ev, value.receiver, name)) is not MISSING:
            return inherited
        if found is MISSING:
            return Method(External("object.__init__" if name == "__init__" else f"object.{name}"), value.receiver)
        return _bound(ev, found, None if cls is value.receiver else value.receiver, cls)
    if kind is Function:
        # An inner function may be a wrapper, which takes another's name.
        is_named = name == "__name__" and value.name.isidentifier() and name not in value.cells
        return value.name if is_named else _or_unknown(ev, ev.read(value, name))
    if kind is Applied:
        return attribute(ev, value.origin, name)
    if kind is tuple and not hasattr(tuple, name) and ev.is_certain and holds_tensor(value):
        ev.report("attr-defined", f"This is the tuple {spelled(value)}, which has no {name}; take one tensor out of it")
    if kind in (int, str) and name == "value":  # It is a member of an IntEnum or a StrEnum.
        return value
    if kind in (slice, Range) and name in ("start", "stop", "step"):
        return getattr(value, name)
    return (
        Method(External(f"{_METHODS[kind]}.{name}"), value)
        if kind in _METHODS
        else ev.unknown(object if kind is OpenShape else None)
    )


def _or_unknown(ev: Machine, value: Value) -> Value:
    return ev.unknown() if value is MISSING else value


def as_value(ev: Machine, value: Value) -> Value:
    """Something of a module that is not followed is one unknown value, when it is used as data."""
    if type(value) is not External:
        return value
    if value not in ev.derived:
        ev.derived[value] = Opaque(ALWAYS, value.path)
    return ev.derived[value]


def stored(ev: Machine, value: Opaque, step: str) -> Value:
    """A part of an unknown value: what the program has put there, or else what was there before."""
    holder = value.parts.get(Holder)
    found = ev.read(holder, step) if holder else MISSING
    return mapped(found, lambda each: value.part(step) if each is MISSING else each)


def store(ev: Machine, target: Opaque, step: str, value: Value) -> None:
    if not (target.is_failed or target.birth.is_many):
        ev.write(target.parts.setdefault(Holder, Dict(target.birth, {})), step, value)
        ev.memo.clear()


def lookup(cls: Class, name: str, after: Class | None = None) -> Value:
    order = cls.order[cls.order.index(after) + 1 :] if after in cls.order else cls.order
    for each in order:
        if name in each.cells:
            return each.cells[name]
    return MISSING


def is_module(value: Value) -> bool:
    return type(value) is Instance and any(c.name == "Module" and c.scope.source.is_library for c in value.cls.order)


def _bound(ev: Machine, found: Value, instance: Value, cls: Class) -> Value:
    kind = type(found)
    if kind is Function:
        receiver = cls if found.kind == "classmethod" else None if found.kind == "staticmethod" else instance
        return found if receiver is None else Method(found, receiver)
    if kind is Property and instance is not None:
        return ev.call(found.getter, (instance,))
    if kind is Choice:
        return ev.each(found, lambda each: _bound(ev, each, instance, cls))
    if kind is Instance and (getter := special(ev, found, "__get__")) is not MISSING:
        return ev.call(getter, (instance, cls))
    is_method = (kind is Opaque and Function in found.parts) or (kind is External and found.path.startswith(_UNBOUND))
    return Method(found, instance) if is_method and instance is not None else found


def contents_of(ev: Machine, value: Value) -> Value:
    """The plain dict or list that a value is, if it is of a subclass. Any other is itself."""
    return ev.read(value, CONTENTS) if type(value) is Instance and CONTENTS in value.cells else value


def _of_contents(ev: Machine, value: Value, name: str) -> Value:
    """A method that is inherited from `dict` or `list`, or `MISSING`."""
    if (contents := contents_of(ev, value)) is value or name in _ITS_OWN:
        return MISSING
    base = list if "builtins.list" in value.cls.foreign else OrderedDict
    return attribute(ev, contents, name) if hasattr(base, name) and name != "__dict__" else MISSING


def _namespace(ev: Machine, instance: Instance) -> Value:
    """The dict that has been made an object's `__dict__`, or `None`."""
    return contents_of(ev, ev.read(instance, "__dict__")) if "__dict__" in instance.cells else None


def holder_of(ev: Machine, instance: Instance) -> Holder:
    """What has the cells of an object's attributes."""
    return namespace if type(namespace := _namespace(ev, instance)) is Dict else instance


def _of_instance(ev: Machine, instance: Instance, name: str) -> Value:
    if (namespace := _namespace(ev, instance)) is not None and name != "__dict__":
        if type(lookup(instance.cls, name)) is Property:
            return _of_class(ev, instance, name)
        if type(namespace) is not Dict or (OTHERS in namespace.cells and name not in namespace.cells):
            return _of_class(ev, instance, name) if lookup(instance.cls, name) is not MISSING else ev.unknown()
        return ev.each(ev.read(namespace, name), lambda x: _of_class(ev, instance, name) if x is MISSING else x)
    found = ev.read(instance, name)
    if type(found) is Choice and any(each is MISSING for each in alternatives(found)):
        if lookup(instance.cls, name) is MISSING:
            return present(found, (MISSING,))
        return ev.each(found, lambda each: _of_class(ev, instance, name) if each is MISSING else each)
    return _of_class(ev, instance, name) if found is MISSING else found


def _of_class(ev: Machine, instance: Instance, name: str) -> Value:
    cls = instance.cls
    found, others = lookup(cls, name), present(ev.read(instance, OTHERS), (MISSING,))
    if instance.is_generic and _is_overridden(cls, name):
        return (
            Method(External("object.declared"), (found, instance))
            if type(found) is Function
            else declared(ev, instance, name)
        )
    # Code that is not followed may have given the object its own value of a class's variable.
    if found is not MISSING and (others is MISSING or type(found) in (Function, Property, External, Opaque, Class)):
        return _bound(ev, found, instance, cls)
    if name in ("__class__", "__dict__"):
        return cls if name == "__class__" else ev.call(External("builtins.vars"), (instance,))
    if cls.record and f"{cls.record}.{name}" in NATIVES:
        return Method(External(f"{cls.record}.{name}"), instance)
    if LAYER in instance.cells and (found := OURS["weight_of"](ev, instance, name)) is not MISSING:
        return found
    if (found := _of_contents(ev, instance, name)) is not MISSING:
        return found
    if type(others) is Opaque:
        others.part(f".{name}").parts[Instance] = instance  # It may be a method, which may change it.
        return declared(ev, instance, name, others.part(f".{name}"))
    if (fallback := special(ev, instance, "__getattr__")) is not MISSING:
        return ev.call(fallback, (name,))
    return declared(ev, instance, name)


def _is_overridden(cls: Class, name: str) -> bool:
    return any(name in each.cells or _is_overridden(each, name) for each in cls.subclasses)


def declared(ev: Machine, instance: Instance, name: str, source: Opaque | None = None) -> Value:
    """An attribute that is known only by its annotation."""
    source = source or Opaque(ev.birth(), f"self.{name}")
    for cls in instance.cls.order:
        if name in cls.annotations:
            try:
                form = read_type(ev, cls.annotations[name], cls.scope)
                return Maker(ev, variables_of(ev, instance, cls)).value(form, str(source), source)
            except ShapeError:
                break
    return source


def variables_of(ev: Machine, instance: Value, cls: Class | None) -> dict[Value, Value]:
    """What the type variables of one of its classes stand for in an object."""
    bound = ev.read(instance, BOUND) if type(instance) is Instance and cls and cls.parameters else ()
    return (
        {variable: ev.joined(value) for owner, variable, value in bound if owner is cls} if type(bound) is tuple else {}
    )


def fields_of(cls: Class) -> dict[str, Class]:
    """A record's fields, each with the class that last declares it."""
    return {
        name: each
        for each in reversed(cls.order)
        if each.record
        for name, node in each.annotations.items()
        if name in each.field_names
    }


def special(ev: Machine, instance: Instance, name: str) -> Value:
    """A method that an operator calls, or `MISSING`."""
    found = lookup(instance.cls, name)
    if found is MISSING and CONTENTS in instance.cells:
        return _of_contents(ev, instance, name)
    if found is MISSING:
        return (
            MISSING
            if not instance.cls.foreign
            or name in ("__bool__", "__len__", "__getattr__", "__get__", "__setattr__", "__next__")
            else Method(ev.unknown(), instance)
        )
    return _of_class(ev, instance, name) if type(found) is not Opaque else Method(found, instance)


def call_special(ev: Machine, instance: Instance, name: str, *arguments: Value) -> Value:
    method = special(ev, instance, name)
    return ev.unknown() if method is MISSING else ev.call(method, arguments)


def has_attribute(ev: Machine, value: Value, name: str) -> Value:
    if type(value) is Opaque and not (value.is_failed or value.birth.is_many):
        return value.test(("has", name))
    if type(value) is Class and not value.foreign:
        return lookup(value, name) is not MISSING or (bool(value.record) and ev.flag())
    if type(value) is not Instance:
        return name in dir(value) if isinstance(value, int | float | str | None) or type(value) is tuple else ev.flag()
    if lookup(value.cls, name) is not MISSING:
        return True
    found, fallback = ev.read(holder_of(ev, value), name), lookup(value.cls, "__getattr__")
    has_fallback = fallback is not MISSING and not (type(fallback) is Function and fallback.scope.source.is_library)
    is_open = (value.is_generic and found is MISSING) or has_fallback or not _HIDDEN.isdisjoint(value.cells)
    return mapped(found, lambda each: each is not MISSING or (is_open and ev.flag()))


def delete_attribute(ev: Machine, target: Instance, name: str) -> None:
    if lookup(target.cls, "__delattr__") is not MISSING:
        call_special(ev, target, "__delattr__", name)
    ev.update(holder_of(ev, target), name, MISSING)


def set_attribute(ev: Machine, target: Value, name: str, value: Value, is_plain: bool = False) -> None:
    kind = type(target)
    if kind is Choice:
        ev.each(ev.used(target), lambda each: set_attribute(ev, each, name, value))
    elif kind is Instance:
        found = lookup(target.cls, name)
        if not is_plain and (setter := special(ev, target, "__setattr__")) is not MISSING:
            ev.call(setter, (name, value))
        elif type(found) is Property and found.setter is not None:
            ev.call(found.setter, (target, value))
        else:
            ev.update(target if name == "__dict__" else holder_of(ev, target), name, value)
    elif kind in (Class, Scope, Function):
        ev.write(target, name, value)
        ev.memo.clear()
    elif kind is Opaque:
        store(ev, target, f".{name}", value)
