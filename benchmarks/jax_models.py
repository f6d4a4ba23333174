"""The same models in JAX: one jitted step, with its state donated, starting from our weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.convolutions import BLOCKS, BOTTLENECKS
from benchmarks.models import RATE, Workload

Weights = dict[str, Any]


def linear(w: Weights, name: str, x: Any) -> Any:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def norm(w: Weights, name: str, x: Any, axes: Any = -1, eps: float = 1e-5) -> Any:
    return jax.nn.standardize(x, axes, epsilon=eps) * w[f"{name}.weight"] + w[f"{name}.bias"]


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


def _normalised(w: Weights, name: str, x: Any, stride: int = 1) -> Any:
    """A convolution, and a batch norm that keeps no running statistics."""
    weight = w[f"{name}.convolve.weight"]
    padding, layouts, groups = [(len(weight) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC"), x.shape[3] // weight.shape[2]
    y = jax.lax.conv_general_dilated(x, weight, (stride, stride), padding, None, None, layouts, groups)
    return norm(w, f"{name}.norm", y, (0, 1, 2))


def resnet(w: Weights, images: Any, labels: Any) -> Any:
    normalised = partial(_normalised, w)
    x = jax.nn.relu(normalised("stem", images.transpose(0, 2, 3, 1), 2))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    for at, (_, _, stride) in enumerate(BLOCKS):
        y = normalised(f"blocks.{at}.second", jax.nn.relu(normalised(f"blocks.{at}.first", x, stride)))
        x = jax.nn.relu(y + (normalised(f"blocks.{at}.shortcut", x, stride) if stride > 1 else x))
    return cross_entropy(linear(w, "output", x.mean((1, 2))), labels)


def mobilenet(w: Weights, images: Any, labels: Any) -> Any:
    def activated(name: str, x: Any, stride: int = 1) -> Any:
        return jax.nn.relu6(_normalised(w, name, x, stride))

    x = activated("stem", images.transpose(0, 2, 3, 1), 2)
    for at, (times, _, stride) in enumerate(BOTTLENECKS):
        y = activated(f"blocks.{at}.blur", activated(f"blocks.{at}.widen", x) if times > 1 else x, stride)
        y = _normalised(w, f"blocks.{at}.narrow", y)
        x = x + y if x.shape == y.shape else y
    return cross_entropy(linear(w, "output", activated("head", x).mean((1, 2))), labels)


LOSSES: dict[str, Callable[..., Any]] = {"nnue": nnue, "small_mlp": mlp, "mlp": mlp, "gpt": gpt, "cnn": cnn}
LOSSES |= {"ResNet-18": resnet, "MobileNetV2": mobilenet}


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
    trained = {key: value for key, value in work.model.state_dict().items() if key.endswith(("weight", "bias"))}
    weights = {key: jnp.array(_native(key, value.numpy())) for key, value in trained.items()}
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


def bert(state: Weights, blocks: int, heads: int) -> Callable[[Any], Any]:
    """From a batch of tokens, none of them padding, to its last states. The weights are named as in `transformers`."""
    weights = {key: jnp.array(x if "embeddings" in key else x.T) for key, x in state.items()}

    @jax.jit
    def states(w: Weights, tokens: Any) -> Any:
        words, places, kinds = (w[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type"))
        normed = partial(norm, w, eps=1e-12)
        x = normed("embeddings.LayerNorm", words[tokens] + places[: tokens.shape[1]] + kinds[0])
        for block in (f"encoder.layer.{at}" for at in range(blocks)):
            parts = (linear(w, f"{block}.attention.self.{part}", x) for part in ("query", "key", "value"))
            attended = jax.nn.dot_product_attention(*(part.reshape(*tokens.shape, heads, -1) for part in parts))
            x += linear(w, f"{block}.attention.output.dense", attended.reshape(x.shape))
            x = normed(f"{block}.attention.output.LayerNorm", x)
            hidden = jax.nn.gelu(linear(w, f"{block}.intermediate.dense", x), approximate=False)
            x = normed(f"{block}.output.LayerNorm", x + linear(w, f"{block}.output.dense", hidden))
        return x

    return lambda tokens: states(weights, tokens)


def token(arrays: Any, heads: int, seen: int, eps: float) -> Callable[[], list[Any]]:
    """One decoded token of a Llama, whose caches are donated. See `language.py` for the arrays."""
    weights, caches = jax.tree.map(jnp.array, arrays)

    def normed(x: Any, gain: Any) -> Any:
        return x * jax.lax.rsqrt((x * x).mean() + eps) * gain

    @partial(jax.jit, donate_argnums=1)
    def advance(weights: Any, caches: Any) -> tuple[Any, Any]:
        layers, table, last_gain, cos, sin = weights
        x, written = table[1], []
        for (first_gain, qkv, merge, second_gain, widen, narrow), (keys, values) in zip(layers, caches, strict=True):
            shared, _, width = keys.shape
            qk, v = jnp.split((qkv @ normed(x, first_gain)).reshape(-1, width), [heads + shared])
            q, k = jnp.split(qk * cos + jnp.roll(qk, width // 2, 1) * sin, [heads])
            written.append((keys := keys.at[:, seen].set(k), values := values.at[:, seen].set(v)))
            scores = q.reshape(shared, -1, width) @ keys[:, : seen + 1].mT * width**-0.5
            x += merge @ (jax.nn.softmax(scores) @ values[:, : seen + 1]).ravel()
            gate, up = jnp.split(widen @ normed(x, second_gain), 2)
            x += narrow @ (jax.nn.silu(gate) * up)
        return table @ normed(x, last_gain), written

    def step() -> list[Any]:
        nonlocal caches
        logits, caches = advance(weights, caches)
        return [logits.block_until_ready()]

    return step
