"""What `tt.jit` gives has the type of its function, and `traces` too, which no signature can say."""

from mypy.plugin import FunctionContext
from mypy.types import CallableType, Instance, Type, get_proper_type

from typedtensor.mypy_plugin.types.names import Names

JIT = "typedtensor.compiler.jit.jit"


def with_traces(names: Names, hook: FunctionContext, result: Type) -> Type:
    compiled, count = get_proper_type(result), names.instance("builtins.int")
    if isinstance(compiled, Instance):
        return (
            compiled if compiled.type.has_readable_member("traces") else compiled.copy_with_extra_attr("traces", count)
        )
    if not isinstance(compiled, CallableType):
        return result
    if hook.callee_arg_names == ["dynamic"]:  # It is the decorator, and under this name its call comes here too.
        return compiled.with_name(JIT)
    return compiled.copy_modified(fallback=compiled.fallback.copy_with_extra_attr("traces", count))
