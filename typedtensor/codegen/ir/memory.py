"""Where a program's data lies: buffers, strided views of them, and the plan that packs temporaries."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Sequence
from heapq import heappop, heappush
from math import prod
from typing import Any, NamedTuple

from typedtensor.runtime.pool import CACHE_LINE, PAGE
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType
from typedtensor.shapes.varying import slice_range


class Buffer:
    """An array given to each run (`position`), a number (`by_value`), a fixed `value`, or else a temporary."""

    __slots__ = ("by_value", "position", "size", "value")

    def __init__(self, size: int = 0, position: int | None = None, value: Any = None, by_value: bool = False) -> None:
        self.size = size
        self.position = position
        self.value = value
        self.by_value = by_value

    @property
    def is_temporary(self) -> bool:
        return self.position is None and self.value is None


def dense_strides(shape: Dims) -> Dims:
    return tuple([prod(shape[axis + 1 :]) for axis in range(len(shape))])


class View(NamedTuple):
    """Offset and strides count elements. The stride of an axis of size 1 is always 0."""

    buffer: Buffer
    dtype: ElementType
    shape: Dims
    strides: Dims
    offset: int = 0

    @staticmethod
    def of(buffer: Buffer, dtype: ElementType, shape: Dims, byte_strides: Dims | None = None) -> View:
        strides = dense_strides(shape) if byte_strides is None else [step // dtype.itemsize for step in byte_strides]
        return View(buffer, dtype, (), ()).laid(shape, strides)

    def laid(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        steps = tuple([0 if size == 1 else step for size, step in zip(shape, strides, strict=True)])
        return View(self.buffer, self.dtype, tuple(shape), steps, self.offset + shift)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self == self.laid(self.shape, dense_strides(self.shape))

    def broadcast(self, shape: Dims) -> View:
        return self if shape is self.shape else self.laid(shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def permuted(self, order: Sequence[int]) -> View:
        return self.laid([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def transposed(self) -> View:
        rank = len(self.shape)
        return self.permuted((*range(rank - 2), rank - 1, rank - 2))

    def sliced(self, key: Sequence[Any]) -> View:
        """`key` has an int or a slice for each axis, and `None` for each new one."""
        shape, strides, shift = [], [], 0
        axes = zip(self.shape, self.strides, strict=True)
        for part in key:
            size, step = (1, 0) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                span = slice_range(size, part or slice(None))
                shape.append(span.length)
                strides.append(step * span.step)
                shift += step * span.start if span.length else 0
            else:
                shift += step * (part + size if part < 0 else part)
        return self.laid(shape, strides, shift)

    def reshaped(self, shape: Dims) -> View | None:
        """The same elements in another shape, if strides can say so."""
        if not self.size:
            return self.laid(shape, dense_strides(shape))
        runs = [(size, step) for size, (step,) in merge_axes(self.shape, [self.strides])]
        strides, left, step = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self.laid(shape, strides[::-1])

    def reshape(self, shape: Dims) -> View:
        view = self.reshaped(shape)
        if view is None:
            raise ValueError(f"strides {self.strides} of {self.shape} cannot describe {shape}")
        return view


def merge_axes(shape: Dims, strides: Sequence[Dims]) -> list[tuple[int, Dims]]:
    """The fewest axes that walk every operand in the same order: each axis's size, and each operand's stride."""
    axes: list[tuple[int, Dims]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if axes and all(outer == inner * size for outer, inner in zip(axes[-1][1], steps, strict=True)):
            size *= axes.pop()[0]
        axes.append((size, tuple(steps)))
    return axes


def pack(lifetimes: dict[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Offsets in one arena at which buffers that are alive together do not overlap, and the arena's size.

    Buffers are placed as they are born, each in the smallest gap that holds it, so hot memory is soon reused.
    """
    offsets: dict[Buffer, int] = {}
    starts, ends = [0], [sys.maxsize]  # Of the gaps, in order.
    alive: list[tuple[int, int, int]] = []  # A heap of the time of last use, the start and the end.
    total = 0

    def free(start: int, end: int) -> None:
        low = high = bisect(starts, start)
        if high < len(starts) and starts[high] == end:
            end, high = ends[high], high + 1
        if low and ends[low - 1] == start:
            start, low = starts[low - 1], low - 1
        starts[low:high], ends[low:high] = [start], [end]

    for buffer, (born, dies) in sorted(lifetimes.items(), key=lambda item: (item[1][0], -item[0].size)):
        while alive and alive[0][0] < born:
            free(*heappop(alive)[1:])
        size, alignment = max(buffer.size, 1), PAGE if buffer.size >= 8 * PAGE else CACHE_LINE
        size += -size % CACHE_LINE
        rooms = [end - (start + -start % alignment) for start, end in zip(starts, ends, strict=True)]
        at = rooms.index(min([room for room in rooms if room >= size]))
        offsets[buffer] = start = ends[at] - rooms[at]
        rest = [gap for gap in ((starts[at], start), (start + size, ends[at])) if gap[0] < gap[1]]
        starts[at : at + 1], ends[at : at + 1] = [gap[0] for gap in rest], [gap[1] for gap in rest]
        heappush(alive, (dies, start, start + size))
        total = max(total, start + buffer.size)
    return offsets, total
