"""Any number of formulas over one domain, with their row reductions and sums, as one kernel."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from typedtensor.codegen.cpu.features import HAS_AVX512
from typedtensor.codegen.kernels.sweep import Cursor, Form, Sweep
from typedtensor.codegen.loops import Kernel, Loops, Target
from typedtensor.codegen.memory import View
from typedtensor.codegen.program import MOST_CHUNKS, Builder, Launch, Output, chunks_for
from typedtensor.expr.evaluate import identity_of
from typedtensor.expr.nodes import ROW_OP_OF, ROW_OPS, Expr, build
from typedtensor.expr.rewrite import substitute, walk
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, f32

_LONGEST_ROW = 1 << 14  # A longer sum is cut into pieces, for accuracy and for threads.
_MOST_PARTIAL_SUMS = 16
_SIDE_BY_SIDE = 4  # Registers to a vector, in a kernel whose steps mostly wait for each other.
_CHAINS = {"sigmoid", *(name for name, record in FUNCTIONS.items() if record.float32)}


class _Row:
    """Computes formulas along one item, with one pass for each depth of row reduction."""

    def __init__(self, cursor: Cursor, roots: Sequence[Expr]) -> None:
        self.cursor, self.loops = cursor, cursor.loops
        nodes = walk(roots)
        self.known = {x: cursor.load(x.value) for x in nodes if x.op == "variable" and not cursor.moves(x.value)}
        depths: dict[Expr, int] = {}
        for node in nodes:
            depths[node] = max([0, *map(depths.__getitem__, node.operands)]) + (node.op in ROW_OPS)
        for depth in range(1, max(depths.values()) + 1):
            self._reduce([node for node in nodes if node.op in ROW_OPS and depths[node] == depth])

    def _reduce(self, reductions: list[Expr]) -> None:
        totals = [self.loops.accumulator(ROW_OPS[node.op], node.dtype) for node in reductions]
        with self.cursor.lanes() as lane:
            terms = self.values([node.operands[0] for node in reductions], lane)
            for node, total, term in zip(reductions, totals, terms, strict=True):
                self.loops.accumulate(total, ROW_OPS[node.op], term)
        for node, total in zip(reductions, totals, strict=True):
            self.known[node] = self.loops.across(ROW_OPS[node.op], total)

    def values(self, roots: Sequence[Expr], lane: Expr | None) -> list[Expr]:
        """Every load comes before the caller's stores, so an output may lie over an input."""
        needed = [x for x in walk(roots, stop=self.known.__contains__) if x.op == "variable" and x not in self.known]
        return substitute(roots, self.known | {x: self.cursor.load(x.value, lane) for x in needed})


@lru_cache(maxsize=4096)
def _describe(target: Target, form: Form, roots: tuple[Expr, ...], combines: tuple[str | None, ...]) -> Kernel:
    loops = Loops("fused", target)
    with loops.items() as item:
        cursor = Cursor(loops, form, item)
        outputs = [
            (at, build(ROW_OP_OF[combine], root) if combine and not cursor.moves(at) else root, combine)
            for at, (root, combine) in enumerate(zip(roots, combines, strict=True), len(form.operands) - len(roots))
        ]
        row = _Row(cursor, [root for _, root, _ in outputs])

        def store(chosen: list[tuple[int, Expr, str | None]], lane: Expr | None) -> None:
            for (at, _, combine), value in zip(chosen, row.values([root for _, root, _ in chosen], lane), strict=True):
                offset = cursor.offset(at, lane, loops.chunk * loops.size(f"x{at}_partial") if combine else None)
                if combine:
                    value = build(combine, loops.load(cursor.array(at), offset), value)
                loops.store(cursor.array(at), offset, value, at in form.streamed and not combine)

        if moving := [output for output in outputs if cursor.moves(output[0])]:
            with cursor.lanes() as lane:
                store(moving, lane)
        store([output for output in outputs if not cursor.moves(output[0])], None)
    return loops.finish()


def _as_row_formula(output: Output, domain: Dims) -> Output:
    """A fold of nothing, or of the last axis alone, needs no partial sums."""
    root, view, combine = output
    if combine and view.shape == domain:
        return root, view, None
    if combine and view.shape[:-1] == domain[:-1] and 0 < domain[-1] <= _LONGEST_ROW:
        return build(ROW_OP_OF[combine], root), view, None
    return output


def _widened(target: Target, nodes: Sequence[Expr], width: int) -> Target:
    """Wider vectors give the processor independent work to do while a long chain of steps waits."""
    lanes = _SIDE_BY_SIDE * target.lanes
    has_chains = len(nodes) <= 64 and any(node.op in _CHAINS and node.dtype is f32 for node in nodes)
    fills = width % lanes == 0 or width >= 8 * lanes
    return target._replace(lanes=lanes) if has_chains and fills and HAS_AVX512 and not target.is_cuda else target


def _leader(builder: Builder, domain: Dims, inputs: Sequence[View]) -> Launch | None:
    """The product just launched, if this kernel reads it row for row and in no other way."""
    last = builder.steps[-1] if builder.steps else None
    if not isinstance(last, Launch) or last.by_rows is None or last.by_rows.shape != domain:
        return None
    shared = [view for view in inputs if view.buffer is last.by_rows.buffer]
    return last if shared and all(view == last.by_rows for view in shared) else None


def fuse(builder: Builder, domain: Dims, inputs: Sequence[View], outputs: Sequence[Output], follow: bool) -> None:
    outputs = [_as_row_formula(output, domain) for output in outputs if output[1].size]
    if not outputs:
        return
    roots = tuple(root for root, _, _ in outputs)
    nodes = walk(roots)
    leader = _leader(builder, domain, inputs) if follow else None
    whole_rows = leader is not None or any(node.op in ROW_OPS for node in nodes)
    folds = [view for _, view, combine in outputs if combine]
    work = prod(domain) * (1 + len(nodes) // 8)
    most = min([MOST_CHUNKS, *(prod(domain) // (16 * view.size) for view in folds)])
    if leader is not None and most < leader.chunks:
        leader = None
    most = min(most, _MOST_PARTIAL_SUMS) if folds else most
    chunks = leader.chunks if leader else chunks_for(work, prod(domain[:-1]) if whole_rows else work, most)

    # Each chunk folds into its own copy of a result, so that none needs atomics and the order is fixed.
    if leader is not None:
        builder.steps.pop()
    views, partials = list(inputs), []
    for root, view, combine in outputs:
        if combine:
            direct = chunks == 1 and root.dtype is view.dtype
            copies = view.reshape((1, *view.shape)) if direct else builder.temporary((chunks, *view.shape), root.dtype)
            builder.fill(copies, identity_of(combine, root.dtype))
            if not direct:
                partials.append((copies, view, combine))
            view = copies.sliced([0, *[slice(None)] * len(view.shape)])
        views.append(view)
    if leader is not None:
        builder.steps.append(leader)

    sweep = Sweep(builder.target, domain, views, whole_rows, stored=len(outputs))
    kernel = _describe(
        _widened(builder.target, nodes, sweep.arguments["width"]),
        sweep.form,
        roots,
        tuple(combine for _, _, combine in outputs),
    )
    spacing = {f"x{at}_partial": view.size for at, view in enumerate(views)}
    launch = builder.launch(kernel, sweep.items, chunks, **sweep.arguments, **spacing)
    launch.follows = leader is not None
    busy = [view.buffer for view in leader.views] if leader else []
    launch.in_place = [
        (old.buffer, new.buffer)
        for _, new, combine in outputs
        for old in inputs
        if not combine and new.shape == domain and old.dtype.itemsize == new.dtype.itemsize and old[2:] == new[2:]
        if all(other == old for other in inputs if other.buffer is old.buffer)
        if leader is None or old == leader.by_rows or old.buffer not in busy
    ]
    for copies, view, combine in partials:
        fold_copies(builder, copies, view, combine)


@lru_cache(maxsize=64)
def _describe_fold(target: Target, combine: str, working: ElementType, dtype: ElementType) -> Kernel:
    loops = Loops("fold_copies", target)
    size = loops.size("size")
    with loops.items() as item:
        total = loops.accumulator(combine, working)
        with loops.range(0, loops.size("count")) as copy, loops.vector(item * target.lanes, size) as lane:
            loops.accumulate(total, combine, loops.load(loops.array("copies", working), copy * size + lane))
        with loops.vector(item * target.lanes, size) as lane:
            loops.store(loops.array("output", dtype), lane, total)
    return loops.finish()


def fold_copies(builder: Builder, copies: View, output: View, combine: str = "add") -> None:
    """Fold dense (count, *shape) into dense `shape`, in order."""
    kernel = _describe_fold(builder.target, combine, copies.dtype, output.dtype)
    items = -(-output.size // builder.target.lanes)
    arguments = {"copies": copies, "output": output, "size": output.size, "count": copies.shape[0]}
    builder.launch(kernel, items, chunks_for(copies.size, items), **arguments)
