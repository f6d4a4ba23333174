"""The wrapper. A verdict depends only on shapes, dtypes and sizes, so each combination is matched once."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from itertools import compress
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias, TypeVar, cast, get_args, get_origin

import numpy as np

from typedtensor.checking.annotations import annotations_of, enclosing_names, resolved, signature_of, symbols_in_tensors
from typedtensor.checking.matching import FIELDS, Binding, Matcher
from typedtensor.core.ops.sparse import Sparse
from typedtensor.core.state.tree import flatten, never
from typedtensor.core.tensor import Tensor
from typedtensor.shapes import checks
from typedtensor.shapes.axes import Tagged, name_of, tags_in
from typedtensor.shapes.dtypes import DType
from typedtensor.shapes.varying import VARYING

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What `__init__` bound: (class, position among its type parameters, value). Names keep it picklable.
_ClassDims: TypeAlias = frozenset[tuple[str, int, Any]]
_CLASS_DIMS = "_checked_dims"

MOST_REMEMBERED = 1024
_CONTAINERS = (tuple, list, dict)
_PLAIN = frozenset({Tensor, int, type(None)})  # A tuple of these, as most results are, needs no walk.


def _summary(value: Any) -> Any:
    """All that a check can see of `value`, as something hashable."""
    kind = type(value)
    if kind is Tensor:
        return value._spec
    if kind in VARYING:
        return value.term, type(value.value)
    if kind is int or isinstance(value, type | Tagged | np.integer | np.dtype):
        return kind, value
    if kind is tuple and _PLAIN.issuperset(map(type, value)):
        return kind, *map(_summary, value)
    if isinstance(value, _CONTAINERS):
        leaves, structure = flatten(value, lambda each: not isinstance(each, _CONTAINERS), ties=never)
        return structure.key, *map(_summary, leaves)
    if kind is Sparse:
        return kind, _summary(value.shape), value.values is not None and value.values._spec
    if isinstance(value, Mapping):
        return kind, _summary(list(value.values()))
    if hasattr(kind, FIELDS):
        return kind, getattr(kind, FIELDS).class_dims(value)
    return kind


def _known_parameters(instance: Any, owner: type, recorded: _ClassDims) -> dict[Any, Binding]:
    """The values of `owner`'s type parameters: bound by a checked `__init__`, or fixed by a subclass."""
    values = {(name, position): value for name, position, value in recorded}
    links = [
        (child, get_origin(base), position, argument)
        for child in type(instance).__mro__
        for base in vars(child).get("__orig_bases__", ())
        for position, argument in enumerate(get_args(base))
        if hasattr(get_origin(base), "__parameters__")
    ]
    for child, base, position, argument in links + links[::-1]:
        above = base.__qualname__, position
        if get_origin(argument) is Literal and len(get_args(argument)) == 1:
            values[above] = get_args(argument)[0]
        elif checks.is_kind(argument, DType) and hasattr(argument, "itemsize"):
            values[above] = argument
        elif argument in _parameters(child):
            below = child.__qualname__, _parameters(child).index(argument)
            for known, other in ((above, below), (below, above)):
                if known in values:
                    values.setdefault(other, values[known])
    return {
        parameter: Binding(values[owner.__qualname__, position], f"for this {owner.__name__}")
        for position, parameter in enumerate(_parameters(owner))
        if (owner.__qualname__, position) in values
    }


def _parameters(owner: type | None) -> tuple[Any, ...]:
    return getattr(owner, "__parameters__", ())


def _with_parameters(recorded: _ClassDims, owner: type, matcher: Matcher) -> _ClassDims:
    bound = [
        (at, matcher.bindings[each].value) for at, each in enumerate(_parameters(owner)) if each in matcher.bindings
    ]
    # These key the verdicts, and a named size equals a bare one. So the names are entered as well.
    names = {("", at, name_of(size)) for at, value in bound for size in tags_in(value)}
    return recorded | names | {(owner.__qualname__, at, value) for at, value in bound}


def _class_dims(instance: Any) -> _ClassDims:
    if hasattr(type(instance), FIELDS):
        fields: _Fields = getattr(instance, FIELDS)
        return fields.class_dims(instance)
    recorded: _ClassDims = getattr(instance, "__dict__", {}).get(_CLASS_DIMS, frozenset())
    return recorded


class _Fields:
    """The annotations of a dataclass's fields. Its dims are read from its fields, so an instance stores nothing."""

    def __init__(self, owner: type) -> None:
        self.owner, self.names = owner, enclosing_names(owner)
        self.verdicts: dict[Any, _ClassDims] = {}

    @cached_property
    def hints(self) -> dict[type, dict[str, Any]]:
        """The fields that hold something to check, by the class that declares each, bases first."""
        left = {field.name for field in dataclasses.fields(self.owner)}
        declared = {}
        for base in filter(dataclasses.is_dataclass, self.owner.__mro__):
            scope = SimpleNamespace(__globals__=vars(sys.modules[base.__module__]), __qualname__=base.__qualname__)
            names = {**self.names, base.__name__: base}
            names |= {parameter.__name__: parameter for parameter in getattr(base, "__type_params__", ())}
            own = annotations_of(base)
            declared[base] = {name: resolved(scope, hint, names) for name, hint in own.items() if name in left}
            left -= own.keys()
        concerns = Matcher("", self._symbols(declared), {}).concerns
        return {
            base: {name: hint for name, hint in declared[base].items() if concerns(hint)} for base in reversed(declared)
        }

    @staticmethod
    def _symbols(hints: dict[Any, dict[str, Any]]) -> set[Any]:
        in_tensors = [symbols_in_tensors(hint) for own in hints.values() for hint in own.values()]
        return set().union(*in_tensors, *map(_parameters, hints))

    def class_dims(self, instance: Any) -> _ClassDims:
        """Check the fields that are set, and give what they bind."""
        values = {
            name: getattr(instance, name) for own in self.hints.values() for name in own if hasattr(instance, name)
        }
        key = type(instance), tuple(values), *map(_summary, values.values())
        if (recorded := self.verdicts.get(key)) is None:
            if len(self.verdicts) >= MOST_REMEMBERED:
                self.verdicts.clear()
            recorded = self.verdicts[key] = self._match(instance, values)
        return recorded

    def _match(self, instance: Any, values: dict[str, Any]) -> _ClassDims:
        recorded: _ClassDims = frozenset()
        matcher = Matcher(self.owner.__name__, self._symbols(self.hints), {})
        for base, own in self.hints.items():
            matcher.bindings |= _known_parameters(instance, base, recorded)
            for name in filter(values.__contains__, own):
                matcher.value(own[name], values[name], f"field {name}")
            matcher.settle()
            recorded = _with_parameters(recorded, base, matcher)
            for parameter in _parameters(base):  # A subclass may use the same name for something else.
                matcher.bindings.pop(parameter, None)
        return recorded

    def parameters(self, instance: Any, owner: type) -> dict[Any, Binding]:
        return _known_parameters(instance, owner, self.class_dims(instance))


def _check_fields(owner: Any) -> None:
    """Fields are checked once `__init__` ends, when defaults and `__post_init__` have had their say."""
    fields, initialise = _Fields(owner), owner.__init__

    @wraps(initialise)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        fields.class_dims(self)

    owner.__init__ = __init__
    setattr(owner, FIELDS, fields)


class _Contract:
    """A function's annotations. They are read at the first call, when the names in them exist."""

    def __init__(self, function: Any, names: dict[str, Any], first: object) -> None:
        source = inspect.unwrap(function)
        self.name = function.__qualname__.rpartition("<locals>.")[2]
        self.signature = signature_of(function)
        scope = function.__qualname__.rpartition(".")[0]
        self.owner = next((base for base in type(first).__mro__ if base.__qualname__ == scope), None)
        for holder in (self.owner, source):
            names.update({parameter.__name__: parameter for parameter in getattr(holder, "__type_params__", ())})
        if self.owner is not None:
            names.setdefault(self.owner.__name__, self.owner)
        hints = {name: resolved(source, hint, names) for name, hint in annotations_of(source).items()}
        self.symbols = set(_parameters(self.owner)).union(*map(symbols_in_tensors, hints.values()))
        self.hints = {name: hint for name, hint in hints.items() if self.matcher({}).concerns(hint)}
        self.result = self.hints.pop("return", None)
        if inspect.iscoroutinefunction(source):
            self.result = None
        parameters = self.signature.parameters.values()
        self.has_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters if p.name in self.hints)
        self.watched = [parameter.name in self.hints for parameter in parameters]
        self.is_generic = bool(_parameters(self.owner))
        self.binds_class = self.is_generic and function.__name__ == "__init__"
        self.verdicts: dict[Any, tuple[Matcher, set[Any], _ClassDims]] = {}

    def matcher(self, bindings: dict[Any, Binding]) -> Matcher:
        return Matcher(self.name, self.symbols, bindings)

    def admit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Matcher, set[Any], _ClassDims]:
        """Check the arguments. Returns the bindings, a set for results seen to fit, and the class's dims."""
        try:
            call = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None
        call.apply_defaults()
        recorded: _ClassDims = frozenset()
        known = {}
        if self.owner is not None and self.is_generic and args:
            recorded = _class_dims(args[0])
            known = _known_parameters(args[0], self.owner, recorded)
        matcher = self.matcher(known)
        for name, hint in self.hints.items():
            parameter, value = self.signature.parameters[name], call.arguments[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = list[hint]  # type: ignore[valid-type]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            matcher.value(hint, value, f"argument {name}")
        matcher.settle()
        if self.owner is not None:
            recorded = _with_parameters(recorded, self.owner, matcher)
        return matcher, set(), recorded


def checked(function: _Function) -> _Function:
    """Enforce the function's `Tensor` and `Sparse` annotations at every call, or a dataclass's when one is made.

    A dim, shape or dtype name means one thing across the arguments and the result. A class's parameters are
    bound by its checked `__init__`. With `TYPEDTENSOR_CHECKED=0`, the function is returned as it is.

    >>> from typing import TypeVar
    >>> B = TypeVar("B", bound=Dim)
    >>> @tt.checked
    ... def norm(x: Tensor[Rank2[B, L[3]], f32]) -> Tensor[Rank1[B], f32]:
    ...     return x.square().sum(1).sqrt()
    >>> norm(tt.ones((5, 4)))
    Traceback (most recent call last):
    typedtensor.shapes.errors.ShapeError: norm: argument x has shape (5, 4), expected (B, 3)
    """
    given: Any = function
    if isinstance(given, staticmethod | classmethod):
        return cast(_Function, type(given)(checked(given.__func__)))
    is_dataclass = isinstance(given, type) and "__dataclass_fields__" in vars(given)
    if not (is_dataclass or (callable(given) and inspect.isfunction(inspect.unwrap(given)))):
        raise TypeError(
            f"checked: needs a function, a method or a dataclass, got {given!r}; "
            "put it above @dataclass, or in another class decorate each method"
        )
    if os.environ.get("TYPEDTENSOR_CHECKED", "").lower() in ("0", "false", "no", "off"):
        return function
    if is_dataclass:
        _check_fields(given)
        return function
    names = enclosing_names(function)
    contract: _Contract | None = None

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal contract, names
        if contract is None:
            contract, names = _Contract(function, dict(names), args[0] if args else None), {}
        key = [len(args), *map(_summary, args if contract.has_variadic else compress(args, contract.watched))]
        if kwargs:
            hints, every = contract.hints, contract.has_variadic
            key += [(name, (every or name in hints) and _summary(value)) for name, value in kwargs.items()]
        if contract.is_generic and args:
            state = getattr(args[0], "__dict__", {})
            key += type(args[0]), _class_dims(args[0])
        verdict = contract.verdicts.get(tuple(key))
        if verdict is None:
            if len(contract.verdicts) >= MOST_REMEMBERED:
                contract.verdicts.clear()
            verdict = contract.verdicts[tuple(key)] = contract.admit(args, kwargs)
        matcher, results, class_dims = verdict
        if contract.binds_class:
            state[_CLASS_DIMS] = class_dims
        result = function(*args, **kwargs)
        if contract.result is not None and (seen := _summary(result)) not in results:
            matcher = matcher.copy()
            matcher.value(contract.result, result, "the result")
            matcher.settle()
            if len(results) < MOST_REMEMBERED:
                results.add(seen)
        return result

    return cast(_Function, wrapper)
