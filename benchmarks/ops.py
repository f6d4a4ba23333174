"""Single ops, forward and backward, run eagerly on our side."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case
from benchmarks.torch_models import counts_of

if HAS_JAX:
    import jax
    import jax.numpy as jnp

RANDOM = np.random.default_rng(0)
Op = Callable[..., Any]


def normal(*shape: int) -> np.ndarray[Any, Any]:
    return RANDOM.standard_normal(shape, np.float32)


def _entered(way: str, contenders: dict[str, Callable[[], list[Any]]]) -> dict[str, Callable[[], list[Any]]]:
    """The contenders under the names that `Case` gives to one of a peer's several ways."""
    return {f"{peer}: {way}" if way else peer: run for peer, run in contenders.items()}


def with_torch(
    op: Op, leaves: Sequence[Any], seed: Any, *others: Any, way: str = ""
) -> dict[str, Callable[[], list[Any]]]:
    """Two contenders, eager and compiled, that give `op(*leaves, *others)` and the gradients of the leaves."""

    def run(op: Op) -> list[Any]:
        y = op(*leaves, *others)
        return [y, *torch.autograd.grad(y, leaves, seed)]

    compiled = torch.compile(op, dynamic=False)
    return _entered(way, {"PyTorch": partial(run, op), "torch.compile": partial(run, compiled)})


def inferring(step: Callable[[], list[Any]], way: str = "") -> dict[str, Callable[[], list[Any]]]:
    """Two contenders, eager and compiled, that record nothing. The compiler may fold and pack the weights."""
    compiled = torch.compile(step, dynamic=False, options={"freezing": True})
    return _entered(way, {"PyTorch": torch.inference_mode()(step), "torch.compile": torch.no_grad()(compiled)})


def with_jax(op: Op, floats: Sequence[Any], seed: Any, *others: Any) -> Callable[[], list[Any]]:
    """One compiled call that gives `op(*floats, *others)`, and the gradients of the floats."""

    @jax.jit
    def forward_and_backward(floats: list[Any], seed: Any, others: Any) -> list[Any]:
        y, pull_back = jax.vjp(lambda *floats: op(*floats, *others), *floats)
        return [y, *pull_back(seed)]

    arguments = jax.device_put((floats, seed, others))
    return lambda: jax.block_until_ready(forward_and_backward(*arguments))


def both_ways(
    name: str, device: str, floats: list[Any], index: Any, ours: Op, theirs: Op, jaxs: Op | None, **ways: Op
) -> Case:
    """Each contender computes the op, and then its inputs' gradients from one given output gradient.

    `ways` are other ways to write it in PyTorch.
    """
    our_floats, our_index = [tt.tensor(x, device=device) for x in floats], tt.tensor(index, device=device)
    seed = normal(*ours(*our_floats, our_index).shape)
    our_seed = tt.tensor(seed, device=device)

    def run_ours() -> list[Any]:
        y = ours(*[x.trace() for x in our_floats], our_index)
        grads = y.backward(our_seed)
        return [y, *[grads[x] for x in our_floats]]

    leaves = [torch.tensor(x, device=device, requires_grad=True) for x in floats]
    torch_index, torch_seed = torch.tensor(index, device=device), torch.tensor(seed, device=device)

    contenders = {OURS: run_ours, **with_torch(theirs, leaves, torch_seed, torch_index)}
    for way, op in ways.items():
        contenders |= with_torch(op, leaves, torch_seed, torch_index, way=way)
    if device == "cpu" and HAS_JAX and jaxs is not None:
        contenders["jax.jit"] = with_jax(jaxs, floats, seed, index)
    return Case(name, contenders, bytes_read=seed.nbytes)


def gather_rows(device: str) -> Case:
    return both_ways(
        "gather 32,768 rows of 50,000 × 256",
        device,
        [normal(50_000, 256)],
        RANDOM.integers(0, 50_000, 32_768),
        lambda table, index: table.gather(index),
        lambda table, index: table.index_select(0, index),
        lambda table, index: table[index],
    )


def select(device: str) -> Case:
    return both_ways(
        "select on (8192, 1000)",
        device,
        [normal(8192, 1000)],
        RANDOM.integers(0, 1000, 8192),
        lambda x, index: x.select(index),
        lambda x, index: x.gather(1, index[:, None])[:, 0],
        lambda x, index: jnp.take_along_axis(x, index[:, None], 1)[:, 0],
    )


def gather_last(device: str) -> Case:
    return both_ways(
        "gather 64 from (64, 256, 512)",
        device,
        [normal(64, 256, 512)],
        RANDOM.integers(0, 512, (64, 256, 64)),
        lambda x, index: x.gather(index),
        lambda x, index: x.gather(2, index),
        lambda x, index: jnp.take_along_axis(x, index, 2),
    )


def quick_gelu(device: str) -> Case:
    return both_ways(
        "closure x·sigmoid(1.702x), 4M",
        device,
        [normal(1 << 22)],
        0,
        lambda x, _: x.unary_ew(lambda v: v * (1.702 * v).sigmoid()),
        lambda x, _: x * torch.sigmoid(1.702 * x),
        lambda x, _: x * jax.nn.sigmoid(1.702 * x),
    )


def tanh_gelu(device: str) -> Case:
    return both_ways(
        "closure tanh-GELU, 4M",
        device,
        [normal(1 << 22)],
        0,
        lambda x, _: x.unary_ew(lambda v: 0.5 * v * (1 + (0.7978845608 * (v + 0.044715 * v**3)).tanh())),
        lambda x, _: F.gelu(x, approximate="tanh"),
        lambda x, _: jax.nn.gelu(x, approximate=True),
    )


def sparse_affine(device: str) -> Case:
    case = both_ways(
        "sparse affine with screlu, 768 → 128",
        device,
        [normal(768, 128) * 0.05, normal(128) * 0.05],
        RANDOM.integers(0, 768, (16_384, 32)),
        lambda w, bias, index: tt.Sparse(index, 768).affine(w, bias, "screlu"),
        lambda w, bias, index: (F.embedding_bag(index, w, mode="sum") + bias).clamp(0, 1).square(),
        lambda w, bias, index: jnp.clip(w[index].sum(1) + bias, 0, 1) ** 2,
        dense=lambda w, bias, index: torch.addmm(bias, counts_of(index, 768), w).clamp(0, 1).square(),
    )
    case.operations = 2 * 16_384 * 32 * 128
    case.tolerance = 1e-2  # The slope jumps at 1, so a rounding error there moves a whole term.
    return case


def small_op(device: str) -> Case:
    data = normal(8, 8)
    x, y = tt.tensor(data, device=device).trace(), tt.tensor(data, device=device).trace()
    a, b = (torch.tensor(data, device=device, requires_grad=True) for _ in range(2))
    contenders = {
        OURS: lambda: [x + y, x * y, x.exp(), x @ y],
        "PyTorch": lambda: [a + b, a * b, a.exp(), a @ b],
    }
    return Case("four recorded ops on 8 × 8", contenders)


CASES = [gather_rows, select, gather_last, small_op, quick_gelu, tanh_gelu, sparse_affine]
