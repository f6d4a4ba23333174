"""What a program's asserts and tests show about its sizes, and what follows from that."""

from collections.abc import Callable, Iterable
from math import gcd
from typing import Any, TypeAlias

from typedtensor.shapes.dims import UNKNOWN, Unknown, is_literal
from typedtensor.shapes.polynomials import (
    Atom,
    Floor,
    Polynomial,
    Size,
    collected,
    exact_quotient,
    is_whole,
    named,
    same,
    substituted,
)

Equation: TypeAlias = tuple[Size, Size]


class Facts:
    """Equations between sizes. Each is solved for one of its names where it can be, so that using it is substitution.

    A remainder brings in a name for the quotient: `h % 2 == 0` makes `h` twice something, and then `h // 2` is exact.
    """

    def __init__(self, equations: Iterable[Equation] = ()) -> None:
        self.equations = tuple(equations)  # In the order in which they were given.
        self._solutions: dict[Atom, Size] = {}
        self._zeros: list[Size] = []  # What is left of equations that could not be solved.
        self._answers: dict[object, Any] = {}  # What has been worked out, by the keys of the sizes.
        for left, right in self.equations:
            self._add(self.applied(left) - self.applied(right))

    def given(self, left: Size, right: Size) -> "Facts":
        """These and one more."""
        key = "given", _key(left), _key(right)
        if key not in self._answers:
            more = self._answers[key] = Facts()
            more.equations = (*self.equations, (left, right))
            more._solutions, more._zeros = self._solutions, list(self._zeros)
            more._add(self.applied(left) - self.applied(right))
        found: Facts = self._answers[key]
        return found

    def applied(self, size: Size) -> Size:
        if not isinstance(size, Polynomial) or size.leaves.isdisjoint(self._solutions):
            return size
        if size.key not in self._answers:
            self._answers[size.key] = rebuilt(size, self._solutions.get)
        return self._answers[size.key]

    def show_equal(self, left: Size, right: Size) -> bool:
        key = "equal", _key(left), _key(right)
        if key not in self._answers:
            self._answers[key] = self._show_equal(left, right)
        return bool(self._answers[key])

    def _show_equal(self, left: Size, right: Size) -> bool:
        left, right = self.applied(left), self.applied(right)
        if same(left, right):
            return True
        gap = _numerator(left - right) if self._zeros else None
        return isinstance(gap, Polynomial) and any(is_whole(exact_quotient(gap, zero)) for zero in self._zeros)

    def _add(self, zero: Size) -> None:
        self._answers = {}
        if not isinstance(zero := _numerator(zero), Polynomial):
            return
        for equation in (zero, substituted(zero, _quotient)):
            for atom in sorted(equation.atoms() if isinstance(equation, Polynomial) else (), key=_reluctance):
                solution = {atom: _solved(equation, atom)}
                if solution[atom] is not None and same(rebuilt(zero, solution.get), 0):
                    self._solutions = {
                        known: rebuilt(size, solution.get) for known, size in self._solutions.items()
                    } | solution
                    self._zeros = [rebuilt(size, solution.get) for size in self._zeros]
                    return
        self._zeros.append(zero)


def rebuilt(size: Size, value_of: Callable[[Atom], Size | None]) -> Size:
    """As `substituted`, inside floors too. It is `size` itself if there is nothing to put in."""
    if not isinstance(size, Polynomial):
        return size
    values = {atom: found for atom in size.leaves if (found := value_of(atom)) is not None}

    def value(atom: Atom) -> Size | None:
        if not isinstance(atom.source, Floor):
            return values.get(atom)
        dividend, divisor = (rebuilt(part, values.get) for part in atom.source)
        return UNKNOWN if is_literal(divisor, 0) else dividend // divisor

    if vague := [each for each in values.values() if isinstance(each, Unknown)]:
        return max(vague, key=lambda each: each.vagueness)
    return substituted(size, value) if values else size


def _key(size: Size) -> object:
    return size.key if isinstance(size, Polynomial) else int(size) if isinstance(size, int) else repr(size)


def _numerator(size: Size) -> Size:
    return size.as_ratio()[0] if isinstance(size, Polynomial) and not is_whole(size) else size


class _Quotient:
    vagueness = 1


def _quotient(atom: Atom) -> Size | None:
    return named(f"({atom.label})", atom.identity, _Quotient) if isinstance(atom.source, Floor) else None


def _reluctance(atom: Atom) -> tuple[int, Atom]:
    """The names that the program chose are the last to be replaced, so that what is left is in its terms."""
    vagueness = getattr(atom.source, "vagueness", 0)
    return vagueness + 1 if vagueness < 2 else 0, atom


def _linear(size: Polynomial, atom: Atom) -> Equation | None:
    """The slope and the rest, if `size` is `slope * atom + rest`."""
    powers = {monomial: dict(monomial).get(atom, 0) for monomial in size.terms}
    if not set(powers.values()) <= {0, 1}:
        return None
    without = {monomial: tuple(each for each in monomial if each[0] != atom) for monomial in powers}
    slope, rest = (collected((without[m], size.terms[m]) for m in powers if powers[m] == power) for power in (1, 0))
    return slope, rest


def _solved(zero: Polynomial, atom: Atom) -> Size | None:
    line = None if isinstance(atom.source, Floor) else _linear(zero, atom)
    if line is None or not isinstance(line[0], int) or not line[0]:
        return None
    solution = exact_quotient(-line[1], line[0])
    is_circular = isinstance(solution, Polynomial) and atom in solution.leaves
    return solution if is_whole(solution) and not is_circular else None


def never_equal(left: Size, right: Size, least: int | None = None) -> bool:
    """Whether two sizes differ for all values of their names: from `least` up, or else from each name's own least."""
    gap = _numerator(left - right)
    if isinstance(gap, Polynomial) and gap.terms.get((), 0) % gcd(*(int(n) for m, n in gap.terms.items() if m)):
        return True
    return is_positive(gap, least) or is_positive(-gap, least)


def is_positive(size: Size, least: int | None = None) -> bool:
    if not isinstance(size, Polynomial):
        return isinstance(size, int) and size > 0
    if max(size.terms.values()) < 0:
        return False
    # Each name is its least value and something that is not negative.
    shifted = substituted(size, lambda atom: atom.as_size() + (least or getattr(atom.source, "least", 1)))
    if isinstance(shifted, Polynomial) and () in shifted.terms and min(shifted.terms.values()) > 0:
        return True
    for atom in sorted(size.atoms()):
        if isinstance(atom.source, Floor) and isinstance(atom.source.divisor, int) and (line := _linear(size, atom)):
            (slope, rest), (dividend, divisor) = line, atom.source
            dropped = divisor - 1 if is_positive(slope, least) else 0 if is_positive(-slope, least) else None
            return dropped is not None and is_positive(slope * (dividend - dropped) + rest * divisor, least)
    return False
