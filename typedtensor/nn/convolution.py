"""Convolutions over (batch, channels, ...), computed as matrix products."""

from math import prod
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from typedtensor.core.ops import layers
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, B, E, In, Kernel, Layer, Out, Padding, Stride, fan_in_uniform
from typedtensor.shapes.aliases import Rank1, Rank3, Rank4
from typedtensor.shapes.rules.image_layers import convolution_window
from typedtensor.shapes.rules.windows import Window

Dilation = TypeVar("Dilation", default=Any)
OutputPadding = TypeVar("OutputPadding", default=Any)

Single: TypeAlias = int | tuple[int]
Pair: TypeAlias = int | tuple[int, int]


def _weight_and_bias(shape: tuple[int, ...], channels: int, bias: bool, dtype: Any, device: str) -> tuple[Any, Any]:
    fan_in = prod(shape[1:])
    weight = fan_in_uniform(shape, fan_in, dtype, device)
    return weight, fan_in_uniform((channels,), fan_in, dtype, device) if bias else NO_WEIGHT


def _biased(image: Tensor[Any, E], bias: Tensor[Any, E] | None) -> Tensor[Any, E]:
    return image if bias is None else image + bias.reshape((1, bias.shape[0], 1, 1))


class Conv1d(Layer, Generic[In, Out, Kernel, Stride, Padding, Dilation, E]):
    """From (B, In, L) to (B, Out, L'), with L' as for `Conv2d`. The weight is (Out, In / groups, kernel).

    >>> nn.Conv1d(3, 8, 5, padding=2)(tt.zeros((4, 3, 20))).shape
    (4, 8, 20)
    """

    weight: Tensor[Rank3[Out, Any, Any], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Single,
        stride: Single = 1,
        padding: Single | Literal["same", "valid"] = 0,
        dilation: Single = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(in_channels, out_channels, kernel, stride, padding, dilation, groups, bias, dtype=dtype)
        line = convolution_window("Conv1d", sizes)
        # A line is an image of one row.
        self._window = Window(*((across, *along) for across, along in zip((1, 1, 0, 0, 1), line, strict=True)))
        self.groups = groups
        shape = (out_channels, in_channels // groups, *line.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank3[B, In, Any], E]) -> Tensor[Rank3[B, Out, Any], E]:
        self._check(x)
        image = layers.convolve(x.unsqueeze(2), self.weight.unsqueeze(2), self._window, self.groups)
        return _biased(image, self.bias).squeeze(2)


class Conv2d(Layer, Generic[In, Out, Kernel, Stride, Padding, Dilation, E]):
    """From (B, In, H, W) to (B, Out, H', W'). The weight is (Out, In / groups, kernel, kernel).

    H' = (H + 2·padding − dilation·(kernel − 1) − 1) // stride + 1.

    >>> tt.nn.Conv2d(1, 6, 5, stride=2)(tt.zeros((8, 1, 28, 28))).shape
    (8, 6, 12, 12)
    """

    weight: Tensor[Rank4[Out, Any, Any, Any], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Pair,
        stride: Pair = 1,
        padding: Pair | Literal["same", "valid"] = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(in_channels, out_channels, kernel, stride, padding, dilation, groups, bias, dtype=dtype)
        self._window = convolution_window("Conv2d", sizes)
        self.groups = groups
        shape = (out_channels, in_channels // groups, *self._window.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank4[B, In, Any, Any], E]) -> Tensor[Rank4[B, Out, Any, Any], E]:
        self._check(x)
        return _biased(layers.convolve(x, self.weight, self._window, self.groups), self.bias)


class ConvTranspose2d(Layer, Generic[In, Out, Kernel, Stride, Padding, OutputPadding, Dilation, E]):
    """The transpose of `Conv2d`, which enlarges an image. The weight is (In, Out / groups, kernel, kernel).

    H' = (H − 1)·stride − 2·padding + dilation·(kernel − 1) + output_padding + 1.

    >>> tt.nn.ConvTranspose2d(8, 4, 2, stride=2)(tt.zeros((1, 8, 7, 7))).shape
    (1, 4, 14, 14)
    """

    weight: Tensor[Rank4[In, Any, Any, Any], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Pair = 1,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(
            in_channels, out_channels, kernel, stride, padding, output_padding, groups, bias, dilation, dtype=dtype
        )
        self._window = convolution_window("ConvTranspose2d", sizes)
        self.groups = groups
        shape = (in_channels, out_channels // groups, *self._window.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank4[B, In, Any, Any], E]) -> Tensor[Rank4[B, Out, Any, Any], E]:
        image = self._check(x).shape[2:]
        return _biased(layers.convolve_transposed(x, self.weight, self._window, self.groups, image), self.bias)
