"""How a call's tensors share memory and identity. A trace holds only for calls that share them as its own did."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from typedtensor.core.base import TensorBase, identity_of
from typedtensor.runtime.addresses import AddressRange, is_borrowed, owner_of, span
from typedtensor.runtime.devices import ABSENT, Array


def any_overlap(written: Collection[Array], arrays: Collection[Array]) -> bool:
    """Whether a written array overlaps any array but itself. It sweeps through memory once."""
    targets = set(map(id, written))
    read_until = written_until = 0
    for (low, high), is_written in sorted((span(array), id(array) in targets) for array in arrays) if written else ():
        if low < written_until or (is_written and low < read_until):
            return True
        if is_written:
            written_until = max(written_until, high)
        read_until = max(read_until, high)
    return False


class _Spans:
    """The memory of many arrays, to be searched by halving."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        spans = sorted(map(span, arrays))
        self._starts, self._ends = [low for low, _ in spans], [0, *accumulate((high for _, high in spans), max)]

    def meet(self, extent: AddressRange) -> bool:
        return self._ends[bisect_left(self._starts, extent[1])] > extent[0]


class Aliasing:
    """Compares a call's tensors with each other, and with the arrays and identities that a trace captured.

    Two that are one array became one input of the graph. Any other overlap matters only to what is written.
    """

    def __init__(
        self,
        captured: Sequence[Array],
        identities: Sequence[object],
        written: Sequence[Array],
        written_positions: Sequence[int],
    ) -> None:
        self._captured, self._written, self._written_positions = captured, written, written_positions
        self._arrays = {id(array): ~at for at, array in enumerate(captured)}
        self._identities = {identity: ~at for at, identity in enumerate(identities)}
        self._spans = _Spans(captured if written_positions else ())
        self._written_spans = _Spans(written)
        self._owners = {id(owner_of(array)) for array in captured}
        self._taken = {*self._owners, *identities}
        self._borrows = any(is_borrowed(owner_of(array)) for array in captured)

    def of(self, tensors: Sequence[TensorBase[Any, Any]]) -> list[tuple[object, ...]]:
        """One entry for each way in which a tensor is shared; usually there are none."""
        shared: list[tuple[object, ...]] = []
        if self._are_strangers(tensors):
            return shared
        firsts: dict[object, int] = {}
        for at, tensor in enumerate(tensors):
            data, identity = tensor._data, identity_of(tensor) or tensor
            first = self._arrays.get(id(data), firsts.setdefault(id(data), at))
            if first != at and data is not ABSENT:
                shared.append((at, first, "memory"))
            first = self._identities.get(identity, firsts.setdefault(identity, at))
            if first != at:
                shared.append((at, first, "identity"))
        if (self._written or self._written_positions) and self._writes_overlap([tensor._data for tensor in tensors]):
            shared.append(("overlap",))
        return shared

    def _are_strangers(self, tensors: Sequence[TensorBase[Any, Any]]) -> bool:
        """The usual case, told quickly: each has NumPy memory and an identity that are all its own."""
        seen: list[object] = []
        for tensor in tensors:
            owner = tensor._data
            if (block := owner.base) is not None:  # A large array lies in a block of the pool's.
                owner = block
            if type(owner) is not np.ndarray or (block is not None and block.base is not None):
                return False
            seen.append(id(owner))
            if identity := tensor._node or tensor._identity:
                seen.append(identity)
        return len({*seen}) == len(seen) and self._taken.isdisjoint(seen) and not self._borrows

    def _writes_overlap(self, arrays: list[Array]) -> bool:
        owners = list(map(owner_of, arrays))
        distinct = set(map(id, owners))
        are_apart = len(distinct) == len(owners) and distinct.isdisjoint(self._owners)
        if are_apart and not (self._borrows or any(map(is_borrowed, owners))):
            return False
        given = {id(array): array for array in arrays if id(array) not in self._arrays}
        written = {id(arrays[at]) for at in self._written_positions}
        return any_overlap([arrays[at] for at in self._written_positions], given.values()) or any(
            (self._spans if key in written else self._written_spans).meet(span(array)) for key, array in given.items()
        )
