"""Whole training steps, optimiser included, under `tt.jit` on our side."""

from collections.abc import Callable
from functools import partial

from benchmarks.harness import HAS_JAX, OURS, Case
from benchmarks.models import workload
from benchmarks.torch_models import torch_step, whole_step

STEPS = {
    "nnue": "NNUE (768 → 128)×2 → 1, batch 16,384",
    "small_mlp": "MLP 64-64-10, batch 32",
    "mlp": "MLP 784-256-10, batch 256",
    "gpt": "GPT, 4 layers, width 128, 16 × 128 tokens",
    "cnn": "MNIST CNN, batch 64",
}


def step_case(name: str, device: str) -> Case:
    work = workload(name)
    peers = {"PyTorch": torch_step(name, work, device, compiled=False)}
    peers["torch.compile"] = torch_step(name, work, device, compiled=True)
    quickest = "dense nnue" if name == "nnue" else name
    if name == "nnue":
        peers["PyTorch: dense"] = torch_step(quickest, work, device, compiled=False)
    if device == "cpu":
        peers["torch.compile: with the optimiser"] = whole_step(quickest, work)
    if device == "cpu" and HAS_JAX:
        from benchmarks.jax_models import jax_step

        peers["jax.jit"] = jax_step(name, work)
    # Later losses agree only if the gradients and the optimisers do.
    return Case(
        STEPS[name],
        {OURS: work.our_step(device), **peers},
        steps_compared=4,
        operations=4 * work.batch[0].size * 128 if name == "nnue" else None,
    )


CASES: dict[str, Callable[[str], Case]] = {name: partial(step_case, name) for name in STEPS}
