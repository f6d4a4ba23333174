"""Searching and rewriting mypy's types."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeVarId,
    TypeVarLikeType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from typedtensor.mypy_plugin.names import BATCH, CARRIERS, SHAPED, SPARSE, TENSOR

ANY = AnyType(TypeOfAny.special_form)


def is_carrier(typ: Type) -> bool:
    return isinstance(typ, Instance) and typ.type.module_name == CARRIERS and typ.type.fullname != BATCH


def is_tensor(typ: Type) -> bool:
    """Whether rules see a value of this type as a `Spec`."""
    return isinstance(typ, Instance) and typ.type.fullname in (TENSOR, SPARSE)


def is_vague(typ: Type) -> bool:
    """Whether a tensor in this type has `Any` in its shape or dtype."""
    return any(isinstance(part, AnyType) for part in parts(*filter(is_tensor, parts(typ))))


def blanked(part: ProperType) -> Type | None:
    """A tensor's type with no shape or dtype, for `rewritten`."""
    if isinstance(part, Instance) and part.type.fullname in (TENSOR, SPARSE, SHAPED):
        return part.copy_modified(args=[ANY, ANY])
    return None


def _children(typ: ProperType) -> Sequence[Type]:
    if isinstance(typ, Instance):
        return typ.args
    if isinstance(typ, TupleType | UnionType):
        return typ.items
    if isinstance(typ, CallableType):
        return [*typ.arg_types, typ.ret_type]
    return [typ.type] if isinstance(typ, UnpackType) else ()


def _is_recursive(typ: Type) -> bool:
    return isinstance(typ, TypeAliasType) and typ.is_recursive


def parts(*types: Type) -> Iterator[ProperType]:
    """The types, and every type inside them."""
    pending = list(reversed(types))
    while pending:
        if not _is_recursive(typ := pending.pop()):
            proper = get_proper_type(typ)
            yield proper
            pending += reversed(_children(proper))


def has_carriers(*types: Type) -> bool:
    return any(map(is_carrier, parts(*types)))


def variables_in(*types: Type) -> set[TypeVarId]:
    return {part.id for part in parts(*types) if isinstance(part, TypeVarLikeType)}


def unwrapped(typ: Type) -> ProperType:
    """The type behind aliases, and behind a union of one."""
    proper = get_proper_type(typ)
    return unwrapped(proper.items[0]) if isinstance(proper, UnionType) and len(proper.items) == 1 else proper


def without_none(union: UnionType) -> list[Type]:
    return [item for item in union.items if not isinstance(get_proper_type(item), NoneType)]


def rewritten(typ: Type, replace: Callable[[ProperType], Type | None]) -> Type:
    """`typ` with its outermost parts replaced, where `replace` has something for them. Callables are left whole."""
    if _is_recursive(typ):
        return typ
    proper = get_proper_type(typ)
    if (replacement := replace(proper)) is not None:
        return replacement
    if not isinstance(proper, Instance | TupleType | UnionType):
        return typ
    children = [rewritten(child, replace) for child in _children(proper)]
    if all(new is old for new, old in zip(children, _children(proper), strict=True)):
        return typ
    if isinstance(proper, Instance):
        return proper.copy_modified(args=children)
    if isinstance(proper, TupleType):
        fallback = rewritten(proper.partial_fallback, replace) if proper.partial_fallback.type.tuple_type else None
        return proper.copy_modified(items=children, fallback=fallback if isinstance(fallback, Instance) else None)
    return UnionType.make_union(children)


def blurred(left: Type, right: Type) -> Type:
    """What two types have in common, with `Any` wherever they differ."""
    first, second = unwrapped(left), unwrapped(right)
    if first == second:
        return left
    alike = type(first) is type(second) and len(_children(first)) == len(_children(second)) and not is_carrier(first)
    children = list(map(blurred, _children(first), _children(second))) if alike else []
    if alike and isinstance(first, Instance) and isinstance(second, Instance) and first.type is second.type:
        return Instance(first.type, children)
    return first.copy_modified(items=children) if alike and isinstance(first, TupleType) else ANY


def merged(typ: Type) -> Type:
    """A union of instances of one generic class, as branches and loops leave behind, as one instance."""
    union = get_proper_type(typ)
    if not isinstance(union, UnionType) or len(present := without_none(union)) < 2:
        return typ
    common = get_proper_type(reduce(blurred, present))
    return common if isinstance(common, TupleType) or (isinstance(common, Instance) and common.args) else typ


def paired(declared: Type, actual: Type) -> Iterator[tuple[ProperType, ProperType]]:
    """The parts that stand at the same place in two types, as far as these are built alike."""
    if _is_recursive(declared):
        return
    left, right = unwrapped(declared), unwrapped(actual)
    yield left, right
    if isinstance(left, UnionType) and len(present := without_none(left)) == 1:
        yield from paired(present[0], right)
    elif isinstance(left, Instance | TupleType) and type(left) is type(right) and not is_carrier(left):
        alike = len(_children(left)) == len(_children(right))
        for pair in zip(_children(left), _children(right), strict=True) if alike else ():
            yield from paired(*pair)
