"""Attention alone, and one decoded token of a Llama the size of SmolLM2-135M, under `tt.jit` on our side."""

import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map

import typedtensor as tt
from benchmarks.harness import HAS_JAX, OURS, Case, in_turns
from benchmarks.llama_cpp import seconds_a_token
from benchmarks.ops import Op, inferring, normal, with_jax, with_torch
from examples.llama import Config, Llama
from typedtensor import nn

if HAS_JAX:
    import jax

SMOLLM2 = Config(49_152, 576, 1536, 30, 9, 3, 64, 8192, 1e-5, 100_000, tie_word_embeddings=True)
SEEN, CAPACITY = 128, 2048  # Tokens in the cache, and room for them.
STORAGE = {32: "f32", 16: "store_as(bf16)", 8: "8 bits", 4: "4 bits"}


def _jax_attention(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    """XLA has no fused attention for the CPU, and `jax.nn.dot_product_attention` would need the heads moved."""
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return jax.nn.softmax(scores, where=jax.numpy.tri(*scores.shape[-2:], dtype=bool) if is_causal else None) @ v


def causal_attention(shape: tuple[int, int, int, int], device: str, is_narrow: bool = False) -> Case:
    arrays = [normal(*shape) for _ in range(4)]
    ours = [tt.tensor(x, device=device).astype(tt.bf16 if is_narrow else tt.f32) for x in arrays]
    dtype = torch.bfloat16 if is_narrow else torch.float32
    *leaves, seed = (torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in arrays)

    @tt.jit
    def both_ways(q: Any, k: Any, v: Any, g: Any) -> list[Any]:
        q, k, v = q.trace(), k.trace(), v.trace()
        output = nn.attention(q, k, v, causal=True)
        grads = output.backward(g)
        return [output.detach(), grads[q], grads[k], grads[v]]

    def flash(q: Any, k: Any, v: Any) -> Any:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    # Two products forward and five backward, each over half of the square.
    operations = 7 * arrays[0].size * shape[2]
    contenders = {OURS: partial(both_ways, *ours), **with_torch(flash, leaves, seed)}
    if device == "cpu" and HAS_JAX:
        contenders["jax.jit"] = with_jax(partial(_jax_attention, is_causal=True), arrays[:3], arrays[3])
    name = f"causal attention {shape}{' in bf16' * is_narrow}, with gradient"
    return Case(name, contenders, tolerance=3e-2 if is_narrow else 1e-3, operations=operations)


def prompt(queries: int, seen: int, device: str) -> Case:
    """The cache has room for as many keys again. Our offset is a tensor, so one compiled function serves any."""
    arrays = normal(1, 32, queries, 128), *(normal(1, 8, 2 * (seen + queries), 128) for _ in range(2))
    ours = [tt.tensor(x, device=device) for x in (*arrays, seen)]
    q, k, v = (torch.tensor(x, device=device)[:, :, : seen + queries] for x in arrays)
    attend = tt.jit(lambda q, k, v, at: [nn.attention(q, k, v, causal=True, offset=at, grouped=True)])
    mask = torch.ones(queries, seen + queries, dtype=torch.bool, device=device).tril(seen)

    def repeated() -> list[Any]:
        return [F.scaled_dot_product_attention(q, k.repeat_interleave(4, 1), v.repeat_interleave(4, 1), mask)]

    contenders = {
        OURS: partial(attend, *ours),
        "PyTorch": lambda: [F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)],
        "PyTorch: keys repeated": repeated,
    }
    name = f"a prompt of {queries:,} tokens after {seen:,}"
    return Case(name, contenders, operations=4 * q.numel() * (seen + queries // 2))


def one_query(seen: int, device: str) -> Case:
    arrays = normal(1, 32, 1, 128), normal(1, 8, 2 * seen, 128), normal(1, 8, 2 * seen, 128)
    ours = [tt.tensor(x, device=device) for x in (*arrays, seen - 1)]
    q, k, v = (torch.tensor(x, device=device) for x in arrays)
    attend = tt.jit(lambda q, k, v, at: [nn.attention(q, k, v, causal=True, offset=at, grouped=True)])
    k, v = k[:, :, :seen], v[:, :, :seen]

    def groups_as_rows(attend: Op, q: Any, k: Any, v: Any) -> list[Any]:
        return [attend(q.reshape(1, 8, 4, 128), k, v).reshape(q.shape)]

    flash = partial(groups_as_rows, F.scaled_dot_product_attention)
    contenders = {
        OURS: partial(attend, *ours),
        "PyTorch": lambda: [F.scaled_dot_product_attention(q, k, v, enable_gqa=True)],
        "PyTorch: groups as rows": partial(flash, q, k, v),
        "torch.compile": partial(torch.compile(flash, dynamic=False), q, k, v),
    }
    if device == "cpu" and HAS_JAX:
        compiled = jax.jit(partial(groups_as_rows, partial(_jax_attention, is_causal=False)))
        placed = jax.device_put([x.numpy() for x in (q, k, v)])
        contenders["jax.jit"] = lambda: jax.block_until_ready(compiled(*placed))
    name = f"one query of 32 heads against {seen:,} keys of 8"
    return Case(name, contenders, operations=4 * q.numel() * seen, bytes_read=k.nbytes + v.nbytes)


def _joined(model: Llama, caches: list[Any]) -> Any:
    """The weights and the caches as arrays, with q, k and v, and the gate and its partner, as one matrix each."""

    def joined(*layers: Any) -> Any:
        return np.concatenate([layer.weight.detach().numpy() for layer in layers])

    layers = []
    for block in model.layers:
        attention, mlp = block.self_attn, block.mlp
        groups = [block.input_layernorm], [attention.q_proj, attention.k_proj, attention.v_proj], [attention.o_proj]
        groups += [block.post_attention_layernorm], [mlp.gate_proj, mlp.up_proj], [mlp.down_proj]
        layers.append([joined(*group) for group in groups])
    angles = SEEN * model.rates.numpy().flatten()
    weights = layers, joined(model.embed_tokens), joined(model.norm), np.cos(angles), np.sin(angles)
    return weights, [(cache.keys.numpy()[0], cache.values.numpy()[0]) for cache in caches]


def _torch_token(config: Config, arrays: Any, dtype: torch.dtype) -> Callable[[], list[Any]]:
    """The same step, with a static cache."""
    heads, shared, width = config.num_attention_heads, config.num_key_value_heads, config.head_dim
    (layers, table, last_gain, cos, sin), caches = tree_map(lambda x: torch.tensor(x).to(dtype), arrays)

    def norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return F.rms_norm(x, x.shape, gain, config.rms_norm_eps)

    def step() -> list[Any]:
        x = table[1]
        for (first_gain, qkv, merge, second_gain, widen, narrow), (keys, values) in zip(layers, caches, strict=True):
            qk, values[:, SEEN] = (qkv @ norm(x, first_gain)).view(-1, width).split([heads + shared, shared])
            q, keys[:, SEEN] = (qk * cos + qk.roll(width // 2, 1) * sin).split([heads, shared])
            seen = keys[None, :, : SEEN + 1], values[None, :, : SEEN + 1]
            x = torch.addmv(x, merge, F.scaled_dot_product_attention(q.view(1, shared, -1, width), *seen).flatten())
            gate, up = (widen @ norm(x, second_gain)).chunk(2)
            x = torch.addmv(x, narrow, F.silu(gate) * up)
        return [(table @ norm(x, last_gain)).float()]

    return step


def token(bits: int, device: str) -> Case:
    """Its share of the machine's limit is the time to read the weights once, over ours."""
    model = Llama(SMOLLM2).freeze()
    model.embed_tokens.weight.write(model.embed_tokens.weight * 0.05)
    caches = model.new_caches(1, CAPACITY)
    for cache in caches:
        for part in (cache.keys, cache.values):
            part.write(tt.randn(part.shape))
    count = sum(weight.size for weight in model.parameters())
    if bits < 16:  # First, so that the peers have the rounded values.
        model.quantize(bits)
    arrays, narrow = _joined(model, caches), bits < 32
    peers = inferring(_torch_token(SMOLLM2, arrays, torch.float32))
    if narrow:
        peers |= inferring(_torch_token(SMOLLM2, arrays, torch.bfloat16), "all in bf16")
    if HAS_JAX:
        from benchmarks import jax_models

        peers["jax.jit"] = jax_models.token(arrays, SMOLLM2.num_attention_heads, SEEN, SMOLLM2.rms_norm_eps)
    if bits == 16:
        model.store_as(tt.bf16)
    step = tt.jit(lambda tokens, position: [model.lm_head(model(tokens, position, caches))[0, 0]])
    return Case(
        f"SmolLM2-135M, one token after {SEEN}, {STORAGE[bits]}",
        {OURS: partial(step, tt.tensor([[1]]), tt.tensor(SEEN)), **peers},
        tolerance=0.1 if narrow else 1e-3,
        operations=2 * count,
        bytes_read=sum(weight.size * weight.dtype.itemsize for weight in model.parameters()),
        programs={"llama.cpp": partial(seconds_a_token, SMOLLM2, SEEN, bits)} if shutil.which("llama-bench") else {},
    )


CASES: dict[str, Callable[[str], Case]] = {
    "attention": partial(causal_attention, (1, 8, 2048, 64)),
    "attention_128": partial(causal_attention, (16, 4, 128, 32)),
    "attention_8": partial(causal_attention, (64, 4, 8, 32)),
    "attention_one_query": partial(one_query, 2048),
}
ON_A_GPU: dict[str, Callable[[str], Case]] = {
    "attention_bf16": partial(causal_attention, (4, 8, 2048, 64), is_narrow=True),
    "attention_prompt": partial(prompt, 512, 1024),
}
ON_THE_CPU: dict[str, Callable[[str], Case]] = {"token": partial(token, 32), "token_bf16": partial(token, 16)}

if __name__ == "__main__":
    steps = {name: make("cpu").contenders[OURS] for name, make in ON_THE_CPU.items()}
    wide, narrow = in_turns(steps, rounds=21, wait=lambda: None).values()
    print(f"a token: {1e3 * wide:.1f} ms in f32, and {1e3 * narrow:.1f} ms with store_as(bf16) ({wide / narrow:.2f}×)")
