"""The steps of a program, and the list that collects them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

from typedtensor.codegen.ir.loops import Kernel
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.ir.targets import Target
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.runtime.precision import Precision
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, i64

# Element operations that make a chunk worth handing to another thread.
GRAIN = 1 << 15
MOST_CHUNKS = 64


def chunks_for(work: int, items: int, most: int = MOST_CHUNKS) -> int:
    """It depends on sizes alone, so sums come out the same whichever threads take the chunks."""
    return max(1, min(work // GRAIN, items, most))


class Launch:
    """A kernel over `items`, which the CPU cuts into `chunks` equal runs."""

    def __init__(self, kernel: Kernel, items: int, chunks: int, arguments: dict[str, Any]) -> None:
        self.kernel = kernel
        self.items = items
        self.chunks = chunks
        self.arguments = [arguments[parameter.name] for parameter in kernel.parameters]
        self.views = [argument for argument in self.arguments if isinstance(argument, View)]
        self.label: int | None = None
        self.by_rows: View | None = None  # Its output, if the items are that output's rows.
        self.follows = False  # Each chunk runs straight after the previous launch's, while that is in cache.
        self.joins = False  # It has the previous launch's kernel and no data in common, so one grid runs both.
        self.in_place: list[tuple[Buffer, Buffer]] = []  # Inputs that an output may be written over.

    def moved(self, moves: Mapping[Buffer, tuple[Buffer, int]], label: int | None) -> "Launch":
        """The same launch over other buffers, each with a shift of its views."""

        def move(view: View) -> View:
            old, dtype, shape, strides, offset = view
            new, shift = moves[old]
            return View(new, dtype, shape, strides, offset + shift)

        copy = object.__new__(Launch)
        vars(copy).update(vars(self), label=label)
        copy.arguments = [move(x) if type(x) is View else x for x in self.arguments]
        copy.views = [x for x in copy.arguments if type(x) is View]
        copy.by_rows = self.by_rows and move(self.by_rows)
        copy.in_place = [(moves[old][0], moves[new][0]) for old, new in self.in_place]
        return copy


class ArrayStep:
    """An array kernel, for an op that has no generated one. With no function, the point where checks must be read."""

    follows = joins = False

    def __init__(self, function: Callable[..., Array] | None, views: Sequence[View]) -> None:
        self.function = function
        self.views = list(views)  # The inputs, and then the output.
        self.label: int | None = None


class ProductStep:
    """c = a @ b by a GPU's BLAS, for stacks of matrices that it can read where they lie."""

    follows = joins = False

    def __init__(self, a: View, b: View, c: View, precision: Precision) -> None:
        self.views = [a, b, c]  # Each of shape (stack, rows, columns).
        self.precision = precision
        self.label: int | None = None


Step: TypeAlias = Launch | ArrayStep | ProductStep


@lru_cache(maxsize=1024)
def _dense_layout(shape: Dims) -> tuple[Dims, Dims]:
    return View.of(Buffer(), i64, shape)[2:4]


class StepList:
    """Steps in the order that they run, and the memory that they work in."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.steps: list[Step] = []
        self.label: int | None = None  # What the steps that are added now belong to, for a profile.

    def add(self, step: Step) -> None:
        step.label = self.label
        self.steps.append(step)

    def launch(self, kernel: Kernel, items: int, chunks: int, **arguments: Any) -> Launch:
        launch = Launch(kernel, items, chunks, arguments)
        if items:
            self.add(launch)
        return launch

    def temporary(self, shape: Dims, dtype: ElementType) -> View:
        return View(Buffer(prod(shape) * dtype.itemsize), dtype, *_dense_layout(tuple(shape)))

    def number(self, value: float, dtype: ElementType) -> View:
        return View.of(Buffer(value=NUMPY_DTYPES[dtype].type(value), by_value=True), dtype, ())
