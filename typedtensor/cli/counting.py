"""How many of a project's tensor expressions have known shapes.

mypy does not check a module again until it changes, so each module's count is kept beside mypy's cache.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mypy.modulefinder import BuildSource
from mypy.plugin import ReportConfigContext

from typedtensor.mypy_plugin.bodies import Project
from typedtensor.mypy_plugin.names import is_ours

_FILE = "shapes-known.json"
_INSTALLED = {"site-packages", "dist-packages"}


class Counts:
    def __init__(self, cache_folder: str, sources: Sequence[BuildSource]) -> None:
        self._file = None if cache_folder == os.devnull else Path(cache_folder, _FILE)
        self._named = {source.module for source in sources}
        # For each file: the digest of its text, the expressions with known shapes, and all of them.
        self._kept: dict[str, tuple[str, int, int]] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):  # Without them, modules are checked again.
            kept = json.loads(self._file.read_bytes()) if self._file else {}
            self._kept = {path: (digest, int(known), int(total)) for path, (digest, known, total) in kept.items()}

    def _is_counted(self, module: str, path: str) -> bool:
        is_library = is_ours(module) or not path.endswith(".py") or not _INSTALLED.isdisjoint(Path(path).parts)
        return module in self._named or not is_library

    def _current(self, path: str) -> tuple[str, int, int] | None:
        kept = self._kept.get(os.path.abspath(path))
        return kept if kept and kept[0] == _digest(path) else None

    def cache_key(self, module: ReportConfigContext) -> str:
        """With this, mypy checks again any module whose count is missing, or that was last checked without counting."""
        if not self._is_counted(module.id, module.path):
            return ""
        return "uncounted" if module.is_check and self._current(module.path) is None else "counted"

    def line(self, paths: Mapping[str, str], project: Project) -> str:
        """The closing line for a run that read the modules at `paths`. Their counts are kept for the next."""
        counts: dict[str, tuple[str, int, int]] = {}
        for module, path in paths.items():
            if self._is_counted(module, path):
                state = project.modules.get(module)
                seen = list(state.seen.values()) if state else []
                kept = None if state else self._current(path)
                counts[os.path.abspath(path)] = kept or (_digest(path), sum(seen), len(seen))
        if self._file:
            with suppress(OSError):
                self._file.write_text(json.dumps(self._kept | counts))
        known, total = sum(known for _, known, _ in counts.values()), sum(total for _, _, total in counts.values())
        return f"Shapes known for {known} of {total} tensor expressions"


def _digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return ""
