"""Named tensors, as modules and optimisers hand them out and take them back."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from typedtensor.backends.interrupts import uninterrupted
from typedtensor.core.dispatch import is_tracing
from typedtensor.core.tensor import Tensor
from typedtensor.core.writes import require_writable, write
from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import Floating
from typedtensor.shapes.errors import DTypeError, ShapeError

AnyTensor: TypeAlias = Tensor[Any, Any]
State: TypeAlias = Mapping[str, AnyTensor]

_WRONG_DTYPE = "wrong dtype (use astype)"


def require_state(op: str, state: object) -> None:
    if not isinstance(state, Mapping):
        raise DTypeError(f"{op}: needs a mapping of names to tensors, got {type(state).__name__}")
    for name, value in state.items():
        if not isinstance(name, str) or not isinstance(value, Tensor):
            raise DTypeError(f"{op}: needs a mapping of names to tensors, but {name!r} holds {type(value).__name__}")


def snapshot(state: State) -> dict[str, AnyTensor]:
    """An independent, unrecorded copy of each tensor."""
    return {name: value.detach().clone() for name, value in state.items()}


def on_host(value: AnyTensor) -> np.ndarray[Any, Any]:
    return value.detach().to("cpu").numpy()


def _fits_exactly(source: AnyTensor, target: AnyTensor) -> bool:
    given, wanted = source._spec.dtype, target._spec.dtype
    floating = checks.is_kind(given, Floating) and checks.is_kind(wanted, Floating)
    return given is wanted or (floating and given.itemsize < wanted.itemsize)


def matched(op: str, targets: State, sources: State) -> list[tuple[AnyTensor, AnyTensor]]:
    """Each distinct target with a copy of its source; or one error that lists every mismatch.

    A target that has several names takes its value from any of them.
    """
    require_state(op, sources)
    names_of: dict[AnyTensor, list[str]] = {}
    for name, target in targets.items():
        names_of.setdefault(target, []).append(name)
    shared = [(name, sources[name], target) for name, target in targets.items() if name in sources]
    problems = {
        "missing": [" or ".join(names) for names in names_of.values() if not any(name in sources for name in names)],
        "unexpected": [name for name in sources if name not in targets],
        "wrong shape": [
            f"{name} is {show(source.shape)}, not {show(target.shape)}"
            for name, source, target in shared
            if source.shape != target.shape
        ],
        _WRONG_DTYPE: [
            f"{name} is {source._spec.dtype}, not {target._spec.dtype}"
            for name, source, target in shared
            if not _fits_exactly(source, target)
        ],
        'on "meta", which holds no values': [
            name for name, source, target in shared if (source.device == "meta") != (target.device == "meta")
        ],
    }
    found = {kind: names for kind, names in problems.items() if names}
    if found:
        error = DTypeError if list(found) == [_WRONG_DTYPE] else ShapeError
        lines = "".join(f"\n  {kind}: {'; '.join(names)}" for kind, names in found.items())
        raise error(f"{op}: names, shapes and dtypes must match, so nothing was changed{lines}")
    return [
        (target, _agreed(op, {name: sources[name] for name in names if name in sources}, target))
        for target, names in names_of.items()
    ]


def _agreed(op: str, tied: State, target: AnyTensor) -> AnyTensor:
    first, *others = tied.values()
    for other in others:
        has_values = other.device != "meta" and not is_tracing()
        if has_values and not np.array_equal(on_host(first), on_host(other), equal_nan=True):
            raise ValueError(f"{op}: {' and '.join(tied)} are one tied tensor, but were given different values")
    # The copy matters: a source may share memory with a target that is written before it is read.
    return first.detach().astype(target._spec.dtype).to(target.device).clone()


def _write_all(
    op: str,
    pairs: list[tuple[AnyTensor, AnyTensor]],
    combine: Callable[[AnyTensor, AnyTensor], AnyTensor] = lambda _, source: source,
) -> None:
    for target, _ in pairs:
        require_writable(op, target)
    with uninterrupted():
        for target, source in pairs:
            write(target, combine(target, source))


def overwrite(op: str, targets: State, sources: State) -> None:
    """Give each target its source's values, all or nothing."""
    _write_all(op, matched(op, targets, sources))


def accumulate(op: str, targets: State, sources: State) -> None:
    """Add its source to each distinct target, all or nothing."""
    _write_all(op, matched(op, targets, sources), lambda target, source: target.detach() + source)
