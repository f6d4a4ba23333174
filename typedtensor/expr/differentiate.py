"""Symbolic derivatives.

An element-wise formula has a diagonal Jacobian, so pushing the incoming gradient forwards through it gives the
same result as pulling it back. Forwards is the safer way: a `where` then drops the branch it did not take,
infinite slopes included. Only the sums over a row need the reverse direction.
"""

from functools import reduce
from operator import add

from typedtensor.expr.complex_numbers import complex_gradient, is_complex
from typedtensor.expr.nodes import ELEMENT, ROW, ROW_OPS, Expr, row_sum
from typedtensor.expr.rewrite import walk
from typedtensor.expr.scalars import FUNCTIONS, Spelling
from typedtensor.shapes.dtypes import Floating


def _slopes_of(op: str) -> tuple[Spelling, ...]:
    slopes = FUNCTIONS[op].slopes if op in FUNCTIONS else None
    if slopes is None:
        raise NotImplementedError(f"{op}: it has no derivative; give its record slopes, or declare NO_GRADIENT")
    return slopes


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
        elif node.op not in ROW_OPS and (slopes := _slopes_of(node.op)):
            rules = zip(slopes, incoming, strict=True)
            tangents[node] = reduce(add, [rule(t, node, *node.operands) for rule, t in rules if t is not None])
    return tangents[root].astype(target.dtype) if root in tangents else None


def _terms(x: Expr) -> list[tuple[Expr, Expr]]:
    """`x` as a sum of products, each of a factor that a whole row shares and of one that it does not."""
    one = x._like(1)
    if x.level != ELEMENT:
        return [(x, one)]
    if x.op == "negative":
        return [(-shared, own) for shared, own in _terms(x.operands[0])]
    if x.op == "add":
        return _terms(x.operands[0]) + _terms(x.operands[1])
    if x.op == "divide" and x.operands[1].level != ELEMENT:
        return [(shared / x.operands[1], own) for shared, own in _terms(x.operands[0])]
    if x.op != "multiply":
        return [(one, x)]
    left, right = map(_terms, x.operands)
    if len(left) > 1 and x.operands[1].level == ELEMENT:  # Multiplied out, the terms could be very many.
        left = [(one, x.operands[0])]
    if len(right) > 1 and x.operands[0].level == ELEMENT:
        right = [(one, x.operands[1])]
    return [(_times(a, c), _times(b, d)) for a, b in left for c, d in right]


def _times(a: Expr, b: Expr) -> Expr:
    return b if a is a._like(1) else a if b is b._like(1) else a * b


def factored_sum(x: Expr) -> Expr:
    """`row_sum(x)`, with what a row shares taken outside. It then waits for fewer other sums, and so saves passes."""
    factors: dict[Expr, list[Expr]] = {}
    for shared, own in _terms(x):
        factors.setdefault(own, []).append(shared)
    return reduce(add, [_times(reduce(add, shared), row_sum(own)) for own, shared in factors.items()])


def gradient(root: Expr, target: Expr, seed: Expr) -> Expr | None:
    """The gradient that reaches `target` when `seed` arrives at `root`, or `None` if it is always zero."""
    if any(map(is_complex, walk([root]))):
        return complex_gradient(root, target, seed)
    # A stretch is a part of the formula between row sums: its top, the gradient there, and its level.
    stretches = [(root, seed, root.level)]

    def arriving(node: Expr) -> Expr | None:
        terms: dict[bool, list[Expr]] = {True: [], False: []}
        for top, incoming, level in stretches:
            if (term := _push(top, node, incoming)) is not None:
                terms[level == ELEMENT and node.level == ROW].append(term)
        spread = _total(terms[True])
        return _total(terms[False] + ([] if spread is None else [factored_sum(spread)]))

    for node in reversed(walk([root])):
        if node.op == "row_sum" and (incoming := arriving(node)) is not None:
            stretches.append((node.operands[0], incoming, ELEMENT))
    return arriving(target)
