"""The checks of intent: bugs that keep every size right. They have no twin at run time, so each has its own code."""

from contextlib import suppress
from typing import Any

from typedtensor.evaluator.intent import axes, reshapes
from typedtensor.evaluator.intent.alignment import CrossedPicks, LostAxes
from typedtensor.evaluator.intent.batches import BatchMixing
from typedtensor.evaluator.intent.lineage import Lineage, after, either, fresh
from typedtensor.evaluator.intent.steps import Step
from typedtensor.evaluator.intent.writes import LostWrites
from typedtensor.shapes.errors import Undecided

__all__ = ["Intent"]


class Intent:
    """Follows the ops of one function that is being checked, and of all that it calls."""

    def __init__(self) -> None:
        self._batches, self._lost_axes, self._writes = BatchMixing(), LostAxes(), LostWrites()
        self._units, self._picks = axes.UselessAxes(), CrossedPicks()
        self._sources: dict[Any, Lineage] = {}  # For the tensors that no op has made.

    def judge(self, call: Any) -> Lineage | None:
        """Look at an op that has passed its rule, and give the lineage of its result."""
        step = Step(call)
        inputs = [self._lineage(operand) for operand in step.operands]
        with suppress(Undecided):
            result = after(step, inputs)
            result.spread = self._batches.judge(step, inputs)
            result.memory = self._writes.judge(step, inputs)
            self._lost_axes.judge(step, inputs)
            self._units.judge(step, inputs)
            self._picks.judge(step, inputs, result)
            reshapes.judge(step, inputs)
            axes.judge_counters(step)
            return result
        return None

    def _lineage(self, operand: Any) -> Lineage:
        lineage: Lineage | None = operand.value.lineage
        if lineage is not None and len(lineage.strands) == operand.rank:
            return lineage
        if operand.value not in self._sources:
            self._sources[operand.value] = fresh(operand.rank)
        return self._sources[operand.value]

    def join(self, a: Lineage | None, b: Lineage | None) -> Lineage | None:
        return either(a or Lineage(), b or Lineage())

    def finish(self) -> None:
        """Report what nothing later has excused."""
        for check in (self._batches, self._lost_axes, self._writes, self._units):
            check.finish()
