"""Nested transforms under `tt.jit`, beside `jax.jit` and `torch.func`.

`python -m benchmarks.costs_of_transforms` measures a scan's first call, and what `recompute` saves.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch.nn import functional

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case
from benchmarks.ops import normal
from typedtensor import nn

if HAS_JAX:
    import jax
    import jax.numpy as jnp


def _case(
    name: str, arrays: list[Any], ours: Any, in_torch: Any, in_jax: Any, operations: float, loops: bool = False
) -> Case:
    """`torch.compile` would unroll all the steps of one that `loops`."""
    tensors = list(map(torch.tensor, arrays))
    contenders = {OURS: partial(tt.jit(ours), *map(tt.tensor, arrays)), "PyTorch": partial(in_torch, *tensors)}
    if not loops:
        contenders["torch.compile"] = partial(torch.compile(in_torch, dynamic=False), *tensors)
    if HAS_JAX:
        compiled, inputs = jax.jit(in_jax), list(map(jnp.asarray, arrays))
        contenders["jax.jit"] = lambda: jax.block_until_ready(compiled(*inputs))
    return Case(name, contenders, operations=operations)


def _weights(*shapes: tuple[int, ...]) -> list[Any]:
    return [normal(*shape) / max(prod(shape[1:]), 10) ** 0.5 for shape in shapes]


def per_example(batch: int, device: str) -> Case:
    """Two 3 × 3 convolutions, each with pooling, and a linear layer."""
    weights = _weights((16, 1, 3, 3), (16,), (32, 16, 3, 3), (32,), (10, 32 * 7 * 7), (10,))
    arrays = [normal(batch, 1, 28, 28), (normal(batch, 10)).argmax(1), *weights]

    def ours(w: Any, x: Any, label: Any) -> Any:
        x = x[None]
        for at in (0, 2):
            x = nn.MaxPool2d(2)(nn.conv2d(x, w[at], w[at + 1], padding=1).relu())
        return nn.cross_entropy(x.flatten(1) @ w[4].T + w[5], label[None])

    def in_torch(w: Any, x: Any, label: Any) -> Any:
        x = x[None]
        for at in (0, 2):
            x = functional.max_pool2d(functional.conv2d(x, w[at], w[at + 1], padding=1).relu(), 2)
        return functional.cross_entropy(functional.linear(x.flatten(1), w[4], w[5]), label[None])

    def in_jax(w: Any, x: Any, label: Any) -> Any:
        x = x[None]
        for at in (0, 2):
            x = jax.nn.relu(jax.lax.conv(x, w[at], (1, 1), "SAME") + w[at + 1][:, None, None])
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return -jax.nn.log_softmax(w[4] @ x.ravel() + w[5])[label]

    def each(library: Callable[[], Any], loss: Any) -> Any:
        return lambda x, labels, *w: library().vmap(library().grad(loss), (None, 0, 0))(w, x, labels)

    operations = 2 * batch * (2 * 144 * 784 + 3 * 4608 * 196 + 3 * 15680)
    runs = each(lambda: tt, ours), each(lambda: torch.func, in_torch), each(lambda: jax, in_jax)
    return _case(f"Per-example gradients of a CNN, batch {batch}", arrays, *runs, operations)


def laplacian(points: int, dims: int, width: int, device: str) -> Case:
    """Each library takes the trace of the Hessian, as forward mode over the gradient."""
    arrays = [normal(points, dims), *_weights((width, dims), (width,), (width, width), (width,), (width,))]

    def run(library: Any, tanh: Any, eye: Any, x: Any, *w: Any) -> list[Any]:
        slope = library.grad(lambda x: w[4] @ tanh(w[2] @ tanh(w[0] @ x + w[1]) + w[3]))

        def at(x: Any) -> Any:
            return library.vmap(lambda v: (library.jvp(slope, (x,), (v,))[1] * v).sum())(eye(dims)).sum()

        return [library.vmap(at)(x)]

    return _case(
        f"Laplacian of an MLP {dims}-{width}-{width}-1 at {points} points",
        arrays,
        partial(run, tt, tt.tanh, tt.eye),
        partial(run, torch.func, torch.tanh, torch.eye),
        lambda *given: run(jax, jnp.tanh, jnp.eye, *given),
        2 * points * dims * (2 * width * width + dims * width),
    )


def _looped(step: Any, carry: Any, xs: Any) -> tuple[Any, Any]:
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, torch.stack(ys)


def _recurrent(library: Any, scan: Any, tanh: Any, xs: Any, h: Any, *weights: Any) -> list[Any]:
    def loss(w: Any) -> Any:
        def step(h: Any, x: Any) -> tuple[Any, Any]:
            h = tanh(h @ w[0] + x @ w[1] + w[2])
            return h, (h * h).mean()

        return scan(step, h, xs)[1].mean()

    return list(library.grad(loss)(weights))


def _oscillator(library: Any, scan: Any, sin: Any, forces: Any, start: Any, *constants: Any) -> list[Any]:
    def loss(c: Any) -> Any:
        def step(state: Any, force: Any) -> tuple[Any, Any]:
            angle, speed = state
            speed = speed + 0.01 * (force - (1 + c[0] * c[0]) * sin(angle) - (1 + c[1] * c[1]) * speed)
            return (angle + 0.01 * speed, speed), angle

        return (scan(step, (start, 0 * start), forces)[1] ** 2).mean()

    return list(library.grad(loss)(constants))


def _recurrent_arrays(steps: int, batch: int, width: int) -> list[Any]:
    return [
        normal(steps, batch, 16),
        normal(batch, width),
        *(x / 2 for x in _weights((width, width), (16, width), (width,))),
    ]


def recurrent_scan(steps: int, batch: int, width: int, device: str) -> Case:
    """PyTorch has no compiled loop with a gradient, so it takes Python's."""
    return _case(
        f"A {steps:,}-step scan of an RNN of {width}, batch {batch}, with its gradient",
        _recurrent_arrays(steps, batch, width),
        partial(_recurrent, tt, tt.scan, tt.tanh),
        partial(_recurrent, torch.func, _looped, torch.tanh),
        lambda *given: _recurrent(jax, jax.lax.scan, jnp.tanh, *given),
        2 * steps * batch * width * (3 * width + 2 * 16),
        loops=True,
    )


def oscillator_scan(steps: int, count: int, device: str) -> Case:
    return _case(
        f"A {steps:,}-step scan of {count} pendulums, with its gradient",
        [normal(steps, count), normal(count), normal(count), normal(count)],
        partial(_oscillator, tt, tt.scan, tt.sin),
        partial(_oscillator, torch.func, _looped, torch.sin),
        lambda *given: _oscillator(jax, jax.lax.scan, jnp.sin, *given),
        0,
        loops=True,
    )


CASES: dict[str, Callable[[str], Case]] = {
    "per_example": partial(per_example, 256),
    "laplacian": partial(laplacian, 256, 30, 128),
    "scan": partial(recurrent_scan, 2000, 8, 64),
    "scan_small": partial(oscillator_scan, 2000, 16),
}
