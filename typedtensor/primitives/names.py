"""The view that changes only the names of axes. Below dispatch it is a reshape to the same shape."""

from typedtensor.primitives.views import Reshape
from typedtensor.shapes.dims import Dims

AS_SHAPE = Reshape[tuple[Dims]]("as_shape")
