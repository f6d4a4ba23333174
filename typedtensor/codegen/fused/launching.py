"""Fitting a fused kernel to some views: its chunks, its partial results, and the memory that it may reuse."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import TypeAlias

from typedtensor.codegen.fused.description import describe
from typedtensor.codegen.fused.folds import fold_copies
from typedtensor.codegen.fused.transposing import is_transposed, launch_transposing, turned
from typedtensor.codegen.fused.trees import Fold, launch_folds
from typedtensor.codegen.ir.memory import Buffer, View, merge_axes
from typedtensor.codegen.ir.sweep import Sweep
from typedtensor.codegen.ir.targets import Target
from typedtensor.codegen.program.steps import MOST_CHUNKS, Launch, StepList, chunks_for
from typedtensor.expr.evaluate import identity_of
from typedtensor.expr.nodes import ROW_OP_OF, ROW_OPS, Expr, build, variable
from typedtensor.expr.rewrite import walk
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import f32

# A formula, where it goes, and the op that folds it there if the view is smaller than the domain.
Output: TypeAlias = tuple[Expr, View, str | None]

LONGEST_ROW = 1 << 14  # A longer sum is cut into pieces, for accuracy and for threads.
_MOST_PARTIAL_SUMS = 16
_GROUP, _FEWEST_TO_GROUP = 64, 1024  # Short rows that make one long one, and how many rows repay the extra launches.
_SIDE_BY_SIDE = 4  # Registers to a vector, in a kernel whose steps mostly wait for each other.
_CHAINS = {"sigmoid", "reinterpret", *(name for name, record in FUNCTIONS.items() if record.float32)}


def launch_fused(
    steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], follow: bool = False
) -> None:
    """Compute every output in one sweep over `domain`, so that each input is read from memory once.

    With `follow`, the kernel may share the chunks of the product just launched, and read its rows from the cache.
    """
    outputs = [_as_row_formula(output, domain) for output in outputs if output[1].size]
    if not steps.target.is_cpu and any(combine for _, _, combine in outputs):
        _fold_apart(steps, domain, inputs, outputs)
        return
    if not outputs:
        return
    roots, _, combines = zip(*outputs, strict=True)
    nodes, has_rows, has_chains = _survey(roots)
    if steps.target.is_cpu and _turning_first(steps, domain, inputs, outputs, has_rows):
        return
    leader = _leader(steps, domain, inputs) if follow else None
    whole_rows = leader is not None or has_rows
    if steps.target.is_cpu and not whole_rows and _in_groups_of_rows(steps, domain, inputs, outputs):
        return
    chunks, leader = _chunks(domain, outputs, nodes, whole_rows, leader)

    if leader is not None:
        steps.steps.pop()  # Nothing may come between a leader and its follower.
    copies = {at: _copies_of(steps, domain, output, chunks) for at, output in enumerate(outputs) if output[2]}
    if leader is not None:
        steps.steps.append(leader)

    views = [*inputs, *(_first(copies[at]) if at in copies else view for at, (_, view, _) in enumerate(outputs))]
    sweep = Sweep(steps.target, domain, views, whole_rows, stored=len(outputs), in_any_order=True)
    target = _widened(steps.target, nodes, has_chains, sweep)
    terms_a_lane = sweep.arguments["width"] // target.lanes if whole_rows else 0
    kernel = describe(target, sweep.form, roots, combines, f32.accumulator(terms_a_lane))
    spacing = {f"x{at}_partial": view.size for at, view in enumerate(views)}
    launch = steps.launch(kernel, sweep.items, chunks, **sweep.arguments, **spacing)
    launch.follows = leader is not None
    launch.in_place = _reusable(domain, inputs, outputs, leader)
    for at, (_, view, combine) in enumerate(outputs):
        if combine and copies[at].buffer is not view.buffer:
            fold_copies(steps, copies[at], view, combine)


@lru_cache(maxsize=1024)
def _survey(roots: tuple[Expr, ...]) -> tuple[int, bool, bool]:
    """How many nodes some formulas have, whether they reduce rows, and whether they are a few long chains of steps."""
    nodes = walk(roots)
    chains = {x.op for x in nodes if x.op in _CHAINS and x.dtype is f32}
    most = 192 if "reinterpret" in chains else 64  # A function that is spelt out has dozens of nodes.
    return len(nodes), any(x.op in ROW_OPS for x in nodes), bool(chains) and len(nodes) <= most


def _as_row_formula(output: Output, domain: Dims) -> Output:
    """A fold of nothing, or of the last axis alone, needs no partial sums."""
    root, view, combine = output
    if combine and view.shape == domain:
        return root, view, None
    if combine and view.shape[:-1] == domain[:-1] and 0 < domain[-1] <= LONGEST_ROW:
        return build(ROW_OP_OF[combine], root), view, None
    return output


def _turning_first(
    steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], has_rows: bool
) -> bool:
    """Inputs that lie across the sweep, if any do, are turned to lie along it, which is quicker than gathering them."""
    output = next((view for _, view, _ in outputs if view.shape == domain), None)
    if output is None and has_rows:
        output = steps.temporary(domain, f32)  # Rows are swept as those of a dense result would be.
    if output is None or not any(is_transposed(view, output) for view in inputs):
        return False
    is_plain = not has_rows and all(view.shape == domain for _, view, _ in outputs)
    if is_plain and launch_transposing(steps, inputs, [(root, view) for root, view, _ in outputs]):
        return True
    copies = {view: turned(steps, view, output) for view in dict.fromkeys(inputs) if is_transposed(view, output)}
    if all(copy is view for view, copy in copies.items()):
        return False
    launch_fused(steps, domain, [copies.get(view, view) for view in inputs], outputs)
    return True


def _in_groups_of_rows(steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output]) -> bool:
    """Rows much shorter than a vector are taken many at a time, as one long row, if every view allows it.

    What is the same for all rows is repeated along the long row, and what is folded over them has a copy for each.
    """
    views = [*inputs, *(view for _, view, _ in outputs)]
    axes = merge_axes(domain, [view.broadcast(domain).strides for view in views])
    if len(axes) != 2 or axes[1][0] >= 2 * steps.target.lanes or axes[0][0] < _FEWEST_TO_GROUP:
        return False
    (count, down), (width, along) = axes
    if any(step not in (0, width * other) for step, other in zip(down, along, strict=True)):
        return False
    rows = [view.laid((count, width), strides) for view, *strides in zip(views, down, along, strict=True)]
    if any(
        combine and view.strides != (0, 1) for (_, _, combine), view in zip(outputs, rows[len(inputs) :], strict=True)
    ):
        return False
    groups, left = divmod(count, _GROUP)

    def grouped(view: View) -> View:
        if view.strides[0] or not view.strides[1]:
            return view.laid((groups, _GROUP * width), (_GROUP * view.strides[0], view.strides[1]))
        repeated = steps.temporary((_GROUP, width), view.dtype)
        launch_fused(
            steps, repeated.shape, [view.sliced([0, slice(None)])], [(variable(0, view.dtype), repeated, None)]
        )
        return repeated.reshape((_GROUP * width,))

    def rest(view: View) -> View:
        return view.sliced([slice(count - left, count), slice(None)])

    many: list[Output] = []
    few: list[Output] = []
    totals: list[tuple[View, Output]] = []
    for (root, _, combine), view in zip(outputs, rows[len(inputs) :], strict=True):
        if combine:
            parts = steps.temporary((_GROUP + bool(left), width), root.dtype)
            many.append((root, parts.laid((1, _GROUP * width), (0, 1)), combine))
            few.append((root, parts.sliced([slice(_GROUP, None), slice(None)]), combine))
            totals.append((parts, (variable(0, root.dtype), view.laid((1, width), (width, 1)), combine)))
        else:
            many.append((root, grouped(view), None))
            few.append((root, rest(view), None))
    launch_fused(steps, (groups, _GROUP * width), list(map(grouped, rows[: len(inputs)])), many)
    launch_fused(steps, (left, width), list(map(rest, rows[: len(inputs)])), few)
    for parts, total in totals:
        launch_fused(steps, parts.shape, [parts], [total])
    return True


def _fold_apart(steps: StepList, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output]) -> None:
    """With no chunks to own partial results, folds get launches of their own, one for each set of axes.

    A fold reads its formula from memory if that is stored anyway, or needs whole rows. Otherwise it computes it, and
    goes first, since another output may be written over an input.
    """
    plain = [output for output in outputs if not output[2]]
    early: dict[Dims, list[Fold]] = {}
    late: list[tuple[View, Fold]] = []
    for root, view, combine in [output for output in outputs if output[2]]:
        stored = next(
            (x for other, x, _ in plain if other is root and (x.shape, x.dtype) == (domain, root.dtype)), None
        )
        if stored is None and any(node.op in ROW_OPS for node in walk([root])):
            stored = steps.temporary(domain, root.dtype)
            plain.append((root, stored, None))
        if stored is None:
            early.setdefault(view.shape, []).append(Fold(root, view, str(combine)))
        else:
            late.append((stored, Fold(variable(0, root.dtype), view, str(combine))))
    for folds in early.values():
        launch_folds(steps, domain, inputs, folds)
    launch_fused(steps, domain, inputs, plain)
    for stored, fold in late:
        launch_folds(steps, domain, [stored], [fold])


def _leader(steps: StepList, domain: Dims, inputs: Sequence[View]) -> Launch | None:
    """The product just launched, if this kernel reads it row for row and in no other way."""
    last = steps.steps[-1] if steps.steps else None
    if not isinstance(last, Launch) or last.by_rows is None or last.by_rows.shape != domain:
        return None
    shared = [view for view in inputs if view.buffer is last.by_rows.buffer]
    return last if shared and all(view == last.by_rows for view in shared) else None


def _chunks(
    domain: Dims, outputs: Sequence[Output], nodes: int, whole_rows: bool, leader: Launch | None
) -> tuple[int, Launch | None]:
    """How many chunks to cut, and the leader if they are its own. Each costs a copy of every folded result."""
    folds = [view for _, view, combine in outputs if combine]
    most = min([MOST_CHUNKS, *(prod(domain) // (16 * view.size) for view in folds)])
    if leader is not None and leader.chunks <= most:
        return leader.chunks, leader
    work = prod(domain) * (1 + nodes // 8)
    most = min(most, _MOST_PARTIAL_SUMS) if folds else most
    return chunks_for(work, prod(domain[:-1]) if whole_rows else work, most), None


def _copies_of(steps: StepList, domain: Dims, output: Output, chunks: int) -> View:
    """A copy of a folded result for each chunk, so that none needs atomics and the order is fixed."""
    root, view, combine = output
    dtype = root.dtype.accumulator(prod(domain) // (chunks * view.size)) if combine == "add" else root.dtype
    is_direct = chunks == 1 and dtype is view.dtype
    copies = view.reshape((1, *view.shape)) if is_direct else steps.temporary((chunks, *view.shape), dtype)
    start = steps.number(identity_of(str(combine), dtype), dtype)
    launch_fused(steps, copies.shape, [start], [(variable(0, dtype), copies, None)])
    return copies


def _first(copies: View) -> View:
    return copies.sliced([0, *[slice(None)] * (len(copies.shape) - 1)])


def _widened(target: Target, nodes: int, has_chains: bool, sweep: Sweep) -> Target:
    """Wider vectors give a processor independent work to do while a long chain of steps waits."""
    if not target.is_cpu:
        return sweep.fitted(target, is_light=nodes <= 96)
    lanes, width = _SIDE_BY_SIDE * target.lanes, sweep.arguments["width"]
    fills = width % lanes == 0 or width >= 8 * lanes
    has_room = target.registers >= 32 * target.registers_for(f32.itemsize)
    return target._replace(lanes=lanes) if has_chains and fills and has_room else target


def _reusable(
    domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], leader: Launch | None
) -> list[tuple[Buffer, Buffer]]:
    """Each input that an output may be written over: one laid out alike, which nothing reads in another order."""
    busy = [view.buffer for view in leader.views] if leader else []
    return [
        (old.buffer, new.buffer)
        for _, new, combine in outputs
        for old in inputs
        if not combine and new.shape == domain and old.dtype.itemsize == new.dtype.itemsize and old[2:] == new[2:]
        if all(other == old for other in inputs if other.buffer is old.buffer)
        if leader is None or old == leader.by_rows or old.buffer not in busy
    ]
