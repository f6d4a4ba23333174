"""Running mypy with the plugin, on top of whatever settings the project has."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from mypy import build, util
from mypy.config_parser import parse_config_file
from mypy.errors import CompileError
from mypy.main import process_options
from mypy.modulefinder import BuildSource
from mypy.options import Options

from typedtensor import mypy_plugin
from typedtensor.cli import large_packages
from typedtensor.cli.messages import readable
from typedtensor.cli.progress import showing_progress

# `x = layer(x)` may change x's shape, and a function with no annotations still has shapes in it.
RECOMMENDED = ("allow_redefinition", "check_untyped_defs")


class Job(NamedTuple):
    sources: list[BuildSource]
    options: Options
    skipped: list[str]  # The packages that need not be read.


def settings(arguments: Sequence[str]) -> Job:
    """What to check, with mypy's options: the recommended ones, then the project's, then the command line's."""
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
    return Job(sources, options, [] if is_told else large_packages.unused_large_packages(sources, options))


def analyze(job: Job) -> tuple[build.BuildResult | None, list[str]]:
    """mypy's result, or `None` if it had to stop, and its messages in our spelling."""
    sources, options, skipped = job
    with showing_progress():
        result, messages = _build(sources, large_packages.without(skipped, options))
        if result and large_packages.may_have_mattered(skipped, result):
            if options.cache_dir != os.devnull:  # In one cache, each of the two runs would undo the other's work.
                options.cache_dir = os.path.join(options.cache_dir, "all-imports")
            result, messages = _build(sources, options)
    return result, list(map(readable, messages))


def _build(sources: list[BuildSource], options: Options) -> tuple[build.BuildResult | None, list[str]]:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2**14))  # As mypy's own command does.
    options.num_workers = 0  # Other processes would not have the plugin.
    try:
        listed = mypy_plugin.__name__ in options.plugins
        plugins = [] if listed else [mypy_plugin.TypedTensorPlugin(options)]
        result = build.build(sources, options, extra_plugins=plugins)
    except CompileError as error:
        return None, error.messages
    gc.freeze()  # Collecting mypy's trees would take a good part of the run.
    return result, result.errors


def check(arguments: Sequence[str]) -> int:
    sources, options, _ = job = settings(arguments)
    result, messages = analyze(job)
    formatter = util.FancyFormatter(sys.stdout, sys.stderr, options.hide_error_codes, hide_success=bool(options.output))
    for message in messages:
        print(formatter.colorize(message) if options.color_output else message)
    errors, notes, files = util.count_stats(messages)
    if options.error_summary and not options.output:
        colored = options.color_output
        if errors:
            print(formatter.format_error(errors, files, len(sources), blockers=result is None, use_color=colored))
        else:
            print(formatter.format_success(len(sources), colored))
    return 2 if result is None else int(notes < len(messages))
