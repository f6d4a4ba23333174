"""All that the commands use of mypy's insides, beyond its options and its build function."""

import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping

from mypy import nodes
from mypy.build import BuildResult
from mypy.errorcodes import error_codes
from mypy.fixup import TypeFixer
from mypy.fscache import FileSystemCache
from mypy.options import Options
from mypy.plugin import Plugin
from mypy.types import deserialize_type
from mypy.util import hash_digest

from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.statements import walk


class Overlay(FileSystemCache):
    """The file system, with other text in some files. They are given by absolute path, and need not exist."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        super().__init__()
        self._contents = {path: text.encode(errors="replace") for path, text in texts.items()}

    def _content(self, path: str) -> bytes | None:
        return self._contents.get(os.path.abspath(path)) if self._contents else None

    def stat_or_none(self, path: str) -> os.stat_result | None:
        if (content := self._content(path)) is None:
            return super().stat_or_none(path)
        # mypy's cache trusts a file whose size and time are unchanged, so the time has to follow from the text.
        return os.stat_result((stat.S_IFREG | 0o444, 0, 0, 1, 0, 0, len(content), 0, zlib.crc32(content), 0))

    def exists(self, path: str, real_only: bool = False) -> bool:
        if self._content(path) is not None:
            return not real_only  # mypy's native parser opens a real file itself.
        return super().exists(path, real_only) if real_only else super().exists(path)

    def listdir(self, path: str) -> list[str]:
        folder = os.path.abspath(path)
        added = [os.path.basename(each) for each in self._contents if os.path.dirname(each) == folder]
        return list(dict.fromkeys([*super().listdir(path), *added]))

    def read(self, path: str) -> bytes:
        return super().read(path) if (content := self._content(path)) is None else content

    def hash_digest(self, path: str) -> str:
        return super().hash_digest(path) if (content := self._content(path)) is None else hash_digest(content)


class Skipping(Plugin):
    """Keeps mypy from checking some functions of a module, and puts back the notes that their last check left.

    `skipped` has those notes, by the line on which each function ends.
    """

    def __init__(self, options: Options, module: str, skipped: Mapping[int, Mapping[str, str]]) -> None:
        super().__init__(options)
        self._module, self._skipped = module, skipped
        self._done: nodes.MypyFile | None = None

    def get_function_hook(self, fullname: str) -> None:
        """mypy has no hook for the start of a check, but asks this at every call. By then all names are bound."""
        checker = Checker.running()
        if checker is None or checker.tree is self._done or checker.tree.fullname != self._module:
            return
        tree = self._done = checker.tree
        for line, function in _outermost_functions(tree):
            if line in self._skipped:
                function.body.is_unreachable = True
                for name, note in self._skipped[line].items():
                    variable = nodes.Var(name, typ := deserialize_type(json.loads(note)))
                    typ.accept(TypeFixer(self._modules or {}, allow_missing=True))
                    variable._fullname = f"{tree.fullname}.{name}"
                    tree.names[name] = nodes.SymbolTableNode(nodes.GDEF, variable, module_public=False)

    get_method_hook = get_function_hook


def notes_in(tree: nodes.MypyFile) -> dict[int, dict[str, str]]:
    """What the plugin has noted of each function for its callers, by the line on which the function ends."""
    notes = {name: symbol.type for name, symbol in tree.names.items() if name.startswith("<")}

    def on(function: nodes.FuncDef) -> dict[str, str]:
        start = f"<{function.fullname} ".replace(".", "/")
        return {name: json.dumps(typ.serialize()) for name, typ in notes.items() if typ and name.startswith(start)}

    return {line: on(function) for line, function in _outermost_functions(tree)}


def _outermost_functions(tree: nodes.MypyFile) -> Iterator[tuple[int, nodes.FuncDef]]:
    last = 0
    for statement in walk(tree.defs):
        if isinstance(statement, nodes.FuncDef) and statement.line > last:
            last = statement.end_line or statement.line
            yield last, statement


def is_plugin_code(code: str | None) -> bool:
    return code in error_codes and error_codes[code or ""].category == "typedtensor"


def sources_read(result: BuildResult) -> dict[str, str]:
    """The absolute path of each file in a build, with a hash of its text."""
    hashes = ((state.path, state.source_hash or state.meta_source_hash) for state in result.graph.values())
    return {os.path.abspath(path): digest or "" for path, digest in hashes if path}
