"""The findings that a project has told mypy to ignore, read with no mypy, so that an editor and CI agree."""

import io
import re
import tokenize
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from typedtensor.evaluator import Finding
from typedtensor.evaluator.reports import ignoring_lines
from typedtensor.evaluator.settings import BOOLEANS, search_path, sections_in, settings_files

_IGNORE = re.compile(r"#\s*type:\s*ignore(?!\w)\s*(?:\[([^]]*)\])?")
_INLINE = re.compile(r"""([\w-]+)(?:\s*=\s*("[^"]*"|[^,]*))?""")

Section = Mapping[str, Any]


class MypySettings:
    """The first of mypy's files that has a section for it."""

    def __init__(self, folder: Path) -> None:
        self._sections: list[tuple[str, Section]] = []  # Each with a pattern of modules, and the general one first.
        listed: list[str] = []
        for path in filter(Path.is_file, settings_files(None, folder)):
            if found := _sections_in(path):
                self._sections, written = found, _listed(found[0][1].get("mypy_path", []), r"[,:](?![\\/])")
                listed = [each.replace("$MYPY_CONFIG_FILE_DIR", str(path.parent)) for each in written]
                break
        self.roots = search_path(folder, listed)

    def sections_for(self, module: str) -> list[Section]:
        """Those that hold for a module, the most particular last. `a.*` covers `a` too."""
        found = sorted(self._sections, key=lambda each: ("*" not in each[0], len(each[0])))
        return [section for pattern, section in found if fnmatchcase(module, pattern) or f"{module}.*" == pattern]


def _sections_in(path: Path) -> list[tuple[str, Section]]:
    sections = sections_in(path, "mypy")
    if "mypy" not in sections:
        return []
    if path.suffix == ".toml":
        tables = sections["mypy"].get("overrides", [])
        overrides = [(name, each) for each in tables for name in _listed(each.get("module", []))]
    else:
        overrides = [(name, sections[key]) for key in sections if key.startswith("mypy-") for name in _listed(key[5:])]
    return [("*", sections["mypy"]), *overrides]


def _listed(value: Any, separator: str = ",") -> list[str]:
    return [each.strip('" \n') for each in (re.split(separator, value) if isinstance(value, str) else value)]


def is_ignored_in(lines: list[str], settings: MypySettings, module: str) -> Callable[[Finding], bool]:
    inline = (_INLINE.findall(line[7:]) for line in lines if line.startswith("# mypy:"))
    comments = [{key.replace("-", "_"): value or True for key, value in found} for found in inline]
    disabled: set[str] = set()
    ignores_all = False
    for section in (*settings.sections_for(module), *comments):
        disabled |= set(_listed(section.get("disable_error_code", [])))
        disabled -= set(_listed(section.get("enable_error_code", [])))
        ignores_all = BOOLEANS.get(str(section.get("ignore_errors")).lower(), ignores_all)
    ignored: dict[int, list[str]] = {}
    is_before_code = True
    for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
        if token.type == tokenize.COMMENT and (found := _IGNORE.match(token.string)):
            ignored[token.start[0]] = _listed(found[1]) if found[1] else []
            ignores_all |= is_before_code and not found[1]
        is_before_code &= token.type in (tokenize.COMMENT, tokenize.NL)

    def is_ignored(finding: Finding) -> bool:
        codes = {finding.code, finding.annotation}
        listed = (ignored[line] for line in ignoring_lines(finding) if line in ignored)
        return ignores_all or finding.code in disabled or any(not each or not codes.isdisjoint(each) for each in listed)

    return is_ignored
