"""Notebooks on the command line, and `--output json`."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("mypy")

from typedtensor.cli.notebooks import UnreadableError
from typedtensor.cli.notebooks.joining import Notebook
from typedtensor.cli.notebooks.magics import as_python

CELLS = [
    "\n%matplotlib inline\n!pip install x \\\n    y\nimport typedtensor as tt\nfrom sizes import head",
    None,
    "%%bash\necho $HOME (",
    "def make() -> tt.Tensor[tt.Rank0, tt.f32]:\n    return tt.zeros(())\nx = make()\nfiles = !ls\nhead?",
    "%%time\ndef make() -> tt.Tensor[tt.Rank0, tt.i64]:\n    return tt.arange(3).sum()\nx = make()\ndisplay(x, files)",
    "import asyncio\nawait asyncio.sleep(0)\n%time y = head(tt.ones((5, 3)))\ny + tt.ones((3,))\n",
]
COMPLAINT = "add: shapes (5, 4) and (3) do not broadcast"


def saved(cells):
    code = [{"cell_type": "code" if cell else "markdown", "source": (cell or "# (").splitlines(True)} for cell in cells]
    return json.dumps({"nbformat": 4, "metadata": {}, "cells": code}, indent=1)


@pytest.fixture(scope="module")
def typedtensor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "work").mkdir()
    (folder / "work" / "sizes.py").write_text("from typedtensor import nn\nhead = nn.Linear(3, 4)\n")
    (folder / "work" / "é.ipynb").write_text(saved(CELLS), encoding="utf-8-sig", newline="\r\n")
    (folder / "fine.IPYNB").write_text(saved(["import typedtensor as tt\nreveal_type(tt.ones((2,)))"]))
    (folder / "broken.ipynb").write_text(saved(["x = 1", "y = 2\ndef ("]))
    (folder / "cut.ipynb").write_text(saved(CELLS)[:50])
    (folder / "other.ipynb").write_text("[]")

    def run(*arguments):
        command = [sys.executable, "-m", "typedtensor", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


def test_check_reports_by_cell_and_line(typedtensor):
    status, output, _ = typedtensor("check", "work/é.ipynb", "fine.IPYNB")
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert (status, len(errors)) == (1, 1)
    assert errors[0].startswith(f"work/é.ipynb:cell 6:4: error: {COMPLAINT}")


def test_shapes_follow_each_definition_of_a_name(typedtensor):
    _, output, _ = typedtensor("shapes", "work/é.ipynb")
    lines = [line.partition("  # ") for line in output.splitlines()]
    assert [(code.strip(), note) for code, _, note in lines if note and "return" not in code] == [
        ("x = make()", "x: f32()"),
        ("x = make()", "x: i64()"),
        ("%time y = head(tt.ones((5, 3)))", "y: f32(5, 4)"),
    ]


def test_json_output(typedtensor):
    status, output, errors = typedtensor("shapes", "work/é.ipynb", "--output", "json")
    note = json.loads(output.splitlines()[-1])
    assert [note[key] for key in ("cell", "line", "name", "shape", "dtype")] == [6, 3, "y", ["5", "4"], "f32"]
    error = json.loads(errors)
    assert [status, *(error[key] for key in ("file", "cell", "line", "code"))] == [1, "work/é.ipynb", 6, 4, "shape"]
    status, output, _ = typedtensor("check", "--output", "json", "fine.IPYNB")
    assert (status, json.loads(output)["message"]) == (0, 'Revealed type is "Tensor[(2), f32]"')
    status, output, _ = typedtensor("check", "--output", "json", "absent.py")
    assert (status, "absent.py" in json.loads(output)["message"]) == (2, True)


@pytest.mark.parametrize(
    ("file", "cause"),
    [("cut", "cannot read cut.ipynb"), ("other", "not a notebook"), ("broken", "broken.ipynb:cell 2:2: error")],
)
def test_a_notebook_that_cannot_be_checked_is_no_success(typedtensor, file, cause):
    status, output, errors = typedtensor("check", f"{file}.ipynb")
    assert (status, cause in output + errors) == (2, True)


@pytest.mark.parametrize(
    "cell", ["x = (a\n     % b\n     != c)", 's = """\n%d\n!\n"""', "ls = 1\ncd = ls", "def ("], ids=range(4)
)
def test_python_is_never_taken_for_a_magic(cell):
    assert as_python(cell) == cell.split("\n")


def test_the_joined_program_computes_what_the_cells_do():
    cells = [
        "from typing import TypeVar\nseen = []\nT = TypeVar('T')\nx = é = 1\ndef f(x): return x + 1\nclass A: x = 5",
        "é = 'é'; x = f(x=x); seen.append(f'{é} {x}')\nT = TypeVar('T')\nseen.append([x for x in (7, x)])",
        "def f(n): return n and f(n - 1) + x\nclass A:\n  x = 6\n  def get(self) -> 'A': return self.x, x",
        "def bump():\n  global x\n  x += 10\nbump()\nfor x in (x, x + 1): pass",
        "seen += [f(2), A().get(), (lambda x: x)(0)]",
    ]
    notebook, plain, joined = Notebook(dict(enumerate(cells, 1))), {}, {}
    exec("\n".join(cells), plain)
    exec(notebook.program.split("\n", 2)[2], joined)
    assert joined["seen"] == plain["seen"]
    assert (joined["x"], joined["f"](1), joined["A"].x) == (1, 2, 5)  # The first of each keeps its name.
    assert notebook.restored(notebook.program).endswith("\n".join(cells) + "\n")


def test_the_language_of_a_notebook_is_that_of_its_last_run(tmp_path):
    path = tmp_path / "a.ipynb"
    path.write_text(json.dumps({"cells": [], "metadata": {"language_info": {"name": "julia"}, "kernelspec": {}}}))
    with pytest.raises(UnreadableError, match="its language is julia"):
        Notebook.read(path)
    metadata = {"language_info": {"name": "python"}, "kernelspec": {"language": "python3"}}
    path.write_text(json.dumps({"cells": [], "metadata": metadata}))
    assert Notebook.read(path).cells == {}
