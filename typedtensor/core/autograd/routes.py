"""The part of the tape that a backward pass goes through, and the order in which it does."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import Any, TypeAlias

from typedtensor.core.autograd.rewinding import Rewinder
from typedtensor.core.autograd.sums import Sum, added
from typedtensor.core.autograd.tape import WRITES, Leaf, Record
from typedtensor.core.base import TensorBase
from typedtensor.primitives.base import Apply
from typedtensor.primitives.results import RESULT

# From a record, the parents to go on to, its gradient and whether that is scratch, to each parent's position and share.
Pull: TypeAlias = Callable[[Record, Sequence[object], Any, bool], Iterable[tuple[int, Any]]]


class Routes:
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

    def follow(self, arrived: dict[Record | Leaf, Any], apply: Apply, pull: Pull) -> dict[Record | Leaf, Any]:
        """From what has `arrived` at the roots, the gradient of each leaf and retained record.

        A record waits until all its uses have sent.
        """
        uses = self.uses
        found: dict[Record | Leaf, Any] = {}
        ready = list(filterfalse(uses.__getitem__, arrived))
        while ready:
            node = ready.pop()
            g, is_scratch = arrived.pop(node), False
            if type(g) is Sum:
                g, is_scratch = g.total(), g.is_scratch
            del uses[node]
            if isinstance(node, Leaf):
                found[node] = g
                continue
            if node.retained:
                found[node], is_scratch = g, False
            parents: Any = self.reached.pop(node, node.parents)
            for position, gradient in pull(node, parents, g, is_scratch):
                parent = parents[position]
                if isinstance(gradient, TensorBase) and parent not in arrived:
                    arrived[parent] = gradient
                else:
                    arrived[parent] = added(apply, arrived.get(parent), gradient, node.call.inputs[position])
                uses[parent] -= 1
                if not uses[parent]:
                    ready.append(parent)
        return found
