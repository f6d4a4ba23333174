"""Error codes, and getting one error for one mistake through to the user."""

from mypy import nodes
from mypy.errorcodes import ErrorCode

from typedtensor.mypy_plugin.internals import Checker
from typedtensor.shapes.errors import DTypeError, ShapeError

SHAPE = ErrorCode("shape", "Check the shapes of tensors", "typedtensor")
DTYPE = ErrorCode("dtype", "Check the element types of tensors", "typedtensor")
RESHAPE_ORDER = ErrorCode("reshape-order", "Check that a reshape only merges or splits neighbours", "typedtensor")
BATCH_MIXING = ErrorCode("batch-mixing", "Check that the examples of a batch stay independent", "typedtensor")
LOST_AXIS = ErrorCode("lost-axis", "Check that a reduction lines up with what it was taken of", "typedtensor")
LOST_WRITE = ErrorCode("lost-write", "Check that a write does not go into a temporary copy", "typedtensor")
ASSUMED_EQUAL = ErrorCode("assumed-equal", "Check that inferred dims which meet are shown to be equal", "typedtensor")
LOST_SHAPE = ErrorCode("lost-shape", "Check that no tensor's rank, dims or dtype become Any", "typedtensor")
PRECISION = ErrorCode("precision", "Check that positions are exact in their dtype", "typedtensor")
FAULT = ErrorCode("checker-fault", "Report code that a fault in the checker left unchecked", "typedtensor")
STRICT_CODES = (ASSUMED_EQUAL, LOST_SHAPE, PRECISION)


def code_of(error: ShapeError | DTypeError) -> ErrorCode:
    return SHAPE if isinstance(error, ShapeError) else DTYPE


def report(checker: Checker, message: str, context: nodes.Context, code: ErrorCode) -> None:
    checker.fail(message, _place(context), code, during=context)


def _place(context: nodes.Context) -> nodes.Context:
    """In a chain of methods over several lines, the line that names this one."""
    callee = context.callee if isinstance(context, nodes.CallExpr) else None
    if not isinstance(callee, nodes.MemberExpr) or callee.end_line in (None, context.line):
        return context
    place = nodes.Context(callee.end_line, (callee.end_column or 0) - len(callee.name))
    place.end_line, place.end_column = context.end_line, context.end_column
    return place
