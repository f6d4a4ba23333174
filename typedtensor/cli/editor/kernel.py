"""`%load_ext typedtensor`: each cell is checked against those that ran before it. It runs whatever is found."""

import ast
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib.util import find_spec
from typing import Any

from typedtensor.cli.editor.findings import Checked, Request, Stopped
from typedtensor.cli.editor.worker import Worker
from typedtensor.cli.notebooks.joining import Notebook
from typedtensor.cli.notebooks.magics import UNKNOWN_VALUE, as_python
from typedtensor.cli.syntax import DEFINITIONS, bound_by, mentioned_in, parsed

# A cell waits this long for its check. The warnings of a slower one come while the cell runs.
PATIENCE_SECONDS = 15

_IMPORTS = (ast.Import, ast.ImportFrom)
_watchers: dict[object, "Watcher"] = {}


def load(shell: Any) -> None:
    if find_spec("mypy") is None:
        raise ImportError("%load_ext typedtensor needs mypy: pip install mypy")
    unload(shell)
    # The last entry is the cell that is loading us, which `after` is about to hear of.
    watcher = _watchers[shell] = Watcher(shell.history_manager.input_hist_raw[:-1])
    shell.events.register("pre_run_cell", watcher.before)
    shell.events.register("post_run_cell", watcher.after)


def unload(shell: Any) -> None:
    if watcher := _watchers.pop(shell, None):
        shell.events.unregister("pre_run_cell", watcher.before)
        shell.events.unregister("post_run_cell", watcher.after)
        watcher.close()


class Watcher:
    def __init__(self, earlier: Sequence[str]) -> None:
        self._ran = [statement for cell in earlier for statement in _statements(cell)]
        self._worker = Worker()
        self._thread = ThreadPoolExecutor(1)
        self._last_obstacle = ""
        self._thread.submit(self._check, "import typedtensor")  # The first check is the slow one.

    def before(self, cell: Any) -> None:
        statements = _statements(cell.raw_cell)
        context = _needed_by(statements, self._ran)
        is_only_imports = all(isinstance(each, (*_IMPORTS, ast.Pass)) for each in statements)
        if is_only_imports or not any(isinstance(node, _IMPORTS) for s in context + statements for node in ast.walk(s)):
            return
        check = self._thread.submit(self._warnings, [*map(ast.unparse, context), cell.raw_cell])
        wait([check], PATIENCE_SECONDS)
        if check.done():
            _print(check)
        else:
            check.add_done_callback(_print)

    def after(self, result: Any) -> None:
        statements = _statements(result.info.raw_cell) if result and result.info else []
        # Nothing tells how far a failed cell got, so what it would have assigned is now unknown.
        self._ran += statements if not statements or result.success else _forgetting(statements)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._worker.close()

    def _check(self, program: str) -> Checked | Stopped:
        path = os.path.abspath("__notebook__.py")
        return self._worker.check(Request(path, {path: program}, os.getcwd()))

    def _warnings(self, cells: Sequence[str]) -> list[str]:
        """What is wrong with the last of `cells`."""
        notebook = Notebook(dict(enumerate(cells, 1)))
        answer = self._check(notebook.program)
        if isinstance(answer, Stopped):
            is_news = answer.report.concerns_tensors and answer.report.message != self._last_obstacle
            self._last_obstacle = answer.report.message
            return [answer.report.message] if is_news else []
        places = ((report, *notebook.locate(report.span.line)) for report in answer.findings.reports)
        return [
            f"line {line}: {notebook.restored(report.message)}{f'  [{report.code}]' if report.code else ''}"
            for report, cell, line in places
            if cell == len(cells) and report.concerns_tensors
        ]


def _print(check: Future[list[str]]) -> None:
    for warning in [] if check.cancelled() else check.result():
        print(f"typedtensor: {warning}", file=sys.stderr, flush=True)


def _statements(cell: str) -> list[ast.stmt]:
    module = parsed(as_python(cell or ""))
    return module.body if isinstance(module, ast.Module) else []


def _forgetting(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, _IMPORTS):
            yield statement
        else:
            yield from _statements("\n".join(f"{name} = {UNKNOWN_VALUE}" for name in sorted(bound_by(statement))))


def _needed_by(cell: Sequence[ast.stmt], ran: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that gave the cell's names their values. So a long session makes a check no slower."""
    wanted = {"*"}.union(*map(mentioned_in, cell))
    needed = []
    for statement in reversed(ran):
        names = bound_by(statement)
        if names & wanted or (isinstance(statement, ast.Assert) and mentioned_in(statement) & wanted):
            needed.append(statement)
            if isinstance(statement, (ast.Assign, ast.AnnAssign, *DEFINITIONS)):
                wanted -= names
            wanted |= mentioned_in(statement) - (names if isinstance(statement, DEFINITIONS) else set())
    return needed[::-1]
