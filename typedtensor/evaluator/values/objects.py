"""Every kind of value but Python's own constants, tuples and slices, which stand for themselves."""

import ast
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from typedtensor.evaluator.values.symbols import ALWAYS, Birth, Kind, OpenShape, Symbol, any_shape, new_size
from typedtensor.shapes.axes import Named
from typedtensor.shapes.dims import UNKNOWN, Unknown, show
from typedtensor.shapes.polynomials import Polynomial, Size
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.evaluator.sources import Source

Value: TypeAlias = Any


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


MISSING = Marker("missing")  # What a variable, an attribute or a key holds before it is set.
# The keys of the cells that a program cannot name.
ITEMS, OTHERS, RESULT, YIELDED, LAYER, BOUND = map(Marker, ("items", "others", "result", "yielded", "layer", "bound"))
CONTENTS = Marker("contents")  # The dict or list that an instance of a subclass of one is.


class Tensor(Spec):
    __slots__ = ("is_sparse", "key", "lineage")

    def __init__(self, shape: Any, dtype: Any, lineage: Hashable = None, is_sparse: bool = False) -> None:
        self.shape, self.dtype, self.lineage, self.is_sparse = shape, dtype, lineage, is_sparse
        self.key: Hashable = None

    def like(self, shape: Any, dtype: Any) -> "Tensor":
        return Tensor(shape, dtype, self.lineage, self.is_sparse)


class Array:
    """One of NumPy's."""

    def __init__(self, shape: Any, dtype: Any, is_scalar: bool = False) -> None:
        self.shape, self.dtype, self.is_scalar = shape, dtype, is_scalar


class Condition:
    """A test that may go either way.

    A free one is the caller's to choose, so both ways happen. Of any other it is not known what it goes with.
    """

    equation: tuple[Size, Size] | None = None
    negative: Size = None  # What is below 0, if it holds.
    is_taken_for_granted = False  # Whether it is a setting of an argument, which the function may be written for.
    subject: Value = None  # What it compares with a constant: at most one such test holds.

    def __init__(self, birth: Birth, is_free: bool = False) -> None:
        self.birth, self.is_free = birth, is_free
        self.joined: dict[Hashable, Size] = {}


class Choice:
    """One of two values, by the branch that was taken."""

    __slots__ = ("condition", "count", "no", "yes")

    def __init__(self, condition: Condition, yes: Value, no: Value) -> None:
        self.condition, self.yes, self.no = condition, yes, no
        self.count: int = (yes.count if type(yes) is Choice else 1) + (no.count if type(no) is Choice else 1)


def alternatives(value: Value) -> Iterator[Value]:
    if type(value) is Choice:
        yield from alternatives(value.yes)
        yield from alternatives(value.no)
    else:
        yield value


class Opaque:
    """A value that is not known. It keeps its identity, so that it is one size, or one flag, wherever it is used.

    `kind` is `float`, `Real` or `str`; `object` for plain data, which is at least no tensor; or `None` for anything.
    """

    lineage: Hashable = None
    least: int | None = None
    is_failed = False  # Whether it stands for the result of an op that was reported.
    is_taken_for_granted = False  # Whether the function may be written for just one value of it.
    is_harmless = False  # Whether calling it, or a part of it, is known to change no argument.
    is_tensor = False  # Whether an op has taken it for one.
    truth: Callable[[], Value] | None = None  # Gives its truth, if it is the result of a comparison.
    item_kind: type | None = None  # `int` or `float`, if it is declared to be a sequence of those.
    quotient: tuple[Size, Size] | None = None  # If it is one size over another.
    formula: Callable[[], Size] | None = None  # Gives its size, if it was computed from others.

    def __init__(
        self, birth: Birth, label: str | ast.AST = "", kind: type | None = None, is_input: bool = False
    ) -> None:
        self.birth, self.label, self.kind = birth, label, kind
        self.is_input = is_input  # Whether the user chooses it: an argument, a setting, or a part of one.
        self.parts: dict[Hashable, Value] = {}

    def __repr__(self) -> str:
        return self.label if isinstance(self.label, str) else ast.unparse(self.label)

    def part(self, step: str) -> "Opaque":
        """What an attribute or a subscript gives. `step` spells it."""
        if self.is_failed:
            return self
        if step not in self.parts:
            kind = object if self.kind is object else None
            self.parts[step] = Opaque(self.birth, f"{self}{step}", kind, self.is_input)
            self.parts[step].is_harmless = self.is_harmless
            self.parts[step].is_taken_for_granted = self.is_taken_for_granted
        found: Opaque = self.parts[step]
        return found

    def as_size(self) -> Size:
        if self.kind in (float, str) or self.is_failed:
            return UNKNOWN
        if int not in self.parts:
            symbol = Symbol(
                Kind.NAMED if self.is_input else Kind.OPEN, self.birth, 0 if self.is_taken_for_granted else self.least
            )
            self.parts[int] = self.formula() if self.formula else new_size(str(self) or "size", symbol)
        return self.parts[int]

    def length(self) -> Size:
        if len not in self.parts:
            self.parts[len] = new_size(f"len({self})", Symbol(Kind.OPEN, self.birth, least=0))
        return self.parts[len]

    def as_tensor(self) -> Tensor:
        if Tensor not in self.parts or self.birth.is_many:
            self.parts[Tensor] = Tensor(any_shape(self.birth, f"{self}.shape" if self.is_input else ""), UNKNOWN)
        found: Tensor = self.parts[Tensor]
        return found

    def condition(self) -> Condition:
        made = Condition(self.birth, self.is_input and not self.is_taken_for_granted)
        made.is_taken_for_granted = self.is_taken_for_granted
        return made

    def test(self, question: Hashable) -> Choice:
        if question not in self.parts:
            self.parts[question] = Choice(self.condition(), True, False)
        found: Choice = self.parts[question]
        return found

    @property
    def is_number(self) -> bool:
        return self.kind is not None or int in self.parts


class Many:
    """A tuple, or the items of a list, of unknown length: `count` like `item`, between some that are known."""

    def __init__(self, item: Value, count: Size, before: tuple[Value, ...] = (), after: tuple[Value, ...] = ()) -> None:
        self.item, self.count, self.before, self.after = item, count, before, after

    @property
    def length(self) -> Size:
        return self.count + (len(self.before) + len(self.after))


class Range(NamedTuple):
    start: Size
    stop: Size
    step: Size


class Counter:
    """The item of a long `range`, which each turn makes a size of."""

    def __init__(self, counted: Range) -> None:
        self.range = counted


class Holder:
    """Something that can change. All its state is in `cells`, which only the machine writes to."""

    originals: tuple["Holder", ...] = ()  # If it stands for one of several.

    def __init__(self, birth: Birth, cells: dict[Any, Value]) -> None:
        self.birth, self.cells = birth, cells


class List(Holder):
    """A list, or another container that keeps items in order. The cell `ITEMS` holds a tuple or a `Many`."""

    inputs: dict[tuple[Holder, Any], Value] | None = None  # For a generator, the cells that its items came from.

    def __init__(self, birth: Birth, items: Value, kind: str = "list") -> None:
        self.birth, self.cells, self.kind = birth, {ITEMS: items}, kind


class Dict(Holder):
    """It has a cell for each constant key. The cell `OTHERS` is there if it may have more."""

    factory: Value = None  # Of a `defaultdict`.


class Scope(Holder):
    """The variables of a module, a class's body or one call."""

    function: "Function | None" = None
    receiver: Value = None  # The first argument of a method.
    cls: "Class | None" = None  # The class whose body it is.
    is_comprehension = False

    def __init__(self, birth: Birth, source: "Source", parent: "Scope | None", name: str) -> None:
        self.birth, self.cells, self.source, self.parent, self.name = birth, {}, source, parent, name
        self.module: Scope = parent.module if parent else self
        self.outer: dict[str, Scope] = {}  # Where each `global` or `nonlocal` name lives.
        self.stars: list[str] = []  # The modules of `from module import *`.
        self.finals: set[str] = set()
        self.variables: dict[Value, Value] = {}  # What each type variable stands for.


class Function(Holder):
    kind = "function"  # Or "staticmethod" or "classmethod".
    is_abstract = False
    annotations: dict[str, Value] | None = None  # Read when they are first needed.

    def __init__(self, birth: Birth, node: Any, scope: Scope, name: str, defaults: dict[str, Value]) -> None:
        super().__init__(birth, {})
        self.node, self.scope, self.name, self.defaults = node, scope, name, defaults
        self.owner: Class | None = None


class Field(NamedTuple):
    """What `dataclasses.field` gives."""

    default: Value = MISSING
    factory: Value = MISSING
    is_passed: bool = True


class Class(Holder):
    record: str | None = None  # "dataclass", "namedtuple", "pydantic", "typeddict" or "enum", if it is made of fields.
    is_frozen = False
    rule: str | None = None  # The public name of a layer of ours.
    axis: Any = None  # The name that it is, if it is a subclass of `Axis`.

    def __init__(self, scope: Scope, name: str, bases: list[Value]) -> None:
        super().__init__(scope.birth, scope.cells)
        self.scope, self.name, self.bases = scope, name, bases
        self.order: list[Class] = [self]  # Of method resolution.
        self.foreign: set[str] = set()  # The paths of the bases that are not followed.
        self.subclasses: list[Class] = []
        self.annotations: dict[str, ast.expr] = {}
        self.methods: dict[str, Function] = {}  # As they were written, under their decorators.
        self.field_names: list[str] = []
        self.field_types: dict[str, Value] = {}
        self.parameters: list[Value] = []  # Its type variables.

    def __repr__(self) -> str:
        return self.name


class Instance(Holder):
    is_generic = False  # Whether it was made up from its class, and so may be one of a subclass.

    def __init__(self, birth: Birth, cls: Class, cells: dict[Any, Value]) -> None:
        self.birth, self.cells, self.cls = birth, cells, cls


class External(NamedTuple):
    """Something of a module that is not followed, by its dotted path. It may have a rule or a model."""

    path: str


class Method(NamedTuple):
    function: Value
    receiver: Value


class Property(NamedTuple):
    getter: Value
    setter: Value = None


class Super(NamedTuple):
    after: Class
    receiver: Value


class Import(NamedTuple):
    """A name that is imported when it is first read."""

    module: str
    name: str | None


class TypeVariable:
    """A `TypeVar`, a `TypeVarTuple`, or a `NewType` of `int`."""

    is_of_class = False  # Whether some class is generic in it.

    def __init__(self, name: str, kind: str = "TypeVar", bound: Value = None) -> None:
        self.name, self.kind, self.bound = name, kind, bound
        self.numbers: set[int] = set()  # For a `NewType`, the known numbers that it was made of.
        self.sizes: dict[Hashable, Size] = {}  # For a `NewType`, the size that it made of each value.

    def __repr__(self) -> str:
        return self.name


class Applied(NamedTuple):
    """A type with arguments."""

    origin: Value
    arguments: tuple[Value, ...]


class Signature(NamedTuple):
    """A function that is known only by its annotation."""

    parameters: tuple[Value, ...] | None
    result: Value
    variables: tuple[tuple[Value, Value], ...]


FAILED = Opaque(ALWAYS)
FAILED.is_failed = True


_SIZES = (int, Polynomial, Unknown)


def is_size(value: Value) -> bool:
    kind = type(value)
    return kind is int or kind is Polynomial or (kind is not bool and isinstance(value, _SIZES))


def key_of(value: Value) -> Hashable:
    """Equal for values that no program can tell apart. A dim's own `==` asks whether two may meet."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value  # type: ignore[no-any-return]
    if kind is Tensor:
        if value.key is None:
            value.key = (Tensor, key_of(value.shape), id(value.dtype), value.lineage, value.is_sparse)
        return value.key  # type: ignore[no-any-return]
    if kind is tuple:
        return tuple([each if type(each) is int else key_of(each) for each in value])
    if kind is Polynomial:
        return value.key  # type: ignore[no-any-return]
    if kind is Named:
        return (Named, int(value), value.name)
    if isinstance(value, tuple):
        return (kind, *map(key_of, value))
    if kind is Choice:
        return (value.condition, key_of(value.yes), key_of(value.no))
    if kind is OpenShape:
        return (value.lead, key_of(value.first), key_of(value.last))
    if kind is Many:
        return (Many, key_of((value.item, value.count, value.before, value.after)))
    if kind is slice:
        return (slice, key_of((value.start, value.stop, value.step)))
    return (id(kind), id(value) if isinstance(value, Unknown) else value)


def equal(left: Value, right: Value) -> bool:
    return left is right or (type(left) is type(right) and key_of(left) == key_of(right))


def holds_tensor(value: Value) -> bool:
    kind = type(value)
    if kind is Choice:
        return holds_tensor(value.yes) or holds_tensor(value.no)
    return kind is Tensor or (kind is tuple and any(map(holds_tensor, value)))


def what_is_lost(value: Value) -> str | None:
    """What is not known of a tensor, or of one in a tuple."""
    if type(value) in (tuple, Choice):
        return next(filter(None, map(what_is_lost, value if type(value) is tuple else alternatives(value))), None)
    if type(value) is not Tensor:
        return None
    shape: Any = value.shape
    if type(shape) is OpenShape and not shape.lead.is_declared:
        return "the rank"
    if type(shape) is tuple and [dim for dim in shape if dim is UNKNOWN]:
        return f"a dim, and leaves {show(shape)}"
    return "the dtype" if value.dtype is UNKNOWN and not value.is_sparse else None


def is_known(value: Value) -> bool:
    return holds_tensor(value) and what_is_lost(value) is None


def spelled(value: Value) -> str:
    if type(value) is Choice:
        return " | ".join(dict.fromkeys(map(spelled, alternatives(value))))
    if type(value) is tuple:
        return f"({', '.join(map(spelled, value))})"
    return repr(value) if type(value) in (Tensor, Polynomial, int, float, bool, type(None)) else "Any"
