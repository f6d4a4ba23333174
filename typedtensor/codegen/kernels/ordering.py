"""Putting the rows of a matrix in order, stably and with NaN the largest. The result is their positions.

All three kernels read a float's bits as an integer key. NumPy's vector sort is no short cut: it is not stable, and
it leans on compressing stores, which AMD's Zen 4 runs as microcode.
"""

from functools import lru_cache
from math import inf, log
from typing import NamedTuple

import numpy as np

from typedtensor.codegen.builder import Builder
from typedtensor.codegen.cpu.threads import thread_count
from typedtensor.codegen.ir.loops import Kernel, Loops, index, unsigned_divide
from typedtensor.codegen.ir.memory import View
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import MOST_CHUNKS, chunks_for
from typedtensor.expr.nodes import Expr, build, integer_range
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.dtypes import ElementType, Floating, bool_, i16, i32, i64, u8

_LONGEST_COUNTED, _LONGEST_COUNTED_ON_A_GPU = 96, 2048
_GLANCE = 32  # Elements that are held against the worst of the best so far at once.
_DIGITS = 256


class _Keys(NamedTuple):
    """How to read the input: all of these kernels that is compiled in."""

    target: Target
    dtype: ElementType
    descending: bool

    @property
    def bits(self) -> ElementType:
        if issubclass(self.dtype, Floating):
            return next(dtype for dtype in (i16, i32, i64) if dtype.itemsize == self.dtype.itemsize)
        return u8 if self.dtype is bool_ else self.dtype

    def load(self, loops: Loops, offset: Expr) -> Expr:
        """The key of an element. The least comes first. Both zeros have one key, and so do all NaNs."""
        key = loops.load(loops.array("x", self.bits), offset)
        if issubclass(self.dtype, Floating):
            largest = integer_range(self.bits)[1]
            infinity = int(np.array(inf, NUMPY_DTYPES[self.dtype]).view(NUMPY_DTYPES[self.bits]))
            magnitude = key & largest
            key = (magnitude > infinity).where(largest, (key < 0).where(-magnitude, magnitude))
        return build("invert", key) if self.descending else key


@lru_cache(maxsize=256)
def _describe_counting(keys: _Keys) -> Kernel:
    """For short rows. An item is a vector of elements, each of whose places is the count of those that beat it."""
    loops = Loops("order_by_counting", keys.target)
    size, length, lanes = loops.size, loops.size("length"), keys.target.lanes
    with loops.items() as item:
        row = unsigned_divide(item, size("pieces"))
        first, start = loops.value((item - row * size("pieces")) * lanes), loops.value(row * size("line"))
        last = loops.value(length.minimum(first + lanes))
        own, place = loops.accumulator("add", keys.bits), loops.accumulator("add", i32)
        with loops.vector(first, length) as lane:
            loops.accumulate(own, "add", keys.load(loops, start + lane))
        # An equal key wins if it comes earlier, which needs asking only within the vector itself.
        with loops.range(0, first) as at:
            loops.accumulate(place, "add", (keys.load(loops, start + at) <= own).astype(i32))
        with loops.range(first, last) as at:
            other = loops.value(keys.load(loops, start + at))
            with loops.vector(first, None) as lane:
                loops.accumulate(place, "add", (at < lane).where(other <= own, other < own).astype(i32))
        with loops.range(last, length) as at:
            loops.accumulate(place, "add", (keys.load(loops, start + at) < own).astype(i32))
        with loops.vector(first, length) as lane:
            loops.store(loops.array("output", i64), row * length + place.astype(i64), lane)
    return loops.finish()


def _put_out(loops: Loops, row: Expr, positions: Expr, start: Expr) -> None:
    with loops.lanes(0, loops.size("count")) as lane:
        loops.store(loops.array("output", i64), row * loops.size("count") + lane, loops.load(positions, start + lane))


@lru_cache(maxsize=256)
def _describe_radix(keys: _Keys, position_dtype: ElementType) -> Kernel:
    """For long rows. An item is a row, dealt by each byte of its keys in turn between the halves of a buffer."""
    loops = Loops("order_by_radix", keys.target)
    length, passes = loops.size("length"), keys.bits.itemsize
    dealt, positions = loops.array("dealt", keys.bits), loops.array("positions", position_dtype)
    slots = loops.array("slots", i64)
    own, own_slots = loops.value(loops.chunk * 2 * length), loops.value(loops.chunk * (passes * _DIGITS))

    def slot_of(key: Expr, turn: Expr) -> Expr:
        return own_slots + turn * _DIGITS + (build("shift_right", key.astype(i64), 8 * turn) & (_DIGITS - 1))

    with loops.items() as row:
        with loops.lanes(0, length) as lane:
            unsigned = keys.load(loops, row * loops.size("line") + lane) ^ integer_range(keys.bits)[0]
            loops.store(dealt, own + lane, unsigned)
            loops.store(positions, own + lane, lane)
        with loops.lanes(0, passes * _DIGITS) as lane:
            loops.store(slots, own_slots + lane, 0)
        with loops.range(own, own + length) as at:
            key = loops.load(dealt, at)
            for turn in map(index, range(passes)):
                loops.add_to(slots, slot_of(key, turn), index(1))
        source = loops.declare(own, varying=False)
        first_key = loops.load(dealt, own)
        # A byte that all keys share needs no turn.
        with loops.range(0, passes) as turn, loops.when(loops.load(slots, slot_of(first_key, turn)) < length):
            destination = 2 * own + length - source
            free = loops.declare(destination, varying=False)
            with loops.range(own_slots + turn * _DIGITS, own_slots + (turn + 1) * _DIGITS) as slot:
                tally = loops.load(slots, slot)
                loops.store(slots, slot, free)
                loops.assign(free, free + tally)
            with loops.range(source, source + length) as at:
                key, position = loops.load(dealt, at), loops.load(positions, at)
                place = loops.load(slots, slot_of(key, turn))
                loops.store(slots, slot_of(key, turn), place + 1)
                loops.store(dealt, place, key)
                loops.store(positions, place, position)
            loops.assign(source, destination)
        _put_out(loops, row, positions, source)
    return loops.finish()


@lru_cache(maxsize=256)
def _describe_insertion(keys: _Keys, position_dtype: ElementType) -> Kernel:
    """For the first few of a long row. It keeps the best so far in order, and soon most glances find none better.

    The list moves between the halves of a buffer. Each half has a spare cell in front, for the first lane to read.
    """
    loops = Loops("order_by_insertion", keys.target)
    size, length, count, half = loops.size, loops.size("length"), loops.size("count"), loops.size("half")
    best, positions = loops.array("dealt", keys.bits), loops.array("positions", position_dtype)
    glanced, own_glanced = loops.array("glanced", keys.bits), loops.value(loops.chunk * 4 * _GLANCE)
    own = loops.value(loops.chunk * 2 * half + keys.target.lanes)

    def insert(source: Expr, worst: Expr, key: Expr, position: Expr) -> None:
        destination = 2 * own + half - source
        with loops.lanes(0, count) as lane:
            here, before = (loops.load(best, start + lane) for start in (source, source - 1))
            stays = (here <= key).astype(bool_) & (lane < position).astype(bool_)
            follows = ((before <= key).astype(bool_) & (lane <= position).astype(bool_)) | (lane == 0).astype(bool_)
            loops.store(best, destination + lane, stays.where(here, follows.where(key, before)))
            here, before = (loops.load(positions, start + lane) for start in (source, source - 1))
            new = position.astype(position_dtype)
            loops.store(positions, destination + lane, stays.where(here, follows.where(new, before)))
        loops.assign(worst, destination + count - 1)
        loops.assign(source, destination)

    def is_wanted(worst: Expr, key: Expr, position: Expr) -> Expr:
        return (position < count) | (key < loops.load(best, worst)).astype(i64)

    with loops.items() as row:
        source, worst = (loops.declare(own, varying=False) for _ in range(2))  # Where the list starts, and ends.
        with loops.range(0, length, _GLANCE) as first:
            last, least = loops.value(length.minimum(first + _GLANCE)), loops.accumulator("minimum", keys.bits)
            with loops.lanes(first, last) as lane:
                key = keys.load(loops, row * size("line") + lane)
                loops.store(glanced, (own_glanced - first) + lane, key)
                loops.accumulate(least, "minimum", key)
            with loops.when(is_wanted(worst, loops.across("minimum", least), first)), loops.range(first, last) as at:
                key = loops.load(glanced, own_glanced - first + at)
                with loops.when(is_wanted(worst, key, at)):
                    insert(source, worst, key, at)
        _put_out(loops, row, positions, source)
    return loops.finish()


def can_order(target: Target, length: int) -> bool:
    return target.is_cpu or length <= _LONGEST_COUNTED_ON_A_GPU


def _insertion_pays(length: int, count: int) -> bool:
    """In rough cycles. If the row is in random order, count · ln(length / count) elements come to be inserted."""
    return count * (1 + log(length / count)) * (64 + count // 2) < 1500 + 16 * length


def order(builder: Builder, x: View, output: View, descending: bool) -> None:
    """The positions of the first of each row of `x`, as many as fill a row of `output`. Neither may be empty."""
    target, length, count = builder.target, x.shape[-1], output.shape[-1]
    rows, keys = x.size // length, _Keys(target, x.dtype, descending)
    x, output = builder.reshaped(builder.in_memory(x), (rows, length)), output.reshape((rows, count))
    x = x if x.strides[1] == 1 else builder.dense(x)
    given = {"x": x._replace(dtype=keys.bits), "line": x.strides[0], "length": length}
    if length <= _LONGEST_COUNTED or not target.is_cpu:
        pieces, whole = -(-length // target.lanes), output if count == length else builder.temporary(x.shape, i64)
        chunks = chunks_for(16 * x.size, rows)
        builder.launch(_describe_counting(keys), rows * pieces, chunks, **given, pieces=pieces, output=whole)
        if whole is not output:
            builder.copy(whole.sliced((slice(None), slice(count))), output)
        return
    position_dtype, inserts = i32 if length < 2**31 else i64, _insertion_pays(length, count)
    half = (count // target.lanes + 2) * target.lanes if inserts else length
    work = x.size * (1 if inserts else 16)
    chunks = chunks_for(work, rows, min(4 * thread_count(), MOST_CHUNKS))  # Each has buffers of its own.
    buffers = {
        "dealt": builder.temporary((chunks, 2, half), keys.bits),
        "positions": builder.temporary((chunks, 2, half), position_dtype),
        "slots": builder.temporary((chunks, keys.bits.itemsize, _DIGITS), i64),
        "glanced": builder.temporary((chunks, 4 * _GLANCE), keys.bits),  # Spaced out, so as to share no cache line.
    }
    kernel = (_describe_insertion if inserts else _describe_radix)(keys, position_dtype)
    builder.launch(kernel, rows, chunks, **given, **buffers, count=count, half=half, output=output)
