"""Running mypy with the plugin, on top of whatever settings the project has."""

import gc
import io
import json
import os
import re
import sqlite3
import sys
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from mypy import build
from mypy.config_parser import parse_config_file
from mypy.errors import CompileError
from mypy.main import process_options
from mypy.modulefinder import BuildSource
from mypy.options import Options
from mypy.version import __version__ as mypy_version

from typedtensor import mypy_plugin
from typedtensor.cli.check import large_packages
from typedtensor.cli.check.messages import readable
from typedtensor.cli.check.overlay import Overlay
from typedtensor.cli.notebooks import UnreadableError, is_notebook
from typedtensor.cli.notebooks.joining import Notebook
from typedtensor.cli.syntax import characters
from typedtensor.evaluator.reports import lines_in
from typedtensor.mypy_plugin.findings.session import Session
from typedtensor.runtime.progress import showing_progress

# `x = layer(x)` may change x's shape, and a function with no annotations still has shapes in it.
RECOMMENDED = ("allow_redefinition", "check_untyped_defs")
STRICT = "--strict-shapes"


class Job(NamedTuple):
    sources: list[BuildSource]
    options: Options
    skipped: list[str]  # The packages that need not be read.
    texts: Mapping[str, str]  # What to read in place of these files, by absolute path.
    notebooks: Mapping[str, Notebook]
    session: Session


def settings(arguments: Sequence[str], unsaved: Mapping[str, str] | None = None) -> Job:
    """What to check, with mypy's options: the recommended ones, then the project's, then the command line's.

    `unsaved` has an editor's text for some files, by absolute path.
    """
    is_strict = STRICT in arguments
    arguments = [argument for argument in arguments if argument != STRICT]
    _, own = process_options(list(arguments), program="typedtensor check", stderr=sys.stderr)
    # Reading the project's file over the recommendations shows which of them it turns off.
    probe = Options()
    for name in RECOMMENDED:
        setattr(probe, name, True)
    probe.follow_imports = ""
    parse_config_file(probe, lambda: None, own.config_file, io.StringIO(), io.StringIO())
    flags = [f"--{name.replace('_', '-')}" for name in RECOMMENDED if getattr(probe, name)]
    if not probe.local_partial_types or getattr(probe, "allow_redefinition_old", False):
        flags = [flag for flag in flags if flag != "--allow-redefinition"]  # mypy refuses it beside these.
    # Many packages that hand over data have no types, and that is no fault of the program.
    flags.append("--disable-error-code=import-untyped")
    sources, options = process_options([*flags, *arguments], stderr=io.StringIO())
    is_told = probe.follow_imports or any(argument.partition("=")[0] == "--follow-imports" for argument in arguments)
    texts, notebooks = dict(unsaved or {}), {}
    for source in sources:
        path = os.path.abspath(source.path) if source.path else ""
        if is_notebook(path) and path not in texts:
            notebooks[path] = Notebook.read(source.path or "")
            texts[path] = notebooks[path].program
            source.module = f"notebook_{zlib.crc32(os.fsencode(path)):x}"  # mypy would call each one `__main__`.
            source.base_dir = os.path.dirname(path)
        source.text = texts.get(path, source.text)
    if options.output and options.python_version <= sys.version_info[:2] and not all(map(_is_ascii, sources)):
        options.native_parser = False  # Its columns cannot always be mended.
    skipped = [] if is_told else large_packages.unused_large_packages(sources, options)
    try:
        session = Session(options, is_strict, {Path(path): text for path, text in texts.items()})
    except CompileError as error:
        raise UnreadableError(error.messages[0]) from error
    return Job(sources, options, skipped, texts, notebooks, session)


def _is_ascii(source: BuildSource) -> bool:
    path = Path(source.path or "")
    return source.text.isascii() if source.text is not None else not path.is_file() or path.read_bytes().isascii()


def analyze(job: Job) -> tuple[build.BuildResult | None, list[str]]:
    """mypy's result, or `None` if it had to stop, and its messages in our spelling."""
    options, skipped = job.options, job.skipped
    with showing_progress("Checking", "imports are read once, and then cached"), job.session.given_to_plugin():
        result, messages = _build(job, large_packages.without(skipped, options))
        if result and large_packages.may_have_mattered(skipped, result):
            if options.cache_dir != os.devnull:  # In one cache, each of the two runs would undo the other's work.
                options.cache_dir = os.path.join(options.cache_dir, "all-imports")
            result, messages = _build(job, options)
    messages = list(map(readable, messages))
    if options.output:
        messages = [_in_characters(_as_json(message), job) for message in messages]
    return result, relocated(job, messages)


def relocated(job: Job, messages: list[str]) -> list[str]:
    """Messages about notebooks, by cell."""
    for path, notebook in job.notebooks.items():
        spellings = {path}
        with suppress(ValueError):  # On Windows, a path on another drive has no relative spelling.
            spellings.add(os.path.relpath(path))
        for spelling in spellings:
            messages = [notebook.relocated(message, spelling) for message in messages]
    return messages


def _as_json(message: str) -> str:
    """mypy leaves some of the errors that stop it as text."""
    if message.startswith("{"):
        return message
    found = re.fullmatch(r"(.+?):(\d+)(?::\d+)*: error: (.*?)(?:  \[([\w-]+)\])?", message)
    file, line, text, code = found.groups() if found else (None, -1, message, None)
    place = {"file": file, "line": int(line), "column": -1, "end_line": int(line), "end_column": -1}
    return json.dumps(place | {"message": text, "hint": None, "code": code, "severity": "error"})


def _in_characters(message: str, job: Job) -> str:
    """Python's parser counts columns in UTF-8 bytes, and mypy's own turns bytes into characters once too often."""
    record = json.loads(message)
    if record["column"] <= 0:
        return message
    path = os.path.abspath(record["file"])
    lines = lines_in(job.texts.get(path) or Path(path).read_bytes())
    for line, column in (("line", "column"), ("end_line", "end_column")):
        if (record.get(column) or 0) > 0 and record[line] <= len(lines):
            text, at = lines[record[line] - 1], record[column]
            record[column] = len(text[:at].encode()) if job.options.native_parser else characters(text, at)
    return json.dumps(record)


def status_of(result: build.BuildResult | None, messages: Sequence[str]) -> int:
    errors = (json.loads(each)["severity"] == "error" if each[:1] == "{" else ": error:" in each for each in messages)
    return 2 if result is None else int(any(errors))


def _build(job: Job, options: Options) -> tuple[build.BuildResult | None, list[str]]:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2**14))  # As mypy's own command does.
    options.num_workers = 0  # Other processes would not have the plugin.
    try:
        if options.cache_dir != os.devnull:  # mypy would do without, and be slow each time.
            os.makedirs(options.cache_dir, exist_ok=True)
            TemporaryFile(dir=options.cache_dir).close()
        listed = mypy_plugin.__name__ in options.plugins
        plugins = [] if listed else [mypy_plugin.plugin(mypy_version)(options)]
        result = build.build(job.sources, options, fscache=Overlay(job.texts), extra_plugins=plugins)
    except CompileError as error:
        return None, error.messages
    except (OSError, sqlite3.Error) as error:
        advice = f"make room for it, or pass --cache-dir={os.devnull}"
        return None, [f"typedtensor: error: cannot use the cache in {options.cache_dir}: {error}; {advice}"]
    gc.freeze()  # Collecting mypy's trees would take a good part of the run.
    return result, result.errors
