"""The names of axes, as mypy's types hold them and as symbolic dims answer to them."""

from typing import Any

from mypy.copytype import copy_type
from mypy.nodes import TypeInfo
from mypy.types import Instance, ProperType, Type, TypeType, TypeVarType, UnionType, get_proper_type, get_proper_types

from typedtensor.mypy_plugin.inferred import is_inferred
from typedtensor.shapes.axes import SymbolicName, name_of, named_as
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.polynomials import Atom, Polynomial, Size, named

AXIS = "typedtensor.shapes.axes.Axis"
BATCH_AXIS = "typedtensor.shapes.axes.BatchAxis"


def is_name(info: TypeInfo) -> bool:
    return info.has_base(AXIS) and info.fullname not in (AXIS, BATCH_AXIS)


def name_for(info: TypeInfo) -> SymbolicName:
    name = SymbolicName(info.fullname, None)
    name.dim = named(info.name, info.fullname, Instance(info, []), name, info.has_base(BATCH_AXIS))
    return name


def type_of_name(name: SymbolicName) -> Type:
    return TypeType.make_normalized(name.dim.lone_atom.source)


def declared(label: str, identity: str, typ: Instance | TypeVarType) -> Polynomial:
    bound = get_proper_type(typ.upper_bound) if isinstance(typ, TypeVarType) else typ
    name = name_for(bound.type) if isinstance(bound, Instance) and is_name(bound.type) else None
    return named(label, identity, typ, name, _is_batch(typ))


def is_named_atom(atom: Atom) -> bool:
    return atom.axis_name is not None


def _is_batch(typ: ProperType) -> bool:
    if isinstance(typ, TypeVarType):
        return _is_batch(get_proper_type(typ.upper_bound))
    if isinstance(typ, UnionType):
        return any(map(_is_batch, get_proper_types(typ.items)))
    return isinstance(typ, Instance) and typ.type.has_base(BATCH_AXIS)


def spelled_axis(shape: Dims, axis: int) -> str:
    """An axis as a message suggests it: by its name, if that would find it."""
    names = list(map(name_of, shape))
    return str(names[axis] if names[axis] is not None and names.count(names[axis]) == 1 else axis)


# `x[:, :3]` must be of type `Literal[3]` and still answer to the name of its axis. mypy copies a type's column along
# with it and ignores it in comparisons, so a column that no source has stands for a name.
_FIRST_COLUMN = -1000
_given_names: dict[SymbolicName, int] = {}
_by_column: dict[int, SymbolicName] = {}


def written_with_name(typ: Type, dim: Any) -> Type:
    """The type of a dim, marked with the name that it answers to if the type itself does not say."""
    name = name_of(dim)
    if not isinstance(name, SymbolicName) or (
        isinstance(dim, Polynomial) and dim.given_name is None and not is_inferred(dim)
    ):
        return typ
    marked = copy_type(get_proper_type(typ))
    marked.column = _given_names.setdefault(name, _FIRST_COLUMN - len(_given_names))
    _by_column[marked.column] = name
    return marked


def mark_of(typ: Type) -> int | None:
    return typ.column if typ.column in _by_column else None


def read_with_name(typ: Type, dim: Size) -> Size:
    return dim if (mark := mark_of(typ)) is None else named_as(dim, _by_column[mark])
