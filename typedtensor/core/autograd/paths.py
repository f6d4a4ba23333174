"""Backward passes that go only as far as some variables, and so can lie inside each other and inside `backward`."""

from collections.abc import Callable, Sequence
from typing import Any

from typedtensor.core.autograd.backward import propagate
from typedtensor.core.autograd.tape import Record
from typedtensor.core.autograd.views import current
from typedtensor.core.base import wrap
from typedtensor.core.dispatch import apply, is_recording, recording
from typedtensor.core.planning import plan
from typedtensor.primitives.names import AS_SHAPE
from typedtensor.runtime.devices import Placed


def starting_record(spec: Placed) -> Record:
    """A node with nothing behind it. Unlike a leaf, it is a value that writes can change."""
    record = Record(plan(AS_SHAPE, [spec.bare], (spec.bare.shape,)), [None], [None, None])
    record.backup = None
    return record


def bare(tensor: Any) -> Any:
    """The tensor as the tape and a graph take it, with no names on its axes."""
    spec = tensor._spec
    return tensor if spec.bare is spec else apply(AS_SHAPE, tensor, params=(spec.bare.shape,))


def variable(x: Any) -> Any:
    """`x` behind a record of its own, at which one backward pass stops and through which any outer one goes on."""
    alias = apply(AS_SHAPE, x, params=(x._spec.shape,))
    return wrap(alias._data, x._spec, alias._node or starting_record(x._spec))


class Paths:
    """The part of the tape that leads from some outputs back to some variables."""

    def __init__(self, outputs: Sequence[Any], variables: Sequence[Any]) -> None:
        self._variables = variables
        self._within: set[Any] = {x._node for x in variables}
        # Whether the outputs depend on anything else that records.
        self.has_others = any(record.parents[0] is not None for record in self._within)
        done, pending = {None, *self._within}, [current(x)._node for x in outputs]
        while pending:
            record = pending[-1]
            parents = () if record in done else getattr(record, "parents", ())
            if unseen := [parent for parent in parents if parent not in done]:
                pending += unseen
            elif pending.pop() not in done:
                done.add(record)
                if self._within.isdisjoint(parents):
                    self.has_others = True
                else:
                    self._within.add(record)

    def pull_back(self, seeded: Sequence[tuple[Any, Any]], keeps: bool, records: bool) -> list[Any]:
        """Each variable's gradient, or `None`, from some outputs and their seeds."""
        seeded = [(output, bare(seed)) for output, seed in seeded if current(output)._node in self._within]
        ends: list[Any] = [x._node for x in self._variables]
        for record in ends:
            record.retained = True
        grads = propagate(seeded, keeps, records, self._within)
        for record in ends:
            record.retained = False  # A later pass that comes this way is not to list them.
        return [bare(grads[x]) if x in grads else None for x in self._variables]


def gradients_through(
    function: Callable[..., Sequence[Any]], operands: Sequence[Any], seeds: Sequence[Any]
) -> dict[int, Any]:
    """By position, the gradients of a fused op's operands, from a `function` that gives its results by plainer ops."""
    variables = {at: variable(x) for at, x in enumerate(operands) if getattr(x, "_node", None) is not None}
    with recording(True):
        results = function(*(variables.get(at, x) for at, x in enumerate(operands)))
    seeded = [(result, seed) for result, seed in zip(results, seeds, strict=False) if seed is not None]
    paths = Paths([result for result, _ in seeded], list(variables.values()))
    return dict(zip(variables, paths.pull_back(seeded, False, is_recording()), strict=True))
