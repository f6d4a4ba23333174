"""A place in the program, as the plugin's hooks see it."""

from collections.abc import Sequence
from functools import cached_property

from mypy import nodes
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Instance, LiteralType, Type, UnionType, get_proper_type, get_proper_types

from typedtensor.mypy_plugin.calls.arguments import Arguments
from typedtensor.mypy_plugin.findings.codes import code_of
from typedtensor.mypy_plugin.findings.verdicts import Verdicts
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.types.names import Names
from typedtensor.mypy_plugin.types.reading import Reader
from typedtensor.mypy_plugin.types.trees import ANY, merged
from typedtensor.mypy_plugin.types.writing import Writer
from typedtensor.shapes.errors import DTypeError, ShapeError

_OPERANDS = ("left", "right", "base", "lvalue")


class Site:
    def __init__(self, names: Names, verdicts: Verdicts, checker: Checker, context: nodes.Context) -> None:
        self.names, self.verdicts, self.checker, self.context = names, verdicts, checker, context

    @cached_property
    def reader(self) -> Reader:
        return Reader()

    @cached_property
    def writer(self) -> Writer:
        """It spells dims as the code around expects them."""
        return Writer(self.names, [typ for typ in (self.checker.expected, self.checker.return_type) if typ])

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.checker, self.reader)

    def type_of(self, expression: nodes.Expression) -> Type:
        return self.arguments.type_of(expression)

    def report(self, error: ShapeError | DTypeError) -> None:
        """Report what mypy's types show, unless the evaluator has had its say."""
        if not self.verdicts.is_settled(self.context):
            self.checker.fail(str(error), self._place(), code_of(error), during=self.context)

    def _place(self) -> nodes.Context:
        """In a chain of methods over several lines, the line that names this one."""
        callee = self.context.callee if isinstance(self.context, nodes.CallExpr) else None
        if not isinstance(callee, nodes.MemberExpr) or callee.end_line in (None, self.context.line):
            return self.context
        place = nodes.Context(callee.end_line, (callee.end_column or 0) - len(callee.name))
        place.end_line, place.end_column = self.context.end_line, self.context.end_column
        return place


class Call(Site):
    """A signature hook's context."""

    def __init__(self, names: Names, verdicts: Verdicts, hook: FunctionSigContext | MethodSigContext) -> None:
        super().__init__(names, verdicts, Checker(hook.api), hook.context)
        self.signature = hook.default_signature
        self.by_parameter = hook.args
        receiver = get_proper_type(hook.type) if isinstance(hook, MethodSigContext) else None
        if isinstance(receiver, LiteralType):
            receiver = receiver.fallback
        self.receiver = receiver if isinstance(receiver, Instance) else None
        # mypy calls a method of a union once for each member. Which member goes with which argument it cannot know.
        union = self._union_of_receiver()
        self.is_one_of_several = union is not None
        if union and isinstance(common := get_proper_type(merged(union)), Instance):
            self.receiver = common

    @property
    def operands(self) -> list[nodes.Expression]:
        """The expressions that the receiver may come from."""
        context = self.context
        if isinstance(context, nodes.CallExpr):
            return [context.callee, *([context.callee.expr] if isinstance(context.callee, nodes.MemberExpr) else [])]
        if isinstance(context, nodes.ComparisonExpr):
            return context.operands
        return [getattr(context, field) for field in _OPERANDS if hasattr(context, field)]

    def _union_of_receiver(self) -> UnionType | None:
        for operand in self.operands if self.receiver else ():
            typ = get_proper_type(self.checker.recorded(operand))
            if typ == self.receiver:
                break
            if isinstance(typ, UnionType) and self.receiver in get_proper_types(typ.items):
                return typ
        return None

    def as_written(self) -> tuple[list[nodes.Expression], list[nodes.ArgKind], list[str | None]]:
        """The arguments in the order of the source, with their kinds and keywords."""
        given = [expression for expressions in self.by_parameter for expression in expressions]
        if isinstance(self.context, nodes.CallExpr) and all(expression in self.context.args for expression in given):
            return self.context.args, self.context.arg_kinds, self.context.arg_names
        return given, [nodes.ARG_POS] * len(given), [None] * len(given)

    def is_spread(self, expression: nodes.Expression) -> bool:
        expressions, kinds, _ = self.as_written()
        return kinds[expressions.index(expression)].is_star()

    def result_of(
        self,
        callee: Type,
        arguments: Sequence[nodes.Expression],
        kinds: Sequence[nodes.ArgKind],
        keywords: Sequence[str | None],
        place: nodes.Context,
    ) -> tuple[Type, Type]:
        """Check another call in place of this one. Gives its result, and its signature with the variables solved."""
        is_function = isinstance(place, nodes.RefExpr) and isinstance(
            place.node, (*nodes.SYMBOL_FUNCBASE_TYPES, nodes.Decorator)
        )
        fullname = place.fullname if is_function and isinstance(place, nodes.RefExpr) else None
        return self.checker.call(callee, arguments, kinds, keywords, place, fullname)

    def settled(self, result: Type) -> CallableType:
        """The signature of a call that has been checked here, and in which mypy should find nothing more."""
        parameters: list[Type] = [ANY] * len(self.signature.arg_types)
        return self.signature.copy_modified(arg_types=parameters, ret_type=result, variables=[])
