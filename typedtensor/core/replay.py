"""Calls that were worked out once, and from then on run on arrays: with no rule, no dispatch and no tensors between.

They are the very calls that dispatch would make, so only the time changes.
"""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from typedtensor.core.dispatch import call_of
from typedtensor.core.planning import QUIET, out_of_memory
from typedtensor.primitives.base import NO_PARAMS, Call, Primitive
from typedtensor.runtime.devices import BY_VALUE, Placed
from typedtensor.shapes.dims import Dims

Picker: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


class Slot:
    """Stands for a tensor or a number, which a replay has at `position` among its values."""

    __slots__ = ("_spec", "position")

    def __init__(self, position: int, spec: Placed) -> None:
        self.position, self._spec = position, spec

    @property
    def shape(self) -> Dims:
        return self._spec.shape


def picker(positions: Sequence[int]) -> Picker:
    """A function that gives the items at some positions, however few."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class _Step(NamedTuple):
    call: Call
    operands: Picker
    result: int | slice
    spent: list[int]  # The values that nothing later needs.


class Replay:
    """Its values are those that it is given, and then its constants and what each call gives."""

    def __init__(self, given: int) -> None:
        self._given = given
        self._rest: list[Any] = []
        self._steps: list[_Step] = []
        self._last_uses: dict[int, _Step] = {}

    def constant(self, value: object) -> int:
        """Its position."""
        self._rest.append(value)
        return self._given + len(self._rest) - 1

    def add(self, call: Call, operands: Sequence[int], unpacks: bool = False) -> list[Slot]:
        """If it `unpacks`, each of a bundle's results is a value of its own."""
        slots = [Slot(self.constant(None), spec) for spec in (call.results if unpacks else [call.output])]
        first = slots[0].position
        self._steps.append(_Step(call, picker(operands), slice(first, first + len(slots)) if slots[1:] else first, []))
        self._last_uses |= dict.fromkeys(operands, self._steps[-1])
        return slots

    def apply(self, primitive: Primitive[Any], *operands: Any, params: Any = NO_PARAMS) -> Slot:
        """Stands in for dispatch's. Operands are slots and Python numbers."""
        # A rule cannot tell one number that is given at each run from another.
        known = [x if type(x) is not Slot else 1 if x._spec.device is BY_VALUE else x._spec for x in operands]
        positions = [x.position if type(x) is Slot else self.constant(x) for x in operands]
        return self.add(call_of(primitive, known, params), positions)[0]

    def finish(self, kept: Collection[int]) -> None:
        """Every value that is not `kept` will be let go after its last use."""
        for position in self._last_uses.keys() - kept:
            self._last_uses[position].spent.append(position)
        del self._last_uses

    def run(self, values: list[Any]) -> None:
        """The list has the given values, and gains the rest."""
        values += self._rest
        QUIET.copy().run(self._run, values)

    def _run(self, values: list[Any]) -> None:
        for call, operands, result, spent in self._steps:
            try:
                values[result] = call.run(*operands(values))
                if call.may_stride and not values[result].flags.c_contiguous:  # type: ignore[union-attr]
                    values[result] = values[result].copy()
            except MemoryError as error:
                raise out_of_memory(f"{call.primitive.name}: a result of {call.output}", call.output.device) from error
            for position in spent:
                values[position] = None
