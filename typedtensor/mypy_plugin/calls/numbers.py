"""Where the standard stubs of Python's numbers would lose a tensor's type."""

from contextlib import suppress

from mypy.nodes import CallExpr, RefExpr
from mypy.plugin import AttributeContext, FunctionContext, MethodContext
from mypy.subtypes import is_subtype
from mypy.types import AnyType, CallableType, ProperType, TupleType, Type, get_proper_type, is_named_instance

from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.types.names import INFERRED, Names, uses_us
from typedtensor.mypy_plugin.types.reading import is_a
from typedtensor.mypy_plugin.types.trees import (
    is_carrier,
    is_inferred_size,
    is_tensor,
)
from typedtensor.shapes.checks import is_kind
from typedtensor.shapes.dtypes import ElementType, Floating, Integer, bool_
from typedtensor.shapes.errors import ShapeError, Undecided
from typedtensor.shapes.rules.host import only_element
from typedtensor.shapes.spec import Spec

CLASSES = ("builtins.bool", "builtins.int", "builtins.float")
_POWERS = ("builtins.float.__pow__", "builtins.float.__rpow__")
_REAL_FUNCTIONS = tuple(f"numpy.{name}" for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh"))


def item(call: Call, dtype: ElementType) -> CallableType | None:
    for kind, name in zip((bool_, Integer, Floating), CLASSES, strict=True):
        if is_kind(dtype, kind):
            return call.signature.copy_modified(ret_type=call.names.instance(name))
    return None


def conversion(call: Call, name: str) -> CallableType:
    """`float(x)` and its kin need a tensor of one element."""
    for expression in call.by_parameter[0] if call.by_parameter else ():
        if isinstance(value := call.reader.value(call.type_of(expression)), Spec):
            try:
                with suppress(Undecided):
                    only_element(name.rpartition(".")[2], value)
            except ShapeError as error:
                call.report(error)
    return call.signature


def comparison(call: Call) -> CallableType:
    """`0 == x` is the tensor's to answer. mypy asks it only if the number refuses, as the number does at run time."""
    if any(is_tensor(get_proper_type(call.type_of(other))) for others in call.by_parameter for other in others):
        return call.signature.copy_modified(arg_types=[call.names.instance("builtins.float")])
    return call.signature


def of_sizes(fullname: str, hook: FunctionContext | MethodContext) -> Type | None:
    """`min(n, d)` of two dims is an int, and `2 * d` of an inferred dim fits whatever that dim does."""
    given = [get_proper_type(typ) for types in hook.arg_types for typ in types]
    if fullname.startswith("builtins.int.__") and len(given) == 1 and is_inferred_size(given[0]):
        is_int = is_named_instance(get_proper_type(hook.default_return_type), "builtins.int")
        return given[0] if is_int else None
    if fullname in ("builtins.min", "builtins.max") and len(given) > 1 and all(map(_is_dim, given)):
        number = hook.api.named_generic_type("builtins.int", [])
        return None if is_subtype(hook.default_return_type, number) else number
    return None


def _is_dim(typ: ProperType) -> bool:
    return is_carrier(typ) or is_inferred_size(typ) or is_a(typ, "builtins.int")


def shape(hook: AttributeContext, names: Names, name: str, typ: Type) -> Type:
    """Arithmetic on an `Any` of `x.shape` would give `Any`, and a tensor times that would be `Any` too."""
    dims = get_proper_type(typ)
    if not (name == "shape" and is_tensor(get_proper_type(hook.type)) and isinstance(dims, TupleType)):
        return typ
    size = names.instance(INFERRED)
    return dims.copy_modified(items=[size if isinstance(get_proper_type(dim), AnyType) else dim for dim in dims.items])


def may_be_root(fullname: str) -> bool:
    return (
        fullname in _POWERS
        or fullname == f"{INFERRED}.__pow__"
        or (fullname.startswith("numpy.") and fullname.endswith(".__call__"))
    )


def root(hook: MethodContext) -> Type:
    """`d ** -0.5` and `np.sqrt(d)` are floats. The stubs say Any, and a tensor times Any is Any.

    Files that import nothing from us are left as they are.
    """
    declared, checker = hook.default_return_type, Checker(hook.api)
    if not isinstance(get_proper_type(declared), AnyType):
        return declared
    if not uses_us(checker.tree):
        return declared
    number = hook.api.named_generic_type("builtins.float", [])
    if is_inferred_size(hook.type) and is_named_instance(get_proper_type(hook.arg_types[0][0]), "builtins.int"):
        return hook.type
    if not isinstance(hook.context, CallExpr):
        return number
    callee, given = hook.context.callee, [typ for types in hook.arg_types for typ in types]
    if isinstance(callee, RefExpr) and callee.fullname in _REAL_FUNCTIONS and len(given) == 1:
        exact = not isinstance(get_proper_type(given[0]), AnyType)
        return hook.api.named_generic_type("numpy.float64", []) if exact and is_subtype(given[0], number) else declared
    return declared
