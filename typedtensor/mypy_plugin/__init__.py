"""The mypy plugin. It reports the evaluator's findings, and gives mypy the types of ops by running their rules.

Enable it with `plugins = typedtensor.mypy_plugin`.
"""

import re

from mypy.errors import CompileError
from mypy.plugin import Plugin

__all__ = ["plugin"]

OLDEST_MYPY, NEWEST_MYPY = (2, 0), (2, 5)


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point. The plugin leans on mypy's insides, so with another release it could miss errors."""
    if not OLDEST_MYPY <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_MYPY:
        oldest, newest = ("{}.{}".format(*each) for each in (OLDEST_MYPY, NEWEST_MYPY))
        advice = f"pip install 'mypy=={newest}.*'"
        raise CompileError([f"typedtensor: error: needs mypy {oldest} to {newest}, got {version}: {advice}"])
    from typedtensor.mypy_plugin.routing import TypedTensorPlugin

    return TypedTensorPlugin
