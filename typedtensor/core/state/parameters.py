"""Tensors that a module owns. They keep their identity through everything that changes them."""

import weakref
from typing import Any, Literal, TypeAlias, cast

from typedtensor.core.autograd.tape import Leaf
from typedtensor.core.base import require_tensor, wrap
from typedtensor.core.dispatch import no_grad, observed, untraced
from typedtensor.core.state.unloaded import Unloaded, is_skipping_init, unloaded
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.core.type_variables import E, S
from typedtensor.runtime.devices import Array, device_named, placed
from typedtensor.shapes import checks
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import ElementType, u8

# A transient tensor is a buffer that is not saved.
Role: TypeAlias = Literal["parameter", "buffer", "transient"]


class Owned(Leaf):
    """The identity of a parameter or a buffer."""

    __slots__ = ("assigned_at", "holder", "is_new", "listed_by", "name", "path", "tensor", "unrounded")

    def __init__(self, role: Any, tensor: AnyTensor) -> None:
        super().__init__(role)
        self.tensor = weakref.ref(tensor)
        self.is_new = False  # Whether `nn.parameter` made it, and no module has been seen to hold it.
        self.holder: weakref.ref[Any] | None = None  # The module that it was last assigned to.
        self.path: str | None = None  # Its name in the outermost module that assignments have put it in.
        self.listed_by: weakref.ref[Any] | None = None
        self.name: str | None = None  # Its name in that module's `parameters()`.
        self.assigned_at: int | None = None  # When, by the log of writes, an assignment last overwrote it.
        self.unrounded: AnyTensor | None = None  # A narrow tensor in `f32`, where what `accumulate` adds is summed.


def give_role(tensor: Tensor[S, E], role: Role, trains: bool) -> Tensor[S, E]:
    """Make this very tensor a parameter or a buffer. If it is recording already, its gradient goes where it went."""
    tensor._identity = Owned(role, tensor)
    if trains and tensor._node is None:
        tensor._node = tensor._identity
    return tensor


def new_parameter(tensor: Tensor[S, E]) -> Tensor[S, E]:
    """A copy that always records. Under `skip_init` it has no values."""
    require_tensor("parameter", tensor)
    checks.require_inexact("parameter", tensor._spec.dtype)
    copy = give_role(unloaded(tensor._spec) if is_skipping_init() else tensor.detach().clone(), "parameter", True)
    cast(Owned, copy._identity).is_new = True
    return copy


def new_buffer(tensor: Tensor[S, E], persistent: bool = True) -> Tensor[S, E]:
    """A copy that follows its module, but is not trained."""
    require_tensor("buffer", tensor)
    return give_role(tensor.detach().clone(), "buffer" if persistent else "transient", False)


def restore_tensor(data: Array, shape: Dims, dtype: ElementType, device: str, role: Any, trains: bool) -> AnyTensor:
    """A tensor out of a pickle."""
    spec = placed(shape, dtype, device_named(device))
    tensor = unloaded(spec) if data is None else wrap(spec.device.upload(data), spec)
    return tensor if role is None else give_role(tensor, role, trains)


def restore_unloaded(*description: Any) -> AnyTensor:
    return restore_tensor(None, *description)


def role_of(value: object) -> Role | None:
    identity: Leaf | None = getattr(value, "_identity", None) if isinstance(value, Tensor) else None
    return None if identity is None else identity.role


def owned_identity(tensor: AnyTensor) -> Owned | None:
    identity = tensor._identity
    return identity if isinstance(identity, Owned) else None


def names_of(tensor: AnyTensor) -> tuple[str | None, str | None]:
    """What the module that last listed it calls it; and a longer name, to tell it from another of that name."""
    identity = owned_identity(tensor)
    return (None, None) if identity is None else (identity.name or identity.path, identity.path)


def is_parameter(value: object) -> bool:
    return role_of(value) == "parameter"


def is_quantized(tensor: AnyTensor) -> bool:
    """Whether it is the bytes that `Module.quantize` made of a parameter."""
    return tensor._spec.dtype is u8 and is_parameter(tensor)


def is_frozen(parameter: Tensor[Any, Any]) -> bool:
    return observed(parameter, "_node") is None


def set_frozen(parameter: Tensor[Any, Any], frozen: bool) -> None:
    if is_frozen(parameter) != frozen:
        parameter._node = None if frozen else parameter._identity


def move(tensor: Tensor[Any, Any], device: str) -> None:
    """Move the tensor's data to `device` in place."""
    if tensor._spec.device is not device_named(device):
        with untraced(), no_grad():
            become(tensor, tensor.to(device))


def convert(tensor: Tensor[Any, Any], dtype: ElementType) -> None:
    """Give the tensor another dtype in place."""
    if tensor._spec.dtype is not dtype:
        with untraced(), no_grad():
            become(tensor, tensor.astype(dtype))


def become(tensor: Tensor[Any, Any], other: Tensor[Any, Any]) -> None:
    """Give the tensor another's memory, shape and dtype."""
    if not isinstance(other, Unloaded):
        tensor._data = other._data
    tensor._spec = other._spec
