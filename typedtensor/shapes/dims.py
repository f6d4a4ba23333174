"""Arithmetic on dims that serves both readings of a rule.

At run time a dim is an `int`. In the mypy plugin it may also be a `Symbolic`, which imitates one:
`==` means "may meet", which for declared dims is "provably equal",
and arithmetic gives a plain `int` whenever the symbols cancel.
"""

from typing import Any, TypeAlias, cast

from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.varying import at_present

Dims: TypeAlias = tuple[int, ...]

MAX_RANK = 32
MAX_ELEMENTS = 2**56


class Symbolic:
    """A dim, dtype or argument whose value the type checker has only a name for."""

    axis_name: Any = None  # The name that it is known to answer to, as a dim.
    may_be_named = True  # Whether it could answer to some other name at run time.
    seems_negative = False  # Whether it is negative once the sizes in it are large.
    vagueness = 0  # Of two dims that meet, the less vague is kept. A declared one has none.

    def under(self, name: Any) -> Any:
        """This dim, as the size of an axis that has `name`."""
        return self

    def __truediv__(self, divisor: int) -> int:
        """The quotient, taking the division to be exact."""
        raise Undecided

    def __rtruediv__(self, dividend: int) -> int:
        raise Undecided

    def __bool__(self) -> bool:
        raise Undecided


class Unknown(Symbolic):
    """`Any`: equal to everything, and contagious in arithmetic."""

    vagueness = 4

    def _absorb(self, _: object = None) -> Any:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "Any"


UNKNOWN: Any = Unknown()
# An argument of which not even the kind is known: it may be a number, a tensor or anything else.
ANYTHING: Any = Unknown()


class Assorted(Unknown):
    """A dim with no one value, such as the width of some layer in a list. Nothing is asked of it."""

    vagueness = 3


VARYING: Any = Assorted()


class Fresh(Assorted):
    """A size that only the values decide. The type checker gives each one a name of its own."""


def fresh() -> int:
    """What a rule gives for such a size. Use one result wherever the sizes are the same."""
    return cast(int, Fresh())


class PlainInt(Symbolic):
    """A dim annotated `int`. It equals only another such dim, and nothing is known of a size computed from it."""

    def _unless(self, other: object, identity: int) -> Any:
        return self if isinstance(other, int) and other == identity else UNKNOWN

    def __add__(self, other: object) -> Any:
        return self._unless(other, 0)

    def __mul__(self, other: object) -> Any:
        return self._unless(other, 1)

    def _unknown(self, _: object = None) -> Any:
        return UNKNOWN

    __radd__ = __sub__ = __add__
    __rmul__ = __truediv__ = __floordiv__ = __mul__
    __rsub__ = __rtruediv__ = __rfloordiv__ = __mod__ = __rmod__ = __neg__ = _unknown

    def __repr__(self) -> str:
        return "int"


PLAIN_INT = PlainInt()


class AnyRank(Symbolic):
    """A shape whose rank is not known. It can be passed along and compared by identity, but not looked into."""

    def _refuse(self, _: object = None) -> Any:
        raise Undecided

    __len__ = __iter__ = __getitem__ = _refuse


class Repeated(Symbolic):
    """A list or tuple whose type has no length, each member of which is like `member`."""

    def __init__(self, member: Any, count: Any = UNKNOWN) -> None:
        self.member = member
        self.count = count


def has_rank(shape: Dims) -> bool:
    """Whether the dims of `shape` can be looked at. Always true at run time."""
    return type(shape) is tuple or not isinstance(shape, Symbolic)


def is_literal(dim: object, value: int) -> bool:
    """Whether `dim` is known to be `value`. Unlike `==`, this is false for `Any`."""
    return (type(dim) is int or not isinstance(dim, Symbolic)) and dim == value


def provably_less(left: int, right: int) -> bool:
    """Whether `left < right` for certain. Rules reject on this, so undecided bounds pass.

    >>> from typedtensor.extend import provably_less
    >>> provably_less(2, 3)
    True
    """
    gap = right - left
    return not isinstance(gap, Symbolic) and gap > 0


def is_bare(dim: object) -> bool:
    """Whether a dim is a number with no name. A size that varies passes for one by its `__class__`."""
    return dim.__class__ is int


def better_known(left: Any, right: Any) -> Any:
    """Of two equal dims or dtypes, the one that is not `Any`, or the one that has a name."""
    if isinstance(left, Symbolic):
        return right if left.vagueness > getattr(right, "vagueness", 0) else left
    return right if is_bare(left) and isinstance(right, int) else left


def divide_exactly(dividend: Any, divisor: Any, complaint: str) -> int:
    """The exact quotient, or a `ShapeError` with `complaint` if there provably is none.

    >>> from typedtensor.extend import divide_exactly
    >>> divide_exactly(12, 4, "heads: 4 does not divide 12")
    3
    """
    if is_literal(divisor, 0):
        raise ShapeError(complaint)
    if isinstance(dividend, Symbolic) or isinstance(divisor, Symbolic):
        quotient: int = dividend / divisor
        return quotient
    if dividend % divisor:
        raise ShapeError(complaint)
    return cast(int, dividend // divisor)


def _spelled(dim: object) -> str:
    # To a user's own messages a named size is just its number, and only its repr has the name.
    return repr(at_present(dim)) if isinstance(dim, int) else str(dim)


def show(shape: object) -> str:
    """A shape as messages print it: `(5, 6)`, `(B)`, `()`.

    >>> from typedtensor.extend import show
    >>> show((5,))
    '(5)'
    """
    if isinstance(shape, tuple):
        return f"({', '.join(map(_spelled, shape))})"
    return str(at_present(shape))
