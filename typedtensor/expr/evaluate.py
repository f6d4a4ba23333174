"""Formulas as NumPy or CuPy calls: the reference that the generated kernels must match."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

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


def _row_function(xp: Any, node: Expr, shape: Dims) -> Callable[[Any], Any]:
    if not shape[-1]:
        empty = identity_of(ROW_OPS[node.op], node.dtype)
        return lambda x: xp.full((*shape[:-1], 1), empty, node.dtype)
    if node.op == "row_sum":
        fold = summing(node.dtype, shape, (len(shape) - 1,), True)
    else:
        fold = methodcaller(node.op.removeprefix("row_"), -1, keepdims=True)
    return lambda x: fold(x if x.shape == shape else xp.broadcast_to(x, shape))


def array_function(xp: Any, node: Expr, shape: Dims) -> Callable[..., Any]:
    """The function of `xp` that computes `node` from its operands, within a tensor of `shape`."""
    if node.op == "cast":
        if saturates(node.operands[0].dtype, node.dtype):
            return partial(saturated_array, xp, node.dtype)
        dtype = xp.dtype(node.dtype)
        return lambda x: x.astype(dtype)
    if node.op in ROW_OPS:
        return _row_function(xp, node, shape)
    numpy = FUNCTIONS[node.op].numpy
    function: Callable[..., Any] = partial(numpy, xp) if callable(numpy) else getattr(xp, str(numpy))
    return function


def evaluator(xp: Any, roots: Sequence[Expr], count: int, shape: Dims) -> Callable[..., list[Any]]:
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
            array_function(xp, node, shape),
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
