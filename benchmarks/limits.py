"""What this machine can do at best, and how near to that a piece of work comes."""

import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case, in_turns, to_numpy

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


def _onnx_product(square: np.ndarray[Any, Any]) -> Callable[[], object]:
    import onnxruntime

    weights, options = tt.tensor(square), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with TemporaryDirectory() as folder:
        tt.export_onnx(lambda x: x @ weights, (weights.clone(),), path := Path(folder, "product.onnx"))
        return partial(onnxruntime.InferenceSession(path, options).run, None, {"x": square})


def product_rates() -> dict[str, float]:
    """Each contender's operations a second in a large product. A peer that is slow here flatters all our ratios."""
    square = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
    ours, theirs = tt.tensor(square), torch.tensor(square)
    products = {OURS: lambda: ours @ ours, "PyTorch": lambda: theirs @ theirs, "ONNX Runtime": _onnx_product(square)}
    if HAS_JAX:
        import jax

        placed = jax.device_put(square)
        products["JAX"] = lambda: (placed @ placed).block_until_ready()
    return {who: 2 * _SIDE**3 / seconds for who, seconds in in_turns(products, 3, lambda: None).items()}


def least_seconds(case: Case, limits: Limits) -> float:
    """The time of a case's products at the machine's rate, or of moving its data once, whichever is longer."""
    operations = case.operations
    if operations is None:
        with FlopCounterMode(display=False) as counter:
            case.contenders["PyTorch"]()
        operations = counter.get_total_flops()
    moved = case.bytes_read + sum(to_numpy(result).nbytes for result in case.contenders[OURS]())
    return max(operations / limits.operations, moved / limits.bytes)
