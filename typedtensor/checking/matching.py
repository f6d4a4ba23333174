"""Matching values against annotations, binding each dim, shape and dtype name where it is first met."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from types import UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import numpy as np

from typedtensor.checking.annotations import is_symbol, parts, plain, spelling, tensor_class, type_function, variadic
from typedtensor.core.ops.sparse import Sparse
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import DTypeOf
from typedtensor.runtime.dtypes import marker_of
from typedtensor.shapes import checks
from typedtensor.shapes.axes import for_rules, is_name, mapped, name_of, named_as
from typedtensor.shapes.dims import UNKNOWN, Dims, better_known, show
from typedtensor.shapes.dtypes import DType
from typedtensor.shapes.errors import DTypeError, ShapeError

FIELDS = "_checked_fields"  # The attribute in which a checked dataclass keeps the contract of its fields.


class Binding(NamedTuple):
    value: Any
    source: str


class _Unbound(Exception):
    """A type function has an argument that nothing has given a value."""


def _dims(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


class Matcher:
    """The state of one call's check. `symbols` are the names that stand for dims, shapes and dtypes."""

    def __init__(self, function: str, symbols: set[Any], bindings: dict[Any, Binding]) -> None:
        self.function = function
        self.symbols = symbols
        self.bindings = dict(bindings)
        # Type functions wait until their arguments are bound: (annotation, value, complaint).
        self.waiting: list[tuple[Any, Any, str]] = []

    def copy(self) -> "Matcher":
        other = Matcher(self.function, self.symbols, self.bindings)
        other.waiting = list(self.waiting)
        return other

    def concerns(self, annotation: Any) -> bool:
        """Whether there is anything to check in `annotation`."""
        return any(
            tensor_class(part)
            or type_function(part)
            or hasattr(get_origin(part), FIELDS)
            or (is_symbol(part) and part in self.symbols)
            for part in parts(annotation)
        )

    def value(self, annotation: Any, value: Any, subject: str) -> None:
        annotation = plain(annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if not self.concerns(annotation):
            return
        if wanted := tensor_class(annotation):
            self._tensor(wanted, arguments, value, subject)
        elif _is_union(annotation):
            self._union(arguments, value, subject)
        elif isinstance(origin, type) and hasattr(origin, FIELDS):
            self._dataclass(origin, annotation, value, subject)
        elif origin is type or origin is DTypeOf:
            dtype = marker_of(value) if isinstance(value, np.dtype) else value
            self._dtype(arguments[0], dtype, subject, f"{subject} is {dtype}")
        elif is_symbol(annotation) or type_function(annotation):
            if isinstance(value, Integral | tuple):
                self._size(annotation, value, subject, f"{subject} is {show(value)}, expected {spelling(annotation)}")
        elif isinstance(origin, type) and issubclass(origin, Mapping) and isinstance(value, Mapping):
            for key, member in value.items():
                self.value(arguments[-1], member, f"{subject}[{key!r}]")
        elif isinstance(origin, type) and (issubclass(origin, Sequence) or issubclass(list, origin)):
            self._sequence(annotation, value, subject)

    def _dataclass(self, wanted: Any, annotation: Any, value: Any, subject: str) -> None:
        """Match the type arguments with what the instance's fields make of its class's parameters."""
        if not isinstance(value, wanted):
            raise DTypeError(f"{self.function}: {subject} must be a {wanted.__name__}, got {type(value).__name__}")
        found = getattr(value, FIELDS).parameters(value, wanted)
        for parameter, argument in zip(wanted.__parameters__, get_args(annotation), strict=False):
            if parameter in found:
                actual = found[parameter].value
                complaint = f"{subject} has {parameter.__name__} = {show(actual)}"
                if checks.is_kind(actual, DType):
                    self._dtype(argument, actual, subject, complaint)
                else:
                    self._size(argument, actual, subject, f"{complaint}, expected {spelling(annotation)}")

    def _sequence(self, annotation: Any, value: Any, subject: str) -> None:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if not isinstance(value, tuple | list):
            if origin in (tuple, list):
                raise DTypeError(f"{self.function}: {subject} must be a {origin.__name__}, got {type(value).__name__}")
            return  # An iterator cannot be looked at without using it up.
        if origin is tuple and not any(map(tensor_class, parts(annotation))) and all(map(_is_size, value)):
            complaint = f"{subject} is {show(tuple(value))}, expected {spelling(annotation)}"
            self._size(annotation, tuple(value), subject, complaint)
            return
        if origin is not tuple or Ellipsis in arguments:
            arguments = arguments[:1] * len(value)
        if len(arguments) != len(value):
            raise ShapeError(f"{self.function}: {subject} must have {len(arguments)} members, got {len(value)}")
        for position, (wanted, member) in enumerate(zip(arguments, value, strict=True)):
            self.value(wanted, member, f"{subject}[{position}]")

    def _union(self, options: tuple[Any, ...], value: Any, subject: str) -> None:
        errors: list[Exception] = []
        for option in filter(self.concerns, options):
            attempt = self.copy()
            try:
                attempt.value(option, value, subject)
                attempt.settle()
            except (ShapeError, DTypeError) as error:
                errors.append(error)
            else:
                self.bindings, self.waiting = attempt.bindings, attempt.waiting
                return
        others = [option for option in options if not self.concerns(option)]
        if not any(_may_hold(option, value) for option in others):
            raise errors[0]

    def _tensor(self, wanted: type, arguments: tuple[Any, ...], value: Any, subject: str) -> None:
        if not isinstance(value, wanted):
            raise DTypeError(f"{self.function}: {subject} must be a {wanted.__name__}, got {type(value).__name__}")
        held: Any = value
        spec = held._spec if wanted is Tensor else held._matrix
        shape, dtype = (*arguments, Any, Any)[:2]
        source = f"{subject} of shape {show(spec.shape)}"
        self._size(shape, spec.shape, source, f"{subject} has shape {show(spec.shape)}, expected {spelling(shape)}")
        if spec.dtype is not UNKNOWN:
            self._dtype(dtype, spec.dtype, subject, f"{subject} has dtype {spec.dtype}")

    def _bind(self, symbol: Any, value: Any, source: str, complaint: str, error: type[Exception]) -> None:
        bound = self.bindings.setdefault(symbol, Binding(value, f"from {source}"))
        if bound.value != value:
            raise error(f"{self.function}: {complaint}, where {symbol.__name__} is {show(bound.value)} {bound.source}")
        if any(map(name_of, _dims(value))):  # A bare size takes on the first name that it meets.
            known = tuple(map(better_known, _dims(bound.value), _dims(value)))
            if list(map(name_of, known)) != list(map(name_of, _dims(bound.value))):
                self.bindings[symbol] = Binding(known if isinstance(value, tuple) else known[0], f"from {source}")

    def _dtype(self, annotation: Any, dtype: Any, source: str, complaint: str) -> None:
        annotation = plain(annotation)
        complaint = f"{complaint}, expected {spelling(annotation)}"
        allowed = annotation
        if isinstance(annotation, TypeVar):
            self._bind(annotation, dtype, source, complaint, DTypeError)
            allowed = annotation.__constraints__ or annotation.__bound__
        options = allowed if isinstance(allowed, tuple) else get_args(allowed) or (allowed,)
        if all(checks.is_kind(option, DType) for option in options) and not checks.is_kind(dtype, *options):
            limit = "" if allowed is annotation else f", which must be {' or '.join(map(spelling, options))}"
            raise DTypeError(f"{self.function}: {complaint}{limit}")

    def _size(self, annotation: Any, value: Any, source: str, complaint: str) -> None:
        """Match a dim with an int, or a shape with a tuple of them."""
        annotation = plain(annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        value = mapped(value, lambda size: for_rules(size) if _is_size(size) else size)
        if is_symbol(annotation):
            if is_name(annotation) and name_of(value) not in (None, annotation):
                raise ShapeError(f"{self.function}: {complaint}, where {value} meets {annotation}")
            value = named_as(value, annotation) if is_name(annotation) and _is_size(value) else value
            self._bind(annotation, value, source, complaint, ShapeError)
        elif type_function(annotation):
            self.waiting.append((annotation, value, complaint))
        elif origin is tuple:
            self._shape(arguments, value, source, complaint)
        elif origin is Literal and value not in arguments:
            raise ShapeError(f"{self.function}: {complaint}")
        elif _is_union(annotation):
            for option in arguments:
                attempt = self.copy()
                try:
                    attempt._size(option, value, source, complaint)
                except ShapeError:
                    continue
                self.bindings, self.waiting = attempt.bindings, attempt.waiting
                return
            raise ShapeError(f"{self.function}: {complaint}")

    def _shape(self, dims: tuple[Any, ...], shape: Dims, source: str, complaint: str) -> None:
        if Ellipsis in dims:
            dims = dims[:1] * len(shape)
        sizes: list[Any] = list(shape)
        for position, spread in enumerate(map(variadic, dims)):
            if spread is not None and len(shape) >= len(dims) - 1:
                stop = position + len(shape) - len(dims) + 1
                sizes[position:stop] = [shape[position:stop]]
        if len(sizes) != len(dims):
            raise ShapeError(f"{self.function}: {complaint}")
        for dim, size in zip(dims, sizes, strict=True):
            self._size(variadic(dim) or dim, size, source, complaint)

    def _evaluate(self, annotation: Any) -> Any:
        annotation = plain(annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if is_symbol(annotation) and annotation in self.bindings:
            return self.bindings[annotation].value
        if origin is Literal and len(arguments) == 1:
            return arguments[0]
        if function := type_function(annotation):
            return function(*map(self._evaluate, arguments))
        if origin is not tuple:
            raise _Unbound
        return tuple(
            size
            for dim in arguments
            for size in (self._evaluate(variadic(dim)) if variadic(dim) else [self._evaluate(dim)])
        )

    def settle(self) -> None:
        """Check each type function whose arguments are all bound by now."""
        waiting, self.waiting = self.waiting, []
        for annotation, value, complaint in waiting:
            try:
                expected = self._evaluate(annotation)
            except _Unbound:
                self.waiting.append((annotation, value, complaint))
                continue
            except ShapeError as error:
                raise ShapeError(f"{self.function}: {complaint}, but {error}") from None
            if expected != value:
                raise ShapeError(f"{self.function}: {complaint}, where {spelling(annotation)} is {show(expected)}")


def _may_hold(option: Any, value: Any) -> bool:
    """Whether a member of a union that names no tensor could be the one that `value` belongs to."""
    kind = get_origin(option) or option
    if not isinstance(kind, type) or kind is Any or getattr(kind, "_is_protocol", False):
        return not isinstance(value, Tensor | Sparse) or kind is Any
    return isinstance(value, Integral | float | np.floating if kind in (int, float) else kind)
