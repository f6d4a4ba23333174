"""What holds on the path that is being followed, and whether two sizes may meet there."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import reduce
from math import gcd
from typing import Any, NamedTuple

from typedtensor.evaluator import limits
from typedtensor.evaluator.values.objects import Choice, Condition, Value
from typedtensor.evaluator.values.symbols import Kind, OpenShape, lone_symbol, symbols_in
from typedtensor.shapes.axes import are_named_apart, name_of
from typedtensor.shapes.dims import MAX_RANK, PLAIN_INT, is_literal
from typedtensor.shapes.facts import Equation, Facts, is_positive, never_equal
from typedtensor.shapes.polynomials import Floor, Polynomial, Size, exact_quotient, is_whole, same, without_floors

Path = tuple[tuple[Condition, bool], ...]
Exclusions = dict[Condition, tuple[Path, ...]]


class Lesson(NamedTuple):
    """An equation that a branch showed or required, which holds again wherever its tests go the same way."""

    path: Path
    equation: Equation
    is_asserted: bool


class Knowledge:
    """It never changes: what adds to it gives another."""

    def __init__(
        self,
        truths: dict[Condition, bool],
        excluded: Exclusions,
        asserted: Facts,
        implied: Facts,
        lessons: tuple[Lesson, ...] = (),
    ) -> None:
        self.truths, self.lessons = truths, lessons
        self.excluded = excluded  # For each test, the ways that it and others have not all gone.
        self.asserted = asserted
        self.implied = implied  # Those, and the requirements: what must hold for the ops so far to have run.
        self._decided: dict[Condition, bool | None] = {}

    def is_same(self, other: "Knowledge") -> bool:
        is_same_path = self.truths is other.truths and self.excluded is other.excluded and self.lessons is other.lessons
        return is_same_path and self.asserted is other.asserted and self.implied is other.implied

    def with_facts(self, asserted: Facts, implied: Facts) -> "Knowledge":
        return Knowledge(self.truths, self.excluded, asserted, implied, self.lessons)

    def decides(self, condition: Condition) -> bool | None:
        if condition in self.truths:
            return self.truths[condition]
        if condition not in self._decided:
            self._decided[condition] = self._follows(condition)
        return self._decided[condition]

    def _follows(self, condition: Condition) -> bool | None:
        if condition.equation:
            left, right = map(self.implied.applied, condition.equation)
            if self.implied.show_equal(left, right):
                return True
            gap = left - right
            if isinstance(gap, int) or (_is_counter(gap) and never_equal(left, right)):
                return False
            if isinstance(left, Polynomial) and isinstance(right, Polynomial) and never_equal(left, right, least=1):
                return False
        elif condition.negative is not None:
            gap = self.implied.applied(condition.negative)
            if isinstance(gap, int) or (_is_counter(gap) and (is_positive(-gap) or is_positive(gap + 1))):
                return is_positive(-gap)
        elif condition.subject is not None and any(
            holds and other.subject is condition.subject for other, holds in self.truths.items()
        ):
            return False
        for path in self.excluded.get(condition, ()):
            left_open = [(each, way) for each, way in path if self.truths.get(each) is not way]
            if len(left_open) == 1 and left_open[0][0] is condition:
                return not left_open[0][1]
        return None

    def assuming(self, test: Value, outcome: bool) -> "Knowledge":
        """`test` is a tree of conditions with bools at its leaves."""
        ways = [path for path, leaf in _paths(test) if leaf is outcome]
        shared = dict(step for step in ways[0] if all(step in path for path in ways))
        excluded = self.excluded
        if len(ways) > 1:
            excluded = dict(excluded)
            for path in (path for path, leaf in _paths(test) if leaf is not outcome):
                for condition, _ in path:
                    excluded[condition] = (*excluded.get(condition, ())[-limits.ALTERNATIVES :], path)
        truths = self.truths | shared
        for path in [path for condition in shared for path in excluded.get(condition, ())]:
            left_open = [(each, way) for each, way in path if truths.get(each) is not way]
            if len(left_open) == 1 and left_open[0][0] not in truths:
                shared[left_open[0][0]] = truths[left_open[0][0]] = not left_open[0][1]
        known = Knowledge(truths, excluded, self.asserted, self.implied, self.lessons)
        for condition, way in shared.items():
            if equation := _equation_of(condition, way):
                known = known.asserting(*equation)
        for lesson in self.lessons:
            if all(truths.get(each) is way and not each.birth.is_many for each, way in lesson.path):
                known = known._learning(lesson)
        return known

    def after(self, test: Value, way: bool, start: "Knowledge", end: "Knowledge", other: "Knowledge") -> "Knowledge":
        """With what one way of a branch learnt from its `start` to its `end`. The second way ended with `other`."""
        if end.implied is start.implied and end.lessons is start.lessons:
            return self
        learnt = [each for each in end.lessons if not any(each is old for old in start.lessons)]
        learnt += [Lesson((), each, True) for each in end.asserted.equations[len(start.asserted.equations) :]]
        learnt += [Lesson((), each, False) for each in end.implied.equations[len(start.implied.equations) :]]
        known, lessons, ways = self, [*self.lessons], [path for path, leaf in _paths(test) if leaf is way]
        for each in learnt:
            if not each.path and (other.asserted if each.is_asserted else other.implied).show_equal(*each.equation):
                known = known._learning(each)
            elif len(ways) == 1:
                lessons.append(each._replace(path=(*ways[0], *each.path)))
        return Knowledge(self.truths, self.excluded, known.asserted, known.implied, tuple(lessons[-limits.LESSONS :]))

    def _learning(self, lesson: Lesson) -> "Knowledge":
        if lesson.is_asserted:
            return self.asserting(*lesson.equation)
        return self if self.implied.show_equal(*lesson.equation) else self.requiring(*lesson.equation)

    def asserting(self, left: Size, right: Size) -> "Knowledge":
        if self.asserted.show_equal(left, right):
            return self
        left, right = reduced(left, right)
        return self.with_facts(self.asserted.given(left, right), self.implied.given(left, right))

    def requiring(self, left: Size, right: Size) -> "Knowledge":
        return self.with_facts(
            self.asserted, self.implied.given(*reduced(self.implied.applied(left), self.implied.applied(right)))
        )

    def shape(self, shape: Any) -> Any:
        """A shape, with whatever has been learnt of its rank."""
        while isinstance(shape, OpenShape) and shape.lead.split is not None:
            shape = shape.around(shape.lead.split)
        if isinstance(shape, OpenShape) and shape.lead.length is not None:
            rank = self.implied.applied(shape.lead.length)
            if type(rank) is int and 0 <= rank <= MAX_RANK:
                return shape.around(shape.lead.dims(rank))
        return shape

    def is_one(self, size: Size) -> bool:
        return is_literal(self.asserted.applied(size), 1)

    def most(self, size: Size) -> int | None:
        """The greatest that a size can be, if that is known."""
        size = self.implied.applied(size)
        bounds = [size]
        for condition, holds in self.truths.items():
            if condition.negative is not None:
                gap = self.implied.applied(condition.negative)
                bounds.append(size - gap - 1 if holds else size + gap)
        return min((bound for bound in bounds if isinstance(bound, int)), default=None)


def nothing_known() -> Knowledge:
    return Knowledge({}, {}, Facts(), Facts())


def _paths(test: Value, path: Path = ()) -> Iterator[tuple[Path, Value]]:
    if type(test) is Choice:
        yield from _paths(test.yes, (*path, (test.condition, True)))
        yield from _paths(test.no, (*path, (test.condition, False)))
    else:
        yield path, test


def _is_counter(size: Size) -> bool:
    return isinstance(size, Polynomial) and all(each.kind is Kind.INDEX for each in symbols_in(size))


def _equation_of(condition: Condition, way: bool) -> Equation | None:
    if condition.negative is None:
        return condition.equation if way else None
    # A size that is at most 1, or at most 0, is taken to be just that.
    excess = condition.negative + 1 if way else -condition.negative
    return (excess, 0) if lone_symbol(excess) or lone_symbol(excess + 1) else None


class Verdict(Enum):
    EQUAL = auto()
    TRUSTED = auto()  # Nothing can be asked, so nothing is learnt.
    TAKEN = auto()  # A requirement that gives a value to a size that had none.
    ASSUMED = auto()  # Any other requirement.
    DIFFERENT = auto()


def verdict(
    left: Size, right: Size, known: Knowledge, may_stretch: bool, has_chosen_numbers: bool, is_rigid: bool
) -> Verdict:
    """Whether two sizes may meet.

    A function that is generic in a dim may not ask it to be another, nor a number that it writes out. It may ask it
    to be a number that was chosen elsewhere, such as a layer's width.
    """
    if are_named_apart(left, right):
        return Verdict.DIFFERENT
    symbols = symbols_in(left) + symbols_in(right)
    if any(each.is_stand_in or each.birth.is_many for each in symbols):
        return Verdict.TRUSTED
    is_declared = all(each.kind is Kind.DECLARED for each in symbols)
    if left is PLAIN_INT or right is PLAIN_INT:
        return Verdict.DIFFERENT if is_declared else Verdict.TRUSTED
    if known.asserted.show_equal(left, right):
        return Verdict.EQUAL
    if is_declared and is_rigid and not _may_be_one(left, right, has_chosen_numbers):
        return Verdict.DIFFERENT
    if known.implied.show_equal(left, right):
        return Verdict.EQUAL
    a, b = known.implied.applied(left), known.implied.applied(right)
    if may_stretch and (is_literal(a, 1) or is_literal(b, 1)):
        return Verdict.TRUSTED
    if not (isinstance(a, int | Polynomial) and isinstance(b, int | Polynomial)):
        return Verdict.TRUSTED
    # Under a flag, a size may well be meant to be 1: `if is_binary: logits.squeeze(-1)`.
    if never_equal(a, b) and (all(each.equation for each in known.truths) or never_equal(a, b, least=1)):
        return Verdict.DIFFERENT
    kinds = {each.kind for each in symbols_in(a) + symbols_in(b)}
    lone = {symbol.kind for symbol in map(lone_symbol, reduced(a, b)) if symbol}
    if Kind.INDEX in kinds or (may_stretch and lone & {Kind.OPEN, Kind.JOINED}):
        return Verdict.TRUSTED
    return Verdict.TAKEN if Kind.OPEN in kinds or Kind.DECLARED in lone else Verdict.ASSUMED


def _may_be_one(left: Size, right: Size, has_chosen_numbers: bool) -> bool:
    a, b = reduced(left, right)
    first, second = lone_symbol(a), lone_symbol(b)
    if first and second:
        return first.new_type is not None and first.new_type is second.new_type
    for symbol, number in ((first, b), (second, a)):
        if symbol and symbol.new_type and isinstance(number, int) and number in symbol.new_type.numbers:
            return True
    if any(isinstance(each, int) and name_of(each) for each in (a, b)):
        return True
    gap = a - b
    numbers = gap.terms.values() if isinstance(gap, Polynomial) else ()
    return has_chosen_numbers and any(abs(number) != 1 for number in numbers)


def reduced(left: Size, right: Size) -> tuple[Size, Size]:
    """Two sizes without the factors that they share, as `B*T*width` and `B*T*depth` do."""
    for size in (left, right):
        if isinstance(size, Polynomial) and not size.is_whole:
            left, right = left * size.as_ratio()[1], right * size.as_ratio()[1]
    if not (isinstance(left, Polynomial) and isinstance(right, Polynomial)):
        return left, right
    terms = [*left.terms.items(), *right.terms.items()]
    shared = reduce(lambda a, b: {atom: min(a[atom], b[atom]) for atom in a if atom in b}, (dict(m) for m, _ in terms))
    factor = Polynomial({tuple(sorted(shared.items())): 1}) if shared else 1
    factor *= gcd(*(number.numerator for _, number in terms))
    return (left, right) if is_literal(factor, 1) else (exact_quotient(left, factor), exact_quotient(right, factor))


def settling_assert(left: Size, right: Size) -> str:
    """The assert that would show two sizes to be equal."""
    left, right = reduced(left, right)
    atoms = [atom for size in (left, right) if isinstance(size, Polynomial) for atom in sorted(size.atoms())]
    floors = [atom.source for atom in atoms if isinstance(atom.source, Floor)]
    if floors and same(without_floors(left), without_floors(right)):
        for floor in floors:
            if Facts([(floor.dividend % floor.divisor, 0)]).show_equal(left, right):
                return f"assert {_operand(floor.dividend)} % {_operand(floor.divisor)} == 0"
    return f"assert {_source(left)} == {_source(right)}"


def _source(size: Size) -> str:
    return str(size) if is_whole(size) else str(size).replace("/", "//").replace("////", "//")


def _operand(size: Size) -> str:
    return _source(size) if isinstance(size, int) or size.lone_atom else f"({_source(size)})"
