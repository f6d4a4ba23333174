"""A program: kernel launches and array calls over planned memory. One eager op is a short one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from math import prod
from typing import Any, Protocol

from typedtensor.backends.devices import Array, Device
from typedtensor.backends.dtypes import NUMPY_DTYPES
from typedtensor.codegen.loops import CPU_TARGET, CUDA_TARGET, Kernel
from typedtensor.codegen.memory import Buffer, View, pack
from typedtensor.expr.nodes import Expr, variable
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType

__all__ = ["ArrayStep", "Builder", "Executable", "Launch", "Output", "Program", "View"]

# A formula, where it goes, and the op that folds it there if the view is smaller than the domain.
Output = tuple[Expr, View, str | None]

# Element operations that make a chunk worth handing to another thread.
GRAIN = 1 << 15
MOST_CHUNKS = 64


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
        self.has_long_chunks = False  # Even one is worth waking a thread for.
        self.follows = False  # Each chunk runs straight after the previous launch's, while that is in cache.
        self.in_place: list[tuple[Buffer, Buffer]] = []  # Inputs that an output may be written over.


class ArrayStep:
    """An array kernel, for an op that has no generated one. With no function, the point where checks must be read."""

    follows = False

    def __init__(self, function: Callable[..., Array] | None, views: Sequence[View]) -> None:
        self.function = function
        self.views = list(views)  # The inputs, and then the output.
        self.label: int | None = None


class Executable(Protocol):
    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        """Run over the given arrays and NumPy scalars. False means a bad index, at which the run stopped.

        `arena` is `Program.arena_size` bytes to work in. `times` gains each step's seconds.
        """


class Program:
    def __init__(self, device: Device, steps: list[Launch | ArrayStep]) -> None:
        self.device = device
        self.steps = steps
        self.offsets, self.arena_size = self._plan()

    def _plan(self) -> tuple[dict[Buffer, int], int]:
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        times, now = [], 0
        for step in self.steps:
            now += not step.follows
            times.append(now)
            for view in step.views:
                if view.buffer.is_temporary:
                    lifetimes[view.buffer] = lifetimes.get(view.buffer, (now,))[0], now
        hosts: dict[Buffer, Buffer] = {}
        for step, now in zip(self.steps, times, strict=True):
            for old, new in step.in_place if isinstance(step, Launch) else ():
                host = hosts.get(old, old)
                if host not in lifetimes or new not in lifetimes or host.size < new.size:
                    continue
                if lifetimes[host][1] == now == lifetimes[new][0] < lifetimes[new][1]:
                    lifetimes[host] = lifetimes[host][0], lifetimes.pop(new)[1]
                    hosts[new] = host
        offsets, size = pack(lifetimes)
        return offsets | {guest: offsets[host] for guest, host in hosts.items()}, size

    def load(self) -> Executable:
        """Compile the kernels, or fetch them from the cache."""
        side = import_module(f"typedtensor.codegen.{'cuda' if self.device.is_cuda else 'cpu'}.executable")
        executable: Executable = side.Executable(self)
        return executable


def chunks_for(work: int, items: int, most: int = MOST_CHUNKS) -> int:
    """It depends on sizes alone, so sums come out the same whichever threads take the chunks."""
    return max(1, min(work // GRAIN, items, most))


class Builder:
    """What a primitive describes its launches to."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.target = CUDA_TARGET if device.is_cuda else CPU_TARGET
        self.steps: list[Launch | ArrayStep] = []
        self.label: int | None = None  # What the steps that are added now belong to, for a profile.
        self.kernels: Any = import_module("typedtensor.codegen.kernels")  # Which imports this module.

    def finish(self) -> Program:
        return Program(self.device, self.steps)

    def _add(self, step: Launch | ArrayStep) -> None:
        step.label = self.label
        self.steps.append(step)

    def launch(self, kernel: Kernel, items: int, chunks: int, **arguments: Any) -> Launch:
        launch = Launch(kernel, items, chunks, arguments)
        if items:
            self._add(launch)
        return launch

    def call(self, function: Callable[..., Array], inputs: Sequence[View], output: View) -> None:
        self._add(ArrayStep(function, [*inputs, output]))

    def settle_checks(self) -> None:
        """Nothing after this runs if an index so far was bad. The CPU always stops at once; a GPU must be asked."""
        if self.device.is_cuda and any(isinstance(step, Launch) and step.kernel.checks_indices for step in self.steps):
            self._add(ArrayStep(None, []))

    def temporary(self, shape: Dims, dtype: ElementType) -> View:
        return View.of(Buffer(prod(shape) * dtype.itemsize), dtype, shape)

    def number(self, value: float, dtype: ElementType) -> View:
        return View.of(Buffer(value=NUMPY_DTYPES[dtype].type(value), by_value=True), dtype, ())

    def fuse(self, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], follow: bool = False) -> None:
        """Formulas of `inputs`, which broadcast to `domain`. With `follow`, they may join a product just launched."""
        self.kernels.fuse(self, domain, inputs, outputs, follow)

    def copy(self, source: View, destination: View) -> None:
        self.fuse(destination.shape, [source], [(variable(0, source.dtype), destination, None)])

    def fill(self, destination: View, value: float) -> None:
        self.copy(self.number(value, destination.dtype), destination)

    def dense(self, view: View) -> View:
        """`view` itself if it is contiguous, or else a contiguous copy."""
        if view.is_dense and not view.buffer.by_value:
            return view
        copy = self.temporary(view.shape, view.dtype)
        self.copy(view, copy)
        return copy

    def in_memory(self, view: View) -> View:
        """`view`, with an address even if it is a number that is passed by value."""
        return self.dense(view.laid((), ())).broadcast(view.shape) if view.buffer.by_value else view

    def reshaped(self, view: View, shape: Dims) -> View:
        return view.reshaped(shape) or self.dense(view).reshape(shape)

    @contextmanager
    def accumulating(self, output: View) -> Iterator[View]:
        """Where to add things up for `output`: narrow floats would lose small terms."""
        sums = self.temporary(output.shape, output.dtype.working) if output.dtype.is_narrow else output
        yield sums
        if sums is not output:
            self.copy(sums, output)
