"""What einops needs in order to take our tensors. It finds a backend by its base class, so importing this is enough."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from einops._backends import AbstractBackend

from typedtensor.core.base import TensorBase
from typedtensor.core.dispatch import apply
from typedtensor.primitives.views import CONCAT
from typedtensor.shapes.dtypes import Floating

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class Backend(AbstractBackend):  # type: ignore[misc, unused-ignore]
    framework_name = "typedtensor"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, TensorBase)

    def is_float_type(self, x: Tensor[Any, Any]) -> bool:
        return issubclass(x._spec.dtype, Floating)

    def shape(self, x: Tensor[Any, Any]) -> list[int]:
        # Given a tuple, einops would remember its dims, and hand them to the next tensor of the same sizes.
        return list(x.shape)

    def transpose(self, x: Tensor[Any, Any], axes: Sequence[int]) -> Tensor[Any, Any]:
        return x.permute(*axes)

    def add_axis(self, x: Tensor[Any, Any], new_position: int) -> Tensor[Any, Any]:
        return x.unsqueeze(new_position)

    def add_axes(self, x: Tensor[Any, Any], n_axes: int, pos2len: Mapping[int, int]) -> Tensor[Any, Any]:
        for position in sorted(pos2len):
            x = x.unsqueeze(position)
        return x.broadcast_to(tuple(pos2len.get(axis, size) for axis, size in enumerate(x.shape)))

    def concat(self, tensors: Sequence[Tensor[Any, Any]], axis: int) -> Tensor[Any, Any]:
        return apply(CONCAT, *tensors, params=(axis,))

    def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor[Any, Any]]) -> Tensor[Any, Any]:
        return self.concat([x.unsqueeze(0) for x in tensors], 0)

    def einsum(self, pattern: str, *operands: Tensor[Any, Any]) -> Any:
        return import_module("typedtensor.core.ops.einsum").einsum(pattern, *operands)
