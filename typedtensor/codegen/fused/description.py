"""The loops of a fused kernel."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import NamedTuple, Protocol

from typedtensor.codegen.ir.loops import Kernel, Loops
from typedtensor.codegen.ir.sweep import Cursor, Form
from typedtensor.codegen.ir.targets import Target
from typedtensor.expr.nodes import ROW_OP_OF, ROW_OPS, Expr, build
from typedtensor.expr.rewrite import substitute, walk
from typedtensor.shapes.dtypes import ElementType, f32, f64


class Walker(Protocol):
    """What a `Row` needs of a cursor."""

    loops: Loops

    def moves(self, at: int) -> bool: ...
    def load(self, at: int, lane: Expr | None = None) -> Expr: ...
    def lanes(self) -> AbstractContextManager[Expr]: ...
    def across(self, op: str, total: Expr) -> Expr: ...


class _Total:
    """A row reduction under way. On a CPU a float's extreme watches for NaN apart, so that no step waits for two."""

    def __init__(self, loops: Loops, node: Expr, f32_total: ElementType) -> None:
        self._loops, self._op, self._dtype = loops, ROW_OPS[node.op], node.dtype
        self._total = loops.accumulator(self._op, f32_total if (self._op, node.dtype) == ("add", f32) else node.dtype)
        self._nans = None
        if self._op != "add" and loops.target.is_cpu and node.dtype in (f32, f64):
            self._op, self._nans = (
                {"maximum": "larger", "minimum": "smaller"}[self._op],
                loops.accumulator("add", node.dtype),
            )

    def take(self, term: Expr) -> None:
        self._loops.accumulate(self._total, self._op, term.astype(self._total.dtype))
        if self._nans is not None:
            self._loops.assign(self._nans, (term != term).where(term, self._nans))

    def result(self, cursor: Walker) -> Expr:
        total = cursor.across(self._op, self._total).astype(self._dtype)
        return self._loops.value(total if self._nans is None else total + cursor.across("add", self._nans))


class Row:
    """Computes formulas along one item, with one pass for each depth of row reduction."""

    def __init__(self, cursor: Walker, roots: Sequence[Expr], f32_total: ElementType) -> None:
        self.cursor, self.loops, self.f32_total = cursor, cursor.loops, f32_total
        nodes = walk(roots)
        self.known = {x: cursor.load(x.value) for x in nodes if x.op == "variable" and not cursor.moves(x.value)}
        depths: dict[Expr, int] = {}
        for node in nodes:
            depths[node] = max([0, *map(depths.__getitem__, node.operands)]) + (node.op in ROW_OPS)
        for depth in range(1, max(depths.values()) + 1):
            self._reduce([node for node in nodes if node.op in ROW_OPS and depths[node] == depth])

    def _reduce(self, reductions: list[Expr]) -> None:
        totals = [_Total(self.loops, node, self.f32_total) for node in reductions]
        with self.cursor.lanes() as lane:
            for total, term in zip(totals, self.values([node.operands[0] for node in reductions], lane), strict=True):
                total.take(term)
        self.known |= {node: total.result(self.cursor) for node, total in zip(reductions, totals, strict=True)}

    def values(self, roots: Sequence[Expr], lane: Expr | None) -> list[Expr]:
        """Every load comes before the caller's stores, so an output may lie over an input."""
        needed = [x for x in walk(roots, stop=self.known.__contains__) if x.op == "variable" and x not in self.known]
        return substitute(roots, self.known | {x: self.cursor.load(x.value, lane) for x in needed})


class _Result(NamedTuple):
    operand: int
    root: Expr
    combine: str | None


def _store(cursor: Cursor, row: Row, results: Sequence[_Result], lane: Expr | None) -> None:
    """A result that is folded goes into its chunk's own copy."""
    loops = cursor.loops
    for (at, _, combine), value in zip(results, row.values([result.root for result in results], lane), strict=True):
        offset = cursor.offset(at, lane, loops.chunk * loops.size(f"x{at}_partial") if combine else None)
        if combine:
            value = build(combine, loops.load(cursor.array(at), offset), value.astype(cursor.array(at).dtype))
        loops.store(cursor.array(at), offset, value, at in cursor.form.streamed and not combine)


@lru_cache(maxsize=4096)
def describe(
    target: Target, form: Form, roots: tuple[Expr, ...], combines: tuple[str | None, ...], f32_total: ElementType
) -> Kernel:
    """For each item: the row reductions, then one pass that stores what varies along the row, then what does not.

    The roots go to the last operands of `form`. A root with a `combine` is folded into its operand by that op.
    `f32_total` is what a lane keeps its share of an `f32` row's sum in.
    """
    loops = Loops("fused", target)
    with loops.items() as item:
        cursor = Cursor(loops, form, item)
        results = [
            _Result(at, build(ROW_OP_OF[combine], root) if combine and not cursor.moves(at) else root, combine)
            for at, (root, combine) in enumerate(zip(roots, combines, strict=True), len(form.operands) - len(roots))
        ]
        row = Row(cursor, [result.root for result in results], f32_total)
        if moving := [result for result in results if cursor.moves(result.operand)]:
            with cursor.lanes() as lane:
                _store(cursor, row, moving, lane)
        _store(cursor, row, [result for result in results if not cursor.moves(result.operand)], None)
    return loops.finish()
