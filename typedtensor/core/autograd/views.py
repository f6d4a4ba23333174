"""Which tensors view which, so that a recorded write through one of them reaches the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

import numpy as np

from typedtensor.core.autograd.tape import DeadEnd, Leaf, Record, is_source
from typedtensor.core.base import COPIED, TensorBase, role_of, wrap
from typedtensor.core.dispatch import STATE, apply, recording
from typedtensor.primitives.addressing.overwrites import Route, dense_view, followed

MOST_COMPARED = 64  # Of more views than this, none is asked whether a write really touched it.

_STALE = (
    "a view was used after a recorded write to the tensor that it views, so its history is out of date; "
    "take the view again after the write, or detach it"
)


class Lineage:
    """A tensor, and each that it is a view of. `root`, the last of those, holds the history of their memory."""

    def __init__(self, tensor: TensorBase[Any, Any]) -> None:
        self.tensors = tensors = [tensor]
        while tensor._views is not None and tensor._origin:
            tensor = tensor._origin[0]
            tensors.append(tensor)
        tensors.reverse()
        self.root = tensor

    @property
    def route(self) -> Route:
        return tuple([call for view in self.tensors[1:] if (call := view._origin[1]) is not None])

    def is_copied(self) -> bool:
        """Whether it comes from a reshape that could not be a view."""
        return self.root._views is not None and self.root._origin is COPIED

    def is_leaf(self) -> bool:
        """Whether gradients are filed under one of these tensors, whose values are then a starting point."""
        return role_of(self.root) == "parameter" or any(is_source(x._node) for x in self.tensors)

    def rebase(self, node: Record | Leaf | None) -> None:
        """Give the memory a new history after a write. These views follow it; others that it touched go stale."""
        _rebind(self.root, node)
        if self.root._views is None:
            return
        written = set(map(id, self.tensors))
        others = [view for each in self.root._views if (view := each()) is not None and id(view) not in written]
        kept = [view for view in others if node is None or (len(others) <= MOST_COMPARED and self._spares(view))]
        spared = set(map(id, kept))
        for view in others:
            if node is None or id(view) not in spared:
                _rebind(view, node and DeadEnd(_STALE))
        self.root._views[:] = map(ref, [*kept, *self.tensors[1:]])
        source = wrap(current(self.root)._data, self.root._spec.bare, node)
        with recording(True):
            for view in self.tensors[1:]:
                if (call := view._origin[1]) is not None:
                    source = apply(call.primitive, source, params=call.params)
                _rebind(view, source._node)

    def _spares(self, view: TensorBase[Any, Any]) -> bool:
        """Whether another view has no element in common with this one. It asks the routes, which a trace has too."""
        whole = dense_view(self.root._spec.bare)
        places = [followed(route, whole) for route in (self.route, Lineage(view).route)]
        memory = np.empty(int(whole.size), np.uint8)  # Never touched.
        first, second = (
            place and np.ndarray(_ints(place.shape), np.uint8, memory, int(place.offset), _ints(place.strides))
            for place in places
        )
        return first is not None and second is not None and not np.shares_memory(first, second)


def _ints(sizes: Sequence[int]) -> list[int]:
    return list(map(int, sizes))


def current(tensor: TensorBase[Any, Any]) -> Any:
    """The tensor as an op would see it. A trace keeps the history that it gives to an outside tensor to itself."""
    return tensor if STATE.interpreter is None else STATE.interpreter.operands((tensor,))[0]


def _rebind(tensor: TensorBase[Any, Any], node: Record | Leaf | None) -> None:
    if STATE.interpreter is None:
        tensor._node = node
    else:
        STATE.interpreter.rebind(tensor, node)
