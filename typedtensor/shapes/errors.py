"""The errors that the library raises."""


class ShapeError(ValueError):
    """An op was given shapes, sizes or axes that its rule forbids."""


class RangeError(ShapeError, IndexError):
    """A range that was given in plain numbers does not lie inside its axis."""


class DTypeError(TypeError):
    """An op was given element types that its rule forbids."""


class MissingGradientError(KeyError):
    """A gradient was asked for that the backward pass did not produce."""

    def __str__(self) -> str:
        # KeyError would show the message as a quoted key.
        return str(self.args[0]) if self.args else ""


class Undecided(Exception):
    """A rule needs a value that the type checker does not know. Never raised at run time."""
