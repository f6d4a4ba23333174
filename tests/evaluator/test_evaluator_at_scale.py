"""The evaluator's work is bounded, and large bodies of real code draw no report and no fault."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from evaluator.marked import HEADER, reports

from typedtensor.evaluator import limits
from typedtensor.evaluator.checking import Evaluator
from typedtensor.evaluator.project import analysed
from typedtensor.evaluator.sources import Finder, Source, home_of
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.type_arguments import Dense


def rules_run(monkeypatch, text):
    count, rule = [], RULES["nn.Linear.__call__"]

    def counted(layer: Dense, x: Spec) -> Spec:
        count.append(None)
        return rule(layer, x)

    monkeypatch.setitem(RULES, "nn.Linear.__call__", counted)
    Evaluator(Source(Path("program.py"), "program", HEADER + text), Finder([], {}), False).check()
    monkeypatch.undo()
    return len(count)


@pytest.mark.parametrize("turns", ["range(3)", "range(n)", "unknown"])
def test_twenty_nested_loops_take_few_turns_and_still_show_a_bug(monkeypatch, turns):
    lines = [
        f"{'    ' * depth}for i{depth} in {turns}:\n{'    ' * depth}    total{depth} = 0" for depth in range(1, 21)
    ]
    body = "    " * 21 + "x = tt.concat((x, layer(x)))"
    text = "\n".join(["def f(n: int, unknown):", "    x, layer = tt.ones((1, 4)), nn.Linear(4, 4)", *lines, body, ""])
    assert 0 < rules_run(monkeypatch, text) < 2 * limits.TURNS_IN_A_NEST
    assert [code for _, code, _ in reports(text + "    x @ tt.ones((5, 2))")] == ["shape"]


def test_calls_that_double_at_each_level_are_run_once_each(monkeypatch):
    levels = [f"def f{at}(x, layer):\n    return f{at - 1}(f{at - 1}(x, layer), layer)" for at in range(1, 25)]
    text = "\n".join(["def f0(x, layer):\n    return layer(x)", *levels, "f24(tt.ones((2, 4)), nn.Linear(4, 4))"])
    assert 0 < rules_run(monkeypatch, text) <= 2


def test_like_blocks_cost_one_call_between_them_and_an_odd_one_is_still_seen(monkeypatch):
    text = """
class Block(nn.Module):
    def __init__(self, width):
        self.layers = [nn.Linear(width, 4)]
    def __call__(self, x):
        return self.layers[0](x)
nn.Sequential(*[Block({}) for at in range(40)])(tt.ones((2, 4)))
"""
    assert rules_run(monkeypatch, text.format(4)) < 20
    assert len(reports(text.format("4 + (at == 37)"))) == 1


def test_many_flags_do_not_multiply_the_work(monkeypatch):
    tests = "".join(f"    if flags.f{at}:\n        x = tt.concat((x, layer(x)[: {at + 1}]))\n" for at in range(40))
    text = f"def f(flags, layer: nn.Linear[L[4], L[4]]):\n    x = tt.ones((50, 4))\n{tests}"
    assert 40 <= rules_run(monkeypatch, text) <= 40 * limits.ALTERNATIVES
    assert len(reports(text + "    x.sum(2)")) == 1


def test_it_imports_neither_mypy_nor_numpy():
    code = "import sys, typedtensor.evaluator; assert not {'mypy', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("package", ["typedtensor", "transformers"])
def test_a_large_package_draws_no_report(package):
    """It takes about a dozen files. `TYPEDTENSOR_EVERY_FILE=1` takes them all, which is far slower."""
    if (spec := find_spec(package)) is None:
        pytest.skip(f"{package} is not installed")
    paths = sorted(Path(spec.origin).parent.rglob("*.py"))
    found = []
    for path in paths if os.environ.get("TYPEDTENSOR_EVERY_FILE") else paths[:: len(paths) // 12]:
        home, name = home_of(path)
        finder = Finder([home], {})
        found += analysed(finder.read(path, name), finder, False)[0].findings
    assert found == []
