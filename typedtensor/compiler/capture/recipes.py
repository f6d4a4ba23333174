"""Recipes: how each compiled call builds, from its own values, what the trace returned or stored."""

import copy
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, TypeAlias

from typedtensor.compiler.capture.origins import ARRAYS, is_immutable
from typedtensor.compiler.capture.sources import Source
from typedtensor.compiler.capture.tracer import Traced, Tracer, Uncompilable
from typedtensor.core.autograd.tape import Leaf, Record, is_source
from typedtensor.core.autograd.views import Lineage
from typedtensor.core.base import COPIED, link_view, wrap
from typedtensor.core.dispatch import apply, recording
from typedtensor.core.state.functions import Rebinding, may_capture
from typedtensor.core.state.parameters import Owned
from typedtensor.core.state.tree import ATOMS, LEAF, Contents, Functions, flatten, is_owned, tree_node_of
from typedtensor.core.tensor import Tensor
from typedtensor.shapes.varying import VARYING


@dataclass(slots=True)
class Frame:
    """The values of one compiled call."""

    tensors: list[Any]  # Those that it was given.
    objects: Any
    outputs: list[Any]
    identity: Callable[[Any, list[Any]], object]  # What stands, in this call, for an identity on the traced tape.
    sized: Callable[[Any], Any]  # Puts this call's sizes in a number, a spec or parameters.
    made: dict[object, Any]  # The new identities and tensors so far, by those that the trace made.


Recipe: TypeAlias = Callable[[Frame], Any]


def _constant(value: object) -> Recipe:
    return lambda _: value


def _is_closed(value: Any) -> bool:
    return type(value) is FunctionType and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)


def _can_be_shared(value: Any) -> bool:
    """Whether every call may give this very object."""
    kind = type(value)
    return kind in ATOMS or _is_closed(value) or (kind is not MethodType and is_immutable(value))


def _history_of(tensor: Recipe) -> Recipe:
    return lambda frame: tensor(frame)._node


class Recipes:
    """Turns the values that a trace left into recipes. `outputs` gains the tensors that the graph must compute."""

    def __init__(
        self,
        tracer: Tracer,
        known: Mapping[int, Source],
        slots: Mapping[Source, int],
        positions: Mapping[Source, int],
        identities: Collection[object],
    ) -> None:
        """What is `known`, by id, was there before the call, as `identities` were.

        `slots` and `positions` say where a call's objects and tensors have it, unless it is a constant.
        """
        self.outputs: list[Any] = []
        self.retained: list[int] = []  # The outputs on which the function called `trace`.
        self.new_leaves: set[Leaf] = set()  # Those of the tensors that leave the function.
        self._tracer, self._known, self._slots, self._positions = tracer, known, slots, positions
        self._identities = identities
        self._memory = {id(x.value._data): x for x in known.values() if x.kind is Tensor}
        self._outputs: dict[tuple[object, ...], Recipe] = {}
        self._first_output: dict[Traced, Recipe] = {}  # For each cell, the output that is its memory.
        self._kept: list[Any] = []  # What is known by id.
        self._views: Counter[Traced] = Counter()  # How many of the tensors lie in each piece of memory.

    def _is_leaf(self, value: Any) -> bool:
        node = tree_node_of(type(value))
        if id(value) in self._known:
            return True
        if node is None:
            return not may_capture(value) or _is_closed(value)
        return issubclass(node.base, dict | set) and not ATOMS.issuperset(map(type, node.base.__iter__(value)))

    def tree(self, value: object) -> Recipe:
        leaves, structure = flatten(value, self._is_leaf)
        if structure.functions is not None and (outside := self._captured(structure.functions)):
            whole = self.tree((value, outside))
            return lambda frame: whole(frame)[0]
        cells = [x._data for x in leaves if type(x) is Tensor and isinstance(x._data, Traced)]
        self._views.update(cell.lineage()[0] for cell in cells)
        parts = list(map(self._leaf, leaves))
        if structure.key == (LEAF,):
            return parts[0]
        kind, children = structure.key[0], structure.key[3:]
        if kind in (tuple, list) and all(child == (LEAF,) for child in children):  # As most functions' results are.
            return lambda frame: kind([part(frame) for part in parts])
        return lambda frame: structure.unflatten([part(frame) for part in parts])

    def _captured(self, functions: Functions) -> list[Any]:
        """What new functions capture that was there before the call, and is not in their tree."""
        places = functions.places
        rebinding = Rebinding(functions.held.values(), lambda x: id(x) in places or id(x) in self._known)
        for key, each in rebinding.met.items():
            is_inert = type(each) is tuple or (type(each) is dict and not each)  # A function's defaults and attributes.
            if (
                key not in rebinding.on_the_way
                and not is_inert
                and (tree_node_of(type(each)) or type(each) is Tensor or not _can_be_shared(each))
            ):
                raise Uncompilable  # Such as a closure over tensors that have no data.
        return [rebinding.met[key] for key in rebinding.replaced if key not in places]

    def _leaf(self, value: Any) -> Recipe:
        kind = type(value)
        if isinstance(value, Leaf | Record):  # As a key of `Gradients`.
            return self._identity(value)
        if (source := self._known.get(id(value))) is not None:
            return self._found(source)
        if kind is Tensor:
            return self._tensor(value, may_copy=True)
        if kind in VARYING:
            return lambda frame: frame.sized(value)
        if (node := tree_node_of(kind)) is not None:  # Its keys need recipes too.
            items, attributes = node.contents(value)
            inside = self.tree((list(items.items()), attributes))
            return lambda frame: node.made(lambda: Contents(*map(dict, inside(frame))), id)
        if isinstance(value, ARRAYS) and id(getattr(value, "base", None)) not in self._known:
            return lambda _: copy.copy(value)
        if _can_be_shared(value):
            return _constant(value)
        raise Uncompilable  # Such as a generator.

    def _found(self, source: Source) -> Recipe:
        if (position := self._positions.get(source)) is not None:
            return lambda frame: frame.tensors[position]
        if source.is_constant:
            return _constant(source.value)
        slot = self._slots[source]
        return lambda frame: frame.objects[slot]

    def _identity(self, traced: Leaf | Record) -> Recipe:
        if traced in self._identities or isinstance(traced, Record):
            return lambda frame: frame.identity(traced, frame.tensors)
        return lambda frame: frame.made.setdefault(traced, copy.copy(traced))

    def _output(self, tensor: Any) -> Recipe:
        key = id(tensor._data), tensor._node, tensor._spec
        if key not in self._outputs:
            position = len(self.outputs)
            self.retained += [position] if getattr(tensor._node, "retained", False) else []
            self.outputs.append(tensor.clone())
            self._outputs[key] = lambda frame: frame.outputs[position]
            if isinstance(tensor._data, Traced):
                self._first_output.setdefault(tensor._data, self._outputs[key])
        return self._outputs[key]

    def _tensor(self, tensor: Any, may_copy: bool) -> Recipe:
        """It shares memory with the call's other tensors as it does eagerly, and has the same layout and history."""
        if (source := self._known.get(id(tensor))) is not None:
            return self._found(source)
        cell, node, identity = tensor._data, tensor._node, tensor._identity
        if not isinstance(cell, Traced):
            if id(cell) in self._memory:
                cell = self._tracer.cell(cell, tensor._spec)
            elif is_owned(tensor) or id(getattr(cell, "base", None)) in self._known:
                raise Uncompilable
        lineage, is_recorded = Lineage(tensor), isinstance(node, Record)
        is_alone = not isinstance(cell, Traced) or (may_copy and self._is_alone(cell))
        is_linked = not is_alone and tensor is not lineage.root and id(lineage.root) not in self._tracer.rebound
        is_copied = lineage.is_copied()
        history = self._identity(node) if isinstance(node, Leaf) else None
        if is_linked:
            data = self._linked(tensor)
        elif is_alone:
            data = self._output(tensor if is_recorded else wrap(tensor._data, tensor._spec))
            if identity is None and history is None and not is_copied:
                return data
        else:
            history = _history_of(self._output(tensor)) if is_recorded else history
            data = self._view(cell)
        self.new_leaves |= {x for x in (node, identity) if x and is_source(x) and x not in self._identities}
        own, is_new = identity and self._identity(identity), identity in self.new_leaves
        key, named = id(tensor), tensor._spec
        self._kept.append(tensor)

        def made(frame: Frame) -> Any:
            if key not in frame.made:
                result = data(frame)
                if not is_linked:
                    result = wrap(result._data, result._spec, result._node)
                result._spec = frame.sized(named)
                if history is not None:
                    result._node = history(frame)
                if is_copied and not is_linked:
                    result._origin, result._views = COPIED, []
                if own is not None:
                    result._identity = own(frame)
                    if is_new and isinstance(result._identity, Owned):
                        result._identity.tensor = weakref.ref(result)
                frame.made[key] = result
            return frame.made[key]

        return made

    def _is_alone(self, cell: Traced) -> bool:
        """Whether nothing could tell it from a dense copy, for which less may have to be computed."""
        root = cell.lineage()[0]
        return root.base is None and self._views[root] <= 1 and (cell is root or cell.layout.is_dense)

    def _linked(self, view: Any) -> Recipe:
        """A view is taken again from what it views, so that writes and gradients pass between the two."""
        source, call = self._tensor(view._origin[0], may_copy=False), view._origin[1]
        is_recorded = view._node is not None

        def take(frame: Frame) -> Any:
            whole = source(frame)
            if call is not None:
                with recording(is_recorded):
                    return apply(call.primitive, whole, params=frame.sized(call.params))
            link_view(handle := wrap(whole._data, whole._spec, whole._node), whole, None)
            return handle

        return take

    def _view(self, cell: Traced) -> Recipe:
        root, *views = cell.lineage()
        route, spec = [view.call for view in views if view.call], root.node.spec
        if root.base is None:
            memory = self._first_output.get(root) or self._output(wrap(root, spec))
        elif id(root.base) in self._memory:
            memory = self._found(self._memory[id(root.base)])
        elif id(root.base.base) in self._known:
            raise Uncompilable
        else:
            memory = self._output(wrap(root, spec))  # It is over an array that the function made.

        def view(frame: Frame) -> Any:
            result = wrap(memory(frame)._data, frame.sized(spec))
            for call in route:
                result = apply(call.primitive, result, params=frame.sized(call.params))
            return result

        return view
