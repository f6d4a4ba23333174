"""Formulas whose row reductions run along any axes, on the CPU. Sums are taken in an `Order`, whatever the threads do.

An item has all the terms of some results, so its passes after the first find them in the cache.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from typedtensor.codegen.fused.description import Row
from typedtensor.codegen.fused.launching import Output, launch_fused
from typedtensor.codegen.ir.loops import Kernel, Loops, divided, index
from typedtensor.codegen.ir.memory import View, merge_axes
from typedtensor.codegen.ir.sweep import coordinates, offset_of
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import StepList, chunks_for
from typedtensor.expr.exact import Order, kept_shape, order_of
from typedtensor.expr.nodes import ELEMENT, ROW, ROW_OP_OF, ROW_OPS, Expr, build, variable
from typedtensor.expr.rewrite import shared_parts, substitute, variables, walk
from typedtensor.runtime.pool import CACHE_LINE
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, f32

_AHEAD = 512  # Bytes along a row.
_FEWEST_ITEMS = 4  # For threads to share.
_WIDEST, _MOST_STREAMS, _FEW_TERMS = 64, 32, 64
_SIDE_BY_SIDE = 4  # Cache lines of each row that an item takes, where every lane is a result.


class _Operand(NamedTuple):
    dtype: ElementType
    by_value: bool
    follows_run: bool
    follows_folds: bool  # Of the axes outside the run.


class _Form(NamedTuple):
    """All that is compiled in, besides the formulas."""

    kept_rank: int
    folded_rank: int
    is_summed: bool
    operands: tuple[_Operand, ...]
    f32_total: ElementType


class _Cursor:
    """One item: a result, whose lanes go along the run; or, if the run is not summed, the vector of them at `lane`."""

    def __init__(self, loops: Loops, form: _Form, result: Expr, first: Expr | None, lane: Expr | None) -> None:
        self.loops, self._form, self._first, self._lane = loops, form, first, lane
        self._fetched: set[int] = set()
        place = coordinates(loops, result, "kept", form.kept_rank)
        self._bases = [loops.value(offset_of(loops, place, f"x{at}_kept")) for at in range(len(form.operands))]

    def moves(self, at: int) -> bool:
        operand = self._form.operands[at]
        return operand.follows_folds or (operand.follows_run and self._form.is_summed)

    def _place(self, at: int, lane: Expr | None) -> tuple[Expr, Expr]:
        operand, lane = self._form.operands[at], self._lane if lane is None else lane
        offset = self._bases[at] + lane if operand.follows_run and lane is not None else self._bases[at]
        return self.loops.array(f"x{at}", operand.dtype), offset

    def load(self, at: int, lane: Expr | None = None) -> Expr:
        operand = self._form.operands[at]
        if operand.by_value:
            return self.loops.number(f"x{at}", operand.dtype)
        if at not in self._fetched and operand.follows_run and operand.follows_folds and not self._form.is_summed:
            # A strip's rows are too many for the processor to follow.
            self._fetched.add(at)
            lanes, (array, start) = self.loops.target.lanes, self._place(at, self._first)
            lines = -(-lanes * operand.dtype.itemsize // CACHE_LINE)
            self.loops.prefetch(array, start + max(lanes, _AHEAD // operand.dtype.itemsize), index(lanes), lines)
        return self.loops.load(*self._place(at, lane))

    def store(self, at: int, lane: Expr | None, value: Expr) -> None:
        self.loops.store(*self._place(at, lane), value)

    def across(self, op: str, total: Expr) -> Expr:
        return self.loops.across(op, total) if self._form.is_summed else total

    @contextmanager
    def lanes(self) -> Iterator[Any]:
        loops, bases = self.loops, self._bases
        with ExitStack() as nested:
            for axis in range(self._form.folded_rank):
                position = nested.enter_context(loops.range(0, loops.size(f"folded{axis}")))
                self._bases = [
                    loops.value(base + position * loops.size(f"x{at}_folded{axis}")) if operand.follows_folds else base
                    for at, (base, operand) in enumerate(zip(self._bases, self._form.operands, strict=True))
                ]
            yield nested.enter_context(loops.lanes(0, loops.size("width"))) if self._form.is_summed else self._lane
        self._bases = bases


@lru_cache(maxsize=4096)
def _describe(target: Target, form: _Form, roots: tuple[Expr, ...]) -> Kernel:
    """The roots go to the last operands."""
    loops = Loops("along", target)
    with loops.items() as item, ExitStack() as strip:
        if form.is_summed:
            cursor = _Cursor(loops, form, item, None, None)
        else:
            result, at = divided(item, loops.size("strips"))
            first = loops.value(at * target.lanes)
            cursor = _Cursor(loops, form, result, first, strip.enter_context(loops.vector(first, loops.size("width"))))
        row = Row(cursor, roots, form.f32_total)
        places = dict(enumerate(roots, len(form.operands) - len(roots)))

        def store(some: dict[int, Expr], lane: Expr | None) -> None:
            for at, value in zip(some, row.values(list(some.values()), lane), strict=True):
                cursor.store(at, lane, value)

        if moving := {at: root for at, root in places.items() if cursor.moves(at)}:
            with cursor.lanes() as lane:
                store(moving, lane)
        store({at: root for at, root in places.items() if at not in moving}, None)
    return loops.finish()


def _used(steps: StepList, inputs: Sequence[View], roots: Sequence[Expr]) -> list[View]:
    """The inputs, with a number in place of each that the formulas do not read."""
    used = {node.value for node in variables(roots)}
    return [view if at in used else steps.number(0, f32) for at, view in enumerate(inputs)]


def _run_of(view: View, domain: Dims, order: Order) -> View | None:
    """The view with the run as one last axis, if it is contiguous or still along that."""
    merged = view.broadcast(domain).reshaped((*domain[: order.start], order.width))
    return merged if merged is not None and merged.strides[-1] in (0, 1) else None


def _in_runs(steps: StepList, view: View, domain: Dims, order: Order) -> View:
    if (merged := _run_of(view, domain, order)) is not None:
        return merged
    dense = steps.temporary(view.shape, view.dtype)
    launch_fused(steps, view.shape, [view], [(variable(0, view.dtype), dense, None)])
    return dense.broadcast(domain).reshape((*domain[: order.start], order.width))


def _has_few_streams(order: Order) -> bool:
    """Whether going down a strip of a run that is not summed reads memory as well as going along the run would."""
    return order.width <= _WIDEST or order.turns <= _MOST_STREAMS


def _widened(target: Target, order: Order, nodes: int) -> Target:
    lanes = _SIDE_BY_SIDE * target.lanes
    has_room = target.registers >= 32 * target.registers_for(f32.itemsize) and nodes <= 96
    fills = -order.width % lanes <= order.width // 4
    return target._replace(lanes=lanes) if has_room and fills and not order.is_summed else target


def launch_along(
    steps: StepList,
    domain: Dims,
    axes: Dims,
    inputs: Sequence[View],
    outputs: Sequence[tuple[Expr, View]],
    order: Order,
    keeps_order: bool,
) -> None:
    """Each output is dense, and has the domain's shape or else 1 for each of `axes`."""
    roots, nodes = tuple(root for root, _ in outputs), len(walk([root for root, _ in outputs]))
    target = _widened(steps.target, order, nodes)
    strips = 1 if order.is_summed else -(-order.width // target.lanes)
    items = strips * prod(size for at, size in enumerate(domain[: order.start]) if at not in axes)
    needs_copy = not all(_run_of(view, domain, order) for view in _used(steps, inputs, roots))
    suits = items >= _FEWEST_ITEMS and (order.is_summed or _has_few_streams(order))
    if not keeps_order and (not suits or (needs_copy and all(view.shape != domain for _, view in outputs))):
        _by_depth(steps, domain, axes, list(inputs), outputs)
        return
    views = [_in_runs(steps, x, domain, order) for x in (*_used(steps, inputs, roots), *(x for _, x in outputs))]
    arguments: dict[str, Any] = {f"x{at}": view for at, view in enumerate(views)}
    groups = {}
    for name, is_folded in (("kept", False), ("folded", True)):
        sizes = tuple(size if (at in axes) == is_folded else 1 for at, size in enumerate(domain[: order.start]))
        groups[name] = merge_axes(sizes, [view.strides[:-1] for view in views])
        for axis, (size, strides) in enumerate(groups[name] or [(1, (0,) * len(views))]):
            arguments |= {f"{name}{axis}": size} | {f"x{at}_{name}{axis}": step for at, step in enumerate(strides)}
    operands = tuple(
        _Operand(x.dtype, x.buffer.by_value, bool(x.strides[-1]), any(each[at] for _, each in groups["folded"]))
        for at, x in enumerate(views)
    )
    form = _Form(len(groups["kept"]) or 1, len(groups["folded"]), order.is_summed, operands, order.total("add", f32))
    chunks = chunks_for(prod(domain) * (1 + nodes // 8), items)
    steps.launch(_describe(target, form, roots), items, chunks, width=order.width, strips=strips, **arguments)


def _by_depth(
    steps: StepList, domain: Dims, axes: Dims, inputs: list[View], outputs: Sequence[tuple[Expr, View]]
) -> None:
    """A launch for each depth of reduction, in which threads share the terms of each result."""
    roots, kept = [root for root, _ in outputs], kept_shape(domain, axes)

    def work_out(nodes: list[Expr], shape: Dims, formulas: list[tuple[Expr, str | None]]) -> None:
        results = [(root, steps.temporary(kept, root.dtype), combine) for root, combine in formulas]
        launch_formulas(steps, shape, _used(steps, inputs, nodes), results)
        roots[:] = substitute(
            roots, {node: variable(at, node.dtype, ROW) for at, node in enumerate(nodes, len(inputs))}
        )
        inputs.extend(view for _, view, _ in results)

    def is_ready(node: Expr) -> bool:
        return not any(x.op in ROW_OPS for x in walk([node]))

    while True:
        terms = [x.operands[0] for x in walk(roots) if x.op in ROW_OPS] + [x for x in roots if x.level == ELEMENT]
        if shared := shared_parts(*(x for x in terms if is_ready(x) and x.level == ELEMENT)):
            work_out(shared, kept, [(part, None) for part in shared])
        if not (ready := [node for node in walk(roots) if node.op in ROW_OPS and is_ready(node.operands[0])]):
            break
        work_out(ready, domain, [(node.operands[0], ROW_OPS[node.op]) for node in ready])
    for shape in dict.fromkeys((domain, kept)):
        some = [(root, view, None) for root, (_, view) in zip(roots, outputs, strict=True) if view.shape == shape]
        launch_fused(steps, shape, _used(steps, inputs, [root for root, _, _ in some]), some)


def launch_formulas(
    steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], follow: bool = False
) -> None:
    """`launch_fused`. But on a CPU, folds alone go through memory as it lies, with their totals in registers.

    So do folds of few terms beside other results, since threads could not each afford a copy of their totals.
    """
    if not (steps.target.is_cpu and all(domain) and _as_folds(steps, domain, inputs, outputs)):
        launch_fused(steps, domain, inputs, outputs, follow)


def _as_folds(steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output]) -> bool:
    """Launch the outputs with an item for each result of their folds, if that suits, and say whether it did."""
    folds = [view for _, view, combine in outputs if combine]
    are_alike = all(x.is_dense and x.shape == (folds[0].shape if combine else domain) for _, x, combine in outputs)
    if not (folds and are_alike) or any(node.op in ROW_OPS for node in walk(root for root, _, _ in outputs)):
        return False
    if len(folds) < len(outputs):
        return prod(domain) <= _FEW_TERMS * folds[0].size and _in_short_runs(steps, domain, inputs, outputs)
    whole = [view.strides for view in inputs if view.shape == domain and view.size > 1]
    moving = [at for at, size in enumerate(domain) if size > 1]
    by_stride = (
        sorted(moving, key=lambda at: -abs(whole[0][at])) if whole and all(whole[0][at] for at in moving) else moving
    )
    if by_stride == moving:
        return _in_short_runs(steps, domain, inputs, outputs)
    order = [*(at for at in range(len(domain)) if at not in moving), *by_stride]
    turned = [(root, steps.temporary(view.permuted(order).shape, view.dtype), op) for root, view, op in outputs]
    inputs = [view.broadcast((1,) * (len(domain) - len(view.shape)) + view.shape).permuted(order) for view in inputs]
    launch_formulas(steps, tuple(domain[at] for at in order), inputs, turned)
    for (_, total, _), (_, view, _) in zip(turned, outputs, strict=True):
        launch_fused(steps, total.shape, [total], [(variable(0, total.dtype), view.permuted(order), None)])
    return True


def _in_short_runs(steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output]) -> bool:
    """Launch some outputs if their folds' runs are short or few, and say whether they were."""
    kept = next(view.shape for _, view, combine in outputs if combine)
    roots = [build(ROW_OP_OF[combine], root) if combine else root for root, _, combine in outputs]
    axes = tuple(at for at, size in enumerate(domain) if size != kept[at])
    used = [inputs[node.value] for node in variables(roots)]
    order = order_of(domain, axes, [view.shape for view in used])
    items = prod(kept[: order.start]) * (1 if order.is_summed else -(-order.width // _WIDEST))
    is_short = order.width <= 4 * _WIDEST if order.is_summed else _has_few_streams(order)
    if not (is_short and items >= _FEWEST_ITEMS and min(axes, default=order.start) < order.start):
        return False
    if not all(_run_of(view, domain, order) for view in used):
        return False
    launch_along(
        steps, domain, axes, inputs, [(root, x[1]) for root, x in zip(roots, outputs, strict=True)], order, True
    )
    return True
