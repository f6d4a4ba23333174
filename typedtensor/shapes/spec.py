"""What a rule knows about a tensor."""

from typing import TypeAlias

from typedtensor.shapes.dims import Dims, show
from typedtensor.shapes.dtypes import ElementType


class Spec:
    """A tensor's shape and dtype, with no data. Rules take these and return them.

    >>> from typedtensor.extend import Spec
    >>> Spec((2, 3), f32)
    f32(2, 3)
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Dims, dtype: ElementType) -> None:
        self.shape = shape
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"{self.dtype}{show(self.shape)}"


# A Python number reaches a rule as a number of its kind; its value must not matter.
Operand: TypeAlias = Spec | float
