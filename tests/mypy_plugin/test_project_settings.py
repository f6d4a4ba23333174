"""Finding and reading `[tool.typedtensor]`."""

import pytest

from typedtensor.evaluator.settings import SettingsError, project_settings

TABLE = '[tool.typedtensor]\nrules = ["signals.rules"]\nstrict-shapes = true\n'
SECTION = "[typedtensor]\nrules = signals.rules\nstrict-shapes = True\n"


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "root" / ".git").mkdir(parents=True)
    (tmp_path / "root" / "source").mkdir()
    monkeypatch.chdir(tmp_path / "root")
    return (tmp_path / "root").resolve()


@pytest.mark.parametrize("start", [".", "source"])
@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"pyproject.toml": TABLE}, None),
        ({"pyproject.toml": f"[tool.mypy]\n{TABLE}"}, "pyproject.toml"),
        ({"pyproject.toml": TABLE, "mypy.ini": "[mypy]\n"}, "mypy.ini"),
        ({"pyproject.toml": TABLE, "source/pyproject.toml": "[project]\ndependencies = ['typedtensor']"}, None),
        ({"pyproject.toml": "[tool.mypy]\n", "setup.cfg": SECTION}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.typedtensor]\n", "other.ini": f"[mypy]\n{SECTION}"}, "other.ini"),
    ],
)
def test_the_table_is_found_wherever_the_settings_of_mypy_are(root, monkeypatch, files, chosen, start):
    for name, text in files.items():
        (root / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(root / start)
    assert project_settings(chosen and str(root / chosen)) == (("signals.rules",), True, root)


def test_a_table_outside_the_repository_does_not_count(root):
    (root.parent / "pyproject.toml").write_text(TABLE)
    assert project_settings(None) == ((), False, None)


@pytest.mark.parametrize(
    ("line", "words"),
    [("rules = [1]", "list of module names"), ("strict-shapes = 'very'", "true or false"), ("rules = [", "Invalid")],
)
def test_a_faulty_table_is_named(root, line, words):
    (root / "pyproject.toml").write_text(f"[tool.typedtensor]\n{line}")
    with pytest.raises(SettingsError) as caught:
        project_settings(None)
    assert "pyproject.toml: error: " in str(caught.value)
    assert words in str(caught.value)
