"""Lists and dicts of tensors or layers that differ in their dims. mypy would take their items for `object`."""

from functools import reduce
from typing import cast

from mypy import nodes
from mypy.plugin import FunctionContext
from mypy.types import Instance, TupleType, Type, get_proper_type, is_named_instance

from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.names import MODULE, Names
from typedtensor.mypy_plugin.statements import walk
from typedtensor.mypy_plugin.type_trees import blurred, is_tensor, parts

LIST, DICT = "<list>", "<dict>"
_COMPUTED = (nodes.CallExpr, nodes.RefExpr, nodes.OpExpr, nodes.IndexExpr, nodes.TupleExpr)


def expose(block: list[nodes.Statement]) -> None:
    """mypy asks a plugin about a display only if something is unpacked in it, so unpack nothing into each."""
    for statement in walk(block):
        if isinstance(statement, nodes.ForStmt):
            _expose(statement.expr)
        elif isinstance(statement, nodes.AssignmentStmt) and isinstance(target := statement.lvalues[0], nodes.RefExpr):
            # Where a type is declared the dict may be a TypedDict, in which unpacking means something else.
            inferred = target.is_inferred_def and target.kind != nodes.MDEF
            if statement.unanalyzed_type is None and (inferred or isinstance(statement.rvalue, nodes.ListExpr)):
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


def typed(names: Names, hook: FunctionContext) -> Type:
    """The display's type, with `Any` for the dims in which its items differ."""
    made, checker = get_proper_type(hook.default_return_type), Checker(hook.api)
    if not (isinstance(made, Instance) and _has_object(made.args[-1])) or _has_object(checker.expected):
        return made
    given = [
        (typ, kind)
        for types, kinds in zip(hook.arg_types, hook.arg_kinds, strict=True)
        for typ, kind in zip(map(get_proper_type, types), kinds, strict=True)
    ]
    if len(made.args) == 2:  # A dict's items come as pairs.
        items = [get_proper_type(typ.items[1]) for typ, _ in given if isinstance(typ, TupleType)]
    else:
        items = [typ for typ, kind in given if not kind.is_star()]
    written = hook.context.items if isinstance(hook.context, nodes.ListExpr | nodes.DictExpr) else []
    if len(items) < len(written) - 1 or not all(any(map(_has_dims, parts(item))) for item in items):
        return made
    classes = {item.type if isinstance(item, Instance) else type(item) for item in items}
    if len(classes) == 1:
        return made.copy_modified(args=[*made.args[:-1], reduce(blurred, items[1:], cast(Type, items[0]))])
    if items and all(isinstance(item, Instance) and item.type.has_base(MODULE) for item in items):
        return made.copy_modified(args=[*made.args[:-1], names.instance(MODULE)])
    return made


def _has_object(typ: Type | None) -> bool:
    return typ is not None and any(is_named_instance(part, "builtins.object") for part in parts(typ))


def _has_dims(typ: Type) -> bool:
    proper = get_proper_type(typ)
    return is_tensor(proper) or (isinstance(proper, Instance) and proper.type.has_base(MODULE))
