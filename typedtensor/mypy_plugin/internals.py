"""All that the plugin uses of mypy beyond its plugin API, its syntax trees and its types.

A new release of mypy may break this file. It should break no other.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from mypy import nodes
from mypy.checker import DeferredNode, TypeChecker
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.errors import Errors, ErrorWatcher
from mypy.literals import literal_hash
from mypy.messages import format_type
from mypy.nodes import Expression
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface, Plugin
from mypy.semanal import SemanticAnalyzer, is_trivial_body
from mypy.semanal_shared import has_placeholder
from mypy.server.subexpr import get_subexpressions
from mypy.typeanal import TypeAnalyser
from mypy.types import CallableType, Instance, PartialType, Type

__all__ = ["Analyzer", "Checker", "get_subexpressions", "has_placeholder", "is_trivial_body", "plain_method"]

_BINARY = (nodes.OpExpr, nodes.ComparisonExpr, nodes.OperatorAssignmentStmt)


class Analyzer:
    """mypy while it reads an annotation."""

    def __init__(self, hook: AnalyzeTypeContext) -> None:
        types = cast(TypeAnalyser, hook.api)
        statements = cast(SemanticAnalyzer, types.api)
        self.is_whole_alias = types.defining_alias and types.nesting_level == 0
        self.tree = statements.cur_mod_node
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

    def module_named(self, fullname: str) -> nodes.MypyFile | None:
        return self._mypy.modules.get(fullname)

    def builtin(self, name: str) -> Instance:
        return self._mypy.named_type(f"builtins.{name}")

    def add_hidden_variable(self, name: str, typ: Type) -> None:
        """Add to the module a variable that is cached with it, and that no import sees."""
        variable = nodes.Var(name, typ)
        variable._fullname = f"{self.tree.fullname}.{name}"
        self.tree.names[name] = nodes.SymbolTableNode(nodes.GDEF, variable, module_public=False, plugin_generated=True)

    # The order of its work.

    def is_checked_early(self, function: nodes.FuncDef) -> bool:
        return bool(getattr(function, "def_or_infer_vars", False))

    def check_early(self, function: nodes.FuncDef) -> None:
        """Have a function's body checked before its module is cached. Older releases do so with every function."""
        if hasattr(function, "def_or_infer_vars"):
            function.def_or_infer_vars = True

    def check_aside(self, function: nodes.FuncDef, owner: nodes.TypeInfo | None) -> None:
        """Check a function of this module now, out of its turn. Its errors are left for its turn."""
        own = self._mypy
        aside = TypeChecker(Errors(own.options), own.modules, own.options, own.tree, own.path, own.plugin, {})
        aside.check_second_pass([DeferredNode(function, owner)])

    def repeat_loop(self) -> None:
        """Have the body of the loop checked once more, if this is its first time."""
        self._mypy.widened_vars.append("")

    @property
    def is_deferred(self) -> bool:
        """Whether it has given up on this function for now."""
        return self._mypy.current_node_deferred

    @property
    def version(self) -> int:
        """A number that changes whenever a variable is narrowed or assigned."""
        return self._mypy.binder.version

    @property
    def is_unreachable(self) -> bool:
        return self._mypy.binder.is_unreachable()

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

    def infer(self, expression: Expression, expected: Type | None = None) -> Type:
        """An expression's type here and now. Its errors are left for mypy to report when it gets there."""
        with self.silenced():
            return self._mypy.expr_checker.accept(expression, expected, allow_none_return=True, always_allow_any=True)

    def accept_as(self, expression: Expression, expected: Type, typ: Type) -> None:
        """Check an expression now, and have mypy take it for a `typ` until `forget_accepted`."""
        self._mypy.expr_checker.accept(expression, expected)
        self._mypy.expr_checker.type_overrides[expression] = typ

    def forget_accepted(self) -> None:
        self._mypy.expr_checker.type_overrides.clear()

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
            callee = expressions.transform_callee_type(fullname, callee, *given)
            return expressions.check_call(callee, *given, callable_name=fullname)
        finally:
            expressions.type_context.pop()

    # Variables.

    def redeclare(self, variable: nodes.Var, typ: Type, reference: Expression | None = None) -> None:
        """Give a variable another type, and forget what it had been narrowed to. An attribute needs a `reference`."""
        variable.type = typ
        reference = reference or _reference(variable)
        if key := literal_hash(reference):
            self._mypy.binder.cleanse(reference)
            if self._mypy.binder.declarations.get(key):
                self._mypy.binder.declarations[key] = typ

    def narrow(self, variable: nodes.Var, declared: Type, typ: Type) -> None:
        """Give a variable another type, and narrow it to `typ` from here on."""
        variable.type = declared
        self._mypy.binder.put(reference := _reference(variable), typ)
        if key := literal_hash(reference):
            self._mypy.binder.declarations[key] = declared

    def narrowed(self, variable: nodes.Var) -> Type | None:
        """What a variable was last given or narrowed to, on the way here."""
        return self._mypy.binder.get(_reference(variable))

    def declared(self, variable: nodes.Var) -> Type | None:
        """A variable's type, unless mypy is still waiting to learn it."""
        return None if isinstance(variable.type, PartialType) else variable.type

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

    def insist(self, message: str, place: nodes.Context, code: ErrorCode) -> None:
        """Report an error, even from within a trial whose errors mypy would throw away."""
        errors = self._mypy.errors
        watchers, errors._watchers = errors._watchers, []
        try:
            self._mypy.fail(message, place, code=code)
        finally:
            errors._watchers = watchers

    def spelled(self, typ: Type) -> str:
        return format_type(typ, self.options)


def plain_method(overloads: nodes.OverloadedFuncDef, signature: CallableType) -> nodes.FuncDef:
    """A method with one signature, to stand in for overloads."""
    variables = [
        nodes.Var(name or "_", typ) for name, typ in zip(signature.arg_names, signature.arg_types, strict=True)
    ]
    arguments = [
        nodes.Argument(each, each.type, None, kind) for each, kind in zip(variables, signature.arg_kinds, strict=True)
    ]
    method = nodes.FuncDef(overloads.name, arguments, nodes.Block([]), signature)
    method.info, method._fullname = overloads.info, overloads.fullname
    method.type = signature.copy_modified(definition=method)
    return method


def _reference(variable: nodes.Var) -> nodes.NameExpr:
    reference = nodes.NameExpr(variable.name)
    reference.node = variable
    return reference
