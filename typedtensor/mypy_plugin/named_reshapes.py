"""A reshape that splits a named axis into others, or merges some into one. Only the run knows that the sizes agree."""

from math import prod
from typing import Any

from typedtensor.mypy_plugin.axis_names import is_named_atom
from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.reporting import RESHAPE_ORDER
from typedtensor.mypy_plugin.reshapes import order_complaint, taken_as_exact
from typedtensor.shapes.dims import Dims, has_rank, show
from typedtensor.shapes.facts import Facts
from typedtensor.shapes.polynomials import Atom, Polynomial, Size, exact_quotient, refereed, substituted
from typedtensor.shapes.spec import Spec


def regrouped(call: CallSite, x: Spec, shape: Any, is_trial: bool) -> Spec | None:
    """The result of such a reshape, with a report if it scrambles axes. Any other reshape is left to its rule."""
    with refereed(None):
        source, target = taken_as_exact((x.shape, shape))
        ratio = _regrouping(source, target)
        complaint = None if ratio is None else _out_of_order(source, target, ratio, call.knowledge.asserted)
    if complaint and not is_trial:
        call.report(complaint, RESHAPE_ORDER)
    return None if ratio is None else Spec(target, x.dtype)


def _regrouping(source: Dims, target: Any) -> Polynomial | None:
    """The ratio of the two shapes' sizes, if it only asks that some names be the product of others."""
    if not (has_rank(source) and type(target) is tuple and all(isinstance(dim, int | Polynomial) for dim in source)):
        return None
    if not all(isinstance(dim, Polynomial) or (isinstance(dim, int) and dim > 0) for dim in target):
        return None
    ratio = exact_quotient(prod(source), prod(target))
    if not isinstance(ratio, Polynomial) or len(ratio.terms) != 1:
        return None
    ((monomial, coefficient),) = ratio.terms.items()
    is_two_sided = len({power > 0 for _, power in monomial}) == 2
    is_renaming = len(monomial) == 2 and coefficient == 1
    return ratio if is_two_sided and not is_renaming and any(is_named_atom(atom) for atom, _ in monomial) else None


def _out_of_order(source: Dims, target: Dims, ratio: Polynomial, facts: Facts) -> str | None:
    """`order_complaint`, once the axis that is split or made has been spelt as its parts."""
    (monomial,) = ratio.terms
    for sign in (1, -1):
        side = [(atom, power) for atom, power in monomial if power * sign > 0]
        if len(side) == 1 and side[0][1] == sign:
            whole = side[0][0]
            size = whole.as_size()
            parts = exact_quotient(size, ratio) if sign > 0 else size * ratio

            def value(atom: Atom, whole: Atom = whole, parts: Size = parts) -> Size | None:
                return parts if atom == whole else None

            before, after = (tuple(substituted(dim, value) for dim in shape) for shape in (source, target))
            complaint = order_complaint(before, after, facts)
            return complaint and complaint.replace(
                f"{show(before)} to {show(after)}", f"{show(source)} to {show(target)}"
            )
    return None
