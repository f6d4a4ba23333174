"""How far each benchmark raises a process's memory, beside eager PyTorch; and a model's loading and many lengths.

python -m benchmarks.memory [CASE ...]
"""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor.runtime.pool import POOL

USUAL = ["gather_rows", "nnue", "small_mlp", "gpt", "attention", "resnet", "lstm_eager", "lstm"]
USUAL += ["sentence", "sentences", "token"]


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def rise_during(work: Callable[[], object]) -> float:
    """How far the peak of resident memory comes above what there was before."""
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far.
    before = mebibytes("VmRSS")
    work()
    return mebibytes("VmHWM") - before


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def load_the_compiler() -> None:
    tt.jit(lambda x: x @ x)(tt.ones((64, 64)))


def _rise_in(name: str, contender: str) -> float:
    from benchmarks.__main__ import CASES, ON_THE_CPU

    run = (CASES | ON_THE_CPU)[name]("cpu").contenders[contender]
    load_the_compiler()
    POOL.reset()
    return rise_during(lambda: [len(run()) for _ in range(3)])


def _loading() -> str:
    from examples import llama

    folder, models = llama.folder_of("HuggingFaceTB/SmolLM2-135M-Instruct"), []
    started = time.perf_counter()
    rise = rise_during(lambda: models.append(llama.load(folder)))
    seconds, size = time.perf_counter() - started, sum(4 * weight.size for weight in models[0].parameters()) / 2**20
    return f"loading SmolLM2: {seconds:.2f} s, and {rise / size:.2f}× its {size:.0f} MiB of weights"


def _long_attention() -> str:
    q, k, v, seed = (tt.randn((1, 2, 16_384, 64)).trace() for _ in range(4))
    load_the_compiler()
    rise = rise_during(lambda: nn.attention(q, k, v, causal=True).backward(seed.detach()))
    given = 4 * 4 * q.size / 2**20
    return f"causal attention at 16,384 tokens, both ways: {(given + rise) / (2 * given):.2f}× its inputs and outputs"


def _many_lengths() -> str:
    from examples import minilm

    model = minilm.Encoder(minilm.Config(vocabulary=1000, depth=1))
    optimizer, sizes = optim.AdamW(model.parameters()), []

    @tt.jit(dynamic=True)
    def step(tokens: minilm.Tokens, real: minilm.Real) -> None:
        optimizer.step(model(tokens, real).sin().mean().backward())

    for length in range(501, 1, -1):
        tokens = tt.randint(1000, (minilm.Rows(2), minilm.Time(length)))
        step(tokens, tokens >= 0)
        sizes.append(mebibytes("VmRSS"))
    return f"a dynamic training step: {sizes[49]:.0f} MiB after 50 lengths, and {sizes[-1]:.0f} MiB after 500"


if __name__ == "__main__":
    for measure in () if sys.argv[1:] else (_loading, _long_attention, _many_lengths):
        print(alone(measure), flush=True)
    print("\n| Rise in MiB | typedtensor | PyTorch |\n|---|---|---|")
    for case in sys.argv[1:] or USUAL:
        # The first run leaves our kernels in the cache.
        _, ours, theirs = (alone(_rise_in, case, name) for name in ("typedtensor", "typedtensor", "PyTorch"))
        print(f"| {case} | {ours:.0f} | {theirs:.0f} |", flush=True)
