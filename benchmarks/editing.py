"""How long an editor waits for its hints after an edit of a 500-line model, beside dmypy's check of the same edit.

python -m benchmarks.editing [--rounds N]
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import count, product
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.checking import BLOCK, HEADER, model

DMYPY = [sys.executable, "-m", "mypy.dmypy"]
# What is replaced, and with what. Each edit brings a hint with the size `n` in it.
EDITS = {
    "in a method": ("        scores =", "        wide = tt.zeros(({n}, b, t, d))\n        scores ="),
    "in a constructor": ("        self.out =", "        self.table = tt.zeros(({n}, d))\n        self.out ="),
    "that reaches every function": ("\n\n\nclass", "\ntable = tt.zeros(({n}, 2))\nassert {n}\n\n\nclass"),
}


async def measure(folder: Path, rounds: int) -> dict[str, list[tuple[float, float]]]:
    source, file = model(HEADER, BLOCK), folder / "program.py"
    (folder / "mypy.ini").write_text("[mypy]\nplugins = typedtensor.mypy_plugin\nallow_redefinition = True\n")
    client, uri = LanguageClient("benchmark", "1"), file.as_uri()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda _: None)
    everything = types.Range(types.Position(0, 0), types.Position(2 * source.count("\n"), 0))

    async def ours(text: str) -> list[str]:
        change = types.TextDocumentContentChangeWholeDocument(text)
        document = types.VersionedTextDocumentIdentifier(uri=uri, version=next(versions))
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        request = types.InlayHintParams(types.TextDocumentIdentifier(uri), everything)
        return [str(hint.label) for hint in await client.text_document_inlay_hint_async(request) or ()]

    def daemon(text: str) -> None:
        file.write_text(text)
        subprocess.run([*DMYPY, "check", file.name], cwd=folder, check=True, stdout=sys.stderr)

    versions, times = count(1), defaultdict(list)
    await client.start_io(sys.executable, "-m", "typedtensor", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=folder.as_uri()))
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, source)))
    subprocess.run([*DMYPY, "start", "--", "--no-error-summary"], cwd=folder, check=True, stdout=sys.stderr)
    try:
        for size, (name, (old, new)) in product(range(700, 700 + rounds), EDITS.items()):
            await ours(source)
            daemon(source)
            text = source.replace(old, new.format(n=size), 1)
            start = time.perf_counter()
            hints = await ours(text)
            middle = time.perf_counter()
            daemon(text)
            times[name].append((middle - start, time.perf_counter() - middle))
            assert any(hint.startswith(f"({size}, ") for hint in hints), name
    finally:
        subprocess.run([*DMYPY, "stop"], cwd=folder, capture_output=True)
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7, help="the median of this many is shown")
    with tempfile.TemporaryDirectory() as folder:
        times = asyncio.run(measure(Path(folder), parser.parse_args().rounds))
    print("| An edit, in s | typedtensor lsp | dmypy | Ratio |\n|---|---|---|---|")
    for name, pairs in times.items():
        ours, peer = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {name} | {ours:.2f} | {peer:.2f} | **{peer / ours:.1f}×** |")


if __name__ == "__main__":
    main()
