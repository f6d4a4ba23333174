"""The backward pass."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import filterfalse
from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from typedtensor.core.autograd.modes import RECORDING
from typedtensor.core.autograd.replays import replay_of
from typedtensor.core.autograd.rewinding import Rewinder
from typedtensor.core.autograd.tape import WRITES, DeadEnd, Leaf, Record
from typedtensor.core.autograd.views import current
from typedtensor.core.autograd.writes import ASSIGN, write
from typedtensor.core.base import TensorBase, identity_of, not_a_tensor, wrap
from typedtensor.core.dispatch import STATE, apply, is_tracing, run_rule
from typedtensor.core.planning import QUIET, out_of_memory
from typedtensor.core.type_variables import E, S
from typedtensor.primitives.addressing.overwrites import Scratch
from typedtensor.primitives.base import ArrayFunction, Batch, Bundle, Call, Part, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.fusible.elementwise import ADD, CLONE, cast
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.primitives.results import RESULT
from typedtensor.primitives.sources import FULL
from typedtensor.primitives.views import SUBSCRIPT, unsliced
from typedtensor.runtime.addresses import owner_of
from typedtensor.runtime.devices import BY_VALUE, META, Array, DeviceError, Placed, placed
from typedtensor.shapes.dtypes import ElementType, Inexact, bool_
from typedtensor.shapes.errors import MissingGradientError
from typedtensor.shapes.spec import Spec
from typedtensor.shapes.varying import at_present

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


class _Routes:
    """The part of the tape behind `roots`. What would stop the pass is raised here, before it frees a thing."""

    __slots__ = ("_within", "reached", "uses")

    def __init__(self, roots: list[Record | Leaf], within: Container[object] | None, rewinder: Rewinder) -> None:
        self._within = within
        self.uses = uses = dict.fromkeys(roots, 0)  # How many edges lead to each record and leaf.
        # For an op with several results, the parents behind those results that are reached, and `None` for the rest.
        self.reached: dict[Record, list[Record | Leaf | None]] = {}
        pending = roots[:]
        while pending:
            record = pending.pop()
            if isinstance(record, Leaf):
                continue
            if record.arrays is None:
                raise RuntimeError(
                    "backward: an earlier backward freed this graph; give that one keep_graph=True, "
                    "or detach what is kept or written from one step to the next"
                )
            if record.clock != WRITES.clock:
                rewinder.check(record)
            if record in self.reached:
                continue
            parents = record.parents
            if within is not None and not all(parent is None or parent in within for parent in parents):
                parents = self.reached[record] = [parent if parent in within else None for parent in parents]
            for parent in self._through_bundle(record) if record.call.primitive is RESULT else parents:
                if parent in uses:
                    uses[parent] += 1
                elif parent is not None:
                    uses[parent] = 1
                    pending.append(parent)

    def _through_bundle(self, result: Record) -> Iterator[Record | Leaf | None]:
        """The edges that one result opens: its own to the bundle, and the bundle's that no other result has."""
        bundle: Any = result.parents[0]
        yield bundle
        if bundle not in self.reached:
            self.reached[bundle] = [None] * len(bundle.parents)
        reached = self.reached[bundle]
        for position in bundle.call.primitive.inputs_behind(bundle.call, *result.call.params):
            if reached[position] is None and (self._within is None or bundle.parents[position] in self._within):
                reached[position] = bundle.parents[position]
                yield reached[position]


def _as(g: Any, dtype: ElementType) -> Any:
    return g if g._spec.dtype is dtype else apply(cast(dtype), g)


class _Sum:
    """A gradient while its terms arrive, if one is a part of it or a `Scratch`, or they need a wider total."""

    def __init__(self, spec: Placed, whole: Any) -> None:
        self._spec, self._whole = spec, whole
        self._by_join: dict[Any, list[Part]] = {}
        self._size = 0
        self.is_scratch = False

    def add(self, g: Any) -> None:
        if type(g) is Scratch:
            self.is_scratch, g = True, g.value
        if type(g) is not Part:
            working = self._spec.dtype.working
            self._whole = g if self._whole is None else apply(ADD, _as(self._whole, working), _as(g, working))
            return
        self._by_join.setdefault(g.join, []).append(g)
        self._size += at_present(prod(g.value.shape))
        # Parts that overlap, as all the prefixes of a sequence do, must not pile up.
        if self._size > 2 * at_present(prod(self._spec.shape)) and not isinstance(self._spec, Bundle):
            self._join()

    def _join(self) -> None:
        by_join, self._by_join, self._size = self._by_join, {}, 0
        for join, parts in by_join.items():
            if self.is_scratch and join is unsliced:
                for part in parts:
                    place = apply(SUBSCRIPT, self._whole, params=(part.place,))
                    write(place, apply(ADD, place, _as(part.value, place._spec.dtype)), "backward")
            else:
                self.add(join(apply, self._spec, parts))

    def total(self) -> Any:
        self._join()
        return self._whole if isinstance(self._spec, Bundle) else _as(self._whole, self._spec.dtype)


def _added(so_far: Any, g: Any, spec: Placed) -> Any:
    """What has arrived at a tensor, once `g` has too. `None` is zero."""
    if g is None:
        return constant(spec, 0) if so_far is None else so_far
    if type(so_far) is not _Sum:
        if type(g) is not Part and type(g) is not Scratch and (so_far is None or not spec.dtype.is_narrow):
            return g if so_far is None else apply(ADD, so_far, g)
        so_far = _Sum(spec, so_far)
    so_far.add(g)
    return so_far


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
    return ((at, primitive.gradient(step, at, g)) for at, parent in enumerate(parents) if parent is not None)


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
    return propagate([(output, _seed(output, seed))], keep_graph or STATE.differentiating, create_graph)


def propagate(
    seeded: Sequence[tuple[TensorBase[Any, Any], Any]],
    keep_graph: bool,
    create_graph: bool,
    within: Container[object] | None = None,
) -> Gradients:
    """The gradients of the sum of some tensors, each times its seed. A record waits until all its uses have sent.

    With `within`, the pass goes to no other records.
    """
    arrived: dict[Record | Leaf, Any] = {}
    found: dict[Record | Leaf, Any] = {}
    mode = RECORDING.set(create_graph)
    try:
        for output, seed in seeded:
            if (root := current(output)._node) is not None:
                arrived[root] = _added(arrived[root], seed, output._spec) if root in arrived else seed
        rewinder = Rewinder()
        routes = _Routes(list(arrived), within, rewinder)
        uses, changed = routes.uses, rewinder.changed
        may_replay, quietly = not create_graph and STATE.interpreter is None, QUIET.copy().run
        ready = list(filterfalse(uses.__getitem__, arrived))
        while ready:
            node = ready.pop()
            g = arrived.pop(node)
            is_scratch = False
            if type(g) is _Sum:
                g, is_scratch = g.total(), g.is_scratch
            del uses[node]
            if isinstance(node, Leaf):
                if type(node) is DeadEnd:
                    apply(REQUIRE_ZERO, g, params=(node.complaint,))
                else:
                    found[node] = g
                continue
            if hasattr(node, "retained"):
                found[node], is_scratch = g, False
            arrays: Any = rewinder.arrays(node) if changed and node in changed else node.arrays
            call, parents = node.call, routes.reached.pop(node, node.parents)
            replay = None
            if may_replay and call.primitive.is_replayable and parents is node.parents:
                records = (*map(bool, parents),)
                replay = call.replays.get(records) or replay_of(call, records)
            if replay is None:
                gradients = _gradients(_step(node, arrays), parents, g, is_scratch)
            else:
                try:
                    gradients = quietly(replay, arrays, g._data)
                except MemoryError as error:
                    raise out_of_memory(f"{call.primitive.name}: its gradient", call.output.device) from error
            for position, gradient in gradients:
                parent: Any = parents[position]
                if isinstance(gradient, TensorBase) and parent not in arrived:
                    arrived[parent] = gradient
                else:
                    arrived[parent] = _added(arrived.get(parent), gradient, call.inputs[position])
                uses[parent] -= 1
                if not uses[parent]:
                    ready.append(parent)
            # A bundle is left for its other results, and goes with the last of them.
            if parents is node.parents and not (keep_graph or create_graph):
                node.arrays, node.parents, node.backup = None, [], None
        return Gradients(_independent(found, seeded))
    finally:
        RECORDING.reset(mode)
