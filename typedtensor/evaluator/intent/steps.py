"""One op that has passed its rule, as the checks of intent see it."""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

from typedtensor.evaluator.values.objects import Tensor
from typedtensor.shapes import checks, patterns
from typedtensor.shapes.axes import name_of
from typedtensor.shapes.dims import Dims, show
from typedtensor.shapes.registry import RULES, TRAITS, Rule, op_name
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait


@dataclass(slots=True, eq=False)
class Operand:
    value: Any
    shape: Dims  # A number's is ().
    rank: int  # 0 if it is not known.


@cache
def _parameters(rule: Rule) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(rule).parameters)


class Step:
    def __init__(self, call: Any) -> None:
        self.call, self.name, self.op, self.report = call, call.name, op_name(call.name), call.report
        self.arguments: dict[str, Any] = call.arguments
        self.traits = TRAITS.get(call.name, ())
        # The tensors, and then the numbers that came out of tensors.
        given = [x for each in call.arguments.values() for x in (each if type(each) in (tuple, list) else (each,))]
        tensors = [x for x in given if type(x) is Tensor] or [x for x in call.operands if type(x) is Tensor]
        ranks = [len(x.shape) if type(x.shape) is tuple else -1 for x in tensors]
        self.operands = [Operand(x, x.shape, rank if rank > 0 else 0) for x, rank in zip(tensors, ranks, strict=True)]
        self.operands += [Operand(x, (), 0) for x in call.operands if type(x) is not Tensor and x.lineage is not None]
        self.has_ranks = -1 not in ranks
        # The result's, if that is one tensor of known rank.
        self.shape: Dims | None = None
        if isinstance(call.result, Spec) and type(call.result.shape) is tuple:
            self.shape = call.result.shape

    def argument(self, name: str) -> Any:
        """`None` if the op has no such parameter."""
        if name in self.arguments:
            return self.arguments[name]
        parameter = _parameters(RULES[self.name]).get(name) if self.name in RULES else None
        return parameter and parameter.default

    def axes(self) -> Dims:
        """The positions in its first tensor that the op works along. Only a reduction takes `None` for all."""
        axis = getattr(self.arguments.get("layer"), "Axis", self.argument("axis"))
        is_last = axis is None and Trait.REDUCES not in self.traits
        return checks.axes_of(self.op, self.operands[0].shape, -1 if is_last else axis)

    def rerun(self, first: Spec, change: Any) -> Any:
        """The rule's result for another first tensor, with `change` applied to each of the other arguments."""
        parameters, (_, *names) = _parameters(RULES[self.name]), self.arguments
        given = {name: change(self.arguments[name]) for name in names}
        rest = [
            name for name in names if name in parameters and parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        ]
        return RULES[self.name](first, *(given.pop(rest[0]) if rest else ()), **given)

    def groups(self) -> tuple[list[tuple[str, ...]], ...]:
        """For each side of an einops pattern, the names in each axis. With `...` in it, nothing is known."""
        pattern = self.argument("pattern")
        if not isinstance(pattern, str) or "..." in pattern or not isinstance(self.argument("tensor"), Spec):
            return [], []
        sides = patterns.rearrangement(self.op, pattern)
        return tuple([(group,) if isinstance(group, str) else group for group in side] for side in sides)


def spelled_axes(shape: Dims, *axes: int) -> str:
    """Axes as a message suggests them: each by its name, if that would find it."""
    names = list(map(name_of, shape))
    spelt = [str(names[axis] if names[axis] is not None and names.count(names[axis]) == 1 else axis) for axis in axes]
    return spelt[0] if len(spelt) == 1 else show(tuple(spelt))
