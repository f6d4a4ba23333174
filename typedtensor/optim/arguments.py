"""What optimisers, schedules and clipping are given, and the checks on it."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Protocol

from typedtensor.core.base import require_tensor
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.shapes.errors import DTypeError, kind_of
from typedtensor.shapes.rules.elementwise import matching


class GradientSource(Protocol):
    """What `loss.backward()` returns, or a dict from parameters to gradients."""

    def __getitem__(self, parameter: AnyTensor, /) -> AnyTensor: ...
    def __contains__(self, parameter: AnyTensor, /) -> bool: ...


class Gated(dict[AnyTensor, AnyTensor]):
    """Gradients of which some may stand for none at all. A parameter whose rank-0 gate is false is passed over."""

    def __init__(self, gradients: Mapping[AnyTensor, AnyTensor], gates: dict[AnyTensor, AnyTensor]) -> None:
        super().__init__(gradients)
        self.gates = gates


def require_gradients(op: str, grads: object) -> None:
    named = isinstance(grads, Mapping) and any(isinstance(key, str) for key in grads)
    if named or isinstance(grads, Sequence) or not (hasattr(grads, "__contains__") and hasattr(grads, "__getitem__")):
        raise DTypeError(f"{op}: needs the gradients that loss.backward() returns, got {type(grads).__name__}")


def gradient_of(op: str, grads: GradientSource, weight: AnyTensor) -> AnyTensor:
    """`grads[weight]`, which in a dict of the caller's own could be anything."""
    gradient = grads[weight]
    require_tensor(op, gradient)
    matching(op, weight._spec, gradient._spec)
    if gradient.device != weight.device:
        raise ValueError(f"{op}: a parameter on {weight.device} has its gradient on {gradient.device}")
    return gradient


def distinct_tensors(op: str, parameters: Iterable[AnyTensor]) -> list[AnyTensor]:
    """The tensors among `parameters`, each once and in order."""
    if isinstance(parameters, Tensor) or not isinstance(parameters, Iterable):
        raise DTypeError(f"{op}: needs a list of tensors, such as model.parameters(), got {kind_of(parameters)}")
    listed = list(parameters)
    for each in listed:
        if not isinstance(each, Tensor):
            advice = "; for a group, write optim.Group(parameters, lr_scale, weight_decay)" * isinstance(each, dict)
            raise DTypeError(f"{op}: each parameter must be a Tensor, got {kind_of(each)}{advice}")
    return list(dict.fromkeys(listed))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def bounds(op: str, name: str, clip: tuple[float, float] | None) -> tuple[float, float] | None:
    if clip is None:
        return None
    if not (isinstance(clip, tuple | list) and len(clip) == 2 and all(map(_is_number, clip)) and clip[0] <= clip[1]):
        raise ValueError(f"{op}: {name} must be (lo, hi), two numbers with lo <= hi, got {clip!r}")
    return float(clip[0]), float(clip[1])
