"""Ops whose shapes a pattern spells out: `einsum`, and einops' functions."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, cast

from typedtensor.shapes import checks, patterns
from typedtensor.shapes.dims import (
    UNKNOWN,
    Dims,
    Repeated,
    better_known,
    divide_exactly,
    has_rank,
    show,
)
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.patterns import ELLIPSIS, Contraction, Group
from typedtensor.shapes.registry import RULES, rule
from typedtensor.shapes.rules.elementwise import broadcast
from typedtensor.shapes.rules.layout import merged, stack
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

REDUCTIONS = ("min", "max", "sum", "mean", "prod", "any", "all")


def _parted(op: str, subject: str, term: Sequence[Group], shape: Dims) -> tuple[Dims, Dims]:
    """The dims that the term's own axes stand for, and those that its `...` does."""
    count = len(term) - (ELLIPSIS in term)
    if ELLIPSIS not in term and not has_rank(shape):
        return (UNKNOWN,) * count, ()
    spare = len(shape) - count
    if spare < 0 or (spare and ELLIPSIS not in term):
        rank = f"{count} or more" if ELLIPSIS in term else count
        raise ShapeError(f"{op}: {subject} must have rank {rank}, got shape {show(shape)}")
    at = term.index(ELLIPSIS) if ELLIPSIS in term else 0
    return (*shape[:at], *shape[at + spare :]), shape[at : at + spare]


class Indices(NamedTuple):
    """An einsum's pattern, with the size of each index and the dims that `...` stands for."""

    contraction: Contraction
    sizes: dict[str, int]
    stack: Dims


def indices(op: str, pattern: str, shapes: Sequence[Dims]) -> Indices:
    all_vectors = all(not has_rank(shape) or len(shape) < 2 for shape in shapes)
    contraction = patterns.contraction(op, pattern, all_vectors and ELLIPSIS not in str(pattern))
    if len(contraction.operands) != len(shapes):
        raise ShapeError(f"{op}: {pattern!r} names {len(contraction.operands)} operands, got {len(shapes)}")
    sizes: dict[str, int] = {}
    stacks = []
    for number, (term, shape) in enumerate(zip(contraction.operands, shapes, strict=True), 1):
        dims, spare = _parted(op, f"operand {number} of {pattern!r}", term, shape)
        stacks.append(spare)
        for name, dim in zip([name for name in term if name != ELLIPSIS], dims, strict=True):
            known = sizes.get(name, dim)
            if known != dim:
                listed = " and ".join(map(show, shapes))
                raise ShapeError(f"{op}: in {pattern!r} on {listed}, the index {name} is both {known} and {dim}")
            sizes[name] = better_known(known, dim)
    found = Indices(contraction, sizes, broadcast(op, *stacks))
    if (count := len(sizes) + len(found.stack)) > patterns.MOST_INDICES:
        raise ShapeError(f"{op}: {count} indices are past the limit of {patterns.MOST_INDICES}")
    return found


@rule("einsum", traits=Trait.CONTRACTS | Trait.TOTALS)
def einsum(op: str, pattern: str, *operands: Spec) -> Spec:
    checks.require_tensors(op, *operands)
    contraction, sizes, spare = indices(op, pattern, [operand.shape for operand in operands])
    dtype = checks.common_dtype(op, *(operand.dtype for operand in operands))
    checks.require_arithmetic(op, dtype)
    shape = tuple(dim for name in contraction.result for dim in (spare if name == ELLIPSIS else (sizes[name],)))
    return Spec(checks.within_limits(op, shape), dtype)


# einops runs checks of its own, and raises its own error. The rules below are for mypy alone. They must answer for
# any call on our tensors, because einops declares that a result has the very type of its argument.


def _ours(op: str, tensor: Any) -> Spec:
    """The tensor that einops works on: it stacks a list. Another library's array is no business of ours."""
    members = [tensor.member] if isinstance(tensor, Repeated) else tensor if isinstance(tensor, list) else [tensor]
    if not members or not all(isinstance(member, Spec) for member in members):
        raise Undecided
    try:
        return tensor if isinstance(tensor, Spec) else stack(op, tensor)
    except Undecided:
        return Spec(UNKNOWN, members[0].dtype)


def _require_names(op: str, pattern: str, before: list[str], after: list[str], given: dict[str, int]) -> None:
    dropped = [name for name in before if name not in after or name.isdecimal()]
    added = [name for name in after if name not in before or name.isdecimal()]
    fault = f"{op}: in {pattern!r},"
    if dropped and op != "reduce":
        raise ShapeError(f"{fault} {dropped[0]} is only on the left, and only reduce drops an axis")
    if added and (op != "repeat" or ELLIPSIS in added):
        raise ShapeError(f"{fault} {added[0]} is only on the right, and only repeat adds an axis, by name or number")
    if unused := [name for name in given if name not in (*before, *after)]:
        raise ShapeError(f"{fault} there is no {unused[0]} to give a size to")
    if unsized := [name for name in added if name not in given and not name.isdecimal()]:
        raise ShapeError(f"{fault} the new axis {unsized[0]} needs a size")


def _rearranged(op: str, shape: Dims, pattern: str, given: dict[str, int]) -> Dims:
    before, after = patterns.rearrangement(op, pattern)
    left, right = patterns.names_in(before), patterns.names_in(after)
    _require_names(op, pattern, left, right, given)
    sizes = {name: int(name) for name in (*left, *right) if name.isdecimal()}
    sizes |= {name: checks.size(op, name, size) for name, size in given.items()}
    dims, spare = _parted(op, f"the tensor of {pattern!r}", before, shape)
    for group, dim in zip([group for group in before if group != ELLIPSIS], dims, strict=True):
        free = [name for name in group if name not in sizes]
        fault = f"{op}: in {pattern!r} on {show(shape)}, ({' '.join(group)}) is {dim}"
        known = prod(sizes[name] for name in group if name in sizes)
        if len(free) > 1:
            raise ShapeError(f"{fault}, and all but one of {', '.join(free)} need a size")
        if free:
            complaint = f"{fault}, which {known} does not divide"
            sizes[free[0]] = dim if len(group) == 1 else divide_exactly(dim, known, complaint)
        elif known != dim:
            raise ShapeError(f"{fault}, not {known}")

    def dims_of(group: Group) -> Dims:
        if isinstance(group, str):
            return spare if group == ELLIPSIS else (sizes[group],)
        return (merged(tuple(dim for name in group for dim in dims_of(name))),)

    return tuple(dim for group in after for dim in dims_of(group))


@rule("einops.rearrange", "einops.repeat", traits=Trait.REARRANGES)
def rearrange(op: str, tensor: Any, pattern: str, **axes_lengths: int) -> Spec:
    x = _ours(op, tensor)
    try:
        return Spec(_rearranged(op, x.shape, pattern, axes_lengths), x.dtype)
    except Undecided:
        return Spec(cast(Dims, UNKNOWN), x.dtype)


@rule("einops.reduce", traits=Trait.REARRANGES | Trait.CONTRACTS)
def reduce(op: str, tensor: Any, pattern: str, reduction: str, **axes_lengths: int) -> Spec:
    result = rearrange(op, tensor, pattern, **axes_lengths)
    if isinstance(reduction, str) and reduction not in REDUCTIONS:
        raise ShapeError(f"{op}: the reduction must be a function or one of {', '.join(REDUCTIONS)}, got {reduction!r}")
    if isinstance(reduction, str):
        return Spec(result.shape, RULES[f"Tensor.{reduction}"](Spec((), result.dtype)).dtype)
    return result


@rule("einops.einsum", traits=Trait.CONTRACTS | Trait.TOTALS)
def einsum_with_pattern_last(op: str, *arguments: Any) -> Spec:
    *operands, pattern = arguments
    if not operands or isinstance(pattern, Spec):  # mypy is trying the overload for another count of operands.
        raise Undecided
    first, *_ = (_ours(op, operand) for operand in operands)
    try:
        return einsum(op, pattern, *operands)
    except Undecided:
        return Spec(cast(Dims, UNKNOWN), first.dtype)
