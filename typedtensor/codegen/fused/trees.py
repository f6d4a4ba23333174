"""Folds on a GPU, over any axes: a tree of launches, each of which leaves a few partial results for the next.

No memory is shared between items, so nothing is atomic and results repeat bit for bit.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.ir.loops import Kernel, Loops, unsigned_divide
from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.codegen.ir.sweep import coordinates, offset_of
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import StepList
from typedtensor.expr.nodes import Expr, variable
from typedtensor.expr.rewrite import substitute, walk
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import MOST_TERMS_IN_TURN, ElementType

_ENOUGH_ITEMS = 8192  # To keep a large card busy.
_FEWEST_TURNS, _MOST_TURNS_UNSPLIT = 32, 96  # Of a lane's loop. Each split costs a partial result, and any a launch.


class Fold(NamedTuple):
    root: Expr
    output: View  # Of the domain's rank, with 1 for each folded axis.
    combine: str


class _Layout(NamedTuple):
    """All of a fold that is compiled in."""

    kept_rank: int
    folded_rank: int
    lanes_fold: bool  # Whether an item's lanes share one result. Otherwise each has its own.
    inputs: tuple[tuple[ElementType, bool], ...]  # With whether it is passed by value.
    outputs: tuple[ElementType, ...]


def _terms(loops: Loops, layout: _Layout, roots: Sequence[Expr], kept: Expr, folded: Expr) -> list[Expr]:
    kept_at = coordinates(loops, kept, "kept", layout.kept_rank)
    folded_at = coordinates(loops, folded, "folded", layout.folded_rank)

    def load(at: int) -> Expr:
        dtype, by_value = layout.inputs[at]
        if by_value:
            return loops.number(f"x{at}", dtype)
        offset = offset_of(loops, kept_at, f"x{at}_kept") + offset_of(loops, folded_at, f"x{at}_folded")
        return loops.load(loops.array(f"x{at}", dtype), offset)

    return substitute(roots, {node: load(node.value) for node in walk(roots) if node.op == "variable"})


@lru_cache(maxsize=1024)
def _describe(target: Target, layout: _Layout, roots: tuple[Expr, ...], combines: tuple[str, ...]) -> Kernel:
    """An item folds one share of the terms, for one result or for a strip of them."""
    loops = Loops("fold", target)
    size = loops.size
    with loops.items() as item:
        split = loops.value(unsigned_divide(item, size("strips")))
        strip, start = item - split * size("strips"), split * size("share")
        stop = size("terms").minimum(start + size("share"))
        totals = [loops.accumulator(combine, root.dtype) for root, combine in zip(roots, combines, strict=True)]

        def add(kept: Expr, folded: Expr) -> None:
            for total, combine, term in zip(totals, combines, _terms(loops, layout, roots, kept, folded), strict=True):
                loops.accumulate(total, combine, term)

        def store(kept: Expr, values: Sequence[Expr]) -> None:
            place = coordinates(loops, kept, "kept", layout.kept_rank)
            for at, (dtype, value) in enumerate(zip(layout.outputs, values, strict=True), len(layout.inputs)):
                offset = split * size("results") + offset_of(loops, place, f"x{at}_kept")
                loops.store(loops.array(f"x{at}", dtype), offset, value)

        if layout.lanes_fold:
            with loops.lanes(start, stop) as lane:
                add(strip, lane)
            store(strip, list(map(loops.across, combines, totals)))
        else:
            with loops.vector(strip * target.lanes, size("results")) as lane:
                with loops.range(start, stop) as term:
                    add(lane, term)
                store(lane, totals)
    return loops.finish()


def _lanes_fold(target: Target, kept: Dims, inputs: Sequence[View], terms: int) -> bool:
    """Lanes go along whichever axes the largest input is dense in, unless those are too short to occupy them."""
    if min(terms, prod(kept)) < target.lanes // 2:
        return terms > prod(kept)
    strides = max((view.strides for view in inputs), key=lambda steps: sum(map(bool, steps)), default=())
    moving = [(abs(stride), axis) for axis, stride in enumerate(strides) if stride]
    return not moving or kept[min(moving)[1]] == 1


def _axes(name: str, sizes: Dims, strides: Sequence[Dims]) -> tuple[int, dict[str, int]]:
    """The rank of some axes once they are merged, and their sizes and strides as a kernel's arguments."""
    axes = merge_axes(sizes, strides) or [(1, (0,) * len(strides))]
    arguments = {f"{name}{axis}": size for axis, (size, _) in enumerate(axes)}
    for axis, (_, steps) in enumerate(axes):
        arguments |= {f"x{at}_{name}{axis}": step for at, step in enumerate(steps)}
    return len(axes), arguments


def launch_folds(steps: StepList, domain: Dims, inputs: Sequence[View], folds: Sequence[Fold]) -> None:
    """Fold formulas of `inputs` over the same axes of `domain`. The formulas have no row reductions."""
    target, kept = steps.target, folds[0].output.shape
    folded = tuple(size if left != size else 1 for size, left in zip(domain, kept, strict=True))
    results, terms = prod(kept), prod(folded)
    inputs = [view.broadcast(domain) for view in inputs]
    lanes_fold = _lanes_fold(target, kept, inputs, terms)
    strips, at_once = (results, target.lanes) if lanes_fold else (-(-results // target.lanes), 1)
    turns = -(-terms // at_once)
    if turns > _MOST_TURNS_UNSPLIT:
        turns = min(max(turns * strips // _ENOUGH_ITEMS, _FEWEST_TURNS), MOST_TERMS_IN_TURN)
    share = max(turns, 1) * at_once
    splits = max(-(-terms // share), 1)

    roots, outputs, combines = zip(*folds, strict=True)
    partials = [steps.temporary((splits, *kept), root.dtype) for root in roots] if splits > 1 else []
    views = [*inputs, *([x.laid(kept, x.strides[1:]) for x in partials] or outputs)]
    kept_rank, kept_arguments = _axes("kept", kept, [view.strides for view in views])
    folded_rank, folded_arguments = _axes("folded", folded, [view.strides for view in inputs])
    kinds = tuple((view.dtype, view.buffer.by_value) for view in inputs)
    layout = _Layout(kept_rank, folded_rank, lanes_fold, kinds, tuple(view.dtype for view in views[len(inputs) :]))
    arguments: dict[str, Any] = {f"x{at}": view for at, view in enumerate(views)} | kept_arguments | folded_arguments
    arguments |= {"strips": strips, "share": share, "terms": terms, "results": results}
    steps.launch(_describe(target, layout, roots, combines), strips * splits, 1, **arguments)
    for partial, (_, output, combine) in zip(partials, folds, strict=False):
        last = Fold(variable(0, partial.dtype), output.broadcast((1, *kept)), combine)
        launch_folds(steps, partial.shape, [partial], [last])
