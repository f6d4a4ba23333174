"""What this machine can do at best, and how near to that a piece of work comes."""

import timeit
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import typedtensor as tt
from benchmarks.harness import OURS, Case, to_numpy

_SIDE, _BYTES = 2048, 1 << 29


class Limits(NamedTuple):
    operations: float  # A second, in a large float32 product.
    bytes: float  # Read from memory in a second.

    def __str__(self) -> str:
        return f"{self.operations / 1e9:.0f} GFLOPS in a large product, and {self.bytes / 1e9:.1f} GB/s from memory"


def measured() -> Limits:
    """The better of PyTorch's and NumPy's product, and the quickest of three ways to read half a gigabyte."""
    square, tall = torch.randn(_SIDE, _SIDE), tt.ones((_BYTES // 4 // _SIDE, _SIDE)) * 1
    row, theirs = tt.ones((1, _SIDE)), torch.ones(tall.shape)
    products = (lambda: square @ square, lambda: np.matmul(square.numpy(), square.numpy()))
    product = min(min(timeit.repeat(each, number=1, repeat=5)) for each in products)
    reads = (theirs.sum, lambda: theirs @ square[0], lambda: tt.gemm(row, tall, transpose_b=True))
    return Limits(2 * _SIDE**3 / product, _BYTES / min(min(timeit.repeat(each, number=1, repeat=15)) for each in reads))


def least_seconds(case: Case, limits: Limits) -> float:
    """The time of a case's products at the machine's rate, or of moving its data once, whichever is longer."""
    operations = case.operations
    if operations is None:
        with FlopCounterMode(display=False) as counter:
            case.contenders["PyTorch"]()
        operations = counter.get_total_flops()
    moved = case.bytes_read + sum(to_numpy(result).nbytes for result in case.contenders[OURS]())
    return max(operations / limits.operations, moved / limits.bytes)
