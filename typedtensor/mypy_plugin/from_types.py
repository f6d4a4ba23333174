"""From mypy's types to the values that rules work on."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from mypy.maptype import map_instance_to_supertype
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

from typedtensor.mypy_plugin import axis_names, names
from typedtensor.mypy_plugin.dim_trees import has_labels, merged
from typedtensor.mypy_plugin.inferred import extended
from typedtensor.mypy_plugin.labels import ANY, Tail, label_of, meaning
from typedtensor.mypy_plugin.type_trees import is_carrier, is_inferred_size, is_tensor, is_vague, parts, unwrapped
from typedtensor.mypy_plugin.verdicts import Knowledge, Verdict, verdict
from typedtensor.shapes import dtypes
from typedtensor.shapes.dims import ANYTHING, UNKNOWN, VARYING, AnyRank, Dims, Repeated, Symbolic, show
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.facts import Facts
from typedtensor.shapes.polynomials import (
    MAX_WEIGHT,
    PLAIN_INT,
    SOFT,
    Polynomial,
    Size,
    named,
    refereed,
    same,
    weight_of,
)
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
    """A shape whose rank is not known: a lead of any number of dims, between `first` and `last`.

    The lead is a type variable, unpacked or not, the shape of the tensor that `holder` names, or just `Any`.
    """

    def __init__(
        self, source: ProperType | Stuck | None, first: Dims = (), last: Dims = (), holder: Polynomial | None = None
    ) -> None:
        self.source, self.first, self.last, self.holder = source, first, last, holder
        variable = source.type if isinstance(source, UnpackType) else source
        self.is_generic = isinstance(variable, TypeVarLikeType | Stuck)
        self.lead_name = f"*{getattr(variable, 'name', '')}" if self.is_generic else "..."
        # Shapes with the same lead have the same dims in it.
        self.lead: object = repr(source) if self.is_generic else self if holder is None else holder.lone_atom

    def between(self, first: Dims, last: Dims) -> "GenericShape":
        """The same lead, with other dims around it."""
        if (
            len(first) == len(self.first)
            and len(last) == len(self.last)
            and all(map(same, first + last, self.first + self.last))
        ):
            return self
        other = GenericShape(self.source, first, last, self.holder)
        other.lead = self.lead
        return other

    def item(self, index: int | slice) -> Any:
        """A dim or a slice, or `None` if it depends on the rank."""
        if isinstance(index, slice):
            start, stop = index.start or 0, index.stop
            if index.step is None and start < 0 and -start <= len(self.last) and (stop or 0) <= 0:
                return self.last[index]
            if index.step is None and 0 <= start <= len(self.first) and (stop is None or 0 < -stop <= len(self.last)):
                return self.between(self.first[start:], self.last[:stop])
            return None
        if -len(self.last) <= index < len(self.first):
            return (self.last if index < 0 else self.first)[index]
        return None if self.holder is None or self.first or self.last else extended(self.holder, ".shape", f"[{index}]")

    def __repr__(self) -> str:
        if self.first or self.last or isinstance(self.source, UnpackType):
            return show((*self.first, self.lead_name, *self.last))
        return self.source.name if isinstance(self.source, TypeVarType) else str(self.source or "Any")


def _is_a(typ: Type, fullname: str) -> bool:
    """Whether every value of `typ` is an instance of the named class. mypy's own test is not ready this early."""
    typ = unwrapped(typ)
    if isinstance(typ, Instance):
        return typ.type.has_base(fullname)
    if isinstance(typ, TypeVarType):
        return _is_a(typ.upper_bound, fullname)
    if isinstance(typ, UnionType):
        return all(_is_a(item, fullname) for item in typ.items)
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


@cache
def _variable_dim(variable: TypeVarType, name: str, mark: int | None) -> Polynomial:
    """One object for a variable, so that arithmetic on it is done once. mypy's `==` sees neither name nor mark."""
    return axis_names.declared(name, identity_of(variable), variable)


def forget_dims() -> None:
    """In the daemon, what has been worked out would outlive the classes that it came from."""
    _variable_dim.cache_clear()
    SOFT.results.clear()


def _may_meet(left: Size, right: Size) -> bool:
    return verdict(left, right, Knowledge(Facts(), Facts())) is not Verdict.DIFFERENT


def _identity(typ: Type) -> str:
    return " ".join(
        [str(typ), *(identity_of(p) if isinstance(p, TypeVarLikeType) else label_of(p) or "" for p in parts(typ))]
    )


class Reader:
    """Reads the types of one call. Within it, a generic shape or dtype is always the same object."""

    def __init__(self) -> None:
        self._shapes: dict[str, GenericShape] = {}
        self._dtypes: dict[str, type] = {}
        # Each union of exact tensors that has been read, and what it is being read as.
        self.choices: dict[UnionType, Type] = {}

    def dim(self, typ: Type) -> Size:
        typ = unwrapped(typ)
        return axis_names.read_with_name(typ, self._size(typ))

    def _size(self, typ: ProperType) -> Size:
        if literal := _literal(typ):
            return literal.value if type(literal.value) is int else UNKNOWN
        if isinstance(typ, Instance) and is_inferred_size(typ):
            return self.dim(typ.args[0])
        if isinstance(typ, AnyType):
            return UNKNOWN if isinstance(size := meaning(typ), tuple | Tail) else size
        if isinstance(typ, Instance) and is_carrier(typ):
            value = self.evaluate(typ)
            return named(repr(value), _identity(typ), value) if isinstance(value, Stuck) else value
        if isinstance(typ, TypeVarType):
            return _variable_dim(typ, typ.name, axis_names.mark_of(typ))
        if isinstance(typ, UnionType):
            return PLAIN_INT if any(self.dim(item) is PLAIN_INT for item in typ.items) else UNKNOWN
        if isinstance(typ, Instance) and typ.type.fullname == "builtins.int":
            return PLAIN_INT
        if isinstance(typ, Instance) and axis_names.is_name(typ.type):
            return axis_names.name_for(typ.type).dim
        if isinstance(typ, Instance) and (typ.type.is_newtype or typ.type.fullname == names.BATCH):
            return axis_names.declared(typ.type.name, typ.type.fullname, typ)
        return UNKNOWN

    def shape(self, typ: Type) -> Any:
        typ = unwrapped(typ)
        if isinstance(typ, TupleType) and _is_fixed_tuple(typ):
            return self._dims(map(self.dim, typ.items))
        if isinstance(typ, AnyType) and not isinstance(meaning(typ), Tail):
            return self._dims(dims) if type(dims := meaning(typ)) is tuple else GenericShape(None)
        if (key := _identity(typ)) not in self._shapes:
            self._shapes[key] = self._generic_shape(typ)
        return self._shapes[key]

    def _dims(self, dims: Iterable[Size]) -> Dims:
        """A 1 stretches, however it came."""
        return tuple(1 if dim is not UNKNOWN and same(dim, SOFT) else dim for dim in dims)

    def _generic_shape(self, typ: ProperType) -> Any:
        if isinstance(tail := meaning(typ), Tail):
            return GenericShape(None, last=self._dims(tail.last), holder=tail.holder)
        if isinstance(typ, TupleType):
            at = next(at for at, item in enumerate(typ.items) if isinstance(item, UnpackType))
            first, last = (self._dims(map(self.dim, items)) for items in (typ.items[:at], typ.items[at + 1 :]))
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
        return Spec(self.shape(tensor.args[0]), self.dtype(tensor.args[1]))

    def type_argument(self, typ: Type) -> Any:
        """What an argument of a layer's class, or of a type function, stands for."""
        typ = unwrapped(typ)
        if literal := _literal(typ):
            return axis_names.read_with_name(typ, literal.value)
        if isinstance(typ, NoneType):
            return None
        if isinstance(typ, TupleType) and _is_fixed_tuple(typ):
            return tuple(map(self.type_argument, typ.items))
        if isinstance(typ, TypeType):
            return self._passed_class(typ.item)
        if isinstance(meaning(typ), tuple | Tail):
            return self.shape(typ)
        if isinstance(typ, Instance) and is_carrier(typ):
            value = self.evaluate(typ)
            if not isinstance(value, Stuck):
                return value
            return self.shape(typ) if any(isinstance(part, AnyRank) for part in value.arguments) else self.dim(typ)
        if _is_a(typ, names.DTYPE):
            return self.dtype(typ)
        return self.shape(typ) if _is_a(typ, "builtins.tuple") else self.dim(typ)

    def value(self, typ: Type) -> Any:
        """What a rule gets for an argument of this type."""
        typ = unwrapped(typ)
        if isinstance(typ, UnionType) and (common := merged(typ)) is not typ:
            typ = unwrapped(common if is_vague(typ) else self.choices.setdefault(typ, common))
        if literal := _literal(typ):
            return axis_names.read_with_name(typ, literal.value)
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
        if is_carrier(typ) or is_inferred_size(typ) or _is_a(typ, "builtins.int") or _is_a(typ, "builtins.tuple"):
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
            with refereed(_may_meet):
                return TYPE_FUNCTIONS[name](*values)
        except (ShapeError, DTypeError):
            raise
        except Undecided:
            vague = has_labels(*arguments) or any(
                isinstance(part, AnyType | UninhabitedType) for part in map(get_proper_type, arguments)
            )
            return UNKNOWN if vague or weight_of(values) > MAX_WEIGHT else Stuck(name, values)
        except Exception:
            if all(isinstance(value, int | tuple | Polynomial) for value in values):
                raise
            return UNKNOWN

    def _passed_class(self, typ: Type) -> Any:
        """A dtype or the name of an axis. A `type[Floating]` is some float type, and it is not known which."""
        if isinstance(proper := get_proper_type(typ), Instance) and axis_names.is_name(proper.type):
            return axis_names.name_for(proper.type)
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
            return Repeated(self.value(typ.args[0]), VARYING)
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
        return SOME_FLOAT if typ.type.has_base("builtins.float") or typ.type.has_base("numpy.floating") else None

    def _one_of(self, options: list[Any]) -> Any:
        present = [option for option in options if option is not None]
        if len(present) == 1 and isinstance(present[0], Spec):  # An optional tensor must fit when it is there.
            return present[0]
        numbers = (type(o) in (int, float) or (isinstance(o, Symbolic) and o is not ANYTHING) for o in options)
        if not all(numbers) or any(isinstance(option, AnyRank | Repeated) for option in options):
            return ANYTHING
        return SOME_FLOAT if any(isinstance(option, float) for option in options) else UNKNOWN
