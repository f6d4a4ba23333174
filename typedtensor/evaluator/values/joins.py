"""One value that stands for two, where branches or the turns of a loop meet."""

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from numbers import Real
from typing import Any

from typedtensor.evaluator import limits
from typedtensor.evaluator.values.objects import (
    BOUND,
    ITEMS,
    LAYER,
    MISSING,
    OTHERS,
    Array,
    Choice,
    Condition,
    Dict,
    Holder,
    Instance,
    List,
    Many,
    Marker,
    Opaque,
    Tensor,
    Value,
    alternatives,
    equal,
    is_size,
    key_of,
)
from typedtensor.evaluator.values.symbols import Birth, Kind, Loop, OpenShape, Symbol, any_shape, new_size
from typedtensor.shapes.axes import name_of
from typedtensor.shapes.dims import UNKNOWN, VARYING, Unknown
from typedtensor.shapes.polynomials import Size, batch_atoms

Lineages = Callable[[Any, Any], Hashable]
_KINDS = 4  # The most values of different kinds that a join keeps.


class Join:
    """Sizes that differ become a new one, which is the same wherever two differ in the same way.

    The result is the first value itself, if that already stands for the second.
    """

    def __init__(self, birth: Birth, lineages: Lineages, sizes: dict[Hashable, Size] | None = None) -> None:
        self.birth, self.lineages, self.sizes = birth, lineages, {} if sizes is None else sizes
        self.label = "size"
        self._objects: dict[tuple[Holder, Holder], Holder] = {}
        self._depth = 0

    def size(self, a: Size, b: Size, label: str) -> Size:
        key = key_of((a, b))
        if key not in self.sizes:
            name = name_of(a) if name_of(a) == name_of(b) else None
            is_batch = bool(batch_atoms(a) and batch_atoms(b))
            self.sizes[key] = new_size(label, Symbol(Kind.JOINED, self.birth), name, is_batch)
        return self.sizes[key]

    def opaque(self, a: Value, b: Value) -> Value:
        kinds = set(map(_kind_of, (a, b)))
        return Opaque(
            self.birth,
            self.label,
            None if None in kinds else kinds.pop() if len(kinds) == 1 else Real if kinds == {Real, float} else object,
        )

    def all(self, values: Iterable[Value]) -> Value:
        return reduce(self, values)

    def __call__(self, a: Value, b: Value) -> Value:
        if b is MISSING or equal(a, b):
            return a
        if a is MISSING:
            return b
        if type(a) is Choice or type(b) is Choice or _family(a) is not _family(b):
            return self._mixed(a, b)
        if is_size(a):
            return self._dim(a, b, self.label)
        if type(a) is Tensor:
            return self._tensors(a, b)
        if type(a) is Array and a.is_scalar == b.is_scalar:
            joined = self._tensors(first := Tensor(a.shape, a.dtype), Tensor(b.shape, b.dtype))
            return a if joined is first else Array(joined.shape, joined.dtype, a.is_scalar)
        if type(a) in (tuple, Many):
            return self._sequences(a, b)
        if type(a) in (List, Dict, Instance):
            return self._holders(a, b)
        return Choice(Condition(self.birth), a, b) if type(a) in (bool, Marker) else self.opaque(a, b)

    def _mixed(self, a: Value, b: Value) -> Value:
        """One value of each family, and which of them it is goes with nothing."""
        given = [each for each in (*alternatives(a), *alternatives(b)) if each is not MISSING]
        if any(_family(each) is Opaque for each in given):
            return self.opaque(a, b)
        families: dict[object, Value] = {}
        for each in given:
            family = key_of(each) if type(each) in (bool, Marker) else _family(each)
            families[family] = self(families[family], each) if family in families else each
        kept = list(families.values())
        if len(kept) > _KINDS:
            return self.opaque(a, b)
        if _is_guess(a) and list(map(id, alternatives(a))) == list(map(id, kept)):
            return a
        return reduce(lambda yes, no: Choice(Condition(self.birth), yes, no), kept)

    def _dim(self, a: Size, b: Size, label: str) -> Size:
        if isinstance(a, Unknown) or equal(a, b):
            return a
        return b if isinstance(b, Unknown) else self.size(a, b, label)

    def _tensors(self, a: Tensor, b: Tensor) -> Tensor:
        shape = self._shapes(a.shape, b.shape)
        dtype = a.dtype if a.dtype is b.dtype else UNKNOWN
        lineage = a.lineage if a.lineage == b.lineage else self.lineages(a.lineage, b.lineage)
        is_same = equal(shape, a.shape) and dtype is a.dtype and lineage == a.lineage
        return a if is_same else Tensor(shape, dtype, lineage, a.is_sparse)

    def _shapes(self, a: Any, b: Any) -> Any:
        def dims(left: tuple[Size, ...], right: tuple[Size, ...], start: int) -> tuple[Size, ...]:
            pairs = enumerate(zip(left, right, strict=True), start)
            return tuple(self._dim(x, y, f"{self.label}.shape[{axis}]") for axis, (x, y) in pairs)

        if type(a) is type(b) is tuple and len(a) == len(b):
            return dims(a, b, 0)
        left, right = (each.last if isinstance(each, OpenShape) else each for each in (a, b))
        count = min(len(left), len(right))
        last = dims(left[len(left) - count :], right[len(right) - count :], -count)
        if isinstance(a, OpenShape) and count == len(left) and self.keeps_lead(a, b):
            return OpenShape(a.first, a.lead, last)
        return OpenShape((), any_shape(self.birth).lead, last)

    def keeps_lead(self, a: OpenShape, b: Any) -> bool:
        return isinstance(b, OpenShape) and a.lead is b.lead and equal(a.first, b.first) and len(a.last) == len(b.last)

    def _sequences(self, a: Value, b: Value) -> Value:
        if type(a) is type(b) is tuple and len(a) == len(b):
            joined = tuple(map(self, a, b))
            return a if all(x is y for x, y in zip(joined, a, strict=True)) else joined
        (before, middle, length), (other_before, other_middle, other_length) = _parts(a), _parts(b)
        kept = 0
        while kept < min(len(before), len(other_before)) and equal(before[kept], other_before[kept]):
            kept += 1
        items = (*middle, *before[kept:], *other_middle, *other_before[kept:])
        item = Summary(self.birth, self.lineages).all(items)
        count = self._dim(length - kept, other_length - kept, f"len({self.label})")
        is_same = type(a) is Many and item is a.item and equal(count, a.count) and kept == len(before) and not a.after
        return a if is_same else Many(item, count, before[:kept])

    def _record(self, a: Any, b: Any) -> Value:
        return type(a)(
            *(
                x if equal(x, y) else self(x, y) if is_size(x) and is_size(y) else UNKNOWN
                for x, y in zip(a, b, strict=True)
            )
        )

    def _holders(self, a: Any, b: Any) -> Value:
        if (a, b) in self._objects:
            return self._objects[a, b]
        if self._depth > limits.NESTING:
            return Opaque(self.birth, self.label)
        self._objects[a, b] = a
        self._depth += 1
        cells = {
            key: self._cell(key, a.cells.get(key, MISSING), b.cells.get(key, MISSING)) for key in a.cells | b.cells
        }
        self._depth -= 1
        if self.keeps_holder(a) and all(equal(value, a.cells.get(key, MISSING)) for key, value in cells.items()):
            return a
        made: Any
        if type(a) is Instance:
            made = Instance(self.birth, a.cls, cells)
        elif type(a) is List:
            made = List(self.birth, cells[ITEMS], a.kind)
        else:
            made = Dict(
                self.birth, cells if a.cells.keys() == b.cells.keys() else {OTHERS: Opaque(self.birth), **cells}
            )
        made.originals = (*(a.originals or [a]), *(b.originals or [b]))[: limits.ITEMS]
        self._objects[a, b] = made
        return made

    def keeps_holder(self, a: Holder) -> bool:
        return a.birth is self.birth or a.birth.is_many

    def _cell(self, key: object, a: Value, b: Value) -> Value:
        if key is BOUND:
            return a if equal(a, b) else ()
        if key is LAYER and type(a) is type(b) and hasattr(a, "_fields"):
            return a if equal(a, b) else self._record(a, b)
        return self(a, b)


class Summary(Join):
    """A join that stands for many values at once, such as the items of a list, so nothing is asked of what differs."""

    def __init__(self, birth: Birth, lineages: Lineages) -> None:
        super().__init__(Birth(birth.time, Loop(birth.time, is_over=True)), lineages)

    def size(self, a: Size, b: Size, label: str) -> Size:
        return VARYING

    def opaque(self, a: Value, b: Value) -> Value:
        return a if type(a) is Opaque and a.birth.loop and _covers(a, b) else super().opaque(a, b)

    def keeps_holder(self, a: Holder) -> bool:
        return a.birth.loop is not None

    def keeps_lead(self, a: OpenShape, b: Any) -> bool:
        return (a.lead.birth.loop is not None and not a.first) or super().keeps_lead(a, b)


class Widening(Join):
    """The join of a loop's state with what one more turn makes of it. It notes the sizes that grow by fixed steps."""

    def __init__(self, birth: Birth, lineages: Lineages, loop: Loop) -> None:
        super().__init__(birth, lineages)
        self.loop, self.turn = loop, 0
        self.made: dict[Hashable, tuple[Size, Size, Size, int]] = {}  # Each new size, the two it came from, and when.
        self.next: dict[Hashable, Size] = {}  # What this turn made of each.

    def start_turn(self) -> None:
        self.turn += 1
        self.sizes, self.next, self._objects = {}, {}, {}

    def size(self, a: Size, b: Size, label: str) -> Size:
        if key_of(a) in self.made and equal(self.next.setdefault(key_of(a), b), b):
            return a
        if self.turn > limits.WIDENINGS - 1:
            return VARYING
        made = super().size(a, b, label)
        self.made[key_of(made)] = made, a, b, self.turn
        return made

    def opaque(self, a: Value, b: Value) -> Value:
        return a if type(a) is Opaque and self._is_own(a.birth) and _covers(a, b) else super().opaque(a, b)

    def keeps_lead(self, a: OpenShape, b: Any) -> bool:
        return (self._is_own(a.lead.birth) and not a.first) or super().keeps_lead(a, b)

    def keeps_holder(self, a: Holder) -> bool:
        return self._is_own(a.birth)

    def _is_own(self, birth: Birth) -> bool:
        return birth is self.birth or birth.time > self.loop.start


def _kind_of(value: Value) -> type | None:
    if type(value) is Opaque:
        return value.kind
    if type(value) is Choice:
        return None if None in map(_kind_of, alternatives(value)) else object
    return type(value) if type(value) in (float, str) else Real if is_size(value) else object if value is None else None


def _covers(a: Opaque, b: Value) -> bool:
    return (
        a.kind is None
        or a.kind is _kind_of(b)
        or (a.kind is object and _kind_of(b) is not None)
        or (a.kind, _kind_of(b)) == (Real, float)
    )


def _family(value: Value) -> object:
    """What two values must share for one to stand for both."""
    kind = type(value)
    if kind is Instance:
        return value.cls
    if is_size(value):
        return int
    if kind in (tuple, Many):
        return tuple
    return Opaque if kind is float else kind


def _is_guess(value: Value) -> bool:
    return type(value) is not Choice or (not value.condition.is_free and _is_guess(value.yes) and _is_guess(value.no))


def _parts(sequence: Value) -> tuple[tuple[Value, ...], tuple[Value, ...], Size]:
    if type(sequence) is tuple:
        return sequence, (), len(sequence)
    return sequence.before, (sequence.item, *sequence.after), sequence.length
