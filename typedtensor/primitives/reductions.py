"""Sums and extremes, and broadcasting, which is the transpose of a sum."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

import numpy as np

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.expr.evaluate import summing
from typedtensor.expr.exact import LANES, kept_shape, order_of
from typedtensor.expr.nodes import ROW_OP_OF, Expr, build, variable
from typedtensor.primitives.base import (
    Apply,
    ArrayFunction,
    Batch,
    Call,
    Primitive,
    RecordedCall,
    TensorLike,
    once_per_call,
)
from typedtensor.primitives.fusible.fused import Fused, Result
from typedtensor.primitives.views import PERMUTE, RESHAPE, Viewing
from typedtensor.runtime.array_kernels.order import place_of_extreme
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i32, i64
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.reductions import reduced_shape
from typedtensor.shapes.varying import alike

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder

_Tensor = TypeVar("_Tensor", bound=TensorLike)
Reduction: TypeAlias = tuple[int | Dims | None, bool]  # `axis` and `keepdims`.
_LONGEST = 1 << 20  # Of the axes whose positions a program keeps a table of.


class Reduce(Primitive[Reduction]):
    """Folds some axes with the `Expr` op `combine`."""

    is_replayable = True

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

    def _fused(self, call: Call[Reduction]) -> Fused:
        (source,) = call.inputs
        root = build(ROW_OP_OF[self.combine], self.term(call, variable(0, source.dtype))).astype(call.output.dtype)
        return Fused(
            self.name, source.shape, tuple(sorted(self.axes(call))), [source.shape], [Result(root, (), call.output)]
        )

    def size(self, call: Call[Reduction]) -> int:
        return prod(call.inputs[0].shape)

    def work(self, call: Call[Reduction]) -> int:
        return self._fused(call).work(call)

    def twin(self, call: Call[Reduction]) -> Call | None:
        return self._fused(call).twin(call) if self.axes(call) else None

    def lower(self, call: Call[Reduction], builder: Builder, inputs: Sequence[View], output: View) -> None:
        term = self.term(call, variable(0, call.inputs[0].dtype))
        builder.fuse(inputs[0].shape, inputs, [(term, output.reshape(self.kept_shape(call)), self.combine)])

    def gradient(self, step: RecordedCall[Reduction], position: int, g: TensorLike) -> TensorLike:
        shape = step.call.inputs[0].shape
        if g.shape:
            g = reshaped(step.apply, g, self.kept_shape(step.call))
        return step.apply(BROADCAST, g, params=(shape,))

    def batched(self, batch: Batch) -> TensorLike:
        axes = tuple(axis + 1 for axis in self.axes(batch.call))
        return batch.apply(self, *batch.operands, params=(axes, batch.call.params[1]))


class Broadcast(Viewing[tuple[Dims]]):
    def kernel(self, call: Call[tuple[Dims]]) -> ArrayFunction:
        xp, shape, device = call.xp, call.output.shape, call.output.device
        if not device.has_host_memory or not all(shape):
            return lambda x: device.read_only(xp.broadcast_to(x, shape))
        strides = View.of(Buffer(), call.output.dtype, call.inputs[0].shape).broadcast(shape).strides
        strides = tuple([step * call.output.dtype.itemsize for step in strides])

        def broadcast(x: Array) -> Array:  # np.broadcast_to is slow to call.
            if not x.flags.c_contiguous:
                return xp.broadcast_to(x, shape)
            view = xp.ndarray(shape, x.dtype, x, 0, strides)
            view.setflags(False)
            return view

        return broadcast

    def view(self, call: Call[tuple[Dims]], source: View) -> View:
        return source.broadcast(call.output.shape)

    def gradient(self, step: RecordedCall[tuple[Dims]], position: int, g: TensorLike) -> TensorLike:
        return unbroadcast(step.apply, g, step.call.inputs[0].shape)

    def batched(self, batch: Batch) -> TensorLike:
        shape = batch.call.output.shape
        return batch.apply(self, batch.aligned(0, len(shape)), params=((batch.size, *shape),))


class PlaceOfExtreme(Primitive[tuple[int, bool]]):
    stacks, axis_params = True, (0,)
    is_exact = True

    def __init__(self, name: str, combine: str) -> None:
        super().__init__(name, RULES[f"Tensor.{name}"])
        self.combine = combine

    def axis(self, call: Call[tuple[int, bool]]) -> int:
        return checks.axis_of(self.name, call.inputs[0].shape, call.params[0])

    def kernel(self, call: Call[tuple[int, bool]]) -> ArrayFunction:
        xp, shape, axis = call.xp, call.output.shape, self.axis(call)
        working = NUMPY_DTYPES[call.inputs[0].dtype.working]
        return lambda x: place_of_extreme(xp, self.name, x.astype(working, copy=False), axis).reshape(shape)

    def generates(self, call: Call[tuple[int, bool]]) -> bool:
        (source,), axis = call.inputs, self.axis(call)
        fills_lanes = prod(source.shape[axis + 1 :]) == 1 or prod(call.output.shape) >= LANES
        is_cpu = call.output.device.has_host_memory
        return is_cpu and fills_lanes and source.dtype is not bool_ and 0 < source.shape[axis] <= _LONGEST

    def work(self, call: Call[tuple[int, bool]]) -> int:
        return self.size(call) + 64 * prod(call.output.shape)  # NumPy starts its loop again for each result.

    def lower(self, call: Call[tuple[int, bool]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        """The least position that holds the extreme, which is NaN if there is one."""
        (source,), axis = inputs, self.axis(call)
        domain, x = source.shape, variable(0, source.dtype).astype(source.dtype.working)
        table = np.arange(domain[axis], dtype=np.int32).reshape(-1, *[1] * (len(domain) - axis - 1))
        holds = (x == build(ROW_OP_OF[self.combine], x)) | (x != x)
        root = build("row_min", holds.where(variable(1, i32), _LONGEST)).astype(i64)
        views = [builder.in_memory(source), View.of(Buffer(value=table), i32, table.shape)]
        order = order_of(domain, (axis,), [view.shape for view in views])
        builder.fuse_along(domain, (axis,), views, [(root, output.reshape(kept_shape(domain, (axis,))))], order, False)


def reshaped(apply: Apply, x: TensorLike, shape: Dims) -> TensorLike:
    return x if alike(x.shape, shape) else apply(RESHAPE, x, params=(shape,))


def moved(apply: Apply, x: _Tensor, source: int, destination: int) -> _Tensor:
    """`x` with one axis in another place. Past axes of size 1 that is a reshape, which the compiler sees through."""
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    longer = [axis for axis in order if x.shape[axis] != 1]
    if longer == sorted(longer):
        return cast(_Tensor, reshaped(apply, x, tuple(x.shape[axis] for axis in order)))
    return cast(_Tensor, apply(PERMUTE, x, params=tuple(order)))


def unbroadcast(apply: Apply, g: TensorLike, shape: Dims) -> TensorLike:
    """Sum `g` over the axes along which a tensor of `shape` was stretched."""
    if alike(g.shape, shape):
        return g
    padded = (1,) * (len(g.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(g.shape) if size != padded[axis])
    return reshaped(apply, apply(SUM, g, params=(axes, True)) if axes else g, shape)


SUM = Reduce("sum", "add")
BROADCAST = Broadcast("broadcast_to")
ARGMAX = PlaceOfExtreme("argmax", "maximum")
ARGMIN = PlaceOfExtreme("argmin", "minimum")
