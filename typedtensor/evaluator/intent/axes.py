"""Ops on the wrong axis: along a 1, along a size, or at an index that counts another axis."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from typedtensor.evaluator.intent.lineage import Lineage
from typedtensor.evaluator.intent.steps import Step, spelled_axes
from typedtensor.evaluator.values.symbols import Kind, lone_symbol, symbols_in
from typedtensor.shapes import checks
from typedtensor.shapes.axes import mapped, name_of
from typedtensor.shapes.dims import has_rank, is_literal, show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Polynomial, Size, same
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

_AXIS_PARAMETERS = ("axis", "axes", "i", "j")


def require_no_size_as_axis(op: str, arguments: Mapping[str, Any]) -> None:
    """A rule is undecided on a symbol for an axis. But a declared dim, or one of the tensor's own, is no position."""

    def require(axis: Any) -> None:
        if name_of(axis) is not None:  # Run time refuses a named size too, and has its words for it.
            checks.axis_of(op, (), axis)
        if isinstance(axis, Polynomial):
            shapes = [each.shape for each in arguments.values() if isinstance(each, Spec) and has_rank(each.shape)]
            is_declared = any(symbol.kind is Kind.DECLARED for symbol in symbols_in(axis))
            if is_declared or any(same(dim, axis) for shape in shapes for dim in shape):
                advice = "did you mean the position of an axis, such as 0 or -1?"
                raise ShapeError(f"{op}: {axis} is a size, not an axis; {advice}")

    for name in _AXIS_PARAMETERS:
        if name in arguments and type(given := arguments[name]) is not int:
            mapped(given, require)


class UselessAxes:
    """A 1 that comes with the data, such as a first token's, is no fault. So it counts only in the function that is
    being checked, and if it is one at every visit, unless a layer or a reduction made it.
    """

    def __init__(self) -> None:
        self._visits: dict[ast.AST, tuple[Step, str] | None] = {}

    def judge(self, step: Step, inputs: Sequence[Lineage]) -> None:
        if not (Trait.NORMALIZES in step.traits and inputs and step.operands[0].rank):
            return
        shape, axes, node = step.operands[0].shape, step.axes(), step.call.node
        others = [axis for axis, dim in enumerate(shape) if not is_literal(dim, 1)]
        if not (others and axes and set(axes).isdisjoint(others)):
            self._visits[node] = None
            return
        message = (
            f"{step.op}: axis {axes[0]} of {show(shape)} has size 1, so there is nothing along it to compare with; "
            f"did you mean axis {spelled_axes(shape, others[-1])}?"
        )
        if all(inputs[0].strands[axis].is_unit for axis in axes):
            step.report("useless-axis", message)
        elif step.call.depth == 0:
            self._visits.setdefault(node, (step, message))

    def finish(self) -> None:
        for step, message in filter(None, self._visits.values()):
            step.report("useless-axis", message)


def judge_counters(step: Step) -> None:
    """`wrong-range`: an index from `range(w)`, where `w` is the size of another axis."""
    if "key" not in step.arguments or Trait.MIXES_SEQUENCE in step.traits or not (step.operands and step.has_ranks):
        return
    key, shape = step.arguments["key"], step.operands[0].shape
    parts = [part for part in (key if type(key) is tuple else (key,)) if part is not None]
    if any(isinstance(part, Spec | list) for part in parts):
        return
    gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    for at, part in enumerate(parts):
        symbol = lone_symbol(part)
        if symbol is None or symbol.kind is not Kind.INDEX or symbol.bound is None:
            continue
        axis = at if at < gap else len(shape) - len(parts) + at
        count, is_diagonal = symbol.bound, sum(each is part for each in parts) > 1
        if is_diagonal or step.call.facts.show_equal(count, shape[axis]):
            continue
        others = [other for other, dim in enumerate(shape) if same(dim, count)]
        if (others and isinstance(count, Polynomial)) or (_is_declared(count) and _is_declared(shape[axis])):
            advice = f"did you mean axis {others[0]}, or" if others else "did you mean"
            step.report(
                "wrong-range",
                f"{step.op}: an index from range({count}) is used on axis {axis} of {show(shape)}, "
                f"which has size {shape[axis]}; {advice} range({shape[axis]})?",
            )
            return


def _is_declared(size: Size) -> bool:
    return (symbol := lone_symbol(size)) is not None and symbol.kind is Kind.DECLARED
