"""A file's source, with the inferred shape of each tensor variable beside it."""

import sys
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mypy import nodes
from mypy.types import AnyType, CallableType, Instance, TupleType, Type, UnionType, get_proper_type

from typedtensor.cli.checking import analyze, settings
from typedtensor.mypy_plugin.from_types import Reader
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.statements import walk
from typedtensor.mypy_plugin.type_trees import is_tensor, parts
from typedtensor.shapes.dims import show
from typedtensor.shapes.errors import ShapeError

# Notes line up at this column at most, so that one long line does not push them all out of sight.
LAST_COLUMN = 88


class Binding(NamedTuple):
    """A variable getting its value, from `source` unless it is a parameter."""

    line: int
    name: str
    type: Type | None
    source: nodes.Expression | None = None


def print_shapes(file: str, arguments: Sequence[str]) -> int:
    try:
        with tokenize.open(file) as stream:
            text = stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        print(f"typedtensor shapes: cannot read {file}: {error}", file=sys.stderr)
        return 2
    job = settings([*arguments, str(Path(file).absolute()) if file.startswith("-") else file])
    source = job.sources[-1]
    source.text = text  # Given its text, mypy checks a file afresh.
    job.options.preserve_asts = job.options.export_types = True
    result, messages = analyze(job)
    if result:
        notes = defaultdict(list)
        for binding in _Bindings(result.types).in_block(result.files[source.module].defs):
            if note := _note(binding, result.types):
                notes[binding.line].append(note)
        lines = text.removesuffix("\n").split("\n")
        column = min(LAST_COLUMN, max((len(lines[number - 1]) for number in notes), default=0))
        for number, line in enumerate(lines, 1):
            print(f"{line:{column}}  # {'; '.join(notes[number])}" if number in notes else line)
    for message in messages:
        print(message, file=sys.stderr)
    return 2 if result is None else int(any(": error:" in message for message in messages))


class _Bindings:
    def __init__(self, types: Mapping[nodes.Expression, Type]) -> None:
        self._types = types

    def in_block(self, statements: Sequence[nodes.Statement]) -> Iterator[Binding]:
        for statement in walk(statements):
            yield from self._in_statement(statement)

    def _in_statement(self, statement: nodes.Statement) -> Iterator[Binding]:
        if isinstance(statement, nodes.FuncDef) and isinstance(statement.type, CallableType):
            for argument, declared in zip(statement.arguments, statement.type.arg_types, strict=False):
                yield Binding(argument.line, argument.variable.name, declared)
        elif isinstance(statement, nodes.AssignmentStmt) and not statement.is_alias_def:
            typ = statement.type if statement.unanalyzed_type else self._types.get(statement.rvalue)
            for target in statement.lvalues:
                yield from self._targets(target, typ, statement.rvalue)
        elif isinstance(statement, nodes.OperatorAssignmentStmt):
            yield from self._targets(statement.lvalue, None, statement.rvalue)
        elif isinstance(statement, nodes.ForStmt):
            yield from self._targets(statement.index, statement.inferred_item_type, statement.expr)
        elif isinstance(statement, nodes.ReturnStmt) and statement.expr:
            yield Binding(statement.line, "return", self._types.get(statement.expr), statement.expr)

    def _targets(self, target: nodes.Expression, typ: Type | None, source: nodes.Expression) -> Iterator[Binding]:
        if isinstance(target, nodes.NameExpr | nodes.MemberExpr):
            yield Binding(target.line, target.name, typ or self._types.get(target), source)
        elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
            whole = get_proper_type(typ)
            fits = isinstance(whole, TupleType) and len(whole.items) == len(target.items)
            for position, item in enumerate(target.items):
                yield from self._targets(
                    item, whole.items[position] if isinstance(whole, TupleType) and fits else None, source
                )


def _note(binding: Binding, types: Mapping[nodes.Expression, Type]) -> str | None:
    if binding.type is None:
        return None
    inner = get_subexpressions(binding.source) if binding.source else []
    read = [types[each] for each in inner if isinstance(each, nodes.RefExpr) and each in types]
    tensors = [typ for typ in read if _shown(typ)]
    shown = _shown(binding.type)
    if shown is None and tensors and isinstance(get_proper_type(binding.type), AnyType):
        shown = "Any"
    if shown is None:
        return None
    lost_here = binding.source is not None and _is_vague(binding.type) and not any(map(_is_vague, tensors))
    return f"{binding.name}: {shown}{' <- shape lost to Any' if lost_here else ''}"


def _is_vague(typ: Type) -> bool:
    shapes = [part.args[0] for part in parts(typ) if isinstance(part, Instance) and is_tensor(part)]
    return any(isinstance(part, AnyType) for part in parts(*shapes or [typ]))


def _shown(typ: Type) -> str | None:
    """A type as in `f32(B, 64)`, if it is a tensor or holds some."""
    typ = get_proper_type(typ)
    if isinstance(typ, Instance) and is_tensor(typ):
        try:
            spec = Reader().spec(typ)
        except ShapeError:  # mypy has reported it.
            return None
        shape = show(spec.shape)
        kind = "" if typ.type.name == "Tensor" else f"{typ.type.name} "
        return f"{kind}{spec.dtype}{shape if isinstance(spec.shape, tuple) else f'[{shape}]'}"
    if isinstance(typ, TupleType | UnionType) and any(members := list(map(_shown, typ.items))):
        if isinstance(typ, UnionType):
            return " | ".join(member or str(item) for member, item in zip(members, typ.items, strict=True))
        return f"({', '.join(member or '_' for member in members)})"
    if isinstance(typ, Instance) and typ.type.fullname in ("builtins.list", "builtins.tuple"):
        return (member := _shown(typ.args[0])) and f"[{member}, ...]"
    return None
