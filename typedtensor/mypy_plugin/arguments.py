"""From the expressions in a call to the values that rules work on.

mypy types `4 * d` as `int` and `[1, 2]` as `list[int]`, so what the syntax says is read here.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression
from mypy.types import Type

from typedtensor.mypy_plugin.polynomials import Polynomial
from typedtensor.mypy_plugin.reading import Reader
from typedtensor.shapes.dims import ANYTHING, UNKNOWN

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
MAX_EXPONENT = 64


def type_of(checker: TypeChecker, expression: Expression) -> Type:
    """An expression's type. Its errors are left for mypy to report when it gets there."""
    with checker.msg.filter_errors():
        return checker.get_expression_type(expression)


class Arguments:
    """Reads the expressions of one call."""

    def __init__(self, checker: TypeChecker) -> None:
        self._checker = checker
        self._following: set[nodes.Var] = set()  # A constant may be defined by itself.
        self.reader = Reader()

    def value(self, expression: Expression) -> Any:
        if isinstance(expression, nodes.IntExpr):
            return expression.value
        if isinstance(expression, nodes.LambdaExpr):
            return ANYTHING
        if isinstance(expression, nodes.SliceExpr):
            bounds = (expression.begin_index, expression.end_index, expression.stride)
            return slice(*(bound and self.value(bound) for bound in bounds))
        if isinstance(expression, nodes.TupleExpr | nodes.ListExpr):
            members = self._members(expression.items)
            if members is not None:
                return members if isinstance(expression, nodes.ListExpr) else tuple(members)
        if isinstance(expression, nodes.CallExpr) and _is_plain_call(expression, "builtins.slice"):
            return slice(*map(self.value, expression.args))
        value = self.reader.value(type_of(self._checker, expression))
        return self._computed(expression, value) if value is UNKNOWN or type(value) is tuple else value

    def _members(self, items: Sequence[Expression]) -> list[Any] | None:
        members: list[Any] = []
        for item in items:
            if not isinstance(item, nodes.StarExpr):
                members.append(self.value(item))
            elif type(spread := self.value(item.expr)) in (tuple, list):
                members.extend(spread)
            else:
                return None
        return members

    def _computed(self, expression: Expression, typed: Any) -> Any:
        """The value of an int or a tuple, of which the type says only `typed`."""
        if isinstance(expression, nodes.UnaryExpr) and expression.op == "-":
            return _combined("-", 0, self.value(expression.expr), typed)
        if isinstance(expression, nodes.OpExpr):
            return _combined(expression.op, self.value(expression.left), self.value(expression.right), typed)
        constant = expression.node if isinstance(expression, nodes.RefExpr) else None
        if isinstance(constant, nodes.Var) and constant.is_final:
            if type(constant.final_value) is int:
                return constant.final_value
            for statement in self._statements_in_scope():
                target = statement.lvalues[0]
                if isinstance(target, nodes.NameExpr) and target.node is constant and constant not in self._following:
                    self._following.add(constant)
                    value = self.value(statement.rvalue)
                    self._following.remove(constant)
                    return value
        return typed

    def _statements_in_scope(self) -> Iterator[nodes.AssignmentStmt]:
        functions = [scope for scope in self._checker.scope.stack if isinstance(scope, nodes.FuncDef)]
        for block in (self._checker.tree.defs, *(function.body.body for function in functions)):
            yield from (statement for statement in block if isinstance(statement, nodes.AssignmentStmt))


def _is_plain_call(call: nodes.CallExpr, fullname: str) -> bool:
    named = isinstance(call.callee, nodes.RefExpr) and call.callee.fullname == fullname
    return named and 1 <= len(call.args) <= 3 and all(kind == nodes.ARG_POS for kind in call.arg_kinds)


def _combined(symbol: str, left: Any, right: Any, otherwise: Any) -> Any:
    if symbol == "+" and type(left) is type(right) is tuple:
        return left + right
    if not (isinstance(left, int | Polynomial) and isinstance(right, int | Polynomial)):
        return otherwise
    if symbol == "**" and isinstance(right, int) and 0 <= right <= MAX_EXPONENT:
        return prod([left] * right)
    if symbol not in _OPERATORS or (symbol in ("//", "%") and right == 0):
        return otherwise
    return _OPERATORS[symbol](left, right)
