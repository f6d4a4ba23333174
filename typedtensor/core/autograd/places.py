"""The part of a tensor that a write goes to: a view, or some positions in one."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from typedtensor.core.dispatch import apply
from typedtensor.primitives.addressing.indexing import picking
from typedtensor.primitives.addressing.scattering import PUT, Scatter
from typedtensor.primitives.reductions import BROADCAST, reshaped
from typedtensor.runtime.devices import Array
from typedtensor.shapes.dims import Dims


class Index(NamedTuple):
    """Positions along the axes from `start` to `stop`, taken as one. For a write they are a vector, and in range."""

    start: int
    stop: int
    positions: Any

    def key(self, shape: Dims) -> tuple[Any, ...]:
        """The same places, for NumPy."""
        sizes, positions = shape[self.start : self.stop], self.positions._data
        return (*[slice(None)] * self.start, *([positions] if len(sizes) == 1 else np.unravel_index(positions, sizes)))

    def _operands(self, x: Any) -> tuple[Any, Any]:
        before = x.shape[: self.start]
        if self.stop != self.start + 1:
            x = reshaped(apply, x, (*before, prod(x.shape[self.start : self.stop]), *x.shape[self.stop :]))
        shape = (*before, *self.positions.shape)
        return x, apply(BROADCAST, self.positions, params=(shape,)) if before else self.positions

    def picked(self, x: Any) -> Any:
        return apply(picking(self.start), *self._operands(x))

    def scattered(self, primitive: Scatter, x: Any, values: Any) -> Any:
        """A copy of `x` with `values` combined into these places."""
        return reshaped(apply, apply(primitive, *self._operands(x), values), x.shape)

    def read(self, x: Any) -> Array:
        """What `picked` gives, on the host, at a cost that is not `x`'s size whatever its strides."""
        return self.picked(x)._data if x._data.flags.c_contiguous else x._data[self.key(x.shape)]

    def put(self, x: Any, values: Any) -> None:
        """Write over these places, on the host."""
        if x._data.flags.c_contiguous:
            apply(PUT, *self._operands(x), values)
        else:
            x._data[self.key(x.shape)] = values._data

    def last_writers(self, shape: Dims) -> Array | None:
        """A mask of the positions that no later one repeats, on the host; or `None` if that is all of them."""
        positions = self.positions._data
        turns, lasts = np.arange(len(positions)), np.empty(prod(shape[self.start : self.stop]), np.int64)
        lasts[positions] = turns
        stays = lasts[positions] == turns
        return None if stays.all() else stays
