"""What happens when the plugin, or a rule, has a bug."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from mypy.plugin import AnalyzeTypeContext

from typedtensor.mypy_plugin.internals import Checker
from typedtensor.mypy_plugin.reporting import FAULT
from typedtensor.shapes.errors import Undecided

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")

DEBUG = bool(os.environ.get("TYPEDTENSOR_PLUGIN_DEBUG"))


def guarded(
    hook: Callable[[_Context], _Result], default: Callable[[_Context], _Result]
) -> Callable[[_Context], _Result]:
    """A fault of ours is reported where it happens. It costs the user one check, and not the whole run."""

    def run(context: _Context) -> _Result:
        try:
            return hook(context)
        except Exception as error:
            if DEBUG or not hasattr(context, "api"):
                raise
            given: Any = context
            message = f"This was not checked, since typedtensor's checker or a rule failed with {error!r}"
            fail = given.api.fail if isinstance(context, AnalyzeTypeContext) else Checker(given.api).insist
            fail(message, given.context, code=FAULT)
            return default(context)

    return run


def is_left_to_run_time(error: Exception) -> bool:
    """Whether a rule raised `error` on purpose, or because it lacked a value. Anything else is a bug in the rule.

    A rule's own errors begin with the op's name and a colon, and Python's do not.
    """
    name, colon, _ = str(error).partition(": ")
    return isinstance(error, Undecided) or bool(colon and name.isidentifier())
