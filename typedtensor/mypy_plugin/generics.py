"""Calls of generic functions and classes that have no rule: keeping their dims, and evaluating their type functions."""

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

from typedtensor.mypy_plugin import names
from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.dim_trees import has_dims, has_labels, merged, paired
from typedtensor.mypy_plugin.expectations import held_to
from typedtensor.mypy_plugin.from_types import Reader
from typedtensor.mypy_plugin.inferred import is_inferred
from typedtensor.mypy_plugin.labels import ANY, VARIES, meaning
from typedtensor.mypy_plugin.layer_calls import call_of
from typedtensor.mypy_plugin.reporting import code_of
from typedtensor.mypy_plugin.to_types import Writer
from typedtensor.mypy_plugin.type_trees import (
    has_carriers,
    is_carrier,
    is_tensor,
    parts,
    rewritten,
    variables_in,
    without_none,
)
from typedtensor.mypy_plugin.wrappers import solved_by_layers
from typedtensor.shapes.dims import UNKNOWN, VARYING, AnyRank, Repeated, Unknown
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.shapes.polynomials import Polynomial, Size, exact_quotient, substituted


def refine(call: CallSite) -> CallableType:
    """The signature with its dims solved, and with the type functions in its parameters evaluated."""
    signature = call.signature
    is_generic = any(_is_size(signature, variable) for variable in signature.variables) or has_carriers(signature)
    takes_layers = any(map(call_of, signature.arg_types)) and call.checker.tree.fullname in call.project.modules
    if not (is_generic or takes_layers or has_dims(*signature.arg_types)):
        return signature
    # In a recursive call, the callee's variables would otherwise be taken for the caller's.
    signature = freshen_function_type_vars(signature)
    given = [
        call.type_of(expressions[0])
        if len(expressions) == 1 and not call.is_spread(expressions[0]) and not isinstance(expressions[0], LambdaExpr)
        else ANY
        for expressions in call.by_parameter
    ]
    if not (is_generic or has_dims(*given)):
        return call.signature
    try:
        if is_generic:
            signature = _with_sizes(call, signature, given)
        if takes_layers:
            signature = solved_by_layers(call, signature, given)
        if has_carriers(*signature.arg_types):
            signature, writer = _solved(call, signature, given), Writer(call.names, given)
            signature = signature.copy_modified(arg_types=list(map(writer.evaluated, signature.arg_types)))
        parameters = [
            held_to(call, call.op, f"argument {name or at + 1}", declared, actual)
            if not variables_in(declared) & _own(signature) or has_labels(declared)
            else declared
            for at, (name, declared, actual) in enumerate(
                zip(signature.arg_names, signature.arg_types, given, strict=True)
            )
        ]
    except (ShapeError, DTypeError) as error:
        call.report(str(error), code_of(error))
        result = rewritten(signature.ret_type, lambda part: ANY if is_carrier(part) else None)
        return call.settled(erase_typevars(result, _own(signature)))
    return signature.copy_modified(arg_types=parameters)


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


def _told_by_any(
    signature: CallableType, given: list[Type], sizes: set[TypeVarId]
) -> tuple[dict[TypeVarId, Type], set[TypeVarId]]:
    """The first inferred dim that each variable is given, and the variables that are given a declared one."""
    found: dict[TypeVarId, Type] = {}
    exact: set[TypeVarId] = set()
    for parameter, argument in zip(signature.arg_types, given, strict=True):
        for declared, part in list(paired(parameter, argument))[1:]:
            if isinstance(declared, TypeVarType) and declared.id in sizes:
                if not any(isinstance(each, AnyType) for each in parts(part)):
                    exact.add(declared.id)
                elif has_labels(part) and (declared.id not in found or meaning(found[declared.id]) is VARYING):
                    found[declared.id] = part
    return found, exact


def _varying(signature: CallableType, given: list[Type]) -> dict[TypeVarId, Type]:
    """The dims that differ among the members of a union, as a cache's length does in a loop, are `Any`."""
    sizes = {variable.id for variable in signature.variables if _is_size(signature, variable)}
    found: set[TypeVarId] = set()
    for parameter, argument in zip(signature.arg_types, given, strict=True):
        if (common := merged(argument)) is not argument:
            found |= variables_in(*(part for part, actual in paired(parameter, common) if isinstance(actual, AnyType)))
    return dict.fromkeys(found & sizes, VARIES)


def _is_exact(typ: Type, bound: Type) -> bool:
    return not any(isinstance(part, AnyType | UninhabitedType) for part in parts(typ)) and is_subtype(typ, bound)


def _with_sizes(call: CallSite, signature: CallableType, given: list[Type]) -> CallableType:
    """Solve the variables that are passed as sizes, as in `Linear(d, 4 * d)`, where mypy would see only `int`."""
    sizes = {variable.id for variable in signature.variables if _is_size(signature, variable)}
    parameters = list(signature.arg_types)
    solutions = _told_by_tensors(signature, given) | _varying(signature, given)
    inferred, exact = _told_by_any(signature, given, sizes)
    unknown: set[TypeVarId] = set()
    passed: list[tuple[TypeVarType, Size]] = []

    def take(declared: Type, value: Any) -> Type:
        declared = get_proper_type(declared)
        if isinstance(declared, TupleType) and type(value) is tuple and len(value) == len(declared.items):
            return declared.copy_modified(items=list(map(take, declared.items, value)))
        if isinstance(declared, UnionType) and len(present := without_none(declared)) == 1 and value is not None:
            return UnionType([take(present[0], value), NoneType()])
        if not (isinstance(declared, TypeVarType) and declared.id in sizes and _is_setting(value)):
            return declared
        if is_inferred(value) or value is VARYING:
            inferred.setdefault(declared.id, call.writer.type_of(value))
            passed.append((declared, value))
        elif isinstance(value, Unknown | Repeated):
            unknown.add(declared.id)
        elif not is_equivalent(
            solutions.setdefault(declared.id, call.writer.type_of(value)), call.writer.type_of(value)
        ):
            return declared
        return declared.upper_bound

    for position, expressions in enumerate(call.by_parameter):
        if len(expressions) == 1 and not call.is_spread(expressions[0]) and _mentions(parameters[position], sizes):
            parameters[position] = take(parameters[position], call.arguments.value(expressions[0], is_size=True))
    # A size that cannot be followed is Any, unless another argument tells what it is.
    told = variables_in(*(parameter for parameter, each in zip(parameters, call.by_parameter, strict=True) if each))
    inferred = {variable: typ for variable, typ in inferred.items() if variable not in exact}
    solutions = dict.fromkeys(unknown - told, ANY) | inferred | solutions
    with call.comparing(call.op):
        for variable, size in passed:
            if variable.id in solutions and size != (other := call.reader.dim(solutions[variable.id])):
                raise ShapeError(f"{call.op}: {variable.name} is given both {other} and {size}")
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


def _solved(call: CallSite, signature: CallableType, given: list[Type]) -> CallableType:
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
