"""A file's shapes and errors, from the evaluator alone. Listings, editors and notebooks all show these."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from typedtensor.cli.ignoring import MypySettings, is_ignored_in
from typedtensor.cli.syntax import characters
from typedtensor.evaluator import Analysis, Project
from typedtensor.evaluator.findings import describe_fault
from typedtensor.evaluator.reports import calls_of, is_reported_elsewhere, lines_in
from typedtensor.evaluator.settings import SettingsError, load_rules, project_settings
from typedtensor.evaluator.sources import contents, home_of
from typedtensor.evaluator.values.objects import Choice, Tensor, alternatives, holds_tensor
from typedtensor.evaluator.values.symbols import OpenShape
from typedtensor.shapes.dims import show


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
    hint: str | None = None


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


class Checked(NamedTuple):
    analysis: Analysis
    lines: list[str]
    reports: tuple[Report, ...]

    def findings(self) -> Findings:
        return Findings(self.reports, tuple(_shapes(self.analysis, self.lines)))


class Stopped(NamedTuple):
    """The check did not finish, and `report` says why."""

    report: Report


def stopped_by(cause: str) -> Stopped:
    return Stopped(Report(Span(1, 0, 1, 0), "warning", f"Shapes are not being checked: {cause}", None))


class Inspector:
    """Keeps what it has read of each project's settings and rules, until it is told to `forget`.

    It `shows_inherited` findings, which another file has on its own, at the call that leads there.
    """

    def __init__(self, is_strict: bool = False, shows_inherited: bool = True) -> None:
        self._is_strict, self._shows_inherited = is_strict, shows_inherited
        self._projects: dict[Path, tuple[Project, MypySettings]] = {}

    def forget(self) -> None:
        self._projects = {}

    def inspect(self, path: Path, folder: Path, unsaved: Mapping[Path, str]) -> Checked | Stopped:
        """Check a file as `typedtensor check` would in `folder`. The paths are absolute."""
        try:
            project, mypy_settings = self._project(folder)
            project.unsaved = dict(unsaved)
            analysis = project.analyse(path)
        except SettingsError as error:
            return stopped_by(str(error))
        except Exception as error:
            return Stopped(Report(Span(1, 0, 1, 0), "error", describe_fault(error), "checker-fault"))
        if syntax := analysis.syntax_error:
            line, column = syntax.lineno or 1, max((syntax.offset or 1) - 1, 0)
            return Stopped(Report(Span(line, column, line, column), "error", syntax.msg, "syntax"))
        lines = lines_in(contents(path, unsaved) or b"")
        is_ignored = analysis.findings and is_ignored_in(lines, mypy_settings, home_of(path)[1])
        reports = [
            Report(_span(each.place.span, lines), "error", each.message, each.code, calls_of(each))
            for each in analysis.findings
            if is_ignored and not is_ignored(each) and (self._shows_inherited or not is_reported_elsewhere(each))
        ]
        return Checked(analysis, lines, tuple(reports))

    def _project(self, folder: Path) -> tuple[Project, MypySettings]:
        if (found := self._projects.get(folder)) is None:
            settings, mypy_settings = project_settings(None, folder), MypySettings(folder)
            load_rules(settings)
            project = Project(mypy_settings.roots, self._is_strict or settings.strict_shapes)
            found = self._projects[folder] = project, mypy_settings
        return found


def _span(span: Any, lines: list[str]) -> Span:
    line, column, end_line, end_column = span
    return Span(line, characters(lines[line - 1], column), end_line, characters(lines[end_line - 1], end_column))


def _shapes(analysis: Analysis, lines: list[str]) -> Iterator[Shaped]:
    bound = {binding.span: binding.seen for binding in analysis.bindings}
    for place, seen in sorted((analysis.expressions | bound).items(), key=lambda each: each[0]):
        if text := spelled(seen.best, _shape_first):
            span = _span(place, lines)
            # One with an annotation needs no hint. A parameter's span has its annotation in it.
            is_annotated = re.match(r"\*{0,2}[\w.]+\s*:(?!=)", lines[span.line - 1][span.column :])
            yield Shaped(span, text, place in bound and not is_annotated)


def dtype_first(tensor: Tensor) -> str:
    return f"{tensor.dtype}{'[Any]' if _is_blank(tensor.shape) else show(tensor.shape)}"


def _shape_first(tensor: Tensor) -> str:
    return f"{show(tensor.shape)} {tensor.dtype}"


def _is_blank(shape: Any) -> bool:
    return isinstance(shape, OpenShape) and not (shape.first or shape.last or shape.lead.is_declared)


def spelled(value: Any, style: Callable[[Tensor], str]) -> str | None:
    """A value as text, if it is a tensor or holds some."""
    if not holds_tensor(value):
        return None
    if type(value) is Choice:
        return " | ".join(dict.fromkeys(spelled(each, style) or _other(each) for each in alternatives(value)))
    if type(value) is tuple:
        return f"({', '.join(spelled(member, style) or '_' for member in value)})"
    return f"Sparse {style(value)}" if value.is_sparse else style(value)


def _other(value: Any) -> str:
    return "None" if value is None else "_"
