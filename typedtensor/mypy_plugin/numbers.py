"""Where the standard stubs of Python's numbers would lose a tensor's type."""

from typing import cast

from mypy.checker import TypeChecker
from mypy.nodes import CallExpr, RefExpr
from mypy.plugin import MethodContext
from mypy.subtypes import is_subtype
from mypy.types import AnyType, CallableType, Type, get_proper_type

from typedtensor.mypy_plugin.call import Call
from typedtensor.mypy_plugin.names import is_ours
from typedtensor.mypy_plugin.walking import is_tensor

CLASSES = ("builtins.bool", "builtins.int", "builtins.float")
_POWERS = ("builtins.float.__pow__", "builtins.float.__rpow__")


def comparison(call: Call) -> CallableType:
    """`0 == x` is the tensor's to answer. mypy asks it only if the number refuses, as the number does at run time."""
    if any(is_tensor(get_proper_type(call.type_of(other))) for others in call.by_parameter for other in others):
        return call.signature.copy_modified(arg_types=[call.names.instance("builtins.float")])
    return call.signature


def may_be_root(fullname: str) -> bool:
    return fullname in _POWERS or (fullname.startswith("numpy.") and fullname.endswith(".__call__"))


def root(hook: MethodContext) -> Type:
    """`d ** -0.5` and `np.sqrt(d)` are floats. The stubs say Any, and a tensor times Any is Any.

    Files that import nothing from us are left as they are.
    """
    declared, checker = hook.default_return_type, cast(TypeChecker, hook.api)
    if not isinstance(get_proper_type(declared), AnyType):
        return declared
    if not any(is_ours(symbol.fullname or "") for symbol in checker.tree.names.values()):
        return declared
    number = checker.named_type("builtins.float")
    if not isinstance(hook.context, CallExpr):
        return number
    callee, given = hook.context.callee, [typ for types in hook.arg_types for typ in types]
    if isinstance(callee, RefExpr) and callee.fullname == "numpy.sqrt" and len(given) == 1:
        exact = not isinstance(get_proper_type(given[0]), AnyType)
        return checker.named_type("numpy.float64") if exact and is_subtype(given[0], number) else declared
    return declared
