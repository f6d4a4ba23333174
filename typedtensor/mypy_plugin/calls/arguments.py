"""From the expressions in a call to the values that rules work on.

mypy types `4 * d` as `int` and `[1, 2]` as `list[int]`, so what the syntax says is read here.
"""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from mypy import nodes
from mypy.nodes import Expression
from mypy.types import Type, TypeVarId, TypeVarType

from typedtensor.mypy_plugin.calls.assignments import assignments_in, current_block, is_unannotated, variable_of
from typedtensor.mypy_plugin.internals import Checker, get_subexpressions
from typedtensor.mypy_plugin.types.reading import Reader
from typedtensor.mypy_plugin.types.trees import ANY
from typedtensor.shapes.dims import ANYTHING, UNKNOWN, Repeated, has_rank
from typedtensor.shapes.polynomials import Floor, Polynomial
from typedtensor.shapes.spec import Spec

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
MAX_EXPONENT = 64


class Arguments:
    """Reads the expressions of one call."""

    def __init__(self, checker: Checker, reader: Reader) -> None:
        self._checker, self._reader = checker, reader
        self._types: dict[Expression, Type] = {}
        self._following: set[Expression] = set()  # A constant may be defined by itself.
        self._in_the_past = False
        self.takes_floors_as_exact = False

    def type_of(self, expression: Expression) -> Type:
        if expression not in self._types:
            # In the past, its variables may have been rebound since, so only what mypy found at the time will do.
            checker, is_past = self._checker, self._in_the_past
            typ = (checker.recorded(expression) or ANY) if is_past else checker.infer(expression)
            # After `if b == 1` or `assert t == s`, mypy has another type for the dim, which no longer equals its own.
            if isinstance(typ, TypeVarType) and (not is_past or isinstance(expression, nodes.NameExpr)):
                declared = checker.unnarrowed(expression)
                typ = declared if isinstance(declared, TypeVarType) else typ
            self._types[expression] = typ
        return self._types[expression]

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
        value = self._reader.value(self.type_of(expression))
        if isinstance(value, Repeated):
            return Repeated(value.member, self._length(expression))
        return self._computed(expression, value) if value is UNKNOWN or type(value) is tuple else value

    def _length(self, listing: Expression) -> Any:
        """How long `[x] * n` is, or a comprehension over a range, a tuple or a tensor."""
        if isinstance(listing, nodes.OpExpr) and listing.op == "*" and type(once := self.value(listing.left)) is list:
            return _combined("*", len(once), self.value(listing.right), UNKNOWN)
        loops = listing.generator if isinstance(listing, nodes.ListComprehension) else None
        if loops is None or len(loops.sequences) != 1 or any(loops.condlists):
            return UNKNOWN
        (over,) = loops.sequences
        if isinstance(over, nodes.CallExpr) and _is_plain_call(over, "builtins.range") and len(over.args) == 1:
            count = self.value(over.args[0])
        elif isinstance(source := self.value(over), Spec):
            count = source.shape[0] if has_rank(source.shape) and source.shape else UNKNOWN
        else:
            count = len(source) if type(source) in (tuple, list) else UNKNOWN
        return count if _is_size(count) else UNKNOWN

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
        if (measure := self._measure(expression)) is not None:
            return measure
        variable = expression.node if isinstance(expression, nodes.RefExpr) else None
        if isinstance(variable, nodes.Var) and variable.is_final:
            if type(variable.final_value) is int:
                return variable.final_value
            blocks = (current_block(self._checker), tuple(self._checker.tree.defs))
            source = next(filter(None, (assignments_in(block).only_value(variable) for block in blocks)), None)
            return self._followed(source, typed, self._in_the_past)
        return self._derived(expression, typed)

    def _measure(self, expression: Expression) -> Any:
        """`len(x)`, `x.size`, `x.ndim` or `math.prod(x.shape)`."""
        if isinstance(expression, nodes.MemberExpr) and expression.name in ("size", "ndim"):
            measure, measured = expression.name, self.value(expression.expr)
        elif isinstance(expression, nodes.CallExpr) and _is_plain_call(expression, "builtins.len"):
            measure, measured = "len", self.value(expression.args[0])
        elif isinstance(expression, nodes.CallExpr) and _is_plain_call(expression, "math.prod"):
            measure, measured = "prod", self.value(expression.args[0])
        else:
            return None
        if type(measured) is tuple and measure in ("len", "prod"):
            found = len(measured) if measure == "len" else prod(measured) if all(map(_is_size, measured)) else None
        elif isinstance(measured, Spec) and has_rank(shape := measured.shape):
            found = len(shape) if measure == "ndim" else prod(shape if measure == "size" else shape[:1])
        else:
            return None
        return found if _is_size(found) else None

    def _derived(self, expression: Expression, typed: Any) -> Any:
        """A local variable or an attribute of `self` that is computed from dims, once."""
        checker, variable = self._checker, variable_of(self._checker, expression)
        owner = checker.owner if isinstance(expression, nodes.MemberExpr) else None
        if variable is None:
            return typed
        block, key = (tuple(owner.defn.defs.body), variable.name) if owner else (current_block(checker), variable)
        source = assignments_in(block).only_value(key)
        # A number on its own is an ordinary variable, and so is one that is declared to be an `int`.
        computed = source and any(isinstance(part, nodes.RefExpr) for part in get_subexpressions(source))
        if not (computed and is_unannotated(variable) and not variable.is_argument):
            return typed
        value = self._followed(source, typed, in_the_past=True)
        own = {parameter.id for parameter in owner.defn.type_vars} if owner else None
        if type(value) is tuple:
            return tuple(member if self._is_usable(member, own) else UNKNOWN for member in value)
        return value if self._is_usable(value, own) else typed

    def _is_usable(self, value: Any, variables: set[TypeVarId] | None) -> bool:
        """Whether to trust a followed size. Code that keeps `d // h` in a variable has mostly seen that it divides."""
        for atom in value.atoms() if isinstance(value, Polynomial) else ():
            if isinstance(atom.source, Floor):
                if not (self.takes_floors_as_exact and all(self._is_usable(part, variables) for part in atom.source)):
                    return False
            elif variables is not None and isinstance(atom.source, TypeVarType) and atom.source.id not in variables:
                return False
        return True

    def _followed(self, source: Expression | None, otherwise: Any, in_the_past: bool) -> Any:
        if source is None or source in self._following:
            return otherwise
        before, self._in_the_past = self._in_the_past, in_the_past
        self._following.add(source)
        try:
            value = self.value(source)
        finally:
            self._following.remove(source)
            self._in_the_past = before
        fits = type(value) is tuple and len(value) == len(otherwise) if type(otherwise) is tuple else _is_size(value)
        return value if fits else otherwise


def _is_size(value: object) -> bool:
    return isinstance(value, int | Polynomial)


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
