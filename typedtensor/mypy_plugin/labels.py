"""How mypy is made to carry inferred dims: each is an `Any` with a label.

To mypy such a dim is just `Any`, so it fits every declared one. The label rides along through attributes, generic
calls, other modules and the cache. But all `Any`s are equal to mypy, and where it merges two it keeps either label.
So wherever two types can merge, the plugin does the merging itself: see `flow.py` and `containers.py`.
"""

import json
from fractions import Fraction
from functools import lru_cache
from typing import Any

from mypy.types import AnyType, Type, TypeOfAny

from typedtensor.mypy_plugin.inferred import Kind, Origin, inferred, softened
from typedtensor.shapes.dims import UNKNOWN, VARYING, AnyRank
from typedtensor.shapes.polynomials import Atom, Floor, Polynomial, Size, floor_atom, hardened, named

ANY = AnyType(TypeOfAny.special_form)

_PREFIX = "typedtensor:"


class Tail(AnyRank):
    """A shape of unknown rank that ends in `last`. `holder` names the tensor whose dims come before those."""

    def __init__(self, holder: Polynomial | None, last: tuple[Size, ...]) -> None:
        self.holder, self.last = holder, last


def labelled(value: Size | tuple[Size, ...] | Tail) -> AnyType:
    """The `Any` that stands for a size or a shape."""
    if value is UNKNOWN:
        return ANY
    label = _PREFIX + json.dumps(_encoded(value), separators=(",", ":"))
    # An Any that is itself from an unfollowed import would be an error under `disallow_any_unimported`.
    return AnyType(TypeOfAny.from_another_any, AnyType(TypeOfAny.from_unimported_type, missing_import_name=label))


def label_of(typ: Type) -> str | None:
    label = typ.missing_import_name if isinstance(typ, AnyType) else None
    return label if label and label.startswith(_PREFIX) else None


def meaning(typ: Type) -> Any:
    """What a labelled `Any` stands for. Any other type gives `UNKNOWN`."""
    label = label_of(typ)
    return _parsed(label) if label else UNKNOWN


def is_known(typ: AnyType) -> bool:
    """Whether an `Any` stands for an inferred dim, or for a shape of them."""
    value = meaning(typ)
    return not any(each is UNKNOWN or isinstance(each, Tail) for each in (value if type(value) is tuple else [value]))


@lru_cache(maxsize=4096)
def _parsed(label: str) -> Any:
    return _decoded(json.loads(label.removeprefix(_PREFIX)))


def _encoded(value: Any) -> Any:
    if isinstance(value, Tail):
        return {"holder": _encoded(value.holder), "last": _encoded(value.last)}
    if isinstance(value, tuple):
        return {"dims": list(map(_encoded, value))}
    value = hardened(value)
    if isinstance(value, Polynomial):
        return [
            [number.numerator, number.denominator, [[_encoded_atom(atom), power] for atom, power in monomial]]
            for monomial, number in value.terms.items()
        ]
    return value if isinstance(value, int) else "varying" if value is VARYING else None


def _encoded_atom(atom: Atom) -> list[Any]:
    source = atom.source
    if isinstance(source, Floor):
        return ["floor", *map(_encoded, source)]
    if isinstance(source, Origin) and source.path:
        return [source.kind, source.scope, source.line, *source.path]
    return ["declared", atom.label, atom.identity]


def _decoded(data: Any) -> Any:
    match data:
        case {"dims": dims}:
            return tuple(map(_decoded, dims))
        case {"holder": holder, "last": last}:
            return Tail(holder and _decoded(holder), _decoded(last))
    return softened(_decoded_size(data))


def _decoded_size(data: Any) -> Size:
    if not isinstance(data, list):
        return VARYING if data == "varying" else UNKNOWN if data is None else data
    return Polynomial(
        {
            tuple((_decoded_atom(atom), power) for atom, power in monomial): Fraction(above, below)
            if below > 1
            else above
            for above, below, monomial in data
        }
    )


def _decoded_atom(data: list[Any]) -> Atom:
    match data:
        case ["floor", dividend, divisor]:
            size = floor_atom(_decoded_size(dividend), _decoded_size(divisor))
        case ["declared", label, identity]:
            size = named(label, identity, Origin(Kind.DECLARED, "", ()))
        case [kind, scope, line, *path]:
            size = inferred(Kind(kind), scope, *path, line=line)
    atom: Atom = size.lone_atom
    return atom


VARIES = labelled(VARYING)
