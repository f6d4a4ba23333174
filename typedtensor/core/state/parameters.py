"""Tensors that a module owns. They keep their identity through everything that changes them."""

from typing import Any

from typedtensor.core.autograd.tape import Leaf
from typedtensor.core.base import require_tensor
from typedtensor.core.dispatch import no_grad, observed, untraced
from typedtensor.core.state.unloaded import Unloaded, is_skipping_init, unloaded
from typedtensor.core.tensor import Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.runtime.devices import device_named
from typedtensor.shapes import checks
from typedtensor.shapes.dtypes import ElementType


def _owned(op: str, tensor: Tensor[S, E], identity: Leaf) -> Tensor[S, E]:
    require_tensor(op, tensor)
    copy = tensor.detach().clone()
    copy._identity = identity
    return copy


def new_parameter(tensor: Tensor[S, E]) -> Tensor[S, E]:
    """A copy that always records. Under `skip_init` it has no values."""
    require_tensor("parameter", tensor)
    copy = _owned("parameter", unloaded(tensor._spec) if is_skipping_init() else tensor, Leaf("parameter"))
    checks.require_floating("parameter", copy._spec.dtype)
    copy._node = copy._identity
    return copy


def new_buffer(tensor: Tensor[S, E]) -> Tensor[S, E]:
    """A copy that is saved with a module, but not trained."""
    return _owned("buffer", tensor, Leaf("buffer"))


def _role(value: object) -> str | None:
    identity: Leaf | None = getattr(value, "_identity", None) if isinstance(value, Tensor) else None
    return None if identity is None else identity.role


def is_parameter(value: object) -> bool:
    return _role(value) == "parameter"


def is_buffer(value: object) -> bool:
    return _role(value) == "buffer"


def is_frozen(parameter: Tensor[Any, Any]) -> bool:
    return observed(parameter, "_node") is None


def set_frozen(parameter: Tensor[Any, Any], frozen: bool) -> None:
    if is_frozen(parameter) != frozen:
        parameter._node = None if frozen else parameter._identity


def move(tensor: Tensor[Any, Any], device: str) -> None:
    """Move the tensor's data to `device` in place."""
    if tensor._spec.device is not device_named(device):
        with untraced(), no_grad():
            _become(tensor, tensor.to(device))


def convert(tensor: Tensor[Any, Any], dtype: ElementType) -> None:
    """Give the tensor another dtype in place."""
    if tensor._spec.dtype is not dtype:
        with untraced(), no_grad():
            _become(tensor, tensor.astype(dtype))


def _become(tensor: Tensor[Any, Any], other: Tensor[Any, Any]) -> None:
    if not isinstance(other, Unloaded):
        tensor._data = other._data
    tensor._spec = other._spec
