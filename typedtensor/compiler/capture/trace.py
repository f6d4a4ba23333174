"""One run of a function under the tracer: the graph that it gave, what it assumed, and what it changed."""

import dataclasses
import pickle
import queue
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from typedtensor.compiler.capture.aliasing import Aliasing, any_overlap
from typedtensor.compiler.capture.effects import Recipe, Recipes, Snapshot
from typedtensor.compiler.capture.guards import Guards
from typedtensor.compiler.capture.outlines import Outliner, is_too_large
from typedtensor.compiler.capture.reach import Reach
from typedtensor.compiler.capture.tracer import Observer, Traced, Tracer, Uncompilable
from typedtensor.compiler.ir.graph import Graph
from typedtensor.compiler.passes.cleaning import dead_code
from typedtensor.core.autograd import tape
from typedtensor.core.base import identity_of
from typedtensor.core.dispatch import interpreting
from typedtensor.core.state.tree import Stateful, copied, leading_to, tree_node_of
from typedtensor.core.tensor import Tensor
from typedtensor.runtime.devices import Placed
from typedtensor.shapes.dims import Dims


class _Shared(Exception):
    """The function changed an argument that it can also reach in another way, so a copy cannot stand for it."""


class _Observer(Observer):
    """Hears, while tracing, of state that the search did not find or that is not an attribute."""

    def __init__(self, guards: Guards, snapshot: Snapshot, reach: Reach) -> None:
        self._guards, self._snapshot, self._reach = guards, snapshot, reach

    def observe(self, owner: object, name: str, value: object) -> None:
        self._guards.observe(owner, name, value)
        if name == "_node":
            self._snapshot.add(owner)

    def meet(self, owner: object) -> None:
        if owner not in self._snapshot:
            self._snapshot.add(owner)
            self._guards.follow(owner, self._reach.mentions, is_late=True)


def _is_value(value: object) -> bool:
    """Whether a holder is known by what it holds, and not by which object it is. Then a copy is as good."""
    kind = type(value)
    holder = tree_node_of(kind)
    if holder is None or issubclass(kind, Stateful) or hasattr(kind, "__del__") or callable(value):
        return False
    return holder.base is not object or dataclasses.is_dataclass(kind) or kind.__module__.startswith("typedtensor.")


def _is_elusive(value: object) -> bool:
    """Whether a change to it could not even be noticed."""
    return isinstance(value, Iterator | queue.Queue | queue.SimpleQueue) or is_too_large(value)


def _pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:  # Whatever its own `__reduce__` raises. Locks and the like hold nothing that a call computes.
        return None


class Trace:
    """It is made, `run` once, and `close`d. After that it only tells which calls it holds for."""

    def __init__(self, reach: Reach, given: Outliner, layouts: Mapping[int, tuple[Placed, Dims]]) -> None:
        """`given` has outlined the call's arguments. `layouts` has, by id, the spec and strides of those that vary."""
        self._layouts = layouts
        self._reach, self.guards, self.values = reach, Guards(reach), given.copy()
        self.guards.begin(self.values)
        # An argument that a module holds too must be traced as itself.
        self._copies = all(position >= len(given.holders) for position in self.values.met_again)
        # The holders for which it matters that an argument is that very object.
        self._pinned = {key for key, value in reach.captured.items() if not _is_value(value)}
        self.unfollowed = ", and ".join(
            f"{reach.paths[key]}, a {type(value).__name__}" for key, value in reach.opaque.items() if _is_elusive(value)
        )

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
        """Raises `Uncompilable` if no graph has the function's meaning for these values."""
        try:
            return self._attempt(function, args, kwargs)
        except _Shared:
            self._copies = False
            self._pinned |= self.values.positions.keys()
            return self._attempt(function, args, kwargs)

    def _attempt(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
        reach, values = self._reach, self.values
        snapshot = Snapshot(reach.mentions, [*reach.owners.values(), *values.holders])
        self.tracer = tracer = Tracer(_Observer(self.guards, snapshot, reach))
        proxies = {id(tensor): tracer.argument(tensor, *self._layouts.get(id(tensor), ())) for tensor in values.tensors}
        if self.unfollowed:
            raise Uncompilable
        stand_ins, copies = self._stand_ins((*args, *kwargs.values()), proxies)
        for copy in copies.values():
            snapshot.add(copy)
        positions = {id(x): at for at, tensor in enumerate(values.tensors) for x in (tensor, proxies[id(tensor)])}
        holders = values.positions | {id(copy): values.positions[key] for key, copy in copies.items()}
        recipes = Recipes(tracer, positions, holders, reach.owners.keys() | reach.captured.keys())
        pickles = {key: _pickled(value) for key, value in reach.opaque.items()}
        try:
            with interpreting(tracer):
                result = function(*stand_ins[: len(args)], **dict(zip(kwargs, stand_ins[len(args) :], strict=True)))
                changes = snapshot.changes()
                changed = {id(change.target) for change in changes}
                if not changed.isdisjoint(holders):
                    self._pinned |= reach.captured.keys()
                    if not (changed | reach.captured.keys()).isdisjoint(copies):
                        raise _Shared
                self.changes: list[Recipe] = list(map(recipes.change, changes))
                self.result = recipes.value(result, is_stored=False)
        finally:
            snapshot.restore()
        self._require_replayable(pickles)
        self.records = [output._node for output in recipes.outputs]
        self.specs = [output._spec for output in recipes.outputs]  # With the names that the graph does without.
        # The identities of this call's tensors stand for those of each later call's.
        self.position_of: dict[object, int] = {}
        for at, tensor in enumerate(values.tensors):
            proxy = proxies[id(tensor)]
            self.position_of |= dict.fromkeys([identity_of(tensor), identity_of(proxy)], at)
            if isinstance(proxy._node, tape.Record):
                self.position_of[proxy._node.parents[0]] = at
        outside = tracer.outside_arrays()
        if any_overlap([outside[target] for target in tracer.writes()], outside.values()):
            raise Uncompilable
        return dead_code(tracer.finish(recipes.outputs))

    def _stand_ins(self, arguments: tuple[Any, ...], proxies: dict[int, Any]) -> tuple[Any, dict[int, Any]]:
        """The arguments with proxies for their tensors, and by id the copy that this took of each changeable holder.

        A proxy tells a tensor that was passed from the same one that the function has captured. A tensor in an object
        that cannot be copied gets its proxy only as it is used, and so only if the function has not captured it too.
        """
        unreplaced = Counter(map(id, self.values.tensors))

        def is_open(value: object) -> bool:
            return _is_value(value) and (self._copies or isinstance(value, tuple))

        def replace(value: object) -> object:
            unreplaced[id(value)] -= 1
            return proxies.get(id(value), value)

        leading, copies = leading_to(arguments, lambda value: id(value) in proxies, is_open), dict[int, Any]()
        stand_ins = copied(arguments, replace, lambda value: id(value) in leading, copies)
        if not self._layouts.keys().isdisjoint(+unreplaced):
            raise Uncompilable  # Its shape could be read with nothing to say that it varies.
        self.tracer.proxies = {key: proxies[key] for key in +unreplaced if key not in self._reach.captured}
        return stand_ins, {key: copy for key, copy in copies.items() if key in self.values.positions}

    def _require_replayable(self, pickles: dict[int, bytes | None]) -> None:
        reach = self._reach
        for key, value in reach.opaque.items():
            if _pickled(value) != pickles[key]:
                raise RuntimeError(
                    f"jit: the function changes {reach.paths[key]}, a {type(value).__name__}, which a compiled call "
                    "cannot do again; keep that state in tensors, or change it outside the function"
                )
        read = {id(array) for array in self.tracer.captured.values()}
        tensors = [key for key, value in reach.captured.items() if type(value) is Tensor and id(value._data) in read]
        if tensors:
            after = reach.again()
            traced = {
                after.paths[key] for key, x in after.captured.items() if isinstance(getattr(x, "_data", 0), Traced)
            }
            for key in tensors:
                if reach.paths[key] in traced:
                    raise RuntimeError(
                        f"jit: the function reads and then replaces {reach.paths[key]}, which it has only captured, so "
                        "a later call would not see the new tensor; write into it, pass it in, or keep it in a module"
                    )

    def close(self) -> None:
        """Note how the call's values are shared, and let go of them."""
        tracer, values, written = self.tracer, self.values, self.tracer.writes()
        own = set(map(identity_of, values.tensors))
        self._aliasing = Aliasing(
            list(tracer.captured.values()),
            [leaf for leaf in tracer.leaves if leaf.role or leaf not in own],
            [array for node, array in tracer.captured.items() if node in written],
            [at for at, node in enumerate(tracer.arguments) if node in written],
        )
        self._shared = self._sharing(values)
        del self._reach, self.values, self.tracer
        self.records = []

    def _sharing(self, values: Outliner) -> Sequence[object]:
        shared = self._aliasing.of(values.tensors)
        if values.holders:
            shared += [(at, key) for key, at in values.positions.items() if key in self._pinned]
        return shared

    def admit(self, given: Outliner) -> Outliner | None:
        """All of a call's tensors and holders, if this trace holds for it. `given` has those of its arguments."""
        values = self.guards.admit(given)
        return values if values is not None and self._sharing(values) == self._shared else None
