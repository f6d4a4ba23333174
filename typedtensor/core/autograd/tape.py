"""What recording leaves behind, and the log of writes that protects it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, Literal

from typedtensor.primitives.base import Call
from typedtensor.runtime.addresses import is_borrowed, meet, owner_of, span
from typedtensor.runtime.devices import Array


class Leaf:
    """The identity of a tensor that no recorded op made. Gradients are filed under it."""

    __slots__ = ("role",)

    def __init__(self, role: Literal["parameter", "buffer"] | None = None) -> None:
        self.role = role


class Record:
    """A recorded call. `arrays` holds its inputs and then its output, with `None` for what is not needed.

    A node refers to arrays and to earlier nodes, never to tensors, so the tape has no cycles.
    """

    __slots__ = ("arrays", "call", "clock", "parents", "retained")

    call: Call
    parents: list[Record | Leaf | None]
    arrays: list[Any] | None  # None once a backward pass has freed the node.
    clock: int
    retained: bool  # Set only by trace(), so that recording need not.


class WriteLog:
    """When each piece of memory was last written, on a clock that only writes advance.

    Recording just notes the time, so ops pay nothing for the check that `backward` makes.
    """

    def __init__(self) -> None:
        self.clock = 0
        self._ticks = count(1)
        self._entries: dict[int, list[Any]] = {}
        self._borrowed: list[int] = []  # Which of them are for memory that other owners may lie in too.

    def entry(self, array: Array) -> list[Any]:
        """The memory's record: the time of its last write, its owner, and what to call before the next write."""
        owner = owner_of(array)
        key = id(owner)
        if key not in self._entries:
            self._entries[key] = [0, weakref.ref(owner, partial(self._entries.pop, key)), None]
            if is_borrowed(owner):
                self._borrowed = [*filter(self._entries.__contains__, self._borrowed), key]
        return self._entries[key]

    def stamp(self, entries: list[list[Any]]) -> None:
        """Note that the memory is about to be written."""
        self.clock = now = next(self._ticks)
        for entry in entries:
            if entry[2] is not None:
                _warn_of_write(entry)
            entry[0] = now

    def before_next_write(self, array: Array, action: Callable[[], None]) -> None:
        self.entry(array)[2] = action

    def expect_unseen_writes(self, array: Array) -> None:
        """Note that another library is getting the memory, and may write to it at any time."""
        entry = self._entries.get(id(owner_of(array)))
        if entry is not None and entry[2] is not None:
            _warn_of_write(entry)

    def written_since(self, array: Array, clock: int) -> bool:
        owner = owner_of(array)
        if self._entries.get(id(owner), [0])[0] > clock:
            return True
        others = list(self._entries.values()) if is_borrowed(owner) else map(self._entries.get, self._borrowed)
        return any(entry and entry[0] > clock and meet(span(entry[1]()), span(array)) for entry in others)


def _warn_of_write(entry: list[Any]) -> None:
    entry[2]()
    entry[2] = None


WRITES = WriteLog()
