"""Formulas as NumPy or CuPy calls: the reference that the generated kernels must match."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

from typedtensor.expr.exact import Order, kept_shape, summing_in_order
from typedtensor.expr.integers import saturated_array, saturates
from typedtensor.expr.nodes import ROW_OPS, Expr, integer_range
from typedtensor.expr.rewrite import walk
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, Floating


def identity_of(op: str, dtype: ElementType) -> float:
    """The value that `add`, `maximum` or `minimum` starts a reduction from."""
    if op == "add":
        return 0
    if issubclass(dtype, Floating):
        return -math.inf if op == "maximum" else math.inf
    low, high = integer_range(dtype)
    return low if op == "maximum" else high


def summing(dtype: ElementType, shape: Dims, axes: Dims, keepdims: bool) -> Callable[[Any], Any]:
    """The array kernel of a sum over `axes` that gives `dtype`, and is accurate at any length.

    NumPy adds in pairs along contiguous memory, but otherwise in turn, which needs a wider total.
    """
    total = dtype.accumulator(math.prod([shape[axis] for axis in axes]))
    if total is dtype:
        return lambda x: x.sum(axes, dtype, keepdims=keepdims)
    in_pairs = not dtype.is_narrow and sorted(axes) == list(range(len(shape) - len(axes), len(shape)))
    return lambda x: x.sum(axes, dtype if in_pairs and x.flags.c_contiguous else total, keepdims=keepdims).astype(
        dtype, copy=False
    )


class Folding(NamedTuple):
    """Where a formula's row reductions run. With an `order`, its sums are taken in that."""

    domain: Dims
    axes: Dims
    order: Order | None = None

    @staticmethod
    def last(domain: Dims) -> "Folding":
        return Folding(domain, (len(domain) - 1,))


_NO_ROWS = Folding((), ())


def _row_function(xp: Any, node: Expr, folding: Folding) -> Callable[[Any], Any]:
    shape, axes, order = folding
    if not math.prod([shape[axis] for axis in axes]):
        kept = kept_shape(shape, axes)
        return lambda x: xp.full(kept, identity_of(ROW_OPS[node.op], node.dtype), node.dtype)
    fold: Callable[[Any], Any]
    if node.op != "row_sum":
        extreme = methodcaller(node.op.removeprefix("row_"), axes, keepdims=True)
        # Of two zeros, which is the larger would depend on the order. Adding 0 leaves only one.
        fold = (lambda x: extreme(x) + 0) if order and issubclass(node.dtype, Floating) else extreme
    elif order:
        fold = summing_in_order(xp, node.dtype, shape, axes, order)
    else:
        fold = summing(node.dtype, shape, axes, True)
    return lambda x: fold(x if x.shape == shape else xp.broadcast_to(x, shape))


def array_function(xp: Any, node: Expr, folding: Folding) -> Callable[..., Any]:
    """The function of `xp` that computes `node` from its operands."""
    if node.op == "cast":
        if saturates(node.operands[0].dtype, node.dtype):
            return partial(saturated_array, xp, node.dtype)
        dtype = xp.dtype(node.dtype)
        return lambda x: x.astype(dtype)
    if node.op in ROW_OPS:
        return _row_function(xp, node, folding)
    if node.op == "reinterpret":
        return methodcaller("view", xp.dtype(node.dtype))
    numpy = FUNCTIONS[node.op].numpy
    function: Callable[..., Any] = partial(numpy, xp) if callable(numpy) else getattr(xp, str(numpy))
    return function


def evaluator(xp: Any, roots: Sequence[Expr], count: int, folding: Folding = _NO_ROWS) -> Callable[..., list[Any]]:
    """A function from `count` arrays, one for each variable, to the value of each root."""
    nodes = walk(roots)
    computed = [node for node in nodes if node.op != "variable"]
    slots = {node: node.value for node in nodes if node.op == "variable"}
    slots.update({node: slot for slot, node in enumerate(computed, count)})
    initial = [xp.dtype(node.dtype).type(node.value) if not node.operands else None for node in computed]
    results = [slots[root] for root in roots]
    last_use = {slots[operand]: node for node in computed for operand in node.operands}
    steps = [
        (
            slots[node],
            array_function(xp, node, folding),
            [slots[operand] for operand in node.operands],
            [slot for slot in map(slots.__getitem__, node.operands) if last_use[slot] is node and slot not in results],
        )
        for node in computed
        if node.operands
    ]

    def evaluate(*arrays: Any) -> list[Any]:
        values = [*arrays, *initial]
        read = values.__getitem__
        for slot, function, operands, finished in steps:
            values[slot] = function(*map(read, operands))
            for operand in finished:
                values[operand] = None
        return list(map(read, results))

    return evaluate
