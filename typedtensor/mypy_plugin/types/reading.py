"""From mypy's types to the values that rules work on."""

from functools import lru_cache
from typing import Any, NamedTuple

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import TypeInfo
from mypy.types import (
    AnyType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeType,
    TypeVarLikeType,
    TypeVarType,
    UninhabitedType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from typedtensor.evaluator.values.objects import Tensor
from typedtensor.mypy_plugin.types import names
from typedtensor.mypy_plugin.types.trees import ANY, is_carrier, is_inferred_size, is_tensor, merged, parts, unwrapped
from typedtensor.shapes import dtypes
from typedtensor.shapes.axes import SymbolicName
from typedtensor.shapes.dims import ANYTHING, PLAIN_INT, UNKNOWN, AnyRank, Dims, Repeated, Symbolic, show
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.polynomials import MAX_WEIGHT, Polynomial, Size, named, weight_of
from typedtensor.shapes.registry import TYPE_FUNCTIONS
from typedtensor.shapes.spec import Spec

# Rules must not depend on a float's value, so one float serves for all.
SOME_FLOAT = 0.5
# Rules refuse an array where a tensor belongs, by the name of its class.
SOME_ARRAY = type("ndarray", (), {"__repr__": lambda _: "an array"})()


class Stuck(NamedTuple):
    """A type function that has to wait for its arguments to be less generic."""

    name: str
    arguments: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"{self.name.rpartition('.')[2]}[{', '.join(map(show, self.arguments))}]"


class GenericShape(AnyRank):
    """A shape whose rank is not known: `Any`, a type variable, or an unpacked one between `first` and `last`."""

    def __init__(self, source: ProperType | Stuck | None, first: Dims = (), last: Dims = ()) -> None:
        self.source, self.first, self.last = source, first, last

    def __repr__(self) -> str:
        if isinstance(self.source, UnpackType):
            return show((*self.first, f"*{getattr(self.source.type, 'name', '')}", *self.last))
        return self.source.name if isinstance(self.source, TypeVarType) else str(self.source or "Any")


def is_a(typ: Type, fullname: str) -> bool:
    """Whether every value of `typ` is an instance of the named class. mypy's own test is not ready this early."""
    typ = unwrapped(typ)
    if isinstance(typ, Instance):
        return typ.type.has_base(fullname)
    if isinstance(typ, TypeVarType):
        return is_a(typ.upper_bound, fullname)
    if isinstance(typ, UnionType):
        return all(is_a(item, fullname) for item in typ.items)
    if isinstance(typ, LiteralType):
        return typ.fallback.type.has_base(fullname)
    return isinstance(typ, TupleType) and typ.partial_fallback.type.has_base(fullname)


def _literal(typ: ProperType) -> LiteralType | None:
    known = typ.last_known_value if isinstance(typ, Instance) else typ
    return known if isinstance(known, LiteralType) and not known.is_enum_literal() else None


def _is_fixed_tuple(typ: TupleType) -> bool:
    return not any(isinstance(item, UnpackType) for item in typ.items)


def identity_of(variable: TypeVarLikeType) -> str:
    return f"{variable.id.namespace}:{variable.id.raw_id}"


def _is_name(info: TypeInfo) -> bool:
    return info.has_base(names.AXIS) and info.fullname not in (names.AXIS, names.BATCH_AXIS)


def _name_for(info: TypeInfo) -> SymbolicName:
    name = SymbolicName(info.fullname, None)
    name.dim = named(info.name, info.fullname, Instance(info, []), name)
    return name


@lru_cache(maxsize=1024)
def _variable_dim(variable: TypeVarType, label: str) -> Polynomial:
    """One object for a variable, so that arithmetic on it is done once. mypy's `==` does not see its name."""
    bound = get_proper_type(variable.upper_bound)
    name = _name_for(bound.type) if isinstance(bound, Instance) and _is_name(bound.type) else None
    return named(label, identity_of(variable), variable, name)


def _identity(typ: Type) -> str:
    return " ".join([str(typ), *(identity_of(part) for part in parts(typ) if isinstance(part, TypeVarLikeType))])


class Reader:
    """Reads the types of one call. Within it, a generic shape or dtype is always the same object."""

    def __init__(self) -> None:
        self._shapes: dict[str, GenericShape] = {}
        self._dtypes: dict[str, type] = {}

    def dim(self, typ: Type) -> Size:
        typ = unwrapped(typ)
        if literal := _literal(typ):
            return literal.value if type(literal.value) is int else UNKNOWN
        if isinstance(typ, Instance) and is_carrier(typ):
            value = self.evaluate(typ)
            return named(repr(value), _identity(typ), value) if isinstance(value, Stuck) else value
        if isinstance(typ, TypeVarType):
            return _variable_dim(typ, typ.name)
        if isinstance(typ, UnionType):
            return PLAIN_INT if any(self.dim(item) is PLAIN_INT for item in typ.items) else UNKNOWN
        if isinstance(typ, Instance) and typ.type.fullname == "builtins.int":
            return PLAIN_INT
        if isinstance(typ, Instance) and _is_name(typ.type):
            return _name_for(typ.type).dim
        if isinstance(typ, Instance) and (typ.type.is_newtype or typ.type.fullname == names.BATCH):
            return named(typ.type.name, typ.type.fullname, typ)
        return UNKNOWN

    def shape(self, typ: Type) -> Any:
        typ = unwrapped(typ)
        if isinstance(typ, TupleType) and _is_fixed_tuple(typ):
            return tuple(map(self.dim, typ.items))
        if isinstance(typ, AnyType):
            return GenericShape(None)
        if (key := _identity(typ)) not in self._shapes:
            self._shapes[key] = self._generic_shape(typ)
        return self._shapes[key]

    def _generic_shape(self, typ: ProperType) -> Any:
        if isinstance(typ, TupleType):
            at = next(at for at, item in enumerate(typ.items) if isinstance(item, UnpackType))
            first, last = (tuple(map(self.dim, items)) for items in (typ.items[:at], typ.items[at + 1 :]))
            return GenericShape(get_proper_type(typ.items[at]), first, last)
        source: ProperType | Stuck = typ
        if isinstance(typ, Instance) and is_carrier(typ):
            source = self.evaluate(typ)
            if not isinstance(source, Stuck):
                return source if isinstance(source, tuple | AnyRank) else self.shape(ANY)
        return GenericShape(source)

    def dtype(self, typ: Type) -> Any:
        typ = unwrapped(typ)
        if isinstance(typ, Instance) and typ.type.module_name == dtypes.__name__:
            return getattr(dtypes, typ.type.name)
        if not isinstance(typ, TypeVarType):
            return UNKNOWN
        # A subclass of its bound is of that kind, and equal only to itself: just what is known of a variable.
        bound = self.dtype(typ.upper_bound)
        if bound in dtypes.DTYPES and bound is not UNKNOWN:
            return UNKNOWN
        base = dtypes.DType if bound is UNKNOWN else bound
        return self._dtypes.setdefault(_identity(typ), type(typ.name, (base,), {"source": typ, "itemsize": UNKNOWN}))

    def spec(self, tensor: Instance) -> Spec:
        return Tensor(self.shape(tensor.args[0]), self.dtype(tensor.args[1]))

    def type_argument(self, typ: Type) -> Any:
        """What an argument of a layer's class, or of a type function, stands for."""
        typ = unwrapped(typ)
        if literal := _literal(typ):
            return literal.value
        if isinstance(typ, NoneType):
            return None
        if isinstance(typ, TupleType) and _is_fixed_tuple(typ):
            return tuple(map(self.type_argument, typ.items))
        if isinstance(typ, TypeType):
            return self._passed_class(typ.item)
        if isinstance(typ, Instance) and is_carrier(typ):
            value = self.evaluate(typ)
            if not isinstance(value, Stuck):
                return value
            return self.shape(typ) if any(isinstance(part, AnyRank) for part in value.arguments) else self.dim(typ)
        if is_a(typ, names.DTYPE):
            return self.dtype(typ)
        return self.shape(typ) if is_a(typ, "builtins.tuple") else self.dim(typ)

    def value(self, typ: Type) -> Any:
        """What a rule gets for an argument of this type."""
        typ = unwrapped(merged(typ))
        if literal := _literal(typ):
            return literal.value
        if isinstance(typ, NoneType):
            return None
        if isinstance(typ, TupleType) and _is_fixed_tuple(typ):
            return tuple(map(self.value, typ.items))
        if isinstance(typ, TypeType):
            return self._passed_class(typ.item)
        if isinstance(typ, FunctionLike) and typ.is_type_obj():
            return self._passed_class(Instance(typ.type_object(), []))
        if isinstance(typ, UnionType):
            return self._one_of([self.value(item) for item in typ.items])
        if isinstance(typ, Instance) and (found := self._object(typ)) is not None:
            return found
        if is_carrier(typ) or is_inferred_size(typ) or is_a(typ, "builtins.int") or is_a(typ, "builtins.tuple"):
            value = self.type_argument(typ)
            return UNKNOWN if value is PLAIN_INT else value
        return self.value(typ.upper_bound) if isinstance(typ, TypeVarType) else ANYTHING

    def evaluate(self, carrier: Instance) -> Any:
        """Apply a type function. Its `ShapeError` is the caller's to report."""
        name, arguments = carrier.type.name, list(carrier.args)
        if name in ("Deferred", "Applied"):
            label = get_proper_type(arguments.pop(0)) if arguments else None
            if not isinstance(label, LiteralType):  # mypy has erased or joined it.
                return UNKNOWN
            if name == "Applied":
                packed = get_proper_type(arguments[0])
                arguments = packed.items if isinstance(packed, TupleType) else []
            name = str(label.value)
        values = tuple(map(self.type_argument, arguments))
        try:
            if carrier.type.name == "Sub":  # A normal form's parts may be negative.
                return values[0] - values[1]
            return TYPE_FUNCTIONS[name](*values)
        except (ShapeError, DTypeError):
            raise
        except Undecided:
            vague = any(isinstance(part, AnyType | UninhabitedType) for part in map(get_proper_type, arguments))
            return UNKNOWN if vague or weight_of(values) > MAX_WEIGHT else Stuck(name, values)
        except Exception:
            if all(isinstance(value, int | tuple | Polynomial) for value in values):
                raise
            return UNKNOWN

    def _passed_class(self, typ: Type) -> Any:
        """A dtype or the name of an axis. A `type[Floating]` is some float type, and it is not known which."""
        if isinstance(proper := get_proper_type(typ), Instance) and _is_name(proper.type):
            return _name_for(proper.type)
        dtype = self.dtype(typ)
        return dtype if hasattr(dtype, "itemsize") else UNKNOWN

    def _object(self, typ: Instance) -> Any:
        fullname = typ.type.fullname
        for base in typ.type.mro:
            if is_tensor(Instance(base, [])):
                return self.spec(map_instance_to_supertype(typ, base))
        if fullname == names.DTYPE_OF:
            return self.dtype(typ.args[0])
        if fullname in ("builtins.list", "builtins.tuple", "typing.Sequence"):
            return Repeated(self.value(typ.args[0]), UNKNOWN)
        if fullname == "builtins.slice":
            return slice(UNKNOWN, UNKNOWN)
        if fullname in ("types.EllipsisType", "builtins.ellipsis"):
            return ...
        if fullname == "builtins.bool":
            return ANYTHING
        if fullname == "numpy.ndarray":
            return SOME_ARRAY
        if typ.type.has_base("numpy.integer"):
            return UNKNOWN
        if typ.type.has_base("builtins.complex") or typ.type.has_base("numpy.complexfloating"):
            return SOME_FLOAT * 1j
        return SOME_FLOAT if typ.type.has_base("builtins.float") or typ.type.has_base("numpy.floating") else None

    def _one_of(self, options: list[Any]) -> Any:
        present = [option for option in options if option is not None]
        if len(present) == 1 and isinstance(present[0], Spec):  # An optional tensor must fit when it is there.
            return present[0]
        numbers = (type(o) in (int, float) or (isinstance(o, Symbolic) and o is not ANYTHING) for o in options)
        if not all(numbers) or any(isinstance(option, AnyRank | Repeated) for option in options):
            return ANYTHING
        return SOME_FLOAT if any(isinstance(option, float) for option in options) else UNKNOWN
