"""Passes that only take work away."""

from math import prod

from typedtensor.compiler.dynamic.sizing import varies
from typedtensor.compiler.ir.graph import Graph, Node, make, ordered
from typedtensor.core.planning import QUIET, array_kernel
from typedtensor.primitives.base import Call
from typedtensor.primitives.fusible.elementwise import CLONE
from typedtensor.primitives.fusible.formulas import Formula
from typedtensor.primitives.keys import params_key
from typedtensor.primitives.reductions import BROADCAST, Reduce
from typedtensor.primitives.sources import ARANGE, FULL
from typedtensor.primitives.views import RESHAPE, Reshape, Viewing
from typedtensor.runtime.devices import BY_VALUE
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.varying import alike

# A larger constant is cheaper to compute inside the kernel that uses it than to keep and read.
_LARGEST_CONSTANT = 1 << 16


def reshape(node: Node, shape: Dims) -> Node:
    while isinstance(node.primitive, Reshape):
        node = node.inputs[0]
    return node if alike(node.shape, shape) else make(RESHAPE, node, params=(shape,))


def broadcast(node: Node, shape: Dims) -> Node:
    return node if alike(node.shape, shape) else make(BROADCAST, node, params=(shape,))


def dead_code(graph: Graph) -> Graph:
    """Drop what no result, write or index check depends on."""
    live = set(graph.inputs)
    ordered(graph.roots(), live)
    return graph._replace(nodes=[node for node in graph.nodes if node in live])


def share_subexpressions(graph: Graph) -> Graph:
    """Compute each op once for the same inputs."""
    known: dict[tuple[object, ...], Node] = {}

    def share(node: Node, _: Node) -> Node | None:
        if node.call is not None and node.call.primitive.is_pure:
            return known.setdefault((node.primitive, params_key(node.params), node.precision, *node.inputs), node)
        if node.spec.device is BY_VALUE and node.value is not None:
            return known.setdefault((node.spec, params_key([node.value])), node)
        return None

    return graph.rewritten(share)


def share_calls(graph: Graph) -> None:
    """Give ops that are alike one `Call`, by which sizing and lowering know to do their work once."""
    calls: dict[object, Call] = {}
    for node in graph.nodes:
        if (call := node.call) is not None:
            node.call = calls.setdefault(call.key, call)


def fold_constants(graph: Graph) -> Graph:
    """Compute now what depends on no input. Captured tensors are inputs, so they are never folded."""

    def fold(node: Node, _: Node) -> Node | None:
        primitive = node.primitive
        if node.call is None or any(operand.value is None for operand in node.inputs):
            return None
        if varies((node.shape, node.params, [x.value for x in node.inputs])):
            return None
        small = isinstance(primitive, Formula | Reduce) and prod(node.shape) <= _LARGEST_CONSTANT
        if not (small or isinstance(primitive, Viewing) or primitive in (ARANGE, FULL)):
            return None
        return Node(node.spec, value=QUIET.copy().run(array_kernel(node.call), *(x.value for x in node.inputs)))

    return graph.rewritten(fold)


def simplify_views(graph: Graph) -> Graph:
    """One spelling for each: no copies, no chains of reshapes, reductions that keep their axes, fills as broadcasts."""

    def simplify(node: Node, _: Node) -> Node | None:
        primitive, call = node.primitive, node.call
        if primitive is CLONE:
            return node.inputs[0]
        if isinstance(primitive, Reshape):
            return reshape(node.inputs[0], node.shape)
        if primitive is BROADCAST:
            return broadcast(node.inputs[0], node.shape)
        if primitive is FULL and node.shape:
            _, value, dtype, device = node.params
            return broadcast(make(FULL, params=((), value, dtype, device)), node.shape)
        if isinstance(primitive, Reduce) and call is not None:
            return reshape(make(primitive, *node.inputs, params=(primitive.axes(call), True)), node.shape)
        return None

    return graph.rewritten(simplify)
