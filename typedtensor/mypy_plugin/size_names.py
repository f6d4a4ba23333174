"""Naming the plain ints that reach a shape, and the objects that hold them."""

from typing import TYPE_CHECKING, Any

from mypy import nodes
from mypy.types import Instance, TupleType, get_proper_type

from typedtensor.mypy_plugin import notes, summaries
from typedtensor.mypy_plugin.dim_trees import carried
from typedtensor.mypy_plugin.inferred import LENGTH, Kind, extended, inferred, is_inferred, origin_of, softened
from typedtensor.mypy_plugin.instances import Translation
from typedtensor.mypy_plugin.labels import label_of, meaning
from typedtensor.mypy_plugin.statements import Assignment, Assignments, end_of, is_self, key_of, variable_of
from typedtensor.shapes.dims import UNKNOWN
from typedtensor.shapes.polynomials import Polynomial, Size

if TYPE_CHECKING:
    from typedtensor.mypy_plugin.site import Site

# The topics of a class's notes on an attribute: what it is given, and that it is given more than one thing.
VALUE, CHANGES = "value of {}", "changes {}"


def is_changing(site: "Site", holder: nodes.TypeInfo, attribute: str) -> bool:
    if attribute in site.project.module(site.checker).patched:
        return True
    return any(notes.read(site.checker, info, CHANGES.format(attribute)) for info in holder.mro[:-1])


def spelling(expression: nodes.Expression) -> str:
    """An expression as it is written, more or less."""
    match expression:
        case nodes.NameExpr():
            return expression.name
        case nodes.MemberExpr():
            return f"{spelling(expression.expr)}.{expression.name}"
        case nodes.IndexExpr():
            return f"{spelling(expression.base)}[{spelling(expression.index)}]"
        case nodes.IntExpr() | nodes.StrExpr():
            return repr(expression.value)
        case nodes.UnaryExpr():
            return f"{expression.op}{spelling(expression.expr)}"
        case nodes.OpExpr():
            return f"({spelling(expression.left)} {expression.op} {spelling(expression.right)})"
        case nodes.CallExpr():
            parts = [spelling(x)[1:-1] if isinstance(x, nodes.OpExpr) else spelling(x) for x in expression.args]
            return f"{spelling(expression.callee)}({', '.join(parts)})"
    return f"<column {expression.column}>"


class SizeNames:
    def __init__(self, site: "Site") -> None:
        self._site = site

    def passing(self, expression: nodes.Expression, *steps: str) -> Polynomial:
        """A name that holds for one line, so that `x[i : i + n]` has `n` rows whatever `i` is."""
        return inferred(Kind.OPEN, self._site.body.scope, spelling(expression), *steps, line=expression.line)

    def assignments_to(self, variable: nodes.Var) -> Assignments:
        is_global = "." in variable.fullname and not variable.is_argument
        return self._site.project.module(self._site.checker).assignments if is_global else self._site.body.assignments

    def only_assignment(self, expression: nodes.Expression) -> Assignment | None:
        variable = variable_of(expression)
        return self.assignments_to(variable).only(variable) if variable else None

    def is_rebound(self, expression: nodes.Expression) -> bool:
        variable = variable_of(expression)
        return bool(variable and len(self.assignments_to(variable).to.get(variable, ())) + variable.is_argument > 1)

    def is_mutated(self, expression: nodes.Expression) -> bool:
        key = key_of(expression)
        return key is not None and bool(self._site.body.assignments.mutations.get(key))

    def of(self, expression: nodes.Expression) -> Any:
        """The inferred dim that an expression is, or `UNKNOWN`. An object gets a name in the same way."""
        variable = variable_of(expression)
        if variable and (isinstance(expression, nodes.NameExpr) or getattr(expression, "kind", None) == nodes.GDEF):
            return self._variable(variable, expression)
        if isinstance(expression, nodes.MemberExpr):
            return self._attribute(expression)
        if isinstance(expression, nodes.IndexExpr):
            index = self._site.arguments.value(expression.index)
            if isinstance(index, int | str) and not self.is_mutated(expression.base):
                return self._step(expression.base, f"[{index!r}]", expression)
            return self.passing(expression)
        return UNKNOWN

    def length(self, sized: nodes.Expression) -> Size:
        if self.is_mutated(sized) or not origin_of(holder := self._site.arguments.holder(sized)):
            return self.passing(sized, LENGTH)
        return extended(holder, LENGTH, kind=Kind.OPEN)

    def _step(self, base: nodes.Expression, step: str, whole: nodes.Expression) -> Size:
        holder = self._site.arguments.holder(base)
        return extended(holder, step) if origin_of(holder) else self.passing(whole)

    def _variable(self, variable: nodes.Var, use: nodes.Expression) -> Size:
        body = self._site.body
        if variable.is_self and body.owner:
            return inferred(Kind.NAMED, body.owner.fullname, "self")
        is_global = "." in variable.fullname and not variable.is_argument
        if self.is_rebound(use):
            if is_global and body.function:
                return self.passing(use)
            # Two uses have one value if no assignment, and no start of a loop that has one, lies between them.
            ends = [_takes_effect(each) for each in self.assignments_to(variable).to[variable]]
            starts = [loop.start for loop in body.loops if any(map(loop.holds, ends))]
            if changes := [position for position in (*ends, *starts) if position <= (use.line, use.column)]:
                return inferred(Kind.OPEN, body.scope, variable.name, line=max(changes)[0])
        if is_global and not any(loop.holds_line(variable.line) for loop in body.loops):
            return inferred(Kind.NAMED, variable.fullname.rpartition(".")[0], variable.name)
        is_parameter = body.function and any(each.variable is variable for each in body.function.arguments)
        return inferred(Kind.NAMED, body.scope, variable.name, line=0 if is_parameter else max(variable.line, 1))

    def _attribute(self, member: nodes.MemberExpr) -> Any:
        site, name = self._site, member.name
        holder = get_proper_type(site.type_of(member.expr))
        holder = holder.partial_fallback if isinstance(holder, TupleType) else holder
        owner = holder.type.get_containing_type_info(name) if isinstance(holder, Instance) else None
        if not (isinstance(holder, Instance) and owner):
            is_patched = name in site.project.module(site.checker).patched
            return self.passing(member) if is_patched else self._step(member.expr, f".{name}", member)
        if is_changing(site, holder.type, name):
            return self.passing(member)
        translation = Translation(site, holder, member.expr, Kind.NAMED)
        if isinstance(getter := owner.names[name].node, nodes.Decorator):
            size = summaries.size_from(site, getter.func, translation)
            return (
                size
                if isinstance(size, Polynomial)
                else extended(self._step(member.expr, f".{name}", member), kind=Kind.OPEN)
            )
        note = notes.read(site.checker, owner, VALUE.format(name))
        if note is None:
            if not is_self(member.expr) and name not in carried(holder):
                return self._step(member.expr, f".{name}", member)
            return softened(translation.size(inferred(Kind.NAMED, owner.fullname, "self", f".{name}")))
        if label_of(note) and type(meaning(note)) is not tuple:
            return softened(translation.size(meaning(note)))
        value = site.reader.type_argument(note)
        members = value if type(value) is tuple else (value,)
        is_own = is_self(member.expr) and owner is site.body.owner
        found = [each if is_own and not is_inferred(each) else softened(translation.size(each)) for each in members]
        return tuple(found) if type(value) is tuple else found[0]


def _takes_effect(assignment: Assignment) -> tuple[int, int]:
    is_header = isinstance(assignment.statement, nodes.ForStmt | nodes.WithStmt)
    return end_of(assignment.target if is_header else assignment.statement)
