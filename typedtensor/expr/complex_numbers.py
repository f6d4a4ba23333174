"""Complex numbers in formulas. Only the array kernels compute on them.

As in PyTorch, the gradient at z = x + iy is ∂L/∂x + i ∂L/∂y, so that a step against it descends.
"""

from collections.abc import Callable, Sequence

from typedtensor.expr.nodes import Expr, as_expr, build
from typedtensor.expr.rewrite import walk
from typedtensor.expr.scalars import FUNCTIONS
from typedtensor.shapes.dtypes import Complex, Inexact

_COMMUTING = ("add", "subtract", "multiply", "divide", "negative", "where")


def is_complex(z: Expr) -> bool:
    return issubclass(z.dtype, Complex)


def real(z: Expr) -> Expr:
    return build("real", z) if is_complex(z) else z


def imag(z: Expr) -> Expr:
    return build("imag", z) if is_complex(z) else as_expr(0, z.dtype)


def joined(real: Expr, imag: Expr) -> Expr:
    return build("complex", real, imag)


def conjugate(z: Expr) -> Expr:
    """It is moved in through arithmetic, where it may cancel."""
    if not is_complex(z) or z.op == "constant" or (z.op == "cast" and not is_complex(z.operands[0])):
        return z
    if z.op in _COMMUTING:
        return build(z.op, *map(conjugate, z.operands))
    return z.operands[0] if z.op == "conj" else build("conj", z)


# For each op that has no complex derivative: (gradient, result, *operands) -> what it sends to each operand.
_SENT: dict[str, Callable[..., Sequence[Expr | None]]] = {
    "conj": lambda g, y, z: [conjugate(g)],
    "real": lambda g, y, z: [g.astype(z.dtype)],
    "imag": lambda g, y, z: [joined(g._like(0), g)],
    "complex": lambda g, y, a, b: [real(g), imag(g)],
    "modulus": lambda g, y, z: [z * (g / (y == 0).where(1, y)).astype(z.dtype)],
    "cast": lambda g, y, x: [(g if is_complex(x) else real(g)).astype(x.dtype)],
    "where": lambda g, y, mask, a, b: [None, mask.where(g, 0), mask.where(0, g)],
}


def _sent(node: Expr, g: Expr) -> Sequence[Expr | None]:
    if node.op in _SENT:
        return _SENT[node.op](g, node, *node.operands)
    return [conjugate(slope(conjugate(g), node, *node.operands)) for slope in FUNCTIONS[node.op].slopes or ()]


def complex_gradient(root: Expr, target: Expr, seed: Expr) -> Expr | None:
    """`differentiate.gradient` for a formula with complex parts, whose Jacobian need not be its own transpose."""
    arrived = {root: seed}
    for node in reversed(walk([root], stop=lambda node: node is target)):
        if node in arrived and node.operands and node is not target and issubclass(node.dtype, Inexact):
            for operand, term in zip(node.operands, _sent(node, arrived[node]), strict=False):
                if term is not None:
                    arrived[operand] = arrived[operand] + term if operand in arrived else term
    return arrived.get(target)


def by_parts(function: Callable[..., Sequence[Expr]], count: int, *operands: Expr) -> Sequence[Expr]:
    """A function of real numbers, on each part of its first `count` operands in turn. The others are real."""
    if not is_complex(operands[0]):
        return function(*operands)
    parts = (function(*map(part, operands[:count]), *map(real, operands[count:])) for part in (real, imag))
    return list(map(joined, *parts))
