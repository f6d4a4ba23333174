"""What is assigned where, in the code around a call. mypy tells a hook of the call alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from mypy import nodes
from mypy.nodes import Expression, Statement

from typedtensor.mypy_plugin.internals import Checker, get_subexpressions


def walk(statements: Sequence[Statement], into_functions: bool = True) -> Iterator[Statement]:
    """The statements, and all those inside them."""
    for statement in statements:
        yield statement
        if into_functions or not isinstance(statement, nodes.FuncDef):
            yield from walk(_inside(statement), into_functions)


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
        self.values: dict[object, list[Expression | None]] = defaultdict(list)
        self.targets: dict[nodes.Context, list[nodes.RefExpr]] = defaultdict(list)  # By the source of their values.
        self.sources: dict[nodes.Context, Expression | None] = {}  # By their targets.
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
        if isinstance(target, nodes.NameExpr | nodes.MemberExpr):
            self.values[target.name if isinstance(target, nodes.MemberExpr) else target.node].append(value)
            self.targets[source].append(target)
            self.sources[target] = value
        elif isinstance(target, nodes.StarExpr):
            self._add(target.expr, None, source)
        elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
            items = value.items if isinstance(value, nodes.TupleExpr) else []
            starred = any(isinstance(item, nodes.StarExpr) for item in (*items, *target.items))
            paired = len(items) == len(target.items) and not starred
            for position, member in enumerate(target.items):
                self._add(member, items[position] if paired else None, items[position] if paired else source)

    def only_value(self, key: nodes.Var | str) -> Expression | None:
        """The expression that a variable or an attribute is given, if it is never given another."""
        values = self.values.get(key, [])
        if len(values) != 1:
            return None
        return None if key in self._in_expressions else values[0]

    @cached_property
    def _in_expressions(self) -> set[object]:
        inner = (each for statement in self._statements for each in get_subexpressions(statement))
        return {each.target.node for each in inner if isinstance(each, nodes.AssignmentExpr)}


@lru_cache(maxsize=16)
def assignments_in(statements: tuple[Statement, ...]) -> Assignments:
    return Assignments(statements)


def current_block(checker: Checker) -> tuple[Statement, ...]:
    """The body of the outermost function that is being checked, or else of the module."""
    return tuple(checker.function.body.body if checker.function else checker.tree.defs)


def variable_of(checker: Checker, expression: nodes.Context | None) -> nodes.Var | None:
    """The variable that an expression names, or the attribute of `self`."""
    node = getattr(expression, "node", None)
    if isinstance(expression, nodes.MemberExpr) and node is None and checker.owner:
        is_own = getattr(getattr(expression.expr, "node", None), "is_self", False)
        node = getattr(checker.owner.names.get(expression.name), "node", None) if is_own else None
    return node if isinstance(node, nodes.Var) else None


def is_unannotated(variable: object) -> bool:
    """mypy calls an attribute inferred even after `self.name: Type = value`."""
    return isinstance(variable, nodes.Var) and variable.is_inferred and not variable.explicit_self_type
