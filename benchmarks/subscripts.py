"""Reading and assigning through subscripts, forward and backward, run eagerly on our side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Case
from benchmarks.ops import RANDOM, both_ways, normal


def pairs(count: int, shape: tuple[int, int], device: str) -> Case:
    def read(x: Any, index: Any) -> Any:
        return x[index[0], index[1]]

    index = np.stack([RANDOM.integers(0, size, count) for size in shape])
    return both_ways(f"x[rows, columns], {count:,} of {shape}", device, [normal(*shape)], index, read, read, read)


def masked(shape: tuple[int, ...], rank: int, device: str) -> Case:
    def read(x: Any, mask: Any) -> Any:
        return x[mask]

    mask = RANDOM.random(shape[:rank]) < 0.5
    # jax.jit cannot make a size from values.
    return both_ways(f"x[mask], half of {shape[:rank]} in {shape}", device, [normal(*shape)], mask, read, read, None)


def rows_assigned(count: int, shape: tuple[int, int], device: str) -> Case:
    def assign(x: Any, values: Any, rows: Any) -> Any:
        y = x.clone()
        y[rows] = values
        return y

    return both_ways(
        f"x[rows] = values, {count:,} of {shape}",
        device,
        [normal(*shape), normal(count, shape[1])],
        RANDOM.permutation(shape[0])[:count],
        assign,
        assign,
        lambda x, values, rows: x.at[rows].set(values),
    )


CASES: dict[str, Callable[[str], Case]] = {
    "index_pairs": partial(pairs, 1_000_000, (2048, 2048)),
    "index_pairs_small": partial(pairs, 20_000, (512, 1000)),
    "masked_read": partial(masked, (2048, 2048), 2),
    "masked_rows": partial(masked, (64, 512, 256), 2),
    "assign_rows": partial(rows_assigned, 20_000, (50_000, 256)),
    "assign_rows_small": partial(rows_assigned, 500, (2000, 128)),
}
