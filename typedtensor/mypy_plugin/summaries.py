"""What a function's body shows that its signature does not: the dims of its result, and what it needs of its arguments.

`def __call__(self, x: Tensor[Rank2[B, D], f32])` takes any `D` by its signature, but its body may pass `x` to a
layer of `cfg.hidden` inputs. That is noted when the body is checked, and each call is held to it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mypy import nodes
from mypy.types import (
    CallableType,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    TypeVarLikeType,
    TypeVarType,
    get_proper_type,
    is_named_instance,
)

from typedtensor.mypy_plugin import notes
from typedtensor.mypy_plugin.dim_trees import carried, carrying, filled, has_dims, is_dim, paired
from typedtensor.mypy_plugin.from_types import GenericShape, identity_of
from typedtensor.mypy_plugin.inferred import Kind, softened
from typedtensor.mypy_plugin.instances import Translation, arguments_of, described
from typedtensor.mypy_plugin.internals import is_trivial_body
from typedtensor.mypy_plugin.labels import ANY, Tail, label_of, labelled, meaning
from typedtensor.mypy_plugin.reporting import SHAPE
from typedtensor.mypy_plugin.type_trees import is_carrier, is_variadic, rewritten
from typedtensor.mypy_plugin.verdicts import Verdict, verdict
from typedtensor.shapes.dims import UNKNOWN, is_literal
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.facts import Equation
from typedtensor.shapes.polynomials import Polynomial, Size, hardened

if TYPE_CHECKING:
    from typedtensor.mypy_plugin.site import Site

_TOPIC = "summary"


class Summary(NamedTuple):
    result: Type
    required: list[Equation]  # By its ops.
    asserted: list[Equation]


def is_worth_one(function: nodes.FuncDef) -> bool:
    signature = function.type
    if (
        not isinstance(signature, CallableType)
        or function.is_generator
        or function.is_coroutine
        or function.is_overload
    ):
        return False
    if is_trivial_body(function.body) or not function.body.body:
        return False
    return is_named_instance(signature.ret_type, "builtins.int") or has_dims(
        *signature.arg_types[function.has_self_or_cls_argument and bool(function.info) :], signature.ret_type
    )


def as_labels(site: "Site", typ: Type, keeps_numbers: bool = False) -> Type:
    """`typ` with every dim an inferred one, and with no type variable."""

    def replace(part: ProperType) -> Type | None:
        if label_of(part) or (keeps_numbers and isinstance(part, LiteralType)):
            return part
        if is_dim(part) or is_carrier(part) or is_variadic(part):
            value = site.reader.type_argument(part)
            if isinstance(value, GenericShape):
                return labelled(Tail(None, value.last)) if value.last else ANY
            return labelled(value) if isinstance(value, int | Polynomial | tuple) else ANY
        if isinstance(part, Instance) and (held := carried(part)):
            inner = part.copy_modified(args=[rewritten(argument, replace) for argument in part.args])
            return carrying(inner, {key: as_labels(site, each, keeps_numbers=True) for key, each in held.items()})
        return ANY if isinstance(part, TypeVarLikeType) else None

    return rewritten(typ, replace)


def write(site: "Site", function: nodes.FuncDef, summary: Summary) -> None:
    items = [as_labels(site, summary.result), *map(notes.from_equations, (summary.required, summary.asserted))]
    notes.write(site.checker, function, _TOPIC, TupleType(items, site.names.instance("builtins.tuple", ANY)))


def _read(site: "Site", function: nodes.FuncDef) -> Summary | None:
    if function is site.body.function:
        return None
    waiting = site.project.module(site.checker).unsummarised
    if function in waiting and not function.is_dynamic():
        site.checker.check_aside(function, waiting.pop(function))
    note = notes.read(site.checker, function, _TOPIC)
    return Summary(note.items[0], *map(notes.to_equations, note.items[1:])) if isinstance(note, TupleType) else None


def definition_of(node: object) -> nodes.FuncDef | None:
    node = node.func if isinstance(node, nodes.Decorator) else node
    return node if isinstance(node, nodes.FuncDef) else None


def _translation(
    site: "Site",
    function: nodes.FuncDef,
    call: nodes.CallExpr,
    receiver: Instance | None,
    holder: nodes.Expression | None,
) -> Translation:
    translation = Translation(site, receiver, holder, Kind.OPEN)
    signature = function.type
    if isinstance(signature, CallableType):
        is_bound = receiver is not None and not function.is_static
        given = arguments_of(site, function, call, skip=int(is_bound or function.is_class))
        variables: dict[str, Type] = {}
        own = {variable.id for variable in signature.variables}
        for name, declared in zip(signature.arg_names, signature.arg_types, strict=True):
            if own and name in given and (actual := described(site, given[name])):
                for part, found in paired(declared, actual):
                    if isinstance(part, TypeVarType) and part.id in own and is_dim(found):
                        variables.setdefault(identity_of(part), found)
        translation.calling(function.fullname, given, variables)
    return translation


def applied(
    site: "Site", function: nodes.FuncDef, call: nodes.CallExpr, receiver: Instance | None, declared: Type
) -> Type:
    """Hold a call to what the function's body needs, and give its result with what the body shows of it."""
    if (summary := _read(site, function)) is None:
        return declared
    is_method = isinstance(call.callee, nodes.MemberExpr) and call.callee.name == function.name
    holder = call.callee.expr if is_method and isinstance(call.callee, nodes.MemberExpr) else call.callee
    translation = _translation(site, function, call, receiver, holder)
    op = receiver.type.name if receiver and function.name == "__call__" else function.name
    try:
        _require(site, op, translation, summary.required, summary.asserted)
    except ShapeError as error:
        site.report(str(error), SHAPE)
        return declared
    return filled(declared, translation.type(summary.result))


def _require(
    site: "Site", op: str, translation: Translation, required: Sequence[Equation], asserted: Sequence[Equation]
) -> None:
    def here(equations: Sequence[Equation]) -> list[tuple[Equation, Size, Size]]:
        found = [(pair, *(softened(translation.size(size)) for size in pair)) for pair in equations]
        return [(pair, a, b) for pair, a, b in found if not (is_literal(hardened(a), 1) or is_literal(hardened(b), 1))]

    def broken(pair: Equation, left: Size, right: Size) -> ShapeError:
        return ShapeError(f"{op}: its body needs {pair[0]} to equal {pair[1]}, but here they are {left} and {right}")

    for pair, left, right in here(asserted):
        if verdict(left, right, site.knowledge) is Verdict.DIFFERENT:
            raise broken(pair, left, right)
    needs = here(required)
    with site.comparing(op):
        for pair, left, right in needs:
            if left != right:
                raise broken(pair, left, right)


def size_from(site: "Site", getter: nodes.FuncDef, translation: Translation) -> Any:
    """The size that a property gives."""
    summary = _read(site, getter)
    translation.calling(getter.fullname, {}, {})
    return softened(translation.size(meaning(summary.result))) if summary and is_dim(summary.result) else UNKNOWN


def size_from_call(site: "Site", call: nodes.CallExpr) -> Any:
    """The size that a helper gives."""
    callee, receiver, holder = call.callee, None, None
    node = callee.node if isinstance(callee, nodes.RefExpr) else None
    if node is None and isinstance(callee, nodes.MemberExpr):
        typ = get_proper_type(site.type_of(callee.expr))
        if isinstance(typ, Instance) and (symbol := typ.type.get(callee.name)):
            node, receiver, holder = symbol.node, typ, callee.expr
    function = definition_of(node)
    if function is None or (summary := _read(site, function)) is None or not is_dim(summary.result):
        return UNKNOWN
    size = _translation(site, function, call, receiver, holder).size(meaning(summary.result))
    return softened(size) if isinstance(size, int | Polynomial) else UNKNOWN
