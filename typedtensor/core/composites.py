"""An op that is composed of others, as a replay.

Most of a small composite's time would go to rules, dispatch and the tensors between its parts. So its second eager call
for some specs is logged, and later ones make the same calls and leave the same records on the tape.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from math import prod
from typing import Any, NamedTuple, TypeVar

from typedtensor.core.autograd.modes import RECORDING
from typedtensor.core.autograd.tape import WRITES, Record
from typedtensor.core.autograd.views import Lineage
from typedtensor.core.base import COPIED, TensorBase, link_view, wrap
from typedtensor.core.dispatch import STATE, copy_changeable, listening
from typedtensor.core.planning import MOST_CALLS
from typedtensor.core.replay import Picker, Replay, picker
from typedtensor.primitives.base import Call
from typedtensor.primitives.keys import params_key
from typedtensor.runtime import settings
from typedtensor.runtime.devices import CPU

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A log keeps every result, and a replay is kept for long. Past these the time saved is little, and nothing is logged.
_MOST_ARGUMENTS, _MOST_STEPS, _MOST_ELEMENTS = 32, 96, 1 << 21
_is_recording = RECORDING.get


class _Logged(NamedTuple):
    call: Call
    operands: Sequence[Any]
    result: Any


class _Log:
    """The ops of one call; or none, once they have passed a limit or left the CPU."""

    def __init__(self) -> None:
        self.steps: list[_Logged] = []
        self._elements, self._is_open = 0, True

    def add(self, call: Call, operands: Sequence[Any], result: Any) -> None:
        self._elements += 0 if call.primitive.is_view else prod(call.output.shape)
        self._is_open &= (
            call.output.device is CPU and len(self.steps) < _MOST_STEPS and self._elements <= _MOST_ELEMENTS
        )
        if self._is_open:
            self.steps.append(_Logged(call, operands, result))
        else:
            self.steps.clear()


class _Composite:
    """One logged call. Arrays and nodes are told apart by their ids, as a detached tensor shares just one."""

    def __init__(self, tensors: Sequence[Any], log: Sequence[_Logged], result: Any) -> None:
        self._replay = replay = Replay(len(tensors))
        arrays = {id(x._data): at for at, x in enumerate(tensors)} | {id(None): replay.constant(None)}
        nodes = {id(x._node): at for at, x in enumerate(tensors, 1)} | {id(None): 0}
        kept: set[int] = set()
        self._records: list[tuple[Call, Picker, Picker, bool]] = []
        for call, operands, made in log:
            positions = [arrays[id(x._data)] if isinstance(x, TensorBase) else replay.constant(x) for x in operands]
            arrays[id(made._data)] = output = replay.add(call, positions)[0].position
            if isinstance(record := made._node, Record):
                saved = zip([*positions, output], record.arrays or (), strict=True)
                positions = [arrays[id(None)] if array is None else at for at, array in saved]
                parents = picker([nodes[id(parent)] for parent in record.parents])
                nodes[id(record)] = 1 + len(tensors) + len(self._records)
                keeps_input = any(array is not None for array in (record.arrays or ())[:-1])
                self._records.append((call, picker(positions), parents, keeps_input))
                kept.update(positions)
        self._is_tuple = type(result) is tuple
        # For each result, whether it lies in a reshape's copy, and each tensor from that memory's own to the result.
        self._results: list[tuple[bool, list[Any]]] = []
        for lineage in map(Lineage, result if self._is_tuple else [result]):
            steps = zip(lineage.tensors, (None, *lineage.route), strict=True)
            chain = [(arrays[id(x._data)], x._spec, nodes[id(x._node)], view_call) for x, view_call in steps]
            self._results.append((lineage.is_copied(), chain))
        replay.finish({*kept, *(at for _, chain in self._results for at, *_ in chain)})

    def __call__(self, values: list[Any], nodes: list[Any]) -> Any:
        """It takes each tensor's array, and after a `None` each one's node."""
        self._replay.run(values)
        for call, saved, parents, keeps_input in self._records:
            arrays = [*saved(values)]
            if keeps_input and (WRITES.exposed or call.keeps_position):
                copy_changeable(call, arrays)
            nodes.append(Record(call, [*parents(nodes)], arrays))
        results: list[Any] = []
        for is_copied, chain in self._results:
            for data, spec, at, view_call in chain:
                tensor = wrap(values[data], spec, nodes[at])
                if view_call:
                    link_view(tensor, results.pop(), view_call)
                elif is_copied:
                    tensor._origin, tensor._views = COPIED, []
                results.append(tensor)
        return tuple(results) if self._is_tuple else results[0]


# A replay; or else whether the next call is to be logged. It is not in a closure, where `tt.jit` would guard it.
_known: dict[object, _Composite | bool] = {}
settings.on_change.append(_known.clear)


def _are_distinct(tensors: Sequence[Any]) -> bool:
    parts = [part for x in tensors for part in (x._data, x._node) if part is not None]
    return len(set(map(id, parts))) == len(parts)


def _uses_just(tensors: Sequence[Any], log: Sequence[_Logged]) -> bool:
    """Whether the calls took these tensors and each other's results, all of them and no others."""
    used = {id(x._data) for _, operands, _ in log for x in operands if isinstance(x, TensorBase)}
    return used - {id(made._data) for _, _, made in log} == {id(x._data) for x in tensors}


def _has_new_results(log: Sequence[_Logged], result: Any) -> bool:
    """Whether each has memory of its own, whatever the operands' strides."""
    origins: dict[int, int | None] = {}
    for at, (call, operands, made) in enumerate(log):
        origins[id(made._data)] = origins.get(id(operands[0]._data)) if call.primitive.is_view else at
    found = [origins.get(id(x._data)) for x in (result if type(result) is tuple else [result])]
    return None not in found and len(set(found)) == len(found)


def composite(function: _Function) -> _Function:
    """For a function that gives new tensors by applying primitives, and does nothing else.

    Which ones must depend only on its tensors' specs, on whether they record, and on its other arguments.
    """

    @wraps(function)
    def composed(*arguments: Any, **named: Any) -> Any:
        if STATE.interpreter is not None or STATE.listener is not None or len(arguments) > _MOST_ARGUMENTS:
            return function(*arguments, **named)
        key: list[Any] = [function, _is_recording(), *named]
        arrays: list[Any] = []
        nodes: list[Any] = [None]
        for x in (*arguments, *named.values()) if named else arguments:
            if isinstance(x, TensorBase):
                key += x._spec, x._node is None
                arrays.append(x._data)
                nodes.append(x._node)
            else:
                key.append(x if type(x) is int or x is None else params_key((x,)))
        found = _known.get(signature := tuple(key))
        if type(found) is _Composite:
            return found(arrays, nodes)
        if found is None:
            if len(_known) >= MOST_CALLS:
                _known.clear()
            _known[signature] = True
        tensors = [x for x in (*arguments, *named.values()) if isinstance(x, TensorBase)] if found else []
        if not (found and _are_distinct(tensors)):
            return function(*arguments, **named)
        with listening((log := _Log()).add):
            result = function(*arguments, **named)
        suits = _uses_just(tensors, log.steps) and _has_new_results(log.steps, result)
        _known[signature] = suits and _Composite(tensors, log.steps, result)
        return result

    return composed  # type: ignore[return-value]
