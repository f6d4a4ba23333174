"""Outlines: all that a trace may assume about a value, in a form that can be hashed and compared."""

import array
import dataclasses
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

from typedtensor.compiler.capture.reach import Mentions
from typedtensor.core.state.tree import ATOMS, MISSING, Stateful, TreeNode, is_owned, tree_node_of
from typedtensor.core.tensor import Tensor

Outline: TypeAlias = tuple[Any, ...]

# A NumPy array in a function's state is compared with a copy at every call, up to this many bytes.
LARGEST_ARRAY = 1 << 26
ARRAYS = (np.ndarray, bytearray, array.array)

_VALUE, _OBJECT, _ARRAY, _AGAIN = "value", "object", "array", "again"
_EXACT = frozenset({int, bool, str, bytes, type(None)})


class Outliner:
    """Takes the outlines of one call's values, and lists the tensors and the changeable holders that are in them."""

    __slots__ = ("holders", "mentions", "met_again", "objects", "positions", "tensors")

    def __init__(self, mentions: Mentions) -> None:
        self.mentions = mentions
        self.tensors: list[Any] = []
        self.holders: list[Any] = []
        self.positions: dict[int, int] = {}  # Of the holders, by id.
        self.met_again: list[int] = []  # Positions of the holders that more than one path leads to.
        self.objects: list[object] = []  # What the outlines know by id, which their keeper must keep alive.

    def copy(self) -> "Outliner":
        """One that goes on from here, and leaves this one as it is."""
        copy = Outliner(self.mentions)
        copy.tensors, copy.holders, copy.positions = self.tensors[:], self.holders[:], self.positions.copy()
        copy.objects = self.objects[:]
        return copy

    def outline(self, value: Any, is_held: bool = False) -> Outline:
        """`is_held` says that the value is an object's attribute, and was not made for this call."""
        kind = type(value)
        if kind is Tensor and not (is_held and is_owned(value)):
            self.tensors.append(value)
            return Tensor, value._spec, getattr(value._data, "strides", None), type(value._node)
        if kind is tuple:
            return tuple, *[self.outline(item, is_held) for item in value]
        if kind in ATOMS:
            # The type tells 1 from 1.0 and True, and the text tells 0.0 from -0.0 and lets NaN equal itself.
            return _VALUE, kind, value if kind in _EXACT else repr(value)
        holder = None if issubclass(kind, Stateful) else tree_node_of(kind)
        if holder is not None:
            return self._holder(value, holder, is_held)
        if not issubclass(kind, Tensor | Stateful) and (isinstance(value, Hashable) or not is_held):
            return _VALUE, kind, value
        self.objects.append(value)
        if isinstance(value, ARRAYS) and not is_too_large(value):
            return _ARRAY, id(value), np.shape(value), np.asarray(value).tobytes()
        return _OBJECT, id(value)

    def _holder(self, value: Any, holder: TreeNode, is_held: bool) -> Outline:
        if holder.is_mutable:
            position = self.positions.setdefault(id(value), len(self.holders))
            if position < len(self.holders):
                self.met_again.append(position)
                return _AGAIN, position
            self.holders.append(value)
        items, attributes = holder.contents(value)
        inside = [self.outline(item, is_held) for item in items.values()]
        if attributes:
            visible = self.mentions.visible(holder.kind, attributes)
            is_held = is_held or not dataclasses.is_dataclass(holder.kind)
            inside += [self.outline(visible.get(name), is_held) for name in attributes]
        keys = tuple(items)
        if not ATOMS.issuperset(map(type, keys)):
            self.objects.append(keys)
            inside += [self.outline(key, True) for key in keys if tree_node_of(type(key))]
            keys = tuple((_OBJECT, id(key)) if type(key) is Tensor else key for key in keys)  # Its `==` gives no bool.
        return holder.kind, keys, tuple(attributes), *inside


def is_too_large(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes > LARGEST_ARRAY


def _described(outline: Outline) -> str:
    kind = outline[0]
    if kind is Tensor:
        return f'a {outline[1]} tensor on "{outline[1].device}"'
    if kind is _VALUE:
        return "missing" if outline[2] is MISSING else f"{outline[2]}"[:60]
    if kind is tuple:
        return f"a tuple of {len(outline) - 1}"
    if isinstance(kind, type):
        return f"a {kind.__name__} with {len(outline[1])} items and {len(outline[2])} attributes"
    return "an object"


def difference(path: str, old: Outline, new: Outline) -> str:
    """Says where two outlines that are not equal first differ, and how."""
    kind = old[0]
    head = 1 if kind is tuple else 3
    if isinstance(kind, type) and kind is not Tensor and old[:head] == new[:head] and len(old) == len(new):
        steps = [f"[{at}]" for at in range(len(old))] if kind is tuple else []
        steps = steps or [*(f"[{key!r}]" for key in old[1]), *(f".{name}" for name in old[2])]
        pairs = zip(steps, old[head:], new[head:], strict=False)
        return next((difference(path + step, a, b) for step, a, b in pairs if a != b), f"a key of {path} has changed")
    before, after = _described(old), _described(new)
    if before != after:
        return f"{path} was {before}, and is now {after}"
    return f"{path} has other strides, or records differently" if kind is Tensor else f"{path} has changed"
