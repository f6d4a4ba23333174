"""What is known of how a value came about, and how each kind of op passes that on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import prod
from typing import Any

from typedtensor.mypy_plugin.intent.steps import Step, is_elementwise
from typedtensor.shapes.axes import with_positions
from typedtensor.shapes.dims import Dims, has_rank, is_literal
from typedtensor.shapes.polynomials import Atom, Polynomial, batch_atoms
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.spec import Spec

# Ops after which each axis is where it was, although they are not element-wise.
_IN_PLACE = (
    *("softmax", "log_softmax", "normalize", "cumsum", "cumprod", "tril", "triu", "trace", "as_shape", "rename"),
    *("Softmax", "LogSoftmax", "LayerNorm", "RMSNorm", "BatchNorm1d", "BatchNorm2d", "GroupNorm"),
)
_MOVES = ("transpose", "permute", "squeeze", "unsqueeze", "getitem", "flatten")
# How many leading axes an op leaves alone. A negative count is from the end.
_LEADING = {
    **dict.fromkeys(("Linear", "matmul", "MultiHeadAttention", "attention"), -1),
    **dict.fromkeys(("Conv1d", "Conv2d", "ConvTranspose2d", "MaxPool2d", "AvgPool2d", "Upsample", "Flatten"), 1),
}
_PRIMES = [n for n in range(1009, 1300) if all(n % divisor for divisor in range(2, 37))]
# A value remembers only so many of those before it, so that a long function is not quadratic.
MOST_MARKS = 64


@dataclass(frozen=True)
class Strand:
    """One axis of a value. Two axes that share a mark run along the same thing."""

    marks: tuple[object, ...] = ()
    factors: Dims = ()  # The dims that it was merged from, the slowest first.


@dataclass(frozen=True, eq=False)
class Fold:
    """A reduction. `kept` has, for each axis of its result, the position and the marks that it had before."""

    step: Step
    folded: frozenset[object]
    kept: tuple[tuple[int, frozenset[object]], ...]


@dataclass(frozen=True)
class Lineage:
    strands: tuple[Strand, ...] = ()
    fold: Fold | None = None  # The reduction without `keepdims` whose axes these still are.
    folds: frozenset[object] = frozenset()  # The places of all the reductions behind it.
    over_batch: dict[Atom, Step] = field(default_factory=dict)  # Each batch dim that was reduced away, and by what.


def fresh(identity: object, shape: Dims) -> Lineage:
    """The lineage of a value that came from nowhere that is followed."""
    return Lineage(tuple(Strand(((identity, axis),)) for axis in range(len(shape) if has_rank(shape) else 0)))


def joined(strands: Sequence[Strand]) -> Strand:
    marks = tuple(dict.fromkeys(mark for strand in strands for mark in strand.marks))
    orders = [strand.factors for strand in strands if strand.factors]
    is_agreed = orders and all(each == orders[0] for each in orders) and all(map(_is_size, orders[0]))
    return Strand(marks[-MOST_MARKS:], orders[0] if is_agreed else ())


def either(options: Sequence[Lineage], own: Lineage) -> Lineage:
    """The lineage of a variable that branches left with one of several. `own` marks it as the one value it is."""
    strands = []
    for mark, *found in zip(own.strands, *(each.strands for each in options), strict=True):
        merged = joined([*found, mark])
        strands.append(merged if all(each.factors for each in found) else Strand(merged.marks))
    return Lineage(
        tuple(strands),
        options[0].fold if all(each.fold for each in options) else None,
        frozenset().union(*(each.folds for each in options)),
        {atom: step for each in options for atom, step in each.over_batch.items()},
    )


def after(step: Step, inputs: Sequence[Lineage]) -> Lineage:
    """The lineage of an op's result, from those of its operands."""
    shape = () if step.op == "item" else step.shape
    if shape is None:
        return Lineage()
    present = batch_atoms(*shape)
    over_batch = {atom: by for each in inputs for atom, by in each.over_batch.items() if atom not in present}
    result = replace(
        fresh(step.place, shape), folds=frozenset().union(*(each.folds for each in inputs)), over_batch=over_batch
    )
    if not all(has_rank(operand.shape) for operand in step.operands):
        return result
    if step.is_reduction and inputs:
        result = _reduced(step, inputs[0], result)
    elif step.op in ("einsum", "reduce"):
        gone = batch_atoms(*(dim for each in step.operands if batch_axis(each.shape) is not None for dim in each.shape))
        result = replace(result, over_batch=over_batch | dict.fromkeys(gone - present, step))
    elif is_elementwise(step.name) or step.op in _IN_PLACE:
        result = replace(result, fold=next((x.fold for x in inputs if x.fold and len(x.strands) == len(shape)), None))
    inherited = _inherited(step, shape, inputs)
    return replace(
        result, strands=tuple(joined([*inherited.get(at, ()), own]) for at, own in enumerate(result.strands))
    )


def _reduced(step: Step, source: Lineage, result: Lineage) -> Lineage:
    shape, axes = step.operands[0].shape, step.axes()
    marks = [frozenset(strand.marks) for strand in source.strands]
    own = [each.difference(*marks[:axis], *marks[axis + 1 :]) for axis, each in enumerate(marks)]
    kept = tuple((axis, own[axis]) for axis in range(len(shape)) if axis not in axes)
    fold = Fold(step, frozenset().union(*(own[axis] for axis in axes)), kept)
    gone = batch_atoms(*(shape[axis] for axis in axes)) if batch_axis(shape) is not None else set()
    return replace(
        result,
        fold=None if step.argument("keepdims") else fold,
        folds=result.folds | {step.place},
        over_batch=result.over_batch | dict.fromkeys(gone, step),
    )


def batch_axis(shape: Dims) -> int | None:
    """The axis of the examples. With two, as in contrastive logits, the tensor is about pairs and is meant to mix."""
    found = [axis for axis, dim in enumerate(shape) if batch_atoms(dim)] if has_rank(shape) else []
    return found[0] if len(found) == 1 else None


def _inherited(step: Step, shape: Dims, inputs: Sequence[Lineage]) -> dict[int, list[Strand]]:
    """For axes of the result, the strands that they continue."""
    if step.op == "concat":
        return _concatenated(step)
    if not inputs:
        return {}
    source, strands = step.operands[0].shape, inputs[0].strands
    if is_elementwise(step.name) or step.op in _IN_PLACE:
        found: dict[int, list[Strand]] = {}
        for operand, lineage in zip(step.operands, inputs, strict=True):
            for axis, (dim, strand) in enumerate(zip(operand.shape, lineage.strands), len(shape) - len(operand.shape)):  # noqa: B905
                if not is_literal(dim, 1):
                    found.setdefault(axis, []).append(strand)
        return found
    if step.op in ("tile", "repeat_interleave"):
        (axis,), copies = step.axes(), step.argument("n" if step.op == "tile" else "count")
        own = strands[axis].factors or (source[axis],)
        repeated = Strand((), (copies, *own) if step.op == "tile" else (*own, copies))
        return {at: [repeated if at == axis else strand] for at, strand in enumerate(strands)}
    if step.name.startswith("einops.") and step.op != "einsum":
        return _rearranged(step, strands)
    if step.op in _LEADING:
        return {axis: [strand] for axis, strand in enumerate(strands[: _LEADING[step.op]])}
    if step.op == "reshape":
        groups = _neighbours(source, shape)
    else:
        groups = _probed(step) if step.op in _MOVES or step.is_reduction else {}
    return {
        axis: [strands[group[0]] if len(group) == 1 else Strand((), expanded(source, strands, group))]
        for axis, group in groups.items()
        if group
    }


def expanded(shape: Dims, strands: Sequence[Strand], axes: Sequence[int]) -> Dims:
    """Some dims, each as the factors that it was merged from."""
    return tuple(factor for axis in axes for factor in strands[axis].factors or [shape[axis]])


def _concatenated(step: Step) -> dict[int, list[Strand]]:
    parts, axis = step.argument("tensors"), step.argument("axis")
    if type(parts) not in (tuple, list) or len(parts) < 2:
        return {}
    axis = with_positions(step.op, parts, axis)
    first, *others = (part.shape[axis] for part in parts)
    is_even = _is_size(first) and all(_is_size(other) and other == first for other in others)
    return {axis % len(parts[0].shape): [Strand((), (len(parts), first))]} if is_even else {}


def _rearranged(step: Step, strands: Sequence[Strand]) -> dict[int, list[Strand]]:
    """The axes that an einops pattern moves whole, and those that it merges from whole or new ones."""
    before, after = step.groups()
    alone = {group[0]: axis for axis, group in enumerate(before) if len(group) == 1}
    whole = {name: strands[axis] for name, axis in alone.items()}
    sizes = {name: step.operands[0].shape[axis] for name, axis in alone.items()} | step.given.kwargs
    found = {}
    for axis, group in enumerate(after):
        if len(group) == 1 and group[0] in whole:
            found[axis] = [whole[group[0]]]
        elif len(group) > 1 and all(name in sizes for name in group):
            parts = (whole.get(name, Strand()).factors or (sizes[name],) for name in group)
            found[axis] = [Strand((), tuple(factor for part in parts for factor in part))]
    return found


def _probed(step: Step) -> dict[int, list[int]]:
    """Which axes of its input each axis of the result is made of. The op's own rule says, given primes for sizes."""
    source, *settings = step.given.args
    primes = tuple(1 if is_literal(dim, 1) else prime for dim, prime in zip(source.shape, _PRIMES, strict=False))
    positional, named = (with_positions(step.op, [source], each) for each in (settings, [*step.given.kwargs.values()]))
    try:
        moved = RULES[step.name](
            Spec(primes, source.dtype), *positional, **dict(zip(step.given.kwargs, named, strict=True))
        )
    except (ValueError, IndexError):  # An index past a prime, or a dim of unknown size that is squeezed.
        return {}
    groups = {
        axis: [at for at, prime in enumerate(primes) if prime > 1 and dim % prime == 0]
        for axis, dim in enumerate(moved.shape)
        if isinstance(dim, int)
    }
    return {axis: group for axis, group in groups.items() if prod(primes[at] for at in group) == moved.shape[axis]}


def _neighbours(source: Dims, target: Dims) -> dict[int, list[int]]:
    """The axes of a reshape's result that are whole axes of its input, or neighbours merged."""
    if not all(map(_is_size, (*source, *target))):
        return {}
    starts = [prod(source[:axis]) for axis in range(len(source) + 1)]
    groups = {}
    for axis, before in zip(count(), (prod(target[:axis]) for axis in range(len(target)))):
        if before in starts and before * target[axis] in starts:
            between = range(starts.index(before), starts.index(before * target[axis]))
            groups[axis] = [at for at in between if not is_literal(source[at], 1)]
    return groups


def _is_size(dim: Any) -> bool:
    return isinstance(dim, int | Polynomial)
