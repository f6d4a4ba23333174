"""What a program's asserts and tests show about its sizes, and what follows from that."""

from collections.abc import Iterable
from typing import TypeAlias

from typedtensor.shapes.polynomials import (
    Atom,
    Floor,
    Polynomial,
    Size,
    exact_quotient,
    hardened,
    is_whole,
    named,
    rebuilt,
    same,
    substituted,
)

Equation: TypeAlias = tuple[Size, Size]


class Facts:
    """Equations between sizes. Each is solved for one of its names where it can be, so that using it is substitution.

    A remainder brings in a name for the quotient: `h % 2 == 0` makes `h` twice something, and then `h // 2` is exact.
    """

    def __init__(self, equations: Iterable[Equation] = ()) -> None:
        self._solutions: dict[Atom, Size] = {}
        self._zeros: list[Size] = []  # What is left of equations that could not be solved.
        for left, right in equations:
            self._add(self.applied(left) - self.applied(right))

    def applied(self, size: Size) -> Size:
        size = hardened(size)
        return rebuilt(size, self._solutions.get) if self._solutions else size

    def show_equal(self, left: Size, right: Size) -> bool:
        left, right = self.applied(left), self.applied(right)
        if same(left, right):
            return True
        gap = _numerator(left - right)
        return isinstance(gap, Polynomial) and any(is_whole(exact_quotient(gap, zero)) for zero in self._zeros)

    def _add(self, zero: Size) -> None:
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


def _linear(size: Size, atom: Atom) -> Equation | None:
    """The slope and the rest, if `size` is `slope * atom + rest`."""
    rest, at_one = (substituted(size, {atom: value}.get) for value in (0, 1))
    slope = at_one - rest
    return (slope, rest) if same(slope * atom.as_size() + rest, size) else None


def _solved(zero: Polynomial, atom: Atom) -> Size | None:
    line = None if isinstance(atom.source, Floor) else _linear(zero, atom)
    if line is None or not isinstance(line[0], int) or not line[0]:
        return None
    solution = exact_quotient(-line[1], line[0])
    is_circular = isinstance(solution, Polynomial) and atom in solution.leaves
    return solution if is_whole(solution) and not is_circular else None


def never_equal(left: Size, right: Size) -> bool:
    """Whether two sizes differ for all positive values of their names."""
    gap = _numerator(left - right)
    return _is_positive(gap) or _is_positive(-gap)


def _is_positive(size: Size) -> bool:
    if not isinstance(size, Polynomial):
        return isinstance(size, int) and size > 0
    # Each name is 1 + something that is not negative.
    shifted = substituted(size, lambda atom: atom.as_size() + 1)
    if isinstance(shifted, Polynomial) and () in shifted.terms and min(shifted.terms.values()) > 0:
        return True
    for atom in sorted(size.atoms()):
        if isinstance(atom.source, Floor) and isinstance(atom.source.divisor, int) and (line := _linear(size, atom)):
            (slope, rest), (dividend, divisor) = line, atom.source
            dropped = divisor - 1 if _is_positive(slope) else 0 if _is_positive(-slope) else None
            return dropped is not None and _is_positive(slope * (dividend - dropped) + rest * divisor)
    return False
