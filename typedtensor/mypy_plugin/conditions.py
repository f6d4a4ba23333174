"""What a condition says about sizes, when it holds and when it does not."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mypy import nodes

from typedtensor.mypy_plugin.bodies import Finding
from typedtensor.mypy_plugin.statements import Span
from typedtensor.shapes.facts import Equation
from typedtensor.shapes.polynomials import Polynomial

if TYPE_CHECKING:
    from typedtensor.mypy_plugin.site import Site

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def finding(site: "Site", condition: nodes.Expression, truth: bool, span: Span) -> Finding:
    asserted: list[Equation] = []
    at_most: list[Equation] = []
    for left, sign, right in _comparisons(site, condition, truth):
        if sign in (">", ">="):
            left, sign, right = right, sign.replace(">", "<"), left
        if sign == "==":
            are_shapes = type(left) is type(right) is tuple and len(left) == len(right)
            asserted += [
                pair for pair in (zip(left, right, strict=True) if are_shapes else [(left, right)]) if _are_sizes(*pair)
            ]
        elif sign in ("<", "<=") and isinstance(left, Polynomial) and type(right) is int:
            limit = right - (sign == "<")
            (at_most if limit else asserted).append((left, limit))  # A size is never negative.
    return Finding(span, asserted=asserted, at_most=at_most)


def _are_sizes(left: object, right: object) -> bool:
    return {type(left), type(right)} in ({Polynomial}, {Polynomial, int})


def _comparisons(site: "Site", condition: nodes.Expression, truth: bool) -> Iterator[tuple[Any, str, Any]]:
    value = site.arguments.value
    if isinstance(condition, nodes.UnaryExpr) and condition.op == "not":
        yield from _comparisons(site, condition.expr, not truth)
    elif isinstance(condition, nodes.OpExpr) and condition.op in ("and", "or"):
        if (condition.op == "and") == truth:
            yield from _comparisons(site, condition.left, truth)
            yield from _comparisons(site, condition.right, truth)
    elif isinstance(condition, nodes.ComparisonExpr):
        for sign, left, right in condition.pairwise() if truth or len(condition.operators) == 1 else ():
            if sign in _OPPOSITES and (sign := sign if truth else _OPPOSITES[sign]) != "!=":
                yield value(left, is_size=True), sign, value(right, is_size=True)
    elif not truth:
        yield value(condition), "==", 0
