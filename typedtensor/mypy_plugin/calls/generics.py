"""Calls of generic functions and classes that have no rule: keeping their dims, and evaluating their type functions."""

import sys
from typing import Any

from mypy.erasetype import erase_typevars
from mypy.expandtype import expand_type, freshen_function_type_vars
from mypy.nodes import LambdaExpr
from mypy.subtypes import is_equivalent, is_subtype
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeVarId,
    TypeVarType,
    UninhabitedType,
    UnionType,
    get_proper_type,
)

from typedtensor.mypy_plugin.calls.layers import is_layer_like
from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.types import names
from typedtensor.mypy_plugin.types.reading import Reader
from typedtensor.mypy_plugin.types.trees import (
    ANY,
    has_carriers,
    is_carrier,
    is_tensor,
    merged,
    paired,
    parts,
    present,
    rewritten,
    variables_in,
    without_none,
)
from typedtensor.mypy_plugin.types.writing import Writer
from typedtensor.shapes.dims import UNKNOWN, AnyRank, Repeated, Unknown
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.polynomials import Polynomial, Size, exact_quotient, substituted


def refine(call: Call) -> CallableType:
    """The signature with its dims solved, and with the type functions in its parameters evaluated."""
    signature = call.signature
    is_generic = any(_is_size(signature, variable) for variable in signature.variables) or has_carriers(signature)
    takes_callables = any(map(_may_be_a_layer, signature.arg_types))
    if not (is_generic or takes_callables):
        return signature
    given = [
        call.type_of(expressions[0])
        if len(expressions) == 1
        and not call.is_spread(expressions[0])
        and not isinstance(expressions[0], LambdaExpr)
        and (is_generic or _may_be_a_layer(declared))
        else ANY
        for declared, expressions in zip(signature.arg_types, call.by_parameter, strict=True)
    ]
    # In a recursive call, the callee's variables would otherwise be taken for the caller's.
    signature = freshen_function_type_vars(signature)
    if not is_generic:
        return _without_layers(signature, given) or call.signature
    try:
        signature = _with_sizes(call, signature, given)
        signature = _without_layers(signature, given) or signature
        if not has_carriers(*signature.arg_types):
            return signature
        signature, writer = _solved(call, signature, given), Writer(call.names, given)
        return signature.copy_modified(arg_types=list(map(writer.evaluated, signature.arg_types)))
    except (ShapeError, DTypeError) as error:
        call.report(error)
        result = rewritten(signature.ret_type, lambda part: ANY if is_carrier(part) else None)
        return call.settled(erase_typevars(result, _own(signature)))


def _may_be_a_layer(parameter: Type) -> bool:
    wanted = get_proper_type(present(parameter))
    is_protocol = isinstance(wanted, Instance) and wanted.type.is_protocol and "__call__" in wanted.type.names
    return is_protocol or (isinstance(wanted, CallableType) and not wanted.param_spec())


def _without_layers(signature: CallableType, given: list[Type]) -> CallableType | None:
    """The signature with `Any` for each `Callable` given a layer, and each variable that only those tell."""
    pairs = zip(signature.arg_types, given, strict=True)
    package = signature.type_object().fullname.partition(".")[0] if signature.is_type_obj() else "builtins"
    is_kept = package not in sys.stdlib_module_names
    is_layer = [_may_be_a_layer(p) and is_layer_like(actual, is_kept) for p, actual in pairs]
    if not any(is_layer):
        return None
    parameters = [ANY if passed else p for p, passed in zip(signature.arg_types, is_layer, strict=True)]
    untold = (_own(signature) & variables_in(*signature.arg_types)) - variables_in(*parameters)
    return _applied(signature.copy_modified(arg_types=parameters), dict.fromkeys(untold, ANY))


def _own(signature: CallableType) -> set[TypeVarId]:
    return {variable.id for variable in signature.variables}


def _applied(signature: CallableType, solutions: dict[TypeVarId, Type]) -> CallableType:
    remaining = [variable for variable in signature.variables if variable.id not in solutions]
    return expand_type(signature, solutions).copy_modified(variables=remaining)


def _told_by_tensors(signature: CallableType, given: list[Type]) -> dict[TypeVarId, Type]:
    """Solve each variable from the first tensor that tells it. A clash is then an error that shows both shapes."""
    own = {variable.id: variable.upper_bound for variable in signature.variables if not getattr(variable, "values", ())}
    solutions: dict[TypeVarId, Type] = {}
    for parameter, argument in zip(signature.arg_types, given, strict=True):
        for tensor, actual in paired(parameter, argument):
            for declared, part in paired(tensor, actual) if is_tensor(tensor) and is_tensor(actual) else ():
                if isinstance(declared, TypeVarType) and declared.id in own and _is_exact(part, own[declared.id]):
                    solutions.setdefault(declared.id, part)
    return solutions


def _varying(signature: CallableType, given: list[Type]) -> dict[TypeVarId, Type]:
    """The dims that differ among the members of a union, as a cache's length does in a loop, are `Any`."""
    sizes = {variable.id for variable in signature.variables if _is_size(signature, variable)}
    found: set[TypeVarId] = set()
    for parameter, argument in zip(signature.arg_types, given, strict=True):
        if (common := merged(argument)) is not argument:
            found |= variables_in(*(part for part, actual in paired(parameter, common) if isinstance(actual, AnyType)))
    return dict.fromkeys(found & sizes, ANY)


def _is_exact(typ: Type, bound: Type) -> bool:
    return not any(isinstance(part, AnyType | UninhabitedType) for part in parts(typ)) and is_subtype(typ, bound)


def _with_sizes(call: Call, signature: CallableType, given: list[Type]) -> CallableType:
    """Solve the variables that are passed as sizes, as in `Linear(d, 4 * d)`, where mypy would see only `int`."""
    sizes = {variable.id for variable in signature.variables if _is_size(signature, variable)}
    parameters = list(signature.arg_types)
    solutions = _told_by_tensors(signature, given) | _varying(signature, given)
    unknown: set[TypeVarId] = set()

    def take(declared: Type, value: Any) -> Type:
        declared = get_proper_type(declared)
        if isinstance(declared, TupleType) and type(value) is tuple and len(value) == len(declared.items):
            return declared.copy_modified(items=list(map(take, declared.items, value)))
        if isinstance(declared, UnionType) and len(others := without_none(declared)) == 1 and value is not None:
            return UnionType([take(others[0], value), NoneType()])
        if not (isinstance(declared, TypeVarType) and declared.id in sizes and _is_setting(value)):
            return declared
        if isinstance(value, Unknown | Repeated):
            unknown.add(declared.id)
        elif not is_equivalent(
            solutions.setdefault(declared.id, call.writer.type_of(value)), call.writer.type_of(value)
        ):
            return declared
        return declared.upper_bound

    for position, expressions in enumerate(call.by_parameter):
        if len(expressions) == 1 and not call.is_spread(expressions[0]) and _mentions(parameters[position], sizes):
            parameters[position] = take(parameters[position], call.arguments.value(expressions[0]))
    # A size that cannot be followed is Any, unless another argument tells what it is.
    told = variables_in(*(parameter for parameter, each in zip(parameters, call.by_parameter, strict=True) if each))
    solutions = dict.fromkeys(unknown - told, ANY) | solutions
    return _applied(signature.copy_modified(arg_types=parameters), solutions)


def _mentions(parameter: Type, sizes: set[TypeVarId]) -> bool:
    return not any(map(is_tensor, parts(parameter))) and bool(variables_in(parameter) & sizes)


def _is_setting(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_setting, value))
    return value is None or isinstance(value, int | str | Polynomial | Unknown | AnyRank | Repeated)


def _is_size(signature: CallableType, variable: Type) -> bool:
    """Whether a variable is ours to solve: one bound by `Dim`, or by ints or tuples in a signature about tensors."""
    if not isinstance(variable, TypeVarType) or variable.values:
        return False
    bound = list(parts(variable.upper_bound))
    classes = {part.type.fullname for part in bound if isinstance(part, Instance)}
    if "builtins.int" in classes and any(isinstance(part, LiteralType) and part.value == 0 for part in bound):
        return True
    if not (classes & {"builtins.int", "builtins.tuple"} or any(isinstance(p, LiteralType | TupleType) for p in bound)):
        return False
    return any(
        is_tensor(part) or (isinstance(part, Instance) and part.type.has_base(names.MODULE))
        for part in parts(signature)
    )


def _solved(call: Call, signature: CallableType, given: list[Type]) -> CallableType:
    """Solve the variables now, so that the parameters' type functions can be evaluated before mypy compares them."""
    pending = variables_in(*(part for part in parts(*signature.arg_types) if is_carrier(part)))
    own = {variable.id for variable in signature.variables}
    if not pending & own:
        return signature
    bare = variables_in(*(rewritten(p, lambda part: ANY if is_carrier(part) else None) for p in signature.arg_types))
    hidden = (pending & own) - bare
    # With no name, the trial call reaches no hook.
    trial = signature.copy_modified(variables=[v for v in signature.variables if v.id not in hidden], name=None)
    with call.checker.silenced() as errors:
        solved = get_proper_type(call.result_of(trial, *call.as_written(), call.context)[1])
    if errors.has_new_errors() or not isinstance(solved, CallableType):
        return _applied(signature, dict.fromkeys(hidden, ANY))
    solved = solved.copy_modified(name=signature.name)
    for variable in hidden:
        solved = expand_type(solved, {variable: call.writer.type_of(_unwound(variable, solved, given))})
    return solved


def _unwound(variable: TypeVarId, signature: CallableType, given: list[Type]) -> Size:
    """The value of a variable that only a type function holds: `N` is 3 where `Mul[2, N]` is given 6."""
    reader = Reader()

    def at(dim: Size, value: int) -> Size:
        return substituted(dim, lambda atom: value if _is_variable(atom.source, variable) else None)

    for parameter, argument in zip(signature.arg_types, given, strict=False):
        for declared, actual in paired(parameter, argument):
            if is_carrier(declared) and variables_in(declared) == {variable}:
                dim = reader.dim(declared)
                zero, one, two = (at(dim, value) for value in range(3))
                if all(isinstance(size, int) for size in (zero, one, two)) and two - one == one - zero != 0:
                    size = reader.dim(actual) - zero
                    # Rounding down leaves a size that does not fit for mypy to report.
                    return size // (one - zero) if isinstance(size, int) else exact_quotient(size, one - zero)
    return UNKNOWN


def _is_variable(source: ProperType, variable: TypeVarId) -> bool:
    return isinstance(source, TypeVarType) and source.id == variable
