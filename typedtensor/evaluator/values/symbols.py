"""Sizes, shapes and dtypes that have only a name."""

from enum import Enum
from itertools import count
from typing import Any, NamedTuple

from typedtensor.shapes.dims import AnyRank, Dims, Symbolic, show
from typedtensor.shapes.polynomials import Polynomial, Size, named

_identities = count()


class Loop:
    """A loop whose turns are not told apart. Once it is over, what was made in it stands for many things."""

    def __init__(self, start: int, is_over: bool = False) -> None:
        self.start, self.is_over = start, is_over


class Birth(NamedTuple):
    time: int
    loop: Loop | None = None

    @property
    def is_many(self) -> bool:
        return self.loop is not None and self.loop.is_over


ALWAYS = Birth(-1)


class Kind(Enum):
    DECLARED = "a TypeVar, a NewType, an Axis or a name in one of jaxtyping's strings"
    NAMED = "a size that the user passes, such as `cfg.width`"
    JOINED = "a size on which branches or turns disagree, or that only the values decide"
    OPEN = "a size that the program takes as it comes, such as a dim annotated `Any`"
    INDEX = "a loop's counter"


_VAGUENESS = {Kind.DECLARED: 0, Kind.NAMED: 1, Kind.JOINED: 2, Kind.OPEN: 2, Kind.INDEX: 2}
# An equation that holds only below these is an error.
_LEAST = {Kind.DECLARED: 2, Kind.NAMED: 2, Kind.JOINED: 0, Kind.OPEN: 1, Kind.INDEX: 0}


class Symbol:
    """Where an atom comes from."""

    bound: Any = None  # For a counter, the stop of its `range(stop)`.
    new_type: Any = None  # The `NewType` that it is a size of.
    is_count = False  # Whether it is the number of true elements in a mask.
    is_nameless = False  # Whether it is known by a formula, until a variable gives it a name.
    is_stand_in = False  # Whether it is a dim of a shape whose rank is only being tried.

    def __init__(self, kind: Kind, birth: Birth, least: int | None = None) -> None:
        self.kind, self.birth, self.vagueness = kind, birth, _VAGUENESS[kind]
        self.least = _LEAST[kind] if least is None else least


def new_size(label: str, symbol: Symbol, axis_name: Any = None, is_batch: bool = False) -> Polynomial:
    return named(label, f"{next(_identities):012}", symbol, axis_name, is_batch)


def symbols_in(size: Size) -> list[Symbol]:
    leaves = size.leaves if isinstance(size, Polynomial) else ()
    return [atom.source for atom in leaves if isinstance(atom.source, Symbol)]


def lone_symbol(size: Size) -> Symbol | None:
    atom = size.lone_atom if isinstance(size, Polynomial) else None
    return atom.source if atom and isinstance(atom.source, Symbol) else None


class Lead:
    """A run of dims of unknown length. One with no label is known of nothing at all."""

    def __init__(self, label: str, birth: Birth, is_declared: bool = False) -> None:
        self.label, self.birth, self.is_declared = label, birth, is_declared
        self.split: OpenShape | None = None  # Its last dim and the rest, once it is seen to have one.
        self.length: Size = None
        self.ranks: dict[frozenset[tuple[Lead, int]], int] = {}  # If an op made it, its length for theirs that it got.
        self._dims: dict[int, Polynomial] = {}
        self._skipped = 0

    def rank(self) -> Size:
        if self.length is None:
            self.length = new_size(f"len({self.label or 'shape'})", Symbol(Kind.JOINED, self.birth))
        return self.length

    def dim(self, axis: int) -> Polynomial:
        if axis not in self._dims:
            label = f"{self.label or 'shape'}[{axis - self._skipped * (axis < 0)}]"
            self._dims[axis] = new_size(label, Symbol(Kind.OPEN, self.birth))
        return self._dims[axis]

    def dims(self, rank: int) -> Dims:
        """Its dims if it has this many. One that has been read from the front keeps that name."""
        dims: Any = tuple(
            self._dims.get(axis, None) if axis in self._dims else self.dim(axis - rank) for axis in range(rank)
        )
        return tuple(dims)

    def stand_ins(self, rank: int) -> Dims:
        dims: Any = [self._stand_in(-back) for back in range(rank, 0, -1)]
        return tuple(dims)

    def _stand_in(self, axis: int) -> Polynomial:
        if (key := axis - _APART) not in self._dims:
            symbol = Symbol(Kind.OPEN, self.birth)
            symbol.is_stand_in = True
            self._dims[key] = new_size("Any", symbol)
        return self._dims[key]

    def split_last(self) -> None:
        if self.split is None:
            rest = Lead(self.label, self.birth)
            rest.length, rest._skipped = self.rank() - 1, self._skipped + 1
            rest._dims = {axis + (axis < 0): dim for axis, dim in self._dims.items() if axis != -1 and axis > -_APART}
            self.split = OpenShape((), rest, (self.dim(-1),))

    def __repr__(self) -> str:
        return f"*{self.label}" if self.is_declared and self.label != "..." else "..."


_APART = 1000  # Keeps the stand-ins' keys from those of real axes.


class OpenShape(AnyRank):
    """A shape whose rank is not known."""

    def __init__(self, first: tuple[Size, ...], lead: Lead, last: tuple[Size, ...] = ()) -> None:
        self.first, self.lead, self.last = first, lead, last

    def around(self, middle: Any) -> Any:
        """The shape with some dims, or another open shape, in place of its lead."""
        if isinstance(middle, OpenShape):
            return OpenShape((*self.first, *middle.first), middle.lead, (*middle.last, *self.last))
        return (*self.first, *middle, *self.last)

    def __repr__(self) -> str:
        return show((*self.first, self.lead, *self.last))


def any_shape(birth: Birth, label: str = "") -> Any:
    return OpenShape((), Lead(label, birth))


class DTypeVariable(Symbolic):
    """A `TypeVar` that stands for any dtype at all."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name
