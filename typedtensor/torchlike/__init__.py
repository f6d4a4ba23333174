"""What ported programs need and the library lacks, under PyTorch's names and conventions. It does not use PyTorch.

`typedtensor port` writes the calls, and its table says which arguments each takes.
"""

from typedtensor.torchlike.distributions import Categorical, Normal
from typedtensor.torchlike.functions import (
    chunk,
    clip_grad_norm_,
    clip_grad_value_,
    diag,
    grad,
    interpolate,
    pad,
    pad_sequence,
    pixel_shuffle,
    requires_grad_,
    state_dict,
    tensor,
)
from typedtensor.torchlike.layers import RNN, Pad
from typedtensor.torchlike.loading import DataLoader, Subset, random_split
from typedtensor.torchlike.optimizers import Adadelta, Adagrad
from typedtensor.torchlike.saving import load, save
from typedtensor.torchlike.schedulers import (
    CosineAnnealingLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    OneCycleLR,
    ReduceLROnPlateau,
    StepLR,
)
from typedtensor.torchlike.transformers import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
    attend,
)

__all__ = [
    "RNN",
    "Adadelta",
    "Adagrad",
    "Categorical",
    "CosineAnnealingLR",
    "DataLoader",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "Normal",
    "OneCycleLR",
    "Pad",
    "ReduceLROnPlateau",
    "StepLR",
    "Subset",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "attend",
    "chunk",
    "clip_grad_norm_",
    "clip_grad_value_",
    "diag",
    "grad",
    "interpolate",
    "load",
    "pad",
    "pad_sequence",
    "pixel_shuffle",
    "random_split",
    "requires_grad_",
    "save",
    "state_dict",
    "tensor",
]
