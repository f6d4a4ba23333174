"""What an analysis gives: findings, and the value of each expression, by position."""

import ast
import os
from pathlib import Path
from typing import Any, NamedTuple

from typedtensor.evaluator.values.objects import is_known, spelled


class Span(NamedTuple):
    """As `ast` has them: lines count from 1, and columns are bytes of UTF-8 from 0."""

    line: int
    column: int
    end_line: int
    end_column: int


def span_of(node: Any) -> Span:
    return Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def span_to_blame(node: ast.AST) -> Span:
    """In a chain of calls over several lines, a link starts at its name."""
    span = span_of(node)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = span_of(node.func)
        if name.end_line > span.line:
            return span._replace(line=name.end_line, column=name.end_column - len(node.func.attr.encode()))
    return span


class Place(NamedTuple):
    path: Path
    span: Span
    function: str


class Finding(NamedTuple):
    code: str
    message: str
    place: Place  # The op, if its function fails on its own; or else the call that brought the values.
    trail: tuple[Place, ...] = ()  # The calls from there inwards, and last the op.
    annotation: str | None = None  # mypy's code for the same fault, if a value does not fit an annotation.
    is_inherited: bool = False  # Whether the analysis of another module reports it too.


class Seen(NamedTuple):
    own: Any  # When the function is checked alone, so it holds for every caller. `None` if that showed no tensor.
    best: Any  # That, or what a caller's values gave if they show more.

    @property
    def is_known(self) -> bool:
        return is_known(self.best)

    def __str__(self) -> str:
        return spelled(self.best)


class Binding(NamedTuple):
    name: str
    span: Span
    seen: Seen


class Analysis(NamedTuple):
    findings: list[Finding]
    sources: dict[Path, str]  # The digest of each file that was read, and "" for each that was looked for in vain.
    expressions: dict[Span, Seen]
    bindings: list[Binding]
    fitting: set[Span]  # The values that were held to an annotation, and shown to fit it.
    coverage: tuple[int, int]  # The tensor expressions whose shapes are known, and all of them.
    syntax_error: SyntaxError | None = None
    passed: frozenset[Span] = frozenset()  # The ops that passed their rules.
    tree: ast.Module | None = None


def describe_fault(error: Exception) -> str:
    """The message for a bug in the checker or in a rule. The tests would rather have its traceback."""
    if os.environ.get("TYPEDTENSOR_PLUGIN_DEBUG"):
        raise error
    return f"This was not checked, since typedtensor's checker or a rule failed with {error!r}"
