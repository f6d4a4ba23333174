"""Checks for leaks that no type shows: between examples, from the future, and from padding."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from typedtensor.core.base import require_tensor
from typedtensor.core.tensor import Tensor
from typedtensor.shapes import checks
from typedtensor.shapes.axes import AxisLike, position_of
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import bool_
from typedtensor.shapes.errors import DTypeError, ShapeError
from typedtensor.testing.buffers import buffers_restored
from typedtensor.testing.probing import Difference, Probe, Values

# `check_causal` cuts a sequence at every position up to this many, and tries every kind of change at a few.
MOST_CUTS, THOROUGH_CUTS = 512, 16


class _Experiment(NamedTuple):
    """Which positions of the inputs to change, and which elements of each output must stay as they are."""

    changed: Values
    compared: Mapping[str, Values]
    is_thorough: bool = True


class _Leak(NamedTuple):
    sources: list[list[int]]  # Positions that, changed together, make the difference.
    difference: Difference

    def named(self, name: Callable[[list[int]], str]) -> str:
        return name(self.sources[0]) + (f", with {len(self.sources) - 1} more," if self.sources[1:] else "")


@buffers_restored()
def check_independent(
    f: Callable[..., object], *inputs: Tensor[Any, Any], axis: AxisLike = 0, rtol: float | None = None
) -> None:
    """Raise `AssertionError` if an example's output depends on another example, or on its place in the batch.

    The examples lie along `axis` of every input and output.

    >>> tt.testing.check_independent(lambda x: x.softmax(1), tt.randn((4, 4)))
    """
    __tracebackhide__ = True
    probe, count, axis = _along("check_independent", f, inputs, axis, rtol)
    # Any two examples differ in some bit of their numbers, so in some experiment each is changed and the other not.
    halves = [np.arange(count) >> bit & 1 == side for bit in range((count - 1).bit_length()) for side in (0, 1)]
    if leak := _find_leak(probe, [_sparing_the_rest(probe, half, axis) for half in halves], axis):
        source, reached = leak.named(lambda at: f"example {at[0]}"), leak.difference.place[axis]
        raise AssertionError(f"{probe.op}: {source} reaches example {reached}: when it changed, {leak.difference}")
    if probe.draws:  # Random numbers belong to places, so an example that moves rightly gets others.
        return
    for order in (np.roll(np.arange(count), 1), probe.generator.permutation(count)):
        places = np.argsort(order)
        outputs = probe.run([values.take(order, axis) for values in probe.inputs])
        put_back = {name: values.take(places, axis) for name, values in outputs.items()}
        if found := probe.difference(put_back, reordered=True):
            example = found.place[axis]
            raise AssertionError(
                f"{probe.op}: example {example} depends on its place: when it moved to {places[example]}, {found}"
            )


@buffers_restored()
def check_causal(
    f: Callable[[Any], object], x: Tensor[Any, Any], axis: AxisLike = 1, *, rtol: float | None = None
) -> None:
    """Raise `AssertionError` if a position of the output depends on a later position of `x`, along `axis` of both.

    >>> tt.testing.check_causal(lambda x: tt.nn.attention(x, x, x, causal=True), tt.randn((2, 5, 4)))
    """
    __tracebackhide__ = True
    probe, count, axis = _along("check_causal", f, [x], axis, rtol)
    cuts, thorough = ({round(cut) for cut in np.linspace(1, count - 1, most)} for most in (MOST_CUTS, THOROUGH_CUTS))
    experiments = (
        _sparing_the_rest(probe, np.arange(count) >= cut, axis)._replace(is_thorough=cut in thorough)
        for cut in sorted(cuts | thorough)
    )
    if leak := _find_leak(probe, experiments, axis):
        source, reached = leak.named(lambda at: f"position {at[0]}"), leak.difference.place[axis]
        raise AssertionError(f"{probe.op}: {source} reaches position {reached}: when it changed, {leak.difference}")


@buffers_restored()
def check_ignores(
    f: Callable[[Any, Any], object], x: Tensor[Any, Any], real: Tensor[Any, Any], *, rtol: float | None = None
) -> None:
    """Raise `AssertionError` if `f(x, real)` depends on `x` where `real`, which has its leading dims, is false.

    In an output that has those leading dims too, the masked positions are not compared.

    >>> real = tt.tensor([[True, True, False]])
    >>> tt.testing.check_ignores(lambda x, real: x.masked_fill(~real, 0).sum(1), tt.randn((1, 3)), real)
    """
    __tracebackhide__ = True
    op = "check_ignores"
    require_tensor(op, x)
    require_tensor(op, real)
    if real._spec.dtype is not bool_:
        raise DTypeError(f"{op}: real must be bool_, got {real._spec.dtype}")
    if not real.ndim or x.shape[: real.ndim] != real.shape:
        raise ShapeError(f"{op}: real has shape {show(real.shape)}, which is not how {show(x.shape)} begins")
    mask = real.numpy()
    if mask.all() or not mask.any():
        raise ValueError(f"{op}: real must be true in some places and false in others, or nothing is tested")
    probe = Probe(op, lambda changed: f(changed, real.clone()), [x], rtol)
    compared = {
        name: _spread(mask, 0, values.ndim) if values.shape[: mask.ndim] == mask.shape else np.ones((), bool)
        for name, values in probe.outputs.items()
    }
    if leak := _find_leak(probe, [_Experiment(~mask, compared)], 0):
        source = leak.named(lambda at: f"the masked position {at}")
        raise AssertionError(f"{op}: {source} reaches the output: when it changed, {leak.difference}")


def _along(
    op: str, f: Callable[..., object], inputs: Sequence[Tensor[Any, Any]], along: AxisLike, rtol: float | None
) -> tuple[Probe, int, int]:
    """A probe of `f`, and the size and position of an axis, which all its inputs and outputs must share."""
    if not inputs:
        raise TypeError(f"{op}: needs at least one input")
    for tensor in inputs:
        require_tensor(op, tensor)
    axis = position_of(op, inputs[0].shape, along) if isinstance(along, type) else along
    first, *others = (tensor.shape[checks.axis_of(op, tensor.shape, axis)] for tensor in inputs)
    if any(size != first for size in others):
        shapes = ", ".join(show(tensor.shape) for tensor in inputs)
        raise ShapeError(f"{op}: the inputs {shapes} differ along axis {axis}; let the function capture a shared one")
    if first < 2:
        raise ValueError(f"{op}: axis {axis} has size {first}, and a leak needs at least 2")
    probe = Probe(op, f, inputs, rtol)
    for name, values in probe.outputs.items():
        if not -values.ndim <= axis < values.ndim or values.shape[axis] != first:
            raise ShapeError(f"{op}: the {name} has shape {show(values.shape)}, but needs size {first} at axis {axis}")
    return probe, int(first), axis


def _spread(mask: Values, axis: int, rank: int) -> Values:
    """`mask` shaped to broadcast against an array of `rank`, starting at `axis` of that."""
    return mask.reshape(mask.shape + (1,) * (rank - axis % rank - mask.ndim))


def _sparing_the_rest(probe: Probe, changed: Values, axis: int) -> _Experiment:
    return _Experiment(changed, {name: _spread(~changed, axis, values.ndim) for name, values in probe.outputs.items()})


def _find_leak(probe: Probe, experiments: Iterable[_Experiment], axis: int) -> _Leak | None:
    """Run each experiment with each kind of substitute for the inputs, whose positions start at `axis`."""
    trials = [list(kind) for kind in zip(*(probe.substitutes(values, axis) for values in probe.inputs), strict=True)]
    if len(probe.inputs) > 1:  # Each alone too, since a substitute that one input cannot take spoils the trial.
        trials += [
            [*probe.inputs[:at], trial[at], *probe.inputs[at + 1 :]] for trial in trials for at in range(len(trial))
        ]
    has_tested = False
    for experiment in experiments:
        tested = 0
        for trial in trials:
            outputs = _with_changes(probe, trial, experiment.changed, axis)
            if outputs and (found := probe.difference(outputs, experiment.compared)):
                return _narrowed(probe, trial, experiment, axis, found)
            tested += outputs is not None
            if tested == 2 and not experiment.is_thorough:
                break
        has_tested |= tested > 0
    if not has_tested:
        raise ValueError(f"{probe.op}: the function failed or gave NaN for every change that was made to its inputs")
    return None


def _with_changes(probe: Probe, trial: Sequence[Values], changed: Values, axis: int) -> dict[str, Values] | None:
    """The outputs with `trial`'s values at the `changed` positions, if that is a change and the function takes it."""
    inputs = [
        np.where(_spread(changed, axis, old.ndim), new, old) for old, new in zip(probe.inputs, trial, strict=True)
    ]
    return None if all(map(np.array_equal, inputs, probe.inputs)) else probe.attempt(inputs)


def _narrowed(probe: Probe, trial: Sequence[Values], experiment: _Experiment, axis: int, found: Difference) -> _Leak:
    """Halve the changed positions for as long as one half still makes a difference."""
    sources = np.argwhere(experiment.changed)
    while len(sources) > 1:
        for half in np.array_split(sources, 2):
            changed = np.zeros_like(experiment.changed)
            changed[tuple(half.T)] = True
            outputs = _with_changes(probe, trial, changed, axis)
            if outputs and (still := probe.difference(outputs, experiment.compared)):
                sources, found = half, still
                break
        else:
            break
    return _Leak(sources.tolist(), found)
