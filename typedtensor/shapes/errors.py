"""The errors that the library raises."""

from typedtensor.pickling import Restorable


def kind_of(value: object) -> str:
    """What a message calls a value's type. Another library's tensor is told from ours by its module."""
    kind = type(value)
    is_namesake = kind.__name__ in ("Tensor", "Parameter") and not kind.__module__.startswith("typedtensor.")
    return f"{kind.__module__}.{kind.__name__}" if is_namesake else kind.__name__


class ShapeError(Restorable, ValueError):
    """An op was given shapes, sizes or axes that its rule forbids.

    >>> tt.ones((2, 3)) @ tt.ones((2, 3))
    Traceback (most recent call last):
    typedtensor.shapes.errors.ShapeError: matmul: (2, 3) @ (2, 3): the inner dimensions 3 and 2 must be the same
    """


class RangeError(ShapeError, IndexError):
    """A range in plain numbers does not lie inside its axis, or a subscript does not fit the shape."""


class DTypeError(Restorable, TypeError):
    """An op was given element types that its rule forbids.

    >>> tt.ones((2,)) + tt.arange(2)
    Traceback (most recent call last):
    typedtensor.shapes.errors.DTypeError: add: dtypes f32 and i64 differ; tensors never promote, so use astype
    """


class MissingGradientError(Restorable, KeyError):
    """A gradient was asked for that the backward pass did not produce.

    >>> x, unused = tt.ones(()).trace(), tt.ones(()).trace()
    >>> x.exp().backward()[unused]
    Traceback (most recent call last):
    typedtensor.shapes.errors.MissingGradientError: Gradients: the backward pass did not reach this f32() tensor; ...
    """

    def __str__(self) -> str:
        # KeyError would show the message as a quoted key.
        return str(self.args[0]) if self.args else ""


class Undecided(Exception):
    """A rule needs a value that the type checker does not know. Never raised at run time."""
