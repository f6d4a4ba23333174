"""Convolutions over (batch, channels, ...), computed as matrix products."""

from math import prod
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from typedtensor.core.composites import composite
from typedtensor.core.dispatch import run_rule
from typedtensor.core.ops import layers
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, B, C, E, F, In, Kernel, Layer, Out, Padding, Stride, fan_in_uniform
from typedtensor.shapes.aliases import Rank1, Rank3, Rank4, Rank5
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.rules.nn.image_layers import convolution_window, filters
from typedtensor.shapes.rules.windows import Window

Dilation = TypeVar("Dilation", default=Any)
OutputPadding = TypeVar("OutputPadding", default=Any)

Single: TypeAlias = int | tuple[int]
Pair: TypeAlias = int | tuple[int, int]
Triple: TypeAlias = int | tuple[int, int, int]


def _weight_and_bias(shape: tuple[int, ...], channels: int, bias: bool, dtype: Any, device: str) -> tuple[Any, Any]:
    fan_in = prod(shape[1:])
    weight = fan_in_uniform(shape, fan_in, dtype, device)
    return weight, fan_in_uniform((channels,), fan_in, dtype, device) if bias else NO_WEIGHT


def _biased(image: Tensor[Any, E], bias: Tensor[Any, E] | None) -> Tensor[Any, E]:
    return image if bias is None else image + bias.reshape((1, bias.shape[0], 1, 1))


def _as_image(line: Window) -> Window:
    """A line is an image of one row."""
    return Window(*((across, *along) for across, along in zip((1, 1, 0, 0, 1), line, strict=True)))


@composite
def _convolved(x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None, window: Window, groups: int) -> AnyTensor:
    """Lines and volumes are convolved as images. For a line, `window` is already an image's."""
    if x.ndim == 3:
        return _convolved(x.unsqueeze(2), weight.unsqueeze(2), bias, window, groups).squeeze(2)
    if x.ndim == 4:
        return _biased(layers.convolve(x, weight, window, groups), bias)
    # Each depth of the result is an image of the batch, whose channels are the planes that it reads.
    (_, stride, before, after, dilation), plane = (each[0] for each in window), Window(*(each[1:] for each in window))
    padded = x.pad(2, before, after) if before or after else x
    planes = padded.windows(window.reach()[0], stride, 2)[..., ::dilation].permute(0, 2, 1, 5, 3, 4)
    images = _convolved(planes.flatten(2, 3).flatten(0, 1), weight.flatten(1, 2), bias, plane, groups)
    return images.reshape((*planes.shape[:2], *images.shape[1:])).transpose(1, 2)


@composite
def _transposed(
    x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None, window: Window, groups: int, sides: Dims
) -> AnyTensor:
    """`sides` are the result's. For a line, `window` is already an image's."""
    if x.ndim == 3:
        return _transposed(x.unsqueeze(2), weight.unsqueeze(2), bias, window, groups, (1, *sides)).squeeze(2)
    return _biased(layers.convolve_transposed(x, weight, window, groups, sides), bias)


@composite
def _with_weight(op: str, x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None, *settings: Any) -> AnyTensor:
    shape = run_rule(f"nn.{op}", x, weight, bias, *settings).shape
    window = convolution_window(op, filters(op, weight._spec, *settings))
    return _convolved(x, weight, bias, _as_image(window) if x.ndim == 3 else window, settings[-1])._named(shape)


def conv1d(
    x: Tensor[Rank3[B, Any, Any], F],
    weight: Tensor[Rank3[C, Any, Any], F],
    bias: Tensor[Rank1[C], F] | None = None,
    stride: Single = 1,
    padding: Single | Literal["same", "valid"] = 0,
    dilation: Single = 1,
    groups: int = 1,
) -> Tensor[Rank3[B, C, Any], F]:
    """What `Conv1d` computes, with a weight and a bias that you give.

    >>> nn.conv1d(tt.tensor([[[1.0, 4.0, 9.0]]]), tt.tensor([[[-1.0, 1.0]]])).tolist()
    [[[3.0, 5.0]]]
    """
    return _with_weight("conv1d", x, weight, bias, stride, padding, dilation, groups)


def conv2d(
    x: Tensor[Rank4[B, Any, Any, Any], F],
    weight: Tensor[Rank4[C, Any, Any, Any], F],
    bias: Tensor[Rank1[C], F] | None = None,
    stride: Pair = 1,
    padding: Pair | Literal["same", "valid"] = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor[Rank4[B, C, Any, Any], F]:
    """What `Conv2d` computes, with a weight and a bias that you give.

    >>> nn.conv2d(tt.zeros((8, 3, 28, 28)), tt.ones((3, 1, 5, 5)), groups=3).shape
    (8, 3, 24, 24)
    """
    return _with_weight("conv2d", x, weight, bias, stride, padding, dilation, groups)


def conv3d(
    x: Tensor[Rank5[B, Any, Any, Any, Any], F],
    weight: Tensor[Rank5[C, Any, Any, Any, Any], F],
    bias: Tensor[Rank1[C], F] | None = None,
    stride: Triple = 1,
    padding: Triple | Literal["same", "valid"] = 0,
    dilation: Triple = 1,
    groups: int = 1,
) -> Tensor[Rank5[B, C, Any, Any, Any], F]:
    """What `Conv3d` computes, with a weight and a bias that you give.

    >>> nn.conv3d(tt.ones((1, 1, 2, 2, 2)), tt.ones((1, 1, 2, 2, 2))).item()
    8.0
    """
    return _with_weight("conv3d", x, weight, bias, stride, padding, dilation, groups)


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
        self._window = _as_image(line)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        shape = (out_channels, in_channels // groups, *line.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank3[B, In, Any], E]) -> Tensor[Rank3[B, Out, Any], E]:
        self._check(x)
        return _convolved(x, self.weight, self.bias, self._window, self.groups)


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
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        shape = (out_channels, in_channels // groups, *self._window.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank4[B, In, Any, Any], E]) -> Tensor[Rank4[B, Out, Any, Any], E]:
        self._check(x)
        return _convolved(x, self.weight, self.bias, self._window, self.groups)


class Conv3d(Layer, Generic[In, Out, Kernel, Stride, Padding, Dilation, E]):
    """From (B, In, D, H, W) to (B, Out, D', H', W'), each size as for `Conv2d`.

    >>> nn.Conv3d(1, 6, 3, padding=(0, 1, 1))(tt.zeros((2, 1, 5, 8, 8))).shape
    (2, 6, 3, 8, 8)
    """

    weight: Tensor[Rank5[Out, Any, Any, Any, Any], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Triple,
        stride: Triple = 1,
        padding: Triple | Literal["same", "valid"] = 0,
        dilation: Triple = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(in_channels, out_channels, kernel, stride, padding, dilation, groups, bias, dtype=dtype)
        self._window = convolution_window("Conv3d", sizes)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        shape = (out_channels, in_channels // groups, *self._window.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank5[B, In, Any, Any, Any], E]) -> Tensor[Rank5[B, Out, Any, Any, Any], E]:
        shape = self._check(x).shape
        return _convolved(x, self.weight, self.bias, self._window, self.groups)._named(shape)


class ConvTranspose1d(Layer, Generic[In, Out, Kernel, Stride, Padding, OutputPadding, Dilation, E]):
    """The transpose of `Conv1d`, with L' as for `ConvTranspose2d`. The weight is (In, Out / groups, kernel).

    >>> nn.ConvTranspose1d(8, 4, 4, stride=2, padding=1)(tt.zeros((1, 8, 7))).shape
    (1, 4, 14)
    """

    weight: Tensor[Rank3[In, Any, Any], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Single,
        stride: Single = 1,
        padding: Single = 0,
        output_padding: Single = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Single = 1,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(
            in_channels, out_channels, kernel, stride, padding, output_padding, groups, bias, dilation, dtype=dtype
        )
        self._window = _as_image(convolution_window("ConvTranspose1d", sizes))
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        shape = (in_channels, out_channels // groups, self._window.kernel[1])
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank3[B, In, Any], E]) -> Tensor[Rank3[B, Out, Any], E]:
        return _transposed(x, self.weight, self.bias, self._window, self.groups, self._check(x).shape[2:])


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
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        shape = (in_channels, out_channels // groups, *self._window.kernel)
        self.weight, self.bias = _weight_and_bias(shape, out_channels, bias, dtype, device)

    def __call__(self, x: Tensor[Rank4[B, In, Any, Any], E]) -> Tensor[Rank4[B, Out, Any, Any], E]:
        return _transposed(x, self.weight, self.bias, self._window, self.groups, self._check(x).shape[2:])
