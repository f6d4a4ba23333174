"""A place in the program, with the means to read the values there, compare their dims and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from mypy import nodes
from mypy.errorcodes import ErrorCode
from mypy.types import Type

from typedtensor.mypy_plugin import conditions
from typedtensor.mypy_plugin.arguments import Arguments
from typedtensor.mypy_plugin.bodies import Body, Finding, Project
from typedtensor.mypy_plugin.from_types import Reader
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.reporting import ASSUMED_EQUAL, STRICT_CODES, report
from typedtensor.mypy_plugin.statements import end_of, span_of
from typedtensor.mypy_plugin.to_types import Writer
from typedtensor.mypy_plugin.verdicts import Knowledge, Verdict, is_blank, reduced, settling_assert, verdict
from typedtensor.shapes.facts import Equation
from typedtensor.shapes.polynomials import Size, refereed


class Site:
    """With `is_past`, mypy has been through the expressions here, and their types are the ones that it found."""

    def __init__(self, project: Project, checker: Checker, context: nodes.Context, is_past: bool = False) -> None:
        self.project = project
        self.names = project.names
        self.checker = checker
        self.context = context
        self.is_past = is_past
        self._trials: list[list[tuple[Verdict, Size, Size]]] = []

    @cached_property
    def body(self) -> Body:
        return self.project.body(self.checker)

    @cached_property
    def reader(self) -> Reader:
        return Reader()

    @cached_property
    def writer(self) -> Writer:
        """It spells dims as the code around expects them."""
        return Writer(self.names, [typ for typ in (self.checker.expected, self.checker.return_type) if typ])

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self)

    def type_of(self, expression: nodes.Expression) -> Type:
        return self.arguments.type_of(expression)

    @cached_property
    def findings(self) -> list[Finding]:
        """All that holds here."""
        position = end_of(self.context)
        found = self.body.findings_at(position, ignoring=(span_of(self.context), self.context.__class__))
        for choice in self.body.conditionals:
            for branch, truth in ((choice.if_expr, True), (choice.else_expr, False)):
                if span_of(branch).holds(position):
                    found.append(conditions.finding(self.in_the_past(), choice.cond, truth, span_of(branch)))
        return found

    @cached_property
    def knowledge(self) -> Knowledge:
        return self.body.knowledge(self.findings)

    def in_the_past(self) -> "Site":
        return self if self.is_past else Site(self.project, self.checker, self.context, is_past=True)

    @contextmanager
    def comparing(self, op: str, may_stretch: bool = False, is_trial: bool = False) -> Iterator[None]:
        """Within this, `==` on dims asks whether they may meet. Those that did are then accounted for."""
        met: list[tuple[Verdict, Size, Size]] = []

        def may_meet(left: Size, right: Size) -> bool:
            found = verdict(left, right, self.knowledge)
            met.append((found, left, right))
            return found is not Verdict.DIFFERENT

        with refereed(may_meet):
            yield
        if is_trial:
            self._trials.append(met)
        else:
            self._account_for(op, met, may_stretch)

    @contextmanager
    def trials(self, op: str, may_stretch: bool = False) -> Iterator[None]:
        """Within this, a rule is tried at several ranks. Only the dims that meet at all of those are accounted for."""
        self._trials = []
        yield
        everywhere = set.intersection(*(set(map(repr, met)) for met in self._trials)) if self._trials else set()
        self._account_for(
            op, [each for met in self._trials[:1] for each in met if repr(each) in everywhere], may_stretch
        )

    def _account_for(self, op: str, met: list[tuple[Verdict, Size, Size]], may_stretch: bool) -> None:
        for found, left, right in met:
            if found is Verdict.ASSUMED:
                self.report(
                    f"{op}: nothing shows that {left} equals {right}; "
                    f"if it does, say so: {settling_assert(left, right)}",
                    ASSUMED_EQUAL,
                )
                return
        if trusted := [reduced(left, right) for found, left, right in met if found is Verdict.TRUSTED]:
            self._learn(trusted, may_stretch)

    @contextmanager
    def supposing(self) -> Iterator[Any]:
        """Within this, errors are only counted, and nothing is learned."""
        body = self.body
        before = dict(body.findings), dict(body.failed), set(body.broken), dict(body.passed)
        is_strict, self.project.is_strict = self.project.is_strict, False
        body.failed.clear()
        try:
            with self.checker.silenced() as errors:
                yield errors
        finally:
            body.findings, body.failed, body.broken, body.passed = before
            self.project.is_strict = is_strict

    def _learn(self, trusted: list[Equation], may_stretch: bool) -> None:
        applied = self.knowledge.implied.applied
        implied = [pair for pair in trusted if any(is_blank(applied(size), may_stretch) for size in pair)]
        # mypy comes to a call many times. In one pass over a loop, what each time adds is kept.
        key = span_of(self.context), self.context.__class__
        earlier = self.body.findings.get(key) if self.body.scratch.get(key) == self.body.turn else None
        if earlier:
            said = set(map(repr, earlier.required))
            if all(repr(pair) in said for pair in trusted):
                return
            implied, trusted = [*earlier.implied, *implied], [*earlier.required, *trusted]
        self.body.scratch[key] = self.body.turn
        self.body.findings[key] = Finding(self.body.after(self.context), implied=implied, required=trusted)

    def report(self, message: str, code: ErrorCode) -> None:
        """Report an error, unless an earlier pass over the loop around has, in the terms of an earlier turn."""
        if code in STRICT_CODES and not self.project.is_strict:
            return
        place = span_of(self.context)
        self.body.reports += 1
        if code not in STRICT_CODES:
            self.body.broken.add(place)
        if self.body.failed.setdefault(place, self.body.turn) == self.body.turn:
            report(self.checker, message, self.context, code)
