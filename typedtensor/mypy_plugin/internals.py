"""All that the plugin uses of mypy beyond its plugin API, its syntax trees and its types.

A new release of mypy may break this file. It should break no other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorInfo, Errors, ErrorWatcher
from mypy.literals import literal_hash
from mypy.messages import format_type
from mypy.nodes import Expression
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, CheckerPluginInterface, Plugin
from mypy.semanal import SemanticAnalyzer
from mypy.semanal_shared import has_placeholder
from mypy.server.subexpr import get_subexpressions
from mypy.typeanal import TypeAnalyser
from mypy.types import CallableType, LiteralType, PartialType, Type

__all__ = ["Analyzer", "Checker", "Log", "get_subexpressions", "has_placeholder", "replace_overloads"]

_BINARY = (nodes.OpExpr, nodes.ComparisonExpr, nodes.OperatorAssignmentStmt)
_DIGEST = "<digest of the source>"


class Log:
    """mypy's errors so far. Those of a file are printed once the whole of it has been checked."""

    def __init__(self, errors: Errors) -> None:
        self._errors = errors

    def report(self, message: str, span: Sequence[int], code: ErrorCode, lines: Sequence[int]) -> ErrorInfo:
        """Report an error in the current file, even from within a trial. Any of `lines` may have it ignored."""
        line, column, end_line, end_column = span
        watchers, self._errors._watchers = self._errors._watchers, []
        try:
            ends = {"end_line": end_line, "end_column": end_column}
            return self._errors.report(line, column, message, code, origin_span=lines, **ends)  # type: ignore[arg-type]
        finally:
            self._errors._watchers = watchers

    def note(self, message: str, error: ErrorInfo) -> None:
        self._errors.report(
            error.line, error.column, message, severity="note", origin_span=error.origin_span, parent_error=error
        )

    def in_file(self, path: str) -> list[ErrorInfo]:
        """The list itself, so that an error can be taken back."""
        return self._errors.error_info_map.get(path, [])

    def drop(self, is_unwanted: Callable[[str, ErrorInfo], bool]) -> None:
        """Filter the errors that no trial catches. The daemon forgets the filter at each update."""
        watchers = self._errors._watchers
        if not watchers or watchers[0]._filter != is_unwanted:
            watchers.insert(0, ErrorWatcher(self._errors, filter_errors=is_unwanted))


class Analyzer:
    """mypy while it reads an annotation."""

    def __init__(self, hook: AnalyzeTypeContext) -> None:
        types = cast(TypeAnalyser, hook.api)
        self._mypy = cast(SemanticAnalyzer, types.api)
        self.is_whole_alias = types.defining_alias and types.nesting_level == 0
        self.log = Log(self._mypy.errors)

    @property
    def tree(self) -> nodes.MypyFile:
        return self._mypy.cur_mod_node

    @property
    def modules(self) -> Mapping[str, nodes.MypyFile]:
        return self._mypy.modules

    @property
    def is_starting_module(self) -> bool:
        """mypy has no hook for this, but the first type that it looks up in a module is that of `__name__`."""
        return "__name__" not in self.tree.names

    @property
    def is_in_signature(self) -> bool:
        return isinstance(self._mypy.statement, nodes.FuncDef)

    @property
    def is_in_function(self) -> bool:
        return self._mypy.is_func_scope()

    def publish(self, digest: str) -> None:
        """The daemon follows only changes to symbols, so give the module one that changes with any edit."""
        variable = nodes.Var(_DIGEST, LiteralType(digest, self._mypy.named_type("builtins.str")))
        variable._fullname = f"{self.tree.fullname}.{_DIGEST}"
        self.tree.names[_DIGEST] = nodes.SymbolTableNode(nodes.GDEF, variable, module_public=False)

    def subscribe(self, module: str, targets: Sequence[str]) -> None:
        """Have the daemon check `targets` again after any edit to a module that has published."""
        for target in targets:
            self._mypy.add_plugin_dependency(f"<{module}.{_DIGEST}>", target)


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

    @property
    def log(self) -> Log:
        return Log(self._mypy.errors)

    # Where it is.

    @property
    def function(self) -> nodes.FuncItem | None:
        """The outermost function."""
        return self._mypy.scope.top_level_function()

    @property
    def owner(self) -> nodes.TypeInfo | None:
        """The class of which that is a method."""
        return self._mypy.scope.enclosing_class(self.function) if self.function else None

    @property
    def visit(self) -> object:
        """Something that is new each time that it starts on a function or a module, as the daemon does many times."""
        return self._mypy.binder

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

    # The types of expressions and variables.

    def infer(self, expression: Expression) -> Type:
        """An expression's type here and now. Its errors are left for mypy to report when it gets there."""
        with self.silenced():
            return self._mypy.expr_checker.accept(expression, allow_none_return=True, always_allow_any=True)

    def recorded(self, expression: Expression) -> Type | None:
        """The type that an expression had when mypy last checked it."""
        return self._mypy.lookup_type_or_none(expression)

    def unnarrowed(self, expression: Expression) -> Type | None:
        """The type of a variable, an attribute or an item, whatever tests it has been through."""
        if isinstance(expression, nodes.NameExpr):
            return self.declared(expression.node) if isinstance(expression.node, nodes.Var) else None
        with self.silenced():
            if isinstance(expression, nodes.MemberExpr):
                return self._mypy.expr_checker.analyze_ordinary_member_access(expression, False)
            if isinstance(expression, nodes.IndexExpr):
                return self._mypy.expr_checker.visit_index_expr_helper(expression)
        return None

    def narrowed(self, reference: Expression) -> Type | None:
        """What a variable was last given or narrowed to, on the way here."""
        return self._mypy.binder.get(reference) if literal_hash(reference) else None

    def declared(self, variable: nodes.Var) -> Type | None:
        """A variable's type, unless mypy is still waiting to learn it."""
        return None if isinstance(variable.type, PartialType) else variable.type

    def redeclare(self, variable: nodes.Var, typ: Type, reference: Expression) -> None:
        """Give a variable another type, and forget what `reference` had been narrowed to."""
        variable.type = typ
        if key := literal_hash(reference):
            self._mypy.binder.cleanse(reference)
            if self._mypy.binder.declarations.get(key):
                self._mypy.binder.declarations[key] = typ

    def narrow(self, variable: nodes.Var, declared: Type, typ: Type, reference: Expression) -> None:
        """Give a variable another type, and narrow it to `typ` from here on."""
        self.redeclare(variable, declared, reference)
        self._mypy.binder.put(reference, typ)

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

    # Messages.

    @contextmanager
    def silenced(self) -> Iterator[ErrorWatcher]:
        with self._mypy.msg.filter_errors() as errors:
            yield errors

    def fail(self, message: str, place: nodes.Context, code: ErrorCode, during: nodes.Context) -> None:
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


def replace_overloads(overloads: nodes.OverloadedFuncDef, signature: CallableType) -> None:
    """Give a class of ours a method with one signature in their place."""
    parameters = zip(signature.arg_names, signature.arg_types, signature.arg_kinds, strict=True)
    arguments = [nodes.Argument(nodes.Var(name or "_", typ), typ, None, kind) for name, typ, kind in parameters]
    method = nodes.FuncDef(overloads.name, arguments, nodes.Block([]), signature)
    method.info, method._fullname = overloads.info, overloads.fullname
    method.type = signature.copy_modified(definition=method)
    method.info.names[method.name] = nodes.SymbolTableNode(nodes.MDEF, method, plugin_generated=True)
