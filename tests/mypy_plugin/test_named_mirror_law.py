"""The mirror law on named shapes.

Every name has the size 12, so names alone tell axes apart, and no bare size is ever that large. mypy must then reject
what raises, in the same words but for the sizes. Otherwise each axis of the result must answer to the same name for
mypy as it does at run time.
"""

import re
from random import Random

import pytest
from test_mirror_law import RANKS, ROWS, SOURCES, Draws, run

import typedtensor as tt
from typedtensor import nn
from typedtensor.runtime.dtypes import marker

SIZE = 12
NAMES = {name: type(name, (tt.Axis,), {}) for name in ("Rows", "Time", "Keys", "Width", "Other")}
NAMED_CALLS = {
    "rename": "x.rename({name}, {name})",
    "align_to": "x.align_to({like}) ;; x.sum(0).align_to(x)",
    "reshape": "x.reshape({shape}) ;; x.reshape((x.shape[0], -1))",
}
# For these, whether the op fails depends on what the size is, which mypy does not know.
BY_SIZE = ("as_shape", "diagonal", "svd", "qr", "nn.Input nn.Input.__call__")


class Sized:
    """The source of a named size."""

    def __init__(self, name):
        self.name = name

    def __repr__(self):
        return f"{self.name}({SIZE})"


class NamedDraws(Draws):
    def dim(self, axis):
        usual = self.own_shape[axis] if -len(self.own_shape) <= axis < len(self.own_shape) else 2
        return self.mostly(usual, 1, Sized("Other"), Sized("Time"))

    def name(self):
        return self.mostly(self.random.choice(self.own_shape).name, "Other")

    def axis(self):
        return Source(self.name()) if self.random.random() < 0.8 else super().axis()

    def order(self):
        return ", ".join(dim.name for dim in self.random.sample(self.own_shape, len(self.own_shape)))

    def nested(self, shape=None):
        return [1, 2]

    def subscript(self):
        choices = ["0", "-1", ":", "1:", ":-1", "::2", "::-1", ":3", "-2:", "None", "..."]
        return ", ".join(self.random.choices(choices, k=self.random.randint(1, 3)))


class Source(str):
    __repr__ = str.__str__


def stated(source, result):
    """Lines that mypy passes if it sees the result's names as they are."""
    dtype, names = f"tt.{marker(result.dtype)}", [type(dim).__name__ for dim in result.shape]
    if all((dim == SIZE) == (name != "int") and dim <= SIZE for dim, name in zip(result.shape, names, strict=True)):
        dims = ", ".join(f"L[{dim}]" if name == "int" else name for dim, name in zip(result.shape, names, strict=True))
        return [f"assert_type({source}, Tensor[tuple[{dims or '()'}], {dtype}])"]
    lines = [f"y = {source}"]
    for axis, name in enumerate(names):
        if name != "int" and names.count(name) == 1:
            lines.append(f"assert_type(y.rename({name}, Found).shape[{axis}], Found)")
    return lines


def program(random, row):
    rank = next((needed for word, needed in RANKS.items() if word in row), random.randint(1, 3))
    shape = tuple(map(Sized, random.sample(list(NAMES)[: max(rank, 4)], rank)))
    dtype = f"tt.{ROWS[row].dtypes[1] if row in ROWS else tt.f32}"
    made = f"tt.ones({shape}, {dtype})"
    source = random.choice((SOURCES | NAMED_CALLS)[row].split(" ;; ")).format_map(NamedDraws(random, shape, dtype))
    scope = {"tt": tt, "nn": nn, **NAMES}
    try:
        result = eval(source, scope | {"x": eval(made, scope)})
    except (tt.ShapeError, tt.DTypeError) as error:
        words = str(error)
        # A size that is worked out is a number to one side and a formula to the other.
        has_arithmetic = re.search(r"=\d|\d\d", words.replace(f"={SIZE}", ""))
        return [f"x = {made}", f"{source}  # error{'' if has_arithmetic else f': {words}'}"]
    except (IndexError, ValueError, TypeError, ArithmeticError, RuntimeError):
        return ["pass"]
    if isinstance(result, tuple):
        source, result = f"{source}[0]", result[0]
    return [f"x = {made}", *(stated(source, result) if isinstance(result, tt.Tensor) else [source])]


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.slow)], ids=["few", "many"])
def test_mypy_and_run_time_agree_on_names(seeds, tmp_path, mypy_folder):
    with tt.use_kernels("numpy"):
        programs = [program(Random(f"{seed} {row}"), row) for seed in seeds for row in SOURCES if row not in BY_SIZE]
    path = tmp_path / "named_mirror.py"
    path.write_text(
        '# mypy: disable-error-code="reshape-order, lost-write, useless-axis, func-returns-value"\n'
        "from typing import Literal as L, assert_type\nimport typedtensor as tt\nfrom typedtensor import Tensor, nn\n"
        + "".join(f"class {name}(tt.Axis): ...\n" for name in (*NAMES, "Found"))
        + "".join(f"def f{at}() -> None:\n    " + "\n    ".join(lines) + "\n" for at, lines in enumerate(programs))
    )
    lines = path.read_text().splitlines()
    assert min(sum(mark in line for line in lines) for mark in ("# error: ", "assert_type")) > 25 * len(seeds)
    found = run.differences([path], run.reported([path], mypy_folder), once=False)
    numbers = [int(each.split(":")[1]) for each in found]
    assert not found, "\n".join(
        f"{lines[at - 2]}\n{lines[at - 1]}\n    {each}" for at, each in zip(numbers, found, strict=True)
    )
