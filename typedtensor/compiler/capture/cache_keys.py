"""Cache keys: all that a call's arguments show without an attribute being read, in a form that can be hashed."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeAlias

from typedtensor.core.state.tree import ATOMS, EXACT, Flat, Stateful, flatten, spelt, tree_node_of
from typedtensor.core.tensor import Tensor

# The structure of the containers, or `None` if there are none, and then a key for each leaf.
CacheKey: TypeAlias = tuple[Any, ...]


@dataclasses.dataclass(slots=True)
class Values:
    """One call's tensors, and the containers and other objects that its trace may change or return."""

    tensors: list[Any]
    objects: Sequence[Any]


def tensor_key(tensor: Any) -> tuple[Any, ...]:
    identity = tensor._identity
    return tensor._spec, getattr(tensor._data, "strides", None), type(tensor._node), identity and identity.role


def _leaf_key(value: Any) -> Any:
    kind = type(value)
    if kind is Tensor:
        return tensor_key(value)
    # The type tells 1 from 1.0 and True, and the text tells 0.0 from -0.0 and lets NaN equal itself.
    return (kind, value if kind in EXACT else repr(value)) if kind in ATOMS else kind


def _opens(kind: type, opens_records: bool) -> bool:
    """Sizes can vary only in tensors that the key has, so for that `opens_records` counts dataclasses too."""
    node = tree_node_of(kind)
    if node is None or issubclass(kind, Stateful):
        return False
    return node.base not in (object, SimpleNamespace) or (opens_records and dataclasses.is_dataclass(kind))


_is_container: Callable[[type, bool], bool] = lru_cache(maxsize=4096)(_opens)


def flat_arguments(arguments: tuple[Any, ...], opens_records: bool) -> tuple[Flat, list[Any]]:
    """The arguments down to their objects, whose attributes are left to the guards; and the containers on the way."""
    containers: list[Any] = []

    def enters(value: object) -> bool:
        containers.append(value)
        return True

    flat = flatten(arguments, lambda value: not _is_container(type(value), opens_records), enters=enters)
    return flat, containers[1:]


def cache_key(arguments: tuple[Any, ...], opens_records: bool) -> tuple[CacheKey, Values]:
    key: list[Any] = [None]
    tensors, objects = [], []
    for value in arguments:
        kind = type(value)
        if kind is Tensor:
            tensors.append(value)
            key.append(tensor_key(value))
        elif kind in ATOMS:
            key.append(_leaf_key(value))
        elif not _is_container(kind, opens_records):
            objects.append(value)
            key.append(kind)
        else:
            (leaves, structure), containers = flat_arguments(arguments, opens_records)
            tensors = [leaf for leaf in leaves if type(leaf) is Tensor]
            objects = [leaf for leaf in leaves if type(leaf) is not Tensor and type(leaf) not in ATOMS]
            return (structure, *map(_leaf_key, leaves)), Values(tensors, objects + containers)
    return tuple(key), Values(tensors, objects)


def leaf_paths(key: CacheKey, names: Sequence[str]) -> list[str]:
    """What the user would call each leaf, given the names of the arguments."""
    return list(names) if key[0] is None else [names[path[0]] + spelt(path[1:]) for path in key[0].paths()]


def leaf_difference(path: str, old: Any, new: Any) -> str:
    before, after = map(_described, (old, new))
    if before != after:
        return f"{path} was {before}, and is now {after}"
    return f"{path} has other strides, or records differently"


def _described(key: Any) -> str:
    if isinstance(key, type):
        return f"a {key.__name__}"
    return f"{key[1]}"[:60] if key[0] in ATOMS else f'a {key[0]} tensor on "{key[0].device}"'


def difference(old: CacheKey, new: CacheKey, names: Sequence[str]) -> str:
    """Says where two keys that are not equal first differ, and how."""
    if old[0] != new[0] or len(old) != len(new):
        return "its arguments have another structure"
    leaves = zip(leaf_paths(new, names), old[1:], new[1:], strict=True)
    return next(leaf_difference(*each) for each in leaves if each[1] != each[2])
