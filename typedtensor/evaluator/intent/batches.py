"""`batch-mixing`: ops by which one example of a batch would depend on the others."""

import ast
from collections.abc import Sequence

from typedtensor.evaluator.intent.lineage import Lineage, batch_axis
from typedtensor.evaluator.intent.steps import Step, spelled_axes
from typedtensor.shapes.dims import Dims, has_rank, is_literal, show
from typedtensor.shapes.polynomials import batch_atoms
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

CODE = "batch-mixing"


class BatchMixing:
    """A statistic of the batch may reach terms that are only scaled, added to and summed up, as a loss's are."""

    def __init__(self) -> None:
        self._spread: dict[ast.AST, tuple[Step, str]] = {}
        self._totalled: set[ast.AST] = set()
        self._used: set[ast.AST] = set()

    def judge(self, step: Step, inputs: Sequence[Lineage]) -> frozenset[ast.AST]:
        """Gives the ops whose spread statistics are in the result, and have yet to be summed up."""
        if complaint := _along_the_batch(step):
            step.report(CODE, complaint)
        passed: set[ast.AST] = set()
        for position, lineage in enumerate(inputs):
            if not lineage.spread:
                continue
            is_total = Trait.TOTALS in step.traits and step.shape is not None
            if is_total and not batch_atoms(*step.shape or ()):
                self._totalled |= lineage.spread
            elif (
                Trait.LINEAR in step.traits
                or (Trait.LINEAR_IN_FIRST in step.traits and _is_first(step, position))
                or (is_total and Trait.REDUCES in step.traits)
            ):
                passed |= lineage.spread
            else:
                self._used |= lineage.spread
        if complaint := _spread_back(step, inputs):
            self._spread.setdefault(step.call.node, (step, complaint))
            passed.add(step.call.node)
        return frozenset(passed)

    def finish(self) -> None:
        for node, (step, complaint) in self._spread.items():
            if node in self._used or node not in self._totalled:
                step.report(CODE, complaint)


def _is_first(step: Step, position: int) -> bool:
    return position == 0 and isinstance(next(iter(step.arguments.values()), None), Spec)


def _along_the_batch(step: Step) -> str | None:
    if Trait.MIXES_SEQUENCE in step.traits and step.operands:
        keys = step.arguments.get("k", step.arguments.get("key"))
        shape = keys.shape if isinstance(keys, Spec) else step.operands[0].shape
        if not has_rank(shape) or batch_axis(shape) != len(shape) - 2:
            return None
        return (
            f"{step.op}: the sequence axis of {show(shape)}, the one before the last, is the batch {shape[-2]}, "
            "so examples would see each other; did you mean (batch, ..., time, width)?"
        )
    if not (Trait.MIXES_ALONG_AXIS in step.traits and step.operands):
        return None
    shape = step.operands[0].shape
    if (axis := batch_axis(shape)) is None or axis not in step.axes():
        return None
    others = _others(shape, axis)
    advice = f"did you mean axis {spelled_axes(shape, others[-1])}?" if others else "it has no other axis to work along"
    return f"{step.op}: axis {axis} of {show(shape)} is the batch, so examples would depend on each other; {advice}"


def _spread_back(step: Step, inputs: Sequence[Lineage]) -> str | None:
    """The complaint about broadcasting, against a batch, a value that was reduced over that batch."""
    shape, reductions = step.shape, [each for lineage in inputs for each in lineage.over_batch.items()]
    broadcasts = Trait.ELEMENTWISE in step.traits or (Trait.STRETCHES in step.traits and len(inputs) == 1)
    if not (reductions and broadcasts) or shape is None or batch_axis(shape) is None:
        return None
    if (reduction := next((by for atom, by in reductions if atom in batch_atoms(*shape)), None)) is None:
        return None
    source = next(each.shape for each in reduction.operands if batch_axis(each.shape) is not None)
    axis = batch_axis(source) or 0
    advice = "did you mean a value for each example?"
    if Trait.REDUCES in reduction.traits and (others := _others(source, axis)):
        axes = [at for at in reduction.axes() if at != axis] or others[-1:]
        advice = f"did you mean {reduction.op}({spelled_axes(source, *axes)}, keepdims=True)?"
    return (
        f"{step.op}: {reduction.op} over the batch {source[axis]} is broadcast back against {show(shape)}, "
        f"so examples would depend on each other; {advice}"
    )


def _others(shape: Dims, axis: int) -> list[int]:
    return [at for at, dim in enumerate(shape) if at != axis and not is_literal(dim, 1)]
