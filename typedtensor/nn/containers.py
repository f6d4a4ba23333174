"""Modules made of other layers. mypy checks a call of one as the calls of the layers in it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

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
    """

    def __init__(self, *layers: Callable[..., Any]) -> None:
        self.layers = [as_module("Sequential", layer) for layer in layers]

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int) -> Module:
        return self.layers[index]

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def _members(self) -> Iterable[tuple[str, object]]:
        return [("", self.layers), *((name, value) for name, value in super()._members() if name != "layers")]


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
