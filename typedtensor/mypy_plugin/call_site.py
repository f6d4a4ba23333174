"""One call, as the plugin's hooks see it."""

from collections.abc import Sequence

from mypy import nodes
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Instance, LiteralType, Type, UnionType, get_proper_type, get_proper_types

from typedtensor.mypy_plugin import choices
from typedtensor.mypy_plugin.bodies import Project
from typedtensor.mypy_plugin.dim_trees import merged
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.type_trees import is_vague, members_of

_OPERANDS = ("left", "right", "base", "lvalue")


class CallSite(Site):
    """A signature hook's context, with the means to read its arguments and write its result."""

    def __init__(self, project: Project, hook: FunctionSigContext | MethodSigContext) -> None:
        super().__init__(project, Checker(hook.api), hook.context)
        self.signature = hook.default_signature
        self.by_parameter = hook.args
        receiver = get_proper_type(hook.type) if isinstance(hook, MethodSigContext) else None
        if isinstance(receiver, LiteralType):
            receiver = receiver.fallback
        self.receiver = receiver if isinstance(receiver, Instance) else None
        self.varying_receiver = self._union_of_receiver()
        # Among shapes, one with Any is the one to believe.
        if self.varying_receiver and is_vague(self.varying_receiver):
            self._take_for_receiver(merged(self.varying_receiver))

    def _take_for_receiver(self, typ: Type) -> None:
        if isinstance(proper := get_proper_type(typ), Instance) and self.receiver and proper.type is self.receiver.type:
            self.receiver = proper

    @property
    def op(self) -> str:
        """What messages call the callee."""
        name, _, owner = (self.signature.name or "call").partition(" of ")
        return owner if name == "__call__" and owner else name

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
        if (
            not isinstance(context, nodes.CallExpr)
            and operands
            and not isinstance(operands[0], nodes.ConditionalExpr)
            and self.receiver == get_proper_type(self.checker.recorded(operands[0]))
        ):
            return None  # It is the other operand that may vary.
        for operand in operands if self.receiver else ():
            typ = get_proper_type(self.checker.recorded(operand))
            if isinstance(operand, nodes.ConditionalExpr) and typ and self.receiver in members_of(typ):
                typ = get_proper_type(choices.repaired(self, operand, typ))
                self._take_for_receiver(typ)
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
        is_function = isinstance(place, nodes.RefExpr) and isinstance(place.node, nodes.SYMBOL_FUNCBASE_TYPES)
        fullname = place.fullname if is_function and isinstance(place, nodes.RefExpr) else None
        return self.checker.call(callee, arguments, kinds, keywords, place, fullname)

    def settled(self, result: Type) -> CallableType:
        """The signature of a call that has been checked here, and in which mypy should find nothing more."""
        parameters: list[Type] = [ANY] * len(self.signature.arg_types)
        return self.signature.copy_modified(arg_types=parameters, ret_type=result, variables=[])
