"""Reading, changing and merging the dims within mypy's types, the labelled ones included."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mypy.maptype import map_instance_to_supertype
from mypy.types import (
    AnyType,
    ExtraAttrs,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from typedtensor.mypy_plugin.inferred import origin_of
from typedtensor.mypy_plugin.labels import ANY, VARIES, Tail, label_of, labelled, meaning
from typedtensor.mypy_plugin.names import MODULE
from typedtensor.mypy_plugin.type_trees import (
    children_of,
    is_carrier,
    is_recursive,
    is_tensor,
    members_of,
    parts,
    rewritten,
    unwrapped,
    without_none,
)
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.polynomials import Polynomial, Size

# What an instance that stands for layers of other classes carries: their types.
ONE_OF = "one of"

_MARK = "typedtensor "  # No attribute can have such a name.

Chooser = Callable[[tuple[str, ...], Sequence[Type]], Type]


def carried(typ: Type) -> dict[str, Type]:
    """The types that ride on an instance's, where mypy keeps the attributes that `hasattr` has shown."""
    extra = typ.extra_attrs if isinstance(typ, Instance) else None
    return (
        {key.removeprefix(_MARK): held for key, held in extra.attrs.items() if key.startswith(_MARK)} if extra else {}
    )


def carrying(typ: Instance, held: Mapping[str, Type], only: bool = False) -> Instance:
    """An instance's type with more riding on it, or with `only` that."""
    old = typ.extra_attrs or ExtraAttrs({})
    attributes = {key: each for key, each in old.attrs.items() if not (only and key.startswith(_MARK))}
    attributes |= {_MARK + key: each for key, each in held.items()}
    extra = ExtraAttrs(attributes, set(old.immutable), old.mod_name) if attributes else None
    return Instance(typ.type, typ.args, typ.line, typ.column, extra_attrs=extra)


def is_layer(typ: Type) -> bool:
    return isinstance(typ, Instance) and typ.type.has_base(MODULE)


def has_labels(*types: Type) -> bool:
    """Whether there is anything in these types that mypy carries but cannot see."""
    return any(label_of(part) or carried(part) for part in parts(*types))


def has_dims(*types: Type) -> bool:
    return any(is_tensor(part) or is_layer(part) or label_of(part) or carried(part) for part in parts(*types))


def is_dim(typ: Type) -> bool:
    """Whether a type can be a dim that is not plain `Any`."""
    typ = unwrapped(typ)
    if isinstance(typ, AnyType):
        return not (meaning(typ) is UNKNOWN or isinstance(meaning(typ), tuple | Tail))
    if isinstance(typ, TypeVarType):
        return any(isinstance(part, Instance) and is_dim(part) for part in members_of(typ.upper_bound))
    if isinstance(typ, LiteralType):
        return type(typ.value) is int
    return isinstance(typ, Instance) and typ.type.has_base("builtins.int") and typ.type.fullname != "builtins.bool"


def fingerprint(typ: Type) -> tuple[object, ...]:
    """Equal for two types only if their labels are too."""
    held = ((key, fingerprint(each)) for part in parts(typ) for key, each in carried(part).items())
    return typ, *map(label_of, parts(typ)), *held


def unveiled(typ: Type, like: Type) -> ProperType:
    """A shape whose label has its dims, as a tuple of them. `like` is the tuple that it is to be compared with."""
    typ, like = unwrapped(typ), unwrapped(like)
    if isinstance(like, TupleType) and type(dims := meaning(typ)) is tuple:
        return like.copy_modified(items=list(map(labelled, dims)))
    return typ


def resized(typ: Type, change: Callable[[Size], Size], on_held: Callable[[Type], Type] | None = None) -> Type:
    """`typ` with each inferred dim changed, in what it carries too."""

    def changed(value: Any) -> Any:
        if isinstance(value, Tail):
            holder = value.holder if value.holder is not None and change(value.holder) is value.holder else None
            return Tail(holder if origin_of(holder) else None, changed(value.last))
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Polynomial) else value

    def replace(part: ProperType) -> Type | None:
        if label_of(part):
            value = changed(meaning(part))
            return part if value is meaning(part) else labelled(value)
        if isinstance(part, Instance) and (held := carried(part)):
            inner = part.copy_modified(args=[rewritten(argument, replace) for argument in part.args])
            held = {key: on_held(each) if on_held else each for key, each in held.items()}
            return carrying(inner, {key: rewritten(each, replace) for key, each in held.items()})
        return None

    return rewritten(typ, replace)


def opened(typ: Type) -> Type:
    """`typ` with nothing said of the shapes and sizes in it, so that it yields to whatever it is narrowed to."""

    def replace(part: ProperType) -> Type | None:
        if isinstance(part, Instance) and (is_tensor(part) or carried(part) or any(map(label_of, part.args))):
            return carrying(part.copy_modified(args=[ANY] * len(part.args)), {}, only=True)
        return None

    return UnionType.make_union(list(dict.fromkeys(members_of(rewritten(typ, replace)))))


def filled(declared: Type, actual: Type, is_inside: bool = False) -> Type:
    """`declared`, with what `actual` has in place of each shape, dim or setting that it leaves as `Any`."""
    want, got = unwrapped(declared), unwrapped(actual)
    if is_recursive(declared):
        return declared
    if isinstance(want, AnyType):
        return actual if is_inside and meaning(want) is UNKNOWN else declared
    if isinstance(want, UnionType):
        options = [member for member in members_of(got) if has_dims(member)]
        return (
            UnionType([filled(item, options[0], is_inside) for item in want.items]) if len(options) == 1 else declared
        )
    if isinstance(want, TupleType) and isinstance(got, TupleType) and len(want.items) == len(got.items):
        return want.copy_modified(items=[filled(a, b, is_inside) for a, b in zip(want.items, got.items, strict=True)])
    if not isinstance(want, Instance):
        return declared
    if is_inside and want.type.fullname == "builtins.int" and is_dim(got) and label_of(got):
        return actual
    if not (isinstance(got, Instance) and got.type.has_base(want.type.fullname)):
        return declared
    given = map_instance_to_supertype(got, want.type).args
    is_sized = want.type.module_name not in ("builtins", "typing", "collections")
    result = (
        want.copy_modified(args=[filled(a, b, is_sized) for a, b in zip(want.args, given, strict=False)])
        if len(given) == len(want.args)
        else want
    )
    if got.type is want.type:
        return carrying(result, carried(got))
    return carrying(result, {ONE_OF: got}) if want.type.fullname == MODULE else result


def paired(declared: Type, actual: Type) -> Iterator[tuple[ProperType, ProperType]]:
    """The parts that stand at the same place in two types, as far as these are built alike."""
    if is_recursive(declared):
        return
    left, right = unwrapped(declared), unveiled(actual, declared)
    yield left, right
    if isinstance(left, UnionType) and len(present := without_none(left)) == 1:
        others = without_none(right) if isinstance(right, UnionType) else [right]
        yield from paired(present[0], others[0] if len(others) == 1 else right)
    elif isinstance(left, Instance) and isinstance(right, Instance) and not is_carrier(left):
        given = map_instance_to_supertype(right, left.type).args if right.type.has_base(left.type.fullname) else ()
        for pair in zip(left.args, given, strict=True) if len(left.args) == len(given) else ():
            yield from paired(*pair)
    elif isinstance(left, TupleType):
        for pair in _lined_up(left, right):
            yield from paired(*pair)


def _lined_up(left: TupleType, right: ProperType) -> list[tuple[Type, Type]]:
    """The items that are at the same place whatever an unpacked one stands for."""
    if isinstance(tail := meaning(right), Tail):
        others: list[Type] = [UnpackType(ANY), *map(labelled, tail.last)]
    elif isinstance(right, TupleType):
        others = right.items
    else:
        return []
    if not any(isinstance(item, UnpackType) for item in (*left.items, *others)):
        return list(zip(left.items, others, strict=True)) if len(left.items) == len(others) else []
    pairs = []
    for step in (1, -1):
        for pair in zip(left.items[::step], others[::step], strict=False):
            if any(isinstance(item, UnpackType) for item in pair):
                break
            pairs.append(pair)
    return pairs


def _skeleton(typ: Type) -> object:
    """All of a type but its dims."""
    typ = unwrapped(typ)
    if isinstance(typ, Instance) and is_tensor(typ):
        shape = unwrapped(typ.args[0])
        dims = meaning(shape) if isinstance(shape, AnyType) else getattr(shape, "items", None)
        return typ.type, len(dims) if isinstance(dims, tuple | list) else shape, unwrapped(typ.args[1])
    if isinstance(typ, Instance):
        return typ.type, *(_skeleton(each) for each in typ.args if not is_layer(typ) and has_dims(each))
    return tuple(map(_skeleton, typ.items)) if isinstance(typ, TupleType) else None


def alike_groups(types: Sequence[Type]) -> list[list[int]]:
    """The positions of the types, in groups that differ only in their dims. A tensor with an `Any` is like all."""
    skeletons = list(map(_skeleton, types))
    tensors = [at for at, typ in enumerate(types) if is_tensor(unwrapped(typ))]
    if any(isinstance(part, AnyType) for at in tensors for part in skeletons[at]):  # type: ignore[attr-defined]
        skeletons = ["tensor" if at in tensors else skeleton for at, skeleton in enumerate(skeletons)]
    return [[at for at, own in enumerate(skeletons) if own == skeleton] for skeleton in dict.fromkeys(skeletons)]


def loosely(steps: tuple[str, ...], dims: Sequence[Type]) -> Type:
    return VARIES if all(map(is_dim, dims)) else ANY


def blurred(types: Sequence[Type], choose: Chooser = loosely, steps: tuple[str, ...] = ()) -> Type:
    """What some types have in common. `choose` gives each dim in which they differ, and the rest is `Any`."""
    if len(set(map(fingerprint, types))) == 1:
        return types[0]
    like = next((typ for typ in types if isinstance(unwrapped(typ), TupleType)), ANY)
    first, *others = propers = [unveiled(typ, like) for typ in types]
    if all(map(is_dim, propers)):
        return choose(steps, propers)
    shapes = {(type(typ), getattr(typ, "type", None), len(children_of(typ))) for typ in propers}
    if len(shapes) > 1 or not isinstance(first, Instance | TupleType) or is_carrier(first):
        return ANY
    columns = list(zip(*map(children_of, propers), strict=True))
    if isinstance(first, TupleType):
        items = [blurred(column, choose, (*steps, f"[{at}]")) for at, column in enumerate(columns)]
        is_sound = all(
            isinstance(item, UnpackType) == any(isinstance(each, UnpackType) for each in column)
            for item, column in zip(items, columns, strict=True)
        )
        return first.copy_modified(items=items) if is_sound else ANY
    names = [".shape", ".dtype"] if is_tensor(first) else [f".{name}" for name in first.type.type_vars]
    arguments = [blurred(column, choose, (*steps, *names[at : at + 1])) for at, column in enumerate(columns)]
    shared = [key for key in carried(first) if all(key in carried(other) for other in others)]
    held = {key: blurred([carried(typ)[key] for typ in propers]) for key in shared}
    return carrying(Instance(first.type, arguments), held)


def merged(typ: Type) -> Type:
    """A union of instances of one generic class, as a conditional expression gives, as one instance."""
    union = get_proper_type(typ)
    if not isinstance(union, UnionType) or len(present := without_none(union)) < 2:
        return typ
    common = get_proper_type(blurred(present))
    return common if isinstance(common, TupleType) or (isinstance(common, Instance) and common.args) else typ
