"""Within one function: which assignment each use of a variable sees, and what each expression is part of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mypy import nodes
from mypy.nodes import Context, Expression, NameExpr, Statement

from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.statements import walk

_SCOPES = (nodes.FuncDef, nodes.Decorator, nodes.OverloadedFuncDef, nodes.ClassDef)
_REPEATED_OR_CUT_SHORT = (nodes.ForStmt, nodes.WhileStmt, nodes.TryStmt, nodes.MatchStmt)
_RUN_LATER = (nodes.LambdaExpr, nodes.GeneratorExpr)


@dataclass(eq=False)
class Definition:
    """One value of a variable. With no `source` it could be any: an argument, or a value from an earlier turn."""

    variable: nodes.Var
    source: Context | None = None


_Visible: TypeAlias = dict[nodes.Var, tuple[Definition, ...]]


class Definitions:
    def __init__(self, statements: Sequence[Statement], is_function: bool) -> None:
        self.is_function = is_function
        self.seen_by: dict[NameExpr, tuple[Definition, ...]] = {}
        self.made_from: dict[Context, list[Definition]] = defaultdict(list)
        self.parent: dict[Context, Context] = {}
        self.statement: dict[Expression, Statement] = {}
        self.order: dict[Statement, int] = {}
        self.loops: dict[Statement, tuple[Statement, ...]] = {}
        self.delayed: set[NameExpr] = set()  # The uses that may run at any later time.
        self._uses: dict[nodes.Var, list[NameExpr]] = defaultdict(list)
        self._block(statements, {}, ())

    def uses(self, definition: Definition) -> list[NameExpr]:
        """Every use that may see `definition`."""
        return [
            use
            for use in self._uses[definition.variable]
            if use in self.delayed or any(seen is definition or seen.source is None for seen in self.seen_by[use])
        ]

    def _block(self, statements: Sequence[Statement], visible: _Visible, loops: tuple[Statement, ...]) -> None:
        for statement in statements:
            self.order[statement], self.loops[statement] = len(self.order), loops
            if isinstance(statement, _SCOPES):
                self._scope(statement)
            elif isinstance(statement, nodes.IfStmt):
                self._read(statement, statement.expr, visible)
                self._branches([*statement.body, statement.else_body], visible, loops)
            elif isinstance(statement, _REPEATED_OR_CUT_SHORT):
                self._unordered(statement, visible, (*loops, statement))
            elif isinstance(statement, nodes.WithStmt):
                self._read(statement, statement.expr, visible)
                visible |= {variable: (Definition(variable),) for variable, _ in _assigned(statement)}
                self._block(statement.body.body, visible, loops)
            else:
                self._simple(statement, visible)

    def _scope(self, statement: Statement) -> None:
        if not self.is_function:  # A module's functions are each read on their own.
            return
        self.delayed |= {each for each in get_subexpressions(statement) if isinstance(each, NameExpr)}
        function = statement.func if isinstance(statement, nodes.Decorator) else statement
        if isinstance(function, nodes.FuncDef):
            self._block(function.body.body, {}, ())
        else:
            self._read(statement, [statement], {})

    def _branches(self, blocks: Sequence[nodes.Block | None], visible: _Visible, loops: tuple[Statement, ...]) -> None:
        ends = [dict(visible) for _ in blocks]
        for block, end in zip(blocks, ends, strict=True):
            self._block(block.body if block else (), end, loops)
        for variable in {variable for end in ends for variable in end}:
            found = (each for end in ends for each in end.get(variable) or [Definition(variable)])
            visible[variable] = tuple(dict.fromkeys(found))

    def _unordered(self, statement: Statement, visible: _Visible, loops: tuple[Statement, ...]) -> None:
        """What such a statement assigns has no one value at the start of its blocks, nor after it."""
        changed = {variable for inner in walk([statement]) for variable, _ in _assigned(inner)}
        heads = [getattr(statement, field) for field in ("expr", "subject") if hasattr(statement, field)]
        blocks = [
            block
            for field in ("body", "bodies", "handlers", "else_body", "finally_body")
            for value in [getattr(statement, field, None)]
            for block in (value if isinstance(value, list) else filter(None, [value]))
        ]
        visible |= {variable: (Definition(variable),) for variable in changed}
        self._read(statement, [*heads, *filter(None, getattr(statement, "guards", ()))], visible)
        for block in blocks:
            self._block(block.body, dict(visible), loops)
        visible |= {variable: (Definition(variable),) for variable in changed}

    def _simple(self, statement: Statement, visible: _Visible) -> None:
        if isinstance(statement, nodes.AssignmentStmt):
            places = [each for each in statement.lvalues if not isinstance(each, NameExpr | nodes.TupleExpr)]
            self._read(statement, [statement.rvalue, *places], visible)
        else:
            self._read(statement, [statement], visible)
        for variable, source in _assigned(statement):
            visible[variable] = (Definition(variable, source),)
            if source is not None:
                self.made_from[source] += visible[variable]

    def _read(self, statement: Statement, roots: Sequence[nodes.Node], visible: _Visible) -> None:
        expressions = [each for root in roots for each in get_subexpressions(root)]
        named = {
            each.target.node: each
            for each in expressions
            if isinstance(each, nodes.AssignmentExpr) and isinstance(each.target.node, nodes.Var)
        }
        # A `:=` may come before or after a use in the same statement.
        visible |= {variable: (Definition(variable),) for variable in named}
        for each in expressions:
            self.statement[each] = statement
            self.parent |= dict.fromkeys(_operands(each), each)
            if isinstance(each, _RUN_LATER):
                self.delayed |= {inner for inner in get_subexpressions(each) if isinstance(inner, NameExpr)}
            if isinstance(each, NameExpr) and isinstance(each.node, nodes.Var):
                self.seen_by[each] = visible.setdefault(each.node, (Definition(each.node),))
                self._uses[each.node].append(each)
        visible |= {variable: (Definition(variable, source),) for variable, source in named.items()}
        if isinstance(statement, nodes.OperatorAssignmentStmt):
            self.parent |= dict.fromkeys((statement.lvalue, statement.rvalue), statement)


def _operands(expression: Expression) -> Sequence[Expression]:
    if isinstance(expression, nodes.CallExpr):
        return [expression.callee, *expression.args]
    if isinstance(expression, nodes.OpExpr):
        return [expression.left, expression.right]
    if isinstance(expression, nodes.IndexExpr):
        return [expression.base]
    return [expression.expr] if isinstance(expression, nodes.MemberExpr | nodes.UnaryExpr) else []


def _assigned(statement: Statement) -> Iterator[tuple[nodes.Var, Context | None]]:
    """The variables that a statement itself gives a value, each with what computes that value, if one thing does."""
    if isinstance(statement, nodes.AssignmentStmt):
        is_followed = len(statement.lvalues) == 1 or all(isinstance(each, NameExpr) for each in statement.lvalues)
        for target in statement.lvalues:
            yield from _paired(target, statement.rvalue if is_followed else None)
    elif isinstance(statement, nodes.OperatorAssignmentStmt):
        yield from _paired(statement.lvalue, statement)
    elif isinstance(statement, nodes.ForStmt):
        yield from _paired(statement.index, None)
    elif isinstance(statement, nodes.WithStmt):
        for target in filter(None, statement.target):
            yield from _paired(target, None)


def _paired(target: Expression, source: Context | None) -> Iterator[tuple[nodes.Var, Context | None]]:
    if isinstance(target, NameExpr) and isinstance(target.node, nodes.Var):
        yield target.node, source
    elif isinstance(target, nodes.StarExpr):
        yield from _paired(target.expr, None)
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        items = source.items if isinstance(source, nodes.TupleExpr) else []
        is_starred = any(isinstance(item, nodes.StarExpr) for item in (*items, *target.items))
        for position, member in enumerate(target.items):
            yield from _paired(member, items[position] if len(items) == len(target.items) and not is_starred else None)
