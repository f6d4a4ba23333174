"""Other text in place of some files, for mypy: a notebook's program, or what an editor has not saved."""

import os
import stat
import zlib
from collections.abc import Mapping

from mypy.fscache import FileSystemCache
from mypy.util import hash_digest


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
