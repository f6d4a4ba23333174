"""`%load_ext typedtensor`: each cell is checked against those that ran before it. It runs whatever is found."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from typedtensor.cli.inspection import Inspector, Stopped
from typedtensor.cli.notebooks.joining import Notebook
from typedtensor.cli.notebooks.magics import UNKNOWN_VALUE, as_python
from typedtensor.cli.syntax import DEFINITIONS, bound_by, changed_by, in_scope, mentioned_in, parsed

_IMPORTS = (ast.Import, ast.ImportFrom)
_NAME = "__notebook__.py"
_watchers: dict[object, "Watcher"] = {}


def load(shell: Any) -> None:
    unload(shell)
    # The last entry is the cell that is loading us, which `after` is about to hear of.
    watcher = _watchers[shell] = Watcher(shell.history_manager.input_hist_raw[:-1])
    shell.events.register("pre_run_cell", watcher.before)
    shell.events.register("post_run_cell", watcher.after)


def unload(shell: Any) -> None:
    if watcher := _watchers.pop(shell, None):
        shell.events.unregister("pre_run_cell", watcher.before)
        shell.events.unregister("post_run_cell", watcher.after)


class Watcher:
    def __init__(self, earlier: Sequence[str]) -> None:
        self._ran = [statement for cell in earlier for statement in _statements(cell)]
        self._inspector = Inspector()
        self._last_obstacle = ""

    def before(self, cell: Any) -> None:
        statements = _statements(cell.raw_cell)
        context = _needed_by(statements, self._ran)
        is_only_imports = all(isinstance(each, (*_IMPORTS, ast.Pass)) for each in statements)
        if is_only_imports or not any(isinstance(node, _IMPORTS) for s in context + statements for node in ast.walk(s)):
            return
        for warning in self._warnings([*map(ast.unparse, context), cell.raw_cell]):
            print(f"typedtensor: {warning}", file=sys.stderr, flush=True)

    def after(self, result: Any) -> None:
        statements = _statements(result.info.raw_cell) if result and result.info else []
        # Nothing tells how far a failed cell got, so what it would have assigned is now unknown.
        self._ran += statements if not statements or result.success else _forgetting(statements)

    def _warnings(self, cells: Sequence[str]) -> list[str]:
        """What is wrong with the last of `cells`."""
        notebook = Notebook(dict(enumerate(cells, 1)), is_for_mypy=False)
        path = Path.cwd() / _NAME
        answer = self._inspector.inspect(path, path.parent, {path: notebook.program})
        if isinstance(answer, Stopped):
            is_news = answer.report.code != "syntax" and answer.report.message != self._last_obstacle
            self._last_obstacle = answer.report.message
            return [answer.report.message] if is_news else []
        places = ((report, *notebook.locate(report.span.line)) for report in answer.reports)
        return [
            # The lines of earlier cells are not as the user wrote them.
            f"line {line}: {re.sub(rf'at {_NAME}:[0-9]+, ', '', report.message)}  [{report.code}]"
            for report, cell, line in places
            if cell == len(cells)
        ]


def _statements(cell: str) -> list[ast.stmt]:
    module = parsed(as_python(cell or ""))
    return module.body if isinstance(module, ast.Module) else []


def _forgetting(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, _IMPORTS):
            yield statement
        else:
            yield from _statements(
                "\n".join(f"{name} = {UNKNOWN_VALUE}" for name in sorted(bound_by(statement) | changed_by(statement)))
            )


def _needed_by(cell: Sequence[ast.stmt], ran: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that may have given the cell's names their values, or changed those."""
    wanted = {"*"}.union(*map(mentioned_in, cell))
    modules = {name for statement in ran if isinstance(statement, _IMPORTS) for name in bound_by(statement)}
    needed = []
    for statement in reversed(ran):
        names = bound_by(statement)
        may_change = any(isinstance(node, ast.Call | ast.Assert) for node in in_scope(statement))
        if (names | changed_by(statement)) & wanted or (may_change and mentioned_in(statement) & (wanted - modules)):
            needed.append(statement)
            if isinstance(statement, (ast.Assign, ast.AnnAssign, *DEFINITIONS)):
                wanted -= names
            wanted |= mentioned_in(statement) - (names if isinstance(statement, DEFINITIONS) else set())
    return needed[::-1]
