"""The backward pass."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from typedtensor.core.autograd.modes import RECORDING
from typedtensor.core.autograd.replays import record_replay, replayed_pass
from typedtensor.core.autograd.rewinding import Rewinder
from typedtensor.core.autograd.routes import Routes
from typedtensor.core.autograd.sums import added
from typedtensor.core.autograd.tape import DeadEnd, Leaf, Record
from typedtensor.core.autograd.views import current
from typedtensor.core.autograd.writes import ASSIGN
from typedtensor.core.base import TensorBase, identity_of, not_a_tensor, wrap
from typedtensor.core.dispatch import STATE, apply, is_tracing, run_rule
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.addressing.overwrites import Scratch
from typedtensor.primitives.base import ArrayFunction, Batch, Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.fusible.elementwise import CLONE
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.primitives.sources import FULL
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import BY_VALUE, META, Array, DeviceError, Placed, placed
from typedtensor.shapes.dtypes import Inexact, bool_
from typedtensor.shapes.errors import MissingGradientError
from typedtensor.shapes.spec import Spec

if TYPE_CHECKING:
    from typedtensor.core.tensor import Tensor


class Gradients:
    """What `backward` returns: the gradient of each parameter and traced tensor that it reached.

    >>> x = tt.tensor([1.0, 2.0])
    >>> grads = x.trace().square().sum().backward()
    >>> grads[x].tolist(), x in grads, len(grads)
    ([2.0, 4.0], True, 1)

    They add and scale, to accumulate over several batches. A tensor that only one side reached keeps that gradient.
    `tt.Gradients()` is empty, to start from.

    >>> x = tt.tensor([1.0, 2.0])
    >>> grads = x.trace().square().sum().backward()
    >>> ((grads + grads) * 0.25)[x].tolist()
    [1.0, 2.0]
    """

    __slots__ = ("_by_identity",)
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to us.

    def __init__(self, by_identity: dict[Any, Any] | None = None) -> None:
        self._by_identity = {} if by_identity is None else by_identity

    def __getitem__(self, tensor: Tensor[S, E]) -> Tensor[S, E]:
        if not isinstance(tensor, TensorBase):
            raise not_a_tensor("Gradients", tensor)
        gradient: Tensor[S, E] | None = self._by_identity.get(identity_of(tensor))
        if gradient is None:
            raise MissingGradientError(
                f"Gradients: the backward pass did not reach this {tensor._spec} tensor; only parameters and "
                "tensors from trace() that the result was computed from, outside no_grad, have gradients"
            )
        spec = gradient._spec
        if spec is tensor._spec:
            return gradient
        # The backward pass sees sizes only. A gradient's axes have the names of the tensor that it is asked for by.
        return wrap(gradient._data, placed(tensor._spec.shape, spec.dtype, spec.device), gradient._node)

    def __contains__(self, tensor: object) -> bool:
        return isinstance(tensor, TensorBase) and identity_of(tensor) in self._by_identity

    def __len__(self) -> int:
        return len(self._by_identity)

    def __add__(self, other: Gradients) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        left, right = self._by_identity, other._by_identity
        return Gradients(
            {
                key: left[key] + each if key in left and key in right else each.clone()
                for key, each in (left | right).items()
            }
        )

    def __radd__(self, other: Literal[0]) -> Gradients:
        """`sum` starts from 0."""
        if type(other) is not int or other != 0:
            return NotImplemented
        return self + Gradients({})

    def __mul__(self, factor: float) -> Gradients:
        if not isinstance(factor, Real):
            return NotImplemented
        return Gradients({key: each * float(factor) for key, each in self._by_identity.items()})

    def __rmul__(self, factor: float) -> Gradients:
        return self.__mul__(factor)

    def __truediv__(self, divisor: float) -> Gradients:
        if not isinstance(divisor, Real):
            return NotImplemented
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return f"Gradients({', '.join(str(gradient._spec) for gradient in self._by_identity.values())})"

    def __iter__(self) -> Iterator[Tensor[Any, Any]]:
        """The gradients themselves, each once.

        >>> x, y = tt.tensor(3.0).trace(), tt.tensor(4.0).trace()
        >>> tt.stack([g.square().sum() for g in (x * y).backward()]).sum().sqrt().item()
        5.0
        """
        return iter(self._by_identity.values())


def constant(spec: Placed, value: float) -> Any:
    return apply(FULL, params=(spec.shape, value, spec.dtype, spec.device))


class _RequireZero(Primitive[tuple[str]]):
    """Raises if a gradient has come to a dead end. It is an op, so that a compiled step makes the check too."""

    checks_indices = True

    def kernel(self, call: Call[tuple[str]]) -> ArrayFunction:
        def check(g: Array) -> Array:
            if g.any():
                raise RuntimeError(f"backward: a gradient would be lost: {call.params[0]}")
            return call.xp.empty(0, bool)

        return check

    def batched(self, batch: Batch) -> TensorLike:
        return batch.apply(self, *batch.operands, params=batch.call.params)


REQUIRE_ZERO = _RequireZero("require_zero", lambda g, complaint: Spec((0,), bool_))


def _step(node: Record, arrays: list[Any] | None) -> RecordedCall:
    call = node.call
    kept = zip(arrays or (), (*call.inputs, call.output), (*node.parents, node), strict=True)
    values = [
        array
        if array is None or (spec.device is BY_VALUE and not hasattr(array, "base"))
        else wrap(array, spec, parent)
        for array, spec, parent in kept
    ]
    return RecordedCall(call, values, apply)


def _gradients(step: RecordedCall, parents: Sequence[object], g: Any, is_scratch: bool) -> Iterable[tuple[int, Any]]:
    """The position of each input that has a parent, and its gradient."""
    primitive = step.call.primitive
    if primitive is ASSIGN and parents[0] is not None:
        g = Scratch(g if is_scratch else apply(CLONE, g))
    g = primitive.shared_gradient(step, g)
    return [(at, primitive.gradient(step, at, g)) for at, parent in enumerate(parents) if parent is not None]


def _seed(output: TensorBase[Any, Any], seed: TensorBase[Any, Any] | None) -> Any:
    spec = output._spec
    if getattr(seed, "_spec", None) is spec and spec._bare is None and issubclass(spec.dtype, Inexact):
        return seed
    run_rule("Tensor.backward", output, seed)
    if seed is not None and seed.device != output.device and not is_tracing():
        raise DeviceError(f'backward: the result is on "{output.device}" and the seed on "{seed.device}"')
    if seed is None:
        return constant(output._spec.bare, 1)
    return seed if seed._spec.bare is seed._spec else apply(AS_SHAPE, seed, params=(seed._spec.bare.shape,))


def _independent(found: dict[Any, Any], seeded: Iterable[tuple[object, Any]]) -> dict[Any, Any]:
    """Copy the gradients that share memory or are broadcast, so that each can be written on its own."""
    owners = set()
    for _, seed in seeded:
        owners.add(id(owner_of(seed._data)))
    for identity, gradient in found.items():
        data = gradient._data
        owner = id(owner_of(data))
        if gradient._spec.device is not META and (owner in owners or 0 in getattr(data, "strides", ())):
            found[identity] = apply(CLONE, gradient)
        elif gradient._views is not None:
            found[identity] = wrap(data, gradient._spec, gradient._node)
        owners.add(owner)
    return found


def backward(
    output: TensorBase[Any, Any], seed: TensorBase[Any, Any] | None, keep_graph: bool, create_graph: bool
) -> Gradients:
    # A `tt.grad` around this call has yet to make its own pass.
    seeded, keep_graph = [(output, _seed(output, seed))], keep_graph or STATE.differentiating
    if not create_graph and STATE.interpreter is None and isinstance(root := output._node, Record):
        found = replayed_pass(root, seeded[0][1]._data, keep_graph)
        if found is not None:
            return Gradients(_independent(found, seeded))
    return propagate(seeded, keep_graph, create_graph)


def propagate(
    seeded: Sequence[tuple[TensorBase[Any, Any], Any]],
    keep_graph: bool,
    create_graph: bool,
    within: Container[object] | None = None,
) -> Gradients:
    """The gradients of the sum of some tensors, each times its seed. With `within`, it goes to no other records."""
    rewinder, may_replay = Rewinder(), not create_graph and STATE.interpreter is None

    def pull(node: Record, parents: Sequence[object], g: Any, is_scratch: bool) -> Iterable[tuple[int, Any]]:
        arrays: Any = rewinder.arrays(node) if node in rewinder.changed else node.arrays
        is_whole = parents is node.parents
        if may_replay and is_whole and (replay := record_replay(node.call, parents)):
            gradients: Iterable[tuple[int, Any]] = replay(arrays, g._data)
        else:
            gradients = _gradients(_step(node, arrays), parents, g, is_scratch)
        # A bundle is left for its other results, and goes with the last of them.
        if is_whole and not (keep_graph or create_graph):
            node.free()
        return gradients

    arrived: dict[Record | Leaf, Any] = {}
    mode = RECORDING.set(create_graph)
    try:
        for output, seed in seeded:
            if (root := current(output)._node) is not None:
                arrived[root] = added(apply, arrived[root], seed, output._spec) if root in arrived else seed
        found = Routes(list(arrived), within, rewinder).follow(arrived, apply, pull)
        for end in [node for node in found if type(node) is DeadEnd]:
            apply(REQUIRE_ZERO, found.pop(end), params=(end.complaint,))
        return Gradients(_independent(found, seeded))
    finally:
        RECORDING.reset(mode)
