"""Reading and writing through any key. The rule says what view it takes, and what is then picked from that."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, cast

import numpy as np

from typedtensor.core.autograd import writes
from typedtensor.core.autograd.places import Index
from typedtensor.core.autograd.views import Lineage
from typedtensor.core.base import TensorBase, wrap
from typedtensor.core.dispatch import apply, is_tracing, run_rule
from typedtensor.core.interop.host import holds_tensors, host_array, stacked, uploaded, values_for
from typedtensor.core.methods.composing import spread
from typedtensor.core.methods.selection import values_of_mask
from typedtensor.core.planning import MOST_CALLS
from typedtensor.primitives.addressing.indexing import CHECK_RANGE
from typedtensor.primitives.addressing.overwrites import overwritten
from typedtensor.primitives.addressing.scattering import INDEX_ADD, INDEX_COPY
from typedtensor.primitives.fusible.elementwise import WHERE
from typedtensor.primitives.keys import params_key
from typedtensor.primitives.reductions import reshaped
from typedtensor.primitives.views import PERMUTE, SUBSCRIPT
from typedtensor.runtime.devices import CPU, DeviceError, placed
from typedtensor.runtime.dtypes import marker
from typedtensor.shapes.dims import Dims
from typedtensor.shapes.dtypes import bool_, i64
from typedtensor.shapes.registry import op_name
from typedtensor.shapes.rules.addressing import subscripts
from typedtensor.shapes.rules.addressing.subscripts import Pick, Subscript
from typedtensor.shapes.rules.host import one_integer
from typedtensor.shapes.varying import bare

_plans: dict[object, Subscript] = {}


def _unnamed(x: Any) -> Any:
    return x if x._spec.bare is x._spec else x._named(x._spec.bare.shape)


def _described(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return placed(value.shape, marker(value.dtype), CPU)
    return value._spec if isinstance(value, TensorBase) else value


def _bound(op: str, bound: Any) -> Any:
    if not isinstance(bound, TensorBase):
        return bound
    one_integer(op, "a slice bound", bound._spec)
    return cast(Any, bound)._only(op)


def _operand(op: str, part: Any) -> Any:
    """A part of a key, with any list in it as an array on the host, or as a tensor if it holds some."""
    if type(part) is slice:
        return slice(_bound(op, part.start), _bound(op, part.stop), _bound(op, part.step))
    if not isinstance(part, list | tuple | range | np.ndarray):
        return part
    if holds_tensors(part):
        return stacked(op, part, None, None)
    if isinstance(part, np.ndarray):
        return host_array(op, part, i64 if part.dtype.kind in "iu" else None)
    array = host_array(op, part, None)
    return array if array.size else array.astype(np.int64)


class _Keyed:
    """A tensor and a key that have passed the rule, with any value that is to go there."""

    def __init__(self, rule_name: str, x: Any, key: Any, *value: Any) -> None:
        self.op = op = op_name(rule_name)
        self.x, self._parts = x, [_operand(op, part) for part in subscripts.parts_of(key)]
        if value and isinstance(value[0], list | tuple | np.ndarray):
            value = (values_for(op, x, *value),)
        self._key = tuple(map(_described, self._parts))
        # A number's value is nothing to the rule.
        kinds = [each._spec if isinstance(each, TensorBase) else type(each) for each in value]
        known = rule_name, x._spec, params_key(self._key), *kinds
        if is_tracing() or (plan := _plans.get(known)) is None:
            run_rule(rule_name, x, self._key, *value)
            plan = subscripts.resolve(op, x._spec.shape, self._key)
            for each in (*self._parts, *value):
                if isinstance(each, TensorBase) and each.device != x.device and not is_tracing():
                    raise DeviceError(f'{op}: tensors are on "{x.device}" and "{each.device}"; move one with .to')
            if len(_plans) >= MOST_CALLS:
                _plans.clear()
            if not is_tracing():
                _plans[known] = plan
        self.plan: Subscript = plan
        self._value: Any = value[0] if value else None

    def view(self, x: Any) -> Any:
        """The view of `x`, with the axes that are picked along side by side, and no names."""
        plan = self.plan
        if not plan.picks or any(type(part) is not slice or part != slice(None) for part in plan.view):
            x = apply(SUBSCRIPT, x, params=(plan.view,))
        x = _unnamed(x)
        return x if plan.order == tuple(range(x.ndim)) else apply(PERMUTE, x, params=plan.order)

    def _is_mask(self, pick: Pick) -> bool:
        return self._key[pick.position].dtype is bool_

    def _positions(self, pick: Pick, is_checked: bool) -> Any:
        """Where along its axes, taken as one, a part of the key points."""
        part, device = self._parts[pick.position], self.x._spec.device
        if isinstance(part, np.ndarray):
            if self._is_mask(pick):
                return uploaded(self.op, np.flatnonzero(part), device)
            ends = (int(part.min()), int(part.max())) if part.size else ()
            for end in ends:
                subscripts.require_on_axis(self.op, self.x._spec.shape, pick.axis, end)
            return uploaded(self.op, part % int(pick.sizes[0]) if ends and ends[0] < 0 else part, device)
        if self._is_mask(pick):
            truths = values_of_mask(self.op, part)
            with device.current():
                found = device.xp.flatnonzero(truths)
            return wrap(found, placed(found.shape, i64, device))
        if is_checked:
            apply(CHECK_RANGE, part, params=(self.op, 0, bare(pick.sizes[0])))
        return _unnamed(part)

    def index(self, is_read: bool = False) -> Index:
        """All the picks as one. A read of one index leaves the bounds to its kernel."""
        picks = self.plan.picks
        each = [self._positions(pick, len(picks) > 1 or not is_read) for pick in picks]
        counts = {pick.position: found.shape[0] for pick, found in zip(picks, each, strict=True) if self._is_mask(pick)}
        if counts:
            self.plan = subscripts.resolve(self.op, self.x._spec.shape, self._key, counts)
            if isinstance(self._value, TensorBase):
                subscripts.require_value(self.op, self.x._spec, self.plan.shape, self._value._spec)
        flat, rank = each[0], len(self.plan.picked)
        for pick, positions in zip(picks[1:], each[1:], strict=True):
            flat, positions = (_at_rank(x.astype(i64), rank) for x in (flat, positions))
            flat = flat.linear_comb(bare(prod(map(bare, pick.sizes))), positions, 1)
        return Index(self.plan.start, self.plan.stop, flat)

    def value(self, shape: Dims) -> Any:
        if not isinstance(self._value, TensorBase):
            return spread(self.op, self._value, shape, self.x)
        value = _at_rank(_unnamed(self._value), len(shape))
        return value if value.shape == shape else value.broadcast_to(shape)

    def index_and_values(self) -> tuple[Index, Any]:
        """What a write needs: a vector of positions, and one value for each element that it picks."""
        index = self.index()
        shape, start = tuple(map(bare, self.plan.shape)), index.start
        positions = reshaped(apply, index.positions, (index.positions.size,))
        flat = (*shape[:start], *positions.shape, *shape[start + index.positions.ndim :])
        return index._replace(positions=positions), reshaped(apply, self.value(shape), flat)

    def by_mask(self, adds: bool) -> Callable[[Any], Any] | None:
        """For a mask and a value that is the same wherever it is true, the view's new values, given the old.

        Nothing needs to count that mask, so it can be traced.
        """
        plan, rank = self.plan, len(self.plan.shape)
        mask = self._parts[plan.picks[0].position]
        if len(plan.picks) > 1 or not isinstance(mask, TensorBase) or not self._is_mask(plan.picks[0]):
            return None
        value, before, after = self._value, (1,) * plan.start, (1,) * (rank - plan.start - 1)
        if isinstance(value, TensorBase):
            shape = (value := _at_rank(_unnamed(value), rank)).shape
            if shape[plan.start] != 1:
                return None
            value = value.reshape((*shape[: plan.start], *[1] * (plan.stop - plan.start), *shape[plan.start + 1 :]))
        else:
            value = spread(self.op, value, (), self.x)
        mask = reshaped(apply, _unnamed(mask), (*before, *map(bare, plan.picks[0].sizes), *after))
        return lambda old: apply(WHERE, mask, old + value if adds else value, old)

    def position(self) -> Any:
        """The key's one index, if that is a tensor of rank 0."""
        (pick, *others), parts = self.plan.picks, self._parts
        is_one = not (others or self._is_mask(pick) or self.plan.picked)
        return parts[pick.position] if is_one and isinstance(parts[pick.position], TensorBase) else None


def _at_rank(x: Any, rank: int) -> Any:
    """With 1s put in front, or taken from there."""
    return reshaped(apply, x, ((1,) * rank + x.shape)[x.ndim :])


def read(x: Any, key: Any) -> Any:
    keyed = _Keyed("Tensor.__getitem__", x, key)
    if not keyed.plan.picks:
        return apply(SUBSCRIPT, x, params=(keyed.plan.view,))
    return keyed.index(is_read=True).picked(keyed.view(x))._named(keyed.plan.shape)


def assign(x: Any, key: Any, value: Any) -> None:
    keyed = _Keyed("Tensor.__setitem__", x, key, value)
    op, view = keyed.op, keyed.view(x)
    writes.require_lasting(op, view)
    if not keyed.plan.picks:
        writes.write_view(op, view, keyed.value(view.shape))
    elif change := keyed.by_mask(adds=False):
        writes.overwrite_with(op, view, change)
    elif is_tracing() and (position := keyed.position()) is not None:  # As a range, the compiler writes it in place.
        axis = keyed.plan.start
        writes.write_at(view, axis, position, keyed.value(tuple(map(bare, keyed.plan.shape))).unsqueeze(axis))
    else:
        writes.write_picked(op, view, *keyed.index_and_values())


def changed(x: Any, key: Any, value: Any, adds: bool) -> Any:
    """A copy of `x`, with `value` set or added at a key."""
    keyed = _Keyed("Tensor.at.add" if adds else "Tensor.at.set", x, key, value)
    whole = _unnamed(x)
    view = keyed.view(whole)
    if not keyed.plan.picks:
        part = view + keyed.value(view.shape) if adds else keyed.value(view.shape)
    elif change := keyed.by_mask(adds):
        part = change(view)
    else:
        index, values = keyed.index_and_values()
        part = index.scattered(INDEX_ADD if adds else INDEX_COPY, view, values)
    route = Lineage(view).route[len(Lineage(whole).route) :]
    return overwritten(apply, whole, route, part)._named(x._spec.shape)
