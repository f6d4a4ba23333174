"""Named tensors, as modules and optimisers hand them out and take them back."""

from collections import Counter
from collections.abc import Mapping, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from typedtensor.core.autograd.tape import Leaf
from typedtensor.core.autograd.writes import require_writable, write
from typedtensor.core.dispatch import is_tracing
from typedtensor.core.state.tree import is_owned
from typedtensor.core.state.unloaded import Unloaded
from typedtensor.core.tensor import AnyTensor, Tensor
from typedtensor.runtime.addresses import is_borrowed, owner_of
from typedtensor.runtime.devices import META, is_writable
from typedtensor.runtime.interrupts import uninterrupted
from typedtensor.shapes import checks
from typedtensor.shapes.dims import show
from typedtensor.shapes.dtypes import ElementType, Floating, f32
from typedtensor.shapes.errors import DTypeError, ShapeError, kind_of

State: TypeAlias = Mapping[str, AnyTensor]

_WRONG_DTYPE = "wrong dtype (use astype)"
_COMPARED_AT_ONCE = 1 << 18


def require_state(op: str, state: object) -> None:
    if not isinstance(state, Mapping):
        raise DTypeError(f"{op}: needs a mapping of names to tensors, got {type(state).__name__}")
    for name, value in state.items():
        if not isinstance(name, str) or not isinstance(value, Tensor):
            raise DTypeError(f"{op}: needs a mapping of names to tensors, but {name!r} holds {kind_of(value)}")


def snapshot(state: State) -> dict[str, AnyTensor]:
    """An independent, unrecorded copy of each tensor."""
    return {name: value.detach().clone() for name, value in state.items()}


class _Plain(Leaf):
    __slots__ = ()


def mark_plain(value: AnyTensor) -> None:
    """Note that a state's tensor was no parameter or buffer. The mark stays with it under any name, and in a file."""
    value._identity = _Plain()


def is_marked_plain(value: AnyTensor) -> bool:
    return isinstance(getattr(value, "_identity", None), _Plain)


def on_host(value: AnyTensor) -> np.ndarray[Any, Any]:
    return np.asarray(value)


def _fits_exactly(given: ElementType, wanted: ElementType) -> bool:
    floating = checks.is_kind(given, Floating) and checks.is_kind(wanted, Floating)
    return given is wanted or (floating and given.itemsize < wanted.itemsize)


class Unmatched(NamedTuple):
    """The names that only the module has, and those that only the state has."""

    missing: list[str]
    unexpected: list[str]


def _matched(
    op: str, targets: State, sources: State, strict: bool, stored: Set[AnyTensor] = frozenset()
) -> tuple[dict[AnyTensor, AnyTensor], Unmatched]:
    """The source of each distinct target that has one; or one error that lists every mismatch.

    A target that has several names takes its value from any of them.
    """
    require_state(op, sources)
    sources = dict(sources)  # A mapping may make its tensors afresh at each look.
    names_of: dict[AnyTensor, list[str]] = {}
    for name, target in targets.items():
        names_of.setdefault(target, []).append(name)
    missing = [names for names in names_of.values() if not any(name in sources for name in names)]
    unexpected = [name for name in sources if name not in targets]
    shared = [(name, sources[name], target) for name, target in targets.items() if name in sources]
    problems = {"missing": [" or ".join(names) for names in missing], "unexpected": unexpected} if strict else {}
    problems |= {
        "wrong shape": [
            f"{name} is {show(source.shape)}, not {show(target.shape)}"
            for name, source, target in shared
            if source.shape != target.shape
        ],
        _WRONG_DTYPE: [
            f"{name} is {source._spec.dtype}, not {target._spec.dtype}"
            for name, source, target in shared
            if not _fits_exactly(source._spec.dtype, f32 if target in stored else target._spec.dtype)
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
    given = {target: {name: sources[name] for name in names if name in sources} for target, names in names_of.items()}
    pairs = {target: _agreed(op, tied) for target, tied in given.items() if tied}
    return pairs, Unmatched([name for names in missing for name in names], unexpected)


def _agreed(op: str, tied: State) -> AnyTensor:
    first, *others = tied.values()
    for other in others:
        if other is not first and other.device != "meta" and not is_tracing() and not _equal(first, other):
            raise ValueError(f"{op}: {' and '.join(tied)} are one tied tensor, but were given different values")
    return first


def _equal(a: AnyTensor, b: AnyTensor) -> bool:
    """Whether the values are the same, NaNs too. It goes by parts, since a tied weight is often the largest."""
    left, right = (on_host(each).reshape(-1) for each in (a, b))
    parts = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, a.size, _COMPARED_AT_ONCE))
    return all(np.array_equal(left[part], right[part], equal_nan=True) for part in parts)


def _readied(op: str, pairs: Mapping[AnyTensor, AnyTensor], assign: bool = False) -> dict[AnyTensor, AnyTensor]:
    """Each source with its target's dtype and device, in memory that no write to another target can change.

    Whatever can fail does so here, before any target is touched.
    """
    for target, source in pairs.items():
        if not isinstance(target, Unloaded):
            require_writable(op, target)
        if isinstance(source, Unloaded) or (isinstance(target, Unloaded) and is_tracing()):
            raise RuntimeError(f"{op}: what nn.skip_init() made can only be given values, and only outside tt.jit")
    written = {_memory(target) for target in pairs if not isinstance(target, Unloaded)}
    uses = Counter(map(_memory, pairs.values()))

    def needs_no_copy(target: AnyTensor, source: AnyTensor) -> bool:
        memory = _memory(source)
        if memory is None or memory in written or None in written:
            return False
        if source._spec.dtype is not target._spec.dtype or source._spec.device is not target._spec.device:
            return False
        is_free = uses[memory] == 1 and not is_owned(source) and source._data.flags.c_contiguous
        return not isinstance(target, Unloaded) or (assign and is_free and is_writable(source._data))

    return {
        target: source if needs_no_copy(target, source) else _copy_like(target, source)
        for target, source in pairs.items()
    }


def _memory(value: AnyTensor) -> int | None:
    """What tells a tensor's memory from all other, if anything does."""
    if is_tracing() or value._spec.device is META:
        return None
    owner = owner_of(value._data)
    return None if is_borrowed(owner) else id(owner)


def _named_like(target: AnyTensor, source: AnyTensor) -> AnyTensor:
    """The source's values, with the names that the target's axes have."""
    return source.detach().as_shape(target.shape)


def _copy_like(target: AnyTensor, source: AnyTensor) -> AnyTensor:
    plain = source.detach()
    converted = plain.astype(target._spec.dtype).to(target.device)
    is_fresh = converted is not plain and not is_tracing() and target.device != "meta"
    return converted if is_fresh and converted._data.flags.c_contiguous else converted.clone()


def overwrite(
    op: str,
    targets: State,
    sources: State,
    strict: bool = True,
    stored: Set[AnyTensor] = frozenset(),
    assign: bool = False,
) -> Unmatched:
    """Give each target its source's values, all or nothing. Unless `strict`, names need not be on both sides.

    The targets in `stored` stand for `f32` values, however they are kept, and round what they are given.
    With `assign`, a target that has no memory yet takes its source's.
    """
    pairs, unmatched = _matched(op, targets, sources, strict, stored)
    ready = _readied(op, pairs, assign)
    with uninterrupted():
        for target, value in ready.items():
            if isinstance(target, Unloaded):
                target._data = value._data
            else:
                write(target, _named_like(target, value))
    return unmatched


def addends(op: str, targets: State, sources: State) -> dict[AnyTensor, AnyTensor]:
    """The source of each distinct target, ready to be added to it. Whatever can fail does so here."""
    pairs, _ = _matched(op, targets, sources, strict=True)
    if any(isinstance(target, Unloaded) for target in pairs):
        raise RuntimeError(f"{op}: a parameter that nn.skip_init() made has no values to add to; load them first")
    return {target: _named_like(target, value) for target, value in _readied(op, pairs).items()}
