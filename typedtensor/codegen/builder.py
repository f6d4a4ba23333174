"""Building a program for a device, and loading it there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from typedtensor.codegen.cpu.features import processor
from typedtensor.codegen.cuda.batches import side_by_side
from typedtensor.codegen.fused.along import launch_along, launch_formulas
from typedtensor.codegen.fused.launching import Output
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import CUDA, Target
from typedtensor.codegen.program.program import Executable, Program
from typedtensor.codegen.program.steps import ArrayStep, Launch, StepList
from typedtensor.expr.exact import Order
from typedtensor.expr.nodes import Expr, variable
from typedtensor.forking import NO_FORK
from typedtensor.runtime.devices import Array, Device
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Complex


def load_program(program: Program) -> Executable:
    """Compile the kernels, or fetch them from the cache."""
    with NO_FORK:  # Each side needs a library that is slow to import, or absent.
        if program.device.is_cuda:
            from typedtensor.codegen.cuda.executable import Executable as OnGpu

            return OnGpu(program)
        from typedtensor.codegen.cpu.executable import Executable as OnCpu

        return OnCpu(program)


@cache
def target_of(device: Device) -> Target:
    return CUDA if device.is_cuda else processor().target


class Builder(StepList):
    """What a primitive describes its launches to."""

    def __init__(self, device: Device) -> None:
        super().__init__(target_of(device))
        self.device = device

    def finish(self) -> Program:
        return Program(self.device, self.steps if self.target.is_cpu else side_by_side(self.steps))

    def call(self, function: Callable[..., Array], inputs: Sequence[View], output: View) -> None:
        self.add(ArrayStep(function, [*inputs, output]))

    def settle_checks(self) -> None:
        """Nothing after this runs if an index so far was bad. The CPU always stops at once; a GPU must be asked."""
        checks = any(isinstance(step, Launch) and step.kernel.checks_indices for step in self.steps)
        if checks and not self.target.is_cpu:
            self.add(ArrayStep(None, []))

    def fuse(self, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], follow: bool = False) -> None:
        """Formulas of `inputs`, which broadcast to `domain`. With `follow`, they may join a product just launched."""
        launch_formulas(self, domain, inputs, outputs, follow)

    def fuse_along(
        self,
        domain: Dims,
        axes: Dims,
        inputs: Sequence[View],
        outputs: Sequence[tuple[Expr, View]],
        order: Order,
        keeps_order: bool,
    ) -> None:
        """Formulas whose row reductions run along `axes`. On the CPU only."""
        launch_along(self, domain, axes, inputs, outputs, order, keeps_order)

    def copy(self, source: View, destination: View) -> None:
        if issubclass(source.dtype, Complex):
            self.call(lambda array: array, [source], destination)
        else:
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

    def widened(self, view: View) -> View:
        """`view` in its working dtype. A transposed matrix is copied as it lies."""
        if not view.dtype.is_narrow:
            return view
        if len(view.shape) > 1 and view.strides[-2] == 1 != view.strides[-1]:
            return self.widened(view.transposed()).transposed()
        wide = self.temporary(view.shape, view.dtype.working)
        self.copy(view, wide)
        return wide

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
