"""Sums and extremes, and broadcasting, which is the transpose of a sum."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, TypeAlias

from typedtensor.expr.evaluate import summing
from typedtensor.expr.nodes import Expr, variable
from typedtensor.primitives.base import Apply, ArrayFunction, Call, Primitive, RecordedCall, TensorLike, once_per_call
from typedtensor.primitives.views import RESHAPE, Viewing
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.reductions import reduced_shape

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

Reduction: TypeAlias = tuple[int | Dims | None, bool]  # `axis` and `keepdims`.


class Reduce(Primitive[Reduction]):
    """Folds some axes with the `Expr` op `combine`."""

    def __init__(self, name: str, combine: str) -> None:
        super().__init__(name, RULES[f"Tensor.{name}"])
        self.combine = combine

    def axes(self, call: Call[Reduction]) -> Dims:
        return checks.axes_of(self.name, call.inputs[0].shape, call.params[0])

    @once_per_call
    def kept_shape(self, call: Call[Reduction]) -> Dims:
        """The result's shape with a 1 for each folded axis."""
        return reduced_shape(self.name, call.inputs[0].shape, call.params[0], True)

    def term(self, call: Call[Reduction], element: Expr) -> Expr:
        """An element, in the dtype that it is accumulated in."""
        return element.astype(call.output.dtype.working)

    def kernel(self, call: Call[Reduction]) -> ArrayFunction:
        axes, keepdims, dtype = self.axes(call), bool(call.params[1]), call.output.dtype
        if self.combine != "add":
            return lambda x: getattr(x, self.name)(axes, keepdims=keepdims)
        if not call.output.device.has_host_memory or dtype.accumulator(prod(call.inputs[0].shape)) is not dtype:
            return summing(dtype, call.inputs[0].shape, axes, keepdims)
        reduce, total = call.xp.add.reduce, NUMPY_DTYPES[dtype]  # A small sum skips the Python layer of ndarray.sum.
        return lambda x: reduce(x, axes, total, None, keepdims)

    def generates(self, call: Call[Reduction]) -> bool:
        return True

    def lower(self, call: Call[Reduction], builder: Builder, inputs: Sequence[View], output: View) -> None:
        term = self.term(call, variable(0, call.inputs[0].dtype))
        builder.fuse(inputs[0].shape, inputs, [(term, output.reshape(self.kept_shape(call)), self.combine)])

    def gradient(self, step: RecordedCall[Reduction], position: int, g: TensorLike) -> TensorLike:
        shape = step.call.inputs[0].shape
        if g.shape:
            g = reshaped(step.apply, g, self.kept_shape(step.call))
        return step.apply(BROADCAST, g, params=(shape,))


class Broadcast(Viewing[tuple[Dims]]):
    def kernel(self, call: Call[tuple[Dims]]) -> ArrayFunction:
        xp, shape, device = call.xp, call.output.shape, call.output.device
        if call.inputs[0].shape or not device.has_host_memory:
            return lambda x: device.read_only(xp.broadcast_to(x, shape))
        # Every backward pass starts by spreading a scalar, and np.broadcast_to is slow to call.
        strides = (0,) * len(shape)
        return lambda x: xp.ndarray(shape, x.dtype, x, 0, strides)

    def view(self, call: Call[tuple[Dims]], source: View) -> View:
        return source.broadcast(call.output.shape)

    def gradient(self, step: RecordedCall[tuple[Dims]], position: int, g: TensorLike) -> TensorLike:
        return unbroadcast(step.apply, g, step.call.inputs[0].shape)


class PlaceOfExtreme(Primitive[tuple[int, bool]]):
    def kernel(self, call: Call[tuple[int, bool]]) -> ArrayFunction:
        (source,), find, shape = call.inputs, getattr(call.xp, self.name), call.output.shape
        axis, working = checks.axis_of(self.name, source.shape, call.params[0]), NUMPY_DTYPES[source.dtype.working]
        return lambda x: find(x.astype(working, copy=False), axis).reshape(shape)


def reshaped(apply: Apply, x: TensorLike, shape: Dims) -> TensorLike:
    return x if x.shape == shape else apply(RESHAPE, x, params=(shape,))


def unbroadcast(apply: Apply, g: TensorLike, shape: Dims) -> TensorLike:
    """Sum `g` over the axes along which a tensor of `shape` was stretched."""
    if g.shape == shape:
        return g
    padded = (1,) * (len(g.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(g.shape) if size != padded[axis])
    return reshaped(apply, apply(SUM, g, params=(axes, True)) if axes else g, shape)


SUM = Reduce("sum", "add")
BROADCAST = Broadcast("broadcast_to")
ARGMAX = PlaceOfExtreme("argmax", RULES["Tensor.argmax"])
ARGMIN = PlaceOfExtreme("argmin", RULES["Tensor.argmin"])
