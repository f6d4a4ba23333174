"""Lists and dicts of tensors or layers that differ in their dims.

mypy would take the items of a display for `object`, hold a list that grows to its first item, and keep the labels of
just one item.
"""

from collections.abc import Sequence
from itertools import combinations

from mypy import nodes
from mypy.plugin import FunctionContext, MethodContext
from mypy.subtypes import is_subtype
from mypy.types import (
    CallableType,
    Instance,
    ProperType,
    TupleType,
    Type,
    UnionType,
    get_proper_type,
    is_named_instance,
)

from typedtensor.mypy_plugin.call_site import CallSite
from typedtensor.mypy_plugin.dim_trees import (
    ONE_OF,
    alike_groups,
    blurred,
    carried,
    carrying,
    filled,
    fingerprint,
    has_dims,
    has_labels,
    is_layer,
    resized,
)
from typedtensor.mypy_plugin.inferred import Kind, forgetting
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.labels import ANY, label_of
from typedtensor.mypy_plugin.layer_calls import stands_in
from typedtensor.mypy_plugin.names import MODULE, is_ours
from typedtensor.mypy_plugin.site import Site
from typedtensor.mypy_plugin.statements import Span, is_self, span_of, variable_of, walk
from typedtensor.mypy_plugin.summaries import as_labels
from typedtensor.mypy_plugin.type_trees import members_of, parts, rewritten
from typedtensor.shapes.dims import VARYING

DISPLAYS = ("<list>", "<dict>")
COMPREHENSIONS = ("<list-comprehension>", "<generator>", "<dictionary-comprehension>")
_GROWING = ("builtins.list", "builtins.dict", "collections.deque")
_ADDING = ("append", "appendleft", "insert", "extend", "__iadd__", "__setitem__")
_COMPUTED = (nodes.CallExpr, nodes.RefExpr, nodes.OpExpr, nodes.IndexExpr, nodes.TupleExpr)


def expose(block: list[nodes.Statement]) -> None:
    """mypy asks a plugin about a display only if something is unpacked in it, so unpack nothing into each."""
    for statement in walk(block):
        if isinstance(statement, nodes.ForStmt):
            _expose(statement.expr)
        elif isinstance(statement, nodes.AssignmentStmt) and isinstance(target := statement.lvalues[0], nodes.RefExpr):
            # Where a type is declared the dict may be a TypedDict, in which unpacking means something else.
            inferred = target.is_inferred_def and target.kind != nodes.MDEF
            if isinstance(statement.rvalue, nodes.ListExpr) or (statement.unanalyzed_type is None and inferred):
                _expose(statement.rvalue)


def _expose(display: nodes.Expression) -> None:
    if isinstance(display, nodes.ListExpr) and _may_differ(display.items):
        nothing = nodes.StarExpr(nodes.TupleExpr([]))
        nothing.set_line(display)
        nothing.valid = True
        display.items.append(nothing)
    elif isinstance(display, nodes.DictExpr) and _may_differ([value for _, value in display.items]):
        empty = nodes.DictExpr([])
        empty.set_line(display)
        display.items.append((None, empty))


def _may_differ(items: list[nodes.Expression]) -> bool:
    return len(items) > 1 and all(isinstance(item, _COMPUTED) for item in items)


def _one_type(site: Site, items: Sequence[Type], common: Type) -> Type | None:
    """A type for all the items, where mypy has found them to have `common` in common."""
    items = [member for item in items for member in members_of(carried(get_proper_type(item)).get(ONE_OF, item))]
    base = get_proper_type(common)
    classes = {item.type if isinstance(item, Instance) else type(item) for item in items}
    if len(classes) == 1 and (not is_layer(base) or {getattr(base, "type", None)} == classes):
        return blurred(items)
    if not (items and all(map(is_layer, items))):
        return None
    kinds = UnionType.make_union([blurred([items[at] for at in group]) for group in alike_groups(items)])
    is_kept = isinstance(base, Instance) and is_layer(base) and all(is_subtype(item, base) for item in items)
    if is_kept and isinstance(base, Instance) and base.type.fullname != MODULE and not is_ours(base.type.fullname):
        return carrying(base, {}, only=True)
    return carrying(
        base if is_kept and isinstance(base, Instance) else site.names.instance(MODULE), {ONE_OF: kinds}, only=True
    )


def display(site: Site, hook: FunctionContext) -> Type:
    """A display's type, with no dim in which its items differ."""
    made = get_proper_type(hook.default_return_type)
    if not isinstance(made, Instance) or _has_object(site.checker.expected):
        return made
    items: list[Type] = []
    for types, kinds in zip(hook.arg_types, hook.arg_kinds, strict=True):
        for typ, kind in zip(map(get_proper_type, types), kinds, strict=True):
            if len(made.args) == 2:  # A dict's items come as pairs.
                items += (
                    typ.items[1:]
                    if isinstance(typ, TupleType)
                    else typ.args[1:]
                    if isinstance(typ, Instance) and has_dims(typ)
                    else []
                )
            else:
                items += (
                    [typ]
                    if not kind.is_star()
                    else typ.items
                    if isinstance(typ, TupleType)
                    else typ.args[:1]
                    if isinstance(typ, Instance)
                    else [ANY]
                )
    if not (items and all(map(has_dims, items))):
        return made
    if not (_has_object(made.args[-1]) or has_labels(*items) or is_layer(get_proper_type(made.args[-1]))):
        return made
    item = _one_type(site, items, made.args[-1])
    if item is None or not (_has_object(made.args[-1]) or is_subtype(item, made.args[-1])):
        return made
    is_same_class = _has_object(made.args[-1]) or getattr(get_proper_type(item), "type", None) is getattr(
        get_proper_type(made.args[-1]), "type", None
    )
    fits = is_same_class and (
        site.checker.expected is None
        or is_subtype(made.copy_modified(args=[*made.args[:-1], item]), site.checker.expected)
    )
    return made.copy_modified(args=[*made.args[:-1], item]) if fits or _has_object(made.args[-1]) else made


def without_sizes_of(typ: Type, spans: Sequence[Span]) -> Type:
    """`typ` less the dims that are named within loops or comprehensions, since each turn has its own."""
    return resized(
        typ, lambda size: forgetting(size, lambda origin: any(span.holds_line(origin.line) for span in spans))
    )


def comprehension(site: Site, hook: FunctionContext) -> Type:
    made, loops = hook.default_return_type, hook.context
    if not (has_labels(made) and isinstance(loops, nodes.GeneratorExpr | nodes.DictionaryComprehension)):
        return made
    own = {
        each.name for index in loops.indices for each in get_subexpressions(index) if isinstance(each, nodes.NameExpr)
    }
    span = span_of(loops)
    return resized(
        made,
        lambda size: forgetting(
            size, lambda origin: span.holds_line(origin.line) and (origin.kind is Kind.OPEN or origin.path[0] in own)
        ),
    )


def grown(call: CallSite, container: Instance, method: str) -> CallableType | None:
    """The signature of a call that adds to a list or a dict, whose type widens to take the item."""
    if method not in _ADDING or container.type.fullname not in _GROWING or not has_dims(container.args[-1]):
        return None
    context, given = call.context, call.by_parameter[-1]
    callee = context.callee if isinstance(context, nodes.CallExpr) else None
    holder = (
        callee.expr
        if isinstance(callee, nodes.MemberExpr)
        else getattr(context, "lvalue", getattr(context, "base", None))
    )
    if len(given) != 1 or call.is_spread(given[0]) or not isinstance(holder, nodes.RefExpr):
        return None
    added, old = get_proper_type(call.type_of(given[0])), container.args[-1]
    items = _items(added) if method in ("extend", "__iadd__") else [added]
    written = given[0].items if isinstance(given[0], nodes.ListExpr) and items != [added] else []
    if written and not any(isinstance(each, nodes.StarExpr) for each in written):
        items = list(map(call.type_of, written))
    relaxed = call.signature.copy_modified(arg_types=[*call.signature.arg_types[:-1], ANY])
    if method == "__setitem__" and is_layer(get_proper_type(old)) and stands_in(call, old, added):
        return relaxed
    owner = call.body.owner if isinstance(holder, nodes.MemberExpr) and is_self(holder.expr) else None
    symbol = owner.names.get(holder.name) if owner and isinstance(holder, nodes.MemberExpr) else None
    variable = symbol.node if symbol else variable_of(holder)
    if not (isinstance(variable, nodes.Var) and items and all(map(has_dims, items))) or variable.is_argument:
        return None
    loops = [loop for loop in call.body.loops if loop.holds_line(context.line) and not loop.holds_line(variable.line)]
    item = _item_after(call, variable, old, [without_sizes_of(each, loops) for each in items], loops)
    if item is None:
        return None
    wider = container.copy_modified(args=[*container.args[:-1], item])
    if fingerprint(wider) != fingerprint(container) and get_proper_type(variable.type) == container:
        call.checker.redeclare(variable, wider, holder)
        call.checker.repeat_loop()
    return (
        relaxed.copy_modified(ret_type=wider if method == "__iadd__" else relaxed.ret_type)
        if variable.is_inferred
        else None
    )


def _item_after(
    call: CallSite, variable: nodes.Var, old: Type, items: Sequence[Type], loops: Sequence[Span]
) -> Type | None:
    if variable.is_inferred:
        return _one_type(call, [without_sizes_of(old, loops), *items], ANY)
    # An annotation holds. But for a list that is built in this function, the items say what it leaves open.
    key = "items", variable
    starts = [
        each.value
        for found in call.body.assignments.to.values()
        for each in found
        if getattr(each.target, "name", None) == variable.name and each.value
    ]
    if len(starts) != 1 or not isinstance(starts[0], nodes.ListExpr):
        return None
    first = [call.checker.recorded(each) or ANY for each in starts[0].items if not isinstance(each, nodes.StarExpr)]
    so_far: tuple[Type, list[Type]] = call.body.scratch.setdefault(key, (_as_annotated(old), first))
    declared, seen = so_far
    seen += items
    common = _one_type(call, seen, declared)
    if common is None:
        return declared
    return filled(declared, as_labels(call, common))


def _as_annotated(typ: Type) -> Type:
    def replace(part: ProperType) -> Type | None:
        if isinstance(part, Instance) and carried(part):
            return carrying(part, {}, only=True)
        return ANY if label_of(part) else None

    return rewritten(typ, replace)


def unmerged(hook: FunctionContext | MethodContext, fullname: str, result: Type) -> Type:
    """The result of some library's generic function, which may have mixed up the labels that it was handed.

    It can mix those of two arguments, or of two items of a tuple. `zip` keeps its arguments apart.
    """
    given = [typ for types in hook.arg_types for typ in types]
    given += [hook.type] if isinstance(hook, MethodContext) else []
    groups = [_items(typ) if isinstance(get_proper_type(typ), TupleType) else [typ] for typ in given]
    for sources in groups if fullname == "builtins.zip" else [[typ for group in groups for typ in group]]:
        sized = [[part for part in parts(typ) if _is_sized(part)] for typ in sources]
        for first, second in combinations(sized, 2):
            if any(a == b and fingerprint(a) != fingerprint(b) for a in first for b in second):
                return resized(result, lambda _: VARYING)
    return result


def _is_sized(typ: Type) -> bool:
    return isinstance(typ, Instance) and typ.type.module_name not in ("builtins", "typing") and has_labels(typ)


def _items(iterable: Type) -> Sequence[Type]:
    """The types of what a tuple or another collection holds."""
    proper = get_proper_type(iterable)
    if isinstance(proper, TupleType):
        return proper.items
    return proper.args[:1] if isinstance(proper, Instance) else [ANY]


def _has_object(typ: Type | None) -> bool:
    return typ is not None and any(is_named_instance(part, "builtins.object") for part in parts(typ))
