"""Putting small launches of one kernel side by side, so that one grid runs them all.

A small kernel takes a GPU as long to start as to run. An optimiser has one for each parameter, and a backward pass
one for each bias. So a small launch is put off until something needs its result, in case others like it come.
"""

from collections.abc import Iterator, Sequence

from typedtensor.codegen.ir.loops import Kernel
from typedtensor.codegen.ir.memory import Buffer, View
from typedtensor.codegen.program.steps import ArrayStep, Launch, ProductStep, Step

_SMALL = 1 << 17  # Threads. Every member of a batch gets as many as the largest needs.
_MOST_MEMBERS = 256
_MOST_KEPT = 16 << 20  # Bytes of temporaries that a batch keeps alive while it waits.


def written_by(step: Step) -> list[View]:
    if isinstance(step, Launch):
        arguments = zip(step.kernel.parameters, step.arguments, strict=True)
        return [argument for parameter, argument in arguments if parameter.name in step.kernel.written]
    return step.views[-1:] if isinstance(step, ProductStep) else step.views


class _Batch:
    def __init__(self) -> None:
        self.members: list[Launch] = []
        self.touched: set[Buffer] = set()
        self.written: set[Buffer] = set()
        self.kept = 0

    def add(self, launch: Launch, touched: set[Buffer], written: set[Buffer]) -> None:
        self.members.append(launch)
        self.kept += sum(buffer.size for buffer in touched - self.touched if buffer.is_temporary)
        self.touched |= touched
        self.written |= written

    @property
    def is_full(self) -> bool:
        return len(self.members) >= _MOST_MEMBERS or self.kept >= _MOST_KEPT

    def launches(self) -> Iterator[Launch]:
        for at, launch in enumerate(self.members):
            launch.joins = at > 0
            if len(self.members) > 1:
                launch.in_place = []  # Another member may be reading that input.
            yield launch


def side_by_side(steps: Sequence[Step]) -> list[Step]:
    """The steps in an order that gives the same results, with `joins` set on each that shares the last one's grid."""
    ordered: list[Step] = []
    waiting: dict[Kernel, _Batch] = {}
    for step in steps:
        touched, written = {view.buffer for view in step.views}, {view.buffer for view in written_by(step)}
        for kernel, batch in list(waiting.items()):
            depends = not (touched.isdisjoint(batch.written) and written.isdisjoint(batch.touched))
            if depends or batch.is_full or isinstance(step, ArrayStep):
                ordered += waiting.pop(kernel).launches()
        if isinstance(step, Launch) and step.items * step.kernel.target.team <= _SMALL:
            waiting.setdefault(step.kernel, _Batch()).add(step, touched, written)
        else:
            ordered.append(step)
    return ordered + [launch for batch in waiting.values() for launch in batch.launches()]
