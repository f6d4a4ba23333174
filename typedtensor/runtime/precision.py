"""How exactly products of `f32` are taken."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias, get_args

Precision: TypeAlias = Literal["full", "tf32", "bf16"]


class _Chosen(threading.local):
    precision: Precision = "full" if os.environ.get("CUPY_TF32", "0") in ("", "0") else "tf32"


CHOSEN = _Chosen()


@contextmanager
def matmul_precision(precision: Precision) -> Iterator[None]:
    """Let the `f32` products, convolutions and attention that this thread runs in a block round their factors.

    `"tf32"` keeps at least 10 bits of each mantissa and `"bf16"` at least 7, where the hardware is faster so: on
    NVIDIA's cards from Ampere on, and for `"bf16"` on processors with AVX-512 BF16 or NEON's `bfdot`. Sums, types and
    results stay `f32`. The default is `"full"`.

    >>> with tt.matmul_precision("tf32"):
    ...     (tt.ones((2, 3)) @ tt.ones((3, 1))).tolist()
    [[3.0], [3.0]]
    """
    if precision not in get_args(Precision):
        raise ValueError(f'matmul_precision: needs "full", "tf32" or "bf16", got {precision!r}')
    outer, CHOSEN.precision = CHOSEN.precision, precision
    try:
        yield
    finally:
        CHOSEN.precision = outer
