"""A record's backward step as a function of arrays, for an eager pass on the CPU that does not itself record.

The gradient is asked once which calls it would make. From then on they run with no dispatch, and no tensors between.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from typedtensor.core.base import wrap
from typedtensor.core.planning import plan, runnable
from typedtensor.primitives.base import NO_PARAMS, Bundle, Call, Part, Primitive, RecordedCall
from typedtensor.runtime.devices import BY_VALUE, CPU, Array, Placed


class _Slot(NamedTuple):
    """Stands for a tensor or a number, which a replay has at `position`."""

    position: int
    spec: Placed

    @property
    def shape(self) -> Any:
        return self.spec.shape


class Replay:
    """Its values are the record's arrays, the output's gradient, and then what each call gives."""

    def __init__(self, call: Call, records: tuple[bool, ...]) -> None:
        primitive = call.primitive
        *values, g = (_Slot(at, spec) for at, spec in enumerate((*call.inputs, call.output, call.output)))
        self._count = len(values) + 1
        self._steps: list[tuple[Call, list[int], bool]] = []
        positions = [at for at, is_wanted in enumerate(records) if is_wanted]
        found: dict[int, Any] = {}
        if (pullback := primitive.gradients(call, positions)) is not None:
            results = self._add(runnable(pullback.call), [g, *(values[at] for at in pullback.used)])
            found = dict(zip(pullback.positions, results, strict=True))
        if rest := [at for at in positions if at not in found]:
            needed = {values[each] for at in rest for each in primitive.needs(call, at)}
            step = RecordedCall(call, [x if x in needed else None for x in values], self._apply)
            shared = primitive.shared_gradient(step, g)
            found |= {at: primitive.gradient(step, at, shared) for at in rest}
        self._found = [(at, found[at]) for at in positions]

    def _add(self, call: Call, operands: Sequence[_Slot]) -> list[_Slot]:
        self._steps.append((call, [operand.position for operand in operands], isinstance(call.output, Bundle)))
        results = [_Slot(at, spec) for at, spec in enumerate(call.results, self._count)]
        self._count += len(results)
        return results

    def _apply(self, primitive: Primitive[Any], *operands: Any, params: Any = NO_PARAMS) -> _Slot:
        # A formula's rule cannot tell one number from another.
        specs = [1 if x.spec.device is BY_VALUE else x.spec for x in operands]
        return self._add(plan(primitive, specs, params), operands)[0]

    def __call__(self, arrays: Sequence[Array], g: Array) -> list[tuple[int, Any]]:
        """The position of each input that records, and its gradient."""
        values = [*arrays, g]
        for call, positions, gives_several in self._steps:
            result = call.run(*map(values.__getitem__, positions))
            if gives_several:
                values += result
            else:
                values.append(result.copy() if call.may_stride and not result.flags.c_contiguous else result)
        gradients: list[tuple[int, Any]] = []
        for at, found in self._found:
            if type(found) is _Slot:
                found = wrap(values[found.position], found.spec)
            elif found is not None:
                found = Part(found.join, found.place, wrap(values[found.value.position], found.value.spec))
            gradients.append((at, found))
        return gradients


def replay_of(call: Call, records: tuple[bool, ...]) -> Replay | None:
    """`records` says which inputs do."""
    suits = call.output.device is CPU and not call.is_complex and all(map(all, (x.shape for x in call.inputs)))
    replay = call.replays[records] = Replay(call, records) if suits else None
    return replay
