"""`lost-axis` and `reshape-order`: axes of the right size that stand in the wrong place."""

from collections.abc import Sequence

from mypy import nodes

from typedtensor.mypy_plugin.axis_names import spelled_axis
from typedtensor.mypy_plugin.intent.definitions import Definitions
from typedtensor.mypy_plugin.intent.flow import Flow
from typedtensor.mypy_plugin.intent.lineage import Fold, Lineage, expanded
from typedtensor.mypy_plugin.intent.steps import Operand, Step, is_elementwise
from typedtensor.mypy_plugin.reshapes import order_complaint
from typedtensor.shapes.dims import has_rank, is_literal, show
from typedtensor.shapes.facts import Facts
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.rules.layout import unshared


def lost_axis(step: Step, inputs: Sequence[Lineage], definitions: Definitions) -> str | None:
    """The complaint about a reduction that is broadcast against its own input with its axes shifted."""
    if not is_elementwise(step.name):
        return None
    for operand, reduced in zip(step.operands, inputs, strict=True):
        for whole in inputs if reduced.fold else ():
            assert reduced.fold is not None
            found = _shifted(reduced.fold, operand, whole)
            if found and not _is_also_turned(operand.expression, definitions):
                return _lost_axis_message(step, reduced.fold, *found)
    return None


def _shifted(fold: Fold, operand: Operand, whole: Lineage) -> tuple[int, int] | None:
    """The axis of `whole` that a kept axis runs along, and the other one that it is lined up with."""
    marks = [set(strand.marks) for strand in whole.strands]
    lead = len(marks) - len(fold.kept)
    # If `whole` has met this reduction before, this is the second side of a symmetric scaling.
    if lead <= 0 or fold.step.place in whole.folds or not any(fold.folded & each for each in marks):
        return None
    for position, ((_, kept), dim) in enumerate(zip(fold.kept, operand.shape, strict=True), lead):
        own = [axis for axis, each in enumerate(marks) if (kept & each) - marks[position]]
        if own and not is_literal(dim, 1):
            return own[0], position
    return None


def _is_also_turned(expression: nodes.Expression | None, definitions: Definitions) -> bool:
    """Whether the statement also gives the variable a new axis, as in `a * scale * scale[:, None]`."""
    if not isinstance(expression, nodes.NameExpr) or expression not in definitions.seen_by:
        return False
    uses = definitions.uses(definitions.seen_by[expression][0])
    beside = [
        definitions.parent.get(use) for use in uses if definitions.statement[use] is definitions.statement[expression]
    ]
    return any(
        isinstance(each, nodes.IndexExpr) or getattr(each, "name", "") in ("unsqueeze", "reshape") for each in beside
    )


def _lost_axis_message(step: Step, fold: Fold, own: int, met: int) -> str:
    source = fold.step.operands[0].shape
    axes = [spelled_axis(source, axis) for axis in fold.step.axes()]
    call = f"{fold.step.op}({axes[0] if len(axes) == 1 else show(tuple(axes))}"
    return (
        f"{step.op}: {call}) of {show(source)} drops an axis, so its values for axis {own} line up with axis {met}; "
        f"did you mean {call}, keepdims=True)?"
    )


def split_out_of_order(step: Step, inputs: Sequence[Lineage], flow: Flow, facts: Facts) -> str | None:
    """The complaint about a reshape that splits a merged axis into its old factors, in another order."""
    if step.shape is None or not has_rank(source := step.operands[0].shape):
        return None
    strands = inputs[0].strands
    before = expanded(source, strands, range(len(source)))
    if before == source or order_complaint(source, step.shape, facts) or not order_complaint(before, step.shape, facts):
        return None
    if _says_it_is_meant(step.operands[0].expression, flow):
        return None
    _, pieces = unshared(source, step.shape)
    for axis, strand in enumerate(strands):
        if any(factor == piece for factor in strand.factors for piece in pieces):
            return (
                f"reshape: axis {axis} of {show(source)} was merged from {show(strand.factors)}, "
                f"and {show(step.shape)} splits it in another order; "
                f"did you mean reshape({show(before)}), and then permute?"
            )
    return None


def pattern_out_of_order(step: Step, inputs: Sequence[Lineage]) -> str | None:
    """The same complaint about an einops pattern, which tells by the sizes that it is given."""
    if not step.name.startswith("einops.") or step.op == "einsum" or not inputs:
        return None
    for group, strand in zip(step.groups()[0], inputs[0].strands, strict=False):
        for name, factor in zip(group, strand.factors, strict=True) if len(group) == len(strand.factors) else ():
            size = step.given.kwargs.get(name)
            if isinstance(size, int | Polynomial) and size != factor and size in strand.factors:
                return (
                    f"{step.op}: ({' '.join(group)}) splits an axis that was merged from {show(strand.factors)} "
                    f"in another order, since {name} is {size}; did you mean ({' '.join(reversed(group))})?"
                )
    return None


def _says_it_is_meant(expression: nodes.Context | None, flow: Flow) -> bool:
    """Whether this is `flatten().reshape(...)`, which is how to regroup elements on purpose."""
    while expression is not None and expression not in flow.steps:
        expression = flow.source_of(expression)
    step = flow.steps.get(expression) if expression else None
    return step is not None and step.op == "flatten" and len(step.given.arguments) == 1
