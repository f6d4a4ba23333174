"""The same models in PyTorch, with its fused attention and fused optimisers, starting from our weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.models import RATE, Workload

Weights = dict[str, torch.Tensor]


def linear(w: Weights, name: str, x: Any) -> Any:
    return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def norm(w: Weights, name: str, x: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def counts_of(index: Any, width: int) -> Any:
    """A sparse matrix in dense form, whose product is the quicker when it is narrow."""
    return torch.zeros(len(index), width, device=index.device).scatter_add_(
        1, index, torch.ones_like(index, dtype=torch.float32)
    )


def nnue(w: Weights, mover: Any, waiter: Any, target: Any, dense: bool = False) -> Any:
    table = w["features.weight"]
    sums = [
        counts_of(x, len(table)) @ table if dense else F.embedding_bag(x, table, mode="sum") for x in (mover, waiter)
    ]
    sides = [each + w["features.bias"] for each in sums]
    return F.mse_loss(linear(w, "output", torch.cat(sides, 1).clamp(0, 1).square()).sigmoid(), target)


def mlp(w: Weights, x: Any, labels: Any) -> Any:
    return F.cross_entropy(linear(w, "output", linear(w, "hidden", x).relu()), labels)


def gpt(w: Weights, tokens: Any, labels: Any) -> Any:
    x = F.embedding(tokens, w["tokens.weight"]) + w["places.weight"]
    b, t, d = x.shape
    for block in (f"blocks.{at}" for at in range(4)):
        parts = linear(w, f"{block}.qkv", norm(w, f"{block}.norm1", x)).split(d, 2)
        q, k, v = (part.view(b, t, 4, d // 4).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(w, f"{block}.merge", attended.transpose(1, 2).reshape(b, t, d))
        hidden = F.gelu(linear(w, f"{block}.up", norm(w, f"{block}.norm2", x)), approximate="tanh")
        x = x + linear(w, f"{block}.down", hidden)
    return F.cross_entropy(linear(w, "output", norm(w, "norm", x)).flatten(0, 1), labels.flatten())


def cnn(w: Weights, x: Any, labels: Any) -> Any:
    for name in ("first", "second"):
        x = F.max_pool2d(F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"]).relu(), 2)
    return F.cross_entropy(linear(w, "output", x.flatten(1)), labels)


LOSSES: dict[str, Callable[..., Any]] = {"nnue": nnue, "small_mlp": mlp, "mlp": mlp, "gpt": gpt, "cnn": cnn}
LOSSES["dense nnue"] = partial(nnue, dense=True)


def _placed(array: Any, device: str) -> torch.Tensor:
    tensor = torch.tensor(array, device=device)
    # PyTorch's convolution and pooling are fastest with the channels last.
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def torch_step(name: str, work: Workload, device: str, compiled: bool) -> Callable[[], list[Any]]:
    weights = {key: _placed(value.numpy(), device).requires_grad_() for key, value in work.model.state_dict().items()}
    opt = (torch.optim.AdamW if work.adamw else torch.optim.SGD)(weights.values(), lr=RATE, fused=True)
    batch = [_placed(x, device) for x in work.batch]
    mode = "reduce-overhead" if device == "cuda" else "default"  # With CUDA graphs.
    loss_of = torch.compile(LOSSES[name], dynamic=False, mode=mode) if compiled else LOSSES[name]

    def step() -> list[Any]:
        if compiled and device == "cuda":
            torch.compiler.cudagraph_mark_step_begin()
        opt.zero_grad()
        loss = loss_of(weights, *batch)
        loss.backward()
        opt.step()
        return [loss]

    return step


def whole_step(name: str, work: Workload) -> Callable[[], list[Any]]:
    """The loss, its gradients and the optimiser as one graph for `torch.compile`."""
    weights = {key: _placed(value.numpy(), "cpu") for key, value in work.model.state_dict().items()}
    moments = {key: (torch.zeros_like(value), torch.zeros_like(value)) for key, value in weights.items()}
    batch, count = [_placed(x, "cpu") for x in work.batch], torch.zeros(())

    @torch.compile(dynamic=False, fullgraph=True)
    def step(weights: Weights, moments: Any, count: Any, *batch: Any) -> list[Any]:
        grads, loss = torch.func.grad_and_value(LOSSES[name])(weights, *batch)
        count += 1
        for key, weight in weights.items():
            change, (mean, square) = grads[key], moments[key]
            if work.adamw:
                mean.lerp_(change, 0.1)
                square.lerp_(change * change, 0.001)
                change = mean / (1 - 0.9**count) / ((square / (1 - 0.999**count)).sqrt() + 1e-8) + 0.01 * weight
            weight -= RATE * change
        return [loss]

    return lambda: step(weights, moments, count, *batch)
