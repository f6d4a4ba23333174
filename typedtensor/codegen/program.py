"""A program: kernel launches and array calls over planned memory. One eager op is a short one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from typedtensor.backends.devices import Array, Device
from typedtensor.backends.forking import NO_FORK
from typedtensor.codegen.cpu.features import processor
from typedtensor.codegen.cuda.batches import side_by_side
from typedtensor.codegen.fused.launching import Output, launch_fused
from typedtensor.codegen.memory import Buffer, View, pack
from typedtensor.codegen.steps import ArrayStep, Launch, ProductStep, Step, StepList
from typedtensor.codegen.targets import CUDA, Target
from typedtensor.expr.nodes import variable
from typedtensor.shapes.dims import Dims

__all__ = ["ArrayStep", "Builder", "Executable", "Launch", "Output", "Program", "View", "target_of"]

_LIBRARY_SCRATCH = 32 << 20  # What cuBLAS asks for on recent cards. It may not allocate inside a graph.


class Executable(Protocol):
    def run(self, arrays: Sequence[Any], arena: Array = None, times: list[float] | None = None) -> bool:
        """Run over the given arrays and NumPy scalars. False means a bad index, at which the run stopped.

        `arena` is `Program.arena_size` bytes to work in. `times` gains each step's seconds.
        """


class Program:
    def __init__(self, device: Device, steps: list[Step]) -> None:
        self.device = device
        self.steps = steps
        self.offsets, self.temporaries_size = self._plan()
        has_products = any(isinstance(step, ProductStep) for step in steps)
        self.arena_size = self.temporaries_size + _LIBRARY_SCRATCH * has_products

    def _plan(self) -> tuple[dict[Buffer, int], int]:
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        times, now = [], 0
        for step in self.steps:
            now += not (step.follows or step.joins)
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
        with NO_FORK:  # Each side needs a library that is slow to import, or absent.
            if self.device.is_cuda:
                from typedtensor.codegen.cuda.executable import Executable as OnGpu

                return OnGpu(self)
            from typedtensor.codegen.cpu.executable import Executable as OnCpu

            return OnCpu(self)


def target_of(device: Device) -> Target:
    return CUDA if device.is_cuda else processor().target


class Builder(StepList):
    """What a primitive describes its launches to."""

    def __init__(self, device: Device) -> None:
        super().__init__(target_of(device))
        self.device = device

    def finish(self) -> Program:
        return Program(self.device, self.steps if self.target.has_chunks else side_by_side(self.steps))

    def call(self, function: Callable[..., Array], inputs: Sequence[View], output: View) -> None:
        self.add(ArrayStep(function, [*inputs, output]))

    def settle_checks(self) -> None:
        """Nothing after this runs if an index so far was bad. The CPU always stops at once; a GPU must be asked."""
        checks = any(isinstance(step, Launch) and step.kernel.checks_indices for step in self.steps)
        if checks and not self.target.has_chunks:
            self.add(ArrayStep(None, []))

    def fuse(self, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], follow: bool = False) -> None:
        """Formulas of `inputs`, which broadcast to `domain`. With `follow`, they may join a product just launched."""
        launch_fused(self, domain, inputs, outputs, follow)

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
