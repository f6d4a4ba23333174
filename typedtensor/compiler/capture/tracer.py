"""The interpreter that builds a graph in place of running kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.compiler.ir.graph import Graph, Node, make, ordered
from typedtensor.core.autograd import tape
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.planning import plan
from typedtensor.expr.nodes import fit_number
from typedtensor.primitives.addressing.overwrites import dense_view, overwritten
from typedtensor.primitives.base import Call, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.views import Viewing
from typedtensor.runtime.devices import ABSENT, BY_VALUE, Array, Placed, placed
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import Inexact, i64
from typedtensor.shapes.varying import VARYING


class Uncompilable(BaseException):
    """No graph has the function's meaning for these arguments, so it runs op by op. User code must not catch this."""


def _records(node: Node) -> bool:
    return bool(node.recording) and issubclass(node.spec.dtype, Inexact)


class Traced:
    """Stands for a tensor's array during a trace. Like an array, it is either memory or a view of some."""

    __slots__ = ("__weakref__", "base", "call", "flags", "layout", "node", "past", "tracer", "writes_seen")

    def __init__(self, tracer: Tracer, node: Node, layout: View, base: Array = None, call: Call | None = None) -> None:
        self.tracer = tracer
        self.node = node
        self.layout = layout
        self.base = base  # What it views, through `call`.
        self.call = call
        self.past: tuple[tuple[int, Node], ...] = ()  # The time of each write to it, and what it held before.
        self.writes_seen = tracer.write_count
        overlaps = call is not None and isinstance(call.primitive, Viewing) and call.primitive.overlaps
        self.flags: Any = SimpleNamespace(writeable=False) if overlaps else getattr(base, "flags", None)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.layout.strides

    def lineage(self) -> list[Traced]:
        """The memory that this lies in, and then each view on the way to it."""
        cells = [self]
        while cells[-1].call is not None:
            cells.append(cells[-1].base)
        return cells[::-1]

    def _escaped(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(
            f"{self.tracer.op}: this tensor was made while tracing and kept past it, so it has no data; "
            "return it, keep it in an argument or a module, or write it into a tensor that was made outside"
        )

    __array__ = __getitem__ = __setitem__ = _escaped
    reshape = transpose = swapaxes = view = astype = copy = item = tolist = tobytes = _escaped


class _Boundary(Primitive):
    """Where the tape from before the call begins. That tape differs at every call, so no graph can include it."""

    def gradient(self, step: RecordedCall, position: int, g: TensorLike) -> NoReturn:
        raise Uncompilable


_BOUNDARY = _Boundary("jit", lambda x: x)


class Observer(Protocol):
    def observe(self, owner: object, name: str, value: object) -> None:
        """Note that what is traced next depends on a tensor's `_data` or `_node`."""


class Tracer:
    """Turns the ops that a function runs into a pure graph.

    Each array from outside becomes an input when it is first used. Each tensor's data is a `Traced` cell, which names
    the node that it holds now. A write points the cell of the memory at a new node, and the cells that view that
    memory are worked out again when they are next read. So order and sharing end up as plain dependencies.
    """

    op = "jit"  # What messages call it.
    has_values = False

    def __init__(self, observer: Observer | None = None) -> None:
        self._observer = observer
        self.proxies: dict[int, Any] = {}  # By a tensor's id, the argument that it is wherever it is used.
        self.write_count = 0
        self.inputs: list[Node] = []
        self.arguments: list[Node] = []  # The input that each tensor argument became.
        self.captured: dict[Node, Array] = {}
        self.keys: list[Node] = []
        self.origins: dict[tape.Leaf, tape.Record] = {}  # The outer node behind each boundary.
        self.leaves: dict[tape.Leaf, Node] = {}  # The value that each identity was last read as.
        # By id, each tensor from outside that a write has given a new history, with that history.
        self.rebound: dict[int, tuple[TensorBase[Any, Any], tape.Record | tape.Leaf | None]] = {}
        self.is_inexact = False  # Whether the graph's gradient would differ from the tape's.
        self._given: dict[Any, int] = {}  # The position of each argument's proxy.
        self._argument_cells: set[Traced] = set()
        self._memory: dict[int, tuple[Array, Node, Traced]] = {}  # By the id of an outside array.
        self._stand_ins: dict[tape.Record, tape.Record] = {}
        self._nodes: list[Node] = []
        self._listed: set[Node] = set()

    def observe(self, owner: object, name: str, value: object) -> None:
        if self._observer is not None:
            self._observer.observe(owner, name, value)

    def _add(self, node: Node) -> Node:
        self._nodes += ordered([node], self._listed)
        return node

    def _input(self, spec: Placed) -> Node:
        self.inputs.append(self._add(Node(spec)))
        return self.inputs[-1]

    def _memory_of(self, array: Array, spec: Placed, strides: Dims | None = None) -> Traced:
        """The cell of an array from outside, which becomes an input."""
        spec = spec.bare
        if array is ABSENT:  # All meta tensors share it, and there is nothing to read.
            return Traced(self, self._add(Node(spec, value=ABSENT)), dense_view(spec))
        if id(array) not in self._memory:
            node = self._input(spec)
            cell = Traced(self, node, View.of(Buffer(), spec.dtype, spec.shape, strides or array.strides), base=array)
            self._memory[id(array)] = array, node, cell
        return self._memory[id(array)][2]

    def cell(self, data: Array, spec: Placed) -> Traced:
        """The cell of a tensor's data. An array from outside is captured: the program keeps its address."""
        if isinstance(data, Traced):
            return data if data.tracer is self else data._escaped()
        cell = self._memory_of(data, spec)
        if data is not ABSENT:
            self.captured[self._memory[id(data)][1]] = data
        return cell

    def _boundary(self, node: tape.Record, spec: Placed) -> tape.Record:
        if node not in self._stand_ins:
            stand_in = tape.Record(plan(_BOUNDARY, [spec.bare], ()), [leaf := tape.Leaf()], [None, None])
            stand_in.clock, stand_in.backup = 0, None
            self._stand_ins[node], self.origins[leaf] = stand_in, node
        return self._stand_ins[node]

    def argument(self, tensor: TensorBase[Any, Any], spec: Placed | None = None, strides: Dims | None = None) -> Any:
        """What the function gets in place of a tensor argument. Its spec and strides may be given in varying sizes."""
        spec = spec or tensor._spec
        node = self._boundary(tensor._node, spec) if isinstance(tensor._node, tape.Record) else tensor._node
        cell = self._memory_of(tensor._data, spec, strides)
        self.arguments.append(cell.node if tensor._data is ABSENT else self._memory[id(tensor._data)][1])
        proxy = wrap(cell, spec, node)
        self._given[proxy] = len(self.arguments) - 1
        self._argument_cells.add(cell)
        if tensor._identity is not None:
            proxy._identity = tensor._identity
        return proxy

    def keep_arguments(self, proxies: Sequence[Any]) -> None:
        """Make these the arguments, in this order. The arrays of any others must have been captured."""
        self.arguments = [self.arguments[self._given[proxy]] for proxy in proxies]
        self._given = {proxy: at for at, proxy in enumerate(proxies)}

    def value_of(self, data: Array, spec: Placed) -> Node:
        """The node that holds the data now. A view is taken again if anything has been written since."""
        if isinstance(data, int | float):
            return self._add(Node(spec, value=data))
        stale, cell = [], self.cell(data, spec)
        while cell.call is not None and cell.writes_seen != self.write_count:
            stale.append(cell)
            cell = cell.base
        for view in reversed(stale):
            if view.node.inputs != (cell.node,):
                recording = view.node.recording or _records(cell.node)
                view.node = self._add(Node(view.node.spec, view.call, [cell.node], recording=recording))
            view.writes_seen, cell = self.write_count, view
        return cell.node

    def operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        used = list(operands)
        for at, operand in enumerate(operands):
            if not isinstance(operand, TensorBase):
                continue
            node = operand._node
            if id(operand) in self.rebound:
                data, node = self.proxies.get(id(operand), operand)._data, self.rebound[id(operand)][1]
                used[at] = operand = wrap(self.cell(data, operand._spec), operand._spec, node)
            elif (proxy := self.proxies.get(id(operand))) is not None:
                node = proxy._node if isinstance(node, tape.Record) else node
                used[at] = operand = wrap(proxy._data, operand._spec, node)
            elif not isinstance(operand._data, Traced):
                if operand._identity is not None:  # A module's tensor, which may be moved or frozen.
                    self.observe(operand, "_data", operand._data)
                    self.observe(operand, "_node", node)
                if isinstance(node, tape.Record) and node not in self._stand_ins.values():
                    node = self._boundary(node, operand._spec)
                    used[at] = wrap(operand._data, operand._spec, node)
            leaf = node.parents[0] if isinstance(node, tape.Record) and node.call.primitive is _BOUNDARY else node
            if isinstance(leaf, tape.Leaf) and not (leaf in self.leaves and type(leaf) is tape.DeadEnd):
                self.leaves[leaf] = self.value_of(operand._data, operand._spec)
        return used

    def run(self, call: Call, arrays: Sequence[Any], recording: int) -> Traced:
        spec, primitive = call.output, call.primitive
        for array, operand in zip(arrays, call.inputs, strict=True):
            if isinstance(array, int | float) and type(array) not in VARYING:  # That is checked once it has a value.
                fit_number(primitive.name, array, operand.dtype)
        node = self._add(Node(spec, call, map(self.value_of, arrays, call.inputs), recording=recording))
        if isinstance(primitive, Viewing):
            source = self.cell(arrays[0], call.inputs[0])
            if (layout := primitive.view(call, source.layout)) is not None:
                return Traced(self, node, layout, source, call)
        return Traced(self, node, dense_view(spec))

    def write(
        self, target: TensorBase[Any, Any], source: TensorBase[Any, Any], at: tuple[int, Any] | None = None
    ) -> None:
        """Turn a write to a view into a new value for the memory that it views."""
        target, source, *start = self.operands((target, source, *(at or ())[1:]))
        value, *position = (self.value_of(x._data, x._spec) for x in (source, *start))
        memory, *views = self.cell(target._data, target._spec).lineage()
        if memory.base is None and not memory.past and target._node is None and _records(memory.node):
            self.is_inexact = True  # Behind the back of a tensor that records, through a detached handle.
        route: Any = tuple(view.call for view in views)
        value = overwritten(make, memory.node, route, value, at and (at[0], position[0]))
        self.write_count += 1
        tape.WRITES.stamp([tape.WRITES.entry(target._data)])
        memory.past += ((tape.WRITES.clock, memory.node),)
        memory.node = self._add(value)

    def rebind(self, tensor: TensorBase[Any, Any], node: tape.Record | tape.Leaf | None) -> None:
        cell = tensor._data
        if not isinstance(cell, Traced) or cell.tracer is not self or cell in self._argument_cells:
            if not isinstance(cell, Traced) and id(tensor) not in self.proxies:
                self.observe(tensor, "_node", tensor._node)
            self.rebound[id(tensor)] = tensor, node
            return
        tensor._node = node
        if cell.call is not None and (tensor._views is None or not tensor._origin):
            self.is_inexact = True  # A detached view, whose history is not that of the memory around it.

    def as_of(self, array: Array, spec: Placed, clock: int) -> Traced:
        memory, *views = self.cell(array, spec).lineage()
        node = next((old for when, old in memory.past if when > clock), memory.node)
        for view in views:
            node = view.node if view.node.inputs == (node,) else view.node.reading([node])
        return Traced(self, self._add(node), dense_view(spec))

    def random_key(self, device: str) -> Any:
        spec = placed((), i64, BY_VALUE)
        self.keys.append(self._input(spec))
        return wrap(Traced(self, self.keys[-1], View.of(Buffer(), i64, ())), spec)

    def assigning(self, owner: object, name: str) -> None:
        """`tt.jit` hears of that for itself."""

    def values_of(self, op: str, tensor: TensorBase[Any, Any]) -> Array:
        self.forbid(op)

    def forbid(self, op: str) -> NoReturn:
        raise RuntimeError(
            f"{op}: tensors have no values while tt.{self.op} is tracing, so they cannot be read or branched on; "
            "use tt.where, or return the tensor and do this outside the function"
        )

    def outside_arrays(self) -> dict[Node, Array]:
        return {node: array for array, node, _ in self._memory.values()}

    def writes(self) -> dict[Node, Node]:
        """The value now of each input that has been written."""
        return {node: cell.node for _, node, cell in self._memory.values() if cell.node is not node}

    def histories(self) -> Iterator[tuple[Any, Node, tape.Record | tape.Leaf | None]]:
        """Each argument's position or captured tensor whose values a write gave a new history, its input, and that."""
        for tensor, history in self.rebound.values():
            used = self.proxies.get(id(tensor), tensor)
            if used in self._given:
                yield self._given[used], self.arguments[self._given[used]], history
            elif id(tensor._data) in self._memory:
                yield tensor, self._memory[id(tensor._data)][1], history

    def finish(self, results: Sequence[TensorBase[Any, Any]]) -> Graph:
        outputs = [self.value_of(result._data, result._spec) for result in results]
        writes = self.writes()
        live: set[Node] = set()
        ordered([*outputs, *writes.values()], live)
        checks = [x for x in self._nodes if x.call is not None and x.call.primitive.checks_indices and x not in live]
        return Graph(self.inputs, self._nodes, outputs, writes, checks)
