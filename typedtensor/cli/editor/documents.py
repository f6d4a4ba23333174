"""The files that an editor has open, and keeping their findings abreast of their text."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from typedtensor.cli.editor.findings import Checked, Findings, Memory, Report, Request, Stopped
from typedtensor.cli.editor.worker import Worker
from typedtensor.cli.syntax import lines_of

SETTINGS_FILES = ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg")
# Files that import the edited one wait for this long a pause in the typing, so as not to hold up the next key.
PAUSE_SECONDS = 0.5


class Document:
    def __init__(self, uri: str, path: str, folder: str) -> None:
        self.uri, self.path, self.folder = uri, path, folder
        self.text, self.version = "", 0
        self.lines = [""]
        self.findings = Findings()
        self.obstacle: Report | None = None  # What stopped the last check.
        self.memory: Memory | None = None
        self.files_read: frozenset[str] = frozenset()
        self.is_current = asyncio.Event()
        self._last_checked: tuple[list[str], Findings] = [], Findings()

    def accept(self, answer: Checked | Stopped, text: str) -> None:
        """Take the answer for `text`. While that cannot be checked, unchanged lines keep their findings."""
        self.lines = lines_of(text)
        if isinstance(answer, Checked):
            self.findings, self.memory, self.files_read = answer
            self.obstacle, self._last_checked = None, (self.lines, self.findings)
            return
        lines, findings = self._last_checked
        blocks = SequenceMatcher(None, lines, self.lines).get_matching_blocks()
        new_lines = {old + step: new + step for old, new, count in blocks for step in range(1, count + 1)}
        self.findings, self.obstacle = findings.moved(new_lines.get), answer.report


class Documents:
    """Checks one document at a time, the last edited first, and calls `publish` when one is up to date."""

    def __init__(self, arguments: Sequence[str], wants_all_errors: bool, publish: Callable[[Document], None]) -> None:
        self.open: dict[str, Document] = {}
        self._arguments, self._wants_all_errors, self._publish = tuple(arguments), wants_all_errors, publish
        self._worker = Worker()
        self._waiting: dict[Document, bool] = {}  # For each, whether someone is waiting to see it.
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def edit(self, document: Document, text: str, version: int) -> None:
        self.open[document.uri] = document
        document.text, document.version = text.removeprefix("\ufeff"), version
        self._schedule(self._readers_of(document), is_urgent=False)
        self._schedule([document], is_urgent=True)

    def close(self, uri: str) -> None:
        if document := self.open.pop(uri, None):
            self._waiting.pop(document, None)
            document.is_current.set()
            self._schedule(self._readers_of(document), is_urgent=False)

    def files_changed(self, saved: Document | None = None) -> None:
        """Something on disk is different, which may be a setting, a rule, or a module that was missing."""
        if saved:
            saved.memory = None
        self._schedule(self.open.values(), is_urgent=False)

    async def current(self, uri: str) -> Document | None:
        """A document, once its findings are those of its latest text."""
        if document := self.open.get(uri):
            if document in self._waiting:
                self._schedule([document], is_urgent=True)
            await document.is_current.wait()
        return self.open.get(uri)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._worker.close()

    def _readers_of(self, document: Document) -> list[Document]:
        return [each for each in self.open.values() if each.obstacle or document.path in each.files_read]

    def _schedule(self, documents: Iterable[Document], is_urgent: bool) -> None:
        for document in documents:
            document.is_current.clear()
            self._waiting[document] = self._waiting.pop(document, False) or is_urgent
        self._news.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._waiting:
            self._news.clear()
            document = max(reversed(self._waiting), key=self._waiting.__getitem__)
            if not self._waiting[document] and await self._is_interrupted():
                continue
            del self._waiting[document]
            texts = {each.path: each.text for each in (*self.open.values(), document)}
            request = Request(
                document.path, texts, document.folder, self._arguments, document.memory, self._wants_all_errors
            )
            document.accept(await asyncio.to_thread(self._worker.check, request), texts[document.path])
            if document not in self._waiting and self.open.get(document.uri) is document:
                document.is_current.set()
                self._publish(document)

    async def _is_interrupted(self) -> bool:
        try:
            return await asyncio.wait_for(self._news.wait(), PAUSE_SECONDS)
        except TimeoutError:
            return False


def project_folder(path: Path, workspaces: Iterable[Path]) -> Path:
    """Where `typedtensor check` would be run: at the nearest settings, or else in the workspace, or by the file."""
    workspaces = set(workspaces)
    existing = [folder for folder in path.parents if folder.is_dir()]
    for folder in existing:
        if folder in workspaces or any(os.path.exists(folder / name) for name in (*SETTINGS_FILES, ".git")):
            return folder
    return existing[0]
