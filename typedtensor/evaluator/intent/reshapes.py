"""`reshape-order`: a reshape should only merge or split neighbouring dims, and split them as they were merged."""

from collections.abc import Sequence
from itertools import accumulate, product, takewhile
from math import prod
from operator import mul

from typedtensor.evaluator.intent.lineage import Lineage, expanded, is_size
from typedtensor.evaluator.intent.steps import Step
from typedtensor.shapes.dims import Dims, is_literal, show
from typedtensor.shapes.polynomials import Polynomial, Size, exact_quotient, is_whole, same
from typedtensor.shapes.rules.layout import unshared
from typedtensor.shapes.traits import Trait


def judge(step: Step, inputs: Sequence[Lineage]) -> None:
    if step.shape is None or not (inputs and step.has_ranks):
        return
    complaint = None
    if Trait.REARRANGES in step.traits:
        complaint = _pattern_out_of_order(step, inputs[0])
    elif Trait.RESHAPES in step.traits and _scrambles(step, source := step.operands[0].shape, step.shape):
        complaint = (
            f"{step.op}: {show(source)} to {show(step.shape)} does not just merge or split neighbouring "
            "dimensions; did you mean permute? If not, write flatten().reshape(...)"
        )
    elif Trait.RESHAPES in step.traits and not inputs[0].is_flattened:
        complaint = _split_out_of_order(step, step.shape, inputs[0])
    if complaint:
        step.report("reshape-order", complaint)


def _scrambles(step: Step, source: Dims, target: Dims) -> bool:
    # Sizes that nobody declared may divide each other for all that is known, and a caller's may happen not to.
    is_inferred = step.call.depth > 0 or any(getattr(dim, "vagueness", 0) for dim in (*source, *target))
    source, target = tuple(map(step.call.facts.applied, source)), tuple(map(step.call.facts.applied, target))
    dims = (*source, *target)
    if not all(is_size(dim) and not is_literal(dim, 0) for dim in dims):
        return False
    quotients = [dim for dim in dims if not is_whole(dim)]
    kept = len(list(takewhile(bool, map(same, source, target))))  # Leading dims that stay divide all that follows.
    keeps_order = all(
        _is_count(exact_quotient(a, b), quotients) or _is_count(exact_quotient(b, a), quotients)
        for a, b in product(accumulate(source[kept:], mul), accumulate(target[kept:], mul))
    )
    return not keeps_order and (not is_inferred or _has_moved_dim(source, target))


def _has_moved_dim(source: Dims, target: Dims) -> bool:
    """Whether a dim is in both shapes, with a true multiple before it in one of what is in the other."""

    def before(shape: Dims, dim: Size) -> list[Size]:
        return [prod(shape[:at]) for at, other in enumerate(shape) if same(other, dim)]

    def is_multiple(a: Size, b: Size) -> bool:
        return not same(a, b) and (is_whole(exact_quotient(a, b)) or is_whole(exact_quotient(b, a)))

    are_numbers = not any(isinstance(dim, Polynomial) for dim in (*source, *target))
    dims = [dim for dim in source[1:] if isinstance(dim, Polynomial) or (are_numbers and dim > 1)]
    places = [list(product(before(source, dim), before(target, dim))) for dim in dims]
    return any(pairs and all(is_multiple(*pair) for pair in pairs) for pairs in places)


def _is_count(size: Size, quotients: list[Size]) -> bool:
    """Whether `size` is a whole number, given that each of `quotients` is."""
    if is_whole(size):
        return True
    return isinstance(size, Polynomial) and any(
        _is_count(exact_quotient(size, known), quotients[position + 1 :]) for position, known in enumerate(quotients)
    )


def _split_out_of_order(step: Step, target: Dims, lineage: Lineage) -> str | None:
    source, strands = step.operands[0].shape, lineage.strands
    before = expanded(source, strands, range(len(source)))
    if len(before) == len(source) or not _scrambles(step, before, target):
        return None
    _, pieces = unshared(source, target)
    for axis, strand in enumerate(strands):
        if any(same(factor, piece) for factor in strand.factors for piece in pieces):
            return (
                f"{step.op}: axis {axis} of {show(source)} was merged from {show(strand.factors)}, "
                f"and {show(target)} splits it in another order; "
                f"did you mean reshape({show(before)}), and then permute?"
            )
    return None


def _pattern_out_of_order(step: Step, lineage: Lineage) -> str | None:
    """An einops pattern tells by the sizes that it is given."""
    for group, strand in zip(step.groups()[0], lineage.strands, strict=False):
        for name, factor in zip(group, strand.factors, strict=True) if len(group) == len(strand.factors) else ():
            size = step.arguments.get(name)
            if not same(size, factor) and any(same(size, other) for other in strand.factors):
                return (
                    f"{step.op}: ({' '.join(group)}) splits an axis that was merged from {show(strand.factors)} "
                    f"in another order, since {name} is {size}; did you mean ({' '.join(reversed(group))})?"
                )
    return None
