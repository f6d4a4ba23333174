"""What recording leaves behind, and the log of writes that protects it."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

from typedtensor.primitives.base import Call
from typedtensor.runtime.addresses import Layout, owner_copy, owner_of
from typedtensor.runtime.devices import Array


class Leaf:
    """The identity of a tensor that no recorded op made. Gradients are filed under it."""

    __slots__ = ("role",)

    def __init__(self, role: Literal["parameter", "buffer"] | None = None) -> None:
        self.role = role


class DeadEnd(Leaf):
    """Stands for history that is lost. The values may be used, but a gradient that arrives here raises."""

    __slots__ = ("complaint",)

    def __init__(self, complaint: str) -> None:
        self.role, self.complaint = None, complaint


def is_source(node: object) -> bool:
    """Whether a node is where gradients are filed."""
    return isinstance(node, Leaf) and type(node) is not DeadEnd


class Record:
    """A recorded call. `arrays` holds its inputs and then its output, with `None` for what is not needed.

    A node refers to arrays and to earlier nodes, never to tensors, so the tape has no cycles.
    """

    __slots__ = ("arrays", "backup", "call", "clock", "parents", "retained")

    def __init__(self, call: Call, parents: list[Record | Leaf | None], arrays: list[Any]) -> None:
        self.call = call
        self.parents = parents
        self.arrays: list[Any] | None = arrays  # None once a backward pass has freed the node.
        self.clock = WRITES.clock
        # Old values, which are kept for as long as some record may need them.
        self.backup: Snapshots | Journal | None = WRITES.snapshots
        self.retained = False  # Whether a backward pass gives its gradient, as it does a leaf's.

    def free(self) -> None:
        self.arrays, self.parents, self.backup = None, [], None


class Snapshots:
    """Shared by the records made between two exports of memory. It has a copy of what has been exported since."""

    def __init__(self) -> None:
        self.by_owner: dict[int, tuple[int, Array]] = {}  # With the time of the last write before the copy.


class Undo(NamedTuple):
    """What a write at some time replaced: the `values` at `key` in a part of the memory."""

    clock: int
    part: Layout
    key: Any
    values: Array


class Journal:
    """An unbroken run of recorded writes to some memory, after the write at `since` and up to the one at `until`."""

    def __init__(self, since: int) -> None:
        self.since = self.until = since
        self.undos: list[Undo] = []  # A trace needs none, since its graph has every old value.


class WriteLog:
    """When each piece of memory was last written, on a clock that only writes advance.

    Recording just notes the time, so ops pay nothing for the check that `backward` makes. Another library's writes
    cannot be seen, so the tape copies what it keeps of memory that is `exposed` to one.
    """

    def __init__(self) -> None:
        self.clock = 0
        self.watchers: list[Callable[[Array], None]] = []  # Each is shown an owner that is about to be written.
        self.exposed = Counter[int]()  # By the owner's id.
        self.snapshots = Snapshots()
        self._earlier_snapshots = weakref.WeakSet[Snapshots]()
        self._ticks = count(1)
        self._entries: dict[int, list[Any]] = {}
        self._journals = weakref.WeakValueDictionary[int, Journal]()

    def entry(self, array: Array) -> list[Any]:
        """The memory's record: the time of its last write, and a weak reference to its owner."""
        owner = owner_of(array)
        key = id(owner)
        if key not in self._entries:
            # No Python runs in the callback, where a Ctrl-C would be dropped.
            self._entries[key] = [0, weakref.ref(owner, partial(self._entries.pop, key))]
        return self._entries[key]

    def _forget(self, key: int, _: object) -> None:
        """For memory that was exposed."""
        self._entries.pop(key, None)
        self.exposed.pop(key, None)
        for snapshots in self._earlier_snapshots:
            snapshots.by_owner.pop(key, None)

    def stamp(self, entries: list[list[Any]]) -> None:
        """Note that the memory is about to be written."""
        self.clock = now = next(self._ticks)
        for entry in entries:
            entry[0] = now
        for watcher in self.watchers:
            for entry in entries:
                watcher(entry[1]())

    def last_write(self, array: Array) -> int:
        entry = self._entries.get(id(owner_of(array)))
        return 0 if entry is None else int(entry[0])

    def journal(self, array: Array) -> Journal | None:
        """The run of recorded writes that the memory's last write belongs to."""
        journal = self._journals.get(id(owner_of(array)))
        return journal if journal is not None and journal.until == self.last_write(array) else None

    def open_journal(self, array: Array) -> Journal:
        """The journal for the write that is about to be made."""
        journal = self._journals[id(owner_of(array))] = self.journal(array) or Journal(self.entry(array)[0])
        return journal

    def expose(self, array: Array) -> None:
        """Note that another library can write to the memory, for as long as it lasts."""
        entry, owner = self.entry(array), owner_of(array)
        entry[1] = weakref.ref(owner, partial(self._forget, id(owner)))
        self.exposed[id(owner)] += 1

    def _withdraw(self, key: int) -> None:
        self.exposed[key] -= 1
        if not self.exposed[key]:
            del self.exposed[key]

    def export(self, view: Array) -> None:
        """Expose memory while `view` lives. The tape may hold it, so it is copied if a graph awaits its backward."""
        owner, entry = owner_of(view), self.entry(view)
        if id(owner) not in self.exposed:
            self._earlier_snapshots.add(self.snapshots)
            self.snapshots, self.clock = Snapshots(), next(self._ticks)
            if lacking := [each for each in self._earlier_snapshots if id(owner) not in each.by_owner]:
                snapshot = entry[0], owner_copy(view)
                for snapshots in lacking:
                    snapshots.by_owner[id(owner)] = snapshot
        self.expose(view)
        if view is not owner:  # The pool will use the memory again.
            weakref.finalize(view, self._withdraw, id(owner)).atexit = False


WRITES = WriteLog()
