"""Lists and dicts of tensors or layers that differ in their dims.

mypy takes the items of such a display for `object`, and holds a list that grows to its first item.
"""

from collections.abc import Sequence

from mypy import nodes
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type, get_proper_types, is_named_instance

from typedtensor.mypy_plugin.calls.assignments import assignments_in, current_block, is_unannotated, variable_of, walk
from typedtensor.mypy_plugin.calls.sites import Call
from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.types.names import MODULE, Names
from typedtensor.mypy_plugin.types.trees import ANY, blurred, has_dims, is_layer, members_of, parts, rewritten

_CONTAINERS = ("builtins.list", "builtins.dict", "collections.deque")
_MOST_ITEMS = 256
_ADDING = ("append", "appendleft", "insert", "extend", "__iadd__", "__setitem__")


class Displays:
    """mypy has no hook for a display, so its variable gets a better type at the next hook of any kind."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._checker: Checker | None = None
        self._visit: object = None
        self._assignments: list[tuple[nodes.Var, nodes.AssignmentStmt]] = []  # In the code that is being checked.
        self._items: dict[nodes.Var, Type] = {}

    def forget(self) -> None:
        self._visit, self._assignments, self._items = None, [], {}

    def settle(self, checker: Checker | None = None) -> None:
        """mypy infers a variable anew whenever it comes to its assignment, so this may have to be done many times."""
        for variable, statement in self._assignments:
            if self._checker:
                self._repair(self._checker, variable, statement)
        if checker is None or checker.visit is self._visit:
            return
        if checker.options.fine_grained_incremental:  # The daemon gives old statements new variables.
            assignments_in.cache_clear()
        statements = walk(current_block(checker), into_functions=checker.function is not None)
        found = [
            (_variable_for_display(checker, each), each)
            for each in statements
            if isinstance(each, nodes.AssignmentStmt)
        ]
        self._checker, self._visit = checker, checker.visit
        self._assignments = [(variable, statement) for variable, statement in found if variable]
        self.settle()

    def _repair(self, checker: Checker, variable: nodes.Var, statement: nodes.AssignmentStmt) -> None:
        target = statement.lvalues[0]
        for typ in get_proper_types([checker.narrowed(target), variable.type]):
            is_vague = isinstance(typ, Instance) and typ.args and _has_object(typ.args[-1])
            if isinstance(typ, Instance) and is_vague and (item := self._item_of(checker, statement.rvalue)):
                self._items[variable] = item
                checker.redeclare(variable, typ.copy_modified(args=[*typ.args[:-1], item]), target)
                return

    def _item_of(self, checker: Checker, display: nodes.Expression) -> Type | None:
        if isinstance(display, nodes.ListExpr):
            written = [
                (getattr(item, "expr", item) if _is_star(item) else item, _is_star(item)) for item in display.items
            ]
        elif isinstance(display, nodes.DictExpr):
            written = [(value, key is None) for key, value in display.items]
        else:
            variable = variable_of(checker, display)
            return self._items.get(variable) if variable else None
        types = [(checker.recorded(item) or ANY, is_spread) for item, is_spread in written]
        return _one_type(self._names, [each for typ, spread in types for each in (_items_in(typ) if spread else [typ])])

    def signature(self, call: Call, receiver: Instance) -> CallableType | None:
        """For a method of a display that mypy had read before any hook ran."""
        if receiver.type.fullname not in _CONTAINERS or not _has_object(receiver.args[-1]):
            return None
        sources = [call.context] if isinstance(call.context, nodes.Expression) else []
        for source in (*sources, *call.operands):
            if item := self._item_of(call.checker, source):
                old = get_proper_type(receiver.args[-1])
                result = rewritten(call.signature.ret_type, lambda part: item if part == old else None)  # noqa: B023
                return call.signature.copy_modified(ret_type=result)
        return None


def grown(call: Call, container: Instance, method: str) -> CallableType | None:
    """The signature of a call that adds to a list or a dict. One with no annotation widens to take the item."""
    if method not in _ADDING or container.type.fullname not in _CONTAINERS or not has_dims(container.args[-1]):
        return None
    given, holder = call.by_parameter[-1], call.operands[-1] if call.operands else None
    if len(given) != 1 or call.is_spread(given[0]) or holder is None:
        return None
    added, old = call.type_of(given[0]), container.args[-1]
    relaxed = call.signature.copy_modified(arg_types=[*call.signature.arg_types[:-1], ANY])
    if method == "__setitem__" and is_layer(old) and is_layer(added):  # The evaluator holds it to the old one's shapes.
        return relaxed
    variable = variable_of(call.checker, holder)
    if variable is None or not is_unannotated(variable) or variable.is_argument:
        return None
    items = _each_of(call, given[0]) if method in ("extend", "__iadd__") else [added]
    if (item := _one_type(call.names, [old, *items])) is None:
        return None
    wider = container.copy_modified(args=[*container.args[:-1], item])
    # mypy caches a module before it checks the methods that define no attribute, so those must change none.
    is_local = isinstance(holder, nodes.NameExpr) and (holder.kind == nodes.LDEF or call.checker.function is None)
    is_own = is_local or getattr(call.checker.function, "name", "") == "__init__"
    if is_own and wider != container and get_proper_type(variable.type) == container:
        call.checker.redeclare(variable, wider, holder)
    return relaxed.copy_modified(ret_type=variable.type) if method == "__iadd__" and variable.type else relaxed


def _each_of(call: Call, collection: nodes.Expression) -> list[Type]:
    if isinstance(collection, nodes.ConditionalExpr):
        return [*_each_of(call, collection.if_expr), *_each_of(call, collection.else_expr)]
    if isinstance(collection, nodes.ListExpr) and not any(map(_is_star, collection.items)):
        return list(map(call.type_of, collection.items))
    return list(_items_in(call.type_of(collection)))


def _one_type(names: Names, types: Sequence[Type]) -> Type | None:
    """A type for all the items, with no dim in which they differ."""
    items = [member for typ in types for member in members_of(typ)]
    if not (items and all(map(has_dims, items))):
        return None
    if len({item.type if isinstance(item, Instance) else type(item) for item in items}) == 1:
        return blurred(items)
    return names.instance(MODULE) if all(map(is_layer, items)) else None


def _variable_for_display(checker: Checker, statement: nodes.AssignmentStmt) -> nodes.Var | None:
    display, target = statement.rvalue, statement.lvalues[0]
    # The items of a table of constants are not worth a look.
    if not (isinstance(display, nodes.ListExpr | nodes.DictExpr) and 1 < len(display.items) <= _MOST_ITEMS):
        return None
    variable = variable_of(checker, target) or getattr(target, "def_var", None)
    return variable if statement.unanalyzed_type is None and is_unannotated(variable) else None


def _items_in(collection: Type) -> Sequence[Type]:
    proper = get_proper_type(collection)
    if isinstance(proper, TupleType):
        return proper.items
    if not isinstance(proper, Instance) or not proper.args:
        return [ANY]
    return proper.args[-1:] if proper.type.has_base("typing.Mapping") else proper.args[:1]


def _is_star(item: object) -> bool:
    return isinstance(item, nodes.StarExpr)


def _has_object(typ: Type) -> bool:
    return any(is_named_instance(part, "builtins.object") for part in parts(typ))
