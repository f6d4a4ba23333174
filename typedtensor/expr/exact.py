"""Formulas that NumPy and a generated kernel compute to the same bits, so that a call may change from one to the other.

They have only steps whose results IEEE 754 fixes, and both sides take their sums in the order that is laid down here.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from typedtensor.expr.integers import may_divide_by_zero
from typedtensor.expr.nodes import COMPARISONS, ROW_OPS, Expr
from typedtensor.expr.rewrite import substitute, walk
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, Floating, bool_, f32

LANES = 16

_ARITHMETIC = "add subtract multiply divide truncated_remainder negative sqrt abs floor ceil round copy_sign"
_ON_BITS = "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift shift_right shift_right_signed reinterpret"
_EXACT = frozenset([*_ARITHMETIC.split(), *_ON_BITS.split(), "where", "detach", *COMPARISONS, *ROW_OPS])


def _is_exact(node: Expr) -> bool:
    if node.op in ("floor_divide", "remainder") and not issubclass(node.dtype, Floating):
        return not may_divide_by_zero(node)
    if node.op != "cast":
        return node.op in _EXACT and not (node.op in ROW_OPS and node.dtype.is_narrow)
    dtypes = node.dtype, node.operands[0].dtype  # A kernel reaches a narrow float by way of `f32`, and so rounds twice.
    return not node.dtype.is_narrow or f32 in dtypes or bool_ in dtypes


@lru_cache(maxsize=4096)
def exactly(root: Expr) -> Expr | None:
    """The formula with each function spelt out as the CPU's kernels have it. `None` if one has no such spelling."""
    spelt: dict[Expr, Expr] = {}
    for node in walk([root]):
        step = substitute([node], {x: spelt[x] for x in node.operands})[0]
        if not node.operands or _is_exact(step):
            spelt[node] = step
        elif node.op == "multiply_add":
            spelt[node] = step.operands[0] * step.operands[1] + step.operands[2]
        else:
            spelling = FUNCTIONS[node.op].on_cpu(node.operands[-1].dtype) if node.op in FUNCTIONS else None
            if not callable(spelling) or node.operands[-1].dtype.is_narrow:
                return None
            if (inner := exactly(spelling(*step.operands))) is None:
                return None
            spelt[node] = inner
    return spelt[root]


def kept_shape(domain: Dims, axes: Dims) -> Dims:
    """What a reduction over `axes` gives with `keepdims`."""
    return tuple([1 if at in axes else size for at, size in enumerate(domain)])


class Order(NamedTuple):
    """How a sum over some axes of a domain is taken.

    The axes from `start` on are one run, which a kernel takes a vector at a time. If the run is summed, each lane
    takes its terms in turn, run after run, and then the lanes are added as a tree. If not, each lane is one result.
    """

    start: int
    width: int
    is_summed: bool
    turns: int  # How many terms a lane adds.

    def total(self, op: str, dtype: ElementType) -> ElementType:
        if op != "add" or not issubclass(dtype, Floating):
            return dtype
        # Over several runs all the terms count: a batch norm magnifies the error in a still channel's mean.
        has_runs = self.is_summed and self.turns > -(-self.width // LANES)
        return dtype.accumulator(self.turns * LANES if has_runs else self.turns)


def order_of(domain: Dims, axes: Dims, shapes: Sequence[Dims]) -> Order:
    """The run has all the last axes that are alike: summed or not, and for each of the `shapes`, stretched or not."""
    padded = [(1,) * (len(domain) - len(shape)) + shape for shape in shapes]
    kinds = {at: (at in axes, *(shape[at] == 1 for shape in padded)) for at, size in enumerate(domain) if size != 1}
    last = kinds[max(kinds)] if kinds else (True,)
    start = max([at + 1 for at, kind in kinds.items() if kind != last], default=0)
    width, runs = prod(domain[start:]), prod(domain[at] for at in axes if at < start)
    return Order(start, width, last[0], runs * (-(-width // LANES) if last[0] else 1))


def summing_in_order(xp: Any, dtype: ElementType, domain: Dims, axes: Dims, order: Order) -> Callable[[Any], Any]:
    """The sum of an array of `domain` over `axes`, which it keeps as 1s. NumPy adds along a first axis in turn."""
    start, width, is_summed, turns = order
    outer = [at for at in axes if at < start]
    others = [at for at in range(start) if at not in axes]
    kept = kept_shape(domain, axes)
    total, spare = xp.dtype(order.total("add", dtype)), -width % LANES if is_summed else 0

    def summed(x: Any) -> Any:
        runs = xp.zeros((*domain[:start], width + spare), total)
        runs[..., :width] = x.reshape(*domain[:start], width)
        if is_summed:
            terms = runs.reshape(*domain[:start], -1, LANES).transpose(*outer, start, *others, start + 1)
        else:
            terms = runs.transpose(*outer, *others, start)
        sums = xp.add.reduce(
            xp.ascontiguousarray(terms).reshape(turns, -1, LANES if is_summed else 1), 0, total, initial=0
        )
        while half := sums.shape[1] // 2:
            sums = sums[:, :half] + sums[:, half:]
        return sums.astype(dtype).reshape(kept)

    return summed
