"""Checking a call of an op by running its rule."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from mypy import nodes
from mypy.erasetype import erase_typevars
from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.subtypes import is_subtype
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    Overloaded,
    ProperType,
    Type,
    TypeVarId,
    TypeVarType,
    UninhabitedType,
    UnionType,
    get_proper_type,
    get_proper_types,
    is_named_instance,
)

from typedtensor.mypy_plugin import intent, named_reshapes, numbers, precision, reshapes
from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.faults import is_left_to_run_time
from typedtensor.mypy_plugin.from_types import Stuck
from typedtensor.mypy_plugin.inferred import Kind, extended, inferred, origin_of
from typedtensor.mypy_plugin.labels import ANY
from typedtensor.mypy_plugin.open_shapes import at_every_rank, open_shapes_in
from typedtensor.mypy_plugin.reporting import DTYPE, RESHAPE_ORDER, code_of
from typedtensor.mypy_plugin.size_names import spelling
from typedtensor.mypy_plugin.type_trees import blanked, is_carrier, is_tensor, is_vague, parts, rewritten, without_none
from typedtensor.shapes.dims import UNKNOWN, Fresh, Repeated
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.polynomials import refereed
from typedtensor.shapes.registry import RULES, Rule, op_name, type_arguments_of
from typedtensor.shapes.spec import Spec


def check_method(call: CallSite, name: str, owner: nodes.TypeInfo, reflected: bool) -> CallableType | None:
    """As `check`. A method's overloads are for other checkers: here the first stands for all, and fits any rank."""
    method = owner.get_method(name.rpartition(".")[2])
    overloads = method.type if isinstance(method, nodes.OverloadedFuncDef) else None
    if isinstance(overloads, Overloaded):
        if call.signature.definition is not overloads.items[0].definition:
            return call.signature.copy_modified(
                arg_types=[UninhabitedType()], arg_kinds=[nodes.ARG_NAMED], arg_names=["_"]
            )
    elif not (
        name.endswith(".__call__")
        and all(map(is_tensor, get_proper_types(call.signature.arg_types)))
        and is_vague(call.signature.ret_type)
    ):
        return check(call, name, owner, reflected)
    if signature := check(call, name, owner, reflected):
        return signature
    for declared, expressions in zip(call.signature.arg_types, call.by_parameter, strict=True):
        for given in (call.type_of(each) for each in expressions if not call.is_spread(each)):
            if not is_subtype(given, _blank(call, declared)):
                call.report(f"{op_name(name)}: needs a Tensor, got {call.checker.spelled(given)}", DTYPE)
    return call.settled(call.signature.ret_type)


def check(
    call: CallSite, name: str, owner: nodes.TypeInfo | None = None, reflected: bool = False
) -> CallableType | None:
    """The signature that the rule gives this call, or `None` where it leaves the declared one to hold."""
    # mypy comes to a call once for each type that is expected of it. One that has passed need not be run again.
    body, reports = call.body, call.body.reports
    key = call.context, name, call.signature, call.receiver, call.checker.version
    if key in body.passed:
        known: CallableType = body.passed[key]
        return known
    signature = _checked(call, name, owner, reflected)
    is_steady = not (call.varying_receiver or isinstance(call.checker.function, nodes.LambdaExpr))
    if signature and is_steady and body.reports == reports and not _has_division(signature.ret_type):
        body.passed[key] = signature
    return signature


def _has_division(typ: Type) -> bool:
    """A quotient is spelt to suit what is expected."""
    return any(isinstance(part, Instance) and is_carrier(part) and "Div" in part.type.name for part in parts(typ))


def _checked(call: CallSite, name: str, owner: nodes.TypeInfo | None, reflected: bool) -> CallableType | None:
    call.arguments.takes_floors_as_exact = name in _EXACT
    try:
        given = _bind(call, RULES[name], owner)
        intent.require_axes(call, name, given)
        result = _with_fresh_dims(call, name, _run(call, name, given, reflected), {})
        for _ in _branches(call):
            _run(call, name, _bind(call, RULES[name], owner), reflected)
    except (ShapeError, DTypeError) as error:
        call.report(str(error), code_of(error))
        return call.settled(_failed(call))
    except Exception as error:
        if not is_left_to_run_time(error):
            raise
        return None
    intent.judge(call, name, given, result)
    if name == "Tensor.item":
        return numbers.item(call, given.args[0].dtype)
    if name == "arange":
        precision.check_positions(call, result)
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


def _run(call: CallSite, name: str, given: inspect.BoundArguments, reflected: bool) -> Any:
    """Run the rule. Shapes of unknown rank are tried at each rank, if it needs to look into them."""

    def run(arguments: tuple[list[Any], list[Any]]) -> Any:
        positional, keywords = arguments[0], dict(zip(given.kwargs, arguments[1], strict=True))
        with call.comparing(op_name(name), may_stretch=name in _STRETCHING, is_trial=arguments is not whole):
            if name in _EXACT:
                return _reshape(call, name, positional, keywords, is_trial=arguments is not whole)
            return RULES[name](*(positional[::-1] if reflected else positional), **keywords)

    whole = list(given.args), list(given.kwargs.values())
    shapes = open_shapes_in(whole)
    if not shapes or name == "Tensor.as_shape":
        return run(whole)
    if not any(shape.first or shape.last for shape in shapes):
        with suppress(Undecided):
            result = run(whole)
            if not (isinstance(result, Spec) and result.shape is UNKNOWN):
                return result
        if len(shapes) > 1 and not any(shape.is_generic or shape.holder is not None for shape in shapes):
            return run(whole)
    with call.trials(op_name(name), may_stretch=name in _STRETCHING):
        result = at_every_rank(run, whole)
    # For a shape that is one type variable, a signature that does not give up says more.
    declared = [
        part.args[0] for part in parts(call.signature.ret_type) if isinstance(part, Instance) and is_tensor(part)
    ]
    if any(isinstance(shape.source, TypeVarType | Stuck) for shape in shapes) and not any(
        isinstance(part, AnyType) for part in parts(*declared)
    ):
        raise Undecided
    return result


def _with_fresh_dims(call: CallSite, name: str, value: Any, named: dict[int, Any]) -> Any:
    """A rule's result, with a new inferred dim for each size that only the values decide."""
    if isinstance(value, Spec):
        return Spec(_with_fresh_dims(call, name, value.shape, named), value.dtype)
    if type(value) is tuple:
        return tuple(_with_fresh_dims(call, name, member, named) for member in value)
    if not isinstance(value, Fresh):
        return value
    context = call.context
    if name in _COUNTING and isinstance(context, nodes.CallExpr):
        mask = context.args[0] if context.args else getattr(context.callee, "expr", None)
        if isinstance(mask, nodes.RefExpr) and origin_of(holder := call.arguments.holder(mask)):
            return extended(holder, ".nonzero().shape[0]")
    variable = next(
        (
            key.name
            for key, found in call.body.assignments.to.items()
            if isinstance(key, nodes.Var) and any(each.value is context for each in found)
        ),
        None,
    )
    spelt = variable or (spelling(context) if isinstance(context, nodes.Expression) else op_name(name))
    return named.setdefault(
        id(value), inferred(Kind.NAMED, call.body.scope, spelt, ".shape", f"[{len(named)}]", line=context.line)
    )


def _branches(call: CallSite) -> Iterator[None]:
    """Read a union as each of its members in turn. Two unions may vary together, so they are left merged."""
    choices = call.reader.choices
    if len(choices) == 1 and not call.varying_receiver:
        (union,) = choices
        for member in without_none(union):
            choices[union] = member
            yield


@cache
def _signature(rule: Rule) -> inspect.Signature:
    return inspect.signature(rule)


def _bind(call: CallSite, rule: Rule, owner: nodes.TypeInfo | None) -> inspect.BoundArguments:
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
                by_name[str(keywords[written.index(expression)])] = _values(call, expression, kind, is_size=True)[0]
            continue
        values = [
            value
            for expression in expressions
            for value in _values(call, expression, kind, _is_size(declared.arg_types[position], expression))
        ]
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


def _is_size(parameter: Type, argument: nodes.Expression) -> bool:
    """Whether an `Any` in this argument can only be an int."""
    wanted = "builtins.tuple" if isinstance(argument, nodes.TupleExpr) else "builtins.int"
    return is_named_instance(get_proper_type(parameter), wanted)


def _values(call: CallSite, expression: nodes.Expression, kind: nodes.ArgKind, is_size: bool) -> list[Any]:
    value = call.arguments.value(expression, is_size)
    if not call.is_spread(expression):
        return [value]
    if kind != nodes.ARG_STAR or type(value) not in (tuple, list):
        raise Undecided
    return list(value)


def _receiver(call: CallSite, rule: Rule, receiver: Instance, owner: nodes.TypeInfo) -> Any:
    instance, reader = map_instance_to_supertype(receiver, owner), call.reader
    if is_tensor(instance):
        return reader.spec(instance)
    values = dict(zip(owner.type_vars, map(reader.type_argument, instance.args), strict=True))
    record = type_arguments_of(rule)
    return record(**values) if record else tuple(values.values())


_STRETCHING = {name for name, rule in RULES.items() if getattr(rule, "func", rule).__module__.endswith("elementwise")}
# These have a row for each true element of a mask, so one mask gives one dim.
_COUNTING = ("Tensor.nonzero", "Tensor.compress")
_EXACT = ("Tensor.reshape", "Tensor.flatten", "Tensor.split")


def _reshape(call: CallSite, name: str, positional: list[Any], keywords: dict[str, Any], is_trial: bool) -> Any:
    """Run a rule that takes `//` as exact. A floor that the tensor came with stays one, if the sizes then agree."""
    if name == "Tensor.reshape" and (
        regrouped := named_reshapes.regrouped(call, positional[0], positional[1], is_trial)
    ):
        return regrouped
    try:
        with refereed(None):
            exact = reshapes.taken_as_exact(positional, reshapes.true_floors(positional[0].shape))
        with call.comparing(op_name(name), is_trial=is_trial):
            result = RULES[name](*exact, **keywords)
    except ShapeError:
        exact = reshapes.taken_as_exact(positional)
        result = RULES[name](*exact, **keywords)
    if name == "Tensor.reshape" and not is_trial:
        with refereed(None):
            complaint = reshapes.order_complaint(exact[0].shape, result.shape, call.knowledge.asserted)
        if complaint:
            call.report(complaint, RESHAPE_ORDER)
    return result


def _blank(call: CallSite, declared: Type) -> Type:
    """A declared type, less all that the rule has the say on."""
    return erase_typevars(rewritten(declared, blanked), {variable.id for variable in call.signature.variables})


def _is_operand(declared: Type) -> bool:
    """Whether a parameter takes a tensor or a number. The rule has then seen what it got, NumPy's scalars included."""
    union = get_proper_type(declared)
    options = list(map(get_proper_type, union.items)) if isinstance(union, UnionType) else []
    return any(map(is_tensor, options)) and any(is_named_instance(option, "builtins.float") for option in options)


def _failed(call: CallSite) -> Type:
    """A result that leads to no further errors."""
    declared = get_proper_type(call.signature.ret_type)
    if call.signature.is_type_obj() and isinstance(declared, Instance):
        return declared.copy_modified(args=[ANY] * len(declared.args))
    return _blank(call, declared)


def _layer(call: CallSite, owner: nodes.TypeInfo, values: tuple[Any, ...]) -> Type:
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


def _returned(call: CallSite, result: Any) -> Type:
    """The rule's result as a type. One tensor takes its place in what is declared, be that sparse or an iterator."""
    declared = _blank(call, call.signature.ret_type)
    if not isinstance(result, Spec) or sum(map(is_tensor, parts(declared))) != 1:
        return call.writer.type_of(result)
    arguments = [call.writer.type_of(result.shape), call.writer.type_of(result.dtype)]

    def fill(part: ProperType) -> Type | None:
        return part.copy_modified(args=arguments) if isinstance(part, Instance) and is_tensor(part) else None

    return rewritten(declared, fill)
