"""Calls that need not be run again.

A call that changes nothing, and makes nothing that can be changed, depends only on its arguments and on the cells that
it read. Another object of the same class will do as well, if what is read of it is the same. So the blocks of a deep
model cost one call between them.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from typedtensor.evaluator.state.knowledge import Knowledge
from typedtensor.evaluator.state.machine import Changes, Machine
from typedtensor.evaluator.values.objects import (
    MISSING,
    Choice,
    Dict,
    Function,
    Holder,
    Instance,
    List,
    Many,
    Opaque,
    Tensor,
    Value,
    equal,
    key_of,
)
from typedtensor.evaluator.values.symbols import OpenShape, symbols_in

_ENTRIES = 4  # For one function and one form of arguments.


class _Entry(NamedTuple):
    arguments: Value
    reads: Changes
    before: Knowledge
    after: Knowledge
    result: Value


def memoised(ev: Machine, function: Function, arguments: Value, run: Callable[[], Value]) -> Value:
    entries = ev.memo.setdefault((function, _form(arguments), ev.silence > 0, ev.guesses > 0), [])
    for entry in entries:
        if entry.before.is_same(ev.knowledge) and (reads := _reads_again(entry, arguments)) is not None:
            ev.note_reads(reads)
            ev.knowledge = entry.after
            return entry.result
    start, before, failures, oldest = ev.time, ev.knowledge, ev.failures, ev.oldest_write
    ev.oldest_write = start + 1
    try:
        with ev.reading() as reads:
            result = run()
        if ev.oldest_write > start and ev.failures == failures and not ev.is_importing and _is_reusable(result, start):
            entries[:] = [_Entry(arguments, reads, before, ev.knowledge, result), *entries[: _ENTRIES - 1]]
        return result
    finally:
        ev.oldest_write = min(oldest, ev.oldest_write)


def _form(value: Value) -> Hashable:
    kind = type(value)
    if kind is tuple:
        return tuple([_form(each) for each in value])
    return value.cls if kind is Instance else id(kind) if kind is List or kind is Dict else key_of(value)


def _reads_again(entry: _Entry, arguments: Value) -> Changes | None:
    """What the call would read this time, if that is just what it read before."""
    twins: dict[Holder, Holder] = {}
    reads: Changes = {}
    if not _are_alike(entry.arguments, arguments, twins):
        return None
    for (holder, key), old in entry.reads.items():
        twin = twins.get(holder, holder)
        reads[twin, key] = new = twin.cells.get(key, MISSING)
        if not _are_alike(old, new, twins):
            return None
    return reads if len(set(twins.values())) == len(twins) else None


def _are_alike(old: Value, new: Value, twins: dict[Holder, Holder]) -> bool:
    kind = type(old)
    if kind is not type(new):
        return False
    if kind is Instance or kind is List or kind is Dict:
        is_like = old is new or kind is not Instance or (old.cls is new.cls and old.is_generic == new.is_generic)
        return is_like and old.birth.is_many == new.birth.is_many and twins.setdefault(old, new) is new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(_are_alike(a, b, twins) for a, b in zip(old, new, strict=True))
    return equal(old, new)


def _is_reusable(value: Value, time: int) -> bool:
    """Whether a result has nothing in it that a second call would make anew, or would take from other objects."""
    kind = type(value)
    if kind is Tensor:
        return _is_reusable(value.shape, time)
    if isinstance(value, tuple):
        return all(type(each) is int or _is_reusable(each, time) for each in value)
    if kind is OpenShape:
        return bool(value.lead.birth.time <= time) and _is_reusable((value.first, value.last), time)
    if kind is Choice:
        return value.condition.birth.time <= time and _is_reusable((value.yes, value.no), time)
    if kind is Opaque:
        return bool(value.birth.time <= time or value.kind is float)
    return not isinstance(value, Holder | Many) and all(each.birth.time <= time for each in symbols_in(value))
