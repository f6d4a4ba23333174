"""Where the plugin may lean on mypy, and what it does about a broken rule."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from typedtensor import nn
from typedtensor.shapes.registry import RULES, type_arguments_of

pytest.importorskip("mypy")

from typecheck import run
from typedtensor import mypy_plugin

# The plugin API, syntax trees, types, and the algebra of types.
STABLE = "plugin options errors errorcodes nodes operators types subtypes maptype expandtype erasetype copytype argmap"


def test_one_module_owns_the_private_api_of_mypy():
    imported = {
        (path.name, node.module if node.module != "mypy" else f"mypy.{alias.name}")
        for path in Path(mypy_plugin.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "mypy"
        for alias in node.names
    }
    assert {file for file, module in imported if module.removeprefix("mypy.") not in STABLE.split()} == {"internals.py"}


def test_type_arguments_have_the_names_of_the_layers_variables():
    records = {name: type_arguments_of(RULES[call]) for name in nn.__all__ if (call := f"nn.{name}.__call__") in RULES}
    assert sum(map(bool, records.values())) > 15
    for name, record in records.items():
        if record:
            assert record._fields == tuple(variable.__name__ for variable in getattr(nn, name).__parameters__)


@pytest.mark.slow
def test_a_broken_rule_is_reported_where_it_left_code_unchecked(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text(
        "from typedtensor.shapes.registry import rule\n@rule('Tensor.exp')\ndef exp(op, x): return x.shap\n"
    )
    (tmp_path / "program.py").write_text("import typedtensor as tt\ntt.ones((2,)).exp()\n")
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nplugins = {run.PLUGIN}\n[typedtensor]\nrules = broken\n")

    def check():
        command = [sys.executable, "-m", "mypy", "--show-traceback", "program.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "no attribute 'shap'" in check().stdout
    monkeypatch.delenv("TYPEDTENSOR_PLUGIN_DEBUG")
    done = check()
    assert (done.returncode, done.stdout.count("program.py:2: error: This was not checked")) == (1, 1)
    assert "no attribute 'shap'" in done.stdout
