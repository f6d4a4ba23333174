"""The pass over primitives that hold a graph."""

from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.compiler.ir.nested import Nested
from typedtensor.compiler.passes.cleaning import dead_code
from typedtensor.primitives.results import RESULT


def simplify_nested(graph: Graph) -> Graph:
    """Put in each one's place what it says is cheaper for the results that are read, until none has more to say."""
    while any(isinstance(node.primitive, Nested) for node in graph.nodes):
        simpler = _spliced(graph)
        if simpler is None:
            break
        graph = dead_code(simpler)
    return graph


def _spliced(graph: Graph) -> Graph | None:
    users, new = graph.users(), {node: node for node in graph.inputs}
    nodes, checks, results = list(graph.inputs), list[Node](), dict[Node, dict[int, Node]]()
    for node in graph.nodes:
        inner, used = None, []
        if node.call is not None and isinstance(node.primitive, Nested):
            used = sorted({user.params[0] for user in users[node] if user is not None})
            inner = node.primitive.simplified(node.call, used)
        if inner is not None:
            inner = inner.reading([new[x] for x in node.inputs])
            nodes += inner.nodes
            checks += inner.checks
            results[node] = dict(zip(used, inner.outputs, strict=True))
        elif node.primitive is RESULT and node.inputs[0] in results:
            new[node] = results[node.inputs[0]][node.params[0]]
        elif node not in new:
            new[node] = node.reading([new[x] for x in node.inputs])
            nodes.append(new[node])
    if not results:
        return None
    writes = {target: new[value] for target, value in graph.writes.items()}
    checks += [new[node] for node in graph.checks if node in new]
    return Graph(graph.inputs, nodes, [new[node] for node in graph.outputs], writes, checks)
