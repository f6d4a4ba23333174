"""The values that a recorded op read, after their memory has been written."""

from bisect import bisect
from operator import attrgetter
from typing import Any

from typedtensor.core.autograd.tape import WRITES, Journal, Record, Snapshots
from typedtensor.core.dispatch import STATE
from typedtensor.runtime.addresses import Layout, owner_copy, owner_of
from typedtensor.runtime.devices import Array, Placed


class _Replica:
    """A copy of some memory that is rolled back through its journal as a backward pass goes, or forward again."""

    def __init__(self, array: Array, journal: Journal) -> None:
        self._memory, self._undos = owner_copy(array), journal.undos[:]
        self._done = len(self._undos)

    def as_of(self, part: Layout, clock: int) -> Array:
        wanted = bisect(self._undos, clock, key=attrgetter("clock"))
        for at in range(self._done, wanted) if wanted > self._done else reversed(range(wanted, self._done)):
            undo = self._undos[at]
            place = undo.part.within(self._memory)
            self._undos[at] = undo._replace(values=place[undo.key].copy())
            place[undo.key] = undo.values
        self._done = wanted
        return part.within(self._memory).copy()


class Rewinder:
    """Serves one backward pass."""

    def __init__(self) -> None:
        # For a record whose data has changed, where the old values are, by the id of each array.
        self.changed: dict[Record, dict[int, Journal | Array]] = {}
        self._replicas: dict[Journal, _Replica] = {}

    def check(self, record: Record) -> None:
        """Raise if data that the record keeps has been written beyond recall."""
        arrays, backup = record.arrays or [None], record.backup
        snapshots = backup.by_owner if type(backup) is Snapshots else None
        for array in (*arrays[:-1], *arrays[-1]) if type(arrays[-1]) is tuple else arrays:
            if array is None or not hasattr(array, "base"):
                continue
            written, old = (snapshots and snapshots.get(id(owner_of(array)))) or (WRITES.last_write(array), None)
            if written > record.clock:
                old = WRITES.journal(array) if old is None else None
                if old is None or old.since > record.clock:
                    raise RuntimeError(
                        f"backward: data that {record.call.primitive.name} needs for its gradient was written in place "
                        "after the op ran; call backward before the write, or write to a clone"
                    )
            if old is not None:
                self.changed.setdefault(record, {})[id(array)] = old

    def arrays(self, record: Record) -> list[Any]:
        """A changed record's arrays, as they were when it was made."""
        sources = self.changed.pop(record)

        def old(array: Any, spec: Any) -> Any:
            if isinstance(array, tuple):
                return tuple(map(old, array, spec.results))
            return self._as_of(array, spec, record.clock, sources[id(array)]) if id(array) in sources else array

        return list(map(old, record.arrays or (), (*record.call.inputs, record.call.output)))

    def _as_of(self, array: Array, spec: Placed, clock: int, source: Journal | Array) -> Array:
        if STATE.interpreter is not None:
            return STATE.interpreter.as_of(array, spec, clock)
        with spec.device.current():
            if not isinstance(source, Journal):
                return Layout.of(array).within(source)
            if source not in self._replicas:
                self._replicas[source] = _Replica(array, source)
            return self._replicas[source].as_of(Layout.of(array), clock)
