"""The `typedtensor` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 if all is well, 1 if the program has errors, and 2 if it could not be checked."""
    parser = argparse.ArgumentParser(prog="typedtensor", description="Check the shapes and dtypes in a program.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run mypy with the plugin and the recommended settings"
    commands.add_parser(
        "check",
        help=summary,
        description=f"{summary.capitalize()}. The project's own settings, and any mypy option given here, come first.",
        usage="%(prog)s [-h] [MYPY OPTIONS] [PATHS]",
        allow_abbrev=False,
    )
    summary = "print a file with each tensor variable's shape beside it"
    shapes = commands.add_parser("shapes", help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
    shapes.add_argument("file", metavar="FILE")
    parsed, for_mypy = parser.parse_known_args(arguments)
    if find_spec("mypy") is None:
        print("typedtensor: this command needs mypy: pip install mypy", file=sys.stderr)
        return 2

    from typedtensor.cli import checking, listing

    return checking.check(for_mypy) if parsed.command == "check" else listing.print_shapes(parsed.file, for_mypy)
