"""One run of a function under the tracer: the graph that it gave, what it assumed, and what it changed."""

import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from typedtensor.compiler.capture import effects
from typedtensor.compiler.capture.aliasing import Aliasing, any_overlap
from typedtensor.compiler.capture.bytecode import WHOLE, use_of_parameter
from typedtensor.compiler.capture.cache_keys import Values, flat_arguments
from typedtensor.compiler.capture.guards import Guards
from typedtensor.compiler.capture.origins import ARRAYS
from typedtensor.compiler.capture.reach import held_by
from typedtensor.compiler.capture.recipes import Recipes
from typedtensor.compiler.capture.scopes import Scopes
from typedtensor.compiler.capture.sources import Place, Source
from typedtensor.compiler.capture.tracer import Traced, Tracer, Uncompilable
from typedtensor.compiler.capture.watching import unheard
from typedtensor.compiler.ir.graph import Graph
from typedtensor.compiler.passes.cleaning import dead_code
from typedtensor.core.autograd import tape
from typedtensor.core.base import identity_of
from typedtensor.core.dispatch import interpreting
from typedtensor.core.state.tree import flatten, is_owned, is_tensor, never, spelt
from typedtensor.core.tensor import Tensor
from typedtensor.runtime.devices import Placed
from typedtensor.shapes.dims import Dims


def _numpy_state() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))


class Trace:
    """It is made, `run` once, and `close`d. After that it only tells which calls it holds for."""

    def __init__(
        self,
        given: Values,
        layouts: Mapping[int, tuple[Placed, Dims]],
        rebound: Collection[str],
        switched: Collection[object] = (),
    ) -> None:
        """`layouts` has, by id, the spec and strides of the given tensors that vary.

        The modes of the `switched` modules are the caller's to set and to put back, so none is guarded or replayed.
        """
        self._given, self._layouts = given, layouts
        self._switched = {id(vars(module)) for module in switched}
        self._reach = Scopes(self._take, rebound)
        self.tracer = Tracer(self._reach)
        self._proxies: dict[int, Any] = {}  # By the id of each tensor that a later call may replace.
        self.needs_modes = False  # Whether it met a module in training, which a later call might have to switch.
        self.is_lasting = True  # Whether its verdict holds for later calls too.
        self.changed: list[str] = []  # The paths of the Python state that the function changes.
        self._aliasing: Aliasing | None = None

    def _proxy(self, tensor: Any) -> Any:
        if id(tensor) not in self._proxies:
            self._proxies[id(tensor)] = self.tracer.argument(tensor, *self._layouts.get(id(tensor), ()))
        return self._proxies[id(tensor)]

    def _take(self, tensor: Any) -> None:
        if id(tensor) in self._layouts:
            raise Uncompilable  # Its shape could be read with nothing to say that it varies.
        self.tracer.proxies[id(tensor)] = self._proxy(tensor)

    def run(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], keywords: Sequence[str], is_dynamic: bool
    ) -> Graph:
        """Raises `Uncompilable` if no graph has the function's meaning for these values."""
        reach, count = self._reach, len(arguments) - len(keywords)
        with unheard(), interpreting(self.tracer):
            try:
                try:
                    stand_ins = self._begin(function, arguments, is_dynamic)
                    reach.root(function, "self")
                    draws = _numpy_state()
                    result = reach.watch.run(
                        function, stand_ins[:count], dict(zip(keywords, stand_ins[count:], strict=True))
                    )
                    reach.guard_foreign_settings()
                finally:
                    reach.watch.close()
                    unreplayable = self._undo_unreplayable()
                if reach.ran_foreign_code and draws != _numpy_state():
                    reach.refuse("a draw from `numpy.random`")
                if unreplayable is not None:
                    reach.refuse(unreplayable)
                if reach.unfollowed or reach.watch.was_cut_short or not self.is_lasting:
                    raise Uncompilable
                self._forget_modes()
                changes = effects.changes(reach)
                self.changed = [change.path for change in changes]
                self._fix_tensors()
            finally:
                effects.undo(reach)
                self.guards = Guards(reach.sources, len(self._given.objects) + len(self._given.tensors))
            return self._finish(result, changes)

    def _begin(self, function: object, arguments: Mapping[str, Any], is_dynamic: bool) -> tuple[Any, ...]:
        """Make sources of the arguments, and give what the function gets in their place.

        A proxy tells a tensor that was passed from the same one found elsewhere. A tensor in a container that can
        change gets its proxy only as it is used, unless sizes vary: then the function gets copies of the containers.
        """
        reach, given, values = self._reach, self._given, tuple(arguments.values())
        flat, containers = flat_arguments(values, is_dynamic)
        names = list(arguments)
        paths = {id(x): names[path[0]] + spelt(path[1:]) for x, path in zip(flat.leaves, flat.paths, strict=True)}
        paths |= {id(value): name for name, value in arguments.items()}
        if arrays := [paths[id(x)] for x in flat.leaves if isinstance(x, ARRAYS)]:
            raise TypeError(
                f"jit: arguments that are not tensors key the cache, so they must be hashable ({arrays[0]} is an "
                "array); pass an array as a tensor"
            )
        objects = list(given.objects)
        if not self._layouts:
            flat = flatten(values, lambda x: type(x) is Tensor or not isinstance(x, tuple), ties=never)
        stand_ins: tuple[Any, ...] = flat.structure.unflatten(
            [self._proxy(x) if type(x) is Tensor else x for x in flat.leaves]
        )
        if self._layouts and containers:
            objects[-len(containers) :] = flat_arguments(stand_ins, is_dynamic)[1]
            reach.copied_arguments = {id(x) for x in containers if not isinstance(x, tuple)}
        sources = []
        for position, value in enumerate([*objects, *given.tensors]):
            source = reach.add(Source(value, paths.get(id(value), "an argument")))
            source.position, source.is_passed, source.is_guarded = position, True, True
            sources.append(source)
            if not isinstance(value, tuple):
                reach.first.setdefault(id(value), source)
        self._passed = sources[len(objects) :]
        for source in self._passed:
            reach.first[id(self._proxy(source.value))] = reach.first[id(source.value)]
            if not self._layouts and not all(isinstance(each, tuple) for each in containers):
                self._take(source.value)
        opaque = len(objects) - len(containers)
        for source in sources[opaque : len(objects)]:
            reach.use_keyed(source)
        for source in sources[:opaque]:
            is_alone = sum(each is source.value for each in given.objects) == 1 and source.path in arguments
            reach.use(source, use_of_parameter(function, source.path) if is_alone else WHOLE)
        return stand_ins

    def _undo_unreplayable(self) -> str | None:
        """Put back the arrays that the function changed, and name the first. A cache that it filled is emptied."""
        changed = []
        for source, before in self._reach.arrays:
            if not all(test(source.value) for test in source.tests):
                source.value[... if isinstance(before, np.ndarray) else slice(None)] = before
                changed.append(f"{source.path}, an array that it changes")
        for cache, misses in self._reach.caches:
            made = [x for x in held_by(cache) if id(x) not in self._reach.first]
            if made and cache.cache_info().misses != misses:
                self.is_lasting = False  # The next call will find them there.
                if any(isinstance(x._data, Traced) for x in flatten(made).leaves):
                    cache.cache_clear()
        return changed[0] if changed else None

    def _forget_modes(self) -> None:
        for place in self._reach.sources:
            if not (isinstance(place, Place) and isinstance(place.key, str) and place.key == "training"):
                continue
            if id(place.parent.value) not in self._switched:
                self.needs_modes |= place.value is not False
            else:
                place.scope.store(place.parent.value, place.key, place.value)
                place.actions.clear()
                place.is_guarded &= not place.parent.is_constant  # Otherwise a later call may bring another module.

    def _fix_tensors(self) -> None:
        """Guard the tensors whose addresses the program keeps. Some looked, when first met, as if they might change."""
        self._fixed: list[object] = []
        for source in [each for each in self._reach.first.values() if each.is_constant and is_tensor(each.value)]:
            tensor = source.value
            self._fixed += filter(None, [identity_of(tensor)])
            if id(tensor) in self._proxies and source.position is None:
                self.tracer.cell(tensor._data, tensor._spec)
                for name in ("_data", "_node"):
                    self._reach.observe(tensor, name, None)
            elif is_owned(tensor) and not source.children:  # No op took it, but its shape may have been read.
                self._reach.observe(tensor, "_spec", None)
            elif source.owner is None:  # A write may later make it record.
                self._reach.observe(tensor, "_node", None)

    def _finish(self, result: object, changes: list[effects.Change]) -> Graph:
        reach, tracer = self._reach, self.tracer
        live = [*self._passed, *self.guards.tensors]
        self.values = Values([source.value for source in live], self.guards.traced_objects(self._given))
        met = [source.value for source in reach.first.values() if is_tensor(source.value)]
        tracer.keep_arguments([self._proxies[id(source.value)] for source in live])
        # The identities of this call's tensors stand for those of each later call's.
        self.position_of: dict[object, int] = {}
        for at, tensor in enumerate(self.values.tensors):
            proxy = self._proxies[id(tensor)]
            own = identity_of(tensor), identity_of(proxy), tensor._identity
            self.position_of |= dict.fromkeys(own, at)
            if isinstance(proxy._node, tape.Record):
                self.position_of[proxy._node.parents[0]] = at
        self._keys = [x.value for x in reach.sources if isinstance(x.value, tape.Leaf | tape.Record) and not x.parent]
        identities = {*self.position_of, *self._keys, *map(identity_of, met)}
        positions = {source: at for at, source in enumerate(live)}
        recipes = Recipes(tracer, reach.first, self.guards.slots, positions, identities)
        self.makes = [change.make for change in changes]
        self.result = recipes.tree((result, *(change.arguments for change in changes)) if changes else result)
        self.records = [output._node for output in recipes.outputs]
        self.specs = [output._spec for output in recipes.outputs]  # With the names that the graph does without.
        self.retained, self.new_leaves = recipes.retained, recipes.new_leaves
        outside, arrays = tracer.outside_arrays(), {id(tensor._data) for tensor in met}
        written = [outside[target] for target in tracer.writes()]
        # Memory that no source leads to may be an array that the function makes anew at each call.
        if any_overlap(written, outside.values()) or not arrays.issuperset(map(id, written)):
            raise Uncompilable
        return dead_code(tracer.finish(recipes.outputs))

    def close(self) -> None:
        """Note how the call's values are shared, and let go of them."""
        self.unfollowed = self._reach.unfollowed
        if hasattr(self, "values"):
            tracer, tensors, written = self.tracer, self.values.tensors, self.tracer.writes()
            own = {each for tensor in tensors for each in (identity_of(tensor), tensor._identity)}
            self._aliasing = Aliasing(
                list(tracer.captured.values()),
                [*self._keys, *self._fixed, *(leaf for leaf in tracer.leaves if leaf not in own)],
                [array for node, array in tracer.captured.items() if node in written],
                [at for at, node in enumerate(tracer.arguments) if node in written],
            )
            self._shared = self._aliasing.of(tensors)
            del self.values, self._passed
        self.guards.close()
        del self._reach, self.tracer, self._given, self._proxies
        self.records = []

    def admit(self, given: Values) -> Values | None:
        """All of a call's tensors and objects, if this trace holds for it. `given` has those of its arguments."""
        values = self.guards.admit(given)
        if values is None or (self._aliasing is not None and self._aliasing.of(values.tensors) != self._shared):
            return None
        return values
