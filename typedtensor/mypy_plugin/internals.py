"""All that the plugin uses of mypy beyond its plugin API, its syntax trees and its types.

A new release of mypy may break this file. It should break no other.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorWatcher
from mypy.messages import format_type
from mypy.nodes import Expression
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface, Plugin
from mypy.semanal import SemanticAnalyzer, is_trivial_body
from mypy.semanal_shared import has_placeholder
from mypy.server.subexpr import get_subexpressions
from mypy.typeanal import TypeAnalyser
from mypy.types import Type

__all__ = ["Analyzer", "Checker", "get_subexpressions", "has_placeholder", "is_trivial_body"]

_BINARY = (nodes.OpExpr, nodes.ComparisonExpr, nodes.OperatorAssignmentStmt)


class Analyzer:
    """mypy while it reads an annotation."""

    def __init__(self, hook: AnalyzeTypeContext) -> None:
        types = cast(TypeAnalyser, hook.api)
        statements = cast(SemanticAnalyzer, types.api)
        self.is_whole_alias = types.defining_alias and types.nesting_level == 0
        self.statement = statements.statement
        self.is_in_function = statements.is_func_scope()


class Checker:
    """mypy while it checks a module."""

    def __init__(self, api: CheckerPluginInterface) -> None:
        self._mypy = cast(TypeChecker, api)

    @staticmethod
    def running() -> "Checker | None":
        """The checker that is at work now, if one is."""
        api = checker_state.type_checker
        return Checker(api) if isinstance(api, TypeChecker) else None

    @property
    def tree(self) -> nodes.MypyFile:
        return self._mypy.tree

    @property
    def options(self) -> Options:
        return self._mypy.options

    @property
    def plugins(self) -> Plugin:
        return self._mypy.plugin

    # Where it is.

    @property
    def function(self) -> nodes.FuncItem | None:
        return self._mypy.scope.current_function()

    @property
    def outermost_function(self) -> nodes.FuncItem | None:
        return self._mypy.scope.top_level_function()

    @property
    def owner(self) -> nodes.TypeInfo | None:
        """The class of which the outermost function is a method."""
        function = self.outermost_function
        return self._mypy.scope.enclosing_class(function) if function else None

    @property
    def expected(self) -> Type | None:
        """The type that is wanted of the expression being checked."""
        return self._mypy.type_context[-1]

    @property
    def return_type(self) -> Type | None:
        return self._mypy.return_types[-1] if self._mypy.return_types else None

    @return_type.setter
    def return_type(self, typ: Type) -> None:
        self._mypy.return_types[-1] = typ

    # The types of expressions.

    def infer(self, expression: Expression) -> Type:
        """An expression's type here and now. Its errors are left for mypy to report when it gets there."""
        with self.silenced():
            return self._mypy.get_expression_type(expression)

    def recorded(self, expression: Expression) -> Type | None:
        """The type that an expression had when mypy last checked it."""
        return self._mypy.lookup_type_or_none(expression)

    def unnarrowed(self, expression: Expression) -> Type | None:
        """The type of a variable, an attribute or an item, whatever tests it has been through."""
        if isinstance(expression, nodes.NameExpr):
            return expression.node.type if isinstance(expression.node, nodes.Var) else None
        with self.silenced():
            if isinstance(expression, nodes.MemberExpr):
                return self._mypy.expr_checker.analyze_ordinary_member_access(expression, False)
            if isinstance(expression, nodes.IndexExpr):
                return self._mypy.expr_checker.visit_index_expr_helper(expression)
        return None

    def call(
        self,
        callee: Type,
        arguments: Sequence[Expression],
        kinds: Sequence[nodes.ArgKind],
        keywords: Sequence[str | None],
        place: nodes.Context,
        fullname: str | None = None,
    ) -> tuple[Type, Type]:
        """Check a call that is not in the source. Gives its result, and its signature with the variables solved.

        A function keeps its rule only if its `fullname` is given.
        """
        imagined = nodes.CallExpr(nodes.TempNode(callee, context=place), [*arguments], [*kinds], [*keywords])
        imagined.set_line(place)
        expressions = self._mypy.expr_checker
        expressions.type_context.append(None)
        try:
            given = imagined.args, imagined.arg_kinds, imagined, imagined.arg_names
            return expressions.check_call(expressions.transform_callee_type(fullname, callee, *given), *given)
        finally:
            expressions.type_context.pop()

    # Variables.

    def redeclare(self, variable: nodes.Var, typ: Type) -> None:
        """Give a variable another type, and forget what it had been narrowed to."""
        variable.type = typ
        self._mypy.binder.cleanse(_reference(variable))

    # Messages.

    @contextmanager
    def silenced(self) -> Iterator[ErrorWatcher]:
        with self._mypy.msg.filter_errors() as errors:
            yield errors

    def fail(self, message: str, place: nodes.Context, code: ErrorCode, during: nodes.Context | None = None) -> None:
        """Report an error that was found while checking `during`."""
        # mypy tries a binary operator under two error filters. Were they to see this error, it would go on to the
        # reflected operator and then type the whole as Any, which brings further errors in its wake.
        watchers = self._mypy.errors._watchers
        lifted = watchers[-2:] if isinstance(during, _BINARY) else []
        del watchers[len(watchers) - len(lifted) :]
        try:
            self._mypy.fail(message, place, code=code)
        finally:
            watchers.extend(lifted)

    def spelled(self, typ: Type) -> str:
        return format_type(typ, self.options)


def _reference(variable: nodes.Var) -> nodes.NameExpr:
    reference = nodes.NameExpr(variable.name)
    reference.node = variable
    return reference
