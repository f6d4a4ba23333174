"""The type arguments of layers. Each field has the name of a type variable in the layer's class."""

from typing import Any, NamedTuple

from typedtensor.shapes.dtypes import ElementType


class Dense(NamedTuple):
    In: int
    Out: int
    E: ElementType


class Normalization(NamedTuple):
    Width: int
    E: ElementType


class MultiHead(NamedTuple):
    Width: int
    Heads: int
    E: ElementType


class Recurrence(NamedTuple):
    In: int
    Width: int
    Layers: int
    Directions: int
    E: ElementType


class Along(NamedTuple):
    Axis: int


class Span(NamedTuple):
    Start: int
    End: int


# In the rest, a setting is one number for every spatial axis, or a tuple with one for each.


class Convolution(NamedTuple):
    In: int
    Out: int
    Kernel: Any
    Stride: Any
    Padding: Any
    Dilation: Any
    E: ElementType


class TransposedConvolution(NamedTuple):
    In: int
    Out: int
    Kernel: Any
    Stride: Any
    Padding: Any
    OutputPadding: Any
    Dilation: Any
    E: ElementType


class Pooling(NamedTuple):
    Kernel: Any
    Stride: Any
    Padding: Any
    Ceil: Any = False


class Scaling(NamedTuple):
    Factor: Any


class Resizing(NamedTuple):
    Size: Any
