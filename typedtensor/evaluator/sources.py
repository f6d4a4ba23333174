"""Finding and parsing modules."""

import ast
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

PACKAGE = "typedtensor"
_HOME = Path(__file__).parent.parent
MODELS = Path(__file__).parent / "library" / "models"
# Our modules that have no rules, and are plain Python on the public ops.
FOLLOWED = {f"{PACKAGE}.torchlike.{name}" for name in ("functions", "layers", "transformers")}
_FILES_TO_SEARCH = 40  # Of an installed package, for a sign that it uses us.
_MODULES_TO_SEARCH = 200  # Of those that a module imports, for one that does.
_IMPORT = re.compile(r"^\ufeff?[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]*(\([^)]*|.*)", re.MULTILINE)


class Source:
    """A module's text and tree. `is_library` marks our own, in which nothing is reported."""

    def __init__(self, path: Path, name: str, data: bytes | str, is_library: bool = False) -> None:
        self.path, self.name, self.is_library = path, name, is_library
        self.digest = digest_of(data)
        self.names_us = PACKAGE in data if isinstance(data, str) else PACKAGE.encode() in data
        self.package = name if path.stem == "__init__" else name.rpartition(".")[0]
        self.is_model = is_library and path.parent == MODELS
        # Of most of our real source, only signatures are read.
        self.is_declaration = is_library and not self.is_model and name not in FOLLOWED
        self._data = data

    @cached_property
    def _parsed(self) -> tuple[ast.Module, SyntaxError | None]:
        data = self._data.removeprefix("\ufeff") if isinstance(self._data, str) else self._data
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(data, str(self.path)), None
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return ast.Module([], []), error if isinstance(error, SyntaxError) else SyntaxError(str(error))

    @property
    def tree(self) -> ast.Module:
        return self._parsed[0]

    @property
    def error(self) -> SyntaxError | None:
        return self._parsed[1]

    def absolute(self, name: str | None, level: int) -> str:
        """The module that one of its `from` imports means."""
        parts = self.package.split(".") if self.package else []
        return ".".join([*(parts[: len(parts) + 1 - level] if level else ()), *filter(None, [name])])

    @cached_property
    def imports(self) -> list[str]:
        """Each name that may be of a module that it imports. It is not worth parsing a file for."""
        text = self._data if isinstance(self._data, str) else self._data.decode(errors="replace")
        found: list[str] = []
        for dots, origin, listed in _IMPORT.findall(text):
            names = re.findall(r"[\w.]+", listed)
            module = self.absolute(origin, len(dots))
            found += [module, *(f"{module}.{name}".lstrip(".") for name in names)] if dots or origin else names
        return found


def digest_of(data: bytes | str) -> str:
    return hashlib.blake2b(data.encode(errors="replace") if isinstance(data, str) else data, digest_size=16).hexdigest()


parsed = lru_cache(maxsize=256)(Source)


def contents(path: Path, unsaved: Mapping[Path, str]) -> bytes | str | None:
    if path in unsaved:
        return unsaved[path]
    try:
        return path.read_bytes()
    except OSError:
        return None


def home_of(path: Path) -> tuple[Path, str]:
    """The folder that a file is imported from, and its dotted name there."""
    folder, names = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder, names = folder.parent, [folder.name, *names]
    return folder, ".".join(names)


@lru_cache(maxsize=64)
def library_source(name: str, is_model: bool) -> Source | None:
    """The model of a module, or the real source of one of ours."""
    stem = _HOME.joinpath(*name.split(".")[1:])
    for path in [MODELS / f"{name}.pyi"] if is_model else [stem / "__init__.py", stem.with_suffix(".py")]:
        if (data := contents(path, {})) is not None:
            return Source(path, name, data, is_library=True)
    return None


class Finder:
    """Finds the modules that one analysis follows, and notes each file that it depends on."""

    def __init__(self, roots: Sequence[Path], unsaved: Mapping[Path, str]) -> None:
        self.roots, self.unsaved = list(dict.fromkeys(roots)), unsaved
        self.own = ""  # The top package of the module that is analysed.
        self.digests: dict[Path, str] = {}
        self._homes: dict[str, list[Path]] = {}

    def read(self, path: Path, name: str) -> Source | None:
        data, self.own = contents(path, self.unsaved), self.own or name.partition(".")[0]
        source = None if data is None else parsed(path, name, data)
        self.digests[path] = source.digest if source else ""
        return source

    def find(self, name: str) -> Source | None:
        """A module of the project, or of an installed package that uses us. A bare folder is an empty module."""
        top = name.partition(".")[0]
        if top not in self._homes:
            self._homes[top] = [] if top == PACKAGE or top in sys.stdlib_module_names else self._search(top)
        stems = [home.joinpath(*name.split(".")) for home in self._homes[top]]
        for stem in stems:
            if source := self.read(stem / "__init__.py", name) or self.read(stem.with_suffix(".py"), name):
                return source
        return next((parsed(stem / "__init__.py", name, "") for stem in stems if stem.is_dir()), None)

    def reaches_us(self, start: Source) -> bool:
        """Whether a module imports this package, or imports one that does."""
        found, seen = [start], {start.name, ""}
        for source in islice(found, _MODULES_TO_SEARCH):
            if source.names_us:
                return True
            if len(found) < _MODULES_TO_SEARCH:
                names = [name for name in dict.fromkeys(source.imports) if name not in seen]
                seen.update(names)
                found += filter(None, map(self.find, names))
        return False

    def _search(self, top: str) -> list[Path]:
        folders = []
        for home in dict.fromkeys([*self.roots, *(Path(entry).absolute() for entry in sys.path if entry)]):
            candidates = home / top / "__init__.py", home / f"{top}.py"
            if any(path in self.unsaved or path.is_file() for path in candidates):
                is_installed = top != self.own and home.name in ("site-packages", "dist-packages")
                return [home] if not is_installed or _uses_us(home / top) else []
            if home in self.roots:
                self.digests |= dict.fromkeys(candidates, "")
                folders += [home] if (home / top).is_dir() else []
        return folders


def _uses_us(stem: Path) -> bool:
    walk = (Path(folder, name) for folder, _, names in _walk(stem) for name in sorted(names) if name.endswith(".py"))
    files = [stem.with_suffix(".py"), *islice(walk, _FILES_TO_SEARCH)]
    return any(isinstance(data := contents(path, {}), bytes) and PACKAGE.encode() in data for path in files)


def _walk(folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    for found in os.walk(folder):
        found[1].sort()
        yield found
