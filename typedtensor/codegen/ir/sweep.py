"""Walking several strided views of one shape together. An item is a row, or a piece of a long one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

from typedtensor.codegen.ir.loops import Loops, divided, index, unsigned_divide
from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.codegen.ir.targets import Target
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType

# How an operand moves along a row: passed by value, one element for the whole kernel, one for each row,
# contiguous, contiguous backwards, strided, or by a stride for each axis of a flat sweep.
Motion: TypeAlias = Literal["number", "fixed", "still", "unit", "backward", "strided", "flat"]

_NEIGHBOURING: dict[int, Motion] = {1: "unit", -1: "backward"}
_TILE = 128  # Elements of a row at a time, where each lies in a cache line that the next rows need too.
_HELD = 4  # Lanes to a thread of a GPU, in a kernel that waits for memory.


class Form(NamedTuple):
    """All of a sweep that is compiled in."""

    outer_rank: int
    whole_rows: bool
    operands: tuple[tuple[ElementType, Motion], ...]
    streamed: tuple[int, ...]  # The operands that are stored past the cache.
    flat_rank: int = 0  # If not 0, the one row is this many axes end to end, and each lane finds its own place.
    is_tiled: bool = False  # Whether items go down the last outer axis before they go along the row.


def _is_worth_streaming(target: Target, view: View, others: Sequence[View]) -> bool:
    """Temporaries are soon read, and memory that the kernel also reads is in the cache already."""
    is_large = view.dtype.itemsize >= 4 and view.size * view.dtype.itemsize >= target.last_cache
    is_result = view.is_dense and view.buffer.position is not None
    return is_large and is_result and sum(other.buffer is view.buffer for other in others) == 1


Axis: TypeAlias = tuple[int, Dims]  # Its size, and each view's stride.


def _by_locality(shape: Dims, strides: Sequence[Dims], stored: int) -> list[Axis]:
    """The axes, with those last along which most views are contiguous.

    A store counts more, as scattering is slower. A view that is stretched counts less, as it stays in the cache.
    """
    weights = [2] * (len(strides) - stored) + [3] * stored
    for at, steps in enumerate(strides):
        weights[at] = 1 if any(size > 1 and not step for size, step in zip(shape, steps, strict=True)) else weights[at]

    def closeness(axis: int) -> tuple[int, int]:
        steps = [abs(each[axis]) for each in strides]
        units = sum(weight for weight, step in zip(weights, steps, strict=True) if step == 1)
        return units, -max(steps)

    order = sorted(range(len(shape)), key=closeness)
    return merge_axes(tuple(shape[at] for at in order), [tuple(each[at] for at in order) for each in strides])


def _is_transposed(row: Axis) -> bool:
    return any(abs(step) > 1 for step in row[1])


class Sweep:
    def __init__(
        self,
        target: Target,
        shape: Dims,
        views: Sequence[View],
        whole_rows: bool = False,
        stored: int = 0,
        in_any_order: bool = False,
    ) -> None:
        """The last `stored` views are only written."""
        strides = [view.broadcast(shape).strides for view in views]
        still, is_tiled = (0,) * len(views), False
        if whole_rows and shape:
            outer = merge_axes(shape[:-1], [steps[:-1] for steps in strides])
            width, along = shape[-1], tuple(steps[-1] for steps in strides)
        else:
            axes = merge_axes(shape, strides) or [(1, still)]
            if in_any_order and target.is_cpu and len(axes) > 1 and _is_transposed(axes[-1]):
                axes = _by_locality(shape, strides, stored)
                is_tiled = len(axes) > 1 and _is_transposed(axes[-1]) and 1 in axes[-2][1]
            *outer, (width, along) = axes
        flat: list[tuple[int, Dims]] = []
        if outer and not whole_rows and not target.is_cpu and width % target.lanes and width < 4 * target.lanes:
            flat, outer, width = [*outer, (width, along)], [], prod(shape)  # Short rows would leave most lanes idle.
        outer = outer or [(1, still)]
        piece = _TILE if is_tiled else target.piece
        pieces = 1 if whole_rows else -(-width // piece)
        self.items = prod(size for size, _ in outer) * pieces
        self.arguments: dict[str, Any] = {"width": width, "piece": piece, "pieces": pieces}
        self.arguments |= {f"size{axis}": size for axis, (size, _) in enumerate(outer)}
        self.arguments |= {f"flat{axis}": size for axis, (size, _) in enumerate(flat)}
        motions: list[tuple[ElementType, Motion]] = []
        for at, view in enumerate(views):
            self.arguments |= {f"x{at}": view, f"x{at}_along": along[at]}
            self.arguments |= {f"x{at}_stride{axis}": steps[at] for axis, (_, steps) in enumerate(outer)}
            resting: Motion = "number" if view.buffer.by_value else "still" if any(strides[at]) else "fixed"
            motion = _NEIGHBOURING.get(along[at], "strided") if along[at] else resting
            if flat and any(strides[at]):
                motion = "unit" if view.broadcast(shape).is_dense else "flat"
                self.arguments |= {f"x{at}_flat{axis}": steps[at] for axis, (_, steps) in enumerate(flat)}
            motions.append((view.dtype, motion))
        rows_start_on_lines = width % target.lanes == 0 or outer == [(1, still)]
        written = range(len(views) - stored, len(views)) if target.has_cache_hints and rows_start_on_lines else ()
        streamed = tuple(at for at in written if _is_worth_streaming(target, views[at], views))
        whole_rows |= target.is_cpu and pieces == 1 and outer != [(1, still)]  # That saves a division for each row.
        self.form = Form(len(outer), whole_rows, tuple(motions), streamed, len(flat), is_tiled)

    def fitted(self, target: Target, is_light: bool = True) -> Target:
        """A GPU's target for this sweep, so that enough loads are on their way to keep memory busy.

        A long row gets a whole block if rows are few, and each thread of a light kernel holds several lanes.
        """
        if target.is_cpu:
            return target
        width, team = self.arguments["width"], target.team
        if self.form.whole_rows and target.shared_memory and width > (4096 if self.items >= 4096 else 1024):
            team = 1024 if width >= 16384 and self.items < 512 else 256
        lanes = _HELD * team
        fills = width % lanes == 0 or width >= 3 * lanes
        return target._replace(team=team, lanes=lanes if is_light and fills else team)


def coordinates(loops: Loops, position: Expr, sizes: str, rank: int) -> list[Expr]:
    """Where a flat position lies along each of `rank` axes, whose sizes are the parameters `sizes0`, `sizes1`..."""
    found = []
    for axis in range(rank - 1, 0, -1):
        rest = unsigned_divide(position, loops.size(f"{sizes}{axis}"))
        found.append(position - rest * loops.size(f"{sizes}{axis}"))
        position = rest
    return [position, *reversed(found)]


def offset_of(loops: Loops, place: Sequence[Expr], strides: str) -> Expr:
    """The offset of some coordinates, by the parameters `strides0`, `strides1`..."""
    first, *others = (coordinate * loops.size(f"{strides}{axis}") for axis, coordinate in enumerate(place))
    return sum(others, first)


class Cursor:
    """One item of a sweep, inside a description."""

    def __init__(self, loops: Loops, form: Form, item: Expr) -> None:
        self.loops = loops
        self.form = form
        self.start, self.stop = index(0), loops.size("width")
        if not form.whole_rows:
            if form.is_tiled:
                height = loops.size(f"size{form.outer_rank - 1}")
                strip, down = divided(item, height)
                plane, piece = divided(strip, loops.size("pieces"))
                row = plane * height + down
            else:
                row, piece = divided(item, loops.size("pieces"))
            self.start = loops.value(piece * loops.size("piece"))
            self.stop, item = loops.value(self.stop.minimum(self.start + loops.size("piece"))), row
        place = coordinates(loops, item, "size", form.outer_rank)
        self.bases = [
            index(0) if motion in ("number", "fixed") else loops.value(offset_of(loops, place, f"x{at}_stride"))
            for at, (_, motion) in enumerate(form.operands)
        ]

    def moves(self, at: int) -> bool:
        return self.form.operands[at][1] in ("unit", "backward", "strided", "flat")

    def array(self, at: int) -> Expr:
        return self.loops.array(f"x{at}", self.form.operands[at][0])

    def offset(self, at: int, lane: Expr | None = None, shift: Expr | None = None) -> Expr:
        base = self.bases[at] if shift is None else self.bases[at] + shift
        if lane is None or not self.moves(at):
            return base
        if self.form.operands[at][1] == "flat":
            return base + offset_of(
                self.loops, coordinates(self.loops, lane, "flat", self.form.flat_rank), f"x{at}_flat"
            )
        if self.form.operands[at][1] == "unit":
            return base + lane
        return base + lane * (-1 if self.form.operands[at][1] == "backward" else self.loops.size(f"x{at}_along"))

    def load(self, at: int, lane: Expr | None = None) -> Expr:
        dtype, motion = self.form.operands[at]
        if motion == "number":
            return self.loops.number(f"x{at}", dtype)
        return self.loops.load(self.array(at), self.offset(at, lane))

    def across(self, op: str, total: Expr) -> Expr:
        return self.loops.across(op, total)

    @contextmanager
    def lanes(self) -> Iterator[Expr]:
        with self.loops.lanes(self.start, self.stop) as lane:
            yield lane
