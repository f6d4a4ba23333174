"""Running mypy with the plugin, on top of whatever settings the project has."""

import gc
import io
import sys
from collections.abc import Sequence

from mypy import build, util
from mypy.config_parser import parse_config_file
from mypy.errors import CompileError
from mypy.main import process_options
from mypy.modulefinder import BuildSource
from mypy.options import Options

from typedtensor import mypy_plugin

# `x = layer(x)` may change x's shape, and a function with no annotations still has shapes in it.
RECOMMENDED = ("allow_redefinition", "check_untyped_defs")


def settings(arguments: Sequence[str]) -> tuple[list[BuildSource], Options]:
    """The files to check, and mypy's options: the recommended ones, then the project's, then the command line's."""
    _, own = process_options(list(arguments), program="typedtensor check", stderr=sys.stderr)
    # Reading the project's file over the recommendations shows which of them it turns off.
    probe = Options()
    for name in RECOMMENDED:
        setattr(probe, name, True)
    parse_config_file(probe, lambda: None, own.config_file, io.StringIO(), io.StringIO())
    flags = [f"--{name.replace('_', '-')}" for name in RECOMMENDED if getattr(probe, name)]
    if not probe.local_partial_types or getattr(probe, "allow_redefinition_old", False):
        flags = [flag for flag in flags if flag != "--allow-redefinition"]  # mypy refuses it beside these.
    # Many packages that hand over data have no types, and that is no fault of the program.
    return process_options([*flags, "--disable-error-code=import-untyped", *arguments], stderr=io.StringIO())


def analyze(sources: list[BuildSource], options: Options) -> tuple[build.BuildResult | None, list[str]]:
    """mypy's result, or `None` if it had to stop, and its messages."""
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
    sources, options = settings(arguments)
    result, messages = analyze(sources, options)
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
