"""What must still be true of Python state for a trace to be replayed."""

from collections.abc import Sequence
from operator import call, is_
from typing import Any
from weakref import ProxyTypes

from typedtensor.compiler.capture.cache_keys import Values, leaf_difference, tensor_key
from typedtensor.compiler.capture.sources import Place, Source
from typedtensor.core.state.tree import ATOMS, MISSING, is_tensor, tree_node_of
from typedtensor.expr.nodes import Expr
from typedtensor.primitives.keys import params_key

_GONE = (LookupError, AttributeError, ValueError)  # The last is an empty cell's.


def _same(now: Any, before: Any) -> bool:
    kind = type(now)
    if now is before or kind is not type(before):
        return now is before
    if issubclass(kind, tuple):
        return len(now) == len(before) and all(map(_same, now, before))
    if tree_node_of(kind) or issubclass(kind, Expr) or kind in ProxyTypes:  # What a proxy stood for may be gone.
        return False
    return params_key([now]) == params_key([before])


def _all_same(now: Sequence[Any], before: Sequence[Any]) -> bool:
    return all(map(is_, now, before)) or all(map(_same, now, before))


def same_keys(before: tuple[Any, ...], container: Any) -> bool:
    node: Any = tree_node_of(type(container))
    now = tuple(node.base.__iter__(container))
    return len(now) == len(before) and _all_same(now, before)


class Guards:
    """The sources of a trace, laid out so that a call checks them with few steps of Python.

    Most are constants in constants, as a layer's weight is, and are all fetched and compared at once. The rest are
    fetched a level at a time into a list of objects, which starts with the arguments.
    """

    def __init__(self, sources: Sequence[Source], given: int) -> None:
        """`given` is how many objects and tensors the arguments have."""
        self._sources = [source for source in sources if source.is_guarded]
        for source in self._sources:
            source.is_constant |= source.same_as is not None and source.same_as.is_constant
            if source.value is MISSING and isinstance(source, Place):
                source.read, source.value, source.kind, source.is_constant = source.scope.has, False, bool, True
        fixed = [x for x in self._sources if x.is_constant and x.parent is not None and x.parent.is_constant]
        self._reads, self._keys = [x.read for x in fixed], [x.key for x in fixed]
        self._parents, self._values = [x.parent.value for x in fixed if x.parent], [x.value for x in fixed]
        self._fixed_tests = [(test, x.value) for x in self._sources if x.is_constant for test in x.tests]

        self.slots = {x: x.position for x in self._sources if x.position is not None}
        self._lay_out_levels(set(fixed), given)
        live = [x for x in self.slots if not x.is_constant]
        constants = [x for x in self.slots if x.is_constant]
        self._constants = [self.slots[x] for x in constants], [x.value for x in constants]
        self._twins = [(self.slots[x], self.slots[x.same_as]) for x in live if x.same_as is not None]
        self._tests = [(test, self.slots[x]) for x in live for test in x.tests]
        firsts = [x for x in live if x.same_as is None]
        self.tensors = [x for x in firsts if is_tensor(x.value) and x.position is None]
        self._tensor_slots = [self.slots[x] for x in self.tensors]
        self._tensor_keys = [tensor_key(x.value) for x in self.tensors]
        # Objects that were two must not now be one.
        nodes = [x for x in firsts if getattr(tree_node_of(x.kind), "is_mutable", False)]
        kinds = {x.kind for x in nodes}
        self._node_slots = [self.slots[x] for x in nodes]
        self._constant_ids = {id(x.value) for x in self._sources if x.is_constant and x.kind in kinds}
        self._is_flat = not (self._levels or constants or self._twins or self._tests or self._constant_ids)
        self._is_flat &= len(nodes) < 2

    def _lay_out_levels(self, fixed: set[Source], given: int) -> None:
        depths: dict[Source, int] = {}
        for source in self._sources:
            if source.parent is not None and source not in fixed:
                depths[source] = 0 if source.parent.is_constant else depths.get(source.parent, -1) + 1
        roots = list(dict.fromkeys(x.parent for x in depths if x.parent and x.parent.is_constant))
        self._roots, count = [x.value for x in roots], given + len(roots)
        starts = {root: at for at, root in enumerate(roots, given)}
        self._levels = []
        for depth in range(max(depths.values(), default=-1) + 1):
            level: list[Any] = [x for x in depths if depths[x] == depth]
            parents = [starts[x.parent] if x.parent.is_constant else self.slots[x.parent] for x in level]
            self._levels.append(([x.read for x in level], parents, [x.key for x in level], [x.kind for x in level]))
            self.slots |= {source: at for at, source in enumerate(level, count)}
            count += len(level)

    def traced_objects(self, given: Values) -> list[Any]:
        """What `admit` would give as the objects of the call that was traced."""
        values = {slot: source.value for source, slot in self.slots.items()}
        return [*given.objects, *map(values.get, range(len(given.objects), max(values, default=0) + 1))]

    def close(self) -> None:
        """Let go of the values that belong to the traced call."""
        self._keys_by_source = dict(zip(self.tensors, self._tensor_keys, strict=True))
        for source in self._sources:
            source.before, source.children = None, {}
            source.value = source.value if source.is_constant else None

    def admit(self, given: Values) -> Values | None:
        """A call's tensors and objects, with those that its arguments do not show; or `None` if anything differs."""
        try:
            for is_same in (is_, _same):  # Each value is compared as it is read, while it is still in the cache.
                if all(map(is_same, map(call, self._reads, self._parents, self._keys), self._values)):
                    break
            else:
                return None
            for test, value in self._fixed_tests:
                if not test(value):
                    return None
            if self._is_flat:
                return given
            found = [*given.objects, *given.tensors, *self._roots]
            at = found.__getitem__
            for reads, parents, keys, kinds in self._levels:
                now = list(map(call, reads, map(at, parents), keys))
                if list(map(type, now)) != kinds:
                    return None
                found += now
        except _GONE:
            return None
        slots, values = self._constants
        if slots and not _all_same(list(map(at, slots)), values):
            return None
        for slot, other in self._twins:
            if found[slot] is not found[other]:
                return None
        for test, slot in self._tests:
            if not test(found[slot]):
                return None
        nodes = set(map(id, map(at, self._node_slots)))
        if len(nodes) < len(self._node_slots) or not nodes.isdisjoint(self._constant_ids):
            return None
        tensors = list(map(at, self._tensor_slots))
        return Values(given.tensors + tensors, found) if list(map(tensor_key, tensors)) == self._tensor_keys else None

    def objection(self, given: Values) -> tuple[str, str] | None:
        """The path of the first source that `admit` refuses, and why, unless that is only how objects are shared."""
        arguments, found = [*given.objects, *given.tensors], dict[Source, Any]()
        for source in self._sources:
            now = source.value if source.position is None else arguments[source.position]
            try:
                if source.parent is not None:
                    now = source.read(found.get(source.parent, source.parent.value), source.key)
            except _GONE:
                return source.path, f"{source.path} was deleted"
            found[source] = now
            if (change := self._change(source, now)) is not None:
                return source.path, change
        return None

    def _change(self, source: Source, now: Any) -> str | None:
        path = source.path
        if type(now) is not source.kind or (source.is_constant and not _same(now, source.value)):
            if is_tensor(getattr(source.parent, "value", None)):
                return "a parameter was frozen, unfrozen or moved"
            if isinstance(source, Place) and source.read is source.scope.has:
                return f"{path} was added"
            are_atoms = source.is_constant and {source.kind, type(now)} <= ATOMS
            return f"{path} was {source.value!r}, and is now {now!r}" if are_atoms else f"{path} was replaced"
        if source in self._keys_by_source and tensor_key(now) != self._keys_by_source[source]:
            return leaf_difference(path, self._keys_by_source[source], tensor_key(now))
        return None if all(test(now) for test in source.tests) else f"{path} has changed"
