"""One module's analysis, and making one list of errors out of the evaluator's and mypy's own."""

import re
from collections.abc import Sequence
from typing import Any

from mypy import nodes
from mypy.errors import ErrorInfo

from typedtensor.evaluator import Analysis, Finding, Span
from typedtensor.evaluator.reports import calls_of, ignoring_lines, is_reported_elsewhere
from typedtensor.mypy_plugin.findings.codes import code_named
from typedtensor.mypy_plugin.internals import Log
from typedtensor.shapes.dtypes import DTYPES

# What mypy says of a value that does not fit.
_MISFITS = {"arg-type", "return-value", "assignment", "list-item", "dict-item", "call-overload", "misc"}
_OF_SPELLINGS = {"attr-defined", "call-arg", "operator"}
_FAILURES = {"shape", "dtype", *_MISFITS}
# A layer's last type argument is its dtype.
_NAMES_A_SHAPE = re.compile(rf"\b(?:Tensor|Sparse|Literal)\[|\b(?:{'|'.join(map(str, DTYPES))})\]")
_OF_A_TUPLE = re.compile(r'^Tuple index out of range|values? to unpack|"__getitem__" of "tuple"')


class Verdicts:
    """Spans are kept with mypy's columns."""

    def __init__(self, analysis: Analysis, lines: Sequence[str], has_native_columns: bool) -> None:
        self._lines, self._has_native_columns = lines, has_native_columns
        self._findings = [each for each in analysis.findings if not is_reported_elsewhere(each)]
        self._values = {self._as_in_mypy(span): seen.own for span, seen in analysis.expressions.items()}
        self._fitting = set(map(self._as_in_mypy, analysis.fitting))
        self._passed = set(map(self._as_in_mypy, analysis.passed))
        failures = (each.place.span for each in analysis.findings if each.code in _FAILURES)
        self._failed_lines = {line for span in failures for line in range(span.line, span.end_line + 1)}
        # Advice on one of PyTorch's spellings says more than mypy's error for it.
        self._advised = {(each.place.span.line, each.code) for each in self._findings if each.code in _OF_SPELLINGS}
        self._reported: list[ErrorInfo] = []
        self._dropped: ErrorInfo | None = None

    def _as_in_mypy(self, span: Span) -> Span:
        def column(line: int, offset: int) -> int:
            # mypy's own parser turns bytes into characters, and then does so again.
            for _ in range(2 if self._has_native_columns and not self._lines[line - 1].isascii() else 0):
                offset = len(self._lines[line - 1].encode()[:offset].decode(errors="ignore"))
            return offset

        return span._replace(column=column(*span[:2]), end_column=column(*span[2:]))

    def value_of(self, expression: nodes.Context) -> Any:
        """What the evaluator has for an expression, whoever calls its function."""
        return self._values.get(_span(expression))

    def is_settled(self, call: nodes.Context) -> bool:
        """Whether the evaluator has a verdict on a call. It knows more than mypy's types do, so that one stands."""
        return _span(call) in self._passed or self.has_failed(call)

    def has_failed(self, call: nodes.Context) -> bool:
        return not self._failed_lines.isdisjoint(range(call.line, (call.end_line or call.line) + 1))

    def report(self, log: Log, tree: nodes.MypyFile) -> None:
        if all(isinstance(each, nodes.Block) for each in tree.defs):  # It starts with `# type: ignore`.
            return
        # The daemon may keep mypy's errors in a function, and start only the module again.
        theirs = [each for each in log.in_file(tree.path) if _is_misfit(each)]
        for finding in self._findings:
            span, lines = self._as_in_mypy(finding.place.span), ignoring_lines(finding)
            if finding.code in _FAILURES and any(span.line <= each.line <= span.end_line for each in theirs):
                continue
            error = log.report(finding.message, span, code_named(_code(finding, tree, lines)), lines)
            if calls := calls_of(finding):
                log.note(calls, error)
            self._reported += [error] if finding.code in _FAILURES else []

    def drops(self, theirs: ErrorInfo, errors: list[ErrorInfo]) -> bool:
        """Whether an error of mypy's is a false alarm. If it is one that we have reported too, ours is taken back."""
        if theirs.severity == "note":
            return self._dropped is not None and _span(theirs)[:2] == _span(self._dropped)[:2]
        if theirs.code and (theirs.line, theirs.code.code) in self._advised:
            is_twin = not any(theirs.message == each.message for each in self._findings)
            self._dropped = theirs if is_twin else self._dropped
            return is_twin
        if not _is_misfit(theirs):
            return False
        if _span(theirs) in self._fitting:
            self._dropped = theirs
            return True
        twins = [ours for ours in self._reported if ours.line <= theirs.line <= ours.end_line]
        errors[:] = [each for each in errors if each not in twins and each.parent_error not in twins]
        return False


def _is_misfit(error: ErrorInfo) -> bool:
    is_ours_too = _NAMES_A_SHAPE.search(error.message) or _OF_A_TUPLE.search(error.message)
    return error.code is not None and error.code.code in _MISFITS and bool(is_ours_too)


def _code(finding: Finding, tree: nodes.MypyFile, lines: Sequence[int]) -> str:
    """A misfit may be ignored by its own code or by mypy's."""
    is_ignored = any(finding.annotation in tree.ignored_lines.get(line, ()) for line in lines)
    return finding.annotation if finding.annotation and is_ignored else finding.code


def _span(place: nodes.Context | ErrorInfo) -> Span:
    return Span(place.line, place.column, place.end_line or place.line, place.end_column or 0)
