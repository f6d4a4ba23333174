"""What optimisers, schedules and clipping are given, and the checks on it."""

from collections.abc import Iterable, Mapping
from math import inf
from numbers import Real
from typing import Protocol

from typedtensor.core.named_tensors import AnyTensor
from typedtensor.core.tensor import Tensor
from typedtensor.shapes.errors import DTypeError


class GradientSource(Protocol):
    """What `loss.backward()` returns, or a dict from parameters to gradients."""

    def __getitem__(self, parameter: AnyTensor, /) -> AnyTensor: ...
    def __contains__(self, parameter: AnyTensor, /) -> bool: ...


def require_gradients(op: str, grads: object) -> None:
    named = isinstance(grads, Mapping) and any(isinstance(key, str) for key in grads)
    if named or isinstance(grads, Tensor | list | tuple) or not hasattr(grads, "__contains__"):
        raise DTypeError(f"{op}: needs the gradients that loss.backward() returns, got {type(grads).__name__}")


def distinct_tensors(op: str, parameters: Iterable[AnyTensor]) -> list[AnyTensor]:
    """The tensors among `parameters`, each once and in order."""
    if isinstance(parameters, Tensor) or not isinstance(parameters, Iterable):
        raise DTypeError(f"{op}: needs a list of tensors, such as model.parameters(), got {type(parameters).__name__}")
    listed = list(parameters)
    for each in listed:
        if not isinstance(each, Tensor):
            raise DTypeError(f"{op}: each parameter must be a Tensor, got {type(each).__name__}")
    return list(dict.fromkeys(listed))


def nonnegative(op: str, role: str, value: float, below: float = inf) -> float:
    """A number that is 0 or more and less than `below`."""
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = "finite" if below == inf else f"less than {below}"
        raise ValueError(f"{op}: {role} must be a number that is 0 or more and {limit}, got {value!r}")
    return float(value)
