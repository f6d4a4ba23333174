"""The one primitive behind sorting and top-k. It gives positions, and `gather` gives the values and their gradient."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from math import prod
from typing import TypeAlias

import numpy as np

from typedtensor.backends import ordering, pool
from typedtensor.backends.devices import Array
from typedtensor.backends.dtypes import NUMPY_DTYPES
from typedtensor.codegen.cpu.threads import HELPERS, thread_count
from typedtensor.primitives.base import ArrayFunction, Call, Primitive
from typedtensor.shapes.dtypes import i64
from typedtensor.shapes.spec import Spec

Ordering: TypeAlias = tuple[int, bool]  # How many positions are wanted, and whether the largest comes first.

# Elements in a block of rows, which a thread takes through all its passes while it is in cache. A search for a
# few has cheap passes, so its blocks must be larger to keep the threads from queueing for the interpreter.
_SORTED_AT_ONCE, _SEARCHED_AT_ONCE = 1 << 16, 1 << 19


def _share_out(work: Callable[[slice], None], blocks: Sequence[slice]) -> None:
    """Do `work` on each block, with whichever helper threads come. NumPy lets go of the interpreter lock."""
    outcomes: list[Future[None]] = [Future() for _ in blocks]
    unclaimed = iter(list(zip(blocks, outcomes, strict=True)))

    def serve() -> None:
        for block, outcome in unclaimed:
            try:
                with np.errstate(invalid="ignore"):
                    work(block)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

    HELPERS.invite(min(thread_count(), len(blocks)) - 1, serve)
    serve()
    for outcome in outcomes:
        outcome.result()


class Order(Primitive[Ordering]):
    """The positions of the first elements of the last axis, once it is in order."""

    def kernel(self, call: Call[Ordering]) -> ArrayFunction:
        (count, descending), (source,), xp = call.params, call.inputs, call.xp
        shape, working = call.output.shape, NUMPY_DTYPES[source.dtype.working]
        rows, length = prod(shape[:-1]), source.shape[-1]
        if not rows * count:
            return lambda x: xp.empty(shape, np.int64)
        if not call.output.device.has_host_memory:
            return lambda x: ordering.by_comparing(xp, x.astype(working, copy=False), descending)[..., :count].copy()
        most = _SEARCHED_AT_ONCE if ordering.groups_for(length, count) else _SORTED_AT_ONCE
        pieces = min(-(-rows * length // most), rows)
        blocks = [slice(rows * piece // pieces, rows * (piece + 1) // pieces) for piece in range(pieces)]

        def order(x: Array) -> Array:
            matrix, result = x.reshape(rows, length), pool.empty((rows, count), NUMPY_DTYPES[i64])

            def fill(block: slice) -> None:
                result[block] = ordering.first_in_order(matrix[block].astype(working, copy=False), count, descending)

            if len(blocks) == 1:
                fill(blocks[0])
            else:
                _share_out(fill, blocks)
            return result.reshape(shape)

        return order


ORDER = Order("order", lambda x, count, descending: Spec((*x.shape[:-1], count), i64))
