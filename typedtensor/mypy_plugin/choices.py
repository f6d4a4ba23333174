"""The type of a value that may have come by one of several ways: branches, turns of a loop, or returns."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mypy import nodes
from mypy.subtypes import is_subtype
from mypy.types import AnyType, Instance, ProperType, TupleType, Type, UnionType, get_proper_type

from typedtensor.mypy_plugin import conditions
from typedtensor.mypy_plugin.bodies import EVERYWHERE
from typedtensor.mypy_plugin.dim_trees import alike_groups, blurred, has_dims, has_labels, loosely
from typedtensor.mypy_plugin.inferred import Kind, has_kind, inferred
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.labels import ANY, VARIES, labelled
from typedtensor.mypy_plugin.names import MODULE
from typedtensor.mypy_plugin.type_trees import members_of, parts
from typedtensor.shapes.facts import Facts
from typedtensor.shapes.polynomials import Polynomial, Size

if TYPE_CHECKING:
    from typedtensor.mypy_plugin.site import Site

# Gives the dim that stands for sizes which differ, given the steps to it and the sizes.
Namer = Callable[[tuple[str, ...], Sequence[Size]], Size]


class Way(NamedTuple):
    """A value's type at the end of one way, and what is known there."""

    type: Type
    facts: Facts


def new_dims(site: "Site", variable: str, line: int, taken: dict[object, Size]) -> Namer:
    """Names each dim after the variable. Dims that differ in the same ways get one name, as keys and values do."""

    def name(steps: tuple[str, ...], sizes: Sequence[Size]) -> Size:
        kind = Kind.OPEN if any(has_kind(size, Kind.OPEN) for size in sizes) else Kind.NAMED
        fresh = inferred(kind, site.body.scope, variable, *steps, line=line)
        return taken.setdefault((variable, steps), taken.setdefault(tuple(map(repr, sizes)), fresh))

    return name


def joined(site: "Site", ways: Sequence[Way], merged: Type | None, namer: Namer | None) -> Type:
    """One type for all the ways, in place of mypy's `merged` one. With no `namer`, dims that differ get no name."""
    found = [Way(member, way.facts) for way in ways for member in members_of(way.type) if has_dims(member)]
    if merged is not None and not isinstance(get_proper_type(merged), AnyType):
        found = [way for way in found if is_subtype(way.type, merged)]  # A test may have ruled the others out.
    results = []
    for group in alike_groups([way.type for way in found]):
        facts = [found[at].facts for at in group]

        def choose(steps: tuple[str, ...], dims: Sequence[Type], facts: list[Facts] = facts) -> Type:
            sizes = list(map(site.reader.dim, dims))
            if not all(isinstance(size, int | Polynomial) for size in sizes):
                return loosely(steps, dims)
            for candidate, typ in zip(sizes, dims, strict=True):
                if all(known.show_equal(size, candidate) for size, known in zip(sizes, facts, strict=True)):
                    return typ
            return labelled(namer(steps, sizes)) if namer else VARIES

        results.append(blurred([found[at].type for at in group], choose))
    others = members_of(merged) if merged else [member for way in ways for member in members_of(way.type)]
    others = [member for member in dict.fromkeys(others) if not has_dims(member)]
    return UnionType.make_union([*results, *others]) if results else merged or ways[0].type


def asks_for_a_layer(site: "Site", condition: nodes.Expression) -> bool:
    """`if self.shortcut is not None`. Such a layer is made just where the sizes need it, so they are trusted."""
    tested = (
        site.checker.unnarrowed(part) for part in get_subexpressions(condition) if isinstance(part, nodes.RefExpr)
    )
    return any(
        len(members := members_of(typ)) > 1
        and any(isinstance(part, Instance) and part.type.has_base(MODULE) for part in parts(*members))
        for typ in tested
        if typ
    )


def _display(site: "Site", display: nodes.TupleExpr | nodes.ListExpr, typ: ProperType) -> Type:
    if any(isinstance(item, nodes.StarExpr) for item in display.items):
        return typ
    items = [repaired(site, item, site.checker.recorded(item) or ANY) for item in display.items]
    if isinstance(typ, TupleType):
        return typ.copy_modified(items=items) if len(items) == typ.length() else typ
    return (
        typ.copy_modified(args=[blurred(items)]) if isinstance(typ, Instance) and len(alike_groups(items)) == 1 else typ
    )


def repaired(site: "Site", expression: nodes.Expression, typ: Type, variable: str | None = None) -> Type:
    """An expression's type, where mypy may have merged two that differ only in their labels."""
    proper = get_proper_type(typ)
    if isinstance(expression, nodes.TupleExpr | nodes.ListExpr) and has_labels(typ):
        return _display(site, expression, proper)
    if isinstance(expression, nodes.DictExpr) and isinstance(proper, Instance) and has_labels(typ):
        values = [site.checker.recorded(value) or ANY for key, value in expression.items if key]
        is_alike = len(values) == len(expression.items) and len(alike_groups(values)) == 1
        return proper.copy_modified(args=[*proper.args[:-1], blurred(values)]) if is_alike else typ
    if isinstance(expression, nodes.ConditionalExpr):
        branches, condition = (expression.if_expr, expression.else_expr), expression.cond
    elif isinstance(expression, nodes.OpExpr) and expression.op in ("and", "or"):
        branches, condition = (expression.left, expression.right), expression.left
    else:
        return typ
    if not has_dims(typ):
        return typ
    past = site.in_the_past()
    ways = []
    for branch, truth in zip(branches, (True, False), strict=True):
        shown = conditions.finding(past, condition, truth, EVERYWHERE)
        facts = site.body.knowledge([*site.findings, shown]).asserted
        ways.append(Way(repaired(site, branch, site.checker.recorded(branch) or ANY), facts))
    if asks_for_a_layer(site, condition):
        return joined(site, ways, typ, None)
    taken = site.body.scratch.setdefault(("choices", site.body.turn), {})
    namer = new_dims(
        site, variable or f"<column {expression.column}>", expression.line, {} if variable is None else taken
    )
    result = joined(site, ways, typ, namer)
    # A union of declared shapes says more than a new dim: each of its members is checked where it is used.
    return typ if has_labels(result) and not has_labels(*(way.type for way in ways)) else result
