"""Gradients as replays, for an eager pass on the CPU that does not itself record.

A record's gradient is asked once for each call which calls it would make. A whole tape that has the form of an earlier
one, as each step of a training loop's has, is one replay.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from typedtensor.core.autograd.rewinding import Rewinder
from typedtensor.core.autograd.routes import Routes
from typedtensor.core.autograd.tape import WRITES, DeadEnd, Leaf, Record
from typedtensor.core.base import wrap
from typedtensor.core.planning import runnable
from typedtensor.core.replay import Replay, Slot
from typedtensor.primitives.base import Call, Part, Primitive, Pullback, RecordedCall, once_per_call
from typedtensor.runtime import settings
from typedtensor.runtime.devices import CPU, Array

MOST_RECORDS = 1 << 16  # In all the tapes that are remembered. One tape may have a quarter.


@once_per_call
def _pullback(primitive: Primitive, call: Call, positions: tuple[int, ...]) -> Pullback | None:
    pullback = primitive.gradients(call, positions)
    return pullback and pullback._replace(call=runnable(pullback.call))


def _rehearsed(replay: Replay, call: Call, parents: Sequence[object], first: int, g: Slot) -> list[tuple[int, Any]]:
    """Add the gradients of the inputs that have a parent. The record's arrays are the values from `first`."""
    primitive, positions = call.primitive, tuple([at for at, parent in enumerate(parents) if parent])
    values = [Slot(at, spec) for at, spec in enumerate((*call.inputs, call.output), first)]
    found: dict[int, Any] = {}
    if (pullback := _pullback(primitive, call, positions)) is not None:
        operands = [x.position for x in (g, *(values[at] for at in pullback.used))]
        found = dict(zip(pullback.positions, replay.add(pullback.call, operands, unpacks=True), strict=True))
    if rest := [at for at in positions if at not in found]:
        needed = {values[each] for at in rest for each in primitive.needs(call, at)}
        step = RecordedCall(call, [x if x in needed else None for x in values], replay.apply)
        shared = primitive.shared_gradient(step, g)
        found |= {at: primitive.gradient(step, at, shared) for at in rest}
    return [(at, found[at]) for at in positions]


def _suits(call: Call) -> bool:
    """Of a primitive that `is_replayable`."""
    return call.output.device is CPU and not call.is_complex and all(all(x.shape) for x in call.inputs)


def _tensor(values: list[Any], x: Any) -> Any:
    return wrap(values[x.position], x._spec) if type(x) is Slot else x


class _RecordReplay:
    """It is given the record's arrays, and then the output's gradient."""

    def __init__(self, call: Call, parents: Sequence[object]) -> None:
        self._replay = Replay(len(parents) + 2)
        self._found = _rehearsed(self._replay, call, parents, 0, Slot(len(parents) + 1, call.output))
        parts = [x for _, found in self._found for x in (found if type(found) is Part else [found])]
        self._replay.finish([x.position for x in parts if type(x) is Slot])

    def __call__(self, arrays: Sequence[Array], g: Array) -> list[tuple[int, Any]]:
        """The position of each input that records, and its gradient."""
        self._replay.run(values := [*arrays, g])
        gradients = []
        for at, x in self._found:
            if type(x) is Part:
                x = Part(x.join, _tensor(values, x.place), _tensor(values, x.value))
            gradients.append((at, _tensor(values, x)))
        return gradients


def record_replay(call: Call, parents: Sequence[object]) -> _RecordReplay | None:
    if not call.primitive.is_replayable:
        return None
    if (key := (*map(bool, parents),)) not in call.replays:
        call.replays[key] = _RecordReplay(call, parents) if _suits(call) else None
    return call.replays[key]  # type: ignore[no-any-return]


class _TapeReplay:
    """It is given the root's gradient, and then the arrays of each record."""

    def __init__(self, nodes: list[Record | Leaf]) -> None:
        firsts, count = {}, 1
        for record in [node for node in nodes if isinstance(node, Record)]:
            firsts[record], count = count, count + len(record.parents) + 1
        self.replay = replay = Replay(count)
        root = next(iter(firsts))
        found = Routes([root], None, Rewinder()).follow(
            {root: Slot(0, root.call.output)},
            replay.apply,
            lambda record, parents, g, _: _rehearsed(replay, record.call, parents, firsts[record], g),
        )
        numbers = {node: at for at, node in enumerate(nodes)}
        self.found = [(numbers[leaf], slot.position, slot._spec) for leaf, slot in found.items()]
        replay.finish([slot.position for slot in found.values()])


class _Tapes:
    """The replay of each form of tape. One that has been met only once has none yet."""

    def __init__(self) -> None:
        self.by_form: dict[tuple[object, ...], _TapeReplay | None] = {}
        self._records = 0
        settings.on_change.append(self._forget)

    def _forget(self) -> None:
        self.by_form.clear()
        self._records = 0

    def meet(self, form: tuple[object, ...], nodes: list[Record | Leaf]) -> _TapeReplay | None:
        if form in self.by_form:
            self.by_form[form] = found = _TapeReplay(nodes)
            return found
        if len(nodes) <= MOST_RECORDS // 4 and all(_suits(x.call) for x in nodes if isinstance(x, Record)):
            if self._records > MOST_RECORDS:
                self._forget()
            self.by_form[form] = None
            self._records += len(nodes)
        return None


_TAPES = _Tapes()


def replayed_pass(root: Record, seed: Array, keep_graph: bool) -> dict[Record | Leaf, Any] | None:
    """The gradient of each leaf; or `None`, with nothing done, if the tape has no replay."""
    nodes: list[Any] = [root]
    numbers: dict[object, int] = {None: -1}
    form: list[object] = []  # For each node, its call and the numbers of its parents.
    records, values, clock = [], [seed], WRITES.clock
    rewinder: Rewinder | None = None
    for node in nodes:
        if not isinstance(node, Record):
            if type(node) is DeadEnd:
                return None
            form.append(None)
            continue
        if not node.call.primitive.is_replayable or node.arrays is None or node.retained:
            return None
        if node.clock != clock:
            (rewinder := rewinder or Rewinder()).check(node)
            if rewinder.changed:
                return None
        form.append(node.call)
        records.append(node)
        values += node.arrays
        for parent in node.parents:
            if parent not in numbers:
                numbers[parent] = len(nodes)
                nodes.append(parent)
            form.append(numbers[parent])
    tape = _TAPES.by_form.get(key := tuple(form)) or _TAPES.meet(key, nodes)
    if tape is None:
        return None
    for record in () if keep_graph else records:
        record.free()
    tape.replay.run(values)
    return {nodes[leaf]: wrap(values[position], spec) for leaf, position, spec in tape.found}
