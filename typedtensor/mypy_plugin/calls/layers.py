"""Layers that are called through something else: a wrapper, a `Callable`, `super()` or `functools.partial`.

A built-in layer's signature says less than its rule, so mypy must solve nothing from it.
"""

from mypy import nodes
from mypy.maptype import map_instance_to_supertype
from mypy.plugin import MethodContext
from mypy.types import (
    AnyType,
    CallableType,
    FunctionLike,
    Instance,
    Overloaded,
    ProperType,
    Type,
    TypeOfAny,
    UninhabitedType,
    get_proper_type,
    is_named_instance,
)

from typedtensor.mypy_plugin.calls.evaluated import evaluated_type
from typedtensor.mypy_plugin.calls.sites import Call, Site
from typedtensor.mypy_plugin.internals import replace_overloads
from typedtensor.mypy_plugin.types.names import SHAPED, TENSOR, Names, is_ours
from typedtensor.mypy_plugin.types.trees import ANY, has_dims, is_layer, is_tensor, parts, rewritten
from typedtensor.shapes.registry import RULES


def simplify_signatures(names: Names) -> None:
    """A layer's overloads, one for each rank, are for other checkers. Here its rule speaks, so one will do."""
    for name in RULES:
        is_layer_call = name.startswith("nn.") and name.endswith(".__call__")
        info = names.public(name.removesuffix(".__call__")) if is_layer_call else None
        method = getattr(info.names.get("__call__"), "node", None) if isinstance(info, nodes.TypeInfo) else None
        if not (isinstance(method, nodes.OverloadedFuncDef) and isinstance(method.type, Overloaded)):
            continue
        first = method.type.items[0]
        shaped = [part for part in parts(*first.arg_types) if is_named_instance(part, SHAPED)]
        if shaped and isinstance(shaped[0], Instance) and len(first.arg_types) == 2:
            tensor = names.instance(TENSOR, ANY, shaped[0].args[1])
            replace_overloads(method, first.copy_modified(arg_types=[first.arg_types[0], tensor]))


def is_layer_like(actual: Type, is_kept: bool) -> bool:
    """Whether mypy must solve nothing from a callable. If a class is to keep it, that goes for any generic one too."""
    given = get_proper_type(actual)
    if isinstance(given, CallableType):
        return is_kept and not given.is_type_obj() and bool(given.variables) and has_dims(given)
    method = given.type.get_method("__call__") if isinstance(given, Instance) and is_layer(given) else None
    if not isinstance(given, Instance) or method is None:
        return False
    return is_ours(method.fullname) or (is_kept and bool(getattr(method.type, "variables", ())))


def wrapper_call(call: Call, method: str) -> CallableType | None:
    """A module that is declared to take and give `Any` gives what the layers in it do."""
    ends = [get_proper_type(each) for each in (*call.signature.arg_types, call.signature.ret_type)]
    is_open = all(isinstance(each, AnyType) and each.type_of_any != TypeOfAny.unannotated for each in ends)
    if not (method == "__call__" and call.receiver and is_layer(call.receiver) and is_open and len(ends) == 2):
        return None
    given = [call.type_of(each) for each in call.by_parameter[0] if not call.is_spread(each)]
    if len(given) != 1 or not is_tensor(get_proper_type(given[0])):
        return None
    result = evaluated_type(call) or (
        call.names.instance(TENSOR, ANY, ANY) if is_ours(call.receiver.type.fullname) else None
    )
    return call.signature.copy_modified(ret_type=result) if result else None


def base_call(site: Site) -> Type | None:
    """What `super().__call__(...)` gives, if it reaches a built-in layer. mypy asks for no signature there."""
    call, function, owner = site.context, site.checker.function, site.checker.owner
    if not (isinstance(call, nodes.CallExpr) and isinstance(call.callee, nodes.SuperExpr) and function and owner):
        return None
    own = get_proper_type(function.arguments[0].variable.type) if function.arguments else None
    base = next((info for info in owner.mro[1:] if "__call__" in info.names), None)
    if not (call.callee.name == "__call__" and base and isinstance(own, Instance)):
        return None
    if not site.names.method_rule(base, "__call__"):
        return None
    return site.checker.call(map_instance_to_supertype(own, base), call.args, call.arg_kinds, call.arg_names, call)[0]


def partial_call(site: Site, hook: MethodContext, result: Type) -> Type:
    """mypy solves the call with no rule, so what it finds for the dims of an op or a layer is only a default."""
    attributes = getattr(get_proper_type(hook.type), "extra_attrs", None)
    function = get_proper_type(attributes.attrs.get("__mypy_partial")) if attributes else None
    definition = getattr(function, "definition", None) if isinstance(function, FunctionLike) else None
    if definition is not None and not is_ours(definition.fullname):
        return result

    def blank(part: ProperType) -> Type | None:
        is_shaped = isinstance(part, Instance) and (is_tensor(part) or is_layer(part))
        return part.copy_modified(args=[ANY] * len(part.args)) if isinstance(part, Instance) and is_shaped else None

    is_unsolved = definition is not None or any(isinstance(part, UninhabitedType) for part in parts(result))
    return rewritten(result, blank) if is_unsolved else result
