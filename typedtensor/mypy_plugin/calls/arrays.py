"""The dtype of a tensor that is made from a NumPy array or scalar, where its type tells it."""

from mypy import nodes
from mypy.types import AnyType, CallableType, Instance, ProperType, Type, get_proper_type, is_named_instance

from typedtensor.mypy_plugin.calls.assignments import assignments_in, current_block
from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.types.trees import (
    ANY,
    is_tensor,
    parts,
)
from typedtensor.shapes.dtypes import DTYPES

MAKERS = ("typedtensor.core.ops.makers.tensor", "typedtensor.core.ops.makers.from_numpy")


def made_from_array(call: Call) -> CallableType | None:
    declared, data = get_proper_type(call.signature.ret_type), call.by_parameter[0]
    if len(data) != 1 or call.is_spread(data[0]) or not (isinstance(declared, Instance) and is_tensor(declared)):
        return None
    given = get_proper_type(call.type_of(data[0]))
    shape: Type = ANY
    scalar: ProperType
    if isinstance(given, Instance) and given.type.has_base("numpy.generic"):
        shape, scalar = call.writer.type_of(()), given
    elif is_named_instance(given, "numpy.ndarray"):
        element = get_proper_type(given.args[1])
        scalar = get_proper_type(element.args[0]) if is_named_instance(element, "numpy.dtype") else ANY
    else:
        return None
    if not _is_trusted(call, data[0]):
        return None
    dtype = declared.args[1] if call.signature.variables else _dtype(call, scalar)
    return call.signature.copy_modified(ret_type=declared.copy_modified(args=[shape, dtype]))


def _dtype(call: Call, scalar: ProperType) -> Type:
    for dtype in DTYPES:
        node = call.names.node(f"numpy.{dtype.numpy_name}")
        target = get_proper_type(getattr(node, "target", None))
        if isinstance(scalar, Instance) and (scalar.type is node or scalar == target):
            return call.writer.type_of(dtype)
    return ANY


def _is_trusted(call: Call, array: nodes.Expression) -> bool:
    """Whether an array's dtype was stated. NumPy's stubs may get one that is computed wrong: `float32 / 2`, say."""
    if isinstance(array, nodes.RefExpr):
        assignments = assignments_in(current_block(call.checker))
        if (
            isinstance(array.node, nodes.Var)
            and array.node.is_inferred
            and (source := assignments.only_value(array.node))
        ):
            return not isinstance(source, nodes.RefExpr) and _is_trusted(call, source)
        return isinstance(array.node, nodes.Var) and not array.node.is_inferred
    if not isinstance(array, nodes.CallExpr):
        return False
    method = array.callee if isinstance(array.callee, nodes.MemberExpr) else None
    given = parts(*map(call.type_of, [*array.args, *([method.expr] if method else [])]))
    computed = any(isinstance(part, AnyType) or is_named_instance(part, "numpy.ndarray") for part in given)
    return not computed or bool(method and method.name == "astype")
