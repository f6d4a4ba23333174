"""One op that has passed its rule, as the checks of intent see it."""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

from mypy import nodes

from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.shapes import checks, patterns
from typedtensor.shapes.dims import Dims, has_rank
from typedtensor.shapes.registry import RULES, op_name
from typedtensor.shapes.rules import elementwise, layers
from typedtensor.shapes.spec import Spec

_ACTIVATIONS = (layers.numeric_activation, layers.floating_activation)


class Operand(NamedTuple):
    expression: nodes.Expression | None
    shape: Dims  # A number's is ().


@dataclass
class Step:
    name: str  # Of its rule.
    place: nodes.Context
    given: inspect.BoundArguments
    operands: list[Operand]  # The tensors, and the numbers of an element-wise op.
    result: Any

    @property
    def op(self) -> str:
        return op_name(self.name)

    @property
    def shape(self) -> Dims | None:
        """The result's, if that is one tensor of known rank."""
        return self.result.shape if isinstance(self.result, Spec) and has_rank(self.result.shape) else None

    @property
    def is_reduction(self) -> bool:
        return {"axis", "keepdims"} <= self.given.signature.parameters.keys()

    def argument(self, name: str) -> Any:
        return self.given.arguments.get(name, self.given.signature.parameters[name].default)

    def groups(self) -> tuple[list[tuple[str, ...]], ...]:
        """For each side of an einops pattern, the names in each axis. With `...` in it, nothing is known."""
        pattern = self.argument("pattern")
        if not isinstance(pattern, str) or "..." in pattern or not isinstance(self.argument("tensor"), Spec):
            return [], []
        sides = patterns.rearrangement(self.op, pattern)
        return tuple([(group,) if isinstance(group, str) else group for group in side] for side in sides)

    def axes(self) -> Dims:
        """The positions that the op's `axis` stands for in its first tensor."""
        return checks.axes_of(self.op, self.operands[0].shape, self.argument("axis"))


def is_elementwise(name: str) -> bool:
    function = getattr(RULES[name], "func", None)
    in_the_family = getattr(function, "__module__", None) == elementwise.__name__
    return function in _ACTIVATIONS or (in_the_family and function is not elementwise.pairwise_mul)


def step_of(call: CallSite, name: str, given: inspect.BoundArguments, result: Any) -> Step:
    values = [*given.args, *given.kwargs.values()]
    expressions = _written(call, values)
    takes_numbers = is_elementwise(name)
    operands = [
        Operand(expression, value.shape if isinstance(value, Spec) else ())
        for expression, value in zip(expressions, values, strict=True)
        if isinstance(value, Spec) or (takes_numbers and isinstance(value, float))
    ]
    return Step(name, call.context, given, operands, result)


def _written(call: CallSite, values: list[Any]) -> list[nodes.Expression | None]:
    """The expression behind each of a rule's arguments."""
    place = call.context
    found: list[nodes.Expression | None] = [each for expressions in call.by_parameter for each in expressions]
    if len(sides := _sides(place)) == len(values) == 2:
        is_reflected = found[0] is not sides[1] and not isinstance(values[1], Spec)
        return [*sides[:: -1 if is_reflected else 1]]
    if call.receiver is not None:
        found.insert(0, receiver_of(place))
    if len(found) != len(values):  # Some were spread.
        return [*found[: call.receiver is not None], *[None] * len(values)][: len(values)]
    return found


def _sides(place: nodes.Context) -> list[nodes.Expression]:
    if isinstance(place, nodes.OpExpr):
        return [place.left, place.right]
    if isinstance(place, nodes.OperatorAssignmentStmt):
        return [place.lvalue, place.rvalue]
    return place.operands if isinstance(place, nodes.ComparisonExpr) else []


def receiver_of(place: nodes.Context) -> nodes.Expression | None:
    if isinstance(place, nodes.IndexExpr):
        return place.base
    if isinstance(place, nodes.UnaryExpr):
        return place.expr
    return (
        place.callee.expr if isinstance(place, nodes.CallExpr) and isinstance(place.callee, nodes.MemberExpr) else None
    )


def method_of(place: nodes.Context | None) -> str | None:
    """The name of the method that `place` calls."""
    is_method = isinstance(place, nodes.CallExpr) and isinstance(place.callee, nodes.MemberExpr)
    return place.callee.name if is_method else None  # type: ignore[union-attr]
