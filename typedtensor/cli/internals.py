"""All that the commands use of mypy's insides, beyond its options and its build function."""

import os
import stat
import zlib
from collections.abc import Mapping

from mypy.build import BuildResult
from mypy.errorcodes import error_codes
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


def is_plugin_code(code: str | None) -> bool:
    return code in error_codes and error_codes[code or ""].category == "typedtensor"


def sources_read(result: BuildResult) -> dict[str, str]:
    """The absolute path of each file in a build, with a hash of its text."""
    hashes = ((state.path, state.source_hash or state.meta_source_hash) for state in result.graph.values())
    return {os.path.abspath(path): digest or "" for path, digest in hashes if path}
