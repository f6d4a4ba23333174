"""How much the checker could see: which tensor expressions have known shapes, and where one is lost."""

from collections.abc import Iterator

from mypy import nodes
from mypy.nodes import Expression
from mypy.types import AnyType, Instance, TupleType, Type, TypeOfAny, get_proper_type, is_named_instance

from typedtensor.mypy_plugin.dim_trees import is_dim, is_layer
from typedtensor.mypy_plugin.from_types import GenericShape
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.names import TENSOR
from typedtensor.mypy_plugin.reporting import LOST_SHAPE, report
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import DEFINITIONS, Assignments, end_of, is_probe, variable_of
from typedtensor.mypy_plugin.type_trees import members_of, parts
from typedtensor.shapes.dims import UNKNOWN, show
from typedtensor.shapes.errors import DTypeError, ShapeError

_OPERATIONS = (nodes.CallExpr, nodes.OpExpr, nodes.ComparisonExpr, nodes.UnaryExpr, nodes.IndexExpr)
# Methods that say a shape or a dtype anew, and methods that do not give a tensor.
_RESTORERS = ("as_shape", "reshape", "broadcast_to", "astype")
_EXITS = ("item", "tolist", "numpy", "backward", "check", "summary", "write", "clear")
_LOST = "lost tensors"


def up_to(site: Site, last: nodes.Context | None) -> None:
    """Survey the statements that mypy has been through since the last time."""
    body = site.body
    while body.surveyed < len(body.statements):
        statement = body.statements[body.surveyed]
        if last is not None and (statement.line, statement.column) > end_of(last):
            break
        body.surveyed += 1
        if not (isinstance(statement, DEFINITIONS) or is_probe(statement)):
            _Survey(site, statement).run()


def _heads(statement: nodes.Statement) -> list[Expression]:
    """A statement's own expressions, less its targets."""
    found = [getattr(statement, field, None) for field in ("rvalue", "expr", "subject")]
    heads = [each for value in found for each in (value if isinstance(value, list) else [value])]
    return [each for each in heads if isinstance(each, Expression) and not isinstance(each, nodes.TempNode)]


def _operands(expression: Expression) -> Iterator[Expression]:
    match expression:
        case nodes.CallExpr():
            callee = expression.callee
            given = [*([callee.expr] if isinstance(callee, nodes.MemberExpr) else []), callee, *expression.args]
        case nodes.OpExpr():
            given = [expression.left, expression.right]
        case nodes.ComparisonExpr():
            given = expression.operands
        case nodes.UnaryExpr() | nodes.StarExpr():
            given = [expression.expr]
        case nodes.IndexExpr():
            given = [expression.base]
        case nodes.TupleExpr() | nodes.ListExpr():
            given = expression.items
        case _:
            given = []
    for operand in given:
        yield operand
        if isinstance(operand, nodes.TupleExpr | nodes.ListExpr | nodes.StarExpr):
            yield from _operands(operand)


class _Survey:
    def __init__(self, site: Site, statement: nodes.Statement) -> None:
        self._site, self._statement = site, statement
        # The expressions and variables that are `Any`, but hold tensors.
        self._lost: set[object] = site.body.scratch.setdefault(_LOST, set())

    def run(self) -> None:
        site, heads = self._site, _heads(self._statement)
        expressions = [each for head in heads for each in get_subexpressions(head)]
        seen = site.project.module(site.checker).seen
        losses: dict[Expression, str] = {}
        loss: str | None
        for expression in reversed(expressions):  # Operands come before what is made of them.
            typ = get_proper_type(site.checker.recorded(expression))
            if typ is None or isinstance(expression, nodes.AssertTypeExpr | nodes.RevealExpr):
                continue
            if isinstance(typ, AnyType) and self._holds_a_tensor(expression, typ):
                self._lost.add(expression)
                seen[expression], loss = False, "all that is known of the result"
            else:
                loss = self._loss(typ)
                if any(is_named_instance(member, TENSOR) for member in members_of(typ)):
                    seen[expression] = loss is None
            if loss and isinstance(expression, _OPERATIONS) and not self._has_vague_operand(expression):
                losses[expression] = loss
        for found in Assignments([self._statement]).to.values():
            self._lost |= {variable_of(each.target) for each in found if each.value in self._lost} - {None}
        if losses and site.project.is_strict:
            self._report(losses, expressions)

    def _report(self, losses: dict[Expression, str], expressions: list[Expression]) -> None:
        site, statement = self._site, self._statement
        own = (statement.line, max(end_of(each)[0] for each in expressions))
        if any(own[0] <= span.start[0] <= own[1] for span in site.body.failed):
            return
        restored: set[Expression] = set()
        declared = (
            site.checker.return_type if isinstance(statement, nodes.ReturnStmt) else getattr(statement, "type", None)
        )
        if declared and any(is_named_instance(part, TENSOR) for part in parts(declared)) and not self._loss(declared):
            restored.update(_heads(statement))
        for expression in expressions:
            callee = expression.callee if isinstance(expression, nodes.CallExpr) else None
            typ = site.checker.recorded(expression)
            if (
                isinstance(callee, nodes.MemberExpr)
                and callee.name in _RESTORERS
                and (expression in restored or (typ and not self._loss(typ)))
            ):
                restored.add(callee.expr)
        for expression, loss in losses.items():
            if expression not in restored:
                report(site.checker, f"This loses {loss}; {self._advice(expression, loss)}", expression, LOST_SHAPE)
                return

    def _advice(self, expression: Expression, loss: str) -> str:
        types = [get_proper_type(self._site.checker.recorded(operand)) for operand in _operands(expression)]
        if expression in self._lost and not isinstance(expression, nodes.CallExpr):
            return "an operand is Any, so write float(...) around it or annotate it"
        if expression in self._lost:
            return "annotate what the function returns, or assign the result to an annotated variable"
        if loss.startswith("the dtype"):
            return "pass a dtype, or call .astype(...)"
        if loss.startswith("a dim") and any(typ is not None and is_dim(typ) for typ in types):
            return "keep each size in a variable that is assigned once, or call .as_shape(...)"
        return "say what it is with .as_shape(...), which checks it at run time"

    def _loss(self, typ: Type) -> str | None:
        """What is not known of a tensor, or of one in a tuple."""
        for member in members_of(typ):
            if isinstance(member, TupleType) and (loss := next(filter(None, map(self._loss, member.items)), None)):
                return loss
            if isinstance(member, Instance) and member.type.fullname == TENSOR:
                try:
                    spec = self._site.reader.spec(member)
                except (ShapeError, DTypeError):
                    continue
                if isinstance(spec.shape, GenericShape) and not spec.shape.is_generic:
                    return "the rank"
                if isinstance(spec.shape, tuple) and any(dim is UNKNOWN for dim in spec.shape):
                    return f"a dim, and leaves {show(spec.shape)}"
                if isinstance(get_proper_type(member.args[1]), AnyType):
                    return "the dtype"
        return None

    def _has_vague_operand(self, expression: Expression) -> bool:
        for operand in _operands(expression):
            typ = get_proper_type(self._site.checker.recorded(operand))
            if isinstance(typ, Instance) and typ.type.fullname in (
                "builtins.list",
                "builtins.tuple",
                "typing.Sequence",
            ):
                typ = get_proper_type(typ.args[0])
            if operand in self._lost or (typ and self._loss(typ)):
                return True
            if isinstance(typ, AnyType) and TypeOfAny.from_error in (
                typ.type_of_any,
                typ.source_any and typ.source_any.type_of_any,
            ):
                return True
        return False

    def _holds_a_tensor(self, expression: Expression, typ: AnyType) -> bool:
        """Whether an `Any` is most likely a tensor: it is made from one, by an op or by a function of the project."""
        if isinstance(expression, nodes.NameExpr):
            return expression.node in self._lost
        if not isinstance(expression, _OPERATIONS) or typ.type_of_any == TypeOfAny.from_error:
            return False
        checker = self._site.checker
        if not any(
            each in self._lost or is_named_instance(checker.recorded(each) or typ, TENSOR)
            for each in _operands(expression)
        ):
            return False
        if not isinstance(expression, nodes.CallExpr):
            return True
        callee = expression.callee
        if isinstance(callee, nodes.MemberExpr) and callee.node is None:
            holder = get_proper_type(checker.recorded(callee.expr))
            is_ours = isinstance(holder, Instance) and self._site.project.has_notes_on(checker, holder.type)
            return callee.name not in _EXITS and (is_ours or callee.expr in self._lost)
        node = getattr(callee, "node", None)
        is_function = isinstance(node, nodes.FuncDef) and self._site.project.has_notes_on(checker, node)
        return is_function or is_layer(get_proper_type(checker.recorded(callee)) or typ)
