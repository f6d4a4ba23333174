"""Formulas as NumPy or CuPy calls: the reference that the generated kernels must match."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from typedtensor.expr.nodes import ROW_OPS, Expr, integer_range
from typedtensor.expr.rewrite import walk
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


def _integer_power(xp: Any, base: Any, exponent: Any) -> Any:
    if (exponent < 0).any():
        raise ValueError("pow: an integer has no negative powers; use astype(f32)")
    return xp.power(base, exponent)


def array_function(xp: Any, node: Expr, shape: Dims) -> Callable[..., Any]:
    """The function of `xp` that computes `node` from its operands, within a tensor of `shape`."""
    dtype = xp.dtype(node.dtype.numpy_name)
    match node.op:
        case "cast":
            return lambda x: x.astype(dtype)
        case "detach":
            return lambda x: x
        case "sigmoid":
            return lambda x: xp.reciprocal(xp.exp(xp.negative(x)) + 1)
        case "erf":
            special = import_module("scipy.special" if xp.__name__ == "numpy" else "cupyx.scipy.special")
            return lambda x: special.erf(x)
        case "power" if not issubclass(node.dtype, Floating):
            return partial(_integer_power, xp)
        case "shift_right":
            return lambda x, bits: (x.astype("uint64") >> bits.astype("uint64")).astype(dtype)
        case op if op in ROW_OPS:
            if not shape[-1]:
                return lambda x: xp.full((*shape[:-1], 1), identity_of(ROW_OPS[op], node.dtype), dtype)
            method = op.removeprefix("row_")
            return lambda x: getattr(x if x.shape == shape else xp.broadcast_to(x, shape), method)(-1, keepdims=True)
    function: Callable[..., Any] = getattr(xp, node.op)
    return function


def evaluator(xp: Any, roots: Sequence[Expr], count: int, shape: Dims) -> Callable[..., list[Any]]:
    """A function from `count` arrays, one for each variable, to the value of each root."""
    nodes = walk(roots)
    computed = [node for node in nodes if node.op != "variable"]
    slots = {node: node.value for node in nodes if node.op == "variable"}
    slots.update({node: slot for slot, node in enumerate(computed, count)})
    initial = [xp.dtype(node.dtype.numpy_name).type(node.value) if not node.operands else None for node in computed]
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
