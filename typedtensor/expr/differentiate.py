"""Symbolic derivatives.

An element-wise formula has a diagonal Jacobian, so pushing the incoming gradient forwards through it gives the
same result as pulling it back. Forwards is the safer way: a `where` then drops the branch it did not take,
infinite slopes included. Only the sums over a row need the reverse direction.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from typedtensor.expr.nodes import ELEMENT, ROW, ROW_OPS, Expr, row_sum
from typedtensor.expr.rewrite import walk
from typedtensor.shapes.dtypes import Floating


def _tie_share(tangent: Expr, wins: Expr, ties: Expr) -> Expr:
    return wins.where(tangent, ties.where(tangent * 0.5, 0))


# For each op, one rule for each operand: (that operand's tangent, the op's result, *operands) -> tangent.
_TANGENTS: dict[str, tuple[Callable[..., Expr], ...]] = {
    "add": (lambda t, y, a, b: t, lambda t, y, a, b: t),
    "subtract": (lambda t, y, a, b: t, lambda t, y, a, b: -t),
    "multiply": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "divide": (lambda t, y, a, b: t / b, lambda t, y, a, b: -(t * y) / b),
    "remainder": (lambda t, y, a, b: t, lambda t, y, a, b: -t * (a // b)),
    "power": (
        lambda t, y, a, b: (b == 0).where(0, t * (b * a ** (b - 1))),
        lambda t, y, a, b: ((a == 0) & (b >= 0)).where(0, t * (y * a.log())),
    ),
    "maximum": (lambda t, y, a, b: _tie_share(t, a > b, a == b), lambda t, y, a, b: _tie_share(t, b > a, a == b)),
    "minimum": (lambda t, y, a, b: _tie_share(t, a < b, a == b), lambda t, y, a, b: _tie_share(t, b < a, a == b)),
    "negative": (lambda t, y, x: -t,),
    "absolute": (lambda t, y, x: t * x.sign(),),
    "exp": (lambda t, y, x: t * y,),
    "log": (lambda t, y, x: t / x,),
    "log1p": (lambda t, y, x: t / (1 + x),),
    "sqrt": (lambda t, y, x: t * 0.5 / y,),
    "sin": (lambda t, y, x: t * x.cos(),),
    "cos": (lambda t, y, x: -t * x.sin(),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "tanh": (lambda t, y, x: t * (1 - y * y),),
    "sigmoid": (lambda t, y, x: t * (y * (1 - y)),),
    "erf": (lambda t, y, x: t * (2 / math.sqrt(math.pi) * (-(x * x)).exp()),),
    "cast": (lambda t, y, x: t.astype(y.dtype),),
}


def _total(terms: list[Expr]) -> Expr | None:
    return reduce(add, terms) if terms else None


def _push(root: Expr, target: Expr, seed: Expr) -> Expr | None:
    """`seed` times the slope of `root` in `target`, holding the row reductions still. `None` is zero."""
    tangents = {target: seed.astype(target.dtype)}
    for node in walk([root], stop=lambda node: node is target or node.op in ROW_OPS):
        incoming = [tangents.get(operand) for operand in node.operands]
        if node is target or not issubclass(node.dtype, Floating) or all(t is None for t in incoming):
            continue
        if node.op == "where":
            _, a, b = (0 if t is None else t for t in incoming)
            tangents[node] = node.operands[0].where(a, b)
        elif node.op in _TANGENTS:
            rules = zip(_TANGENTS[node.op], incoming, strict=True)
            tangents[node] = reduce(add, [rule(t, node, *node.operands) for rule, t in rules if t is not None])
    return tangents[root].astype(target.dtype) if root in tangents else None


def gradient(root: Expr, target: Expr, seed: Expr) -> Expr | None:
    """The gradient that reaches `target` when `seed` arrives at `root`, or `None` if it is always zero."""
    # A stretch is a part of the formula between row sums: its top, the gradient there, and its level.
    stretches = [(root, seed, root.level)]

    def arriving(node: Expr) -> Expr | None:
        terms: dict[bool, list[Expr]] = {True: [], False: []}
        for top, incoming, level in stretches:
            if (term := _push(top, node, incoming)) is not None:
                terms[level == ELEMENT and node.level == ROW].append(term)
        spread = _total(terms[True])
        return _total(terms[False] + ([] if spread is None else [row_sum(spread)]))

    for node in reversed(walk([root])):
        if node.op == "row_sum" and (incoming := arriving(node)) is not None:
            stretches.append((node.operands[0], incoming, ELEMENT))
    return arriving(target)
