"""Walking formulas, and putting one part in place of another."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from typedtensor.expr.nodes import ELEMENT, ROW, UNIFORM, Expr, build, variable


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node once, operands first. It does not look inside a node that `stop` accepts."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if stop is None or not stop(node):
                pending.extend([(operand, False) for operand in reversed(node.operands)])
    return order


def variables(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(roots) if node.op == "variable"]


def shared_parts(*roots: Expr) -> list[Expr]:
    """The largest parts of formulas of elements that a whole row shares."""
    return [x for x in walk(roots, stop=lambda node: node.level != ELEMENT) if x.level == ROW and x.operands]


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    if all(old is now for old, now in replacements.items()):
        return list(roots)
    new = dict(replacements)
    for node in walk(roots, stop=replacements.__contains__):
        if node in new:
            continue
        operands = [new[operand] for operand in node.operands]
        if node.op == "cast":
            new[node] = operands[0].astype(node.dtype)
        elif node.op == "reinterpret":
            new[node] = operands[0]._reinterpreted(node.dtype)
        else:
            new[node] = build(node.op, *operands) if operands else node
    return [new[root] for root in roots]


def lift_constants(roots: Sequence[Expr], first_position: int) -> tuple[list[Expr], list[Expr]]:
    """Make variables of the constants, so that one kernel serves every value. Returns formulas and constants."""
    constants = [node for node in walk(roots) if node.op == "constant"]
    lifted = {node: variable(position, node.dtype, UNIFORM) for position, node in enumerate(constants, first_position)}
    return substitute(roots, lifted), constants


def widened(expression: Expr) -> Expr:
    """Formulas on narrow floats are computed in their working dtype, and rounded once at the end."""
    return expression.astype(expression.dtype.working)
