"""What happens when the checker, or a rule, has a bug."""

from collections.abc import Callable
from typing import Any, TypeVar

from mypy.plugin import AnalyzeTypeContext

from typedtensor.evaluator.findings import describe_fault
from typedtensor.mypy_plugin.findings.codes import FAULT
from typedtensor.mypy_plugin.internals import Analyzer, Checker

_Result = TypeVar("_Result")


def guarded(hook: Callable[[Any], _Result], default: Callable[[Any], _Result]) -> Callable[[Any], _Result]:
    """A fault is reported where it happens. It costs the user one check, and not the whole run."""

    def run(context: Any) -> _Result:
        try:
            return hook(context)
        except Exception as error:
            log = Analyzer(context).log if isinstance(context, AnalyzeTypeContext) else Checker(context.api).log
            line = max(context.context.line, 1)
            log.report(describe_fault(error), (line, 0, line, 1), FAULT, [line])
            return default(context)

    return run
