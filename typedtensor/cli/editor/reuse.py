"""Leaving out the functions that an edit cannot have changed.

mypy's cache spares it every file but the edited one, and in that one nearly all the time goes on function bodies.
So each function gets a key, which covers its text and the outline of all that it can reach by name. One whose key
was seen at the last check keeps its findings, and mypy gets the file with that body emptied.
"""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from typedtensor.cli.editor.findings import Findings, combined
from typedtensor.cli.syntax import FUNCTIONS, bound_by, in_scope, mentioned_in, parsed

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_EVERYWHERE = "*"


class _Statement(NamedTuple):
    """A statement of the module, without the bodies that other code cannot depend on."""

    position: int
    outline: str
    mentions: set[str]


class _Function(NamedTuple):
    key: str
    lines: range
    body: ast.stmt  # Its first statement.
    owner: int  # The position of the module's statement that holds it.
    reaches: set[int]
    is_sealed: bool  # Nothing in its body shows outside it.


class Plan:
    """How to check a file's `lines`, given the findings of the functions that are `known`."""

    def __init__(self, lines: list[str], known: Mapping[str, Findings]) -> None:
        self._lines, self._known = lines, known
        self._statements: dict[str, list[_Statement]] = defaultdict(list)
        module = parsed(lines)
        statements = module.body if isinstance(module, ast.Module) else []
        outside = {_EVERYWHERE}
        for position, statement in enumerate(statements):
            self._add(position, statement)
            outside |= _mentions(statement, _functions_in(statement, lines))
        self._directives = [line for line in lines if line.startswith("# mypy:")]
        self._functions = [
            self._function(node, position, statement)
            for position, statement in enumerate(statements)
            for node in _functions_in(statement, lines)
        ]
        needed = set(self._reached(outside)).union(*(each.reaches for each in self._functions if each.key not in known))
        self.reused = [
            each for each in self._functions if each.key in known and (each.is_sealed or each.owner not in needed)
        ]

    def text(self) -> str:
        """The file for mypy to check. Every line keeps its number."""
        lines = list(self._lines)
        for function in self.reused:
            first, end = _lines(function.body).start - 1, function.lines.stop - 1
            lines[first:end] = [f"{lines[first][: function.body.col_offset]}assert False", *[""] * (end - first - 1)]
        return "\n".join(lines)

    def completed(self, found: Findings) -> Findings:
        """The findings for the whole file, from those for `text`."""
        emptied = {line for function in self.reused for line in function.lines}
        kept = (self._known[each.key].moved(each.lines.start.__add__) for each in self.reused)
        return combined([found.moved(lambda line: None if line in emptied else line), *kept])

    def by_function(self, found: Findings) -> dict[str, Findings]:
        def within(lines: range) -> Findings:
            return found.moved(lambda line: line - lines.start if line in lines else None)

        return {each.key: self._known.get(each.key) or within(each.lines) for each in self._functions}

    def _add(self, position: int, statement: ast.stmt) -> None:
        sealed = list(filter(_is_sealed, _functions_in(statement, self._lines)))
        hidden = {line for each in sealed for line in range(_lines(each.body[0]).start, _lines(each).stop)}
        outline = "\n".join(self._lines[line - 1] for line in _lines(statement) if line not in hidden)
        for name in _affected_by(statement):
            self._statements[name].append(_Statement(position, outline, _mentions(statement, sealed)))

    def _reached(self, names: Iterable[str]) -> dict[int, str]:
        """The outline of each statement that `names` lead to, by its position."""
        waiting, seen, outlines = list(names), set(), {}
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                for statement in self._statements.get(name, ()):
                    outlines[statement.position] = statement.outline
                    waiting += statement.mentions
        return outlines

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, position: int, owner: ast.stmt) -> _Function:
        reached = self._reached({_EVERYWHERE, *mentioned_in(node), *bound_by(owner)})
        own = [self._lines[line - 1] for line in _lines(node)]
        # Equal functions differ in their class, or else in their rank among the definitions of one name.
        place = sorted(reached).index(position), _functions_in(owner, self._lines).index(node)
        facts = place, own, self._directives, [reached[each] for each in sorted(reached)]
        key = hashlib.sha256(ascii(facts).encode()).hexdigest()
        return _Function(key, _lines(node), node.body[0], position, set(reached), _is_sealed(node))


def _lines(statement: ast.stmt) -> range:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def _functions_in(statement: ast.stmt, lines: list[str]) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """The outermost functions whose body is worth leaving out, and has its lines to itself."""
    found = []
    for node in in_scope(statement):
        if isinstance(node, ast.ClassDef):
            found += [function for member in node.body for function in _functions_in(member, lines)]
        elif isinstance(node, FUNCTIONS) and not all(map(_is_stub, node.body)):
            first = node.body[0]
            found += [node] if lines[first.lineno - 1][: first.col_offset].isspace() else []
    return found


def _is_stub(statement: ast.stmt) -> bool:
    """mypy tells an abstract method by such statements."""
    return isinstance(statement, ast.Pass | ast.Raise) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


@cache
def _is_sealed(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    def shows(node: ast.AST) -> bool:
        sets_attribute = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
        makes_generator = isinstance(node, ast.Yield) and isinstance(function, ast.AsyncFunctionDef)
        return sets_attribute or makes_generator or isinstance(node, ast.Global)

    return function.name not in _CONSTRUCTORS and not any(map(shows, ast.walk(function)))


def _mentions(statement: ast.stmt, left_out: Iterable[ast.FunctionDef | ast.AsyncFunctionDef]) -> set[str]:
    return mentioned_in(statement, {inner for function in left_out for inner in function.body})


def _affected_by(statement: ast.stmt) -> Iterator[str]:
    """The names whose types a statement of the module may bear on."""
    yield from bound_by(statement)
    for node in in_scope(statement):
        match node:
            case ast.Assert() | ast.Raise():  # These teach mypy facts, or end the module.
                yield _EVERYWHERE
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "add" | "update"))):
                yield name  # An empty container gets its type from its first item.
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
    yield from (name for node in ast.walk(statement) if isinstance(node, ast.Global) for name in node.names)
