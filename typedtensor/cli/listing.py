"""`typedtensor shapes`: a file's source, with the shape of each tensor variable beside it."""

import ast
import json
import os
import sys
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from typedtensor.cli.inspection import Checked, Inspector, Report, dtype_first, spelled
from typedtensor.cli.notebooks import UnreadableError, is_notebook
from typedtensor.evaluator.findings import Binding, span_of
from typedtensor.evaluator.values.objects import Tensor, holds_tensor

if TYPE_CHECKING:
    from typedtensor.cli.notebooks.joining import Notebook

# Notes line up at this column at most, so that one long line does not push them all out of sight.
LAST_COLUMN = 88


class Note(NamedTuple):
    """What is known of one variable. These are the fields of the JSON output."""

    cell: int | None
    line: int
    name: str
    type: str
    shape: list[str] | None
    dtype: str | None
    lost: bool

    def __str__(self) -> str:
        return f"{self.name}: {self.type}{' <- shape lost to Any' if self.lost else ''}"


def print_shapes(file: str, is_strict: bool, as_json: bool) -> int:
    notebook = None
    if is_notebook(file):
        from typedtensor.cli.notebooks.joining import Notebook

        notebook = Notebook.read(file)
    path, text = Path(os.path.abspath(file)), notebook.program if notebook else _text_of(file)
    answer = Inspector(is_strict).inspect(path, Path.cwd(), {path: text})
    if isinstance(answer, Checked):
        notes = list(_notes(answer, notebook))
        if as_json:
            for note in notes:
                print(json.dumps({"file": file} | note._asdict()))
        elif notebook:
            for number, lines in notebook.cells.items():
                print(f"# %% cell {number}")
                _print_beside(lines, [note for note in notes if note.cell == number])
        else:
            _print_beside(text.removesuffix("\n").split("\n"), notes)
    for report in answer.reports if isinstance(answer, Checked) else [answer.report]:
        for message in _messages(report, file, as_json):
            print(notebook.relocated(message, file) if notebook else message, file=sys.stderr)
    return int(bool(answer.reports)) if isinstance(answer, Checked) else 2


def _text_of(file: str) -> str:
    try:
        with tokenize.open(file) as stream:
            return stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UnreadableError(f"cannot read {file}: {error}") from error


def _messages(report: Report, file: str, as_json: bool) -> Iterator[str]:
    """A report as mypy would print it."""
    span, severity, message, code, hint = report
    if as_json:
        yield json.dumps(
            {"file": file} | span._asdict() | {"message": message, "hint": hint, "code": code, "severity": severity}
        )
        return
    yield f"{file}:{span.line}: {severity}: {message}{f'  [{code}]' if code else ''}"
    if hint:
        yield f"{file}:{span.line}: note: {hint}"


def _notes(checked: Checked, notebook: "Notebook | None") -> Iterator[Note]:
    spelt, seen = notebook.restored if notebook else str, checked.analysis.expressions
    bindings, sources = list(checked.analysis.bindings), {}
    for node in _statements(checked.analysis.tree):
        if isinstance(node, ast.Return) and node.value and span_of(node.value) in seen:
            bindings.append(Binding("return", span_of(node), seen[span_of(node.value)]))
            sources[span_of(node)] = node.value
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            inside = (each for target in targets for each in ast.walk(target) if isinstance(each, ast.expr))
            sources |= dict.fromkeys(map(span_of, inside), node.value)

    def is_lost_at(binding: Binding) -> bool:
        if binding.seen.is_known or binding.span not in sources:
            return False
        names = (each for each in ast.walk(sources[binding.span]) if isinstance(each, ast.Name | ast.Attribute))
        read = filter(None, map(seen.get, map(span_of, names)))
        return all(each.is_known for each in read if holds_tensor(each.best))

    for binding in sorted(bindings, key=lambda each: each.span):
        if text := spelled(value := binding.seen.best, dtype_first):
            cell, line = notebook.locate(binding.span.line) if notebook else (None, binding.span.line)
            is_tensor = isinstance(value, Tensor)
            shape = [spelt(str(dim)) for dim in value.shape] if is_tensor and isinstance(value.shape, tuple) else None
            dtype = spelt(str(value.dtype)) if is_tensor else None
            yield Note(cell, line, spelt(binding.name), spelt(text), shape, dtype, is_lost_at(binding))


def _statements(node: ast.AST | None) -> Iterator[ast.AST]:
    for name in ("body", "orelse", "handlers", "finalbody", "cases"):
        for inner in getattr(node, name, ()):
            yield inner
            yield from _statements(inner)


def _print_beside(lines: Sequence[str], notes: Sequence[Note]) -> None:
    beside: Mapping[int, list[str]] = defaultdict(list)
    for note in notes:
        beside[note.line].append(str(note))
    column = min(LAST_COLUMN, max((len(lines[number - 1]) for number in beside), default=0))
    for number, line in enumerate(lines, 1):
        print(f"{line:{column}}  # {'; '.join(beside[number])}" if number in beside else line)
