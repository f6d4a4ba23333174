"""Ops with several results.

Such an op's rule gives a tuple of specs, and its kernel a tuple of arrays. To dispatch, the tape and the graph, that
tuple is one value, a bundle, out of which `RESULT` picks. So none of them needs a second way to hold a call.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import itemgetter
from typing import Any

from typedtensor.primitives.base import Apply, ArrayFunction, Bundle, Call, Part, Primitive, RecordedCall, TensorLike
from typedtensor.primitives.fusible.elementwise import ADD
from typedtensor.shapes.spec import Spec


class Result(Primitive[tuple[int]]):
    """One result out of a bundle. It needs no kernel in a program, where each result has memory of its own."""

    def kernel(self, call: Call[tuple[int]]) -> ArrayFunction:
        return itemgetter(*call.params)

    def gradient(self, step: RecordedCall[tuple[int]], position: int, g: TensorLike) -> Part:
        return Part(_by_result, step.call.params[0], g)


def _by_result(apply: Apply, bundle: Any, parts: Sequence[Part]) -> list[TensorLike | None]:
    """A bundle's gradient: one for each result, with `None` for those that the backward pass did not reach."""
    arrived: list[list[TensorLike]] = [[] for _ in bundle.results]
    for part in parts:
        arrived[part.place].append(part.value)
    return [reduce(lambda a, b: apply(ADD, a, b), values) if values else None for values in arrived]


def _picked(bundle: Bundle, index: int) -> Spec:
    return bundle.results[index]


def results_of(apply: Apply, bundle: Any) -> tuple[Any, ...]:
    """The tensors in what `apply` gave for an op with several results."""
    return tuple([apply(RESULT, bundle, params=(index,)) for index in range(len(bundle._spec.results))])


RESULT = Result("result", _picked)
