"""Running a rule on shapes whose rank is not known, such as `tuple[*Lead, D]`.

Rules know nothing of these. A rule is run at each likely rank, with stand-ins for the dims that are not spelt out.
It fails only if it fails at every rank, and its result is what the results at all ranks have in common.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from typedtensor.mypy_plugin.from_types import GenericShape
from typedtensor.mypy_plugin.inferred import Kind, extended, inferred
from typedtensor.shapes.dims import UNKNOWN, VARYING, Dims, Repeated, Unknown
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.polynomials import Polynomial, Size, same
from typedtensor.shapes.spec import Spec

RANKS = range(7)
MAX_SHAPES = 3  # Each more multiplies the ranks to try before a call can be called wrong.

Expansion = dict[GenericShape, Dims]


def open_shapes_in(value: Any) -> list[GenericShape]:
    if isinstance(value, Spec):
        return open_shapes_in(value.shape)
    if isinstance(value, Repeated):
        return open_shapes_in(value.member)
    if type(value) in (tuple, list):
        return list(dict.fromkeys(shape for member in value for shape in open_shapes_in(member)))
    return [value] if isinstance(value, GenericShape) else []


def at_every_rank(run: Callable[[Any], Any], arguments: Any) -> Any:
    """What `run` gives for `arguments`, as far as that holds whatever their ranks."""
    shapes = open_shapes_in(arguments)
    leads = list(dict.fromkeys(shape.lead for shape in shapes))
    if len(leads) > MAX_SHAPES:
        raise Undecided
    errors: list[ShapeError | DTypeError] = []

    def outcomes(counts: Iterator[Sequence[int]]) -> Iterator[tuple[Expansion, Any]]:
        for each in counts:
            expansion = {shape: _spelt_out(shape, each[leads.index(shape.lead)]) for shape in shapes}
            try:
                yield expansion, run(_replaced(arguments, expansion))
            except (ShapeError, DTypeError) as error:
                errors.append(error)
            except IndexError:
                continue

    found = list(outcomes(product(RANKS, repeat=len(leads)))) if len(leads) < MAX_SHAPES else []
    found = found or list(outcomes((count,) * len(leads) for count in RANKS))
    if found:
        return _common([result for _, result in found], [expansion for expansion, _ in found])
    if len(leads) == MAX_SHAPES and any(outcomes(product(RANKS, repeat=len(leads)))):
        raise Undecided
    spelt: dict[GenericShape, Any] = {each: (*each.first, _Spelling(each.lead_name), *each.last) for each in shapes}
    run(_replaced(arguments, spelt))
    raise errors[0] if errors else Undecided


class _Spelling(Unknown):
    """One dim that prints as all those of a shape that are not spelt out, for a message."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _spelt_out(shape: GenericShape, count: int) -> Dims:
    if shape.holder is not None:
        middle = [extended(shape.holder, ".shape", f"[{-back}]") for back in range(count, 0, -1)]
    elif shape.is_generic:
        middle = [inferred(Kind.OPEN, _STAND_IN, shape.lead_name, f"[{-back}]") for back in range(count, 0, -1)]
    else:
        middle = [UNKNOWN] * count
    return (*shape.first, *middle, *shape.last)


_STAND_IN = "<lead>"


def _replaced(value: Any, expansion: Expansion) -> Any:
    if isinstance(value, Spec):
        return Spec(_replaced(value.shape, expansion), value.dtype)
    if isinstance(value, Repeated):
        return Repeated(_replaced(value.member, expansion), value.count)
    if type(value) in (tuple, list):
        return type(value)(_replaced(member, expansion) for member in value)
    return expansion[value] if isinstance(value, GenericShape) else value


def _common(results: list[Any], expansions: list[Expansion]) -> Any:
    first = results[0]
    if isinstance(first, Spec):
        return Spec(_common_shape([result.shape for result in results], expansions), first.dtype)
    if isinstance(first, Repeated):
        return Repeated(_common([result.member for result in results], expansions))
    if type(first) is tuple:
        return tuple(_common(list(members), expansions) for members in zip(*results, strict=False))
    return first


def _common_shape(shapes: list[Dims], expansions: list[Expansion]) -> Any:
    if not all(isinstance(shape, tuple) for shape in shapes):
        raise Undecided
    for given in expansions[0]:
        leads = [each[given][len(given.first) : len(each[given]) - len(given.last)] for each in expansions]
        if (given.is_generic or given.holder is not None) and (ends := _around(leads, shapes)):
            return given.between(*ends)
    if len({len(shape) for shape in shapes}) == 1:
        return tuple(map(_common_dim, zip(*shapes, strict=True)))
    last: list[Size] = []
    for dims in zip(*map(reversed, shapes), strict=False):
        if isinstance(dim := _common_dim(dims), Unknown):
            break
        last.insert(0, dim)
    return GenericShape(None, last=tuple(last))


def _around(leads: list[Dims], shapes: list[Dims]) -> tuple[Dims, Dims] | None:
    """The dims before and after the lead, if each shape has its lead whole and the same dims around it."""
    extra = len(shapes[-1]) - len(leads[-1])
    if len(set(map(len, leads))) < 2 or any(len(s) - len(lead) != extra for s, lead in zip(shapes, leads, strict=True)):
        return None
    for before in range(extra + 1):
        pairs = list(zip(shapes, leads, strict=True))
        if all(all(map(same, shape[before:], lead)) for shape, lead in pairs):
            rests = [(*shape[:before], *shape[before + len(lead) :]) for shape, lead in pairs]
            rest = tuple(map(_common_dim, zip(*rests, strict=True)))
            return rest[:before], rest[before:]
    return None


def _common_dim(dims: Sequence[Size]) -> Size:
    first = dims[0]
    if any(dim is UNKNOWN for dim in dims):
        return UNKNOWN
    stands_in = isinstance(first, Polynomial) and any(atom.identity.startswith(_STAND_IN) for atom in first.leaves)
    return first if not stands_in and all(dim is first or same(dim, first) for dim in dims) else VARYING
