"""On known sizes, the checker reports exactly the programs that raise when they are run.

The programs have no annotations, and pass their sizes through helpers, classes, flags, containers and loops.
"""

import random

import pytest

import typedtensor as tt
from typedtensor.evaluator import Project

# Each of these is right for some arguments, so only a call can be at fault.
LIBRARY = """\
import functools
from dataclasses import dataclass

import typedtensor as tt
from typedtensor import nn


@dataclass
class Config:
    width: int
    hidden: int = 3
    depth: int = 1
    residual: bool = False


def project(x, inputs, outputs=2):
    return x @ tt.ones((inputs, outputs), x.dtype)


def turned(x, flag):
    return x.transpose(0, 1) if flag else x


def biased(x, bias=None):
    if bias is not None:
        x = x + bias
    return x


def chain(*steps):
    def run(x):
        for step in steps:
            x = step(x)
        return x

    return run


def twice(function):
    @functools.wraps(function)
    def wrapper(x, *arguments, **named):
        return function(function(x, *arguments, **named), *arguments, **named)

    return wrapper


def parts(x, count):
    for part in x.split(count, 1):
        yield part.tanh()


class Block(nn.Module):
    def __init__(self, cfg):
        self.cfg = cfg
        self.layer = nn.Linear(cfg.width, self.outputs)

    @property
    def outputs(self):
        return self.cfg.hidden

    def __call__(self, x):
        y = self.layer(x)
        return x + y if self.cfg.residual else y


class Deep(Block):
    def __init__(self, cfg, inner):
        super().__init__(cfg)
        self.rest = [nn.Linear(inner, cfg.hidden) for _ in range(cfg.depth)]

    def __call__(self, x):
        x = super().__call__(x)
        for layer in self.rest:
            x = layer(x)
        return x


class Cache:
    def __init__(self, width):
        self.rows = tt.zeros((0, width))

    def add(self, x):
        self.rows = tt.concat((self.rows, x))
        return self.rows
"""
STEPS = [
    "x = project(x, {width}, {size})",
    "x = project(x, outputs={size}, inputs={width})",
    "x = project(x, **dict(inputs={width}))",
    "x = turned(x, {flag})",
    "x = biased(x, tt.ones(({width},)) if {flag} else None)",
    "x = biased(x, tt.ones(({rows}, 1), {dtype}))",
    "x = chain(nn.Linear({width}, {size}), nn.ReLU(), functools.partial(turned, flag={flag}))(x)",
    "x = twice(project)(x, {width}, {width})",
    "x = tt.concat(list(parts(x, {count})), {axis})",
    "x = Block(Config({width}, {size}))(x)",
    "x = Block(Config({width}, {width}, residual={flag}))(x)",
    "x = Deep(Config({width}, n, depth={count}), {n})(x)",
    "x = tt.jit(nn.Sequential(nn.Linear({width}, n), nn.Linear({n}, {size})))(x)",
    "x = {{'wide': nn.Linear({width}, 2 * n), 'same': nn.LayerNorm({width})}}['wide' if {flag} else 'same'](x)",
    "cache = Cache({width})\nfor _ in range({count}):\n    y = cache.add(x)\nx = y",
    "rows = []\nfor at, row in enumerate(x):\n    rows.append(row[: 2 + at * {rare}])\nx = tt.stack(rows)",
    "for a, b in zip(({width}, n), ({n}, {size})):\n    x = project(x, a, b)",
    "while x.shape[0] < {size}:\n    x = tt.concat((x, tt.ones((1, {width}))))",
    "if x.shape[1] % 2 == 0 or {rare}:\n    x = x.reshape((x.shape[0], 2, -1)).sum(1)",
    "with tt.no_grad():\n    x = x.mean({axis}, keepdims=True) - tt.ones(({rows}, 1))",
    "flag = not flag\nn += 1",
]


class Draws:
    """Source text for arguments, which mostly fit `x` and now and then do not."""

    def __init__(self, chooser, shape):
        self.chooser, self.shape = chooser, shape

    def __getitem__(self, name):
        choose, (rows, width) = self.chooser.choice, self.shape
        usual, *wrong = {
            "width": (choose([width, "x.shape[1]", "x.shape[-1]"]), width + 1, rows, "n"),
            "rows": (choose([rows, "len(x)"]), rows + 1, width),
            "n": ("n", "n + 1", 3),
            "dtype": ("tt.f32", "tt.f64"),
            "rare": (False, True),
            "size": (choose([2, 3, 4, 6, "n", "2 * n"]),),
            "count": (choose([1, 1, 2, 3]),),
            "axis": (choose([0, 1, -1]),),
            "flag": (choose([True, False, "flag", "not flag", "n > 2"]),),
        }[name]
        return choose(wrong) if wrong and self.chooser.random() < 0.1 else usual


def program(chooser, scope):
    """A function's body, which stops at the first step that raises, and that step's error if there is one."""
    lines = [
        f"n, flag = {chooser.randint(2, 4)}, {chooser.random() < 0.5}",
        f"x = tt.ones((n, {chooser.randint(2, 6)}))",
    ]
    exec("\n".join(lines), scope)
    for step in chooser.choices(STEPS, k=4):
        lines.append(step.format_map(Draws(chooser, scope["x"].shape)))
        try:
            exec(lines[-1], scope)
        except (tt.ShapeError, tt.DTypeError) as error:
            return lines, "shape" if isinstance(error, tt.ShapeError) else "dtype"
    return lines, None


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_checker_reports_the_programs_that_raise_and_no_others(tmp_path, monkeypatch, count):
    monkeypatch.setattr(tt, "jit", lambda function: function)  # Compiling would only take time.
    chooser, scope, text, expected = random.Random(count), {"__name__": __name__}, "from library import *\n", {}
    exec(LIBRARY, scope)
    with tt.use_kernels("numpy"):
        for number in range(count):
            lines, code = program(chooser, scope)
            first = text.count("\n") + 1
            text += "\n    ".join([f"def f{number}():", *"\n".join(lines).split("\n")]) + "\n"
            expected[range(first, text.count("\n") + 1)] = [code] if code else []
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "programs.py").write_text(text)
    assert Project().analyse(tmp_path / "library.py").findings == []
    findings = [
        each for each in Project().analyse(tmp_path / "programs.py").findings if each.code in ("shape", "dtype")
    ]
    assert 0.2 * count < sum(map(len, expected.values())) < 0.7 * count
    for lines, codes in expected.items():
        found = [each for each in findings if each.place.span.line in lines]
        source = "\n".join(text.splitlines()[lines.start - 1 : lines.stop - 1])
        assert sorted({each.code for each in found}) == codes, f"{source}\n{[each.message for each in found]}"
