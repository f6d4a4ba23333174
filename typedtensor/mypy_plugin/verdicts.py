"""Whether two dims may meet."""

from enum import Enum, auto
from functools import reduce
from math import gcd
from typing import NamedTuple

from mypy.types import TypeVarType

from typedtensor.mypy_plugin.inferred import Kind, Origin, has_kind, is_inferred
from typedtensor.shapes.axes import are_named_apart
from typedtensor.shapes.dims import Unknown, is_literal
from typedtensor.shapes.facts import Facts, never_equal
from typedtensor.shapes.polynomials import (
    PLAIN_INT,
    Floor,
    Polynomial,
    Size,
    exact_quotient,
    hardened,
    is_whole,
    same,
    without_floors,
)


class Verdict(Enum):
    EQUAL = auto()
    TRUSTED = auto()  # Left to run time, as `Any` is.
    ASSUMED = auto()  # Two sizes that the program chose, and that nothing shows to be equal.
    DIFFERENT = auto()


class Knowledge(NamedTuple):
    asserted: Facts
    # Those, and what must hold for the ops so far to have run: if `D` has met `width`, it cannot meet `2*width`.
    implied: Facts


def verdict(left: Size, right: Size, known: Knowledge) -> Verdict:
    if isinstance(left, Unknown) or isinstance(right, Unknown) or left is right or same(left, right):
        return Verdict.EQUAL
    has_inferred = is_inferred(left) or is_inferred(right)
    if not has_inferred and are_named_apart(left, right):  # No assert makes two names one.
        return Verdict.DIFFERENT
    if left is PLAIN_INT or right is PLAIN_INT:
        return Verdict.EQUAL if has_inferred else Verdict.DIFFERENT
    if (known.implied if has_inferred else known.asserted).show_equal(left, right):
        return Verdict.EQUAL
    if not has_inferred:
        return Verdict.DIFFERENT
    sides = [(size, known.implied.applied(size)) for size in (left, right)]
    (_, a), (_, b) = sides
    if is_literal(a, 1) or is_literal(b, 1):  # It may be stretching.
        return Verdict.TRUSTED
    are_comparable = type(a) is type(b) is int or all(any(map(is_inferred, side)) for side in sides)
    if are_comparable and never_equal(a, b):
        return Verdict.DIFFERENT
    are_chosen = all(
        is_inferred(hardened(size)) and has_kind(value, Kind.NAMED) and not has_kind(value, Kind.OPEN)
        for size, value in sides
    )
    return Verdict.ASSUMED if are_chosen else Verdict.TRUSTED


def reduced(left: Size, right: Size) -> tuple[Size, Size]:
    """Two sizes without the factors that they share, as `B*T*width` and `B*T*depth` do."""
    left, right = hardened(left), hardened(right)
    if not (isinstance(left, Polynomial) and isinstance(right, Polynomial) and left.is_whole and right.is_whole):
        return left, right
    terms = [*left.terms.items(), *right.terms.items()]
    shared = reduce(lambda a, b: {atom: min(a[atom], b[atom]) for atom in a if atom in b}, (dict(m) for m, _ in terms))
    factor = Polynomial({tuple(sorted(shared.items())): 1}) if shared else 1
    factor *= gcd(*(number.numerator for _, number in terms))
    return exact_quotient(left, factor), exact_quotient(right, factor)


def is_blank(size: Size, may_stretch: bool) -> bool:
    """Whether a size is one name that takes the value of whatever it meets. An `Any` might be a 1 that stretches."""
    atom = size.lone_atom if isinstance(size, Polynomial) else None
    if atom and isinstance(atom.source, Origin):
        return atom.source.kind is Kind.OPEN and not may_stretch
    return atom is not None and isinstance(atom.source, TypeVarType)


def settling_assert(left: Size, right: Size) -> str:
    """The assert that would show two sizes to be equal."""
    left, right = reduced(left, right)
    floors = [atom.source for size in (left, right) if isinstance(size, Polynomial) for atom in sorted(size.atoms())]
    floors = [source for source in floors if isinstance(source, Floor)]
    if floors and same(without_floors(left), without_floors(right)):
        for floor in floors:
            if Facts([(floor.dividend % floor.divisor, 0)]).show_equal(left, right):
                return f"assert {_operand(floor.dividend)} % {_operand(floor.divisor)} == 0"
    return f"assert {_source(left)} == {_source(right)}"


def _source(size: Size) -> str:
    return str(size) if is_whole(size) else str(size).replace("/", "//").replace("////", "//")


def _operand(size: Size) -> str:
    return _source(size) if isinstance(size, int) or size.lone_atom else f"({_source(size)})"
