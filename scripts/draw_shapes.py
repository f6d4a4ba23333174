"""Write docs/shapes.svg: a program as an editor shows it, with the hints and errors that the language server gives."""

import io
import re
import tempfile
import textwrap
from pathlib import Path

from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

from typedtensor.cli.inspection import Checked, Findings, Inspector

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "shapes.svg"
WIDTH = 100
UNSHOWN = """\
from typing import Literal as L, TypeVar
from typedtensor import Dim, Rank3, Tensor, f32, nn
B = TypeVar("B", bound=Dim)
T = TypeVar("T", bound=Dim)
"""
SHOWN = """\
qkv = nn.Linear(64, 3 * 64)

def attend(x: Tensor[Rank3[B, T, L[64]], f32]) -> Tensor[Rank3[B, T, L[64]], f32]:
    b, t, _ = x.shape
    heads = qkv(x).reshape((b, t, 4, 48)).transpose(1, 2)
    q, k, v = heads.split(3, -1)
    scores = (q @ k.transpose(2, 3) / 4).softmax(-1)
    mixed = scores @ v
    return mixed.reshape((b, t, 64))"""


def findings() -> Findings:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "attention.py")
        answer = Inspector().inspect(path, path.parent, {path: UNSHOWN + SHOWN})
    assert isinstance(answer, Checked), answer
    return answer.findings().moved(lambda line: line - UNSHOWN.count("\n"))


def picture() -> str:
    reports, shapes = findings()
    console = Console(record=True, width=WIDTH, file=io.StringIO(), color_system="truecolor")
    code = Syntax("", "python", theme="github-dark", background_color="default").highlight(SHOWN)
    for number, line in enumerate(code.split("\n"), 1):
        errors = [report for report in reports if report.span.line == number]
        hints = [each for each in shapes if each.has_hint and each.span.line == number]
        for error in errors:
            line.stylize("underline", error.span.column, error.span.end_column)
        for hint in reversed(hints):
            end = hint.span.end_column
            line = Text.assemble(line[:end], " ", (hint.text, "#9fd3a8 on #3a4440"), line[end:])
        console.print(line)
        for error in errors:
            console.print(Text(textwrap.indent(textwrap.fill(error.message, WIDTH - 8), "    "), "#ff8a80"))
    svg = console.export_svg(title="attention.py", unique_id="shapes")
    return re.sub(r"\s*@font-face \{[^}]*\}", "", svg)  # It would fetch a font.


if __name__ == "__main__":
    PICTURE.write_text(picture(), encoding="utf-8")
