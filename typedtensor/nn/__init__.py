"""Modules, layers, nets and losses.

A net that starts with `BATCH` takes any number of rows. In its type, that dim is `Batch`.

>>> net: nn.Net[Tensor[Rank2[nn.Batch, L[3]], f32], Tensor[Rank2[nn.Batch, L[2]], f32]]
>>> net = nn.Input((nn.BATCH, 3)).then(nn.Linear(3, 2))
>>> net(tt.zeros((5, 3))).shape
(5, 2)
"""

from typedtensor.core.state.unloaded import skip_init
from typedtensor.nn import init
from typedtensor.nn.activations import (
    ELU,
    GELU,
    CReLU,
    Dropout,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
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
from typedtensor.nn.losses import bce_with_logits, cross_entropy, huber_loss, kl_div, l1_loss, mse_loss
from typedtensor.nn.members import buffer, parameter
from typedtensor.nn.module import Module
from typedtensor.nn.nets import BATCH, Constant, Each, Input, Net, Parallel, Weight
from typedtensor.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from typedtensor.nn.recurrent import GRU, LSTM, GRUCell, LSTMCell
from typedtensor.nn.resizing import AdaptiveAvgPool2d, AvgPool2d, Flatten, MaxPool2d, Upsample
from typedtensor.nn.sampling import grid_sample, interpolate
from typedtensor.nn.weights import Weights
from typedtensor.shapes.aliases import Batch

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
    "Each",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "Identity",
    "Input",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool2d",
    "Module",
    "MultiHeadAttention",
    "Net",
    "Parallel",
    "RMSNorm",
    "ReLU",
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
    "bce_with_logits",
    "buffer",
    "conv1d",
    "conv2d",
    "conv3d",
    "cross_entropy",
    "grid_sample",
    "huber_loss",
    "init",
    "interpolate",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "parameter",
    "skip_init",
]
