"""Running a graph op by op: the reference for compiled programs, and the way to differentiate one."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.compiler.ir.in_place import InPlace, Undo
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import apply
from typedtensor.primitives.addressing.overwrites import Overwrite
from typedtensor.primitives.base import Call
from typedtensor.runtime.devices import BY_VALUE, META
from typedtensor.runtime.precision import CHOSEN, matmul_precision

_AS_IT_IS = nullcontext()


def _write_in_place(node: Node, values: dict[Node, Any], in_place: InPlace, done: set[Node], undo: list[Undo]) -> bool:
    call: Any = node.call
    whole = values[node.inputs[0]]._data
    late = in_place.set_aside(node, View.of(Buffer(), node.spec.dtype, node.shape, whole.strides), done)
    if late is None or any(view not in values for view in late):
        return False
    values |= {view: values[view].clone() for view in late}
    part, *position = (values[operand]._data for operand in node.inputs[1:])
    with node.spec.device.current():
        place = call.primitive.part_of(call, whole, *position)
        undo.append(Undo(node, whole, place.copy(), list(map(int, position))))
        place[...] = part
    return True


def _unrecorded(value: Any) -> Any:
    if isinstance(value, TensorBase):
        return value if value._node is None else wrap(value._data, value._spec)
    return tuple(map(_unrecorded, value)) if isinstance(value, tuple) else value


def applied(call: Call, operands: Sequence[Any]) -> Any:
    return apply(call.primitive, *operands, params=call.params)


def interpret(
    graph: Graph, inputs: Sequence[Any], undo: list[Undo] | None = None, run: Callable[[Call, list[Any]], Any] = applied
) -> list[Any]:
    """The value of each of `graph.roots()`, from a tensor or number for each input. `run` gives an op's.

    Nothing is written, unless there is an `undo` to note it in: then writes to parts of tensors are made in place.
    """
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    users = graph.users()
    remaining, in_place, done = {node: len(each) for node, each in users.items()}, InPlace(graph, users), set[Node]()
    for node in graph.nodes:
        if node.call is not None:
            can_write = isinstance(node.primitive, Overwrite) and node.spec.device is not META
            if can_write and undo is not None and _write_in_place(node, values, in_place, done, undo):
                values[node] = values[node.inputs[0]]
            else:
                operands = [values[operand] for operand in node.inputs]
                for at, operand in enumerate(operands):
                    if not node.recording >> at & 1:
                        operands[at] = _unrecorded(operand)
                with _AS_IT_IS if node.precision == CHOSEN.precision else matmul_precision(node.precision):
                    values[node] = run(node.call, operands)
            done.add(node)
            for operand in node.inputs:
                remaining[operand] -= 1
                if not remaining[operand]:
                    del values[operand]
        elif node.value is not None:
            values[node] = node.value if node.spec.device is BY_VALUE else wrap(node.value, node.spec)
    return [values[root] for root in graph.roots()]
