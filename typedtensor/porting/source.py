"""Porting a file's bytes. Nothing in it is run, and nothing that it imports is read."""

import ast
import warnings
from typing import NamedTuple

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.layout import MARK, Imports
from typedtensor.porting.rewriting import Rewriter
from typedtensor.porting.syntax import Parenthesiser, children


class Ported(NamedTuple):
    source: bytes
    marks: list[tuple[int, str]]  # The line and the reason of each `# port:`.


def _origins(tree: ast.AST) -> set[str]:
    paths = [each.module or "" for each in ast.walk(tree) if isinstance(each, ast.ImportFrom) and not each.level]
    paths += [name.name for each in ast.walk(tree) if isinstance(each, ast.Import) for name in each.names]
    return {each.partition(".")[0] for each in paths}


def _parsed(source: bytes) -> ast.AST:
    with warnings.catch_warnings(action="ignore"):  # Such as of an invalid escape in a string.
        return ast.parse(source)


def port(source: bytes) -> Ported:
    """A file that imports typedtensor has been ported, and stays as it is. `SyntaxError` is for one that is not Python.

    >>> print(port(b"import torch\\nrows = torch.zeros(2, 3).size(0)\\n").source.decode(), end="")
    import typedtensor as tt
    rows = tt.zeros((2, 3)).shape[0]
    """
    tree, marks = _parsed(source), []
    origins = _origins(tree)
    if "torch" in origins and "typedtensor" not in origins:
        try:
            source = _rewritten(source)
        finally:
            children.cache_clear()
    elif "typedtensor" not in origins:
        derived = (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef) and each.bases)
        methods = (each for cls in derived for each in cls.body if isinstance(each, ast.FunctionDef))
        reason = "if this is a module's forward, add `import torch` and port the file again"
        marks = [(each.lineno, reason) for each in methods if each.name == "forward"]
    lines = enumerate((line.strip().decode(errors="replace") for line in source.splitlines()), 1)
    return Ported(
        source, marks + [(number, line.removeprefix(MARK)) for number, line in lines if line.startswith(MARK)]
    )


def _rewritten(source: bytes) -> bytes:
    try:
        module = cst.parse_module(source)
    except cst.ParserSyntaxError as error:
        raise SyntaxError(error.message, (None, error.raw_line, None, None)) from None
    file = File(module)
    module = module.visit(Rewriter(file)).visit(Parenthesiser())
    ported = module.visit(Imports(file, module)).bytes
    _parsed(ported)
    return ported
