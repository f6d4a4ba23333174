"""Attention's array kernels. They take a block of queries at a time, so their memory is linear in the length."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from typedtensor.runtime.devices import Array
from typedtensor.runtime.dtypes import working_dtype

# A block has as many scores as q has elements, or this many if that is more.
SMALLEST_BLOCK = 1 << 19


class Attending:
    """One call's operands, each with an axis before its last two for the query heads that share a head of k and v.

    `dropout` takes some weights, the position of each row's start among all the weights, and their columns.
    """

    def __init__(
        self,
        xp: Any,
        operands: tuple[Array, Array, Array],
        offset: int,
        mask: Array | None,
        scale: float,
        dropout: Callable[[Array, Array, Array], Array] | None,
    ) -> None:
        q, k, v = operands
        self.xp, self.operands, self.offset, self.scale, self.dropout = xp, operands, offset, scale, dropout
        self.real = working_dtype(q.dtype)
        self.heads = (*k.shape[:-2], math.prod(q.shape[:-2]) // (math.prod(k.shape[:-2]) or 1))
        self.queries, self.keys = q.shape[-2], k.shape[-2]
        self.seen = min(offset + self.queries, self.keys)
        self.q = self._by_head(q)
        self.k, self.v = (self._wide(x[..., None, : self.seen, :]) for x in (k, v))
        self.mask = None if mask is None else self._by_head(xp.broadcast_to(mask, (*q.shape[:-1], self.keys)))

    def _by_head(self, x: Array) -> Array:
        return x.reshape((*self.heads, *x.shape[-2:]))

    def _wide(self, x: Array) -> Array:
        return x.astype(self.real, copy=False)

    def _blocks(self) -> Iterator[tuple[slice, slice, Array, Array]]:
        """Each block's rows, the keys that it sees, its scaled queries and its scores."""
        xp, row_size = self.xp, math.prod(self.heads) * self.seen
        if not row_size:
            return
        height = max(1, max(SMALLEST_BLOCK, self.q.size) // row_size)
        for first in range(0, self.queries, height):
            last = min(first + height, self.queries)
            rows, seen = slice(first, last), slice(min(self.offset + last, self.keys))
            q = self._wide(self.q[..., rows, :]) * self.scale
            scores = xp.matmul(q, self.k[..., seen, :].swapaxes(-1, -2))
            if self.mask is not None and self.mask.dtype == bool:
                scores = xp.where(self.mask[..., rows, seen], scores, self.real.type(-math.inf))
            elif self.mask is not None:
                scores += self.mask[..., rows, seen]
                xp.copyto(scores, self.real.type(-math.inf), where=self.mask[..., rows, seen] == -math.inf)
            if (diagonal := self.offset + first + 1) < seen.stop:
                hidden = xp.arange(seen.stop - diagonal) >= xp.arange(last - first)[:, None]
                xp.copyto(scores[..., diagonal:], self.real.type(-math.inf), where=hidden)
            yield rows, seen, q, scores

    def _weigh(self, scores: Array) -> tuple[Array, Array]:
        """Turn scores into weights, in place. Gives each row's largest score, and its sum before it was scaled to 1."""
        xp, largest = self.xp, scores.max(-1, keepdims=True)
        scores -= xp.where(xp.isfinite(largest), largest, self.real.type(0))
        total = xp.exp(scores, out=scores).sum(-1, keepdims=True)
        scores /= xp.where(total > 0, total, self.real.type(1))
        if not xp.isfinite(total.sum()):
            self._scale(scores, total * 0 + 1)
        return largest, total

    def _scale(self, weights: Array, factors: Array) -> Array:
        """Multiply in place. A weight of 0 stays 0, whatever its factor."""
        if not self.xp.isfinite(factors.sum()):
            factors = self.xp.where(weights == 0, self.real.type(0), factors)
        weights *= factors
        return weights

    def _mixed(self, weights: Array, rows: Array) -> Array:
        """weights @ rows, to which a weight of 0 adds nothing, even from a row that is not finite."""
        xp, product = self.xp, self.xp.matmul(weights, rows)
        if xp.isfinite(product.sum()):
            return product
        is_finite = xp.isfinite(rows)
        product, rest = xp.matmul(weights, xp.where(is_finite, rows, 0)), xp.where(is_finite, 0, rows)
        matters = ((weights != 0).any(-2) & ~is_finite.all(-1)).reshape(-1, rows.shape[-2]).any(0)
        for at in xp.flatnonzero(matters).tolist():
            product += xp.where(weights[..., at, None] == 0, 0, weights[..., at, None] * rest[..., at, None, :])
        return product

    def _dropped(self, weights: Array, rows: slice) -> Array:
        if self.dropout is None:
            return weights
        heads = self.xp.arange(math.prod(self.heads)).reshape((*self.heads, 1, 1))
        starts = (heads * self.queries + self.xp.arange(rows.start, rows.stop)[:, None]) * self.keys
        # A few rows at a time, because the random bits take several times the weights' memory.
        kept, columns, step = self.xp.empty_like(weights), self.xp.arange(weights.shape[-1]), SMALLEST_BLOCK // 8
        height = max(1, max(step, weights.size // 8) * weights.shape[-2] // weights.size)
        for first in range(0, weights.shape[-2], height):
            part = (..., slice(first, first + height), slice(None))
            kept[part] = self.dropout(weights[part], starts[part], columns)
        return kept

    def forward(self) -> tuple[Array, Array]:
        """The output, and (..., 2, Q): what `_weigh` gave."""
        xp, (q, _, v) = self.xp, self.operands
        output = xp.zeros((*q.shape[:-1], v.shape[-1]), q.dtype)
        statistics = xp.zeros((*q.shape[:-2], 2, self.queries), self.real)
        by_query = self._by_head(statistics).swapaxes(-1, -2)
        for rows, seen, _, weights in self._blocks():
            by_query[..., rows, :1], by_query[..., rows, 1:] = self._weigh(weights)
            self._by_head(output)[..., rows, :] = self._mixed(self._dropped(weights, rows), self.v[..., seen, :])
        return output, statistics

    def backward(self, g: Array) -> tuple[Array, ...]:
        """The gradients of q, k and v."""
        xp, dtype, g = self.xp, g.dtype, self._by_head(g)
        to_q, to_k, to_v = (xp.zeros(x.shape, self.real) for x in self.operands)
        for rows, seen, q, weights in self._blocks():
            self._weigh(weights)
            g_rows = self._wide(g[..., rows, :])
            to_v[..., seen, :] += self._summed(self._dropped(weights, rows), g_rows)
            slopes = self._dropped(xp.matmul(g_rows, self.v[..., seen, :].swapaxes(-1, -2)), rows)
            slopes = self._scale(weights.copy(), slopes)
            slopes -= self._scale(weights, slopes.sum(-1, keepdims=True))
            self._by_head(to_q)[..., rows, :] = self._mixed(slopes, self.k[..., seen, :]) * self.scale
            to_k[..., seen, :] += self._summed(slopes, q)
            del slopes  # Before the next block's are made.
        return tuple(x.astype(dtype, copy=False) for x in (to_q, to_k, to_v))

    def _summed(self, a: Array, b: Array) -> Array:
        """aᵀ b, summed over the heads of a group."""
        a, b = (x.reshape((*x.shape[:-3], x.shape[-3] * x.shape[-2], x.shape[-1])) for x in (a, b))
        return self._mixed(a.swapaxes(-1, -2), b)
