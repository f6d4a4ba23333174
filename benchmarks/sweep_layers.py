"""How the sweep sizes each layer: from a stream and a number of elements, its arguments and its input's shape."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from numpy.random import Generator

from typedtensor import nn

Draw: TypeAlias = Callable[[Generator, int], tuple[tuple[Any, ...], tuple[int, ...]]]


def _shape(random: Generator, elements: int, *shares: float) -> tuple[int, ...]:
    """About that many elements, dealt out to the axes roughly in those proportions."""
    drawn = [share * random.uniform(0.7, 1.3) for share in shares]
    return tuple(max(2, round(elements ** (share / sum(drawn)))) for share in drawn)


def _rows(arguments: Callable[[int], tuple[Any, ...]] = lambda width: ()) -> Draw:
    def draw(random: Generator, elements: int) -> tuple[Any, Any]:
        shape = _shape(random, elements, 1, 1)
        return arguments(shape[1]), shape

    return draw


def _images(rank: int, arguments: Callable[[int], tuple[Any, ...]]) -> Draw:
    def draw(random: Generator, elements: int) -> tuple[Any, Any]:
        batch, half, *sides = _shape(random, elements // 2, 0.6, 0.9, *[2 / rank] * rank)
        return arguments(2 * half), (batch, 2 * half, *(max(side, 4) for side in sides))

    return draw


def _sequences(random: Generator, elements: int) -> tuple[Any, Any]:
    shape = _shape(random, elements // 8, 0.7, 1, 1.1)
    return (shape[2], shape[2] + 3), shape


def _table(random: Generator, elements: int) -> tuple[Any, Any]:
    rows, width = _shape(random, elements, 1.3, 1)
    return (rows, width), (rows // 2 + 1,)


LAYERS: dict[str, Draw] = {
    **dict.fromkeys(("ReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus", "ELU", "LeakyReLU", "Dropout"), _rows()),
    **dict.fromkeys(("ReLU6", "Mish", "PReLU", "Hardsigmoid", "Hardswish"), _rows()),
    "Dropout2d": _images(2, lambda channels: ()),
    "Linear": _rows(lambda width: (width, 4 * math.isqrt(width))),
    "LayerNorm": _rows(lambda width: (width,)),
    "RMSNorm": _rows(lambda width: (width, 1e-5)),
    "BatchNorm1d": _rows(lambda width: (width,)),
    "LSTMCell": _rows(lambda width: (width, 4 * math.isqrt(width))),
    "GRUCell": _rows(lambda width: (width, 4 * math.isqrt(width))),
    "Softmax": _images(2, lambda channels: (1,)),
    "LogSoftmax": _rows(lambda width: (-1,)),
    "Flatten": _images(2, lambda channels: ()),
    "BatchNorm2d": _images(2, lambda channels: (channels,)),
    "GroupNorm": _images(2, lambda channels: (2, channels)),
    "Conv1d": _images(1, lambda channels: (channels, channels, 3)),
    "Conv2d": _images(2, lambda channels: (channels, channels, 3, 1, 1)),
    "Conv2d strided": _images(2, lambda channels: (channels, 2 * channels, 3, 2, 1)),
    "Conv2d pointwise": _images(2, lambda channels: (channels, 2 * channels, 1)),
    "Conv2d depthwise": _images(2, lambda channels: (channels, channels, 3, 1, 1, 1, channels)),
    "Conv2d depthwise, strided": _images(2, lambda channels: (channels, channels, 3, 2, 1, 1, channels)),
    "Conv3d": _images(3, lambda channels: (channels, channels, 3)),
    "ConvTranspose1d": _images(1, lambda channels: (channels, channels, 2, 2)),
    "ConvTranspose2d": _images(2, lambda channels: (channels, channels, 2, 2)),
    "MaxPool2d": _images(2, lambda channels: (3, 2, 1)),
    "AvgPool2d": _images(2, lambda channels: (2,)),
    "AvgPool2d overlapping": _images(2, lambda channels: (3, 2, 1)),
    "AdaptiveAvgPool2d": _images(2, lambda channels: (3,)),
    "Embedding": _table,
    "LSTM": _sequences,
    "GRU": _sequences,
}
LOSSES = {
    "cross_entropy": "cross_entropy",
    "mse_loss": "mse_loss",
    "l1_loss": "l1_loss",
    "huber_loss": "huber_loss",
    "bce_with_logits": "binary_cross_entropy_with_logits",
}
# They do no work, or PyTorch's take other arguments. Attention and interpolation have rows of their own.
_APART = {"Module", "Sequential", "Identity", "Upsample"}


def unlisted_layers() -> list[str]:
    """The layers that both libraries have, and that the sweep would miss."""
    shared = [name for name in nn.__all__ if isinstance(getattr(torch.nn, name, None), type)]
    return [name for name in shared if name not in LAYERS and name not in _APART]
