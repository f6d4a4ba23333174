"""Searching and rewriting mypy's types."""

from collections.abc import Callable, Iterator, Sequence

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

from typedtensor.mypy_plugin.types.names import BATCH, CARRIERS, INFERRED, MODULE, SHAPED, SPARSE, TENSOR

ANY = AnyType(TypeOfAny.special_form)


def is_carrier(typ: Type) -> bool:
    return isinstance(typ, Instance) and typ.type.module_name == CARRIERS and typ.type.fullname not in (BATCH, INFERRED)


def is_inferred_size(typ: Type) -> bool:
    """Whether this is the type of a value that came from an `Any` dim of a shape."""
    return isinstance(typ, Instance) and typ.type.fullname == INFERRED


def is_variadic(typ: Type) -> bool:
    return isinstance(typ, TupleType) and any(isinstance(item, UnpackType) for item in typ.items)


def is_tensor(typ: Type) -> bool:
    """Whether rules see a value of this type as a `Spec`."""
    return isinstance(typ, Instance) and typ.type.fullname in (TENSOR, SPARSE)


def is_layer(typ: Type) -> bool:
    proper = get_proper_type(typ)
    return isinstance(proper, Instance) and proper.type.has_base(MODULE)


def has_dims(typ: Type) -> bool:
    return any(is_tensor(part) or is_layer(part) for part in parts(typ))


def is_vague(typ: Type) -> bool:
    """Whether a tensor in this type has `Any` in its shape or dtype."""
    return any(isinstance(part, AnyType) for part in parts(*filter(is_tensor, parts(typ))))


def blanked(part: ProperType) -> Type | None:
    """A tensor's type with no shape or dtype, for `rewritten`."""
    if isinstance(part, Instance) and part.type.fullname in (TENSOR, SPARSE, SHAPED):
        return part.copy_modified(args=[ANY, ANY])
    return None


def children_of(typ: ProperType) -> Sequence[Type]:
    if isinstance(typ, Instance):
        return typ.args
    if isinstance(typ, TupleType | UnionType):
        return typ.items
    if isinstance(typ, CallableType):
        return [*typ.arg_types, typ.ret_type]
    return [typ.type] if isinstance(typ, UnpackType) else ()


def is_recursive(typ: Type) -> bool:
    return isinstance(typ, TypeAliasType) and typ.is_recursive


def parts(*types: Type) -> Iterator[ProperType]:
    """The types, and every type inside them."""
    pending = list(reversed(types))
    while pending:
        if not is_recursive(typ := pending.pop()):
            proper = get_proper_type(typ)
            yield proper
            pending += reversed(children_of(proper))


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


def members_of(typ: Type) -> list[ProperType]:
    """The members of a union, or else the type alone."""
    proper = get_proper_type(typ)
    return [each for item in proper.items for each in members_of(item)] if isinstance(proper, UnionType) else [proper]


def present(typ: Type) -> Type:
    """`X`, for `X | None`."""
    members = [member for member in members_of(typ) if not isinstance(member, NoneType)]
    return members[0] if len(members) == 1 else typ


def rewritten(typ: Type, replace: Callable[[ProperType], Type | None]) -> Type:
    """`typ` with its outermost parts replaced, where `replace` has something for them. Callables are left whole."""
    if is_recursive(typ):
        return typ
    proper = get_proper_type(typ)
    if (replacement := replace(proper)) is not None:
        return replacement
    if not isinstance(proper, Instance | TupleType | UnionType):
        return typ
    children = [rewritten(child, replace) for child in children_of(proper)]
    if all(new is old for new, old in zip(children, children_of(proper), strict=True)):
        return typ
    if isinstance(proper, Instance):
        return proper.copy_modified(args=children)
    if isinstance(proper, TupleType):
        fallback = rewritten(proper.partial_fallback, replace) if proper.partial_fallback.type.tuple_type else None
        return proper.copy_modified(items=children, fallback=fallback if isinstance(fallback, Instance) else None)
    return UnionType.make_union(children)


def paired(declared: Type, actual: Type) -> Iterator[tuple[ProperType, ProperType]]:
    """The parts that stand at the same place in two types, as far as these are built alike."""
    if is_recursive(declared):
        return
    left, right = unwrapped(declared), unwrapped(actual)
    yield left, right
    if isinstance(left, UnionType) and len(others := without_none(left)) == 1:
        yield from paired(others[0], present(right))
    elif isinstance(left, Instance | TupleType) and type(left) is type(right) and not is_carrier(left):
        are_alike = len(children_of(left)) == len(children_of(right))
        for pair in zip(children_of(left), children_of(right), strict=True) if are_alike else ():
            yield from paired(*pair)


def blurred(types: Sequence[Type]) -> Type:
    """What some types have in common, with `Any` wherever they differ."""
    first, *others = propers = list(map(unwrapped, types))
    if all(other == first for other in others):
        return types[0]
    builds = {(type(typ), getattr(typ, "type", None), len(children_of(typ))) for typ in propers}
    if len(builds) > 1 or not isinstance(first, Instance | TupleType) or is_carrier(first):
        return ANY
    children = list(map(blurred, zip(*map(children_of, propers), strict=True)))
    if isinstance(first, Instance):
        return Instance(first.type, children)
    common = first.copy_modified(items=children)
    return common if is_variadic(common) or not any(map(is_variadic, propers)) else ANY


def merged(typ: Type) -> Type:
    """A union of instances of one generic class, as branches and loops leave behind, as one instance."""
    union = get_proper_type(typ)
    if not isinstance(union, UnionType) or len(members := without_none(union)) < 2:
        return typ
    common = get_proper_type(blurred(members))
    return common if isinstance(common, TupleType) or (isinstance(common, Instance) and common.args) else typ
