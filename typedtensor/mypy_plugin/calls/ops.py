"""Checking a call of an op by running its rule."""

import inspect
from contextlib import suppress
from functools import cache
from typing import Any

from mypy import nodes
from mypy.erasetype import erase_typevars
from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.subtypes import is_subtype
from mypy.types import (
    CallableType,
    Instance,
    Overloaded,
    ProperType,
    Type,
    TypeVarId,
    TypeVarType,
    UninhabitedType,
    UnionType,
    UnpackType,
    get_proper_type,
    get_proper_types,
    is_named_instance,
)

from typedtensor import shapes
from typedtensor.evaluator.ops.reshapes import taken_as_exact, true_floors
from typedtensor.mypy_plugin.calls import numbers
from typedtensor.mypy_plugin.calls.evaluated import evaluated_value
from typedtensor.mypy_plugin.calls.sites import Call, Site
from typedtensor.mypy_plugin.types.names import is_ours
from typedtensor.mypy_plugin.types.trees import (
    ANY,
    blanked,
    is_layer,
    is_tensor,
    is_vague,
    is_variadic,
    parts,
    rewritten,
)
from typedtensor.shapes.axes import is_name, mapped, name_of, with_positions
from typedtensor.shapes.dims import Repeated, has_rank
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.registry import RULES, TRAITS, Rule, op_name, type_arguments_of
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait

_NUMBERS = ("builtins.float", "builtins.complex")


def check_method(call: Call, name: str, owner: nodes.TypeInfo, reflected: bool) -> CallableType | None:
    """As `check`. A method's overloads are for other checkers: here the first stands for all, and fits any rank."""
    method = owner.get_method(name.rpartition(".")[2])
    if not (isinstance(method, nodes.OverloadedFuncDef) and isinstance(method.type, Overloaded)):
        is_layer_call = name.endswith(".__call__") and all(map(is_tensor, get_proper_types(call.signature.arg_types)))
        if not (is_layer_call and is_vague(call.signature.ret_type)):
            return check(call, name, owner, reflected)
    elif call.signature.definition is not method.type.items[0].definition:
        return call.signature.copy_modified(arg_types=[UninhabitedType()], arg_kinds=[nodes.ARG_NAMED], arg_names=["_"])
    if signature := check(call, name, owner, reflected):
        return signature
    for declared, expressions in zip(call.signature.arg_types, call.by_parameter, strict=True):
        for given in (call.type_of(each) for each in expressions if not call.is_spread(each)):
            if not is_subtype(given, _blank(call, declared)):
                call.report(DTypeError(f"{op_name(name)}: needs a Tensor, got {call.checker.spelled(given)}"))
    return call.settled(call.signature.ret_type)


def check(call: Call, name: str, owner: nodes.TypeInfo | None = None, reflected: bool = False) -> CallableType | None:
    """The signature that the rule gives this call, or `None` where it leaves the declared one to hold."""
    call.arguments.takes_floors_as_exact = Trait.DIVIDES_EXACTLY in TRAITS[name]
    given = None
    try:
        result = _run(name, given := _bind(call, RULES[name], owner), reflected)
    except (ShapeError, DTypeError) as error:
        if not (call.is_one_of_several or (given and _turns_on_names(name, given))):
            call.report(error)
        # The evaluator may know what types cannot hold: an assert, or the name of an axis that has been sliced.
        if (result := evaluated_value(call)) is None:
            return call.settled(_failed(call))
        if given and Trait.RESHAPES in TRAITS[name]:
            result = _as_written(given, result)
    except Exception as error:
        if not _is_left_to_run_time(error):
            raise
        result = None
    if _has_lead(call) and not _has_rank(result):
        result = evaluated_value(call) or result
    if name == "Tensor.item" and call.receiver:
        return numbers.item(call, call.reader.dtype(call.receiver.args[1]))
    if not isinstance(result, Spec | tuple | Repeated):
        return None
    returned = (
        _layer(call, owner, result)
        if owner and call.signature.is_type_obj() and isinstance(result, tuple)
        else _returned(call, result)
    )
    # mypy is left to check the arguments that are not tensors.
    parameters = [ANY if reflected or _is_operand(each) else _blank(call, each) for each in call.signature.arg_types]
    return call.signature.copy_modified(arg_types=parameters, ret_type=returned, variables=[])


def check_abs(call: Call) -> CallableType | None:
    """mypy would take the result from the method's signature, which is wrong for a complex tensor."""
    is_of_tensor = any(is_tensor(get_proper_type(call.type_of(each))) for each in call.by_parameter[0])
    return check(call, "Tensor.__abs__") if is_of_tensor else None


def check_helper(call: Call, receiver: Instance) -> CallableType | None:
    """A method of an object of ours that stands between a tensor and its op, as `x.at[key]` does."""
    if is_ours(receiver.type.fullname) and not is_layer(receiver) and call.verdicts.has_failed(call.context):
        return call.signature.copy_modified(arg_types=[rewritten(each, blanked) for each in call.signature.arg_types])
    return None


def check_property(site: Site, holder: Type, name: str) -> Type | None:
    """The type of an attribute such as `x.T`, which has a rule."""
    tensor = get_proper_type(holder)
    found = site.names.method_rule(tensor.type, name) if isinstance(tensor, Instance) and is_tensor(tensor) else None
    if not (found and isinstance(tensor, Instance)):
        return None
    symbol = tensor.type.get(name)
    if not (symbol and getattr(getattr(symbol.node, "var", None), "is_property", False)):
        return None
    try:
        return site.writer.type_of(RULES[found[0]](site.reader.spec(tensor)))
    except (ShapeError, DTypeError) as error:
        site.report(error)
        return blanked(tensor)
    except Undecided:
        return None


def _run(name: str, given: inspect.BoundArguments, reflected: bool) -> Any:
    rule, positional = RULES[name], given.args[::-1] if reflected else given.args
    if not getattr(rule, "func", rule).__module__.startswith(f"{shapes.__name__}."):  # It gets positions for names.
        positional, values = with_positions(op_name(name), positional, (positional, [*given.kwargs.values()]))
        return rule(*positional, **dict(zip(given.kwargs, values, strict=True)))
    if Trait.DIVIDES_EXACTLY not in TRAITS[name]:
        return rule(*positional, **given.kwargs)
    with suppress(ShapeError):  # A floor that the tensor came with stays one, if the sizes then agree.
        return rule(*taken_as_exact(positional, true_floors(positional[0])), **given.kwargs)
    return rule(*taken_as_exact(positional), **given.kwargs)


def _turns_on_names(name: str, given: inspect.BoundArguments) -> bool:
    """A type cannot say that a slice still answers to a name, or that one name is the product of others."""
    found: list[Any] = []
    mapped([getattr(each, "shape", each) for each in given.arguments.values()], found.append)
    return any(is_name(each) or (Trait.RESHAPES in TRAITS[name] and name_of(each) is not None) for each in found)


def _as_written(given: inspect.BoundArguments, result: Any) -> Any:
    """A reshape's result, with each name that it was given. To the evaluator, `Part(-1)` is a quotient."""
    sizes: list[Any] = []
    mapped(given.args[1:], sizes.append)
    if not (has_rank(result.shape) and len(sizes) == len(result.shape)):
        return result
    return Spec(tuple(own if name_of(own) else dim for own, dim in zip(sizes, result.shape, strict=True)), result.dtype)


def _is_left_to_run_time(error: Exception) -> bool:
    """Whether a rule raised `error` on purpose, or because it lacked a value. Anything else is a bug in the rule.

    A rule's own errors begin with the op's name and a colon, and Python's do not.
    """
    name, colon, _ = str(error).partition(": ")
    return isinstance(error, Undecided) or bool(colon and name.isidentifier())


def _has_lead(call: Call) -> bool:
    """Whether a shape is like `tuple[*Lead, D]`. Rules cannot look into those, but the evaluator tries each rank."""
    given = (call.type_of(each) for each in call.as_written()[0] if not isinstance(each, nodes.LambdaExpr))
    tensors = [part for part in parts(call.receiver or ANY, *given) if isinstance(part, Instance) and is_tensor(part)]
    return any(is_variadic(get_proper_type(tensor.args[0])) for tensor in tensors)


def _has_rank(result: Any) -> bool:
    return isinstance(result, Spec) and (
        has_rank(result.shape) or isinstance(getattr(result.shape, "source", None), UnpackType)
    )


@cache
def _signature(rule: Rule) -> inspect.Signature:
    return inspect.signature(rule)


def _bind(call: Call, rule: Rule, owner: nodes.TypeInfo | None) -> inspect.BoundArguments:
    """Match the op's parameters to the rule's, by name or else by position."""
    wanted = list(_signature(rule).parameters.values())
    if owner and call.receiver:
        wanted, leading = (
            wanted[wanted[0].kind != wanted[0].VAR_POSITIONAL :],
            [_receiver(call, rule, call.receiver, owner)],
        )
    else:
        leading = []
    by_name: dict[str, Any] = {}
    unbroken = True
    declared = call.signature
    for position, expressions in enumerate(call.by_parameter):
        kind, name = declared.arg_kinds[position], declared.arg_names[position]
        if kind == nodes.ARG_STAR2:
            written, _, keywords = call.as_written()
            for expression in expressions:
                by_name[str(keywords[written.index(expression)])] = _values(call, expression, kind)[0]
            continue
        values = [value for expression in expressions for value in _values(call, expression, kind)]
        unbroken = unbroken and (bool(values) or kind == nodes.ARG_STAR) and not kind.is_named()
        starred = next((each for each in wanted[:position] if each.kind == each.VAR_POSITIONAL), None)
        counterpart = (
            starred if starred and kind.is_positional() else wanted[position] if position < len(wanted) else None
        )
        if counterpart and counterpart.name != name and counterpart.name in declared.arg_names:
            counterpart = None
        if unbroken and counterpart and counterpart.kind != counterpart.KEYWORD_ONLY:
            leading.extend(values)
        elif values and name in _signature(rule).parameters:
            by_name[str(name)], unbroken = values[0], False
        elif values and counterpart and not kind.is_named():
            by_name[counterpart.name] = values[0]
    try:
        return _signature(rule).bind(*leading, **by_name)
    except TypeError:  # mypy reports a wrong number of arguments.
        raise Undecided from None


def _values(call: Call, expression: nodes.Expression, kind: nodes.ArgKind) -> list[Any]:
    value = call.arguments.value(expression)
    if not call.is_spread(expression):
        return [value]
    if kind != nodes.ARG_STAR or type(value) not in (tuple, list):
        raise Undecided
    return list(value)


def _receiver(call: Call, rule: Rule, receiver: Instance, owner: nodes.TypeInfo) -> Any:
    instance, reader = map_instance_to_supertype(receiver, owner), call.reader
    if is_tensor(instance):
        return reader.spec(instance)
    values = dict(zip(owner.type_vars, map(reader.type_argument, instance.args), strict=True))
    record = type_arguments_of(rule)
    return record(**values) if record else tuple(values.values())


def _blank(call: Call, declared: Type) -> Type:
    """A declared type, less all that the rule has the say on."""
    return erase_typevars(rewritten(declared, blanked), {variable.id for variable in call.signature.variables})


def _is_operand(declared: Type) -> bool:
    """Whether a parameter takes a tensor or a number. The rule has then seen what it got, NumPy's scalars included."""
    union = get_proper_type(declared)
    options = list(map(get_proper_type, union.items)) if isinstance(union, UnionType) else []
    return any(map(is_tensor, options)) and any(is_named_instance(option, _NUMBERS) for option in options)


def _failed(call: Call) -> Type:
    """A result that leads to no further errors."""
    declared = get_proper_type(call.signature.ret_type)
    if call.signature.is_type_obj() and isinstance(declared, Instance):
        return declared.copy_modified(args=[ANY] * len(declared.args))
    return _blank(call, declared)


def _layer(call: Call, owner: nodes.TypeInfo, values: tuple[Any, ...]) -> Type:
    """The layer that is made, given the type arguments of `owner`, which is its class or a base of that."""
    made = get_proper_type(call.signature.ret_type)
    if not isinstance(made, Instance):
        return made
    own = {variable.id for variable in call.signature.variables}
    solutions: dict[TypeVarId, Type] = dict.fromkeys(own, ANY)
    if hasattr(values, "_fields"):
        values = tuple(getattr(values, name) for name in owner.type_vars)
    for declared, value in zip(map_instance_to_supertype(made, owner).args, values, strict=True):
        if isinstance(declared, TypeVarType) and declared.id in own:
            solutions[declared.id] = call.writer.type_of(value)
    return expand_type(made, solutions)


def _returned(call: Call, result: Any) -> Type:
    """The rule's result as a type. One tensor takes its place in what is declared, be that sparse or an iterator."""
    declared = _blank(call, call.signature.ret_type)
    if not isinstance(result, Spec) or sum(map(is_tensor, parts(declared))) != 1:
        return call.writer.type_of(result)
    arguments = [call.writer.type_of(result.shape), call.writer.type_of(result.dtype)]

    def fill(part: ProperType) -> Type | None:
        return part.copy_modified(args=arguments) if isinstance(part, Instance) and is_tensor(part) else None

    return rewritten(declared, fill)
