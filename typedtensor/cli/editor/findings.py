"""What is asked of the checker, and what it answers. These pass between processes, and need no mypy."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple


class Span(NamedTuple):
    """Lines count from 1. Columns count characters from 0, and the last is one past the end."""

    line: int
    column: int
    end_line: int
    end_column: int


class Report(NamedTuple):
    span: Span
    severity: str
    message: str
    code: str | None
    concerns_tensors: bool


class Shaped(NamedTuple):
    """An expression that is a tensor or holds some. A variable that is getting its value has a hint."""

    span: Span
    text: str
    has_hint: bool


class Findings(NamedTuple):
    reports: tuple[Report, ...] = ()
    shapes: tuple[Shaped, ...] = ()

    def moved(self, new_line: Callable[[int], int | None]) -> "Findings":
        """The findings at their new lines, without those on a line that has none."""

        def move(span: Span) -> Span | None:
            first, last = new_line(span.line), new_line(span.end_line)
            return None if first is None or last is None else span._replace(line=first, end_line=last)

        return Findings(
            tuple(each._replace(span=span) for each in self.reports if (span := move(each.span))),
            tuple(each._replace(span=span) for each in self.shapes if (span := move(each.span))),
        )


def combined(parts: Iterable[Findings]) -> Findings:
    parts = list(parts)
    reports = sorted((report for part in parts for report in part.reports), key=lambda report: report.span)
    return Findings(tuple(reports), tuple(sorted(shaped for part in parts for shaped in part.shapes)))


class Remembered(NamedTuple):
    """What the check of one function gave."""

    findings: Findings  # With lines counted from its first.
    notes: Mapping[str, str]  # What the plugin learnt from its body, for its callers.


class Memory(NamedTuple):
    """What an earlier check of a file leaves for the next."""

    surroundings: str  # A digest of the settings and of every other file that was read.
    functions: Mapping[str, Remembered]  # By each function's key.


class Request(NamedTuple):
    path: str  # Absolute, like the keys of `texts`.
    texts: Mapping[str, str]  # The text of this file, and of any other that is open.
    folder: str  # Where `typedtensor check` would be run.
    arguments: tuple[str, ...] = ()
    memory: Memory | None = None
    wants_all_errors: bool = False


class Checked(NamedTuple):
    findings: Findings
    memory: Memory
    files_read: frozenset[str]


class Stopped(NamedTuple):
    """The check did not finish. `report` says why, and concerns tensors unless the file itself is unfinished."""

    report: Report


def stopped_by(cause: str) -> Stopped:
    return Stopped(Report(Span(1, 0, 1, 0), "warning", f"Shapes are not being checked: {cause}", None, True))
