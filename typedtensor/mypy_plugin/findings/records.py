"""What is kept of each analysis beside mypy's cache.

mypy checks a module again only if it or the signatures that it imports have changed, but findings depend on bodies too.
So a module's cache key is a digest of all the files that its analysis read.
"""

import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from typedtensor.evaluator import Analysis, Project
from typedtensor.evaluator.sources import contents, digest_of


class Record(NamedTuple):
    sources: dict[str, str]
    coverage: tuple[int, int]
    has_findings: bool

    @property
    def key(self) -> str:
        return digest_of(json.dumps(self.sources, sort_keys=True))


class Records:
    def __init__(self, cache_folder: str, project: Project) -> None:
        self._folder = None if cache_folder == os.devnull else Path(cache_folder, "typedtensor")
        self._project = project
        self.made: dict[Path, Record] = {}
        self._digest = cache(self._read_digest)

    def _read_digest(self, path: str) -> str:
        data = contents(Path(path), self._project.unsaved)
        return "" if data is None else digest_of(data)

    def _file(self, path: Path) -> Path | None:
        return self._folder and self._folder / f"{digest_of(os.fsencode(path))}.json"

    def current(self, path: Path) -> Record | None:
        """The record of a module, unless a file that it depends on has changed since."""
        if path not in self.made and (file := self._file(path)):
            with suppress(OSError, ValueError, TypeError):  # Without one, the module is checked again.
                record = Record(*json.loads(file.read_bytes()))
                if all(self._digest(source) == digest for source, digest in record.sources.items()):
                    return record
        return self.made.get(path)

    def keep(self, path: Path, analysis: Analysis) -> None:
        sources = {str(source): digest for source, digest in analysis.sources.items()}
        self.made[path] = record = Record(sources, analysis.coverage, bool(analysis.findings))
        if file := self._file(path):
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(record), encoding="ascii")
