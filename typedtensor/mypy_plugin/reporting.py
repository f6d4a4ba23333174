"""Error codes, and getting one error for one mistake through to the user."""

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode

from typedtensor.shapes.errors import DTypeError, ShapeError

SHAPE = ErrorCode("shape", "Check the shapes of tensors", "typedtensor")
DTYPE = ErrorCode("dtype", "Check the element types of tensors", "typedtensor")
RESHAPE_ORDER = ErrorCode("reshape-order", "Check that a reshape only merges or splits neighbours", "typedtensor")

_BINARY = (nodes.OpExpr, nodes.ComparisonExpr, nodes.OperatorAssignmentStmt)


def code_of(error: ShapeError | DTypeError) -> ErrorCode:
    return SHAPE if isinstance(error, ShapeError) else DTYPE


def report(checker: TypeChecker, message: str, context: nodes.Context, code: ErrorCode) -> None:
    # mypy tries a binary operator under two error filters. Were they to see this error, it would go on to the
    # reflected operator and then type the whole as Any, which brings further errors in its wake.
    watchers = checker.errors._watchers
    lifted = watchers[-2:] if isinstance(context, _BINARY) else []
    del watchers[len(watchers) - len(lifted) :]
    try:
        checker.fail(message, _place(context), code=code)
    finally:
        watchers.extend(lifted)


def _place(context: nodes.Context) -> nodes.Context:
    """In a chain of methods over several lines, the line that names this one."""
    callee = context.callee if isinstance(context, nodes.CallExpr) else None
    if not isinstance(callee, nodes.MemberExpr) or callee.end_line in (None, context.line):
        return context
    place = nodes.Context(callee.end_line, (callee.end_column or 0) - len(callee.name))
    place.end_line, place.end_column = context.end_line, context.end_column
    return place
