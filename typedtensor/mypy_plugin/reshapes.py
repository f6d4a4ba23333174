"""What is particular to the static reading of a reshape: `//` is exact in it, and it must keep the order of dims."""

from collections.abc import Collection
from itertools import accumulate, product, takewhile
from math import prod
from operator import mul
from typing import Any

from typedtensor.mypy_plugin.inferred import is_inferred
from typedtensor.shapes.dims import Dims, has_rank, is_literal, show
from typedtensor.shapes.facts import Facts
from typedtensor.shapes.polynomials import (
    Atom,
    Floor,
    Polynomial,
    Size,
    exact_quotient,
    is_whole,
    same,
    without_floors,
)
from typedtensor.shapes.spec import Spec


def taken_as_exact(value: Any, keep: Collection[Atom] = ()) -> Any:
    """An argument with each `a // b` in it, other than those to keep, turned into an exact quotient."""
    if isinstance(value, Spec):
        return Spec(taken_as_exact(value.shape, keep), value.dtype)
    if isinstance(value, tuple | list):
        return tuple(taken_as_exact(member, keep) for member in value)
    return without_floors(value, keep)


def true_floors(shape: Dims) -> set[Atom]:
    """The floors in `shape` that may have dropped something, as pooling does. `D // H` beside `H` is a head split."""
    dims = shape if has_rank(shape) else ()
    atoms = {atom for dim in dims if isinstance(dim, Polynomial) for atom in dim.atoms()}
    known = [dim for dim in dims if isinstance(dim, int | Polynomial)]
    return {atom for atom in atoms if isinstance(atom.source, Floor) and atom.source.divisor not in known}


def order_complaint(source: Dims, target: Dims, facts: Facts) -> str | None:
    """Why the reshape does more than merge or split neighbouring dims, if it does."""
    if not (has_rank(source) and has_rank(target)):
        return None
    complaint = (
        f"reshape: {show(source)} to {show(target)} does not just merge or split neighbouring "
        "dimensions; did you mean permute? If not, write flatten().reshape(...)"
    )
    has_inferred = any(map(is_inferred, (*source, *target)))
    source, target = tuple(map(facts.applied, source)), tuple(map(facts.applied, target))
    dims = (*source, *target)
    if not all(isinstance(dim, int | Polynomial) and not is_literal(dim, 0) for dim in dims):
        return None
    # Inferred dims may divide each other for all that is known, so only one that has plainly moved counts.
    if has_inferred and not _has_moved_dim(source, target):
        return None
    quotients = [dim for dim in dims if not is_whole(dim)]
    kept = len(list(takewhile(bool, map(same, source, target))))  # Leading dims that stay divide all that follows.
    for a in accumulate(source[kept:], mul):
        for b in accumulate(target[kept:], mul):
            if not (_is_count(exact_quotient(a, b), quotients) or _is_count(exact_quotient(b, a), quotients)):
                return complaint
    return None


def _has_moved_dim(source: Dims, target: Dims) -> bool:
    """Whether a symbolic dim is in both shapes, with a true multiple before it in one of what is in the other."""

    def before(shape: Dims, dim: Size) -> list[Size]:
        return [prod(shape[:at]) for at, other in enumerate(shape) if same(other, dim)]

    def is_multiple(a: Size, b: Size) -> bool:
        return not same(a, b) and (is_whole(exact_quotient(a, b)) or is_whole(exact_quotient(b, a)))

    places = [
        list(product(before(source, dim), before(target, dim))) for dim in source[1:] if isinstance(dim, Polynomial)
    ]
    return any(pairs and all(is_multiple(*pair) for pair in pairs) for pairs in places)


def _is_count(size: Size, quotients: list[Size]) -> bool:
    """Whether `size` is a whole number, given that each of `quotients` is."""
    if is_whole(size):
        return True
    return isinstance(size, Polynomial) and any(
        _is_count(exact_quotient(size, known), quotients[position + 1 :]) for position, known in enumerate(quotients)
    )
