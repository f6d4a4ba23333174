"""`Tensor`, put together from its families of methods."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn, TypeAlias

from typedtensor.core.advice import advise_on
from typedtensor.core.base import TensorBase
from typedtensor.core.interop.html_views import tensor_view
from typedtensor.core.methods.arranging import ArrangingMethods
from typedtensor.core.methods.buffers import BufferMethods
from typedtensor.core.methods.conversion import ConversionMethods
from typedtensor.core.methods.elementwise import ElementwiseMethods
from typedtensor.core.methods.gradients import GradientMethods
from typedtensor.core.methods.indexing import IndexingMethods
from typedtensor.core.methods.layout import LayoutMethods
from typedtensor.core.methods.operators import OperatorMethods
from typedtensor.core.methods.order import OrderMethods
from typedtensor.core.methods.reductions import ReductionMethods
from typedtensor.core.methods.scattering import ScatteringMethods
from typedtensor.core.methods.selection import SelectionMethods
from typedtensor.core.overloads import RankOverloads
from typedtensor.core.type_variables import E, S


class Tensor(  # type: ignore[misc, unused-ignore]
    RankOverloads[S, E],
    OperatorMethods[S, E],
    ElementwiseMethods[S, E],
    ReductionMethods[S, E],
    OrderMethods[S, E],
    LayoutMethods[S, E],
    ArrangingMethods[S, E],
    IndexingMethods[S, E],
    ScatteringMethods[S, E],
    SelectionMethods[S, E],
    BufferMethods[S, E],
    GradientMethods[S, E],
    ConversionMethods[S, E],
):
    """An array of shape `S` and element type `E`, both of which mypy checks.

    >>> x: Tensor[Rank2[L[2], L[3]], f32] = tt.zeros((2, 3))
    >>> x.shape, x.dtype == f32, x.device
    ((2, 3), True, 'cpu')
    """

    __slots__ = ()

    def __init__(self, *_: NoReturn) -> None:
        raise TypeError("Tensor: make one with tt.tensor, tt.zeros, tt.from_numpy or another maker")

    def _repr_html_(self) -> str:
        return tensor_view(self)


AnyTensor: TypeAlias = Tensor[Any, Any]

TensorBase._concrete = Tensor
advise_on(Tensor, "x")

if find_spec("einops"):
    import_module("typedtensor.core.interop.einops_backend")
