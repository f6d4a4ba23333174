"""mypy's own errors for `lsp --all-errors`. mypy keeps global state, so each check has a process to itself."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from typedtensor.cli.inspection import Report, Span, stopped_by

# A first check reads every import, which takes minutes for the largest packages.
LONGEST_CHECK_SECONDS = 600


def all_errors(path: Path, folder: Path, unsaved: Mapping[Path, str], arguments: Sequence[str]) -> list[Report]:
    """What `typedtensor check` would report in a file, if the editor's texts were saved."""
    request = json.dumps([[*arguments, str(path)], {str(file): _in_utf8(text) for file, text in unsaved.items()}])
    # -P keeps the project's files, such as a `tokenize.py`, from being imported in place of Python's.
    command = [sys.executable, "-P", "-m", __name__]
    try:
        done = subprocess.run(
            command, input=request.encode(), cwd=folder, capture_output=True, timeout=LONGEST_CHECK_SECONDS
        )
    except subprocess.TimeoutExpired:
        return [stopped_by(f"mypy took over {LONGEST_CHECK_SECONDS} s").report]
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        return [stopped_by(cause or "mypy crashed").report]
    has_finished, records = json.loads(done.stdout.splitlines()[-1])
    reports = []
    for record in records:
        if record["file"] and Path(os.path.abspath(folder / record["file"])) == path:
            line, column = max(record["line"], 1), max(record["column"], 0)
            span = Span(line, column, max(record["end_line"] or 0, line), max(record["end_column"] or 0, 0))
            reports.append(Report(span, record["severity"], record["message"], record["code"], record["hint"]))
        elif not has_finished and record is records[-1]:
            place = f"{record['file']}:{record['line']}: " if record["file"] else ""
            reports.append(stopped_by(place + record["message"]).report)
    return reports


def _in_utf8(text: str) -> str:
    """The editor has decoded the text, so a comment that names its encoding no longer holds."""
    return re.sub(r"\A((?:.*\n)?[ \t]*#.*?coding)[:=]", r"\1 ", text)


def _answer() -> None:
    from typedtensor.cli.check.running import analyze, settings

    arguments, texts = json.loads(sys.stdin.buffer.read())
    job = settings(["--output=json", "--no-pretty", *arguments], texts)
    job.options.report_dirs = {}
    if job.options.cache_dir != os.devnull:  # A `typedtensor check` in a terminal should never wait for our locks.
        job.options.cache_dir = os.path.join(job.options.cache_dir, "editor")
    result, messages = analyze(job)
    print(json.dumps([result is not None, list(map(json.loads, messages))]))


if __name__ == "__main__":
    _answer()
