"""The `typedtensor` command."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 if all is well, 1 if the program has errors, and 2 if it could not be checked."""
    parsed, for_mypy = _parser().parse_known_args(arguments)
    if parsed.command == "port":
        return _port(_parser().parse_args(arguments))
    needs_mypy = parsed.command == "check" or getattr(parsed, "all_errors", False)
    for package in ["mypy"] * needs_mypy + ["pygls"] * (parsed.command == "lsp"):
        if find_spec(package) is None:
            print(f"typedtensor: this command needs {package}: pip install {package}", file=sys.stderr)
            return 2
    if complaint := needs_mypy and _wrong_mypy():
        print(complaint, file=sys.stderr)
        return 2
    for_mypy = ["--strict-shapes"] * parsed.strict_shapes + for_mypy
    if parsed.command == "lsp":
        from typedtensor.cli.editor.server import serve

        return serve(parsed.strict_shapes, for_mypy if needs_mypy else None)

    from typedtensor.cli.notebooks import UnreadableError

    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot take every character of a source file.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _until_closed(lambda: _check(parsed, for_mypy) if parsed.command == "check" else _shapes(parsed))
    except UnreadableError as error:
        print(f"typedtensor {parsed.command}: {error}", file=sys.stderr)
        return 2


def _check(parsed: argparse.Namespace, for_mypy: list[str]) -> int:
    from typedtensor.cli.check.printing import check

    return check(["--output=json"] * (parsed.output == "json") + for_mypy)


def _shapes(parsed: argparse.Namespace) -> int:
    gc.disable()  # The process ends before there is much to collect, and need not look as it ends.
    try:
        from typedtensor.cli.listing import print_shapes

        return print_shapes(parsed.file, parsed.strict_shapes, as_json=parsed.output == "json")
    finally:
        gc.freeze()
        gc.enable()


def _port(parsed: argparse.Namespace) -> int:
    if find_spec("libcst") is None:
        print("typedtensor: this command needs LibCST, our extra `port`: pip install libcst", file=sys.stderr)
        return 2
    from typedtensor.cli.port import port_paths

    return _until_closed(lambda: port_paths(parsed.paths, parsed.write))


def _until_closed(command: Callable[[], int]) -> int:
    try:
        status = command()
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would meet it again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    return status


def _wrong_mypy() -> str | None:
    from mypy.errors import CompileError
    from mypy.version import __version__

    from typedtensor.mypy_plugin import plugin

    try:
        plugin(__version__)
    except CompileError as error:
        return error.messages[0]
    return None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="typedtensor", description="Check the shapes and dtypes in a program.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, usage: str) -> argparse.ArgumentParser:
        order = " The project's own settings, and any mypy option given here, come first." * (name == "check")
        description = f"{summary.capitalize()}.{order}"
        return commands.add_parser(
            name, help=summary, description=description, usage=f"%(prog)s [-h] {usage}", allow_abbrev=False
        )

    check = command("check", "run mypy with the plugin and the recommended settings", "[OPTIONS] [PATHS]")
    shapes = command("shapes", "print a file with each tensor variable's shape beside it", "FILE [OPTIONS]")
    shapes.add_argument("file", metavar="FILE", help="a Python file or a notebook")
    for each in (check, shapes):
        each.add_argument("--output", choices=["text", "json"], help="json gives one object a line")
    server = command("lsp", "serve shapes and errors to an editor, on standard input and output", "[OPTIONS]")
    server.add_argument(
        "--all-errors", action="store_true", help="also report mypy's own errors; it takes mypy's options"
    )
    server.add_argument("--stdio", action="store_true", help="changes nothing; some editors pass it")
    for each in (check, shapes, server):
        summary = "also report sizes that are only assumed to be equal, lost shapes and inexact positions"
        each.add_argument("--strict-shapes", action="store_true", help=summary)
    summary = "turn PyTorch's spellings into ours, and mark with `# port:` what needs a look"
    port = commands.add_parser("port", help=summary, description=f"T{summary[1:]}.", allow_abbrev=False)
    port.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a file, or with --write files and folders")
    port.add_argument("--write", action="store_true", help="change the files in place, and do not print")
    return parser
