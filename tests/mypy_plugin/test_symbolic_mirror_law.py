"""The mirror law for symbols: what mypy infers for a program, evaluated at random sizes, is what runs.

A program that mypy rejects fails for some sizes. And the two readers of annotations, the plugin's and that of
`tt.checked`, take the same arguments.
"""

import random
import re

import pytest

import typedtensor as tt

pytest.importorskip("mypy")

from typecheck import run

HEAD = """\
from dataclasses import dataclass
from typing import Literal as L, TypeVar, TypeVarTuple
import typedtensor as tt
from typedtensor import Add, Dim, FloorDiv, Mul, Tensor, f32, nn
A = TypeVar("A", bound=Dim)
B = TypeVar("B", bound=Dim)
Lead = TypeVarTuple("Lead")
@dataclass
class Config:
    c: int
    d: int
class Widen(nn.Module):
    def __init__(self, width: int) -> None:
        self.layer = nn.Linear(width, 2 * width + 1)
    def __call__(self, x: Tensor) -> Tensor:
        return self.layer(x)
"""
STEPS = [
    "x = tt.concat((x, x), {axis})",
    "x = tt.concat((x, tt.ones(({size}, x.shape[1]))))",
    "x = x.transpose(0, 1)",
    "x = x[::2]",
    "x = x.tile({size}, {axis})",
    "x = x @ tt.ones(({width}, {size}))",
    "x = x + tt.ones(({width},))",
    "x = nn.Linear({width}, {size})(x)",
    "x = nn.Sequential(nn.Linear({width}, {size}), nn.ReLU())(x)",
    "x = Widen({width}).layer(x)",
    "x = x.reshape((1, -1))",
    "x = x.sum({axis}, keepdims=True)",
    "x = tt.stack([x[0] for _ in range({size})])",
    "x = nn.Conv1d(1, 1, 3, stride=2, padding=1)(x[:, None])[:, 0]",
]


def program(chooser, number):
    """A function of declared and inferred sizes. Its last line is an error that shows the shape."""

    def size():
        name = chooser.choice(["a", "b", "cfg.c", "cfg.d", "n"])
        return chooser.choice([name, name, f"2 * {name}", f"{name} + 1", f"({name} + 1) // 2", f"{name} + cfg.c", "3"])

    def width():
        return chooser.choice(["x.shape[1]"] * 5 + ["x.shape[1] + 1", "2 * x.shape[1]", size()])

    steps = [chooser.choice(STEPS).format(axis=chooser.randint(0, 1), size=size(), width=width()) for _ in range(4)]
    lines = [f"def f{number}(a: A, b: B, n: int, cfg: Config) -> None:", f"x = tt.ones(({size()}, {size()}))", *steps]
    return "\n    ".join([*lines, "x.sum(9)"]) + "\n"


def outcome(namespace, name, sizes):
    """The message of the `ShapeError` that a function ends in."""
    config = namespace["Config"](sizes["c"], sizes["d"])
    with pytest.raises(tt.ShapeError) as raised:
        namespace[name](sizes["A"], sizes["B"], sizes["n"], config)
    return str(raised.value)


def shape_in(message, sizes):
    text = re.search(r"out of range for shape (\(.*\))", message)[1]
    return eval(text.replace("cfg.", ""), {}, sizes)


def test_inferred_shapes_are_what_runs(tmp_path, mypy_folder):
    chooser = random.Random(0)
    functions = [program(chooser, number) for number in range(150)]
    path = tmp_path / "symbolic_mirror.py"
    path.write_text(HEAD + "".join(functions))
    reports = {line: found for (_, line), found in run.reported([path], mypy_folder).items()}
    namespace = {"__name__": __name__}
    exec(path.read_text(), namespace)
    first, compared, rejected = HEAD.count("\n") + 1, 0, 0
    for number, text in enumerate(functions):
        last = first + text.count("\n") - 1
        errors = [message for line in range(first, last) for message in reports.get(line, ()) if "[shape]" in message]
        trials = [{name: chooser.randint(2, 7) for name in "ABncd"} for _ in range(6)]
        with tt.use_kernels("numpy"):
            outcomes = [outcome(namespace, f"f{number}", sizes) for sizes in trials]
        finished = [(sizes, message) for sizes, message in zip(trials, outcomes, strict=True) if "axis 9" in message]
        if errors:
            rejected += 1
            assert len(finished) < len(trials), f"{text}{errors}"
        else:
            (inferred,) = reports[last]
            assert "Any" not in inferred, f"{text}{inferred}"
            for sizes, message in finished:
                compared += 1
                assert shape_in(inferred, sizes) == shape_in(message, {}), f"{text}{inferred} at {sizes}"
        first = last + 1
    assert compared > 300
    assert rejected > 20


DIMS = ["A", "B", "L[2]", "Add[A, B]", "Mul[L[2], A]", "FloorDiv[A, L[2]]", "Add[A, L[1]]"]


def test_both_readers_of_annotations_take_the_same_arguments(tmp_path, mypy_folder):
    chooser, lines = random.Random(1), HEAD.splitlines()
    calls = {}
    for number in range(120):
        lead = chooser.choice(["", "*Lead, "])
        dims = chooser.choices(DIMS, k=2)
        a, b = chooser.randint(2, 5), chooser.randint(2, 5)
        sizes = dict(zip(DIMS, [a, b, 2, a + b, 2 * a, a // 2, a + 1], strict=True))
        extra = (3,) * chooser.randint(0, 2) if lead else ()
        second = [*extra, *(sizes[dim] for dim in dims)]
        if chooser.random() < 0.5:
            second[chooser.randrange(len(second))] += 1
        parameters = f"x: Tensor[tuple[{lead}A, B], f32], y: Tensor[tuple[{lead}{', '.join(dims)}], f32]"
        lines += ["@tt.checked", f"def g{number}({parameters}) -> None:", "    pass"]
        calls[number] = f"g{number}(tt.ones({(*extra, a, b)}), tt.ones({tuple(second)}))"
    namespace = {"__name__": __name__}
    exec("\n".join(lines), namespace)
    for call in calls.values():
        try:
            eval(call, namespace)
            lines.append(call)
        except tt.ShapeError:
            lines.append(f"{call}  # error")
    assert 30 < sum(line.endswith("# error") for line in lines) < 90
    path = tmp_path / "two_readers.py"
    path.write_text("\n".join(lines) + "\n")
    found = run.differences([path], run.reported([path], mypy_folder), once=False)
    assert not found, "\n".join(f"{lines[int(each.split(':')[1]) - 1]}\n    {each}" for each in found)
