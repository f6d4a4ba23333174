"""Parameters that have no values until a checkpoint gives them some.

Every use of a tensor's values goes through its `_data`. Here that is a property which raises, so other tensors pay
nothing for the check. Assigning to it makes the tensor an ordinary one, with the identity that it had.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from typedtensor.core.base import wrap
from typedtensor.core.interop.html_views import paragraph
from typedtensor.core.tensor import Tensor
from typedtensor.moved import moved_from
from typedtensor.pickling import restore
from typedtensor.runtime.devices import ABSENT, META, Array, Placed, device_named, placed
from typedtensor.runtime.dtypes import marker

_skipping = ContextVar("skipping", default=False)


@contextmanager
def skip_init() -> Iterator[None]:
    """Make parameters with no values and no memory, for `load_state_dict` to fill. To use one before that is an error.

    >>> with tt.nn.skip_init():
    ...     layer = tt.nn.Linear(2, 1, bias=False)
    >>> layer.load_state_dict({"weight": tt.ones((1, 2))})
    >>> layer(tt.tensor([3.0, 4.0])).tolist()
    [7.0]
    """
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def is_skipping_init() -> bool:
    return _skipping.get()


class Unloaded(Tensor[Any, Any]):
    """It can be copied, converted and moved, which only changes what is to be loaded."""

    __slots__ = ()

    @property
    def _data(self) -> Array:
        raise RuntimeError(
            f"a parameter of {self._spec} was made under nn.skip_init() and has no values yet; "
            "load them with load_state_dict, which with strict=False lists what is still missing"
        )

    @_data.setter
    def _data(self, array: Array) -> None:
        self.__class__ = Tensor  # type: ignore[assignment]
        self._data = array

    def _repr_html_(self) -> str:
        return paragraph(repr(self))

    def detach(self) -> Tensor[Any, Any]:
        return unloaded(self._spec)

    def clone(self) -> Tensor[Any, Any]:
        return unloaded(self._spec)

    def astype(self, dtype: Any) -> Tensor[Any, Any]:
        return self._like(placed(self.shape, marker(dtype, "astype"), self._spec.device))

    def to(self, device: str) -> Tensor[Any, Any]:
        return self._like(placed(self.shape, self._spec.dtype, device_named(device)))

    def _like(self, spec: Placed) -> Tensor[Any, Any]:
        return self if spec is self._spec else unloaded(spec)

    def write(self, data: object) -> None:
        if not is_skipping_init():  # A constructor's own initialisation is skipped with the rest.
            super().write(data)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not is_skipping_init():
            super().__setitem__(key, value)

    def clear(self) -> None:
        if not is_skipping_init():
            super().clear()

    def __repr__(self) -> str:
        return f"Tensor(not loaded, shape={self.shape}, dtype={self._spec.dtype}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        role = self._identity.role if self._identity is not None else None
        return restore, ("Tensor", None, self.shape, self._spec.dtype, self.device, role, self._node is not None)


def unloaded(spec: Placed) -> Tensor[Any, Any]:
    """A tensor of `spec` with no values. On `"meta"`, where none are expected, that is an ordinary one."""
    tensor = wrap(ABSENT, spec)
    if spec.device is not META:
        tensor.__class__ = Unloaded
    return tensor


__getattr__ = moved_from(__name__)
