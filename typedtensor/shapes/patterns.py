"""Reading the patterns of `einsum` and of einops. Nothing here knows a size."""

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from typedtensor.shapes.dims import Symbolic
from typedtensor.shapes.errors import ShapeError, Undecided

ELLIPSIS = "..."
MOST_INDICES = 52  # As many as NumPy can find an order of products for.

Term: TypeAlias = tuple[str, ...]


def _sides(op: str, pattern: object) -> tuple[str, str]:
    if isinstance(pattern, Symbolic):
        raise Undecided
    if not isinstance(pattern, str):
        raise ShapeError(f"{op}: the pattern must be a string, got {type(pattern).__name__}")
    if pattern.count("->") != 1:
        raise ShapeError(f"{op}: the pattern {pattern!r} must have one ->, with the result's indices after it")
    left, right = pattern.split("->")
    return left, right


class Contraction(NamedTuple):
    """The indices of each of an einsum's operands, and of its result."""

    operands: tuple[Term, ...]
    result: Term


def contraction(op: str, pattern: str, all_vectors: bool) -> Contraction:
    """Indices are words if any term has a space in it, and otherwise letters.

    Terms of one index have no room for a space. So if all operands are vectors, a space anywhere will do.
    """
    left, right = _sides(op, pattern)
    return _contraction(op, pattern, (*left.split(","), right), all_vectors)


@lru_cache(maxsize=1024)
def _contraction(op: str, pattern: str, texts: tuple[str, ...], all_vectors: bool) -> Contraction:
    in_words = any(len(text.split()) > 1 for text in texts) or (all_vectors and " " in pattern)
    index = r"\.\.\.|[^\W\d]\w*" if in_words else r"\.\.\.|[^\W\d_]"
    fault = f"{op}: in {pattern!r},"
    if stray := "".join(re.sub(index, "", text) for text in texts).split():
        raise ShapeError(f"{fault} {stray[0][0]!r} is not an index, a comma between operands or ...")
    *operands, result = terms = [tuple(re.findall(index, text)) for text in texts]
    if any(term.count(ELLIPSIS) > 1 for term in terms):
        raise ShapeError(f"{fault} a term has ... twice")
    given = [name for term in operands for name in term]
    hint = "; a space inside a term makes all indices words" if in_words and any(len(x) == 1 for x in terms) else ""
    for name in result:
        if result.count(name) > 1:
            raise ShapeError(f"{fault} the result has the index {name} twice")
        if name not in (*given, ELLIPSIS):
            raise ShapeError(f"{fault} the result's index {name} is in no operand{hint}")
    for name in given if len(operands) > 1 else ():
        if given.count(name) == 1 and name not in result:
            raise ShapeError(
                f"{fault} the index {name} occurs once and is not in the result, which is nearly always a typo; "
                "if it is meant, sum that operand first"
            )
    return Contraction(tuple(operands), result)


# One axis of an einops pattern: the names and numbers whose product it is, or `...` standing alone.
Group: TypeAlias = tuple[str, ...] | str


def _groups(op: str, pattern: str, side: str) -> list[Group]:
    fault = f"{op}: in {pattern!r},"
    if re.search("[()]", re.sub(r"\([^()]*\)", "", side)):
        raise ShapeError(f"{fault} brackets must be balanced, and not nested")
    groups: list[Group] = []
    for text in re.findall(r"\([^()]*\)|[^ ()]+", side):
        names = text.strip("()").split()
        for name in names:
            is_name = name.isidentifier() and name == name.strip("_")
            if not (is_name or name == ELLIPSIS or (name.isdecimal() and int(name))):
                raise ShapeError(f"{fault} {name!r} is not a name, a positive number or ...")
        groups.append(text if text == ELLIPSIS else tuple(name for name in names if name != "1"))
    names = names_in(groups)
    if repeated := [name for name in names if names.count(name) > 1 and not name.isdecimal()]:
        raise ShapeError(f"{fault} one side has {repeated[0]} twice")
    return groups


def names_in(groups: list[Group]) -> list[str]:
    return [name for group in groups for name in ((group,) if isinstance(group, str) else group)]


def rearrangement(op: str, pattern: str) -> tuple[list[Group], list[Group]]:
    """The axes on each side of an einops pattern."""
    before, after = (_groups(op, pattern, side) for side in _sides(op, pattern))
    if ELLIPSIS in names_in(before) and ELLIPSIS not in before:
        raise ShapeError(f"{op}: in {pattern!r}, ... may be in brackets only on the right")
    return before, after
