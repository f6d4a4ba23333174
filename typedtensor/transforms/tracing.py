"""The closed graph of a function: all that it reads is an input, and all that it writes is an output."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.compiler.capture.tracer import Traced, Tracer
from typedtensor.compiler.ir.graph import Graph, Node, ordered
from typedtensor.core.autograd.tape import Leaf
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import STATE, apply, interpreting, recording
from typedtensor.core.ops.makers import zeros
from typedtensor.core.ops.random import draw, fresh_key
from typedtensor.core.tensor import AnyTensor
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.primitives.random import random_bits
from typedtensor.runtime.addresses import overlap, owner_of
from typedtensor.runtime.devices import Device, Placed, device_named, placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import i64


class Argument(NamedTuple):
    """What a traced function may know of a tensor that it is given."""

    spec: Placed
    records: bool = False
    role: Any = None

    @staticmethod
    def like(tensor: AnyTensor, spec: Placed | None = None) -> "Argument":
        role = getattr(getattr(tensor, "_identity", None), "role", None)
        return Argument(spec or tensor._spec, tensor._node is not None, role)


class Closure(NamedTuple):
    """A graph, and what its inputs after the arguments stand for: `captured`, and then a random key for each of `keys`.

    Its outputs are the results, and then the last value of each input whose position is in `written`.
    """

    graph: Graph
    captured: list[AnyTensor]
    keys: list[Device]  # Where each lies. It is an `i64` of rank 0.
    written: list[int]
    results: list[AnyTensor]  # As the function gave them: with names and roles, but no data.


def bare(tensor: AnyTensor) -> AnyTensor:
    """The tensor as a graph takes it, with no names on its axes."""
    spec = tensor._spec
    return tensor if spec.bare is spec else wrap(tensor._data, spec.bare, tensor._node)


def keys_for(closure: Closure, shape: Dims = ()) -> list[AnyTensor]:
    """Fresh keys for a closure's draws: those that the function would have drawn, or some for each place in `shape`."""
    if not shape or not closure.keys:
        return [zeros((), i64, device.name) + fresh_key(device.name) for device in closure.keys]
    keys = draw("key", random_bits, (len(closure.keys), *shape), closure.keys[0].name)
    return [keys[at].to(device.name) for at, device in enumerate(closure.keys)]


def _cut(tensor: TensorBase[Any, Any], node: Leaf | None) -> AnyTensor:
    """The same values, behind an op through which the graph sends no gradient."""
    with recording(False):
        alias = apply(AS_SHAPE, wrap(tensor._data, tensor._spec.bare), params=(tensor._spec.bare.shape,))
    return wrap(alias._data, tensor._spec, node)


class _Closing(Tracer):
    """Makes an input of each tensor from outside, which may belong to a trace around this one."""

    def __init__(self, op: str) -> None:
        self._op, self._outer = op, STATE.interpreter
        super().__init__(self._outer)
        self.cells: dict[Node, Traced] = {}
        self.tensors: dict[Node, AnyTensor] = {}  # Those that were captured.
        self._known: dict[tuple[object, ...], Traced] = {}
        self._identities: set[object] = set()  # Of the inputs.

    def placeholder(self, spec: Placed, identity: Any = None) -> AnyTensor:
        node = self._input(spec.bare)
        self.cells[node] = Traced(self, node, View.of(Buffer(), spec.dtype, spec.bare.shape))
        self._identities.add(identity)
        return wrap(self.cells[node], spec, identity)

    def given(self, argument: Argument) -> AnyTensor:
        identity = Leaf(argument.role)
        tensor = self.placeholder(argument.spec, identity if argument.records else None)
        if argument.records or argument.role:
            tensor._identity = identity
        return tensor

    def _own(self, tensor: Any) -> Any:
        if isinstance(tensor._data, Traced) and tensor._data.tracer is self:
            # A recording that the function began itself, with `trace`, is none of its caller's.
            is_local = isinstance(tensor._node, Leaf) and tensor._node not in self._identities
            return _cut(tensor, tensor._node) if is_local else tensor
        outside = tensor if self._outer is None else self._outer.operands((tensor,))[0]
        key = id(outside._data), tensor._node, outside._spec.bare
        if key not in self._known:
            self._known[key] = self.placeholder(outside._spec, outside._node)._data
            self.tensors[self.inputs[-1]] = outside
        return wrap(self._known[key], outside._spec, self.rebound.get(id(tensor), (None, outside._node))[1])

    def operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [self._own(x) if isinstance(x, TensorBase) else x for x in operands]

    def result(self, tensor: AnyTensor) -> AnyTensor:
        own: AnyTensor = self._own(tensor)
        node = self.value_of(own._data, own._spec)
        return _cut(own, None) if own._node is None and (node.recording or node.call is None) else own

    def random_key(self, device: str) -> AnyTensor:
        key = self.placeholder(placed((), i64, device_named(device)))
        self.keys.append(self.inputs[-1])
        return key

    def forbid(self, op: str) -> NoReturn:
        raise RuntimeError(
            f"{op}: tensors have no values while tt.{self._op} is tracing, so they cannot be read or branched on; "
            "use tt.where, or return the tensor and do this outside the function"
        )

    def writes(self) -> dict[Node, Node]:
        return {node: cell.node for node, cell in self.cells.items() if cell.node is not node}


def _share_memory(first: AnyTensor, second: AnyTensor) -> bool:
    if isinstance(first._data, Traced) or isinstance(second._data, Traced):
        return owner_of(first._data) is owner_of(second._data)
    return hasattr(first._data, "strides") and hasattr(second._data, "strides") and overlap(first._data, second._data)


def trace(op: str, function: Callable[..., Sequence[AnyTensor]], arguments: Sequence[Argument]) -> Closure:
    """Run `function` once, on tensors with no data, and give its graph. Errors name `op`.

    >>> from typedtensor.transforms.tracing import Argument, trace
    >>> w = tt.ones((3,))
    >>> first, second = (trace("jit", lambda x: [(x * w).sum()], [Argument.like(w)]) for _ in range(2))
    >>> print(first.graph)
    v0: f32(3)
    v1: f32(3)
    v2: f32(3) = mul(v0, v1)
    v3: f32() = sum(v2, None, False)
    return v3
    >>> first.graph == second.graph, first.captured[0] is w
    (True, True)
    """
    tracer = _Closing(op)
    tensors = list(map(tracer.given, arguments))
    with interpreting(tracer):
        results = list(function(*tensors))
        graph = tracer.finish(list(map(tracer.result, results)))
    for target in graph.writes.keys() & tracer.tensors.keys():
        written = tracer.tensors[target]
        if any(node is not target and _share_memory(written, other) for node, other in tracer.tensors.items()):
            raise ValueError(
                f"{op}: the function writes to a {written._spec} tensor that it also reaches through another view; "
                "take that view inside the function"
            )
    live = set(graph.writes)
    ordered(graph.roots(), live)
    captured = {node: tensor for node, tensor in tracer.tensors.items() if node in live}
    inputs = [*graph.inputs[: len(arguments)], *captured, *tracer.keys]
    closed = graph.part(inputs, [*graph.outputs, *graph.writes.values()], graph.checks)
    devices = [key.spec.device for key in tracer.keys]
    return Closure(closed, list(captured.values()), devices, list(map(inputs.index, graph.writes)), results)
