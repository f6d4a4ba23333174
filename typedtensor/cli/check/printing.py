"""What `typedtensor check` prints: shape errors as soon as they are known, and the rest once mypy has finished."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mypy import util
from mypy.build import BuildResult
from mypy.modulefinder import BuildSource

from typedtensor.cli.check.messages import readable
from typedtensor.cli.check.running import Job, analyze, relocated, settings, status_of
from typedtensor.evaluator.reports import calls_of, ignoring_lines, is_reported_elsewhere, lines_in
from typedtensor.evaluator.sources import contents


def check(arguments: Sequence[str]) -> int:
    job = settings(arguments)
    options = job.options
    formatter = util.FancyFormatter(sys.stdout, sys.stderr, options.hide_error_codes, hide_success=bool(options.output))

    def show(message: str) -> None:
        print(formatter.colorize(message) if options.color_output and not options.output else message, flush=True)

    shown = set()
    for message in (each for source in job.sources for each in _early_messages(job, source)):
        show(message)
        shown.add(message)
    result, messages = analyze(job)
    for message in messages:
        if message not in shown:
            show(message)
    errors, _, files = util.count_stats(messages)
    if options.error_summary and not options.output:
        colored = options.color_output
        if errors:
            print(formatter.format_error(errors, files, len(job.sources), blockers=result is None, use_color=colored))
        else:
            print(formatter.format_success(len(job.sources), colored))
        if result:
            print(_coverage(job, result))
    return status_of(result, messages)


def _early_messages(job: Job, source: BuildSource) -> list[str]:
    """The lines that mypy will surely print for a file's findings. It takes seconds to read the imports first."""
    options, session = job.options.clone_for_module(source.module), job.session
    layouts = (
        "output",
        "pretty",
        "hide_error_codes",
        "show_column_numbers",
        "show_error_context",
        "show_absolute_path",
    )
    if any(getattr(options, name) for name in (*layouts, "ignore_errors", "shadow_file")):
        return []
    if not (source.path and session.is_evaluated(source.module, source.path)):
        return []
    path = Path(os.path.abspath(source.path))
    if (record := session.records.current(path)) and not record.has_findings:
        return []

    def messages() -> Iterator[str]:
        findings = session.analysis(source.module, path).findings
        lines = lines_in(contents(path, session.project.unsaved) or b"") if findings else []
        name = os.path.normpath(source.path or "").removeprefix(os.path.join(os.getcwd(), ""))
        disabled = {code.code for code in options.disabled_error_codes}
        for finding in [] if any(re.match(r"#\s*(mypy|type):", line) for line in lines) else findings:
            nearby = (lines[number - 1] for number in ignoring_lines(finding))
            if finding.annotation or finding.code in disabled or any("ignore" in line for line in nearby):
                continue
            if not is_reported_elsewhere(finding):
                yield f"{name}:{finding.place.span.line}: error: {finding.message}  [{finding.code}]"
                if calls := calls_of(finding):
                    yield f"{name}:{finding.place.span.line}: note: {calls}"

    with suppress(Exception):  # The plugin meets the same fault, and reports it.
        return relocated(job, list(map(readable, messages())))
    return []


def _coverage(job: Job, result: BuildResult) -> str:
    session = job.session
    paths = (
        state.path for name, state in result.graph.items() if state.path and session.is_evaluated(name, state.path)
    )
    counts = [record.coverage for path in paths if (record := session.records.current(Path(os.path.abspath(path))))]
    known, every = (sum(count[at] for count in counts) for at in (0, 1))
    return f"Shapes known for {known} of {every} tensor expressions"
