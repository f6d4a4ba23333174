"""The same models in JAX: one jitted step, with its state donated, starting from our weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.models import RATE, Workload

Weights = dict[str, Any]


def linear(w: Weights, name: str, x: Any) -> Any:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def norm(w: Weights, name: str, x: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]


def cross_entropy(logits: Any, labels: Any) -> Any:
    return (jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]).mean()


def nnue(w: Weights, mover: Any, waiter: Any, target: Any) -> Any:
    sides = [w["features.weight"][x].sum(1) + w["features.bias"] for x in (mover, waiter)]
    return ((jax.nn.sigmoid(linear(w, "output", jnp.clip(jnp.concat(sides, axis=1), 0, 1) ** 2)) - target) ** 2).mean()


def mlp(w: Weights, x: Any, labels: Any) -> Any:
    return cross_entropy(linear(w, "output", jax.nn.relu(linear(w, "hidden", x))), labels)


def gpt(w: Weights, tokens: Any, labels: Any) -> Any:
    x = w["tokens.weight"][tokens] + w["places.weight"]
    b, t, d = x.shape
    for block in (f"blocks.{at}" for at in range(4)):
        parts = jnp.split(linear(w, f"{block}.qkv", norm(w, f"{block}.norm1", x)), 3, 2)
        attended = jax.nn.dot_product_attention(*(part.reshape(b, t, 4, d // 4) for part in parts), is_causal=True)
        x = x + linear(w, f"{block}.merge", attended.reshape(b, t, d))
        x = x + linear(w, f"{block}.down", jax.nn.gelu(linear(w, f"{block}.up", norm(w, f"{block}.norm2", x))))
    return cross_entropy(linear(w, "output", norm(w, "norm", x)), labels)


def cnn(w: Weights, images: Any, labels: Any) -> Any:
    x = images.transpose(0, 2, 3, 1)
    for name in ("first", "second"):
        x = jax.lax.conv_general_dilated(
            x, w[f"{name}.weight"], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        b, height, width, channels = x.shape
        x = jax.nn.relu(x + w[f"{name}.bias"]).reshape(b, height // 2, 2, width // 2, 2, channels).max((2, 4))
    return cross_entropy(linear(w, "output", x.transpose(0, 3, 1, 2).reshape(len(x), -1)), labels)


LOSSES: dict[str, Callable[..., Any]] = {"nnue": nnue, "small_mlp": mlp, "mlp": mlp, "gpt": gpt, "cnn": cnn}


def _native(name: str, weight: Any) -> Any:
    """JAX keeps a layer's outputs on the last axis."""
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    return weight if name.startswith(("features", "tokens", "places")) else weight.T


def _adamw(weights: Weights, grads: Weights, moments: Any) -> tuple[Weights, Any]:
    count, first, second = moments
    count += 1
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)

    def moved(w: Any, m: Any, v: Any) -> Any:
        return w - RATE * (0.01 * w + m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8))

    return jax.tree.map(moved, weights, first, second), (count, first, second)


def jax_step(name: str, work: Workload) -> Callable[[], list[Any]]:
    weights = {key: jnp.array(_native(key, value.numpy())) for key, value in work.model.state_dict().items()}
    moments = (jnp.zeros(()), *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2))) if work.adamw else ()
    state, batch = (weights, moments), jax.device_put(work.batch)

    @partial(jax.jit, donate_argnums=0)
    def advance(state: Any, batch: Any) -> tuple[Any, Any]:
        weights, moments = state
        loss, grads = jax.value_and_grad(LOSSES[name])(weights, *batch)
        if work.adamw:
            return loss, _adamw(weights, grads, moments)
        return loss, (jax.tree.map(lambda w, g: w - RATE * g, weights, grads), ())

    def step() -> list[Any]:
        nonlocal state
        loss, state = advance(state, batch)
        return [loss.block_until_ready()]

    return step
