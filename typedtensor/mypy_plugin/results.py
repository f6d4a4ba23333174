"""What a call gives, once mypy has solved it: with its type functions evaluated, and with what the plugin has noted."""

from mypy import nodes
from mypy.maptype import map_instance_to_supertype
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import Instance, TupleType, Type, get_proper_type

from typedtensor.mypy_plugin import annotations, containers, instances, notes, numbers, summaries, wrappers
from typedtensor.mypy_plugin.dim_trees import carried, carrying, filled, has_dims, has_labels, is_layer
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.names import is_ours
from typedtensor.mypy_plugin.site import Site


def of_function(site: Site, fullname: str, hook: FunctionContext) -> Type:
    result, call = annotations.evaluated(site, hook.default_return_type), hook.context
    made = get_proper_type(result)
    if not isinstance(call, nodes.CallExpr) or site.checker.tree.fullname not in site.project.modules:
        return result
    if base := _layer_above(site, call):
        return site.checker.call(base, call.args, call.arg_kinds, call.arg_names, call)[0]
    if isinstance(made, Instance) and made.type.fullname == fullname:
        if wrapper := wrappers.made(site, made, call):
            return wrapper
        if site.project.has_notes_on(site.checker, made.type):
            return _made(site, made, call)
    if isinstance(made, TupleType) and made.partial_fallback.type.fullname == fullname and has_dims(made):
        given = [summaries.as_labels(site, types[0]) if len(types) == 1 else ANY for types in hook.arg_types]
        return filled(made, made.copy_modified(items=given))
    if isinstance(made, Instance) and fullname == "dataclasses.replace":
        return carrying(made, {}, only=True) if carried(made) else result
    function = None if is_ours(fullname) else summaries.definition_of(site.names.node(fullname))
    if function and site.project.has_notes_on(site.checker, function):
        return summaries.applied(site, function, call, None, result)
    return _foreign(hook, fullname, result)


def _layer_above(site: Site, call: nodes.CallExpr) -> Instance | None:
    """The built-in layer that `super().__call__(...)` reaches. mypy asks for no signature there."""
    function, owner = site.body.function, site.body.owner
    if not (isinstance(call.callee, nodes.SuperExpr) and call.callee.name == "__call__" and function and owner):
        return None
    own = get_proper_type(function.arguments[0].variable.type) if function.arguments else None
    base = next((info for info in owner.mro[1:] if "__call__" in info.names), None)
    has_rule = base and site.names.method_rule(base, "__call__")
    return map_instance_to_supertype(own, base) if base and has_rule and isinstance(own, Instance) else None


def _made(site: Site, made: Instance, call: nodes.CallExpr) -> Instance:
    is_record = "dataclass" in made.type.metadata
    is_sized = any(notes.read(site.checker, info, instances.SIZED) for info in made.type.mro[:-1])
    if is_layer(made) or (is_sized and not is_record):
        return instances.made_with(site, made, call)
    # The fields of a config are named as they are spelt, unless it is made from sizes that have names already.
    return instances.made_with(site, made, call, keeps_numbers=False) if is_record or made.args else made


def of_method(site: Site, fullname: str, hook: MethodContext) -> Type:
    result, call = annotations.evaluated(site, hook.default_return_type), hook.context
    receiver = get_proper_type(hook.type)
    if site.checker.tree.fullname not in site.project.modules:
        return result
    if isinstance(receiver, Instance) and isinstance(call, nodes.CallExpr):
        function = summaries.definition_of(receiver.type.get_method(fullname.rpartition(".")[2]))
        if function and not is_ours(function.fullname) and site.project.has_notes_on(site.checker, function):
            return summaries.applied(site, function, call, receiver, result)
    return _foreign(hook, fullname, result)


def _foreign(hook: FunctionContext | MethodContext, fullname: str, result: Type) -> Type:
    if size := numbers.of_sizes(fullname, hook):
        return size
    return containers.unmerged(hook, fullname, result) if not is_ours(fullname) and has_labels(result) else result
