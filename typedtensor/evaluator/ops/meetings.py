"""Answering a rule's `==`, and keeping the requirements that the answers rest on."""

from collections.abc import Iterable
from itertools import combinations

from typedtensor.evaluator.state.knowledge import Verdict, settling_assert, verdict
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.symbols import Kind, lone_symbol
from typedtensor.shapes.dims import Dims, is_literal
from typedtensor.shapes.polynomials import Polynomial, Size, same


class Meetings:
    """The sizes that meet in one op. What they require holds from then on, if the op passes."""

    def __init__(self, ev: Machine, op: str, may_stretch: bool = False, has_chosen_numbers: bool = False) -> None:
        self.ev, self.op, self.may_stretch, self.has_chosen_numbers = ev, op, may_stretch, has_chosen_numbers
        self.knowledge = ev.knowledge
        self.shapes: list[Dims] = []  # The operands'.
        self.required: list[tuple[Size, Size, Verdict]] = []
        self.channels: Size = None  # Those that a layer takes, of which one is as likely as any other number.
        self.reason = ""  # For a refusal that rests on an earlier op.

    def __call__(self, left: Size, right: Size) -> bool:
        # Sizes that lie side by side in every operand are two axes of the same data, and not a layer's width.
        are_axes = len(self.shapes) > 1 and all(_has_both(shape, left, right) for shape in self.shapes)
        is_width = self.ev.may_take(left, right) or self.ev.may_take(right, left)
        is_lenient = (self.has_chosen_numbers or is_width or self.ev.depth > 0) and not are_axes
        # A method's annotations may hold for only some settings of its object, as with `batch_first`.
        is_rigid = not any(map(self.ev.is_setting, self.ev.forked))
        found = verdict(left, right, self.knowledge, self.may_stretch, is_lenient, is_rigid)
        if (
            found is not Verdict.EQUAL
            and not (is_literal(left, 1) or is_literal(right, 1))
            and self._is_count_beside(left, right)
        ):
            found = Verdict.DIFFERENT
        if found is Verdict.DIFFERENT and is_width and self._is_one_channel(left, right):
            found = Verdict.TAKEN
        if found is Verdict.TAKEN or found is Verdict.ASSUMED:
            self.required.append((left, right, found))
            self.knowledge = self.knowledge.requiring(left, right)
        elif found is Verdict.DIFFERENT and not self.reason:
            values = [(size, self.ev.knowledge.implied.applied(size)) for size in (left, right)]
            earlier = [f"{size} to be {value}" for size, value in values if not same(size, value)]
            self.reason = f"; earlier lines need {' and '.join(earlier)}" if earlier else ""
        return found is not Verdict.DIFFERENT

    def _is_one_channel(self, left: Size, right: Size) -> bool:
        size, other = (right, left) if is_literal(left, 1) else (left, right)
        symbol = lone_symbol(self.knowledge.implied.applied(size))
        is_one = is_literal(other, 1) and is_literal(self.channels, 1)
        return is_one and symbol is not None and symbol.kind is Kind.DECLARED

    def _is_count_beside(self, left: Size, right: Size) -> bool:
        """Whether the number of rows that a mask picks is asked to be their width, which only luck would make it."""
        symbols = [symbol for symbol in map(lone_symbol, (left, right)) if symbol and symbol.is_count]
        return len(symbols) == 1 and any(_has_both(shape, left, right) for shape in self.shapes)

    def keep_shared(self, others: Iterable["Meetings"]) -> None:
        """Drop the requirements that some other run of the rule did not make."""
        for other in others:
            self.required = [each for each in self.required if other.knowledge.implied.show_equal(*each[:2])]
        self.knowledge = self.ev.knowledge
        for left, right, _ in self.required:
            self.knowledge = self.knowledge.requiring(left, right)

    def commit(self) -> None:
        ev = self.ev
        if self.required and ev.is_strict:
            assumed = [(left, right) for left, right, found in self.required if found is Verdict.ASSUMED]
            for left, right in (assumed or self._merged_axes())[:1]:
                advice = settling_assert(left, right)
                ev.report("assumed-equal", f"{self.op}: nothing shows that {left} equals {right}; {advice}")
        ev.knowledge = self.knowledge

    def _merged_axes(self) -> list[tuple[Size, Size]]:
        before, after = self.ev.knowledge.implied, self.knowledge.implied
        dims = ([dim for dim in shape if isinstance(dim, Polynomial)] for shape in self.shapes)
        pairs = (pair for each in dims for pair in combinations(each, 2))
        return [pair for pair in pairs if after.show_equal(*pair) and not before.show_equal(*pair)]


def _has_both(shape: Dims, left: Size, right: Size) -> bool:
    return all(any(same(size, dim) for dim in shape) for size in (left, right))
