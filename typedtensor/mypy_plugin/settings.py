"""A project's settings for us: `[tool.typedtensor]` in pyproject.toml, or `[typedtensor]` in an INI file of mypy's."""

import configparser
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from mypy.errors import CompileError

_TABLE = "typedtensor"
_FILES = ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg")
_REPOSITORY_MARKS = (".git", ".hg")


class ProjectSettings(NamedTuple):
    rules: tuple[str, ...] = ()  # The modules to import for their rules.
    strict_shapes: bool = False
    folder: Path | None = None  # Where the settings are, and so where those modules are looked for first.


def project_settings(config_file: str | None) -> ProjectSettings:
    """The first table of ours that is found. `config_file` is the one that mypy chose, which need not be that file."""
    for path in _candidates(config_file):
        if path.is_file() and (table := _table_in(path)) is not None:
            return _understood(table, path)
    return ProjectSettings()


def _candidates(config_file: str | None) -> Iterator[Path]:
    """mypy's own file; then those from the working folder up to the repository's root; then those beside mypy's."""
    chosen = [Path(config_file).resolve()] if config_file else []
    yield from chosen
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield from (folder / name for name in _FILES)
        if any((folder / mark).exists() for mark in _REPOSITORY_MARKS):
            break
    yield from (path.with_name(name) for path in chosen for name in _FILES)


def _table_in(path: Path) -> object:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if _TABLE not in text:  # A fault in a file that says nothing of us is not ours to report.
        return None
    try:
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text).get("tool", {}).get(_TABLE)
        parser = configparser.RawConfigParser()
        parser.read_string(text, path.name)
    except (tomllib.TOMLDecodeError, configparser.Error) as error:
        _refuse(path, str(error))
    return parser[_TABLE] if parser.has_section(_TABLE) else None


def _understood(table: object, path: Path) -> ProjectSettings:
    if not isinstance(table, Mapping):
        _refuse(path, f"tool.{_TABLE} must be a table, got {table!r}")
    rules = table.get("rules", [])
    if isinstance(rules, str):
        rules = rules.replace(",", " ").split()
    if not isinstance(rules, list) or not all(isinstance(name, str) for name in rules):
        _refuse(path, f"rules must be a list of module names, got {rules!r}")
    written = table.get("strict-shapes", table.get("strict_shapes", False))  # The second is how mypy spells its own.
    strict = configparser.RawConfigParser.BOOLEAN_STATES.get(str(written).lower())
    if strict is None:
        _refuse(path, f"strict-shapes must be true or false, got {written!r}")
    return ProjectSettings(tuple(rules), strict, path.parent)


def _refuse(path: Path, complaint: str) -> NoReturn:
    raise CompileError([f"{path}: error: {complaint}"])
