"""Writes into part of a tensor, as ops with no side effect, and ranges whose start is a tensor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.kernels.indexing.ranges import copy_range
from typedtensor.primitives.base import Apply, ArrayFunction, Batch, Call, Params, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.reductions import BROADCAST
from typedtensor.primitives.sources import FULL
from typedtensor.primitives.views import Permute, Reshape, Viewing, narrow_key
from typedtensor.runtime.devices import Array, Placed
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules.buffers import require_inside

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder

# The views that lead from a tensor to a part of it.
Route: TypeAlias = tuple[Call, ...]


class Scratch(NamedTuple):
    """A dense gradient that nothing else refers to, so that the backward pass can go on to change it in place."""

    value: Any


def followed(route: Route, whole: View) -> View | None:
    """Where a route leads, if strides can say."""
    view: View | None = whole
    for call in route:
        assert isinstance(call.primitive, Viewing)
        view = view and call.primitive.view(call, view)
    return view


def dense_view(spec: Placed) -> View:
    return View.of(Buffer(), spec.dtype, spec.shape)


def viewed(apply: Apply, whole: Any, route: Route) -> Any:
    """The tensor that a route leads to."""
    for call in route:
        whole = apply(call.primitive, whole, params=call.params)
    return whole


def overwritten(apply: Apply, whole: Any, route: Route, part: Any, at: tuple[int, Any] | None = None) -> Any:
    """The value that `whole` has once `part` is written where a route leads. `at` is an axis and a start along it."""
    if at is None and all(isinstance(call.primitive, Reshape | Permute) for call in route):
        for call in reversed(route):  # A view that keeps every element is undone by its own transpose.
            part = call.primitive.gradient(RecordedCall(call, (), apply), 0, part)
        return part
    if route and followed(route, dense_view(route[0].inputs[0])) is None:  # It needs strides that a copy has not.
        inner = overwritten(apply, viewed(apply, whole, route[:1]), route[1:], part, at)
        return overwritten(apply, whole, route[:1], inner)
    if at is None:
        return apply(OVERWRITE, whole, part, params=(route,))
    return apply(OVERWRITE_AT, whole, part, at[1], params=(route, at[0]))


def zeros_view(apply: Apply, spec: Placed) -> TensorLike:
    """Zeros that take the memory of one element."""
    return apply(BROADCAST, apply(FULL, params=((), 0, spec.dtype, spec.device)), params=(spec.shape,))


class Overwrite(Primitive[Params]):
    """A copy of the first input, with the second where a route leads. The route is the first parameter.

    The compiler does without the copy when it can; see `compiler/in_place.py`.
    """

    def part_of(self, call: Call[Params], whole: Array, *position: Array) -> Array:
        """The view of `whole` that is written. `position` holds any further inputs."""
        for step in call.params[0]:
            whole = step.primitive.kernel(step)(whole)
        return whole

    def kernel(self, call: Call[Params]) -> ArrayFunction:
        def overwrite(whole: Array, part: Array, *position: Array) -> Array:
            result = whole.copy()
            self.part_of(call, result, *position)[...] = part
            return result

        return overwrite

    def generates(self, call: Call[Params]) -> bool:
        return True

    def transfer(self, call: Call[Params], builder: Builder, whole: View, inputs: Sequence[View], reads: bool) -> None:
        """Copy the first of `inputs` into its place in `whole`; or, if `reads`, what is there into it."""
        place = followed(call.params[0], whole)
        assert place is not None
        builder.copy(*((place, inputs[0]) if reads else (inputs[0], place)))

    def lower(self, call: Call[Params], builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.copy(inputs[0], output)
        self.transfer(call, builder, output, inputs[1:], reads=False)

    def gradient(self, step: RecordedCall[Params], position: int, g: TensorLike) -> Any:
        call = step.call
        if position == 1:
            return viewed(step.apply, g, call.params[0])
        zeros = zeros_view(step.apply, call.inputs[1])
        return Scratch(step.apply(self, g, zeros, *step.values[2:-1], params=call.params))

    def batched(self, batch: Batch) -> TensorLike | None:
        (route, *axis), start = batch.call.params, batch.operands[2:]
        if start and batch.is_mapped(2):
            return None
        params: Any = batch.lifted(route), *(x + 1 for x in axis)
        return batch.apply(self, batch.spread(0), batch.spread(1), *start, params=params)


def _range_at(op: str, whole: Array, axis: int, start: Array, length: int) -> Array:
    require_inside(op, whole.shape, axis, int(start), length)
    return whole[tuple(narrow_key(op, whole.shape, axis, int(start), length))]


class OverwriteAt(Overwrite[tuple[Route, int]]):
    """The part is a range, along an axis of what the route leads to, that starts at the third input."""

    checks_indices = True

    def part_of(self, call: Call[tuple[Route, int]], whole: Array, *position: Array) -> Array:
        axis = call.params[1]
        return _range_at(self.name, super().part_of(call, whole), axis, position[0], call.inputs[1].shape[axis])

    def recheck(self, call: Call[tuple[Route, int]], arrays: Sequence[Array]) -> None:
        route, axis = call.params
        shape = route[-1].output.shape if route else call.output.shape
        require_inside(self.name, shape, axis, int(arrays[2]), call.inputs[1].shape[axis])

    def transfer(
        self, call: Call[tuple[Route, int]], builder: Builder, whole: View, inputs: Sequence[View], reads: bool
    ) -> None:
        place = followed(call.params[0], whole)
        assert place is not None
        copy_range(builder, place, call.params[1], inputs[1], inputs[0], reads)

    def needs(self, call: Call[tuple[Route, int]], position: int) -> Collection[int]:
        return (2,)

    def gradient(self, step: RecordedCall[tuple[Route, int]], position: int, g: TensorLike) -> Any:
        g, axis = super().gradient(step, position, g), step.call.params[1]
        if position == 0:
            return g
        return step.apply(NARROW_AT, g, step.values[2], params=(axis, step.call.inputs[1].shape[axis]))


class NarrowAt(Primitive[tuple[int, int]]):
    """A copy of a range that starts at the second input. Its parameters are the axis and the length."""

    checks_indices = True

    def recheck(self, call: Call[tuple[int, int]], arrays: Sequence[Array]) -> None:
        axis, length = call.params
        require_inside(self.name, call.inputs[0].shape, axis, int(arrays[1]), length)

    def kernel(self, call: Call[tuple[int, int]]) -> ArrayFunction:
        axis, length = call.params
        return lambda whole, start: _range_at(self.name, whole, axis, start, length).copy()

    def generates(self, call: Call[tuple[int, int]]) -> bool:
        return True

    def work(self, call: Call[tuple[int, int]]) -> int:
        return prod(call.output.shape)

    def lower(self, call: Call[tuple[int, int]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        copy_range(builder, inputs[0], call.params[0], inputs[1], output, reads=True)

    def needs(self, call: Call[tuple[int, int]], position: int) -> Collection[int]:
        return (1,)

    def gradient(self, step: RecordedCall[tuple[int, int]], position: int, g: TensorLike) -> TensorLike:
        whole = step.call.inputs[0]
        zeros = step.apply(FULL, params=(whole.shape, 0, whole.dtype, whole.device))
        return step.apply(OVERWRITE_AT, zeros, g, step.values[1], params=((), step.call.params[0]))

    def batched(self, batch: Batch) -> TensorLike | None:
        axis, length = batch.call.params
        return None if batch.is_mapped(1) else batch.apply(self, *batch.operands, params=(axis + (axis >= 0), length))


OVERWRITE = Overwrite[tuple[Route]]("write", lambda whole, *_: whole)
OVERWRITE_AT = OverwriteAt("write_at", lambda whole, *_: whole)
NARROW_AT = NarrowAt("narrow", lambda x, start, axis, length: RULES["Tensor.narrow"](x, axis, start, length))
