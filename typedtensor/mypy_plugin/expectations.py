"""Holding a value to an annotation in what mypy cannot see: inferred dims, and declared ones that an assert equates."""

from mypy.types import AnyType, Instance, TupleType, Type, TypeVarId, TypeVarType

from typedtensor.mypy_plugin.dim_trees import has_labels, is_dim, paired
from typedtensor.mypy_plugin.inferred import is_inferred
from typedtensor.mypy_plugin.labels import ANY, meaning
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.type_trees import is_tensor, is_variadic, rewritten, unwrapped
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.polynomials import Size, same


def held_to(site: Site, op: str, subject: str, declared: Type, actual: Type, is_strict: bool = False) -> Type:
    """Raise `ShapeError` if `actual` does not fit. Gives the type that mypy should hold it to in turn.

    Two declared dims that differ are left for mypy to report, unless `is_strict`.
    """
    if not (is_strict or has_labels(declared, actual) or any(finding.asserted for finding in site.findings)):
        return declared
    excused: list[Type] = []
    meetings: list[tuple[Size, Size, Instance, Instance]] = []
    for outer, given in paired(declared, actual):
        if not (isinstance(outer, Instance) and isinstance(given, Instance)) or outer.type.module_name == "builtins":
            continue
        if is_tensor(outer) and is_tensor(given):
            _require_rank(site, op, subject, outer, given, is_strict)
        for want, got in paired(outer, given):
            if is_dim(want) and is_dim(got):
                left, right = site.reader.dim(want), site.reader.dim(got)
                if (
                    is_strict
                    or is_inferred(left)
                    or is_inferred(right)
                    or isinstance(want, AnyType)
                    or isinstance(got, AnyType)
                ):
                    meetings.append((left, right, outer, given))
                elif not same(left, right) and site.knowledge.asserted.show_equal(left, right):
                    excused.append(want)
    with site.comparing(op):
        for left, right, outer, given in meetings:
            if left != right:
                raise ShapeError(f"{_complaint(site, op, subject, outer, given)}: {right} is not {left}")
    return rewritten(declared, lambda part: ANY if part in excused else None) if excused else declared


def _require_rank(site: Site, op: str, subject: str, declared: Instance, actual: Instance, is_strict: bool) -> None:
    want, got = unwrapped(declared.args[0]), unwrapped(actual.args[0])
    dims = got.items if is_strict and isinstance(got, TupleType) and not is_variadic(got) else meaning(got)
    if (
        isinstance(want, TupleType)
        and not is_variadic(want)
        and isinstance(dims, tuple | list)
        and len(dims) != len(want.items)
    ):
        raise ShapeError(_complaint(site, op, subject, declared, actual))


def _complaint(site: Site, op: str, subject: str, declared: Instance, actual: Instance) -> str:
    def spelt(typ: Instance) -> str:
        if is_tensor(typ):
            return show(site.reader.shape(typ.args[0]))
        return f"{typ.type.name}[{', '.join(show(site.reader.type_argument(each)) for each in typ.args)}]"

    return f"{op}: {subject} is {spelt(actual)}, where {spelt(declared)} is needed"


def without_dims(typ: Type) -> Type:
    return rewritten(typ, lambda part: ANY if is_dim(part) and part is not unwrapped(typ) else None)


def bindings(declared: Type, actual: Type, variables: set[TypeVarId]) -> dict[TypeVarId, Type]:
    """What `actual` has in the place of each of the variables in `declared`, unless that is plain `Any`."""
    found: dict[TypeVarId, Type] = {}
    for part, given in paired(declared, actual):
        if isinstance(part, TypeVarType) and part.id in variables and (is_dim(given) or not isinstance(given, AnyType)):
            found.setdefault(part.id, given)
    return found
