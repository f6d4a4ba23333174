"""The dtype of a tensor that is made from a NumPy array, where the array's type tells it."""

from mypy import nodes
from mypy.types import AnyType, CallableType, Instance, get_proper_type, is_named_instance

from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.names import TENSOR
from typedtensor.mypy_plugin.type_trees import ANY, parts
from typedtensor.shapes.dtypes import DTYPES

MAKERS = ("typedtensor.core.makers.tensor", "typedtensor.core.makers.from_numpy")


def made_from_array(call: CallSite) -> CallableType | None:
    """The shape is left open: NumPy's stubs say too little of it."""
    declared, data = get_proper_type(call.signature.ret_type), call.by_parameter[0]
    if len(data) != 1 or not isinstance(declared, Instance) or call.signature.variables:
        return None
    if not _is_trusted(call, data[0]):
        return None
    scalar = get_proper_type(call.type_of(data[0]))
    for wrapper in ("numpy.ndarray", "numpy.dtype"):
        if not is_named_instance(scalar, wrapper):
            return None
        scalar = get_proper_type(scalar.args[-1])
    for dtype in DTYPES:
        node = call.names.node(f"numpy.{dtype.numpy_name}")
        target = get_proper_type(getattr(node, "target", None))
        if isinstance(scalar, Instance) and (scalar.type is node or scalar == target):
            return call.signature.copy_modified(ret_type=call.names.instance(TENSOR, ANY, call.writer.type_of(dtype)))
    return None


def _is_trusted(call: CallSite, array: nodes.Expression) -> bool:
    """Whether an array's dtype was stated. NumPy's stubs may get one that is computed wrong: `float32 / 2`, say."""
    if isinstance(array, nodes.RefExpr):
        return isinstance(array.node, nodes.Var) and not array.node.is_inferred
    if not isinstance(array, nodes.CallExpr):
        return False
    method = array.callee if isinstance(array.callee, nodes.MemberExpr) else None
    given = parts(*map(call.type_of, [*array.args, *([method.expr] if method else [])]))
    computed = any(isinstance(part, AnyType) or is_named_instance(part, "numpy.ndarray") for part in given)
    return not computed or bool(method and method.name == "astype")
