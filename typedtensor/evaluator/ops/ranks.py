"""Running a rule on shapes whose rank is not known, such as `tuple[*Lead, D]`.

Rules know nothing of these. A rule is run at each likely rank, with stand-ins for the dims that are not spelt out.
It fails only if it fails at every rank, and its result is what the results at all ranks have in common.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

from typedtensor.evaluator.ops.meetings import Meetings
from typedtensor.evaluator.state.machine import Machine
from typedtensor.evaluator.values.objects import Tensor, equal
from typedtensor.evaluator.values.symbols import Lead, OpenShape, symbols_in
from typedtensor.shapes.dims import UNKNOWN, VARYING, Dims, Repeated, Unknown
from typedtensor.shapes.errors import DTypeError, ShapeError, Undecided
from typedtensor.shapes.polynomials import Size
from typedtensor.shapes.spec import Spec

_RANKS = tuple(range(7))
_MOST_LEADS = 3  # Each more multiplies the ranks to try before a call can be called wrong.

Run = Callable[[Any], tuple[Any, Meetings]]


class _Trial(NamedTuple):
    leads: dict[Lead, Dims]
    result: Any
    meetings: Meetings


class Learnt(Exception):
    """The rule has shown something of a rank, and is to be run again."""


def at_every_rank(ev: Machine, run: Run, arguments: Any, may_learn: bool = True) -> tuple[Any, Meetings]:
    """What `run` gives for `arguments`, as far as that holds whatever their ranks."""
    leads = list(dict.fromkeys(_leads_in(arguments)))
    if len(leads) > _MOST_LEADS:
        raise Undecided
    errors: list[Exception] = []

    def trials(ranks: Iterable[Sequence[int]], most: int) -> list[_Trial]:
        found = []
        for each in ranks:
            dims = {lead: lead.stand_ins(rank) for lead, rank in zip(leads, each, strict=True)}
            try:
                found.append(_Trial(dims, *run(_expanded(arguments, dims))))
            except (ShapeError, DTypeError, IndexError) as error:
                errors.append(error)
            if len(found) == most:
                break
        return found

    # A few ranks that pass are enough to show how the result goes with them.
    found = trials(((rank,) * len(leads) for rank in _RANKS[:-1]), most=3) + trials([_RANKS[-1:] * len(leads)], most=1)
    if len(leads) > 1:
        uneven = [each for each in product((0, 2, 3), repeat=len(leads)) if len(set(each)) > 1]
        found = trials(uneven, most=len(uneven)) + found
        if len(found) < len(uneven):  # It is particular about ranks, so those that it takes may have been passed over.
            found = trials(product(_RANKS, repeat=len(leads)), most=len(_RANKS) ** len(leads))
    if not found:
        run(_expanded(arguments, {lead: (_Spelling(repr(lead)),) for lead in leads}))
        raise errors[0]
    if may_learn and len(leads) == 1 and not leads[0].is_declared:
        _learn(ev, leads[0], [len(each.leads[leads[0]]) for each in found])
    found[0].meetings.keep_shared(each.meetings for each in found[1:])
    return _common(ev, [each.result for each in found], found), found[0].meetings


def _learn(ev: Machine, lead: Lead, ranks: list[int]) -> None:
    if lead.birth.is_many:
        return
    if len(ranks) == 1 and ranks[0] < _RANKS[-1]:
        ev.knowledge = ev.knowledge.requiring(lead.rank(), ranks[0])
        if type(ev.knowledge.shape(OpenShape((), lead))) is tuple:
            raise Learnt
    elif ranks[0] > 0:
        lead.split_last()
        raise Learnt


class _Spelling(Unknown):
    """One dim that prints as all those of a shape that are not spelt out, for a message."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _leads_in(value: Any) -> list[Lead]:
    if isinstance(value, Spec | Repeated):
        return _leads_in(value.shape if isinstance(value, Spec) else value.member)
    if type(value) in (tuple, list):
        return [lead for member in value if type(member) is not int for lead in _leads_in(member)]
    return [value.lead] if type(value) is OpenShape else []


def _expanded(value: Any, leads: dict[Lead, Any]) -> Any:
    kind = type(value)
    if kind is Tensor:
        return value if type(value.shape) is tuple else value.like(_expanded(value.shape, leads), value.dtype)
    if kind is tuple or kind is list:
        return kind([_expanded(member, leads) for member in value])
    if kind is Repeated:
        return Repeated(_expanded(value.member, leads), value.count)
    return value.around(leads[value.lead]) if kind is OpenShape else value


def _common(ev: Machine, results: list[Any], trials: list[_Trial]) -> Any:
    first = results[0]
    if isinstance(first, Spec):
        return Spec(_common_shape(ev, [result.shape for result in results], trials), first.dtype)
    if isinstance(first, Repeated):
        return Repeated(_common(ev, [result.member for result in results], trials))
    if type(first) is tuple:
        return tuple(_common(ev, list(members), trials) for members in zip(*results, strict=False))
    return first


def _common_shape(ev: Machine, shapes: list[Dims], trials: list[_Trial]) -> Any:
    if not all(type(shape) is tuple for shape in shapes):
        raise Undecided
    if len(set(map(len, shapes))) == 1:
        return tuple(map(_common_dim, zip(*shapes, strict=True)))
    for lead in trials[0].leads:
        if ends := _around([each.leads[lead] for each in trials], shapes):
            return OpenShape(ends[0], lead, ends[1])
    first, last = _known(zip(*shapes, strict=False)), _known(zip(*map(reversed, shapes), strict=False))[::-1]
    first = first[: min(map(len, shapes)) - len(last)]
    lead = Lead("...", ev.birth(), True) if all(each.is_declared for each in trials[0].leads) else Lead("", ev.birth())
    for trial, shape in zip(trials, shapes, strict=True):
        given = frozenset((each, len(dims)) for each, dims in trial.leads.items())
        lead.ranks[given] = len(shape) - len(first) - len(last)
    return OpenShape(first, lead, last)


def _known(columns: Iterable[Sequence[Size]]) -> tuple[Size, ...]:
    dims = [*map(_common_dim, columns), UNKNOWN]
    return tuple(dims[: next(at for at, dim in enumerate(dims) if isinstance(dim, Unknown))])


def _around(leads: list[Dims], shapes: list[Dims]) -> tuple[Dims, Dims] | None:
    """The dims before and after the lead, if each shape has its lead whole and the same dims around it."""
    extra, pairs = len(shapes[-1]) - len(leads[-1]), list(zip(shapes, leads, strict=True))
    if any(len(shape) - len(lead) != extra for shape, lead in pairs):
        return None
    for before in range(extra + 1):
        if all(all(map(equal, shape[before:], lead)) for shape, lead in pairs):
            rests = [(*shape[:before], *shape[before + len(lead) :]) for shape, lead in pairs]
            rest = tuple(map(_common_dim, zip(*rests, strict=True)))
            return rest[:before], rest[before:]
    return None


def _common_dim(dims: Sequence[Size]) -> Size:
    first = dims[0]
    if any(dim is UNKNOWN for dim in dims):
        return UNKNOWN
    is_steady = all(equal(dim, first) for dim in dims) and not any(each.is_stand_in for each in symbols_in(first))
    return first if is_steady else VARYING
