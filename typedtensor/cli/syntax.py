"""Questions about Python source, as `ast` reads it."""

import ast
import re
import warnings
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
WORD = re.compile(r"\w+")


def parsed(lines: list[str]) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse("\n".join(lines))
    except SyntaxError as error:
        return error
    except ValueError as error:
        return SyntaxError(str(error))


def characters(line: str, offset: int) -> int:
    """How many characters lie before a parser's column, which counts UTF-8 bytes."""
    if line.isascii():
        return offset
    return len(line.encode(errors="replace")[:offset].decode(errors="ignore"))


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and what is in it, short of the insides of functions, classes and comprehensions' loops."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from in_scope(child)


def bound_by(statement: ast.AST) -> set[str]:
    """The names that a statement may bind in the scope where it stands. A star import gives `*`."""
    names = set()
    for node in in_scope(statement):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                names.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
    return names


def changed_by(statement: ast.AST) -> set[str]:
    """The names whose attributes or items a statement assigns."""
    parts = (node for node in in_scope(statement) if isinstance(node, ast.Attribute | ast.Subscript))
    return {name for node in parts if not isinstance(node.ctx, ast.Load) for name in mentioned_in(node.value)}


def mentioned_in(node: ast.AST) -> set[str]:
    """The names that `node` may read. Words in strings count, since a string may be an annotation."""
    names, waiting = set(), [node]
    while waiting:
        match each := waiting.pop():
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
            case ast.Constant(str(text)):
                names.update(WORD.findall(text))
        is_docstring = isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)
        waiting += () if is_docstring else ast.iter_child_nodes(each)
    return names
