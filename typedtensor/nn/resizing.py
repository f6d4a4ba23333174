"""Layers with no weights that change a tensor's size: pools, upsampling and flattening."""

from math import prod
from typing import Any, Generic

from typing_extensions import TypeVar

from typedtensor.core.composites import composite
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops import layers
from typedtensor.core.ops.makers import full
from typedtensor.core.tensor import Tensor
from typedtensor.nn.convolution import Pair
from typedtensor.nn.layer import B, C, F, Kernel, Layer, Padding, Stride
from typedtensor.nn.sampling import resized
from typedtensor.runtime.array_kernels.taps import Filter
from typedtensor.shapes.aliases import Rank4
from typedtensor.shapes.axes import AxisLike
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.rules.nn.image_layers import per_axis, pooling_window
from typedtensor.shapes.rules.windows import Window

Ceil = TypeVar("Ceil", default=Any)
Factor = TypeVar("Factor", default=Any)
Size = TypeVar("Size", default=Any)
Start = TypeVar("Start", default=Any)
End = TypeVar("End", default=Any)


class MaxPool2d(Layer, Generic[Kernel, Stride, Padding, Ceil]):
    """The largest value in each window of (B, C, H, W). The stride is the kernel unless given.

    With `ceil_mode`, a last window that hangs over the edge is kept.

    >>> nn.MaxPool2d(2)(tt.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])).tolist()
    [[[[4.0]]]]
    """

    def __init__(self, kernel: Pair, stride: Pair | None = None, padding: Pair = 0, *, ceil_mode: bool = False) -> None:
        self._window = pooling_window("MaxPool2d", self._configure(kernel, stride, padding, ceil_mode))

    def __call__(self, x: Tensor[Rank4[B, C, Any, Any], F]) -> Tensor[Rank4[B, C, Any, Any], F]:
        self._check(x)
        return layers.max_pool(x, self._window)


@composite
def _window_means(x: Tensor[Any, F], window: Window, shape: Dims) -> Tensor[Any, F]:
    batch, channels, height, width = shape
    # The CPU is quicker to convolve than to sum rows that are much shorter than a vector.
    if window.kernel == window.stride and not any(window.before) and (x.device != "cpu" or window.kernel[1] > 8):
        tall, wide = window.kernel
        covered = x[:, :, : height * tall, : width * wide]
        return covered.reshape((batch, channels, height, tall, width, wide)).mean((3, 5))
    planes: Tensor[Any, F] = widen(x).reshape((batch * channels, 1, *x.shape[2:]))
    evenly: Tensor[Any, F] = full((1, 1, *window.kernel), 1 / prod(window.kernel), planes.dtype, device=x.device)
    return layers.convolve(planes, evenly, window, 1).reshape(shape).astype(x.dtype)


class AvgPool2d(Layer, Generic[Kernel, Stride, Padding, Ceil]):
    """The mean of each window of (B, C, H, W), with padding counted as zeros. The stride is the kernel unless given.

    >>> nn.AvgPool2d(2)(tt.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])).tolist()
    [[[[2.5]]]]
    """

    def __init__(self, kernel: Pair, stride: Pair | None = None, padding: Pair = 0) -> None:
        self._window = pooling_window("AvgPool2d", self._configure(kernel, stride, padding))

    def __call__(self, x: Tensor[Rank4[B, C, Any, Any], F]) -> Tensor[Rank4[B, C, Any, Any], F]:
        return _window_means(x, self._window, self._check(x).shape)


class AdaptiveAvgPool2d(Layer, Generic[Size]):
    """From (B, C, H, W) to an image of `size`, each of whose pixels is the mean of those that it touches.

    >>> nn.AdaptiveAvgPool2d((1, 2))(tt.tensor([[[[1.0, 2.0, 6.0]]]])).tolist()
    [[[[1.5, 4.0]]]]
    """

    def __init__(self, size: Pair) -> None:
        self._configure(size)

    def __call__(self, x: Tensor[Rank4[B, C, Any, Any], F]) -> Tensor[Rank4[B, C, Any, Any], F]:
        shape = self._check(x).shape
        if shape[2:] == (1, 1):
            return x.mean((2, 3), keepdims=True)._named(shape)
        return resized(x, shape, Filter("area"))


class Upsample(Layer, Generic[Factor]):
    """Each pixel of (B, C, H, W) repeated `factor` times down and across: nearest-neighbour upsampling.

    >>> nn.Upsample(2)(tt.tensor([[[[1.0, 2.0]]]])).tolist()
    [[[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]]
    """

    def __init__(self, factor: Pair) -> None:
        self._factors = per_axis("Upsample", self._configure(factor).Factor)

    def __call__(self, x: Tensor[Rank4[B, C, Any, Any], F]) -> Tensor[Rank4[B, C, Any, Any], F]:
        shape = self._check(x).shape
        (batch, channels, height, width), (tall, wide) = x.shape, self._factors
        pixels = x.reshape((batch, channels, height, 1, width, 1))
        return pixels.broadcast_to((batch, channels, height, tall, width, wide)).reshape(shape)


class Flatten(Layer, Generic[Start, End]):
    """Merges the axes from `start` to `end`: by default, all but the batch's.

    >>> nn.Flatten()(tt.zeros((5, 3, 4))).shape
    (5, 12)
    """

    def __init__(self, start: AxisLike = 1, end: AxisLike = -1) -> None:
        self._configure(start, end)

    def __call__(self, x: Tensor[Any, F]) -> Tensor[Any, F]:
        return x.reshape(self._check(x).shape)
