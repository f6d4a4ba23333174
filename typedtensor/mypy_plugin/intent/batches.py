"""`batch-mixing`: ops by which one example of a batch would depend on the others."""

from collections.abc import Sequence

from mypy import nodes

from typedtensor.mypy_plugin.axis_names import spelled_axis
from typedtensor.mypy_plugin.intent.definitions import Definitions
from typedtensor.mypy_plugin.intent.lineage import Lineage, batch_axis
from typedtensor.mypy_plugin.intent.steps import Step, is_elementwise, method_of
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims, has_rank, is_literal, show
from typedtensor.shapes.polynomials import batch_atoms

_ALONG = ("softmax", "log_softmax", "cumsum", "cumprod", "sort", "argsort", "topk", "normalize")
_LAYERS_ALONG = ("Softmax", "LogSoftmax")
# Ops over a sequence, each with the arguments that may hold it. It is the axis before the last.
_OVER_SEQUENCES = {"attention": ("k",), "MultiHeadAttention": ("key", "query"), "LSTM": ("x",), "GRU": ("x",)}
_TOTALS = ("sum", "mean")


def along_the_batch(step: Step) -> str | None:
    """The complaint about an op that works along a batch dim."""
    if step.op in _OVER_SEQUENCES and step.operands:
        shape = next(each for each in map(step.argument, _OVER_SEQUENCES[step.op]) if each is not None).shape
        if not has_rank(shape) or batch_axis(shape) != len(shape) - 2:
            return None
        return (
            f"{step.op}: the sequence axis of {show(shape)}, the one before the last, is the batch {shape[-2]}, "
            "so examples would see each other; did you mean (batch, ..., time, width)?"
        )
    if step.op not in _ALONG + _LAYERS_ALONG or not step.operands:
        return None
    shape = step.operands[0].shape
    axis = batch_axis(shape)
    along = step.given.args[0].Axis if step.op in _LAYERS_ALONG else step.argument("axis")
    if axis is None or axis not in checks.axes_of(step.op, shape, -1 if along is None else along):
        return None
    others = _others(shape, axis)
    advice = f"did you mean axis {spelled_axis(shape, others[-1])}?" if others else "it has no other axis to work along"
    return f"{step.op}: axis {axis} of {show(shape)} is the batch, so examples would depend on each other; {advice}"


def spread_back(step: Step, inputs: Sequence[Lineage], definitions: Definitions) -> str | None:
    """The complaint about broadcasting, against a batch, a value that was reduced over that batch."""
    shape = step.shape
    if shape is None or not (is_elementwise(step.name) or step.op == "broadcast_to") or batch_axis(shape) is None:
        return None
    present = batch_atoms(*shape)
    reduction = next((by for each in inputs for atom, by in each.over_batch.items() if atom in present), None)
    if reduction is None or _ends_in_a_total(step.place, shape, definitions):
        return None
    source = next(each.shape for each in reduction.operands if batch_axis(each.shape) is not None)
    axis = batch_axis(source) or 0
    advice = "did you mean a value for each example?"
    if reduction.is_reduction and (others := _others(source, axis)):
        axes = [spelled_axis(source, at) for at in [at for at in reduction.axes() if at != axis] or others[-1:]]
        advice = f"did you mean {reduction.op}({axes[0] if len(axes) == 1 else show(tuple(axes))}, keepdims=True)?"
    return (
        f"{step.op}: {reduction.op} over the batch {source[axis]} is broadcast back against {show(shape)}, "
        f"so examples would depend on each other; {advice}"
    )


def _others(shape: Dims, axis: int) -> list[int]:
    return [at for at, dim in enumerate(shape) if at != axis and not is_literal(dim, 1)]


def _ends_in_a_total(value: nodes.Context, shape: Dims, definitions: Definitions) -> bool:
    """Whether a value is only scaled, added to and then summed up, as the weighted terms of a loss are."""
    if value in definitions.made_from:
        uses = [use for definition in definitions.made_from[value] for use in definitions.uses(definition)]
        later = [use for use in uses if definitions.parent.get(use) is not value and use.line >= value.line]
        is_followed = all(each.source is not None for use in later for each in definitions.seen_by[use])
        return bool(later) and is_followed and all(_ends_in_a_total(use, shape, definitions) for use in later)
    parent = definitions.parent.get(value)
    if isinstance(parent, nodes.OpExpr | nodes.OperatorAssignmentStmt):
        left = parent.left if isinstance(parent, nodes.OpExpr) else parent.lvalue
        if parent.op == "@":
            return len(shape) == 1
        is_linear = parent.op in ("+", "-", "*") or (parent.op == "/" and value is left)
        return is_linear and _ends_in_a_total(parent, shape, definitions)
    if isinstance(parent, nodes.UnaryExpr):
        return parent.op == "-" and _ends_in_a_total(parent, shape, definitions)
    if isinstance(parent, nodes.CallExpr) and getattr(parent.callee, "name", None) == "einsum":
        return isinstance(pattern := parent.args[0], nodes.StrExpr) and pattern.value.rstrip().endswith("->")
    call = definitions.parent.get(parent) if isinstance(parent, nodes.MemberExpr) else None
    if not isinstance(call, nodes.CallExpr) or call.callee is not parent:
        return False
    if method_of(call) in _TOTALS and (not call.args or _spells_the_batch(call.args[0], shape)):
        return True
    return method_of(call) in (*_TOTALS, "detach", "masked_fill", "unsqueeze") and _ends_in_a_total(
        call, shape, definitions
    )


def _spells_the_batch(axis: nodes.Expression, shape: Dims) -> bool:
    """Whether an axis that mypy has not reached yet is plainly the batch: a leading 0, or its name."""
    if isinstance(axis, nodes.TupleExpr):
        return any(_spells_the_batch(each, shape) for each in axis.items)
    if isinstance(axis, nodes.IntExpr):
        return axis.value == 0 == batch_axis(shape)
    return isinstance(axis, nodes.RefExpr) and any(atom.identity == axis.fullname for atom in batch_atoms(*shape))
