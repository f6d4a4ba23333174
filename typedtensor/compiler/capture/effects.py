"""What a traced function returned and what it changed, as recipes that each compiled call follows again.

A trace runs on the user's own objects, and leaves tensors with no data in them. So its changes are noted and undone,
and every call, the first too, makes them with real tensors once its kernels have run.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from operator import is_
from typing import Any, NamedTuple, TypeAlias

from typedtensor.compiler.capture.reach import Mentions, contents_of
from typedtensor.compiler.capture.tracer import Traced, Tracer, Uncompilable
from typedtensor.core.autograd import tape
from typedtensor.core.base import wrap
from typedtensor.core.dispatch import apply
from typedtensor.core.state.tree import MISSING, Contents, Stateful, TreeNode, is_owned, tree_node_of
from typedtensor.core.tensor import Tensor
from typedtensor.shapes.varying import VARYING


class Change(NamedTuple):
    target: Any
    items: dict[Any, Any] | None  # All of them, if any differs.
    attributes: dict[str, Any]  # Those that differ.

    def make(self) -> None:
        target = self.target
        holder = tree_node_of(type(target))
        if holder is not None and self.items is not None:
            holder.set_items(target, self.items)
        for name, value in self.attributes.items():
            if holder is not None:
                holder.set_attribute(target, name, value)
            elif value is MISSING:
                delattr(target, name)
            else:
                setattr(target, name, value)


def _change(target: object, old: Contents, new: Contents) -> Change | None:
    before, after = old.attributes, new.attributes
    names = [name for name in before | after if before.get(name, MISSING) is not after.get(name, MISSING)]
    same_items = list(old.items) == list(new.items) and all(map(is_, old.items.values(), new.items.values()))
    if same_items and not names:
        return None
    return Change(target, None if same_items else new.items, {name: after.get(name, MISSING) for name in names})


class Snapshot:
    """What some objects held before a trace."""

    def __init__(self, mentions: Mentions, targets: Iterable[object]) -> None:
        self._mentions = mentions
        self._before: dict[int, tuple[object, Contents]] = {}
        for target in targets:
            self.add(target)

    def __contains__(self, target: object) -> bool:
        return id(target) in self._before

    def add(self, target: object) -> None:
        if target not in self:
            self._before[id(target)] = target, contents_of(target, self._mentions)

    def changes(self) -> list[Change]:
        found = [_change(target, old, contents_of(target, self._mentions)) for target, old in self._before.values()]
        return [change for change in found if change is not None]

    def restore(self) -> None:
        for target, old in self._before.values():
            if (change := _change(target, contents_of(target, self._mentions), old)) is not None:
                change.make()


class Frame(NamedTuple):
    """The values of one compiled call."""

    tensors: list[Any]  # Those that it was given.
    holders: list[Any]
    outputs: list[Any]
    identity: Callable[[Any, list[Any]], object]  # What stands, in this call, for an identity on the traced tape.
    sized: Callable[[Any], Any]  # Puts this call's sizes in a number, a spec or parameters.
    made: dict[int, Any]  # The new holders so far, by the id that each had in the trace.


Recipe: TypeAlias = Callable[[Frame], Any]


class Recipes:
    """Turns the values that a trace left into recipes. `outputs` gains the tensors that the graph must compute."""

    def __init__(
        self, tracer: Tracer, tensors: Mapping[int, int], holders: Mapping[int, int], lasting: Collection[int]
    ) -> None:
        """The mappings give, by id, the positions of the call's own values. What is `lasting` was there before it."""
        self.outputs: list[Any] = []
        self._tracer, self._tensors, self._holders, self._lasting = tracer, tensors, holders, lasting
        self._stored: dict[int, Recipe] = {}
        self._begun: set[int] = set()

    def change(self, change: Change) -> Recipe:
        """A recipe that gives the same change, for a call's own values."""
        target, items, attributes = change
        find = self._stored_tensor(target) if type(target) is Tensor else self._given(target) or (lambda _: target)
        contents = self._contents(Contents(items or {}, attributes), is_stored=True)
        is_whole = items is not None

        def follow(frame: Frame) -> Change:
            new = contents(frame)
            return Change(find(frame), new.items if is_whole else None, new.attributes)

        return follow

    def _given(self, holder: object) -> Recipe | None:
        position = self._holders.get(id(holder))
        return None if position is None else lambda frame: frame.holders[position]

    def value(self, value: Any, is_stored: bool) -> Recipe:
        """A tensor that is returned is always a new one. One that is stored shares memory as it does eagerly."""
        kind = type(value)
        if kind is Tensor:
            return self._stored_tensor(value) if is_stored else self._output(value)
        if kind in VARYING:
            return lambda frame: frame.sized(value)
        holder = tree_node_of(kind)
        if (given := self._given(value)) is not None:
            return given
        if holder is None or (holder.is_mutable and id(value) in self._lasting):
            return _constant(value)
        if issubclass(kind, Stateful):
            raise Uncompilable  # A layer that is made at the first call, perhaps. The next call will find it there.
        return self._new(id(value), holder, holder.contents(value), is_stored)

    def _new(self, key: int, holder: TreeNode, contents: Contents, is_stored: bool) -> Recipe:
        if key in self._begun:
            return lambda frame: frame.made[key]
        if holder.is_mutable:
            self._begun.add(key)
        inside = self._contents(contents, is_stored)
        return lambda frame: holder.made(lambda: inside(frame), lambda new: frame.made.setdefault(key, new))

    def _contents(self, contents: Contents, is_stored: bool) -> Callable[[Frame], Contents]:
        items = [(self._key(key), self.value(item, is_stored)) for key, item in contents.items.items()]
        attributes = {name: self.value(value, is_stored) for name, value in contents.attributes.items()}
        return lambda frame: Contents(
            {key(frame): item(frame) for key, item in items}, {name: value(frame) for name, value in attributes.items()}
        )

    def _key(self, key: object) -> Recipe:
        if isinstance(key, tape.Leaf | tape.Record):  # As in `Gradients`.
            return lambda frame: frame.identity(key, frame.tensors)
        return self.value(key, is_stored=True)

    def _output(self, tensor: Any) -> Recipe:
        position = len(self.outputs)
        self.outputs.append(tensor.clone())
        return lambda frame: frame.outputs[position]

    def _stored_tensor(self, tensor: Any) -> Recipe:
        if (position := self._tensors.get(id(tensor))) is not None:
            return lambda frame: frame.tensors[position]
        if not isinstance(tensor._data, Traced):
            return _constant(tensor)
        root, *views = tensor._data.lineage()
        route = [view.call for view in views if view.call]
        is_new = root.base is None
        if is_owned(tensor) or isinstance(tensor._node, tape.Leaf) or (tensor._node and not is_new):
            raise Uncompilable
        if tensor._node is not None:
            return self._once(tensor, lambda: self._output(tensor))
        named, spec, given = tensor._spec, root.node.spec, self._tracer.position_of.get(root)
        if is_new:
            memory = self._once(root, lambda: self._output(wrap(root, spec)))
        else:
            memory = _constant(wrap(root.base, spec)) if given is None else lambda frame: frame.tensors[given]

        def view(frame: Frame) -> Any:
            result = wrap(memory(frame)._data, frame.sized(spec))
            for call in route:
                result = apply(call.primitive, result, params=frame.sized(call.params))
            return wrap(result._data, frame.sized(named))

        return view

    def _once(self, value: object, make: Callable[[], Recipe]) -> Recipe:
        if id(value) not in self._stored:
            self._stored[id(value)] = make()
        return self._stored[id(value)]


def _constant(value: object) -> Recipe:
    return lambda _: value
