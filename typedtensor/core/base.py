"""The state of a tensor. The methods are in `methods/`, by family."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Generic
from weakref import ref

from typedtensor.core.advice import Count
from typedtensor.core.autograd.tape import Leaf, Record
from typedtensor.core.type_variables import DTypeOf, E, S
from typedtensor.primitives.base import Call
from typedtensor.runtime.devices import Array, Placed
from typedtensor.runtime.dtypes import NUMPY_DTYPES
from typedtensor.shapes.errors import DTypeError, kind_of

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


COPIED = ()  # The origin of what a reshape gives when no view can have that shape.


class TensorBase(Generic[S, E]):
    __slots__ = ("__weakref__", "_data", "_identity", "_node", "_origin", "_spec", "_views")

    _data: Array
    _spec: Placed
    _node: Record | Leaf | None  # Where its gradient goes, if it is recording.
    _identity: Leaf | None  # None until something needs it.
    _views: list[ref[TensorBase[Any, Any]]] | None  # One list for a tensor and all its views, once it has any.
    _origin: Any  # Set with `_views`: the tensor that this one views and the call that gives it, `None`, or `COPIED`.

    _concrete: ClassVar[type[Tensor[Any, Any]]]  # Tensor itself, which is defined after the code that makes tensors.

    @property
    def shape(self) -> S:
        """The sizes, each with its dim's type."""
        return self._spec.public_shape  # type: ignore[return-value]

    @property
    def dtype(self) -> DTypeOf[E]:
        """A NumPy dtype, which equals its marker: `t.dtype == f32`."""
        return NUMPY_DTYPES[self._spec.dtype]  # type: ignore[return-value]

    @property
    def device(self) -> str:
        """`"cpu"`, `"meta"`, `"cuda"` for the first GPU, or `"cuda:N"` for another."""
        return self._spec.device.name

    @property
    def ndim(self) -> int:
        """The rank."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        count = prod(self._spec.bare.shape)
        return Count(count) if type(count) is int else count


def wrap(data: Array, spec: Placed, node: Record | Leaf | None = None) -> Tensor[Any, Any]:
    """A tensor over `data`, which must fit `spec`."""
    tensor = object.__new__(TensorBase._concrete)
    tensor._data = data
    tensor._spec = spec
    tensor._node = node
    tensor._views = tensor._identity = None
    return tensor


def link_view(view: TensorBase[Any, Any], source: TensorBase[Any, Any], call: Call | None) -> None:
    """Note that `view` is what `call` gives for `source`; or, with no call, another handle to all of it."""
    views = source._views
    if views is None:
        source._origin = None
        views = source._views = []
    elif (count := len(views)) >= 16 and not count & (count - 1):
        alive = [each for each in views if each() is not None]
        if len(alive) <= count // 2:  # Otherwise the list is let grow, so that it is not soon searched again.
            views[:] = alive
    view._origin, view._views = (source, call), views
    views.append(ref(view))


def identity_of(tensor: TensorBase[Any, Any]) -> Record | Leaf | None:
    """What the tensor's gradient is filed under, if it has ever been traced."""
    return tensor._node or tensor._identity


def role_of(tensor: TensorBase[Any, Any]) -> str | None:
    """Whether the tensor is a parameter or a buffer."""
    return None if tensor._identity is None else tensor._identity.role


def not_a_tensor(op: str, value: object) -> DTypeError:
    is_data = isinstance(value, list) or hasattr(value, "__dlpack__")
    hint = "; wrap it with tt.from_numpy, tt.from_dlpack or tt.tensor" if is_data else ""
    return DTypeError(f"{op}: needs a Tensor, got {kind_of(value)}{hint}")


def require_tensor(op: str, value: object) -> None:
    if not isinstance(value, TensorBase):
        raise not_a_tensor(op, value)
