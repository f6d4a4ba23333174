"""Grouping a graph's ops into kernels, and putting the kernels in order."""

from __future__ import annotations

from math import prod

from typedtensor.codegen.fused.launching import LONGEST_ROW
from typedtensor.compiler.ir.graph import Graph, Node
from typedtensor.compiler.passes.elementwise_motion import is_elementwise
from typedtensor.primitives.fusible.formulas import Formula, can_fail, domain_of
from typedtensor.primitives.products import Product
from typedtensor.primitives.reductions import Reduce
from typedtensor.primitives.views import Viewing
from typedtensor.shapes.dims import Dims

# Past these, a kernel runs out of registers and takes long to compile.
MOST_OPS = 32


class Group:
    """Ops that run as one kernel over `domain`; or, with no domain, one op that has a kernel of its own."""

    def __init__(self, domain: Dims | None, is_update: bool) -> None:
        self.domain = domain
        self.is_update = is_update
        self.nodes: list[Node] = []
        self.time = 0
        self.is_read = False  # By an op outside it. From then on it cannot move later.


def folds_rows(node: Node) -> bool:
    """Whether a reduction's result is ready at the end of each row, and so can be used in its own kernel."""
    shape = node.inputs[0].shape
    return node.params[0] == (len(shape) - 1,) and 0 < shape[-1] <= LONGEST_ROW


def _domain(node: Node) -> Dims | None:
    call, primitive = node.call, node.primitive
    if call is not None and call.is_complex:
        return None
    if call is not None and isinstance(primitive, Formula) and primitive.generates(call):
        return domain_of(call.inputs)
    if call is not None and isinstance(primitive, Reduce) and (primitive.generates(call) or folds_rows(node)):
        return node.inputs[0].shape
    return None


def _updates(graph: Graph) -> set[Node]:
    """Element-wise ops that lead only to writes. They run last, when they can write in place."""
    users, written = graph.users(), set(graph.writes.values())
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        readers = [user for user in users[node] if user is not None]
        is_result = len(users[node]) - len(readers) != (node in written)
        feeds_updates = all(x in found and x.shape == node.shape for x in readers)
        is_safe = node.call is not None and not can_fail(node.call)  # A failure must come before any write.
        if feeds_updates and not is_result and is_safe and is_elementwise(node) and _domain(node) is not None:
            found.add(node)
    return found


class _Grouping:
    def __init__(self, graph: Graph) -> None:
        self.updates = _updates(graph)
        self.group_of: dict[Node, Group] = {}
        self.readers: dict[Node, list[Node]] = {}  # Fusable ops that read all of a node.
        for time, node in enumerate(graph.nodes):
            if node.call is not None and not isinstance(node.primitive, Viewing):
                self._place(node, time)

    def producer(self, node: Node) -> Group | None:
        while isinstance(node.primitive, Viewing):
            node = node.inputs[0]
        return self.group_of.get(node)

    def _fits(self, node: Node, domain: Dims, group: Group) -> bool:
        """Whether the op can run inside the group's loop."""
        if group.domain is None or group.is_update != (node in self.updates):
            return False
        inside = [x for x in node.inputs if self.producer(x) is group]
        if any(x not in self.group_of or (isinstance(x.primitive, Reduce) and not folds_rows(x)) for x in inside):
            return False
        once_a_row = bool(inside and group.domain) and domain == (*group.domain[:-1], 1) and is_elementwise(node)
        return domain == group.domain or once_a_row

    def _place(self, node: Node, time: int) -> None:
        domain, sources = _domain(node), [group for x in node.inputs if (group := self.producer(x))]
        whole = [x for x in node.inputs if x.shape == domain and prod(x.shape) > 1]
        siblings = [self.group_of[reader] for x in whole for reader in self.readers.get(x, ())[-4:]]
        fitting = [x for x in dict.fromkeys(sources + siblings) if domain is not None and self._fits(node, domain, x)]

        # Groups that nothing has read yet may all move here and merge. Failing that, the op may move back
        # into a group that has been read, if its other inputs are ready by then.
        joined: list[Group] = []
        for group in fitting:
            has_room = sum(len(x.nodes) for x in (*joined, group)) < MOST_OPS
            if has_room and not group.is_read and group.domain == (joined or [group])[0].domain:
                joined.append(group)
        earlier = [
            group
            for group in fitting
            if len(group.nodes) < MOST_OPS and all(x is group or x.time < group.time for x in sources)
        ]
        if joined or not earlier:
            home = Group(joined[0].domain if joined else domain, node in self.updates)
            home.nodes, home.time = [member for group in joined for member in group.nodes], time
        else:
            home = earlier[0]
        home.nodes.append(node)
        self.group_of.update(dict.fromkeys(home.nodes, home))
        for group in sources:
            group.is_read |= group is not home
        for x in whole:
            self.readers.setdefault(x, []).append(node)


def group_ops(graph: Graph) -> list[Group]:
    """The graph's kernels in running order, with those that update in place last. Views need no kernel."""
    grouping = _Grouping(graph)
    order: list[Group] = []
    place: dict[Group, tuple[int, int]] = {}
    for group in sorted(dict.fromkeys(grouping.group_of.values()), key=lambda group: group.time):
        sources = {source for node in group.nodes for x in node.inputs if (source := grouping.producer(x))} - {group}
        latest = max(sources, key=place.__getitem__, default=None)
        # What waits only for a product goes straight after it, to read each tile while it is in cache.
        follows = (
            latest is not None
            and isinstance(latest.nodes[0].primitive, Product)
            and group.domain == latest.nodes[0].shape
        )
        place[group] = (place[latest][0], group.time) if latest and follows and not group.is_update else (group.time, 0)
        order.append(group)
    return sorted(order, key=lambda group: (group.is_update, place[group]))
