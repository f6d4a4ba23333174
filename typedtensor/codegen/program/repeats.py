"""Launches that are described once, and copied for each later op of the same kind, as a model's layers are."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.program.steps import Launch, StepList


class _Described(NamedTuple):
    origins: dict[Buffer, int]  # The buffers that it was given, and the offsets that its views were counted from.
    launches: list[Launch | None]  # `None` is the product that they follow.


class _Moves(dict[Buffer, tuple[Buffer, int]]):
    """Each buffer's counterpart in a copy, and how much further in its views lie. Temporaries are made afresh."""

    def __missing__(self, old: Buffer) -> tuple[Buffer, int]:
        return self.setdefault(old, (Buffer(old.size) if old.is_temporary else old, 0))


def _layout(views: Sequence[View]) -> tuple[Hashable, dict[Buffer, int]]:
    """How some views lie and which share memory, and each buffer's origin. Where one number lies does not matter."""
    origins: dict[Buffer, int] = {}
    numbers: dict[Buffer, int] = {}
    layout = []
    for buffer, dtype, shape, strides, offset in views:
        offset -= origins.setdefault(buffer, 0 if any(strides) else offset)
        kind = buffer.by_value, buffer.position is None
        layout.append((numbers.setdefault(buffer, len(numbers)), kind, dtype, shape, strides, offset))
    return tuple(layout), origins


class Repeats:
    def __init__(self, steps: StepList) -> None:
        self._list = steps
        self._known: dict[Hashable, _Described] = {}

    def add(self, work: Hashable, views: Sequence[View], describe: Callable[[], None], may_follow: bool) -> None:
        """Add what `describe` would. That may depend only on `work`, how `views` lie, and a product that it follows."""
        steps = self._list.steps
        last = steps[-1] if may_follow and steps else None
        leader = last if isinstance(last, Launch) and last.by_rows is not None else None
        if leader is not None and leader.by_rows is not None:
            work, views = (work, leader.chunks), [*views, leader.by_rows, *leader.views]
        layout, origins = _layout(views)
        first = len(steps) - (leader is not None)
        if (known := self._known.get((work, layout))) is not None:
            pairs = zip(known.origins.items(), origins.items(), strict=True)
            moves = _Moves({old: (new, end - start) for (old, start), (new, end) in pairs})
            steps[first:] = [steps[first] if x is None else x.moved(moves, self._list.label) for x in known.launches]
            return
        describe()
        launches = [step for step in steps[first:] if isinstance(step, Launch)]
        if len(launches) == len(steps) - first:
            self._known[work, layout] = _Described(origins, [None if x is leader else x for x in launches])
