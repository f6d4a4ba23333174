"""Multiplying and dividing the terms of polynomials."""

from fractions import Fraction
from typing import Any, TypeAlias

MAX_TERMS = 64

Coefficient: TypeAlias = int | Fraction
Monomial: TypeAlias = tuple[tuple[Any, int], ...]  # Atoms, in order, with their powers.
Terms: TypeAlias = dict[Monomial, Coefficient]


def _times(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    powers = dict(a)
    for atom, power in b:
        powers[atom] = powers.get(atom, 0) + power
    return tuple(sorted((atom, power) for atom, power in powers.items() if power))


def products(a: Terms, b: Terms) -> list[tuple[Monomial, Coefficient]]:
    return [(_times(m, n), c * d) for m, c in a.items() for n, d in b.items()]


def quotient(left: Terms, below: Terms) -> Terms | None:
    """Long division, which takes the leading term from `left` each time. `None` if it does not end."""
    atoms = sorted({atom for monomial in (*left, *below) for atom, _ in monomial})

    def degrees(monomial: Monomial) -> list[int]:
        return [dict(monomial).get(atom, 0) for atom in atoms]

    lead = max(below, key=degrees)
    inverse = tuple((atom, -power) for atom, power in lead)
    found: Terms = {}
    while left:
        if len(found) > MAX_TERMS:
            return None
        top = max(left, key=degrees)
        whole, rest = divmod(left[top], below[lead])
        step: Terms = {_times(top, inverse): Fraction(left[top], below[lead]) if rest else whole}
        found |= step
        for monomial, coefficient in products(step, below):
            left[monomial] = left.get(monomial, 0) - coefficient
            if not left[monomial]:
                del left[monomial]
    return found
