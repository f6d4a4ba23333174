"""What a trace changed in Python state.

A trace runs on the user's own objects, and leaves tensors with no data in them. So its changes are noted and undone,
and every call, the first too, makes them with real tensors once its kernels have run.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any, NamedTuple

from typedtensor.compiler.capture.bytecode import WHOLE, Action
from typedtensor.compiler.capture.reach import WALK, Reach
from typedtensor.compiler.capture.sources import Place, Source
from typedtensor.core.state.tree import MISSING, tree_node_of


class Change(NamedTuple):
    path: str
    make: Callable[..., None]
    arguments: tuple[Any, ...]  # What is changed comes first.


def _identical(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


def _changed_containers(reach: Reach) -> Iterator[tuple[Source, Any, dict[Any, Any], dict[Any, Any]]]:
    """Each with its tree node, and its items before and now. Any other dict changes only in the places named."""
    for source in reach.sources[:]:
        is_open = source.is_open or source.key == "__dict__" or not issubclass(source.kind, dict)
        if (before := source.before) is not None and is_open:
            node: Any = tree_node_of(source.kind)
            now = node.items(source.value)
            same_keys = len(before) == len(now) if node.base in (tuple, list, deque) else _identical(before, now)
            if not (same_keys and _identical(before.values(), now.values())):
                yield source, node, before, now


def _refill(target: object, keys: list[Any], values: list[Any]) -> None:
    tree_node_of(type(target)).set_items(target, dict(zip(keys, values, strict=True)))  # type: ignore[union-attr]


def changes(reach: Reach) -> list[Change]:
    """They depend on as little of the old state as they can. The rest is guarded here."""
    found, refilled = [], set()
    for source, node, before, now in _changed_containers(reach):
        if issubclass(node.base, dict):
            if _identical([key for key in before | now if key in now], now):
                for key in before | now:
                    if before.get(key, MISSING) is not now.get(key, MISSING):
                        reach.item(source, key)
                continue
        elif not source.is_whole and len(now) != getattr(source.value, "maxlen", None):
            items = list(now.values())
            if _identical(items[: len(before)], before.values()):
                found.append(Change(source.path, node.base.extend, (source.value, items[len(before) :])))
                continue
        reach.use(source, WHOLE)
        refilled.add(source)
        found.append(Change(source.path, _refill, (source.value, list(now), list(now.values()))))
    for place in reach.sources[:]:
        if isinstance(place, Place) and place.parent not in refilled and (change := _store(reach, place)):
            found.append(change)
    return found


def _store(reach: Reach, place: Place) -> Change | None:
    target, now = place.parent.value, place.now()
    if place.actions - {Action.WALK} == {Action.COUNT} and place.kind is type(now) is int and now != place.value:
        return Change(place.path, place.scope.increment, (target, place.key, now - place.value))
    # A store of what was there already does not show, so the trace holds only while that is there.
    if Action.COUNT in place.actions or (Action.STORE in place.actions and now is place.value):
        reach.use(place, WHOLE)
    if now is place.value:
        return None
    if (operator.length_hint, 0) in place.parent.children:
        reach.use(place, WALK)  # Whether it was there decides the length afterwards.
    return Change(place.path, place.scope.store, (target, place.key, now))


def undo(reach: Reach) -> None:
    for source, node, before, _ in _changed_containers(reach):
        node.set_items(source.value, before)
    for place in reach.sources:
        if isinstance(place, Place) and place.now() is not place.value:
            place.scope.store(place.parent.value, place.key, place.value)
