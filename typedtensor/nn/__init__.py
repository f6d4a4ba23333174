"""Modules, layers, nets and losses.

A net that starts with `BATCH` takes any number of rows. In its type, that dim is `Batch`.

>>> net: nn.Net[Tensor[Rank2[nn.Batch, L[3]], f32], Tensor[Rank2[nn.Batch, L[2]], f32]]
>>> net = nn.Input((nn.BATCH, 3)).then(nn.Linear(3, 2))
>>> net(tt.zeros((5, 3))).shape
(5, 2)
"""

from typing import TYPE_CHECKING

from typedtensor.core.state.unloaded import skip_init
from typedtensor.nn import init
from typedtensor.nn.activations import (
    ELU,
    GELU,
    CReLU,
    Dropout,
    Dropout2d,
    Hardsigmoid,
    Hardswish,
    Identity,
    LeakyReLU,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    SCReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    SqrReLU,
    Tanh,
)
from typedtensor.nn.attend import MultiHeadAttention, attention
from typedtensor.nn.containers import Residual, Sequential
from typedtensor.nn.convolution import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, conv1d, conv2d, conv3d
from typedtensor.nn.linear import Embedding, Linear, SparseLinear
from typedtensor.nn.losses import bce, bce_with_logits, cross_entropy, huber_loss, kl_div, l1_loss, mse_loss, nll_loss
from typedtensor.nn.members import buffer, freeze, parameter
from typedtensor.nn.module import Module
from typedtensor.nn.nets import BATCH, Constant, Each, Input, Net, Parallel, Weight
from typedtensor.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm, layer_norm
from typedtensor.nn.recurrent import GRU, LSTM, GRUCell, LSTMCell
from typedtensor.nn.resizing import AdaptiveAvgPool2d, AvgPool2d, Flatten, MaxPool2d, Upsample
from typedtensor.nn.sampling import grid_sample, interpolate
from typedtensor.nn.weights import Weights
from typedtensor.porting.names import missing
from typedtensor.shapes.aliases import Batch

if not TYPE_CHECKING:

    def __getattr__(name):
        raise missing(__name__, f"nn.{name}")


__all__ = [
    "BATCH",
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "Batch",
    "BatchNorm1d",
    "BatchNorm2d",
    "CReLU",
    "Constant",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Dropout2d",
    "Each",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "Input",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool2d",
    "Mish",
    "Module",
    "MultiHeadAttention",
    "Net",
    "PReLU",
    "Parallel",
    "RMSNorm",
    "ReLU",
    "ReLU6",
    "Residual",
    "SCReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "SparseLinear",
    "SqrReLU",
    "Tanh",
    "Upsample",
    "Weight",
    "Weights",
    "attention",
    "bce",
    "bce_with_logits",
    "buffer",
    "conv1d",
    "conv2d",
    "conv3d",
    "cross_entropy",
    "freeze",
    "grid_sample",
    "huber_loss",
    "init",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "mse_loss",
    "nll_loss",
    "parameter",
    "skip_init",
]
