"""Names for axes, and the sizes that carry them.

A user holds an `Axis`, which compares as any int does. A rule holds a `Named`, which equals no size of another
name, so that a rule refuses two names wherever it refuses two sizes. A kernel holds neither.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeAlias

from typedtensor.pickling import Restorable
from typedtensor.shapes.dims import Dims, Symbolic, show
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.varying import bare, changed


def _arithmetic(symbol: str, joins: bool) -> Callable[[Any, Any], Any]:
    """An operator whose result keeps the one name among its operands. If it `joins`, both may have that name."""
    plain = getattr(int, symbol)

    def compute(self: Any, other: Any) -> Any:
        size = plain(self, other)
        if size is NotImplemented:
            return size
        if isinstance(other, Tagged) and not (joins and name_of(other) == name_of(self)):
            return _Mixed(size)
        return Named(size, self.name) if type(self) is Named else int.__new__(type(self), size)

    return compute


class Tagged(int):
    """A size that knows where it came from. A slice, a stride or a multiple of a named size has its name."""

    __slots__ = ()

    if not TYPE_CHECKING:
        __add__ = __radd__ = _arithmetic("__add__", joins=True)
        __sub__ = _arithmetic("__sub__", joins=True)
        __mul__ = __rmul__ = _arithmetic("__mul__", joins=False)
        __floordiv__ = _arithmetic("__floordiv__", joins=False)


class _Mixed(Tagged):
    """A size computed from two named ones. It has no name, and unlike an int takes none from a third."""

    __slots__ = ()


class _Name(type):
    def __str__(cls) -> str:
        return cls.__name__


class Axis(Tagged, metaclass=_Name):
    """The base of names for axes. A subclass is a dim in annotations and an axis in calls, and its instances are sizes.

    >>> class Time(tt.Axis): ...
    >>> class Width(tt.Axis): ...
    >>> x = tt.zeros((Time(7), Width(16)))
    >>> x.shape == (7, 16), x.mean(Time).shape
    (True, (Width=16,))
    """

    __slots__ = ()

    def __new__(cls, size: SupportsIndex) -> Self:
        if cls in (Axis, BatchAxis):
            raise TypeError(f"{cls}: it is only a base; name an axis with `class Time(tt.{cls}): ...`")
        if not hasattr(size, "__index__"):
            raise TypeError(f"{cls}: a size must be an int, got {size!r}")
        named: Self = changed(size, lambda value: int.__new__(cls, operator.index(value)))
        return named

    def __repr__(self) -> str:
        return f"{type(self).__name__}={int(self)}"

    def __str__(self) -> str:
        return int.__repr__(self)


class BatchAxis(Axis):
    """The base of names for an axis whose rows are independent examples. mypy reports ops that mix them.

    >>> class Rows(tt.BatchAxis): ...
    >>> tt.zeros((Rows(4), 3)).shape
    (Rows=4, 3)

    A `TypeVar` bound to `BatchDim` says the same of a dim that has no name at run time.

    >>> from typing import TypeVar
    >>> B = TypeVar("B", bound=tt.BatchDim)
    >>> def probabilities(logits: Tensor[Rank2[B, L[3]], f32]) -> Tensor[Rank2[B, L[3]], f32]:
    ...     return logits.softmax(1)
    >>> probabilities(tt.zeros((4, 3))).shape
    (4, 3)
    """

    __slots__ = ()


# The bound of a dim whose rows are independent examples. Any size fits it; the plugin knows it by its last member.
BatchDim: TypeAlias = Literal[0] | int | BatchAxis
# An axis, by its position or its name.
AxisLike: TypeAlias = int | type[Axis]


class SymbolicName:
    """What the type checker has for a subclass of `Axis`. `dim` is the symbol for its size."""

    def __init__(self, identity: str, dim: Any) -> None:
        self.identity = identity
        self.dim = dim

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicName) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return repr(self.dim)


Name: TypeAlias = type[Axis] | SymbolicName


class Named(Restorable, Tagged):
    """A size with a name, as rules see it. It equals a bare size, but no size of another name."""

    name: Name

    def __new__(cls, size: int, name: Name) -> Self:
        dim = int.__new__(cls, size)
        dim.name = name
        return dim

    def __getnewargs__(self) -> Any:
        return int(self), self.name

    def __eq__(self, other: object) -> bool:
        return False if are_named_apart(self, other) else int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __repr__(self) -> str:
        return f"{self.name}={int(self)}"


def is_name(value: object) -> bool:
    return isinstance(value, _Name | SymbolicName)


def name_of(dim: object) -> Name | None:
    """The name that a dim is known to answer to."""
    if isinstance(dim, Named):
        return dim.name
    if isinstance(dim, Symbolic):
        name: Name | None = dim.axis_name
        return name
    return dim.__class__ if isinstance(dim, Axis) else None


def first_name(*dims: object) -> Name | None:
    return next((name for name in map(name_of, dims) if name is not None), None)


def are_named_apart(left: object, right: object) -> bool:
    first, second = name_of(left), name_of(right)
    return first is not None and second is not None and first != second


def named_as(dim: int, name: Name | None) -> int:
    """A size under `name`, or under none. A symbol that has a name keeps it."""
    if isinstance(dim, Symbolic):
        return dim if name is None or dim.axis_name is not None else dim.under(name)
    named: int = bare(dim) if name is None else changed(dim, lambda size: Named(size, name))
    return named


def for_rules(dim: int) -> int:
    return named_as(dim, name_of(dim))


def _for_user(dim: Any) -> Any:
    return int.__new__(dim.name, dim) if type(dim) is Named else dim  # type: ignore[arg-type]


def for_users(shape: Dims) -> Dims:
    """A shape as `.shape` gives it."""
    return tuple([changed(dim, _for_user) for dim in shape])


def position_of(op: str, shape: Dims, name: Name) -> int:
    """The one axis of `shape` that answers to `name`."""
    found = [axis for axis, dim in enumerate(shape) if name_of(dim) == name]
    if len(found) > 1:
        raise ShapeError(f"{op}: {show(shape)} has {len(found)} axes named {name}; rename one, or give its position")
    # The checker may not know a dim's name. If only one dim could have this one, it does wherever the op runs.
    found = found or [axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic) and dim.may_be_named]
    if len(found) > 1:
        raise Undecided
    if not found:
        raise ShapeError(f"{op}: {show(shape)} has no axis named {name}")
    return found[0]


def with_positions(op: str, operands: Sequence[Any], params: Any) -> Any:
    """An op's parameters with, for each name, its position in the first tensor among the operands."""
    first = next((operand for operand in operands if isinstance(operand, Spec)), None)
    if first is None:
        return params
    return mapped(params, lambda value: position_of(op, first.shape, value) if is_name(value) else value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """An op's parameters with `change` applied to each thing in their tuples, lists and slices."""
    if isinstance(value, slice):
        return slice(*mapped((value.start, value.stop, value.step), change))
    if not isinstance(value, tuple | list):
        return change(value)
    members = [mapped(member, change) for member in value]
    return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)


def tags_in(value: Any) -> Iterator[Any]:
    """The names among an op's parameters, and the sizes that are more than ints."""
    if isinstance(value, Tagged | _Name):
        yield value
    elif isinstance(value, slice):
        yield from tags_in((value.start, value.stop, value.step))
    elif isinstance(value, tuple | list):
        for member in value:
            yield from tags_in(member)
