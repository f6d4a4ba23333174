"""What is particular to a reshape or a split of symbolic sizes: `//` is exact in it, and names may be regrouped."""

from collections.abc import Collection
from math import prod
from typing import Any

from typedtensor.evaluator.values.objects import Tensor
from typedtensor.shapes.dims import is_literal
from typedtensor.shapes.facts import Equation
from typedtensor.shapes.polynomials import Atom, Floor, Polynomial, exact_quotient, same, without_floors


def taken_as_exact(value: Any, keep: Collection[Atom] = ()) -> Any:
    """An argument with each `a // b` in it, other than those to keep, turned into an exact quotient."""
    if isinstance(value, Tensor):
        return value.like(taken_as_exact(value.shape, keep), value.dtype)
    if type(value) in (tuple, list):
        return tuple(taken_as_exact(member, keep) for member in value)
    return without_floors(value, keep)


def floors_in(value: Any) -> set[Atom]:
    if isinstance(value, Tensor):
        return floors_in(value.shape)
    if type(value) in (tuple, list):
        return {atom for member in value for atom in floors_in(member)}
    has_floors = type(value) is Polynomial and value.has_floors
    return {atom for atom in value.atoms() if isinstance(atom.source, Floor)} if has_floors else set()


def true_floors(x: Any) -> set[Atom]:
    """Those of a tensor that may have dropped something, as pooling does. `D // H` beside `H` is a head split."""
    return {atom for atom in floors_in(x) if not any(same(atom.source.divisor, dim) for dim in x.shape)}


def shown_by(x: Any, shape: Any) -> Equation | None:
    """What only the run knows of a reshape, and holds once it has run: that the two shapes have one size."""
    if not (isinstance(x, Tensor) and type(x.shape) is tuple and type(shape) in (tuple, list)):
        return None
    dims = (*x.shape, *shape)
    if not all(isinstance(dim, int | Polynomial) and not is_literal(dim, -1) for dim in dims):
        return None
    before, after = prod(x.shape), prod(shape)
    if not isinstance(before, Polynomial) or same(before, after):
        return None
    ratio = exact_quotient(without_floors(before), without_floors(after))
    return (before, after) if is_literal(ratio, 1) or _regroups_names(ratio) else None


def _regroups_names(ratio: Any) -> bool:
    """Whether it only asks that some named axes be the product of others."""
    if not isinstance(ratio, Polynomial) or len(ratio.terms) != 1:
        return False
    ((monomial, coefficient),) = ratio.terms.items()
    is_two_sided = len({power > 0 for _, power in monomial}) == 2
    is_renaming = len(monomial) == 2 and coefficient == 1
    return is_two_sided and not is_renaming and any(atom.axis_name is not None for atom, _ in monomial)
