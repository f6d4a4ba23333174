"""Where the standard stubs of Python's numbers would lose a tensor's type."""

from typing import cast

from mypy.checker import TypeChecker
from mypy.plugin import MethodContext
from mypy.types import AnyType, CallableType, Type, get_proper_type

from typedtensor.mypy_plugin.call import Call
from typedtensor.mypy_plugin.names import is_ours
from typedtensor.mypy_plugin.walking import is_tensor

CLASSES = ("builtins.bool", "builtins.int", "builtins.float")
POWERS = ("builtins.float.__pow__", "builtins.float.__rpow__")


def comparison(call: Call) -> CallableType:
    """`0 == x` is the tensor's to answer. mypy asks it only if the number refuses, as the number does at run time."""
    if any(is_tensor(get_proper_type(call.type_of(other))) for others in call.by_parameter for other in others):
        return call.signature.copy_modified(arg_types=[call.names.instance("builtins.float")])
    return call.signature


def real_power(hook: MethodContext) -> Type:
    """In a file that imports from us, `d ** -0.5` is a float. The stubs say Any, and a tensor times Any is Any."""
    imported = (symbol.fullname or "" for symbol in cast(TypeChecker, hook.api).tree.names.values())
    if isinstance(get_proper_type(hook.default_return_type), AnyType) and any(map(is_ours, imported)):
        return hook.api.named_generic_type("builtins.float", [])
    return hook.default_return_type
