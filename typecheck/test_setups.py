"""The plugin with mypy's cache, with its daemon, beside another plugin, and on newer syntax."""

import re
import subprocess
import sys

import pytest

from typecheck import run

LIBRARY = """\
from typing import Generic, Literal, TypeVar
import typedtensor as tt
from typedtensor import Dim, Mul, Rank1, Tensor, f32, nn

N = TypeVar("N", bound=Dim)

def widened(x: Tensor[Rank1[N], f32]) -> Tensor[Rank1[Mul[Literal[2], N]], f32]:
    return x.tile(2, 0)

class Model(nn.Module, Generic[N]):
    def __init__(self, n: N) -> None:
        self.layer = nn.Linear(n, 2 * n)
"""
PROGRAM = """\
import typedtensor as tt
from library import Model, widened

a = widened(tt.ones((3,))) + tt.ones((6,))
b = Model(3).layer(tt.ones((3,))) + tt.ones((6,))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("setups")


def errors(folder, *command):
    done = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode < 2, done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if ": error:" in line]


def follow_edits(folder, *command):
    library, program = folder / "library.py", folder / "program.py"
    library.write_text(LIBRARY)
    program.write_text(PROGRAM)
    assert errors(folder, *command) == []
    program.write_text(PROGRAM.replace("(6,)", "(70,)"))
    assert [error.count("shapes (6) and (70)") for error in errors(folder, *command)] == [1, 1]
    program.write_text(PROGRAM)
    library.write_text(re.sub(r"\b2\b", "10", LIBRARY))
    assert [error.count("shapes (30) and (6)") for error in errors(folder, *command)] == [1, 1]
    library.write_text(LIBRARY.replace("x.tile(2, 0)", "x"))
    assert [error.split(":")[:2] for error in errors(folder, *command)] == [["library.py", "8"]]


def test_the_newest_mypy_reads_the_programs_alike_afresh_and_from_its_cache(folder):
    for _ in range(2):
        assert run.differences(run.programs(), run.reported(run.programs(), folder)) == []


def test_edits_are_followed_through_the_cache(folder):
    run.configure(folder)
    follow_edits(folder, "mypy", "program.py", "library.py")


INFERRED = """\
from typing import Any
from typedtensor import Rank1, Tensor, f32, nn

def widener(n: int) -> nn.Linear:
    return nn.Linear(n, 2 * n)

class Model(nn.Module):
    def __init__(self, n: int) -> None:
        self.layer = widener(n)

    def __call__(self, x: Tensor[Rank1[Any], f32]) -> Tensor[Rank1[Any], f32]:
        return self.layer(x)
"""
USER = """\
import typedtensor as tt
from model import Model

def use(c: int, d: int) -> None:
    Model(c)(tt.ones((c,))) + tt.ones((2 * c,))
    Model(c).layer(tt.ones((d,)))
"""


def test_inferred_dims_and_their_count_come_through_the_cache(folder):
    def check(*flags):
        command = [sys.executable, "-m", "typedtensor", "check", "--disallow-any-unimported", *flags, "user.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    run.configure(folder)
    (folder / "model.py").write_text(INFERRED)
    (folder / "user.py").write_text(USER)
    clean = "Success: no issues found in 1 source file\nShapes known for 8 of 8 tensor expressions\n"
    assert check() == check() == clean
    (folder / "user.py").write_text(USER.replace("((c,))", "((c + 1,))"))
    assert "the input (c+1) must be c (at model.py:12, in Model.__call__)" in check()
    (folder / "user.py").write_text(USER)
    assert check() == clean
    assert "assert d == c  [assumed-equal]" in check("--strict-shapes")
    (folder / "model.py").write_text(INFERRED.replace("2 * n", "3 * n"))
    assert "shapes (3*c) and (2*c)" in check()


def test_workers_give_the_same_verdict(tmp_path):
    assert run.differences(run.programs(), run.reported(run.programs(), tmp_path, flags=["-n", "2"])) == []


def test_a_bug_stays_reported_when_only_an_imported_module_changes(folder):
    run.configure(folder)
    (folder / "wrong.py").write_text(USER.replace("((c,))", "((2 * c,))"))
    for model in (INFERRED, f"{INFERRED}epochs = 3\n"):
        (folder / "model.py").write_text(model)
        assert [error.split(":")[:2] for error in errors(folder, "mypy", "wrong.py")] == [["wrong.py", "5"]]


def test_an_edit_to_a_module_that_rules_import_is_followed(tmp_path):
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nplugins = {run.PLUGIN}\n[typedtensor]\nrules = own_rules\n")
    (tmp_path / "own_rules.py").write_text(
        "import factors\nfrom typedtensor.extend import Spec, rule\n@rule('ops.widened')\n"
        "def widened(op, x): return Spec((factors.FACTOR * x.shape[0],), x.dtype)\n"
    )
    (tmp_path / "ops.py").write_text("from typedtensor import Tensor\ndef widened(x: Tensor) -> Tensor: return x\n")
    (tmp_path / "user.py").write_text("import ops, typedtensor as tt\nops.widened(tt.ones((3,))) + tt.ones((6,))\n")
    for factor, count in ((2, 0), (30, 1)):
        (tmp_path / "factors.py").write_text(f"FACTOR = {factor}\n")
        assert len(errors(tmp_path, "mypy", "user.py")) == count


def test_edits_are_followed_by_the_daemon(tmp_path):
    run.configure(tmp_path)
    try:
        follow_edits(tmp_path, "mypy.dmypy", "run", "--timeout", "120", "--", "program.py", "library.py")
    finally:
        errors(tmp_path, "mypy.dmypy", "stop")


def test_type_parameter_syntax(tmp_path):
    # mypy's own parser reads syntax that is newer than the Python that runs it.
    programs = sorted((run.HERE / "python312").glob("*.py"))
    reports = run.reported(programs, tmp_path, flags=["--native-parser", "--python-version", "3.12"])
    differences = run.differences(programs, reports)
    if sys.version_info >= (3, 12):
        assert differences == []
    else:
        assert any("run mypy on a newer one" in each for each in differences)


def test_the_plugin_of_pydantic_still_speaks_after_ours(tmp_path):
    program = tmp_path / "settings.py"
    program.write_text(
        "import functools\nimport pydantic\nimport typedtensor as tt\n"
        "class Settings(pydantic.BaseModel, frozen=True):\n"
        "    width: int\n"
        "Settings.model_construct()  # error: Missing named argument\n"
        "functools.partial(chr, 'a')  # error: [arg-type]\n"
        "tt.zeros((Settings(width=3).width, 2)).sum(2)  # error: axis 2 is out of range\n"
    )
    assert run.differences([program], run.reported([program], tmp_path, beside=["pydantic.mypy"])) == []
