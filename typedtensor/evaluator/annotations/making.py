"""The value that an annotation stands for."""

from collections.abc import Callable
from functools import reduce
from numbers import Real
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.annotations.forms import (
    ANY,
    INT,
    LITERAL,
    SPARSE,
    TENSOR,
    TUPLE,
    arguments_of,
    is_variadic,
    jaxtyping_form,
    members_of,
    parts_of,
    path_of,
)
from typedtensor.evaluator.ops.meetings import Meetings
from typedtensor.evaluator.ops.ranks import at_every_rank
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import (
    OTHERS,
    Applied,
    Array,
    Choice,
    Class,
    Dict,
    List,
    Many,
    Opaque,
    Signature,
    Tensor,
    TypeVariable,
    Value,
    is_size,
)
from typedtensor.evaluator.values.symbols import (
    Birth,
    DTypeVariable,
    Kind,
    Lead,
    OpenShape,
    Symbol,
    any_shape,
    new_size,
)
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dims import PLAIN_INT, UNKNOWN
from typedtensor.shapes.dtypes import DTYPES, DType, Floating, Integer
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Size
from typedtensor.shapes.referee import refereed
from typedtensor.shapes.registry import TYPE_FUNCTIONS
from typedtensor.shapes.spec import Spec

SEQUENCES = {"builtins.list", "collections.deque"} | {
    f"typing.{name}" for name in ("Sequence", "MutableSequence", "Iterable", "Iterator", "Generator", "Collection")
}
NUMBERS = {"builtins.int": int, "builtins.float": float}
_MAPPINGS = {"builtins.dict", "typing.Mapping", "typing.MutableMapping"}


def type_function_of(form: Value) -> Callable[..., Any] | None:
    return TYPE_FUNCTIONS.get(path_of(form).removeprefix("typedtensor.")) if type(form) is Applied else None


def is_dim(form: Value) -> bool:
    """Whether a type's values are sizes."""
    if type(form) is TypeVariable:
        return form.kind != "TypeVarTuple" and form.bound is not None and is_dim(form.bound)
    if type(form) is Class:
        return form.axis is not None
    return path_of(form) in (INT.path, "typedtensor.Dim", "typedtensor.BatchDim") or type_function_of(form) is not None


class Maker:
    """Makes values of types. `variables` says what each type variable stands for, and gains those that it lacks.

    For a function that is checked alone they are declared sizes, and the flags are the caller's to choose.
    """

    def __init__(self, ev: Machine, variables: dict[Value, Value], is_alone: bool = False) -> None:
        self.ev, self.variables, self.is_alone = ev, variables, is_alone
        self.is_for_argument = False  # Whether it makes what an argument's constructor was given.
        self.declared: list[Value] | None = None  # If only some variables are declared: a constructor's own are not.

    def value(self, form: Value, label: str, source: Opaque | None = None) -> Value:
        """`source` is the unknown value that is said to have the type."""
        ev, path, arguments = self.ev, path_of(form), arguments_of(form)
        source = source or Opaque(ev.birth(), label, is_input=self.is_alone)
        source.is_taken_for_granted |= self.is_for_argument
        if path.startswith("jaxtyping."):
            return self.value(jaxtyping_form(form), label, source) if type(form) is Applied else source
        if path in (TENSOR.path, SPARSE.path):
            shape, dtype = (*arguments, ANY, ANY)[:2]
            made = source.as_tensor().shape if path_of(shape) == ANY.path else self.shape(shape, f"{label}.shape")
            return Tensor(made, self.dtype(dtype), is_sparse=path == SPARSE.path)
        if path == INT.path:
            return source.as_size()
        if is_dim(form):
            return self.dim(form, label)
        if path in ("builtins.float", "builtins.str"):
            # Python's types let an int pass for a float.
            source.kind = str if path == "builtins.str" else float if source.kind is float else Real
            return source
        if path == "builtins.bool":
            return source.truth() if source.truth else source.test(bool)
        if path == LITERAL.path and 0 < len(arguments) <= limits.ALTERNATIVES:
            return self.one_of(list(arguments), source)
        if len(members := members_of(form)) > 1:
            others = [each for each in members if each is not None]
            if len(others) > 1 or (given := self.value(others[0], label, source)) is source:
                return source
            return Choice(source.test(None).condition, None, given)
        if form is None and self.is_alone:
            return None
        if type(form) is TypeVariable:
            return self.variables.get(form, source if form.bound is None else self.value(form.bound, label, source))
        origin = form.origin if type(form) is Applied else form
        if type(origin) is Class:
            return self.instance(origin, arguments, label, source)
        return self._container(path, arguments, label, source)

    def instance(self, cls: Class, arguments: tuple[Value, ...], label: str, source: Opaque) -> Value:
        """Only a function's own parameters are made up: an unknown object may be in any state."""
        return self.ev.make_up(self, cls, arguments, label, source) if self.is_alone or cls.record else source

    def one_of(self, options: list[Value], source: Opaque) -> Value:
        return reduce(lambda no, yes: Choice(source.condition(), yes, no), reversed(options))

    def _container(self, path: str, arguments: tuple[Value, ...], label: str, source: Opaque) -> Value:
        ev = self.ev
        if path == TUPLE.path and arguments and arguments[-1] is not Ellipsis:
            if any(map(is_variadic, arguments)):
                return self.shape(Applied(TUPLE, arguments), label)
            return tuple(
                self.value(each, f"{label}[{at}]", source.part(f"[{at}]")) for at, each in enumerate(arguments)
            )
        if path in SEQUENCES | {TUPLE.path} and arguments and path_of(arguments[0]) != ANY.path:
            if path_of(arguments[0]) in (INT.path, "builtins.float", "builtins.str"):
                source.kind, source.item_kind = object, NUMBERS.get(path_of(arguments[0]))
                return source
            count = new_size(f"len({label})", Symbol(Kind.OPEN, source.birth))
            items = Many(self._any_one(arguments[0], f"{label}[i]"), count)
            return items if path == TUPLE.path else List(ev.birth(), items)
        if (
            path in _MAPPINGS
            and len(arguments) == 2
            and any(path_of(each) == TENSOR.path for each in parts_of(arguments[1]))
        ):
            return Dict(ev.birth(), {OTHERS: self._any_one(arguments[1], f"{label}[key]")})
        if path == "typing.Callable" and len(arguments) == 2:
            parameters = arguments[0] if type(arguments[0]) is tuple else None
            if self.is_alone:
                for part in parts_of(arguments):
                    if type(part) is TypeVariable and is_dim(part):
                        self.dim(part, label)
            return Signature(parameters, arguments[1], tuple(self.variables.items()))
        if path in ("numpy.ndarray", "numpy.typing.NDArray"):
            return self._array(arguments, label, path == "numpy.ndarray")
        if path == "builtins.type" and arguments and type(arguments[0]) is TypeVariable:
            return (
                source
                if (dtype := self.dtype(arguments[0])) is UNKNOWN or not is_kind(arguments[0].bound, DType)
                else dtype
            )
        return source

    def _any_one(self, form: Value, label: str) -> Value:
        """An item of a container. What its type leaves open may differ from one item to the next."""
        with self.ev.for_many():
            return self.value(form, label)

    def _array(self, arguments: tuple[Value, ...], label: str, has_shape: bool) -> Array:
        names = [path_of(part).removeprefix("numpy.") for part in parts_of(arguments)]
        dtype = next((each for each in DTYPES if each.numpy_name in names), UNKNOWN)
        dims = arguments_of(arguments[0]) if has_shape and arguments else ()
        form = Applied(TUPLE, tuple(ANY if path_of(dim) == INT.path else dim for dim in dims)) if dims else ANY
        return Array(self.shape(form, f"{label}.shape"), dtype)

    def _declares(self, variable: Value) -> bool:
        return self.is_alone and (self.declared is None or variable in self.declared)

    def _lasting(self) -> Birth:
        """A type variable is one size for the whole call, even if a container's items are the first to mention it."""
        return Birth(0) if self.is_alone else self.ev.birth()

    def dim(self, form: Value, label: str) -> Size:
        ev, path = self.ev, path_of(form)
        if path == LITERAL.path and len(form.arguments) == 1 and type(form.arguments[0]) is int:
            return form.arguments[0]
        if function := type_function_of(form):
            found = self.applied(function, form, label)
            return found if is_size(found) else UNKNOWN
        if self.is_alone and type(form) is Class and form.axis:
            return self.variables.setdefault(form, form.axis.dim)
        if self.is_alone and type(form) is TypeVariable and form.kind == "NewType":
            return self.variables.setdefault(form, new_type_size(form, None, Birth(0)))
        if type(form) is str or (type(form) is TypeVariable and form.kind == "TypeVar"):
            if not is_size(self.variables.get(form)):
                bound = getattr(form, "bound", None)
                name = bound.axis if type(bound) is Class else None
                is_batch = path_of(bound) == "typedtensor.BatchDim" or bool(name and name.dim.lone_atom.is_batch)
                symbol = Symbol(Kind.DECLARED if self._declares(form) else Kind.OPEN, self._lasting())
                made = new_size(str(form), symbol, name, is_batch)
                # All functions share a declared size, and with it the arithmetic that has been done on it.
                self.variables[form] = (
                    ev.derived.setdefault((Kind.DECLARED, form), made) if self._declares(form) else made
                )
            return self.variables[form]
        if path == INT.path and self.is_alone and label.endswith("]"):
            return PLAIN_INT
        name = form.axis if type(form) is Class else None
        label = form.name if type(form) in (Class, TypeVariable) else label
        return new_size(label, Symbol(Kind.OPEN, ev.birth()), name)

    def applied(self, function: Callable[..., Any], form: Applied, label: str) -> Any:
        """What a type function gives. It raises `ShapeError` to refuse."""
        values = [self._argument(each, label) for each in form.arguments]
        known = self.ev.knowledge
        values = [known.shape(each) if type(each) is OpenShape else each for each in values]
        if function.__code__.co_argcount - len(function.__defaults__ or ()) > len(values):
            name = path_of(form).rpartition(".")[2]
            raise ShapeError(f"{name}: needs {function.__code__.co_argcount} arguments, got {len(values)}")

        def run(arguments: list[Any]) -> tuple[Any, Meetings]:
            meetings = Meetings(self.ev, path_of(form))
            with refereed(meetings):
                found = function(*arguments)
            return Spec(found, UNKNOWN) if type(found) is tuple else found, meetings

        try:
            is_open = any(type(each) is OpenShape for each in values)
            found, meetings = at_every_rank(self.ev, run, values, may_learn=False) if is_open else run(values)
        except ShapeError:
            raise
        except Exception:  # It lacked a value.
            return UNKNOWN
        meetings.commit()
        return found.shape if isinstance(found, Spec) else found

    def _argument(self, form: Value, label: str) -> Any:
        if not self.is_alone and (type(form) is Class or getattr(form, "kind", None) == "NewType"):
            return self.variables.get(form, UNKNOWN)
        return self.shape(form, label) if is_shape(form) else self.dim(form, label)

    def shape(self, form: Value, label: str) -> Any:
        ev, dims = self.ev, arguments_of(form)
        if function := type_function_of(form):
            found = self.applied(function, form, label)
            return found if type(found) in (tuple, OpenShape) else any_shape(ev.birth())
        if type(form) in (TypeVariable, str) and form != "*":
            if type(self.variables.get(form)) not in (tuple, OpenShape):
                self.variables[form] = OpenShape((), Lead(str(form).lstrip("*"), self._lasting(), self._declares(form)))
            return self.variables[form]
        if type(form) is not Applied or path_of(form) != TUPLE.path or any(dim is Ellipsis for dim in dims):
            return OpenShape(
                (), Lead("...", ev.birth(), True) if form == "*" and self.is_alone else Lead(label, ev.birth())
            )
        at = next((at for at, dim in enumerate(dims) if is_variadic(dim)), len(dims))
        first = tuple(self.dim(dim, f"{label}[{axis}]") for axis, dim in enumerate(dims[:at]))
        if at == len(dims):
            return first
        last = tuple(self.dim(dim, f"{label}[{axis}]") for axis, dim in enumerate(dims[at + 1 :], at + 1 - len(dims)))
        return OpenShape(first, Lead("", ev.birth()), last).around(self.shape(dims[at], label))

    def dtype(self, form: Value) -> Any:
        if type(form) is TypeVariable:
            if form not in self.variables and self._declares(form):
                is_bounded = is_kind(form.bound, Floating, Integer)
                made = type(form.bound)(form.name, (form.bound,), {"itemsize": 0}) if is_bounded else None
                self.variables[form] = made or DTypeVariable(form.name)
            found = self.variables.get(form)
            return found if isinstance(found, type | DTypeVariable) else UNKNOWN
        return form if is_kind(form, DType) and hasattr(form, "itemsize") else UNKNOWN


def is_shape(form: Value) -> bool:
    if type(form) is TypeVariable:
        return not is_dim(form)
    return path_of(form) == TUPLE.path or (type_function_of(form) is not None and any(map(is_shape, form.arguments)))


def new_type_size(new_type: TypeVariable, key: Any, birth: Birth) -> Size:
    """The size that a `NewType` makes of a value that is not a known number."""
    if key not in new_type.sizes:
        symbol = Symbol(Kind.DECLARED, birth)
        symbol.new_type = new_type
        new_type.sizes[key] = new_size(new_type.name, symbol)
    return new_type.sizes[key]
