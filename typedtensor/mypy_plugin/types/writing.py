"""From the values that rules give back to mypy's types."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from mypy.types import (
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeType,
    UninhabitedType,
    UnpackType,
)

from typedtensor.mypy_plugin.types.names import CARRIERS, TENSOR, Names
from typedtensor.mypy_plugin.types.reading import GenericShape, Reader, Stuck
from typedtensor.mypy_plugin.types.trees import (
    ANY,
    has_carriers,
    is_carrier,
    parts,
    rewritten,
)
from typedtensor.shapes.axes import SymbolicName, Tagged
from typedtensor.shapes.dims import PLAIN_INT, Repeated
from typedtensor.shapes.polynomials import Atom, Floor, Polynomial, is_whole, same
from typedtensor.shapes.spec import Spec

# A longer tuple is typed by its members alone.
MAX_TUPLE = 256


class Writer:
    """Writes types. A dim that is provably one of those in `nearby` is spelled as it is there."""

    def __init__(self, names: Names, nearby: Sequence[Type] = ()) -> None:
        self._names = names
        self._nearby = nearby

    def type_of(self, value: Any) -> Type:
        if isinstance(value, Spec):
            return self._names.instance(TENSOR, self.type_of(value.shape), self.type_of(value.dtype))
        if isinstance(value, Tagged):
            return self.type_of(int(value))
        if isinstance(value, SymbolicName):
            return TypeType.make_normalized(value.dim.lone_atom.source)
        if isinstance(value, bool | int | str):
            return LiteralType(value, self._names.instance(f"builtins.{type(value).__name__}"))
        if isinstance(value, Polynomial):
            return self._polynomial(self._respelled(value))
        if isinstance(value, Stuck):
            return self._carrier("Applied", self.type_of(value.name), self.type_of(value.arguments))
        if isinstance(value, Repeated) or (isinstance(value, tuple) and len(value) > MAX_TUPLE):
            member = value.member if isinstance(value, Repeated) else value[0]
            return self._names.instance("builtins.tuple", self.type_of(member))
        if isinstance(value, tuple):
            return TupleType(list(map(self.type_of, value)), self._names.instance("builtins.tuple", ANY))
        if isinstance(value, GenericShape):
            return self._generic_shape(value)
        if isinstance(value, type):
            source: Type | None = vars(value).get("source")
            return source or self._names.instance(f"{value.__module__}.{value.__name__}")
        if value is PLAIN_INT:
            return self._names.instance("builtins.int")
        return NoneType() if value is None else ANY

    def evaluated(self, typ: Type) -> Type:
        """`typ` with its type functions worked out as far as they go. Their `ShapeError` is the caller's to report."""
        if not has_carriers(typ):
            return typ
        reader = Reader()

        def evaluate(part: ProperType) -> Type | None:
            return self.type_of(reader.evaluate(part)) if isinstance(part, Instance) and is_carrier(part) else None

        return rewritten(typ, evaluate)

    def deferred(self, name: str, arguments: Sequence[Type]) -> Instance:
        return self._carrier("Deferred", self.type_of(name), *arguments)

    def _carrier(self, name: str, *arguments: Type) -> Instance:
        return self._names.instance(f"{CARRIERS}.{name}", *arguments)

    def _generic_shape(self, shape: GenericShape) -> Type:
        if isinstance(shape.source, UnpackType):
            items = [*map(self.type_of, shape.first), shape.source, *map(self.type_of, shape.last)]
            return TupleType(items, self._names.instance("builtins.tuple", ANY))
        return ANY if shape.source is None else self._source(shape.source)

    def _source(self, source: Type | Stuck | Floor) -> Type:
        if isinstance(source, Floor):
            return self._carrier("FloorDiv", *map(self._plainly, source))
        if isinstance(source, Stuck):
            return self.type_of(source)
        return ANY if isinstance(source, UninhabitedType) else source

    def _respelled(self, dim: Polynomial) -> Polynomial:
        """`D // H` and `Div[D, H]` are equal wherever both make sense, but mypy compares spellings."""
        if is_whole(dim) and not any(isinstance(atom.source, Floor) for atom in dim.atoms()):
            return dim
        others = (Reader().dim(part) for part in parts(*self._nearby) if is_carrier(part))
        return next((other for other in others if isinstance(other, Polynomial) and same(other, dim)), dim)

    def _plainly(self, size: int | Atom | Polynomial) -> Type:
        if isinstance(size, Atom):
            return self._source(size.source)
        return self._polynomial(size) if isinstance(size, Polynomial) else self.type_of(size)

    def _polynomial(self, dim: Polynomial) -> Type:
        if not is_whole(dim):
            return self._carrier("Div", *map(self._plainly, dim.as_ratio()))
        total: Type | None = None
        for negative, factors in dim.signed_factors:
            term = reduce(lambda left, right: self._carrier("Mul", left, right), map(self._plainly, factors))
            if negative:
                total = self._carrier("Sub", total or self.type_of(0), term)
            else:
                total = self._carrier("Add", total, term) if total else term
        return total or ANY
