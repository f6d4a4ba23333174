"""Each usual way of handing parameters to an optimiser."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from typedtensor import Tensor, nn, optim

first, second = nn.Linear(3, 4), nn.Linear(4, 2)


def of_any(weights: Iterable[Tensor[Any, Any]]) -> optim.Optimizer:
    return optim.Adam(weights)


optim.Adam(filter(lambda weight: weight.ndim > 1, first.parameters()))
optim.Adam(weight for weight in first.parameters() if weight.ndim > 1)
optim.Adam(chain(first.parameters(), second.parameters()))
optim.Adam(dict(first.named_parameters()))
optim.Adam([optim.Group(first.parameters()), optim.Group(second.parameters(), lr_scale=0.1)])
optim.Adam(optim.Group(layer.parameters()) for layer in (first, second))
