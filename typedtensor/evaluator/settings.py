"""A project's settings for us: `[tool.typedtensor]` in pyproject.toml, or `[typedtensor]` in an INI file of mypy's."""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from typedtensor.evaluator.reports import is_installed
from typedtensor.evaluator.sources import PACKAGE

ENTRY_POINTS = "typedtensor.rules"
_TABLE = "typedtensor"
SETTINGS_FILES = ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg")
BOOLEANS = dict.fromkeys(("1", "yes", "true", "on"), True) | dict.fromkeys(("0", "no", "false", "off"), False)
_REPOSITORY_MARKS = (".git", ".hg")


class SettingsError(Exception):
    """A project's settings, or the rules that they name, cannot be read."""


class ProjectSettings(NamedTuple):
    rules: tuple[str, ...] = ()  # The modules to import for their rules.
    strict_shapes: bool = False
    folder: Path | None = None  # Where the settings are, and so where those modules are looked for first.


def project_settings(config_file: str | None, folder: Path | None = None) -> ProjectSettings:
    """The first table of ours that is found. `config_file` is the one that mypy chose, which need not be that file."""
    for path in settings_files(config_file, folder or Path.cwd()):
        if path.is_file() and (table := sections_in(path, _TABLE).get(_TABLE)) is not None:
            return _understood(table, path)
    return ProjectSettings()


def settings_files(config_file: str | None, start: Path) -> Iterator[Path]:
    """mypy's own file; then those from the working folder up to the repository's root; then those beside mypy's."""
    chosen = [Path(config_file).resolve()] if config_file else []
    yield from chosen
    for folder in (start, *start.parents):
        yield from (folder / name for name in SETTINGS_FILES)
        if any((folder / mark).exists() for mark in _REPOSITORY_MARKS):
            break
    yield from (path.with_name(name) for path in chosen for name in SETTINGS_FILES)


def sections_in(path: Path, tool: str) -> Mapping[str, Any]:
    """The tables under `tool` in a TOML file, or an INI file's sections. One that never names `tool` is not parsed."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if tool not in text:
        return {}
    import configparser
    import tomllib

    try:
        if path.suffix.lower() == ".toml":
            return dict(tomllib.loads(text).get("tool", {}))
        parser = configparser.RawConfigParser()
        parser.read_string(text, path.name)
    except (tomllib.TOMLDecodeError, configparser.Error) as error:
        _refuse(path, str(error))
    return dict(parser)


def search_path(folder: Path, mypy_path: Iterable[str]) -> list[Path]:
    """Where mypy looks for modules, when it is run in `folder` with that setting."""
    listed = [*os.environ.get("MYPYPATH", "").split(os.pathsep), *mypy_path, os.curdir]
    return [Path(os.path.abspath(folder / each)) for each in listed if each]


def _understood(table: object, path: Path) -> ProjectSettings:
    if not isinstance(table, Mapping):
        _refuse(path, f"tool.{_TABLE} must be a table, got {table!r}")
    rules = table.get("rules", [])
    if isinstance(rules, str):
        rules = rules.replace(",", " ").split()
    if not isinstance(rules, list) or not all(isinstance(name, str) for name in rules):
        _refuse(path, f"rules must be a list of module names, got {rules!r}")
    written = table.get("strict-shapes", table.get("strict_shapes", False))  # The second is how mypy spells its own.
    strict = BOOLEANS.get(str(written).lower())
    if strict is None:
        _refuse(path, f"strict-shapes must be true or false, got {written!r}")
    return ProjectSettings(tuple(rules), strict, path.parent)


def _refuse(path: Path, complaint: str) -> NoReturn:
    raise SettingsError(f"{path}: error: {complaint}")


# For each module of rules, the source of every module that importing it brought in, by that module's name.
_loaded: dict[str, dict[str, tuple[Path, bytes]]] = {}


def load_rules(settings: ProjectSettings) -> list[bytes]:
    """Register other packages' rules, and give their source.

    Only the modules that hold rules are imported, never the checked program.
    """
    names = [*_installed_rules(), *settings.rules]
    home = [str(settings.folder)] if settings.folder else []
    sys.path[:0] = home
    try:
        return [text for name in names for _, (_, text) in sorted(_load(name).items())]
    finally:
        del sys.path[: len(home)]


def _installed_rules() -> list[str]:
    """Importing `importlib.metadata` takes a good part of a check, so first see whether any package names us."""
    lists = (path for folder in sys.path for path in Path(folder).glob("*-info/entry_points.txt"))
    if not any(ENTRY_POINTS.encode() in path.read_bytes() for path in lists):
        return []
    from importlib.metadata import entry_points

    return [entry.module for entry in entry_points(group=ENTRY_POINTS)]


def _load(name: str) -> dict[str, tuple[Path, bytes]]:
    """A language server outlives edits to rules, so it imports them again."""
    if name in _loaded:
        if all(path.is_file() and path.read_bytes() == text for path, text in _loaded[name].values()):
            return _loaded[name]
        for module, (path, _) in _loaded.pop(name).items():
            if not is_installed(path):
                sys.modules.pop(module, None)
        importlib.invalidate_caches()
    importlib.import_module(f"{PACKAGE}.shapes.rules")  # Another package's rule may take the place of one of these.
    before = set(sys.modules)
    try:
        importlib.import_module(name)
    except Exception as error:
        raise SettingsError(f"{PACKAGE}: error: cannot load the rules in {name}: {error!r}") from error
    given = sys.stdlib_module_names | {PACKAGE}
    brought = {name, *(each for each in sys.modules.keys() - before if each.partition(".")[0] not in given)}
    files = {each: Path(getattr(sys.modules[each], "__file__", None) or "") for each in brought}
    _loaded[name] = {each: (path, path.read_bytes()) for each, path in files.items() if path.suffix == ".py"}
    return _loaded[name]
