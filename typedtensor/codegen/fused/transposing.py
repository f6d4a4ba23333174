"""A copy on the CPU between views that are contiguous along different axes. Squares are turned in registers."""

from functools import lru_cache
from math import prod
from typing import Any

from typedtensor.codegen.ir.loops import Kernel, Loops, divided
from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.codegen.ir.shuffles import transposed
from typedtensor.codegen.ir.sweep import coordinates, offset_of
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import StepList, chunks_for
from typedtensor.shapes.dtypes import ElementType

_SHORTEST_SIDE, _SMALLEST = 5, 2048
_BLOCK = 128  # Of each side. Both views' lines of a block stay in the cache.


@lru_cache(maxsize=64)
def _describe(target: Target, dtype: ElementType, rank: int) -> Kernel:
    """An item is a block. The destination is contiguous along its `width`, and the source along its `height`."""
    loops, lanes = Loops("transpose", target), target.lanes
    size, source, destination = loops.size, loops.array("source", dtype), loops.array("destination", dtype)
    with loops.items() as item:
        band, across = divided(item, size("across"))
        plane, down = divided(band, size("down"))
        place = coordinates(loops, plane, "size", rank)
        start, end = (loops.value(offset_of(loops, place, name)) for name in ("source", "destination"))
        bottom, right = (
            loops.value(((at + 1) * _BLOCK).minimum(size(side))) for at, side in ((down, "height"), (across, "width"))
        )
        with loops.range(down * _BLOCK, bottom, lanes) as top, loops.range(across * _BLOCK, right, lanes) as left:
            # A short square repeats its last column, and stores none of the rows that it lacks.
            lines = [start + top + (left + at).minimum(right - 1) * size("source_line") for at in range(lanes)]
            for at, row in enumerate(transposed([loops.load_run(source, line, bottom - top) for line in lines])):
                with loops.when(top + at < bottom):
                    loops.store_run(destination, end + (top + at) * size("destination_line") + left, row, right - left)
    return loops.finish()


def _axes(source: View, destination: View) -> list[tuple[int, tuple[int, ...]]]:
    """The merged axes, ending with the source's contiguous one and the destination's. Empty if those are the same."""
    order = sorted(range(len(source.shape)), key=lambda axis: -abs(destination.strides[axis]))
    source, destination = source.permuted(order), destination.permuted(order)
    *outer, last = merge_axes(source.shape, [source.strides, destination.strides]) or [(1, (0, 0))]
    down = next((axis for axis in outer if axis[1][0] == 1), None)
    if down is None or last[1][1] != 1 or abs(last[1][0]) <= 1 or min(down[0], last[0]) < _SHORTEST_SIDE:
        return []
    return [*(axis for axis in outer if axis is not down), down, last]


def is_transposed(source: View, destination: View) -> bool:
    return source.shape == destination.shape and source.size >= _SMALLEST and bool(_axes(source, destination))


def launch_transposing(steps: StepList, source: View, destination: View) -> None:
    """Copy between views of one dtype that are `is_transposed`."""
    *outer, (height, (_, destination_line)), (width, (source_line, _)) = _axes(source, destination)
    outer, down, across = outer or [(1, (0, 0))], -(-height // _BLOCK), -(-width // _BLOCK)
    arguments: dict[str, Any] = {"height": height, "width": width, "down": down, "across": across}
    arguments |= {"source_line": source_line, "destination_line": destination_line}
    for axis, (size, (there, here)) in enumerate(outer):
        arguments |= {f"size{axis}": size, f"source{axis}": there, f"destination{axis}": here}
    lanes = max(4, steps.target.narrowed(max(source.dtype.itemsize, 4)).lanes)
    kernel, items = _describe(steps.target._replace(lanes=lanes), source.dtype, len(outer)), down * across
    items *= prod(size for size, _ in outer)
    steps.launch(kernel, items, chunks_for(2 * source.size, items), source=source, destination=destination, **arguments)
