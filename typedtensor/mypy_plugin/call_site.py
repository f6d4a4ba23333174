"""One call, as the plugin's hooks see it."""

from collections.abc import Sequence

from mypy import nodes
from mypy.errorcodes import ErrorCode
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Instance, LiteralType, Type, UnionType, get_proper_type, get_proper_types

from typedtensor.mypy_plugin.arguments import Arguments, type_of
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.names import Names
from typedtensor.mypy_plugin.reporting import report
from typedtensor.mypy_plugin.to_types import Writer
from typedtensor.mypy_plugin.type_trees import ANY, is_vague, merged

_OPERANDS = ("left", "right", "base", "lvalue")


def writer_for(names: Names, checker: Checker) -> Writer:
    """A writer that spells dims as the code around expects them."""
    expected = [checker.expected, checker.return_type]
    return Writer(names, [typ for typ in expected if typ])


class CallSite:
    """A signature hook's context, with the means to read its arguments and write its result."""

    def __init__(self, names: Names, hook: FunctionSigContext | MethodSigContext) -> None:
        self.names = names
        self.checker = Checker(hook.api)
        self.context = hook.context
        self.signature = hook.default_signature
        self.by_parameter = hook.args
        receiver = get_proper_type(hook.type) if isinstance(hook, MethodSigContext) else None
        if isinstance(receiver, LiteralType):
            receiver = receiver.fallback
        self.receiver = receiver if isinstance(receiver, Instance) else None
        union = self._union_of_receiver()
        self.receiver_varies = union is not None
        # A loop leaves the shapes of its first turns beside one with Any, which is the one to believe.
        if union and is_vague(union) and isinstance(common := get_proper_type(merged(union)), Instance):
            self.receiver = common
        self.arguments = Arguments(self.checker)
        self.writer = writer_for(names, self.checker)

    def _union_of_receiver(self) -> UnionType | None:
        """mypy calls a method of a union once for each member, and tells the hook of that member alone."""
        context = self.context
        if isinstance(context, nodes.CallExpr):
            operands = [
                context.callee,
                *([context.callee.expr] if isinstance(context.callee, nodes.MemberExpr) else []),
            ]
        elif isinstance(context, nodes.ComparisonExpr):
            operands = context.operands
        else:
            operands = [getattr(context, field) for field in _OPERANDS if hasattr(context, field)]
        for operand in operands if self.receiver else ():
            typ = get_proper_type(self.checker.recorded(operand))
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

    def type_of(self, expression: nodes.Expression) -> Type:
        return type_of(self.checker, expression)

    def result_of(
        self,
        callee: Type,
        arguments: Sequence[nodes.Expression],
        kinds: Sequence[nodes.ArgKind],
        keywords: Sequence[str | None],
        place: nodes.Context,
    ) -> tuple[Type, Type]:
        """Check another call in place of this one. Gives its result, and its signature with the variables solved."""
        is_function = isinstance(place, nodes.RefExpr) and isinstance(place.node, nodes.SYMBOL_FUNCBASE_TYPES)
        fullname = place.fullname if is_function and isinstance(place, nodes.RefExpr) else None
        return self.checker.call(callee, arguments, kinds, keywords, place, fullname)

    def report(self, message: str, code: ErrorCode) -> None:
        report(self.checker, message, self.context, code)

    def settled(self, result: Type) -> CallableType:
        """The signature of a call that has been checked here, and in which mypy should find nothing more."""
        parameters: list[Type] = [ANY] * len(self.signature.arg_types)
        return self.signature.copy_modified(arg_types=parameters, ret_type=result, variables=[])
