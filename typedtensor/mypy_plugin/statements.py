"""What is assigned where, in the code around a call. mypy tells a hook of the call alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from mypy import nodes
from mypy.nodes import Expression, Statement

Position: TypeAlias = tuple[int, int]

DEFINITIONS = (nodes.FuncDef, nodes.Decorator, nodes.OverloadedFuncDef, nodes.ClassDef)
LOOPS = (nodes.ForStmt, nodes.WhileStmt)
JUMPS = (nodes.ReturnStmt, nodes.RaiseStmt, nodes.BreakStmt, nodes.ContinueStmt)
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort", "appendleft", "popleft")
_LAST_COLUMN = 10**6


class Span(NamedTuple):
    start: Position
    end: Position

    def holds(self, position: Position) -> bool:
        return self.start <= position <= self.end

    def holds_line(self, line: int) -> bool:
        return self.start[0] <= line <= self.end[0]


def end_of(node: nodes.Context) -> Position:
    return node.end_line or node.line, _LAST_COLUMN if node.end_column is None else node.end_column


def span_of(node: nodes.Context) -> Span:
    if isinstance(node, nodes.Block) and (own := [each for each in node.body if not is_probe(each)]):
        return Span(span_of(own[0]).start, (end_of(own[-1])[0], _LAST_COLUMN))
    return Span((node.line, node.column), end_of(node))


def blocks_of(statement: Statement) -> list[nodes.Block]:
    """The blocks of a compound statement that is not a definition."""
    found = []
    for field in (
        ("body", "bodies", "handlers", "else_body", "finally_body") if isinstance(statement, _COMPOUND) else ()
    ):
        value = getattr(statement, field, None)
        found += value if isinstance(value, list) else [value] if value else []
    return found


_COMPOUND = (nodes.IfStmt, *LOOPS, nodes.TryStmt, nodes.WithStmt, nodes.MatchStmt)


def walk(statements: Sequence[Statement], into_definitions: bool = True) -> Iterator[Statement]:
    """The statements, and all those inside them."""
    for statement in statements:
        yield statement
        for block in blocks_of(statement):
            yield from walk(block.body, into_definitions)
        if into_definitions and isinstance(statement, DEFINITIONS):
            yield from walk(_defined(statement))


def _defined(definition: Statement) -> Sequence[Statement]:
    if isinstance(definition, nodes.OverloadedFuncDef):
        return [*definition.items, *filter(None, [definition.impl])]
    if isinstance(definition, nodes.Decorator):
        return [definition.func]
    return definition.defs.body if isinstance(definition, nodes.ClassDef) else definition.body.body  # type: ignore[attr-defined]


def leaves_block(statements: Sequence[Statement]) -> bool:
    """Whether the statements plainly end in a jump."""
    last = next((each for each in reversed(statements) if not is_probe(each)), None)
    if isinstance(last, nodes.IfStmt | nodes.WithStmt) and getattr(last, "else_body", True):
        return all(leaves_block(block.body) for block in blocks_of(last))
    return isinstance(last, JUMPS)


def is_probe(statement: Statement) -> bool:
    """Whether the plugin put this statement there, to be called when mypy reaches it."""
    call = statement.expr if isinstance(statement, nodes.ExpressionStmt) else None
    return isinstance(call, nodes.CallExpr) and isinstance(call.callee, nodes.TempNode)


def variable_of(expression: Expression | None) -> nodes.Var | None:
    node = expression.node if isinstance(expression, nodes.RefExpr) else None
    return node if isinstance(node, nodes.Var) else None


def is_self(expression: Expression | None) -> bool:
    return isinstance(expression, nodes.NameExpr) and isinstance(expression.node, nodes.Var) and expression.node.is_self


def key_of(expression: Expression) -> nodes.Var | str | None:
    """A variable is known by its node, and an attribute by its name."""
    return expression.name if isinstance(expression, nodes.MemberExpr) else variable_of(expression)


class Assignment(NamedTuple):
    statement: nodes.Context
    target: Expression
    value: Expression | None  # `None` if no one expression gives it.
    # For a target that is unpacked from `value`: its index, or the slice that a starred one takes.
    part: int | slice | None = None


class Assignments:
    """The assignments among some statements, and the calls that change a list in place."""

    def __init__(self, statements: Sequence[Statement], expressions: Sequence[Expression] = ()) -> None:
        self.to: dict[nodes.Var | str | None, list[Assignment]] = defaultdict(list)
        self.mutations: dict[nodes.Var | str | None, list[nodes.Context]] = defaultdict(list)
        for statement in statements:
            if isinstance(statement, nodes.AssignmentStmt):
                for target in statement.lvalues:
                    if not (isinstance(statement.rvalue, nodes.TempNode) and statement.rvalue.no_rhs):
                        self._add(statement, target, statement.rvalue)
            elif isinstance(statement, nodes.OperatorAssignmentStmt):
                self._add(statement, statement.lvalue, None)
            elif isinstance(statement, nodes.ForStmt):
                self._add(statement, statement.index, None)
            elif isinstance(statement, nodes.WithStmt):
                for target in filter(None, statement.target):
                    self._add(statement, target, None)
        for expression in expressions:
            if isinstance(expression, nodes.AssignmentExpr):
                self._add(expression, expression.target, None)
            elif isinstance(expression, nodes.CallExpr):
                callee = expression.callee
                if isinstance(callee, nodes.MemberExpr) and callee.name in _MUTATORS:
                    self.mutations[key_of(callee.expr)].append(expression)

    def _add(
        self, source: nodes.Context, target: Expression, value: Expression | None, part: int | slice | None = None
    ) -> None:
        if isinstance(target, nodes.RefExpr):
            self.to[key_of(target)].append(Assignment(source, target, value, part))
        elif isinstance(target, nodes.IndexExpr):
            self.mutations[key_of(target.base)].append(source)
        elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
            count, items = len(target.items), value.items if isinstance(value, nodes.TupleExpr) else []
            star = next((at for at, item in enumerate(target.items) if isinstance(item, nodes.StarExpr)), count)
            are_paired = len(items) == count == star and not any(isinstance(item, nodes.StarExpr) for item in items)
            whole = value if part is None else None
            for at, member in enumerate(target.items):
                if isinstance(member, nodes.StarExpr):
                    self._add(source, member.expr, whole, slice(at, at + 1 - count or None))
                elif are_paired:
                    self._add(source, member, items[at])
                else:
                    self._add(source, member, whole, at if at < star else at - count)

    def variables(self) -> list[nodes.Var]:
        return [key for key, found in self.to.items() if found and isinstance(key, nodes.Var)]

    def is_loop_variable(self, variable: nodes.Var | None) -> bool:
        return any(isinstance(each.statement, nodes.ForStmt) for each in self.to.get(variable, ()))

    def only(self, variable: nodes.Var) -> Assignment | None:
        """The assignment to a variable that has just the one, and is not a parameter."""
        found = self.to.get(variable, [])
        return found[0] if len(found) == 1 and not variable.is_argument else None


def targets_in(statements: Sequence[Statement]) -> list[nodes.Var]:
    return Assignments(list(walk(statements, into_definitions=False))).variables()
