"""Telling apart the things that one name stands for in turn.

A cell may define again what an earlier cell defined, but in one file mypy keeps the first definition. So each new
definition gets a name of its own: the old one, with a rare letter for its last. Columns stay where they were, and
`str.translate` gives the user's spelling back.
"""

import ast
from collections.abc import Iterator, Mapping

from typedtensor.cli.syntax import DEFINITIONS, FUNCTIONS, WORD, bound_by, characters, in_scope

_RARE_LETTERS = range(0x20000, 0x2A6D7)
_NAMED_BY_A_STRING = ("TypeVar", "TypeVarTuple", "ParamSpec", "NewType", "NamedTuple", "TypedDict", "namedtuple")


class Versions:
    def __init__(self, all_text: str) -> None:
        self.bound: set[str] = set()
        self.spelling: dict[int, str] = {}
        self._current: dict[str, str] = {}
        taken = set(map(ord, all_text))
        self._letters = (letter for letter in _RARE_LETTERS if letter not in taken)

    def rename(self, cell: ast.Module, lines: list[str]) -> list[str]:
        """The lines of the next cell, with each global spelt as its latest version."""
        renamed = [list(line) for line in lines]
        earlier = set(self.bound)
        for statement in cell.body:
            names = bound_by(statement)
            before = dict(self._current)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._current = {name: version for name, version in before.items() if name not in names}
            elif isinstance(statement, (ast.Assign, ast.AnnAssign, *DEFINITIONS)):
                self._current |= {name: self._new_version(name) for name in sorted(names & earlier)}
                earlier -= names
            self.bound |= names
            # `x = f(x)` reads the old `x`, while a function or class that names itself means the new one.
            read = self._current if isinstance(statement, DEFINITIONS) else before
            for node, versions in _places(statement, read, self._current):
                _respell(node, versions, lines, renamed)
        return list(map("".join, renamed))

    def _new_version(self, name: str) -> str:
        letter = next(self._letters)
        self.spelling[letter] = name[-1]
        return name[:-1] + chr(letter)


_Place = tuple[ast.expr | ast.stmt, Mapping[str, str]]


def _places(node: ast.AST, read: Mapping[str, str], written: Mapping[str, str]) -> Iterator[_Place]:
    """The nodes in whose text a global may be spelt, each with the versions that hold there."""
    match node:
        case ast.Name(_, context):
            yield node, read if isinstance(context, ast.Load) else written
        case ast.Global():
            yield node, written
        case ast.Call(function, [first, *_]) if ast.unparse(function).rpartition(".")[2] in _NAMED_BY_A_STRING:
            yield first, written
        case ast.arg(annotation=ast.expr() as hint) | ast.AnnAssign(annotation=hint):
            yield from ((each, read) for each in ast.walk(hint) if isinstance(each, ast.Constant))
        case ast.FunctionDef(returns=ast.expr() as hint):
            yield from ((each, read) for each in ast.walk(hint) if isinstance(each, ast.Constant))
    if isinstance(node, DEFINITIONS):
        yield node, {node.name: written.get(node.name, node.name)}
    body: list[ast.AST] = []
    local: set[str] = set()
    if isinstance(node, (*DEFINITIONS, ast.Lambda)):
        body = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        local = _locals(node, body)
    for child in ast.iter_child_nodes(node):
        if child not in body:
            yield from _places(child, read, written)
            continue
        visible = {name: version for name, version in read.items() if name not in local}
        # A class's attributes hide no global from its methods.
        is_method = isinstance(node, ast.ClassDef) and isinstance(child, FUNCTIONS)
        yield from _places(child, read if is_method else visible, visible)


def _locals(scope: ast.AST, body: list[ast.AST]) -> set[str]:
    names = {name for statement in body for name in bound_by(statement)}
    if isinstance(scope, (*FUNCTIONS, ast.Lambda)):
        names |= {each.arg for each in ast.iter_child_nodes(scope.args) if isinstance(each, ast.arg)}
    declarations = (each for statement in body for each in in_scope(statement) if isinstance(each, ast.Global))
    return names.difference(*(each.names for each in declarations))


def _respell(node: ast.expr | ast.stmt, versions: Mapping[str, str], lines: list[str], out: list[list[str]]) -> None:
    line = lines[node.lineno - 1]
    end = characters(line, node.end_col_offset or 0) if node.end_lineno == node.lineno else len(line)
    for word in WORD.finditer(line, characters(line, node.col_offset), end):
        if word[0] in versions:
            out[node.lineno - 1][word.start() : word.end()] = versions[word[0]]
            if isinstance(node, DEFINITIONS):
                return
