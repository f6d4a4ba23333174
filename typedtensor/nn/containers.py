"""Modules made of other layers. mypy checks a call of one as the calls of the layers in it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, overload

from typedtensor.core.base import require_tensor
from typedtensor.core.tensor import Tensor
from typedtensor.nn.layer import F, S
from typedtensor.nn.module import Module
from typedtensor.nn.nets import as_module
from typedtensor.shapes.rules.elementwise import matching


class Sequential(Module):
    """Layers, or functions, each called on the result of the one before. They are named `0`, `1` and so on.

    >>> mlp = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> mlp(tt.zeros((5, 4))).shape
    (5, 2)
    >>> list(mlp.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']

    One dict gives them names, which are attributes too. A slice shares its layers.

    >>> body = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout())[:2]
    >>> named = nn.Sequential({"body": body}).append(nn.Linear(8, 2), "head")
    >>> named.head is named[-1], list(named.state_dict())[1:3]
    (True, ['body.0.bias', 'head.weight'])
    """

    _names: Mapping[int, str] = {}  # Of the layers that are not named by their positions.

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        self.layers: list[Module] = []
        given: Any = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else layers
        for name, layer in given.items() if isinstance(given, Mapping) else ((None, each) for each in given):
            self.append(layer, name)

    def append(self, layer: Callable[..., Any], name: str | None = None) -> Self:
        """Add a layer at the end."""
        module = as_module("Sequential", layer)
        if name is not None:
            if not isinstance(name, str) or not name or "." in name or name in self._named():
                raise ValueError(f"Sequential: a name must be a new string with no dot, got {name!r}")
            self._names = {**self._names, len(self.layers): name}
        self.layers.append(module)
        return self

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(dict(list(self._named().items())[index])) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        self.layers[index] = as_module("Sequential", layer)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __getattr__(self, name: str) -> Any:
        return self._named()[name] if name in self._names.values() else object.__getattribute__(self, name)

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if name in self._names.values():
                self[list(self._named()).index(name)] = value
            else:
                super().__setattr__(name, value)

    def _named(self) -> dict[str, Module]:
        return {self._names.get(at, str(at)): layer for at, layer in enumerate(self.layers)}

    def _members(self) -> Iterable[tuple[str, object]]:
        others = (member for member in super()._members() if member[0] not in ("layers", "_names"))
        return [("", self._named() if self._names else self.layers), *others]


class Residual(Module):
    """`x + layer(x)`, where the layer must keep the shape and dtype of `x`.

    >>> block = nn.Residual(nn.Linear(4, 4))
    >>> block(tt.zeros((5, 4))).shape, list(block.state_dict())
    ((5, 4), ['layer.weight', 'layer.bias'])
    """

    def __init__(self, layer: Callable[..., Any]) -> None:
        self.layer = as_module("Residual", layer)

    def __call__(self, x: Tensor[S, F]) -> Tensor[S, F]:
        require_tensor("Residual", x)
        change = self.layer(x)
        require_tensor("Residual", change)
        matching("Residual", x._spec, change._spec)
        result: Tensor[S, F] = x + change
        return result
