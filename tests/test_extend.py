"""Ops and type functions from another package."""

import ast
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import typedtensor as tt
from typedtensor import extend
from typedtensor.extend import Op, Spec, rule
from typedtensor.testing import check_gradients

EXAMPLE = Path(__file__).parents[1] / "examples" / "extension"


@pytest.fixture
def signals(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("signals")


@rule("tests.same")
def same(op, x, *others):
    return x


def test_the_example_uses_public_names_only():
    public = {"typedtensor": tt.__all__, "typedtensor.extend": extend.__all__}
    trees = [ast.parse(path.read_text()) for path in EXAMPLE.glob("signals/*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    used = [(node.module, alias.name) for node in imports for alias in node.names if "typedtensor" in node.module]
    assert used
    assert all(name in public[module] for module, name in used)


def test_an_op_runs_is_guarded_and_has_gradients_of_any_order(signals, any_device):
    x = tt.tensor([[1.0, 4.0]], tt.f64, device=any_device)
    assert signals.pad(x, 1, 2).tolist() == [[0, 1, 4, 0, 0]]
    assert signals.pad(x.to("meta"), 1, 2).shape == (1, 5)
    check_gradients(lambda t: signals.pad(t * t, 1, 2).exp(), x / 4)
    traced = x.trace()
    first = (signals.pad(traced, 1, 0) ** 3).sum().backward(create_graph=True)[x]
    assert first.sum().backward()[x].tolist() == [[6, 24]]
    with pytest.raises(tt.ShapeError, match="pad: before must be at least 0, got -1"):
        signals.pad(x, -1, 0)


@rule("tests.three")
def three(op, x, y):
    return x, Spec((), x.dtype), Spec(x.shape, tt.bool_)


THREE = Op(
    "tests.three",
    lambda xp, x, y: (x * y, (x * x).sum(), x > y),
    lambda g, x, y: (g[0] * y + 2 * g[1] * x, g[0] * x),
)


@pytest.mark.parametrize("wrap", [lambda f: f, tt.jit])
def test_an_op_with_several_results(wrap, any_device):
    x, y = (tt.tensor(values, tt.f64, device=any_device) for values in ([1.0, 4.0], [3.0, 2.0]))
    with tt.use_kernels("auto"):
        assert [each.tolist() for each in wrap(THREE)(x, y)] == [[3, 8], 17, [False, True]]
    assert [each.shape for each in wrap(THREE)(x.to("meta"), y.to("meta"))] == [(2,), (), (2,)]
    check_gradients(wrap(lambda a, b: THREE(a, b)[0]), x, y)
    check_gradients(wrap(lambda a, b: (results := THREE(a, b))[0] * results[1]), x, y)
    product, square, _ = wrap(THREE)(x.trace(), y)
    assert product.sum().backward()[x].tolist() == [3, 2]
    assert square.backward(create_graph=True)[x].sum().backward()[x].tolist() == [2, 2]


def test_a_result_never_shares_memory_with_an_input():
    x = tt.ones((2,))
    Op("tests.same", lambda xp, a: a)(x).clear()
    assert x.tolist() == [1, 1]


def backward_through(gradient):
    return Op("tests.same", lambda xp, a: a, gradient)(tt.ones((2,)).trace()).sum().backward()


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: Op("tests.absent", abs), LookupError, "no rule is registered as 'tests.absent'"),
        (lambda: Op("tests.same", lambda xp, a: a[1:])(tt.ones((2,))), tt.ShapeError, r"gave f32\(1\), but the rule"),
        (lambda: Op("tests.same", lambda xp, a: a > 0)(tt.ones((2,))), tt.DTypeError, "the kernel gave bool_"),
        (lambda: Op("tests.same", abs)(tt.ones((2,)), [1]), tt.DTypeError, r"got \(Tensor, list\)"),
        (lambda: Op("tests.three", lambda xp, a, b: a)(*tt.ones((2, 3))), TypeError, "a tuple of 3 arrays"),
        (lambda: backward_through(None), NotImplementedError, "same: it has no gradient"),
        (lambda: backward_through(lambda g, a: g), TypeError, "must give a tuple"),
        (lambda: backward_through(lambda g, a: (g[1:],)), tt.ShapeError, "the gradient of same: shapes"),
    ],
)
def test_a_faulty_op_is_stopped(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_mypy_checks_the_example_and_follows_a_change_to_its_rules(tmp_path):
    pytest.importorskip("mypy")
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nplugins = typedtensor.mypy_plugin\n[typedtensor]\nrules = signals.rules\n"
    )
    usage, rules = tmp_path / "usage.py", tmp_path / "signals" / "rules.py"
    usage.write_text(usage.read_text() + "raise SystemExit('mypy must not run the program')\n")

    def errors():
        done = subprocess.run([sys.executable, "-m", "mypy", "usage.py"], cwd=tmp_path, capture_output=True, text=True)
        return [line for line in (done.stdout + done.stderr).splitlines() if "error:" in line]

    marked = [(at, line.partition("# error: ")[2]) for at, line in enumerate(usage.read_text().splitlines(), 1)]
    expected = [f"usage.py:{at}: error: {message}" for at, message in marked if message]
    assert [found[: len(start)] for found, start in zip(errors(), expected, strict=True)] == expected
    rules.write_text(rules.read_text().replace("elements on its last axis", "to spare"))
    assert "does not have 1 to spare" in errors()[-1]
    rules.write_text("1 / 0\n")
    assert "cannot load the rules in signals.rules: ZeroDivisionError" in errors()[0]
