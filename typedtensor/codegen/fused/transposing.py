"""Formulas on the CPU whose inputs are contiguous along another axis than the result: squares are turned first."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.codegen.ir.shuffles import transposed
from typedtensor.codegen.ir.sweep import Axis, coordinates, offset_of
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import StepList, chunks_for
from typedtensor.expr.nodes import Expr, variable
from typedtensor.expr.rewrite import substitute, variables, walk
from typedtensor.shapes.dtypes import ElementType, i16, i32

_SHORTEST_SIDE, _SMALLEST = 5, 2048
_TALL, _WIDE = 256, 128  # A block. Every view's lines of it stay in the cache.


class _Operand(NamedTuple):
    dtype: ElementType
    by_value: bool
    is_turned: bool
    moves: bool  # Along the result's rows.


def _turned(lines: list[Expr]) -> list[Expr]:
    """Narrow lanes are widened on the way, since few processors can move them about as they are."""
    dtype = lines[0].dtype
    if dtype.itemsize >= 4:
        return transposed(lines)
    if dtype.is_narrow:
        return [row._reinterpreted(dtype) for row in _turned([line._reinterpreted(i16) for line in lines])]
    return [row.astype(dtype) for row in transposed([line.astype(i32) for line in lines])]


@lru_cache(maxsize=1024)
def _describe(target: Target, rank: int, operands: tuple[_Operand, ...], roots: tuple[Expr, ...]) -> Kernel:
    """An item is a block, and the roots go to the last operands.

    A strip of each turned input is laid along the rows of its chunk's `strip`, or for a plain copy the result's.
    """
    loops, lanes = Loops("transpose", target), target.lanes
    size, used = loops.size, variables(roots)
    is_copy = len(roots) == 1 and roots[0].op == "variable" and roots[0].dtype is operands[-1].dtype

    def row_of(at: int, row: Expr) -> tuple[Expr, Expr]:
        """An array, and where a row of the whole operand would start in it."""
        dtype = operands[at].dtype
        if not operands[at].is_turned:
            return loops.array(f"x{at}", dtype), starts[at] + (top + row) * size(f"x{at}_down")
        return loops.array(f"strip{at}", dtype), (loops.chunk * lanes + row) * _WIDE - left

    def turn(at: int, first: Expr) -> None:
        # A short square repeats its last column, and stores none of the rows that it lacks.
        source = loops.array(f"x{at}", operands[at].dtype)
        lines = [starts[at] + top + (first + x).minimum(right - 1) * size(f"x{at}_along") for x in range(lanes)]
        for line in lines:  # They are too many for the processor to follow.
            loops.prefetch(source, line + 2 * lanes, index(1), 1)
        for row, vector in enumerate(_turned([loops.load_run(source, line, bottom - top) for line in lines])):
            array, start = row_of(len(operands) - 1 if is_copy else at, index(row))
            with loops.when(top + row < bottom):
                loops.store_run(array, start + first, vector, right - first)

    def load(at: int, row: Expr, lane: Expr) -> Expr:
        if operands[at].by_value:
            return loops.number(f"x{at}", operands[at].dtype)
        array, start = row_of(at, row)
        return loops.load(array, start + lane if operands[at].moves else start)

    with loops.items() as item:
        band, across = divided(item, size("across"))
        plane, down = divided(band, size("down"))
        place, left = coordinates(loops, plane, "size", rank), loops.value(across * _WIDE)
        starts = [loops.value(offset_of(loops, place, f"x{at}_stride")) for at in range(len(operands))]
        bottom = loops.value(((down + 1) * _TALL).minimum(size("height")))
        right = loops.value((left + _WIDE).minimum(size("width")))
        with loops.range(down * _TALL, bottom, lanes) as top:
            for at in [x.value for x in used if operands[x.value].is_turned]:
                with loops.range(left, right, lanes) as first:
                    turn(at, first)
            if not is_copy:
                with loops.range(0, (bottom - top).minimum(lanes)) as row, loops.lanes(left, right) as lane:
                    values = substitute(roots, {x: load(x.value, row, lane) for x in used})
                    for at, value in enumerate(values, len(operands) - len(roots)):
                        array, start = row_of(at, row)
                        loops.store(array, start + lane, value)
    return loops.finish()


def _memory_order(view: View) -> list[int]:
    """Its axes, from the longest stride to the shortest."""
    return sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))


def _axes(source: View, views: Sequence[View]) -> list[Axis]:
    """The views' merged axes, ending with the source's contiguous one and the last view's. Empty if those are one."""
    result = views[-1]
    order = _memory_order(result)
    strides = [view.broadcast(result.shape).permuted(order).strides for view in (source, *views)]
    *outer, last = merge_axes(result.permuted(order).shape, strides) or [(1, (0,) * len(strides))]
    down = next((axis for axis in outer if axis[1][0] == 1), None)
    if down is None or last[1][-1] != 1 or abs(last[1][0]) <= 1 or min(down[0], last[0]) < _SHORTEST_SIDE:
        return []
    return [(size, steps[1:]) for size, steps in (*(axis for axis in outer if axis is not down), down, last)]


def is_transposed(source: View, result: View) -> bool:
    return source.shape == result.shape and source.size >= _SMALLEST and bool(_axes(source, [result]))


def launch_transposing(steps: StepList, inputs: Sequence[View], outputs: Sequence[tuple[Expr, View]]) -> bool:
    """Launch element-wise formulas if an input `is_transposed` and every view suits, and say whether they were."""
    roots, results = zip(*outputs, strict=True)
    views, used = [*inputs, *results], [inputs[x.value] for x in variables(roots)]
    source = next((view for view in used if is_transposed(view, results[-1])), None)
    if source is None or not (axes := _axes(source, views)):
        return False
    *outer, (height, downs), (width, alongs) = axes
    operands = tuple(
        _Operand(view.dtype, view.buffer.by_value, down == 1 and along not in (0, 1), along != 0)
        for view, down, along in zip(views, downs, alongs, strict=True)
    )
    are_inputs_near = all(x.is_turned or along in (0, 1) for x, along in zip(operands, alongs, strict=True))
    if not are_inputs_near or set(alongs[len(inputs) :]) != {1}:
        return False
    outer, down, across = outer or [(1, (0,) * len(views))], -(-height // _TALL), -(-width // _WIDE)
    items = down * across * prod(size for size, _ in outer)
    chunks = chunks_for(source.size * (2 + len(walk(roots)) // 8), items)
    lanes = max(4, steps.target.narrowed(max(4, *(view.dtype.itemsize for view in used))).lanes)
    arguments: dict[str, Any] = {"height": height, "width": width, "down": down, "across": across}
    arguments |= {f"size{axis}": size for axis, (size, _) in enumerate(outer)}
    for at, view in enumerate(views):
        arguments |= {f"x{at}": view, f"x{at}_down": downs[at], f"x{at}_along": alongs[at]}
        arguments |= {f"x{at}_stride{axis}": strides[at] for axis, (_, strides) in enumerate(outer)}
        if operands[at].is_turned:
            arguments[f"strip{at}"] = steps.temporary((chunks, lanes, _WIDE), view.dtype)
    steps.launch(_describe(steps.target._replace(lanes=lanes), len(outer), operands, roots), items, chunks, **arguments)
    return True


def turned(steps: StepList, view: View, like: View) -> View:
    """A copy of a view that `is_transposed`, with its axes in memory in the other's order."""
    order = _memory_order(like)
    copy = steps.temporary(view.permuted(order).shape, view.dtype).permuted(list(map(order.index, range(len(order)))))
    return copy if launch_transposing(steps, [view], [(variable(0, view.dtype), copy)]) else view
