"""The files that an editor has open, and keeping their findings abreast of their text."""

import asyncio
import gc
import os
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from typedtensor.cli.editor.all_errors import all_errors
from typedtensor.cli.inspection import Checked, Findings, Inspector, Report, Stopped
from typedtensor.evaluator.reports import lines_in
from typedtensor.evaluator.settings import SETTINGS_FILES

# Files that import the edited one wait for this long a pause in the typing, so as not to hold up the next key.
PAUSE_SECONDS = 0.5
_ANSWERED_SECONDS = 0.1  # By then the editor has had its hints.


class Document:
    def __init__(self, uri: str, path: Path, folder: Path) -> None:
        self.uri, self.path, self.folder = uri, path, folder
        self.text, self.version = "", 0
        self.lines = [""]
        self.findings = Findings()
        self.obstacle: Report | None = None  # What stopped the last check.
        self.files_read: frozenset[Path] = frozenset()
        self.is_current = asyncio.Event()
        self._last_checked: tuple[list[str], Findings] = [], Findings()

    def accept(self, answer: Checked | Stopped, text: str) -> None:
        """Take the answer for `text`. While that cannot be checked, unchanged lines keep their findings."""
        self.lines = lines_in(text)
        if isinstance(answer, Checked):
            self.findings, self.files_read = answer.findings(), frozenset(answer.analysis.sources)
            self.obstacle, self._last_checked = None, (self.lines, self.findings)
            return
        lines, findings = self._last_checked
        blocks = SequenceMatcher(None, lines, self.lines).get_matching_blocks()
        new_lines = {old + step: new + step for old, new, count in blocks for step in range(1, count + 1)}
        self.findings, self.obstacle = findings.moved(new_lines.get), answer.report


class Documents:
    """Checks one document at a time, the last edited first, and calls `publish` when one is up to date.

    With `for_mypy`, the options of `typedtensor check`, that command's errors follow once it has finished.
    """

    def __init__(self, is_strict: bool, for_mypy: Sequence[str] | None, publish: Callable[[Document], None]) -> None:
        self.open: dict[str, Document] = {}
        self._for_mypy, self._publish = for_mypy, publish
        self._inspector = Inspector(is_strict, shows_inherited=False)
        self._waiting_for_mypy: dict[Document, None] = {}
        self._mypy_task: asyncio.Task[None] | None = None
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
            self._waiting_for_mypy.pop(document, None)
            document.is_current.set()
            self._schedule(self._readers_of(document), is_urgent=False)

    def files_changed(self) -> None:
        """Something on disk is different, which may be a setting, a rule, or a module that was missing."""
        self._inspector.forget()
        self._schedule(self.open.values(), is_urgent=False)

    async def current(self, uri: str) -> Document | None:
        """A document, once its findings are those of its latest text."""
        if document := self.open.get(uri):
            if document in self._waiting:
                self._schedule([document], is_urgent=True)
            await document.is_current.wait()
        return self.open.get(uri)

    def stop(self) -> None:
        for task in filter(None, (self._task, self._mypy_task)):
            task.cancel()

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
            texts = self._texts(document)
            answer = await asyncio.to_thread(self._inspector.inspect, document.path, document.folder, texts)
            document.accept(answer, texts[document.path])
            asyncio.get_running_loop().call_later(_ANSWERED_SECONDS, gc.collect)
            if self._is_latest(document):
                document.is_current.set()
                self._publish(document)
                self._waiting_for_mypy[document] = None
                if self._for_mypy is not None and (self._mypy_task is None or self._mypy_task.done()):
                    self._mypy_task = asyncio.create_task(self._run_mypy(self._for_mypy))

    async def _run_mypy(self, arguments: Sequence[str]) -> None:
        while self._waiting_for_mypy:
            document, _ = self._waiting_for_mypy.popitem()
            findings, texts = document.findings, self._texts(document)
            reports = await asyncio.to_thread(all_errors, document.path, document.folder, texts, arguments)
            if self._is_latest(document) and document.findings is findings and document.obstacle is None:
                # If mypy was stopped, it has none of ours.
                kept = (
                    findings.reports
                    if any(each.code is None and each.severity == "warning" for each in reports)
                    else ()
                )
                document.findings = findings._replace(reports=(*kept, *reports))
                self._publish(document)

    def _texts(self, document: Document) -> dict[Path, str]:
        return {each.path: each.text for each in (*self.open.values(), document)}

    def _is_latest(self, document: Document) -> bool:
        return document not in self._waiting and self.open.get(document.uri) is document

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
