"""Variables and attributes that hold tensors of several shapes in turn, where mypy would hold them to the first."""

from mypy import nodes
from mypy.types import Instance, ProperType, TupleType, Type, get_proper_type

from typedtensor.mypy_plugin.calls.assignments import assignments_in, current_block, is_unannotated
from typedtensor.mypy_plugin.calls.sites import Site
from typedtensor.mypy_plugin.types.trees import ANY, has_dims, is_layer, is_tensor, is_vague, present, rewritten


def assigned(site: Site, result: Type) -> Type:
    """A call's result, once the variables that it is assigned to are ready for it."""
    if not has_dims(result):
        return result
    checker = site.checker
    for target in assignments_in(current_block(checker)).targets.get(site.context, ()):
        variable = target.node
        if isinstance(target, nodes.MemberExpr):
            methods = assignments_in(tuple(checker.owner.defn.defs.body)) if checker.owner else None
            if target.is_inferred_def and methods and len(methods.values[target.name]) > 1:
                return rewritten(result, _without_dims)
        # mypy reads a rebound variable as each of its types that overlaps its last value. `Any` overlaps every shape,
        # so the shapes that it no longer has would come back.
        elif isinstance(variable, nodes.Var) and variable.type and checker.options.allow_redefinition:
            is_open = is_vague(result) and (variable.is_inferred or variable.is_argument)
            variable.type = rewritten(variable.type, _opened) if is_open else variable.type
    return result


def assignable(site: Site, holder: Type, name: str, declared: Type) -> Type:
    """What may be assigned to an attribute. The evaluator holds a new layer to the shapes of the old."""
    owner = get_proper_type(holder)
    symbol = owner.type.get(name) if isinstance(owner, Instance) else None
    if is_layer(present(declared)):
        sources = assignments_in(current_block(site.checker)).sources
        source = sources.get(site.context)
        new = get_proper_type(site.type_of(source)) if source else None
        old = get_proper_type(present(declared))
        if isinstance(new, Instance) and isinstance(old, Instance) and is_layer(new) and new.type is not old.type:
            return ANY
    return rewritten(declared, _without_dims) if symbol and is_unannotated(symbol.node) else declared


def _without_dims(part: ProperType) -> Type | None:
    if not (isinstance(part, Instance) and is_tensor(part)):
        return None
    shape = get_proper_type(part.args[0])
    blank = shape.copy_modified(items=[ANY] * shape.length()) if isinstance(shape, TupleType) else ANY
    return part.copy_modified(args=[blank, part.args[1]])


def _opened(part: ProperType) -> Type | None:
    if not isinstance(part, Instance):
        return None
    return part.copy_modified(args=[ANY, ANY]) if is_tensor(part) else part
