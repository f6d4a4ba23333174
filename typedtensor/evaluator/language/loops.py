"""Loops, and the ways in which a block can end.

A loop over known items is unrolled. Any other gets its first turn as it is, and then turns on a state that is widened
until a turn changes nothing that the next one reads.
"""

from collections.abc import Callable

from typedtensor.evaluator import limits
from typedtensor.evaluator.language import sequences
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.choices import conditions_in, mapped
from typedtensor.evaluator.values.joins import Widening
from typedtensor.evaluator.values.objects import (
    MISSING,
    RESULT,
    Choice,
    Counter,
    Holder,
    Many,
    Marker,
    Tensor,
    Value,
    alternatives,
    equal,
)
from typedtensor.evaluator.values.symbols import Kind, Loop, Symbol, new_size, symbols_in
from typedtensor.shapes.facts import rebuilt
from typedtensor.shapes.polynomials import Atom, Polynomial, Size, same

# How a block ends. Where that depends on a test, it is a `Choice` of these.
NORMAL, BREAK, CONTINUE, RETURN = map(Marker, ("normal", "break", "continue", "return"))


def proceed(ev: Machine, ending: Value, rest: Callable[[], Value]) -> Value:
    """Run `rest` on the paths that have ended normally."""
    return ev.branch(mapped(ending, lambda each: each is NORMAL), rest, lambda: ending)


def _renamed(ending: Value, old: Marker) -> Value:
    return mapped(ending, lambda each: NORMAL if each is old else each)


def run_loop(ev: Machine, turns: Callable[[], Value], otherwise: Callable[[], Value] = lambda: NORMAL) -> Value:
    ev.turns = ev.turns if ev.loop_depth else 0
    ev.loop_depth += 1
    try:
        ending = turns()
    finally:
        ev.loop_depth -= 1
    return _renamed(proceed(ev, ending, otherwise), BREAK)


def over(ev: Machine, items: Value, body: Callable[[Value], Value], label: str = "i") -> Value:
    """The turns of a loop over a tuple, a `Many`, or a `Choice` of those."""
    if type(items) is Choice:
        is_chosen = items.condition.is_free or items.condition.subject is not None
        return ev.each(items if is_chosen else ev.joined(items), lambda each: over(ev, each, body, label))
    if type(items) is tuple:
        return _unrolled(ev, items, body, label)

    def middle() -> Value:
        ending = (
            NORMAL
            if same(items.count, 0)
            else fixed_point(
                ev, lambda turn: body(sequences.at_turn(ev, items.item, turn)), items.count, label, _bound(items.item)
            )
        )
        return proceed(ev, ending, lambda: _unrolled(ev, items.after, body, label))

    return proceed(ev, _unrolled(ev, items.before, body, label), middle) if type(items) is Many else NORMAL


def _bound(item: Value) -> Size:
    is_plain = type(item) is Counter and same(item.range.start, 0) and same(item.range.step, 1)
    return item.range.stop if is_plain else None


def _unrolled(ev: Machine, items: tuple[Value, ...], body: Callable[[Value], Value], label: str) -> Value:
    start = ev.steps
    for at, item in enumerate(items):
        is_long = type(item) is int and ev.steps - start > limits.UNROLLED_STEPS and not _is_constructing(ev)
        if at + 1 < len(items) and (is_long or _is_spent(ev)):
            return over(ev, Many(sequences.any_of(ev, items[at:]), len(items) - at), body, label)
        ev.turns += 1
        if (ending := _renamed(body(item), CONTINUE)) is not NORMAL:
            return proceed(ev, ending, lambda: _unrolled(ev, items[at + 1 :], body, label))  # noqa: B023
    return NORMAL


def _is_spent(ev: Machine) -> bool:
    return (ev.loop_depth > 1 and ev.turns > limits.TURNS_IN_A_NEST) or ev.is_spent(ev.scope.source)


def _is_constructing(ev: Machine) -> bool:
    return ev.scope.name.endswith(".__init__") or any(each.function.name.endswith(".__init__") for each in ev.stack)


def while_true(ev: Machine, test: Callable[[], Value], body: Callable[[], Value]) -> Value:
    start = ev.steps
    for _ in range(limits.UNROLLED_TURNS):
        if ev.steps - start > limits.UNROLLED_STEPS or _is_spent(ev):
            break
        if type(holds := ev.resolved(test())) is Choice:
            break
        if not holds:
            return NORMAL
        ev.turns += 1
        if (ending := _renamed(body(), CONTINUE)) is not NORMAL:
            return proceed(ev, ending, lambda: _while_unknown(ev, test, body))
    return _while_unknown(ev, test, body)


def _while_unknown(ev: Machine, test: Callable[[], Value], body: Callable[[], Value]) -> Value:
    """A test that the first turns decide may go either way at a later one."""
    return fixed_point(ev, lambda _: ev.branch(test(), body, lambda: NORMAL), None, "turn", None)


def fixed_point(ev: Machine, turn: Callable[[Size], Value], count: Size, label: str, bound: Size) -> Value:
    """The loop is taken to have at least one turn, since a size is rarely 0."""
    birth = ev.birth()
    with ev.for_many() as loop:
        widening = Widening(birth, ev.intent.join, loop)
        ev.turns += 1
        first = ev.trial(lambda: _renamed(turn(0), CONTINUE))
        if first is None:
            return NORMAL
        changes = {cell: _settled(ev, value, loop, cell[1]) for cell, value in first.changes.items()}
        is_last = _is_spent(ev)
        ev.commit(ev.merged(changes) if is_last else changes)
        ev.knowledge = ev.knowledge.with_facts(first.knowledge.asserted, first.knowledge.implied)
        if is_last or same(count, 1) or all(each is not NORMAL for each in alternatives(first.value)):
            return first.value
        symbol = Symbol(Kind.INDEX, ev.birth(), least=1)
        symbol.bound = bound
        index = new_size(label, symbol)
        is_steady = first.value is NORMAL
        return proceed(
            ev, first.value, lambda: _later_turns(ev, lambda: turn(index), widening, count if is_steady else None)
        )


def _later_turns(ev: Machine, turn: Callable[[], Value], widening: Widening, count: Size) -> Value:
    loop = widening.loop
    for _ in range(limits.WIDENINGS + 1):
        ev.turns += 1
        widening.start_turn()
        with ev.reading() as reads:
            outcome = ev.trial(lambda: _renamed(turn(), CONTINUE))
        if outcome is None:
            return NORMAL
        changes = {cell: _settled(ev, value, loop, cell[1]) for cell, value in outcome.changes.items()}
        widened = {}
        for (holder, key), value in changes.items():
            old = holder.cells.get(key, MISSING)
            if reads.get((holder, key), RESULT) is old:
                widening.label = key if isinstance(key, str) else "list"
                if not equal(joined := widening(old, value), old):
                    widened[holder, key] = joined
        ending = outcome.value
        if not widened:
            known = _extrapolation(widening, count) if outcome.value is NORMAL else {}
            ev.commit({cell: _folded(ev, _substituted(value, known), loop) for cell, value in changes.items()})
            return outcome.value
        ev.commit(widened)
        if _is_spent(ev):
            break
    ev.commit(ev.merged(changes))
    return ending


def _settled(ev: Machine, value: Value, loop: Loop, label: object) -> Value:
    """A value that no longer depends on the tests of one turn."""
    if type(value) is tuple:
        return tuple([_settled(ev, each, loop, label) for each in value])
    return ev.joined(value, label) if any(each.birth.time > loop.start for each in conditions_in(value)) else value


def _extrapolation(widening: Widening, count: Size) -> dict[Atom, Size]:
    """For each size that grows by a fixed step, its value before the last turn."""
    known = {}
    for key, (size, first, second, turn) in widening.made.items():
        if turn == 1 and key in widening.next and isinstance(count, int | Polynomial):
            step = second - first
            if same(widening.next[key] - size, step) and all(
                each.birth.time < widening.loop.start for each in symbols_in(step)
            ):
                known[size.lone_atom] = first + step * (count - 2)
    return known


def _substituted(value: Value, known: dict[Atom, Size]) -> Value:
    kind = type(value)
    if not known:
        return value
    if kind is Tensor and type(value.shape) is tuple:
        return value.like(_substituted(value.shape, known), value.dtype)
    if kind is tuple:
        return tuple(_substituted(each, known) for each in value)
    if kind is Many:
        return Many(value.item, rebuilt(value.count, known.get), value.before, value.after)
    return rebuilt(value, known.get)


def _folded(ev: Machine, value: Value, loop: Loop) -> Value:
    """A list that a loop has built, in which the first and last turns' items are not kept apart without need."""
    if type(value) is not Many or not value.after:
        return value
    join, before = ev.summary(), value.before
    item, count = join.all((value.item, *value.after)), value.count + len(value.after)
    while (
        before
        and (not isinstance(before[-1], Holder) or before[-1].birth.time > loop.start)
        and equal(join(before[-1], item), before[-1])
    ):
        before, count = before[:-1], count + 1
    return Many(item, count, before)
