"""The closed graph of a function: all that it reads is an input, and all that it writes is an output."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from typedtensor.compiler.capture.tracer import Traced, Tracer
from typedtensor.compiler.ir.graph import Graph, Node, ordered
from typedtensor.compiler.ir.interpreter import interpret
from typedtensor.core.autograd.paths import starting_record
from typedtensor.core.autograd.tape import Leaf, is_source
from typedtensor.core.autograd.views import current
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import STATE, apply, interpreting, is_recording, recording
from typedtensor.core.ops.makers import zeros
from typedtensor.core.ops.random import draw, fresh_key
from typedtensor.core.state.parameters import Role, give_role, role_of
from typedtensor.core.state.tree import MISSING, flatten, is_tensor, tree_node_of
from typedtensor.core.tensor import AnyTensor
from typedtensor.primitives.addressing.overwrites import dense_view
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.primitives.random import random_bits
from typedtensor.runtime.addresses import overlap, owner_of
from typedtensor.runtime.devices import Array, Device, Placed, device_named, placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import i64

_Item = TypeVar("_Item")


class Argument(NamedTuple):
    """What a traced function may know of a tensor that it is given."""

    spec: Placed
    records: bool = False
    is_leaf: bool = False  # Whether gradients are filed under it.
    role: Role | None = None

    @staticmethod
    def like(tensor: AnyTensor, shape: Dims | None = None) -> "Argument":
        spec, node = tensor._spec, current(tensor)._node
        spec = spec if shape is None else placed(shape, spec.dtype, spec.device)
        return Argument(spec, node is not None, is_source(node), role_of(tensor))


class Assignment(NamedTuple):
    """Tensors that the function left in a module's attribute."""

    owner: object
    name: str
    old: Any
    was_read: bool  # Whether the old value was an input of the graph.
    tensors: list[AnyTensor]

    def undo(self) -> None:
        node: Any = tree_node_of(type(self.owner))
        node.set_attribute(self.owner, self.name, self.old)


class Closure(NamedTuple):
    """A graph, and what its inputs after the arguments stand for: `captured`, and then a random key for each of `keys`.

    Its outputs are the results, then the tensors of the `assignments`, and then the last value of each input whose
    position is in `written`.
    """

    graph: Graph
    captured: list[AnyTensor]
    keys: list[Device]  # Where each lies. It is an `i64` of rank 0.
    written: list[int]
    results: list[AnyTensor]  # As the function gave them: with names and roles, but no data.
    assignments: list[Assignment]

    def parted(self, outputs: Sequence[_Item]) -> tuple[list[_Item], list[list[_Item]], dict[int, _Item]]:
        """What belongs to the results, to each assignment, and by position to each written input."""
        rest = iter(outputs)
        results = list(islice(rest, len(self.results)))
        assigned = [list(islice(rest, len(each.tensors))) for each in self.assignments]
        return results, assigned, dict(zip(self.written, rest, strict=True))


def is_traced_here(value: Any) -> bool:
    """Whether it is a tensor of the innermost trace."""
    return is_tensor(value) and isinstance(value._data, Traced) and value._data.tracer is STATE.interpreter


def revive(tensors: Sequence[AnyTensor], values: Sequence[AnyTensor]) -> None:
    """Give data and a history to tensors that outlived their trace."""
    for tensor, value in zip(tensors, values, strict=True):
        tensor._data, tensor._views = value._data, None
        if not is_source(tensor._node):
            tensor._node = value._node


def _key_on(device: str) -> AnyTensor:
    key: AnyTensor = zeros((), i64, device) + fresh_key(device)
    return key


def keys_for(closure: Closure, shape: Dims = ()) -> list[AnyTensor]:
    """Fresh keys for a closure's draws: those that the function would have drawn, or some for each place in `shape`."""
    if not shape or not closure.keys:
        return [_key_on(device.name) for device in closure.keys]
    keys = draw("key", random_bits, (len(closure.keys), *shape), closure.keys[0].name)
    return [keys[at].to(device.name) for at, device in enumerate(closure.keys)]


def _cut(tensor: TensorBase[Any, Any], node: Leaf | None) -> AnyTensor:
    """The same values, behind an op through which the graph sends no gradient."""
    with recording(False):
        alias = apply(AS_SHAPE, wrap(tensor._data, tensor._spec.bare), params=(tensor._spec.bare.shape,))
    return wrap(alias._data, tensor._spec, node)


class _Closing(Tracer):
    """Makes an input of each tensor from outside, which may belong to a trace around this one."""

    def __init__(self, op: str, draws: bool) -> None:
        self.op, self._draws, self._outer = op, draws, STATE.interpreter
        super().__init__(self._outer)
        self.has_values = self._outer is None or self._outer.has_values
        self.cells: dict[Node, Traced] = {}
        self.tensors: dict[Node, AnyTensor] = {}  # Those that were captured.
        self._assigned: dict[tuple[int, str], tuple[object, Any]] = {}  # Each attribute's module and first value.
        self._known: dict[tuple[object, ...], Traced] = {}
        self._read: dict[int, AnyTensor] = {}  # By id, each tensor from outside.
        self._identities: set[object] = set()  # Of the inputs.
        self._values: dict[Node, Any] = {}  # What has been worked out because the function read it.

    def assigning(self, owner: object, name: str) -> None:
        self._assigned.setdefault((id(owner), name), (owner, vars(owner).get(name, MISSING)))
        if self._outer is not None:
            self._outer.assigning(owner, name)

    @property
    def records(self) -> bool:
        return any(self._identities)

    def assignments(self) -> list[Assignment]:
        found = []
        for (_, name), (owner, old) in self._assigned.items():
            value = vars(owner).get(name)
            if value is not old and (tensors := flatten(value, is_traced_here).leaves):
                found.append(Assignment(owner, name, old, is_traced_here(old) or id(old) in self._read, tensors))
        return found

    def placeholder(self, spec: Placed, identity: Any = None) -> AnyTensor:
        node = self._input(spec.bare)
        self.cells[node] = Traced(self, node, dense_view(spec.bare))
        self._identities.add(identity)
        return wrap(self.cells[node], spec, identity)

    def given(self, argument: Argument) -> AnyTensor:
        spec, records, is_leaf, role = argument
        tensor = self.placeholder(spec, starting_record(spec) if records and not is_leaf else None)
        if role is not None:
            give_role(tensor, role, records)
        elif is_leaf:
            tensor._node = tensor._identity = Leaf()
        self._identities.add(tensor._node)
        return tensor

    def _own(self, tensor: Any) -> Any:
        if isinstance(tensor._data, Traced) and tensor._data.tracer is self:
            # A recording that the function began itself, with `trace`, is none of its caller's.
            is_local = is_source(tensor._node) and tensor._node not in self._identities
            return _cut(tensor, tensor._node) if is_local else tensor
        self._read[id(tensor)] = tensor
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
        if self._draws:
            with interpreting(self._outer):
                return _key_on(device)
        key = self.placeholder(placed((), i64, device_named(device)))
        self.keys.append(self.inputs[-1])
        return key

    def values_of(self, op: str, tensor: TensorBase[Any, Any]) -> Array:
        """What does not depend on the arguments can be worked out here and now."""
        own, values = self._own(tensor), self._values
        values |= self.tensors
        node = self.value_of(own._data, own._spec)
        nodes = ordered([node], set(values))
        if not self.cells.keys().isdisjoint(nodes):
            self.forbid(op)
        with interpreting(self._outer), recording(False):
            values |= zip(nodes, interpret(Graph(list(values), nodes, nodes, {}, []), [*values.values()]), strict=True)
            return values[node]._array(op)

    def writes(self) -> dict[Node, Node]:
        return {node: cell.node for node, cell in self.cells.items() if cell.node is not node}


def _share_memory(first: AnyTensor, second: AnyTensor) -> bool:
    if isinstance(first._data, Traced) or isinstance(second._data, Traced):
        return owner_of(first._data) is owner_of(second._data)
    return hasattr(first._data, "strides") and hasattr(second._data, "strides") and overlap(first._data, second._data)


def trace(
    op: str, function: Callable[..., Sequence[AnyTensor]], arguments: Sequence[Argument], draws: bool = False
) -> Closure:
    """Run `function` once, on tensors with no data, and give its graph. Errors name `op`.

    If it `draws`, the random keys are drawn now and captured like any other tensor.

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
    tracer = _Closing(op, draws)
    tensors = list(map(tracer.given, arguments))
    with interpreting(tracer):
        try:
            results, assignments = list(function(*tensors)), tracer.assignments()
            kept = [tensor for each in assignments for tensor in each.tensors]
            graph = tracer.finish([tracer.result(tensor) for tensor in (*results, *kept)])
        except BaseException:
            for each in tracer.assignments():
                each.undo()
            raise
    if tracer.is_inexact and is_recording() and tracer.records:
        raise RuntimeError(
            f"{op}: the function writes to a tensor through a handle with another history, such as a detach() or the "
            "argument of a derivative, so gradients through it would be wrong; write to a clone"
        )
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
    return Closure(
        closed, list(captured.values()), devices, list(map(inputs.index, graph.writes)), results, assignments
    )
