"""`typedtensor lsp`, through pytest-lsp's client."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import wraps

import pytest

pytest.importorskip("pytest_lsp")

import pytest_lsp
from lsprotocol import types

MODEL = """\
import typedtensor as tt
from typedtensor import nn

def model() -> None:
    x = tt.zeros((5, 3))
    x = nn.Linear(3, 4)(x).relu()
    count: int = "not ours to report"
"""
HINTS = [(4, 5, "(5, 3) f32"), (5, 5, "(5, 4) f32")]
BUG = "    x + tt.ones((3,))\n"


class Editor:
    def __init__(self, client, folder):
        self.client, self.folder, self.versions = client, folder, {}

    def uri(self, name):
        return name if ":" in name else (self.folder / name).as_uri()

    def type(self, name, text):
        uri = self.uri(name)
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        if version == 1:
            item = types.TextDocumentItem(uri, "python", version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        else:
            identifier = types.VersionedTextDocumentIdentifier(uri=uri, version=version)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(identifier, [change]))

    def close(self, name):
        del self.versions[self.uri(name)]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.named(name)))

    def save(self, name):
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(self.named(name)))

    def named(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    async def hints(self, name):
        everything = types.Range(types.Position(0, 0), types.Position(1000, 0))
        hints = await self.client.text_document_inlay_hint_async(types.InlayHintParams(self.named(name), everything))
        return [(hint.position.line, hint.position.character, hint.label) for hint in hints]

    async def diagnostics(self, name):
        await self.hints(name)  # They are published before the hints are given.
        return list(self.client.diagnostics[self.uri(name)])

    async def codes(self, name):
        return [(each.range.start.line, each.code) for each in await self.diagnostics(name)]

    async def until(self, name, is_wanted):
        """mypy's errors come a moment after ours."""
        while not is_wanted(found := await self.diagnostics(name)):
            await asyncio.sleep(0.05)
        return [(each.range.start.line, each.code) for each in found]

    async def hover(self, name, line, character):
        params = types.HoverParams(self.named(name), types.Position(line, character))
        hover = await self.client.text_document_hover_async(params)
        return hover and (hover.range.start.character, hover.range.end.character, hover.contents.value)


@pytest.fixture
def editing(tmp_path, editor_cache):
    @asynccontextmanager
    async def start(*options, encoding="utf-16"):
        command = [sys.executable, "-m", "typedtensor", "lsp", "--cache-dir", str(editor_cache), *options]
        client = await pytest_lsp.ClientServerConfig(server_command=command).start()
        capabilities = types.ClientCapabilities(general=types.GeneralClientCapabilities(position_encodings=[encoding]))
        await client.initialize_session(types.InitializeParams(capabilities, root_uri=tmp_path.as_uri()))
        try:
            async with asyncio.timeout(240):
                yield Editor(client, tmp_path)
        finally:
            await client.shutdown_session()
            await client.stop()

    return start


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@in_a_loop
async def test_unsaved_text_gets_hints_hovers_and_diagnostics(editing, tmp_path):
    (tmp_path / "model.py").write_text("saved = 1\n")
    async with editing() as editor:
        editor.type("model.py", MODEL)
        assert (await editor.hints("model.py"), await editor.codes("model.py")) == (HINTS, [])
        assert await editor.hover("model.py", 5, 24) == (24, 25, "(5, 3) f32")
        assert await editor.hover("model.py", 5, 12) == (8, 26, "(5, 4) f32")
        assert await editor.hover("model.py", 6, 5) is None

        editor.type("model.py", MODEL + BUG)
        (bug,) = await editor.diagnostics("model.py")
        assert (str(bug.range), bug.code) == ("7:4-7:21", "shape")
        assert bug.message.startswith("add: shapes (5, 4) and (3) do not broadcast")

        editor.type("model.py", MODEL.replace("    x = nn", "    half = tt.ones((\n    x = nn") + BUG)
        assert await editor.hints("model.py") == [HINTS[0], (6, 5, "(5, 4) f32")]
        assert await editor.codes("model.py") == [(8, "shape")]

        for width in range(5, 10):
            editor.type("model.py", MODEL.replace("3, 4", f"3, {width}"))
        assert (await editor.hints("model.py"), await editor.codes("model.py")) == (
            [HINTS[0], (5, 5, "(5, 9) f32")],
            [],
        )


@pytest.mark.slow
@pytest.mark.parametrize(("codec", "width"), [("utf-8", 1), ("utf-16", 2), ("utf-32", 4)])
@in_a_loop
async def test_positions_are_in_the_editors_units(editing, codec, width):
    line = "note = '😀é\u2028'; größe = tt.ones((2,)); größe.reshape((3,))"

    def after(part):
        return len(line[: line.index(part) + len(part)].encode(codec + "-le" * (width > 1))) // width

    async with editing(encoding=codec) as editor:
        editor.type("größe 😀.py", f"\ufeff# coding: latin-1\r\nimport typedtensor as tt\r\n\f\r\n{line}\r\n")
        assert await editor.hints("größe 😀.py") == [(3, after("größe"), "(2) f32")]
        assert await editor.hover("größe 😀.py", 3, after("; g")) == (after("; "), after("größe"), "(2) f32")
        (bug,) = await editor.diagnostics("größe 😀.py")
        assert (bug.range.start.character, bug.range.end.character) == (after(")); "), after(line))


@pytest.mark.slow
@in_a_loop
async def test_other_files_and_a_renamed_one(editing, tmp_path):
    weights = "import typedtensor as tt\nw = tt.ones((2, 3))\n"
    (tmp_path / "weights.py").write_text(weights)
    async with editing() as editor:
        editor.type("user.py", "from weights import w\ndef f() -> None:\n    y = w.sum(0)\n")
        assert await editor.hints("user.py") == [(2, 5, "(3) f32")]
        editor.type("weights.py", weights.replace("3", "4"))
        assert await editor.hints("user.py") == [(2, 5, "(4) f32")]
        editor.type("weights.py", weights + "(")
        assert (await editor.hints("user.py"), await editor.codes("user.py")) == ([], [])
        editor.close("weights.py")  # Without saving.
        assert (await editor.hints("user.py"), await editor.codes("user.py")) == ([(2, 5, "(3) f32")], [])

        editor.type("weights.py", weights + "w @ w\n")
        assert await editor.codes("weights.py") == [(2, "shape")]
        (tmp_path / "weights.py").rename(tmp_path / "moved.py")
        editor.close("weights.py")
        for name in ("moved.py", "untitled:Untitled-1", "gone/script"):
            editor.type(name, weights + "w @ w\n")
            assert await editor.codes(name) == [(2, "shape")]
        assert (list(editor.client.diagnostics[editor.uri("weights.py")]), await editor.hints("user.py")) == ([], [])


@in_a_loop
async def test_the_settings_of_the_nearest_project_hold(editing, tmp_path):
    (tmp_path / "inner").mkdir()
    settings, rules = tmp_path / "inner" / "pyproject.toml", tmp_path / "inner" / "own_rules.py"
    settings.write_text('[[tool.mypy.overrides]]\nmodule = "model"\ndisable_error_code = ["shape"]\n[tool.mypy]\n')
    async with editing() as editor:
        editor.type("inner/model.py", MODEL + BUG)
        assert await editor.codes("inner/model.py") == []
        settings.write_text('[tool.typedtensor]\nrules = ["own_rules"]\n')
        editor.save("inner/model.py")
        assert "cannot load the rules in own_rules" in (await editor.diagnostics("inner/model.py"))[-1].message
        for result, codes in (("x", [(7, "shape")]), ("type(x)((5, 3), x.dtype)", [])):
            rule = "from typedtensor.shapes.registry import rule\n@rule('Tensor.relu')\ndef relu(op, x): return"
            rules.write_text(f"{rule} {result}\n")
            editor.save("inner/model.py")
            assert await editor.codes("inner/model.py") == codes


@pytest.mark.slow
@in_a_loop
async def test_all_errors_adds_those_of_mypy_and_outlives_its_crash(editing, tmp_path):
    (tmp_path / "fatal.py").write_text("import os\nos._exit(70)\n")
    async with editing("--all-errors") as editor:
        editor.type("model.py", MODEL + BUG)
        assert await editor.until("model.py", lambda found: len(found) > 1) == [(6, "assignment"), (7, "shape")]
        (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = fatal.py\n")
        editor.type("model.py", MODEL + BUG + "\n")
        assert await editor.until("model.py", lambda found: len(found) > 1) == [(7, "shape"), (0, None)]
        assert await editor.hints("model.py") == HINTS


def test_an_exit_with_no_shutdown_is_a_failure():
    body = b'{"jsonrpc": "2.0", "method": "exit"}'
    message = b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    done = subprocess.run([sys.executable, "-m", "typedtensor", "lsp"], input=message, capture_output=True, timeout=60)
    assert done.returncode == 1
