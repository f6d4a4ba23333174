"""Dense and sparse linear layers, and embeddings."""

from typing import TYPE_CHECKING, Any, Generic, overload

import numpy as np

from typedtensor.core.autograd.tape import Leaf
from typedtensor.core.dispatch import is_tracing
from typedtensor.core.methods.reductions import widen
from typedtensor.core.ops import layers
from typedtensor.core.ops.functions import where
from typedtensor.core.ops.makers import zeros_like
from typedtensor.core.ops.sparse import Sparse
from typedtensor.core.state.parameters import is_parameter, role_of
from typedtensor.core.state.unloaded import Unloaded, is_skipping_init
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import DTypeLike
from typedtensor.nn.layer import FLOAT32, NO_WEIGHT, A, B, C, E, In, Layer, Out, fan_in_uniform, normal
from typedtensor.nn.quantizing import decoded, layout_of, store_as_floats
from typedtensor.runtime.quantized import Quantized
from typedtensor.shapes.aliases import Rank0, Rank1, Rank2, Rank3, Rank4
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import f32, i64, u8
from typedtensor.shapes.errors import DTypeError
from typedtensor.shapes.rules.addressing.sparse import Activation

if TYPE_CHECKING:
    from typedtensor.core.overloads import Unlisted


class _WideCopy(Leaf):
    """The identity of what a layer gives as its weight, when it keeps the matrix itself narrow."""

    __slots__ = ("matrix",)

    def __init__(self, matrix: AnyTensor) -> None:
        super().__init__()
        self.matrix = matrix


class _MatrixLayer(Layer):
    """A layer whose weight `store_as` or `quantize` may keep narrower than the layer's own dtype."""

    def _matrix(self) -> AnyTensor:
        matrix: AnyTensor = vars(self)["weight"]
        return matrix

    def _matrix_shape(self) -> Dims:
        raise NotImplementedError

    def _layout(self) -> Quantized | None:
        matrix = self._matrix()
        return layout_of(matrix, self._matrix_shape()) if matrix._spec.dtype is u8 else None

    def _own_storable(self) -> dict[AnyTensor, Quantized | None]:
        if layout := self._layout():  # With the names of its axes, which it gets back when it is widened.
            return {self._matrix(): Quantized(layout.bits, *self._matrix_shape())}
        return {self._matrix(): None} if self._type_arguments[-1] is f32 else {}

    def _is_stored_narrow(self) -> bool:
        dtype = self._matrix()._spec.dtype
        return dtype.is_narrow and dtype.working is self._type_arguments[-1]

    def _as_assigned(self, weight: Any) -> Any:
        """So that ties hold: another layer's narrow weight is tied to, and new values widen the matrix in place."""
        if not isinstance(weight, Tensor) or not is_parameter(vars(self).get("weight")) or is_tracing():
            return weight
        matrix, storable = self._matrix(), self._own_storable()
        if weight._spec.dtype is not f32 or not storable or weight.shape != self._matrix_shape():
            return weight
        if isinstance(identity := getattr(weight, "_identity", None), _WideCopy):
            return identity.matrix
        if not weight.is_recording and role_of(weight) is None and weight.device == matrix.device:
            store_as_floats(matrix, storable[matrix], f32)
        return weight

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            super().__setattr__(name, self._as_assigned(value) if name == "weight" else value)

        @property
        def weight(self):
            """So that its type stays true, a narrow weight is read as a wide copy. A write to that would be lost."""
            if "weight" not in vars(self):
                raise AttributeError(f"{type(self).__name__} has no weight yet")
            matrix = self._matrix()
            if (layout := self._layout()) is not None:
                wide = decoded(matrix, layout)._named(self._matrix_shape())
            elif self._is_stored_narrow():
                wide = matrix.astype(f32)
            else:
                return matrix
            if not isinstance(wide, Unloaded) and isinstance(wide._data, np.ndarray):
                wide._data.flags.writeable = False
            if not is_tracing():
                wide._identity = _WideCopy(matrix)
            return wide

        @weight.setter
        def weight(self, weight):
            vars(self)["weight"] = weight

        @weight.deleter
        def weight(self):
            del vars(self)["weight"]


class Linear(_MatrixLayer, Generic[In, Out, E]):
    """`x @ weightᵀ + bias`, from (..., In) to (..., Out).

    >>> tt.nn.Linear(3, 8)(tt.zeros((5, 3))).shape
    (5, 8)
    """

    weight: Tensor[Rank2[Out, In], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(in_features, out_features, bias, dtype=dtype)
        self.in_features, self.out_features = sizes.In, sizes.Out
        self.weight = fan_in_uniform((out_features, in_features), in_features, dtype, device)
        self.bias = fan_in_uniform((out_features,), in_features, dtype, device) if bias else NO_WEIGHT

    def _matrix_shape(self) -> Dims:
        return self.out_features, self.in_features

    @overload
    def __call__(self, x: "Unlisted[E]") -> Tensor[Any, E]: ...
    @overload
    def __call__(self, x: Tensor[Rank1[In], E]) -> Tensor[Rank1[Out], E]: ...
    @overload
    def __call__(self, x: Tensor[Rank2[A, In], E]) -> Tensor[Rank2[A, Out], E]: ...
    @overload
    def __call__(self, x: Tensor[Rank3[A, B, In], E]) -> Tensor[Rank3[A, B, Out], E]: ...
    @overload
    def __call__(self, x: Tensor[Rank4[A, B, C, In], E]) -> Tensor[Rank4[A, B, C, Out], E]: ...
    def __call__(self, x: Any) -> Tensor[Any, E]:
        result = self._check(x)
        if (layout := self._layout()) is not None:
            return layers.stored_linear(x, self._matrix(), self.bias, layout)._named(result.shape)
        linear = layers.stored_linear if self._is_stored_narrow() else layers.linear
        return linear(x, self._matrix(), self.bias)


class SparseLinear(Layer, Generic[In, Out, E]):
    """`activation(x @ weight + bias)` for a `Sparse` input, in one kernel each way. The weight is (In, Out).

    >>> tt.nn.SparseLinear(768, 16, "screlu")(tt.Sparse(tt.tensor([[5, 700, -1]]), 768)).shape
    (1, 16)
    """

    weight: Tensor[Rank2[In, Out], E]
    bias: Tensor[Rank1[Out], E]

    def __init__(
        self,
        in_features: int,
        out_features: int,
        activation: Activation | None = None,
        bias: bool = True,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(in_features, out_features, activation, bias, dtype=dtype)
        self.in_features, self.out_features = sizes.In, sizes.Out
        self.activation: Activation | None = activation
        self.weight = fan_in_uniform((in_features, out_features), in_features, dtype, device)
        self.bias = fan_in_uniform((out_features,), in_features, dtype, device) if bias else NO_WEIGHT

    def __call__(self, x: Sparse[Rank2[B, In], E]) -> Tensor[Rank2[B, Out], E]:
        if not isinstance(x, Sparse):
            raise DTypeError(f"SparseLinear: needs a Sparse input, got {type(x).__name__}")
        self._check(x._matrix)
        return x.affine(self.weight, self.bias, self.activation)


class Embedding(_MatrixLayer, Generic[In, Out, E]):
    """A table of `count` rows, looked up by an index of any shape: from (...) to (..., width).

    The row `padding_idx` starts as zeros, and looking it up sends it no gradient.

    >>> tt.nn.Embedding(100, 8)(tt.tensor([[4, 99, 4]])).shape
    (1, 3, 8)
    """

    weight: Tensor[Rank2[In, Out], E]
    padding_idx: int | None = None

    def __init__(
        self,
        count: int,
        width: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike[E] = FLOAT32,
        device: str = "cpu",
    ) -> None:
        sizes = self._configure(count, width, padding_idx, dtype=dtype)
        self.count, self.width = sizes.In, sizes.Out
        self.weight = normal((self.count, self.width), dtype, device)
        if padding_idx is not None:
            self.padding_idx = int(padding_idx) % int(count)
            if not is_skipping_init():
                row = self.weight.detach()[self.padding_idx]
                row.write(zeros_like(row))

    def _matrix_shape(self) -> Dims:
        return self.count, self.width

    @overload
    def __call__(self, index: "Unlisted[Any]") -> Tensor[Any, E]: ...
    @overload
    def __call__(self, index: Tensor[Rank0, Any]) -> Tensor[Rank1[Out], E]: ...
    @overload
    def __call__(self, index: Tensor[Rank1[A], Any]) -> Tensor[Rank2[A, Out], E]: ...
    @overload
    def __call__(self, index: Tensor[Rank2[A, B], Any]) -> Tensor[Rank3[A, B, Out], E]: ...
    @overload
    def __call__(self, index: Tensor[Rank3[A, B, C], Any]) -> Tensor[Rank4[A, B, C, Out], E]: ...
    @overload
    def __call__(self, index: Tensor[Any, Any]) -> Tensor[Any, E]: ...
    def __call__(self, index: Any) -> Tensor[Any, E]:
        result = self._check(index)
        if (layout := self._layout()) is not None:
            return layers.quantized_embedding(self._matrix(), index, layout)._named(result.shape)
        rows = layers.embedding(self._matrix(), index)
        if self.padding_idx is not None and rows._node is not None:
            rows = where((index.astype(i64) == self.padding_idx).unsqueeze(-1), rows.detach(), rows)
        return widen(rows) if self._is_stored_narrow() else rows
