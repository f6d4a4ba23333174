"""The ops of one function that mypy has checked so far, and the lineage of any expression among them."""

from dataclasses import replace
from functools import lru_cache

from mypy import nodes
from mypy.types import Instance, Type, get_proper_type

from typedtensor.mypy_plugin.intent.definitions import Definition, Definitions
from typedtensor.mypy_plugin.intent.lineage import Lineage, Strand, either, fresh
from typedtensor.mypy_plugin.intent.steps import Step, method_of, receiver_of
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.names import MODULE
from typedtensor.shapes.dims import Dims, has_rank

# Methods that need no rule, since they keep the shape.
KEEPING = ("clone", "detach", "to")
_FUNCTIONS_THAT_KEEP = ("builtins.abs", "builtins.float")


class Flow:
    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.steps: dict[nodes.Context, Step] = {}
        self.lineages: dict[nodes.Context, Lineage] = {}

    def lineage(self, expression: nodes.Context | None, shape: Dims) -> Lineage:
        """The lineage of an expression whose value has `shape`."""
        identity, found = self._followed(expression, shape)
        own = fresh(identity, shape)
        return found if found is not None and len(found.strands) == len(own.strands) else own

    def _followed(self, expression: nodes.Context | None, shape: Dims) -> tuple[object, Lineage | None]:
        """What a value is known by, and its lineage if it has one."""
        if expression in self.lineages:
            return expression, self.lineages[expression]
        if isinstance(expression, nodes.NameExpr) and (seen := self.definitions.seen_by.get(expression)):
            options = [self._defined(definition, shape) for definition in seen]
            return seen, options[0] if len(options) == 1 else either(options, fresh(seen, shape))
        if isinstance(expression, nodes.AssignmentExpr):
            return self._followed(expression.value, shape)
        if isinstance(expression, nodes.MemberExpr):
            return _path(expression), None
        if isinstance(expression, nodes.ConditionalExpr):
            options = [self.lineage(each, shape) for each in (expression.if_expr, expression.else_expr)]
            return expression, either(options, fresh(expression, shape))
        if isinstance(expression, nodes.CallExpr):
            return expression, self._called(expression, shape)
        return expression or object(), None

    def _defined(self, definition: Definition, shape: Dims) -> Lineage:
        return fresh(definition, shape) if definition.source is None else self.lineage(definition.source, shape)

    def _called(self, call: nodes.CallExpr, shape: Dims) -> Lineage | None:
        if method_of(call) in KEEPING:
            return self.lineage(receiver_of(call), shape)
        if len(call.args) != 1 or not isinstance(call.callee, nodes.RefExpr):
            return None
        if call.callee.fullname in _FUNCTIONS_THAT_KEEP:
            return self.lineage(call.args[0], shape)
        return self._through_module(call, shape)

    def _through_module(self, call: nodes.CallExpr, shape: Dims) -> Lineage | None:
        """A module that gives as many rows as it got has left them in their order."""
        checker, source = Checker.running(), self._latest_step(call.args[0])
        if not (checker and source and is_module(checker.recorded(call.callee)) and has_rank(shape) and len(shape) > 1):
            return None
        before = source.shape or ()
        if len(before) < 2 or before[0] != shape[0]:
            return None
        own = fresh(call, shape)
        rows = Strand(own.strands[0].marks, self.lineage(call.args[0], before).strands[0].factors)
        return replace(own, strands=(rows, *own.strands[1:]))

    def _latest_step(self, expression: nodes.Context | None) -> Step | None:
        while expression is not None and expression not in self.steps:
            expression = self.source_of(expression)
        return self.steps.get(expression) if expression else None

    def source_of(self, expression: nodes.Context) -> nodes.Context | None:
        """What a local variable was assigned from, if it can have only one value here."""
        seen = self.definitions.seen_by.get(expression, ()) if isinstance(expression, nodes.NameExpr) else ()
        return seen[0].source if len(seen) == 1 else None


def is_module(typ: Type | None) -> bool:
    instance = get_proper_type(typ)
    return isinstance(instance, Instance) and instance.type.has_base(MODULE)


def _path(expression: nodes.Expression) -> object:
    """What an attribute is known by: the same for each mention of `self.weight`."""
    if isinstance(expression, nodes.MemberExpr):
        return _path(expression.expr), expression.name
    return expression.node if isinstance(expression, nodes.NameExpr) else expression


@lru_cache(maxsize=16)
def _flow(statements: tuple[nodes.Statement, ...], is_function: bool) -> Flow:
    return Flow(Definitions(statements, is_function))


def current_flow(checker: Checker) -> Flow:
    function = checker.outermost_function
    return _flow(tuple(function.body.body if function else checker.tree.defs), function is not None)
