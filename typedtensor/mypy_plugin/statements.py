"""What is assigned where, in the code around a call. mypy tells a hook of the call alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from mypy import nodes
from mypy.nodes import Expression, Statement

from typedtensor.mypy_plugin.internals import Checker, get_subexpressions


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The statements, and all those inside them."""
    for statement in statements:
        yield statement
        yield from walk(_inside(statement))


def _inside(statement: Statement) -> list[Statement]:
    if isinstance(statement, nodes.ClassDef):
        return [statement.defs]
    if isinstance(statement, nodes.OverloadedFuncDef):
        return [*statement.items, *filter(None, [statement.impl])]
    found = []
    for field in ("func", "body", "bodies", "handlers", "else_body", "finally_body"):
        value = getattr(statement, field, None)
        found += value if isinstance(value, list) else [value] if value else []
    return found


class Assignments:
    """The assignments in a block. A variable is known by its node, and an attribute by its name."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements
        # `None` stands for a value that no one expression gives.
        self._values: dict[object, list[Expression | None]] = defaultdict(list)
        self.targets: dict[nodes.Context, list[nodes.Var]] = defaultdict(list)
        for statement in walk(statements):
            if isinstance(statement, nodes.AssignmentStmt):
                for target in statement.lvalues:
                    self._add(target, statement.rvalue, statement.rvalue)
            elif isinstance(statement, nodes.OperatorAssignmentStmt):
                self._add(statement.lvalue, None, statement)
            elif isinstance(statement, nodes.ForStmt):
                self._add(statement.index, None, statement)
            elif isinstance(statement, nodes.WithStmt):
                for target in filter(None, statement.target):
                    self._add(target, None, statement)

    def _add(self, target: Expression, value: Expression | None, source: nodes.Context) -> None:
        if isinstance(target, nodes.NameExpr) and isinstance(target.node, nodes.Var):
            self._values[target.node].append(value)
            self.targets[source].append(target.node)
        elif isinstance(target, nodes.MemberExpr):
            self._values[target.name].append(value)
        elif isinstance(target, nodes.StarExpr):
            self._add(target.expr, None, source)
        elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
            items = value.items if isinstance(value, nodes.TupleExpr) else []
            starred = any(isinstance(item, nodes.StarExpr) for item in (*items, *target.items))
            paired = len(items) == len(target.items) and not starred
            for position, member in enumerate(target.items):
                self._add(member, items[position] if paired else None, items[position] if paired else source)

    def is_loop_variable(self, variable: object) -> bool:
        return any(isinstance(source, nodes.ForStmt) and variable in found for source, found in self.targets.items())

    def only_value(self, key: nodes.Var | str) -> Expression | None:
        """The expression that a variable or an attribute is given, if it is never given another."""
        values = self._values.get(key, [])
        if len(values) != 1:
            return None
        inner = (each for statement in self._statements for each in get_subexpressions(statement))
        rebound = isinstance(key, nodes.Var) and any(
            isinstance(each, nodes.AssignmentExpr) and each.target.node is key for each in inner
        )
        return None if rebound else values[0]


@lru_cache(maxsize=16)
def assignments_in(statements: tuple[Statement, ...]) -> Assignments:
    return Assignments(statements)


def current_block(checker: Checker) -> tuple[Statement, ...]:
    """The body of the outermost function that is being checked, or else of the module."""
    function = checker.outermost_function
    return tuple(function.body.body if function else checker.tree.defs)
