"""Which installed packages `typedtensor check` leaves unread, and its sign of life."""

import io
import os
import subprocess
import sys
import time

import pytest

pytest.importorskip("mypy")

from typedtensor.cli.check.large_packages import LARGE_PACKAGE_MODULES
from typedtensor.runtime import progress


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An installed `hub` that imports an installed `giant`."""
    folder = tmp_path_factory.mktemp("environment") / "site-packages"
    for name, text in {"giant": "def count() -> int: ...", "hub": "from giant import count as count"}.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "py.typed").touch()
        (folder / name / "__init__.py").write_text(text)
    for number in range(LARGE_PACKAGE_MODULES):
        (folder / "giant" / f"part{number}.py").touch()
    return folder


@pytest.mark.parametrize(
    ("files", "flags", "is_skipped"),
    [
        ({}, [], True),
        ({"mypy.ini": "[mypy]\n[mypy-giant.*]\nignore_missing_imports = True"}, [], True),
        ({"model.py": "def f():\n    from giant.part1 import x"}, [], False),
        ({"model.py": "import hub.giant"}, [], False),
        ({"model.py": "from own import a", "own/a.py": "from . import b", "own/b.py": "import giant"}, [], False),
        ({"mypy.ini": "[mypy]\nfollow_imports = normal"}, [], False),
        ({"mypy.ini": "[mypy]\n[mypy-giant.*]\nfollow_imports = silent"}, [], False),
        ({}, ["--follow-imports=normal"], False),
    ],
)
def test_a_large_package_is_skipped_unless_the_project_names_it(site, tmp_path, monkeypatch, files, flags, is_skipped):
    from mypy import modulefinder

    from typedtensor.cli.check.running import settings

    for name, text in ({"model.py": "import hub"} | files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(site)
    monkeypatch.syspath_prepend(tmp_path)  # mypy passes over the first entry.
    modulefinder.get_search_dirs.cache_clear()
    skipped = settings([*flags, "model.py"]).skipped
    modulefinder.get_search_dirs.cache_clear()
    assert ("giant" in skipped) == is_skipped
    assert not {"hub", "numpy"} & set(skipped)


def test_skipping_never_makes_an_error(site, tmp_path):
    def check(program):
        (tmp_path / "model.py").write_text(f"import hub\n{program}\n")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
        command = [sys.executable, "-m", "typedtensor", "check", "--strict", "model.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert 'Revealed type is "Any"' in check("reveal_type(hub.count())").stdout
    assert check("def f() -> int:\n    return hub.count()").returncode == 0


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_sees_progress_and_it_is_wiped(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.001)
    with progress.showing_progress("Checking", "imports are read once, and then cached"):
        for _ in range(1000 if is_terminal else 5):
            if not stream.getvalue():
                time.sleep(0.01)
    if is_terminal:
        *_, shown, wiped, rest = stream.getvalue().split("\r")
        assert (shown[:8], wiped, rest) == ("Checking", " " * len(shown), "")
    else:
        assert stream.getvalue() == ""
