"""Leaving out the functions that an edit cannot have changed.

mypy's cache spares it every file but the edited one, and in that one nearly all the time goes on function bodies.
So each function gets a key, which covers its text and the outline of all that it can reach by name. One whose key
was seen at the last check keeps its findings, unless the plugin now notes something else of a function that it calls.
"""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import filterfalse
from typing import NamedTuple, TypeAlias, TypeGuard

from typedtensor.cli.editor.findings import Findings, Remembered, combined
from typedtensor.cli.syntax import FUNCTIONS, bound_by, in_scope, mentioned_in

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_GROWING = ("append", "extend", "insert", "add", "update")
_EVERYWHERE = "*"

_Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
# Each function's notes, by the line on which it ends.
_Notes: TypeAlias = Mapping[int, Mapping[str, str]]


class _Statement(NamedTuple):
    """A statement of the module. Its outline lacks the bodies that are sealed."""

    outline: str
    in_outline: set[str]  # The names that are mentioned there.
    in_bodies: set[str]


class _Function(NamedTuple):
    key: str
    lines: range
    owner: int  # The position of the module's statement that holds it.
    mentions: set[str]
    is_sealed: bool  # Its body shows outside it through the plugin's notes alone.


class Outline:
    """A file's outermost functions, and which of its statements lead to which."""

    def __init__(self, module: ast.Module, lines: list[str]) -> None:
        self._lines, nodes = lines, module.body
        self._statements = list(map(self._statement, nodes))
        self._affecting: dict[str, list[int]] = defaultdict(list)
        self.outside_functions = {_EVERYWHERE}
        for position, node in enumerate(nodes):
            for name in _affected_by(node):
                self._affecting[name].append(position)
            self.outside_functions |= mentioned_in(node, _bodies(_functions_in(node)))
        # Where an attribute is set from outside its class, the plugin doubts its sizes everywhere.
        patched = {each.attr for node in nodes for each in ast.walk(node) if _is_set(each) and not _is_own(each)}
        self._for_all = sorted(patched), [line for line in lines if line.startswith("# mypy:")]
        self.functions = [each for position, node in enumerate(nodes) for each in self._functions(position, node)]

    def reached(self, names: Iterable[str], through_bodies: bool = False) -> set[int]:
        """The positions of the statements that `names` lead to."""
        waiting, positions = list(names), set()
        while waiting:
            for position in self._affecting.get(waiting.pop(), ()):
                if position not in positions:
                    positions.add(position)
                    statement = self._statements[position]
                    waiting += statement.in_outline | statement.in_bodies if through_bodies else statement.in_outline
        return positions

    def _statement(self, node: ast.stmt) -> _Statement:
        sealed = list(filter(_is_sealed, _functions_in(node)))
        bodies = _bodies(sealed)
        # A body that shares a line with its signature stays.
        hidden = {
            line
            for function in sealed
            if self._lines[function.body[0].lineno - 1][: function.body[0].col_offset].isspace()
            for line in range(_lines(function.body[0]).start, _lines(function).stop)
        }
        outline = "\n".join(self._lines[line - 1] for line in _lines(node) if line not in hidden)
        return _Statement(outline, mentioned_in(node, bodies), set().union(*map(_mentions, bodies)))

    def _functions(self, position: int, owner: ast.stmt) -> Iterator[_Function]:
        for rank, node in enumerate(_functions_in(owner)):
            mentions = {_EVERYWHERE, *bound_by(owner)}.union(*map(_mentions, node.body))
            reached = sorted(self.reached(mentions))
            # Equal functions differ in their class, or else in their rank among the definitions of one name.
            own = reached.index(position), rank, [self._lines[line - 1] for line in _lines(node)]
            facts = own, self._for_all, [self._statements[each].outline for each in reached]
            key = hashlib.sha256(ascii(facts).encode()).hexdigest()
            yield _Function(key, _lines(node), position, mentions, _is_sealed(node))


class Plan:
    """Which functions to leave out of a check, given those that are `known`."""

    def __init__(self, outline: Outline, known: Mapping[str, Remembered]) -> None:
        self._outline, self._known = outline, known
        unknown = (each.mentions for each in outline.functions if each.key not in known)
        needed = outline.reached(outline.outside_functions.union(*unknown))
        self._reused = [
            each for each in outline.functions if each.key in known and (each.is_sealed or each.owner not in needed)
        ]
        self.reused = {each.key for each in self._reused}
        self.skipped: _Notes = {each.lines[-1]: known[each.key].notes for each in self._reused}

    def outdated(self, notes: _Notes, before: Mapping[str, Remembered]) -> set[str]:
        """The keys of the reused functions that may call one whose notes are no longer what they were."""
        earlier = {name: note for each in before.values() for name, note in each.notes.items()}
        now = {name: note for each in notes.values() for name, note in each.items()}
        checked = [each for each in self._outline.functions if each.key not in self.reused]
        if earlier.keys() - now.keys():  # Nothing says whose note has gone.
            changed = {each.owner for each in checked}
        else:
            changed = {each.owner for each in checked if not notes.get(each.lines[-1], {}).items() <= earlier.items()}
        reaching = (each for each in self._reused if changed and changed & self._outline.reached(each.mentions, True))
        return {each.key for each in reaching}

    def completed(self, found: Findings) -> Findings:
        """The findings for the whole file."""
        left_out = {line for function in self._reused for line in function.lines}
        kept = (self._known[each.key].findings.moved(each.lines.start.__add__) for each in self._reused)
        return combined([found.moved(lambda line: None if line in left_out else line), *kept])

    def remembered(self, found: Findings, notes: _Notes) -> dict[str, Remembered]:
        def anew(lines: range) -> Remembered:
            own = found.moved(lambda line: line - lines.start if line in lines else None)
            return Remembered(own, notes.get(lines[-1], {}))

        functions = self._outline.functions
        return {each.key: self._known[each.key] if each.key in self.reused else anew(each.lines) for each in functions}


_mentions = cache(mentioned_in)


def _lines(statement: ast.stmt) -> range:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


@cache
def _functions_in(statement: ast.stmt) -> list[_Definition]:
    found = []
    for node in in_scope(statement):
        if isinstance(node, ast.ClassDef):
            found += [function for member in node.body for function in _functions_in(member)]
        elif isinstance(node, FUNCTIONS):
            found.append(node)
    return found


def _bodies(functions: Iterable[_Definition]) -> set[ast.stmt]:
    return {statement for function in functions for statement in function.body}


def _is_set(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)


def _is_own(attribute: ast.Attribute) -> bool:
    return isinstance(attribute.value, ast.Name) and attribute.value.id in ("self", "cls")


@cache
def _is_sealed(function: _Definition) -> bool:
    def shows(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(ast.Attribute() as attribute, method)):
                return method in _GROWING and _is_own(attribute)
            case ast.Global() | ast.Yield():
                return True
        return _is_set(node) and _is_own(node)

    # mypy tells an abstract method by a body that does nothing.
    is_stub = all(
        isinstance(each, ast.Pass | ast.Raise) or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        for each in function.body
    )
    return not (function.name in _CONSTRUCTORS or is_stub or any(map(shows, ast.walk(function))))


def _affected_by(statement: ast.stmt) -> Iterator[str]:
    """The names whose types a statement of the module may bear on."""
    yield from bound_by(statement)
    for node in in_scope(statement):
        match node:
            case ast.Assert() | ast.Raise():  # These teach mypy facts, or end the module.
                yield _EVERYWHERE
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))) if method in _GROWING:
                yield name  # An empty container gets its type from its first item.
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
    for function in filterfalse(_is_sealed, _functions_in(statement)):
        yield from (name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names)
