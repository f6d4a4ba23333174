"""Layers that are called through something else: a `Callable`, a `Protocol`, a wrapper, a list or `functools.partial`.

A layer's signature says less than its rule. So a wrapper's type carries the layers in it, and a call of the wrapper is
checked as the calls of those.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from mypy import nodes
from mypy.erasetype import erase_typevars
from mypy.expandtype import expand_type
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    AnyType,
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    Overloaded,
    TupleType,
    Type,
    TypeVarId,
    UnionType,
    get_proper_type,
)

from typedtensor.mypy_plugin import expectations, instances, names, notes
from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.dim_trees import (
    ONE_OF,
    alike_groups,
    blurred,
    carried,
    carrying,
    has_dims,
    is_dim,
    is_layer,
)
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.layer_calls import call_of, called, link, says_less_than_it_knows
from typedtensor.mypy_plugin.open_shapes import at_every_rank
from typedtensor.mypy_plugin.reporting import code_of
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import is_probe, is_self, span_of, variable_of
from typedtensor.mypy_plugin.summaries import definition_of
from typedtensor.mypy_plugin.type_trees import blanked, is_tensor, members_of, rewritten, variables_in
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.rules.elementwise import matching
from typedtensor.shapes.spec import Spec

# What a wrapper's type carries.
_LAYERS, _FUNCTION, _FULLNAME, _POSITIONAL, _KEYWORD = (
    "its layers",
    "its function",
    "its fullname",
    "its arguments",
    "its keyword ",
)
# The topic of a note on a class that calls the layers it is given in turn.
_CHAIN = "chain"


def note_chain(checker: Checker, definition: nodes.ClassDef) -> None:
    """Note a class that does as `nn.Sequential` does: `for layer in self.layers: x = layer(x)`, and `return x`."""
    constructor, call = (
        definition_of(getattr(definition.info.names.get(name), "node", None)) for name in ("__init__", "__call__")
    )
    if not (constructor and call and constructor.arg_kinds[1:] == [nodes.ARG_STAR] and len(call.arguments) == 2):
        return
    body = [each for each in call.body.body if not isinstance(each, nodes.ExpressionStmt)]
    match body:
        case [nodes.ForStmt(expr=nodes.MemberExpr() as layers) as loop, nodes.ReturnStmt(expr=result)] if is_self(
            layers.expr
        ):
            steps = [each for each in loop.body.body if not is_probe(each)]
        case _:
            return
    x, given = call.arguments[1].variable, constructor.arguments[1].variable
    kept = [
        each.rvalue.args[0]
        if isinstance(each.rvalue, nodes.CallExpr)
        and getattr(each.rvalue.callee, "fullname", "") in ("builtins.list", "builtins.tuple")
        and each.rvalue.args
        else each.rvalue
        for each in constructor.body.body
        if isinstance(each, nodes.AssignmentStmt) and getattr(each.lvalues[0], "name", None) == layers.name
    ]
    match steps:
        case [nodes.AssignmentStmt(lvalues=[target], rvalue=nodes.CallExpr(args=[argument]) as step)]:
            is_chain = all(variable_of(each) is x for each in (target, argument, result)) and variable_of(
                step.callee
            ) is variable_of(loop.index)
            if is_chain and list(map(variable_of, kept)) == [given]:
                notes.write(checker, definition.info, _CHAIN, ANY)


def _is_chain(site: Site, info: nodes.TypeInfo, method: str) -> bool:
    definer = info.get_containing_type_info(method)
    return bool(definer and (definer.fullname == names.SEQUENTIAL or notes.read(site.checker, definer, _CHAIN)))


def made(site: Site, instance: Instance, call: nodes.CallExpr) -> Instance | None:
    """The type of a new chain or residual. A chain's links are checked now, as far as they can be with no input."""
    if instance.type.fullname == names.RESIDUAL and call.args:
        return carrying(instance, {_LAYERS: site.type_of(call.args[0])})
    if not _is_chain(site, instance.type, "__init__"):
        return None
    links = [
        link for argument, kind in zip(call.args, call.arg_kinds, strict=True) for link in _links(site, argument, kind)
    ]
    x: Type = site.names.instance(names.TENSOR, ANY, ANY)
    for layer, place in links:
        x = (
            called(site, layer, [x], place)
            if is_layer(get_proper_type(layer)) and is_tensor(get_proper_type(x))
            else site.names.instance(names.TENSOR, ANY, ANY)
        )
    if any(span_of(call).holds(span.start) for span in site.body.broken):
        return instance  # It has been reported.
    return carrying(
        instance, {_LAYERS: TupleType([layer for layer, _ in links], site.names.instance("builtins.tuple", ANY))}
    )


def _links(site: Site, argument: nodes.Expression, kind: nodes.ArgKind) -> Iterator[tuple[Type, nodes.Context]]:
    """The layers that an argument gives a chain. A list of unknown length is one link, which stands for any of them."""
    typ = get_proper_type(site.type_of(argument))
    assignment = site.arguments.names.only_assignment(argument)
    display = (
        assignment.value
        if assignment and assignment.part is None and not site.arguments.names.is_mutated(argument)
        else argument
    )
    if not kind.is_star():
        yield typ, argument
    elif isinstance(display, nodes.ListExpr | nodes.TupleExpr):
        for item in display.items:
            is_starred = isinstance(item, nodes.StarExpr)
            yield from _links(
                site.in_the_past(),
                getattr(item, "expr", item) if is_starred else item,
                nodes.ARG_STAR if is_starred else nodes.ARG_POS,
            )
    elif isinstance(typ, TupleType):
        yield from ((item, argument) for item in typ.items)
    else:
        layer = get_proper_type(typ.args[0]) if isinstance(typ, Instance) and typ.args else ANY
        yield (
            carrying(site.names.instance(names.MODULE), {ONE_OF: carried(layer).get(ONE_OF, layer), _MANY: ANY}),
            argument,
        )


_MANY = "many times"


def signature_of_call(call: CallSite, receiver: Instance) -> CallableType | None:
    """For `wrapper(...)`, where the plugin knows what is inside."""
    held = carried(receiver)
    if call.varying_receiver and all(
        is_layer(member) or isinstance(member, FunctionLike)
        for member in members_of(call.varying_receiver)
        if has_dims(member)
    ):
        return _one_of_a_union(call, receiver, call.varying_receiver)
    if ONE_OF in held:
        return call.settled(_one_of(call, members_of(held[ONE_OF]), is_repeated=_MANY in held))
    if _LAYERS not in held:
        return None
    inputs = [call.type_of(each) for given in call.by_parameter for each in given if not call.is_spread(each)]
    if len(inputs) != 1:
        return None
    (x,), layers = inputs, get_proper_type(held[_LAYERS])
    if receiver.type.fullname == names.RESIDUAL:
        return call.settled(_residual(call, layers, x))
    if not (isinstance(layers, TupleType) and _is_chain(call, receiver.type, "__call__")):
        return None
    for layer in layers.items:
        x = called(call, layer, [x])
    return call.settled(call.names.instance(names.TENSOR, ANY, ANY) if isinstance(get_proper_type(x), AnyType) else x)


def _residual(call: CallSite, layer: Type, x: Type) -> Type:
    def compare(pair: tuple[Spec, Spec]) -> Spec:
        with call.comparing("Residual", is_trial=True):
            return matching("Residual", *pair)

    given, result = call.reader.value(x), call.reader.value(called(call, layer, [x]))
    try:
        with suppress(Undecided), call.trials("Residual"):
            at_every_rank(compare, (given, result))
    except (ShapeError, DTypeError) as error:
        call.report(str(error), code_of(error))
    return x


def _results(call: CallSite, layers: Sequence[Type], first: Type | None = None) -> list[Type]:
    """What each layer that accepts the call's arguments gives for them, with `first` in place of the first."""
    expressions, kinds, keywords = call.as_written()
    if first and expressions:
        expressions = [nodes.TempNode(first, context=call.context), *expressions[1:]]
    found = []
    for layer in layers:
        with call.supposing() as errors:
            result = call.checker.call(layer, expressions, kinds, keywords, call.context)[0]
        if not errors.has_new_errors():
            found.append(result)
    return found


def _common(call: CallSite, results: Sequence[Type]) -> Type:
    if results and all(is_tensor(get_proper_type(result)) for result in results):
        return blurred(results)
    return blurred(results) if len(alike_groups(results)) == 1 else ANY


def _one_of(call: CallSite, layers: Sequence[Type], is_repeated: bool) -> Type:
    """A call of a layer out of a list. Which it is is not known, so it is held to nothing unless they are all alike."""
    if len(layers) == 1:
        result = call.checker.call(layers[0], *call.as_written(), call.context)[0]
        again = _results(call, layers, result) if is_repeated else []
        return _common(call, [result, *again])
    results = _results(call, layers)
    if is_repeated and results:
        results += _results(call, layers, _common(call, results))
    return _common(call, results)


def _one_of_a_union(call: CallSite, receiver: Instance, union: UnionType) -> CallableType | None:
    """mypy calls each member of a union. Those of a loop over layers get each other's results, so may not fit."""
    layers = [member for member in members_of(union) if is_layer(member) or isinstance(member, FunctionLike)]
    callee = call.context.callee if isinstance(call.context, nodes.CallExpr) else None
    if not is_layer(receiver) or len(layers) < 2:
        return None
    if not call.body.assignments.is_loop_variable(variable_of(callee)):
        own = call.checker.call(receiver, *call.as_written(), call.context)[0]
        results = _results(call, layers)
        return call.settled(
            _common(call, results) if len(results) == len(layers) and len(alike_groups(results)) == 1 else own
        )
    result = _common(call, _results(call, layers))
    return call.settled(erase_typevars(rewritten(call.signature.ret_type, blanked)) if result is ANY else result)


def solved_by_layers(call: CallSite, signature: CallableType, given: Sequence[Type]) -> CallableType:
    """A signature with its `Callable` parameters held to the layers that are passed for them, and solved by those."""
    links = {
        at: wanted
        for at, (parameter, actual) in enumerate(zip(signature.arg_types, given, strict=True))
        if (says_less_than_it_knows(actual) or (signature.is_type_obj() and _is_generic_function(actual)))
        and (wanted := call_of(parameter))
    }
    if not links:
        return signature
    unknown = {variable.id for variable in signature.variables} & variables_in(*links.values())
    known: dict[TypeVarId, Type] = {}
    for at, (parameter, actual) in enumerate(zip(signature.arg_types, given, strict=True)):
        if at not in links and not call_of(parameter):
            known = expectations.bindings(parameter, actual, unknown) | known
        elif (
            at not in links and isinstance(function := get_proper_type(actual), CallableType) and not function.variables
        ):
            wanted = call_of(parameter)
            for declared, part in (
                zip([wanted.ret_type, *wanted.arg_types], [function.ret_type, *function.arg_types], strict=False)
                if wanted
                else ()
            ):
                known = expectations.bindings(declared, part, unknown) | known
    known = _through(call, call.op, [(wanted, given[at]) for at, wanted in links.items()], known, unknown)
    parameters = [ANY if at in links else parameter for at, parameter in enumerate(signature.arg_types)]
    remaining = [variable for variable in signature.variables if variable.id not in unknown]
    solved = expand_type(signature.copy_modified(arg_types=parameters), dict.fromkeys(unknown, ANY) | known)
    return solved.copy_modified(variables=remaining)


def _is_generic_function(typ: Type) -> bool:
    typ = get_proper_type(typ)
    return isinstance(typ, CallableType) and not typ.is_type_obj() and bool(typ.variables) and has_dims(typ)


def _through(
    site: Site,
    op: str,
    links: Sequence[tuple[CallableType, Type]],
    known: dict[TypeVarId, Type],
    variables: set[TypeVarId],
) -> dict[TypeVarId, Type]:
    """Call each layer once its inputs are known, or else with what is known of them."""
    waiting = list(links)
    while waiting:
        ready = next(
            (each for each in waiting if variables_in(*each[0].arg_types) & variables <= known.keys()), waiting[0]
        )
        waiting = [each for each in waiting if each is not ready]
        known = known | link(site, op, expand_type(ready[0], known), ready[1], variables - known.keys())
    return known


def signature_of_method(call: CallSite, receiver: Instance, method: str) -> CallableType | None:
    """For a generic wrapper's method, where the wrapper was made with layers for `Callable`s in its variables."""
    held = carried(receiver)
    constructor, function = (definition_of(receiver.type.get_method(name)) for name in ("__init__", method))
    if not (held and receiver.args and constructor and function and constructor.info is function.info is receiver.type):
        return None
    if not (isinstance(constructor.type, CallableType) and isinstance(function.type, CallableType)):
        return None
    declared = zip(constructor.type.arg_names, constructor.type.arg_types, strict=True)
    links = [(wanted, held[name]) for name, typ in declared if name in held and (wanted := call_of(typ))]
    arguments = dict(zip((variable.id for variable in receiver.type.defn.type_vars), receiver.args, strict=False))
    unknown = {
        variable for variable, typ in arguments.items() if isinstance(get_proper_type(typ), AnyType) and not is_dim(typ)
    }
    known: dict[TypeVarId, Type] = {}
    for parameter, given in zip(function.type.arg_types[1:], call.by_parameter, strict=False):
        if len(given) == 1 and not call.is_spread(given[0]):
            known = expectations.bindings(parameter, call.type_of(given[0]), unknown) | known
    if not (links and known) or function.type.variables:
        return None
    fixed = {variable: typ for variable, typ in arguments.items() if variable not in unknown}
    try:
        known = _through(call, receiver.type.name, links, fixed | known, set(arguments))
    except (ShapeError, DTypeError) as error:
        call.report(str(error), code_of(error))
        return call.signature
    return call.signature.copy_modified(
        ret_type=expand_type(function.type.ret_type, dict.fromkeys(unknown, ANY) | known)
    )


def partial_made(site: Site, hook: FunctionContext, typ: Type) -> Type:
    """The type of `functools.partial(f, ...)`, with `f` and the arguments."""
    result, call = get_proper_type(typ), hook.context
    if not (isinstance(result, Instance) and isinstance(call, nodes.CallExpr) and call.args) or any(
        kind.is_star() for kind in call.arg_kinds
    ):
        return typ
    function, source = get_proper_type(site.type_of(call.args[0])), call.args[0]
    if not (has_dims(*function.items) if isinstance(function, Overloaded) else has_dims(function)):
        return typ
    values = [instances.described(site, each) or site.type_of(each) for each in call.args[1:]]
    keywords = call.arg_names[1:]
    held: dict[str, Type] = {_KEYWORD + name: value for name, value in zip(keywords, values, strict=True) if name}
    positional = [value for name, value in zip(keywords, values, strict=True) if not name]
    held |= {_FUNCTION: function, _POSITIONAL: TupleType(positional, site.names.instance("builtins.tuple", ANY))}
    if isinstance(source, nodes.RefExpr) and not isinstance(source.node, nodes.Var | None):
        held[_FULLNAME] = LiteralType(source.fullname, site.names.instance("builtins.str"))
    return carrying(result, held)


def partial_called(site: Site, hook: MethodContext) -> Type | None:
    held, call = carried(get_proper_type(hook.type)), hook.context
    positional = get_proper_type(held.get(_POSITIONAL))
    if not (isinstance(positional, TupleType) and isinstance(call, nodes.CallExpr)):
        return None
    named = {key.removeprefix(_KEYWORD): typ for key, typ in held.items() if key.startswith(_KEYWORD)}
    named = {name: typ for name, typ in named.items() if name not in call.arg_names}
    before, after = (
        [nodes.TempNode(typ, context=call) for typ in types] for types in (positional.items, named.values())
    )
    kinds = [*[nodes.ARG_POS] * len(before), *call.arg_kinds, *[nodes.ARG_NAMED] * len(after)]
    keywords = [*[None] * len(before), *call.arg_names, *named]
    fullname = getattr(held.get(_FULLNAME), "value", None)
    return site.checker.call(held[_FUNCTION], [*before, *call.args, *after], kinds, keywords, call, fullname)[0]
