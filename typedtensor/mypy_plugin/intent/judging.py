"""Where the checks of intent meet the rest of the plugin."""

import inspect
from typing import Any

from mypy.types import TypeVarType

from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.intent import alignment, batches, writes
from typedtensor.mypy_plugin.intent.flow import current_flow
from typedtensor.mypy_plugin.intent.lineage import after
from typedtensor.mypy_plugin.intent.steps import receiver_of, step_of
from typedtensor.mypy_plugin.reporting import BATCH_MIXING, LOST_AXIS, LOST_WRITE, RESHAPE_ORDER
from typedtensor.mypy_plugin.type_trees import is_tensor, parts, variables_in
from typedtensor.shapes import checks
from typedtensor.shapes.axes import mapped, name_of, with_positions
from typedtensor.shapes.dims import has_rank
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.polynomials import Polynomial
from typedtensor.shapes.registry import RULES, op_name
from typedtensor.shapes.spec import Spec

_AXIS_PARAMETERS = ("axis", "axes", "i", "j")


def require_axes(call: CallSite, name: str, given: inspect.BoundArguments) -> None:
    """Refuse a size where an axis belongs. Give another package's rule positions for names, as run time does."""
    for parameter in _AXIS_PARAMETERS:
        mapped(given.arguments.get(parameter), lambda axis: _require_no_size(call, op_name(name), given, axis))
    if not getattr(RULES[name], "func", RULES[name]).__module__.startswith("typedtensor.shapes."):
        values = list(given.arguments.values())
        given.arguments.update(zip(given.arguments, with_positions(op_name(name), values, values), strict=True))


def _require_no_size(call: CallSite, op: str, given: inspect.BoundArguments, axis: Any) -> None:
    if name_of(axis) is not None:  # Run time refuses a named size too, and has its words for it.
        checks.axis_of(op, (), axis)
    if not isinstance(axis, Polynomial):
        return
    shapes = [each.shape for each in given.arguments.values() if isinstance(each, Spec) and has_rank(each.shape)]
    function = call.checker.function
    sizes = variables_in(*filter(is_tensor, parts(function.type))) if function and function.type else set()
    if any(isinstance(dim, Polynomial) and dim.terms == axis.terms for shape in shapes for dim in shape) or any(
        isinstance(atom.source, TypeVarType) and atom.source.id in sizes for atom in axis.atoms()
    ):
        raise ShapeError(f"{op}: {axis} is a size, not an axis; did you mean the position of an axis, such as 0 or -1?")


def judge(call: CallSite, name: str, given: inspect.BoundArguments, result: Any) -> None:
    """Report what is suspect about an op that has passed its rule, and remember how its result came about."""
    flow, step = current_flow(call.checker), step_of(call, name, given, result)
    inputs = [flow.lineage(*operand) for operand in step.operands]
    flow.steps[step.place] = step
    flow.lineages.pop(step.place, None)
    try:
        flow.lineages[step.place] = after(step, inputs)
        complaints = [
            (batches.along_the_batch(step) or batches.spread_back(step, inputs, flow.definitions), BATCH_MIXING),
            (alignment.lost_axis(step, inputs, flow.definitions), LOST_AXIS),
            (alignment.pattern_out_of_order(step, inputs), RESHAPE_ORDER),
        ]
        if step.op == "reshape":
            complaints.append(
                (alignment.split_out_of_order(step, inputs, flow, call.knowledge.asserted), RESHAPE_ORDER)
            )
    except Undecided:
        return
    for complaint, code in complaints:
        if complaint:
            call.report(complaint, code)


def judge_write(call: CallSite, method: str) -> None:
    """Report a write that is lost. It needs no shapes, so it is judged whether or not a rule can run."""
    if call.receiver is None or not is_tensor(call.receiver):
        return
    if method in writes.WRITES:
        target = receiver_of(call.context)
    elif method in ("copy_slice_to", "copy_slice_all"):
        target = next(iter(call.by_parameter[call.signature.arg_names.index("dest")]), None)
        if target is not None:
            call.type_of(target)  # mypy has not reached the argument yet, so its ops are not known.
    else:
        return
    if complaint := writes.lost_write(method, target, call.context, current_flow(call.checker)):
        call.report(complaint, LOST_WRITE)
