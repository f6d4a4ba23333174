"""Primitives that look at the same memory in another way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import accumulate
from operator import itemgetter, methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias

from typedtensor.expr.nodes import variable
from typedtensor.expr.rewrite import widened
from typedtensor.primitives.base import (
    Apply,
    ArrayFunction,
    Batch,
    Call,
    Params,
    Part,
    Primitive,
    RecordedCall,
    TensorLike,
    once_per_call,
)
from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules import layout
from typedtensor.shapes.rules.addressing import subscripts
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.builder import Builder
    from typedtensor.codegen.ir.memory import View

# One int or slice for each axis, and `None` for each new one.
Key: TypeAlias = tuple[int | slice | None, ...]
Places: TypeAlias = tuple[Dims, tuple[Key, ...]]  # A shape, and places in it.


class Viewing(Primitive[Params]):
    """The base of the primitives whose result shares its input's memory."""

    overlaps = False  # Whether an element can occur twice although no stride is 0, so that writes must be refused.
    is_view = is_replayable = True

    def __init__(self, name: str) -> None:
        super().__init__(name.strip("_"), RULES[f"Tensor.{name}"])

    def view(self, call: Call[Params], source: View) -> View | None:
        """Where the result lies, given where the input does; `None` if no strides can describe it."""
        raise NotImplementedError


class Reshape(Viewing[Params]):
    """The same elements in the same order."""

    def kernel(self, call: Call[Params]) -> ArrayFunction:
        return methodcaller("reshape", call.output.shape)

    def view(self, call: Call[Params], source: View) -> View | None:
        return source.reshaped(call.output.shape)

    def source_view(self, call: Call[Params], result: View) -> View | None:
        """The inverse of `view`."""
        return result.reshaped(call.inputs[0].shape)

    def gradient(self, step: RecordedCall[Params], position: int, g: TensorLike) -> TensorLike:
        return step.apply(RESHAPE, g, params=(step.call.inputs[0].shape,))

    def batched(self, batch: Batch) -> TensorLike:
        return batch.apply(RESHAPE, *batch.operands, params=((batch.size, *batch.call.output.shape),))


class Permute(Viewing[Params]):
    def __init__(self, name: str, order: Callable[..., Dims]) -> None:
        super().__init__(name)
        self._order = order

    def order(self, call: Call[Params]) -> Dims:
        return self._order(self.name, call.inputs[0].shape, *call.params)

    def kernel(self, call: Call[Params]) -> ArrayFunction:
        return methodcaller("transpose", self.order(call))

    def view(self, call: Call[Params], source: View) -> View:
        return source.permuted(self.order(call))

    def _undoing(self, call: Call[Params]) -> Dims:
        order = self.order(call)
        return tuple(map(order.index, range(len(order))))

    def source_view(self, call: Call[Params], result: View) -> View:
        """The inverse of `view`."""
        return result.permuted(self._undoing(call))

    def gradient(self, step: RecordedCall[Params], position: int, g: TensorLike) -> TensorLike:
        return step.apply(PERMUTE, g, params=self._undoing(step.call))

    def batched(self, batch: Batch) -> TensorLike:
        return batch.apply(PERMUTE, *batch.operands, params=(0, *(axis + 1 for axis in self.order(batch.call))))


class Slice(Viewing[Params]):
    """Basic indexing. `key` works out the `Key` from the parameters."""

    def __init__(self, name: str, key: Callable[..., Sequence[Any]]) -> None:
        super().__init__(name)
        self._key = key

    @once_per_call
    def key(self, call: Call[Params]) -> Key:
        return tuple(self._key(self.name, call.inputs[0].shape, *call.params))

    def kernel(self, call: Call[Params]) -> ArrayFunction:
        return itemgetter((*self.key(call), ...))  # The ellipsis keeps a rank-0 result a view.

    def view(self, call: Call[Params], source: View) -> View:
        return source.sliced(self.key(call))

    def gradient(self, step: RecordedCall[Params], position: int, g: TensorLike) -> TensorLike | Part:
        key = self.key(step.call)
        is_all = all(type(x) is slice and x.start is None and x.stop is None and x.step in (None, 1) for x in key)
        return g if is_all else Part(unsliced, key, g)

    def batched(self, batch: Batch) -> TensorLike:
        return batch.apply(SUBSCRIPT, *batch.operands, params=((slice(None), *self.key(batch.call)),))


def unsliced(apply: Apply, whole: Spec, parts: Sequence[Part]) -> TensorLike:
    return apply(UNSLICE, *(part.value for part in parts), params=(whole.shape, tuple(part.place for part in parts)))


class Unslice(Primitive[Places]):
    """The transpose of slicing: zeros of a shape, with each input added at its key."""

    is_exact = is_replayable = True

    def kernel(self, call: Call[Places]) -> ArrayFunction:
        shape, keys = call.params
        xp, dtype = call.xp, NUMPY_DTYPES[call.output.dtype]
        summed_in = dtype if len(keys) == 1 else NUMPY_DTYPES[widened(variable(0, call.output.dtype)).dtype]

        def unslice(first: Array, *others: Array) -> Array:
            result = xp.zeros(shape, summed_in)
            result[keys[0]] = first
            for key, part in zip(keys[1:], others, strict=True):
                result[key] += part
            return result.astype(dtype, copy=False)

        return unslice

    def generates(self, call: Call[Places]) -> bool:
        return True

    def lower(self, call: Call[Places], builder: Builder, inputs: Sequence[View], output: View) -> None:
        _, (first, *others) = call.params
        with builder.accumulating(output) if others else nullcontext(output) as sums:
            builder.fill(sums, 0)
            builder.copy(inputs[0], sums.sliced(first))
            total = variable(0, sums.dtype) + variable(1, output.dtype).astype(sums.dtype)
            for key, part in zip(others, inputs[1:], strict=True):
                builder.fuse(part.shape, [sums.sliced(key), part], [(total, sums.sliced(key), None)])

    def gradient(self, step: RecordedCall[Places], position: int, g: TensorLike) -> TensorLike:
        return step.apply(SUBSCRIPT, g, params=(step.call.params[1][position],))

    def batched(self, batch: Batch) -> TensorLike:
        shape, keys = batch.call.params
        places: Places = (batch.size, *shape), tuple((slice(None), *key) for key in keys)
        return batch.apply(self, *map(batch.spread, range(len(keys))), params=places)


class Concat(Primitive[tuple[int]]):
    stacks, axis_params = True, (0,)
    is_exact = is_replayable = True

    @once_per_call
    def bounds(self, call: Call[tuple[int]]) -> tuple[int, list[int]]:
        """The axis, and where along it each input starts and the last one ends."""
        axis = checks.axis_of(self.name, call.output.shape, *call.params)
        return axis, [0, *accumulate(spec.shape[axis] for spec in call.inputs)]

    def part(self, call: Call[tuple[int]], position: int) -> tuple[int, int, int]:
        """The arguments of the `narrow` that gives one input back."""
        axis, starts = self.bounds(call)
        return axis, starts[position], starts[position + 1] - starts[position]

    def kernel(self, call: Call[tuple[int]]) -> ArrayFunction:
        xp, axis = call.xp, self.bounds(call)[0]
        return lambda *arrays: xp.concatenate(arrays, axis)

    def generates(self, call: Call[tuple[int]]) -> bool:
        return True

    def lower(self, call: Call[tuple[int]], builder: Builder, inputs: Sequence[View], output: View) -> None:
        for position, source in enumerate(inputs):
            if source != (place := self.place(call, position, output)):
                builder.copy(source, place)

    def place(self, call: Call[tuple[int]], position: int, output: View) -> View:
        """Where in the output an input goes."""
        return output.sliced(narrow_key(self.name, output.shape, *self.part(call, position)))

    def gradient(self, step: RecordedCall[tuple[int]], position: int, g: TensorLike) -> TensorLike:
        return step.apply(NARROW, g, params=self.part(step.call, position))


def narrow_key(op: str, shape: Dims, axis: int, start: int, length: int) -> list[slice]:
    key = [slice(None)] * len(shape)
    key[checks.axis_of(op, shape, axis)] = slice(start, start + length)
    return key


RESHAPE = Reshape[tuple[Dims]]("reshape")
FLATTEN = Reshape[tuple[int, int]]("flatten")
SQUEEZE = Reshape[tuple[int]]("squeeze")
UNSQUEEZE = Reshape[tuple[int]]("unsqueeze")
PERMUTE = Permute[Dims]("permute", layout.permutation)
TRANSPOSE = Permute[tuple[int, int]]("transpose", layout.transposition)
NARROW = Slice[tuple[int, int, int]]("narrow", narrow_key)
SUBSCRIPT = Slice[tuple[object]]("__getitem__", subscripts.expand_subscript)
UNSLICE = Unslice("unslice", lambda first, *rest: Spec(rest[-2], first.dtype))
CONCAT = Concat("concat", lambda *arguments: RULES["concat"](arguments[:-1], arguments[-1]))
