"""What is known of how a value came about, and how each kind of op passes that on."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import Any, NamedTuple

from typedtensor.evaluator.intent.steps import Step
from typedtensor.evaluator.values.objects import key_of
from typedtensor.shapes.axes import with_positions
from typedtensor.shapes.dims import Dims, has_rank, is_literal
from typedtensor.shapes.errors import Undecided
from typedtensor.shapes.polynomials import Atom, Polynomial, batch_atoms, same
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

_PRIMES = [n for n in range(1009, 1300) if all(n % divisor for divisor in range(2, 37))]
# A value remembers only so many of those before it, so that a long function is not quadratic.
MOST_REMEMBERED = 48


class Strand(NamedTuple):
    """One axis of a value. Two axes that share a mark run along the same thing."""

    marks: tuple[object, ...] = ()
    factors: Dims = ()  # The dims that it was merged from, the slowest first.
    is_unit: bool = False  # Whether a layer or a reduction made it a 1, so that it is one for any data.


@dataclass(eq=False)
class Fold:
    """A reduction. `kept` has, for each axis of its result, the marks that it had before."""

    step: Step
    folded: frozenset[object]
    kept: tuple[frozenset[object], ...]


@dataclass(eq=False)
class Lineage:
    """The evaluator keeps unequal lineages apart, so they are equal unless they differ in what may draw a report."""

    strands: tuple[Strand, ...] = ()
    fold: Fold | None = None  # The reduction without `keepdims` whose axes these still are.
    turned: Fold | None = None  # The reduction that this is, with a new axis.
    folds: tuple[Fold, ...] = ()  # All the reductions behind it.
    over_batch: dict[Atom, Step] = field(default_factory=dict)  # Each batch dim that was reduced away, and by what.
    is_flattened: bool = False  # By `flatten()`, which is how to regroup elements on purpose.
    spread: frozenset[Any] = frozenset()  # The ops that broadcast a statistic of the batch into it, and only linearly.
    memory: Any = None  # The copy that it is, or is a view of.

    @cached_property
    def _key(self) -> Hashable:
        axes = tuple((at, key_of(s.factors), s.is_unit) for at, s in enumerate(self.strands) if s.factors or s.is_unit)
        key = axes, self.fold and self.fold.step.call.node, frozenset(self.over_batch), self.is_flattened, self.spread
        return key if any(key) else None

    def __eq__(self, other: object) -> bool:
        return self._key == (other._key if isinstance(other, Lineage) else other)

    def __hash__(self) -> int:
        return hash(self._key)


def fresh(rank: int) -> Lineage:
    return Lineage(tuple([Strand((object(),)) for _ in range(rank)]))


def _continued(strands: Sequence[Strand]) -> Strand:
    """The axis that some others go on as."""
    if len(strands) == 1:
        return Strand((*strands[0].marks[-MOST_REMEMBERED:], object()), *strands[0][1:])
    if not strands:
        return Strand((object(),))
    marks = tuple(dict.fromkeys([mark for strand in strands for mark in strand.marks]))
    orders = {key_of(strand.factors): strand.factors for strand in strands if strand.factors}
    factors = next(iter(orders.values())) if len(orders) == 1 else ()
    return Strand((*marks[-MOST_REMEMBERED:], object()), factors, all(s.is_unit for s in strands))


def either(a: Lineage, b: Lineage) -> Lineage:
    """The lineage of a value that is one of two."""
    pairs = zip(a.strands, b.strands, strict=True) if len(a.strands) == len(b.strands) else ()
    strands = [
        _continued(pair) if all(s.factors for s in pair) else _continued(pair)._replace(factors=()) for pair in pairs
    ]
    fold = a.fold if b.fold and strands else None
    return Lineage(tuple(strands), fold, None, _folds([a, b]), b.over_batch | a.over_batch, spread=a.spread | b.spread)


def _folds(inputs: Sequence[Lineage]) -> tuple[Fold, ...]:
    if len(inputs) == 1:
        return inputs[0].folds
    return tuple(dict.fromkeys([fold for each in inputs for fold in each.folds]))[-MOST_REMEMBERED:]


def after(step: Step, inputs: Sequence[Lineage]) -> Lineage:
    """The lineage of an op's result, from those of its operands. A number's is as a scalar's."""
    shape = () if step.call.result is None else step.shape
    if shape is None:
        return Lineage()
    result = Lineage(folds=_folds(inputs))
    if [each for each in inputs if each.over_batch]:
        present = batch_atoms(*shape)
        result.over_batch = {atom: by for each in inputs for atom, by in each.over_batch.items() if atom not in present}
    inherited = _inherited(step, shape, inputs) if step.has_ranks and inputs else {}
    result.strands = tuple([_continued(inherited.get(axis, ())) for axis in range(len(shape))])
    if not (step.has_ranks and inputs):
        return result
    if Trait.REDUCES in step.traits:
        _reduce(step, inputs[0], result)
    elif Trait.CONTRACTS in step.traits:
        gone = batch_atoms(*(dim for each in step.operands if batch_axis(each.shape) is not None for dim in each.shape))
        result.over_batch |= dict.fromkeys(gone - batch_atoms(*shape), step)
    elif Trait.ELEMENTWISE in step.traits or Trait.KEEPS_AXES in step.traits:
        result.fold = next((each.fold for each in inputs if each.fold and len(each.strands) == len(shape)), None)
    elif Trait.VIEWS in step.traits:
        result.turned = inputs[0].fold
        result.is_flattened = Trait.DIVIDES_EXACTLY in step.traits and len(step.arguments) == 1
    return result


def _reduce(step: Step, source: Lineage, result: Lineage) -> None:
    shape, axes = step.operands[0].shape, step.axes()
    marks = [frozenset(strand.marks) for strand in source.strands]
    own = [each.difference(*marks[:axis], *marks[axis + 1 :]) for axis, each in enumerate(marks)]
    kept = tuple(own[axis] for axis in range(len(shape)) if axis not in axes)
    fold = Fold(step, frozenset().union(*(own[axis] for axis in axes)), kept)
    result.fold = fold if 0 < len(result.strands) < len(shape) else None
    result.folds = (*result.folds[-MOST_REMEMBERED:], fold)
    if batch_axis(shape) is not None:
        result.over_batch |= dict.fromkeys(batch_atoms(*(shape[axis] for axis in axes)), step)


def batch_axis(shape: Dims) -> int | None:
    """The axis of the examples. With two, as in contrastive logits, the tensor is about pairs and is meant to mix."""
    found = [at for at, dim in enumerate(shape) if type(dim) is not int and batch_atoms(dim)] if has_rank(shape) else []
    return found[0] if len(found) == 1 else None


def _inherited(step: Step, shape: Dims, inputs: Sequence[Lineage]) -> dict[int, list[Strand]]:
    """For axes of the result, the strands that they continue."""
    source, strands = step.operands[0].shape, inputs[0].strands
    found: dict[int, list[Strand]] = {}
    if Trait.ELEMENTWISE in step.traits or Trait.KEEPS_AXES in step.traits:
        for operand, lineage in zip(
            step.operands, inputs if Trait.ELEMENTWISE in step.traits else inputs[:1], strict=False
        ):
            for axis, strand in enumerate(lineage.strands, len(shape) - operand.rank):
                if axis >= 0 and is_literal(operand.shape[axis - len(shape)], 1) == is_literal(shape[axis], 1):
                    found.setdefault(axis, []).append(strand)
    elif Trait.KEEPS_ALL_BUT_LAST in step.traits or Trait.KEEPS_FIRST in step.traits:
        is_first = Trait.KEEPS_FIRST in step.traits
        kept = strands[: 1 if is_first else -1] if is_first or len(source) == len(shape) else ()
        found = {axis: [strand] for axis, strand in enumerate(kept)}
        if is_literal(getattr(step.arguments.get("layer"), "Out", None), 1):
            found[1 if is_first else len(shape) - 1] = [Strand(is_unit=True)]
    elif Trait.REDUCES in step.traits:
        axes = step.axes()
        after = [Strand(is_unit=True) if axis in axes else strand for axis, strand in enumerate(strands)]
        kept = tuple(each for axis, each in enumerate(after) if len(shape) == len(source) or axis not in axes)
        found = {axis: [strand] for axis, strand in enumerate(kept)}
    elif Trait.TILES in step.traits or Trait.INTERLEAVES in step.traits:
        (along,), copies = step.axes(), step.argument("n" if Trait.TILES in step.traits else "count")
        own = strands[along].factors or (source[along],)
        found = {axis: [strand] for axis, strand in enumerate(strands)}
        found[along] = [_merged((copies, *own) if Trait.TILES in step.traits else (*own, copies))]
    elif Trait.CONCATENATES in step.traits:
        found = _concatenated(step)
    elif Trait.REARRANGES in step.traits:
        found = _rearranged(step, strands)
    elif Trait.RESHAPES in step.traits or Trait.MOVES_AXES in step.traits:
        for axis, group in (_neighbours(source, shape) if Trait.RESHAPES in step.traits else _probed(step)).items():
            found[axis] = [strands[group[0]] if len(group) == 1 else _merged(expanded(source, strands, group))]
    return found


def _merged(factors: Dims) -> Strand:
    counted = tuple(factor for factor in factors if not is_literal(factor, 1))
    return Strand((), counted if 1 < len(counted) <= MOST_REMEMBERED and all(map(is_size, counted)) else ())


def expanded(shape: Dims, strands: Sequence[Strand], axes: Sequence[int]) -> Dims:
    """Some dims, each as the factors that it was merged from."""
    return tuple(factor for axis in axes for factor in strands[axis].factors or [shape[axis]])


def _concatenated(step: Step) -> dict[int, list[Strand]]:
    if type(step.argument("tensors")) not in (tuple, list):
        return {}
    (axis,), parts = step.axes(), step.operands
    length = parts[0].shape[axis]
    return {axis: [_merged((len(parts), length))]} if all(same(part.shape[axis], length) for part in parts) else {}


def _rearranged(step: Step, strands: Sequence[Strand]) -> dict[int, list[Strand]]:
    """The axes that an einops pattern moves whole, and those that it merges from whole or new ones."""
    before, after = step.groups()
    alone = {group[0]: axis for axis, group in enumerate(before) if len(group) == 1}
    whole = {name: strands[axis] for name, axis in alone.items()}
    sizes = step.arguments | {name: step.operands[0].shape[axis] for name, axis in alone.items()}
    found = {}
    for axis, group in enumerate(after):
        if len(group) == 1 and group[0] in whole:
            found[axis] = [whole[group[0]]]
        elif len(group) > 1 and all(name in sizes for name in group):
            parts = (whole.get(name, Strand()).factors or (sizes[name],) for name in group)
            found[axis] = [_merged(tuple(factor for part in parts for factor in part))]
    return found


def _probed(step: Step) -> dict[int, list[int]]:
    """Which axes of its input each axis of the result is made of. The op's own rule says, given primes for sizes."""
    source = step.operands[0].value
    primes = tuple([1 if is_literal(dim, 1) else prime for dim, prime in zip(source.shape, _PRIMES, strict=False)])
    try:
        moved = step.rerun(Spec(primes, source.dtype), lambda value: with_positions(step.op, [source], value))
    except (ValueError, IndexError, Undecided):  # An index past a prime, or a dim of unknown size that is squeezed.
        return {}
    groups = {
        axis: [at for at, prime in enumerate(primes) if prime > 1 and dim % prime == 0]
        for axis, dim in enumerate(moved.shape)
        if isinstance(dim, int) and dim > 1
    }
    found = {axis: group for axis, group in groups.items() if prod([primes[at] for at in group]) == moved.shape[axis]}
    # A lone 1 that is still there has only been moved.
    ones = [[at for at, dim in enumerate(dims) if is_literal(dim, 1)] for dims in (primes, moved.shape)]
    is_moved = len(ones[0]) == len(ones[1]) == 1 and len(found) == len(primes) - 1 == len(moved.shape) - 1
    return found | {ones[1][0]: ones[0]} if is_moved else found


def _neighbours(source: Dims, target: Dims) -> dict[int, list[int]]:
    """The axes of a reshape's result that are whole axes of its input, or neighbours merged."""
    if not all(map(is_size, (*source, *target))):
        return {}
    starts = {key_of(size): axis for axis, size in enumerate(accumulate(source, mul, initial=1))}
    ends = [starts.get(key_of(size)) for size in accumulate(target, mul, initial=1)]
    return {
        axis: [at for at in range(first, last) if not is_literal(source[at], 1)]
        for axis, (first, last) in enumerate(pairwise(ends))
        if first is not None and last is not None
    }


def is_size(dim: Any) -> bool:
    return type(dim) is Polynomial or isinstance(dim, int)
