"""Layers whose input is (batch, channels, ...): convolution, pooling and batch normalisation.

A setting such as the stride is one number for every spatial axis, or a tuple with one for each.
"""

from typing import Any

from typedtensor.shapes import checks
from typedtensor.shapes.axes import named_as
from typedtensor.shapes.dims import UNKNOWN, Dims, Symbolic, better_known, divide_exactly, provably_less, show
from typedtensor.shapes.dtypes import f32
from typedtensor.shapes.errors import ShapeError
from typedtensor.shapes.registry import rule
from typedtensor.shapes.rules.nn.layers import input_dtype, weight_dtype
from typedtensor.shapes.rules.nn.sampling import resized_to
from typedtensor.shapes.rules.windows import Window
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.traits import Trait
from typedtensor.shapes.type_arguments import (
    Convolution,
    Normalization,
    Pooling,
    Resizing,
    Scaling,
    TransposedConvolution,
)

_LAYOUTS = {
    2: "(batch, channels)",
    3: "(batch, channels, length)",
    4: "(batch, channels, height, width)",
    5: "(batch, channels, depth, height, width)",
}


def _spatial_axes(op: str) -> int:
    return {"1d": 1, "3d": 3}.get(op[-2:], 2)


def _setting(op: str, role: str, value: Any, least: int = 1) -> Any:
    if not isinstance(value, tuple | list):
        return checks.size(op, role, value, least)
    if len(value) != _spatial_axes(op):
        raise ShapeError(f"{op}: {role} must be an int or a tuple of {_spatial_axes(op)}, got {show(tuple(value))}")
    return tuple(checks.size(op, role, each, least) for each in value)


def per_axis(op: str, setting: Any) -> Dims:
    return setting if isinstance(setting, tuple) else (setting,) * _spatial_axes(op)


def _window(op: str, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> Window:
    kernel, stride, dilation = (per_axis(op, setting) for setting in (kernel, stride, dilation))
    if isinstance(padding, str):
        total = [spacing * (size - 1) for size, spacing in zip(kernel, dilation, strict=True)]
        before, after = tuple(each // 2 for each in total), tuple(each - each // 2 for each in total)
    else:
        before = after = per_axis(op, padding)
    return Window(kernel, stride, before, after, dilation)


def convolution_window(op: str, layer: Convolution | TransposedConvolution) -> Window:
    return _window(op, layer.Kernel, layer.Stride, layer.Padding, layer.Dilation)


def pooling_window(op: str, layer: Pooling) -> Window:
    window = _window(op, layer.Kernel, layer.Stride, layer.Padding)
    if layer.Ceil is not True:
        return window
    # To round up is to pad the end further, but never so far that a window holds only padding.
    ends = zip(window.after, window.stride, window.kernel, strict=True)
    after = (min(each[0] + each[1], each[2]) - 1 if set(map(type, each)) == {int} else UNKNOWN for each in ends)
    return window._replace(after=tuple(after))


def _require_layout(op: str, x: Spec, *ranks: int) -> None:
    checks.require_tensors(op, x)
    if len(x.shape) not in ranks:
        raise ShapeError(f"{op}: the input must be {' or '.join(_LAYOUTS[r] for r in ranks)}, got {show(x.shape)}")


def _require_channels(op: str, x: Spec, channels: int) -> None:
    if x.shape[1] != channels:
        hint = "; channels come first, so use permute" if x.shape[-1] == channels else ""
        raise ShapeError(f"{op}: the input {show(x.shape)} must have {channels} channels at axis 1{hint}")


def _channels(op: str, in_channels: int, out_channels: int, groups: int) -> Dims:
    groups = checks.size(op, "groups", groups, least=1)
    counts = checks.size(op, "in_channels", in_channels, 1), checks.size(op, "out_channels", out_channels, 1)
    for count in counts:
        divide_exactly(count, groups, f"{op}: {show(count)} channels do not divide into {groups} groups")
    return counts


@rule("nn.Conv1d", "nn.Conv2d", "nn.Conv3d")
def convolution_layer(
    op: str,
    in_channels: int,
    out_channels: int,
    kernel: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    bias: bool = True,
    dtype: Any = f32,
    device: object = None,
) -> Convolution:
    kernel, stride = _setting(op, "kernel", kernel), _setting(op, "stride", stride)
    if not isinstance(padding, str):
        padding = _setting(op, "padding", padding, least=0)
    elif padding == "valid":
        padding = 0
    elif padding != "same":
        raise ShapeError(f'{op}: padding must be a size, "same" or "valid", got {padding!r}')
    elif any(provably_less(1, step) for step in per_axis(op, stride)):
        raise ShapeError(f'{op}: padding "same" needs a stride of 1, got {show(stride)}')
    inputs, outputs = _channels(op, in_channels, out_channels, groups)
    dilation = _setting(op, "dilation", dilation)
    return Convolution(inputs, outputs, kernel, stride, padding, dilation, weight_dtype(op, dtype))


@rule("nn.Conv1d.__call__", "nn.Conv2d.__call__", "nn.Conv3d.__call__", traits=Trait.KEEPS_FIRST)
def convolution(op: str, layer: Convolution, x: Spec) -> Spec:
    dtype = input_dtype(op, x, layer.E)
    _require_layout(op, x, 2 + _spatial_axes(op))
    _require_channels(op, x, layer.In)
    image = convolution_window(op, layer).positions(op, x.shape[2:])
    # "same" keeps the size even where the kernel's is not known.
    return Spec((x.shape[0], layer.Out, *(x.shape[2:] if isinstance(layer.Padding, str) else image)), dtype)


def filters(op: str, weight: Spec, stride: Any, padding: Any, dilation: Any, groups: int) -> Convolution:
    """The layer that a weight would belong to."""
    checks.require_rank(op, weight, 2 + _spatial_axes(op), role="weight")
    outputs, inputs, *kernel = weight.shape
    channels = inputs * checks.size(op, "groups", groups, least=1), outputs
    kernel = [named_as(size, None) for size in kernel]
    return convolution_layer(op, *channels, kernel, stride, padding, dilation, groups, dtype=weight.dtype)


@rule("nn.conv1d", "nn.conv2d", "nn.conv3d", traits=Trait.KEEPS_FIRST)
def convolution_with(
    op: str,
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Spec:
    tensors = [x, weight] if bias is None or isinstance(bias, Symbolic) else [x, weight, bias]
    checks.require_tensors(op, *tensors)
    checks.common_dtype(op, *(tensor.dtype for tensor in tensors))
    layer = filters(op, weight, stride, padding, dilation, groups)
    for given in tensors[2:]:
        if given.shape != (layer.Out,):
            raise ShapeError(
                f"{op}: the weight {show(weight.shape)} needs a bias of ({layer.Out}), got {show(given.shape)}"
            )
    return convolution(op, layer, x)


@rule("nn.ConvTranspose1d", "nn.ConvTranspose2d")
def transposed_layer(
    op: str,
    in_channels: int,
    out_channels: int,
    kernel: Any,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    bias: bool = True,
    dilation: Any = 1,
    dtype: Any = f32,
    device: object = None,
) -> TransposedConvolution:
    kernel, stride = _setting(op, "kernel", kernel), _setting(op, "stride", stride)
    padding, extra = _setting(op, "padding", padding, 0), _setting(op, "output_padding", output_padding, 0)
    if any(provably_less(step, more + 1) for step, more in zip(per_axis(op, stride), per_axis(op, extra), strict=True)):
        raise ShapeError(f"{op}: output_padding {show(extra)} must be less than the stride {show(stride)}")
    inputs, outputs = _channels(op, in_channels, out_channels, groups)
    dilation = _setting(op, "dilation", dilation)
    return TransposedConvolution(inputs, outputs, kernel, stride, padding, extra, dilation, weight_dtype(op, dtype))


@rule("nn.ConvTranspose1d.__call__", "nn.ConvTranspose2d.__call__", traits=Trait.KEEPS_FIRST)
def transposed(op: str, layer: TransposedConvolution, x: Spec) -> Spec:
    dtype = input_dtype(op, x, layer.E)
    _require_layout(op, x, 2 + _spatial_axes(op))
    _require_channels(op, x, layer.In)
    window = convolution_window(op, layer)
    axes = zip(
        x.shape[2:], window.stride, window.reach(), window.before, per_axis(op, layer.OutputPadding), strict=True
    )
    image = tuple((size - 1) * step + reach - 2 * cut + more for size, step, reach, cut, more in axes)
    if any(provably_less(size, 1) for size in (*image, *x.shape[2:])):
        raise ShapeError(f"{op}: the input {show(x.shape)} is too small: it would give an image of {show(image)}")
    return Spec((x.shape[0], layer.Out, *image), dtype)


@rule("nn.AvgPool2d")
def pool_layer(op: str, kernel: Any, stride: Any = None, padding: Any = 0) -> Pooling:
    kernel, padding = _setting(op, "kernel", kernel), _setting(op, "padding", padding, least=0)
    if any(provably_less(size, 2 * pad) for size, pad in zip(per_axis(op, kernel), per_axis(op, padding), strict=True)):
        raise ShapeError(f"{op}: padding {show(padding)} must be at most half of the kernel {show(kernel)}")
    return Pooling(kernel, kernel if stride is None else _setting(op, "stride", stride), padding)


@rule("nn.MaxPool2d")
def max_pool_layer(op: str, kernel: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False) -> Pooling:
    layer = pool_layer(op, kernel, stride, padding)
    return layer._replace(Padding=UNKNOWN) if isinstance(ceil_mode, Symbolic) else layer._replace(Ceil=ceil_mode)


@rule("nn.MaxPool2d.__call__", "nn.AvgPool2d.__call__", traits=Trait.KEEPS_FIRST)
def pool(op: str, layer: Pooling, x: Spec) -> Spec:
    _require_layout(op, x, 4)
    checks.require_floating(op, x.dtype)
    return Spec((*x.shape[:2], *pooling_window(op, layer).positions(op, x.shape[2:])), x.dtype)


@rule("nn.AdaptiveAvgPool2d")
def adaptive_pool_layer(op: str, size: Any) -> Resizing:
    return Resizing(_setting(op, "size", size))


@rule("nn.AdaptiveAvgPool2d.__call__", traits=Trait.KEEPS_FIRST)
def adaptive_pool(op: str, layer: Resizing, x: Spec) -> Spec:
    _require_layout(op, x, 4)
    checks.require_floating(op, x.dtype)
    return resized_to(op, x, per_axis(op, layer.Size))


@rule("nn.Upsample")
def upsample_layer(op: str, factor: Any) -> Scaling:
    return Scaling(_setting(op, "factor", factor))


@rule("nn.Upsample.__call__", traits=Trait.KEEPS_FIRST)
def upsample(op: str, layer: Scaling, x: Spec) -> Spec:
    _require_layout(op, x, 4)
    image = (size * factor for size, factor in zip(x.shape[2:], per_axis(op, layer.Factor), strict=True))
    return Spec(checks.within_limits(op, (*x.shape[:2], *image)), x.dtype)


@rule("nn.BatchNorm1d", "nn.BatchNorm2d")
def batch_norm_layer(
    op: str,
    channels: int,
    eps: float = 1e-5,
    momentum: float = 0.1,
    affine: bool = True,
    dtype: Any = f32,
    device: object = None,
) -> Normalization:
    return Normalization(checks.size(op, "channels", channels, least=1), weight_dtype(op, dtype))


@rule("nn.BatchNorm1d.__call__", "nn.BatchNorm2d.__call__", traits=Trait.KEEPS_AXES)
def batch_norm(op: str, layer: Normalization, x: Spec) -> Spec:
    dtype = input_dtype(op, x, layer.E)
    _require_layout(op, x, *((2, 3) if _spatial_axes(op) == 1 else (4,)))
    _require_channels(op, x, layer.Width)
    return Spec(checks.replaced(x.shape, 1, better_known(x.shape[1], layer.Width)), dtype)


@rule("nn.GroupNorm")
def group_norm_layer(
    op: str, groups: int, channels: int, eps: float = 1e-5, affine: bool = True, dtype: Any = f32, device: object = None
) -> Normalization:
    groups, channels = checks.size(op, "groups", groups, least=1), checks.size(op, "channels", channels, least=1)
    divide_exactly(channels, groups, f"{op}: {channels} channels do not divide into {groups} groups")
    return Normalization(channels, weight_dtype(op, dtype))


@rule("nn.GroupNorm.__call__", traits=Trait.KEEPS_AXES)
def group_norm(op: str, layer: Normalization, x: Spec) -> Spec:
    dtype = input_dtype(op, x, layer.E)
    if len(x.shape) < 2:
        raise ShapeError(f"{op}: the input must be (batch, channels, ...), got {show(x.shape)}")
    _require_channels(op, x, layer.Width)
    return Spec(checks.replaced(x.shape, 1, better_known(x.shape[1], layer.Width)), dtype)
