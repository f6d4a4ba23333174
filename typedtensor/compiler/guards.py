"""What must still be true for a trace to be replayed."""

from collections.abc import Sequence
from operator import is_
from typing import Any

import numpy as np

from typedtensor.backends.devices import ABSENT, Array
from typedtensor.core.base import TensorBase, identity_of
from typedtensor.core.tape import owner_of

_MISSING = object()
_PLAIN = (int, float, str, tuple)


def _contents(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Guards:
    """Attributes that a trace read, with the values that they had."""

    def __init__(self) -> None:
        self._seen: set[tuple[int, str]] = set()
        self._owners: list[object] = []
        self._names: list[str] = []
        self._values: list[object] = []
        self._containers: list[tuple[Any, list[object]]] = []

    def observe(self, owner: object, name: str, value: object) -> None:
        if (id(owner), name) not in self._seen:
            self._seen.add((id(owner), name))
            self._owners.append(owner)
            self._names.append(name)
            self._values.append(value)
            self._watch_inside(value)

    def _watch_inside(self, value: object) -> None:
        if isinstance(value, list | dict) and not any(value is container for container, _ in self._containers):
            self._containers.append((value, _contents(value)))
            for item in _contents(value):
                self._watch_inside(item)

    def hold(self) -> bool:
        now = list(map(getattr, self._owners, self._names, [_MISSING] * len(self._names)))
        if not all(map(is_, now, self._values)) and not all(map(_same, now, self._values)):
            return False
        for container, before in self._containers:
            items = _contents(container)
            if len(items) != len(before) or not all(map(_same, items, before)):
                return False
        return True


def _same(now: Any, before: Any) -> bool:
    if now is before:
        return True
    if type(now) is not type(before) or not isinstance(now, _PLAIN):
        return False
    return len(now) == len(before) and all(map(_same, now, before)) if isinstance(now, tuple) else now == before


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays might share an element. It may say yes of interleaved ones that do not."""
    if owner_of(a) is not owner_of(b) or a is ABSENT:
        return False
    return not isinstance(a, np.ndarray) or bool(np.may_share_memory(a, b))


class Aliasing:
    """How arguments share memory and identity with each other, and with the tensors that a trace captured."""

    def __init__(self, captured: Sequence[Array], identities: Sequence[object]) -> None:
        self._by_owner: dict[int, list[tuple[int, Array]]] = {}
        for at, array in enumerate(captured):
            self._by_owner.setdefault(id(owner_of(array)), []).append((~at, array))
        self._identities = {identity: ~at for at, identity in enumerate(identities)}

    def of(self, arguments: Sequence[TensorBase[Any, Any]]) -> list[tuple[object, ...]]:
        """One entry for each way in which an argument is shared; usually there are none."""
        shared: list[tuple[object, ...]] = []
        owners: dict[int, list[tuple[int, Array]]] = {}
        identities: dict[object, int] = {}
        for at, tensor in enumerate(arguments):
            data = tensor._data
            owner = id(owner_of(data))
            earlier = owners.setdefault(owner, [])
            for other, array in (*self._by_owner.get(owner, ()), *earlier):
                if overlap(data, array):
                    shared.append((at, other, data is array))
            earlier.append((at, data))
            identity = identity_of(tensor) or tensor
            first = self._identities.get(identity, identities.setdefault(identity, at))
            if first != at:
                shared.append((at, first))
        return shared
