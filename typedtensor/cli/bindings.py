"""Where the variables of a checked module get their values, and their shapes as text."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from mypy import nodes
from mypy.types import AnyType, CallableType, Instance, TupleType, Type, UnionType, get_proper_type

from typedtensor.mypy_plugin.from_types import Reader
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.labels import is_known
from typedtensor.mypy_plugin.statements import walk
from typedtensor.mypy_plugin.type_trees import is_tensor, parts
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.spec import Spec

Types = Mapping[nodes.Expression, Type]


class Binding(NamedTuple):
    """A variable getting its value, from `source` unless it is a parameter."""

    place: nodes.Context
    name: str
    type: Type | None
    source: nodes.Expression | None = None


def bindings_in(module: nodes.MypyFile, types: Types) -> Iterator[Binding]:
    for statement in walk(module.defs):
        yield from _in_statement(statement, types)
    for expression in get_subexpressions(module):
        if isinstance(expression, nodes.AssignmentExpr):
            yield from _targets(expression.target, types.get(expression.value), expression.value, types)
        elif isinstance(expression, nodes.GeneratorExpr | nodes.DictionaryComprehension):
            for index, sequence in zip(expression.indices, expression.sequences, strict=True):
                yield from _targets(index, None, sequence, types)


def _in_statement(statement: nodes.Statement, types: Types) -> Iterator[Binding]:
    if isinstance(statement, nodes.FuncDef) and isinstance(statement.type, CallableType):
        for argument, declared in zip(statement.arguments, statement.type.arg_types, strict=False):
            yield Binding(argument, argument.variable.name, declared)
    elif isinstance(statement, nodes.AssignmentStmt) and not statement.is_alias_def:
        typ = statement.type if statement.unanalyzed_type else types.get(statement.rvalue)
        for target in statement.lvalues:
            yield from _targets(target, typ, statement.rvalue, types)
    elif isinstance(statement, nodes.OperatorAssignmentStmt):
        yield from _targets(statement.lvalue, None, statement.rvalue, types)
    elif isinstance(statement, nodes.ForStmt):
        yield from _targets(statement.index, statement.inferred_item_type, statement.expr, types)
    elif isinstance(statement, nodes.WithStmt):
        for alias, manager in zip(statement.target, statement.expr, strict=True):
            yield from _targets(alias, None, manager, types) if alias else ()
    elif isinstance(statement, nodes.ReturnStmt) and statement.expr:
        yield Binding(statement, "return", types.get(statement.expr), statement.expr)


def _targets(target: nodes.Expression, typ: Type | None, source: nodes.Expression, types: Types) -> Iterator[Binding]:
    if isinstance(target, nodes.NameExpr | nodes.MemberExpr):
        declared = target.node.type if isinstance(target.node, nodes.Var) else None
        yield Binding(target, target.name, typ or types.get(target) or declared, source)
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        whole = get_proper_type(typ)
        items = whole.items if isinstance(whole, TupleType) and len(whole.items) == len(target.items) else None
        for position, item in enumerate(target.items):
            yield from _targets(item, items[position] if items else None, source, types)


def tensors_read(binding: Binding, types: Types) -> list[Type]:
    """The types of the tensor variables that a binding's value is made from."""
    inner = get_subexpressions(binding.source) if binding.source else []
    read = [types[each] for each in inner if isinstance(each, nodes.RefExpr) and each in types]
    return [typ for typ in read if shown(typ, dtype_first)]


def is_lost_at(binding: Binding, types: Types) -> bool:
    """Whether this is where a shape becomes `Any`."""
    is_vague = binding.source is not None and binding.type is not None and _is_vague(binding.type)
    return is_vague and not any(map(_is_vague, tensors_read(binding, types)))


def _is_vague(typ: Type) -> bool:
    shapes = [part.args[0] for part in parts(typ) if isinstance(part, Instance) and is_tensor(part)]
    return any(isinstance(part, AnyType) and not is_known(part) for part in parts(*shapes or [typ]))


def spec_of(typ: Type | None) -> Spec | None:
    """The shape and dtype of a tensor's type."""
    proper = get_proper_type(typ)
    try:
        return Reader().spec(proper) if isinstance(proper, Instance) and is_tensor(proper) else None
    except ShapeError:  # mypy has reported it.
        return None


def dtype_first(spec: Spec) -> str:
    return f"{spec.dtype}{_shape(spec)}"


def shape_first(spec: Spec) -> str:
    return f"{'(...)' if show(spec.shape) == 'Any' else _shape(spec)} {spec.dtype}"


def _shape(spec: Spec) -> str:
    return show(spec.shape) if isinstance(spec.shape, tuple) else f"[{show(spec.shape)}]"


def shown(typ: Type | None, style: Callable[[Spec], str]) -> str | None:
    """A type as text, if it is a tensor or holds some."""
    typ = get_proper_type(typ)
    if isinstance(typ, Instance) and (spec := spec_of(typ)):
        return style(spec) if typ.type.name == "Tensor" else f"{typ.type.name} {style(spec)}"
    if isinstance(typ, TupleType | UnionType) and any(members := [shown(item, style) for item in typ.items]):
        if isinstance(typ, UnionType):
            return " | ".join(member or str(item) for member, item in zip(members, typ.items, strict=True))
        return f"({', '.join(member or '_' for member in members)})"
    if isinstance(typ, Instance) and typ.type.fullname in ("builtins.list", "builtins.tuple"):
        return (member := shown(typ.args[0], style)) and f"[{member}, ...]"
    return None
