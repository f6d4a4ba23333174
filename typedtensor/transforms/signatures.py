"""The static types of mapped functions, for checkers that have no plugin.

Each knows the commonest calls, and takes any other without complaint. That is why they are overloads of the call and
not of the transform, which would have to choose before it sees an argument.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, TypeVarTuple, overload

from typedtensor.core.tensor import Tensor
from typedtensor.shapes.aliases import Dim

_Function_co = TypeVar("_Function_co", covariant=True)
_N = TypeVar("_N", bound=Dim)
_X = TypeVarTuple("_X")
_Y = TypeVarTuple("_Y")
_Out = TypeVarTuple("_Out")
_E = TypeVar("_E")
_F = TypeVar("_F")
_G = TypeVar("_G")


class Mapped(Generic[_Function_co]):
    """What `vmap` gives with its default axes."""

    @overload
    def __call__(
        self: "Mapped[Callable[[Tensor[tuple[*_X], _E]], Tensor[tuple[*_Out], _G]]]", x: Tensor[tuple[_N, *_X], _E], /
    ) -> Tensor[tuple[_N, *_Out], _G]: ...
    @overload
    def __call__(
        self: "Mapped[Callable[[Tensor[tuple[*_X], _E], Tensor[tuple[*_Y], _F]], Tensor[tuple[*_Out], _G]]]",
        x: Tensor[tuple[_N, *_X], _E],
        y: Tensor[tuple[_N, *_Y], _F],
        /,
    ) -> Tensor[tuple[_N, *_Out], _G]: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Jacobian(Generic[_Function_co]):
    """What `jacobian` gives."""

    @overload
    def __call__(
        self: "Jacobian[Callable[[Tensor[tuple[_N], _E]], Tensor[tuple[*_Out], _E]]]", x: Tensor[tuple[_N], _E], /
    ) -> Tensor[tuple[*_Out, _N], _E]: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError
