"""The rank and dtype of a tensor that is made from a NumPy array or scalar, where its type tells them."""

from mypy import nodes
from mypy.types import AnyType, CallableType, Instance, ProperType, TupleType, Type, get_proper_type, is_named_instance

from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.labels import ANY, label_of, labelled
from typedtensor.mypy_plugin.type_trees import is_tensor, is_variadic, parts
from typedtensor.shapes.dtypes import DTYPES
from typedtensor.shapes.polynomials import Polynomial, Size

MAKERS = ("typedtensor.core.ops.makers.tensor", "typedtensor.core.ops.makers.from_numpy")


def made_from_array(call: CallSite) -> CallableType | None:
    """Its dims are inferred ones, which take whatever they meet."""
    declared, data = get_proper_type(call.signature.ret_type), call.by_parameter[0]
    if len(data) != 1 or call.is_spread(data[0]) or not (isinstance(declared, Instance) and is_tensor(declared)):
        return None
    given = get_proper_type(call.type_of(data[0]))
    shape: Type = ANY
    scalar: ProperType
    if isinstance(given, Instance) and given.type.has_base("numpy.generic"):
        shape, scalar = call.writer.type_of(()), given
    elif is_named_instance(given, "numpy.ndarray"):
        dims, element = map(get_proper_type, given.args)
        scalar = get_proper_type(element.args[0]) if is_named_instance(element, "numpy.dtype") else ANY
        if isinstance(dims, TupleType) and not is_variadic(dims):
            shape = labelled(_dims(call, data[0], dims))
    else:
        return None
    if not _is_trusted(call, data[0]):
        return None
    dtype = declared.args[1] if call.signature.variables else _dtype(call, scalar)
    return call.signature.copy_modified(ret_type=declared.copy_modified(args=[shape, dtype]))


def _dims(call: CallSite, array: nodes.Expression, dims: TupleType) -> tuple[Size, ...]:
    stated = [call.reader.dim(dim) for dim in dims.items]
    unknown = [call.arguments.names.passing(array, ".shape", f"[{at}]") for at in range(len(stated))]
    return tuple(
        size if isinstance(size, int | Polynomial) else name for size, name in zip(stated, unknown, strict=True)
    )


def _dtype(call: CallSite, scalar: ProperType) -> Type:
    for dtype in DTYPES:
        node = call.names.node(f"numpy.{dtype.numpy_name}")
        target = get_proper_type(getattr(node, "target", None))
        if isinstance(scalar, Instance) and (scalar.type is node or scalar == target):
            return call.writer.type_of(dtype)
    return ANY


def _is_trusted(call: CallSite, array: nodes.Expression) -> bool:
    """Whether an array's dtype was stated. NumPy's stubs may get one that is computed wrong: `float32 / 2`, say."""
    if isinstance(array, nodes.RefExpr):
        assignment = call.arguments.names.only_assignment(array)
        if assignment and assignment.value and assignment.part is None and getattr(array.node, "is_inferred", False):
            return not isinstance(assignment.value, nodes.RefExpr) and _is_trusted(call, assignment.value)
        return isinstance(array.node, nodes.Var) and not array.node.is_inferred
    if not isinstance(array, nodes.CallExpr):
        return False
    method = array.callee if isinstance(array.callee, nodes.MemberExpr) else None
    given = parts(*map(call.type_of, [*array.args, *([method.expr] if method else [])]))
    computed = any(
        (isinstance(part, AnyType) and not label_of(part)) or is_named_instance(part, "numpy.ndarray") for part in given
    )
    return not computed or bool(method and method.name == "astype")
