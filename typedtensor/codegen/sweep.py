"""Walking several strided views of one shape together. An item is a row, or a piece of a long one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

from typedtensor.codegen.loops import Loops, index, unsigned_divide
from typedtensor.codegen.memory import View, merge_axes
from typedtensor.codegen.targets import Target
from typedtensor.expr.nodes import Expr
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType

# How an operand moves along a row: passed by value, one element for the whole kernel, one for each row,
# contiguous, or strided.
Motion: TypeAlias = Literal["number", "fixed", "still", "unit", "strided"]


class Form(NamedTuple):
    """All of a sweep that is compiled in."""

    outer_rank: int
    whole_rows: bool
    operands: tuple[tuple[ElementType, Motion], ...]
    streamed: tuple[int, ...]  # The operands that are stored past the cache.


def _is_worth_streaming(target: Target, view: View, others: Sequence[View]) -> bool:
    """Temporaries are soon read, and memory that the kernel also reads is in the cache already."""
    is_large = view.dtype.itemsize >= 4 and view.size * view.dtype.itemsize >= target.last_cache
    is_result = view.is_dense and view.buffer.position is not None
    return is_large and is_result and sum(other.buffer is view.buffer for other in others) == 1


class Sweep:
    def __init__(
        self, target: Target, shape: Dims, views: Sequence[View], whole_rows: bool = False, stored: int = 0
    ) -> None:
        """The last `stored` views are only written."""
        strides = [view.broadcast(shape).strides for view in views]
        still = (0,) * len(views)
        if whole_rows and shape:
            outer = merge_axes(shape[:-1], [steps[:-1] for steps in strides])
            width, along = shape[-1], tuple(steps[-1] for steps in strides)
        else:
            *outer, (width, along) = merge_axes(shape, strides) or [(1, still)]
        outer = outer or [(1, still)]
        piece = target.piece
        pieces = 1 if whole_rows else -(-width // piece)
        self.items = prod(size for size, _ in outer) * pieces
        self.arguments: dict[str, Any] = {"width": width, "piece": piece, "pieces": pieces}
        self.arguments |= {f"size{axis}": size for axis, (size, _) in enumerate(outer)}
        motions: list[tuple[ElementType, Motion]] = []
        for at, view in enumerate(views):
            self.arguments |= {f"x{at}": view, f"x{at}_along": along[at]}
            self.arguments |= {f"x{at}_stride{axis}": steps[at] for axis, (_, steps) in enumerate(outer)}
            resting: Motion = "number" if view.buffer.by_value else "still" if any(strides[at]) else "fixed"
            motions.append((view.dtype, "unit" if along[at] == 1 else "strided" if along[at] else resting))
        rows_start_on_lines = width % target.lanes == 0 or outer == [(1, still)]
        written = range(len(views) - stored, len(views)) if target.has_cache_hints and rows_start_on_lines else ()
        streamed = tuple(at for at in written if _is_worth_streaming(target, views[at], views))
        self.form = Form(len(outer), whole_rows, tuple(motions), streamed)


class Cursor:
    """One item of a sweep, inside a description."""

    def __init__(self, loops: Loops, form: Form, item: Expr) -> None:
        self.loops = loops
        self.form = form
        self.start, self.stop = index(0), loops.size("width")
        if not form.whole_rows:
            row = unsigned_divide(item, loops.size("pieces"))
            self.start = loops.value((item - row * loops.size("pieces")) * loops.size("piece"))
            self.stop, item = loops.value(self.stop.minimum(self.start + loops.size("piece"))), row
        coordinates = []
        for axis in range(form.outer_rank - 1, 0, -1):
            rest = unsigned_divide(item, loops.size(f"size{axis}"))
            coordinates.append((axis, item - rest * loops.size(f"size{axis}")))
            item = rest
        self.bases = []
        for at, (_, motion) in enumerate(form.operands):
            base = index(0)
            if motion not in ("number", "fixed"):
                terms = [coordinate * loops.size(f"x{at}_stride{axis}") for axis, coordinate in coordinates]
                base = loops.value(sum(terms, item * loops.size(f"x{at}_stride0")))
            self.bases.append(base)

    def moves(self, at: int) -> bool:
        return self.form.operands[at][1] in ("unit", "strided")

    def array(self, at: int) -> Expr:
        return self.loops.array(f"x{at}", self.form.operands[at][0])

    def offset(self, at: int, lane: Expr | None = None, shift: Expr | None = None) -> Expr:
        base = self.bases[at] if shift is None else self.bases[at] + shift
        if lane is None or not self.moves(at):
            return base
        return base + (lane if self.form.operands[at][1] == "unit" else lane * self.loops.size(f"x{at}_along"))

    def load(self, at: int, lane: Expr | None = None) -> Expr:
        dtype, motion = self.form.operands[at]
        if motion == "number":
            return self.loops.number(f"x{at}", dtype)
        return self.loops.load(self.array(at), self.offset(at, lane))

    @contextmanager
    def lanes(self) -> Iterator[Expr]:
        with self.loops.lanes(self.start, self.stop) as lane:
            yield lane
