"""Running a graph op by op: the reference for compiled programs, and the way to differentiate one."""

from collections.abc import Sequence
from typing import Any

from typedtensor.backends.devices import BY_VALUE
from typedtensor.compiler.graph import Graph, Node
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import apply


def replay(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """The value of each of `graph.roots()`, from a tensor or number for each input. Nothing is written."""
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    remaining = {node: len(users) for node, users in graph.users().items()}
    for node in graph.nodes:
        if node.call is not None:
            operands = [values[operand] for operand in node.inputs]
            for at, operand in enumerate(operands):
                if isinstance(operand, TensorBase) and not node.recording >> at & 1:
                    operands[at] = wrap(operand._data, operand._spec)
            values[node] = apply(node.call.primitive, *operands, params=node.params)
            for operand in node.inputs:
                remaining[operand] -= 1
                if not remaining[operand]:
                    del values[operand]
        elif node.value is not None:
            values[node] = node.value if node.spec.device is BY_VALUE else wrap(node.value, node.spec)
    return [values[root] for root in graph.roots()]
