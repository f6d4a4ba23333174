"""The backward pass."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typedtensor.backends.devices import BY_VALUE, META, DeviceError, Placed
from typedtensor.core.base import TensorBase, identity_of, require_tensor, wrap
from typedtensor.core.dispatch import apply, check, is_tracing, recording
from typedtensor.core.tape import WRITES, Leaf, Record, owner_of
from typedtensor.core.variables import E, S
from typedtensor.primitives.base import Step
from typedtensor.primitives.elementwise import ADD, CLONE
from typedtensor.primitives.sources import FULL
from typedtensor.shapes.errors import MissingGradientError

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class Gradients:
    """What `backward` returns: the gradient of each parameter and traced tensor that it reached.

    >>> x = tt.tensor([1.0, 2.0])
    >>> grads = x.trace().square().sum().backward()
    >>> grads[x].tolist(), x in grads, len(grads)
    ([2.0, 4.0], True, 1)
    """

    __slots__ = ("_by_identity",)

    def __init__(self, by_identity: dict[Any, Any]) -> None:
        self._by_identity = by_identity

    def __getitem__(self, tensor: Tensor[S, E]) -> Tensor[S, E]:
        require_tensor("Gradients", tensor)
        gradient: Tensor[S, E] | None = self._by_identity.get(identity_of(tensor))
        if gradient is None:
            raise MissingGradientError(
                f"Gradients: the backward pass did not reach this {tensor._spec} tensor; only parameters and "
                "tensors from trace() that the result was computed from, outside no_grad, have gradients"
            )
        return gradient

    def __contains__(self, tensor: object) -> bool:
        return isinstance(tensor, TensorBase) and identity_of(tensor) in self._by_identity

    def __len__(self) -> int:
        return len(self._by_identity)

    def __repr__(self) -> str:
        return f"Gradients({', '.join(str(gradient._spec) for gradient in self._by_identity.values())})"

    __iter__ = None  # Python would otherwise iterate through __getitem__.


def constant(spec: Placed, value: float) -> Any:
    return apply(FULL, params=(spec.shape, value, spec.dtype, spec.device))


def _count_uses(root: Record | Leaf) -> dict[Record | Leaf, int]:
    """How many edges lead to each node. Anything that would stop the pass is raised here, before it frees a thing."""
    uses = {root: 0}
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, Leaf):
            continue
        if node.arrays is None:
            raise RuntimeError("backward: an earlier backward freed this graph; give that one keep_graph=True")
        if node.clock != WRITES.clock:
            for array in node.arrays:
                if hasattr(array, "base") and WRITES.written_since(array, node.clock):
                    raise RuntimeError(
                        f"backward: data that {node.call.primitive.name} needs for its gradient was written in place "
                        "after the op ran; call backward before the write, or write to a clone"
                    )
        for parent in node.parents:
            if parent in uses:
                uses[parent] += 1
            elif parent is not None:
                uses[parent] = 1
                pending.append(parent)
    return uses


def _step(node: Record) -> Step:
    call = node.call
    kept = zip(node.arrays or (), (*call.inputs, call.output), (*node.parents, node), strict=True)
    values = [
        array
        if array is None or (spec.device is BY_VALUE and not hasattr(array, "base"))
        else wrap(array, spec, parent)
        for array, spec, parent in kept
    ]
    return Step(call, values, apply)


def _seed(output: TensorBase[Any, Any], seed: TensorBase[Any, Any] | None) -> Any:
    check("Tensor.backward", output, seed)
    if seed is not None and seed.device != output.device and not is_tracing():
        raise DeviceError(f'backward: the result is on "{output.device}" and the seed on "{seed.device}"')
    return constant(output._spec, 1) if seed is None else seed


def _independent(found: dict[Any, Any], seed: Any) -> dict[Any, Any]:
    """Copy the gradients that share memory or are broadcast, so that each can be written on its own."""
    owners = {id(owner_of(seed._data))}
    for identity, gradient in found.items():
        owner = id(owner_of(gradient._data))
        if gradient._spec.device is not META and (owner in owners or 0 in getattr(gradient._data, "strides", ())):
            found[identity] = apply(CLONE, gradient)
        owners.add(owner)
    return found


def backward(
    output: TensorBase[Any, Any], seed: TensorBase[Any, Any] | None, keep_graph: bool, create_graph: bool
) -> Gradients:
    seed = _seed(output, seed)
    root = output._node
    if root is None:
        return Gradients({})
    uses = _count_uses(root)
    arrived: dict[Record | Leaf, Any] = {root: seed}
    found: dict[Record | Leaf, Any] = {}
    ready = [root]
    with recording(create_graph):
        while ready:
            node = ready.pop()
            g = arrived.pop(node)
            del uses[node]
            if isinstance(node, Leaf):
                found[node] = g
                continue
            if hasattr(node, "retained"):
                found[node] = g
            step, primitive = _step(node), node.call.primitive
            g = primitive.shared_gradient(step, g)
            for position, parent in enumerate(node.parents):
                if parent is None:
                    continue
                part = primitive.gradient(step, position, g)
                if part is None:
                    part = constant(node.call.inputs[position], 0)
                arrived[parent] = apply(ADD, arrived[parent], part) if parent in arrived else part
                uses[parent] -= 1
                if not uses[parent]:
                    ready.append(parent)
            if not (keep_graph or create_graph):
                node.arrays, node.parents = None, []
        return Gradients(_independent(found, seed))
