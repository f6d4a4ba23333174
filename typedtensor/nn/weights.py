"""A model's weights as a value."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from typedtensor.core.autograd.writes import write
from typedtensor.core.dispatch import untraced
from typedtensor.core.ops.functions import where
from typedtensor.core.ops.makers import zeros
from typedtensor.core.state.parameters import owned_identity
from typedtensor.core.state.state_dicts import State, addends, require_state, snapshot
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.nn.arguments import finite
from typedtensor.pickling import Restorable
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.shapes.dtypes import f32


class Weights(Restorable, Mapping[str, Tensor[Any, Any]]):
    """A mapping from dotted names to tensors, which owns its copies of them.

    It is what `get_weights` and `read_weight_gradients` return, and it saves like any state.

    >>> weights = tt.nn.Weights({"w": tt.tensor([1.0, 2.0])})
    >>> weights += weights.scale(0.5)
    >>> weights["w"].tolist()
    [1.5, 3.0]
    """

    def __init__(self, tensors: State) -> None:
        require_state("Weights", tensors)
        self._tensors = snapshot(tensors)

    def __getitem__(self, name: str) -> AnyTensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __iadd__(self, other: State) -> Self:
        """Add `other` in place. Names and shapes must match."""
        accumulate("Weights +=", self._tensors, other)
        return self

    def scale(self, k: float) -> "Weights":
        """New weights, each `k` times its own."""
        k = finite("Weights.scale", "k", k)
        return Weights({name: value * k for name, value in self.items()})

    def __eq__(self, other: object) -> bool:
        # Mapping's own would ask for the truth of an element-wise comparison.
        if not isinstance(other, Weights):
            return NotImplemented
        return self.keys() == other.keys() and all(_same(value, other[name]) for name, value in self.items())

    def __repr__(self) -> str:
        return f"Weights({', '.join(f'{name}: {value._spec}' for name, value in self.items())})"


def accumulate(op: str, targets: State, sources: State) -> None:
    """Add its source to each distinct target, all or nothing."""
    steps = addends(op, targets, sources)
    with uninterrupted():
        for target, step in steps.items():
            write(target, _sum(target, step))


def _sum(target: AnyTensor, step: AnyTensor) -> AnyTensor:
    """A narrow parameter keeps its sum in `f32` too, so that steps smaller than its last digit add up."""
    stored, identity = target.detach(), owned_identity(target)
    if identity is None or not target._spec.dtype.is_narrow:
        return stored + step
    if identity.unrounded is None or identity.unrounded.device != target.device:
        with untraced():
            identity.unrounded = zeros(target.shape, device=target.device)
    kept = identity.unrounded
    # The copy is stale wherever the parameter has since been loaded or written.
    total: AnyTensor = where(kept.astype(target.dtype) == stored, kept, stored.astype(f32)) + step.astype(f32)
    write(kept, total)
    return total.astype(target.dtype)


def _same(a: AnyTensor, b: AnyTensor) -> bool:
    return bool(a.shape == b.shape and a.dtype == b.dtype and (a != b.to(a.device)).sum().item() == 0)
