"""Holding a layer to a `Callable`, a `Protocol` or the layer that it replaces, by checking a call of it."""

from collections.abc import Iterator, Sequence

from mypy import nodes
from mypy.expandtype import expand_type
from mypy.subtypes import find_member, is_subtype
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    Overloaded,
    TupleType,
    Type,
    TypeVarId,
    get_proper_type,
    is_named_instance,
)

from typedtensor.mypy_plugin import expectations, names
from typedtensor.mypy_plugin.dim_trees import carried, is_layer
from typedtensor.mypy_plugin.inferred import Kind, inferred
from typedtensor.mypy_plugin.internals import plain_method
from typedtensor.mypy_plugin.labels import ANY, labelled
from typedtensor.mypy_plugin.reporting import code_of
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.type_trees import parts, present, variables_in
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.registry import RULES


def called(site: Site, callee: Type, inputs: Sequence[Type], place: nodes.Context | None = None) -> Type:
    """What a layer or a function gives for inputs of these types. Its errors are reported at `place`."""
    place = place or site.context
    given = [nodes.TempNode(typ, context=place) for typ in inputs]
    proper = get_proper_type(callee)
    definition = getattr(proper.items[0] if isinstance(proper, Overloaded) else proper, "definition", None)
    is_function = definition is not None and not getattr(definition, "info", None)
    fullname = definition.fullname if definition and is_function else None
    return site.checker.call(callee, given, [nodes.ARG_POS] * len(given), [None] * len(given), place, fullname)[0]


def tried(site: Site, callee: Type, inputs: Sequence[Type]) -> Type | None:
    """The same with no report and no lasting effect, and `None` for an error."""
    with site.supposing() as errors:
        result = called(site, callee, inputs)
    return None if errors.has_new_errors() else result


def call_of(declared: Type) -> CallableType | None:
    """The signature of a `Callable`, or of a protocol that is only that."""
    typ = get_proper_type(present(declared))
    if isinstance(typ, Instance) and typ.type.is_protocol and typ.type.protocol_members == ["__call__"]:
        typ = get_proper_type(find_member("__call__", typ, typ, is_operator=True) or ANY)
    if not isinstance(typ, CallableType) or typ.is_type_obj() or typ.param_spec():
        return None
    return typ if all(kind.is_positional() for kind in typ.arg_kinds) else None


def says_less_than_it_knows(typ: Type) -> bool:
    """Whether calling a value tells more than its signature does."""
    typ = get_proper_type(typ)
    definer = typ.type.get_containing_type_info("__call__") if isinstance(typ, Instance) else None
    return bool(definer and (carried(typ) or (is_layer(typ) and names.is_ours(definer.fullname))))


def fits(site: Site, op: str, declared: Type, actual: Type) -> bool:
    """Hold a layer to a `Callable` or a `Protocol`. It is false, with nothing checked, for any other two types."""
    wanted = call_of(declared) if says_less_than_it_knows(actual) else None
    if wanted:
        link(site, op, wanted, actual, set())
    return wanted is not None


def link(site: Site, op: str, wanted: CallableType, layer: Type, unknown: set[TypeVarId]) -> dict[TypeVarId, Type]:
    """Call a layer as `wanted` says, and hold it to that result. Gives what this tells of the `unknown`."""
    blanks: dict[TypeVarId, Type] = dict.fromkeys(unknown, ANY)
    given = [expand_type(typ, blanks) for typ in wanted.arg_types]
    if any(isinstance(get_proper_type(typ), AnyType) for typ in given):
        return {}
    result = called(site, layer, given)
    found = expectations.bindings(wanted.ret_type, result, unknown)
    if found.keys() & variables_in(*wanted.arg_types):  # Its result has said what its input must be.
        return found | link(site, op, expand_type(wanted, found), layer, unknown - found.keys())
    require_result(site, op, expand_type(wanted.ret_type, blanks | found), result)
    return found


def require_result(site: Site, op: str, wanted: Type, result: Type) -> None:
    relaxed = expectations.held_to(site, op, "the layer's result", wanted, result, is_strict=True)
    if not is_subtype(result, expectations.without_dims(relaxed)):
        raise DTypeError(
            f"{op}: the layer gives {site.checker.spelled(result)}, where {site.checker.spelled(wanted)} is needed"
        )


def replaced(site: Site, target: nodes.Expression, declared: Type) -> Type:
    """What may be assigned in place of a layer: also one of another class that takes and gives the same shapes."""
    old = get_proper_type(present(declared))
    found = [each for assignments in site.body.assignments.to.values() for each in assignments if each.target is target]
    if not (is_layer(old) and found and found[0].value and found[0].part is None):
        return declared
    return ANY if stands_in(site, old, site.type_of(found[0].value)) else declared


def stands_in(site: Site, old: Type, new: Type) -> bool:
    """Whether `new` is a layer of another class than `old`, and has been held to what `old` does."""
    old, new = get_proper_type(old), get_proper_type(new)
    if not (isinstance(old, Instance) and isinstance(new, Instance) and is_layer(new)) or new.type.has_base(
        old.type.fullname
    ):
        return False
    trials = [(example, wanted) for example in _examples(site, old) if (wanted := tried(site, old, [example]))]
    if not trials:
        return False
    # A layer may be written for one rank, where the one that it replaces takes any.
    example, wanted = next((trial for trial in trials if tried(site, new, [trial[0]])), trials[0])
    try:
        require_result(site, new.type.name, wanted, called(site, new, [example]))
    except (ShapeError, DTypeError) as error:
        site.report(f"{error} to stand in for the {old.type.name}", code_of(error))
    return True


def _examples(site: Site, layer: Instance) -> Iterator[Type]:
    """Inputs of each rank that a built-in layer may take, with its width last or second."""
    found = site.names.method_rule(layer.type, "__call__")
    if found is None or found[1] is not layer.type:
        return
    arguments = dict(zip(layer.type.type_vars, layer.args, strict=True))
    free: list[Type] = [labelled(inferred(Kind.OPEN, "<example>", name)) for name in ("batch", "length", "breadth")]
    width, fallback = arguments.get("In", arguments.get("Width", free[1])), site.names.instance("builtins.tuple", ANY)
    dtype = arguments.get("E", ANY)
    if layer.type.name == "Embedding":
        shapes, dtype = [free[:1], free[:2]], site.names.instance(f"{names.DTYPES}.i64")
    elif "Kernel" in arguments or "BatchNorm" in layer.type.name:
        shapes = [[free[0], width, *free[1:rank]] for rank in (3, 2, 1)]
    else:
        shapes = [[*free[:rank], width] for rank in (1, 2, 3)]
    for shape in shapes:
        yield site.names.instance(names.TENSOR, TupleType(shape, fallback), dtype)


def simplify_signatures(known: names.Names) -> None:
    """A layer's overloads, one for each rank, are for other checkers. Here its rule speaks, so one will do."""
    for name in RULES:
        is_layer_call = name.startswith("nn.") and name.endswith(".__call__")
        info = known.public(name.removesuffix(".__call__")) if is_layer_call else None
        symbol = info.names.get("__call__") if isinstance(info, nodes.TypeInfo) else None
        method = symbol.node if symbol else None
        if not (symbol and isinstance(method, nodes.OverloadedFuncDef) and isinstance(method.type, Overloaded)):
            continue
        first = method.type.items[0]
        shaped = [part for part in parts(*first.arg_types) if is_named_instance(part, names.SHAPED)]
        if shaped and isinstance(shaped[0], Instance) and len(first.arg_types) == 2:
            tensor = known.instance(names.TENSOR, ANY, shaped[0].args[1])
            signature = first.copy_modified(arg_types=[first.arg_types[0], tensor])
            method.info.names["__call__"] = nodes.SymbolTableNode(nodes.MDEF, plain_method(method, signature))
