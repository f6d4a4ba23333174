"""The `typedtensor` command, run as a user runs it."""

import json
import subprocess
import sys

import pytest

from typedtensor.cli import main

pytest.importorskip("mypy")

PROGRAM = """\
import numpy as np
import sklearn
import typedtensor as tt
from typedtensor import nn

def unannotated():
    x = tt.zeros((5, 3))
    x = nn.Linear(3, 4)(x)
    return x + tt.ones((3,))

def lost(n: int, known: tt.Tensor[tt.Rank1[tt.Dim], tt.i64]) -> None:
    data = tt.from_numpy(np.load("data.npy")).astype(tt.f64)
    later = data.relu()
    left, right = tt.ones((n, 4)).split(2, 1)
    for row in tt.ones((2, 7)):
        count = n + 1
"""
SUCCESS = "Success: no issues found in 1 source file\nShapes known for 1 of 1 tensor expressions\n"
COMPLAINT = "model.py:9: error: add: shapes (5, 4) and (3) do not broadcast"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    # As an editor on Windows would save it.
    (folder / "model.py").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    (folder / "fine.py").write_text("import typedtensor as tt\n\nx = tt.zeros((2,))\n")
    return folder


def typedtensor(folder, *arguments):
    return subprocess.run([sys.executable, "-m", "typedtensor", *arguments], cwd=folder, capture_output=True, text=True)


def test_check_needs_no_configuration(project):
    done = typedtensor(project, "check", "model.py")
    assert done.returncode == 1
    assert done.stdout.startswith(COMPLAINT)
    assert "Found 1 error in 1 file" in done.stdout
    done = typedtensor(project, "check", "fine.py")
    assert (done.returncode, done.stdout) == (0, SUCCESS)


def test_shapes_are_printed_beside_the_source(project):
    done = typedtensor(project, "shapes", "model.py")
    lines = [line.partition("  # ") for line in done.stdout.splitlines()]
    assert [code.rstrip() for code, _, _ in lines] == PROGRAM.splitlines()
    assert [note for _, _, note in lines if note] == [
        "x: f32(5, 3)",
        "x: f32(5, 4)",
        "known: i64(known.shape[0])",
        "data: f64[Any] <- shape lost to Any",
        "later: f64[Any]",
        "left: f32(n, 2); right: f32(n, 2)",
        "row: f32(7)",
    ]
    assert (done.returncode, done.stderr.startswith(COMPLAINT)) == (1, True)


def test_the_settings_of_a_project_come_before_the_recommended_ones(tmp_path, monkeypatch):
    from typedtensor.cli.check.running import settings

    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").touch()
    (tmp_path / "pyproject.toml").write_text(
        '[tool.mypy]\nfiles = ["a.py"]\ncheck_untyped_defs = false\ndisable_error_code = ["reshape-order"]\n'
    )
    sources, options, *_ = settings([])
    assert [source.path for source in sources] == ["a.py"]
    assert (options.check_untyped_defs, options.allow_redefinition) == (False, True)
    assert set(options.disable_error_code) == {"reshape-order", "import-untyped"}
    assert settings(["--check-untyped-defs"]).options.check_untyped_defs


@pytest.mark.parametrize("command", ["check", "shapes"])
@pytest.mark.parametrize(("file", "cause"), [("absent.py", "No such file"), ("broken.py", "[syntax]")])
def test_a_file_that_cannot_be_checked_is_named_with_the_cause(tmp_path, command, file, cause):
    (tmp_path / "broken.py").write_text("def (\n")
    done = typedtensor(tmp_path, command, file)
    assert done.returncode == 2
    assert file in done.stdout + done.stderr
    assert cause in done.stdout + done.stderr


def test_types_are_printed_as_shapes_and_rules_need_no_mypy_table(project):
    (project / "pyproject.toml").write_text('[tool.typedtensor]\nrules = ["own_rules"]\n')
    (project / "own_rules.py").write_text(
        "from typedtensor.extend import Spec, rule\n\n@rule('doubling.doubled')\n"
        "def doubled(op, x):\n    return Spec((2 * x.shape[0],), x.dtype)\n"
    )
    (project / "doubling.py").write_text(
        "from typing import TypeVar\nfrom typedtensor import Dim, Rank1, Tensor, f32\nT = TypeVar('T', bound=Dim)\n"
        "def doubled(x: Tensor) -> Tensor:\n    return x\n"
        "def f(x: Tensor[Rank1[T], f32]) -> Tensor[Rank1[T], f32]:\n    return doubled(x)\n"
    )
    done = typedtensor(project, "check", "doubling.py")
    (project / "pyproject.toml").unlink()
    assert '(got "Tensor[(2*T), f32]", expected "Tensor[(T), f32]")' in done.stdout


def test_json_columns_count_characters(project):
    line = 'note = "é😀"; tt.ones((2,)).sum(3); count: int = "é"'
    (project / "accents.py").write_text(f"import typedtensor as tt\n{line}\n", encoding="utf-8")
    done = typedtensor(project, "check", "--output", "json", "accents.py")
    records = map(json.loads, done.stdout.splitlines())
    assert [line[each["column"] : each["end_column"]] for each in records] == ["tt.ones((2,)).sum(3)", '"é"']


def test_a_closed_pipe_prints_no_traceback(project):
    command = [sys.executable, "-m", "typedtensor", "check", "model.py"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 2)


def test_a_cache_that_cannot_be_written_is_named(project):
    done = typedtensor(project, "check", "--cache-dir", "fine.py/cache", "fine.py")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "cannot use the cache in fine.py/cache" in done.stdout


@pytest.mark.parametrize("version", ["1.19.1", "2.6.0+dev.abc"])
def test_a_mypy_outside_the_range_is_refused(monkeypatch, capsys, version):
    monkeypatch.setattr("mypy.version.__version__", version)
    assert main(["check", "any.py"]) == 2
    assert f"needs mypy 2.0 to 2.5, got {version}" in capsys.readouterr().err


def test_shapes_needs_neither_mypy_nor_numpy(project):
    blocked = "import sys; sys.modules.update(mypy=None, numpy=None); from typedtensor.cli import main; exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", blocked, "shapes", "model.py"], cwd=project, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.startswith(COMPLAINT)) == (1, True)


def test_check_prints_a_shape_error_before_mypy_starts(project, monkeypatch, capsys):
    def interrupted(*arguments, **named):
        raise KeyboardInterrupt

    monkeypatch.chdir(project)
    monkeypatch.setattr("mypy.build.build", interrupted)
    with pytest.raises(KeyboardInterrupt):
        main(["check", "model.py"])
    assert capsys.readouterr().out.startswith(COMPLAINT)


HELPER = "import typedtensor as tt\ndef f(x):\n    return x.sum(1){}\nf(tt.ones((2,))){}\n"


@pytest.mark.parametrize(
    ("text", "settings", "status"),
    [
        (HELPER.format("", ""), "", 1),
        (HELPER.format("", "  # type: ignore[shape]"), "", 0),
        (HELPER.format("  # type: ignore", ""), "", 0),
        (HELPER.format("", "  # type: ignore[dtype]"), "", 1),
        (HELPER.format("", "; '# type: ignore'"), "", 1),
        ("# type: ignore\n" + HELPER.format("", ""), "", 0),
        ('# mypy: disable-error-code="dtype, shape"\n' + HELPER.format("", ""), "", 0),
        (HELPER.format("", ""), "[mypy-ignored]\nignore_errors = True", 0),
        (HELPER.format("", ""), "disable_error_code = shape\n[mypy-ignored.*]\nenable_error_code = shape", 1),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("command", ["shapes", pytest.param("check", marks=pytest.mark.slow)])
def test_both_commands_ignore_what_mypy_is_told_to(project, command, text, settings, status):
    (project / "ignored.py").write_text(text)
    (project / "mypy.ini").write_text(f"[mypy]\n{settings}\n")
    done = typedtensor(project, command, "ignored.py")
    (project / "mypy.ini").unlink()
    assert (done.returncode, (done.stdout + done.stderr).count(": error: ")) == (status, status)
