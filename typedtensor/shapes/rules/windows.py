"""The geometry of a window that slides over an image, shared by convolution and pooling."""

from typing import Any, NamedTuple

from typedtensor.pickling import restore
from typedtensor.shapes.dims import Dims, provably_less, show
from typedtensor.shapes.errors import ShapeError


class Window(NamedTuple):
    """One value for each spatial axis. `before` and `after` are the padding."""

    kernel: Dims
    stride: Dims
    before: Dims
    after: Dims
    dilation: Dims

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("window", *self)

    def reach(self) -> Dims:
        """How many pixels the window spans."""
        return tuple(dilation * (kernel - 1) + 1 for kernel, dilation in zip(self.kernel, self.dilation, strict=True))

    def padded(self, image: Dims) -> Dims:
        return tuple(map(sum, zip(image, self.before, self.after, strict=True)))

    def positions(self, op: str, image: Dims) -> Dims:
        """How many places the window takes along each axis of `image`."""
        padded, reach = self.padded(image), self.reach()
        if any(map(provably_less, padded, reach)):
            raise ShapeError(f"{op}: a window of {show(reach)} does not fit in the padded image {show(padded)}")
        return tuple((size - span) // stride + 1 for size, span, stride in zip(padded, reach, self.stride, strict=True))
