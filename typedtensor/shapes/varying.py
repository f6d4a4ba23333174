"""Sizes that vary from call to call, as `tt.jit(dynamic=True)` traces with them.

A `Varying` passes for the number that it is in this call, and remembers the arithmetic that gave it. Whenever code
learns something of its value, by comparing it or turning it into an `int`, that fact becomes a guard. A trace then
holds for all sizes that keep its guards. So code that knows nothing of this stays right, and only costs traces.
"""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

_serials = count()
_ARITHMETIC = operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod


class SizeExpr:
    """A symbol, or an operator on terms and numbers. `probe` has its values where the symbols are large and random."""

    __slots__ = ("op", "operands", "position", "probe", "serial", "sizes", "value")

    def __init__(self, sizes: Sizes, op: Any, operands: tuple[Any, ...], value: Any, probe: Any) -> None:
        self.sizes, self.op, self.operands, self.value, self.probe = sizes, op, operands, value, probe
        self.position, self.serial = len(sizes.terms), next(_serials)
        sizes.terms.append(self)


class Sizes:
    """The symbols of one trace, all that was computed from them, and the guards on that."""

    def __init__(self, values: Sequence[int], probes: int = 1) -> None:
        """With more `probes`, fewer terms are taken for one by chance, which would leave a needless guard."""
        self.terms: list[SizeExpr] = []
        self.guards: dict[SizeExpr, Any] = {}
        self.is_open = True
        self._known: dict[tuple[Any, ...], Any] = {}
        self._probes, large = probes, partial(random.Random(0).choices, range(1 << 20, 1 << 21), k=probes)
        self.symbols = [Varying(SizeExpr(self, None, (), x, large()), x) for x in values]

    def computed(self, op: Callable[..., Any], *operands: Any) -> Any:
        """The term for an operator. One that agrees with an earlier term or a number, here and at the probes, is that.

        So `B * T * 8 // (B * 8)` is `T`, and every layer of a model has the same shapes. A guard makes that certain.
        """
        key = op, *((type(x), x) for x in operands)
        if key not in self._known:
            value = op(*(x.value if type(x) is SizeExpr else x for x in operands))
            try:
                probe = list(map(op, *(x.probe if type(x) is SizeExpr else [x] * self._probes for x in operands)))
            except (ArithmeticError, TypeError):
                probe = None
            term = same = SizeExpr(self, op, operands, value, probe)
            if type(value) is int and probe is not None:
                twins = (x for x in self.terms if type(x.value) is int and (x.value, x.probe) == (value, probe))
                same = value if set(probe) == {value} else next(twins)  # type: ignore[assignment]
            if same is not term:
                self.guards[SizeExpr(self, operator.eq, (term, same), True, None)] = True
            self._known[key] = same
        return self._known[key]

    def values_at(self, values: Sequence[Any]) -> list[Any] | None:
        """Each term's value for other values of the symbols, or `None` if one then has none."""
        found = list(values)
        try:
            for term in self.terms[len(found) :]:
                found.append(term.op(*[found[x.position] if type(x) is SizeExpr else x for x in term.operands]))
        except ArithmeticError:
            return None
        return found

    def evaluated(self, values: Sequence[Any]) -> list[Any] | None:
        """`values_at`, or `None` if those break a guard."""
        found = self.values_at(values)
        holds = found is not None and all(found[term.position] == value for term, value in self.guards.items())
        return found if holds else None


def _term(number: Any) -> Any:
    return number.term if type(number) in VARYING else float(number) if isinstance(number, float) else int(number)


def at_present(number: Any) -> Any:
    """A number's value in this call, with no guard: for a choice that is right either way."""
    return number.value if type(number) in VARYING else number


def _combined(op: Callable[..., Any], *operands: Any) -> Any:
    varying = [x for x in operands if type(x) in VARYING]
    sizes = varying[0].term.sizes
    are_numbers = all(isinstance(x, int | float) for x in operands)
    if not (are_numbers and all(x.term.sizes is sizes and sizes.is_open for x in varying)):
        if any(hasattr(x, "_spec") for x in operands):
            return NotImplemented  # A tensor takes a varying number as it is.
        return op(*(x.pinned() if type(x) in VARYING else x for x in operands))
    value = op(*map(at_present, operands))
    term = sizes.computed(op, *map(_term, operands))
    if type(term) is SizeExpr and type(value) is bool:
        sizes.guards[term] = term.value
    if type(term) is not SizeExpr or type(value) is bool:
        return value
    return (Varying if isinstance(value, int) else VaryingFloat)(term, value)


def _forward(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _combined(op, *operands)


def _reflected(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: _combined(op, other, self)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.pinned(), *others)


class Varying:
    """`value` is the number in this call, with the name of its axis if it has one.

    Comparing it guards the answer, and hashing or printing it pins its value. Code that looks at sizes only to save
    work uses `shape_key` and `alike`, which do neither.
    """

    __slots__ = ("term", "value")

    def __init__(self, term: SizeExpr, value: Any) -> None:
        self.term, self.value = term, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pinned(self) -> Any:
        """The value, which the trace from now on depends on."""
        if self.term.sizes.is_open:
            self.term.sizes.guards[self.term] = self.term.value
        return self.value

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        return found if name == "name" else getattr(self.pinned(), name)

    def __eq__(self, other: object) -> Any:
        return _combined(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        return _combined(operator.ne, self, other)

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    def __str__(self) -> str:
        return str(self.pinned())

    def __bool__(self) -> bool:
        return bool(_combined(operator.ne, self, 0))

    def __pow__(self, exponent: Any) -> Any:
        is_modest = type(exponent) in (int, float) and abs(exponent) <= 8 and _combined(operator.gt, self, 0)
        return _combined(operator.pow, self, exponent) if is_modest else self.pinned() ** exponent

    def __rpow__(self, base: Any) -> Any:
        return base ** self.pinned()

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(value := self.pinned()), (value,)

    if not TYPE_CHECKING:
        __lt__, __le__, __gt__, __ge__ = map(_forward, (operator.lt, operator.le, operator.gt, operator.ge))
        __neg__, __pos__, __abs__ = map(_forward, (operator.neg, operator.pos, abs))
        __add__, __sub__, __mul__, __truediv__, __floordiv__, __mod__ = map(_forward, _ARITHMETIC)
        __radd__, __rsub__, __rmul__, __rtruediv__, __rfloordiv__, __rmod__ = map(_reflected, _ARITHMETIC)
        __index__, __int__, __float__, __round__ = map(_pinning, (operator.index, int, float, round))
        __floor__, __ceil__, __trunc__, __divmod__ = map(_pinning, (math.floor, math.ceil, math.trunc, divmod))


class VaryingFloat(Varying):
    """Such as `1 / size`. Dispatch tells floats from ints by their class."""

    __slots__ = ()


VARYING: tuple[type, ...] = (Varying, VaryingFloat)


def shape_key(shape: Sequence[Any]) -> tuple[Any, ...]:
    """What a cache files sizes under. A varying one is known by its arithmetic, so that its value stays free."""
    return tuple([size.term if type(size) in VARYING else size for size in shape])


def alike(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """`first == second`, for a shortcut. If they differ now, a call in which they are equal takes the long way."""
    return list(map(at_present, first)) == list(map(at_present, second)) and first == second


def changed(size: Any, change: Callable[[Any], Any]) -> Any:
    """`change(size)`, for a change that gives the same number under another name or none."""
    return type(size)(size.term, change(size.value)) if type(size) in VARYING else change(size)


def bare(size: Any) -> int:
    """`int(size)`, except that a varying size goes on varying."""
    unnamed: int = changed(size, int)
    return unnamed


class SliceRange(NamedTuple):
    start: int
    length: int
    step: int


def slice_range(size: int, part: slice) -> SliceRange:
    """What a slice picks from an axis. It is `range(size)[part]`, in arithmetic that a varying size can follow."""
    if Varying not in map(type, (size, part.start, part.stop)):
        picked = range(size)[part]
        return SliceRange(picked.start, len(picked), picked.step)
    step = 1 if part.step is None else int(part.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: int) -> int:
        return default if bound is None else max(bound + size, low) if bound < 0 else min(bound, high)

    start, stop = clamped(part.start, low if step > 0 else high), clamped(part.stop, high if step > 0 else low)
    gap = stop - start if step > 0 else start - stop
    return SliceRange(start, bare((gap + abs(step) - 1) // abs(step)) if gap > 0 else 0, step)
