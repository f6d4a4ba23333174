"""Symbolic dims: polynomials in named sizes, kept in a normal form so that equal dims look the same.

Coefficients may be fractions and exponents negative, which is how an exact division is held. A division that floors
is a new named size. Every operation gives a plain `int` once the names cancel, and `UNKNOWN` where it gives up.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import reduce, wraps
from math import gcd, lcm
from operator import add, mul
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from typedtensor.shapes.dims import UNKNOWN, PlainInt, Symbolic, is_literal
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.referee import REFEREE, refereed
from typedtensor.shapes.spelling import bracketed, shorter, sum_of
from typedtensor.shapes.terms import MAX_TERMS, Coefficient, Monomial, Terms, products, quotient

# An int, a Polynomial, or one of the sizes that absorb arithmetic.
Size: TypeAlias = Any

MAX_DEGREE = 32
MAX_STEPS = 32  # The most operations that a size remembers, to be printed by.
# The most names and numbers that a dim may be spelt with. Floors nest, so a spelling can double at each line.
MAX_WEIGHT = 256


class _Cached:
    """`functools.cached_property` without its lock, which costs more than most of these take to work out."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __get__(self, holder: Any, owner: type) -> Any:
        if holder is None:
            return self
        value = holder.__dict__[self.compute.__name__] = self.compute(holder)
        return value


if TYPE_CHECKING:
    from functools import cached_property
else:
    cached_property = _Cached


class Atom(tuple[str, str]):
    """A named size, which is its label and its identity.

    `source` is what it stands for: a `Floor`, or the checker's record of where it comes from.
    """

    label: str
    identity: str
    source: Any
    axis_name: Any  # The name that it answers to.
    is_batch: bool

    def __new__(cls, label: str, identity: str, source: Any, axis_name: Any = None, is_batch: bool = False) -> "Atom":
        atom = super().__new__(cls, (label, identity))
        atom.label, atom.identity, atom.source = label, identity, source
        atom.axis_name, atom.is_batch = axis_name, is_batch
        return atom

    @cached_property
    def weight(self) -> int:
        return weight_of(self.source)

    @cached_property
    def _size(self) -> "Polynomial":
        return Polynomial({((self, 1),): 1})

    def as_size(self) -> "Polynomial":
        return self._size


class Floor(NamedTuple):
    dividend: Size
    divisor: Size


def _operator(method: Callable[[Size, Size], Size], spelling: str = "") -> Callable[[Size, object], Size]:
    """Leave it to the other operand, unless that is a number or a polynomial. Each result is worked out once.

    `spelling` is the operator's sign, after an "r" if it is reflected.
    """

    @wraps(method)
    def guarded(self: Size, other: object) -> Size:
        if type(other) is Polynomial:
            key: object = method, id(other)
        elif type(other) is int or isinstance(other, int):
            key = method, type(other), int(other)
        else:
            return NotImplemented
        if key not in self.results:
            result = method(self, other)
            if spelling and isinstance(result, Polynomial) and len(result.terms) > 1 and result is not self:
                result.steps = 1 + self.steps + getattr(other, "steps", 0)
                if result.steps <= MAX_STEPS and self.is_whole and is_whole(other):
                    result.made_of = (other, spelling[1:], self) if spelling[0] == "r" else (self, spelling, other)
            self.results[key] = result, other  # Kept, so that its id stays its own.
        return self.results[key][0]

    return guarded


class Polynomial(Symbolic):
    """A dim with at least one name in it."""

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0]))) if len(terms) > 1 else terms
        self.results: dict[object, tuple[Size, Size]] = {}

    @cached_property
    def is_whole(self) -> bool:
        powers = (power for monomial in self.terms for _, power in monomial)
        return all(power > 0 for power in powers) and all(number.denominator == 1 for number in self.terms.values())

    __add__ = _operator(lambda a, b: _sum(a, b, 1), "+")
    __radd__ = _operator(lambda a, b: _sum(a, b, 1), "r+")
    __sub__ = _operator(lambda a, b: _sum(a, b, -1), "-")
    __rsub__ = _operator(lambda a, b: _sum(b, a, -1), "r-")
    __mul__ = _operator(lambda a, b: _product(a, b), "*")
    __rmul__ = _operator(lambda a, b: _product(a, b), "r*")
    __truediv__ = _operator(lambda a, b: _divide(a, b))
    __rtruediv__ = _operator(lambda a, b: _divide(b, a))
    __floordiv__ = _operator(lambda a, b: _floor(a, b))
    __rfloordiv__ = _operator(lambda a, b: _floor(b, a))
    __mod__ = _operator(lambda a, b: a - b * (a // b))
    __rmod__ = _operator(lambda a, b: b - a * (b // a))

    def __neg__(self) -> Size:
        return self * -1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | Polynomial | PlainInt):
            return NotImplemented
        if (is_same := same(self, other)) or (may_meet := REFEREE.get()) is None:
            return is_same
        with refereed(None):
            return may_meet(self, other)

    def __hash__(self) -> int:
        return 0

    @cached_property
    def key(self) -> object:
        """Equal for polynomials that are the same, and answer to the same name."""
        return frozenset(self.terms.items()), self.given_name

    @cached_property
    def weight(self) -> int:
        return sum(1 + sum(abs(power) * atom.weight for atom, power in monomial) for monomial in self.terms)

    given_name: Any = None  # The name of the axis that this is the size of, where its own atoms do not say.

    @cached_property
    def axis_name(self) -> Any:
        """The one name of which it is a part, a multiple or an extension. A product of axes has none."""
        names = _names_in(self)
        if self.given_name is not None or len(names) != 1:
            return self.given_name
        is_counted = False
        for monomial, coefficient in self.terms.items():
            if own := [(atom, power) for atom, power in monomial if _names_in(atom.as_size())]:
                is_factor = len(own) == 1 and own[0][1] == 1 and own[0][0].axis_name is not None
                if not is_factor or sum(power > 0 for _, power in monomial) > 1:
                    return None
                is_counted = is_counted or coefficient > 0
        return names.pop() if is_counted else None

    @cached_property
    def may_be_named(self) -> Any:  # type: ignore[override]
        """A declared dim is just what it says."""
        if self.vagueness:
            return True
        if self.axis_name is not None or len(_names_in(self)) > 1:
            return False
        return self.lone_atom is None or isinstance(self.lone_atom.source, Floor)

    @cached_property
    def seems_negative(self) -> bool:  # type: ignore[override]
        degrees = {monomial: sum(power for _, power in monomial) for monomial in self.terms}
        return all(self.terms[each] < 0 for each, degree in degrees.items() if degree == max(degrees.values()))

    def under(self, name: Any) -> "Polynomial":
        dim = Polynomial(self.terms)
        dim.given_name, dim.made_of = name, self.made_of
        return dim

    def atoms(self) -> frozenset[Atom]:
        return self._atoms

    @cached_property
    def _atoms(self) -> frozenset[Atom]:
        return frozenset([atom for monomial in self.terms for atom, _ in monomial])

    @cached_property
    def has_floors(self) -> bool:
        return any(isinstance(atom.source, Floor) for atom in self._atoms)

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        """Its atoms, with those inside each floor in place of the floor."""
        if not self.has_floors:
            return self._atoms
        inside = (part for atom in self.atoms() if isinstance(atom.source, Floor) for part in atom.source)
        own = frozenset(atom for atom in self.atoms() if not isinstance(atom.source, Floor))
        return own.union(*(part.leaves for part in inside if isinstance(part, Polynomial)))

    @cached_property
    def lone_atom(self) -> Atom | None:
        """The atom, if it is one and no more."""
        (monomial, number), *others = self.terms.items()
        return monomial[0][0] if not others and number == 1 and len(monomial) == 1 and monomial[0][1] == 1 else None

    @cached_property
    def vagueness(self) -> int:  # type: ignore[override]
        return max(getattr(atom.source, "vagueness", 0) for atom in self.leaves)

    def as_ratio(self) -> tuple[Size, Size]:
        """A numerator and a denominator, neither with a division in it."""
        return self._ratio

    @cached_property
    def _ratio(self) -> tuple[Size, Size]:
        powers: Counter[Atom] = Counter()
        for monomial in self.terms:
            powers |= Counter({atom: -power for atom, power in monomial})
        scale = lcm(*(coefficient.denominator for coefficient in self.terms.values()))
        denominator = collected([(tuple(sorted(powers.items())), scale)])
        return self * denominator, denominator

    @cached_property
    def signed_factors(self) -> list[tuple[bool, list[int | Atom]]]:
        """The terms of a whole polynomial, the positive ones first: whether each is negative, and its factors."""
        found = []
        for monomial, coefficient in self.terms.items():
            number = [abs(coefficient.numerator)] if abs(coefficient) != 1 or not monomial else []
            atoms: list[int | Atom] = [atom for atom, power in monomial for _ in range(power)]
            found.append((coefficient < 0, [*number, *atoms]))
        return sorted(found, key=lambda term: term[0])

    def __repr__(self) -> str:
        return str(self._spelling)

    made_of: tuple[Size, str, Size] | None = None  # The operation that gave it.
    steps = 0

    @cached_property
    def _spelling(self) -> str:
        normal = sum_of(self.signed_factors) if self.is_whole else "/".join(map(bracketed, self.as_ratio()))
        return normal if self.made_of is None else shorter(normal, *self.made_of)


def named(label: str, identity: str, source: object, axis_name: Any = None, is_batch: bool = False) -> Polynomial:
    return Atom(label, identity, source, axis_name, is_batch).as_size()


def _names_in(size: Size) -> set[Any]:
    leaves = size.leaves if isinstance(size, Polynomial) else ()
    return {atom.axis_name for atom in leaves if atom.axis_name is not None}


def batch_atoms(*dims: Size) -> set[Atom]:
    """The batch dims that some sizes grow with."""
    found: set[Atom] = set()
    for monomial in (monomial for dim in dims if isinstance(dim, Polynomial) for monomial in dim.terms):
        for atom in (atom for atom, power in monomial if power > 0):
            if isinstance(atom.source, Floor):
                found |= batch_atoms(atom.source.dividend)
            elif atom.is_batch:
                found.add(atom)
    return found


def same(left: Size, right: Size) -> bool:
    """Whether two sizes are equal whatever their names stand for."""
    if type(left) is not Polynomial or type(right) is not Polynomial:
        return isinstance(left, int) and isinstance(right, int) and left == right
    if left is right or left.terms == right.terms:
        return True
    # Where one side divides exactly, the other side's floor has nothing to drop.
    return not (left.is_whole and right.is_whole) and _same(without_floors(left), without_floors(right))


def weight_of(value: object) -> int:
    """About how many names and numbers it takes to spell a size, or a tuple that holds sizes."""
    if isinstance(value, Polynomial):
        return value.weight
    return sum(map(weight_of, value)) if isinstance(value, tuple) else 1


def is_whole(size: Size) -> bool:
    """Whether `size` is a whole number whatever its names stand for."""
    return size.is_whole if isinstance(size, Polynomial) else isinstance(size, int)


def exact_quotient(dividend: Size, divisor: Size) -> Size:
    """The exact quotient, or `UNKNOWN` if it is not a size."""
    try:
        return dividend / divisor if type(dividend) is type(divisor) is Polynomial else _divide(dividend, divisor)
    except ShapeError:
        return UNKNOWN


def substituted(size: Size, value_of: Callable[[Atom], Size | None]) -> Size:
    """`size` with a value in place of each atom that `value_of` has one for."""
    if not isinstance(size, Polynomial):
        return size
    if not size.is_whole:
        return exact_quotient(*(substituted(part, value_of) for part in size.as_ratio()))

    def value(factor: int | Atom) -> Size:
        if isinstance(factor, int):
            return factor
        found = value_of(factor)
        return factor.as_size() if found is None else found

    products = (reduce(mul, map(value, factors)) for _, factors in size.signed_factors)
    return reduce(
        add, (-each if negative else each for each, (negative, _) in zip(products, size.signed_factors, strict=True))
    )


def without_floors(size: Size, keep: Collection[Atom] = ()) -> Size:
    """`size` with each `a // b`, other than those to keep, taken to be exact."""

    def exact(atom: Atom) -> Size | None:
        if not isinstance(atom.source, Floor) or atom in keep:
            return None
        return exact_quotient(*(without_floors(part, keep) for part in atom.source))

    if not (isinstance(size, Polynomial) and size.has_floors):
        return size
    key = without_floors, frozenset(keep)
    if key not in size.results:
        size.results[key] = substituted(size, exact), None
    return size.results[key][0]


def _same(a: Size, b: Size) -> bool:
    return isinstance(a, Polynomial) and isinstance(b, Polynomial) and a.terms == b.terms


def _sum(a: Size, b: Size, sign: int) -> Size:
    return collected([*_terms(a).items(), *((monomial, sign * number) for monomial, number in _terms(b).items())])


def _product(a: Polynomial, b: Size) -> Size:
    if isinstance(b, int) and b and a.is_whole:
        return a if b == 1 else Polynomial({monomial: number * int(b) for monomial, number in a.terms.items()})
    return collected(products(_terms(a), _terms(b)))


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Polynomial) else {(): int(size)}


def collected(terms: Iterable[tuple[Monomial, Coefficient]]) -> Size:
    total: Terms = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    if any(total):
        weight = len(total)
        for monomial in total:
            for atom, power in monomial:
                weight += abs(power) * atom.weight if abs(power) <= MAX_DEGREE else MAX_WEIGHT
        return Polynomial(total) if len(total) <= MAX_TERMS and weight <= MAX_WEIGHT else UNKNOWN
    number = total.get((), 0)
    if number.denominator != 1:
        raise ShapeError(f"{number} is not a whole number")
    return number.numerator


def _divide(dividend: Size, divisor: Size) -> Size:
    if not (isinstance(dividend, int | Polynomial) and isinstance(divisor, int | Polynomial)) or is_literal(divisor, 0):
        return UNKNOWN
    found = quotient({m: c for m, c in _terms(dividend).items() if c}, _terms(divisor))
    return UNKNOWN if found is None else collected(found.items())


def _floor(dividend: Size, divisor: Size) -> Size:
    if not isinstance(divisor, Polynomial):
        return _floor_by_number(dividend, divisor) if divisor > 0 else UNKNOWN
    exact = exact_quotient(dividend, divisor)
    if is_whole(exact):
        return exact
    # Take out the terms that divide, so that `(H - P) // P + 1` and `H // P` come out the same.
    terms = (collected([term]) for term in _terms(dividend).items()) if is_whole(dividend) else ()
    whole = sum(part for term in terms if is_whole(part := exact_quotient(term, divisor)))
    return whole + floor_atom(dividend - whole * divisor, divisor)


def _floor_by_number(dividend: Polynomial, divisor: int) -> Size:
    """Take out what divides, so that `(H - 2) // 2 + 1` and `H // 2` come out the same."""
    if divisor == 1:
        return dividend
    if any(coefficient.denominator != 1 for coefficient in dividend.terms.values()):
        return floor_atom(dividend, divisor)
    whole = collected((m, c // divisor) for m, c in dividend.terms.items())
    rest = dividend - whole * divisor
    if not isinstance(rest, Polynomial):
        return whole
    shared = gcd(divisor, *(c.numerator for m, c in rest.terms.items() if m))
    if shared > 1:
        return whole + collected((m, c // shared) for m, c in rest.terms.items()) // (divisor // shared)
    for monomial, coefficient in rest.terms.items():
        if coefficient == 1 and len(monomial) == 1 and monomial[0][1] == 1:
            inner = monomial[0][0].source
            if isinstance(inner, Floor) and isinstance(inner.divisor, int):  # (x // a + y) // b is (x + a*y) // (a*b).
                others = rest - Polynomial({monomial: coefficient})
                return whole + (inner.dividend + inner.divisor * others) // (inner.divisor * divisor)
    return whole + floor_atom(rest, divisor)


def floor_atom(dividend: Size, divisor: Size) -> Size:
    if weight_of((dividend, divisor)) > MAX_WEIGHT:
        return UNKNOWN
    identity = [atom.identity for part in (dividend, divisor) for monomial in _terms(part) for atom, _ in monomial]
    # Equal floors must be one atom, however their parts were computed.
    label = "//".join(
        bracketed(Polynomial(part.terms) if isinstance(part, Polynomial) else part) for part in (dividend, divisor)
    )
    name = None if _names_in(divisor) else getattr(dividend, "axis_name", None)
    return named(label, f"[{' '.join(identity)}]", Floor(dividend, divisor), name)
