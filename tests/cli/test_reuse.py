"""A check that leaves out unchanged functions finds what a whole check does."""

import ast

import pytest

pytest.importorskip("mypy")

from typedtensor.cli.editor.findings import Findings, Request
from typedtensor.cli.editor.reuse import Outline, Plan
from typedtensor.cli.editor.worker import Worker

MODEL = """\
from typing import Literal as L
import typedtensor as tt
from typedtensor import Rank2, Tensor, f32, nn
from sizes import bias

Rows = Tensor[Rank2[L[2], L[3]], f32]

class Inner(nn.Module):
    def __init__(self) -> None:
        self.up = nn.Linear(3, 4)

    def run(self, x: "Rows") -> None:
        y = self.up(x)
        y + tt.ones((4,))

class Outer(nn.Module):
    def __init__(self) -> None:
        self.inner = Inner()

    @tt.no_grad()
    def go(
        self, x: Rows
    ) -> None:
        z = self.inner.up(x) + bias

table = tt.ones((6, 7))

def apart() -> None:
    t = table.transpose(0, 1)
    t @ t

def short() -> None: u = table.sum(0)
"""
EDITS = {
    "body": ("y = self.up(x)", "y = self.up(x).sum(0)", {"__init__", "run"}),
    "constructor": ("Linear(3, 4)", "Linear(3, 5)", {"__init__", "run", "go"}),
    "alias": ("L[2], L[3]", "L[8], L[3]", {"__init__", "run", "go"}),
    "global": ("(6, 7)", "(6, 6)", {"apart", "short"}),
    "moved": ("\nRows", "\n\n\n# A remark.\nRows", set()),
    "ignored": ("t @ t", "t @ t  # type: ignore[shape]", {"apart"}),
}


@pytest.mark.parametrize(("old", "new", "checked"), EDITS.values(), ids=EDITS)
def test_only_the_functions_that_an_edit_reaches_are_checked_again(old, new, checked):
    known = Plan(Outline(ast.parse(MODEL), MODEL.split("\n")), {}).remembered(Findings(), {})
    text = MODEL.replace(old, new)
    skipped = Plan(Outline(ast.parse(text), text.split("\n")), known).skipped
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    assert {function.name for function in functions if function.end_lineno not in skipped} == checked


@pytest.mark.slow
def test_findings_are_those_of_a_whole_check(tmp_path, editor_cache):
    path, sizes, worker = str(tmp_path / "model.py"), str(tmp_path / "sizes.py"), Worker()

    def check(text, memory=None, width=4):
        texts = {path: text, sizes: f"import typedtensor as tt\nbias = tt.ones(({width},))"}
        return worker.check(Request(path, texts, str(tmp_path), ("--cache-dir", str(editor_cache)), memory))

    try:
        first = check(MODEL)
        assert [report.span.line for report in first.findings.reports] == [30]
        for text, width in [*((MODEL.replace(old, new), 4) for old, new, _ in EDITS.values()), (MODEL, 5)]:
            assert first.findings != check(text, first.memory, width).findings == check(text, None, width).findings
    finally:
        worker.close()


INFERRED = """\
from typing import Any
import typedtensor as tt

def widen(x: tt.Tensor[tt.Rank1[Any], tt.f32]) -> tt.Tensor[tt.Rank1[Any], tt.f32]:
    return tt.concat([x, x], 0)

def twice(x: tt.Tensor[tt.Rank1[Any], tt.f32]) -> tt.Tensor[tt.Rank1[Any], tt.f32]:
    return widen(widen(x))

def use(hidden: int) -> None:
    y = twice(tt.ones((hidden,)))
"""


@pytest.mark.slow
def test_what_a_body_shows_reaches_its_callers_whichever_was_edited(tmp_path, editor_cache):
    path, worker, memory, hints = str(tmp_path / "model.py"), Worker(), None, []
    try:
        for text in (INFERRED, INFERRED + "    pass\n", INFERRED.replace("[x, x]", "[x, x, x]") + "    pass\n"):
            request = Request(path, {path: text}, str(tmp_path), ("--cache-dir", str(editor_cache)), memory)
            findings, memory, _ = worker.check(request)
            hints += [each.text for each in findings.shapes if each.has_hint]
    finally:
        worker.close()
    assert hints == ["(4*hidden) f32", "(4*hidden) f32", "(9*hidden) f32"]
