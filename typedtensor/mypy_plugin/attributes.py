"""The attributes of a user's classes: what a constructor gives them, and how they look from elsewhere."""

from collections.abc import Sequence

from mypy import nodes
from mypy.plugin import AttributeContext
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    UnionType,
    get_proper_type,
)

from typedtensor.mypy_plugin import instances, layer_calls, notes
from typedtensor.mypy_plugin.bodies import CONSTRUCTORS
from typedtensor.mypy_plugin.dim_trees import carried, filled, has_dims, has_labels, is_dim, is_layer, resized
from typedtensor.mypy_plugin.inferred import Kind, extended, origin_of
from typedtensor.mypy_plugin.internals import Checker, get_subexpressions
from typedtensor.mypy_plugin.labels import VARIES, Tail, label_of, labelled, meaning
from typedtensor.mypy_plugin.names import INFERRED
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.size_names import CHANGES, VALUE, is_changing
from typedtensor.mypy_plugin.statements import Assignment, Assignments, is_self, walk
from typedtensor.mypy_plugin.summaries import as_labels, definition_of
from typedtensor.mypy_plugin.type_trees import (
    is_recursive,
    is_tensor,
    is_variadic,
    parts,
    rewritten,
    unwrapped,
    variables_in,
)
from typedtensor.shapes.dims import UNKNOWN, VARYING
from typedtensor.shapes.polynomials import Polynomial, Size


def note_changes(checker: Checker, definition: nodes.ClassDef) -> None:
    """Note the attributes that have no one value. The note says along which axes a tensor grows, and if that is all."""
    given: dict[str, list[tuple[bool, Assignment]]] = {}
    grown: dict[str, list[int]] = {}
    for method in filter(
        None, map(definition_of, (each for each in definition.defs.body if isinstance(each, nodes.SymbolNode)))
    ):
        is_constructor = method.name in CONSTRUCTORS
        expressions = [] if is_constructor else get_subexpressions(method.body)
        assignments = Assignments(list(walk(method.body.body)), expressions)
        for name, found in assignments.to.items():
            for each in found if isinstance(name, str) else ():
                if (
                    is_self(getattr(each.target, "expr", None))
                    and getattr(each.value, "fullname", "") != "builtins.None"
                ):
                    given.setdefault(str(name), []).append((is_constructor, each))
        for name, calls in assignments.mutations.items() if not is_constructor else ():
            if isinstance(name, str) and any(
                getattr(getattr(call, "callee", None), "name", "") in ("append", "extend", "insert") for call in calls
            ):
                notes.write(checker, definition.info, CHANGES.format(name), labelled(()))
        for call in expressions:
            if isinstance(call, nodes.CallExpr) and getattr(call.callee, "name", "") == "concat" and call.args:
                for member in getattr(call.args[0], "items", ()):
                    if isinstance(member, nodes.MemberExpr) and is_self(member.expr):
                        grown.setdefault(member.name, []).append(_number(call.args[1]) if call.args[1:] else 0)
    for name, values in given.items():
        is_from_constructor = values[0][0]
        if len(values) > 1 or not is_from_constructor or name not in definition.info.names:
            others = [each for _, each in values[1:] if not isinstance(each.statement, nodes.OperatorAssignmentStmt)]
            axes = grown.get(name, [])
            keeps_others = is_from_constructor and len(others) <= len(axes)
            notes.write(checker, definition.info, CHANGES.format(name), _growth(checker, keeps_others, axes))


def _number(expression: nodes.Expression) -> int:
    if isinstance(expression, nodes.UnaryExpr) and expression.op == "-":
        return -_number(expression.expr)
    return expression.value if isinstance(expression, nodes.IntExpr) else 0


def _growth(checker: Checker, keeps_others: bool, axes: Sequence[int]) -> Type:
    items: list[Type] = [LiteralType(axis, checker.builtin("int")) for axis in axes]
    return TupleType([LiteralType(keeps_others, checker.builtin("bool")), *items], checker.builtin("tuple"))


def _as_it_may_become(typ: Type, changes: ProperType) -> Type:
    """An attribute's type with no dim that it may not keep. A dim of 0 is there to grow."""
    keeps_others, *axes = (
        [getattr(item, "value", 0) for item in changes.items] if isinstance(changes, TupleType) else [False]
    )

    def replace(part: ProperType) -> Type | None:
        shape = unwrapped(part.args[0]) if isinstance(part, Instance) and is_tensor(part) else None
        if not (isinstance(part, Instance) and isinstance(shape, TupleType) and shape.items):
            return None
        growing = {axis % len(shape.items) for axis in axes}
        dims = [
            VARIES if at in growing or getattr(dim, "value", None) == 0 else dim for at, dim in enumerate(shape.items)
        ]
        return part.copy_modified(args=[shape.copy_modified(items=dims), part.args[1]])

    typ = rewritten(typ, replace)
    return typ if keeps_others else resized(typ, lambda _: VARYING)


def assigned(site: Site, assignment: Assignment) -> None:
    """After `self.name = value`."""
    member, owner, source = assignment.target, site.body.owner, assignment.value
    if not (isinstance(member, nodes.MemberExpr) and is_self(member.expr) and owner and member.name in owner.names):
        return
    variable = owner.names[member.name].node
    if not isinstance(variable, nodes.Var) or (typ := site.checker.declared(variable)) is None:
        return
    if getattr(assignment.statement, "unanalyzed_type", None):
        variable.is_inferred = False  # mypy leaves this true for `self.name: Type = value`.
    source = source if assignment.part is None else None
    changes = notes.read(site.checker, owner, CHANGES.format(member.name))
    if source and (site.body.is_constructor or member.is_new_def):
        actual = site.type_of(source)
        if member.is_inferred_def and isinstance(source, nodes.ConditionalExpr | nodes.OpExpr) and has_dims(actual):
            typ = actual
        elif not variable.is_inferred and has_dims(typ):
            typ = filled(typ, as_labels(site, actual)) if changes is None else typ
        elif changes is None and not any(is_tensor(part) or is_layer(part) for part in parts(typ)):
            _note_value(site, owner, member.name, source, is_declared=not variable.is_inferred)
        elif changes is None and isinstance(source, nodes.NameExpr):
            _note_value(site, owner, member.name, source, is_declared=True)
    if changes and variable.is_inferred:
        typ = _as_it_may_become(typ, changes)
    if typ is not variable.type:
        site.checker.redeclare(variable, typ, member)
    if has_labels(typ):
        notes.write(site.checker, owner, instances.SIZED, VARIES)


def _note_value(site: Site, owner: nodes.TypeInfo, name: str, source: nodes.Expression, is_declared: bool) -> None:
    if not any(isinstance(part, nodes.RefExpr) for part in get_subexpressions(source)):
        return  # A number on its own is named after the attribute.
    site.arguments.takes_floors_as_exact = True
    value = site.arguments.value(source)
    if not all(type(member) in (int, Polynomial) for member in (value if type(value) is tuple else [value])):
        value = site.arguments.holder(source) if isinstance(source, nodes.RefExpr | nodes.IndexExpr) else None
        if not origin_of(value):
            return
    note = site.writer.type_of(value)
    if is_declared or variables_in(note) - {variable.id for variable in owner.defn.type_vars}:
        note = as_labels(site, note)
    notes.write(site.checker, owner, VALUE.format(name), note)
    notes.write(site.checker, owner, instances.SIZED, VARIES)


def with_named_dims(typ: Type, holder: Size) -> Type:
    """An annotation with each `Any` dim named after the value that has it. Those in a list get no names."""

    def named(part: Type, steps: tuple[str, ...] | None, is_size: bool) -> Type:
        proper = unwrapped(part)
        if is_recursive(part):
            return part
        if isinstance(proper, AnyType) and is_size and not label_of(proper):
            return VARIES if steps is None else labelled(extended(holder, *steps, kind=Kind.OPEN))
        if isinstance(proper, UnionType):
            return UnionType([named(item, steps, is_size) for item in proper.items])
        if isinstance(proper, TupleType):
            first = -proper.length() if is_variadic(proper) else 0
            places = [None if steps is None else (*steps, f"[{at}]") for at in range(first, first + proper.length())]
            return proper.copy_modified(
                items=[named(*each, is_size) for each in zip(proper.items, places, strict=True)]
            )
        if not (isinstance(proper, Instance) and proper.args):
            return part
        if is_tensor(proper):
            shape, dtype = proper.args
            if not isinstance(get_proper_type(shape), AnyType):
                shape = named(shape, None if steps is None else (*steps, ".shape"), True)
            elif steps is not None and not label_of(shape) and origin_of(holder):
                shape = labelled(Tail(extended(holder, *steps), ()))
            return proper.copy_modified(args=[shape, dtype])
        places = [
            (*steps, f".{variable.name}") if steps is not None and is_dim(variable) else None
            for variable in proper.type.defn.type_vars
        ]
        if len(places) != len(proper.args):
            return part
        return proper.copy_modified(
            args=[named(each, place, place is not None) for each, place in zip(proper.args, places, strict=True)]
        )

    return named(typ, (), False) if any(isinstance(part, AnyType) for part in parts(typ)) else typ


def seen(site: Site, name: str, hook: AttributeContext, typ: Type) -> Type:
    """The type of an attribute, in the terms of the code that reads it."""
    holder, member = get_proper_type(hook.type), hook.context
    if isinstance(holder, Instance) and is_tensor(holder):
        # Arithmetic on a bare `Any` would give `Any`, and a tensor times that would be `Any` too.
        is_shape = name == "shape" and isinstance(get_proper_type(typ), TupleType)
        return (
            rewritten(typ, lambda part: site.names.instance(INFERRED, part) if label_of(part) else None)
            if is_shape
            else typ
        )
    if isinstance(holder, TupleType):
        fields = holder.partial_fallback.type.metadata.get("namedtuple", {}).get("fields", [])
        if name in fields and len(fields) == holder.length() and has_dims(typ):
            return filled(typ, holder.items[fields.index(name)])
        holder = holder.partial_fallback
    if not (isinstance(holder, Instance) and isinstance(member, nodes.MemberExpr) and has_dims(typ)):
        return typ
    owner = holder.type.get_containing_type_info(name)
    if has_labels(typ):
        typ = instances.Translation(site, holder, member.expr, Kind.NAMED).type(typ, owner)
    if hook.is_lvalue:
        return layer_calls.replaced(site, member, typ)
    if not any(is_tensor(part) for part in parts(typ)):
        return typ
    if name in site.project.module(site.checker).patched:
        typ = resized(typ, lambda _: VARYING)
    if not any(isinstance(part, AnyType) and meaning(part) is UNKNOWN for part in parts(typ)):
        return typ
    variable = owner.names[name].node if owner else None
    if (
        not (isinstance(variable, nodes.Var) and owner and site.project.has_notes_on(site.checker, owner))
        or variable.is_inferred
    ):
        return typ
    if variable.is_property or is_changing(site, holder.type, name):
        return with_named_dims(typ, VARYING)
    if name in carried(holder):
        typ = filled(typ, as_labels(site, carried(holder)[name]))
    return with_named_dims(typ, site.arguments.holder(member))
