"""Primitives that look at the same memory in another way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter, methodcaller
from typing import TYPE_CHECKING, Any

from typedtensor.backends.dtypes import NUMPY_DTYPES
from typedtensor.primitives.base import ArrayFunction, Call, Primitive, Step, TensorLike
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.registry import RULES
from typedtensor.shapes.rules import indexing, layout
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.codegen.program import Builder, View


class Viewing(Primitive):
    """The base of the primitives whose result shares its input's memory."""

    def __init__(self, name: str) -> None:
        super().__init__(name.strip("_"), RULES[f"Tensor.{name}"])

    def view(self, call: Call, source: View) -> View | None:
        """Where the result lies, given where the input does; `None` if no strides can describe it."""
        raise NotImplementedError


class Reshape(Viewing):
    """The same elements in the same order."""

    def kernel(self, call: Call) -> ArrayFunction:
        return methodcaller("reshape", call.output.shape)

    def view(self, call: Call, source: View) -> View | None:
        return source.reshaped(call.output.shape)

    def source_view(self, call: Call, result: View) -> View | None:
        """The inverse of `view`."""
        return result.reshaped(call.inputs[0].shape)

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(RESHAPE, g, params=(step.call.inputs[0].shape,))


class Permute(Viewing):
    def __init__(self, name: str, order: Callable[..., Dims]) -> None:
        super().__init__(name)
        self._order = order

    def order(self, call: Call) -> Dims:
        return self._order(self.name, call.inputs[0].shape, *call.params)

    def kernel(self, call: Call) -> ArrayFunction:
        return methodcaller("transpose", self.order(call))

    def view(self, call: Call, source: View) -> View:
        return source.permuted(self.order(call))

    def _undoing(self, call: Call) -> Dims:
        order = self.order(call)
        return tuple(map(order.index, range(len(order))))

    def source_view(self, call: Call, result: View) -> View:
        """The inverse of `view`."""
        return result.permuted(self._undoing(call))

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(PERMUTE, g, params=self._undoing(step.call))


class Slice(Viewing):
    """Basic indexing. `key` gives one int or slice for each axis, and `None` for each new one."""

    def __init__(self, name: str, key: Callable[..., Sequence[Any]]) -> None:
        super().__init__(name)
        self._key = key

    def key(self, call: Call) -> tuple[Any, ...]:
        return tuple(self._key(self.name, call.inputs[0].shape, *call.params))

    def kernel(self, call: Call) -> ArrayFunction:
        return itemgetter((*self.key(call), ...))  # The ellipsis keeps a rank-0 result a view.

    def view(self, call: Call, source: View) -> View:
        return source.sliced(self.key(call))

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(UNSLICE, g, params=(step.call.inputs[0].shape, self.key(step.call)))


class Unslice(Primitive):
    """The transpose of slicing: zeros of `shape`, with the input at `key`."""

    def kernel(self, call: Call) -> ArrayFunction:
        shape, key = call.params
        xp, dtype = call.xp, NUMPY_DTYPES[call.output.dtype]

        def unslice(part: Any) -> Any:
            result = xp.zeros(shape, dtype)
            result[key] = part
            return result

        return unslice

    def generates(self, call: Call) -> bool:
        return True

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.fill(output, 0)
        builder.copy(inputs[0], output.sliced(call.params[1]))

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(SUBSCRIPT, g, params=(step.call.params[1],))


class Overwrite(Primitive):
    """A copy of the first input with the second at `key`: a write through a view, with no side effect."""

    def kernel(self, call: Call) -> ArrayFunction:
        def overwrite(whole: Any, part: Any) -> Any:
            result = whole.copy()
            result[call.params[0]] = part
            return result

        return overwrite

    def generates(self, call: Call) -> bool:
        return True

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        builder.copy(inputs[0], output)
        builder.copy(inputs[1], output.sliced(call.params[0]))


class Concat(Primitive):
    def bounds(self, call: Call) -> tuple[int, list[int]]:
        """The axis, and where along it each input starts and the last one ends."""
        if call.memo is None:
            axis = call.params[0] % len(call.output.shape)
            starts = [0]
            for spec in call.inputs:
                starts.append(starts[-1] + spec.shape[axis])
            call.memo = axis, starts
        found: tuple[int, list[int]] = call.memo
        return found

    def part(self, call: Call, position: int) -> tuple[int, int, int]:
        """The arguments of the `narrow` that gives one input back."""
        axis, starts = self.bounds(call)
        return axis, starts[position], starts[position + 1] - starts[position]

    def kernel(self, call: Call) -> ArrayFunction:
        xp, axis = call.xp, self.bounds(call)[0]
        return lambda *arrays: xp.concatenate(arrays, axis)

    def generates(self, call: Call) -> bool:
        return True

    def lower(self, call: Call, builder: Builder, inputs: Sequence[View], output: View) -> None:
        for position, source in enumerate(inputs):
            if source != (place := self.place(call, position, output)):
                builder.copy(source, place)

    def place(self, call: Call, position: int, output: View) -> View:
        """Where in the output an input goes."""
        return output.sliced(_narrow_key(self.name, output.shape, *self.part(call, position)))

    def gradient(self, step: Step, position: int, g: TensorLike) -> TensorLike:
        return step.apply(NARROW, g, params=self.part(step.call, position))


def _narrow_key(op: str, shape: Dims, axis: int, start: int, length: int) -> list[slice]:
    key = [slice(None)] * len(shape)
    key[checks.axis_of(op, shape, axis)] = slice(start, start + length)
    return key


RESHAPE = Reshape("reshape")
FLATTEN = Reshape("flatten")
SQUEEZE = Reshape("squeeze")
UNSQUEEZE = Reshape("unsqueeze")
PERMUTE = Permute("permute", layout.permutation)
TRANSPOSE = Permute("transpose", layout.transposition)
NARROW = Slice("narrow", _narrow_key)
SUBSCRIPT = Slice("__getitem__", indexing.expand_subscript)
UNSLICE = Unslice("unslice", lambda part, shape, key: Spec(shape, part.dtype))
OVERWRITE = Overwrite("write", lambda whole, part, key: whole)
CONCAT = Concat("concat", lambda *arguments: RULES["concat"](arguments[:-1], arguments[-1]))
