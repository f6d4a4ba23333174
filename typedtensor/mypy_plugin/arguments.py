"""From the expressions in a call to the values that rules work on.

mypy types `4 * d` as `int` and `[1, 2]` as `list[int]`, so what the syntax says is read here.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import TYPE_CHECKING, Any

from mypy import nodes
from mypy.nodes import Expression
from mypy.types import AnyType, Type, TypeVarType, get_proper_type

from typedtensor.mypy_plugin import choices, summaries
from typedtensor.mypy_plugin.dim_trees import is_dim
from typedtensor.mypy_plugin.from_types import GenericShape
from typedtensor.mypy_plugin.inferred import Kind, extended, is_inferred, origin_of, softened
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.size_names import SizeNames
from typedtensor.mypy_plugin.statements import Assignment, variable_of
from typedtensor.mypy_plugin.type_trees import is_inferred_size
from typedtensor.shapes.dims import ANYTHING, UNKNOWN, VARYING, Repeated, Unknown, has_rank, is_literal
from typedtensor.shapes.polynomials import Floor, Polynomial, Size
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.mypy_plugin.site import Site

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_ROUNDINGS = ("builtins.int", "builtins.round", "math.ceil", "math.floor")
_ARITHMETIC = (*_ROUNDINGS, "builtins.min", "builtins.max", "builtins.abs", "builtins.sum", "math.prod")
MAX_EXPONENT = 64


class Arguments:
    """Reads the expressions at one site."""

    def __init__(self, site: "Site") -> None:
        self._site = site
        self._is_past = site.is_past
        self._followed: dict[Expression, Any] = {}
        self._types: dict[Expression, Type] = {}
        self.names = SizeNames(site)
        self.takes_floors_as_exact = False

    def type_of(self, expression: Expression) -> Type:
        if expression not in self._types:
            checker = self._site.checker
            # In the past, its variables may have been rebound since, so only what mypy found at the time will do.
            is_past = self._is_past and not isinstance(expression, nodes.TempNode)
            typ = (checker.recorded(expression) or ANY) if is_past else checker.infer(expression)
            # After `if b == 1` or `assert t == s`, mypy has another type for the dim, which no longer equals its own.
            if isinstance(typ, TypeVarType) and (not is_past or isinstance(expression, nodes.NameExpr)):
                declared = checker.unnarrowed(expression)
                typ = declared if isinstance(declared, TypeVarType) else typ
            self._types[expression] = choices.repaired(self._site, expression, typ)
        return self._types[expression]

    def value(self, expression: Expression, is_size: bool = False) -> Any:
        """With `is_size`, a value whose type is `Any` is taken for an int."""
        if isinstance(expression, nodes.IntExpr):
            return expression.value
        if isinstance(expression, nodes.LambdaExpr):
            return ANYTHING
        if isinstance(expression, nodes.SliceExpr):
            bounds = (expression.begin_index, expression.end_index, expression.stride)
            return slice(*(bound and self.value(bound, is_size=True) for bound in bounds))
        if isinstance(expression, nodes.TupleExpr | nodes.ListExpr):
            members = self._members(expression.items, is_size)
            if members is not None:
                return (
                    members
                    if isinstance(expression, nodes.ListExpr) or not isinstance(members, list)
                    else tuple(members)
                )
        if isinstance(expression, nodes.CallExpr) and _is_plain_call(expression, "builtins.slice"):
            return slice(*map(self.value, expression.args))
        typ = get_proper_type(self.type_of(expression))
        if isinstance(expression, nodes.TempNode) and is_dim(typ) and isinstance(typ, AnyType):
            return self._site.reader.dim(typ)
        value = self._site.reader.value(typ)
        if (part := self._part_of_shape(expression)) is not None:
            return part
        if isinstance(value, Repeated):
            return Repeated(value.member, self._length(expression))
        # The label of a dim's type is believed only where it comes straight from a shape.
        if is_inferred_size(typ) or (is_size and isinstance(typ, AnyType)):
            value = UNKNOWN
        return self._computed(expression, value, is_size) if value is UNKNOWN or type(value) is tuple else value

    def holder(self, expression: Expression) -> Any:
        """The name of an object, such as a config, from which the names of its sizes are made."""
        assignment = self.names.only_assignment(expression)
        if assignment and assignment.part is None and isinstance(assignment.value, nodes.RefExpr):
            with self._following(assignment.value) as is_new:
                if is_new:
                    self._followed[assignment.value] = self.holder(assignment.value)
            if origin_of(self._followed[assignment.value]):
                return self._followed[assignment.value]
        return self.names.of(expression)

    def item(self, shape: Any, index: Any) -> Any:
        """A dim or a slice of a shape, or `None` if it is not known to have that."""
        bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
        if not all(bound is None or type(bound) is int for bound in bounds) or bounds[2:] == (0,):
            return None
        if isinstance(shape, GenericShape):
            return shape.item(index)
        is_inside = type(shape) is tuple and (isinstance(index, slice) or -len(shape) <= (index or 0) < len(shape))
        return shape[index] if is_inside and index is not None else None

    def _part_of_shape(self, expression: Expression) -> Any:
        """`x.shape`, an item or a slice of it, or a variable that holds one, where that is more than its type says."""
        found = None
        if isinstance(expression, nodes.MemberExpr) and expression.name == "shape":
            found = getattr(self._site.reader.value(self.type_of(expression.expr)), "shape", None)
        elif isinstance(expression, nodes.IndexExpr) and (whole := self._part_of_shape(expression.base)) is not None:
            found = self.item(whole, self.value(expression.index))
        elif (assignment := self.names.only_assignment(expression)) and (source := assignment.value):
            base = source.base if isinstance(source, nodes.IndexExpr) else source
            if isinstance(base, nodes.MemberExpr) and base.name == "shape" and not self.names.is_mutated(expression):
                found = self._assigned(assignment, is_size=False)
        members = found if type(found) is tuple else (found,)
        return (
            found
            if all(_is_size(each) or each is VARYING or isinstance(each, GenericShape) for each in members)
            else None
        )

    def _length(self, listing: Expression) -> Any:
        """How long a list is: `[x] * n`, a comprehension, or one to which each turn of a loop appends."""
        if isinstance(listing, nodes.OpExpr) and listing.op == "*" and type(once := self.value(listing.left)) is list:
            return _combined("*", len(once), self.value(listing.right), UNKNOWN)
        loops = listing.generator if isinstance(listing, nodes.ListComprehension) else None
        if loops and len(loops.sequences) == 1 and not any(loops.condlists):
            return self._turns(loops.sequences[0])
        assignment = self.names.only_assignment(listing)
        if assignment and assignment.value and assignment.part is None:
            with self._in_the_past():
                if isinstance(assignment.value, nodes.ListComprehension) and not self.names.is_mutated(listing):
                    return softened(self._length(assignment.value))
                if loop := self._filling_loop(listing, assignment):
                    return softened(self._turns(loop.expr))
        return self.names.length(listing)

    def _filling_loop(self, listing: Expression, assignment: Assignment) -> nodes.ForStmt | None:
        """The loop that appends once a turn to a list that was empty, if it has ended and nothing else adds to it."""
        body = self._site.body
        mutations = body.assignments.mutations.get(variable_of(listing), [])
        call = mutations[0] if len(mutations) == 1 else None
        if not (isinstance(call, nodes.CallExpr) and getattr(call.callee, "name", "") == "append"):
            return None
        if getattr(assignment.value, "items", True):
            return None
        around = [
            loop for loop in body.loops if loop.holds_line(call.line) and not loop.holds_line(assignment.statement.line)
        ]
        if len(around) != 1 or listing.line <= around[0].end[0]:
            return None
        inside = [each for each in body.statements if around[0].holds_line(each.line)]
        loop = inside[0]
        if not isinstance(loop, nodes.ForStmt) or any(
            isinstance(each, nodes.BreakStmt | nodes.ContinueStmt) for each in inside
        ):
            return None
        is_certain = body.after(assignment.statement).end == body.after(loop).end
        return loop if is_certain and any(getattr(each, "expr", None) is call for each in loop.body.body) else None

    def _turns(self, over: Expression) -> Any:
        if isinstance(over, nodes.CallExpr) and _is_plain_call(over, "builtins.range") and len(over.args) < 3:
            *start, stop = (self.value(bound, is_size=True) for bound in over.args)
            count = softened(_combined("-", stop, start[0], UNKNOWN)) if start else stop
        elif isinstance(source := self.value(over), Spec):
            count = self.item(source.shape, 0)
        else:
            count = len(source) if type(source) in (tuple, list) else None
        return count if _is_size(count) else self.names.length(over)

    def _members(self, items: Sequence[Expression], is_size: bool) -> Any:
        members: list[Any] = []
        lead: tuple[int, GenericShape] | None = None
        for item in items:
            if not isinstance(item, nodes.StarExpr):
                members.append(self.value(item, is_size))
            elif type(spread := self.value(item.expr)) in (tuple, list):
                members.extend(spread)
            elif isinstance(spread, GenericShape) and lead is None:
                lead = len(members), spread
            else:
                return None
        if lead is None:
            return members
        at, shape = lead
        return shape.between((*members[:at], *shape.first), (*shape.last, *members[at:]))

    def _computed(self, expression: Expression, typed: Any, is_size: bool) -> Any:
        """The value of an int or a tuple, of which the type says only `typed`."""
        if isinstance(expression, nodes.UnaryExpr) and expression.op == "-":
            return _combined("-", 0, self.value(expression.expr, is_size), typed)
        if isinstance(expression, nodes.OpExpr):
            left, right = (self.value(operand, is_size) for operand in (expression.left, expression.right))
            value = _combined(expression.op, left, right, typed)
            return (
                self.names.passing(expression)
                if value is UNKNOWN and UNKNOWN is not left and UNKNOWN is not right
                else value
            )
        if (measure := self._measure(expression)) is not None:
            return measure
        if isinstance(expression, nodes.ConditionalExpr) or (
            isinstance(expression, nodes.CallExpr) and getattr(expression.callee, "fullname", "") in _ARITHMETIC
        ):
            return self.names.passing(expression) if typed is UNKNOWN else typed
        if isinstance(expression, nodes.CallExpr):
            return summaries.size_from_call(self._site, expression) if typed is UNKNOWN else typed
        variable = variable_of(expression)
        if variable and variable.is_final and type(variable.final_value) is int:
            return variable.final_value
        value = self._from_assignment(expression, is_size)
        if value is UNKNOWN:
            value = self.names.of(expression)
            value = self._as_trusted(value) if isinstance(expression, nodes.MemberExpr) else value
        if type(typed) is not tuple:
            return value if _is_size(value) or value is VARYING else UNKNOWN
        if type(value) is not tuple or len(value) != len(typed):
            kind = Kind.OPEN if getattr(expression, "name", "") == "shape" else Kind.NAMED
            value = [extended(value, f"[{at}]", kind=kind) if origin_of(value) else UNKNOWN for at in range(len(typed))]
        return tuple(new if old is UNKNOWN or is_inferred(old) else old for old, new in zip(typed, value, strict=True))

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
        found = None
        if type(measured) is tuple and measure in ("len", "prod"):
            found = len(measured) if measure == "len" else prod(measured) if all(map(_is_size, measured)) else None
        elif isinstance(measured, Spec) and has_rank(shape := measured.shape):
            found = len(shape) if measure == "ndim" else prod(shape if measure == "size" else shape[:1])
        if not _is_size(found) and measure == "len" and isinstance(expression, nodes.CallExpr):
            return softened(self._length(expression.args[0]))
        return found if _is_size(found) else None

    def _from_assignment(self, expression: Expression, is_size: bool) -> Any:
        """What a variable that is assigned once was computed from."""
        assignment, variable = self.names.only_assignment(expression), variable_of(expression)
        if not (assignment and assignment.value and variable):
            return UNKNOWN
        if variable.is_final:
            return self._assigned(assignment, is_size)
        # A number on its own is an ordinary variable, and so is a choice between sizes: each is named as it is spelt.
        source = assignment.value
        has_names = any(isinstance(part, nodes.RefExpr) for part in get_subexpressions(source))
        if isinstance(source, nodes.ConditionalExpr) or _is_scaled_size(source) or not has_names:
            return UNKNOWN
        if "." in variable.fullname and self._site.body.function:  # Its names are those of another body.
            return UNKNOWN
        return self._as_trusted(
            self._assigned(assignment, is_size), is_declared_int=not variable.is_inferred or "." in variable.fullname
        )

    def _assigned(self, assignment: Assignment, is_size: bool) -> Any:
        source = assignment.value
        if source is None:
            return UNKNOWN
        with self._following(source) as is_new:
            if is_new:
                self._followed[source] = self.value(source, is_size)
        value = self._followed[source]
        if assignment.part is not None:
            value = self.item(value, assignment.part)
        return UNKNOWN if value is None or value is ANYTHING or isinstance(value, Repeated) else value

    def _as_trusted(self, value: Any, is_declared_int: bool = False) -> Any:
        """Code that keeps `d // h` in a variable has mostly seen that it divides, so that passes for any dim."""
        if type(value) is tuple:
            return tuple(self._as_trusted(member, is_declared_int) for member in value)
        has_floors = isinstance(value, Polynomial) and any(isinstance(atom.source, Floor) for atom in value.atoms())
        return softened(value) if is_declared_int or (has_floors and not self.takes_floors_as_exact) else value

    @contextmanager
    def _following(self, source: Expression) -> Iterator[bool]:
        """Whether `source` has yet to be read. A constant may be defined by itself, and is then unknown."""
        is_new = source not in self._followed
        self._followed.setdefault(source, UNKNOWN)
        with self._in_the_past(self._site.checker.recorded(source) is not None):
            yield is_new

    @contextmanager
    def _in_the_past(self, is_past: bool = True) -> Iterator[None]:
        before, self._is_past = self._is_past, is_past
        try:
            yield
        finally:
            self._is_past = before


def _is_size(value: object) -> bool:
    return isinstance(value, int | Polynomial)


def _is_scaled_size(expression: Expression) -> bool:
    """Such as `int(width * ratio)`: a size that the program chose, with nothing in it measured from data."""
    if not (isinstance(expression, nodes.CallExpr) and getattr(expression.callee, "fullname", "") in _ROUNDINGS):
        return False
    names = {getattr(part, "name", "") for part in get_subexpressions(expression)}
    return any(isinstance(each, nodes.OpExpr) for each in expression.args) and names.isdisjoint(
        ("shape", "size", "len")
    )


def _is_plain_call(call: nodes.CallExpr, fullname: str) -> bool:
    named = isinstance(call.callee, nodes.RefExpr) and call.callee.fullname == fullname
    return named and 1 <= len(call.args) <= 3 and all(kind == nodes.ARG_POS for kind in call.arg_kinds)


def _combined(symbol: str, left: Any, right: Any, otherwise: Any) -> Size:
    if symbol == "+" and type(left) is type(right) is tuple:
        return left + right
    if symbol == "+" and isinstance(left, GenericShape) and type(right) is tuple:
        return left.between(left.first, left.last + right)
    if any(operand is VARYING for operand in (left, right)) and isinstance(otherwise, Unknown):
        return VARYING
    if not (_is_size(left) and _is_size(right)):
        return otherwise
    if symbol == "**" and isinstance(right, int) and 0 <= right <= MAX_EXPONENT:
        return prod([left] * right)
    if symbol not in _OPERATORS or (symbol in ("//", "%") and is_literal(right, 0)):
        return otherwise
    return _OPERATORS[symbol](left, right)
