"""`lost-axis`: a reduction that is broadcast against its own input with its axes shifted."""

from collections.abc import Sequence

from typedtensor.evaluator.intent.lineage import Fold, Lineage
from typedtensor.evaluator.intent.steps import Operand, Step, spelled_axes
from typedtensor.shapes.dims import is_literal, show
from typedtensor.shapes.polynomials import Polynomial, same
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


class LostAxes:
    """It is meant where the same values scale the other side too, as in `edges * scale * scale[:, None]`."""

    def __init__(self) -> None:
        self._suspects: dict[Fold, list[tuple[Step, str]]] = {}

    def judge(self, step: Step, inputs: Sequence[Lineage]) -> None:
        if Trait.ELEMENTWISE not in step.traits or not [each for each in inputs if each.fold or each.turned]:
            return
        for operand, reduced in zip(step.operands, inputs, strict=True):
            others = [each for each in inputs if each is not reduced]
            if reduced.turned and any(reduced.turned in each.folds for each in others):
                self._suspects.pop(reduced.turned, None)
            for whole in others:
                if reduced.fold and (found := _shifted(reduced.fold, operand, whole)):
                    self._suspects.setdefault(reduced.fold, []).append((step, _message(step, reduced.fold, *found)))

    def finish(self) -> None:
        for step, message in (each for found in self._suspects.values() for each in found):
            step.report("lost-axis", message)


class CrossedPicks:
    """`q[:, action]` takes every action from every row. If a vector of rows then meets it, one from each was meant."""

    def __init__(self) -> None:
        self._picks: dict[int, tuple[Lineage, Step]] = {}  # By identity, since unlike lineages may be equal.

    def judge(self, step: Step, inputs: Sequence[Lineage], result: Lineage) -> None:
        if (
            step.op == "getitem"
            and step.has_ranks
            and step.operands[0].rank == 2
            and type(key := step.arguments.get("key")) is tuple
            and len(key) == 2
            and step.shape
            and len(step.shape) == 2
        ):
            source, is_crossed = step.operands[0].shape, isinstance(key[0], slice) and isinstance(key[1], Spec)
            if is_crossed and isinstance(source[0], Polynomial) and same(*step.shape) and not same(*source[:2]):
                self._picks[id(result)] = result, step
        elif self._picks and Trait.ELEMENTWISE in step.traits and any(each.rank == 1 for each in step.operands):
            for _, pick in filter(None, (self._picks.pop(id(each), None) for each in inputs)):
                pick.report(
                    "lost-axis",
                    f"getitem: this takes every index from every row, which gives {show(pick.shape)}, and {step.op} "
                    "lines a vector up with its columns; for one from each row, use select",
                )


def _shifted(fold: Fold, operand: Operand, whole: Lineage) -> tuple[int, int] | None:
    """The axis of `whole` that a kept axis runs along, and the other one that it is lined up with."""
    marks = [set(strand.marks) for strand in whole.strands]
    lead = len(marks) - len(fold.kept)
    # If `whole` has met this reduction before, this is the second side of a symmetric scaling.
    if lead <= 0 or fold in whole.folds or not any(fold.folded & each for each in marks):
        return None
    for position, (kept, dim) in enumerate(zip(fold.kept, operand.shape, strict=True), lead):
        own = [axis for axis, each in enumerate(marks) if (kept & each) - marks[position]]
        if own and not is_literal(dim, 1):
            return own[0], position
    return None


def _message(step: Step, fold: Fold, own: int, met: int) -> str:
    source = fold.step.operands[0].shape
    call = f"{fold.step.op}({spelled_axes(source, *fold.step.axes())}"
    return (
        f"{step.op}: {call}) of {show(source)} drops an axis, so its values for axis {own} line up with axis {met}; "
        f"did you mean {call}, keepdims=True)?"
    )
