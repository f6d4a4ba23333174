"""Inferred dims: sizes that nobody declared, named by where the program keeps them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from typedtensor.shapes.dims import VARYING
from typedtensor.shapes.polynomials import SOFT, Atom, Polynomial, Size, named, rebuilt

LENGTH = ".__len__()"


class Kind(IntEnum):
    # A declared dim that has passed through an `Any`. It keeps its name, but may meet any other.
    DECLARED = 0
    # A size that the program chose, such as `cfg.hidden`. Strict mode asks why two of these should be equal.
    NAMED = 1
    # A size that the program takes as it comes, such as a dim annotated `Any`. It is whatever it first meets.
    OPEN = 2


@dataclass(frozen=True)
class Origin:
    """`path` is a variable of `scope` and the steps from it, as in `("cfg", ".widths", "[0]")`.

    `line` tells apart the values that a local variable has. It is 0 for a parameter, for `self` and for a global.
    """

    kind: Kind
    scope: str
    path: tuple[str, ...]
    line: int = 0

    @property
    def vagueness(self) -> int:
        return max(self.kind, Kind.NAMED)


def inferred(kind: Kind, scope: str, *path: str, line: int = 0) -> Polynomial:
    spelling = re.sub(rf"(.*){re.escape(LENGTH)}", r"len(\1)", "".join(path))
    return named(spelling, f"{scope}:{line}", Origin(kind, scope, path, line))


def origin_of(size: object) -> Origin | None:
    """Where a size comes from, if it is one inferred dim and no more."""
    atom = size.lone_atom if isinstance(size, Polynomial) else None
    return atom.source if atom and isinstance(atom.source, Origin) and atom.source.path else None


def extended(holder: object, *steps: str, kind: Kind = Kind.NAMED) -> Size:
    """The size that lies some steps on from an object, which is itself named as an inferred dim is."""
    origin = origin_of(holder)
    if origin is None:
        return VARYING
    origin = replace(origin, kind=max(origin.kind, kind, Kind.OPEN if ".shape" in steps else kind))
    return inferred(origin.kind, origin.scope, *origin.path, *steps, line=origin.line)


def is_inferred(size: object) -> bool:
    return isinstance(size, Polynomial) and size.vagueness > 0


def has_kind(size: object, kind: Kind) -> bool:
    atoms = size.leaves if isinstance(size, Polynomial) else ()
    return any(isinstance(atom.source, Origin) and atom.source.kind is kind for atom in atoms)


def softened(size: Size) -> Size:
    """A declared size as an inferred one, which passes where it meets another that is declared."""
    if type(size) is int and size <= 0:  # It may mean something else, as -1 does to a reshape.
        return VARYING if size else size
    return size * SOFT if isinstance(size, int | Polynomial) and not is_inferred(size) else size


def forgetting(size: Size, is_gone: Callable[[Origin], bool]) -> Size:
    """`size`, unless it names something that has no one value where it is going."""

    def value(atom: Atom) -> Size | None:
        return VARYING if isinstance(atom.source, Origin) and is_gone(atom.source) else None

    return rebuilt(size, value)
