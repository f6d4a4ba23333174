"""The builtins that look at objects and classes, or make methods."""

from typedtensor.evaluator.annotations.forms import members_of, path_of
from typedtensor.evaluator.language import attributes, numbers
from typedtensor.evaluator.language.natives import native
from typedtensor.evaluator.state.effects import forget
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    CONTENTS,
    MISSING,
    OTHERS,
    Array,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Instance,
    List,
    Many,
    Method,
    Opaque,
    Property,
    Super,
    Tensor,
    Value,
    is_size,
)
from typedtensor.evaluator.values.symbols import OpenShape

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
        if path in _DISTINCT and (contents := attributes.contents_of(ev, value)) is not value:
            return _isinstance(ev, contents, cls) if type(contents) is not Choice else ev.flag()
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
    if "__dict__" in value.cells:
        return ev.read(value, "__dict__")
    if CONTENTS in value.cells:
        forget(ev, value)
        return NotImplemented
    return Dict(value.birth, value.cells)


@native("builtins.globals")
def _globals(ev: Machine) -> Value:
    """Its functions and classes, which is how a model is picked by its name."""
    cells = ev.scope.module.cells
    ev.note_keys(ev.scope.module)
    return Dict(ev.birth(), {k: v for k, v in cells.items() if type(v) in (Function, Class)} | {OTHERS: ev.unknown()})


@native("builtins.locals")
def _locals(ev: Machine) -> Value:
    scope = ev.scope.parent if ev.scope.is_comprehension else ev.scope  # Where its first iterable is worked out.
    if scope is None or scope.function is None:
        return NotImplemented
    return Dict(ev.birth(), {name: value for name, value in scope.cells.items() if type(name) is str and name})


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
