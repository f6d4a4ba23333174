"""Ops along the last axis of a tensor, built on typedtensor's public names alone."""

from typing import Any, Literal, TypeVar

from typing_extensions import TypeAliasType

from signals import rules as rules
from typedtensor import Dim, Shape, Tensor
from typedtensor.extend import Op

__all__ = ["Shortened", "differences", "pad"]

S = TypeVar("S", bound=Shape)
E = TypeVar("E")
N = TypeVar("N", bound=Dim)

# The shape S with N fewer elements on its last axis. Without the plugin it is Any.
Shortened = TypeAliasType("Shortened", Any, type_params=(S, N))


def _kernel(xp: Any, x: Any, before: int, after: int) -> Any:
    return xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


def _gradient(g: Tensor[Any, E], x: Tensor[Any, E], before: int, after: int) -> tuple[Tensor[Any, E]]:
    return (g.narrow(-1, before, x.shape[-1]),)


_PAD = Op("signals.pad", _kernel, _gradient)


def pad(x: Tensor[Any, E], before: int, after: int) -> Tensor[Any, E]:
    """`x` with zeros at each end of its last axis. mypy gets the shape from the rule of the same name."""
    return _PAD(x, before, after)


def differences(x: Tensor[S, E]) -> Tensor[Shortened[S, Literal[1]], E]:
    """Each element less the one before it."""
    return x[..., 1:] - x[..., :-1]
