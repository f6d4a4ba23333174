"""What this machine can do at best, and how near to that a piece of work comes."""

import timeit
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from math import prod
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


def _onnx_product(square: np.ndarray[Any, Any]) -> Callable[[], object]:
    import onnxruntime

    weights, options = tt.tensor(square), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with TemporaryDirectory() as folder:
        tt.export_onnx(lambda x: x @ weights, (weights.clone(),), path := Path(folder, "product.onnx"))
        return partial(onnxruntime.InferenceSession(path, options).run, None, {"x": square})


@cache
def _products() -> dict[str, Callable[[], object]]:
    square = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
    ours, theirs = tt.tensor(square), torch.tensor(square)
    products = {OURS: lambda: ours @ ours, "PyTorch": lambda: theirs @ theirs, "ONNX Runtime": _onnx_product(square)}
    if HAS_JAX:
        import jax

        placed = jax.device_put(square)
        products["JAX"] = lambda: (placed @ placed).block_until_ready()
    return products


def product_rates() -> dict[str, float]:
    """Each contender's operations a second in a large product. A peer that is slow here flatters all our ratios."""
    return {who: 2 * _SIDE**3 / seconds for who, seconds in in_turns(_products(), 3, lambda: None).items()}


def _quickest(ways: Iterable[Callable[[], object]], repeat: int) -> float:
    return min(min(timeit.repeat(way, number=1, repeat=repeat)) for way in ways)


def measured() -> Limits:
    """The best of every contender's product, and the quickest of three ways to read half a gigabyte."""
    tall = tt.ones((_BYTES // 4 // _SIDE, _SIDE)) * 1
    row, theirs = tt.ones((1, _SIDE)), torch.ones(tall.shape)
    reads = (theirs.sum, lambda: theirs @ theirs[0], lambda: tt.gemm(row, tall, transpose_b=True))
    return Limits(2 * _SIDE**3 / _quickest(_products().values(), 5), _BYTES / _quickest(reads, 15))


def _convolution_gradients(outputs: Sequence[int], _: object, weights: Sequence[int], *rest: Any, **__: object) -> int:
    """Each takes the forward pass's operations. PyTorch's own count takes no account of groups."""
    return 2 * prod(outputs) * prod(weights[1:]) * int(sum(rest[-1][:2]))


def least_seconds(case: Case, limits: Limits) -> float:
    """The time of a case's products at the machine's rate, or of moving its data once, whichever is longer."""
    operations = case.operations
    if operations is None:
        counts = {torch.ops.aten.convolution_backward: _convolution_gradients}
        with FlopCounterMode(display=False, custom_mapping=counts) as counter:
            case.contenders["PyTorch"]()
        operations = counter.get_total_flops()
    moved = case.bytes_read + sum(to_numpy(result).nbytes for result in case.contenders[OURS]())
    return max(operations / limits.operations, moved / limits.bytes)
