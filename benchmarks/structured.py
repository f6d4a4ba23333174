"""Sorting, scans, scatters and einsum, forward and backward, run eagerly on our side."""

from collections.abc import Callable
from functools import partial

import torch

import typedtensor as tt
from benchmarks.harness import HAS_JAX, Case
from benchmarks.ops import RANDOM, both_ways, normal

if HAS_JAX:
    import jax
    import jax.numpy as jnp


def topk(k: int, shape: tuple[int, ...], device: str) -> Case:
    return both_ways(
        f"topk of {k} from {shape}",
        device,
        [normal(*shape)],
        0,
        lambda x, _: x.topk(k)[0],
        lambda x, _: x.topk(k).values,
        lambda x, _: jax.lax.top_k(x, k)[0],
    )


def sort(shape: tuple[int, ...], device: str) -> Case:
    return both_ways(
        f"sort of {shape}",
        device,
        [normal(*shape)],
        0,
        lambda x, _: x.sort(),
        lambda x, _: x.sort(stable=True).values,
        lambda x, _: jnp.sort(x),
    )


def cumsum(axis: int, shape: tuple[int, ...], device: str) -> Case:
    return both_ways(
        f"cumsum on axis {axis} of {shape}",
        device,
        [normal(*shape)],
        0,
        lambda x, _: x.cumsum(axis),
        lambda x, _: x.cumsum(axis),
        lambda x, _: jnp.cumsum(x, axis),
    )


def einsum(pattern: str, shape: tuple[int, ...], device: str) -> Case:
    return both_ways(
        f"einsum {pattern} on {shape}",
        device,
        [normal(*shape), normal(*shape)],
        0,
        lambda q, k, _: tt.einsum(pattern, q, k),
        lambda q, k, _: torch.einsum(pattern, q, k),
        lambda q, k, _: jnp.einsum(pattern, q, k),
    )


def segment_sum(rows: int, width: int, count: int, device: str) -> Case:
    return both_ways(
        f"segment_sum of {rows:,} × {width} into {count:,} rows",
        device,
        [normal(rows, width)],
        RANDOM.integers(0, count, rows),
        lambda x, ids: x.segment_sum(ids, count),
        lambda x, ids: x.new_zeros(count, width).index_add_(0, ids, x),
        lambda x, ids: jax.ops.segment_sum(x, ids, count),
    )


CASES: dict[str, Callable[[str], Case]] = {
    "topk": partial(topk, 50, (32, 50_000)),
    "topk_one_row": partial(topk, 50, (1, 50_000)),
    "topk_experts": partial(topk, 2, (16_384, 16)),
    "sort": partial(sort, (256, 4096)),
    "sort_one_row": partial(sort, (1_000_000,)),
    "cumsum_down": partial(cumsum, 0, (4096, 1024)),
    "cumsum_along": partial(cumsum, 1, (4096, 1024)),
    "einsum": partial(einsum, "bhqd,bhkd->bhqk", (8, 8, 256, 64)),
    "einsum_heads_inside": partial(einsum, "bqhd,bkhd->bhqk", (8, 256, 8, 64)),
    "segment_sum": partial(segment_sum, 1_000_000, 64, 100_000),
    "segment_sum_small": partial(segment_sum, 50_000, 16, 5000),
}
