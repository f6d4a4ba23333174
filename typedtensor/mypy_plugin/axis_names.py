"""The names of axes, as mypy's types hold them and as symbolic dims answer to them."""

from typing import Any

from mypy.copytype import copy_type
from mypy.nodes import TypeInfo
from mypy.types import Instance, ProperType, Type, TypeType, TypeVarType, UnionType, get_proper_type, get_proper_types

from typedtensor.mypy_plugin.inferred import is_inferred
from typedtensor.mypy_plugin.polynomials import Atom, Floor, Polynomial, Size, named
from typedtensor.shapes.axes import SymbolicName, name_of, named_as
from typedtensor.shapes.dims import Dims

AXIS = "typedtensor.shapes.axes.Axis"
BATCH_AXIS = "typedtensor.shapes.axes.BatchAxis"


def is_name(info: TypeInfo) -> bool:
    return info.has_base(AXIS) and info.fullname not in (AXIS, BATCH_AXIS)


def name_for(info: TypeInfo) -> SymbolicName:
    return SymbolicName(info.fullname, named(info.name, info.fullname, Instance(info, [])))


def type_of_name(name: SymbolicName) -> Type:
    return TypeType.make_normalized(name.dim.lone_atom.source)


def _own_name(atom: Atom) -> SymbolicName | None:
    source = atom.source
    if isinstance(source, Floor):
        return None if _names_in(source.divisor) else name_of(source.dividend)  # type: ignore[return-value]
    if isinstance(source, TypeVarType):
        source = get_proper_type(source.upper_bound)
    return name_for(source.type) if isinstance(source, Instance) and is_name(source.type) else None


def _names_in(size: Size) -> set[SymbolicName]:
    leaves = size.leaves if isinstance(size, Polynomial) else ()
    return {name for name in map(_own_name, leaves) if name is not None}


def name_of_polynomial(dim: Polynomial) -> SymbolicName | None:
    """The one name of which `dim` is a part, a multiple or an extension. A product of axes has none."""
    names = _names_in(dim)
    if len(names) != 1:
        return None
    is_counted = False
    for monomial, coefficient in dim.terms.items():
        own = [(atom, power) for atom, power in monomial if _names_in(atom.as_size())]
        if own:
            is_factor = len(own) == 1 and own[0][1] == 1 and _own_name(own[0][0]) is not None
            if not is_factor or sum(power > 0 for _, power in monomial) > 1:
                return None
            is_counted = is_counted or coefficient > 0
    return names.pop() if is_counted else None


def may_be_named(dim: Polynomial) -> bool:
    """Whether `dim` could have a name at run time that its type does not show. A declared dim is just what it says."""
    if is_inferred(dim):
        return True
    if dim.axis_name is not None or len(_names_in(dim)) > 1:
        return False
    return dim.lone_atom is None or not isinstance(dim.lone_atom.source, Instance | TypeVarType)


def is_named_atom(atom: Atom) -> bool:
    return _own_name(atom) is not None


def batch_atoms(*dims: Size) -> set[Atom]:
    """The batch dims that some sizes grow with."""
    found: set[Atom] = set()
    for monomial in (monomial for dim in dims if isinstance(dim, Polynomial) for monomial in dim.terms):
        for atom in (atom for atom, power in monomial if power > 0):
            if isinstance(atom.source, Floor):
                found |= batch_atoms(atom.source.dividend)
            elif isinstance(atom.source, Instance | TypeVarType) and _is_batch(atom.source):
                found.add(atom)
    return found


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
