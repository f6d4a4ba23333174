"""Error codes."""

from mypy.errorcodes import ErrorCode, error_codes

from typedtensor.shapes.errors import DTypeError, ShapeError

_DESCRIPTIONS = {
    "shape": "Check the shapes of tensors",
    "dtype": "Check the element types of tensors",
    "reshape-order": "Check that a reshape only merges or splits neighbours",
    "batch-mixing": "Check that the examples of a batch stay independent",
    "lost-axis": "Check that a reduction lines up with what it was taken of",
    "lost-write": "Check that a write does not go into a temporary copy",
    "useless-axis": "Check that a softmax or a norm is not along a 1",
    "wrong-range": "Check that a loop counts the axis that it indexes",
    "assumed-equal": "Check that inferred dims which meet are shown to be equal",
    "lost-shape": "Check that no tensor's rank, dims or dtype become unknown",
    "precision": "Check that positions are exact in their dtype",
    "checker-fault": "Report code that a fault in the checker left unchecked",
}
CODES = {name: ErrorCode(name, description, "typedtensor") for name, description in _DESCRIPTIONS.items()}
SHAPE, DTYPE, FAULT = CODES["shape"], CODES["dtype"], CODES["checker-fault"]


def code_named(name: str) -> ErrorCode:
    """One of ours or of mypy's."""
    return error_codes[name]


def code_of(error: ShapeError | DTypeError) -> ErrorCode:
    return SHAPE if isinstance(error, ShapeError) else DTYPE
