"""`typedtensor lsp`: the language server."""

import gc
import zlib
from collections.abc import Sequence
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygls.workspace import ServerTextPosition

from typedtensor.cli.editor.documents import Document, Documents, project_folder
from typedtensor.cli.inspection import Report, Span
from typedtensor.evaluator.settings import SETTINGS_FILES

NAME = "typedtensor"
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


class Server(LanguageServer):
    def __init__(self, is_strict: bool, for_mypy: Sequence[str] | None) -> None:
        # pygls applies partial edits by lines that also break at a form feed or U+2028, as no editor's do.
        super().__init__(NAME, "1", text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.documents = Documents(is_strict, for_mypy, self._publish)
        self.was_shut_down = False
        self._wants_all_errors = for_mypy is not None

    def new_document(self, uri: str) -> Document:
        folders = (self.workspace.root_uri, *self.workspace.folders)
        workspaces = [Path(path).resolve() for folder in folders if (path := folder and to_fs_path(folder))]
        if file := to_fs_path(uri):
            path = Path(file).parent.resolve() / Path(file).name
        else:  # A buffer that was never saved.
            path = [*workspaces, Path.cwd()][0] / f"unsaved_{zlib.crc32(uri.encode()):x}.py"
        return Document(uri, path, project_folder(path, workspaces))

    def position_of(self, line: int, column: int, document: Document) -> types.Position:
        return self.workspace.position_codec.position_to_client_units(
            document.lines, ServerTextPosition(line - 1, column)
        )

    def range_of(self, span: Span, document: Document) -> types.Range:
        return types.Range(self.position_of(*span[:2], document), self.position_of(*span[2:], document))

    def _publish(self, document: Document) -> None:
        reports = [*document.findings.reports, *filter(None, [document.obstacle])]
        # Syntax errors are for the editor's usual server.
        shown = [
            self._diagnostic(each, document) for each in reports if each.code != "syntax" or self._wants_all_errors
        ]
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(document.uri, shown, document.version))
        workspace = self.client_capabilities.workspace
        # An editor asks for hints after an edit, but cannot know that an edit to another file has changed them.
        if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self.workspace_inlay_hint_refresh(None)

    def _diagnostic(self, report: Report, document: Document) -> types.Diagnostic:
        place, severity = self.range_of(report.span, document), _SEVERITIES[report.severity]
        message = "\n".join(filter(None, (report.message, report.hint)))
        return types.Diagnostic(range=place, message=message, severity=severity, code=report.code, source=NAME)


def _initialized(server: Server, _: types.InitializedParams) -> None:
    workspace = server.client_capabilities.workspace
    if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
        watchers = [types.FileSystemWatcher(f"**/{name}") for name in ("*.py", "*.pyi", *SETTINGS_FILES)]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        registration = types.Registration(NAME, types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(types.RegistrationParams([registration]))


def _opened(server: Server, params: types.DidOpenTextDocumentParams) -> None:
    opened = params.text_document
    server.documents.close(opened.uri)
    server.documents.edit(server.new_document(opened.uri), opened.text, opened.version)


def _changed(server: Server, params: types.DidChangeTextDocumentParams) -> None:
    uri, version = params.text_document.uri, params.text_document.version
    if document := server.documents.open.get(uri):
        server.documents.edit(document, server.workspace.get_text_document(uri).source, version)


def _closed(server: Server, params: types.DidCloseTextDocumentParams) -> None:
    server.documents.close(params.text_document.uri)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


def _files_changed(server: Server, _: object) -> None:
    server.documents.files_changed()


async def _hints(server: Server, params: types.InlayHintParams) -> list[types.InlayHint] | None:
    if (document := await server.documents.current(params.text_document.uri)) is None:
        return None
    ends = ((each.span, each.text) for each in document.findings.shapes if each.has_hint)
    places = ((server.position_of(span.end_line, span.end_column, document), text) for span, text in ends)
    return [
        types.InlayHint(position, text, kind=types.InlayHintKind.Type, padding_left=True)
        for position, text in places
        if params.range.start <= position <= params.range.end
    ]


async def _hover(server: Server, params: types.HoverParams) -> types.Hover | None:
    """The innermost expression with a shape that the cursor is in. On an operator or a method, that is its result."""
    if (document := await server.documents.current(params.text_document.uri)) is None:
        return None
    lines = [f"{line}\n" for line in document.lines]
    position = server.workspace.position_codec.position_from_client_units(lines, params.position)
    cursor = position.line + 1, position.character
    around = [each for each in document.findings.shapes if each.span[:2] <= cursor < each.span[2:]]
    if not around:
        return None
    innermost = max(around, key=lambda each: (each.span[:2], -each.span.end_line, -each.span.end_column))
    contents = types.MarkupContent(types.MarkupKind.PlainText, innermost.text)
    return types.Hover(contents, server.range_of(innermost.span, document))


def _shut_down(server: Server, _: None) -> None:
    server.was_shut_down = True
    server.documents.stop()


def serve(is_strict: bool, for_mypy: Sequence[str] | None) -> int:
    """Talk to an editor until it leaves. With `for_mypy`, its options, `typedtensor check` runs too."""
    server = Server(is_strict, for_mypy)
    server.feature(types.INITIALIZED)(_initialized)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_changed)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(_files_changed)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(_files_changed)
    server.feature(types.TEXT_DOCUMENT_INLAY_HINT)(_hints)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(types.SHUTDOWN)(_shut_down)
    gc.freeze()
    gc.disable()  # A check's many objects are collected once it has been answered, and not while someone waits.
    server.start_io()
    return int(not server.was_shut_down)  # As the protocol asks.
