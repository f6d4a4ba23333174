"""One check of one file. It changes the working folder and mypy's global state, so it has a process to itself."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from mypy import nodes
from mypy.errors import CompileError

from typedtensor.cli import large_packages
from typedtensor.cli.bindings import Types, bindings_in, shape_first, shown
from typedtensor.cli.checking import Job, analyze, settings
from typedtensor.cli.editor.findings import (
    Checked,
    Findings,
    Memory,
    Report,
    Request,
    Shaped,
    Span,
    Stopped,
    stopped_by,
)
from typedtensor.cli.editor.reuse import Outline, Plan
from typedtensor.cli.internals import Skipping, is_plugin_code, notes_in, sources_read
from typedtensor.cli.messages import names_a_tensor
from typedtensor.cli.syntax import characters, lines_of, parsed
from typedtensor.mypy_plugin.internals import get_subexpressions
from typedtensor.mypy_plugin.settings import project_settings


def inspect(request: Request) -> Checked | Stopped:
    lines = lines_of(request.texts[request.path])
    if isinstance(syntax := parsed(lines), SyntaxError):
        span = _span(lines, syntax.lineno or 1, -1, None, None)
        return Stopped(Report(span, "error", syntax.msg, "syntax", concerns_tensors=False))
    os.chdir(request.folder)
    try:
        with redirect_stderr(complaints := io.StringIO()):
            job = _job(request)
    except SystemExit:  # This is how mypy refuses an option.
        return stopped_by(complaints.getvalue().strip().rpartition("\n")[2])
    except CompileError as error:
        return stopped_by(error.messages[0])
    module, outline, memory = job.sources[-1].module, Outline(syntax, lines), request.memory or Memory("", {})
    known = memory.functions
    # What a pass finds may show that some of what it reused is out of date. Each further pass reuses less.
    while True:
        plan = Plan(outline, known)
        result, messages = analyze(job._replace(plugins=[Skipping(job.options, module, plan.skipped)]))
        records = list(map(json.loads, messages))
        reports = [_report(each, lines) for each in records if os.path.abspath(each["file"] or "") == request.path]
        if result is None:
            return _stopped(records, reports)
        files, tree = sources_read(result), result.files[module]
        surroundings = _digest(job, {path: digest for path, digest in files.items() if path != request.path})
        found, notes = Findings(tuple(reports), tuple(_shapes(tree, result.types, lines))), notes_in(tree)
        outdated = plan.outdated(notes, memory.functions) if surroundings == memory.surroundings else plan.reused
        if not outdated:
            return Checked(plan.completed(found), Memory(surroundings, plan.remembered(found, notes)), frozenset(files))
        known = {key: each for key, each in known.items() if key not in outdated}


def _job(request: Request) -> Job:
    texts = {path: _in_utf8(each) for path, each in request.texts.items()}
    job = settings([*request.arguments, "--output=json", "--no-pretty", request.path], texts)
    options = job.options
    options.preserve_asts = options.export_types = options.raise_exceptions = True
    options.report_dirs = {}
    options.native_parser = False  # Its columns are wrong after a character that is not ASCII.
    if options.cache_dir != os.devnull:  # A `typedtensor check` in a terminal should never wait for our locks.
        options.cache_dir = os.path.join(options.cache_dir, "editor")
    if request.wants_all_errors:
        return job
    # Reading the large packages after all would take minutes, to settle errors that nobody is going to see.
    return job._replace(options=large_packages.without(job.skipped, options), skipped=[])


def _in_utf8(text: str) -> str:
    """The editor has decoded the text, so a comment that names its encoding no longer holds."""
    return re.sub(r"\A((?:.*\n)?[ \t]*#.*?coding)[:=]", r"\1 ", text)


def _digest(job: Job, files: dict[str, str]) -> str:
    config = job.options.config_file
    facts = Path(config).read_bytes() if config else b"", project_settings(config), sorted(files.items())
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _stopped(records: list[dict[str, Any]], own: list[Report]) -> Stopped:
    """mypy stops at its last error."""
    last = records[-1]
    if own and own[-1].message.startswith(last["message"]):
        return Stopped(own[-1]._replace(concerns_tensors=False))
    return stopped_by(f"{last['file']}:{last['line']}: {last['message']}" if last["file"] else last["message"])


def _span(lines: list[str], line: int, column: int, end_line: int | None, end_column: int | None) -> Span:
    line = min(max(line, 1), len(lines))
    end_line = min(max(end_line or 0, line), len(lines))
    return Span(line, max(column, 0), end_line, end_column if end_column and column >= 0 else len(lines[end_line - 1]))


def _report(record: dict[str, Any], lines: list[str]) -> Report:
    span = _span(lines, record["line"], record["column"], record.get("end_line"), record.get("end_column"))
    concerns_tensors = is_plugin_code(record["code"]) or names_a_tensor(record["message"])
    message = "\n".join(filter(None, (record["message"], record["hint"])))
    return Report(span, record["severity"], message, record["code"], concerns_tensors)


def _shapes(module: nodes.MypyFile, types: Types, lines: list[str]) -> Iterator[Shaped]:
    # A variable that is assigned again has an older type on record, so its binding comes last and wins.
    typed: dict[nodes.Context, Any] = {each: types[each] for each in get_subexpressions(module) if each in types}
    bindings = [each for each in bindings_in(module, types) if not isinstance(each.place, nodes.Statement)]
    typed |= {each.place: each.type for each in bindings}
    hinted = {each.place for each in bindings if each.source}
    found = {}
    for place, typ in typed.items():
        if place.line > 0 and place.end_column and (text := shown(typ, shape_first)):
            last = place.end_line or place.line
            columns = characters(lines[place.line - 1], place.column), characters(lines[last - 1], place.end_column)
            span = _span(lines, place.line, columns[0], last, columns[1])
            # One whose annotation follows it needs no hint.
            is_annotated = re.match(r"\s*:(?!=)", lines[span.end_line - 1][span.end_column :])
            found[span] = Shaped(span, text, place in hinted and not is_annotated)
    yield from found.values()
